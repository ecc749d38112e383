"""A character n-gram model with interpolated, modified Kneser-Ney smoothing, held as one sorted array.

Each n-gram is a node. Its key is `parent * symbols + last symbol`, where the parent is the n-gram less its last symbol,
and the root is node 0. Nodes are numbered by order and then by key, so all keys together are sorted.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

START, END, UNSEEN = range(3)
_FIRST_LETTER = 3
ARRAYS = ("keys", "log_probability", "backoff", "shorter")


def _discounts(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """For counts of 0, 1, 2 and more, by Chen and Goodman's estimate; fixed where the text is too small for that."""
    n1, n2, n3, n4 = np.bincount(counts.clip(max=5), minlength=6)[1:5].tolist()
    if min(n1, n2, n3, n4) == 0:
        return np.array([0, 0.75, 1.0, 1.5])
    y = n1 / (n1 + 2 * n2)
    return np.array(
        [0, *np.clip([1 - 2 * y * n2 / n1, 2 - 3 * y * n3 / n2, 3 - 4 * y * n4 / n3], 0.1, [0.95, 1.9, 2.85])]
    )


@dataclass(frozen=True)
class NGram:
    alphabet: str
    keys: NDArray[np.int64]
    log_probability: NDArray[np.float32]
    """Of a node's last symbol, after its parent."""
    backoff: NDArray[np.float32]
    """The log of the share that a node, as a context, leaves to `shorter`; 0 where nothing ever followed it."""
    shorter: NDArray[np.int32]
    """The node less its first symbol."""

    @classmethod
    def build(cls, sentences: Sequence[str], order: int) -> Self:
        text = "".join(f"\0{sentence}\1" for sentence in sentences)
        points = np.frombuffer(text.encode("utf-32-le"), np.uint32)
        letters = np.flatnonzero(np.bincount(points)[2:]) + 2
        symbol_of_point = np.zeros(points.max() + 1, np.int32)
        symbol_of_point[1], symbol_of_point[letters] = END, np.arange(len(letters)) + _FIRST_LETTER
        symbols, count = symbol_of_point[points], len(letters) + _FIRST_LETTER
        del text, points

        # First each order's n-grams, how often each occurs, and whether it opens a sentence.
        keys, shorter = [np.array([-1]), np.arange(count)], [np.zeros(1, np.int32), np.zeros(count, np.int32)]
        occurrences, opens = [np.bincount(symbols, minlength=count)], [np.arange(count) == START]
        node_at, first_node = symbols + 1, [0, 1, 1 + count]
        for _ in range(2, order + 1):
            ends = np.flatnonzero((node_at[:-1] > 0) & (symbols[1:] != START)).astype(np.int32) + 1
            if not len(ends):
                break
            found, inverse, times = np.unique(
                node_at[ends - 1].astype(np.int64) * count + symbols[ends], return_inverse=True, return_counts=True
            )
            suffix = np.empty(len(found), np.int32)
            suffix[inverse] = node_at[ends]
            node_at = np.zeros_like(node_at)
            node_at[ends] = inverse + first_node[-1]
            opens.append(opens[-1][found // count - first_node[-2]])
            keys.append(found)
            shorter.append(suffix)
            occurrences.append(times.astype(np.int32))
            first_node.append(first_node[-1] + len(found))

        # Then the probabilities, from the lowest order up. Below the highest, a count is of distinct left neighbours.
        probability, backoff = np.full(first_node[-1], 1 / (count - 1), np.float32), np.ones(first_node[-1], np.float32)
        for n in range(1, len(keys)):
            counts = occurrences[n - 1]
            if n + 1 < len(keys):
                counts = np.where(
                    opens[n - 1], counts, np.bincount(shorter[n + 1] - first_node[n], minlength=len(counts))
                )
            if n == 1:
                counts[START] = 0
            parent, parents = keys[n] // count - first_node[n - 1], first_node[n] - first_node[n - 1]
            discount = _discounts(counts)[counts.clip(max=3)]
            total = np.bincount(parent, counts, parents)
            left_over = np.where(total > 0, np.bincount(parent, discount, parents) / total.clip(min=1), 1)
            own = (counts - discount) / total[parent].clip(min=1)
            probability[first_node[n] : first_node[n + 1]] = own + left_over[parent] * probability[shorter[n]]
            backoff[first_node[n - 1] : first_node[n]] = left_over
        return cls(
            "".join(map(chr, letters)),
            np.concatenate(keys),
            np.log(probability),
            np.log(backoff),
            np.concatenate(shorter),
        )

    @cached_property
    def _symbols(self) -> dict[str, int]:
        return {letter: index for index, letter in enumerate(self.alphabet, _FIRST_LETTER)}

    @cached_property
    def _views(self) -> tuple[memoryview, ...]:
        # A memoryview gives Python numbers several times faster than an array does.
        return tuple(memoryview(np.asarray(getattr(self, name))) for name in ARRAYS)

    @property
    def start(self) -> int:
        return 1 + START

    def symbol(self, letter: str) -> int:
        return self._symbols.get(letter, UNSEEN)

    def step(self, context: int, symbol: int) -> tuple[float, int]:
        """The symbol's log-probability after a node, and the node that is the next context."""
        keys, log_probability, backoff, shorter = self._views
        count, penalty = len(self.alphabet) + _FIRST_LETTER, 0.0
        while True:
            key = context * count + symbol
            node = bisect_left(keys, key)
            if node < len(keys) and keys[node] == key:
                return penalty + log_probability[node], node
            penalty += backoff[context]
            context = shorter[context]
