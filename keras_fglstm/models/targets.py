"""What a model is to predict, and whether a cohort's labels fit that."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from keras_fglstm import _checks
from keras_fglstm._outliers import without_outliers
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.layers.scaling import ColumnScaling
from keras_fglstm.layers.survival import CumulativeRisk
from keras_fglstm.losses import TargetLoss, life_table

MAX_CLASSES = 1000


@dataclass(frozen=True)
class Target:
    """A kind of label, with what the training labels say about it.

    Attributes:
        kind: "binary", "multiclass", "regression" or "survival".
        outputs: The number of labels, of classes or of horizons.
        centre: Each output's logit if nothing were known of a stay, or for regression its median.
        scale: For regression, each label's SD.
        horizons: For survival, the times of the risks.
        per_step: Whether there is an output at each step.
        complete: Whether every label is known.
    """

    kind: str = "binary"
    outputs: int = 1
    centre: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    horizons: tuple[float, ...] = ()
    per_step: bool = False
    complete: bool = True

    @classmethod
    def of(cls, kind: str, train: Cohort, weights: np.ndarray, horizons: Any = None) -> Target:
        """From a cohort that `labels_of` has accepted, and the weights of its `label_rows`."""
        horizons, y = _checks.horizons(kind, horizons), np.asarray(train.label_rows)[weights > 0]
        target = cls(kind, horizons=horizons, per_step=train.per_step)
        centre, scale = target._learn(y, weights[weights > 0], len(train.classes))
        return replace(
            target,
            outputs=len(centre),
            centre=tuple(map(float, centre)),
            scale=tuple(map(float, scale)),
            complete=not np.isnan(y).any(),
        )

    def _learn(self, y: np.ndarray, weights: np.ndarray, classes: int) -> tuple[Any, Any]:
        """The centre and the scale. `classes` is their number, or 0 if it is not known."""
        known = ~np.isnan(y)
        columns = [column[where] for column, where in zip(y.T, known.T, strict=True)]
        if not any(len(column) and np.ptp(column) for column in columns):
            raise ValueError(
                "Training needs stays whose labels differ. Received: only "
                f"{np.unique(y[known]).tolist()} in {len(y)} labels of a weight above 0."
            )
        if empty := [i for i, column in enumerate(columns) if not len(column)]:
            raise ValueError(f"Each label needs a known value. Received: none in columns {empty}.")
        if self.kind == "regression":
            columns = [without_outliers(column) for column in columns]
            return [*map(np.median, columns)], [column.std() or 1.0 for column in columns]
        if self.kind == "multiclass":
            counts = 1 + np.bincount(y[:, 0].astype(int), weights, minlength=classes)
            return np.log(counts / counts.mean()), [1.0]
        if self.kind == "survival":
            y, known = life_table(y, self.horizons)
            if not y.any() or not known.any(axis=0).all():
                raise ValueError(
                    "Survival needs an event by the last horizon, and follow-up toward each one. "
                    f"Received: horizons={list(self.horizons)}, with {y.sum(0).tolist()} events "
                    f"among {(known > 0).sum(0).tolist()} followed. Give them in the labels' unit."
                )
        return np.log((1 + weights @ (y == 1)) / (1 + weights @ (known * (y == 0)))), [1.0]

    def with_classes(self, count: float) -> Target:
        """With at least this many classes. The new ones start out as rare as the rarest."""
        centre = self.centre + (min(self.centre),) * (int(count) - self.outputs)
        return replace(self, outputs=len(centre), centre=centre)

    @property
    def link(self) -> str:
        """The target as `MeanLogit` sees it: survival is a binary outcome in each interval."""
        return "binary" if self.kind == "survival" else self.kind

    def first_logits(self) -> Any:
        """The initializer of the last bias."""
        regression = self.kind == "regression"
        return "zeros" if regression else keras.initializers.Constant(list(self.centre))

    def last_layer(self) -> keras.layers.Layer:
        if self.kind == "regression":
            return ColumnScaling(self.scale, self.centre, name="amount")
        if self.kind == "survival":
            return CumulativeRisk(self.horizons, name="risk")
        activation = "sigmoid" if self.kind == "binary" else "softmax"
        return keras.layers.Activation(activation, dtype="float32", name="risk")

    def compile(self, model: keras.Model, optimizer: Any) -> None:
        metrics = {
            "binary": lambda: keras.metrics.AUC(num_thresholds=1000, name="auroc"),
            "multiclass": lambda: keras.metrics.SparseCategoricalAccuracy(name="accuracy"),
            "regression": lambda: keras.metrics.MeanAbsoluteError(name="absolute_error"),
        }
        # Keras's metrics would count an unknown label, and padding, as a known one.
        scored = self.complete and not self.per_step and self.kind in metrics
        loss = TargetLoss(self.kind, list(self.scale), horizons=self.horizons, masked=False)
        model.compile(optimizer, loss, metrics=[metrics[self.kind]()] if scored else None)


def labels_of(cohort: Cohort, role: str, kind: str) -> np.ndarray:
    """A cohort's `label_rows`, NaN where unknown, if they fit the kind of target."""
    _checks.target(kind)
    if not isinstance(cohort, Cohort):
        raise TypeError(
            f"`{role}` must be a Cohort. Received: {type(cohort).__name__}. "
            "For arrays, pass Cohort(x, y=y, patient_ids=...)."
        )
    y = cohort.label_rows
    if y is None or np.isnan(y).all():
        raise ValueError(f"`{role}` needs stays with labels. Received: none in {cohort!r}.")
    if kind == "multiclass" and y.shape[1] > 1:
        raise ValueError(
            f"Each prediction needs one class number. Received: {y.shape[1]} labels in {role}.y."
        )
    if kind == "survival":
        return _times_to_event(y, role)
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
            f"{list(_checks.TARGETS)}."
        )
    if kind == "regression" and cohort.classes:
        raise ValueError(
            f"Regression needs amounts. Received: the classes {cohort.classes} in {role}.y. "
            'Pass target="multiclass".'
        )
    return y


def _times_to_event(y: np.ndarray, role: str) -> np.ndarray:
    known = y[~np.isnan(y).all(axis=1)]
    fits = np.zeros(len(known), bool)
    if y.shape[1] == 2:
        fits = (known[:, 0] >= 0) & np.isfinite(known[:, 0]) & np.isin(known[:, 1], (0, 1))
    if not fits.all():
        raise ValueError(
            'With target="survival" there are two labels, or two NaN: the time from the prediction '
            "to the event or the end of follow-up, and 1 or 0 for whether it was the event. "
            f"Received: {known[~fits][0].tolist()} in {role}.y. See data.label_time_to_event."
        )
    return y


def weights_of(cohort: Cohort, kind: str, sample_weight: Any, class_weight: Any) -> np.ndarray:
    """The weight of each of a cohort's `label_rows`, which is 0 if none of its labels is known."""
    y, lengths = np.asarray(cohort.label_rows), cohort.lengths
    weights = np.ones(len(cohort)) if sample_weight is None else np.array(sample_weight, float)
    if cohort.per_step and weights.shape in (cohort.shape[:2], (*cohort.shape[:2], 1)):
        weights = weights.reshape(cohort.shape[:2])[np.arange(cohort.shape[1]) < lengths[:, None]]
    elif weights.shape == (len(cohort),):
        weights = weights.repeat(lengths if cohort.per_step else 1)
    else:
        steps = f", or for each step, {cohort.shape[:2]}" if cohort.per_step else ""
        raise ValueError(
            f"sample_weight needs one number for each of the {len(cohort)} stays{steps}. "
            f"Received: shape {weights.shape}."
        )
    weights[np.isnan(y).all(axis=1)] = 0
    if class_weight is not None:
        weights *= _class_weights(y, kind, class_weight)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError(
            "sample_weight and class_weight must be finite and at least 0, and leave some stay a "
            f"weight. Received: weights from {weights.min():g} to {weights.max():g}."
        )
    return weights / weights[weights > 0].mean()


def weighted(cohort: Cohort, weights: np.ndarray) -> tuple[Cohort, np.ndarray]:
    """The stays that have a weight above 0, and the weights of their `label_rows`."""
    rows = cohort.lengths if cohort.per_step else np.ones(len(cohort), int)
    kept = np.bincount(np.arange(len(cohort)).repeat(rows), weights, len(cohort)) > 0
    return cohort[kept], weights[kept.repeat(rows)]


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
    weights = np.ones(len(y))
    for label, weight in class_weight.items():
        weights[y[:, 0] == label] = weight
    return weights
