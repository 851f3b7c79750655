"""Turn time series into one row a stay, for models that read tables."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_fglstm.data.cohort import Cohort

STATISTICS = ("mean", "sd", "min", "max", "first", "last", "count")
_BLOCK_CELLS = 1 << 18  # Stays are taken in blocks of about this many cells, to stay in cache.


def summarize(
    data: Any,
    statistics: Sequence[str] = STATISTICS,
    start: ArrayLike = 0,
    stop: ArrayLike | None = None,
) -> tuple[np.ndarray, list[str]]:
    """Summarize each feature of each stay over the steps `start <= step < stop`.

    A step counts once, however many measurements its window held. Nothing is fitted, so a stay's
    row never depends on the other stays.

    Args:
        data: A `Cohort`, or a raw array `(stays, steps, features)` with NaN where nothing was
            measured.
        statistics: Any of "mean", "sd", "min", "max", "first", "last" and "count". The SD
            divides by the count, so it is 0 for a single value.
        start: The first step to read: one number, or one a stay, `(stays,)`.
        stop: The first step not to read, likewise. By default, the end of the series.

    Returns:
        A float32 table `(stays, statistics * features)` and the names of its columns, such as
        "HR mean": all features for the first statistic, then all for the second. A feature that
        was not measured in the range has a count of 0, and NaN for the rest.

    Example:
        >>> table, names = summarize(cohort, ["mean", "sd"], stop=24)
    """
    x = data if isinstance(data, Cohort) else np.asarray(getattr(data, "x", data))
    if isinstance(x, np.ndarray) and (x.ndim != 3 or x.dtype.kind not in "fiu"):
        raise ValueError(
            "summarize needs a Cohort or numbers of shape (stays, steps, features). "
            f"Received: shape={x.shape}, dtype={x.dtype}. For one stay, pass x[None]."
        )
    statistics = [statistics] if isinstance(statistics, str) else list(statistics)
    if not statistics or set(statistics) - set(STATISTICS):
        raise ValueError(
            f"statistics must be some of {STATISTICS}. Received: statistics={statistics}."
        )
    stays, steps, width = x.shape
    first = _steps("start", start, stays)
    end = _steps("stop", steps if stop is None else stop, stays)

    table = np.empty((stays, len(statistics), width), "float32")
    row = 0
    for chunk in _blocks(x):
        block = slice(row, row := row + len(chunk))
        low, high = first[block].min(), end[block].max()
        values = chunk[:, low:high]
        step = low + np.arange(values.shape[1])
        measured = ~np.isnan(values)
        measured[(step < first[block, None]) | (step >= end[block, None])] = False
        for column, result in enumerate(_reduce(values, measured, statistics)):
            table[block, column] = result.reshape(len(values), width)
    features = getattr(data, "features", range(width))
    names = [f"{feature} {statistic}" for statistic in statistics for feature in features]
    return table.reshape(stays, len(names)), names


def _blocks(x: Cohort | np.ndarray) -> Iterator[np.ndarray]:
    if isinstance(x, Cohort):
        return x.chunks(_BLOCK_CELLS)
    rows = max(1, _BLOCK_CELLS // max(1, x.shape[1] * x.shape[2]))
    return (x[row : row + rows] for row in range(0, len(x), rows))


def _steps(name: str, value: ArrayLike, stays: int) -> np.ndarray:
    steps = np.asarray(value)
    if steps.dtype.kind not in "iu" or steps.shape not in [(), (stays,)] or (steps < 0).any():
        raise ValueError(
            f"{name} must be a whole number of steps from 0 up, or one for each of the {stays} "
            f"stays. Received: {name}={steps!r}. Divide hours by the window's length, with //."
        )
    return np.broadcast_to(steps.astype("int64"), (stays,))


def _reduce(x: np.ndarray, measured: np.ndarray, statistics: list[str]) -> list[np.ndarray]:
    """Reduce the measured values alone, since most cells are empty. Results are flat."""
    stays, steps, width = x.shape
    size = stays * width
    index = np.flatnonzero(measured)  # In time order within each stay and feature.
    values = x.reshape(-1)[index].astype("float64")
    row = index // max(1, width)
    cell = (row // max(1, steps) - row) * width + index
    count = np.bincount(cell, minlength=size)
    divisor = np.where(count > 0, count, np.nan)
    mean = np.bincount(cell, values, size) / divisor

    def compute(statistic: str) -> np.ndarray:
        if statistic == "count":
            return count
        if statistic == "mean":
            return mean
        if statistic == "sd":
            return np.sqrt(np.bincount(cell, (values - mean[cell]) ** 2, size) / divisor)
        result = np.full(size, np.nan)
        if statistic == "first":
            result[cell[::-1].copy()] = values[::-1].copy()
        else:
            result[cell] = values  # Of repeated indices, the last is kept.
        if statistic in ("min", "max"):
            (np.minimum if statistic == "min" else np.maximum).at(result, cell, values)
        return result

    return [compute(statistic) for statistic in statistics]
