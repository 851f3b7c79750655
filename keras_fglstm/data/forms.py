"""The forms in which `Cohort` takes its series, its labels and its ids."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_fglstm.data.steps import Steps

TIME_TO_EVENT = ["hours", "event"]  # the names of the labels of `label_time_to_event`


def as_series(x: Any, lengths: ArrayLike | None, horizon_hours: float | None) -> Steps:
    """`x`, in any form that the constructor takes."""
    if isinstance(x, Steps):
        return x
    if isinstance(x, list | tuple):
        stays = Steps.of_list(x)
        if lengths is None and horizon_hours is None and np.ptp(stays.lengths):
            return stays
        x = stays.tensor()
    if lengths is not None and horizon_hours is not None:
        raise ValueError(
            "Stays have their own lengths or one horizon, not both. "
            f"Received: lengths, and horizon_hours={horizon_hours}. Leave one out."
        )
    return Steps.of_tensor(x, lengths)


def as_labels(y: Any, x: Steps) -> np.ndarray | Steps | None:
    """`y`, in any form that the constructor takes. Labels at each step become `Steps`."""
    if y is None:
        return None
    if _lists_steps(y, x.lengths):
        y = Steps.of_list([np.asarray(stay)[:, None] if np.ndim(stay) == 1 else stay for stay in y])
    elif not isinstance(y, Steps):
        y = np.asarray(y, np.float32)
        if y.ndim < 3:
            return y
        if y.ndim > 3 or y.shape[:2] != x.shape[:2]:
            raise ValueError(
                "Labels at each step need the shape (stays, steps, labels). "
                f"Received: y.shape={y.shape}, x.shape={x.shape}."
            )
        y = Steps.of_tensor(y, x.lengths)
    if not np.array_equal(y.lengths, x.lengths):
        raise ValueError(
            "Labels at each step need a row for every step of every stay, NaN where there is none. "
            f"Received: labels of lengths {y.lengths}, for stays of lengths {x.lengths}."
        )
    return Steps.of_rows(y.rows(), x.lengths, x.fixed)


def _lists_steps(y: Any, lengths: np.ndarray) -> bool:
    """Whether `y` lists each stay's labels by step, and is no `(stays, labels)` table."""
    if not isinstance(y, list | tuple) or not y or not all(map(np.ndim, y)):
        return False
    sizes = [len(stay) for stay in y]
    arrays_as_long = hasattr(y[0], "shape") and sizes[0] > 1 and sizes == lengths.tolist()
    return arrays_as_long or len(set(sizes)) > 1


def as_plain(values: ArrayLike) -> np.ndarray:
    """An array that NumPy can save without pickle."""
    array = np.asarray(values)
    return array.astype(str) if array.dtype == object else array
