"""The file of a stream or a ward: a header in JSON beside arrays, in an `.npz` with no pickle."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_fglstm._files import replacing


class Format(NamedTuple):
    """The class that writes a kind of file, and the latest version of it."""

    owner: str
    version: int

    @property
    def name(self) -> str:
        return f"keras-fglstm {self.owner.lower()}"

    def write(self, path: str | PathLike[str], header: Mapping[str, Any], **arrays: Any) -> None:
        text = json.dumps({"format": self.name, "version": self.version, **header})
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, header=np.frombuffer(text.encode(), "uint8"), **arrays)

    def read(self, path: str | PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The header and the arrays."""
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
                header = json.loads(saved["header"].tobytes())
                if header.get("format", self.name) != self.name:
                    raise ValueError(f"it is a {header['format']}")
                if header["version"] <= self.version:
                    return header, {name: saved[name] for name in saved if name != "header"}
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
            raise ValueError(
                f"The file is damaged, or {self.owner}.save did not write it ({error}). "
                f"Received: path={str(path)!r}."
            ) from error
        raise ValueError(
            f"This release reads {self.owner.lower()} formats up to version {self.version}. "
            f"Received: version={header['version']}. Upgrade keras-fglstm."
        )
