"""Labels and predictions of any target, as one row for each labelled stay or step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_fglstm.evaluation import _inputs
from keras_fglstm.evaluation.metrics import Binary, Multiclass, Regression
from keras_fglstm.evaluation.sums import Scorer
from keras_fglstm.evaluation.survival import Survival, cases_and_controls, suffix

_SHAPES = {  # What each target asks of the last axis.
    "binary": "y and risk need one column for each label. From predict_proba, pass [:, 1]; for "
    'classes, pass target="multiclass"',
    "multiclass": "y needs one class number, and risk a probability for each class",
    "regression": "y and risk need one column for each amount",
    "survival": "y needs two columns, the hours and whether they ended in the event, and risk one "
    "for each horizon",
}


@dataclass(frozen=True)
class Rows:
    """The labelled stays or steps, without padding."""

    y: np.ndarray  # (rows, columns); with several labels, some of a row's may be NaN
    risk: np.ndarray  # (rows, outputs)
    stay: np.ndarray  # each row's position among the stays that were passed
    patient: np.ndarray  # each row's patient, numbered from 0
    stays: int  # how many were passed, labelled or not
    per_step: bool
    target: str
    horizons: tuple[float, ...]

    @property
    def patients(self) -> int:
        return int(self.patient.max()) + 1

    @property
    def labels(self) -> int:
        return 1 if self.target == "survival" else self.y.shape[1]

    def binary(self) -> tuple[np.ndarray, np.ndarray]:
        return self.y[:, 0] == 1, self.risk[:, 0]

    def subset(self, keep: np.ndarray) -> Rows:
        """Some of the rows, as if no others had been passed."""
        y, risk, patient = self.y[keep], self.risk[keep], _renumbered(self.patient[keep])
        return replace(self, y=y, risk=risk, stay=self.stay[keep], patient=patient)

    def cells(self, label: int | None = None) -> Rows:
        """One label's known values, or all labels' pooled. Patients keep their numbers."""
        columns = slice(None) if label is None else slice(label, label + 1)
        y, risk = self.y[:, columns], self.risk[:, columns]
        known = ~np.isnan(y)
        row = known.nonzero()[0]
        y, risk = y[known][:, None], risk[known][:, None]
        return replace(self, y=y, risk=risk, stay=self.stay[row], patient=self.patient[row])

    def counts(self) -> dict[str, int]:
        """How much data there is. A positive step is not an event: one event makes many."""
        result = {"stays": len(np.unique(self.stay))}
        if self.per_step:
            result["steps"] = len(self.y)
        if self.target in ("binary", "survival") and self.labels == 1:
            positive = self.y[:, -1] == 1
            if self.per_step and self.target == "binary":
                result["positive_steps"] = int(positive.sum())
            key = "positive_stays" if self.per_step else "events"
            result[key] = len(np.unique(self.stay[positive]))
        return result

    def flaw(self) -> str | None:
        """Why these rows cannot be scored, if they cannot."""
        if not len(self.y):
            return "no label is known"
        if self.labels > 1:
            flaws = [self.cells(label).flaw() for label in range(self.labels)]
            return "every label holds only one class" if all(flaws) else None
        if self.target == "survival":
            groups = (cases_and_controls(self.y, horizon) for horizon in self.horizons)
            if not any(cases.any() and controls.any() for cases, controls in groups):
                return "no horizon has both an event and a stay followed that long without one"
        elif self.target == "binary" and np.ptp(self.y) == 0:
            who = "every step" if self.per_step else "all"
            return f"{who if self.y.any() else 'none'} had the outcome"
        elif self.target == "multiclass" and np.ptp(self.y) == 0:
            return "all are of one class"
        return None

    def scorer(self, threshold: float | None = None) -> Scorer:
        """The metrics of a single outcome."""
        if self.target == "binary":
            return Binary(*self.binary(), self.patient, threshold)
        if threshold is not None:
            raise ValueError(
                f"Only a binary target has a threshold. Received: threshold={threshold}, "
                f"target={self.target!r}. Leave it out."
            )
        if self.target == "multiclass":
            return Multiclass(self.y[:, 0].astype(int), self.risk, self.patient)
        if self.target == "regression":
            return Regression(self.y[:, 0], self.risk[:, 0], self.patient)
        return Survival(self.y, self.risk, self.patient, self.horizons)


def read(
    y: ArrayLike,
    risk: ArrayLike,
    patients: ArrayLike | None = None,
    target: str = "binary",
    horizons: Sequence[float] | None = None,
    *,
    split: str = "these data",
    several: bool = False,
) -> Rows:
    """Check a caller's arrays, and keep the rows that have a label. `several` labels may pass."""
    if target not in _SHAPES:
        raise ValueError(f"target must be one of {list(_SHAPES)}. Received: target={target!r}.")
    hours = _horizons(horizons, target)
    y, risk = _aligned(_inputs.numbers("y", y), _inputs.numbers("risk", risk), target, hours, split)
    if not several and target != "survival" and y.shape[-1] > 1:
        raise ValueError(
            f"This function scores one outcome. Received: y.shape={y.shape}, which holds "
            f"{y.shape[-1]}. Use evaluate_multilabel, or pass one as y[..., [0]] and "
            "risk[..., [0]]. Labels at each step need the shape (stays, steps, 1)."
        )
    unknown = np.isnan(y)
    known = ~(unknown.any(axis=-1) if target == "survival" else unknown.all(axis=-1))
    stays, per_step, stay = len(y), y.ndim == 3, known.nonzero()[0]
    y, risk = y[known].astype("float64"), risk[known].astype("float64")
    if y.shape == risk.shape:
        risk[np.isnan(y)] = 0  # One of several labels is unknown, so its risk is never read.
    _inputs.check_present(np.isnan(risk), "labelled step" if per_step else "labelled stay")
    _check_values(y, risk, target)
    patient = _renumbered(_inputs.patient_codes(patients, stays)[stay])
    rows = Rows(y, risk, stay, patient, stays, per_step, target, hours)
    if flaw := rows.flaw():
        where = f", in {split}"
        if target == "binary" and len(y):
            what = f"{split} hold only one class" + (" of every label" if several else "")
            flaw, where = f"both classes are needed, but {what}", ""
        counts = ", ".join(f"{name}={count}" for name, count in rows.counts().items())
        left_out = "" if known.all() else ", without those whose outcome is unknown"
        raise ValueError(
            f"Nothing can be scored: {flaw}. Received: {counts}{left_out}{where}. "
            "Stratify the split by outcome, or make it larger."
        )
    return rows


def _renumbered(patients: np.ndarray) -> np.ndarray:
    """Number the patients from 0, in the order in which they first appear."""
    _, first, codes = np.unique(patients, return_index=True, return_inverse=True)
    return first.argsort().argsort()[codes]


def _horizons(horizons: Any, target: str) -> tuple[float, ...]:
    if horizons is None and target != "survival":
        return ()
    hours = np.atleast_1d(_inputs.numbers("horizons", horizons))
    rising = hours.ndim == 1 and len(hours) and (np.diff(hours, prepend=0) > 0).all()
    if target != "survival" or not rising or len(set(map(suffix, hours))) < len(hours):
        raise ValueError(
            'target="survival", and no other, needs horizons: hours above 0 that rise. Received: '
            f"target={target!r}, horizons={horizons}. Pass those that the model was trained for."
        )
    return tuple(hours.tolist())


def _aligned(
    y: np.ndarray, risk: np.ndarray, target: str, horizons: tuple[float, ...], split: str
) -> tuple[np.ndarray, np.ndarray]:
    """Give both arrays a last axis of columns, and check that they fit each other."""
    received = f"Received: y.shape={y.shape}, risk.shape={risk.shape}"
    axes = max(y.ndim, risk.ndim, 2)
    y, risk = (array[..., None] if array.ndim == axes - 1 else array for array in (y, risk))
    if axes > 3 or y.shape[:-1] != risk.shape[:-1] or y.ndim != axes:
        lengths = f" (len(y)={len(y)})" if y.ndim and y.shape[:1] != risk.shape[:1] else ""
        raise ValueError(
            "y and risk must both be for each stay, (stays, ...), or both for each step, "
            f"(stays, steps, ...). {received}{lengths}, in {split}. "
            "Predict on the cohort that the labels come from."
        )
    columns, outputs = y.shape[-1], risk.shape[-1]
    if target == "survival":
        fits = columns == 2 and outputs == len(horizons)
    else:
        fits = columns == 1 < outputs if target == "multiclass" else columns == outputs > 0
    if not fits:
        raise ValueError(f"For target={target!r}, {_SHAPES[target]}. {received}, in {split}.")
    return y, risk


def _check_values(y: np.ndarray, risk: np.ndarray, target: str) -> None:
    def refuse(bad: np.ndarray, values: np.ndarray, name: str, rule: str, fix: str) -> None:
        if bad.any():
            raise ValueError(
                f"{name} must {rule}. Received: {name}={values[bad][0]:g}, and {bad.sum():,} such "
                f"values in all. {fix}."
            )

    unknown = "Set y to NaN where the outcome is unknown"
    if target == "regression":
        refuse(np.isinf(y), y, "y", "be finite", unknown)
        refuse(np.isinf(risk), risk, "risk", "be finite", "Check whether training diverged")
        return
    if target == "binary":
        fix = f"Recode them, or pass another target. {unknown}"
        refuse((y != 0) & (y != 1) & ~np.isnan(y), y, "y", "hold only 0 and 1", fix)
    _inputs.check_probabilities(risk)
    if target == "multiclass":
        classes, sums = np.arange(risk.shape[1]), risk.sum(axis=1)
        refuse(~np.isin(y, classes), y, "y", f"hold classes from 0 to {classes[-1]}", unknown)
        refuse(abs(sums - 1) > 0.01, sums, "risk.sum(-1)", "be 1", "End the model in a softmax")
    if target == "survival":
        hours, event, rises = y[:, 0], y[:, 1], np.diff(risk, axis=1)
        refuse(hours < 0, hours, "y[..., 0]", "hold hours from 0 up", unknown)
        refuse(~np.isin(event, (0, 1)), event, "y[..., 1]", "be 0 or 1", "Put the hours first")
        fix = "Pass the risk of an event by each horizon, not hazards or the chance of survival"
        refuse(rises < -1e-3, rises, "np.diff(risk)", "not be negative", fix)
