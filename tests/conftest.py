import os

# Before torch and the hub's client load. Several tests run at once, and none may reach a real account.
os.environ |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "NETRC": os.devnull, "CUDA_VISIBLE_DEVICES": ""}
for name in [name for name in os.environ if name.startswith(("WANDB_", "SLURM_", "SBATCH_"))]:
    del os.environ[name]

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from ethio_lightning.cli import run  # noqa: E402
from ethio_lightning.files import claim  # noqa: E402
from tests.support import Outcome, demo_clips, write_manifest  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def ethio(capsys):
    """Run a command in this process. It must succeed, or with `fails` give one message that holds that text."""

    def command(*arguments, fails=None):
        status = run([str(argument) for argument in arguments])
        outcome = Outcome(status, *capsys.readouterr())
        if fails is None:
            assert status == 0, outcome.err
        else:
            assert status == 1
            assert outcome.err.count("ethio: ") == 1
            assert fails in outcome.err
        return outcome

    return command


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """Make a folder once for all of pytest's workers."""
    root = tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent

    def make(name, fill):
        with claim(root / name, wait=True):
            if not (root / name / "made").exists():
                fill(root / name)
                (root / name / "made").touch()
        return root / name

    return make


@pytest.fixture(scope="session")
def shards(once):
    """40 train, 10 validation and 15 test clips of synthetic speech, in five languages."""

    def fill(folder):
        clips = demo_clips("train", 40) + demo_clips("validation", 10) + demo_clips("test", 15)
        assert run(["pack", str(write_manifest(folder, clips)), "--out", str(folder / "shards"), "--synthetic"]) == 0

    return once("small", fill) / "shards"


@pytest.fixture(scope="session")
def babbler(once, shards):
    """A model of two steps, which writes many wrong letters: any difference in its logits shows in its text."""
    settings = [f"data.shards={shards}", "train.max_steps=2", "train.lr=1e-6"]
    return once("babbler", lambda folder: run(["train", "tiny", *settings, f"run.dir={folder}/run"])) / "run" / "model"
