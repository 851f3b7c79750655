"""The steps from a database's tables to a cohort. Each database supplies the SQL for them.

1. `locate` finds the tables. `load` reads a small one whole, and `scan` a large one in batches.
2. `select` applies the cohort's rules to the candidates, and makes the table `stays`.
3. `events` or `add` applies the rules for events, and windows what is left.
4. `cohort` joins the label and the static variables.
"""

import os
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_fglstm._extras import needs
from keras_fglstm.data.categories import one_hot
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.databases.sql import Schema
from keras_fglstm.data.tables.header import Selection
from keras_fglstm.data.tables.names import key
from keras_fglstm.data.windows import Windows

BATCH_ROWS = 2**19


class Pipeline:
    """One load, in a private DuckDB that lasts for one `with` block.

    Attributes:
        paths: The tables that were found.
        stays: The columns of the table `stays`, once `select` has made it.
        dropped: Counts by reason.
    """

    def __init__(self, schemas: Mapping[str, Schema]) -> None:
        with needs("tables"):
            from keras_fglstm.data.tables.scratch import Scratch

            self.scratch = Scratch()
            self._connection = self.scratch.connect()
        self._schemas = schemas
        self._names = (f"table_{i}" for i in count())
        self.paths: dict[str, Path] = {}
        self.stays: dict[str, np.ndarray] = {}
        self.dropped: Counter[str] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._connection.close()
        self.scratch.__exit__()

    def locate(
        self,
        folder: str | os.PathLike[str],
        required: Collection[str],
        missed: Collection[str] = (),
    ) -> None:
        """Find each `name.csv` or `name.csv.gz`, in any letter case, in or just below `folder`.

        A table in `missed` that is absent gives a warning, since its values will be missing.
        """
        root = Path(folder).expanduser()
        files = [path for pattern in ("*", "[!._]*/*") for path in sorted(root.glob(pattern))]
        for name in self._schemas:
            spellings = (f"{name.lower()}.csv", f"{name.lower()}.csv.gz")
            if found := [p for p in files if p.name.lower() in spellings and p.is_file()]:
                self.paths[name] = found[0]
            elif name in required:
                raise FileNotFoundError(
                    f"The database's folder must hold {name}.csv.gz or {name}.csv. "
                    f"Received: folder={str(folder)!r}."
                )
        if absent := [name for name in missed if name not in self.paths]:
            message = (
                f"No table {', '.join(absent)} in {str(folder)!r}; their values will be missing."
            )
            warnings.warn(message, stacklevel=3)
            self.dropped.update(f"table {name}, which was not found" for name in absent)

    def scan(self, name: str) -> Iterator[None]:
        """Show a table as `batch`, some rows at a time. An absent table is one empty batch."""
        import pyarrow as pa

        types = {column: pa.type_for_alias(t) for column, t in self._schemas[name].columns.items()}
        empty = pa.RecordBatch.from_pylist([], pa.schema(types))
        pending = [empty]
        for batch in self._batches(name, types) if name in self.paths else ():
            pending.append(batch)
            if sum(map(len, pending)) >= BATCH_ROWS:
                self._connection.register("batch", pa.Table.from_batches(pending))
                yield
                pending = [empty]
        self._connection.register("batch", pa.Table.from_batches(pending))
        yield
        self._connection.unregister("batch")

    def load(self, *names: str) -> None:
        """Read whole tables, each under its own name."""
        for name in names:
            for _ in self.scan(name):
                self.append(name, "FROM batch")

    def select(self, candidates: str, rules: Mapping[str, str], order: str = "id") -> None:
        """Make the table `stays`, whose column `stay` is the position in the cohort.

        Args:
            candidates: A query with the columns `id` and `patient`.
            rules: The conditions that remove a candidate, by reason, applied in turn.
            order: What to sort the stays by.
        """
        self.execute(f"CREATE TABLE candidates AS SELECT DISTINCT * FROM ({candidates})")
        if twice := self.rows("SELECT id FROM candidates GROUP BY id HAVING count(*) > 1"):
            raise ValueError(f"Each stay must appear once. Received: stay {twice[0][0]} twice.")
        for reason, condition in rules.items():
            self.dropped[reason] += self.rows(f"DELETE FROM candidates WHERE {condition}")[0][0]
        position = f"(row_number() OVER (ORDER BY {order}) - 1)::INT AS stay"
        self.execute(f"CREATE TABLE stays AS SELECT {position}, * FROM candidates")
        self.stays = self.arrays("FROM stays ORDER BY stay")
        if not len(self.stays["stay"]):
            raise ValueError(f"No stay is left in the cohort. Removed: {dict(+self.dropped)}.")

    def events(self, query: str, faults: Mapping[str, str]) -> Iterator[dict[str, np.ndarray]]:
        """Yield a query's `stay`, `hours`, `feature` and `value`, in batches.

        A row that meets a condition in `faults` is counted under the first, and left out. Run no
        other query until the last batch.
        """
        cases = " ".join(f"WHEN {sql} THEN {i}" for i, sql in enumerate(faults.values(), 1))
        columns = "coalesce(stay, 0) AS stay, hours, coalesce(feature, -1) AS feature, value"
        fault = f"(CASE WHEN false THEN 0 {cases} ELSE 0 END)::TINYINT AS fault"
        result = self._connection.sql(f"SELECT {columns}, {fault} FROM ({query})")
        for batch in result.to_arrow_reader(2 * BATCH_ROWS):
            events = _arrays(batch)
            reason = events.pop("fault")
            counts = np.bincount(reason, minlength=len(faults) + 1)[1:].tolist()
            self.dropped.update(dict(zip(faults, counts, strict=True)))
            kept = np.flatnonzero(reason == 0)
            yield {column: values[kept] for column, values in events.items()}

    def add(self, windows: Windows, query: str, faults: Mapping[str, str]) -> None:
        """Window the `events` of a query."""
        for events in self.events(query, faults):
            windows.add(events["stay"], events["hours"], events["feature"], events["value"])

    def cohort(
        self,
        windows: Windows,
        amounts: Sequence[str] = (),
        categories: Mapping[str, Sequence[str] | None] | None = None,
        **known: Any,
    ) -> Cohort:
        """Fill the tensor, after the `with` block has freed the database's memory.

        Args:
            windows: What holds the events.
            amounts: The columns of `stays` that are static amounts.
            categories: Those that are static categories, with their levels. None takes the levels
                that occur.
            **known: Further arguments of `Cohort`, such as `y`.
        """
        static = {name: self.stays[name] for name in amounts}
        for name, levels in (categories or {}).items():
            static |= one_hot(name, self.stays[name], levels)
        if static:
            known |= {"static": np.column_stack([*static.values()]), "static_features": [*static]}
        self.dropped.update(windows.dropped)
        windows.dropped = self.dropped
        return windows.cohort(self.stays["id"], patient_ids=self.stays["patient"], **known)

    def execute(self, query: str) -> None:
        self._connection.execute(query)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(query).fetchall()

    def arrays(self, query: str) -> dict[str, np.ndarray]:
        """The result's columns by name. A null number is NaN, and null text is None."""
        return _arrays(self._connection.sql(query).to_arrow_table())

    def put(self, columns: Mapping[str, Any], name: str | None = None) -> str:
        """Make a table of these arrays or lists, in which NaN is null. Returns its name."""
        import pyarrow as pa

        name = name or next(self._names)
        arrays = {column: pa.array(values, from_pandas=True) for column, values in columns.items()}
        self._connection.register(name, pa.table(arrays))
        return name

    def append(self, name: str, query: str) -> None:
        """Add a query's rows to the table `name`, which the first call creates."""
        self.execute(f"CREATE TABLE IF NOT EXISTS {name} AS FROM ({query}) LIMIT 0")
        self.execute(f"INSERT INTO {name} {query}")

    def _batches(self, name: str, types: Mapping[str, Any]) -> Iterator[Any]:
        import pyarrow as pa

        from keras_fglstm.data.tables import delimited, files

        path, optional = str(self.paths[name]), self._schemas[name].optional
        selection = Selection([c for c in types if c not in optional], lambda header: optional)
        head = files.first_bytes(path, delimited.HEAD_BYTES)
        file = delimited.CsvFile(path, head, selection, self.scratch.folder)
        at = {key(n): i for i, n in selection.choose(file.header.cells, (), repr(path)).items()}
        for rows in file.batches({at[key(c)]: kind for c, kind in types.items() if key(c) in at}):
            yield pa.record_batch(
                {
                    column: rows[str(at[key(column)])]
                    if key(column) in at
                    else pa.nulls(len(rows), kind)
                    for column, kind in types.items()
                }
            )


def _arrays(table: Any) -> dict[str, np.ndarray]:
    return {name: table[name].to_numpy(zero_copy_only=False) for name in table.column_names}
