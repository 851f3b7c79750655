"""Read delimited text with Arrow, below whatever stands above its header."""

import codecs
import csv
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from tqdm.auto import tqdm

from keras_fglstm.data.tables import files
from keras_fglstm.data.tables.cells import has_byte
from keras_fglstm.data.tables.header import MAX_TITLE_ROWS, Selection

SEPARATORS = ",;\t|"
HEAD_BYTES = 2**18  # the header is looked for in this much text
BLOCK_BYTES = 2**22
MARK = "\x01"  # starts the row that `read_together` puts between files


class Header(NamedTuple):
    """A file's header. `text` is everything up to its first row of data."""

    cells: tuple[str, ...]
    separator: str
    text: bytes


class CsvFile:
    """A delimited file, compressed or not. Its header is the first row with the required columns.

    Args:
        path: The file.
        head: Its first `HEAD_BYTES` on disk.
        selection: What to look for in the header.
        scratch: A folder to unpack into.
        encoding: The file's encoding.
        added: Columns that come from the file's path, and not from its header.
        previous: The header of the table's previous file, which this one most likely repeats.

    Attributes:
        body: The rows below the header, if the file is small. Otherwise None.
    """

    def __init__(
        self,
        path: str,
        head: bytes,
        selection: Selection,
        scratch: Path,
        encoding: str = "utf-8",
        added: Collection[str] = (),
        previous: Header | None = None,
    ) -> None:
        self.path, self.encoding = path, encoding
        self._start = head[:8]
        packed = head.startswith((*files.CODECS, files.XZ, files.ZIP))
        self._readable = path
        if packed or codecs.lookup(encoding).name != "utf-8":
            with files.text_errors(path, encoding):
                self._readable = files.unpack(path, head, scratch)
                head = self._open()[1].read(HEAD_BYTES)
        if previous and previous.text.endswith(b"\n") and head.startswith(previous.text):
            self.header = previous
        else:
            self.header = self._find_header(head, selection, added)
        self.body = head[len(self.header.text) :] if len(head) < HEAD_BYTES else None

    def batches(self, types: Mapping[int, Any]) -> Iterator[Any]:
        """Yield Arrow batches of the columns at these positions, each of the type given."""
        size = Path(self._readable).stat().st_size
        progress = {"desc": Path(self.path).name, "total": size, "unit": "B", "unit_scale": True}
        with files.text_errors(self.path, self.encoding), tqdm(**progress, delay=2) as bar:
            if self.body is not None:
                yield from _parse(pa.BufferReader(self.body), self.header, types, self.path)
                return
            raw, stream = self._open()
            stream.read(len(self.header.text))
            for batch in _parse(stream, self.header, types, self.path):
                yield batch
                bar.update(raw.tell() - bar.n)

    def _open(self) -> tuple[Any, Any]:
        return files.open_text(self._readable, self._start, self.encoding)

    def _find_header(self, head: bytes, selection: Selection, added: Collection[str]) -> Header:
        if not head.strip():
            raise ValueError(f"The file is empty. Received: source={self.path!r}.")
        lines = head.splitlines(keepends=True)[: MAX_TITLE_ROWS + 1]

        def cells(number: int, separator: str) -> list[str]:
            # Bytes that do not decode are refused later, if they are in a column that is read.
            line = lines[number][:100_000].decode("utf-8", "replace").lstrip("\ufeff")
            return next(csv.reader([line], delimiter=separator), [])

        def likeliest(number: int) -> str:
            splits = {separator: cells(number, separator) for separator in SEPARATORS}
            return min(
                splits, key=lambda s: (len(selection.lacks(splits[s], added)), -len(splits[s]))
            )

        number = selection.find((cells(i, likeliest(i)) for i in range(len(lines))), added)
        found = cells(number, likeliest(number))
        if selection.lacks(found, added) and (b"\0" in lines[0] or "\ufffd" in "".join(found)):
            raise files.encoding_error(self.path, self.encoding)
        return Header(tuple(found), likeliest(number), b"".join(lines[: number + 1]))


def read_together(small: list[CsvFile], positions: Collection[int]) -> tuple[Any, np.ndarray]:
    """Parse small files with one header as one text, since Arrow takes long to start on each.

    Returns:
        The columns at `positions` as text, and each row's position in `small`. Each file also
        gets one empty row, so that a file with only a header is still known.
    """
    header, types = small[0].header, dict.fromkeys([0, *positions], pa.string())
    path = small[0].path
    mark = f"\n{MARK}{header.separator * (len(header.cells) - 1)}\n".encode()
    text = mark.join([b"", *(file.body or b"" for file in small), b""])
    try:
        with files.text_errors(path, small[0].encoding):
            rows = pa.concat_batches([*_parse(pa.BufferReader(text), header, types, path)])
        marks = pc.fill_null(pc.equal(rows["0"], MARK), False)
        if marks.true_count != len(small) + 1:
            raise ValueError(f"A quote must close before its file ends. Received: {path!r}.")
    except ValueError:
        # Halves, until the error names the file that has the fault.
        for half in (small[: len(small) // 2], small[len(small) // 2 :]) if small[1:] else ():
            read_together(half, positions)
        raise
    rows = rows.set_column(0, "0", pc.if_else(marks, pa.scalar(None, pa.string()), rows["0"]))
    return rows[:-1], np.cumsum(marks.to_numpy(zero_copy_only=False), dtype=np.int32)[:-1] - 1


def _parse(stream: Any, header: Header, types: Mapping[int, Any], path: str) -> Iterator[Any]:
    """Yield batches whose columns are named by their position in the header."""
    names = [str(i) for i in range(len(header.cells))]
    schema = {names[i]: kind for i, kind in types.items()}
    # The last column is always read, since a quote left open there swallows rows unnoticed.
    schema.setdefault(names[-1], pa.binary())

    def skip_if_blank(row: Any) -> str:
        return "error" if row.text.strip(f"{header.separator} \t\x1a`") else "skip"

    try:
        reader = pa.csv.open_csv(
            stream,
            pa.csv.ReadOptions(use_threads=False, block_size=BLOCK_BYTES, column_names=names),
            pa.csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=True,
                invalid_row_handler=skip_if_blank,
            ),
            pa.csv.ConvertOptions(
                column_types=schema,
                include_columns=list(schema),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid as error:
        if "Empty CSV file" in str(error):
            return
        raise
    for batch in reader:
        _check_quotes(batch[names[-1]], header, path)
        yield batch


def _check_quotes(last: Any, header: Header, path: str) -> None:
    if not (pa.types.is_string(last.type) or pa.types.is_binary(last.type)):
        return
    if not has_byte(last, "\n"):
        return
    row = rf"\n([^\n]*[{header.separator}]){{{min(len(header.cells) - 1, 100)}}}"
    if len(swallowed := last.filter(pc.match_substring_regex(last, row))):
        raise ValueError(
            "A quote must close before the next row. "
            f"Received: {swallowed[0].as_py()[:60]!r} in {path!r}."
        )
