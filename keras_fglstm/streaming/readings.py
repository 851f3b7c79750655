"""Read single named values as `load_events(like=model)` reads a table's, and window them."""

import difflib
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_fglstm.data.categories import one_hot
from keras_fglstm.data.tables.names import key, read_level, unit_key
from keras_fglstm.data.tables.request import Request
from keras_fglstm.data.windows import Windows
from keras_fglstm.schema import Schema

LARGEST = 3e38  # that float32 holds

Value = float | str  # an amount, or the `key` of a category's level
# What makes an event the same one: the microseconds since admission, the variable and the reading.
# It is a plain tuple, since the garbage collector would keep visiting a million named ones.
Event = tuple[int, str, int | str | None]


class Variables:
    """A model's series or its statics, by name.

    Args:
        inputs: Their columns, in order.
        schema: The model's.
        kind: What they are called in an error.
    """

    def __init__(self, inputs: Sequence[str], schema: Schema, kind: str) -> None:
        self._request, self._schema, self._kind = Request(inputs, trained=True), schema, kind
        self._column = {name: i for i, name in enumerate(inputs)}
        # A feature that training never measured counts as a marker too, but has no range.
        self._markers = {*(schema.markers or ())} & {*schema.ranges}

    def find(self, name: Any, unit: str | None = None) -> str:
        """The model's spelling of a name, whose unit must be the model's if both are stated."""
        variable = name if name in self._column else self._request.find(str(name))
        if variable is None:
            inputs = self._request.inputs
            near = difflib.get_close_matches(str(name), inputs) or inputs[:100]
            raise ValueError(
                f"A name must be one of the model's {self._kind}, such as {near}. Received: "
                f"{name!r}. Rename it, or leave it out. Schema.of(model) lists them all."
            )
        trained = self._schema.units.get(variable)
        if trained and unit and unit == unit and unit_key(unit) != unit_key(trained):
            raise ValueError(
                f"The model was trained with {variable!r} in the unit {trained!r}. "
                f"Received: unit={unit!r}. Convert the value."
            )
        return variable

    def value(self, variable: str, given: Any) -> Value | None:
        """None if nothing was measured."""
        if variable not in self._column:
            return self._level(variable, given)
        if given is None and variable in self._markers:
            raise ValueError(
                f"{variable!r} marks that something occurred, so an event with no value is "
                "unclear. Received: None. Pass 1 if it occurred, and NaN if not."
            )
        try:
            amount = float(given)
        except TypeError, ValueError, OverflowError:
            amount = math.nan if _text(given) is None else math.inf
        if abs(amount) > LARGEST:
            raise ValueError(
                f"{variable!r} needs a finite number, or None or NaN if it was not measured. "
                f"Received: {given!r:.80}."
            )
        return None if math.isnan(amount) else amount

    def row(self, given: Mapping[str, Any]) -> dict[int, float]:
        """The columns that some static variables fill, and their values."""
        row: dict[int, float] = {}
        for name in given.keys():  # noqa: SIM118  (a pandas Series iterates over its values)
            variable = self.find(name)
            value = self.value(variable, given[name])
            if levels := self._request.levels(variable):
                shares = one_hot(variable, [value], levels).values()
                found = {n: share.item() for n, share in zip(levels.values(), shares, strict=True)}
            else:
                found = {variable: math.nan if value is None else value}
            if twice := [n for n in found if self._column[n] in row]:
                raise ValueError(f"Each input needs one value. Received: several for {twice}.")
            row |= {self._column[n]: amount for n, amount in found.items()}
        return row

    def windowed(self, windows: Sequence[Mapping[Event, Value]]) -> np.ndarray:
        """`(windows, features)`: what the loader makes of each window's events."""
        # Flat lists of row, column and value in turn, which NumPy reads faster than tuples.
        amounts: list[float] = []
        levels: list[float] = []
        categories, column_of = {}, self._column
        for row, events in enumerate(windows):
            for (_, variable, _), value in events.items():
                if not isinstance(value, str):
                    amounts += row, column_of[variable], value
                    continue
                known = self._request.levels(variable)
                categories[variable] = known
                # An unknown level still shows that the others did not hold.
                name = known.get(value) or next(iter(known.values()))
                levels += row, column_of[name], value in known
        x = self._filled(len(windows), amounts, [])
        if levels:  # apart, since a name such as "GCS=15" may also be given an amount of its own
            columns = [[self._column[n] for n in known.values()] for known in categories.values()]
            x = np.where(np.isnan(x), self._filled(len(windows), levels, columns), x)
        return x

    def _filled(self, rows: int, events: Sequence[float], categories: list) -> np.ndarray:
        """Each window goes to the loader as a stay of one step."""
        minutes, summed = self._schema.window_minutes, self._schema.summed
        windows = Windows(rows, self._request.inputs, minutes, minutes / 60, summed)
        for columns in categories:
            windows.add_category(columns)
        row, column, value = np.fromiter(events, float, len(events)).reshape(-1, 3).T
        windows.add(row.astype(int), np.zeros(len(row)), column.astype(int), value)
        return windows.cohort(None).x[:, 0]

    def _level(self, variable: str, given: Any) -> str | None:
        if (text := _text(given)) is None:
            return None
        if key(text) not in (known := self._request.levels(variable)):
            warnings.warn(
                f"The model knows the levels {[*known.values()]}. Received: {text!r}, which "
                "counts as none of them.",
                stacklevel=2,
            )
        return key(text)


def _text(given: Any) -> str | None:
    """A value as the loader spells a level, or None if it is blank."""
    return None if given is None else read_level(str(given), [])
