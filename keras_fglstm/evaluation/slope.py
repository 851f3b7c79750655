"""The calibration slope, for many resamples at once."""

import numpy as np

from keras_fglstm.evaluation.sums import MOST_EXACT, Tally

_EDGES = 512


def logit(risk: np.ndarray) -> np.ndarray:
    """Log odds, kept finite for risks of exactly 0 and 1."""
    risk = np.clip(risk, 1e-15, 1 - 1e-15)
    return np.log(risk / (1 - risk))


class Slope:
    """The slope of a logistic regression of boolean `y` on the log odds of `risk`.

    `value` is fitted on every row. A fit for each resample would take most of the time on large
    data, so there rows of one class with nearly the same log odds are pooled at their mean.
    """

    def __init__(self, y: np.ndarray, risk: np.ndarray, patients: np.ndarray) -> None:
        order = np.lexsort((risk, y))
        y, x = y[order], logit(risk[order])
        self.line = LogisticLine(y, x, np.ones(len(y)))
        self.value = self.line.whole_slope
        pool = np.arange(len(y))
        if len(y) > MOST_EXACT:
            # Quantiles keep the pools narrow where rows are dense, and even edges in the tails.
            quantiles = np.sort(x)[:: len(x) // _EDGES]
            edges = np.union1d(quantiles, np.linspace(x.min(), x.max(), _EDGES))
            first = np.r_[True, (np.diff(np.searchsorted(edges, x)) != 0) | np.diff(y)]
            pool = first.cumsum() - 1
            sizes = np.bincount(pool)
            above_first = np.bincount(pool, x - x[first][pool]) / sizes  # Exactly 0 for ties.
            self.line = LogisticLine(y[first], x[first] + above_first, sizes)
        self.weights = Tally(pool, patients[order], pool[-1] + 1)

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        return self.line.slopes(self.weights(counts))


class LogisticLine:
    """Weighted logistic regression on one predictor, sorted by outcome and then by predictor."""

    def __init__(self, y: np.ndarray, x: np.ndarray, weights: np.ndarray) -> None:
        self.x, self.split = x, int((~y).sum())
        self.scale = x.std() or 1.0
        z = (x - x.mean()) / self.scale
        self.powers = np.stack([np.ones_like(z), z, z * z])
        self.signed = self.powers[:2] * (2.0 * y - 1)
        self.start = np.array([logit(np.average(y, weights=weights)), 0.0])
        whole = self._fit(weights[None])[0]
        self.whole_slope = float(whole[1] / self.scale)
        if np.isfinite(whole).all():
            self.start = whole  # Resamples land close to it, in two or three steps.

    def slopes(self, weights: np.ndarray) -> np.ndarray:
        """Infinite where the predictor separates the classes, and NaN where it is constant."""
        return self._fit(weights)[:, 1] / self.scale

    def _fit(self, weights: np.ndarray) -> np.ndarray:
        drawn, split = weights > 0, self.split
        low_0, high_0 = _ends(self.x[:split], drawn[:, :split])
        low_1, high_1 = _ends(self.x[split:], drawn[:, split:])
        rising, falling = low_1 >= high_0, high_1 <= low_0
        line = np.tile(self.start, (len(weights), 1))
        line[rising], line[falling], line[rising & falling] = np.inf, -np.inf, np.nan
        active = np.flatnonzero(~rising & ~falling)
        for _ in range(100):
            if not len(active):
                break
            # The probability given to the class that was not observed, as (1 - tanh) / 2.
            half = np.tanh((line[active] / 2) @ self.signed)
            miss = 1 - half
            miss *= weights if len(active) == len(weights) else weights[active]
            g0, g1 = self.signed @ miss.T / 2
            half += 1
            miss *= half
            h0, h1, h2 = self.powers @ miss.T / 4
            with np.errstate(divide="ignore", invalid="ignore"):
                step = np.stack([h2 * g0 - h1 * g1, h0 * g1 - h1 * g0], axis=1)
                step /= (h0 * h2 - h1 * h1)[:, None]
                size = np.abs(step).max(axis=1)
                # Newton's method overshoots far from the optimum, so long steps are shortened.
                limit = 0.5 + np.abs(line[active]).max(axis=1) / 4
                line[active] += step * np.minimum(1, limit / size)[:, None]
            active = active[size > 1e-3]  # The error left is about the square of the last step.
        line[active] = np.nan
        return line


def _ends(x: np.ndarray, drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest of sorted `x` that each row drew: (inf, -inf) if it drew none."""
    some = drawn.any(axis=1)
    least, greatest = x[drawn.argmax(axis=1)], x[::-1][drawn[:, ::-1].argmax(axis=1)]
    return np.where(some, least, np.inf), np.where(some, greatest, -np.inf)
