"""The paper's Figure 3: how a run learned."""

from collections.abc import Iterator

import numpy as np

from ethio_lightning.report.drawing import COLOURS, canvas
from ethio_lightning.report.exhibits import Exhibit, Figure, Table
from ethio_lightning.report.phases import RULE, find_phases
from ethio_lightning.report.study import Run

_CURVES = {"probe/lid_accuracy": "LID accuracy", "probe/wer_latin": "Latin WER", "probe/wer_geez": "Ge'ez WER"}
_MOMENTS = 6
NOTE = f"Published, over one epoch of WAXAL: boundaries at 4 to 5% and at 10% of the steps. The rule here: {RULE}"


def learning_curves(run: Run) -> Iterator[Exhibit]:
    probes, phases = run.probes, find_phases(run.probes)
    figure, (axes, loss) = canvas(2)
    for colour, (key, name) in zip(COLOURS, _CURVES.items(), strict=False):
        if points := [(row["step"], 100 * row[key]) for row in probes if row.get(key) is not None]:
            axes.plot(*zip(*points, strict=True), marker="." if len(points) < 40 else "", color=colour, label=name)
    axes.axvline(run.facts["warmup_steps"], color="#888888", linestyle=":", label="End of warm-up")
    for place, step in enumerate(phases.boundaries or ()):
        axes.axvline(step, color="black", linestyle="--", linewidth=1, label="" if place else "Phase boundary")
    size = f"Probe of {probes[-1]['probe/clips']} clips, {run.policy} policy" if probes else "No probe was run"
    axes.set(xlabel="Step", ylabel="%", title=size, xlim=(0, None), ylim=(0, max(103, axes.get_ylim()[1])))
    losses = [(row["step"], row["train/loss"]) for row in run.metrics if row.get("train/loss")]
    loss.plot([step for step, _ in losses], [value for _, value in losses], color="#555555", linewidth=1)
    loss.set(xlabel="Step", title="Training loss", xlim=(0, None))
    loss.set_ylim(0, 1.05 * np.quantile([value for _, value in losses] or [1], 0.98))
    figure.legend(loc="outside lower center", ncols=5)
    figure.suptitle(run.label)
    yield Figure("figure-3-dynamics", f"Figure 3. How {run.label} learned", figure, phases.summary)
    shown = (
        [probes[index] for index in np.unique(np.geomspace(1, len(probes), _MOMENTS).round().astype(int) - 1)]
        if probes
        else []
    )
    clips: dict[str, list[list[object]]] = {}
    for row in shown:
        for clip in row["probe/transcripts"]:
            lines = clips.setdefault(clip["id"], [[clip["id"], "reference", clip["language"], clip["reference"]]])
            lines.append(["", f"step {row['step']:,}", clip["predicted_language"] or "", clip["hypothesis"]])
    if clips:
        rows = [line for lines in clips.values() for line in lines]
        yield Table(
            "transcripts",
            f"Transcripts of {run.label} over time",
            ["Clip", "When", "Language", "Text"],
            rows,
            folded=True,
        )
