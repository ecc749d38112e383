"""A run's folder, and whether a command may go on with what it holds."""

import uuid
from dataclasses import asdict, dataclass
from pathlib import Path

import yaml

from ethio_lightning.config import DEFAULTS, Config, flatten, read_yaml
from ethio_lightning.errors import EthioError, require_format
from ethio_lightning.files import Json, read_json, write_json, write_text

FORMAT_VERSION = 1
HARMLESS = (
    *("run.dir", "probe.", "validate.", "checkpoint.", "wandb."),
    *("data.workers", "data.stage_dir", "data.cache_dir", "data.max_unusable"),
    *("train.stop_at_step", "train.max_skipped_steps", "train.log_every_steps", "train.timeout_seconds"),
    *("train.accelerator", "train.devices", "train.precision", "train.deterministic", "train.compile"),
    *("train.micro_batch_seconds", "train.checkpointed_layers"),
    *("train.compress_gradients", "train.bucket_mb", "train.shard_optimizer"),
    # These two may move: their contents are compared instead.
    *("data.shards", "model.encoder"),
)


def settings_but_lid_token(config: Config) -> Json:
    """What two runs share when one is the other's ablation."""
    return {key: value for key, value in flatten(asdict(config)) if not key.startswith((*HARMLESS, "model.lid_token"))}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def facts(self) -> Path:
        return self.path / "run.json"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def finished(self) -> Path:
        return self.path / "finished"

    def read_facts(self) -> Json:
        if not self.facts.exists():
            raise EthioError(f"{self.path} is not a run folder: it has no {self.facts.name}.")
        facts = read_json(self.facts)
        require_format(facts.get("format_version"), FORMAT_VERSION, self.facts)
        return facts

    def holds_work(self) -> bool:
        return self.checkpoint.exists() or self.model.exists()

    def require_same(self, config: Config, contents: Json) -> None:
        """`contents` has the digests of `data.shards` and `model.encoder`."""
        if not self.facts.exists() and (self.holds_work() or self.config.exists() or self.metrics.exists()):
            raise EthioError(f"{self.path} holds files that are not an ethio run's. Choose another run.dir.")
        if not self.holds_work():
            return
        # A key that a later release added had its default.
        before = DEFAULTS | dict(flatten(read_yaml(self.config)))
        now, earlier_contents = dict(flatten(asdict(config))), self.read_facts()["contents"]
        differences = [
            f"{key} was {before[key]} and is now {value}"
            if before[key] != value
            else f"{key}={value} has other contents now"
            for key, value in now.items()
            if (
                contents[key] != earlier_contents[key]
                if key in contents
                else before[key] != value and not key.startswith(HARMLESS)
            )
        ]
        if differences:
            raise EthioError(
                f"{self.path} belongs to another recipe: {'; '.join(differences)}. "
                "Put that back to resume, or choose another run.dir."
            )

    def record(self, config: Config, facts: Json) -> None:
        self.finished.unlink(missing_ok=True)
        identity = self.read_facts()["wandb_id"] if self.holds_work() else uuid.uuid4().hex[:16]
        write_json(self.facts, {"format_version": FORMAT_VERSION, "wandb_id": identity} | facts)
        write_text(self.config, yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True))
