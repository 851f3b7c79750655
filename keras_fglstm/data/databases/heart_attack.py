"""The rules of the XMI-ICU study that eICU and MIMIC-IV share, so that their cohorts compare."""

from collections.abc import Sequence

from keras_fglstm.data.databases.sql import literal

# fmt: off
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
# For events with the columns `hours`, `value`, and those of `stays` and of `limits`.
FAULTS = {
    "events after discharge from the unit": "hours > discharge_hours",
    "impossible values": "value < low OR value > high",
}


def is_study(stays: str) -> bool:
    """Whether `stays` asks for the heart-attack cohort."""
    if stays not in ("mi", "all"):
        raise ValueError(f"stays must be 'mi' or 'all'. Received: stays={stays!r}.")
    return stays == "mi"


def stay_rules(stays: str) -> dict[str, str]:
    """What removes a stay from either database's cohort."""
    rules = {
        "stays with no outcome": "died ISNULL",
        "stays with no positive length": "coalesce(discharge_hours, 0) <= 0",
    }
    if is_study(stays):
        rules["stays outside ages 18 to 89"] = 'coalesce("Age", 0) NOT BETWEEN 18 AND 89'
        rules["stays of 5 hours or less"] = "discharge_hours <= 5"
    return rules


def limits(features: Sequence[str]) -> str:
    """SQL for the table `limits`: each feature's `name`, position, and `low` and `high` or null."""
    rows = (
        f"({literal(name)}, {i}, {', '.join(map(str, LIMITS.get(name, ('NULL', 'NULL'))))})"
        for i, name in enumerate(features)
    )
    return f"CREATE TABLE limits AS FROM (VALUES {', '.join(rows)}) AS t(name, feature, low, high)"


def possible(name: str, value: str) -> str:
    """SQL for a static variable, which is null outside its limits."""
    low, high = LIMITS[name]
    return f"if({value} BETWEEN {low} AND {high}, {value}, NULL)"


def ethnicity(column: str) -> str:
    """SQL for one of LEVELS, from either database's spelling. Unknown counts as other."""
    starts = {"Asian": "asian", "Black": "black|african", "Caucasian": "white|caucasian"}
    cases = " ".join(
        f"WHEN regexp_matches({column}, '(?i)^({start})') THEN '{level}'"
        for level, start in (starts | {"Hispanic": "hispanic"}).items()
    )
    return f"CASE {cases} WHEN {column} NOTNULL THEN 'Other' END"
