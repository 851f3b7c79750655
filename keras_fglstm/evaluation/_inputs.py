"""Check single arguments, and bring them to one form."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def numbers(name: str, values: ArrayLike) -> np.ndarray:
    """Return floats. An array of floats is not copied, as most of it may be padding."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "mM":
            raise TypeError(f"dtype={array.dtype}. Give times as hours.")
        return array if array.dtype.kind == "f" else array.astype("float64")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers only. Received: {error}") from error


def check_probabilities(risk: np.ndarray) -> None:
    if ((risk < 0) | (risk > 1)).any():
        raise ValueError(
            "risk must hold probabilities from 0 to 1. Received: risk from "
            f"{np.nanmin(risk):g} to {np.nanmax(risk):g}. Pass logits through a sigmoid, and "
            'divide percentages by 100. For amounts, pass target="regression".'
        )


def check_present(missing: np.ndarray, what: str) -> None:
    """Refuse predictions that are NaN where one is needed."""
    if missing.any():
        raise ValueError(
            f"Every {what} needs a risk. Received: risk=nan, {missing.sum():,} times. "
            "Check whether training diverged, or whether the model was given NaN."
        )


def duration(name: str, value: Any, zero: bool = False) -> float:
    """Return a length of time, which must be above 0 unless `zero` is allowed."""
    is_number = isinstance(value, int | float | np.integer | np.floating)
    if not is_number or not (value >= 0 if zero else 0 < value < np.inf):
        raise ValueError(
            f"{name} must be a number {'from 0 up' if zero else 'above 0'}. "
            f"Received: {name}={value!r}. Give it in {name.split('_')[-1]}."
        )
    return float(value)


def for_each_stay(name: str, array: np.ndarray, stays: int) -> np.ndarray:
    if array.shape not in [(stays,), (stays, 1)]:
        raise ValueError(
            f"{name} must have one value for each of the {stays} stays. "
            f"Received: {name}.shape={array.shape}. Pass them in the order of the risks."
        )
    return array.ravel()


def _is_missing(value: Any) -> bool:
    try:
        return bool(value is None or value != value or value == "")
    except TypeError:  # pandas.NA refuses to be true or false.
        return True


def categories(name: str, values: ArrayLike, stays: int) -> list[Any]:
    """Return one label a stay, with None for every kind of missing value."""
    array = for_each_stay(name, np.asarray(values, dtype=object), stays)
    return [None if _is_missing(value) else value for value in array.tolist()]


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
    return np.array([codes.setdefault(patient, len(codes)) for patient in ids], dtype=int)
