"""The common record that every source yields, and the spelling of its fields."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from ethio_lightning.errors import EthioError
from ethio_lightning.files import Json
from ethio_lightning.text.speakers import gender_name

FIELDS = ("id", "text", "language", "speaker", "gender", "split")
STORAGE_FIELDS = (
    *("key", "shard", "offset", "size", "json_size"),
    *("samples", "target_frames", "audio_sha256", "level_db", "clipped"),
)
# A user's column of such a name would be mistaken for ours in the index or in a result's rows.
_RESERVED = {
    *STORAGE_FIELDS,
    "reference",
    "hypothesis",
    "predicted_language",
    "status",
    "duration",
    "seconds",
    "capture",
    "cold",
    "reason",
    "confidence",
}
SPLITS = ("train", "validation", "test")
_SPLIT_SPELLINGS = {"training": "train", "testing": "test"} | dict.fromkeys(["dev", "val", "valid"], "validation")


@dataclass(frozen=True)
class Record:
    row: Json
    """`FIELDS`, then the source's other columns as text."""
    audio: Path | bytes
    start: float = 0.0
    end: float | None = None
    problem: str | None = None
    """Why the clip cannot be packed, where that is known without decoding it."""
    key: str = ""
    """The name of its sample in the shard, given when it is packed."""


@dataclass(frozen=True)
class OpenPart:
    sha256: str
    count: int
    records: Iterator[Record]


@dataclass(frozen=True)
class Part:
    """A piece of a source that is fetched, packed and let go as one."""

    name: str
    fingerprint: str
    open: Callable[[], AbstractContextManager[OpenPart]]


@dataclass(frozen=True)
class Source:
    name: str
    parts: list[Part]
    revision: str | None = None
    splitting: str | None = None
    """How the splits were made, where the corpus came without them."""


def split_name(spelling: str) -> str:
    name = spelling.strip().casefold()
    if not re.fullmatch("[a-z][a-z0-9_-]{0,39}", name):
        raise EthioError(f"{spelling!r} cannot name a split. Use train, validation, test or another plain word.")
    return _SPLIT_SPELLINGS.get(name, name)


def as_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return (value or "").strip() or None
    return json.dumps(value, ensure_ascii=False, default=str)


def make_row(cells: Json, language: str, split: str | None) -> Json:
    """A record's row from a source's cells, which already go by our names."""
    text = cells.get("text")
    row = {
        "id": as_text(cells.get("id")),
        "text": text if isinstance(text, str) else as_text(text) or "",
        "language": language,
        "speaker": as_text(cells.get("speaker")),
        "gender": gender_name(cells.get("gender")),
        "split": split,
    }
    others = {name: value for name, value in cells.items() if name not in row and name != "audio"}
    return row | {f"source_{name}" if name in _RESERVED else name: as_text(value) for name, value in others.items()}
