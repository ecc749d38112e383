"""The paper's Table 2 and Figure 2, and the audit, from shards."""

import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ethio_lightning.data import audit
from ethio_lightning.data.shards import Shards
from ethio_lightning.report import published
from ethio_lightning.report.drawing import COLOURS, canvas
from ethio_lightning.report.exhibits import Exhibit, Figure, Table
from ethio_lightning.tables import numbered_lines
from ethio_lightning.text import faithful
from ethio_lightning.text.languages import in_order, language_name

_PAPER_TOKENS = 800_000


def vocabulary_growth(sentences: Sequence[str], language: str) -> np.ndarray:
    """The number of distinct words after each token.

    Sentences are shuffled, as corpora come sorted by speaker or topic.
    """
    seen: set[str] = set()
    counts = []
    for sentence in random.Random(0).sample(sorted(sentences), len(sentences)):
        for word in faithful.for_scoring(sentence, language).split():
            seen.add(word)
            counts.append(len(seen))
    return np.array(counts)


def _lexicon(curves: Mapping[str, np.ndarray], label: str) -> Iterator[Exhibit]:
    if not (curves := {name: curve for name, curve in curves.items() if len(curve)}):
        return
    tokens = min(_PAPER_TOKENS, *map(len, curves.values()))
    figure, (growth, ratios) = canvas(2)
    for curve in curves.values():
        at = np.unique(np.linspace(0, len(curve) - 1, 300).astype(int))
        growth.plot(at + 1, curve[at])
    growth.set(xlabel="Tokens", ylabel="Distinct words", title="Vocabulary growth", xlim=(0, None), ylim=(0, None))
    growth.legend(growth.lines, list(curves))
    values = [curve[tokens - 1] / tokens for curve in curves.values()]
    ratios.bar_label(ratios.barh(range(len(values)), values, color=COLOURS), fmt="{:.3f}", padding=2)
    ratios.set_yticks(range(len(values)), list(curves))
    ratios.set(
        title=f"Type-token ratio at {tokens:,} tokens", ylim=(len(values) - 0.5, -0.5), xlim=(0, 1.15 * max(values))
    )
    ratios.grid(axis="y", visible=False)
    figure.suptitle(label)
    note = f"Ratios compare only at the same number of tokens. Published: {published.TYPE_TOKEN_RATIOS}."
    yield Figure("figure-2-vocabulary", "Figure 2. Vocabulary growth and type-token ratio", figure, note)


def _reference_curves(texts: Sequence[Path]) -> dict[str, np.ndarray]:
    return {f"{path.stem} (text)": vocabulary_growth([line for _, line in numbered_lines(path)], "") for path in texts}


def label_of(shards: Shards) -> str:
    return shards.name + ", synthetic speech" * shards.manifest["synthetic"]


def text_exhibits(texts: Sequence[Path]) -> Iterator[Exhibit]:
    return _lexicon(_reference_curves(texts), "Reference texts")


def corpus_exhibits(shards: Shards, texts: Sequence[Path]) -> Iterator[Exhibit]:
    clips = audit.read_clips(shards)
    (_, _, *own), *measured = audit.hours(clips)
    languages = in_order([*own, *published.LANGUAGES])
    rows = [
        [split, "measured", gender, *(dict(zip(own, cells, strict=True)).get(code, "–") for code in languages)]
        for split, gender, *cells in measured
    ]
    for split, lines in published.HOURS.items():
        for gender, line in zip(("male", "female", "all"), lines, strict=True):
            rows.append(
                [
                    split,
                    published.SOURCE,
                    gender,
                    *(f"{hours:.2f}" for hours in line),
                    *["–"] * (len(languages) - len(line)),
                ]
            )
    header = ["Split", "Source", "Gender", *map(language_name, languages)]
    yield Table("table-2-hours", "Table 2. Hours of audio", header, rows, "Published rows are for WAXAL.")
    found = [
        [finding.kind, len(finding.items), ", ".join(finding.items[:10])] for finding in audit.findings(shards, clips)
    ]
    note = shards.manifest["splitting"] or ""
    yield Table(
        "audit",
        "Audit of the corpus",
        ["Finding", "Count", "The first ten"],
        found or [["Nothing was found", 0, ""]],
        note,
    )
    curves = {
        language_name(code): vocabulary_growth([clip["text"] for clip in clips if clip["language"] == code], code)
        for code in own
    }
    yield from _lexicon(curves | _reference_curves(texts), label_of(shards))
