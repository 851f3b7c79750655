"""Put the rows of event tables on each stay's own clock."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from keras_fglstm.data.layout import Layout
from keras_fglstm.data.tables import cells, names
from keras_fglstm.data.tables.roles import holds_dates
from keras_fglstm.data.tables.sheet import Chunk, Sheet
from keras_fglstm.data.tables.stays import Stays
from keras_fglstm.data.tables.times import DAY, ELAPSED, Times, read_times
from keras_fglstm.data.windows import MAX_STEPS, MICROSECONDS, step_of

FIRST_EVENT = "first event"
Hours = Callable[[Chunk, np.ndarray], np.ndarray]


class Timed(NamedTuple):
    """A table's column of times, or pair of columns, inspected."""

    sheet: Sheet
    columns: Sequence[str]
    times: Times

    @classmethod
    def of(cls, sheet: Sheet, columns: Sequence[str]) -> Timed:
        return cls(sheet, columns, read_times(sheet, columns))

    def __str__(self) -> str:
        return f"{self.times.kind} in {' and '.join(map(repr, self.columns))} of {self.sheet.where}"


class Clock:
    """Knows each stay's hour 0.

    Args:
        stays: The stays.
        events: The times of all event tables.
        start: The admission times, FIRST_EVENT, or None if the times already count from hour 0.
        layout: The window and the horizon.

    Attributes:
        origin: `(stays,)` microseconds, NaN where unknown. None without `start`.
    """

    def __init__(
        self, stays: Stays, events: Sequence[Timed], start: Timed | str | None, layout: Layout
    ) -> None:
        self._stays, self._layout, self.origin = stays, layout, None
        self._first_rows: dict[Sheet, np.ndarray] = {}
        self._first = start if isinstance(start, Timed) else events[0]
        for timed in events:
            _check_day(stays, timed)
            if start is None and timed.times.kind not in (ELAPSED, None):
                raise ValueError(
                    f"Timestamps need each stay's admission time. Received: {timed}, start=None. "
                    f"Name its column, in any of the tables, with start=, or pass "
                    f"start={FIRST_EVENT!r}."
                )
        if isinstance(start, Timed):
            self.origin = stays.values(start.sheet, start.columns, start.times.read, _show)
            if start.times.clock and not (self.origin >= DAY).any():
                raise ValueError(
                    f"Admission times need their dates. Received: times of day in {start.columns} "
                    f"of {start.sheet.where}. Pass start=(date_column, time_column)."
                )
        elif start is not None:
            self.origin = np.full(len(stays), np.nan)
            for sheet, columns, times in events:
                for chunk in sheet.chunks(stays.column, *columns):
                    stay = stays.positions(sheet, chunk)
                    np.fmin.at(self.origin, stay[stay >= 0], times.read(chunk)[stay >= 0])

    def hours(self, timed: Timed) -> Hours:
        """A function of a chunk and its rows' stays, which gives the hours since hour 0."""
        if len({timed.times.kind, self._first.times.kind} - {None}) > 1:
            raise ValueError(
                "All times must be of one kind: elapsed, or timestamps that all have a time zone "
                f"or all have none. Received: {timed}, and {self._first}."
            )
        whole_days = timed.times.whole_days
        if whole_days and self._layout.window_minutes % 1440:
            raise ValueError(
                "A date does not say in which window of its day a value was measured. Received: "
                f"dates alone in {timed.columns[0]!r} of {timed.sheet.where}. Pass "
                "time=(date_column, time_column), or window_minutes=1440."
            )

        def read(chunk: Chunk, stay: np.ndarray) -> np.ndarray:
            times = timed.times.read(chunk)
            if self.origin is not None:
                times = times - self.origin.take(stay, mode="clip")
            hours = times / MICROSECONDS
            if whole_days:  # a day that ends after the horizon may hold later values
                hours[hours + 24 > self._layout.last_hour] = np.inf
            return hours

        return read

    def lengths(self, times: Sequence[Timed]) -> np.ndarray:
        """`(stays,)`: the steps up to each stay's last row in any of these columns, at least 1."""
        window, last = self._layout.window_minutes, np.zeros(len(self._stays))
        for timed in times:
            last = np.fmax(last, self._extreme(np.fmax, timed, np.nan))
            if last.max() * 60 / window >= MAX_STEPS:
                raise ValueError(
                    f"A whole stay may have up to {MAX_STEPS:,} steps. Received: hour "
                    f"{last.max():g} for stay {self._stays.ids[last.argmax()].item()!r}, among the "
                    f"{timed}, with window_minutes={window:g}. Correct that time, or pass a longer "
                    "window_minutes or a horizon_hours."
                )
        return step_of(last, window) + 1

    def known_late(self, timed: Timed, name: str) -> np.ndarray:
        """`(stays,)`: where a column is blank in a stay's rows by the horizon, and filled later.

        A whole stay is first predicted at the end of the window of its first row.
        """
        horizon = self._layout.horizon_hours
        if timed.sheet not in self._first_rows:
            # A row with no time is inside any horizon, but is no whole stay's first step.
            untimed = np.nan if horizon is None else -np.inf
            self._first_rows[timed.sheet] = self._extreme(np.fmin, timed, untimed)
        first, known = self._first_rows[timed.sheet], self._extreme(np.fmin, timed, -np.inf, name)
        if horizon is not None:
            return (first <= horizon) & (known > horizon)
        window = self._layout.window_minutes
        hours = np.nan_to_num([first, known]).clip(0, MAX_STEPS * window / 60)
        return np.less(*step_of(hours, window))

    def _extreme(self, pick: np.ufunc, timed: Timed, untimed: float, *filled: str) -> np.ndarray:
        """`(stays,)`: the first or last hour of the rows that have values in `filled`.

        A row with no time counts as the hour `untimed`. A stay with no such row has NaN.
        """
        stays, sheet, hours = self._stays, timed.sheet, self.hours(timed)

        def read(chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
            stay = stays.positions(sheet, chunk)
            keep = stay >= 0
            for unique, rows in (cells.distinct(chunk[name]) for name in filled):
                keep &= cells.trimmed(unique).is_valid().to_numpy(zero_copy_only=False).take(rows)
            found = hours(chunk, stay)[keep]
            return stay[keep], np.where(np.isnan(found), untimed, found)

        result = np.full(len(stays), np.nan)
        for stay, found in sheet.map(read, stays.column, *filled, *timed.columns):
            pick.at(result, stay, found)
        return result


def _check_day(stays: Stays, timed: Timed) -> None:
    """Refuse to read times of day as elapsed, when another column seems to hold the day."""
    sheet, columns, times = timed
    if len(columns) > 1 or times.kind != ELAPSED:
        return
    free = [name for name in sheet.free() if not sheet.options.lists("numeric", name)]
    days = [
        name
        for name in free
        if names.may_be_day(name) or (times.clock and holds_dates(sheet, name))
    ]
    if not days or any((times.read(chunk) > DAY).any() for chunk in sheet.chunks(*columns)):
        return
    for day in days:
        if times.clock or names.words(day) in ("date", "day") or _changes(stays, sheet, day):
            raise ValueError(
                f"The meaning of the times must be clear. Received: {columns[0]!r} in "
                f"{sheet.where}, which may be the time of day on the days in {day!r}. If so, pass "
                f"time=({day!r}, {columns[0]!r}), and if not, Table(source, ignore=[{day!r}])."
            )


def _changes(stays: Stays, sheet: Sheet, name: str) -> bool:
    texts = cells.Texts(sheet.column(name))
    try:
        stays.texts(sheet, name, texts, texts.values)
    except ValueError:
        return True
    return False


def _show(microseconds: float) -> str:
    far = abs(microseconds) > 1000 * DAY
    return str(np.datetime64(int(microseconds), "us")) if far else f"{microseconds / 3.6e9:g} h"
