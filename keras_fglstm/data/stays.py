"""Match stay ids across tables, and join what is known of each stay."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from keras_fglstm.data.files import key
from keras_fglstm.data.numbers import BLANK
from keras_fglstm.data.table import View

TOTALS = ("total", "totals", "sum", "subtotal", "grand total")


def read_id(value: object) -> str | None:
    """An id as text, or None if it is missing. 12.0 is 12."""
    if isinstance(value, int):
        return str(value)
    text = str(value).strip('"\xa0 \t')
    if text.isdecimal():
        return text
    if value is None or text.lower() in (*BLANK, *TOTALS):
        return None
    if re.fullmatch(r"\d([.,]\d+)?[eE]\+\d+", text):
        raise ValueError(
            f"An id must keep all its digits. Received: id={text!r}, as a spreadsheet or a column "
            "of floats shortens it. Export the ids as text."
        )
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


def id_array(ids: Sequence[str]) -> np.ndarray:
    """Integers if that loses nothing, such as a leading zero, and otherwise text."""
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in ids):
        return np.array([int(text) for text in ids], np.int64)
    return np.array(ids, str)


class Stays:
    """The stays that any of some tables name, in order of id.

    007 in one table is 7 in another, unless one table has both.

    Attributes:
        ids: `(stays,)`, spelled as in the first table that has them.
    """

    def __init__(self, views: Iterable[View], column: str) -> None:
        self._column = column
        self._found: dict[View, tuple[Any, list[str | None]]] = {}
        for view in views:
            query = f"SELECT DISTINCT {view[column]} FROM {view.name}"
            raw = view.db.connection.sql(query).to_arrow_table()[0]
            self._found[view] = raw, [read_id(value) for value in raw.to_pylist()]
        tables = [set(filter(None, ids)) for _, ids in self._found.values()]
        self._keep_zeros = any(len({*map(_without_zeros, ids)}) < len(ids) for ids in tables)
        spelled = {self._match(text): text for ids in reversed(tables) for text in ids}
        order = sorted(spelled, key=_natural_order)
        self.ids = id_array([spelled[match] for match in order])
        self._use(order)

    def __len__(self) -> int:
        return len(self.ids)

    def keep(self, mask: np.ndarray) -> None:
        """Forget the stays where the `(stays,)` mask is false."""
        self.ids = id_array([str(text) for text in self.ids[mask].tolist()])
        self._use([match for match, kept in zip(self._position, mask, strict=True) if kept])

    def join(self, view: View) -> str:
        """SQL for the table with a column `stay`: the stay's position, -1 if forgotten, or null."""
        if view not in self._joins:
            raw, ids = self._found[view]
            stay = [text and self._position.get(self._match(text), -1) for text in ids]
            lookup = view.db.put({"id": raw, "stay": stay})
            self._joins[view] = (
                f"{view.name} LEFT JOIN (SELECT id, stay::INT AS stay FROM {lookup}) "
                f"ON {view[self._column]} = id"
            )
        return self._joins[view]

    def values(self, view: View, name: str, sql: str) -> list[Any]:
        """Each stay's one value of the column `name`, read by `sql`. None where it has none."""
        rows = view.db.rows(
            f"SELECT stay, min(value), max(value) FROM (SELECT stay, {sql} AS value "
            f"FROM {self.join(view)}) WHERE stay >= 0 GROUP BY stay ORDER BY stay"
        )
        values = [None] * len(self)
        for stay, low, high in rows:
            if low != high and key(low) != key(high):
                raise ValueError(
                    f"Column {name!r} of {view.where} must have one value for each stay. "
                    f"Received: {low!r} and {high!r} for stay {self.ids[stay].item()!r}. "
                    "Reduce the table to one row a stay."
                )
            values[stay] = low
        return values

    def _match(self, text: str) -> str:
        return text if self._keep_zeros else _without_zeros(text)

    def _use(self, order: list[str]) -> None:
        self._position = {match: i for i, match in enumerate(order)}
        self._joins: dict[View, str] = {}


def usual_spellings(counts: Iterable[tuple[str, int]]) -> dict[str, str]:
    """The most frequent spelling of each name, by `key`, in order of name."""
    totals: Counter[str] = Counter()
    for text, count in counts:
        totals[" ".join(text.split()).strip('"\0')] += count
    rising = sorted(sorted(totals, reverse=True), key=totals.__getitem__)
    spellings = {key(text): text for text in rising}
    return dict(sorted(spellings.items(), key=lambda item: _natural_order(item[1])))


def _without_zeros(text: str) -> str:
    return (text.lstrip("0") or "0") if text.isdecimal() else text


def _natural_order(text: str) -> tuple[int, int, str]:
    return (0, int(text), text) if text.isdecimal() else (1, 0, text)
