"""Turn the rows of event tables into typed events: a stay, an hour, a series and a value."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from keras_fglstm.data.tables import cells, roles
from keras_fglstm.data.tables.clock import Clock, Hours, Timed
from keras_fglstm.data.tables.scratch import Stored
from keras_fglstm.data.tables.series import NO_NAME, Channel, Series
from keras_fglstm.data.tables.sheet import Chunk, Report, Sheet
from keras_fglstm.data.tables.stays import LEFT_OUT, NO_ID, Stays
from keras_fglstm.data.windows import as_float32, sift, time_faults, value_faults

# Dropping these is no part of windowing: the table is probably not as its owner thinks.
SUSPICIOUS = (
    "events with no stay id",
    "events with no feature name",
    "events of stays with no admission time",
    "events with no time",
)
TEXT = "text"


class Events(NamedTuple):
    """`(events,)` arrays. `stay` and `series` are positions. Only intervals have an `end`."""

    stay: np.ndarray
    hours: np.ndarray
    series: np.ndarray
    value: np.ndarray
    end: np.ndarray | None = None


class _Table(NamedTuple):
    sheet: Sheet
    channels: Sequence[Channel]
    hours: Hours
    end: Hours | None
    named: np.ndarray  # by series: whether it has a name
    wanted: np.ndarray  # and whether it is an input


class _Cells(NamedTuple):
    """The cells of a chunk that hold something, from all its columns of values."""

    row: np.ndarray | slice
    series: np.ndarray
    value: np.ndarray
    text: np.ndarray
    bound: np.ndarray


class _Outcome(NamedTuple):
    stored: Stored
    dropped: Counter[str]
    events: np.ndarray  # by series
    bounds: np.ndarray
    texts: list[tuple[int, str]]
    digests: np.ndarray  # by row


class Measurements:
    """The typed events of all tables, up to the horizon.

    Attributes:
        series: What the events are of.
        stored: The events, in batches for `read`.
    """

    def __init__(self, stays: Stays, clock: Clock, horizon_hours: float, report: Report) -> None:
        self._stays, self._clock, self._horizon, self._report = stays, clock, horizon_hours, report
        self.series: list[Series] = []
        self.stored: list[Stored] = []

    def add(self, time: Timed, end: Timed | None, channels: Sequence[Channel]) -> None:
        """Read one table, whose channels have put their series in `series`."""
        sheet, dropped = time.sheet, Counter[str]()
        named = np.array([series.role != NO_NAME for series in self.series], bool)
        wanted = np.array([series.role in roles.INPUTS for series in self.series], bool)
        hours = self._clock.hours(time)
        table = _Table(sheet, channels, hours, end and self._clock.hours(end), named, wanted)
        columns = [self._stays.column, *time.columns, *(end.columns if end else ())]
        columns += [name for channel in channels for name in channel.columns]
        digests, rows = np.empty(sheet.rows, np.uint64), 0
        events, bounds = np.zeros((2, len(self.series)), int)
        for outcome in sheet.drain(partial(self._decode, table), *columns) if channels else ():
            self.stored.append(outcome.stored)
            dropped.update(outcome.dropped)
            events, bounds = events + outcome.events, bounds + outcome.bounds
            for number, text in outcome.texts:
                self.series[number].texts[text] += 1
            digests[rows : rows + len(outcome.digests)] = outcome.digests
            rows += len(outcome.digests)
        for series in (series for channel in channels for series in channel.series):
            series.events, series.bounds = int(events[series.number]), int(bounds[series.number])
        del dropped[TEXT]  # reported for each feature, with examples
        for reason in SUSPICIOUS:
            self._report.lose(reason, dropped.pop(reason, 0))
        self._report.dropped.update(dropped)
        digests = digests[:rows]
        digests.sort()
        if repeats := np.count_nonzero(digests[1:] == digests[:-1]):
            note = f"Exact repeats of another row of {sheet.title}, all kept: {repeats:,}."
            self._report.notes.append(note)

    @staticmethod
    def read(stored: Stored) -> Events:
        return Events(*(array.to_numpy() for array in stored.read(stored.names).values()))

    def of(self, numbers: Collection[int]) -> Iterator[Events]:
        """The events of some series, in batches."""
        chosen = np.isin(np.arange(len(self.series)), [*numbers])
        for events in map(self.read, self.stored if numbers else ()):
            rows = chosen[events.series]
            yield Events(*(field[rows] for field in events[:4]))

    def _decode(self, table: _Table, chunk: Chunk) -> _Outcome:
        stay = self._stays.positions(table.sheet, chunk)
        hours = table.hours(chunk, stay)
        end = table.end(chunk, stay) if table.end else None
        found, digests = _melt(table, chunk, stay, [hours] if end is None else [hours, end])
        stay, hours, series = stay[found.row], hours[found.row], found.series
        value, dropped = as_float32(found.value), Counter[str]()
        faults = {
            "events with no stay id": stay == NO_ID,
            "events of stays with no label": stay == LEFT_OUT,
            "events with no feature name": ~table.named.take(series),
        }
        if (origin := self._clock.origin) is not None:
            unknown = np.isnan(origin).take(stay, mode="clip")
            faults["events of stays with no admission time"] = unknown
        faults |= time_faults(hours, self._horizon)
        faults["events of other features"] = ~table.wanted.take(series)
        if end is not None:
            end = end[found.row]
            faults["events before hour 0"] &= end <= 0
            faults["events after the horizon"] = hours >= self._horizon
        inside = sift(faults, dropped)
        faults = {TEXT: found.text} | value_faults(value)
        if end is not None:
            self._check_ends(table.sheet, stay, inside & ~(end >= hours) & ~np.isnan(value))
            faults["intervals of no length"] = end == hours
        keep = inside & sift({reason: wrong & inside for reason, wrong in faults.items()}, dropped)
        rows = np.flatnonzero(keep)
        events = Events(stay, hours, series, value, end)._asdict()
        kept = {name: field.take(rows) for name, field in events.items() if field is not None}
        return _Outcome(
            Stored(table.sheet.scratch, pa.record_batch(kept)),
            dropped,
            np.bincount(kept["series"], minlength=len(table.named)),
            np.bincount(series[keep & found.bound], minlength=len(table.named)),
            _texts(table, chunk, found, inside & found.text),
            digests,
        )

    def _check_ends(self, sheet: Sheet, stay: np.ndarray, wrong: np.ndarray) -> None:
        if wrong.any():
            raise ValueError(
                "An interval needs an end, at or after its start. Received: one without, for stay "
                f"{self._stays.ids[stay[wrong.argmax()]].item()!r} in {sheet.options.end} of "
                f"{sheet.where}. Give one that is still running any end after the horizon."
            )


def _melt(
    table: _Table, chunk: Chunk, stay: np.ndarray, times: list[np.ndarray]
) -> tuple[_Cells, np.ndarray]:
    """The chunk's cells, and a digest of each row that has any, by which to count repeats."""
    digests, parts, filled = stay.astype(np.uint64), [], np.zeros(chunk.rows, bool)
    for time in times:
        _mix(digests, time)
    for channel in table.channels:
        series, (value, text, bound) = channel.read(chunk)
        # In a long table a name alone makes an event. An empty row, or a bare id, does not.
        present = ~np.isnan(value) | text
        if not channel.wide:
            present |= table.named.take(series)
        row = slice(None) if present.all() else np.flatnonzero(present)
        parts.append(_Cells(row, series[row], value[row], text[row], bound[row]))
        digest = digests[row] + parts[-1].series.astype(np.uint64)
        digests[row], filled[row] = _mix(digest, parts[-1].value), True
    filled &= stay >= 0
    digests = digests if filled.all() else digests[filled]
    if len(parts) == 1:
        return parts[0], digests
    every = np.arange(chunk.rows)
    fields = zip(*(part._replace(row=every[part.row]) for part in parts), strict=True)
    return _Cells(*map(np.concatenate, fields)), digests


def _mix(digests: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Stir float64 values into 64-bit digests, in place."""
    digests *= np.uint64(0x9E3779B97F4A7C15)
    digests ^= values.view(np.uint64)
    digests ^= digests >> np.uint64(29)
    return digests


def _texts(table: _Table, chunk: Chunk, found: _Cells, mask: np.ndarray) -> list[tuple[int, str]]:
    """The series and the text of the cells under the mask."""
    if not mask.any():
        return []
    rows, series = np.arange(chunk.rows)[found.row][mask], found.series[mask]
    pairs: list[tuple[int, str]] = []
    for channel in table.channels:
        own = np.isin(series, [one.number for one in channel.series])
        texts = cells.as_text(cells.plain_type(chunk[channel.value].take(rows[own])))
        pairs += zip(series[own].tolist(), texts.to_pylist(), strict=True)
    return pairs
