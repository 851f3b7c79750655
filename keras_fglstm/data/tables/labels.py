"""Read the labels, and refuse any input that gives them away."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.tables import cells, names
from keras_fglstm.data.tables.numbers import NumberReader
from keras_fglstm.data.tables.roles import read_level
from keras_fglstm.data.tables.sheet import Chunk, Sheet
from keras_fglstm.data.tables.stays import Stays

MAX_CLASSES = 20
CHANCE = 1e-3  # a column that would match the label by luck more often than this is let through


def as_table(labels: Any, stay: str, label: Sequence[str]) -> Any:
    """A mapping or a pandas Series from id to label as a table. Any other table stays as it is."""
    series = hasattr(labels, "to_frame") and hasattr(labels, "index")
    if series and labels.index.nlevels == 1:
        index = labels.index.name
        rows = has_bare_numbers(labels) and {*labels.index} == {*range(len(labels))}
        if rows or (index is not None and names.key(index) != names.key(stay)):
            raise index_error(labels, stay)
    elif series:
        return labels.to_frame(labels.name or "label")
    elif not isinstance(labels, Mapping) or any(map(np.ndim, labels.values())):
        if isinstance(labels, np.ndarray | list | tuple) and all(map(_is_number, labels)):
            raise TypeError(
                "labels must have stay ids, since an index of row numbers would not say whose "
                "they are. Received: a plain list or array. Pass dict(zip(ids, labels))."
            )
        return labels
    name = getattr(labels, "name", None) or next(iter(label), "label")
    ids, values = zip(*labels.items(), strict=True) if len(labels) else ((), ())
    return {stay: list(ids), str(name): list(values)}


def has_bare_numbers(labels: Any) -> bool:
    """Whether these are a pandas Series whose index may be row numbers."""
    index = getattr(labels, "index", None) if hasattr(labels, "to_frame") else None
    unnamed = index is not None and index.name is None
    return unnamed and all(isinstance(value, Integral) for value in labels.index)


def index_error(labels: Any, stay: str) -> ValueError:
    return ValueError(
        f"A Series of labels needs the stay ids as its index, under the name {stay!r}. Received: "
        f"an index named {labels.index.name!r} that starts {labels.index[:3].tolist()}. Use "
        f"frame.set_index({stay!r})[column], or if these are the ids, labels.rename_axis({stay!r})."
    )


def default_name(sheet: Sheet, taken: Sequence[str]) -> str:
    """The only column of a table of labels that has no other role, or the one called `label`."""
    keys = {*map(names.key, taken)}
    free = [
        n for n in sheet.candidates() if names.key(n) not in keys and not names.is_identifier(n)
    ]
    if len(free) == 1 or "label" in sheet:
        return free[0] if len(free) == 1 else "label"
    raise ValueError(
        f"The label's column must be clear. Received: columns={free} in {sheet.where}. "
        "Name one or several with label=."
    )


def read_label(stays: Stays, sheet: Sheet, name: str, positive: object) -> np.ndarray:
    """`(stays,)`, NaN where a stay has none."""
    missing = sheet.options.missing_codes(name)
    if positive is not None:
        return _equal_to(stays, sheet, name, positive, missing)
    reader = NumberReader.of(sheet, name)

    def read(chunk: Chunk) -> np.ndarray:
        values, text, bound = reader(chunk[name], missing)
        if (wrong := text | bound).any():
            raise ValueError(
                "Labels must be numbers, true and false, or yes and no. Received: "
                f"{chunk[name][int(wrong.argmax())].as_py()!r} in column {name!r} of "
                f"{sheet.where}. Name the outcome to predict with positive=, or codes for no "
                "label with Table(source, missing=[...])."
            )
        return np.where(np.abs(values) < 3e38, values, np.nan)

    return stays.values(sheet, [name], read)


def check_inputs(cohort: Cohort) -> None:
    """Refuse a static variable or a feature that is the label in another form."""
    if cohort.y is None:
        return
    statics = () if cohort.static is None else cohort.static.T
    inputs = dict(zip(cohort.static_features, statics, strict=True))
    high, low = np.fmax.reduce(cohort.x, axis=1), np.fmin.reduce(cohort.x, axis=1)
    # A feature can be the label if it never changes in a stay, is summed, or is a flag that turns.
    steady = ~(high > low).any(axis=0) | np.isin(cohort.features, cohort.summed)
    flag = (np.isin(high, (0, 1)) & np.isin(low, (0, 1)) | np.isnan(high)).all(axis=0)
    columns = [(cohort.features[i], high[:, i]) for i in np.flatnonzero(steady | flag)]
    columns += [(cohort.features[i], low[:, i]) for i in np.flatnonzero(flag & ~steady)]
    for label, y in zip(cohort.label_names, cohort.y.reshape(len(cohort), -1).T, strict=True):
        for name, values in [*inputs.items(), *columns]:
            telling = names.may_be_outcome(name) or names.key(label) in names.words(name).split()
            # One value may stand for a class, as 0 days to death does for the survivors.
            marks = [values == values[y == end][0] for end in (y.min(), y.max())]
            luck = min(_luck(form, y) for form in (values, np.isnan(values), *marks))
            if luck < (1 if telling else CHANCE):
                column = name.partition("=")[0]
                raise ValueError(
                    f"The label is never an input. Received: {name!r}, which repeats, negates or "
                    f"recodes the label {label!r}, or is known only for one of its classes. Leave "
                    f"it out with Table(source, ignore=[{column!r}])."
                )


def _luck(values: np.ndarray, y: np.ndarray) -> float:
    """The chance that an unrelated column is as true a copy of the label: 1 if it is no copy."""
    known = ~np.isnan(values)
    values, y = values[known].astype(float), y[known].astype(float)
    levels, level = np.unique(values, return_inverse=True)
    classes, member, counts = np.unique(y, return_inverse=True, return_counts=True)
    if min(len(levels), len(classes)) < 2:
        return 1
    if len(classes) > 2 and abs(np.corrcoef(values, y)[0, 1]) > 1 - 1e-6:
        return _one_order(counts)
    if len(classes) > MAX_CLASSES or len(levels) > len(classes) or counts.max() == 1 < len(y) - 1:
        return 1
    pairs = len(np.unique(member * len(levels) + level))
    if pairs > len(classes):  # some class has two values
        return 1
    return min(1, math.factorial(len(levels) - 1) * _one_order(np.bincount(level)))


def _one_order(counts: np.ndarray) -> float:
    """The chance of one given arrangement of items that come in groups of these sizes."""
    return math.exp(sum(math.lgamma(n + 1) for n in counts) - math.lgamma(counts.sum() + 1))


def _equal_to(stays: Stays, sheet: Sheet, name: str, positive: object, missing: list) -> np.ndarray:
    texts = cells.Texts(sheet.column(name))
    levels = [read_level(cell, missing) for cell in texts.values]
    keys = [level and names.key(level) for level in levels]
    wanted = names.key(read_level(str(positive), []))
    if wanted not in keys:
        raise ValueError(
            f"`positive` must be a value of column {name!r} of {sheet.where}, such as "
            f"{sorted({*filter(None, levels)})[:5]}. Received: positive={positive!r}."
        )
    words = [level for level in keys if level in ("none", "nil") and level != wanted]
    if words and not sheet.options.lists("categorical", name):
        raise ValueError(
            f"The meaning of each label must be clear. Received: {words[0]!r} in column {name!r} "
            f"of {sheet.where}. If it means unknown, pass Table(source, missing=[{words[0]!r}]), "
            f"and if it means no outcome, Table(source, categorical=[{name!r}])."
        )
    known = [
        None if level in ("missing", "unknown") and level != wanted else level for level in keys
    ]
    found = stays.texts(sheet, name, texts, known)
    return np.array([np.nan if level is None else level == wanted for level in found], float)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_ | np.ndarray)
