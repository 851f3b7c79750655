"""Read single times, and find the windows that they belong to."""

import math
from datetime import UTC, datetime, timedelta
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from keras_fglstm.data.windows import MICROSECONDS, count_steps, window_microseconds

HOURS, NAIVE, AWARE = "hours", "datetimes with no time zone", "datetimes with a time zone"
NAIVE_EPOCH, AWARE_EPOCH = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
FARTHEST = 10**9 * MICROSECONDS  # a longer span, even one that overflows, counts as this one
# The last window before a fixed horizon, as the loader fills it: with the events at exactly the
# horizon, and none after. A stay that goes on has ordinary windows there too.
CLOSING = -1


class Time(NamedTuple):
    """A time as hours, or for a datetime as whole microseconds since 1970."""

    kind: str
    value: float

    @classmethod
    def of(cls, time: Any) -> Time:
        if isinstance(time, datetime) and time == time:  # pandas's NaT is a datetime
            if time.utcoffset() is None:
                return cls(NAIVE, (time - NAIVE_EPOCH) // MICROSECOND)
            return cls(AWARE, (time - AWARE_EPOCH) // MICROSECOND)
        if isinstance(time, np.datetime64) and time == time and "T" in str(time):
            return cls(NAIVE, int(time.astype("datetime64[us]").astype("int64")))
        hours = _hours(time)
        if not math.isfinite(hours):
            raise ValueError(
                "A time is a datetime with its time of day, or a finite number of hours. "
                f"Received: {time!r:.80}. Read text with datetime.fromisoformat."
            )
        return cls(HOURS, hours)

    def since(self, start: Time) -> int:
        """The whole microseconds from `start`. Subtracting first keeps large hours exact."""
        if self.kind != start.kind:
            raise ValueError(
                f"All of a ward's times must be of one kind. Received: {self.kind}, on a ward "
                f"whose times are {start.kind}. Convert the time."
            )
        span = (self.value - start.value) * (MICROSECONDS if self.kind == HOURS else 1)
        return round(max(-FARTHEST, min(span, FARTHEST)))


def _hours(time: Any) -> float:
    """A number or a duration as hours, and anything else as NaN."""
    if isinstance(time, np.float32):  # in which 5/3 hours falls short of 100 minutes
        seconds = float(time) * 3600
        if abs(seconds) > 2**28:
            raise ValueError(
                f"Times must keep their precision. Received: {time!r}. Keep them as float64."
            )
        whole = np.rint(seconds)
        return float(whole if abs(seconds - whole) <= abs(seconds) * 2**-23 else seconds) / 3600
    if isinstance(time, timedelta):
        return time.total_seconds() / 3600
    if isinstance(time, np.timedelta64):
        return float(time / np.timedelta64(1, "h"))
    is_number = isinstance(time, float | int | Real) and not isinstance(time, bool)
    return float(time) if is_number else math.nan


class Grid:
    """A model's windows, on the microseconds since a patient's admission.

    Args:
        window_minutes: The length of a window.
        horizon_hours: The model's horizon, or None if it was trained on whole stays.
        goes_on: Whether the model has a risk after that horizon too.
    """

    def __init__(self, window_minutes: float, horizon_hours: float | None, goes_on: bool) -> None:
        self._window = window_microseconds(window_minutes)
        self.ends = horizon_hours is not None and not goes_on
        self._horizon, self._last_step = -1, 0
        if horizon_hours is not None:
            self._horizon = round(horizon_hours * MICROSECONDS)
            self._last_step = count_steps(window_minutes, horizon_hours) - 1

    def has_ended(self, elapsed: int) -> bool:
        return self.ends and elapsed > self._horizon

    def windows(self, elapsed: int) -> list[int]:
        """Those that an event belongs to."""
        step = elapsed // self._window
        return [step, CLOSING] if self._is_closing(elapsed, step) else [step]

    def place(self, elapsed: int) -> tuple[int, int]:
        """The step that holds a time, and the window that fills this step."""
        step = elapsed // self._window
        return (self._last_step, CLOSING) if self._is_closing(elapsed, step) else (step, step)

    def _is_closing(self, elapsed: int, step: int) -> bool:
        return elapsed <= self._horizon and step >= self._last_step
