"""A row of a user's corpus as its format gives it, and the checks that turn it into a record."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath

from ethio_lightning.data.record import Record, as_text, make_row, split_name
from ethio_lightning.errors import EthioError
from ethio_lightning.files import Json
from ethio_lightning.text.languages import language_code


@dataclass(frozen=True)
class Entry:
    where: str
    """The file and row, for messages."""
    cells: Json
    """Under our names: `audio`, `text`, and any of `id`, `language`, `speaker`, `gender`, `split`, `start`, `end`."""
    folders: tuple[Path, ...]
    """Where a relative `audio` may lie, likeliest first."""
    problem: str | None = None


def seconds(value: object) -> float | None:
    """A time as 75.5, 75,5, 1:15.5 or 0:01:15.5."""
    if (text := as_text(value)) is None:
        return None
    try:
        parts = [float(part) for part in text.replace(",", ".").split(":")]
    except ValueError:
        parts = [math.nan]
    total = float(sum(part * 60**place for place, part in enumerate(reversed(parts))))
    if not math.isfinite(total) or total < 0 or re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise EthioError(f"{text!r} is not plainly a time. Write seconds as 75.5, or 1:15.5.")
    return total


def _locate(name: str, folders: tuple[Path, ...]) -> Path:
    # A table made on Windows has backslashes, and macOS stores accented names decomposed.
    portable = name.replace("\\", "/")
    spellings = [name, portable, *(unicodedata.normalize(form, portable) for form in ("NFC", "NFD"))]
    candidates = (folder / spelling for spelling in dict.fromkeys(spellings) for folder in folders)
    return next((path for path in candidates if path.is_file()), folders[0] / name)


def _record(entry: Entry, language: str | None, split: str | None) -> Record:
    cells = dict(entry.cells)
    start, end = seconds(cells.pop("start", None)) or 0.0, seconds(cells.pop("end", None))
    if end is not None and end <= start:
        raise EthioError(f"The clip ends at {end:g} s, which is not after its start at {start:g} s.")
    spelling, own_split = as_text(cells.get("language")) or language, as_text(cells.get("split")) or split
    if not spelling:
        raise EthioError("It has no language. Add a `language` column, or pass --language.")
    row = make_row(cells, language_code(spelling), split_name(own_split) if own_split else None)
    name = as_text(cells["audio"]) or ""
    if not row["id"]:
        row["id"] = PurePath(name.replace("\\", "/")).stem + (f"-{start:.2f}" if end or start else "")
    path = _locate(name, entry.folders)
    missing = None if path.is_file() else f"there is no file {name}" if name else "the row names no audio"
    return Record(row, path, start, end, entry.problem or missing)


def to_records(entries: Iterable[Entry], language: str | None, split: str | None) -> list[Record]:
    """Check every row before any is packed. `language` and `split` fill the rows that lack one."""
    records: list[Record] = []
    first_use: dict[str, tuple[Entry, Record]] = {}
    for entry in entries:
        try:
            record = _record(entry, language, split)
        except EthioError as error:
            raise EthioError(f"{entry.where}: {error}") from error
        row = record.row
        if not as_text(entry.cells.get("id")):
            if not row["id"]:
                row["id"] = f"row-{len(records) + 1}"
            elif row["id"] in first_use and first_use[row["id"]][1].audio != record.audio:
                row["id"] = str(entry.cells["audio"]).strip() + (f"-{record.start:.2f}" if record.start else "")
        if row["id"] in first_use:
            raise EthioError(
                f"{entry.where}: the id {row['id']!r} is also that of {first_use[row['id']][0].where}. "
                "Remove one of the rows, or give each its own id."
            )
        first_use[row["id"]] = entry, record
        records.append(record)
    return records
