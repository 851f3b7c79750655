"""What a model may see at each horizon, and how stays are divided."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from keras_fglstm.data import Cohort, summarize

SEQUENCE_HOURS = 24  # The longest sequence in the supplement's grid.


class NotRunError(Exception):
    """An analysis cannot be done on these data. The report gives the message."""


@dataclass(frozen=True)
class Task:
    """Predict `hours` after admission ("forward") or before discharge ("retrospective")."""

    protocol: str
    hours: float

    def __str__(self) -> str:
        return f"{self.protocol} {self.hours:g} h"


@dataclass(frozen=True)
class Stays:
    """The eligible stays of one task. Models read `table` and `series`, and nothing else.

    Only the APACHE baseline reads `apache`.
    """

    table: np.ndarray  # (stays, columns): the summaries, then the statics
    columns: list[str]
    statics: int  # How many of the last columns are static.
    series: np.ndarray  # (stays, steps, features): the hours that end at the cutoff
    window_minutes: float
    y: np.ndarray
    patients: np.ndarray
    rows: np.ndarray  # Positions in the cohort.
    apache: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: np.ndarray) -> Stays:
        arrays = {k: v[index] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)

    def counts(self) -> dict[str, int]:
        patients = len(np.unique(self.patients))
        return {"stays": len(self), "patients": patients, "events": int(self.y.sum())}


def cutoffs(cohort: Cohort, task: Task) -> np.ndarray:
    """Each stay's number of whole windows before the cutoff; 0 for a stay that is not eligible.

    The number may lie past the end of the cohort's series.
    """
    discharge = cohort.metadata.get("discharge_hours")
    if task.protocol == "retrospective":
        if discharge is None:
            raise NotRunError("the cohort has no discharge times (metadata['discharge_hours']).")
        hours = np.nan_to_num(discharge - task.hours)
    elif task.hours > cohort.horizon_hours:
        raise NotRunError(f"the cohort's series end at hour {cohort.horizon_hours:g}.")
    else:
        # Whoever has left or died by then needs no prediction.
        present = np.ones(len(cohort), bool) if discharge is None else discharge > task.hours
        hours = np.where(present, task.hours, 0)
    # Rounded down: the window that holds the cutoff may hold later measurements too.
    steps = np.floor(np.round(hours * 60 / cohort.window_minutes, 9)).astype(int)
    # Height and weight can come from the first hour.
    return np.where(hours >= 1, steps, 0)


def prepare(cohort: Cohort, task: Task, statistics: list[str]) -> Stays:
    """Cut each stay at its cutoff. Nothing here is fitted."""
    stop = np.minimum(cutoffs(cohort, task), cohort.shape[1])
    rows = np.flatnonzero(stop)
    table, columns = summarize(cohort, statistics, stop=stop)
    for i, column in enumerate(columns):
        if column.startswith("Ventilation "):  # Only its presence is charted.
            table[:, i] = np.nan_to_num(table[:, i])
    static = np.empty((len(cohort), 0), "float32") if cohort.static is None else cohort.static
    names = cohort.static_features or [f"static {i}" for i in range(static.shape[1])]

    step = stop[rows, None] + np.arange(-window_count(SEQUENCE_HOURS, cohort.window_minutes), 0)
    series = cohort.x[rows[:, None], np.maximum(step, 0)]
    series[step < 0] = np.nan
    return Stays(
        np.hstack([table, static])[rows],
        columns + names,
        len(names),
        series,
        cohort.window_minutes,
        cohort.y[rows].astype(int),
        cohort.patient_ids[rows],
        rows,
        cohort.metadata.get("apache", np.full(len(cohort), np.nan))[rows],
    )


def window_count(hours: float, window_minutes: float) -> int:
    return max(1, int(hours * 60 / window_minutes))


def restrict(cohort: Cohort, other: Cohort) -> Cohort:
    """Keep the variables that both cohorts measured, in an order that is the same for both."""
    features = sorted(measured(cohort) & measured(other))
    statics = sorted(recorded(cohort) & recorded(other))
    if not features:
        raise NotRunError("the two cohorts share no measured series by name.")
    if cohort.window_minutes != other.window_minutes:
        raise NotRunError("the two cohorts have windows of different lengths.")
    columns = [cohort.static_features.index(name) for name in statics]
    return Cohort(
        cohort.x[:, :, [cohort.features.index(name) for name in features]],
        features,
        cohort.stay_ids,
        y=cohort.y,
        static=cohort.static[:, columns] if statics else None,
        static_features=statics,
        patient_ids=cohort.patient_ids,
        metadata=cohort.metadata,
        window_minutes=cohort.window_minutes,
        horizon_hours=cohort.horizon_hours,
    )


def measured(cohort: Cohort) -> set[str]:
    counts = summarize(cohort, ["count"])[0].sum(axis=0)
    return {name for name, count in zip(cohort.features, counts, strict=True) if count}


def recorded(cohort: Cohort) -> set[str]:
    names = enumerate(cohort.static_features)
    return {name for i, name in names if not np.isnan(cohort.static[:, i]).all()}


def assign(y: np.ndarray, patients: np.ndarray, parts: int, seed: int) -> np.ndarray:
    """Give each stay one of `parts` equal parts, by patient and stratified by outcome.

    Patients are dealt like cards, so five with the outcome are enough for five folds.
    """
    _, patient = np.unique(patients, return_inverse=True)
    had_outcome = np.bincount(patient, y) > 0
    order = np.lexsort((np.random.default_rng(seed).random(len(had_outcome)), ~had_outcome))
    return (np.argsort(order) % parts)[patient]


def rarer_class(stays: Stays) -> int:
    """The number of patients who had the outcome, or of those who never did if that is less."""
    with_outcome = len(np.unique(stays.patients[stays.y == 1]))
    return min(with_outcome, len(np.unique(stays.patients)) - with_outcome)


def class_weights(y: np.ndarray) -> np.ndarray:
    """Inverse-frequency weights `(stays,)`, whose mean is 1."""
    return len(y) / (2 * np.bincount(y))[y]


def scaler():
    """Median imputation and scaling, to be fitted on one training fold."""
    return make_pipeline(
        SimpleImputer(strategy="median", keep_empty_features=True),
        StandardScaler(),
        FunctionTransformer(np.clip, kw_args={"a_min": -10, "a_max": 10}),
    )
