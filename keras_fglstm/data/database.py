"""A private DuckDB connection that tables are read into and queried through."""

from collections.abc import Collection, Iterator, Mapping
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np

from keras_fglstm._extras import needs
from keras_fglstm.data.files import BATCH_ROWS, CsvFile


def identifier(name: str) -> str:
    """A column's name as SQL."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """Text as SQL."""
    return "'" + text.replace("'", "''") + "'"


class Database:
    """An in-memory database for one `with` block. It spills to a folder that it then deletes.

    `types` maps column names, in any letter case, to Arrow type names: "int32", "float64",
    "string", "timestamp[us]". Columns named in `optional` are null if the file lacks them.
    """

    def __init__(self) -> None:
        with needs("tables"):
            import duckdb
            import pyarrow  # noqa: F401
            import tqdm  # noqa: F401

        self._folder = TemporaryDirectory(prefix="keras-fglstm-")
        self.scratch = Path(self._folder.name)
        self.connection = duckdb.connect(
            config={
                "memory_limit": "1GB",
                "temp_directory": str(self.scratch / "spill"),
                "preserve_insertion_order": False,
                "autoinstall_known_extensions": False,
                "python_enable_replacements": False,
            }
        )
        self.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        self._names = (f"table_{i}" for i in count())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        import pyarrow as pa

        self.connection.close()
        self._folder.cleanup()
        pa.default_memory_pool().release_unused()  # makes room for the tensor

    def new_name(self) -> str:
        """A table name that is not in use."""
        return next(self._names)

    def execute(self, query: str) -> None:
        self.connection.execute(query)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(query).fetchall()

    def arrays(self, query: str) -> dict[str, np.ndarray]:
        """The result's columns by name. A null number is NaN, and null text is None."""
        return _arrays(self.connection.sql(query).to_arrow_table())

    def chunks(self, query: str, rows: int = BATCH_ROWS) -> Iterator[dict[str, np.ndarray]]:
        """`arrays` for a result too large to hold. Run no other query until it ends."""
        from tqdm.auto import tqdm

        with tqdm(desc="Windowing", unit=" rows", unit_scale=True, delay=2) as bar:
            for batch in self.connection.sql(query).to_arrow_reader(rows):
                yield _arrays(batch)
                bar.update(len(batch))

    def put(self, columns: Mapping[str, Any], name: str | None = None) -> str:
        """Make a table of these arrays or lists. Returns its name."""
        import pyarrow as pa

        name = name or self.new_name()
        self.connection.register(name, pa.table(dict(columns)))
        return name

    def scan(
        self, name: str, path: Path, types: Mapping[str, str], optional: Collection[str] = ()
    ) -> Iterator[int]:
        """Show a CSV file as the table `name`, one batch at a time. Yields each batch's length."""
        file = CsvFile(path, [column for column in types if column not in optional], self.scratch)
        for batch in file.batches(types):
            self.connection.register(name, batch)
            yield len(batch)
        self.connection.unregister(name)

    def load(
        self, name: str, path: Path, types: Mapping[str, str], optional: Collection[str] = ()
    ) -> None:
        """Read a whole CSV file into the table `name`."""
        for _ in self.scan("loading", path, types, optional):
            self.append(name, "FROM loading")

    def append(self, name: str, query: str) -> None:
        """Add a query's rows to the table `name`, which the first call creates."""
        self.execute(f"CREATE TABLE IF NOT EXISTS {name} AS FROM ({query}) LIMIT 0")
        self.execute(f"INSERT INTO {name} {query}")


def _arrays(table: Any) -> dict[str, np.ndarray]:
    return {name: table[name].to_numpy(zero_copy_only=False) for name in table.column_names}
