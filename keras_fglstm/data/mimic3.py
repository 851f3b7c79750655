"""MIMIC-III (Johnson et al., 2016), with the cohort and tasks of the FG-LSTM paper."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_fglstm.data.cohort import Cohort, split_names
from keras_fglstm.data.database import Database
from keras_fglstm.data.files import find_table, require_table
from keras_fglstm.data.labels import ICD9_GROUPS, aki_onset, icd9_groups
from keras_fglstm.data.mimic3_items import CREATININE, IRRIGANT_IN, PAPER_FEATURES, URINE
from keras_fglstm.data.windows import MAX_GB, Windows

TASKS = ("mortality", "aki", "icd9")
COHORTS = ("full", "metavision", "carevue")
ADMISSION_TYPES = ("ELECTIVE", "EMERGENCY", "URGENT")
# Each table's column of numbers, its flag for errors, and the items that AKI is read from.
EVENTS = {
    "LABEVENTS": ("valuenum", "error", (CREATININE,)),
    "OUTPUTEVENTS": ("value", "iserror", (*URINE, IRRIGANT_IN)),
    "CHARTEVENTS": ("valuenum", "error", ()),
}
ID, TIME = "int32", "timestamp[us]"


def load_mimic3(
    folder: str | os.PathLike[str],
    task: str = "mortality",
    *,
    cohort: str = "full",
    features: int | Mapping[str, Sequence[int]] | None = None,
    window_minutes: float = 20,
    horizon_hours: float = 48,
    exclude_earlier_aki: bool = False,
    seed: int = 0,
    max_gb: float = MAX_GB,
    verbose: bool = True,
) -> Cohort:
    """Load the hospital admissions of adults who stayed until the horizon or longer.

    Hour 0 is the admission to hospital. Each event table is read once.

    Args:
        folder: PhysioNet's `.csv.gz` or `.csv` files, of the full database or the demo.
        task: "mortality" in hospital, "aki" with its onset after the horizon, or "icd9".
        cohort: "full"; "metavision", whose ICU stays are all in that system; or "carevue",
            the others.
        features: None for the 100 of the paper's Table S8, a number for the items most frequent
            among the training patients, or item ids by feature name.
        window_minutes: The length of a step. Measurements in one window are averaged.
        horizon_hours: The time of prediction.
        exclude_earlier_aki: Leave out stays with AKI by the horizon, which otherwise count as
            negative for that task.
        seed: The split whose training patients choose the features, if `features` is a number.
            The cohort's `split()` then gives that split.
        max_gb: The largest tensor to make.
        verbose: Print how many admissions each rule removed.

    Returns:
        The admissions in order of id. `x` is `(stays, steps, features)`, and `y` is `(stays,)`,
        or `(stays, 20)` for "icd9". `metadata` holds the labels of every task under the task's
        name, `"aki_onset"` in hours, and `"metavision"`.
    """
    for name, given, allowed in (("task", task, TASKS), ("cohort", cohort, COHORTS)):
        if given not in allowed:
            raise ValueError(f"{name} must be one of {allowed}. Received: {name}={given!r}.")
    if features is not None and (features < 1 if isinstance(features, int) else not features):
        raise ValueError(f"A cohort needs at least one feature. Received: features={features}.")
    paths = {name: require_table(folder, name) for name in ("ADMISSIONS", "PATIENTS", *EVENTS)}
    for name, needed in (("DIAGNOSES_ICD", task == "icd9"), ("ICUSTAYS", cohort != "full")):
        if path := (require_table if needed else find_table)(folder, name):
            paths[name] = path

    with Database() as db:
        rules = _select_stays(db, paths, cohort, horizon_hours)
        stays = db.arrays("FROM stays ORDER BY stay")
        count, dropped = len(stays["stay"]), Counter(rules)
        if not count:
            raise ValueError(f"No admission is left in the cohort. Removed: {rules}.")
        metadata = {"mortality": stays["died"].astype(np.float32)}
        if "ICUSTAYS" in paths:
            metadata["metavision"] = stays["metavision"]

        def make_windows(names: Sequence[str]) -> Windows:
            return Windows(count, names, window_minutes, horizon_hours, max_gb=max_gb)

        events = _events(db, paths, horizon_hours, dropped)
        if isinstance(features, int):
            make_windows([""] * features)  # refuses a tensor that is too large before the long read
            metadata["split"] = split_names(stays["subject_id"], seed)
            held = list(events)
            items = _most_frequent(db, folder, held, metadata["split"] == "train", features)
            events = (held.pop() for _ in range(len(held)))
        else:
            items = dict(features or PAPER_FEATURES)
        windows = make_windows(list(items))
        position = np.full(2 + max((i for ids in items.values() for i in ids), default=0), -1)
        for feature, ids in enumerate(items.values()):
            position[list(ids)] = feature
        for e in events:
            feature_of = position.take(e["itemid"], mode="clip")
            windows.add(e["stay"], e["seconds"] / 3600, feature_of, e["value"])

        onset = aki_onset(
            db,
            count,
            f"FROM renal WHERE itemid = {CREATININE}",
            f"SELECT stay, seconds, if(itemid = {IRRIGANT_IN}, -value, value) AS value "
            f"FROM renal WHERE itemid <> {CREATININE}",
        )
        metadata |= {"aki_onset": onset, "aki": (onset > horizon_hours).astype(np.float32)}
        if "DIAGNOSES_ICD" in paths:
            db.load("diagnoses", paths["DIAGNOSES_ICD"], {"hadm_id": ID, "icd9_code": "string"})
            codes = db.arrays(
                "SELECT stay, icd9_code FROM diagnoses JOIN stays USING (hadm_id) "
                "WHERE icd9_code NOTNULL"
            )
            metadata["icd9"] = icd9_groups(count, codes["stay"], codes["icd9_code"])

    if exclude_earlier_aki:
        rules[f"admissions with AKI by hour {horizon_hours:g}"] = int(
            (onset <= horizon_hours).sum()
        )
    windows.dropped = Counter({**rules, **(dropped + windows.dropped)})
    static = {"age": stays["age"], "female": stays["female"]}
    static |= {f"admission={kind}": stays["admission_type"] == kind for kind in ADMISSION_TYPES}
    result = windows.cohort(
        stays["hadm_id"].astype(np.int64),
        y=metadata[task],
        label_names=list(ICD9_GROUPS) if task == "icd9" else [task],
        static=np.column_stack(list(static.values())),
        static_features=list(static),
        patient_ids=stays["subject_id"].astype(np.int64),
        metadata=metadata,
    )
    if exclude_earlier_aki:
        result = result[~(onset <= horizon_hours)]
    if verbose:
        removed = "".join(f"{-n:>9,}  {rule}\n" for rule, n in rules.items())
        total = len(result) + sum(rules.values())
        print(f"{total:>9,}  admissions in MIMIC-III\n{removed}{result}")
    return result


def _select_stays(
    db: Database, paths: Mapping[str, Path], cohort: str, horizon_hours: float
) -> dict[str, int]:
    """Make the table `stays`. Returns how many admissions each rule removed, in order."""
    admission = {"subject_id": ID, "hadm_id": ID, "admittime": TIME, "dischtime": TIME}
    admission |= {"hospital_expire_flag": "int8", "admission_type": "string"}
    db.load("admissions", paths["ADMISSIONS"], admission, optional=["admission_type"])
    db.load("patients", paths["PATIENTS"], {"subject_id": ID, "gender": "string", "dob": TIME})
    metavision = "false"
    if "ICUSTAYS" in paths:
        db.load("icustays", paths["ICUSTAYS"], {"hadm_id": ID, "dbsource": "string"})
        metavision = """hadm_id IN (
            SELECT hadm_id FROM icustays WHERE hadm_id NOTNULL
            GROUP BY hadm_id HAVING bool_and(lower(dbsource) = 'metavision'))"""
    db.execute(f"""
        CREATE TABLE candidates AS SELECT DISTINCT
            hadm_id, subject_id, admittime, admission_type, hospital_expire_flag AS died,
            date_diff('second', admittime, dischtime) AS length,
            -- Ages over 89 are stored as about 300.
            if(dob ISNULL, NULL, least(date_sub('year', dob, admittime), 90)) AS age,
            (gender = 'F')::DOUBLE AS female, {metavision} AS metavision
        FROM admissions LEFT JOIN patients USING (subject_id) WHERE hadm_id NOTNULL
    """)
    if twice := db.rows("SELECT hadm_id FROM candidates GROUP BY hadm_id HAVING count(*) > 1"):
        raise ValueError(f"Each admission must appear once. Received: hadm_id={twice[0][0]} twice.")
    rules = {
        "admissions with no age, times or outcome": "age + length + died ISNULL",
        "admissions under age 18": "age < 18",
        f"admissions shorter than {horizon_hours:g} hours": f"length < {horizon_hours * 3600}",
    }
    if cohort != "full":
        rules[f"admissions outside the {cohort} cohort"] = f"metavision = {cohort == 'carevue'}"
    removed = {
        rule: db.rows(f"DELETE FROM candidates WHERE {sql}")[0][0] for rule, sql in rules.items()
    }
    db.execute(
        "CREATE TABLE stays AS "
        "SELECT (row_number() OVER (ORDER BY hadm_id) - 1)::INT AS stay, * FROM candidates"
    )
    return removed


def _events(
    db: Database, paths: Mapping[str, Path], horizon_hours: float, dropped: Counter[str]
) -> Iterator[dict[str, np.ndarray]]:
    """Yield the cohort's numeric events up to the horizon, and fill the table `renal` for AKI."""
    faults = {
        "events with no admission id": "batch.hadm_id ISNULL",
        "events of other admissions": "stay ISNULL",
        "events marked as errors": "error = 1",
        "events with no time": "seconds ISNULL",
        "events before hour 0": "seconds < 0",
        "events after the horizon": f"seconds > {horizon_hours * 3600}",
        "events with no numeric value": "value ISNULL OR itemid ISNULL",
    }
    cases = " ".join(f"WHEN {sql} THEN {i}" for i, sql in enumerate(faults.values(), 1))
    for name, (value, error, renal) in EVENTS.items():
        # Floats, because pandas saves a column of whole numbers that has gaps as 142345.0.
        types = {"hadm_id": "float64", "itemid": ID, "charttime": TIME}
        types |= {value: "float32", error: "float32"}
        rows = f"""
            SELECT stay, itemid, length, batch.{value} AS value, batch.{error} AS error,
                TRY_CAST(date_diff('second', admittime, charttime) AS INT) AS seconds,
                (CASE {cases} ELSE 0 END)::TINYINT AS fault
            FROM batch LEFT JOIN stays ON TRY_CAST(batch.hadm_id AS INT) = stays.hadm_id"""
        columns = ", ".join(f"coalesce({c}, 0) AS {c}" for c in ("stay", "itemid", "seconds"))
        for _ in db.scan("batch", paths[name], types, optional=[error]):
            events = db.arrays(f"SELECT {columns}, value, fault FROM ({rows})")
            fault = events.pop("fault")
            counts = np.bincount(fault, minlength=len(faults) + 1)[1:].tolist()
            dropped.update(dict(zip(faults, counts, strict=True)))
            kept = np.flatnonzero(fault == 0)
            yield {column: values[kept] for column, values in events.items()}
            if renal:
                db.append(
                    "renal",
                    f"SELECT stay, itemid, seconds, value FROM ({rows}) WHERE itemid IN {[*renal]} "
                    "AND error IS DISTINCT FROM 1 AND isfinite(value) "
                    "AND seconds BETWEEN 0 AND length",
                )


def _most_frequent(
    db: Database,
    folder: str | os.PathLike[str],
    events: list[dict[str, np.ndarray]],
    training: np.ndarray,
    most: int,
) -> dict[str, Sequence[int]]:
    counts: Counter[int] = Counter()
    for batch in events:
        items, n = np.unique(batch["itemid"][training[batch["stay"]]], return_counts=True)
        counts.update(dict(zip(items.tolist(), n.tolist(), strict=True)))
    names: dict[int, str] = {}
    for table in ("D_ITEMS", "D_LABITEMS"):
        if path := find_table(folder, table):
            db.load(table, path, {"itemid": ID, "label": "string"})
            names |= dict(db.rows(f"SELECT itemid, label FROM {table}"))
    top = sorted(counts, key=lambda item: (-counts[item], item))[:most]
    return {f"{names.get(item) or 'Item'} ({item})": (item,) for item in top}
