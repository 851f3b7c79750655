"""Cells as text, and the distinct texts of a column."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Spellings of missing. Those that only MISSING has are real levels in a categorical column.
from keras_fglstm.data.tables.names import BLANK

MISSING = [*BLANK, "none", "nil", "missing", "unknown"]
SPACES = ' \t\r\n\xa0\u202f"'


def plain_type(array: Any) -> Any:
    """The same cells without a dictionary, and with one type for all kinds of text."""
    types = pa.types
    if types.is_dictionary(array.type):
        return plain_type(array.dictionary).take(array.indices)
    text = (types.is_null, types.is_large_string, types.is_string_view)
    return array.cast(pa.string()) if any(test(array.type) for test in text) else array


def is_numeric(kind: Any) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def encode(array: Any) -> Any:
    """The cells as a dictionary array, in which null is an entry like any other."""
    return pc.dictionary_encode(array, null_encoding="encode")


def distinct(array: Any) -> tuple[Any, np.ndarray]:
    """The distinct cells, and each row's position among them."""
    coded = array if pa.types.is_dictionary(array.type) else encode(array)
    return coded.dictionary, coded.indices.to_numpy()


def as_text(array: Any) -> Any:
    """Cells of any type as text. Whole numbers have no decimals, however they were stored."""
    if pa.types.is_floating(array.type) or pa.types.is_decimal(array.type):
        values = array.cast(pa.float64()).to_numpy(zero_copy_only=False)
        whole = (values == np.floor(values)) & (np.abs(values) < 2**53)
        integers = pa.array(np.where(whole, values, 0).astype(np.int64))
        return pc.if_else(whole, integers.cast(pa.string()), array.cast(pa.string()))
    if pa.types.is_duration(array.type):  # Arrow would give a bare number
        return pa.array([None if t is None else str(t) for t in array.to_pylist()], pa.string())
    if pa.types.is_binary(array.type) or pa.types.is_fixed_size_binary(array.type):
        cells = [cell and cell.decode("utf-8", "backslashreplace") for cell in array.to_pylist()]
        return pa.array(cells, pa.string())
    return array.cast(pa.string())


def trimmed(array: Any) -> Any:
    """Cells as text without the spaces around them, and null where they spell missing."""
    text = pc.utf8_trim(as_text(array), SPACES)
    missing = pc.is_in(pc.ascii_lower(text), pa.array(MISSING))
    return pc.if_else(missing, pa.scalar(None, pa.string()), text)


def has_byte(text: Any, character: str) -> bool:
    """Whether any cell of a text array may hold this character. Far faster than a search by row."""
    _, offsets, data = text.buffers()
    if data is None or not len(text):
        return False
    first, last = np.frombuffer(offsets, np.int32)[[text.offset, text.offset + len(text)]]
    return bool((np.frombuffer(data, np.uint8)[first:last] == ord(character)).any())


class Texts:
    """The distinct cells of a column, so that Python looks at each only once.

    Attributes:
        values: The cells as text. The first is None.
    """

    def __init__(self, arrays: Iterable[Any]) -> None:
        found = [pa.array([None], pa.string())]
        for array in arrays:
            found.append(as_text(distinct(array)[0]))
            if len(found) > 32:
                found = [pc.unique(pa.concat_arrays(found))]
        self._found = pc.unique(pa.concat_arrays(found))
        self.values: list[str | None] = self._found.to_pylist()

    def look_up(self, array: Any, table: np.ndarray | None = None) -> np.ndarray:
        """Each cell's position in `values`, or what `table` holds at that position."""
        cells, rows = distinct(array)
        position = pc.index_in(as_text(cells), self._found).to_numpy()
        return (position if table is None else table[position]).take(rows)
