"""The paired test between two systems."""

from collections.abc import Sequence

import numpy as np

from ethio_lightning.errors import EthioError
from ethio_lightning.files import Json
from ethio_lightning.score.counts import WORDS, Scored, rate, word_errors
from ethio_lightning.score.statistics import Estimate, sign_flip_p_value
from ethio_lightning.text.policies import POLICIES


def paired_tests(first: Sequence[Json], second: Sequence[Json]) -> Json:
    return {name: paired_test(Scored.under(name, first), Scored.under(name, second)) for name in POLICIES}


def paired_test(first: Scored, second: Scored) -> Json:
    """The first system's WER less the second's. Both must have the same clips and references."""
    position = {row["id"]: index for index, row in enumerate(second.rows)}
    if alone := position.keys() ^ {row["id"] for row in first.rows}:
        raise EthioError(f"A paired test needs the same clips, but only one of the two systems has {min(alone)!r}.")
    order = np.array([position[row["id"]] for row in first.rows], np.intp)
    for row, reference, index in zip(first.rows, first.references, order.tolist(), strict=True):
        if reference != second.references[index]:
            raise EthioError(f"A paired test needs the same references, but the two systems differ on {row['id']!r}.")
    differences, words = word_errors(first.counts) - word_errors(second.counts[order]), first.counts[:, WORDS]
    estimate = Estimate.of_ratio(differences, words, first.units)
    return {
        "difference": rate(int(differences.sum()), int(words.sum())),
        "interval": estimate and estimate.interval(),
        "p_value": estimate and sign_flip_p_value(differences, first.units),
    }
