"""From a user's own event table to a cohort."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from keras_fglstm.data import meds, variables
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.database import Database
from keras_fglstm.data.files import BATCH_ROWS, key
from keras_fglstm.data.numbers import Numbers, read_numbers
from keras_fglstm.data.stays import Stays, usual_spellings
from keras_fglstm.data.table import View
from keras_fglstm.data.times import read_times
from keras_fglstm.data.windows import MAX_GB, MICROSECONDS, Layout, Windows

PATIENT_COLUMNS = ("patient_id", "subject_id", "patient", "patientid", "uniquepid")
HOURS = r"hour|(^|[^a-z])(h|hr|hrs)($|[^a-z])"  # in the name of a time column
# Dropping these is no part of windowing: the table is probably not as its owner thinks.
FAULTS = ("events with no stay id", "events with no feature name", "events with no time")


def load_events(
    source: Any,
    stay: str = "id",
    time: str = "hours",
    feature: str | None = None,
    value: str | None = None,
    window_minutes: float = 20,
    horizon_hours: float = 48,
    *,
    labels: Any = None,
    label: str | Sequence[str] | None = None,
    positive: str | None = None,
    static: Any = None,
    patient: str | None = None,
    start: str | None = None,
    features: Sequence[str] | None = None,
    summed: Collection[str] = (),
    like: Cohort | None = None,
    max_gb: float = MAX_GB,
) -> Cohort:
    """Average a table of measurements into windows, and join labels and statics by stay id.

    A table is a path to CSV, compressed CSV or Parquet, a glob, a pandas, Polars or Arrow
    table, or a `Table` with options. Column names match in any letter case.

    Args:
        source: The measurements. The folder of a MEDS dataset goes to `load_meds`.
        stay: The column of stay ids, in every table.
        time: The column of hours, durations or timestamps.
        feature: A long table's column of feature names. Leave out `feature` and `value` for a
            wide table, or for a long one whose columns are called `name` and `value`.
        value: A long table's column of values.
        window_minutes: The length of a step.
        horizon_hours: The time of prediction. Later measurements are dropped.
        labels: A table of labels, or a mapping from stay id to label. The cohort is then the
            stays that have a label, with or without events.
        label: The label's column, or several, in `labels` or else in `static` or `source`.
            The default is the only column of `labels`, or the one called `label`.
        positive: For labels that are text, the value that counts as 1, such as "Expired".
        static: A table of variables known at hour 0, or a list of such columns of `source`.
        patient: The column of patient ids, in any table. By default one called `patient_id`,
            `subject_id`, `patient` or `uniquepid` is taken.
        start: The column of admission times, in any table. Timestamps need it.
        features: The features to take, in order. The default is all that occur by the horizon.
        summed: Features to add up in a window instead of averaging.
        like: The training cohort, when loading stays to predict. It sets the features, the
            static columns, the window, the horizon and `summed`.
        max_gb: The largest tensor to make.

    Returns:
        The stays in order of id, with `x` of shape `(stays, steps, features)`.
    """
    layout = Layout.of(like, features, window_minutes, horizon_hours, summed, max_gb)
    if meds.is_dataset(source):
        return meds.read(source, labels, layout, like)
    if (feature is None) != (value is None):
        raise ValueError(
            "A long table needs both feature and value, and a wide table neither. "
            f"Received: feature={feature!r}, value={value!r}."
        )
    label_names = [label] if isinstance(label, str) else list(label or ())
    own_static = list(static) if isinstance(static, list | tuple) else []
    patient_names = [patient] if patient else [n for n in PATIENT_COLUMNS if key(n) != key(stay)]
    shared = [*patient_names, *label_names, *([start] if start else [])]

    with Database() as db:
        needed = [stay, time, *own_static, *([feature, value] if feature and value else [])]
        # The small tables go first, so that their faults show before a long read.
        label_view = (
            None if labels is None else View(db, _label_table(labels, stay), [stay], shared)
        )
        static_view = None if static is None or own_static else View(db, static, [stay], shared)
        text = [stay, feature or "name", *own_static, *shared]
        events = View(db, source, needed, shared, rest=feature is None, text=text)
        views = [view for view in (label_view, static_view, events) if view is not None]
        stays, dropped = Stays(reversed(views), stay), Counter[str]()
        known: dict[str, Any] = {}

        if label_view and not label_names:
            label_names = _default_label(label_view, [stay, *shared])
        if label_names:
            holder = label_view or _holder(views, "label", label_names[0])
            for name in label_names:
                _holder([holder], "label", name)
            y = variables.read_labels(stays, holder, label_names, positive)
            labelled = ~np.isnan(y).any(axis=1)
            dropped["stays with no label"] += int((~labelled).sum())
            stays.keep(labelled)
            known |= {"y": y[labelled, 0] if y.shape[1] == 1 else y[labelled]}
        if not len(stays):
            raise ValueError(
                f"The cohort needs at least one stay. Received: none in {events.where}"
                f"{' that has a label' if label_names else ''}."
            )
        patient = patient or next((n for n in patient_names for v in views if n in v), None)
        if patient:
            holder = _holder(views, "patient", patient)
            known["patient_ids"] = variables.read_patients(stays, holder, patient)
        roles = [stay, time, patient, start, *label_names]
        if static_view or own_static:
            columns = variables.read_static(
                stays,
                static_view or events,
                static_view.others(*roles) if static_view else own_static,
                like.static_features if like is not None else [],
                dropped,
            )
            if columns:
                known |= {"static": np.column_stack([*columns.values()])}
                known |= {"static_features": list(columns)}

        timed, plain = _with_hours(stays, events, time, views, start)
        if feature is None and "name" in events and "value" in events:
            feature, value = "name", "value"
        if feature and value:
            windows = _long(len(stays), events, timed, feature, value, layout, dropped)
        else:
            windows = _wide(len(stays), events, timed, [*roles, *own_static], layout, dropped)
    if not windows.events:
        reasons = {reason: n for reason, n in (windows.dropped + dropped).items() if n}
        message = f"No measurement of the cohort's stays is inside the horizon. Dropped: {reasons}."
        if like is None:
            raise ValueError(f"{message} Check the stay ids, and that times are hours from 0.")
        warnings.warn(message, stacklevel=2)
    if plain and not re.search(HOURS, time.lower()):
        _check_unit(time, windows)
    for reason in FAULTS:
        if windows.dropped[reason]:
            warnings.warn(f"Left out {windows.dropped[reason]:,} {reason}.", stacklevel=2)
    windows.dropped += dropped
    return windows.cohort(stays.ids, label_names=label_names, **known)


def _label_table(labels: Any, stay: str) -> Any:
    """A mapping or a pandas Series from id to label as a table; any other table as it is."""
    by_id = isinstance(labels, Mapping) and stay not in labels
    if by_id or (hasattr(labels, "to_frame") and hasattr(labels, "index")):
        pairs = list(labels.items())
        return {stay: [str(k) for k, _ in pairs], "label": [str(v) for _, v in pairs]}
    return labels


def _default_label(view: View, taken: list[str]) -> list[str]:
    names = view.others(*taken)
    if len(names) == 1:
        return names
    if "label" in view:
        return ["label"]
    raise ValueError(
        f"The label's column must be clear. Received: columns={names} in {view.where}. "
        "Name one or several with label=."
    )


def _holder(views: list[View], argument: str, name: str) -> View:
    for view in views:
        if name in view:
            return view
    raise ValueError(
        f"{argument} must name a column. Received: {argument}={name!r}, which is not in "
        f"{' or '.join(view.where for view in views)}."
    )


def _with_hours(
    stays: Stays, events: View, time: str, views: list[View], start: str | None
) -> tuple[str, bool]:
    """SQL for the events with `stay` and `hours`, and whether the times were plain numbers."""
    times, table = read_times(events, time), stays.join(events)
    elapsed = times.sql
    if start is None and times.kind.startswith("timestamps"):
        raise ValueError(
            f"Timestamps need each stay's admission time. Received: time={time!r}, start=None. "
            "Name its column, in any of the tables, with start=."
        )
    if start is not None:
        holder = _holder(views, "start", start)
        starts = read_times(holder, start)
        origin = stays.values(holder, start, starts.sql)
        # Serial dates of a spreadsheet, and Unix times, are not hours.
        serial = starts.kind == "numbers" and any(t and t > 1e4 * MICROSECONDS for t in origin)
        if serial or starts.kind != times.kind:
            raise ValueError(
                f"Times and admission times must be of one kind and unit. Received: {times.kind} "
                f"in {time!r}, {starts.kind} in {start!r}. For plain numbers, give each table's "
                "unit as in Table(source, time_unit='days')."
            )
        origins = events.db.put({"stay": np.arange(len(stays), dtype=np.int32), "origin": origin})
        table += f" LEFT JOIN {origins} USING (stay)"
        elapsed += " - origin::BIGINT"
    return (
        f"(SELECT *, ({elapsed}) / {MICROSECONDS} AS hours FROM {table})",
        times.kind == "numbers",
    )


def _check_unit(time: str, windows: Windows) -> None:
    """Minutes or seconds that are read as hours put nearly every event past the horizon."""
    late = windows.dropped["events after the horizon"]
    if late > 9 * windows.events:
        raise ValueError(
            f"The unit of the times is unclear. Received: time={time!r}, which read as hours puts "
            f"{late / (late + windows.events):.0%} of the events after the horizon. Give the unit, "
            "as in Table(source, time_unit='minutes') or time_unit='hours'."
        )


def _long(
    stays: int, view: View, timed: str, feature: str, value: str, layout: Layout, dropped: Counter
) -> Windows:
    numbers, column = read_numbers(view, value), f"{view[feature]}::VARCHAR"
    variables.count_text(numbers, value, dropped)
    # Only measurements that reach the tensor decide which features it has.
    usable = f"stay >= 0 AND hours BETWEEN 0 AND {float(layout.horizon_hours)}"
    usable += f" AND isfinite({numbers.sql})"
    counts = view.db.rows(
        f"SELECT {column}, count(*) FILTER ({usable}) FROM {timed} "
        f"WHERE {column} IS NOT NULL GROUP BY 1"
    )
    found = usual_spellings((name, count) for name, count in counts if count and key(name))
    windows = layout.windows(stays, list(found.values()))
    # "Mg" and "MG" are one feature, unless the features asked for include both.
    exact = {name: i for i, name in enumerate(windows.features)}
    loose = {key(name): i for i, name in enumerate(windows.features)}
    names = [name for name, _ in counts]
    position = [exact.get(name.strip(), loose.get(key(name), -1)) for name in names]
    lookup = view.db.put({"name": names, "feature": np.array(position, np.int32)})
    for chunk in view.db.chunks(
        f"SELECT coalesce(stay, -2) AS stay, hours, coalesce(feature, -2) AS feature, "
        f"{numbers.sql} AS value FROM {timed} LEFT JOIN {lookup} ON {column} = name::VARCHAR "
        f"WHERE NOT {numbers.is_text}"
    ):
        # An empty row, or one that only names a stay, is no event.
        blank = (chunk["feature"] == -2) & np.isnan(chunk["value"])
        _add(windows, **({name: v[~blank] for name, v in chunk.items()} if blank.any() else chunk))
    return windows


def _wide(
    stays: int, view: View, timed: str, roles: list[str | None], layout: Layout, dropped: Counter
) -> Windows:
    columns: dict[str, Numbers] = {}
    wanted = None if layout.features is None else {*map(key, layout.features)}
    for name in view.others(*roles):
        if wanted is None and _is_row_id(view, name):
            dropped[f"columns of row ids, such as {name!r}"] += 1
        elif wanted is None or key(name) in wanted:
            columns[name] = read_numbers(view, name)
    texts = [
        name for name, numbers in columns.items() if variables.mostly_text(view, name, numbers)
    ]
    if wanted is None and texts and len(columns) - len(texts) <= 1:
        raise ValueError(
            f"A wide table needs a column of numbers for each feature. Received: text in {texts} "
            f"of {view.where}. For a long table, name its columns with feature= and value=."
        )
    for name, numbers in list(columns.items()):
        variables.count_text(numbers, name, dropped)
        has_number = f"FROM {view.name} WHERE {numbers.sql} IS NOT NULL LIMIT 1"
        if name in texts and not view.db.rows(has_number):
            del columns[name]
    windows = layout.windows(stays, list(columns))
    if not columns:
        return windows
    known = {key(name): i for i, name in enumerate(windows.features)}
    position = np.array([known[key(name)] for name in columns])
    values = ", ".join(f"{numbers.sql} AS v{i}" for i, numbers in enumerate(columns.values()))
    query = f"SELECT coalesce(stay, -2) AS stay, hours, {values} FROM {timed}"
    for chunk in view.db.chunks(query, max(2048, 4 * BATCH_ROWS // len(columns))):
        stay, hours, *cells = chunk.values()
        rows = [np.flatnonzero(~np.isnan(column)) for column in cells]
        value = np.concatenate([column[at] for column, at in zip(cells, rows, strict=True)])
        row = np.concatenate(rows)
        _add(windows, stay[row], hours[row], position.repeat([*map(len, rows)]), value)
    return windows


def _is_row_id(view: View, name: str) -> bool:
    """Whether a column named like an id holds another whole number in each of many rows."""
    if not key(name).endswith("id"):
        return False
    whole = f"regexp_full_match({view[name]}::VARCHAR, '\\d+')"
    counts = f"count(DISTINCT {view[name]}) FILTER ({whole}), count({view[name]})"
    distinct, rows = view.db.rows(f"SELECT {counts} FROM {view.name}")[0]
    return distinct == rows >= 100


def _add(
    windows: Windows, stay: np.ndarray, hours: np.ndarray, feature: np.ndarray, value: np.ndarray
) -> None:
    """Positions are -1 for a stay or feature that is left out, and -2 for a missing one."""
    faults = {
        "events with no stay id": stay == -2,
        "events of stays with no label": stay == -1,
        "events with no feature name": feature == -2,
    }
    windows.add(stay, hours, feature, value, faults)
