"""Intervals and tests for pooled error rates, by resampling speakers.

Intervals are symmetric and studentised: with speakers of unequal size, a percentile interval covers too seldom.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 1000
FEWEST_UNITS = 3
_NO_SPREAD = 1e-18

type Floats = NDArray[np.float64]
type Integers = NDArray[np.integer]


@dataclass(frozen=True)
class Estimate:
    """A statistic and its variance, in the sample and in each resample."""

    value: float
    variance: float
    values: Floats
    variances: Floats

    @classmethod
    def of_ratio(cls, errors: Integers, words: Integers, units: Integers, seed: int = 0) -> Self | None:
        """Of sum(errors) / sum(words). None with too few units to resample."""
        unit = np.unique(units, return_inverse=True)[1]
        sums = np.bincount(unit, errors) + 1j * np.bincount(unit, words)
        if len(sums) < FEWEST_UNITS or not words.any():
            return None
        # Units with equal counts are interchangeable, so the cost does not grow with the number of clips.
        kinds, counts = np.unique(sums, return_counts=True)
        draws = np.random.default_rng(seed).multinomial(len(sums), counts / len(sums), RESAMPLES)
        weights = np.vstack([counts, draws[draws @ (kinds.imag > 0) > 0]])
        total = (weights * kinds.imag).sum(axis=1)
        ratio = (weights * kinds.real).sum(axis=1) / total
        variance = (weights * (kinds.real - ratio[:, None] * kinds.imag) ** 2).sum(axis=1) / total**2
        return cls(float(ratio[0]), float(variance[0]), ratio[1:], variance[1:])

    def minus(self, other: Self) -> Self:
        """The difference from an estimate on other speakers."""
        count = min(len(self.values), len(other.values))
        return type(self)(
            self.value - other.value,
            self.variance + other.variance,
            self.values[:count] - other.values[:count],
            self.variances[:count] + other.variances[:count],
        )

    def _deviations(self) -> Floats | None:
        """Studentised, in the sample's own scale. None where many resamples have no spread to divide by."""
        flat = self.variances <= _NO_SPREAD
        if flat.mean() > 0.04:
            return None
        scale = np.sqrt(self.variance / self.variances.clip(min=_NO_SPREAD))
        return np.where(flat, np.inf, np.abs(self.values - self.value) * scale)

    def interval(self, floor: float = -np.inf) -> list[float]:
        """95%."""
        if (deviations := self._deviations()) is None:
            low, high = np.quantile(self.values, [0.025, 0.975])
        else:
            reach = np.quantile(deviations, 0.95, method="higher")
            low, high = self.value - reach, self.value + reach
        return [max(float(min(low, self.value)), floor), float(max(high, self.value))]


def sign_flip_p_value(differences: Integers, units: Integers) -> float:
    """Two-sided: how often swapping the two systems on random speakers gives as large a difference.

    A bootstrap test rejected a true null about 7% of the time with twenty unequal speakers; this one is exact.
    """
    sums = np.bincount(units, differences)
    sizes, counts = np.unique(np.abs(sums), return_counts=True)
    heads = np.random.default_rng(0).binomial(counts, 0.5, (RESAMPLES, len(counts)))
    as_large = np.abs(((2 * heads - counts) * sizes).sum(axis=1)) >= abs(sums.sum())
    return (int(as_large.sum()) + 1) / (RESAMPLES + 1)
