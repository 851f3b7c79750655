"""Write a file whole or not at all, and open a versioned one."""

import json
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np


@contextmanager
def replacing(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a file to write, which takes the place of `path` only once it is complete."""
    target = Path(path).resolve()  # a link keeps pointing at the file
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.{uuid4().hex}.partial")
    try:
        if target.is_file():  # a file that others could not read stays so
            partial.touch()
            shutil.copymode(target, partial)
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


class Format(NamedTuple):
    """A kind of `.npz` file with a header in JSON and no pickle.

    Attributes:
        owner: The class that writes it.
        version: The latest version.
        header: The member that holds the header.
    """

    owner: str
    version: int
    header: str = "header"

    @property
    def name(self) -> str:
        return f"keras-fglstm {self.owner.lower()}"

    def stamped(self, header: Mapping[str, Any]) -> str:
        return json.dumps({"format": self.name, "version": self.version, **header})

    def write(self, path: str | PathLike[str], header: Mapping[str, Any], **arrays: Any) -> None:
        arrays[self.header] = np.frombuffer(self.stamped(header).encode(), "uint8")
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, **arrays)

    def read(self, path: str | PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The header and the arrays."""
        with self.opened(path) as (header, saved):
            return header, {name: saved[name] for name in saved if name != self.header}

    @contextmanager
    def opened(self, path: str | PathLike[str]) -> Iterator[tuple[dict[str, Any], Any]]:
        """Yield the header and NumPy's open file. What then fails to be read counts as damage."""
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
                header = json.loads(bytes(saved[self.header]))
                if header.get("format", self.name) != self.name:
                    raise ValueError(f"it is a {header['format']}")
                if header["version"] <= self.version:
                    yield header, saved
                    return
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
            raise ValueError(
                f"The file is damaged, or {self.owner}.save did not write it ({error}). "
                f"Received: path={str(path)!r}."
            ) from error
        raise ValueError(
            f"This release reads {self.owner.lower()} formats up to version {self.version}. "
            f"Received: version={header['version']}. Upgrade keras-fglstm."
        )
