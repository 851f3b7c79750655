"""Check outcomes, risks and labels, and bring them to one form."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def _numbers(name: str, values: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(values).astype("float64")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers only. Received: {error}") from error


def check_values(y: np.ndarray | None, risk: np.ndarray) -> None:
    """Refuse outcomes other than 0 and 1, and risks that are no probabilities."""
    if y is not None and (bad := (y != 0) & (y != 1)).any():
        raise ValueError(
            f"y must hold only 0 and 1. Received: y={y[bad][0]:g}, and {bad.sum()} such values "
            "in all. Recode them, and leave out stays whose outcome is unknown."
        )
    if (bad := np.isnan(risk)).any():
        raise ValueError(
            f"Every stay needs a risk. Received: risk=nan, {bad.sum()} times in {risk.size}. "
            "Check whether training diverged, or whether the model was given NaN."
        )
    if ((risk < 0) | (risk > 1)).any():
        raise ValueError(
            f"risk must hold probabilities from 0 to 1. Received: risk from {risk.min():g} to "
            f"{risk.max():g}. Pass logits through a sigmoid, and divide percentages by 100."
        )


def column(name: str, values: ArrayLike) -> np.ndarray:
    """Return `(stays,)` floats, also from the `(stays, 1)` that Keras predicts."""
    array = _numbers(name, values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(
            f"{name} must have shape (stays,) or (stays, 1). Received: {name}.shape={array.shape}. "
            "From predict_proba, pass [:, 1]. For several outcomes, use evaluate_multilabel."
        )
    return array


def binary(
    y: ArrayLike, risk: ArrayLike, split: str = "these data"
) -> tuple[np.ndarray, np.ndarray]:
    """Return boolean outcomes and float64 risks, both `(stays,)`, with both classes present."""
    y, risk = column("y", y), column("risk", risk)
    if len(y) != len(risk):
        raise ValueError(
            f"y and risk must have one value a stay. Received: len(y)={len(y)}, "
            f"len(risk)={len(risk)}, in {split}."
        )
    check_values(y, risk)
    if not has_both_classes(y):
        raise ValueError(
            f"Both classes are needed, but {split} hold {'only one class' if len(y) else 'none'}. "
            f"Received: stays={len(y)}, events={int(y.sum())}. "
            "Stratify the split by outcome, or make it larger."
        )
    return y.astype(bool), risk


def multilabel(y: ArrayLike, risk: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return boolean outcomes and float64 risks, both `(stays, labels)`."""
    y, risk = _numbers("y", y), _numbers("risk", risk)
    if y.ndim != 2 or y.shape != risk.shape:
        raise ValueError(
            "y and risk must both have shape (stays, labels). "
            f"Received: y.shape={y.shape}, risk.shape={risk.shape}."
        )
    check_values(y, risk)
    return y.astype(bool), risk


def has_both_classes(y: np.ndarray) -> bool:
    return bool(y.any() and not y.all())


def _is_missing(value: Any) -> bool:
    try:
        return bool(value is None or value != value or value == "")
    except TypeError:  # pandas.NA refuses to be true or false.
        return True


def categories(name: str, values: ArrayLike, stays: int) -> list[Any]:
    """Return one label a stay, with None for every kind of missing value."""
    array = np.asarray(values, dtype=object)
    if array.shape not in [(stays,), (stays, 1)]:
        raise ValueError(
            f"{name} must have one value for each of the {stays} stays. "
            f"Received: {name}.shape={array.shape}."
        )
    return [None if _is_missing(value) else value for value in array.ravel().tolist()]


def patient_codes(patients: ArrayLike | None, stays: int) -> np.ndarray:
    """Number the patients from 0. Without ids, every stay is a patient of its own."""
    if patients is None:
        return np.arange(stays)
    ids = categories("patients", patients, stays)
    if None in ids:
        raise ValueError(
            f"Every stay needs a patient id. Received: patients[{ids.index(None)}] is missing. "
            "Give each such stay an id of its own."
        )
    codes: dict[Any, int] = {}
    return np.array([codes.setdefault(patient, len(codes)) for patient in ids])
