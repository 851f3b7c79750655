"""The eICU Collaborative Research Database, with the XMI-ICU study's cohort and variables."""

import os
from collections.abc import Iterator, Mapping

from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.databases import heart_attack
from keras_fglstm.data.databases.pipeline import Pipeline
from keras_fglstm.data.databases.sql import ID, NUMBER, TEXT, Schema, literal
from keras_fglstm.data.windows import MAX_GB, Windows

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
# fmt: on
# Rows of nurseCharting whose value name is just "Value".
MEAN_PRESSURE_LABELS = ["MAP (mmHg)", "Arterial Line MAP (mmHg)"]
FEATURES = [*LABS, *VITALS, "Ventilation"]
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


def _schema(numbers: str = "", texts: str = "", optional: str = "") -> Schema:
    columns = dict.fromkeys(numbers.split(), NUMBER) | dict.fromkeys(texts.split(), TEXT)
    return Schema({STAY: ID} | columns, optional.split())


EVENTS = {
    "lab": _schema(
        "labresultoffset labresult labresultrevisedoffset", "labname", "labresultrevisedoffset"
    ),
    "vitalAperiodic": _schema(" ".join(["observationoffset", *CUFF.values()])),
    "vitalPeriodic": _schema(" ".join(["observationoffset", *(c for c, _ in VITALS.values())])),
    "nurseCharting": _schema(
        "nursingchartoffset",
        "nursingchartcelltypevallabel nursingchartcelltypevalname nursingchartvalue",
        "nursingchartcelltypevallabel",
    ),
    "respiratoryCare": _schema("respcarestatusoffset ventstartoffset", "airwaytype"),
}
SCHEMAS = {
    "patient": _schema(
        "hospitalid admissionheight admissionweight unitdischargeoffset hospitaldischargeoffset",
        "uniquepid gender age ethnicity hospitaldischargestatus unittype unitadmitsource "
        "unitstaytype",
    ),
    "hospital": Schema(
        {"hospitalid": ID, "numbedscategory": TEXT, "teachingstatus": TEXT, "region": TEXT}
    ),
    "apachePatientResult": _schema(
        "predictedhospitalmortality", "apacheversion physicianspeciality"
    ),
    **{name: _schema(minutes, path) for name, (path, minutes) in DIAGNOSES.items()},
    **EVENTS,
}
APACHE = f"""
    CREATE TABLE apache AS SELECT {STAY} AS id, min(physicianspeciality) AS speciality,
        nullif(max(predictedhospitalmortality), -1) AS apache
    FROM apachePatientResult WHERE lower(apacheversion) = 'iva' AND {STAY} NOTNULL GROUP BY 1
"""
CANDIDATES = f"""
    SELECT {STAY}::BIGINT AS id, coalesce(uniquepid, 'stay ' || {STAY}) AS patient, apache,
        CASE lower(hospitaldischargestatus) WHEN 'expired' THEN 1 WHEN 'alive' THEN 0 END AS died,
        -- A death can be recorded before the bed is cleared.
        if(died = 1 AND hospitaldischargeoffset < unitdischargeoffset,
            hospitaldischargeoffset, unitdischargeoffset)::DOUBLE / 60 AS discharge_hours,
        if(starts_with(patient.age, '>'), 90, TRY_CAST(patient.age AS DOUBLE)) AS "Age",
        {heart_attack.possible("Height", "admissionheight")} AS "Height",
        {heart_attack.possible("Weight", "admissionweight")} AS "Weight",
        TRY_CAST(teachingstatus AS BOOLEAN)::DOUBLE AS "Teaching hospital",
        CASE lower(gender) WHEN 'female' THEN 'Female' WHEN 'male' THEN 'Male' END AS "Sex",
        {heart_attack.ethnicity("patient.ethnicity")} AS "Ethnicity", unittype AS "Unit type",
        unitadmitsource AS "Admitted from", unitstaytype AS "Stay type",
        numbedscategory AS "Beds", region AS "Region", speciality AS "Physician"
    FROM patient LEFT JOIN hospital USING (hospitalid) LEFT JOIN apache ON apache.id = {STAY}
    WHERE {STAY} NOTNULL
"""
AMOUNTS = ["Age", "Height", "Weight", "Teaching hospital"]
CATEGORIES = heart_attack.LEVELS | dict.fromkeys(
    ["Unit type", "Admitted from", "Stay type", "Beds", "Region", "Physician"]
)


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
    rules, study = heart_attack.stay_rules(stays), heart_attack.is_study(stays)
    with Pipeline(SCHEMAS) as db:
        required = ["patient", "apachePatientResult", *DIAGNOSES] if study else ["patient"]
        db.locate(folder, required, missed=["apachePatientResult", "hospital", *EVENTS])
        db.load("patient", "hospital", "apachePatientResult")
        db.execute(APACHE)
        if study:
            _find_diagnosed(db)
            rules["stays with no APACHE IVa result"] = "id NOT IN (SELECT id FROM apache)"
            rules["stays with no heart attack entered by hour 5"] = "id NOT IN (FROM diagnosed)"
        db.select(CANDIDATES, rules)
        windows = Windows(len(db.stays["id"]), FEATURES, window_minutes, horizon_hours, (), max_gb)
        db.execute(heart_attack.limits(FEATURES))
        for query in _events(db):
            rows = f"""
                SELECT *, minutes::DOUBLE / 60 AS hours
                FROM ({query}) JOIN stays USING (id) JOIN limits USING (name) WHERE value NOTNULL"""
            db.add(windows, rows, {"results that were revised": "replaced"} | heart_attack.FAULTS)
    return db.cohort(
        windows,
        AMOUNTS,
        CATEGORIES,
        y=db.stays["died"],
        label_names=["death in hospital"],
        metadata={name: db.stays[name].astype(float) for name in ("discharge_hours", "apache")},
    )


def _find_diagnosed(db: Pipeline) -> None:
    for name, (path, minutes) in DIAGNOSES.items():
        match = " OR ".join(f"contains(lower({path}), {literal(s.lower())})" for s in HEART_ATTACK)
        for _ in db.scan(name):
            found = f"{STAY} NOTNULL AND {minutes} < 300 AND ({match})"
            db.append("diagnosed", f"SELECT DISTINCT {STAY} FROM batch WHERE {found}")


def _events(db: Pipeline) -> Iterator[str]:
    """Read each table in batches. Yields queries for `id`, `minutes`, `name` and `value`."""

    def named(features: Mapping[str, str]) -> str:
        return db.put(
            {"label": [label.lower() for label in features], "name": [*features.values()]}
        )

    tests = named({label: name for name, label in LABS.items()} | {"Base Deficit": "Base excess"})
    # Held until the table ends, since a result's revisions may be anywhere in it.
    for _ in db.scan("lab"):
        db.append(
            "results",
            f"""SELECT {STAY} AS id, labresultoffset AS minutes, label, name,
                labresultrevisedoffset AS revised,
                CASE WHEN label = 'base deficit' THEN -labresult
                    WHEN label = 'fio2' AND labresult <= 1 THEN 100 * labresult
                    ELSE labresult END AS value
            FROM batch JOIN {tests} ON label = lower(labname)
            WHERE labresult NOTNULL AND {STAY} IN (SELECT id FROM stays)""",
        )
    yield """SELECT *, rank() OVER revisions > 1 AS replaced FROM results
        WINDOW revisions AS (PARTITION BY id, minutes, label ORDER BY revised DESC NULLS LAST)"""

    select = f"SELECT {STAY} AS id, false AS replaced,"
    periodic = {name: column for name, (column, _) in VITALS.items()}
    for table, columns in (("vitalAperiodic", CUFF), ("vitalPeriodic", periodic)):
        for _ in db.scan(table):
            yield " UNION ALL ".join(
                f"{select} observationoffset AS minutes, '{name}' AS name, {column} AS value "
                "FROM batch"
                for name, column in columns.items()
            )

    charted = {label: name for name, (_, labels) in VITALS.items() for label in labels}
    vitals = named(charted | dict.fromkeys(MEAN_PRESSURE_LABELS, "Mean BP"))
    for _ in db.scan("nurseCharting"):
        yield f"""{select} nursingchartoffset AS minutes, name,
                TRY_CAST(nursingchartvalue AS FLOAT) AS value
            FROM batch JOIN {vitals} ON label = lower(
                if(nursingchartcelltypevallabel ILIKE '%MAP (mmHg)'
                    AND lower(nursingchartcelltypevalname) = 'value',
                    nursingchartcelltypevallabel, nursingchartcelltypevalname))"""

    # Timed by when it was charted, so that later ventilation is never known early. 0 means unset.
    for _ in db.scan("respiratoryCare"):
        yield f"""{select} respcarestatusoffset AS minutes, 'Ventilation' AS name, 1::FLOAT AS value
            FROM batch WHERE regexp_matches(airwaytype, 'ETT|Tube|Trach|Crico')
                OR (ventstartoffset <> 0 AND ventstartoffset <= respcarestatusoffset)"""
