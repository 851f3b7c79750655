"""Decide whether a column is an input, and of what kind. This is the one rule for meaning.

The caller's word comes first, and then a name that leaves no doubt. If the name or the values give
grounds for doubt, an error asks. Only what is left is an input.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_fglstm.data.tables import cells, names
from keras_fglstm.data.tables.numbers import read_plainly
from keras_fglstm.data.tables.request import Request
from keras_fglstm.data.tables.sheet import Sheet

AMOUNT, CATEGORY = "amount", "category"
UNSTATED = "unstated"  # an input, whose kind only its values can show
INPUTS = (AMOUNT, CATEGORY, UNSTATED)
UNASKED, IDENTIFIER = "not asked for", "identifier, so no input"
LABEL = "named as a label, so no input"
LONG = 1e6  # whole numbers from here up may be ids, under any name
DATE = (
    r"^\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d,? \d+:)"
    r"|\d\d?[- ]?[A-Za-z]{3,9}[- ]?\d{2,4})"
)
SURE_ROWS = 100  # this many whole numbers that all differ, under a name like an id's, are ids


def doubt(sheet: Sheet, name: str, grounds: str, *options: str) -> ValueError:
    """The error that asks what a column is. `options` are those of `Table` that would say."""
    ways = " or ".join(f"{option}=[{name!r}]" for option in (*options, "ignore"))
    return ValueError(
        f"The meaning of each input must be clear. Received: {name!r} in {sheet.where}, which "
        f"{grounds}. Settle it with {ways}, in Table(source, ...)."
    )


@dataclass(frozen=True)
class Judge:
    """Gives the role of a column, or of a long table's feature, that has no other.

    Attributes:
        request: The inputs asked for, if any were.
        labels: Each label's values, by `key` of its name.
        label_rows: The `key` of each label that was read from a long table's rows.
    """

    request: Request | None
    labels: Mapping[str, np.ndarray]
    label_rows: Collection[str] = ()

    def by_name(self, sheet: Sheet, name: str) -> str:
        """One of INPUTS, or else the reason why this is no input."""
        options, request = sheet.options, self.request
        variable = request and request.find(name)
        stated = CATEGORY if options.lists("categorical", name) else UNSTATED
        stated = AMOUNT if options.lists("numeric", name) else stated
        if request and not variable:
            return UNASKED
        if names.key(name) in self.labels:
            raise ValueError(
                f"The label is never an input. Received: {name!r} in {sheet.where}, which is also "
                f"the label's name. Leave it out with Table(source, ignore=[{name!r}]), or if it "
                "is an earlier measurement, give it another name with rename=."
            )
        if request and variable and (request.levels(variable) or request.trained):
            asked = CATEGORY if request.levels(variable) else AMOUNT
            if stated not in (UNSTATED, asked):
                raise doubt(sheet, name, f"is listed as {stated}, but asked for as {asked}")
            return asked
        if request or stated != UNSTATED:
            return stated
        if names.may_be_label(name):
            raise doubt(sheet, name, "is named like a label (see label=)", "numeric")
        role = IDENTIFIER if names.is_identifier(name) else UNSTATED
        role = LABEL if names.is_label(name) else role
        if role != UNSTATED and options.lists("columns", name):
            raise doubt(sheet, name, f"was listed, but is {role}", "categorical", "numeric")
        return role

    def column(self, sheet: Sheet, name: str, values: Callable[[], np.ndarray]) -> str:
        """`by_name`, for a column. `values` gives all its numbers, if they are needed."""
        if (label := self.labels.get(names.key(name))) is not None:
            asked = self.request and self.request.find(name)
            if not asked and np.isin(np.float32(values()), np.float32(label)).all():
                return LABEL
        role = self.by_name(sheet, name)
        if role in (IDENTIFIER, LABEL) and (_first_values(sheet, name) % 1 > 0).any():
            raise doubt(sheet, name, f"has fractions, but would be left out: {role}", "numeric")
        if role == UNSTATED and any(map(pa.types.is_dictionary, sheet.types(name))):
            return CATEGORY
        if role != UNSTATED or self.request:
            return role
        first = _first_values(sheet, name)
        if names.may_be_identifier(name) or (len(first) and first.min() >= LONG):
            return _numbered(sheet, name, values())
        return role


def check_codes(sheet: Sheet, name: str, values: np.ndarray) -> None:
    """For a name that suggests codes: refuse to take whole numbers for amounts."""
    found = np.unique(values)
    if not (found % 1).any() and not np.isin(found, (0, 1)).all():
        grounds = f"may be codes such as {found[:3].astype(int).tolist()}, and not amounts"
        raise doubt(sheet, name, grounds, "categorical", "numeric")


def first_cells(sheet: Sheet, name: str) -> pa.Array:
    """Some cells that are not missing. They can prompt a question, but decide no parsing."""
    for array in sheet.column(name):
        for part in (array[:256], array):
            part = cells.plain_type(part if part is not array else cells.distinct(part)[0])
            if len(known := part.filter(cells.trimmed(part).is_valid())):
                return known[:256]
    return pa.array([], pa.string())


def holds_text(sheet: Sheet, name: str) -> bool:
    """Whether a column has cells, and none of them is a number."""
    if not len(first_cells(sheet, name)) or len(_first_values(sheet, name)):
        return False
    unique = (cells.distinct(array)[0] for array in sheet.column(name))
    return all(np.isnan(read_plainly(part)).all() for part in unique)


def holds_dates(sheet: Sheet, name: str) -> bool:
    """Whether every cell is a date or a timestamp. 25/10/15 alone may be three pressures."""
    if all(pa.types.is_timestamp(kind) or pa.types.is_date(kind) for kind in sheet.types(name)):
        return True
    first = first_cells(sheet, name)
    if not (len(first) and pa.types.is_string(first.type) and re.match(DATE, first[0].as_py())):
        return False
    texts = (cells.trimmed(cells.distinct(array)[0]) for array in sheet.column(name))
    return not any(pc.match_substring_regex(text, DATE).false_count for text in texts)


def _first_values(sheet: Sheet, name: str) -> np.ndarray:
    values = read_plainly(first_cells(sheet, name))
    return values[np.isfinite(values)]


def _numbered(sheet: Sheet, name: str, values: np.ndarray) -> str:
    """The role of a column that its name or its first values make a possible identifier."""
    if not len(values) or (values % 1).any():
        return UNSTATED
    count = len(np.unique(values))
    serial = count == len(values) > 1
    if serial and count >= SURE_ROWS and names.words(name).endswith("id"):
        return IDENTIFIER
    long = values.min() >= LONG and (values % 10).any()  # counts of cells are large, but round
    named = names.may_be_identifier(name) and (serial or values.max() >= 1000 or count >= 20)
    if named or long:
        raise doubt(sheet, name, f"may be ids such as {values[0]:.0f} (see patient=)", "numeric")
    return UNSTATED
