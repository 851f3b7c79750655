"""Open the tables of one call, with the columns that each one's purpose needs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from keras_fglstm.data.tables import names
from keras_fglstm.data.tables.scratch import Scratch
from keras_fglstm.data.tables.sheet import Sheet
from keras_fglstm.data.tables.table import Table


@dataclass(frozen=True)
class Columns:
    """The columns that the caller of `load_events` named. `static` holds those of the events."""

    stay: str
    time: Sequence[str]
    feature: str | None
    value: str | None
    label: Sequence[str]
    static: Sequence[str]
    patient: str | None
    start: Sequence[str]
    per_step: bool
    related: Sequence[str]

    @property
    def shared(self) -> list[str]:
        """Those that may be in any table."""
        return [*self.label, *self.related, *self.start, *filter(None, [self.patient])]


class EventTable(NamedTuple):
    """An opened table of events. `long` holds its columns of names and of values."""

    sheet: Sheet
    time: Sequence[str]
    long: tuple[str, str] | None


def as_table(source: Any) -> Table:
    return source if isinstance(source, Table) else Table(source)


def open_events(scratch: Scratch, table: Table, purpose: str, columns: Columns) -> EventTable:
    time = table.time or columns.time
    feature, value = table.feature or columns.feature, table.value or columns.value
    if (feature is None) != (value is None):
        raise ValueError(
            "A long table needs both feature and value, and a wide table neither. "
            f"Received: feature={feature!r}, value={value!r}."
        )
    named = [columns.stay, *time, *(table.end or ()), *filter(None, [feature, value, table.unit])]
    if len({*map(names.key, named)}) < len(named):
        raise ValueError(f"Each role needs its own column. Received: {named}.")
    pair = [feature or "name", value or "value"]

    def wanted(header: list[str]) -> Iterable[str]:
        long = {*map(names.key, pair)} <= {*map(names.key, header)}
        days = [name for name in header if names.may_be_day(name)]
        more = days if long else [*days, *filter(table.takes, header)]
        return [*pair, *columns.static, *_wanted(table, header, columns, more)]

    def repeats(name: str) -> bool:
        keys = map(names.key, [columns.stay, pair[0], table.unit])
        return names.key(name) in keys or names.is_patient(name) or names.is_unit(name)

    sheet = Sheet(scratch, table, purpose, [*named, *(table.columns or ())], wanted, repeats)
    sheet.used |= {"time", "feature", "value", "unit", "end", "convert"}
    sheet.assign("stay", columns.stay)
    sheet.assign("time", *time)
    sheet.assign("end", *table.end or ())
    sheet.assign("units", *filter(None, [table.unit]))
    if not all(name in sheet for name in pair):
        return EventTable(sheet, time, None)
    sheet.assign("feature names", pair[0])
    sheet.assign("values", pair[1])
    return EventTable(sheet, time, (pair[0], pair[1]))


def open_timed_labels(scratch: Scratch, table: Table, columns: Columns) -> EventTable:
    time = table.time or columns.time
    sheet = open_rows(scratch, table, "labels", columns, time=time)
    if not all(name in sheet for name in time):
        raise ValueError(
            f"With per_step=True, labels need their times in {[*time]}. Received: columns="
            f"{sheet.header} in {sheet.where}. Name theirs with Table(source, time=...), or make "
            "labels from the time of an event with label_event."
        )
    sheet.used.add("time")
    sheet.assign("time", *time)
    return EventTable(sheet, time, None)


def open_rows(
    scratch: Scratch,
    table: Table,
    purpose: str,
    columns: Columns,
    patient: str | None = None,
    time: Sequence[str] = (),
) -> Sheet:
    """A table with a row for each stay, or for each `patient`, given the name of that column.

    The columns in `time` are read too, if they are there.
    """

    def wanted(header: list[str]) -> Iterable[str]:
        named = purpose == "labels" and columns.label
        return [
            *time,
            *_wanted(table, header, columns, () if named else filter(table.takes, header)),
        ]

    sheet = Sheet(
        scratch, table, purpose, [patient or columns.stay, *(table.columns or ())], wanted
    )
    sheet.assign("patient" if patient else "stay", patient or columns.stay)
    return sheet


def _wanted(table: Table, header: list[str], columns: Columns, more: Iterable[str]) -> list[str]:
    """Ids and units are always read, since they may show that the reading is wrong."""
    checked = [name for name in header if names.may_be_person(name) or names.is_unit(name)]
    return [*columns.shared, *(n for n in (*checked, *more) if not table.lists("ignore", n))]
