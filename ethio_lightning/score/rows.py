"""Reading the rows of any system, as JSONL or a table."""

import math
from collections.abc import Mapping
from pathlib import Path

from ethio_lightning.errors import EthioError
from ethio_lightning.files import Json
from ethio_lightning.score.counts import FAILURES
from ethio_lightning.tables import Columns, read_table
from ethio_lightning.text.languages import language_code
from ethio_lightning.text.speakers import gender_name
from ethio_lightning.text.vocabulary import split_tags

ROWS = "rows.jsonl"
STATUSES = ("ok", "truncated", "unsupported", *sorted(FAILURES))
MAX_TEXT_CHARACTERS = 100_000
"""Aligning two texts takes time in the square of their length. An hour of speech has about 50,000 characters."""
_SYNONYMS = {
    "id": ("utterance_id", "utt_id", "clip_id"),
    "hypothesis": ("hyp", "prediction", "pred_text", "predicted_text"),
    "reference": ("ref", "text", "sentence", "ground_truth"),
    "language": ("lang", "locale", "true_language"),
    "predicted_language": ("pred_lang", "predicted_lang", "detected_language"),
    "speaker": ("speaker_id", "client_id"),
    "gender": ("sex",),
    **dict.fromkeys(["status", "duration", "seconds", "cold", "capture", "audio_sha256", "confidence"], ()),
}


def _text(value: object) -> str:
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value)


def _number(name: str, value: object) -> float | None:
    if not (text := _text(value).strip()):
        return None
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise EthioError(f"Its {name}, {text!r}, is not a number of at least 0.")
    return number


def _predicted(spelling: str) -> str | None:
    """Another system may name a language that ISO 639 does not; that is a wrong guess, not a bad file."""
    try:
        return language_code(spelling) if spelling else None
    except EthioError:
        return spelling.casefold()


def _clean(cells: Json, language: str | None) -> Json:
    row = dict(cells)
    row["id"] = _text(cells["id"]).strip()
    if not row["id"]:
        raise EthioError("It has no id.")
    row["hypothesis"], tagged = split_tags(_text(cells["hypothesis"]))
    if "reference" in cells:
        row["reference"] = split_tags(_text(cells["reference"]))[0]
    if max(len(row["hypothesis"]), len(row.get("reference", ""))) > MAX_TEXT_CHARACTERS:
        raise EthioError(f"Its text is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters. Score it in parts.")
    if spelling := _text(cells.get("language")).strip() or language:
        row["language"] = language_code(spelling)
    if tagged or "predicted_language" in cells:
        row["predicted_language"] = _predicted(_text(cells.get("predicted_language")).strip()) or tagged
    row["speaker"], row["gender"] = _text(cells.get("speaker")).strip() or None, gender_name(cells.get("gender"))
    row["status"] = _text(cells.get("status")).strip().casefold() or (
        "missing" if cells["hypothesis"] is None else "ok"
    )
    if row["status"] not in STATUSES:
        raise EthioError(f"Its status is {row['status']!r}. Use one of {', '.join(STATUSES)}.")
    row |= {name: _number(name, cells[name]) for name in ("duration", "seconds", "confidence") if name in cells}
    if "cold" in cells:
        row["cold"] = _text(cells["cold"]).casefold() in {"true", "1", "yes"}
    return row


def read_rows(
    path: Path, language: str | None = None, columns: Mapping[str, str] | None = None, *, complete: bool = True
) -> list[Json]:
    """`complete` rows carry their own reference and language; others get them from shards."""
    path = path / ROWS if path.is_dir() else path
    rows: list[Json] = []
    first_use: dict[str, int] = {}
    for number, cells in read_table(path, Columns(_SYNONYMS, ("id", "hypothesis"), columns or {})):
        try:
            row = _clean(cells, language)
            if first_use.setdefault(row["id"], number) != number:
                raise EthioError(
                    f"The id {row['id']!r} is also that of row {first_use[row['id']]}, and each clip is scored once. "
                    "For FLEURS, whose own id names the sentence, use the ids of `ethio pack`, such as amh-test-1956-1."
                )
            if complete and "reference" not in row:
                raise EthioError("It has no reference. Add that column, or take the references from --shards.")
            if complete and not row.get("language"):
                raise EthioError("It has no language. Add that column, or pass --language or --shards.")
        except EthioError as error:
            raise EthioError(f"{path}, row {number}: {error}") from error
        rows.append(row)
    if not rows:
        raise EthioError(f"{path} has no rows.")
    return rows
