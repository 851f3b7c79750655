"""What a database's module needs to describe its tables and write its SQL."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

ID, NUMBER, TEXT, TIME = "int32", "float32", "string", "timestamp[us]"  # Arrow's names


class Schema(NamedTuple):
    """The columns to read from a published table.

    Attributes:
        columns: Each one's type, by its name in any letter case.
        optional: Those that are null if the file lacks them.
    """

    columns: Mapping[str, str]
    optional: Collection[str] = ()


def literal(text: str) -> str:
    """Text as SQL."""
    return "'" + text.replace("'", "''") + "'"
