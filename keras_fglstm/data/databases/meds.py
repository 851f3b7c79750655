"""Datasets in the Medical Event Data Standard (MEDS)."""

import glob
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.databases.pipeline import Pipeline
from keras_fglstm.data.databases.sql import literal
from keras_fglstm.data.layout import HORIZON_HOURS, WINDOW_MINUTES, Layout
from keras_fglstm.data.splitting import split_names
from keras_fglstm.data.windows import MAX_GB, MICROSECONDS, Windows, count_steps
from keras_fglstm.schema import Schema

SPLITS = {"train": "train", "tuning": "validation", "held_out": "test"}
YEAR = 365.25 * 24 * MICROSECONDS


def load_meds(
    folder: str | os.PathLike[str],
    labels: Any = None,
    window_minutes: float = WINDOW_MINUTES,
    horizon_hours: float = HORIZON_HOURS,
    *,
    features: Sequence[str] | int | None = None,
    summed: Collection[str] = (),
    like: Any = None,
    max_gb: float = MAX_GB,
) -> Cohort:
    """Load a MEDS dataset. Each label is a stay, which ends at its `prediction_time`.

    Codes with no time are static variables, and `MEDS_BIRTH` gives `age`. `split()` follows
    `metadata/subject_splits.parquet`, and features are then chosen on its training subjects.

    Args:
        folder: Holds `data/`, and perhaps `metadata/` and `labels/`.
        labels: A table in the MEDS label schema; by default the files in `labels/`. With no
            labels, each subject is one stay that starts at the first event after birth.
        window_minutes: The length of a step, by default 20.
        horizon_hours: How far back from the time of prediction a stay reaches, by default 48.
        features: The codes to take, or how many of the most frequent. The default is every
            code that has a numeric value. An event with no value counts as 1 if its code is
            named here and never has one.
        summed: Codes to add up in a window instead of averaging.
        like: For stays to predict, the model, its file or its training cohort.
        max_gb: The largest tensor to make.

    Returns:
        The stays in order of subject and time, with `x` of shape `(stays, steps, features)`.
        `patient_ids` are the subjects, and `metadata["prediction_time"]` has the times.
        Categorical labels are numbered in the order of `classes`.
    """
    most, names = (features, None) if isinstance(features, int) else (None, features)
    if most is not None and most < 1:
        raise ValueError(f"A cohort needs at least one feature. Received: features={most}.")
    layout = Layout.of(like, names, window_minutes, horizon_hours, summed, max_gb, markers=True)
    return read(folder, labels, layout, most)


def is_dataset(source: Any) -> bool:
    """Whether this is a folder laid out as MEDS asks."""
    return isinstance(source, str | os.PathLike) and all(
        (Path(source).expanduser() / name).is_dir() for name in ("data", "metadata")
    )


def read(folder: Any, labels: Any, layout: Layout, most: int | None = None) -> Cohort:
    """`load_meds`, with its arguments checked."""
    root = Path(folder).expanduser()
    if labels is None and (root / "labels").is_dir():
        labels = root / "labels"
    count_steps(layout.window_minutes, layout.horizon_hours)  # refuses whole stays
    span = round(layout.last_hour * MICROSECONDS)
    with Pipeline({}) as db:
        from keras_fglstm.data.databases import meds_labels

        _open_events(db, root)
        known: dict[str, Any] = {}
        if labels is None:
            db.execute(
                f"CREATE TABLE labels AS SELECT patient, min(time) + {span} AS cutoff, 0 AS y "
                "FROM events WHERE time NOTNULL AND code NOT LIKE 'MEDS_BIRTH%' GROUP BY patient"
            )
        else:
            known = meds_labels.read(db, labels, layout.like)
        _select(db, root, most)
        db.execute(
            f"CREATE VIEW timed AS SELECT stay, (time - cutoff + {span}) / {MICROSECONDS} AS hours,"
            " code, value, stay IN (FROM training) AS training FROM events JOIN stays "
            f"USING (patient) WHERE time BETWEEN cutoff - {span} AND cutoff"
        )
        windows, absent = _windows(db, layout, most)
        ((db.dropped["events outside every stay's horizon"],),) = db.rows(
            "SELECT count(*) FROM (FROM events WHERE time NOTNULL) AS e ANTI JOIN stays AS s ON "
            f"e.patient = s.patient AND time BETWEEN cutoff - {span} AND cutoff"
        )
        static_features, static = _static(db, len(db.stays["id"]), layout.like, layout.max_gb)

    subjects, times = db.stays["patient"], db.stays["cutoff"].astype("datetime64[us]")
    repeated = len(np.unique(subjects)) < len(subjects)
    ids = [f"{subject}@{time}" for subject, time in zip(subjects, times, strict=True)]
    db.stays["id"] = np.array(ids) if repeated else subjects
    metadata = {"prediction_time": times}
    if any(db.stays["split"]):
        metadata["split"] = db.stays["split"]
    return db.cohort(
        windows,
        y=db.stays["y"] if known.get("label_names") else None,
        static=static if static_features else None,
        static_features=static_features,
        metadata=metadata,
        notes=[f"Absent features: {', '.join(absent)}."] * bool(absent),
        **known,
    )


def _open_events(db: Pipeline, root: Path) -> None:
    """Make the view `events`."""
    import duckdb

    from keras_fglstm.data.databases.meds_labels import shards

    paths = ", ".join(literal(glob.escape(path)) for path in shards(root / "data"))
    scan = f"read_parquet([{paths}], union_by_name = true, hive_partitioning = false)"
    try:
        db.execute(f"""
            CREATE VIEW shards AS SELECT subject_id::BIGINT AS patient, epoch_us(time) AS time,
                code::VARCHAR AS code, nullif(numeric_value::DOUBLE, 'nan') AS value
            FROM (FROM {scan} UNION ALL BY NAME SELECT NULL::FLOAT AS numeric_value WHERE false);
            CREATE VIEW events AS FROM shards WHERE patient NOTNULL AND code NOTNULL
        """)
        count = "SELECT count(*) FROM shards WHERE patient ISNULL OR code ISNULL"
        ((db.dropped["events with no subject or code"],),) = db.rows(count)
    except duckdb.Error as error:
        raise ValueError(
            "MEDS needs whole Parquet files with a whole-number subject_id, a timestamp as time, "
            f"and a code. Received: {str(root / 'data')!r} ({str(error).splitlines()[0]})."
        ) from error


def _select(db: Pipeline, root: Path, most: int | None) -> None:
    """Make the table `stays`, and the table `training` of those that may choose the features."""
    splits = "SELECT NULL::BIGINT AS patient, NULL::VARCHAR AS split"
    if (path := root / "metadata" / "subject_splits.parquet").exists():
        scan = f"read_parquet({literal(glob.escape(str(path)))}, hive_partitioning = false)"
        splits = f"SELECT DISTINCT subject_id AS patient, split::VARCHAR AS split FROM {scan}"
        if twice := db.rows(f"SELECT patient FROM ({splits}) GROUP BY 1 HAVING count(*) > 1"):
            raise ValueError(
                f"A subject belongs to one split. Received: subject_id={twice[0][0]} in several."
            )
    candidates = f"SELECT patient || '@' || cutoff AS id, * FROM labels LEFT JOIN ({splits})"
    db.select(f"{candidates} USING (patient)", rules={}, order="patient, cutoff")
    split = np.array([SPLITS.get(name, name or "") for name in db.stays["split"]])
    if most and not any(split):
        split = split_names(db.stays["patient"], seed=0)
    db.stays["split"] = split
    training = split == "train" if "train" in split else ~np.isin(split, ["validation", "test"])
    db.put({"stay": np.flatnonzero(training)}, "training")


def _windows(db: Pipeline, layout: Layout, most: int | None) -> tuple[Windows, list[str]]:
    """The windowed events, and the features that were asked for and do not occur."""
    found = db.rows(
        "SELECT code FROM timed WHERE training AND isfinite(value) GROUP BY code "
        "ORDER BY count(*) DESC, code"
    )
    features = layout.features or sorted(code for (code,) in found[:most])
    if not features:
        raise ValueError(
            "No numeric value lies within the horizon before a training label. Received: "
            f"horizon_hours={layout.horizon_hours}. Lengthen it, or name codes in features=."
        )
    windows = layout.windows(len(db.stays["id"]), features)
    valued = dict(db.rows("SELECT code, count(value) FROM timed GROUP BY code"))
    numeric = {code for code, count in valued.items() if count}
    if (like := layout.like) is not None and like.markers is not None:
        # A code whose values the training cohort read does not turn into a count here.
        numeric |= {*like.features} - {*like.markers, *like.summed}
    bare = [np.nan if code in numeric else 1.0 for code in features]
    codes = db.put({"code": features, "feature": np.arange(len(features)), "bare": np.array(bare)})
    rows = f"""SELECT stay, hours, feature, coalesce(value, bare) AS value
        FROM timed LEFT JOIN {codes} USING (code)"""
    db.add(windows, rows, {"events of other features": "feature ISNULL"})
    return windows, [code for code in features if code not in valued]


def _static(
    db: Pipeline, stays: int, like: Schema | None, max_gb: float
) -> tuple[list[str], np.ndarray]:
    """A static code is its value if it has one, and otherwise 1 or 0."""
    db.execute(
        "CREATE TABLE static AS SELECT stay, stay IN (FROM training) AS training, "
        "if(time ISNULL, code, 'age') AS name, "
        f"avg(if(time ISNULL, value, (cutoff - time) / {YEAR})) AS value "
        "FROM events JOIN stays USING (patient) "
        "WHERE time ISNULL OR (code LIKE 'MEDS_BIRTH%' AND time <= cutoff) GROUP BY ALL"
    )
    found = db.rows("SELECT DISTINCT name FROM static WHERE training AND name NOTNULL ORDER BY 1")
    names = like.static_features if like is not None else [name for (name,) in found]
    if 4 * stays * len(names) > max_gb * 1e9:
        raise ValueError(
            f"The static variables would take {4e-9 * stays * len(names):,.3g} GB, past the memory "
            f"limit. Received: {len(names)} codes with no time, max_gb={max_gb}. Raise max_gb."
        )
    numeric = {name for (name,) in db.rows("SELECT DISTINCT name FROM static WHERE value NOTNULL")}
    if like is not None and like.markers is not None:
        numeric = {*names} - {*like.markers}
    matrix = np.tile(np.array([np.nan if n in numeric else 0 for n in names], "f4"), (stays, 1))
    if names:
        columns = db.put({"name": names, "position": np.arange(len(names))})
        cells = db.arrays(f"SELECT stay, position, value FROM static JOIN {columns} USING (name)")
        at = cells["stay"], cells["position"]
        matrix[at] = np.where(np.isfinite(cells["value"]), cells["value"], matrix[at] + 1)
    return names, matrix
