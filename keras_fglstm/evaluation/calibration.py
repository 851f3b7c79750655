"""What is fitted on validation data and then applied unchanged: thresholds and recalibration."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.isotonic import IsotonicRegression

from keras_fglstm.evaluation import _inputs
from keras_fglstm.evaluation.rows import read
from keras_fglstm.evaluation.slope import logit


def choose_threshold(
    y_validation: ArrayLike,
    risk_validation: ArrayLike,
    metric: str = "balanced_accuracy",
    at_least: float | None = None,
) -> float:
    """Choose the risk from which stays, or steps, are flagged.

    Args:
        y_validation: Outcomes of stays that neither train nor test the model, `(stays,)` or
            `(stays, steps, 1)`. Those that are NaN are left out.
        risk_validation: Their predicted probabilities, `(stays,)`, `(stays, 1)` or
            `(stays, steps, 1)`.
        metric: "balanced_accuracy" (Youden's rule) or "event1", which is maximised; or
            "sensitivity" or "specificity", which is held to `at_least` while the other one is
            maximised.
        at_least: The sensitivity or specificity to reach.

    Returns:
        The threshold, to be used as `risk >= threshold`.
    """
    y, risk = read(y_validation, risk_validation, split="the validation data").binary()
    thresholds = np.unique(risk)[::-1]
    found = y.sum() - np.searchsorted(np.sort(risk[y]), thresholds)
    cleared = np.searchsorted(np.sort(risk[~y]), thresholds)
    sensitivity, specificity = found / y.sum(), cleared / (~y).sum()
    if metric == "balanced_accuracy" and at_least is None:
        merit = sensitivity + specificity
    elif metric == "event1" and at_least is None:
        merit = np.minimum(sensitivity, found / (found + (~y).sum() - cleared))
    elif metric in ("sensitivity", "specificity") and at_least is not None and 0 < at_least <= 1:
        held, free = (sensitivity, specificity)[:: 1 if metric == "sensitivity" else -1]
        if held.max() < at_least:
            raise ValueError(
                f"No threshold that flags a stay reaches that {metric}. Received: "
                f"at_least={at_least}. The most that the validation data allow is {held.max():.3f}."
            )
        merit = np.where(held >= at_least, free + 1e-12 * held, -1)
    else:
        raise ValueError(
            "metric must be 'balanced_accuracy' or 'event1' alone, or 'sensitivity' or "
            "'specificity' with at_least from 0 to 1. "
            f"Received: metric={metric!r}, at_least={at_least}."
        )
    return float(thresholds[merit.argmax()])


def fit_recalibration(
    y_validation: ArrayLike, risk_validation: ArrayLike, method: str = "logistic"
) -> Callable[[ArrayLike], np.ndarray]:
    """Learn to correct risks that are too high, too low or too sure, as after class weighting.

    Args:
        y_validation: Outcomes of stays that neither train nor test the model, `(stays,)` or
            `(stays, steps, 1)`. Those that are NaN are left out.
        risk_validation: Their predicted probabilities, `(stays,)`, `(stays, 1)` or
            `(stays, steps, 1)`.
        method: "logistic" fits a line to the log odds, and keeps the order of the stays.
            "isotonic" fits any rising curve; it needs many more events, and creates ties.

    Returns:
        A function from risks to corrected risks: `(stays,)`, or `(stays, steps, 1)` with NaN
        where it was given NaN. It can be pickled.
    """
    if method not in ("logistic", "isotonic"):
        raise ValueError(f"method must be 'logistic' or 'isotonic'. Received: method={method!r}.")
    y, risk = read(y_validation, risk_validation, split="the validation data").binary()
    return _Logistic(y, risk) if method == "logistic" else _Isotonic(y, risk)


def _checked(risk: ArrayLike) -> np.ndarray:
    risk = _inputs.numbers("risk", risk)
    if risk.ndim not in (1, 2, 3) or (risk.ndim > 1 and risk.shape[-1] != 1):
        raise ValueError(
            "risk must have shape (stays,), (stays, 1) or (stays, steps, 1). Received: "
            f"risk.shape={risk.shape}. Recalibrate one label at a time, as risk[..., [0]]."
        )
    if risk.ndim < 3:
        risk = risk.ravel()
        _inputs.check_present(np.isnan(risk), "stay")
    _inputs.check_probabilities(risk)
    return risk


class _Correction:
    def correct(self, risk: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __call__(self, risk: ArrayLike) -> np.ndarray:
        risk = _checked(risk)
        corrected, exists = np.full(risk.shape, np.nan), ~np.isnan(risk)
        corrected[exists] = self.correct(risk[exists].astype("float64"))
        return corrected


class _Logistic(_Correction):
    def __init__(self, y: np.ndarray, risk: np.ndarray) -> None:
        # Platt's softened targets keep the line finite when the risks separate the classes.
        target = np.where(y, (y.sum() + 1) / (y.sum() + 2), 1 / ((~y).sum() + 2))
        x = logit(risk)
        centre, scale = x.mean(), x.std() if np.ptp(x) > 0 else 1.0
        design = np.stack([np.ones_like(x), (x - centre) / scale])

        def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
            z = line @ design
            return (np.logaddexp(0, z) - target * z).mean(), design @ (expit(z) - target) / len(z)

        # A slope of zero or less would erase or reverse the model's ranking.
        bounds = [(None, None), (0.01, None)]
        intercept, slope = minimize(loss, [0, 1], jac=True, bounds=bounds, tol=1e-12).x
        self.slope, self.intercept = slope / scale, intercept - slope * centre / scale

    def correct(self, risk: np.ndarray) -> np.ndarray:
        z = self.intercept + self.slope * logit(risk)
        return np.exp(-np.logaddexp(0, -z))


class _Isotonic(_Correction):
    def __init__(self, y: np.ndarray, risk: np.ndarray) -> None:
        curve = IsotonicRegression().fit(risk, y)
        self.risks, self.corrected = curve.X_thresholds_, curve.y_thresholds_

    def correct(self, risk: np.ndarray) -> np.ndarray:
        return np.interp(risk, self.risks, self.corrected)
