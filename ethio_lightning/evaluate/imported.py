"""Rows from a system that ran elsewhere, matched to a split by id."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ethio_lightning import provenance
from ethio_lightning.data.shards import Shards
from ethio_lightning.errors import EthioError, nearest
from ethio_lightning.evaluate.method import describe_corpus, method_digest
from ethio_lightning.evaluate.result import ROWS, SYSTEM, TUPLE, write_result
from ethio_lightning.evaluate.system import reference_row
from ethio_lightning.files import Json

_FROM_THE_SYSTEM = (
    "hypothesis",
    "predicted_language",
    "status",
    "seconds",
    "cold",
    "confidence",
    "capture",
    "audio_sha256",
)
_DECLARED = (*TUPLE[2:], "parameters", "power_state")


def match_rows(rows: Sequence[Json], shards: Shards, split: str, language: str | None) -> tuple[list[Json], Json]:
    """One row for each clip of the split, and the corpus's description. A clip with no row is `missing`."""
    clips = shards.require(split, [language] if language else [])
    given, known = {row["id"]: row for row in rows}, {clip["id"] for clip in clips}
    for stranger in (name for name in given if name not in known):
        if readings := [clip["id"] for clip in clips if clip.get("sentence_id") == stranger]:
            raise EthioError(f"The id {stranger!r} names a sentence, not a recording. Use {' or '.join(readings)}.")
        raise EthioError(
            f"The {split} split of {shards.folder} has no id {stranger!r}. Its ids are like {clips[0]['id']!r}."
        )
    matched = []
    for clip in clips:
        answer = given.get(clip["id"], {"status": "missing"})
        own = {
            name: answer[name]
            for name in _FROM_THE_SYSTEM
            if answer.get(name) or (name in answer and name == "predicted_language")
        }
        matched.append(reference_row(shards, clip) | own)
    return matched, describe_corpus(shards, split, clips)


def import_result(
    rows: Sequence[Json], corpus: Json | None, out: Path, name: str, declared: Mapping[str, str], method: Path | None
) -> Json:
    """`declared` is what the user knows of the system's tuple; what is left out stays empty."""
    if (out / SYSTEM).exists() or (out / ROWS).exists():
        raise EthioError(f"{out} holds a result already. Choose another --out, or delete it first.")
    if unknown := [key for key in declared if key not in _DECLARED]:
        raise EthioError(
            f"--system {unknown[0]}: did you mean {nearest(unknown[0], _DECLARED)}? The fields are "
            f"{', '.join(_DECLARED)}."
        )
    system: Json = dict.fromkeys(_DECLARED) | provenance.code() | {"capture": rows[0].get("capture")} | dict(declared)
    try:
        system["parameters"] = system["parameters"] and int(float(system["parameters"]))
    except (ValueError, OverflowError) as error:
        raise EthioError("--system parameters must be a number, such as 300e6.") from error
    system |= {"name": name, "imported": True, "corpus": corpus, "started_at": provenance.now(), "network": None}
    if "capture" in declared:
        rows = [row | {"capture": declared["capture"]} for row in rows]
    return write_result(out, system | {"method_digest": method_digest(method, corpus or {})}, rows)
