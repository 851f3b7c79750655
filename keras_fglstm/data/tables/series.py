"""Find what an event table measures: its columns of values, and the series in each."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from keras_fglstm.data.tables import cells, names, roles
from keras_fglstm.data.tables.numbers import NumberReader, Numbers, is_code, without
from keras_fglstm.data.tables.sheet import Chunk, Sheet

NO_NAME = "no name"


@dataclass(eq=False)
class Series:
    """The events of one table that share one spelling of a name, and one unit.

    Attributes:
        number: Its position among the series of all tables.
        role: One of `roles.INPUTS`, or else why it is left out.
        unit: Empty if the table states none.
        levels: For a category, the level that each of its values numbers.
        events: How many lie inside the horizon.
        texts: The cells there that were no numbers.
        bounds: How many there were bounds.
        dosed: Whether it is a rate that is summed into amounts.
    """

    number: int
    sheet: Sheet
    name: str
    role: str
    unit: str
    wide: bool
    levels: Sequence[str | None] = ()
    events: int = 0
    texts: Counter[str] = field(default_factory=Counter)
    bounds: int = 0
    dosed: bool = False


class Channel:
    """One column of values: a long table's only one, or one of a wide table's.

    Args:
        sheet: The table.
        value: The column of values.
        feature: A long table's column of names.
        unit: The column of units, if there is one.
        role: A wide table's column's role.
        judge: Gives the roles of a long table's features.
        series: The series of all tables so far, to which this column's are appended.
    """

    def __init__(
        self,
        sheet: Sheet,
        value: str,
        feature: str | None,
        unit: str | None,
        role: str | None,
        judge: roles.Judge,
        series: list[Series],
    ) -> None:
        self.wide = feature is None
        self.value, self._feature, self._unit = value, feature, unit
        self.columns = [name for name in (value, feature, unit) if name]
        self._names = cells.Texts(sheet.column(feature)) if feature else None
        self._units = cells.Texts(sheet.column(unit) if unit else ())
        self._spellings: Sequence[str | None]
        self._spellings = self._names.values if self._names else sheet.spellings(value)
        pairs = np.arange(len(self._spellings))
        if unit:
            found = sheet.map(lambda chunk: np.unique(self._pairs(chunk)), *self.columns)
            pairs = np.unique(np.concatenate([*found]))
        self._numbers = np.zeros(len(self._spellings) * len(self._units.values), np.int32)
        own: dict[tuple[str, str], Series] = {}
        spelled = [self._name(sheet, cell) for cell in self._spellings]
        for pair in pairs.tolist():
            spelling, cell = divmod(pair, len(self._units.values))
            name = spelled[spelling]
            what = name, names.read_level(self._units.values[cell], []) or ""
            if what not in own:
                kind = role or _feature_role(sheet, name, spelled, judge)
                own[what] = Series(len(series), sheet, name, kind, what[1], wide=not feature)
                series.append(own[what])
            self._numbers[pair] = own[what].number
        self.series = list(own.values())
        amounts = [s for s in self.series if s.role in (roles.AMOUNT, roles.UNSTATED)]
        words_only = not feature and role == roles.CATEGORY
        self._reader = None if words_only else NumberReader.of(sheet, value)
        options = sheet.options
        self._missing = options.missing_codes(value)
        self._own_missing = {
            s.number: codes
            for s in amounts
            if (codes := options.missing_codes(s.name)) and codes != self._missing
        }
        self._find_levels(sheet)

    def read(self, chunk: Chunk) -> tuple[np.ndarray, Numbers]:
        """Each row's series, and its value. A category's value is the number of its level."""
        series, array = self._series(chunk), chunk[self.value]
        if self._reader is None:
            numbers = Numbers(np.full(chunk.rows, np.nan), *np.zeros((2, chunk.rows), bool))
        else:
            numbers = self._reader(array, self._missing)
        for number, codes in self._own_missing.items():
            numbers = without(numbers, (series == number) & is_code(array, numbers, codes))
        if self._blank:
            rows = np.isin(series, [*self._blank])
            numbers = without(numbers, rows)
            level, owner = self._levels.look_up(array.filter(rows)).astype(float), series[rows]
            for number, blank in self._blank.items():
                level[(owner == number) & np.isin(level, blank)] = np.nan
            numbers.values[rows] = level
        return series, numbers

    def _name(self, sheet: Sheet, cell: str | None) -> str:
        name = names.tidy(cell or "")
        if self._feature:
            name = name.removesuffix(".0") if name[:-2].isdigit() else name
            if name in sheet.options.rename:
                sheet.renamed[name] = sheet.options.rename[name]
                return sheet.renamed[name]
        return name

    def _pairs(self, chunk: Chunk) -> np.ndarray:
        """Each row's spelling and unit as one number."""
        name = self._spelling(chunk, np.arange(len(self._spellings)) * len(self._units.values))
        return name + self._units.look_up(chunk[self._unit or ""])

    def _spelling(self, chunk: Chunk, table: np.ndarray) -> np.ndarray:
        """What `table` holds for each row's spelling of the name."""
        if self._names and self._feature:
            return self._names.look_up(chunk[self._feature], table)
        spelled = chunk.spellings.get(names.key(self.value), self._spellings[0])
        return np.broadcast_to(table[self._spellings.index(spelled)], chunk.rows)

    def _series(self, chunk: Chunk) -> np.ndarray:
        if self._unit:
            return self._numbers.take(self._pairs(chunk))
        return self._spelling(chunk, self._numbers)

    def _find_levels(self, sheet: Sheet) -> None:
        categories = [series for series in self.series if series.role == roles.CATEGORY]
        numbers = [series.number for series in categories]

        def of_categories(chunk: Chunk) -> Any:
            return cells.plain_type(chunk[self.value].filter(np.isin(self._series(chunk), numbers)))

        self._levels = cells.Texts(sheet.map(of_categories, *self.columns) if numbers else ())
        self._blank = {}
        for series in categories:
            missing = [*self._missing, *sheet.options.missing_codes(series.name)]
            series.levels = [names.read_level(cell, missing) for cell in self._levels.values]
            self._blank[series.number] = [i for i, level in enumerate(series.levels) if not level]


def long_channel(
    sheet: Sheet, feature: str, value: str, judge: roles.Judge, series: list[Series]
) -> Channel:
    if not (sheet.is_whole(feature) and sheet.is_whole(value)):
        raise ValueError(
            f"Each file of a long table needs the columns {[feature, value]}. Received: some "
            f"without them in {sheet.where}. Pass files of different shapes as a list of Tables."
        )
    if other := [n for n in sheet.options.columns or () if names.key(n) not in sheet.roles]:
        raise ValueError(
            f"A long table's features are chosen with features=. Received: columns={other} for "
            f"{sheet.where}."
        )
    found = (name for name in filter(names.is_unit, sheet.free()) if _measures(sheet, name))
    units = [sheet.options.unit] if sheet.options.unit else [*found]
    if len(units) > 1:
        raise ValueError(
            f"The column of units must be clear. Received: {units} in {sheet.where}. Name one with "
            "Table(source, unit=...)."
        )
    sheet.assign("units", *units)
    return Channel(sheet, value, feature, next(iter(units), None), None, judge, series)


def wide_channels(sheet: Sheet, judge: roles.Judge, series: list[Series]) -> list[Channel]:
    units, shared = _wide_units(sheet), sheet.options.unit
    channels, free = [], sheet.candidates()
    for name in free:
        role = _column_role(sheet, name, judge)
        if role == roles.UNSTATED and not judge.request and names.may_be_values(name) and free[1:]:
            raise ValueError(
                f"The table's shape must be clear. Received: {name!r} beside {free[:10]} in "
                f"{sheet.where}. For a long table, name its columns with feature= and value=, and "
                f"for a wide one pass Table(source, numeric=[{name!r}])."
            )
        if role in roles.INPUTS:
            channels.append(
                Channel(sheet, name, None, units.get(name, shared), role, judge, series)
            )
            role = "categorical feature" if role == roles.CATEGORY else "feature"
        sheet.assign(role, name)
    return channels


def _column_role(sheet: Sheet, name: str, judge: roles.Judge) -> str:
    def amounts() -> np.ndarray:
        reader, missing = NumberReader.of(sheet, name), sheet.options.missing_codes(name)
        found = (reader(array, missing).values for array in sheet.column(name))
        return np.concatenate([values[~np.isnan(values)] for values in found])

    role = judge.column(sheet, name, amounts)
    if role != roles.UNSTATED or judge.request or sheet.options.lists("columns", name):
        return role
    if name in sheet.partitions:
        return "partition, so no input"
    if names.is_comment(name) and roles.holds_text(sheet, name):
        return "free text, so no input"
    return "times, so no input" if roles.holds_dates(sheet, name) else role


def _measures(sheet: Sheet, name: str) -> set[str]:
    """The units that a column holds, less any that are units of care."""
    found = (names.read_level(cell, []) for cell in cells.Texts(sheet.column(name)).values)
    return {names.unit_key(text) for text in found if text and not names.is_ward(text)}


def _wide_units(sheet: Sheet) -> dict[str, str]:
    """The column of units of each column that has its own, as `temp` may have `temp_unit`."""
    units: dict[str, str] = {}
    for unit in filter(names.is_unit, sheet.free()):
        if sheet.options.lists("categorical", unit) or not roles.holds_text(sheet, unit):
            continue
        if owners := [name for name in sheet.header if names.is_unit_of(unit, name)]:
            units |= dict.fromkeys(owners, unit)
            continue
        if len(_measures(sheet, unit)) > 1:
            raise roles.doubt(sheet, unit, f"may hold units (see unit={unit!r})", "categorical")
    sheet.assign("units", *units.values())
    return units


def _feature_role(sheet: Sheet, name: str, found: Collection[str], judge: roles.Judge) -> str:
    """`found` holds all names of the table, of which `ignore` may mean this spelling alone."""
    if not name:
        return NO_NAME
    ignored = (n for n in sheet.options.ignore if n == name or n not in found)
    if names.key(name) in map(names.key, ignored):
        return "ignored"
    if names.key(name) in judge.label_rows:
        return roles.LABEL
    role = judge.by_name(sheet, name)
    if role in (roles.IDENTIFIER, roles.LABEL):
        raise roles.doubt(sheet, name, "is named like an id or a label", "numeric")
    return role
