"""The saved form of a cohort: a ZIP of NumPy arrays with a JSON header.

Version 1 held the tensor as one compressed array. Version 2 holds only what was measured, in two
members that are not compressed, so that any stay can be read where it lies:

- `measured.bits`: for each step of each stay, a bit for each feature, filled up to whole bytes.
- `values.float32`: the measured values in the same order, little-endian.

`lengths.npy` and `counts.npy` say how many steps and values each stay has. Labels at each step are
in `label_rows.npy`.
"""

import struct
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from keras_fglstm._files import Format, replacing
from keras_fglstm.data.batching import in_order
from keras_fglstm.data.steps import Steps, edges_of, gather

FORMAT = Format("Cohort", 2, "header.json")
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
NAMED = ("metadata", "related")  # arrays whose names are in the header, and whose members count
CHUNK = 2**22  # cells written at a time
MAPPED_FROM = 2**24  # bytes. A smaller member is read, and then does not depend on the file


def write(
    path: str | PathLike[str],
    fields: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    named: Mapping[str, Mapping[str, np.ndarray]],
    x: Steps,
) -> None:
    """Save a cohort, reading `x` a few stays at a time. `named` holds the two of `NAMED`."""
    header = {**fields, **{kind: list(named[kind]) for kind in NAMED}, "steps": x.fixed}
    arrays = dict(arrays)
    for kind in NAMED:
        arrays |= {f"{kind}_{i}": values for i, values in enumerate(named[kind].values())}
    with (
        replacing(path) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr(FORMAT.header, FORMAT.stamped(header))
        arrays |= {"lengths": x.lengths, "counts": _write_measured(archive, x)}
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)


def _write_measured(archive: zipfile.ZipFile, x: Steps) -> np.ndarray:
    """Returns the number of values of each stay. A ZIP takes one member at a time."""
    counts = np.zeros(len(x.lengths), np.int64)
    runs = [np.arange(r.start, r.stop) for r in in_order(x.lengths, CHUNK // max(1, x.width))]
    # A bare ZipInfo stands for a member that is not compressed.
    with archive.open(zipfile.ZipInfo("measured.bits"), "w", force_zip64=True) as member:
        for stays in runs:
            measured = ~np.isnan(x[stays].rows())
            member.write(np.packbits(measured, axis=1).tobytes())
            counts[stays] = np.diff(edges_of(measured.sum(axis=1))[edges_of(x.lengths[stays])])
    with archive.open(zipfile.ZipInfo("values.float32"), "w", force_zip64=True) as member:
        for stays in runs:
            rows = x[stays].rows()
            member.write(rows[~np.isnan(rows)].astype("<f4", copy=False).tobytes())
    return counts


def read(path: str | PathLike[str]) -> dict[str, Any]:
    """The arguments of `Cohort` that a saved file holds."""
    with FORMAT.opened(path) as (header, saved):
        names = {"stay_ids", "patient_ids"} | ({"y", "static"} & set(saved))
        arrays = {name: saved[name] for name in names}
        for kind in NAMED:
            arrays[kind] = {n: saved[f"{kind}_{i}"] for i, n in enumerate(header.get(kind, ()))}
        arrays |= {"x": saved["x"]} if header["version"] == 1 else _open(saved, header)
    fields = {name: header[name] for name in FIELDS if name in header}
    return fields | arrays


def _open(saved: Any, header: Mapping[str, Any]) -> dict[str, Any]:
    """`x`, left in the file, and `y` if it is at each step."""
    lengths, width = saved["lengths"], len(header["features"])
    bits = _bytes(saved.zip, "measured.bits").reshape(lengths.sum(), -(-width // 8))
    values = _bytes(saved.zip, "values.float32").view("<f4")
    source = _Measured(bits, edges_of(lengths), values, edges_of(saved["counts"]), width)
    found = {"x": Steps(source, lengths, width, header["steps"])}
    if "label_rows" in saved:
        found["y"] = Steps.of_rows(saved["label_rows"], lengths)
    return found


def _bytes(archive: Any, name: str) -> np.ndarray:
    info = archive.getinfo(name)
    if info.file_size < MAPPED_FROM or info.compress_type != zipfile.ZIP_STORED:
        return np.frombuffer(archive.read(name), np.uint8)
    with archive.open(name) as member:
        while member.read(2**20):  # which compares the checksum at the end
            pass
    # A member's header has 30 bytes, and ends with the sizes of two fields that follow it.
    archive.fp.seek(info.header_offset + 26)
    start = info.header_offset + 30 + sum(struct.unpack("<HH", archive.fp.read(4)))
    return np.asarray(np.memmap(archive.fp, np.uint8, "r", start, info.file_size))


@dataclass
class _Measured:
    """Gives the rows of any stays from the two members."""

    bits: np.ndarray
    step_edges: np.ndarray
    values: np.ndarray
    value_edges: np.ndarray
    width: int

    def __call__(self, stays: np.ndarray) -> np.ndarray:
        bits = gather(self.bits, self.step_edges, stays)
        measured = np.unpackbits(bits, axis=1, count=self.width).view(bool)
        rows = np.full(measured.shape, np.nan, np.float32)
        rows.reshape(-1)[np.flatnonzero(measured)] = gather(self.values, self.value_edges, stays)
        return rows
