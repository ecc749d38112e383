"""The paper's Figures 1 and 4, for one benchmark."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
from matplotlib.ticker import FuncFormatter, NullFormatter

from ethio_lightning.report import published
from ethio_lightning.report.drawing import COLOURS, canvas
from ethio_lightning.report.exhibits import Exhibit, Figure, Table
from ethio_lightning.report.paper_tables import size
from ethio_lightning.report.study import Benchmark
from ethio_lightning.score.display import percent
from ethio_lightning.text.folds import FOLDS
from ethio_lightning.text.languages import language_name

_FAMILIES = {"Ethio-ASR": "o", "omniASR-ctc": "s", "omniASR-llm": "^"}
_FOLD_NAMES = ("No fold", "Vowel length", "Gemination", "Both")


def wer_against_size(benchmark: Benchmark) -> Iterator[Figure]:
    entries = [
        entry
        for entry in benchmark.entries
        if entry.system.get("parameters")
        and entry.scores["macro_wer"] is not None
        and list(entry.scores["languages"]) == benchmark.languages
    ]
    if not entries or benchmark.is_fleurs:
        return
    figure, (axes,) = canvas(height=max(3.6, 0.22 * len(entries) + 1.2))
    for family, marker in _FAMILIES.items():
        points = sorted((row[0], row[-1]) for name, row in published.WAXAL_WER.items() if name.startswith(family))
        axes.plot(*zip(*points, strict=True), f"--{marker}", color="#888888", markerfacecolor="white", linewidth=1)
    for entry, colour, marker in zip(entries, cycle(COLOURS[:7]), cycle("DPX*v"), strict=False):
        axes.plot(entry.system["parameters"], 100 * entry.scores["macro_wer"], marker, color=colour, markersize=7)
    labels = [*(f"{family} (published, WAXAL)" for family in _FAMILIES), *(entry.name for entry in entries)]
    figure.legend(axes.lines, labels, loc="outside right upper")
    axes.set(xscale="log", xlabel="Parameters", ylabel="Macro WER (%)", title=benchmark.label)
    axes.set_ylim(bottom=0, top=axes.get_ylim()[1] * 1.05)
    axes.xaxis.set(major_formatter=FuncFormatter(lambda value, _: size(value)), minor_formatter=NullFormatter())
    yield Figure(
        "figure-1-size", "Figure 1. WER against model size", figure, "Grey lines are published figures for WAXAL."
    )


def folds(benchmark: Benchmark) -> Iterator[Exhibit]:
    entries = [entry for entry in benchmark.entries if entry.scores["folds"]]
    languages = [code for code in benchmark.languages if any(code in entry.scores["folds"] for entry in entries)]
    if not languages:
        return
    figure, panels = canvas(len(languages), 0.55 * len(entries) + 1.6, shared_y=True)
    for axes, code in zip(panels, languages, strict=True):
        for place, name in enumerate(FOLDS):
            rates = [100 * (entry.scores["folds"].get(code, {}).get(name) or 0) for entry in entries]
            axes.barh(np.arange(len(entries)) + 0.2 * (place - 1.5), rates, 0.2, color=COLOURS[place])
        axes.set(title=language_name(code), xlabel="WER (%)", ylim=(len(entries) - 0.5, -0.5))
        axes.set_yticks(range(len(entries)), [entry.name for entry in entries])
        axes.grid(axis="y", visible=False)
    figure.legend(panels[0].patches[:: len(entries)], _FOLD_NAMES, loc="outside lower center", ncols=4)
    figure.suptitle(benchmark.label)
    title = "Figure 4. WER with vowel length and gemination folded"
    yield Figure("figure-4-folds", title, figure, "Published, on WAXAL: folding both took 10 to 13 points off.")
    rows = [
        [entry.name, language_name(code), *map(percent, rates.values())]
        for entry in entries
        for code, rates in entry.scores["folds"].items()
    ]
    yield Table("folds", "The rates (%) of Figure 4", ["System", "Language", *_FOLD_NAMES], rows, folded=True)
