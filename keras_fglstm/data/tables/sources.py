"""Read each kind of source as Arrow batches of the chosen columns. Text stays text."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from keras_fglstm.data.tables import delimited, files, frames
from keras_fglstm.data.tables.delimited import CsvFile
from keras_fglstm.data.tables.header import Selection
from keras_fglstm.data.tables.names import key
from keras_fglstm.data.tables.table import Table
from keras_fglstm.data.tables.workbooks import read_sheet

BATCH_CELLS = 2**20
Added = Mapping[str, str | None]


class Source:
    """Reads one `Table`.

    Attributes:
        where: The table, in words.
        separators: Those of its CSV files.
        partitions: The columns that come from the names of folders.
        used: The options that had an effect.
    """

    def __init__(self, table: Table, purpose: str, selection: Selection, scratch: Path) -> None:
        self._table, self._selection, self._scratch = table, selection, scratch
        self._purpose = purpose
        several = isinstance(table.source, list | tuple)
        self._items = list(table.source) if several else [table.source]
        self._paths = all(isinstance(item, str | os.PathLike) for item in self._items)
        self.separators: set[str] = set()
        self.partitions: set[str] = set()
        self.used = {"filename"} if several or self._paths else set()
        self.where = f"the {type(table.source).__name__} given as {purpose}"
        if not self._items:
            raise ValueError("A table needs a file or a frame. Received: an empty list.")
        if self._paths:
            self.where = repr(str(self._items[0])) + " and others" * (len(self._items) > 1)

    def parts(self) -> Iterator[Callable[[], Any]]:
        """Yield functions that each give a batch, so that other threads can do that work."""
        if self._paths:
            yield from self._files()
            return
        names = [self._table.filename] if self._table.filename else []
        tables = (self._frame(f, dict.fromkeys(names, str(i))) for i, f in enumerate(self._items))
        yield from _regrouped(tables)

    def _files(self) -> Iterator[Callable[[], Any]]:
        found = [file for item in self._items for file in files.expand(item, self._purpose)]
        if len(self._items) > 1:
            found = list({os.path.realpath(file.path): file for file in found}.values())
        added = [self._added(file) for file in found]
        self._check_stems(found, added)
        start = files.first_bytes(found[0].path, 4)
        if not (start == files.PARQUET or found[0].path.lower().endswith(files.WORKBOOKS)):
            yield from self._delimited(found, added)
            return
        read = self._parquet if start == files.PARQUET else self._workbook
        pairs = zip(found, added, strict=True)
        yield from _regrouped(rows for file, more in pairs for rows in read(file.path, more))

    def _added(self, file: files.File) -> Added:
        self.partitions |= {*file.partitions}
        return file.partitions | ({self._table.filename: file.stem} if self._table.filename else {})

    def _check_stems(self, found: list[files.File], added: list[Added]) -> None:
        first: dict[str | None, str] = {}
        name = self._table.filename or ""
        for (path, _), more in zip(found, added, strict=True) if name else ():
            if first.setdefault(more[name], path) != path:
                raise ValueError(
                    f"With filename=, each file needs its own name. Received: {path!r} and "
                    f"{first[more[name]]!r}. If they are of one stay, give each folder its Table."
                )

    def _choose(self, cells: Sequence[str], added: Added, where: str) -> tuple[dict, dict]:
        """The names to give the chosen columns by position, and the added ones by their own."""
        own = {*map(key, cells)} if added.keys() & self.partitions else set()
        extra = [name for name in added if not (name in self.partitions and key(name) in own)]
        chosen = self._selection.choose(cells, extra, where)
        columns = {i: name for i, name in chosen.items() if i < len(cells)}
        return columns, {extra[i - len(cells)]: n for i, n in chosen.items() if i >= len(cells)}

    def _delimited(self, found: list[files.File], added: list[Added]) -> Iterator[Callable]:
        self.used.add("encoding")
        encoding, header = self._table.encoding, None
        bundles: dict[tuple, _Bundle] = {}
        for (path, _), more in zip(found, added, strict=True):
            head = files.first_bytes(path, delimited.HEAD_BYTES)
            if head.startswith(files.PARQUET) or path.lower().endswith(files.WORKBOOKS):
                raise ValueError(
                    "A table's files must be all CSV, all Parquet or all Excel. Received: "
                    f"{path!r} beside {found[0].path!r}. Choose them with a glob such as '*.csv'."
                )
            file = CsvFile(path, head, self._selection, self._scratch, encoding, more, header)
            header = file.header
            kind = (header.cells, header.separator, *more)
            if kind not in bundles:
                self.separators.add(header.separator)
                bundles[kind] = _Bundle(*self._choose(header.cells, more, repr(path)))
                if any("\ufffd" in name for name in bundles[kind].columns.values()):
                    raise files.encoding_error(path, encoding)
            bundle = bundles[kind]
            if file.body is None:
                for rows in file.batches(dict.fromkeys(bundle.columns, pa.string())):
                    yield partial(bundle.named, rows, [more], np.zeros(len(rows), np.int32))
            elif bundle.add(file, more) > delimited.BLOCK_BYTES // 2:
                yield bundle.read
                bundles[kind] = _Bundle(bundle.columns, bundle.extra)
        yield from (bundle.read for bundle in bundles.values() if bundle.files)

    def _parquet(self, path: str, added: Added) -> Iterator[Any]:
        import pyarrow.parquet as pq

        try:
            with pq.ParquetFile(path, pre_buffer=False) as file:
                cells = file.schema_arrow.names
                indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
                if any(isinstance(index, dict) and index["name"] for index in indexes):
                    # pandas saves an index of consecutive ids as a range, and not as a column.
                    yield self._frame(file.read().to_pandas(), added)
                    return
                columns, extra = self._choose(cells, added, repr(path))
                names = [cells[i] for i in columns]
                batches = file.iter_batches(max(2**14, BATCH_CELLS // len(names)), columns=names)
                for rows in (
                    batches if file.metadata.num_rows else [file.schema_arrow.empty_table()]
                ):
                    yield _with_added({n: rows[cells[i]] for i, n in columns.items()}, extra, added)
        except (pa.ArrowInvalid, OSError) as error:
            raise ValueError(
                f"The file is cut off or damaged, or is not Parquet like the table's others "
                f"({error}). Received: source={path!r}."
            ) from error

    def _workbook(self, path: str, added: Added) -> Iterator[Any]:
        self.used.add("sheet")
        cells, rows = read_sheet(path, self._table.sheet, self._selection, added)
        columns, extra = self._choose(cells, added, repr(path))
        mark = self._table.decimal
        text = {name: frames.as_text([row[i] for row in rows], mark) for i, name in columns.items()}
        yield _with_added(text, extra, added)

    def _frame(self, frame: Any, added: Added) -> Any:
        pairs = frames.columns_of(frame, self._table.columns, self.where)
        columns, extra = self._choose([str(name) for name, _ in pairs], added, self.where)
        mark = self._table.decimal
        arrays = {name: frames.as_arrow(name, pairs[i][1], mark) for i, name in columns.items()}
        if len({*map(len, arrays.values())}) > 1:
            lengths = {name: len(array) for name, array in arrays.items()}
            raise ValueError(f"A table's columns must be of one length. Received: {lengths}.")
        return _with_added(arrays, extra, added)


class _Bundle:
    """Small CSV files with one header, and the names of the columns to take from them."""

    def __init__(self, columns: dict[int, str], extra: dict[str, str]) -> None:
        self.columns, self.extra = columns, extra
        self.files: list[CsvFile] = []
        self._added: list[Added] = []
        self._size = 0

    def add(self, file: CsvFile, added: Added) -> int:
        """Returns the bytes held so far."""
        self.files.append(file)
        self._added.append(added)
        self._size += len(file.body or b"")
        return self._size

    def read(self) -> Any:
        rows, file = delimited.read_together(self.files, self.columns)
        return self.named(rows, self._added, file)

    def named(self, rows: Any, added: list[Added], file: np.ndarray) -> Any:
        columns = {name: rows[str(i)] for i, name in self.columns.items()}
        for own, name in self.extra.items():
            columns[name] = pa.array([more[own] for more in added], pa.string()).take(file)
        return pa.record_batch(columns)


def _with_added(columns: dict[str, Any], extra: dict[str, str], added: Added) -> Any:
    rows = len(next(iter(columns.values()), ()))
    if extra and not rows:  # one empty row, so that the stay is still known
        columns, rows = {name: pa.nulls(1, array.type) for name, array in columns.items()}, 1
    more = {
        name: pa.repeat(pa.scalar(added[own], pa.string()), rows) for own, name in extra.items()
    }
    return pa.table(columns | more)


def _regrouped(tables: Iterator[Any]) -> Iterator[Callable[[], Any]]:
    """Batches of a useful size: small tables of one schema are joined, and large ones are cut."""
    waiting: dict[Any, list[Any]] = {}
    rows: dict[Any, int] = {}

    def cut(schema: Any, size: int) -> Iterator[Callable[[], Any]]:
        whole = pa.concat_tables(waiting.pop(schema))
        for start in range(0, max(1, rows.pop(schema)), size):
            yield partial(_one_batch, whole.slice(start, size))

    for table in tables:
        schema, size = table.schema, max(2**14, BATCH_CELLS // table.num_columns)
        waiting.setdefault(schema, []).append(table)
        rows[schema] = rows.get(schema, 0) + len(table)
        if 2 * rows[schema] >= size:
            yield from cut(schema, size)
    for schema in list(waiting):
        yield from cut(schema, max(1, rows[schema]))


def _one_batch(table: Any) -> Any:
    return pa.record_batch([column.combine_chunks() for column in table.columns], table.schema)
