"""Reading training data for `adapt`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from keras import ops, tree

from keras_fglstm._outliers import without_outliers
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.profile import has_names, measurements, schema_of
from keras_fglstm.schema import Schema

CHUNK = 4_000_000  # values read at once, so that a large array is never copied whole
LATEST = 1000  # in spans. From there on, float32 rounds a time by more than 1 / 10,000 of a span


class Observed(NamedTuple):
    """What the training data holds."""

    values: list[np.ndarray]  # each feature's measurements
    summed: np.ndarray  # whether each feature is added up in a window
    span: float  # the longest time from a stay's first measurement to its last
    latest_start: float  # the largest time, in size, of a stay's first measurement
    schema: Schema | None


def cohort_of(data: Any) -> Cohort | None:
    """`data` if it is a cohort, or the cohort behind it if it is `Batches`."""
    found = getattr(data, "cohort", data)
    return found if isinstance(found, Cohort) else None


def observe(data: Any, time_column: int | None) -> Observed:
    """Collect the measurements in an array, or in the first tensor of each batch of a dataset."""
    cohort = cohort_of(data)
    starts, ends = [np.zeros(0)], [np.zeros(0)]

    def checked() -> Iterator[np.ndarray]:
        stays, width = 0, None
        for x in chunks(data if cohort is None else cohort):
            _check_chunk(x, stays, width := width or x.shape[-1])
            start, end = _first_and_last_times(x, time_column, stays)
            starts.append(start)
            ends.append(end)
            stays += len(x)
            yield x

    columns = measurements(checked())
    features = [*range(len(columns))]
    if features and time_column is not None:
        del features[time_column]
    if not any(len(columns[i].values) for i in features):
        raise ValueError(
            "adapt() needs at least one measurement. "
            f"Received: none in {sum(map(len, starts))} stays"
        )
    start, end = np.concatenate(starts), np.concatenate(ends)
    spans = without_outliers((end - start)[~np.isnan(start)], centre=0)
    named = cohort is not None and has_names(cohort)
    return Observed(
        values=[columns[i].values for i in features],
        summed=np.array(
            [cohort is not None and cohort.features[i] in cohort.summed for i in features]
        ),
        span=float(spans.max()) or 1.0,
        latest_start=0.0 if time_column is None else float(np.nanmax(abs(start))),
        schema=schema_of(cohort, columns) if cohort is not None and named else None,
    )


def _check_chunk(x: np.ndarray, offset: int, width: int) -> None:
    if np.isinf(x).any():
        stay, step, column = np.argwhere(np.isinf(x))[0]
        raise ValueError(
            "adapt() needs finite values, with NaN where nothing was measured. Received: "
            f"{x[stay, step, column]} at stay {offset + stay}, step {step}, column {column}"
        )
    if x.shape[-1] != width:
        raise ValueError(
            "adapt() needs the same features in every batch. "
            f"Received: {width} features, then {x.shape[-1]}"
        )


def check_start(start: float, span: float) -> None:
    if start > LATEST * span:
        raise ValueError(
            "Times must count from near the start of each stay, because Keras holds them in "
            f"float32, which rounds one of this size to {np.spacing(np.float32(start)):g}. "
            f"Received: a stay that starts at {start:g} in time_column, as Unix times do. Subtract "
            "each stay's admission time while the times are still float64."
        )


def check_time_column(time_column: int, width: int) -> None:
    if not -width <= time_column < width or width < 2:
        raise ValueError(
            "`time_column` must be one of the columns, beside at least one feature. "
            f"Received: time_column={time_column}, width={width}"
        )


def _first_and_last_times(
    x: np.ndarray, time_column: int | None, offset: int
) -> tuple[np.ndarray, np.ndarray]:
    """The times of each stay's first and last measurements, NaN for a stay with none."""
    times = np.broadcast_to(np.arange(x.shape[1], dtype="float32"), x.shape[:2])
    if time_column is not None:
        check_time_column(time_column, x.shape[-1])
        times, x = x[..., time_column], np.delete(x, time_column, axis=-1)
    active = ~np.isnan(x).all(axis=-1)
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
    return np.fmin.reduce(times, axis=1), latest[:, -1]


def chunks(data: Any) -> Iterator[np.ndarray]:
    """Yield the raw series of an array or a dataset, a few stays at a time."""
    if isinstance(data, Cohort):
        yield from (x for x in data.chunks(CHUNK) if x.shape[1])
        return
    if isinstance(data, list) and all(isinstance(row, list) for row in data):
        data = np.asarray(data, "float32")
    if not hasattr(data, "shape") and not hasattr(data, "__iter__"):
        raise TypeError(
            "adapt() takes a Cohort, an array or a dataset of batches. "
            f"Received: {type(data).__name__}."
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
