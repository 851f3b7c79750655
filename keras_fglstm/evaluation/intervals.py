"""Percentile intervals from a bootstrap that draws whole patients."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_fglstm.evaluation.sums import Scorer

# Resamples are scored in blocks of about this many counts, in cache, but of no fewer resamples
# than pay for a pass over the rows.
_BLOCK_CELLS, _LEAST_BLOCK = 1 << 16, 8


class Estimate(NamedTuple):
    """A metric and its confidence interval. It prints as `0.864 (0.851 to 0.877)`."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if np.isnan(self.value):
            return "undefined"
        # Resamples that all agree, up to rounding, show too few stays and not certainty.
        if not self.low + 1e-12 < self.high:
            return f"{self.value:.3f} (no interval)"
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


class Difference(NamedTuple):
    """One model's metric minus another's, its interval, and a two-sided p-value."""

    value: float
    low: float
    high: float
    p_value: float

    def __str__(self) -> str:
        if np.isnan(self.value):
            return "undefined"
        if not self.low + 1e-12 < self.high:
            return f"{self.value:+.3f} (no interval)"
        return f"{self.value:+.3f} ({self.low:+.3f} to {self.high:+.3f}), p = {self.p_value:.2g}"


class Scored(NamedTuple):
    """Each metric on the data, and in each resample."""

    values: dict[str, float]
    draws: dict[str, np.ndarray]
    level: float

    def estimates(self) -> dict[str, Estimate]:
        return {
            metric: Estimate(value, *_interval(self.draws[metric], self.level))
            for metric, value in self.values.items()
        }

    def minus(self, other: Scored) -> dict[str, Difference]:
        """The differences from a model that was scored on the same resamples."""
        result = {}
        for metric, value in self.values.items():
            with np.errstate(invalid="ignore"):  # Two infinite slopes have no difference.
                gaps = self.draws[metric] - other.draws[metric]
            tail = min((gaps <= 0).sum(), (gaps >= 0).sum())
            usable = (~np.isnan(gaps)).sum()
            p_value = min(1.0, 2 * (tail + 1) / (usable + 1)) if usable else np.nan
            bounds = _interval(gaps, self.level)
            result[metric] = Difference(value - other.values[metric], *bounds, float(p_value))
        return result


class Bootstrap(NamedTuple):
    """How to resample. The same number of patients always gives the same draws."""

    resamples: int = 1000
    level: float = 0.95
    seed: int = 0

    def __call__(self, scorers: Sequence[Scorer], patients: int) -> list[Scored]:
        """Draw patients with replacement, and give every scorer the same draws."""
        resamples, level, seed = self
        if not isinstance(resamples, int | np.integer) or resamples < 1 or not 0 < level < 1:
            raise ValueError(
                "resamples must be a whole number from 1 up, and level a fraction such as 0.95. "
                f"Received: resamples={resamples}, level={level}."
            )
        rows = max(patients, *(len(scorer.patients) for scorer in scorers))
        block = max(_LEAST_BLOCK, _BLOCK_CELLS // rows)
        rng = np.random.default_rng(seed)
        results = []
        for scorer in scorers:
            draws = {metric: np.full(resamples, np.nan) for metric in scorer.values}
            results.append(Scored(scorer.values, draws, level))
        for start in range(0, resamples, block):
            size = min(block, resamples - start)
            drawn = rng.integers(patients, size=(size, patients))
            drawn += patients * np.arange(size)[:, None]
            counts = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(size, patients)
            weights = counts.astype(float)
            for scorer, result in zip(scorers, results, strict=True):
                if scorer.varies:
                    for metric, values in scorer(weights).items():
                        result.draws[metric][start : start + size] = values
        return results


def _interval(draws: np.ndarray, level: float) -> tuple[float, float]:
    draws = np.sort(draws[~np.isnan(draws)])
    if not len(draws):
        return np.nan, np.nan
    tail = int((1 - level) / 2 * (len(draws) - 1))  # Not interpolated, as slopes can be infinite.
    return float(draws[tail]), float(draws[-1 - tail])
