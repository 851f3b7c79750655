"""MIMIC-III (Johnson et al., 2016), with the cohort and tasks of the FG-LSTM paper."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.databases import mimic3_labels
from keras_fglstm.data.databases.mimic3_items import (
    CREATININE,
    IRRIGANT_IN,
    MAX_URINE,
    PAPER_FEATURES,
    URINE,
)
from keras_fglstm.data.databases.pipeline import Pipeline
from keras_fglstm.data.databases.sql import ID, NUMBER, TEXT, TIME, Schema
from keras_fglstm.data.splitting import split_names
from keras_fglstm.data.windows import MAX_GB, Windows, count_steps

TASKS = ("mortality", "aki", "icd9")
COHORTS = ("full", "metavision", "carevue")
# Each table's column of numbers, and its flag for errors.
EVENTS = {
    "LABEVENTS": ("valuenum", "error"),
    "OUTPUTEVENTS": ("value", "iserror"),
    "CHARTEVENTS": ("valuenum", "error"),
}
SCHEMAS = {
    "ADMISSIONS": Schema(
        {"subject_id": ID, "hadm_id": ID, "hospital_expire_flag": ID, "admission_type": TEXT}
        | dict.fromkeys(["admittime", "dischtime", "deathtime"], TIME),
        optional=["admission_type", "deathtime"],
    ),
    "PATIENTS": Schema({"subject_id": ID, "gender": TEXT, "dob": TIME}),
    "ICUSTAYS": Schema({"hadm_id": ID, "dbsource": TEXT}),
    "DIAGNOSES_ICD": Schema({"hadm_id": ID, "icd9_code": TEXT}),
    **dict.fromkeys(["D_ITEMS", "D_LABITEMS"], Schema({"itemid": ID, "label": TEXT})),
    **{
        # Floats, because pandas saves a column of whole numbers that has gaps as 142345.0.
        name: Schema(
            {"hadm_id": "float64", "itemid": ID, "charttime": TIME, value: NUMBER, error: NUMBER}
            | ({"subject_id": ID} if name == "LABEVENTS" else {}),
            optional=[error, "subject_id"],
        )
        for name, (value, error) in EVENTS.items()
    },
}
CANDIDATES = """
    SELECT hadm_id::BIGINT AS id, subject_id::BIGINT AS patient, admittime,
        admission_type AS admission, hospital_expire_flag AS died,
        date_diff('second', admittime, dischtime) AS length,
        date_diff('second', admittime, deathtime) AS death,
        -- Ages over 89 are stored as about 300.
        if(dob ISNULL, NULL, least(date_sub('year', dob, admittime), 90)) AS age,
        (gender = 'F')::DOUBLE AS female,
        hadm_id IN (
            SELECT hadm_id FROM icustays WHERE hadm_id NOTNULL
            GROUP BY hadm_id HAVING bool_and(lower(dbsource) = 'metavision')) AS metavision
    FROM admissions LEFT JOIN patients USING (subject_id) WHERE hadm_id NOTNULL
"""
CATEGORIES = {"admission": ["ELECTIVE", "EMERGENCY", "URGENT"]}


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
    """Load the hospital admissions of adults who were alive and in hospital at the horizon.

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
    required = ["ADMISSIONS", "PATIENTS", *EVENTS]
    required += ["DIAGNOSES_ICD"] * (task == "icd9") + ["ICUSTAYS"] * (cohort != "full")
    count_steps(window_minutes, horizon_hours)  # refuses wrong ones before a long read
    rules = _stay_rules(cohort, horizon_hours)

    with Pipeline(SCHEMAS) as db:
        db.locate(folder, required)
        db.load("ADMISSIONS", "PATIENTS", "ICUSTAYS", "DIAGNOSES_ICD")
        db.select(CANDIDATES, rules)
        count = len(db.stays["id"])
        metadata = {"mortality": db.stays["died"].astype(np.float32)}
        if "ICUSTAYS" in db.paths:
            metadata["metavision"] = db.stays["metavision"]

        def make_windows(names: Sequence[str]) -> Windows:
            return Windows(count, names, window_minutes, horizon_hours, max_gb=max_gb)

        events = _events(db, horizon_hours)
        if isinstance(features, int):
            make_windows([""] * features)  # refuses a tensor that is too large before the long read
            metadata["split"] = split_names(db.stays["patient"], seed)
            held = list(events)
            items = _most_frequent(db, held, metadata["split"] == "train", features)
            events = (held.pop() for _ in range(len(held)))
        else:
            items = dict(features or PAPER_FEATURES)
        windows = make_windows(list(items))
        position = np.full(2 + max((i for ids in items.values() for i in ids), default=0), -1)
        for feature, ids in enumerate(items.values()):
            position[list(ids)] = feature
        for e in events:
            windows.add(e["stay"], e["hours"], position.take(e["feature"], mode="clip"), e["value"])

        onset = mimic3_labels.aki_onset(db)
        metadata |= {"aki_onset": onset, "aki": (onset > horizon_hours).astype(np.float32)}
        if "DIAGNOSES_ICD" in db.paths:
            metadata["icd9"] = mimic3_labels.icd9_groups(db)

    earlier = (onset <= horizon_hours) & exclude_earlier_aki
    earlier_rule = f"admissions with AKI by hour {horizon_hours:g}"
    db.dropped[earlier_rule] = int(earlier.sum())
    result = db.cohort(
        windows,
        ["age", "female"],
        CATEGORIES,
        y=metadata[task],
        label_names=list(mimic3_labels.ICD9_GROUPS) if task == "icd9" else [task],
        metadata=metadata,
    )
    result = result[~earlier] if exclude_earlier_aki else result
    if verbose:
        removed = {
            rule: db.dropped[rule] for rule in [*rules, *[earlier_rule] * exclude_earlier_aki]
        }
        lines = "".join(f"{-n:>9,}  {rule}\n" for rule, n in removed.items())
        print(
            f"{len(result) + sum(removed.values()):>9,}  admissions in MIMIC-III\n{lines}{result}"
        )
    return result


def _stay_rules(cohort: str, horizon_hours: float) -> dict[str, str]:
    seconds = horizon_hours * 3600
    rules = {
        "admissions with no age, times or outcome": "age + length + died ISNULL",
        "admissions under age 18": "age < 18",
        f"admissions shorter than {horizon_hours:g} hours": f"length < {seconds}",
        # The discharge can be recorded days after the death.
        f"admissions with death by hour {horizon_hours:g}": f"death <= {seconds}",
    }
    if cohort != "full":
        rules[f"admissions outside the {cohort} cohort"] = f"metavision = {cohort == 'carevue'}"
    return rules


def _events(db: Pipeline, horizon_hours: float) -> Iterator[dict[str, np.ndarray]]:
    """Yield the events up to the horizon, with item ids as `feature`, and keep those for AKI."""
    renal = [*URINE, IRRIGANT_IN]
    faults = {
        "events with no admission id": "hadm_id ISNULL",
        "events of other admissions": "stay ISNULL",
        "events marked as errors": "error = 1",
        "events with no time": "seconds ISNULL",
        "events before hour 0": "seconds < 0",
        "events after the horizon": f"seconds > {horizon_hours * 3600}",
        "events with no numeric value": "value ISNULL OR feature ISNULL",
        "impossible urine volumes": f"value >= {MAX_URINE} AND feature IN {renal}",
    }
    seconds = "date_diff('second', admittime, charttime)"
    sound = "error IS DISTINCT FROM 1 AND isfinite(value)"
    for name, (value, error) in EVENTS.items():
        rows = f"""
            SELECT batch.* EXCLUDE ({value}, {error}), stay, patient, length, itemid AS feature,
                {value} AS value, {error} AS error, {seconds} AS seconds, {seconds} / 3600 AS hours
            FROM batch LEFT JOIN stays ON TRY_CAST(hadm_id AS BIGINT) = id"""
        for _ in db.scan(name):
            yield from db.events(rows, faults)
            if name == "OUTPUTEVENTS":
                db.append(
                    "urine",
                    f"""SELECT stay, seconds, if(itemid = {IRRIGANT_IN}, -value, value) AS value
                    FROM ({rows}) WHERE itemid IN {renal} AND {sound} AND value < {MAX_URINE}
                        AND seconds BETWEEN 0 AND length""",
                )
            elif name == "LABEVENTS":
                # By patient, since a test from before the admission seldom bears its id.
                db.append(
                    "creatinine",
                    f"""SELECT stays.stay, {seconds} AS seconds, value
                    FROM ({rows}) AS test JOIN stays
                        ON coalesce(test.subject_id, test.patient) = stays.patient
                    WHERE itemid = {CREATININE} AND {sound}
                        AND {seconds} BETWEEN -{mimic3_labels.BASELINE} * 3600 AND stays.length""",
                )


def _most_frequent(
    db: Pipeline, events: list[dict[str, np.ndarray]], training: np.ndarray, most: int
) -> dict[str, Sequence[int]]:
    counts: Counter[int] = Counter()
    for batch in events:
        items, n = np.unique(batch["feature"][training[batch["stay"]]], return_counts=True)
        counts.update(dict(zip(items.tolist(), n.tolist(), strict=True)))
    db.load("D_ITEMS", "D_LABITEMS")
    names = dict(db.rows("FROM D_ITEMS UNION ALL FROM D_LABITEMS"))
    top = sorted(counts, key=lambda item: (-counts[item], item))[:most]
    return {f"{names.get(item) or 'Item'} ({item})": (item,) for item in top}
