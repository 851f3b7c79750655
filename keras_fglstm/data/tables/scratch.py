"""The memory, disk and threads that one load works with."""

import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import RLock
from typing import Any, Self
from uuid import uuid4

import pyarrow as pa

from keras_fglstm.data.tables.names import key

HELD_BYTES = 300_000_000  # past this, batches go to disk
THREADS = min(pa.cpu_count(), 8)


class Scratch:
    """A private folder, a budget of memory, threads and a DuckDB, for one `with` block."""

    def __init__(self) -> None:
        self._folder = TemporaryDirectory(prefix="keras-fglstm-")
        self.folder = Path(self._folder.name)
        self._held = 0
        self._lock = RLock()
        self._pool = ThreadPoolExecutor(THREADS)
        self._database: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        if self._database is not None:
            self._database.close()
        self._folder.cleanup()
        pa.default_memory_pool().release_unused()  # makes room for the tensor

    def reserve(self, size: int) -> bool:
        """Take bytes from the budget if it has them. A negative size gives them back."""
        with self._lock:
            fits = self._held + size <= HELD_BYTES
            self._held += size * fits
        return fits

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """`map` on several threads, which takes only a few items ahead of its results."""
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self._pool.submit(function, item))
            if len(pending) > THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def connect(self) -> Any:
        """A new connection, for one thread, to a database that starts on first use."""
        import duckdb

        with self._lock:
            if self._database is None:
                self._database = duckdb.connect(
                    config={
                        "memory_limit": "1GB",
                        "temp_directory": str(self.folder / "spill"),
                        "autoinstall_known_extensions": False,
                        "python_enable_replacements": False,
                    }
                )
            connection = self._database.cursor()
        return connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")


class Stored:
    """An Arrow batch to read again later: in memory while the budget lasts, and then on disk."""

    def __init__(self, scratch: Scratch, batch: Any) -> None:
        self.names: list[str] = batch.schema.names
        self.spellings = {key(name): name for name in self.names}
        self.rows = len(batch)
        self._batch, self._path = batch, scratch.folder / uuid4().hex
        size = batch.get_total_buffer_size()
        if scratch.reserve(size):
            weakref.finalize(self, scratch.reserve, -size)
            return
        with pa.ipc.new_file(self._path, batch.schema) as file:
            file.write_batch(batch)
        self._batch = None
        weakref.finalize(self, self._path.unlink, missing_ok=True)

    def read(self, names: Collection[str]) -> dict[str, Any]:
        """These columns, by name."""
        if self._batch is not None or not names:
            return {name: self._batch[name] for name in names}
        options = pa.ipc.IpcReadOptions(included_fields=sorted(map(self.names.index, names)))
        with pa.OSFile(str(self._path)) as file:
            batch = pa.ipc.open_file(file, options=options).get_batch(0)
        return {name: batch[name] for name in names}


def drained[Item](items: list[Item]) -> Iterator[Item]:
    """Empty a list, so that each item can be freed once it has been used."""
    items.reverse()
    while items:
        yield items.pop()
