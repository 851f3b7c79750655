"""Match stay ids across tables, and join what is known of each stay."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa

from keras_fglstm.data.tables.cells import Texts
from keras_fglstm.data.tables.names import BLANK, natural_order
from keras_fglstm.data.tables.sheet import Chunk, Sheet

NO_ID, LEFT_OUT = -2, -1
NOT_IDS = {*BLANK, "none", "total", "totals", "sum", "subtotal", "grand total"}
IGNORE = "leave the column out with Table(source, ignore=[...])"
WHOLE = re.compile(r"(-?[0-9]+)([.,]00?)?")  # 12.0 is how a column with gaps is often saved


def read_ids(sheet: Sheet, name: str) -> tuple[Texts, list[str | None]]:
    """A column's distinct cells, and the id that each holds, or None."""
    texts = Texts(sheet.column(name))
    ids: list[str | None] = []
    single = pa.float32() in sheet.types(name)
    for cell in texts.values:
        text = (cell or "").strip('"\xa0 \t')
        if text.isdigit() and not single:
            ids.append(text)
            continue
        if re.fullmatch(r"\d([.,]\d+)?[eE]\+\d+", text) or (
            single and abs(float(text or 0)) >= 2**24
        ):
            raise ValueError(
                f"An id must keep all its digits. Received: {text!r} in column {name!r} of "
                f"{sheet.where}, as a spreadsheet or a float shortens it. Export the ids as text."
            )
        ids.append(None if text.lower() in NOT_IDS else text)
    return texts, ids


def loosely(text: str) -> str:
    """The same for 7, 007 and 7.0."""
    whole = WHOLE.fullmatch(text)
    return (whole[1].lstrip("0") or "0") if whole else text


def id_array(ids: Sequence[str]) -> np.ndarray:
    """Integers if that loses nothing, such as a leading zero, and otherwise text."""
    whole = [match[1] for text in ids if (match := WHOLE.fullmatch(text))]
    if len({*whole}) == len({*ids}) and all(len(t) < 19 and str(int(t)) == t for t in whole):
        return np.array([int(text) for text in whole], np.int64)
    return np.array(ids, str)


class Stays:
    """The stays that any of some tables name, in order of id.

    007 or 7.0 in one table is 7 in another, unless one table has two such spellings.

    Attributes:
        ids: `(stays,)`, spelled as in the first table that has them.
    """

    def __init__(self, sheets: Iterable[Sheet], column: str, what: str = "stay") -> None:
        self.column, self._what = column, what
        found = {sheet: read_ids(sheet, column) for sheet in dict.fromkeys(sheets)}
        tables = [{text: loosely(text) for text in ids if text} for _, ids in found.values()]
        if any(len({*table.values()}) < len(table) for table in tables):
            tables = [{text: text for text in table} for table in tables]
        spelled = {match: text for table in reversed(tables) for text, match in table.items()}
        position = {match: i for i, match in enumerate(sorted(spelled, key=natural_order))}
        self.ids = id_array([spelled[match] for match in position])
        self._lookups = {
            sheet: (texts, np.array([position[table[t]] if t else NO_ID for t in ids], np.int32))
            for (sheet, (texts, ids)), table in zip(found.items(), tables, strict=True)
        }

    def __len__(self) -> int:
        return len(self.ids)

    def keep(self, mask: np.ndarray) -> None:
        """Forget the stays where the `(stays,)` mask is false."""
        self.ids = id_array([str(text) for text in self.ids[mask].tolist()])
        # The last two entries answer to the positions NO_ID and LEFT_OUT.
        new = np.append(np.where(mask, np.cumsum(mask) - 1, LEFT_OUT), [NO_ID, LEFT_OUT])
        for _, positions in self._lookups.values():
            positions[:] = new[positions]

    def named_in(self, sheet: Sheet) -> np.ndarray:
        """`(stays,)`: whether the table has a row for each."""
        return np.isin(np.arange(len(self)), self._lookups[sheet][1])

    def positions(self, sheet: Sheet, chunk: Chunk) -> np.ndarray:
        """The position of each row's stay, or NO_ID or LEFT_OUT."""
        texts, positions = self._lookups[sheet]
        return texts.look_up(chunk[self.column], positions)

    def values(
        self,
        sheet: Sheet,
        columns: Sequence[str],
        read: Callable[[Chunk], np.ndarray],
        show: Callable[[float], object] = float,
        otherwise: str = IGNORE,
    ) -> np.ndarray:
        """`(stays,)`: each stay's one value, NaN if it has none.

        The error for a stay with two puts them in words with `show`, and ends with `otherwise`.
        """

        def known(chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
            stay, value = self.positions(sheet, chunk), read(chunk)
            rows = (stay >= 0) & ~np.isnan(value)
            return stay[rows], value[rows]

        low, high = np.full(len(self), np.inf), np.full(len(self), -np.inf)
        for stay, value in sheet.map(known, self.column, *columns):
            np.minimum.at(low, stay, value)
            np.maximum.at(high, stay, value)
        if (low < high).any():
            at = (low < high).argmax()
            raise ValueError(
                f"Column {columns[0]!r} of {sheet.where} must have one value for each "
                f"{self._what}. Received: {show(low[at])!r} and {show(high[at])!r} for "
                f"{self._what} {self.ids[at].item()!r}. Reduce the table to one value each, or "
                f"{otherwise}."
            )
        return np.where(low == high, low, np.nan)

    def texts(
        self,
        sheet: Sheet,
        name: str,
        texts: Texts,
        meanings: Sequence[str | None],
        otherwise: str = IGNORE,
    ) -> list[str | None]:
        """Each stay's one value of a column whose distinct `texts` have these `meanings`."""
        found = list(dict.fromkeys(filter(None, meanings)))
        number = {meaning: float(i) for i, meaning in enumerate(found)}
        table = np.array([number.get(meaning or "", np.nan) for meaning in meanings])
        codes = self.values(
            sheet,
            [name],
            lambda chunk: texts.look_up(chunk[name], table),
            lambda i: found[int(i)],
            otherwise,
        )
        return [None if code != code else found[int(code)] for code in codes.tolist()]
