"""Read a column as numbers, however they are spelled, and say what was no number."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_fglstm.data.tables import cells
from keras_fglstm.data.tables.names import key
from keras_fglstm.data.tables.sheet import Sheet
from keras_fglstm.data.windows import as_float32

TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0, "inf": np.inf, "-inf": -np.inf}
BOUND = r"^([<>]=?|=[<>]|[\x{2264}\x{2265}]) *"
# The first shape that fits is a number's. "1,234" and "1.234" fit either decimal mark.
GROUP = r"[1-9]\d{0,2}"
SHAPES = {
    "comma?": rf"{GROUP},\d{{3}}",
    "point?": rf"{GROUP}\.\d{{3}}",
    ".": rf"\d*\.\d+(e[-+]?\d+)?|{GROUP}([, ']\d{{3}})+\.\d*|{GROUP}(,\d{{3}}){{2,}}",
    ",": rf"\d*,\d+(e[-+]?\d+)?|{GROUP}([. ']\d{{3}})+,\d*|{GROUP}(\.\d{{3}}){{2,}}",
}


class Numbers(NamedTuple):
    """Cells read as numbers.

    Attributes:
        values: NaN where a cell is missing or text.
        text: Where it is text.
        bound: Where it is a bound such as "<0.01", whose number is in `values`.
    """

    values: np.ndarray
    text: np.ndarray
    bound: np.ndarray


class NumberReader:
    """Reads cells by one decimal mark."""

    def __init__(self, mark: str) -> None:
        self._mark = mark

    @classmethod
    def of(cls, sheet: Sheet, name: str) -> NumberReader:
        """The reader for any chunk of a column, whose mark the whole column decides."""
        if not all(map(cells.is_numeric, sheet.types(name))):
            sheet.used.add("decimal")
        return cls(sheet.options.decimal or _decimal_mark(sheet, name))

    def __call__(self, array: Any, missing: Collection[float | str] = ()) -> Numbers:
        """`missing` holds codes for "not measured"."""
        numbers = None if pa.types.is_dictionary(array.type) else self._plain(array)
        if numbers is None:
            unique, rows = cells.distinct(array)
            each = self._plain(unique) or self._spelled(unique)
            numbers = Numbers(*(field.take(rows) for field in each))
        return without(numbers, is_code(array, numbers, missing)) if missing else numbers

    def _plain(self, array: Any) -> Numbers | None:
        """The fast way, for typed numbers and for text that Arrow reads as it stands."""
        if not cells.is_numeric(array.type):
            if not pa.types.is_string(array.type):
                return None
            if self._mark == ",":
                if cells.has_byte(array, "."):
                    return None
                array = pc.replace_substring(array, ",", ".")
        with suppress(pa.ArrowInvalid):
            array[:256].cast(pa.float64(), safe=False)  # failing is slow, so fail early
            values = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            return Numbers(values, np.zeros(len(array), bool), np.zeros(len(array), bool))
        return None

    def _spelled(self, array: Any) -> Numbers:
        text = _clean(array)
        bound = pc.match_substring_regex(text, BOUND)
        text = pc.replace_substring_regex(text, BOUND, "")
        group, point = (",", r"\.") if self._mark == "." else (".", ",")
        whole = rf"({GROUP}([{group} ']\d{{3}})+|\d+)"
        shape = rf"^[-+]?({whole}({point}\d*)?|{point}\d+)(e[-+]?\d+)?$"
        digits = pc.if_else(pc.match_substring_regex(text, shape), text, None)
        digits = pc.replace_substring_regex(digits, f"[{group} ']", "")
        values = pc.replace_substring(digits, ",", ".").cast(pa.float64())
        words = pa.array(TRUTH.values()).take(pc.index_in(text, pa.array(TRUTH.keys())))
        values = pc.coalesce(values, words)
        masks = (pc.and_(values.is_null(), text.is_valid()), pc.and_(values.is_valid(), bound))
        fields = (values, *(mask.fill_null(False) for mask in masks))
        return Numbers(*(field.to_numpy(zero_copy_only=False) for field in fields))


def read_plainly(array: Any) -> np.ndarray:
    """Cells as numbers by either decimal mark, for a look at them that raises no error."""
    values = NumberReader(".")(array).values
    if np.isnan(values).any():
        values = np.where(np.isnan(values), NumberReader(",")(array).values, values)
    return values


def is_code(array: Any, numbers: Numbers, codes: Collection[float | str]) -> np.ndarray:
    """Where a cell is one of these codes. -200 matches -200.0 and "-200,0"."""
    amounts, words = [], []
    for code in codes:
        try:
            amounts.append(float(code))
        except ValueError:
            words.append(str(code).strip().lower())
    found = np.isin(as_float32(numbers.values), as_float32(np.array(amounts)))
    if words:
        unique, rows = cells.distinct(array)
        listed = pc.is_in(pc.utf8_lower(cells.trimmed(unique)), pa.array(words))
        found |= listed.to_numpy(zero_copy_only=False).take(rows)
    return found


def without(numbers: Numbers, mask: np.ndarray) -> Numbers:
    """The same numbers, but missing under the mask."""
    values, text, bound = numbers
    return Numbers(np.where(mask, np.nan, values), text & ~mask, bound & ~mask)


def _clean(array: Any) -> Any:
    """Lower case, with the ASCII forms of typographic spaces, minus signs and digits."""
    text = cells.trimmed(array)
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        # Only cells of wide characters are normalized, since that would turn 10² into 102.
        wide = pc.match_substring_regex(text, r"^[\x{ff01}-\x{ff5e}[:ascii:]]*$")
        text = pc.if_else(wide, pc.utf8_normalize(text, "NFKC"), text)
        text = pc.replace_substring_regex(text, r"[\x{a0}\x{202f}\x{2009}]", " ")
        text = pc.replace_substring(pc.replace_substring(text, "\u2212", "-"), "\u2019", "'")
    return pc.ascii_lower(text)


def _shapes(sheet: Sheet, name: str) -> dict[str, str]:
    """An example of each of the SHAPES that a column's text holds."""

    def of(chunk: Any) -> dict[str, str]:
        unique, found = cells.distinct(chunk[name])[0], {}
        if pa.types.is_string(unique.type):
            text = pc.replace_substring_regex(_clean(unique), BOUND, "")
            for shape, pattern in SHAPES.items():
                fits = pc.match_substring_regex(text, f"^[-+]?({pattern})$").fill_null(False)
                if fits.true_count:
                    found[shape] = text.filter(fits)[0].as_py()
                    text = text.filter(pc.invert(fits))
        return found

    if key(name) not in sheet.shapes:
        sheet.shapes[key(name)] = {s: e for part in sheet.map(of, name) for s, e in part.items()}
    return sheet.shapes[key(name)]


def _decimal_mark(sheet: Sheet, name: str) -> str:
    # Where commas do not separate the cells, 1.234 may be a thousand and more.
    if key(name) not in sheet.commas and not (sheet.commas and sheet.separators - {","}):
        return "."
    shapes = _shapes(sheet, name)
    if shapes.keys() <= {"."} or shapes.keys() == {".", "point?"}:
        return "."
    marks = shapes.keys() & {".", ","}
    if not marks:
        marks = {shape for other in sheet.names for shape in _shapes(sheet, other)} & {".", ","}
    if shapes.keys() == {"point?"} and "," not in marks:
        return "."
    if marks == {"."} or (marks == {","} and "point?" not in shapes):
        return marks.pop()
    raise ValueError(
        f"The decimal mark must be clear. Received: {sorted(shapes.values())} in column {name!r} "
        f"of {sheet.where}. Pass Table(source, decimal=',') or Table(source, decimal='.')."
    )
