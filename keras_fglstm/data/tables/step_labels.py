"""Read labels that have times, and put each in its window."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from keras_fglstm.data.steps import Steps
from keras_fglstm.data.tables import cells, names
from keras_fglstm.data.tables.clock import Clock, Timed
from keras_fglstm.data.tables.labels import label_reader
from keras_fglstm.data.tables.opening import EventTable
from keras_fglstm.data.tables.sheet import Chunk, Report
from keras_fglstm.data.tables.stays import Stays
from keras_fglstm.data.windows import Windows, sift, time_faults

REPLACED = "labels that a later, different one in the same window replaced"


class StepLabel:
    """One label: a column of a timed table, or the rows of a long one that have its name.

    Args:
        name: The label's name.
        tables: Where to look for it. It comes from the first that has it.
        positive: The text or code that counts as 1, if the labels are not numbers.

    Attributes:
        table: The table that has it.
        in_rows: Whether it is one of that table's feature names.
    """

    def __init__(self, name: str, tables: Sequence[EventTable], positive: object) -> None:
        self.name = name
        self.table, self._columns, of_label = _locate(name, tables)
        self.in_rows = name not in self.table.sheet
        self._read = label_reader(self.table.sheet, name, positive, self._columns, of_label)

    def survey(self, stays: Stays) -> tuple[np.ndarray, np.ndarray]:
        """`(stays,)`: whether each has this label at any time. And the label's distinct values."""
        sheet, labelled, found = self.table.sheet, np.zeros(len(stays), bool), [np.zeros(0)]

        def read(chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
            stay, value = stays.positions(sheet, chunk), self._read(chunk)
            known = ~np.isnan(value)
            return stay[known & (stay >= 0)], np.unique(value[known])

        for stay, values in sheet.map(read, stays.column, *self._columns):
            labelled[stay] = True
            found.append(values)
        return labelled, np.unique(np.concatenate(found))

    def collect(self, stays: Stays, clock: Clock, time: Timed, end: float, report: Report) -> None:
        """Keep the labels up to the hour `end`, in order of stay and time."""
        sheet, hours_of, dropped = time.sheet, clock.hours(time), Counter[str]()

        def read(chunk: Chunk) -> list[np.ndarray]:
            stay, value = stays.positions(sheet, chunk), self._read(chunk)
            known = ~np.isnan(value)
            return [stay[known], hours_of(chunk, stay)[known], value[known].astype(np.float32)]

        parts = sheet.map(read, stays.column, *time.columns, *self._columns)
        stay, hours, value = map(np.concatenate, zip(*parts, strict=True))
        faults = {"events with no stay id": stay < 0} | time_faults(hours, end)
        order = np.flatnonzero(sift(faults, dropped))
        for reason, count in dropped.items():
            if " with no " in reason:
                report.lose(reason.replace("events", "labels"), count)
            else:
                report.dropped[reason.replace("events", "labels")] += count
        order = order[np.lexsort((hours[order], stay[order]))]
        stay, hours, value = stay[order], hours[order], value[order]
        self._stay, self._hours, self._value = stay, hours, value
        clash = (np.diff(stay) == 0) & (np.diff(hours) == 0) & (np.diff(value) != 0)
        if clash.any():
            at = clash.argmax()
            raise ValueError(
                f"A stay needs one label at a time. Received: {value[at]:g} and {value[at + 1]:g} "
                f"for {self.name!r} of stay {stays.ids[stay[at]].item()!r} at hour {hours[at]:g}, "
                f"in {sheet.where}. Keep one of them."
            )

    def by_step(self, windows: Windows, report: Report) -> np.ndarray:
        """`(lengths.sum(),)`. A window takes its last label, the nearest to its prediction."""
        row = windows.rows_of(self._stay, self._hours)
        last = np.diff(row, append=-1) != 0
        y = np.full(windows.lengths.sum(), np.nan, np.float32)
        y[row[last]] = self._value[last]
        report.lose(REPLACED, int(np.count_nonzero(y[row] != self._value)))
        return y


def windowed(labels: Sequence[StepLabel], windows: Windows, report: Report) -> Steps:
    """The labels of a cohort, once they are collected."""
    y = np.column_stack([label.by_step(windows, report) for label in labels])
    if np.isnan(y).all():
        raise ValueError(
            "The cohort needs a step with a label. Received: none from hour 0 to the horizon. "
            f"Dropped: {dict(+report.dropped)}. Check the labels' times."
        )
    return Steps.of_rows(y, windows.lengths)


def _locate(
    name: str, tables: Sequence[EventTable]
) -> tuple[EventTable, list[str], Callable[[Chunk], Any]]:
    """A label's table, its columns there with that of the values first, and a chunk's cells."""
    for table in tables:
        if name in table.sheet:
            return table, [name], lambda chunk: chunk[name]
    for table in tables:
        if table.long and (of_label := _rows_named(name, table, *table.long)):
            return table, [*reversed(table.long)], of_label
    raise ValueError(
        "With per_step=True, label must name a column of a table that has times, or a feature of "
        f"a long one. Received: label={name!r}, which is not in "
        f"{' or '.join(table.sheet.where for table in tables)}."
    )


def _rows_named(
    name: str, table: EventTable, feature: str, value: str
) -> Callable[[Chunk], Any] | None:
    """Gives a chunk's values, null in the rows of other names. None if no row has this name."""
    texts, rename = cells.Texts(table.sheet.column(feature)), table.sheet.options.rename
    spelled = [names.tidy(cell or "") for cell in texts.values]
    named = np.array([names.key(rename.get(text, text)) == names.key(name) for text in spelled])

    def of_label(chunk: Chunk) -> Any:
        values = cells.plain_type(chunk[value])
        return pc.if_else(texts.look_up(chunk[feature], named), values, None)

    return of_label if named.any() else None
