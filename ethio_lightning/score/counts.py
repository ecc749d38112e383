"""One alignment for each row gives the counts, and every rate follows from sums of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Self

import jiwer
import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from ethio_lightning.files import Json
from ethio_lightning.text.policies import POLICIES

WORDS, SUBSTITUTIONS, DELETIONS, INSERTIONS, CHARACTERS, CHARACTER_ERRORS = range(6)
FAILURES = frozenset({"unreadable", "failed", "timeout", "missing"})
"""Statuses whose rows stay in the denominator, as deletions."""
_COLUMN_OF_OPERATION = {"substitute": SUBSTITUTIONS, "delete": DELETIONS, "insert": INSERTIONS}

type Counts = NDArray[np.int64]


def _words(texts: str | list[str]) -> list[list[str]]:
    return [text.split() for text in texts]


def alignments(references: Sequence[str], hypotheses: Sequence[str]) -> list[list[jiwer.AlignmentChunk]]:
    return jiwer.process_words(list(references), list(hypotheses), _words, _words).alignments  # type: ignore[arg-type]


def count_errors(references: Sequence[str], hypotheses: Sequence[str]) -> Counts:
    """One row of the six counts for each pair of normalised texts. Characters include spaces."""
    counts = []
    # In batches, so that the alignments of a large file are never in memory together.
    for batch in batched(zip(references, hypotheses, strict=True), 500, strict=False):
        for (reference, hypothesis), chunks in zip(batch, alignments(*zip(*batch, strict=True)), strict=True):
            row = [len(reference.split()), 0, 0, 0, len(reference), Levenshtein.distance(reference, hypothesis)]
            for chunk in chunks:
                if chunk.type != "equal":
                    span = max(chunk.ref_end_idx - chunk.ref_start_idx, chunk.hyp_end_idx - chunk.hyp_start_idx)
                    row[_COLUMN_OF_OPERATION[chunk.type]] += span
            counts.append(row)
    return np.array(counts, np.int64).reshape(-1, 6)


def word_errors(counts: Counts) -> Counts:
    return counts[..., SUBSTITUTIONS] + counts[..., DELETIONS] + counts[..., INSERTIONS]


def rate(errors: float, total: float) -> float | None:
    return float(errors / total) if total else None


def totals(counts: Counts) -> Json:
    summed = counts.sum(axis=0)
    return {
        "wer": rate(int(word_errors(summed)), summed[WORDS]),
        "cer": rate(summed[CHARACTER_ERRORS], summed[CHARACTERS]),
        "words": int(summed[WORDS]),
        "substitutions": int(summed[SUBSTITUTIONS]),
        "deletions": int(summed[DELETIONS]),
        "insertions": int(summed[INSERTIONS]),
    }


def hypothesis_of(row: Json) -> str:
    return "" if row.get("status") in FAILURES else row["hypothesis"]


@dataclass(frozen=True)
class Scored:
    """The rows that a policy scores, with their normalised texts and counts."""

    rows: list[Json]
    references: list[str]
    hypotheses: list[str]
    counts: Counts
    units: NDArray[np.intp]
    """What resampling draws: a number for each speaker, and for each clip whose speaker is unknown."""

    @classmethod
    def under(cls, policy_name: str, rows: Sequence[Json]) -> Self:
        policy = POLICIES[policy_name]
        pairs = ((row, policy.for_scoring(row["reference"], row["language"])) for row in rows)
        kept = [(row, reference) for row, reference in pairs if reference or not policy.drops_empty_references]
        rows, references = [row for row, _ in kept], [reference for _, reference in kept]
        hypotheses = [policy.for_scoring(hypothesis_of(row), row["language"]) for row in rows]
        numbers: dict[object, int] = {}
        units = [numbers.setdefault(row.get("speaker") or position, len(numbers)) for position, row in enumerate(rows)]
        return cls(rows, references, hypotheses, count_errors(references, hypotheses), np.array(units, np.intp))

    def groups(self, label: Callable[[Json], str | None]) -> dict[str, NDArray[np.intp]]:
        """The positions of the rows that have each label."""
        members: dict[str, list[int]] = {}
        for position, row in enumerate(self.rows):
            if (name := label(row)) is not None:
                members.setdefault(name, []).append(position)
        return {name: np.array(positions) for name, positions in members.items()}
