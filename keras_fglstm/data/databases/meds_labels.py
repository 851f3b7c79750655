"""Read a table in the MEDS label schema."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from keras_fglstm.data.databases.pipeline import Pipeline
from keras_fglstm.data.tables import cells, files, unused
from keras_fglstm.data.tables.numbers import NumberReader
from keras_fglstm.data.tables.sheet import Report, Sheet
from keras_fglstm.data.tables.stays import read_ids
from keras_fglstm.data.tables.times import ELAPSED, read_times
from keras_fglstm.schema import Schema

CATEGORICAL = "categorical_value"
VALUES = ("boolean_value", "integer_value", "float_value", CATEGORICAL)


def shards(folder: str | os.PathLike[str]) -> list[str]:
    """The Parquet files below a folder. Tools leave their logs beside them."""
    found = [file.path for file in files.expand(folder)]
    return [path for path in found if path.endswith(".parquet")] or found


def read(db: Pipeline, labels: Any, like: Schema | None) -> dict[str, Any]:
    """Make the table `labels` of `patient`, `cutoff` and `y`. Returns arguments of `Cohort`."""
    if isinstance(labels, str | os.PathLike) and Path(labels).expanduser().is_dir():
        labels = shards(labels)
    required = ["subject_id", "prediction_time"]
    sheet = Sheet(db.scratch, labels, "labels", required, lambda header: VALUES)
    filled = [n for n in VALUES if any(a.null_count < len(a) for a in sheet.column(n))]
    if not any(name in sheet for name in VALUES) and sheet.header[2:]:
        raise ValueError(
            f"MEDS labels are in one of the columns {VALUES}. Received: columns={sheet.header} in "
            f"{sheet.where}. Use Table(source, rename={{old: new}})."
        )
    times = read_times(sheet, ["prediction_time"])
    if len(filled) > 1 or times.kind == ELAPSED:
        raise ValueError(
            f"MEDS labels need timestamps and one column of values. Received: {times.kind} and "
            f"{filled} in {sheet.where}. Pass the files of one task as labels=."
        )
    texts, ids = read_ids(sheet, "subject_id")
    subjects = np.array([text and text.removesuffix(".0") for text in ids], object)
    patient = np.concatenate(
        [texts.look_up(array, subjects) for array in sheet.column("subject_id")]
    )
    cutoff = np.concatenate([*sheet.map(times.read, "prediction_time")])
    y, classes = _values(sheet, filled[0], like) if filled else (np.zeros(sheet.rows), [])
    unused.check_options([sheet], [], predicting=False, report=Report())
    rows = db.put({"patient": patient, "cutoff": cutoff, "y": y})
    db.execute(
        "CREATE TABLE labels AS SELECT DISTINCT TRY_CAST(patient AS BIGINT) AS patient, "
        f"cutoff::BIGINT AS cutoff, if(isfinite(y), y, NULL) AS y FROM {rows}"
    )
    # A row that lacks something is counted once, and cannot clash with a whole one.
    whole = "(patient NOTNULL AND cutoff NOTNULL AND y NOTNULL)"
    ((db.dropped["labels with no subject, time or value"],),) = db.rows(
        f"DELETE FROM labels WHERE NOT {whole}"
    )
    if twice := db.rows("SELECT patient FROM labels GROUP BY patient, cutoff HAVING count(*) > 1"):
        raise ValueError(
            f"A subject needs one label at a time. Received: several for subject_id="
            f"{twice[0][0]} in {sheet.where}. Pass the files of one task as labels=."
        )
    return {"label_names": filled, "classes": classes}


def _values(sheet: Sheet, name: str, like: Schema | None) -> tuple[np.ndarray, list[str]]:
    """Each row's label, and for a categorical one the classes that its numbers stand for."""
    missing = sheet.options.missing_codes(name)
    if name != CATEGORICAL:
        reader = NumberReader.of(sheet, name)
        return np.concatenate([reader(array, missing).values for array in sheet.column(name)]), []
    texts = cells.Texts(sheet.column(name))
    found = sorted(text for text in texts.values if text and text not in missing)
    classes = like.classes if like is not None and like.classes else found
    if unknown := [text for text in found if text not in classes]:
        raise ValueError(
            f"With like=, the classes are the training cohort's: {classes}. Received: {unknown} "
            f"in {sheet.where}."
        )
    numbers = np.array([classes.index(text) if text in found else np.nan for text in texts.values])
    return np.concatenate([texts.look_up(array, numbers) for array in sheet.column(name)]), classes
