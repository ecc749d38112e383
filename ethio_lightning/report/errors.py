"""Letting a reader see the errors: aligned rows for the page's explorer, and the worst of them as tables."""

import base64
import gzip
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import batched

import numpy as np

from ethio_lightning.report.exhibits import Table
from ethio_lightning.report.study import Entry
from ethio_lightning.score import strata
from ethio_lightning.score.counts import WORDS, alignments, totals, word_errors
from ethio_lightning.score.display import percent

_SHOWN = 15


@dataclass(frozen=True)
class Errors:
    entry: Entry

    @cached_property
    def operations(self) -> list[str]:
        """For each row, a letter for each aligned pair of words: equal, substitute, delete or insert."""
        scored = self.entry.scored
        return [
            "".join(
                chunk.type[0] * max(chunk.ref_end_idx - chunk.ref_start_idx, chunk.hyp_end_idx - chunk.hyp_start_idx)
                for chunk in chunks
            )
            for batch in batched(zip(scored.references, scored.hypotheses, strict=True), 500, strict=False)
            for chunks in alignments(*zip(*batch, strict=True))
        ]

    def confusions(self) -> Counter[tuple[str, str]]:
        scored, found = self.entry.scored, Counter[tuple[str, str]]()
        for reference, hypothesis, operations in zip(
            scored.references, scored.hypotheses, self.operations, strict=True
        ):
            said, heard = iter(reference.split()), iter(hypothesis.split())
            pairs = (("" if kind == "i" else next(said), "" if kind == "d" else next(heard)) for kind in operations)
            found.update(pair for pair in pairs if pair[0] != pair[1])
        return found

    def packed(self) -> str:
        """Compressed, and unpacked only when the system is chosen, so that a page of large results opens at once."""
        scored = self.entry.scored
        labels = strata.labels(scored.rows) | {
            "status": lambda row: row["status"],
            "speaker": lambda row: row["speaker"] or "unknown",
        }
        rows = [
            [row["id"], [label(row) for label in labels.values()], *texts]
            for row, *texts in zip(scored.rows, scored.references, scored.hypotheses, self.operations, strict=True)
        ]
        content = json.dumps({"strata": list(labels), "rows": rows}, ensure_ascii=False, separators=(",", ":"))
        return base64.b64encode(gzip.compress(content.encode(), 4, mtime=0)).decode()


def error_tables(systems: list[Errors]) -> Iterator[Table]:
    clips: list[list[object]] = []
    speakers: list[list[object]] = []
    confusions: list[list[object]] = []
    for errors in systems:
        name, scored = errors.entry.name, errors.entry.scored
        wrong = word_errors(scored.counts)
        for at in np.argsort(-wrong, kind="stable")[: min(_SHOWN, np.count_nonzero(wrong))]:
            clips.append(
                [
                    name,
                    scored.rows[at]["id"],
                    wrong[at],
                    scored.counts[at, WORDS],
                    scored.references[at],
                    scored.hypotheses[at],
                ]
            )
        found = [
            (speaker, len(members), totals(scored.counts[members]))
            for speaker, members in scored.groups(lambda row: row["speaker"]).items()
        ]
        found.sort(key=lambda item: -(item[2]["wer"] or 0))
        speakers += [
            [name, speaker, count, total["words"], percent(total["wer"])] for speaker, count, total in found[:_SHOWN]
        ]
        confusions += [
            [name, said or "(inserted)", heard or "(deleted)", count]
            for (said, heard), count in errors.confusions().most_common(_SHOWN)
        ]
    for slug, title, header, rows in [
        (
            "worst-clips",
            "The clips with the most errors",
            ["System", "Clip", "Errors", "Words", "Reference", "Hypothesis"],
            clips,
        ),
        (
            "worst-speakers",
            "The speakers with the highest WER",
            ["System", "Speaker", "Clips", "Words", "WER (%)"],
            speakers,
        ),
        ("confusions", "The commonest confusions", ["System", "Reference", "Hypothesis", "Count"], confusions),
    ]:
        if rows:
            yield Table(slug, title, header, rows, folded=True)
