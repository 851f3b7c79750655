"""MIMIC-IV, with the cohort and variables of the XMI-ICU study."""

import os
from collections.abc import Iterator

from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.databases import heart_attack
from keras_fglstm.data.databases.pipeline import Pipeline
from keras_fglstm.data.databases.sql import ID, NUMBER, TEXT, TIME, Schema
from keras_fglstm.data.windows import MAX_GB, Windows

# The supplement's Table S3 by item id, with what it lists twice merged.
# fmt: off
LABS = {
    "ALT": [50861], "AST": [50878], "Alkaline phosphatase": [50863], "Anion gap": [50868],
    "BUN": [51006], "Base excess": [50802], "Bicarbonate": [50882], "Bilirubin": [50885],
    "Calcium": [50893], "Chloride": [50902], "Creatinine": [50912], "Glucose": [50931, 50809],
    "HCO3": [50803], "Hematocrit": [51221], "Hemoglobin": [51222], "INR": [51237],
    "Lactate": [50813], "MCH": [51248], "MCHC": [51249], "MCV": [51250], "Magnesium": [50960],
    "PT": [51274], "PTT": [51275], "Phosphate": [50970], "Platelets": [51265],
    "Potassium": [50971], "RBC": [51279], "RDW": [51277], "Sodium": [50983], "Total CO2": [50804],
    "WBC": [51301], "pCO2": [50818], "pH": [50820], "pO2": [50821],
}
CHARTS = {
    "SBP": [220179, 220050, 225309], "DBP": [220180, 220051, 225310], "Heart rate": [220045],
    "Respiratory rate": [220210], "SpO2": [220277], "SaO2": [220227],
    "Temperature": [223762, 223761], "Bedside glucose": [225664], "Daily weight": [224639],
    "GCS eye": [220739], "GCS motor": [223901], "GCS verbal": [223900], "RASS": [228096],
    "Strength left arm": [228409], "Strength left leg": [228410], "Strength right arm": [228412],
    "Strength right leg": [228411], "JH-HLM": [229319, 229321], "Dyspnea": [229323],
    "O2 flow": [223834], "Pain level": [223791], "Pain level response": [224409],
}
# fmt: on
BRADEN = list(range(224054, 224060))  # The score is the sum of six items.
ON_ADMISSION = {"Height": [226730, 226707], "Weight": [226512, 226531]}
METRIC = """CASE itemid WHEN 223761 THEN (valuenum - 32) / 1.8 WHEN 226707 THEN valuenum * 2.54
    WHEN 226531 THEN valuenum * 0.45359237 ELSE valuenum END"""
# As in Table S1: acute infarction, other acute coronary syndromes, and an old infarction.
HEART_ATTACK = {9: "410|4111|4118|412", 10: "I21|I22|I200|I240|I248|I249|I25110|I252"}
FEATURES = [*LABS, *CHARTS, "Braden score"]
MEASUREMENT = {"itemid": ID, "charttime": TIME, "valuenum": NUMBER}
SCHEMAS = {
    "icustays": Schema(
        dict.fromkeys(["subject_id", "hadm_id", "stay_id"], ID)
        | {"first_careunit": TEXT, "intime": TIME, "outtime": TIME}
    ),
    "admissions": Schema(
        {"hadm_id": ID, "deathtime": TIME, "hospital_expire_flag": ID}
        | dict.fromkeys(["admission_location", "insurance", "race"], TEXT)
    ),
    "patients": Schema({"subject_id": ID, "gender": TEXT, "anchor_age": ID, "anchor_year": ID}),
    "diagnoses_icd": Schema({"hadm_id": ID, "icd_code": TEXT, "icd_version": ID}),
    "labevents": Schema({"subject_id": ID} | MEASUREMENT),
    "chartevents": Schema({"stay_id": ID} | MEASUREMENT),
}
CANDIDATES = f"""
    SELECT stay_id::BIGINT AS id, subject_id AS patient, hadm_id, intime,
        hospital_expire_flag AS died,
        -- A death can be recorded before the bed is cleared.
        date_diff('second', intime, if(deathtime < outtime, deathtime, outtime)) / 3600
            AS discharge_hours,
        -- Ages over 89 are stored as 91, and in eICU read as 90.
        if(anchor_age ISNULL, NULL, least(anchor_age + year(intime) - anchor_year, 90)) AS "Age",
        hour(intime) AS "Hour of admission",
        CASE upper(gender) WHEN 'F' THEN 'Female' WHEN 'M' THEN 'Male' END AS "Sex",
        {heart_attack.ethnicity("race")} AS "Ethnicity", first_careunit AS "Care unit",
        admission_location AS "Admission location", insurance AS "Insurance"
    FROM icustays LEFT JOIN admissions USING (hadm_id) LEFT JOIN patients USING (subject_id)
    WHERE stay_id NOTNULL
"""
AMOUNTS = ["Age", "Height", "Weight", "Hour of admission"]
CATEGORIES = heart_attack.LEVELS | dict.fromkeys(["Care unit", "Admission location", "Insurance"])


def load_mimic4(
    folder: str | os.PathLike[str],
    stays: str = "mi",
    *,
    window_minutes: float = 60,
    horizon_hours: float = 48,
    max_gb: float = MAX_GB,
) -> Cohort:
    """Load ICU stays of MIMIC-IV, with death in hospital as the label.

    Hour 0 is the admission to the unit. A variable that `load_eicu` has too bears the same name
    and unit. A table of measurements that is absent gives a warning.

    Args:
        folder: Holds PhysioNet's `hosp/` and `icu/`, of the full database or the demo.
        stays: "mi" for ages 18 to 89, more than 5 hours in the unit, and an ICD code of a heart
            attack, acute or past. "all" for every stay that has a length and an outcome.
        window_minutes: The length of a step. Measurements in one window are averaged.
        horizon_hours: Later measurements are dropped. Shorter stays are kept.
        max_gb: The largest tensor to make.

    Returns:
        The stays in order of id. `x` is `(stays, steps, 57)`. Height and weight are those charted
        before hour 1. `metadata` holds `"discharge_hours"`.
    """
    rules, study = heart_attack.stay_rules(stays), heart_attack.is_study(stays)
    with Pipeline(SCHEMAS) as db:
        required = ["icustays", "admissions", "patients"] + ["diagnoses_icd"] * study
        db.locate(folder, required, missed=["labevents", "chartevents"])
        db.load(*required)
        if study:
            match = " OR ".join(
                f"(icd_version = {version} AND regexp_matches(icd_code, '(?i)^({starts})'))"
                for version, starts in HEART_ATTACK.items()
            )
            coded = f"FROM diagnoses_icd d WHERE d.hadm_id = candidates.hadm_id AND ({match})"
            rules["stays with no heart attack coded"] = f"NOT EXISTS ({coded})"
        db.select(CANDIDATES, rules)
        windows = Windows(len(db.stays["id"]), FEATURES, window_minutes, horizon_hours, (), max_gb)
        db.execute(heart_attack.limits(FEATURES))
        for query in _events(db):
            db.add(windows, f"FROM ({query}) JOIN limits USING (name)", heart_attack.FAULTS)
        for name, ids in ON_ADMISSION.items():
            db.stays |= db.arrays(f"""
                SELECT median({heart_attack.possible(name, "value")}) AS "{name}"
                FROM stays LEFT JOIN (FROM held WHERE itemid IN {ids} AND hours < 1) USING (stay)
                GROUP BY stay ORDER BY stay""")
    return db.cohort(
        windows,
        AMOUNTS,
        CATEGORIES,
        y=db.stays["died"],
        label_names=["death in hospital"],
        metadata={"discharge_hours": db.stays["discharge_hours"].astype(float)},
    )


def _events(db: Pipeline) -> Iterator[str]:
    """Read each table in batches. Yields queries for a feature's `name` and what FAULTS reads."""
    items = {item: name for name, ids in (LABS | CHARTS).items() for item in ids}
    db.put({"itemid": list(items), "name": list(items.values())}, "items")
    hours = "date_diff('second', intime, charttime) / 3600 AS hours"
    select = f"SELECT stay, discharge_hours, itemid, {hours}, {METRIC} AS value"
    # Many tests have no admission id, so they are matched by patient and time.
    during = "subject_id = patient AND hours BETWEEN 0 AND discharge_hours"
    for _ in db.scan("labevents"):
        yield f"FROM ({select} FROM batch, stays WHERE {during}) JOIN items USING (itemid)"
    rows = f"{select} FROM batch JOIN stays ON stay_id = id WHERE valuenum NOTNULL"
    held = BRADEN + [item for ids in ON_ADMISSION.values() for item in ids]
    for _ in db.scan("chartevents"):
        yield f"FROM ({rows}) JOIN items USING (itemid)"
        db.append("held", f"{rows} AND itemid IN {held}")
    yield f"""
        SELECT stay, discharge_hours, hours, 'Braden score' AS name, sum(value) AS value
        FROM (SELECT stay, discharge_hours, hours, itemid, avg(value) AS value FROM held
            WHERE itemid IN {BRADEN} GROUP BY ALL)
        GROUP BY ALL HAVING count(*) = {len(BRADEN)}"""
