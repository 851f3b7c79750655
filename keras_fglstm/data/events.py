"""From a user's own tables to a cohort."""

from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any

from keras_fglstm._extras import needs
from keras_fglstm.data.arguments import STAY, check_type, list_of_names, time_columns
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.databases import meds
from keras_fglstm.data.layout import HORIZON_HOURS, WINDOW_MINUTES, Layout
from keras_fglstm.data.tables.table import Table
from keras_fglstm.data.windows import MAX_GB


def load_events(
    source: Any,
    stay: str = STAY,
    time: str | Sequence[str] = "hours",
    feature: str | None = None,
    value: str | None = None,
    window_minutes: float = WINDOW_MINUTES,
    horizon_hours: float | None = HORIZON_HOURS,
    *,
    labels: Any = None,
    label: str | Sequence[str] | None = None,
    related: str | Sequence[str] = (),
    per_step: bool = False,
    positive: str | float | None = None,
    static: Any = None,
    patient: str | None = None,
    start: str | Sequence[str] | None = None,
    features: Sequence[str] | None = None,
    summed: Collection[str] = (),
    like: Any = None,
    max_gb: float = MAX_GB,
) -> Cohort:
    """Average tables of measurements into windows, and join labels and statics by stay id.

    A table is a path, a glob or a folder of CSV, Parquet or Excel files, a pandas, Polars or Arrow
    table, or a `Table` with options. Column names match in any letter case. Where a column's
    meaning is in doubt, an error names the argument that settles it. `cohort.report()` shows what
    each column was taken for.

    Args:
        source: The measurements: one table, or a list of `Table`s of any shapes. The folder of a
            MEDS dataset goes to `load_meds`.
        stay: The column of stay ids, in every table. The default is "id".
        time: The column of numbers, durations or timestamps, or a pair of columns for the date and
            the time of day. Numbers need a unit, in the column's name or as `Table`'s `time_unit`.
        feature: A long table's column of feature names. Leave out `feature` and `value` for a
            wide table, or for a long one whose columns are called `name` and `value`.
        value: A long table's column of values.
        window_minutes: The length of a step, by default 20.
        horizon_hours: The time of prediction, by default 48. Later measurements are dropped.
            None reads whole stays, each up to the window of its last row.
        labels: A table of labels, a mapping from stay id to label, or a pandas Series whose index
            is the stay column. The cohort is then the stays that have a label, with or without
            events.
        label: The label's column, or several, in `labels` or else in `static` or `source`.
            The default is the only column of `labels`, or the one called `label`.
        related: Columns of other outcomes, in any table, with a number or none for each stay: the
            days in hospital, say. `models.train` learns from them, and they are never an input.
        per_step: Read the labels with their times, from `labels` or `source`, where a long table's
            may also be one of its features. A window takes the last label in it.
        positive: For labels that are text or codes, the one that counts as 1, such as "Expired".
        static: A table of variables known at hour 0, or a list of such `Table`s and of names of
            columns of `source`.
        patient: The column of patient ids, in any table. By default it is found by its name, such
            as `patient_id`, `SubjectID`, `person_id` or `MRN`.
        start: The column of admission times, in any table, or a pair as for `time`. Timestamps
            need it. With "first event", each stay starts at its earliest row.
        features: The features to take, in order. The default is all that occur by the horizon.
        summed: Features to add up in a window instead of averaging.
        like: For stays to predict, the model, its file or its training cohort. That sets the
            features and their units, the static columns, the window, the horizon and `summed`.
        max_gb: The largest tensor to make.

    Returns:
        The stays in order of id, with `x` of shape `(stays, steps, features)`. With `per_step`,
        `y` is `(stays, steps, labels)`, NaN where there is none.
    """
    is_meds = meds.is_dataset(source)
    layout = Layout.of(like, features, window_minutes, horizon_hours, summed, max_gb, is_meds)
    check_type("stay", stay, str, "a column's name")
    for name, given in {"feature": feature, "value": value, "patient": patient}.items():
        check_type(name, given, str | None, "a column's name")
    check_type("per_step", per_step, bool, "True or False")
    if not isinstance(positive, bool):
        check_type("positive", positive, str | Real | None, "one value of the label's column")
    if is_meds and per_step:
        raise ValueError(
            "Each label of a MEDS dataset is a stay of its own. Received: per_step=True. Leave it "
            "out, or pass the Parquet files in data/ as a long table, with start=."
        )
    if is_meds:
        unused = {"feature": feature, "value": value, "label": label, "positive": positive}
        unused |= {"static": static, "patient": patient, "start": start, "related": related or None}
        unused |= {
            "stay": None if stay is STAY else stay,
            "time": None if time == "hours" else time,
        }
        if given_too := [name for name, given in unused.items() if given is not None]:
            raise ValueError(f"A MEDS dataset names its own columns. Received: {given_too}.")
        return meds.read(source, labels, layout)
    if positive is not None and labels is None and label is None:
        raise ValueError(f"positive needs labels= or label=. Received: positive={positive!r}.")
    if per_step and labels is None and label is None and like is None:
        raise ValueError("per_step needs labels= or label=. Received: per_step=True.")
    with needs("tables"):
        from keras_fglstm.data.tables import opening, reader

    sources = _tables(source)
    for name, passed in {"time": time != "hours", "feature": feature, "value": value}.items():
        if passed and all(isinstance(table, Table) and getattr(table, name) for table in sources):
            raise ValueError(f"Each Table has its own {name}. Leave out load_events's {name}=.")
    statics, own_static = _statics(static)
    columns = opening.Columns(
        stay,
        time_columns("time", time),
        feature,
        value,
        [] if label is None else list_of_names("label", label),
        own_static,
        patient,
        () if start is None else time_columns("start", start),
        per_step,
        list_of_names("related", related),
    )
    return reader.read(sources, labels, statics, columns, positive, layout)


def _tables(source: Any) -> list[Any]:
    """A list with a `Table` in it is several tables. Any other list is the parts of one."""
    several = isinstance(source, list | tuple) and any(isinstance(item, Table) for item in source)
    return list(source) if several else [source]


def _statics(static: Any) -> tuple[list[Any], list[str]]:
    """The static tables, and the names of the static columns of the events."""
    if not isinstance(static, list | tuple):
        return [] if static is None else [static], []
    tables = [item for item in static if not isinstance(item, str)]
    return tables, [item for item in static if isinstance(item, str)]
