"""CTC prefix beam search, guided by a language model and by a list of terms."""

import heapq
import math
from collections.abc import Sequence

import numpy as np

from ethio_lightning.decode.backend import LogProbabilities
from ethio_lightning.decode.lm.ngram import END, NGram
from ethio_lightning.decode.lm.store import Weights
from ethio_lightning.text import faithful
from ethio_lightning.text.vocabulary import Vocabulary

WIDTH = 32
TERM_BONUS = 1.5
"""For each letter of a favoured term."""
_LETTER_RANGE, _BEAM_RANGE, _MOST_LETTERS = 9.0, 12.0, 12
"""In nats: how far below a frame's best a letter is still tried, and how far below the best prefix another is kept."""
_MOST_REMEMBERED = 500_000

type State = tuple[int, str | None, bool]
"""The LM's context; the letters since the last word began that could still become a term; whether a word is open."""


class Guide:
    """What each token adds to a prefix's score.

    The LM sees text as it is scored, so marks and spellings cost nothing.
    """

    def __init__(
        self, vocabulary: Vocabulary, language: str, model: NGram | None, weights: Weights, terms: Sequence[str] = ()
    ) -> None:
        self.model, self.weights = model, weights if model else Weights(0, 0)
        self._letters = [
            "".join(letter if letter == "'" else faithful.for_scoring(letter, language) or " " for letter in spelling)
            for spelling in vocabulary.spellings
        ]
        self._terms = {faithful.for_scoring(term, language) for term in terms} - {""}
        self._beginnings = {term[:end] for term in self._terms for end in range(len(term) + 1)}
        self._known: dict[tuple[State, int], tuple[float, State]] = {}
        per_letter = max(self.weights.letter_bonus, 0) + TERM_BONUS * bool(self._terms)
        self.most_gain = per_letter * max(map(len, self._letters))
        self.start: State = (model.start if model else 0, "" if self._terms else None, False)

    def _term_step(self, begun: str | None, letter: str) -> tuple[float, str | None]:
        """The bonus is paid letter by letter, so that a term survives in the beam. An unfinished one pays it back."""
        if not self._terms:
            return 0.0, None
        if begun is not None and begun + letter in self._beginnings:
            return TERM_BONUS, begun + letter
        # A term may take a suffix, as names do in all five languages.
        kept = max((end for end in range(len(begun or "") + 1) if (begun or "")[:end] in self._terms), default=0)
        return -TERM_BONUS * (len(begun or "") - kept), "" if letter == " " else None

    def step(self, state: State, token: int) -> tuple[float, State]:
        if (found := self._known.get((state, token))) is None:
            context, begun, in_word = state
            gain = 0.0
            for letter in self._letters[token]:
                if in_word or letter != " ":
                    score, context = self.model.step(context, self.model.symbol(letter)) if self.model else (0.0, 0)
                    bonus, begun = self._term_step(begun, letter)
                    gain, in_word = gain + self.weights.lm * score + self.weights.letter_bonus + bonus, letter != " "
            found = gain, (context, begun, in_word)
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            self._known[state, token] = found
        return found

    def end(self, state: State) -> float:
        context, begun, in_word = state
        # After a closing mark the LM has already paid for a break, and knows no space at a sentence's end.
        ending = self.weights.lm * self.model.step(context, END)[0] if self.model and in_word else 0.0
        return ending + self._term_step(begun, "\0")[0]


class _Prefix:
    __slots__ = ("guidance", "parent", "state", "token")

    def __init__(self, parent: _Prefix | None, token: int, guidance: float, state: State) -> None:
        self.parent, self.token, self.guidance, self.state = parent, token, guidance, state


def _add(first: float, second: float) -> float:
    if first < second:
        first, second = second, first
    return first if second == -math.inf else first + math.log1p(math.exp(second - first))


def _candidates(scores: LogProbabilities, blank: int, *, prune: bool) -> list[list[int]]:
    """For each frame, the letters worth trying."""
    floor = scores.max(axis=1, keepdims=True) - (_LETTER_RANGE if prune else np.inf)
    if prune and scores.shape[1] > _MOST_LETTERS:
        floor = np.maximum(floor, np.partition(scores, -_MOST_LETTERS, axis=1)[:, -_MOST_LETTERS, None])
    tried = scores >= floor
    tried[:, blank] = False
    return [np.flatnonzero(frame).tolist() for frame in tried]


def beam_search(
    scores: LogProbabilities, blank: int, guide: Guide, width: int = WIDTH, *, prune: bool = True
) -> list[int]:
    """The tokens whose probability over all alignments, with the guide's score, is highest."""
    never, reach = -math.inf, _BEAM_RANGE if prune else math.inf
    # For each prefix, the log-probability of its alignments that end in a blank, and of those that end in its last
    # token.
    beam = {_Prefix(None, -1, 0.0, guide.start): [0.0, never]}
    children: dict[tuple[_Prefix, int], _Prefix] = {}
    for row, letters in zip(np.ascontiguousarray(scores), _candidates(scores, blank, prune=prune), strict=True):
        frame = row.data
        totals = {prefix: _add(*ends) for prefix, ends in beam.items()}
        following = {
            prefix: [totals[prefix] + frame[blank], ends[1] + frame[prefix.token]] for prefix, ends in beam.items()
        }
        best = max(max(ends) + prefix.guidance for prefix, ends in following.items())
        for prefix, total in totals.items() if letters else ():
            for token in letters:
                # A letter can follow itself only across a blank.
                score = (beam[prefix][0] if token == prefix.token else total) + frame[token]
                if score == never or score + prefix.guidance + guide.most_gain < best - reach:
                    continue
                if (child := children.get((prefix, token))) is None:
                    gain, state = guide.step(prefix.state, token)
                    if score + prefix.guidance + gain < best - reach:
                        continue
                    child = children[prefix, token] = _Prefix(prefix, token, prefix.guidance + gain, state)
                ends = following.setdefault(child, [never, never])
                ends[1] = _add(ends[1], score)
                best = max(best, score + child.guidance)
        ranks = {prefix: _add(*ends) + prefix.guidance for prefix, ends in following.items()}
        beam = {
            prefix: following[prefix]
            for prefix in heapq.nlargest(width, ranks, ranks.__getitem__)
            if ranks[prefix] >= best - reach
        }
    last = max(beam, key=lambda prefix: _add(*beam[prefix]) + prefix.guidance + guide.end(prefix.state))
    tokens = []
    while last.parent:
        tokens.append(last.token)
        last = last.parent
    return tokens[::-1]
