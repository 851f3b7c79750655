"""The PhysioNet/Computing in Cardiology Challenge 2012 (Silva et al., 2012; ODC-By 1.0)."""

import csv
import gzip
import io
import os
import shutil
import sys
import tarfile
import urllib.request
import zlib
from collections.abc import Collection
from http.client import HTTPException
from pathlib import Path

import numpy as np

from keras_fglstm._files import replacing
from keras_fglstm.data.categories import one_hot
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.windows import MAX_GB, Windows

URL = "https://physionet.org/files/challenge-2012/1.0.0/"
# Each series, with limits past which a value is a slip of the keyboard or a loose sensor.
# fmt: off
SERIES = {
    "ALP": (1, 5000), "ALT": (1, 30000), "AST": (1, 50000), "Albumin": (0.5, 7), "BUN": (1, 300),
    "Bilirubin": (0, 100), "Cholesterol": (10, 1000), "Creatinine": (0.1, 40),
    "DiasABP": (1, 250), "FiO2": (0.2, 1), "GCS": (3, 15), "Glucose": (5, 2500), "HCO3": (1, 70),
    "HCT": (5, 80), "HR": (1, 300), "K": (1, 12), "Lactate": (0, 40), "MAP": (10, 250),
    "MechVent": (0, 1), "Mg": (0.1, 15), "NIDiasABP": (1, 250), "NIMAP": (10, 250),
    "NISysABP": (10, 300), "Na": (90, 200), "PaCO2": (5, 200), "PaO2": (10, 800),
    "Platelets": (1, 3000), "RespRate": (1, 100), "SaO2": (10, 100), "SysABP": (10, 300),
    "Temp": (25, 45), "TroponinI": (0, 100), "TroponinT": (0, 50), "Urine": (0, 5000),
    "WBC": (0, 1000), "Weight": (20, 400), "pH": (6.3, 8),
}
# fmt: on
DESCRIPTORS = {"Age": (0, 120), "Gender": (0, 1), "Height": (100, 250), "ICUType": (1, 4)}
NAMES = [*SERIES, *DESCRIPTORS, "RecordID"]
ROW = np.dtype([("hour", "i4"), ("minute", "i4"), ("name", "S16"), ("value", "f8")])
RECORDS_AT_A_TIME = 250


def load_physionet2012(
    folder: str | os.PathLike[str] | None = None,
    sets: str = "ab",
    window_minutes: float = 20,
    *,
    horizon_hours: float = 48,
    summed: Collection[str] = (),
    plausible: bool = False,
    max_gb: float = MAX_GB,
    url: str = URL,
) -> Cohort:
    """Load Challenge 2012: 37 series of 4,000 ICU stays a set, and death in hospital.

    The code -1 means unknown everywhere. The weight at admission is both a static variable and
    the first value of the series `Weight`.

    Args:
        folder: Holds `set-a/` or `set-a.tar.gz`, and `Outcomes-a.txt`, for each set. With None
            they are downloaded once into `$XDG_CACHE_HOME/keras-fglstm` (default `~/.cache`).
        sets: Any of the letters a, b and c.
        window_minutes: The length of a step. Measurements in one window are averaged.
        horizon_hours: Later measurements are dropped.
        summed: Series to add up in a window instead. `["Urine"]` gives each window's output.
        plausible: Drop impossible values, such as a pH of 735 or a pressure of 0.
        max_gb: The largest tensor to make.
        url: Where to download from.

    Returns:
        The stays in order of id. `x` is `(stays, steps, 37)`. `y` is None without outcome
        files. `metadata` has `"set"`, and with outcomes `"SAPS-I"` and `"SOFA"`. `related` then
        has the days of `"Length_of_stay"` and `"Survival"`.
    """
    letters = sorted(set("".join(sets).lower()))
    if not letters or not set(letters) <= set("abc"):
        raise ValueError(f"The sets are a, b and c. Received: sets={sets!r}. Try sets='ab'.")
    root = _download(letters, url) if folder is None else Path(folder).expanduser()
    records = sorted((*record, letter) for letter in letters for record in _read_set(root, letter))
    ids = np.array([record[0] for record in records])
    if (np.diff(ids) == 0).any():
        raise ValueError(
            f"Each record must appear once. Received: RecordID={ids[np.diff(ids).argmin()]} twice."
        )

    windows = Windows(len(ids), list(SERIES), window_minutes, horizon_hours, summed, max_gb)
    low, high = np.array([*SERIES.values(), *DESCRIPTORS.values(), (0, np.inf)]).T
    at_admission = np.full((len(ids), len(NAMES)), np.nan)
    for start in range(0, len(ids), RECORDS_AT_A_TIME):
        stay, hours, name, value = _parse(records[start : start + RECORDS_AT_A_TIME])
        stay += start
        keep = name >= 0
        windows.dropped["rows with no known parameter name"] += int((~keep).sum())
        windows.dropped["values of -1, which means unknown"] += int((keep & (value == -1)).sum())
        # Before -1 goes: a weight charted later at 00:00 is not the descriptor.
        opening = np.flatnonzero(keep & (hours == 0))
        opening = opening[np.unique(stay[opening] * len(NAMES) + name[opening], True)[1]]
        keep &= value != -1
        if plausible:
            impossible = keep & ((value < low[name]) | (value > high[name]))
            windows.dropped["impossible values"] += int(impossible.sum())
            keep &= ~impossible
        opening = opening[keep[opening]]
        at_admission[stay[opening], name[opening]] = value[opening]
        keep &= name < len(SERIES)
        windows.add(stay[keep], hours[keep], name[keep], value[keep])

    column = dict(zip(NAMES, at_admission.T, strict=True))
    static = {name: column[name] for name in ("Age", "Gender", "Height", "Weight")}
    static |= one_hot("ICUType", column["ICUType"], (1, 2, 3, 4))
    outcomes = _read_outcomes(root, letters, ids)
    y = outcomes.pop("In-hospital_death", None)
    related = {n: outcomes.pop(n) for n in ("Length_of_stay", "Survival") if n in outcomes}
    return windows.cohort(
        ids,
        y=y,
        label_names=[] if y is None else ["In-hospital_death"],
        static=np.column_stack(list(static.values())),
        static_features=list(static),
        metadata={"set": [record[2] for record in records], **outcomes},
        related=related,
    )


def _read_set(root: Path, letter: str) -> list[tuple[int, bytes]]:
    """Each record's id and text."""
    folder, archive = root / f"set-{letter}", root / f"set-{letter}.tar.gz"
    records = [(int(p.stem), p.read_bytes()) for p in folder.glob("*.txt") if p.stem.isdigit()]
    if not records and archive.exists():
        records = _read_archive(archive)
    if not records:
        raise FileNotFoundError(
            f"Challenge 2012 needs records in {folder.name}/ or {archive.name}. "
            f"Received: folder={str(root)!r}. Leave out the folder to download them."
        )
    return records


def _read_archive(path: Path) -> list[tuple[int, bytes]]:
    try:
        # Whole, because tarfile stops before the checksum at the end.
        content = gzip.decompress(path.read_bytes())
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            return [
                (int(Path(m.name).stem), content[m.offset_data : m.offset_data + m.size])
                for m in archive
                if m.name.endswith(".txt") and Path(m.name).stem.isdigit()
            ]
    except (EOFError, gzip.BadGzipFile, zlib.error, tarfile.TarError) as error:
        raise ValueError(
            f"The archive is cut off or damaged ({error}). Received: path={str(path)!r}. "
            "Download it again."
        ) from error


def _parse(records: list[tuple[int, bytes, str]]) -> tuple[np.ndarray, ...]:
    """Each row's record, hours, position in NAMES (-1 if absent) and value."""
    # A row at hour -1 takes the place of each header, to mark where a record starts.
    text = b"\n".join(b"-1:0,,0\n" + record[1].partition(b"\n")[2] for record in records)
    try:
        lines = io.StringIO(text.replace(b":", b",").decode())
        rows = np.loadtxt(lines, ROW, delimiter=",", comments=None, ndmin=1)
    except ValueError as error:
        if len(records) > 1:
            for record in records:
                _parse([record])
        raise ValueError(
            f"Each row of a record must read 'HH:MM,parameter,number' ({error}). "
            f"Received: set-{records[0][2]}/{records[0][0]}.txt."
        ) from error
    marker = rows["hour"] < 0
    stay, rows = (np.cumsum(marker) - 1)[~marker], rows[~marker]
    known = np.array(NAMES, ROW["name"])
    order = known.argsort()
    name = order[known[order].searchsorted(rows["name"]) % len(known)]
    name[known[name] != rows["name"]] = -1
    return stay, rows["hour"] + rows["minute"] / 60, name, rows["value"]


def _read_outcomes(root: Path, letters: list[str], ids: np.ndarray) -> dict[str, np.ndarray]:
    paths = [root / f"Outcomes-{letter}.txt" for letter in letters]
    texts = [path.read_text("utf-8-sig") for path in paths if path.exists()]
    if not texts:
        return {}
    rows = {row.get("RecordID"): row for text in texts for row in csv.DictReader(text.splitlines())}
    columns = ("In-hospital_death", "SAPS-I", "SOFA", "Length_of_stay", "Survival")
    table = np.full((len(ids), len(columns)), np.nan)
    for i, record in enumerate(ids):
        row = rows.get(str(record), {})
        if row.get(columns[0]) not in ("0", "1"):
            raise ValueError(
                f"Each record needs an outcome in {[path.name for path in paths]}. Received: "
                f"RecordID={record} with none. Load a set that has no outcomes on its own."
            )
        table[i] = [float(row.get(name) or -1) for name in columns]
    return dict(zip(columns, np.where(table == -1, np.nan, table).T, strict=True))


def _download(letters: list[str], url: str) -> Path:
    """Fetch what the cache lacks. A file appears there only once it is whole."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = cache / "keras-fglstm" / "challenge-2012"
    for name in (n for s in letters for n in (f"set-{s}.tar.gz", f"Outcomes-{s}.txt")):
        if (root / name).exists():
            continue
        source = f"{url.rstrip('/')}/{name}"
        print(f"Downloading {source}", file=sys.stderr)
        try:
            with replacing(root / name) as partial:
                with urllib.request.urlopen(source, timeout=30) as reply, partial.open("wb") as out:
                    shutil.copyfileobj(reply, out)
                    if out.tell() < int(reply.headers.get("Content-Length", 0)):
                        raise ValueError("the connection closed early")
                if name.endswith(".gz"):
                    _read_archive(partial)
                elif not partial.read_bytes().startswith(b"RecordID"):
                    raise ValueError("the reply is not a table of outcomes")
        except (OSError, HTTPException, ValueError) as error:
            raise OSError(
                f"Could not download {source}: {error}. Try again, or fetch the files yourself "
                "and pass their folder."
            ) from error
    return root
