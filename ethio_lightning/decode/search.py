"""From log-probabilities to words."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ethio_lightning.decode.backend import LogProbabilities
from ethio_lightning.decode.transcript import Word
from ethio_lightning.text.vocabulary import Vocabulary, frames_needed


class Emission(NamedTuple):
    token: int
    first_frame: int
    end_frame: int


def _runs(best: np.ndarray, blank: int) -> list[Emission]:
    """Repeats are merged before blanks go, so that the blank in `o _ o` keeps a doubled letter."""
    starts = np.flatnonzero(np.diff(best, prepend=-1)).tolist()
    runs = map(Emission, best[starts].tolist(), starts, [*starts[1:], len(best)])
    return [run for run in runs if run.token != blank]


def greedy(scores: LogProbabilities, blank: int) -> list[Emission]:
    return _runs(scores.argmax(1), blank)


def force(scores: LogProbabilities, tokens: Sequence[int], blank: int) -> list[Emission]:
    """Where the given tokens most probably lie; nothing if there are too few frames for them."""
    if not tokens or frames_needed(tokens) > len(scores):
        return []
    import torch
    from torchaudio.functional import forced_align

    path = forced_align(torch.tensor(scores)[None], torch.tensor([tokens], dtype=torch.int32), blank=blank)[0]
    return _runs(path[0].numpy(), blank)


def first_language(emissions: Iterable[Emission], vocabulary: Vocabulary) -> str | None:
    return next((vocabulary.languages[token] for token, _, _ in emissions if token in vocabulary.languages), None)


def to_words(
    emissions: Iterable[Emission], scores: LogProbabilities, vocabulary: Vocabulary, start: float, frame_seconds: float
) -> list[Word]:
    words = []
    untagged = (emission for emission in emissions if emission.token not in vocabulary.languages)
    for is_space, run in groupby(untagged, lambda emission: emission.token == vocabulary.space):
        if not is_space:
            letters = list(run)
            least_certain = min(scores[first:end, token].max() for token, first, end in letters)
            words.append(
                Word(
                    "".join(vocabulary.tokens[letter.token] for letter in letters),
                    round(start + letters[0].first_frame * frame_seconds, 3),
                    round(start + letters[-1].end_frame * frame_seconds, 3),
                    round(float(np.exp(least_certain)), 3),
                )
            )
    return words
