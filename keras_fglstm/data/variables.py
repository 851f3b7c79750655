"""Labels, static variables and patient ids: the columns with one value for each stay."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np

from keras_fglstm.data.files import key
from keras_fglstm.data.numbers import BLANK, Numbers, is_missing, is_numeric, read_numbers
from keras_fglstm.data.stays import Stays, id_array, read_id, usual_spellings
from keras_fglstm.data.table import View

MAX_LEVELS = 500


def count_text(numbers: Numbers, name: str, dropped: Counter[str]) -> None:
    """Count and announce the cells of a numeric column that were text."""
    if numbers.texts:
        reason = f"text values in column {name!r}, such as {numbers.examples}"
        dropped[reason] += numbers.texts
        warnings.warn(f"Left out {numbers.texts:,} {reason}.", stacklevel=4)


def read_labels(
    stays: Stays, view: View, names: Sequence[str], positive: str | None = None
) -> np.ndarray:
    """`(stays, labels)`, NaN where a stay has none."""
    columns = []
    for name in names:
        if positive is not None:
            columns.append(_equal_to(stays, view, name, str(positive)))
            continue
        numbers = read_numbers(view, name)
        if numbers.texts:
            raise ValueError(
                "Labels must be numbers, true and false, or yes and no. Received: "
                f"{numbers.examples} in column {name!r} of {view.where}. "
                "Name the outcome to predict with positive=."
            )
        columns.append(_floats(stays, view, name, numbers))
    return np.column_stack(columns)


def _equal_to(stays: Stays, view: View, name: str, positive: str) -> np.ndarray:
    text = f"CASE WHEN NOT {is_missing(f'{view[name]}::VARCHAR')} THEN {_text(view, name)} END"
    values = stays.values(view, name, text)
    found = sorted({value for value in values if value is not None})
    if key(positive) not in map(key, found):
        raise ValueError(
            f"`positive` must be a value of column {name!r} of {view.where}, such as {found[:5]}. "
            f"Received: positive={positive!r}."
        )
    return np.array([np.nan if v is None else key(v) == key(positive) for v in values], float)


def read_patients(stays: Stays, view: View, name: str) -> np.ndarray:
    """`(stays,)`. A stay with no patient id is a patient of its own."""
    ids = map(read_id, stays.values(view, name, _text(view, name)))
    patients = [text or f"stay {stay}" for text, stay in zip(ids, stays.ids, strict=True)]
    # Taking 007 and 7 for one patient can never put a patient in two splits.
    spelled = {text.lstrip("0"): text for text in sorted(patients, reverse=True)}
    return id_array([spelled[text.lstrip("0")] for text in patients])


def read_static(
    stays: Stays, view: View, names: Sequence[str], like: Sequence[str], dropped: Counter[str]
) -> dict[str, np.ndarray]:
    """The `(stays,)` columns of the static matrix by name: those of `like`, if it has any."""
    columns: dict[str, np.ndarray] = {}
    for name in names:
        same = [known for known in like if key(known) == key(name)]
        levels = {
            key(known[len(name) + 1 :]): known
            for known in like
            if key(known[: len(name) + 1]) == key(f"{name}=")
        }
        if like and not (same or levels):
            continue
        categorical = bool(levels) or key(name) in map(key, view.options.categorical)
        if not categorical:
            numbers = read_numbers(view, name)
            categorical = not same and mostly_text(view, name, numbers)
        if categorical:
            columns |= _one_hot(stays, view, name, levels, dropped)
        else:
            count_text(numbers, name, dropped)
            columns[same[0] if same else name] = _floats(stays, view, name, numbers)
    if absent := [name for name in like if name not in columns]:
        raise ValueError(
            f"The static table needs the training cohort's variables {absent}. "
            f"Received: columns={view.names} in {view.where}."
        )
    return {name: columns[name] for name in like} or columns


def mostly_text(view: View, name: str, numbers: Numbers) -> bool:
    """Whether a column holds at least as much text as numbers."""
    if not numbers.texts:
        return False
    return numbers.texts >= view.db.rows(f"SELECT count({numbers.sql}) FROM {view.name}")[0][0]


def _floats(stays: Stays, view: View, name: str, numbers: Numbers) -> np.ndarray:
    finite = f"CASE WHEN abs({numbers.sql}) < 3e38 THEN {numbers.sql} END"
    return np.array(stays.values(view, name, finite), float)


def _text(view: View, name: str) -> str:
    text = f"{view[name]}::VARCHAR"
    if is_numeric(view.type(name)):
        return f"regexp_replace(nullif({text}, 'nan'), '\\.0+$', '')"
    return f"CASE WHEN NOT {is_missing(text, BLANK)} THEN {text} END"


def _one_hot(
    stays: Stays, view: View, name: str, levels: dict[str, str], dropped: Counter[str]
) -> dict[str, np.ndarray]:
    """`levels` maps the key of each level to its column's name; empty to find them."""
    values = stays.values(view, name, _text(view, name))
    counts = Counter(value for value in values if value is not None)
    levels = levels or {k: f"{name}={v}" for k, v in usual_spellings(counts.items()).items()}
    dates = view.type(name).startswith(("DATE", "TIME")) or any(map(_is_date, counts))
    if dates or len(levels) > MAX_LEVELS:
        raise ValueError(
            f"A static variable must be a number, or a category of at most {MAX_LEVELS} levels. "
            f"Received: {len(levels)} values such as {min(counts, default=None)!r} in column "
            f"{name!r} of {view.where}. Choose the variables with Table(source, columns=[...])."
        )
    position = {level: i for i, level in enumerate(levels)}
    codes = {value: position.get(key(value), -1) for value in counts}
    code = np.array([codes.get(value) for value in values], float)
    dropped[f"levels of {name!r} that the training cohort lacks"] += int((code == -1).sum())
    return {
        column: np.where(np.isnan(code), np.nan, code == i)
        for i, column in enumerate(levels.values())
    }


def _is_date(text: str) -> bool:
    return re.match(r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})\b", text) is not None
