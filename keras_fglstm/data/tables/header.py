"""Find a table's header, and choose the columns to read."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from keras_fglstm.data.tables.names import key, tidy

MAX_TITLE_ROWS = 99


class Selection:
    """The columns that a reader needs and wants, whichever file of a table it is reading.

    Args:
        required: Columns that each file must have.
        wanted: Given a file's columns, those to read beside the required ones.
        rename: New names by old.

    Attributes:
        seen: Every column of the files so far, read or not, by `key`.
        renamed: The new name of each column that `rename` has met.
    """

    def __init__(
        self,
        required: Collection[str],
        wanted: Callable[[list[str]], Iterable[str]],
        rename: Mapping[str, str] | None = None,
    ) -> None:
        self.required, self._wanted, self._rename = list(required), wanted, rename or {}
        self.seen: dict[str, str] = {}
        self.renamed: dict[str, str] = {}
        self._chosen: dict[tuple, dict[int, str]] = {}

    def lacks(self, cells: Sequence[str], added: Collection[str] = ()) -> list[str]:
        """The required columns that are neither in this row nor added to it from the path."""
        names = {*map(key, self._names([*cells, *added], {}))}
        return [name for name in self.required if key(name) not in names]

    def find(self, rows: Iterable[Sequence[str]], added: Collection[str] = ()) -> int:
        """The position of the first row with all required columns, or else of the likeliest."""
        best, position = (-len(self.required) - 1, 0), 0
        for number, cells in enumerate(rows):
            score = (-len(self.lacks(cells, added)), len(cells))
            if score > best:
                best, position = score, number
            if score[0] == 0 and sum(map(bool, cells)) > 1:
                return number
        return position

    def choose(self, cells: Sequence[str], added: Collection[str], where: str) -> dict[int, str]:
        """The names of the columns to read, by position in `cells` followed by `added`."""
        header = (*cells, *added)
        if header in self._chosen:
            return self._chosen[header]
        names = self._names(header, self.renamed)
        # Nameless columns are row numbers, or the end of a row with a trailing separator.
        named = [n for n in names if key(n) and not n.startswith(("Unnamed: ", "__index_level_"))]
        if absent := self.lacks(cells, added):
            raise ValueError(
                f"The table needs the columns {absent}. Received: columns={named[:50]} in {where}. "
                "Name the columns as the table does, or use Table(source, rename={old: new}). If "
                "each file or frame is one stay, Table(source, filename=...) adds the ids."
            )
        wanted = {*map(key, [*self.required, *self._wanted(named)])}
        chosen = {i: name for i, name in enumerate(names) if key(name) in wanted}
        keys = [*map(key, chosen.values())]
        if twice := [name for name in chosen.values() if keys.count(key(name)) > 1]:
            raise ValueError(
                f"Each column needs its own name, whatever the letter case. Received: {twice} in "
                f"{where}. Tell them apart with Table(source, rename={{old: new}})."
            )
        self.seen |= {key(name): name for name in named if key(name) not in self.seen}
        self._chosen[header] = chosen
        return chosen

    def _names(self, cells: Sequence[str], renamed: dict[str, str]) -> list[str]:
        names = [tidy(cell) for cell in cells]
        exact = {*names}
        loose = {key(old): old for old in self._rename if old not in exact}
        for i, name in enumerate(names):
            if (old := name if name in self._rename else loose.get(key(name))) is not None:
                names[i] = renamed[old] = self._rename[old]
        return names
