"""The outcomes of the FG-LSTM paper that are not a column of the database."""

import numpy as np

from keras_fglstm.data.databases.pipeline import Pipeline

# The first three characters of a code, in the order of Table S1. 760 to 779 are in no group.
ICD9_GROUPS = {
    "Infectious": ("001", "139"),
    "Neoplasms": ("140", "239"),
    "Endocrine": ("240", "279"),
    "Blood": ("280", "289"),
    "Mental": ("290", "319"),
    "Nervous": ("320", "389"),
    "Circulatory": ("390", "459"),
    "Respiratory": ("460", "519"),
    "Digestive": ("520", "579"),
    "Genitourinary": ("580", "629"),
    "Pregnancy": ("630", "679"),
    "Skin": ("680", "709"),
    "Musculoskeletal": ("710", "739"),
    "Congenital": ("740", "759"),
    "Symptoms": ("780", "789"),
    "Nonspecific findings": ("790", "796"),
    "Ill-defined": ("797", "799"),
    "Injury and poisoning": ("800", "999"),
    "V codes": ("V00", "V99"),
    "E codes": ("E00", "E99"),
}
CREATININE_RISE = 0.3  # mg/dl
BASELINE = 48  # hours that a rise may take, some of them before the admission
LOW_URINE = 25  # ml an hour over six hours: 0.5 ml/kg/h at 50 kg
LONGEST_GAP = 4  # hours between urine entries; after a longer gap the count starts again


def icd9_groups(db: Pipeline) -> np.ndarray:
    """`(stays, 20)`: whether each stay has a code in each group."""
    codes = db.arrays("""
        SELECT stay, upper(trim(icd9_code))[:3] AS prefix
        FROM diagnoses_icd JOIN stays ON hadm_id = id WHERE icd9_code NOTNULL
    """)
    stay, prefix = codes["stay"], codes["prefix"].astype("U3")
    y = np.zeros((len(db.stays["id"]), len(ICD9_GROUPS)), np.float32)
    for group, (first, last) in enumerate(ICD9_GROUPS.values()):
        y[stay[(prefix >= first) & (prefix <= last)], group] = 1
    return y


def aki_onset(db: Pipeline) -> np.ndarray:
    """`(stays,)`: the hour from admission on at which a KDIGO criterion is first met, or NaN.

    It reads the tables `creatinine` (mg/dl) and `urine` (ml since the entry before), which each
    have a `stay`, whole `seconds` and a `value`.
    """
    onsets = db.arrays(f"""
        WITH rises AS (
            SELECT stay, seconds FROM creatinine
            -- Rounded, because 1.4 - 1.1 is less than 0.3 in binary.
            QUALIFY round(value::DOUBLE - min(value) OVER (
                PARTITION BY stay ORDER BY seconds
                RANGE BETWEEN {BASELINE * 3600} PRECEDING AND 1 PRECEDING
            ), 4) >= {CREATININE_RISE} AND seconds >= 0
        ), entries AS (
            SELECT stay, seconds, sum(value) AS volume,
                seconds - lag(seconds) OVER (PARTITION BY stay ORDER BY seconds) AS gap
            FROM urine GROUP BY stay, seconds
        ), running AS (
            -- A negative volume is irrigant that has not yet come out: the output is unknown.
            SELECT stay, seconds, sum(volume) OVER so_far AS total,
                count_if(gap > {LONGEST_GAP * 3600} OR volume < 0) OVER so_far AS breaks
            FROM entries WINDOW so_far AS (PARTITION BY stay ORDER BY seconds)
        ), low AS (
            SELECT now.stay, now.seconds
            FROM running AS now ASOF JOIN running AS earlier
                ON now.stay = earlier.stay AND now.seconds - {6 * 3600} >= earlier.seconds
            WHERE coalesce(now.breaks, 0) = coalesce(earlier.breaks, 0)
                AND round(now.total - earlier.total, 4)
                    < {LOW_URINE} * (now.seconds - earlier.seconds) / 3600
        )
        SELECT stay, min(seconds) / 3600 AS hours FROM (FROM rises UNION ALL FROM low) GROUP BY stay
    """)
    hours = np.full(len(db.stays["id"]), np.nan)
    hours[onsets["stay"]] = onsets["hours"]
    return hours
