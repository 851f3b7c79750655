"""Datasets in the Medical Event Data Standard (MEDS)."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_fglstm.data.cohort import Cohort, split_names
from keras_fglstm.data.database import Database
from keras_fglstm.data.files import expand
from keras_fglstm.data.numbers import read_numbers
from keras_fglstm.data.table import View
from keras_fglstm.data.times import read_times
from keras_fglstm.data.windows import MAX_GB, MICROSECONDS, Layout

SPLITS = {"train": "train", "tuning": "validation", "held_out": "test"}
LABELS = ("boolean_value", "integer_value", "float_value")
YEAR = 365.25 * 24 * MICROSECONDS


def load_meds(
    folder: str | os.PathLike[str],
    labels: Any = None,
    window_minutes: float = 20,
    horizon_hours: float = 48,
    *,
    features: Sequence[str] | int | None = None,
    summed: Collection[str] = (),
    like: Cohort | None = None,
    max_gb: float = MAX_GB,
) -> Cohort:
    """Load a MEDS dataset. Each label is a stay, which ends at its `prediction_time`.

    Codes with no time are static variables, and `MEDS_BIRTH` gives `age`. `split()` follows
    `metadata/subject_splits.parquet`, and features are then chosen on its training subjects.

    Args:
        folder: Holds `data/`, and perhaps `metadata/` and `labels/`.
        labels: A table in the MEDS label schema; by default the files in `labels/`. With no
            labels, each subject is one stay that starts at the first event after birth.
        window_minutes: The length of a step.
        horizon_hours: How far back from the time of prediction a stay reaches.
        features: The codes to take, or how many of the most frequent. The default is every
            code that has a numeric value. An event with no value counts as 1 if its code is
            named here and never has one.
        summed: Codes to add up in a window instead of averaging.
        like: The training cohort, when loading stays to predict.
        max_gb: The largest tensor to make.

    Returns:
        The stays in order of subject and time, with `x` of shape `(stays, steps, features)`.
        `patient_ids` are the subjects, and `metadata["prediction_time"]` has the times.
    """
    most, names = (features, None) if isinstance(features, int) else (None, features)
    if most is not None and most < 1:
        raise ValueError(f"A cohort needs at least one feature. Received: features={most}.")
    layout = Layout.of(like, names, window_minutes, horizon_hours, summed, max_gb)
    return read(folder, labels, layout, like, most)


def is_dataset(source: Any) -> bool:
    """Whether this is a folder laid out as MEDS asks."""
    return isinstance(source, str | os.PathLike) and all(
        (Path(source).expanduser() / name).is_dir() for name in ("data", "metadata")
    )


def read(
    folder: Any, labels: Any, layout: Layout, like: Cohort | None, most: int | None = None
) -> Cohort:
    """`load_meds`, with its arguments checked."""
    root = Path(folder).expanduser()
    if labels is None and (root / "labels").is_dir():
        labels = root / "labels"
    span = round(layout.horizon_hours * MICROSECONDS)
    with Database() as db:
        shards = [path for path in expand(root / "data") if path.suffix == ".parquet"]
        data = View(db, shards, ["subject_id", "time", "code"], ["numeric_value"], rest=False)
        value = read_numbers(data, "numeric_value").sql if "numeric_value" in data else "NULL"
        db.execute(
            f"CREATE VIEW events AS SELECT {data['subject_id']}::BIGINT AS subject, "
            f"{read_times(data, 'time').sql} AS time, {data['code']}::VARCHAR AS code, "
            f"nullif({value}::DOUBLE, 'nan') AS value FROM {data.name}"
        )
        dropped: Counter[str] = Counter()
        stays, label = _stays(db, root, labels, span, dropped)
        count = len(stays["subject"])
        if not count:
            raise ValueError(f"The cohort needs a stay. Received: none in folder={str(root)!r}.")
        if most and not any(stays["split"]):
            stays["split"] = split_names(stays["subject"], seed=0)
            chosen = db.put({"stay": np.flatnonzero(stays["split"] == "train")})
            db.execute(f"UPDATE stays SET training = stay IN (FROM {chosen})")
        db.execute(
            f"CREATE VIEW timed AS SELECT stay, (time - cutoff + {span}) / {MICROSECONDS} AS hours,"
            " code, value, training FROM events JOIN stays USING (subject) "
            f"WHERE time BETWEEN cutoff - {span} AND cutoff"
        )
        found = db.rows(
            "SELECT code FROM timed WHERE training AND isfinite(value) GROUP BY code "
            "ORDER BY count(*) DESC, code"
        )
        windows = layout.windows(count, sorted(code for (code,) in found[:most]))
        if not windows.features:
            raise ValueError(
                "No numeric value lies within the horizon before a training label. Received: "
                f"horizon_hours={layout.horizon_hours}. Lengthen it, or name codes in features=."
            )
        numeric = {
            code for (code,) in db.rows("SELECT DISTINCT code FROM timed WHERE value NOTNULL")
        }
        if like is not None:
            # A code whose values the training cohort read does not turn into a count here.
            for x in like.chunks():
                valued = np.flatnonzero(((x != 1) & ~np.isnan(x)).any(axis=(0, 1)))
                numeric |= {like.features[i] for i in valued} - set(like.summed)
        codes = db.put(
            {
                "code": windows.features,
                "feature": np.arange(len(windows.features)),
                "absent": [np.nan if code in numeric else 1.0 for code in windows.features],
            }
        )
        for chunk in db.chunks(
            "SELECT stay, hours, coalesce(feature, -1) AS feature, "
            f"coalesce(value, absent, 1) AS value FROM timed LEFT JOIN {codes} USING (code)"
        ):
            windows.add(chunk["stay"], chunk["hours"], chunk["feature"], chunk["value"])
        ((dropped["events outside every stay's horizon"],),) = db.rows(
            "SELECT count(*) FROM (FROM events WHERE time NOTNULL) AS e ANTI JOIN stays AS s ON "
            f"e.subject = s.subject AND time BETWEEN cutoff - {span} AND cutoff"
        )
        static_features, static = _static(db, count, like, layout.max_gb)

    subjects, times = stays["subject"], stays["cutoff"].astype("datetime64[us]")
    repeated = len(np.unique(subjects)) < count
    metadata = {"prediction_time": times}
    if any(stays["split"]):
        metadata["split"] = np.array([SPLITS.get(name, name or "") for name in stays["split"]])
    windows.dropped += dropped
    return windows.cohort(
        [f"{s}@{t}" for s, t in zip(subjects, times, strict=True)] if repeated else subjects,
        y=stays["y"] if label else None,
        label_names=[label] if label else [],
        static=static if static_features else None,
        static_features=static_features,
        patient_ids=subjects,
        metadata=metadata,
    )


def _stays(
    db: Database, root: Path, labels: Any, span: int, dropped: Counter[str]
) -> tuple[dict[str, np.ndarray], str | None]:
    """Make the table `stays`. Returns its columns and the name of the label's column."""
    label = None
    if labels is None:
        query = (
            f"SELECT subject, min(time) + {span} AS cutoff, 0 AS y FROM events "
            "WHERE time NOTNULL AND code NOT LIKE 'MEDS_BIRTH%' GROUP BY subject"
        )
    else:
        view = View(db, labels, ["subject_id", "prediction_time"], LABELS, rest=False)
        columns = {name: read_numbers(view, name).sql for name in LABELS if name in view}
        filled = (
            n
            for n, sql in columns.items()
            if db.rows(f"FROM {view.name} WHERE {sql} NOTNULL LIMIT 1")
        )
        label = next(filled, None)
        rows = (
            f"SELECT DISTINCT {view['subject_id']}::BIGINT AS subject, "
            f"{read_times(view, 'prediction_time').sql} AS cutoff, "
            f"{columns[label] if label else 0} AS y FROM {view.name}"
        )
        whole = "coalesce(subject NOTNULL AND cutoff NOTNULL AND isfinite(y), false)"
        ((dropped["labels with no subject, time or value"],),) = db.rows(
            f"SELECT count(*) FROM ({rows}) WHERE NOT {whole}"
        )
        query = f"FROM ({rows}) WHERE {whole}"
        if twice := db.rows(f"SELECT subject {query} GROUP BY subject, cutoff HAVING count(*) > 1"):
            raise ValueError(
                f"A subject needs one label at a time. Received: several for subject_id="
                f"{twice[0][0]} in {view.where}. Pass the files of one task as labels=."
            )
    splits = "SELECT NULL::BIGINT AS subject, NULL::VARCHAR AS split"
    training = "true"
    if (path := root / "metadata" / "subject_splits.parquet").exists():
        view = View(db, path, ["subject_id", "split"], rest=False)
        splits = f"SELECT DISTINCT {view['subject_id']} AS subject, {view['split']} AS split "
        splits += f"FROM {view.name}"
        training = "split = 'train'"
        if twice := db.rows(f"SELECT subject FROM ({splits}) GROUP BY 1 HAVING count(*) > 1"):
            raise ValueError(
                f"A subject belongs to one split. Received: subject_id={twice[0][0]} in several."
            )
    db.execute(
        "CREATE TABLE stays AS SELECT row_number() OVER (ORDER BY subject, cutoff) - 1 AS stay, *, "
        f"{training} AS training FROM ({query}) LEFT JOIN ({splits}) USING (subject)"
    )
    return db.arrays("FROM stays ORDER BY stay"), label


def _static(
    db: Database, stays: int, like: Cohort | None, max_gb: float
) -> tuple[list[str], np.ndarray]:
    """A static code is its value if it has one, and otherwise 1 or 0."""
    db.execute(
        "CREATE TABLE static AS SELECT stay, training, "
        "if(time ISNULL, code, 'age') AS name, "
        f"avg(if(time ISNULL, value, (cutoff - time) / {YEAR})) AS value "
        "FROM events JOIN stays USING (subject) "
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
    if like is not None and like.static is not None and len(like):
        flags = np.isin(like.static, (0, 1)).all(axis=0)
        numeric = {names[i] for i in np.flatnonzero(~flags)}
    matrix = np.tile(np.array([np.nan if n in numeric else 0 for n in names], "f4"), (stays, 1))
    if names:
        columns = db.put({"name": names, "position": np.arange(len(names))})
        cells = db.arrays(f"SELECT stay, position, value FROM static JOIN {columns} USING (name)")
        at = cells["stay"], cells["position"]
        matrix[at] = np.where(np.isfinite(cells["value"]), cells["value"], matrix[at] + 1)
    return names, matrix
