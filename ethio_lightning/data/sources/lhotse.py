"""Lhotse's manifests: cuts, or recordings with supervisions, as JSONL that may be gzipped."""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path

from ethio_lightning.data.sources.entry import Entry
from ethio_lightning.errors import EthioError, first_line
from ethio_lightning.files import Json
from ethio_lightning.tables import MAX_FILE_BYTES

_KINDS = ("cuts", "supervisions")
_SPLITS = ("train", "dev", "valid", "validation", "test")


def is_lhotse(path: Path) -> bool:
    name = path.name.lower()
    return name.endswith((".jsonl", ".jsonl.gz")) and any(kind in name for kind in _KINDS)


def manifests_in(folder: Path) -> list[Path]:
    found = sorted(filter(is_lhotse, folder.iterdir()))
    return [path for path in found if "cuts" in path.name.lower()] or found


def _objects(path: Path) -> Iterator[tuple[str, Json]]:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise EthioError(f"{path} unpacks to more than the limit of {MAX_FILE_BYTES >> 30} GiB. Split it.")
    for number, line in enumerate(content.splitlines(), 1):
        if line.strip():
            yield f"{path}, line {number}", json.loads(line)


def _entry(where: str, path: Path, supervision: Json, recording: Json, offset: float) -> Entry:
    start = offset + supervision["start"]
    end = start + supervision["duration"]
    whole = start <= 0 and end >= recording["duration"] - 0.01
    channel = supervision.get("channel", 0)
    source = next((source for source in recording["sources"] if channel in source["channels"]), recording["sources"][0])
    cells = {name: supervision.get(name) for name in ("id", "text", "language", "speaker", "gender")}
    cells |= {"audio": source["source"]} | ({} if whole else {"start": max(start, 0), "end": end})
    cells["split"] = next((part for part in path.name.replace(".", "_").split("_") if part in _SPLITS), None)
    problem = None if source["type"] == "file" else f"its source is a {source['type']}, and only files are read"
    return Entry(where, cells, (path.parent, Path()), problem)


def lhotse_entries(path: Path) -> Iterator[Entry]:
    where = str(path)
    try:
        if "cuts" in path.name.lower():
            for where, cut in _objects(path):
                for supervision in cut["supervisions"]:
                    yield _entry(where, path, supervision, cut["recording"], cut["start"])
        else:
            listed = _objects(path.with_name(path.name.replace("supervisions", "recordings")))
            recordings = {recording["id"]: recording for _, recording in listed}
            for where, supervision in _objects(path):
                yield _entry(where, path, supervision, recordings[supervision["recording_id"]], 0)
    except (KeyError, IndexError, TypeError, ValueError, EOFError, RecursionError, gzip.BadGzipFile) as error:
        raise EthioError(
            f"{where} is not a Lhotse manifest of plain cuts or supervisions ({type(error).__name__}: "
            f"{first_line(error)})."
        ) from error
