"""Labels from the time of an event. The prediction at a step is made at the end of its window."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.forms import TIME_TO_EVENT
from keras_fglstm.data.steps import Steps, step_numbers
from keras_fglstm.data.windows import MICROSECONDS, window_microseconds


def label_event(
    cohort: Cohort, onset: Any, within_hours: float | Sequence[float], *, censored: Any = None
) -> Cohort:
    """Label each step by whether an event comes within some hours after the step's end.

    A label is 1 if the onset is at most `within_hours` after the end of the step. It is NaN once
    the onset lies in or before the step's window, and where follow-up ended before those hours ran
    out with no event seen. Otherwise it is 0.

    Args:
        cohort: The stays, with or without a horizon.
        onset: The hours from each stay's start to its event: `(stays,)` with NaN for none, or a
            mapping or pandas Series by stay id, in which a stay with none may be missing.
        within_hours: How far ahead to look. Several numbers give a label each.
        censored: The hour at which each stay's follow-up ended, in the same forms. An onset after
            it counts as not seen. By default nobody is censored: a stay that ends without the
            event did not have it.

    Returns:
        The same stays, sharing the tensor, with `y` of shape `(stays, steps, labels)`.

    Example:
        ```python
        cohort = label_event(cohort, {"bed 4": 31.5}, within_hours=[6, 12])
        ```
    """
    within = np.atleast_1d(within_hours)
    numbers = within.ndim == 1 and within.size and within.dtype.kind in "iuf"
    if not numbers or not (np.isfinite(within) & (within > 0)).all():
        raise ValueError(
            "within_hours must be a positive number, or several. "
            f"Received: within_hours={within_hours!r}."
        )
    start = _times("onset", onset, cohort)
    until = _times("censored", np.nan if censored is None else censored, cohort)
    start = np.where(start > until, np.nan, start).repeat(cohort.lengths)[:, None]
    until = until.repeat(cohort.lengths)[:, None]
    now = _step_ends(cohort)[:, None]
    deadline = now + np.rint(within.astype(float) * MICROSECONDS)
    y = np.where(start <= deadline, 1, np.where(until < deadline, np.nan, 0))
    # An event at exactly the horizon belongs to the last window, as a measurement there does.
    begun = (start < now) | ((start == now) & (now == _horizon(cohort)))
    y[begun[:, 0]] = np.nan
    label_names = [f"event within {hours:g} h" for hours in within]
    return cohort.relabel(Steps.of_rows(y, cohort.lengths), label_names)


def label_time_to_event(
    cohort: Cohort, onset: Any, followed_until: Any, *, per_step: bool = False
) -> Cohort:
    """Label stays with the time to an event or to the end of follow-up, whichever comes first.

    The label "hours" counts from the time of prediction, and "event" is 1 if the event ended that
    time and 0 if follow-up did. Both are NaN where that came before the time of prediction.

    Args:
        cohort: The stays.
        onset: The hours from each stay's start to its event, as for `label_event`.
        followed_until: The hour at which each stay's follow-up ended, in the same forms. An onset
            after it counts as not seen. A stay with an onset needs none.
        per_step: Predict at the end of each step, and not once at the horizon.

    Returns:
        The same stays, sharing the tensor, with `y` of shape `(stays, 2)` or `(stays, steps, 2)`.
    """
    if cohort.horizon_hours is None and not per_step:
        raise ValueError(
            "One label for each stay needs a time of prediction. Received: whole stays, with "
            "per_step=False. Pass per_step=True, or load the cohort with horizon_hours."
        )
    start = _times("onset", onset, cohort)
    end = np.fmin(start, _times("followed_until", followed_until, cohort))
    if unknown := np.count_nonzero(np.isnan(end)):
        message = f"{unknown:,} stays have neither an onset nor followed_until, and get no label."
        warnings.warn(message, stacklevel=2)
    repeats = cohort.lengths if per_step else 1
    left = end.repeat(repeats) - (_step_ends(cohort) if per_step else _horizon(cohort))
    y = np.column_stack([left / MICROSECONDS, (start == end).repeat(repeats)])
    y[~(left >= 0)] = np.nan
    return cohort.relabel(Steps.of_rows(y, cohort.lengths) if per_step else y, TIME_TO_EVENT)


def _horizon(cohort: Cohort) -> float:
    return np.rint((cohort.horizon_hours or np.inf) * MICROSECONDS)


def _step_ends(cohort: Cohort) -> np.ndarray:
    """`(lengths.sum(),)` microseconds. The horizon may cut the last window short."""
    window = window_microseconds(cohort.window_minutes)
    return np.minimum((step_numbers(cohort.lengths) + 1.0) * window, _horizon(cohort))


def _times(name: str, given: Any, cohort: Cohort) -> np.ndarray:
    """`(stays,)` whole microseconds, so that times compare exactly. NaN where there is none."""
    values = _by_id(name, given, cohort) if hasattr(given, "items") else given
    hours = np.asarray(values)
    if hours.dtype == object:
        hours = np.array([np.nan if str(v) in ("None", "<NA>") else v for v in hours.flat])
    if hours.dtype.kind not in "iuf" or hours.shape not in ((), (len(cohort),)):
        raise ValueError(
            f"{name} must be hours since the start, as a number for each of the {len(cohort)} "
            f"stays or by stay id. Received: shape={hours.shape}, dtype={hours.dtype}. For "
            "timestamps, subtract the admission time and divide by one hour."
        )
    hours = np.where(np.isposinf(hours), np.nan, hours.astype(float))
    return np.broadcast_to(np.rint(hours * MICROSECONDS), len(cohort))


def _by_id(name: str, given: Any, cohort: Cohort) -> list[Any]:
    """Each stay's value. Other ids are ignored, unless they suggest that the ids do not match."""
    pairs = [(_text(stay), value) for stay, value in given.items()]
    found, ids = dict(pairs), [*map(_text, cohort.stay_ids.tolist())]
    if len(found) < len(pairs):
        twice = Counter(stay for stay, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"{name} needs one time for each stay. Received: several for {twice!r}.")
    known = {*ids, *map(_text, cohort.parent_ids.tolist())}
    others = [stay for stay in found if stay not in known]
    unmatched = {_loosely(stay) for stay in known - found.keys()}
    misspelled = [stay for stay in others if _loosely(stay) in unmatched]
    index = getattr(given, "index", None)
    row_numbers = index is not None and index.name is None and index.dtype.kind in "iu"
    if misspelled or (others and (row_numbers or len(others) == len(found))):
        raise ValueError(
            f"{name} must be keyed by the cohort's stay ids, such as {ids[:3]}. Received: "
            f"{(misspelled or others)[:3]}, which it lacks. Spell the ids alike, or leave those "
            "out. A Series with other stays' ids needs a name for its index."
        )
    return [found.get(stay, np.nan) for stay in ids]


def _text(stay: Any) -> str:
    """The same for 7, 7.0 and "7"."""
    return str(stay).removesuffix(".0")


def _loosely(stay: str) -> str:
    return stay.strip().lstrip("0").casefold()
