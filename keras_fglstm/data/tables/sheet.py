"""A table that has been read, and whose whole columns can be inspected before they are parsed."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from keras_fglstm.data.tables import cells
from keras_fglstm.data.tables.header import Selection
from keras_fglstm.data.tables.names import key
from keras_fglstm.data.tables.scratch import Scratch, Stored, drained
from keras_fglstm.data.tables.sources import Source
from keras_fglstm.data.tables.table import Table


class Report:
    """What a load has to tell: counts of what it `dropped`, and `notes` on the rest."""

    def __init__(self) -> None:
        self.dropped: Counter[str] = Counter()
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def lose(self, reason: str, count: int) -> None:
        """Count and announce a loss that suggests the table is not as its owner thinks."""
        if count:
            self.dropped[reason] += count
            self.warnings.append(f"Left out {count:,} {reason}.")


class Chunk:
    """Some rows. `chunk[name]` is an Arrow array, all null if these rows' file lacks the column."""

    def __init__(self, stored: Stored, names: Collection[str]) -> None:
        self.rows, self.spellings = stored.rows, stored.spellings
        self._columns = stored.read(
            {self.spellings[key(n)] for n in names if key(n) in self.spellings}
        )

    def __getitem__(self, name: str) -> Any:
        spelled = self.spellings.get(key(name))
        return pa.nulls(self.rows, pa.string()) if spelled is None else self._columns[spelled]


class Column(NamedTuple):
    """What one batch of a column was, before it was stored."""

    name: str
    kind: Any
    has_comma: bool


class Sheet:
    """An opened `Table`. Its columns answer to their names in any letter case.

    Args:
        scratch: Where to keep the rows.
        table: A `Table`, or its source.
        purpose: The argument that the table was given as, such as "labels".
        required: Columns that must be there.
        wanted: Given a file's columns, the others to read.
        repeats: Whether a column has few distinct cells, as ids and names do.

    Attributes:
        names: The columns that were read.
        header: All columns, read or not.
        roles: What each column was taken for, by `key`.
        used: The options that had an effect.
        commas: The `key` of each text column that has a comma.
        shapes: The spellings of numbers found so far, by `key` of their column.
        time_units: The unit of each column of plain numbers that was read as times.
    """

    def __init__(
        self,
        scratch: Scratch,
        table: Any,
        purpose: str,
        required: Collection[str],
        wanted: Callable[[list[str]], Iterable[str]] = lambda names: (),
        repeats: Callable[[str], bool] = lambda name: False,
    ) -> None:
        self.scratch, self.purpose, self._repeats = scratch, purpose, repeats
        self.options = table if isinstance(table, Table) else Table(table)
        selection = Selection(required, wanted, self.options.rename)
        source = Source(self.options, purpose, selection, scratch.folder)
        self.where = source.where
        self._stored: list[Stored] = []
        self._columns: dict[str, list[Column]] = {}
        for stored, columns in scratch.map(self._store, source.parts()):
            self._stored.append(stored)
            for column in columns:
                self._columns.setdefault(key(column.name), []).append(column)
        self.header, self.renamed = list(selection.seen.values()), selection.renamed
        self.names = [name for name in self.header if name in self]
        self.separators, self.partitions = source.separators, source.partitions
        self.used = source.used
        self.rows, self._batches = sum(stored.rows for stored in self._stored), len(self._stored)
        self.commas = {k for k, parts in self._columns.items() if any(c.has_comma for c in parts)}
        self.roles = {key(name): "ignored" for name in self.options.ignore}
        self.shapes: dict[str, dict[str, str]] = {}
        self.time_units: dict[str, str] = {}

    def __contains__(self, name: str) -> bool:
        return key(name) in self._columns

    @property
    def title(self) -> str:
        """The table in a report, which is saved, and so names no folder."""
        source = self.options.source
        named = isinstance(source, str | Path)
        return f"{self.purpose} ({Path(source).name})" if named else self.purpose

    def assign(self, role: str, *names: str) -> None:
        """Give columns a role, unless they have one."""
        for name in names:
            if self.roles.get(key(name), "ignored") == "ignored":
                self.roles[key(name)] = role

    def free(self) -> list[str]:
        """The columns that were read and have no role yet."""
        return [name for name in self.names if key(name) not in self.roles]

    def candidates(self) -> list[str]:
        """The free columns that may be inputs. Others were read only to check them."""
        return [name for name in self.free() if self.options.takes(name)]

    def spellings(self, name: str) -> list[str]:
        """How the table's files spell a column's name."""
        return list(dict.fromkeys(column.name for column in self._columns[key(name)]))

    def types(self, name: str) -> set[Any]:
        """The Arrow types that a column had in the source."""
        return {column.kind for column in self._columns[key(name)]}

    def is_whole(self, name: str) -> bool:
        """Whether each of the table's files has this column."""
        return len(self._columns.get(key(name), ())) == self._batches

    def chunks(self, *names: str) -> Iterator[Chunk]:
        return (Chunk(stored, names) for stored in self._stored)

    def column(self, name: str) -> Iterator[Any]:
        return (chunk[name] for chunk in self.chunks(name))

    def map[Result](self, function: Callable[[Chunk], Result], *names: str) -> Iterator[Result]:
        """`function` of each chunk of these columns, on several threads."""
        return self.scratch.map(lambda stored: function(Chunk(stored, names)), self._stored)

    def notes(self) -> list[str]:
        """What was done to the names of columns, and what only some of the files have."""
        notes = [
            f"Renamed {old!r} to {new!r} in {self.title}." for old, new in self.renamed.items()
        ]
        if partial := [name for name in self.names if not self.is_whole(name)]:
            notes.append(f"Columns that only some files of {self.title} have: {partial}.")
        return notes

    def drain[Result](self, function: Callable[[Chunk], Result], *names: str) -> Iterator[Result]:
        """`map` for the last time, which lets go of each chunk as it is done."""
        return self.scratch.map(
            lambda stored: function(Chunk(stored, names)), drained(self._stored)
        )

    def _store(self, part: Callable[[], Any]) -> tuple[Stored, list[Column]]:
        batch, arrays, columns = part(), {}, []
        for name, original in zip(batch.schema.names, batch.columns, strict=True):
            array = cells.plain_type(original)
            if isinstance(array.type, pa.BaseExtensionType):
                array = array.storage
            if pa.types.is_nested(array.type):
                raise ValueError(
                    f"A cell must hold one value. Received: {array.type} in column {name!r} of "
                    f"{self.where}. Leave it out with Table(source, ignore=[{name!r}])."
                )
            comma = pa.types.is_string(array.type) and cells.has_byte(array, ",")
            arrays[name] = cells.encode(array) if self._repeats(name) else array
            columns.append(Column(name, original.type, comma))
        return Stored(self.scratch, pa.record_batch(arrays)), columns
