"""Read the labels, and refuse any input that gives them away."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.steps import highest
from keras_fglstm.data.tables import cells, names
from keras_fglstm.data.tables.names import read_level
from keras_fglstm.data.tables.numbers import NumberReader
from keras_fglstm.data.tables.sheet import Chunk, Sheet
from keras_fglstm.data.tables.stays import Stays

MAX_CLASSES = 20
CHANCE = 1e-3  # a column that would match the label by luck more often than this is let through
SAMPLE = 100  # stays of each kind in which to look for a copy of a label at each step
RELATED = "Give a related outcome as a number, such as the days to death"
PER_STEP = "pass per_step=True to read a label that changes with its times"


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
    if positive is None:
        read = label_reader(sheet, name, None, [name], lambda chunk: chunk[name])
        return stays.values(sheet, [name], read, otherwise=PER_STEP)
    texts = cells.Texts(sheet.column(name))
    levels = stays.texts(sheet, name, texts, _levels(sheet, name, texts, positive), PER_STEP)
    return _equal_to(levels, positive)


def read_related(stays: Stays, sheet: Sheet, name: str) -> np.ndarray:
    """A related outcome, `(stays,)`, NaN where a stay has none."""
    read = label_reader(sheet, name, None, [name], lambda chunk: chunk[name], RELATED)
    return stays.values(sheet, [name], read, otherwise="leave it out of related=")


def label_reader(
    sheet: Sheet,
    name: str,
    positive: object,
    columns: Sequence[str],
    of_label: Callable[[Chunk], Any],
    remedy: str = "Name the outcome to predict with positive=",
) -> Callable[[Chunk], np.ndarray]:
    """Gives the label of each row of a chunk, NaN where it has none.

    `of_label` takes the label's cells from `columns`, of which the first has the values.
    """
    if positive is not None:
        texts = cells.Texts(sheet.map(of_label, *columns))
        table = _equal_to(_levels(sheet, name, texts, positive), positive)
        return lambda chunk: texts.look_up(of_label(chunk), table)
    reader, missing = NumberReader.of(sheet, columns[0]), sheet.options.missing_codes(name)

    def read(chunk: Chunk) -> np.ndarray:
        values, text, bound = reader(array := of_label(chunk), missing)
        if (wrong := text | bound).any():
            raise ValueError(
                "Labels must be numbers, true and false, or yes and no. Received: "
                f"{array[int(wrong.argmax())].as_py()!r} in column {columns[0]!r} of "
                f"{sheet.where}. {remedy}, or codes for no label with "
                "Table(source, missing=[...])."
            )
        return np.where(np.abs(values) < 3e38, values, np.nan)

    return read


def check_inputs(cohort: Cohort, trained: bool) -> None:
    """Refuse an input that is the label, or a related outcome, in another form.

    The inputs of a `trained` model have been accepted once, so their names raise no suspicion.
    """
    if (labels := cohort.label_rows) is None:
        if not cohort.related:
            return
        labels = np.zeros((len(cohort), 0))
    statics = () if cohort.static is None else cohort.static.T
    inputs = [*zip(cohort.static_features, statics, strict=True)]
    if cohort.per_step:
        labels = highest(labels, cohort.lengths)
        _check_steps(cohort, labels, trained)
    else:
        inputs += _steady_features(cohort)
    outcomes = [*zip(cohort.label_names, labels.T, strict=True), *cohort.related.items()]
    _refuse_copies(inputs, outcomes, np.arange(len(cohort)), trained)


def _steady_features(cohort: Cohort) -> list[tuple[str, np.ndarray]]:
    """The features that could be a stay's one label, as `(stays,)` values."""
    chunks = cohort.chunks() if cohort.horizon_hours is None else [cohort.x]
    ends = [(np.fmax.reduce(x, axis=1), np.fmin.reduce(x, axis=1)) for x in chunks]
    high, low = map(np.concatenate, zip(*ends, strict=True))
    # A feature can be the label if it never changes in a stay, is summed, or is a flag that turns.
    steady = ~(high > low).any(axis=0) | np.isin(cohort.features, cohort.summed)
    flag = (np.isin(high, (0, 1)) & np.isin(low, (0, 1)) | np.isnan(high)).all(axis=0)
    columns = [(cohort.features[i], high[:, i]) for i in np.flatnonzero(steady | flag)]
    return columns + [(cohort.features[i], low[:, i]) for i in np.flatnonzero(flag & ~steady)]


def _check_steps(cohort: Cohort, peaks: np.ndarray, trained: bool) -> None:
    """Compare features and labels step by step, in the stays of the lowest and highest labels."""
    for column, (label, peak) in enumerate(zip(cohort.label_names, peaks.T, strict=True)):
        order = np.argsort(peak, kind="stable")[: np.count_nonzero(~np.isnan(peak))]
        sample = cohort[np.union1d(order[:SAMPLE], order[-SAMPLE:])]
        y = np.asarray(sample.label_rows)[:, column]
        inputs = [*zip(cohort.features, sample.x_rows.T, strict=True)]
        _refuse_copies(inputs, [(label, y)], np.arange(len(sample)).repeat(sample.lengths), trained)


def _refuse_copies(
    inputs: Sequence[tuple[str, np.ndarray]],
    labels: Iterable[tuple[str, np.ndarray]],
    stay: np.ndarray,
    trained: bool,
) -> None:
    """The named arrays have a value for each row, and `stay` says whose each row is."""
    for label, y in labels:
        known = ~np.isnan(y)
        y = y[known]
        turns = (np.diff(stay[known], prepend=-1) != 0) | (np.diff(y, prepend=0) != 0)
        for name, values in inputs if len(y) else ():
            values = values[known]
            telling = names.may_be_outcome(name) or names.key(label) in names.words(name).split()
            # One value may stand for a class, as 0 days to death does for the survivors.
            marks = [values == values[y == end][0] for end in (y.min(), y.max())]
            luck = min(_luck(form, y, turns) for form in (values, np.isnan(values), *marks))
            if luck < (1 if telling and not trained else CHANCE):
                column = [name.partition("=")[0]]
                absent = f", absent={column}" * trained
                raise ValueError(
                    f"The label is never an input. Received: {name!r}, which repeats, negates or "
                    f"recodes the label {label!r}, or is known only for one of its classes. Leave "
                    f"it out with Table(source, ignore={column}{absent})."
                )


def _luck(values: np.ndarray, y: np.ndarray, turns: np.ndarray) -> float:
    """The chance that an unrelated column is as true a copy of the label: 1 if it is no copy.

    `turns` marks the rows where the stay or its label changes.
    """
    known = ~np.isnan(values)
    values, y, run = values[known].astype(float), y[known].astype(float), turns.cumsum()[known]
    # A step that only repeats the one before it is no further evidence.
    new = (np.diff(run, prepend=0) != 0) | (np.diff(values, prepend=0) != 0)
    values, y = values[new], y[new]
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


def _equal_to(levels: Sequence[str | None], positive: object) -> np.ndarray:
    wanted = names.key(read_level(str(positive), []))
    return np.array([np.nan if level is None else level == wanted for level in levels], float)


def _levels(sheet: Sheet, name: str, texts: cells.Texts, positive: object) -> list[str | None]:
    """The `key` of each of a label's distinct texts, or None where it means no label."""
    levels = [read_level(cell, sheet.options.missing_codes(name)) for cell in texts.values]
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
    return [
        None if level in ("missing", "unknown") and level != wanted else level for level in keys
    ]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_ | np.ndarray)
