"""Name an argument of the wrong type, before it fails somewhere deep."""

from collections.abc import Iterable, Mapping
from typing import Any


class DefaultName(str):
    """A default column name. The same name from the caller leaves less doubt."""


STAY = DefaultName("id")


def check_type(name: str, value: Any, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind) or (isinstance(value, bool) and isinstance(1, kind)):
        raise TypeError(f"{name} must be {wanted}. Received: {name}={value!r:.80}.")


def list_of_names(name: str, value: Any) -> list[str]:
    """One name or several, as a list of text. Whole numbers, such as item ids, are names too."""
    if isinstance(value, str):
        return [value]
    items = [*value] if isinstance(value, Iterable) and not isinstance(value, Mapping) else [None]
    if not all(isinstance(item, str) or hasattr(item, "__index__") for item in items):
        raise TypeError(f"{name} must be a list of names. Received: {name}={value!r:.80}.")
    return [str(item) for item in items]


def time_columns(name: str, value: Any) -> tuple[str, ...]:
    """One column of times, or a column of dates and one of times of day."""
    columns = tuple(value) if isinstance(value, list | tuple) else (value,)
    if len(columns) not in (1, 2) or not all(isinstance(column, str) for column in columns):
        raise TypeError(
            f"{name} must be a column's name, or a pair of names for the date and the time of day. "
            f"Received: {name}={value!r:.80}."
        )
    return columns
