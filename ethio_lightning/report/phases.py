"""Finding the paper's three learning phases in a run's probe."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ethio_lightning.files import Json
from ethio_lightning.text.languages import SCRIPT_NAMES

RULE = (
    "Each curve gets the least-squares fit of three joined lines: level, steep, then gentle. "
    "It counts as a turn if the "
    "steep part changes the rate by at least 20 points, is at least three times as steep as what follows, and the fit "
    "explains 90% of the variance. The first boundary is where LID's steep part ends, and the second where that of the "
    "scripts' mean WER ends, if later. The script that fell first is the first to be halfway down to its last WER."
)
_FEWEST_PROBES, _MOST_PROBES = 6, 400

type Curve = NDArray[np.float64]


@dataclass(frozen=True)
class Turn:
    start: float
    end: float


@dataclass(frozen=True)
class Phases:
    boundaries: tuple[int, int] | None
    first_script: str | None
    summary: str


def find_fall(steps: Curve, values: Curve) -> Turn | None:
    if len(steps) < _FEWEST_PROBES or not np.isfinite(values).all() or not np.ptp(values):
        return None
    thinned = slice(None, None, -(-len(steps) // _MOST_PROBES))
    steps, values = steps[thinned], values[thinned]
    best = np.inf, 0.0, 0.0, 0.0, 0.0
    # Two probes must follow the steep part, or it may not have ended.
    for first, start in enumerate(steps[:-3]):
        ends = steps[first + 1 : -2, None]
        steep = ((steps - start) / (ends - start)).clip(0, 1)
        design = np.stack([np.ones_like(steep), steep, (steps - ends).clip(min=0) / steps[-1]], axis=-1)
        fits = np.linalg.solve(design.mT @ design, design.mT @ values[:, None])
        errors = (((design @ fits)[..., 0] - values) ** 2).sum(axis=1)
        at = errors.argmin()
        best = min(best, (errors[at], start, ends[at, 0], fits[at, 1, 0], fits[at, 2, 0] / steps[-1]))
    error, start, end, change, later_slope = best
    is_turn = (
        change <= -0.2 and -change / (end - start) >= 3 * abs(later_slope) and error <= 0.1 * len(values) * values.var()
    )
    return Turn(start, end) if is_turn else None


def _halfway_down(steps: Curve, values: Curve) -> float:
    """Early insertions can take WER far past 100%, and coming back from there is not yet learning."""
    level = (min(values[0], 1) + values[-1]) / 2
    at = max(int((values <= level).argmax()), 1)
    return float(np.interp(level, values[[at, at - 1]], steps[[at, at - 1]]))


def find_phases(probes: Sequence[Json]) -> Phases:
    def curve(key: str) -> Curve:
        return np.array([row.get(key) for row in probes], np.float64)

    steps = curve("step")
    if len(steps) < _FEWEST_PROBES:
        return Phases(None, None, f"No phases can be told from {len(steps)} probes; it takes {_FEWEST_PROBES}.")
    scripts = {name: values for name in ("latin", "geez") if np.isfinite(values := curve(f"probe/wer_{name}")).all()}
    halfway = {name: _halfway_down(steps, values) for name, values in scripts.items() if find_fall(steps, values)}
    first_script, order = None, ""
    if len(halfway) == 2:
        lead = halfway["geez"] - halfway["latin"]
        first_script = None if abs(lead) < np.median(np.diff(steps)) / 2 else "latin" if lead > 0 else "geez"
        order = f" {SCRIPT_NAMES[first_script]} WER fell first." if first_script else " The two scripts fell together."
    lid = find_fall(steps, -curve("probe/lid_accuracy"))
    wer = find_fall(steps, np.mean(list(scripts.values()), axis=0)) if scripts else None
    if lid and wer and lid.end < wer.end:
        summary = f"LID settled at step {lid.end:,.0f}, and the fast fall of WER ended at step {wer.end:,.0f}."
        return Phases((int(lid.end), int(wer.end)), first_script, summary + order)
    if lid and wer:
        cause = "LID did not settle before the fall of WER ended"
    else:
        cause = " and ".join(
            text
            for turn, text in ((lid, "LID has no rise that levels off"), (wer, "WER has no fall that levels off"))
            if not turn
        )
    return Phases(None, first_script, f"The curves do not show the three phases: {cause}.{order}")
