"""Find a table's files, and open them."""

import glob
import lzma
import os
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote
from uuid import uuid4

import pyarrow as pa

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bz2"}
XZ, ZIP, PARQUET = b"\xfd7zXZ", b"PK\x03\x04", b"PAR1"
HIDDEN = (".", "_", "~$", "@")  # also Spark's markers, Excel's locks and a NAS's indexes
BACKUPS = ("~", ".bak", ".orig", ".tmp")
SUFFIX = re.compile(r"(\.(csv|tsv|psv|txt|dat)\.(gz|zst|bz2|xz|zip)|(\.snappy)?\.[a-z]\w*)$", re.I)


class File(NamedTuple):
    """A file, and the columns that its folders add, as `ward=3/` does."""

    path: str
    partitions: dict[str, str | None]

    @property
    def stem(self) -> str:
        return SUFFIX.sub("", os.path.basename(self.path))  # noqa: PTH119


def expand(source: str | os.PathLike[str], argument: str = "source") -> list[File]:
    """The files that a path, a folder or a glob stands for. Hidden ones are not data."""
    path = Path(source).expanduser()
    if path.is_file():
        return [File(str(path), {})]
    if path.is_dir():
        root = path
        found, seen = [], set()
        for folder, folders, names in os.walk(root, followlinks=True):
            if (real := os.path.realpath(folder)) not in seen:
                found += [(folder, name) for name in names]
            folders[:] = (
                [] if real in seen else sorted(f for f in folders if not f.startswith(HIDDEN))
            )
            seen.add(real)
    else:
        root = next((parent for parent in path.parents if parent.is_dir()), Path())
        matches = glob.glob(str(path), recursive=True)  # noqa: PTH207
        found = [os.path.split(match) for match in matches if Path(match).is_file()]
    # What the caller wrote out is never hidden.
    named = {*path.parts}
    below = {folder: Path(folder).relative_to(root).parts for folder in {f for f, _ in found}}
    partitions = {
        folder: dict(_partition(part) for part in parts if "=" in part)
        for folder, parts in below.items()
        if not any(part.startswith(HIDDEN) and part not in named for part in parts)
    }
    files = [
        File(os.path.join(folder, name), partitions[folder])  # noqa: PTH118
        for folder, name in sorted(found)
        if folder in partitions and not name.startswith(HIDDEN) and not name.endswith(BACKUPS)
    ]
    if not files:
        raise FileNotFoundError(f"No file matches. Received: {argument}={str(source)!r}.")
    return files


def _partition(folder: str) -> tuple[str, str | None]:
    name, value = map(unquote, folder.split("=", 1))
    return name, None if value == "__HIVE_DEFAULT_PARTITION__" else value


def first_bytes(path: str, size: int) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read(size)


def unpack(path: str, start: bytes, scratch: Path) -> str:
    """The file itself, or a plain copy if it is an xz or ZIP file, which Arrow does not read."""
    source: IO[bytes]
    if start.startswith(ZIP):
        with zipfile.ZipFile(path) as archive:
            members = [n for n in archive.namelist() if not n.startswith("__MAC") and n[-1] != "/"]
            if len(members) != 1:
                raise ValueError(
                    f"A ZIP file must hold one CSV file. Received: {members[:5]} in {path!r}. "
                    "Unpack it, or if it is a workbook, give it its suffix."
                )
            source = archive.open(members[0])
    elif start.startswith(XZ):
        source = lzma.open(path)  # noqa: SIM115
    else:
        return path
    copy = scratch / uuid4().hex
    with source, copy.open("wb") as target:
        shutil.copyfileobj(source, target)
    return str(copy)


def open_text(path: str, start: bytes, encoding: str) -> tuple[Any, Any]:
    """The file as it is on disk, and its content as a stream of UTF-8."""
    codec = next((codec for mark, codec in CODECS.items() if start.startswith(mark)), None)
    # Arrow may still be reading ahead after an error, so the last reference closes the file.
    raw = pa.OSFile(os.fsencode(path))
    return raw, pa.transcoding_input_stream(pa.input_stream(raw, codec), encoding, "utf-8")


def encoding_error(path: str, encoding: str) -> ValueError:
    return ValueError(
        f"The file must be CSV in {encoding}, Parquet or Excel. Received: source={path!r}. Save it "
        "so, or name its encoding, as in Table(source, encoding='cp1252')."
    )


@contextmanager
def text_errors(path: str, encoding: str) -> Iterator[None]:
    """Give the errors of reading a text file its name, their cause and a remedy."""
    try:
        yield
    except FileNotFoundError, PermissionError:
        raise
    except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"The compressed file is cut off or damaged ({error}). Received: source={path!r}. "
            "Copy or download it again."
        ) from error
    except (pa.ArrowInvalid, UnicodeError) as error:
        if "UTF8" in str(error) or isinstance(error, UnicodeError):
            raise encoding_error(path, encoding) from error
        raise ValueError(
            f"Each row must fit the header ({error}). Received: source={path!r}. "
            "Look for a cut-off row, or a separator inside a value that has no quotes."
        ) from error
