"""Each target's metrics, as functions of how often each patient was drawn."""

from functools import cached_property

import numpy as np

from keras_fglstm.evaluation.ranking import Areas
from keras_fglstm.evaluation.slope import Slope
from keras_fglstm.evaluation.sums import Scorer, Tally, Totals, defined_mean, several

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
    "accuracy": "Accuracy",
    "log_loss": "Log loss",
    "kappa": "Cohen's kappa",
    "mae": "MAE",
    "rmse": "RMSE",
    "r_squared": "R squared",
    "bias": "Bias",
}


class Binary(Scorer):
    """Boolean `y` and `risk`, both `(rows,)`. A resample with one class has no metrics."""

    def __init__(
        self, y: np.ndarray, risk: np.ndarray, patients: np.ndarray, threshold: float | None
    ) -> None:
        if threshold is not None and not (np.ndim(threshold) == 0 and 0 <= threshold <= 1):
            raise ValueError(f"threshold must be from 0 to 1. Received: threshold={threshold}.")
        self.patients, self.varies = patients, several(patients[y]) and several(patients[~y])
        self.areas, self.slope = Areas(y, risk, patients), Slope(y, risk, patients)
        amounts = {"positives": y, "negatives": ~y, "expected": risk, "error": (risk - y) ** 2}
        if threshold is not None:
            amounts |= {"found": y & (risk >= threshold), "cleared": ~y & (risk < threshold)}
        self.totals = Totals(patients, **amounts)

    @cached_property
    def values(self) -> dict[str, float]:
        return super().values | {"calibration_slope": self.slope.value}

    def metrics(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        total = self.totals(counts)
        positives, negatives = total["positives"], total["negatives"]
        result = self.areas(counts)
        result["brier"] = total["error"] / (positives + negatives)
        result["calibration_slope"] = self.slope(counts)
        result["observed_expected"] = positives / total["expected"]
        if "found" in total:
            found, cleared = total["found"], total["cleared"]
            result["sensitivity"] = found / positives
            result["specificity"] = cleared / negatives
            result["precision"] = found / np.maximum(found + negatives - cleared, 1)
            result["balanced_accuracy"] = (result["sensitivity"] + result["specificity"]) / 2
            result["event1"] = np.minimum(result["sensitivity"], result["precision"])
        usable = (positives > 0) & (negatives > 0)
        return {name: np.where(usable, value, np.nan) for name, value in result.items()}


class Multiclass(Scorer):
    """Class numbers `y` `(rows,)` and probabilities `(rows, classes)`."""

    def __init__(self, y: np.ndarray, risk: np.ndarray, patients: np.ndarray) -> None:
        self.patients, self.classes, present = patients, risk.shape[1], np.unique(y)
        self.varies = sum(several(patients[y == k]) for k in present) > 1
        self.areas = [Areas(y == k, risk[:, k], patients) for k in present]
        self.confusion = Tally(y * self.classes + risk.argmax(axis=1), patients, self.classes**2)
        loss = -np.log(np.maximum(risk[np.arange(len(y)), y], 1e-15))
        self.totals = Totals(patients, rows=None, loss=loss)

    def metrics(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        total = self.totals(counts)
        confusion = self.confusion(counts).reshape(-1, self.classes, self.classes)
        shares = confusion / total["rows"][:, None, None]
        right, true, chosen = shares.diagonal(axis1=1, axis2=2), shares.sum(2), shares.sum(1)
        accuracy, by_chance = right.sum(axis=1), np.vecdot(true, chosen)
        return {
            "accuracy": accuracy,
            "balanced_accuracy": defined_mean((right / true).T),
            "auroc": defined_mean([areas(counts)["auroc"] for areas in self.areas]),
            "log_loss": total["loss"] / total["rows"],
            "kappa": (accuracy - by_chance) / (1 - by_chance),
        }


class Regression(Scorer):
    """Amounts `y` and their predictions, both `(rows,)`."""

    def __init__(self, y: np.ndarray, predicted: np.ndarray, patients: np.ndarray) -> None:
        self.patients, self.varies = patients, several(patients)
        error, centred = predicted - y, y - np.median(y)
        self.totals = Totals(
            patients,
            rows=None,
            error=error,
            absolute=np.abs(error),
            squared=error**2,
            y=centred,
            y_squared=centred**2,
        )

    def metrics(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        total = self.totals(counts)
        mean = {name: value / total["rows"] for name, value in total.items()}
        variance = mean["y_squared"] - mean["y"] ** 2
        constant = variance <= 1e-12 * mean["y_squared"]
        return {
            "mae": mean["absolute"],
            "rmse": np.sqrt(mean["squared"]),
            "r_squared": np.where(constant, np.nan, 1 - mean["squared"] / variance),
            "bias": mean["error"],
        }
