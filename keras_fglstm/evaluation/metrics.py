"""The metrics, for many weightings of the same stays at once.

A bootstrap resample only changes how often each stay counts. So the risks are sorted once, and
every metric is a function of a matrix of counts with one row a resample.
"""

import numpy as np
from numpy.typing import ArrayLike

from keras_fglstm.evaluation._inputs import binary

TITLES = {
    "auroc": "AUROC",
    "average_precision": "Average precision",
    "brier": "Brier score",
    "calibration_slope": "Calibration slope",
    "observed_expected": "Observed / expected",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "balanced_accuracy": "Balanced accuracy",
    "event1": "Event 1 score",
}


def score(y: ArrayLike, risk: ArrayLike, threshold: float | None = None) -> dict[str, float]:
    """Compute the metrics, without intervals.

    Args:
        y: Outcomes, 0 or 1, `(stays,)`.
        risk: Predicted probabilities, `(stays,)` or `(stays, 1)`.
        threshold: Stays with `risk >= threshold` are flagged. Take it from `choose_threshold`
            on validation data.

    Returns:
        "auroc", "average_precision", "brier", "calibration_slope" and "observed_expected". With
        a threshold, also "sensitivity", "specificity", "precision", "balanced_accuracy" and
        "event1", the lesser of sensitivity and precision.
    """
    y, risk = binary(y, risk)
    return Scorer(y, risk, np.arange(len(y)), threshold).values


def logit(risk: np.ndarray) -> np.ndarray:
    """Log odds, kept finite for risks of exactly 0 and 1."""
    risk = np.clip(risk, 1e-15, 1 - 1e-15)
    return np.log(risk / (1 - risk))


class Scorer:
    """Scores one model, given how often each patient was drawn. Inputs are already checked."""

    def __init__(
        self, y: np.ndarray, risk: np.ndarray, patients: np.ndarray, threshold: float | None
    ) -> None:
        if threshold is not None and not (np.ndim(threshold) == 0 and 0 <= threshold <= 1):
            raise ValueError(f"threshold must be from 0 to 1. Received: threshold={threshold}.")
        order = np.lexsort((risk, y))  # Non-events by rising risk, then events by rising risk.
        y, risk, self.patients = y[order], risk[order], patients[order]
        self.split = int((~y).sum())
        self.varies = all(np.ptp(ids) > 0 for ids in np.split(self.patients, [self.split]))
        low, high = risk[: self.split], risk[self.split :]
        self.below = np.searchsorted(low, high, "left")
        self.up_to = np.searchsorted(low, high, "right")
        self.events_below = np.searchsorted(high, high, "left")
        self.cuts = None
        if threshold is not None:
            self.cuts = np.searchsorted(low, threshold), np.searchsorted(high, threshold)
        self.sums = np.stack([(risk - y) ** 2, risk], axis=1)
        self.line = LogisticLine(y, logit(risk))
        once = self(np.ones((1, patients.max() + 1)))
        self.values = {name: float(value[0]) for name, value in once.items()}

    def __call__(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        """Map counts `(resamples, patients)` to each metric `(resamples,)`; NaN for one class."""
        weights = counts.take(self.patients, axis=1)
        events = weights[:, self.split :]
        negative, positive = _running_total(weights[:, : self.split]), _running_total(events)
        negatives, positives = negative[:, -1], positive[:, -1]
        below = negative.take(self.below, axis=1)
        outranked = (below + negative.take(self.up_to, axis=1)) / 2  # A tie counts half.
        hits = positives[:, None] - positive.take(self.events_below, axis=1)
        precision = hits / np.maximum(hits + negatives[:, None] - below, 1)
        squared_error, expected = (weights @ self.sums).T
        with np.errstate(divide="ignore", invalid="ignore"):
            result = {
                "auroc": np.vecdot(events, outranked) / (positives * negatives),
                "average_precision": np.vecdot(events, precision) / positives,
                "brier": squared_error / (positives + negatives),
                "calibration_slope": self.line.slopes(weights),
                "observed_expected": positives / expected,
            }
            if self.cuts is not None:
                cleared, found = negative[:, self.cuts[0]], positives - positive[:, self.cuts[1]]
                result["sensitivity"] = found / positives
                result["specificity"] = cleared / negatives
                result["precision"] = found / np.maximum(found + negatives - cleared, 1)
                result["balanced_accuracy"] = (result["sensitivity"] + result["specificity"]) / 2
                result["event1"] = np.minimum(result["sensitivity"], result["precision"])
        usable = (positives > 0) & (negatives > 0)
        return {name: np.where(usable, value, np.nan) for name, value in result.items()}


def _running_total(weights: np.ndarray) -> np.ndarray:
    total = np.zeros((len(weights), weights.shape[1] + 1))
    np.cumsum(weights, axis=1, out=total[:, 1:])
    return total


class LogisticLine:
    """Weighted logistic regression on one predictor, sorted by outcome and then by predictor."""

    def __init__(self, y: np.ndarray, x: np.ndarray) -> None:
        self.x, self.split = x, int((~y).sum())
        self.scale = x.std() or 1.0
        z = (x - x.mean()) / self.scale
        self.powers = np.stack([np.ones_like(z), z, z * z])
        self.signed = self.powers[:2] * (2.0 * y - 1)
        self.start = np.array([logit(y.mean()), 0.0])
        whole = self._fit(np.ones((1, len(y))))[0]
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
