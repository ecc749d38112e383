"""Recipes: every key with its default, and loading a recipe with overrides."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ethio_lightning.data import MAX_CLIP_SECONDS
from ethio_lightning.errors import EthioError, first_line, nearest
from ethio_lightning.files import Json
from ethio_lightning.text.languages import in_order, language_code

_PACKAGE = Path(__file__).parent
RECIPES = next(filter(Path.is_dir, [_PACKAGE / "configs", _PACKAGE.parent / "configs"]))
PRECISIONS = {"auto": "auto", "fp32": "32-true", "32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}
PRECISIONS |= {name: name for name in PRECISIONS.values()}


@dataclass
class DataConfig:
    shards: list[str] = field(default_factory=lambda: ["shards"])
    weights: list[float] = field(default_factory=list)
    languages: list[str] = field(default_factory=list)
    balance: list[str] = field(default_factory=list)
    max_seconds: float = MAX_CLIP_SECONDS
    max_unusable: float = 0.05
    workers: int | None = None
    stage_dir: str | None = None
    cache_dir: str | None = None


@dataclass
class RunConfig:
    dir: str = ""
    seed: int = 0


@dataclass
class ModelConfig:
    encoder: str = "facebook/w2v-bert-2.0"
    layers: int | None = None
    trained_layers: int | None = None
    adapter: bool | None = None
    adapter_width: int | None = None
    dropout: float | None = None
    layerdrop: float = 0.0
    lid_token: bool = True
    keep_head: bool = False
    shared_geez_rows: bool = False
    prior_bias: bool = False
    long_sounds: bool = False


@dataclass
class TextConfig:
    policy: str = "faithful"


@dataclass
class AugmentConfig:
    time_masking: float = 0.0
    channel_masking: float = 0.0
    speed_change: float = 0.0


@dataclass
class TrainConfig:
    max_steps: int = 36_800
    max_epochs: float | None = None
    stop_at_step: int | None = None
    batch_size: int = 32
    lr: float = 3e-5
    top_lr: float | None = None
    warmup: float = 0.1
    weight_decay: float = 0.0
    clip_norm: float = 1.0
    max_skipped_steps: int = 20
    accelerator: str = "auto"
    devices: int | None = None
    precision: str = "auto"
    deterministic: bool = False
    compile: bool | None = None
    micro_batch_seconds: float | None = None
    checkpointed_layers: int | None = None
    compress_gradients: bool = False
    bucket_mb: int = 100
    shard_optimizer: bool = False
    timeout_seconds: float = 300
    log_every_steps: int = 10


@dataclass
class ProbeConfig:
    every_steps: int = 100
    clips: int | None = 200
    transcripts: int = 5


@dataclass
class ValidateConfig:
    every_steps: int = 800


@dataclass
class CheckpointConfig:
    every_steps: int = 800
    every_minutes: float = 15


@dataclass
class WandbConfig:
    mode: str = "auto"
    project: str = "ethio-lightning"
    entity: str | None = None


@dataclass
class Config:
    """docs/recipes.md says what each key does."""

    data: DataConfig = field(default_factory=DataConfig)
    run: RunConfig = field(default_factory=RunConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    text: TextConfig = field(default_factory=TextConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    probe: ProbeConfig = field(default_factory=ProbeConfig)
    validate: ValidateConfig = field(default_factory=ValidateConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)


def flatten(nested: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in nested.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


DEFAULTS = dict(flatten(asdict(Config())))
_CHOICES = {
    "text.policy": ["paper", "faithful"],
    "train.accelerator": ["auto", "cpu", "cuda"],
    "train.precision": list(PRECISIONS),
    "wandb.mode": ["auto", "online", "offline", "disabled"],
    "data.balance": ["gender", "speaker"],
}
_FRACTIONS = {"data.max_unusable", "model.dropout", "model.layerdrop", "train.warmup"} | {
    key for key in DEFAULTS if key.startswith("augment.")
}
_MAY_BE_ZERO = _FRACTIONS | {
    *("run.seed", "model.trained_layers", "train.weight_decay", "train.clip_norm", "train.checkpointed_layers"),
    *("probe.every_steps", "probe.clips", "probe.transcripts", "validate.every_steps"),
    *("checkpoint.every_steps", "checkpoint.every_minutes"),
}


def precision_name(spelling: str) -> str:
    if spelling not in PRECISIONS:
        raise EthioError(f"Unknown precision {spelling!r}. Use auto, fp32, bf16 or fp16.")
    return PRECISIONS[spelling]


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def read_yaml(path: Path) -> Json:
    try:
        content = yaml.safe_load(path.read_bytes()) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise EthioError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise EthioError(f"{path} must hold sections of keys, such as `train:` with `lr: 3e-5` under it.")
    return content


def _recipe_settings(name: str, beside: Path, including: tuple[Path, ...] = ()) -> list[tuple[str, Any, str]]:
    path = next(filter(Path.is_file, [RECIPES / f"{name}.yaml", beside / name]), None)
    if path is None:
        raise EthioError(f"There is no recipe {name}. Give a YAML file, or one of {', '.join(recipe_names())}.")
    if path.resolve() in including:
        raise EthioError(f"{path} is its own `base`.")
    content = read_yaml(path)
    base = content.pop("base", None)
    inherited = _recipe_settings(str(base), path.parent, (*including, path.resolve())) if base else []
    return inherited + [(key, value, f"{path}: ") for key, value in flatten(content) if "." in key or value is not None]


def _parse_override(override: str) -> tuple[str, Any, str]:
    """Values stay text until their key's type converts them, so `run.dir=007` is not the number 7."""
    key, equals, value = override.partition("=")
    if not equals:
        raise EthioError(f"{override!r} is not of the form key=value, as train.lr=3e-5 is.")
    if isinstance(DEFAULTS.get(key), list) and not (key == "data.shards" and value and Path(value).is_dir()):
        return key, [item.strip(" '\"") for item in value.strip("[]").split(",") if item.strip()], ""
    return key, None if value == "null" else value, ""


def _set(merged: DictConfig, key: str, value: Any, where: str) -> None:
    if key not in DEFAULTS:
        raise EthioError(f"{where}Unknown key {key}. Did you mean {nearest(key, DEFAULTS)}?")
    if isinstance(DEFAULTS[key], list) and not isinstance(value, list):
        value = [] if value is None else [value]
    try:
        OmegaConf.update(merged, key, value, merge=False)
    except OmegaConfBaseException as error:
        raise EthioError(f"{where}{key}={value}: {first_line(error)}.") from error


def _check(key: str, value: Any) -> None:
    if key in _CHOICES and value not in _CHOICES[key]:
        raise EthioError(f"{key}={value}: choose among {', '.join(_CHOICES[key])}.")
    if isinstance(value, int | float) and not isinstance(value, bool):
        if key in _FRACTIONS and not (0 <= value < 1 or (key == "data.max_unusable" and value == 1)):
            raise EthioError(f"{key}={value}: it must be at least 0 and below 1.")
        if not math.isfinite(value) or value < 0 or (value == 0 and key not in _MAY_BE_ZERO):
            raise EthioError(f"{key}={value}: it must be {'at least' if key in _MAY_BE_ZERO else 'above'} 0.")


def load_config(recipe: str, overrides: Sequence[str] = ()) -> Config:
    merged = OmegaConf.structured(Config)
    for setting in [*_recipe_settings(recipe, Path()), *map(_parse_override, overrides)]:
        _set(merged, *setting)
    try:
        config = cast(Config, OmegaConf.to_object(merged))
    except OmegaConfBaseException as error:
        raise EthioError(f"The recipe {recipe} needs a value for {error.full_key}: add {error.full_key}=...") from error
    for key, value in flatten(asdict(config)):
        for item in value if isinstance(value, list) else [value]:
            _check(key, item)
    if not config.data.shards or len(config.data.weights) not in {0, len(config.data.shards)}:
        raise EthioError("data.shards needs at least one folder, and data.weights one weight for each or none.")
    config.data.shards = [str(Path(folder).expanduser()) for folder in config.data.shards]
    config.data.languages = in_order(map(language_code, config.data.languages))
    config.run.dir = str(Path(config.run.dir or f"runs/{Path(recipe).stem}").expanduser())
    config.train.precision = PRECISIONS[config.train.precision]
    return config
