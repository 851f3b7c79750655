"""What a model is to predict, and whether a cohort's labels fit that."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_fglstm import _checks
from keras_fglstm._outliers import without_outliers
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.losses import TargetLoss

MAX_CLASSES = 1000


@dataclass(frozen=True)
class Target:
    """A kind of label, with what the training labels say about it.

    Attributes:
        kind: "binary", "multiclass" or "regression".
        outputs: The number of labels, or of classes.
        centre: Each output's logit if nothing were known of a stay, or for regression its median.
        scale: For regression, each label's SD.
    """

    kind: str = "binary"
    outputs: int = 1
    centre: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)

    @classmethod
    def of(cls, kind: str, y: np.ndarray, weights: np.ndarray, classes: int) -> "Target":
        """From the result of `labels_of`. `classes` is their number, or 0 if it is not known."""
        known = ~np.isnan(y)
        columns = [column[where] for column, where in zip(y.T, known.T, strict=True)]
        if not any(len(column) and np.ptp(column) for column in columns):
            raise ValueError(
                "Training needs stays whose labels differ. Received: only "
                f"{np.unique(y[known]).tolist()} in {len(y)} stays of a weight above 0."
            )
        if empty := [i for i, column in enumerate(columns) if not len(column)]:
            raise ValueError(f"Each label needs a known value. Received: none in columns {empty}.")
        if kind == "regression":
            columns = [without_outliers(column) for column in columns]
            centre = tuple(float(np.median(column)) for column in columns)
            return cls(kind, len(columns), centre, tuple(float(c.std()) or 1.0 for c in columns))
        if kind == "multiclass":
            counts = 1 + np.bincount(y[:, 0].astype(int), weights, minlength=classes)
            return cls(kind, len(counts), tuple(np.log(counts / counts.mean()).tolist()))
        odds = (1 + weights @ (y == 1)) / (1 + weights @ (y == 0))
        return cls(kind, len(odds), tuple(np.log(odds).tolist()))

    def first_logits(self) -> Any:
        """The initializer of the last bias."""
        regression = self.kind == "regression"
        return "zeros" if regression else keras.initializers.Constant(list(self.centre))

    def last_layer(self) -> keras.layers.Layer:
        if self.kind == "regression":
            scale, offset = list(self.scale), list(self.centre)
            return keras.layers.Rescaling(scale, offset, dtype="float32", name="amount")
        activation = "sigmoid" if self.kind == "binary" else "softmax"
        return keras.layers.Activation(activation, dtype="float32", name="risk")

    def compile(self, model: keras.Model, optimizer: Any) -> None:
        metrics = {
            "binary": lambda: keras.metrics.AUC(num_thresholds=1000, name="auroc"),
            "multiclass": lambda: keras.metrics.SparseCategoricalAccuracy(name="accuracy"),
            "regression": lambda: keras.metrics.MeanAbsoluteError(name="absolute_error"),
        }
        loss = TargetLoss(self.kind, list(self.scale))
        model.compile(optimizer, loss, metrics=[metrics[self.kind]()])


def labels_of(cohort: Cohort, role: str, kind: str) -> np.ndarray:
    """A cohort's labels as `(stays, labels)`, NaN where unknown, if they fit the kind of target."""
    _checks.target(kind)
    if not isinstance(cohort, Cohort):
        raise TypeError(
            f"`{role}` must be a Cohort. Received: {type(cohort).__name__}. "
            "For arrays, pass Cohort(x, y=y, patient_ids=...)."
        )
    if cohort.y is None or np.isnan(cohort.y).all():
        raise ValueError(f"`{role}` needs stays with labels. Received: none in {cohort!r}.")
    if cohort.y.ndim > 2 or (kind == "multiclass" and cohort.y[0].size > 1):
        wanted = "one class number" if kind == "multiclass" else "one row of labels"
        raise ValueError(f"Each stay needs {wanted}. Received: {role}.y.shape={cohort.y.shape}.")
    y = cohort.y.reshape(len(cohort), -1)
    known = y[~np.isnan(y)]
    rule, fits = {
        "binary": ("0 and 1", (known == 0) | (known == 1)),
        "multiclass": (
            f"class numbers from 0 to {MAX_CLASSES - 1}",
            (known == known.round()) & (known >= 0) & (known < MAX_CLASSES),
        ),
        "regression": ("finite amounts", np.isfinite(known)),
    }[kind]
    if not fits.all():
        raise ValueError(
            f"With target={kind!r}, labels must be {rule}, or NaN where unknown. Received: "
            f"{known[~fits][0]:g} in {role}.y. Recode them, or choose another target: "
            '"binary", "multiclass" or "regression".'
        )
    if kind == "regression" and cohort.classes:
        raise ValueError(
            f"Regression needs amounts. Received: the classes {cohort.classes} in {role}.y. "
            'Pass target="multiclass".'
        )
    return y


def weights_of(y: np.ndarray, kind: str, sample_weight: Any, class_weight: Any) -> np.ndarray:
    """Each stay's weight, which is 0 if none of its labels is known."""
    weights = np.ones(len(y)) if sample_weight is None else np.array(sample_weight, float)
    if weights.shape != (len(y),):
        raise ValueError(
            f"sample_weight needs one number for each of the {len(y)} stays. "
            f"Received: shape {weights.shape}."
        )
    weights[np.isnan(y).all(axis=1)] *= 0
    if class_weight is not None:
        weights *= _class_weights(y, kind, class_weight)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError(
            "sample_weight and class_weight must be finite and at least 0, and leave some stay a "
            f"weight. Received: weights from {weights.min():g} to {weights.max():g}."
        )
    return weights / weights[weights > 0].mean()


def _class_weights(y: np.ndarray, kind: str, class_weight: Any) -> np.ndarray:
    if kind == "regression" or y.shape[1] > 1:
        raise ValueError(
            f"class_weight needs one class for each stay. Received: target={kind!r} with "
            f"{y.shape[1]} label(s). Use sample_weight."
        )
    classes, counts = np.unique(y[~np.isnan(y)].astype(int), return_counts=True)
    if isinstance(class_weight, str) and class_weight == "balanced":
        class_weight = dict(zip(classes.tolist(), 1 / counts, strict=True))
    if not isinstance(class_weight, Mapping) or not {*class_weight} <= {*classes.tolist()}:
        raise ValueError(
            f'class_weight must be "balanced", or map some of {classes.tolist()} to weights. '
            f"Received: class_weight={class_weight!r}."
        )
    return np.array([class_weight.get(label, 1.0) for label in y[:, 0].tolist()], float)
