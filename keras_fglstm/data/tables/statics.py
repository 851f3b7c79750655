"""Read the variables that have one value for each stay."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from keras_fglstm.data.categories import MAX_LEVELS, one_hot
from keras_fglstm.data.tables import cells, names, roles
from keras_fglstm.data.tables.numbers import NumberReader
from keras_fglstm.data.tables.sheet import Chunk, Report, Sheet
from keras_fglstm.data.tables.stays import Stays


@dataclass
class Statics:
    """Collects the columns of the static matrix from one table after another.

    Attributes:
        units: Those known so far, from the training cohort too.
        columns: `(stays,)` arrays by name.
        variables: The variables that they came from.
    """

    judge: roles.Judge
    report: Report
    units: dict[str, str]
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    variables: list[str] = field(default_factory=list)

    def read(
        self,
        stays: Stays,
        sheet: Sheet,
        name: str,
        rows: np.ndarray | None = None,
        listed: bool = False,
    ) -> None:
        """Add a column if it is an input, as it must be if the caller `listed` it.

        `rows` holds each of the cohort's stays' position in `stays`, or -1 to leave it unknown.
        """
        column = _Column(stays, sheet, name)
        if name in _unit_columns(sheet).values():
            return sheet.assign("units", name)
        role = self.judge.column(sheet, name, column.all_amounts)
        if listed and role not in roles.INPUTS:
            raise roles.doubt(sheet, name, f"was listed, but is: {role}", "categorical", "numeric")
        if role not in roles.INPUTS:
            return sheet.assign(role, name)
        request = self.judge.request
        variable = (request and request.find(name)) or name
        if names.key(variable) in map(names.key, self.variables):
            raise roles.doubt(sheet, name, "is a static variable of another table too")
        self.variables.append(variable)
        if role == roles.UNSTATED and column.is_text():
            _check_text(sheet, name, column.levels(Report()))
            role = roles.CATEGORY
        if role == roles.CATEGORY:
            found = self._levels(column, variable)
        else:
            if role == roles.UNSTATED and names.may_be_codes(name):
                roles.check_codes(sheet, name, column.all_amounts())
            found = {variable: column.amounts(self.report)}
            if unit := _unit_columns(sheet).get(name):
                self._read_unit(variable, _Column(stays, sheet, unit))
            copied = len(stays) >= 20 and found[variable].tolist() == stays.ids.tolist()
            if role == roles.UNSTATED and copied:
                raise roles.doubt(sheet, name, "repeats the ids", "numeric")
        sheet.assign("static category" if role == roles.CATEGORY else "static", name)
        for title, values in found.items():
            self.columns[title] = values if rows is None else np.append(values, np.nan)[rows]

    def _read_unit(self, variable: str, column: _Column) -> None:
        found = [*column.levels(Report()), self.units.get(variable)]
        units = {names.unit_key(unit): unit for unit in found if unit}
        if len(units) > 1:
            raise ValueError(
                "A static variable needs one unit, which with like= is the training cohort's. "
                f"Received: {sorted(units.values())} for {variable!r} in {column.sheet.where}. "
                "Convert the values before loading them."
            )
        if units:
            (self.units[variable],) = units.values()
        column.sheet.assign("units", column.name)

    def _levels(self, column: _Column, variable: str) -> dict[str, np.ndarray]:
        values = column.levels(self.report)
        if self.judge.request is None:
            found = sorted({*filter(None, values)}, key=names.natural_order)
            check_levels(column.sheet, column.name, found)
            return one_hot(variable, values, found)
        known, keys = self.judge.request.levels(variable), [v and names.key(v) for v in values]
        unknown = sum(level is not None and level not in known for level in keys)
        self.report.dropped[f"levels of {variable!r} that the training cohort lacks"] += unknown
        return dict(zip(known.values(), one_hot(variable, keys, known).values(), strict=True))


class _Column:
    """One column, as amounts or as levels."""

    def __init__(self, stays: Stays, sheet: Sheet, name: str) -> None:
        self.stays, self.sheet, self.name = stays, sheet, name
        self._missing = sheet.options.missing_codes(name)

    def is_text(self) -> bool:
        """Whether it holds at least as much text as numbers."""
        numbers, texts, _ = self._survey
        return texts.total() >= max(1, numbers)

    def amounts(self, report: Report) -> np.ndarray:
        _, texts, bounds = self._survey
        count_text(report, self.name, texts, bounds)
        return self._amounts()

    def all_amounts(self) -> np.ndarray:
        values = self._amounts()
        return values[~np.isnan(values)]

    def levels(self, report: Report) -> list[str | None]:
        texts = cells.Texts(self.sheet.column(self.name))
        levels = [names.read_level(cell, self._missing) for cell in texts.values]
        counts = np.zeros(len(levels), int)
        for array in self.sheet.column(self.name):
            counts += np.bincount(texts.look_up(array), minlength=len(levels))
        pairs = [(level, n) for level, n in zip(levels, counts.tolist(), strict=True) if level]
        usual = merge_levels(report, self.name, pairs)
        meanings = [level and usual[names.key(level)] for level in levels]
        return self.stays.texts(self.sheet, self.name, texts, meanings)

    def _reader(self) -> Callable:
        reader = NumberReader.of(self.sheet, self.name)
        return lambda chunk: reader(chunk[self.name], self._missing)

    def _amounts(self) -> np.ndarray:
        reader = self._reader()

        def read(chunk: Chunk) -> np.ndarray:
            values = reader(chunk).values
            return np.where(np.abs(values) < 3e38, values, np.nan)

        return self.stays.values(self.sheet, [self.name], read)

    @cached_property
    def _survey(self) -> tuple[int, Counter[str], int]:
        """How many cells are numbers, which are text, and how many are bounds."""
        reader, numbers, texts, bounds = self._reader(), 0, Counter[str](), 0
        for chunk in self.sheet.chunks(self.name):
            values, text, bound = reader(chunk)
            numbers, bounds = numbers + (~np.isnan(values)).sum(), bounds + bound.sum()
            if text.any():
                texts.update(
                    cells.as_text(cells.plain_type(chunk[self.name].filter(text))).to_pylist()
                )
        return numbers, texts, bounds


def count_text(report: Report, name: str, texts: Counter[str], bounds: int) -> None:
    """Report the cells of a numeric variable that were not plain numbers."""
    examples = ", ".join(repr(text[:30]) for text, _ in texts.most_common(3))
    report.lose(f"text values in {name!r}, such as {examples}", texts.total())
    if bounds:
        report.notes.append(f"Values of {name!r} read as their bound, as in '> 89': {bounds:,}.")


def merge_levels(report: Report, name: str, counts: list[tuple[str, int]]) -> dict[str, str]:
    """The usual spelling of each level by `key`. Each merge is noted."""
    usual, others = names.usual_spellings(counts), defaultdict(set)
    for level, _ in counts:
        if level != (chosen := usual[names.key(level)]):
            others[chosen].add(level)
    for chosen, spellings in others.items():
        report.notes.append(f"Merged {sorted(spellings)} into the level {chosen!r} of {name!r}.")
    return usual


def check_levels(sheet: Sheet, name: str, levels: list[str]) -> None:
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"A category may have at most {MAX_LEVELS} levels. Received: {len(levels):,} such as "
            f"{levels[0]!r} in {name!r} of {sheet.where}. Group them, or leave it out with "
            f"Table(source, ignore=[{name!r}])."
        )


def _unit_columns(sheet: Sheet) -> dict[str, str]:
    """The column of units of each column that has one, as `weight` may have `weight_unit`."""
    found = [
        n for n in sheet.names if names.is_unit(n) and not sheet.options.lists("categorical", n)
    ]
    pairs = {name: unit for unit in found for name in sheet.header if names.is_unit_of(unit, name)}
    return {name: unit for name, unit in pairs.items() if roles.holds_text(sheet, unit)}


def _check_text(sheet: Sheet, name: str, values: list[str | None]) -> None:
    """Refuse to take for a category, unasked, text that may be dates or ids."""
    known = [value for value in values if value]
    levels = sorted({*known})
    timed = sum(
        re.match(rf"{roles.DATE}|\d\d?([-/.])\d\d?\3\d\d$|\d+:\d\d", v) is not None for v in levels
    )
    if 2 * timed > len(levels) or any(map(pa.types.is_temporal, sheet.types(name))):
        raise ValueError(
            f"A static variable must be a number or a category. Received: times in column {name!r} "
            f"of {sheet.where}. If they are of admission, pass start={name!r}. Otherwise choose "
            f"the variables with Table(source, columns=[...]), or use ignore=[{name!r}]."
        )
    few = 2 if names.may_be_identifier(name) or all(re.search(r"\d{3}", v) for v in levels) else 8
    if len(levels) == len(known) >= few or len(levels) > max(20, len(known) / 3):
        grounds = f"may be ids or free text: {len(levels):,} values such as {levels[0]!r}"
        raise roles.doubt(sheet, name, grounds, "categorical")
