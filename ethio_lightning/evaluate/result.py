"""A RESULT folder: `rows.jsonl`, `system.json`, and `scores.json`, which is written last."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ethio_lightning.errors import EthioError, require_format
from ethio_lightning.files import Json, read_json, write_json, write_jsonl
from ethio_lightning.score.rows import ROWS, read_rows
from ethio_lightning.score.summary import score_rows

FORMAT_VERSION = 1
SYSTEM, SCORES = "system.json", "scores.json"
TUPLE = (
    *("package_version", "commit", "os", "model_digest", "model_revision"),
    *("decoder", "lm_digest", "precision", "device", "capture"),
)
"""What makes a system. Rows of different tuples are never pooled."""


@dataclass(frozen=True)
class Result:
    system: Json
    rows: list[Json]
    scores: Json

    @property
    def name(self) -> str:
        return str(self.system["name"])

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / SCORES).exists():
            raise EthioError(f"The evaluation in {folder} is unfinished. Run the same `ethio evaluate` again.")
        system = read_json(folder / SYSTEM)
        require_format(system.get("format_version"), FORMAT_VERSION, folder / SYSTEM)
        return cls(system, read_rows(folder / ROWS), read_json(folder / SCORES))


def write_result(folder: Path, system: Json, rows: Sequence[Json]) -> Json:
    scores = score_rows(rows) | {"synthetic": bool((system.get("corpus") or {}).get("synthetic"))}
    write_jsonl(folder / ROWS, rows)
    write_json(folder / SYSTEM, {"format_version": FORMAT_VERSION} | system)
    write_json(folder / SCORES, scores)
    return scores
