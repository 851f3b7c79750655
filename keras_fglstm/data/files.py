"""Find files, and read delimited text as Arrow batches."""

import csv
import glob
import io
import lzma
import os
import re
import shutil
import unicodedata
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

SEPARATORS = ",;\t|"
HEAD_BYTES = 2**18  # the header is looked for in this much text
BATCH_ROWS = 2**19
PLAIN = re.compile(r"[-+.\deE]*\s*")
CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bz2"}


def key(name: object) -> str:
    """What is left of a name without letter case, stray spaces and stray punctuation."""
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return " ".join(text.split()).strip('"\ufeff\0 ').removesuffix(".")


def expand(source: str | os.PathLike[str]) -> list[Path]:
    """The files that a path, a folder or a glob stands for."""
    path = Path(source).expanduser()
    if path.is_dir():
        paths = [p for p in path.rglob("*") if not p.name.startswith((".", "_"))]
    elif path.exists():
        return [path]
    else:
        paths = [Path(p) for p in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not (files := sorted(p for p in paths if p.is_file())):
        raise FileNotFoundError(f"No file matches. Received: source={str(source)!r}.")
    return files


def find_table(folder: str | os.PathLike[str], name: str) -> Path | None:
    """A database's `name.csv` or `name.csv.gz`, in any letter case, in or just below `folder`."""
    root = Path(folder).expanduser()
    names = (f"{name.lower()}.csv", f"{name.lower()}.csv.gz")
    paths = (p for pattern in ("*", "*/*") for p in sorted(root.glob(pattern)))
    return next((p for p in paths if p.name.lower() in names), None)


def require_table(folder: str | os.PathLike[str], name: str) -> Path:
    """`find_table` for a table that must be there."""
    if (path := find_table(folder, name)) is None:
        raise FileNotFoundError(
            f"The database's folder must hold {name}.csv.gz or {name}.csv. "
            f"Received: folder={str(folder)!r}."
        )
    return path


def magic(path: Path) -> bytes:
    """The first bytes, which tell a format better than a file's name does."""
    with path.open("rb") as file:
        return file.read(6)


def check_columns(names: Collection[str], required: Collection[str], where: str) -> None:
    """Refuse a table that lacks a required column."""
    if absent := [name for name in required if key(name) not in map(key, names)]:
        raise ValueError(
            f"The table needs the columns {absent}. Received: columns={list(names)[:30]} in "
            f"{where}. Name the columns as the table does."
        )


class CsvFile:
    """A delimited file, compressed or not. Its header is the first row with the required columns.

    Attributes:
        names: The header's cells. Those of nameless columns are empty.
        separator: What stands between cells.
    """

    def __init__(
        self, path: Path, required: Collection[str], scratch: Path, encoding: str = "utf-8"
    ) -> None:
        self.path, self.encoding = path, encoding
        with self._errors():
            self._readable = _unpack(path, scratch)
            with self._open() as (_, stream):
                head = stream.read(HEAD_BYTES)
        if not head.strip():
            raise ValueError(f"The file is empty. Received: source={str(path)!r}.")
        # Bytes that do not decode are refused later, if they are in a column that is read.
        lines = io.StringIO(head.decode(encoding, "replace"), newline=None).readlines()[:100]
        wanted, best = set(map(key, required)), (-1, 0)
        for number, line in enumerate(lines, 1):
            for separator in SEPARATORS:
                cells = next(csv.reader([line[:100_000]], delimiter=separator), [])
                score = (len(wanted & set(map(key, cells))), len(cells))
                if score > best:
                    best, self._skip, self.separator = score, number, separator
                    self.names = [cell.strip('"\ufeff \t\xa0') for cell in cells]
            if best[0] == len(wanted) and best[1] > 1:
                break
        if best[0] < len(wanted) and "\0" in lines[0]:
            raise self.encoding_error()
        check_columns(self.names, required, repr(str(path)))
        self._sample = lines[self._skip : -1]

    def numeric_columns(self) -> set[str]:
        """The `key` of each column that starts with plain numbers. Later rows may differ."""
        if self.separator != ",":  # where 1.234 may be a thousand and more
            return set()
        columns = zip(*(line.split(",") for line in self._sample), strict=False)
        return {
            key(name)
            for name, cells in zip(self.names, columns, strict=False)
            if all(PLAIN.fullmatch(cell) for cell in cells)
        }

    def batches(self, types: Mapping[str, str]) -> Iterator[Any]:
        """Yield Arrow tables of these columns, each of the Arrow type named, at least once.

        A column that the file lacks is null.
        """
        import pyarrow as pa
        import pyarrow.csv
        from tqdm.auto import tqdm

        renamed = {key(name): name for name in types}
        # A NUL keeps the columns that are not read apart from every name that is.
        names = [renamed.get(key(name), f"\0{i}") for i, name in enumerate(self.names)]
        if len(set(names)) < len(names):
            raise ValueError(
                f"Each column needs its own name. Received: columns={self.names} in "
                f"{str(self.path)!r}."
            )
        # The last column is always read, since a quote left open there swallows rows unnoticed.
        schema = {name: pa.type_for_alias(alias) for name, alias in types.items()}
        schema.setdefault(names[-1], pa.binary())
        options = (
            pa.csv.ReadOptions(
                use_threads=False,
                block_size=2**22,
                skip_rows=self._skip,
                column_names=names,
                encoding=self.encoding,
            ),
            pa.csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=True,
                invalid_row_handler=self._skip_if_blank,
            ),
            pa.csv.ConvertOptions(
                column_types=schema,
                include_columns=list(schema),
                include_missing_columns=True,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        size = self._readable.stat().st_size
        with (
            self._errors(),
            self._open() as (raw, stream),
            tqdm(desc=self.path.name, total=size, unit="B", unit_scale=True, delay=2) as bar,
        ):
            pending = [pa.RecordBatch.from_pylist([], pa.schema(schema))]
            for batch in self._parse(stream, options):
                self._check_quotes(batch[names[-1]])
                pending.append(batch)
                bar.update(raw.tell() - bar.n)
                if sum(map(len, pending)) * len(types) >= 5 * BATCH_ROWS:
                    yield pa.Table.from_batches(pending).select(list(types))
                    del pending[1:]
            yield pa.Table.from_batches(pending).select(list(types))

    def _parse(self, stream: Any, options: tuple[Any, ...]) -> Iterator[Any]:
        import pyarrow as pa

        try:
            reader = pa.csv.open_csv(stream, *options)
        except pa.ArrowInvalid as error:
            # What Arrow says of a header with no row, or no line end, below it.
            if "Empty CSV file" in str(error) or "Could not skip initial" in str(error):
                return
            raise
        yield from reader

    def _skip_if_blank(self, row: Any) -> str:
        return "error" if row.text.strip(f"{self.separator} \t\x1a`") else "skip"

    def _check_quotes(self, last: Any) -> None:
        import pyarrow as pa
        import pyarrow.compute as pc

        if not (pa.types.is_string(last.type) or pa.types.is_binary(last.type)):
            return
        if b"\n" not in bytes(last.buffers()[2] or b""):
            return
        row = rf"\n([^\n]*[{self.separator}]){{{min(len(self.names) - 1, 100)}}}"
        if len(swallowed := last.filter(pc.match_substring_regex(last, row))):
            raise ValueError(
                "A quote must close before the next row. Received: "
                f"{swallowed[0].as_py()[:60]!r} in {str(self.path)!r}."
            )

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Any]]:
        import pyarrow as pa

        start = magic(self._readable)
        codec = next((codec for mark, codec in CODECS.items() if start.startswith(mark)), None)
        # Arrow may still be reading ahead after an error, so the last reference closes the file.
        raw = pa.OSFile(os.fsencode(self._readable))
        yield raw, pa.input_stream(raw, compression=codec)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        import pyarrow as pa

        try:
            yield
        except (FileNotFoundError, PermissionError):
            raise
        except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"The compressed file is cut off or damaged ({error}). "
                f"Received: source={str(self.path)!r}. Copy or download it again."
            ) from error
        except (pa.ArrowInvalid, UnicodeError) as error:
            if "UTF8" in str(error) or isinstance(error, UnicodeError):
                raise self.encoding_error() from error
            raise ValueError(
                f"Each row must fit the header ({error}). Received: source={str(self.path)!r}. "
                "Look for a cut-off row, or a separator inside a value that has no quotes."
            ) from error

    def encoding_error(self) -> ValueError:
        return ValueError(
            f"The file must be CSV in {self.encoding}, or Parquet. Received: "
            f"source={str(self.path)!r}. Save it so, or name its encoding, as in "
            "Table(source, encoding='cp1252')."
        )


def _unpack(path: Path, scratch: Path) -> Path:
    """The file itself, or a plain copy if it is an xz or ZIP file, which Arrow does not read."""
    start = magic(path)
    if not start.startswith((b"\xfd7zXZ", b"PK\x03\x04")):
        return path
    source: Any
    if start.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            members = [n for n in archive.namelist() if not n.startswith("__MAC") and n[-1] != "/"]
            if len(members) != 1:
                raise ValueError(
                    f"A ZIP file must hold one CSV file. Received: {members[:5]} in {str(path)!r}. "
                    "Unpack an archive, and save a spreadsheet as CSV."
                )
            source = archive.open(members[0])
    else:
        source = lzma.open(path)  # noqa: SIM115
    copy = scratch / uuid4().hex
    with source, copy.open("wb") as target:
        shutil.copyfileobj(source, target)
    return copy
