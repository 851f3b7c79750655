"""load_eicu and load_mimic4, on invented stays in the publishers' layouts and on the demos."""

import warnings

import numpy as np
import pandas as pd
import pytest
from description import variables
from protocol import Task, prepare

from keras_fglstm.data import load_eicu, load_mimic4

STEMI = (
    "cardiovascular|chest pain / ASHD|acute coronary syndrome|"
    "acute myocardial infarction (with ST elevation)"
)
PAST = "notes/Progress Notes/Past History/Organ Systems/Cardiovascular (R)/Myocardial Infarction/MI"
START = pd.Timestamp("2150-01-01 08:00")


def eicu_tables():
    """Stays 1 and 2 are one patient's, and qualify. Stays 3 to 8 each break one rule."""
    patient = {
        "patientunitstayid": range(1, 9),
        "uniquepid": ["a", "a", *"bcdefg"],
        "gender": "Female",
        "age": ["70", "70", "70", "70", "> 89", "70", "70", "70"],
        "ethnicity": "African American",
        "hospitalid": 7,
        "admissionheight": [165.1, *[0] * 7],
        "admissionweight": 68.04,
        "hospitaldischargeoffset": [9000, 1200, *[9000] * 6],
        "hospitaldischargestatus": ["Alive", "Expired", "", *["Alive"] * 5],
        "unittype": "MICU",
        "unitadmitsource": "Floor",
        "unitstaytype": "admit",
        "unitdischargeoffset": [1800, 1800, 1800, -5, 1800, 300, 1800, 1800],
    }
    layouts = {
        "hospital": (
            "hospitalid numbedscategory teachingstatus region",
            [(7, "<100", "t", "West")],
        ),
        "apachePatientResult": (
            "patientunitstayid physicianspeciality apacheversion predictedhospitalmortality",
            [(1, "x", "IV", 0.9), (1, "x", "IVa", 0.25), (2, "x", "IVa", -1), (8, "x", "IVa", 0.1)],
        ),
        "diagnosis": (
            "patientunitstayid diagnosisoffset diagnosisstring",
            [(1, 299, STEMI), (7, 0, STEMI), (8, 300, STEMI)],
        ),
        "admissionDx": ("patientunitstayid admitdxenteredoffset admitdxpath", [(8, 0, "Sepsis")]),
        "pastHistory": (
            "patientunitstayid pasthistoryenteredoffset pasthistorypath",
            [(2, 5, PAST)],
        ),
        "lab": (
            "patientunitstayid labresultoffset labname labresult",
            [
                (1, 70, "lactate", 2.5),
                (1, 70, "FiO2", 0.4),
                (1, 80, "FiO2", 60),
                (2, 1201, "pH", 7),
            ],
        ),
        "vitalAperiodic": (
            "patientunitstayid observationoffset noninvasivesystolic noninvasivediastolic "
            "noninvasivemean",
            [(1, 60, 100, None, 0)],
        ),
        "vitalPeriodic": (
            "patientunitstayid observationoffset temperature sao2 heartrate respiration "
            "systemicsystolic systemicdiastolic systemicmean",
            [(1, 65, None, 97, 80, 18, 120, 60, None)],
        ),
        "nurseCharting": (
            "patientunitstayid nursingchartoffset nursingchartcelltypevalname nursingchartvalue",
            [(1, 61, "Temperature (C)", "37"), (1, 61, "Temperature (F)", "98.6")]
            + [(1, 62, "Heart Rate", "irregular")] * 2,
        ),
        "respiratoryCare": (
            "patientunitstayid respcarestatusoffset airwaytype ventstartoffset",
            [(1, 60, "No Artificial Airway", 0), (1, 700, "Oral ETT", 100)],
        ),
    }
    return {"patient": pd.DataFrame(patient), **frames(layouts)}


def mimic_tables():
    """Stay 1 is eICU's stay 1, as MIMIC-IV would chart it."""

    def at(minutes):
        return START + pd.Timedelta(minutes=minutes)

    charted = {220179: 100, 220050: 120, 220051: 60, 220045: 80, 220210: 18, 220277: 97}
    charts = [(1, at(61), item, value) for item, value in (charted | {223761: 98.6}).items()]
    charts += [(1, at(0), 226707, 65), (1, at(0), 226531, 150), (2, at(61), 226512, 80)]
    charts += [(1, at(130), item, 3) for item in range(224054, 224060)] + [(1, at(200), 224054, 3)]
    return frames(
        {
            "icu/icustays": (
                "subject_id hadm_id stay_id first_careunit intime outtime",
                [(i, 10 * i, i, "CCU", START, at(1800)) for i in (1, 2, 3)],
            ),
            "hosp/admissions": (
                "hadm_id deathtime admission_location insurance race hospital_expire_flag",
                [
                    (10 * i, at(1200) if i == 2 else None, "ER", "Other", "BLACK/AFRICAN", i == 2)
                    for i in (1, 2, 3)
                ],
            ),
            "hosp/patients": (
                "subject_id gender anchor_age anchor_year",
                [(i, "F", 67, 2147) for i in (1, 2, 3)],
            ),
            "hosp/diagnoses_icd": (
                "hadm_id icd_code icd_version",
                [(10, "I214", 10), (20, "41071", 9), (30, "I2510", 10), (30, "V4102", 9)],
            ),
            "hosp/labevents": (
                "subject_id hadm_id charttime itemid valuenum",
                [(1, None, at(70), 50813, 2.5), (1, 10, at(-70), 50813, 9)],
            ),
            "icu/chartevents": ("stay_id charttime itemid valuenum", charts),
        }
    )


def frames(layouts):
    return {
        name: pd.DataFrame(rows, columns=header.split()).replace({True: 1, False: 0})
        for name, (header, rows) in layouts.items()
    }


def saved(tables, folder):
    for name, table in tables.items():
        (folder / name).parent.mkdir(exist_ok=True)
        table.to_csv(folder / f"{name}.csv.gz", index=False)
    return folder


def first_stay(cohort):
    steps, features = np.nonzero(~np.isnan(cohort.x[0]))
    found = {
        (cohort.features[f], t): cohort.x[0, t, f] for t, f in zip(steps, features, strict=True)
    }
    return found | dict(zip(cohort.static_features, cohort.static[0], strict=True))


@pytest.fixture(scope="module")
def eicu(tmp_path_factory):
    return load_eicu(saved(eicu_tables(), tmp_path_factory.mktemp("eicu")))


@pytest.fixture(scope="module")
def mimic(tmp_path_factory):
    return load_mimic4(saved(mimic_tables(), tmp_path_factory.mktemp("mimic")))


def test_eicu_cohort(eicu):
    assert (eicu.stay_ids.tolist(), eicu.y.tolist()) == ([1, 2], [0, 1])
    assert eicu.patient_ids.tolist() == ["a", "a"]
    assert [n for why, n in eicu.dropped.items() if why.startswith("stays")] == [1] * 6
    np.testing.assert_array_equal(eicu.metadata["apache"], [0.25, np.nan])
    assert eicu.metadata["discharge_hours"].tolist() == [30, 20]
    assert np.isnan(eicu.x[1]).all() and np.isnan(eicu.static[1, 1])  # Late, and a height of 0.
    found = first_stay(eicu)
    assert (found["FiO2", 1], found["Teaching hospital"]) == (50, 1)
    assert ("Mean BP", 1) not in found
    assert [key for key in found if key[0] == "Ventilation"] == [("Ventilation", 11)]


def test_eicu_deficits_revisions_and_mean_pressures(tmp_path):
    results = [(30, "Base Deficit", 12, 35), (90, "Base Excess", 2, 95)]
    results += [(30, "potassium", 4, 50), (30, "potassium", 9, 35), (40, "potassium", 5, 41)]
    charted = [(30, "MAP (mmHg)", 55), (90, "Arterial Line MAP (mmHg)", 65), (30, "CVP", 9)]
    layouts = {
        "lab": (
            "labresultoffset labname labresult labresultrevisedoffset",
            results,
        ),
        "nurseCharting": (
            "nursingchartoffset nursingchartcelltypevallabel nursingchartvalue",
            charted,
        ),
    }
    constant = {"patientunitstayid": 1, "nursingchartcelltypevalname": "Value"}
    tables = {name: table.assign(**constant) for name, table in frames(layouts).items()}
    cohort = load_eicu(saved(eicu_tables() | tables, tmp_path))
    found = first_stay(cohort)
    assert [found["Base excess", 0], found["Base excess", 1]] == [-12, 2]
    assert (found["Potassium", 0], cohort.dropped["results that were revised"]) == (4.5, 1)
    assert [found["Mean BP", 0], found["Mean BP", 1]] == [55, 65]


def test_mimic_cohort(mimic):
    assert (mimic.stay_ids.tolist(), mimic.y.tolist()) == ([1, 2], [0, 1])
    assert mimic.metadata["discharge_hours"].tolist() == [30, 20]
    found = first_stay(mimic)
    assert {k: v for k, v in found.items() if k[0] == "Braden score"} == {("Braden score", 2): 18}
    assert np.isnan(mimic.static[1, mimic.static_features.index("Weight")])  # Charted after hour 1.


def test_one_patient_reads_the_same_from_both_databases(eicu, mimic):
    first, second = first_stay(eicu), first_stay(mimic)
    shared = first.keys() & second.keys()
    assert {"Age", "Height", "Weight", "Ethnicity=Black", ("Temperature", 1), ("SBP", 1)} <= shared
    assert len(shared) == 17
    assert {k: first[k] for k in shared} == pytest.approx({k: second[k] for k in shared}, rel=1e-4)


def test_later_rows_and_the_discharge_time_reach_no_feature(eicu, tmp_path):
    tables = eicu_tables()
    tables["patient"].loc[:1, ["unitdischargeoffset", "hospitaldischargeoffset"]] = 5000
    tables["lab"].loc[9] = 1, 360, "lactate", 15
    tables["respiratoryCare"].loc[9] = 2, 400, "Oral ETT", 10
    changed = load_eicu(saved(tables, tmp_path))
    for hours, same in [(6, True), (7, False)]:
        before, after = (
            prepare(c, Task("forward", hours), ["mean", "sd"]) for c in (eicu, changed)
        )
        assert np.array_equal(before.table, after.table, equal_nan=True) == same
        assert np.array_equal(before.series, after.series, equal_nan=True) == same


def test_all_stays_need_only_the_patient_table(tmp_path):
    saved({"PATIENT": eicu_tables()["patient"].rename(columns=str.upper)}, tmp_path)
    with pytest.warns(UserWarning, match="apachePatientResult, hospital, lab"):
        cohort = load_eicu(tmp_path, "all")
    assert cohort.stay_ids.tolist() == [1, 2, 5, 6, 7, 8]
    assert cohort.static[2, 0] == 90 and cohort.dropped["table lab, which was not found"] == 1
    with pytest.raises(FileNotFoundError, match="apachePatientResult"):
        load_eicu(tmp_path)


def test_a_missing_column_and_a_bad_option_are_named(tmp_path):
    tables = mimic_tables()
    del tables["hosp/patients"]["anchor_age"]
    with pytest.raises(ValueError, match="anchor_age"):
        load_mimic4(saved(tables, tmp_path))
    with pytest.raises(ValueError, match="stays='sepsis'"):
        load_mimic4(tmp_path, "sepsis")


@pytest.fixture(scope="module")
def demos(data_dir):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        eicu = load_eicu(data_dir / "eicu-demo", "all")
    return eicu, load_mimic4(data_dir / "mimic-iv-demo", "all")


def test_the_demos_shared_variables_agree_in_units(demos):
    """A slip of units, even inches for cm or Fahrenheit, would part the middle halves."""
    values = [variables(cohort) for cohort in demos]  # One value a stay.
    compared = 0
    for name in values[0].keys() & values[1].keys():
        known = [v[name][~np.isnan(v[name])] for v in values]
        if min(map(len, known)) >= 20 and "=" not in name:
            (low_0, high_0), (low_1, high_1) = (np.percentile(v, [25, 75]) for v in known)
            assert max(low_0, low_1) <= min(high_0, high_1), name
            if name != "Base excess":  # Its median is near zero.
                assert 0.5 < np.median(known[0]) / np.median(known[1]) < 2, name
            compared += 1
    assert compared >= 35


def test_the_demos_lactate_matches_pandas(demos, data_dir):
    cohort = demos[0]
    lab = pd.read_csv(data_dir / "eicu-demo" / "lab.csv.gz").dropna(subset="labresult")
    leaves = lab.patientunitstayid.map(
        pd.Series(cohort.metadata["discharge_hours"], cohort.stay_ids)
    )
    hours = lab.labresultoffset / 60
    lab = lab[(lab.labname == "lactate") & hours.between(0, 48) & (hours <= leaves)]
    means = lab.groupby(["patientunitstayid", hours.clip(upper=47) // 1]).labresult.mean()
    lactate = cohort.x[:, :, cohort.features.index("Lactate")]
    np.testing.assert_allclose(lactate[~np.isnan(lactate)], means, rtol=1e-6)
