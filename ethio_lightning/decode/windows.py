"""Cutting a stream of any length into windows that a model can hear at once, at its pauses."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ethio_lightning.data import MAX_CLIP_SECONDS, SAMPLE_RATE
from ethio_lightning.decode.backend import Samples

_SILENT_DB = -70
_HALF_A_BIT = 2**-16
_HOP = SAMPLE_RATE // 50
_SHORTEST, _LONGEST = 3 * 50, 25 * 50
_PAUSE, _LULL, _CONTEXT = 25, 10, 2 * 50
"""All in hops: a pause that ends a window, the lull that must do where there is none, and the overlap there."""


@dataclass(frozen=True)
class Window:
    samples: Samples
    start: float
    owns: tuple[float, float] = (-math.inf, math.inf)
    """Where windows overlap, a word belongs to the one that owns its middle."""


def _levels(samples: Samples) -> Samples:
    """Decibels below full scale, for each hop."""
    hops = samples[: len(samples) // _HOP * _HOP].reshape(-1, _HOP)
    return 10 * np.log10(hops.var(axis=1) + 1e-12)


def _trimmed(samples: Samples, start: int, owns: tuple[float, float]) -> Window:
    """Without the digital silence at its ends, which would skew the normalisation of its features."""
    if len(sounding := np.flatnonzero(np.abs(samples) >= _HALF_A_BIT)):
        samples, start = samples[sounding[0] : sounding[-1] + 1], start + int(sounding[0])
    return Window(samples, start / SAMPLE_RATE, owns)


def is_silent(samples: Samples) -> bool:
    """Features are normalised, so a model would hear words in mere hiss."""
    if len(levels := _levels(samples)) == 0:
        return True
    return bool(levels.max() < _SILENT_DB or (levels.max() < -35 and levels.max() - np.quantile(levels, 0.1) < 6))


def _pause(samples: Samples) -> int | None:
    """The hop in the first pause that may end a window."""
    if len(levels := _levels(samples[: (_LONGEST + _CONTEXT) * _HOP])) <= _SHORTEST:
        return None
    floor, speech = np.quantile(levels, [0.05, 0.9])
    quiet = levels < max(floor + 0.3 * (speech - floor), speech - 30)
    edges = np.flatnonzero(np.diff(quiet, prepend=False, append=False)).reshape(-1, 2)
    for first, end in edges.tolist():
        if end - first >= _PAUSE and (middle := max((first + end) // 2, _SHORTEST)) <= min(end - _PAUSE // 2, _LONGEST):
            return middle
    return None


def _lull(samples: Samples) -> int:
    lulls = sliding_window_view(_levels(samples[: _LONGEST * _HOP])[_LONGEST // 2 :], _LULL).mean(axis=1)
    return _LONGEST // 2 + int(lulls.argmin()) + _LULL // 2


def windows(
    blocks: Iterable[Samples], whole_seconds: int = MAX_CLIP_SECONDS, *, overlap: bool = True
) -> Iterator[Window]:
    """A clip of up to `whole_seconds` stays whole, as stock Transformers would hear it."""
    held, start, owned_from = np.empty(0, np.float32), 0, -math.inf
    most = whole_seconds * SAMPLE_RATE
    for block in chain(blocks, [None]):
        if block is not None:
            held = np.concatenate([held, block]) if len(held) else block
        # The end of a long recording is cut at its pauses like the rest.
        while len(held) > most or (block is None and start and _pause(held)):
            most, pause = (_LONGEST + _CONTEXT) * _HOP, _pause(held)
            hop, shared = pause or _lull(held), _CONTEXT * _HOP if overlap and not pause else 0
            owned_to = (start + hop * _HOP) / SAMPLE_RATE if shared else math.inf
            yield _trimmed(held[: hop * _HOP + shared], start, (owned_from, owned_to))
            held, start = held[hop * _HOP - shared :], start + hop * _HOP - shared
            owned_from = owned_to if shared else -math.inf
    yield _trimmed(held, start, (owned_from, math.inf)) if start else Window(held, 0.0)
