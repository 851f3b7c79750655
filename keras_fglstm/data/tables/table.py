"""A user's table, and what they say of it."""

import codecs
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any

from keras_fglstm.data.arguments import check_type, list_of_names, time_columns
from keras_fglstm.data.tables.names import SECONDS, key


@dataclass(frozen=True, eq=False)
class Table:
    """A table with options for reading it. Use one wherever `load_events` takes a table.

    `rename` applies first, and every other option uses the new names. In a long table,
    `categorical`, `numeric`, `ignore` and `missing` name features, as they name a wide table's
    columns. An option that applies to nothing is an error.

    Args:
        source: A path, a glob or a folder of CSV, Parquet or Excel files; a pandas, Polars or
            Arrow table; a dictionary of columns; or a list of paths, of frames or of arrays.
        time: This table's column of times, if it differs from that given to `load_events`.
        feature: Likewise, its column of feature names.
        value: Likewise, its column of values.
        unit: The column of the values' units.
        end: The column of the times at which intervals end. The values are then rates.
        per: The unit of time of those rates, such as "hours", if a feature is summed.
        columns: The features or static variables to take. By default all columns are taken. For
            arrays, the names of all their columns.
        ignore: What to leave out.
        absent: What `like=` or `features=` asks for and this table is known to lack.
        categorical: What holds codes or words, not amounts. Each level becomes a column.
        numeric: What holds amounts, though its name or values suggest codes or ids.
        rename: New names for columns, and for a long table's features, by their old names.
        missing: Values that mean "not measured", such as `[-200]`, or such lists by name.
        convert: Factors or functions by `(feature, from_unit, to_unit)`. A function gets an array.
        time_unit: The unit of times that are plain numbers: "milliseconds", "seconds",
            "minutes", "hours", "days" or "weeks". Needed unless the column's name states it.
        date_format: A `strptime` format such as "%d/%m/%Y", for ambiguous dates.
        decimal: "." or ",", for ambiguous numbers such as 1,234.
        encoding: The encoding of CSV files.
        sheet: The sheet of an Excel workbook, if several have the columns.
        filename: The name of a column to add, with each file's name less its folder and suffix.
            For a list of frames or arrays it holds each one's position, from 0.
        per_patient: The table has one row for each patient, and joins by the patient column.
    """

    source: Any
    _: KW_ONLY
    time: str | Sequence[str] | None = None
    feature: str | None = None
    value: str | None = None
    unit: str | None = None
    end: str | Sequence[str] | None = None
    per: str | None = None
    columns: Collection[str] | None = None
    ignore: Collection[str] = ()
    absent: Collection[str] = ()
    categorical: Collection[str] = ()
    numeric: Collection[str] = ()
    rename: Mapping[Any, str] = field(default_factory=dict)
    missing: Collection[float | str] | Mapping[str, Collection[float | str]] = ()
    convert: Mapping[tuple[str, str, str], float | Callable] = field(default_factory=dict)
    time_unit: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    filename: str | None = None
    per_patient: bool = False

    def __post_init__(self) -> None:
        for name in ("feature", "value", "unit", "date_format", "sheet", "filename"):
            check_type(name, getattr(self, name), str | None, "text")
        check_type("encoding", self.encoding, str, "text")
        try:
            codecs.lookup(self.encoding)
        except LookupError as error:
            raise ValueError(f"Python lacks this encoding. Received: {self.encoding!r}.") from error
        check_type("per_patient", self.per_patient, bool, "True or False")
        for name, allowed in (("time_unit", SECONDS), ("per", SECONDS), ("decimal", ".,")):
            if (value := getattr(self, name)) not in (None, *allowed):
                raise ValueError(f"{name} must be one of {[*allowed]}. Received: {name}={value!r}.")
        for name in ("time", "end"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, time_columns(name, value))
        for name in ("columns", "ignore", "absent", "categorical", "numeric"):
            if (value := getattr(self, name)) is not None or name != "columns":
                object.__setattr__(self, name, list_of_names(name, value))
        taken = [*self.categorical, *self.numeric, *self.ignore]
        if twice := sorted({name for name in taken if taken.count(name) > 1}):
            raise ValueError(
                f"A name belongs in only one of categorical, numeric and ignore. Received: {twice}."
            )
        self._check_mappings()

    def lists(self, option: str, name: str) -> bool:
        """Whether an option such as `categorical` has this name, in any letter case."""
        return key(name) in map(key, getattr(self, option) or ())

    def takes(self, name: str) -> bool:
        """Whether `columns` lets this column be an input."""
        options = ("columns", "categorical", "numeric")
        return self.columns is None or any(self.lists(option, name) for option in options)

    def missing_codes(self, name: str | None) -> list[float | str]:
        """The values that mean "not measured" in one column or feature, or for None in all."""
        if not isinstance(self.missing, Mapping):
            return [*self.missing]
        lists = (codes for other, codes in self.missing.items() if name and key(other) == key(name))
        return [code for codes in lists for code in codes]

    def _check_mappings(self) -> None:
        check_type("rename", self.rename, Mapping, "a dictionary from old names to new")
        new = list_of_names("rename", self.rename.values())
        object.__setattr__(self, "rename", dict(zip(map(str, self.rename), new, strict=True)))
        missing: Any = self.missing
        by_name = isinstance(missing, Mapping)
        missing = {str(n): _codes(c) for n, c in missing.items()} if by_name else _codes(missing)
        object.__setattr__(self, "missing", missing)
        wanted = "a dictionary of factors or functions by (feature, from_unit, to_unit)"
        check_type("convert", self.convert, Mapping, wanted)
        for what, how in self.convert.items():
            if not (isinstance(what, tuple) and len(what) == 3):
                raise TypeError(f"convert must be {wanted}. Received: the key {what!r}.")
            check_type("convert", how, Real | Callable, wanted)


def _codes(codes: Any) -> list[float | str]:
    codes = [*codes] if isinstance(codes, Collection) and not isinstance(codes, str) else [codes]
    for code in codes:
        check_type("missing", code, Real | str, "numbers or text")
    return codes
