"""A user's table, from files or a data frame, as a view in the database."""

import glob
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from keras_fglstm.data.database import Database, identifier, literal
from keras_fglstm.data.files import CsvFile, check_columns, expand, key, magic

HELD_BYTES = 2**29  # a larger CSV file moves into the database, which can spill to disk
SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}


@dataclass(frozen=True)
class Table:
    """A table with options for reading it. Use one wherever `load_events` takes a table.

    Args:
        source: A path, a glob, a folder, a list of paths, or a pandas, Polars or Arrow table.
        columns: The features or static variables to take. By default all columns are.
        categorical: Static columns of numbers that are codes, not amounts.
        time_unit: "seconds", "minutes", "hours" or "days", for times that are plain numbers.
            The default is hours.
        date_format: A `strptime` format such as "%d/%m/%Y %H:%M", for ambiguous dates.
        decimal: "." or ",", for ambiguous numbers such as 1,234.
        encoding: The encoding of CSV files.
    """

    source: Any
    _: KW_ONLY
    columns: Collection[str] | None = None
    categorical: Collection[str] = ()
    time_unit: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        for name, allowed in (("time_unit", list(SECONDS)), ("decimal", [".", ","])):
            if (value := getattr(self, name)) not in (None, *allowed):
                raise ValueError(f"{name} must be one of {allowed}. Received: {name}={value!r}.")
        for name in ("columns", "categorical"):
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, [value])


class View:
    """An opened `Table`. `view[name]` is a column as SQL, whatever the letter case of `name`.

    Args:
        db: Where to open it.
        table: A `Table`, or its source.
        required: Columns that must be there.
        optional: Columns to take too if they are there.
        rest: Whether to take the other columns, or those of `Table.columns`.
        text: The columns of a CSV file that must stay text, such as ids. None means all.

    Attributes:
        name: The view's name in SQL.
        names: The columns taken, as the table spells them.
        separators: Those of its CSV files.
        shapes: The spellings of numbers found so far, by column.
    """

    def __init__(
        self,
        db: Database,
        table: Any,
        required: Collection[str],
        optional: Collection[str] = (),
        rest: bool = True,
        text: Collection[str] | None = None,
    ) -> None:
        self.db, self.name = db, db.new_name()
        self.options = table if isinstance(table, Table) else Table(table)
        self.separators: set[str] = set()
        self.shapes: dict[str, dict[str, str]] = {}
        source, columns = self.options.source, self.options.columns
        self._required = [*required, *(columns or ()), *self.options.categorical]
        self._wanted = None if rest and columns is None else {*map(key, optional)}
        if isinstance(source, str | os.PathLike | list | tuple):
            patterns = source if isinstance(source, list | tuple) else [source]
            paths = list(dict.fromkeys(path for pattern in patterns for path in expand(pattern)))
            self.where = ", ".join(repr(str(pattern)) for pattern in patterns[:3])
            parquet = {magic(path).startswith(b"PAR1") for path in paths}
            if len(parquet) != 1:
                raise ValueError(
                    f"The files must be all CSV or all Parquet. Received: source={self.where}."
                )
            self._open_parquet(paths) if parquet.pop() else self._open_csv(paths, text)
        else:
            self.where = f"the {type(source).__name__}"
            self._open_frame(source)
        self._types = {row[0]: row[1] for row in db.rows(f"DESCRIBE {self.name}")}
        self._columns = {key(name): f"c{i}" for i, name in enumerate(self.names)}

    def __contains__(self, name: str) -> bool:
        return key(name) in self._columns

    def __getitem__(self, name: str) -> str:
        return self._columns[key(name)]

    def type(self, name: str) -> str:
        """A column's SQL type."""
        return self._types[self[name]]

    def others(self, *taken: str | None) -> list[str]:
        """The columns that have none of these names."""
        keys = {key(name) for name in taken if name}
        return [name for name in self.names if key(name) not in keys]

    def _choose(self, names: Collection[str]) -> None:
        check_columns(names, self._required, self.where)
        wanted = None if self._wanted is None else self._wanted | {*map(key, self._required)}
        # Nameless columns are row numbers, or the end of a row with a trailing separator.
        named = [n for n in names if key(n) and not n.startswith(("Unnamed: ", "__index_level_"))]
        self.names = [name for name in named if wanted is None or key(name) in wanted]
        if len({*map(key, self.names)}) < len(self.names):
            raise ValueError(
                f"Each column needs its own name. Received: columns={self.names} in {self.where}."
            )

    def _open_csv(self, paths: list[Path], text: Collection[str] | None) -> None:
        files = [CsvFile(p, self._required, self.db.scratch, self.options.encoding) for p in paths]
        spellings: dict[str, str] = {}
        for name in (name for file in files for name in file.names):
            spellings.setdefault(key(name), name)
        self._choose(spellings.values())
        self.separators = {file.separator for file in files}
        if any("\ufffd" in name for name in self.names):
            raise files[0].encoding_error()
        # Reading numbers as numbers is the fast way. A single other cell makes it fail.
        if text is not None and not (self.options.decimal or self.options.date_format):
            numeric = set.intersection(*(file.numeric_columns() for file in files))
            if numeric := numeric - {*map(key, text)}:
                with suppress(ValueError):
                    return self._read_csv(files, numeric)
                self.db.execute(f"DROP TABLE IF EXISTS {self.name}")
        return self._read_csv(files, set())

    def _read_csv(self, files: list[CsvFile], numeric: set[str]) -> None:
        import pyarrow as pa

        types = {name: "float64" if key(name) in numeric else "string" for name in self.names}
        names, held, spilled = [f"c{i}" for i in range(len(types))], [], False
        for batch in (batch for file in files for batch in file.batches(types)):
            held.append(batch.rename_columns(names))
            if spilled or sum(table.nbytes for table in held) > HELD_BYTES:
                self.db.connection.register("loading", pa.concat_tables(held))
                self.db.append(self.name, "FROM loading")
                held, spilled = [], True
        if not spilled:
            self.db.connection.register(self.name, pa.concat_tables(held))

    def _open_parquet(self, paths: list[Path]) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        files: dict[Any, list[str]] = {}
        for path in paths:
            try:
                schema = pq.read_schema(path).remove_metadata()
            except (pa.ArrowInvalid, OSError) as error:
                raise ValueError(
                    f"The Parquet file is cut off or damaged. Received: source={str(path)!r}."
                ) from error
            check_columns(schema.names, self._required, repr(str(path)))
            files.setdefault(schema, []).append(literal(glob.escape(str(path))))
        first, *later = files
        known = {*map(key, first.names)}
        extra = {key(n): n for schema in later for n in schema.names if key(n) not in known}
        self._choose([*first.names, *extra.values()])
        position = {key(name): i for i, name in enumerate(self.names)}
        selects = []
        for schema, literals in files.items():
            columns = []
            for field in (field for field in schema if key(field.name) in position):
                column = identifier(field.name)
                # Parquet has no durations: only the Arrow schema in the file knows the unit.
                if pa.types.is_duration(field.type):
                    micro = {"s": "* 1000000", "ms": "* 1000", "us": "", "ns": "// 1000"}
                    column = f"to_microseconds({column} {micro[field.type.unit]})"
                columns.append(f"{column} AS c{position[key(field.name)]}")
            scan = f"read_parquet([{', '.join(literals)}], hive_partitioning = false)"
            selects.append(f"SELECT {', '.join(columns)} FROM {scan}")
        self.db.execute(f"CREATE VIEW {self.name} AS {' UNION ALL BY NAME '.join(selects)}")

    def _open_frame(self, frame: Any) -> None:
        import pyarrow as pa

        if hasattr(frame, "collect"):  # a lazy Polars frame
            frame = frame.collect()
        if hasattr(frame, "reset_index"):  # pandas, whose object columns may mix numbers and text
            index = [name for name in frame.index.names if name and name not in frame.columns]
            frame = frame.reset_index(index) if index else frame
            mixed = {name: "string" for name, kind in frame.dtypes.items() if kind == "object"}
            frame = pa.Table.from_pandas(frame.astype(mixed), preserve_index=False)
        if not (isinstance(frame, Mapping) or hasattr(frame, "__arrow_c_stream__")):
            raise TypeError(
                "A table must be a path, a glob, or a pandas, Polars or Arrow table. "
                f"Received: {type(frame).__name__}."
            )
        table = pa.table(frame)
        self._choose(table.column_names)
        columns = {f"c{i}": table[name] for i, name in enumerate(self.names)}
        for name, column in columns.items():
            if pa.types.is_null(column.type):
                columns[name] = column.cast(pa.string())
        self.db.put(columns, self.name)
