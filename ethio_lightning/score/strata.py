"""The groups by which errors are broken down."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from ethio_lightning.files import Json
from ethio_lightning.text.languages import Script, script_of_language

type Label = Callable[[Json], str | None]

ROW_FIELDS = (
    *("id", "language", "reference", "hypothesis", "predicted_language", "speaker", "gender"),
    *("status", "reason", "duration", "seconds", "cold", "confidence", "capture", "audio_sha256"),
)
"""Any other field of a row comes from its corpus, and can be a stratum."""
MOST_GROUPS = 30
_DURATION_BANDS = ((5, "under 5 s"), (10, "5 to 10 s"), (20, "10 to 20 s"), (30, "20 to 30 s"))
_NUMBER = re.compile(r"[\d\u1369-\u137c]")


def scripts(rows: Sequence[Json]) -> dict[str, Script]:
    texts = defaultdict(list)
    for row in rows:
        texts[row["language"]].append(row["reference"])
    return {code: script_of_language(code, found) for code, found in texts.items()}


def _duration_band(row: Json) -> str:
    if row.get("duration") is None:
        return "unknown"
    return next((name for limit, name in _DURATION_BANDS if row["duration"] < limit), "30 s or more")


def _field(name: str) -> Label:
    return lambda row: "unknown" if row.get(name) in (None, "") else str(row[name])


def group_order(name: str) -> tuple[int, str]:
    bands = [band for _, band in _DURATION_BANDS]
    return bands.index(name) if name in bands else len(bands) + (name == "unknown"), name


def labels(rows: Sequence[Json]) -> dict[str, Label]:
    """Each stratum's name, and how to find a row's group in it."""
    script = scripts(rows)
    found: dict[str, Label] = {
        "language": _field("language"),
        "script": lambda row: script[row["language"]],
        "gender": _field("gender"),
        "duration": _duration_band,
        "numbers": lambda row: "with numbers" if _NUMBER.search(row["reference"]) else "no numbers",
        "capture": _field("capture"),
    }
    for name in sorted({name for row in rows for name in row} - set(ROW_FIELDS)):
        values = set(map(_field(name), rows))
        # A column such as a sentence id has a value for nearly every clip, and so makes no groups.
        if len(values) <= MOST_GROUPS and (len(values) < len(rows) or len(rows) <= 2):
            found[f"source_{name}" if name in found else name] = _field(name)
    return found
