"""The saved form of a cohort: a ZIP of NumPy arrays with a JSON header."""

import json
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from keras_fglstm._files import replacing

FORMAT = "keras-fglstm cohort"
VERSION = 1
FIELDS = (
    "features",
    "label_names",
    "static_features",
    "window_minutes",
    "horizon_hours",
    "summed",
    "dropped",
    "units",
    "classes",
    "roles",
    "notes",
)


def write(
    path: str | PathLike[str],
    fields: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    metadata: Mapping[str, np.ndarray],
    shape: tuple[int, ...],
    chunks: Iterable[np.ndarray],
) -> None:
    """Save a cohort whose tensor of this `shape` arrives in `chunks` of stays."""
    header = {"format": FORMAT, "version": VERSION, **fields, "metadata": list(metadata)}
    arrays = {**arrays, **{f"metadata_{i}": values for i, values in enumerate(metadata.values())}}
    with (
        replacing(path) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr("header.json", json.dumps(header))
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)
        with archive.open("x.npy", "w", force_zip64=True) as member:
            layout = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(member, layout)
            for chunk in chunks:
                member.write(chunk.astype("<f4", copy=False).tobytes())


def read(path: str | PathLike[str]) -> dict[str, Any]:
    """The arguments of `Cohort` that a saved file holds."""
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
            header = json.loads(bytes(saved["header.json"]))
            if header["version"] <= VERSION:
                names = {"x", "stay_ids", "patient_ids"} | ({"y", "static"} & set(saved))
                metadata = {k: saved[f"metadata_{i}"] for i, k in enumerate(header["metadata"])}
                arrays = {name: saved[name] for name in names}
                fields = {name: header[name] for name in FIELDS if name in header}
                return fields | arrays | {"metadata": metadata}
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise ValueError(
            f"The file is damaged, or Cohort.save did not write it ({error}). "
            f"Received: path={str(path)!r}."
        ) from error
    raise ValueError(
        f"This release reads cohort formats up to version {VERSION}. "
        f"Received: version={header['version']}. Upgrade keras-fglstm."
    )
