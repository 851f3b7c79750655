"""Reading training data for `adapt`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from keras import ops, tree

CHUNK = 4_000_000  # values read at once, so that a large array is never copied whole


class Observed(NamedTuple):
    """What the training data holds."""

    values: list[np.ndarray]  # each feature's measurements
    span: float  # the longest time from a stay's first measurement to its last


def observe(data: Any, time_column: int | None) -> Observed:
    """Collect the measurements in an array, or in the first tensor of each batch of a dataset."""
    pieces: list[list[np.ndarray]] = []
    span, stays = 0.0, 0
    for x in chunks(data):
        times = np.broadcast_to(np.arange(x.shape[1], dtype="float32"), x.shape[:2])
        if np.isinf(x).any():
            stay, step, column = np.argwhere(np.isinf(x))[0]
            raise ValueError(
                "adapt() needs finite values, with NaN where nothing was measured. Received: "
                f"{x[stay, step, column]} at stay {stays + stay}, step {step}, column {column}"
            )
        if time_column is not None:
            check_time_column(time_column, x.shape[-1])
            times, x = x[..., time_column], np.delete(x, time_column, axis=-1)
        if pieces and len(pieces[0]) != x.shape[-1]:
            raise ValueError(
                "adapt() needs the same features in every batch. "
                f"Received: {len(pieces[0])} features, then {x.shape[-1]}"
            )
        measured = ~np.isnan(x)
        span = max(span, _span(times, measured.any(axis=-1), stays))
        columns = zip(np.moveaxis(x, -1, 0), np.moveaxis(measured, -1, 0).copy(), strict=True)
        pieces.append([column[where] for column, where in columns])
        stays += len(x)
    values = [np.concatenate(feature) for feature in zip(*pieces, strict=True)]
    if not any(map(len, values)):
        raise ValueError(f"adapt() needs at least one measurement. Received: none in {stays} stays")
    return Observed(values, span)


def check_time_column(time_column: int, width: int) -> None:
    if not -width <= time_column < width or width < 2:
        raise ValueError(
            "`time_column` must be one of the columns, beside at least one feature. "
            f"Received: time_column={time_column}, width={width}"
        )


def _span(times: np.ndarray, active: np.ndarray, offset: int) -> float:
    if (untimed := active & np.isnan(times)).any():
        stay, step = np.argwhere(untimed)[0]
        raise ValueError(
            "A step with a measurement needs a time. "
            f"Received: NaN in time_column at stay {offset + stay}, step {step}"
        )
    times = np.where(active, times, np.nan)
    latest = np.fmax.accumulate(times, axis=1)
    if (times < latest).any():
        stay, step = np.argwhere(times < latest)[0]
        raise ValueError(
            f"Times must not decrease within a stay. Received: {times[stay, step]} after "
            f"{latest[stay, step]} at stay {offset + stay}, step {step}. Sort the steps by time."
        )
    return float(np.nanmax(latest[:, -1] - np.fmin.reduce(times, axis=1), initial=0))


def chunks(data: Any) -> Iterator[np.ndarray]:
    """Yield the raw series of an array or a dataset, a few stays at a time."""
    if isinstance(data, list) and all(isinstance(row, list) for row in data):
        data = np.asarray(data, "float32")
    if not hasattr(data, "shape") and not hasattr(data, "__iter__"):
        raise TypeError(
            "adapt() takes an array or a dataset of batches. "
            f"Received: {type(data).__name__}. For a Cohort, pass its .x."
        )
    for batch in [data] if hasattr(data, "shape") else data:
        x = tree.flatten(batch)[0]
        if len(np.shape(x)) != 3:
            raise ValueError(
                "adapt() takes an array, or batches, of shape (stays, steps, features). "
                f"Received: shape {tuple(np.shape(x))}. Batch a dataset before passing it."
            )
        size = max(CHUNK // max(x.shape[1] * x.shape[2], 1), 1)
        for start in range(0, x.shape[0] if x.shape[1] else 0, size):
            part = x[start : start + size]
            yield np.asarray(ops.convert_to_numpy(part) if ops.is_tensor(part) else part, "float32")
