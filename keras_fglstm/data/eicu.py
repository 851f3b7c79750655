"""The eICU Collaborative Research Database, with the XMI-ICU study's cohort and variables.

`load_mimic4` follows the names, units and steps that are set here.
"""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.database import Database, literal
from keras_fglstm.data.files import find_table, require_table
from keras_fglstm.data.windows import MAX_GB, Windows

ID, NUMBER, TEXT = "int32", "float", "string"  # Names that both Arrow and DuckDB know.
STAY = "patientunitstayid"
# fmt: off
LABS = {  # The supplement's Table S2, and each test's `labname`.
    "ALT": "ALT (SGPT)", "AST": "AST (SGOT)", "Albumin": "albumin",
    "Alkaline phosphatase": "alkaline phos.", "Anion gap": "anion gap", "BUN": "BUN",
    "Base excess": "Base Excess", "Basophils": "-basos", "Bedside glucose": "bedside glucose",
    "Bicarbonate": "bicarbonate", "Bilirubin": "total bilirubin", "Calcium": "calcium",
    "Creatinine": "creatinine", "Eosinophils": "-eos", "FiO2": "FiO2", "Glucose": "glucose",
    "HCO3": "HCO3", "Hematocrit": "Hct", "Hemoglobin": "Hgb", "INR": "PT - INR",
    "Lactate": "lactate", "MCH": "MCH", "MCHC": "MCHC", "MCV": "MCV", "MPV": "MPV",
    "Magnesium": "magnesium", "Monocytes": "-monos", "Neutrophils": "-polys", "PT": "PT",
    "PTT": "PTT", "Phosphate": "phosphate", "Platelets": "platelets x 1000",
    "Potassium": "potassium", "Protein": "total protein", "RBC": "RBC", "RDW": "RDW",
    "SaO2": "O2 Sat (%)", "Sodium": "sodium", "Troponin I": "troponin - I",
    "Urine specific gravity": "urinary specific gravity", "WBC": "WBC x 1000", "pCO2": "paCO2",
    "pH": "pH", "pO2": "paO2",
}
VITALS = {  # The column of vitalPeriodic, and the value names of nurseCharting.
    "SBP": ("systemicsystolic", ["Non-Invasive BP Systolic", "Invasive BP Systolic"]),
    "DBP": ("systemicdiastolic", ["Non-Invasive BP Diastolic", "Invasive BP Diastolic"]),
    "Mean BP": ("systemicmean", ["Non-Invasive BP Mean", "Invasive BP Mean"]),
    "Heart rate": ("heartrate", ["Heart Rate"]),
    "Respiratory rate": ("respiration", ["Respiratory Rate"]),
    "SpO2": ("sao2", ["O2 Saturation"]),
    "Temperature": ("temperature", ["Temperature (C)"]),
}
CUFF = {"SBP": "noninvasivesystolic", "DBP": "noninvasivediastolic", "Mean BP": "noninvasivemean"}
# Past these, a value is a loose sensor, a slip of the keyboard or a code for unknown.
LIMITS = {
    "SBP": (10, 300), "DBP": (1, 250), "Mean BP": (10, 250), "Heart rate": (0, 300),
    "Respiratory rate": (0, 100), "SpO2": (10, 100), "SaO2": (10, 100), "FiO2": (20, 100),
    "Temperature": (25, 45), "pH": (6.3, 8), "Glucose": (5, 2500), "Bedside glucose": (5, 2500),
    "Height": (100, 250), "Weight": (20, 400), "Daily weight": (20, 400),
}
LEVELS = {  # Fixed, so that both databases have the same columns.
    "Sex": ["Female", "Male"], "Ethnicity": ["Asian", "Black", "Caucasian", "Hispanic", "Other"],
}
# fmt: on
# Table S1. Its other strings are longer paths under these.
HEART_ATTACK = (
    "ASHD|acute coronary syndrome",
    "ASHD|coronary artery disease / myocardial infarction",
    "ASHD|coronary artery disease|known / myocardial infarction",
    "Acute MI location",
    "Non-operative|Diagnosis|Cardiovascular|Infarction, acute myocardial (MI)",
    "Cardiovascular (R)/Myocardial Infarction",
)
DIAGNOSES = {
    "diagnosis": ("diagnosisstring", "diagnosisoffset"),
    "admissionDx": ("admitdxpath", "admitdxenteredoffset"),
    "pastHistory": ("pasthistorypath", "pasthistoryenteredoffset"),
}
EVENTS = ("lab", "vitalAperiodic", "vitalPeriodic", "nurseCharting", "respiratoryCare")


def load_eicu(
    folder: str | os.PathLike[str],
    stays: str = "mi",
    *,
    window_minutes: float = 60,
    horizon_hours: float = 48,
    max_gb: float = MAX_GB,
) -> Cohort:
    """Load ICU stays of eICU, with death in hospital as the label.

    Hour 0 is the admission to the unit. A table of measurements that is absent gives a warning.

    Args:
        folder: PhysioNet's `.csv.gz` or `.csv` files, of the full database or the demo.
        stays: "mi" for ages 18 to 89, more than 5 hours in the unit, an APACHE IVa result, and a
            heart attack, acute or past, entered before hour 5. "all" for every stay that has a
            length and an outcome.
        window_minutes: The length of a step. Measurements in one window are averaged.
        horizon_hours: Later measurements are dropped. Shorter stays are kept.
        max_gb: The largest tensor to make.

    Returns:
        The stays in order of id. `x` is `(stays, steps, 52)`. `metadata` holds
        `"discharge_hours"`, and `"apache"`, the death risk of APACHE IVa.
    """
    needed = ["apachePatientResult", *DIAGNOSES] if check_stays(stays) else []
    paths, absent = locate(
        folder, ["patient", *needed], ["apachePatientResult", "hospital", *EVENTS]
    )
    with Database() as db:
        _candidates(db, paths)
        rules = {}
        if stays == "mi":
            _diagnosed(db, paths)
            rules = {
                "stays with no APACHE IVa result": "id NOT IN (SELECT id FROM apache)",
                "stays with no heart attack entered by hour 5": "id NOT IN (FROM diagnosed)",
            }
        removed, chosen = select(db, stays, rules)
        features = [*LABS, *VITALS, "Ventilation"]
        windows = Windows(len(chosen["id"]), features, window_minutes, horizon_hours, max_gb=max_gb)
        windows.dropped.update(removed | absent)
        for query in _events(db, paths, features):
            rows = f"SELECT stay, minutes / 60 AS hours, feature, value FROM ({query})"
            add(windows, chosen, db.arrays(f"{rows} JOIN stays USING (id) WHERE value NOTNULL"))
    return finish(windows, chosen, metadata=["apache"])


def _candidates(db: Database, paths: Mapping[str, Path]) -> None:
    numbers = [
        "admissionheight",
        "admissionweight",
        "unitdischargeoffset",
        "hospitaldischargeoffset",
    ]
    texts = ["uniquepid", "gender", "age", "ethnicity", "hospitaldischargestatus", "unittype"]
    types = dict.fromkeys([*texts, "unitadmitsource", "unitstaytype"], TEXT)
    db.load("patient", paths["patient"], {STAY: ID, "hospitalid": ID} | types | _floats(numbers))
    result = ["apacheversion", "physicianspeciality"]
    optional = {
        "hospital": {"hospitalid": ID}
        | dict.fromkeys(["numbedscategory", "teachingstatus", "region"], TEXT),
        "apachePatientResult": {STAY: ID, "predictedhospitalmortality": NUMBER}
        | dict.fromkeys(result, TEXT),
    }
    for name, columns in optional.items():
        if name in paths:
            db.load(name, paths[name], columns)
        else:
            db.execute(f"CREATE TABLE {name} ({', '.join(map(' '.join, columns.items()))})")
    db.execute(f"""
        CREATE TABLE apache AS SELECT {STAY} AS id, min(physicianspeciality) AS speciality,
            nullif(max(predictedhospitalmortality), -1) AS apache
        FROM apachePatientResult WHERE lower(apacheversion) = 'iva' AND {STAY} NOTNULL GROUP BY 1;
        CREATE TABLE candidates AS SELECT DISTINCT
            {STAY} AS id, coalesce(uniquepid, 'stay ' || {STAY}) AS patient, apache,
            CASE lower(hospitaldischargestatus) WHEN 'expired' THEN 1 WHEN 'alive' THEN 0 END
                AS died,
            -- A death can be recorded before the bed is cleared.
            if(died = 1 AND hospitaldischargeoffset < unitdischargeoffset,
                hospitaldischargeoffset, unitdischargeoffset)::DOUBLE / 60 AS discharge_hours,
            if(starts_with(patient.age, '>'), 90, TRY_CAST(patient.age AS DOUBLE)) AS "Age",
            admissionheight AS "Height", admissionweight AS "Weight",
            TRY_CAST(teachingstatus AS BOOLEAN)::DOUBLE AS "Teaching hospital",
            CASE lower(gender) WHEN 'female' THEN 'Female' WHEN 'male' THEN 'Male' END AS "Sex",
            {ethnicity("patient.ethnicity")} AS "Ethnicity", unittype AS "Unit type",
            unitadmitsource AS "Admitted from", unitstaytype AS "Stay type",
            numbedscategory AS "Beds", region AS "Region", speciality AS "Physician"
        FROM patient LEFT JOIN hospital USING (hospitalid) LEFT JOIN apache ON apache.id = {STAY}
        WHERE {STAY} NOTNULL
    """)


def _floats(columns: Sequence[str]) -> dict[str, str]:
    return dict.fromkeys(columns, NUMBER)


def _diagnosed(db: Database, paths: Mapping[str, Path]) -> None:
    for name, (path, minutes) in DIAGNOSES.items():
        match = " OR ".join(f"contains(lower({path}), {literal(s.lower())})" for s in HEART_ATTACK)
        for _ in db.scan("batch", paths[name], {STAY: ID, path: TEXT, minutes: NUMBER}):
            found = f"{STAY} NOTNULL AND {minutes} < 300 AND ({match})"
            db.append("diagnosed", f"SELECT DISTINCT {STAY} FROM batch WHERE {found}")


def _events(db: Database, paths: Mapping[str, Path], features: list[str]) -> Iterator[str]:
    """Read each table in batches. Yields queries for a batch's id, minutes, feature and value."""

    def read(table: str, time: str, types: dict[str, str], *selections: str) -> Iterator[str]:
        if table in paths:
            start = f"SELECT {STAY} AS id, {time}::DOUBLE AS minutes,"
            for _ in db.scan("batch", paths[table], {STAY: ID, time: NUMBER} | types):
                yield " UNION ALL ".join(f"{start} {selection}" for selection in selections)

    def named(names: Mapping[str, str], column: str, value: str) -> str:
        positions = [features.index(feature) for feature in names.values()]
        table = db.put({"name": [name.lower() for name in names], "feature": positions})
        return f"feature, {value} AS value FROM batch JOIN {table} ON name = lower({column})"

    def wide(table: str, columns: Mapping[str, str]) -> Iterator[str]:
        each = (
            f"{features.index(f)} AS feature, {c} AS value FROM batch" for f, c in columns.items()
        )
        return read(table, "observationoffset", _floats([*columns.values()]), *each)

    percent = "if(name = 'fio2' AND labresult <= 1, 100 * labresult, labresult)"
    labs = named({name: feature for feature, name in LABS.items()}, "labname", percent)
    yield from read("lab", "labresultoffset", {"labname": TEXT, "labresult": NUMBER}, labs)
    yield from wide("vitalAperiodic", CUFF)
    yield from wide("vitalPeriodic", {feature: column for feature, (column, _) in VITALS.items()})
    name, value = "nursingchartcelltypevalname", "nursingchartvalue"
    charted = {label: feature for feature, (_, labels) in VITALS.items() for label in labels}
    nursing = named(charted, name, f"TRY_CAST({value} AS FLOAT)")
    yield from read("nurseCharting", "nursingchartoffset", {name: TEXT, value: TEXT}, nursing)
    # Timed by when it was charted, so that later ventilation is never known early. 0 means unset.
    ventilated = f"""{features.index("Ventilation")} AS feature, 1::FLOAT AS value FROM batch
        WHERE regexp_matches(airwaytype, 'ETT|Tube|Trach|Crico')
            OR (ventstartoffset <> 0 AND ventstartoffset <= respcarestatusoffset)"""
    types = {"airwaytype": TEXT, "ventstartoffset": NUMBER}
    yield from read("respiratoryCare", "respcarestatusoffset", types, ventilated)


def check_stays(stays: str) -> bool:
    """Whether `stays` asks for the heart-attack cohort."""
    if stays not in ("mi", "all"):
        raise ValueError(f"stays must be 'mi' or 'all'. Received: stays={stays!r}.")
    return stays == "mi"


def locate(
    folder: str | os.PathLike[str], required: Sequence[str], optional: Sequence[str]
) -> tuple[dict[str, Path], dict[str, int]]:
    """Each table's path, and an entry of `Cohort.dropped` for each optional one that is absent."""
    paths = {name: require_table(folder, name) for name in required}
    paths |= {name: path for name in optional if (path := find_table(folder, name))}
    if absent := [name for name in optional if name not in paths]:
        message = f"No table {', '.join(absent)} in {str(folder)!r}; their values will be missing."
        warnings.warn(message, stacklevel=3)
    return paths, {f"table {name}, which was not found": 1 for name in absent}


def ethnicity(column: str) -> str:
    """SQL for one of LEVELS, from either database's spelling. Unknown counts as other."""
    starts = {"Asian": "asian", "Black": "black|african", "Caucasian": "white|caucasian"}
    cases = " ".join(
        f"WHEN regexp_matches({column}, '(?i)^({start})') THEN '{level}'"
        for level, start in (starts | {"Hispanic": "hispanic"}).items()
    )
    return f"CASE {cases} WHEN {column} NOTNULL THEN 'Other' END"


def select(
    db: Database, stays: str, rules: Mapping[str, str]
) -> tuple[dict[str, int], dict[str, np.ndarray]]:
    """Make the table `stays` of `candidates`. Returns what each rule removed, and the columns."""
    if twice := db.rows("SELECT id FROM candidates GROUP BY id HAVING count(*) > 1"):
        raise ValueError(f"Each ICU stay must appear once. Received: stay {twice[0][0]} twice.")
    common = {
        "stays with no outcome": "died ISNULL",
        "stays with no positive length": "coalesce(discharge_hours, 0) <= 0",
    }
    if stays == "mi":
        common["stays outside ages 18 to 89"] = 'coalesce("Age", 0) NOT BETWEEN 18 AND 89'
        common["stays of 5 hours or less"] = "discharge_hours <= 5"
    removed = {
        rule: db.rows(f"DELETE FROM candidates WHERE {sql}")[0][0]
        for rule, sql in {**common, **rules}.items()
    }
    position = "(row_number() OVER (ORDER BY id) - 1)::INT AS stay"
    db.execute(f"CREATE TABLE stays AS SELECT {position}, * FROM candidates")
    chosen = db.arrays("FROM stays ORDER BY stay")
    if not len(chosen["id"]):
        raise ValueError(f"No stay is left in the cohort. Removed: {removed}.")
    return removed, chosen


def add(
    windows: Windows, stays: Mapping[str, np.ndarray], events: Mapping[str, np.ndarray]
) -> None:
    """Window the columns stay, hours, feature and value, less what is late or impossible."""
    stay, hours, feature, value = (events[name] for name in ("stay", "hours", "feature", "value"))
    low, high = np.array([LIMITS.get(name, (-np.inf, np.inf)) for name in windows.features]).T
    faults = {
        "events after discharge from the unit": hours > stays["discharge_hours"][stay],
        "impossible values": (value < low[feature]) | (value > high[feature]),
    }
    windows.add(stay, hours, feature, value, faults)


def finish(windows: Windows, stays: Mapping[str, np.ndarray], metadata: Sequence[str]) -> Cohort:
    """Columns with a capital letter are the static variables; those of text are categories."""
    static = {}
    for name, values in stays.items():
        if name[0].isupper() and values.dtype != object:
            low, high = LIMITS.get(name, (-np.inf, np.inf))
            static[name] = np.where((values >= low) & (values <= high), values, np.nan)
        elif name[0].isupper():
            known = values.astype(bool)
            for level in LEVELS.get(name) or sorted(set(values[known])):
                static[f"{name}={level}"] = np.where(known, values == level, np.nan)
    return windows.cohort(
        stays["id"].astype(np.int64),
        y=stays["died"],
        label_names=["death in hospital"],
        static=np.column_stack(list(static.values())),
        static_features=list(static),
        patient_ids=stays["patient"],
        metadata={name: stays[name].astype(float) for name in ("discharge_hours", *metadata)},
    )
