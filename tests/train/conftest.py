import pytest


@pytest.fixture
def tiny(shards, tmp_path):
    """The arguments of a short run, in a folder of the given name."""

    def arguments(*overrides, name="run", recipe="tiny"):
        short = ["train.max_steps=6", "train.batch_size=4", "train.log_every_steps=1", "probe.clips=5"]
        return ["train", recipe, f"data.shards={shards}", f"run.dir={tmp_path / name}", *short, *overrides]

    return arguments
