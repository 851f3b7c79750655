"""Turn risks at each step into alarms, and judge them against the events that they warn of."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_fglstm.evaluation.intervals import Bootstrap, Estimate
from keras_fglstm.evaluation.timeline import Timeline

_CANDIDATES = 101  # How many thresholds a callable utility is tried at, in each round.


def evaluate_alarms(
    onset: ArrayLike,
    risk: ArrayLike,
    patients: ArrayLike | None = None,
    *,
    threshold: ArrayLike,
    window_minutes: float,
    warning_hours: float = 12,
    silence_hours: float = 0,
    censored: ArrayLike | None = None,
    gain: ArrayLike | None = None,
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
) -> dict[str, Estimate]:
    """Judge the alarms that a threshold raises, with intervals that draw whole patients.

    A step is flagged if `risk >= threshold`, and raises an alarm at its window's end unless an
    earlier alarm silences it. An alarm is true if it lies in its stay's warning period, and false
    otherwise. Steps that end after the onset count neither as alarms nor as patient-days.

    Args:
        onset: Each stay's event, `(stays,)`, in hours from the start of its first window; NaN if
            it has none. It may lie after the last step.
        risk: `(stays, steps, 1)` or `(stays, steps)`, NaN outside each stay. Any score that
            rises with the risk will do.
        patients: Patient ids, `(stays,)`.
        threshold: From `choose_alarm_threshold` on validation data. One for each stay,
            `(stays,)`, serves pooled folds that each have their own.
        window_minutes: The length of a step, as the cohort gives it.
        warning_hours: The warning period runs from this long before the onset to the onset.
        silence_hours: The least time from one alarm to the stay's next.
        censored: The hour at which each stay's follow-up ended, `(stays,)`; NaN if it did not.
            Unless the onset came by then, the stay has no event, and steps less than
            `warning_hours` before that hour are left out.
        gain: What flagging each step gains over not flagging it, shaped as `risk`. NaN counts
            as 0.
        resamples, level, seed: As in `evaluate`.

    Returns:
        "events_caught": the share of events with a true alarm.
        "events_catchable": the share of events with a step in their warning period.
        "lead_hours": the mean time from a caught event's first true alarm to its onset.
        "precision": the share of alarms that are true.
        "false_alarms_per_day" and "alarms_per_day": for each patient-day.
        "utility", with `gain`: the flagged steps' gains, silenced and after the onset too, as a
        share of all positive gains.
    """
    timeline = Timeline(onset, risk, window_minutes, warning_hours, silence_hours, censored, gain)
    return timeline.estimates(threshold, patients, Bootstrap(resamples, level, seed))


def choose_alarm_threshold(
    onset_validation: ArrayLike,
    risk_validation: ArrayLike,
    *,
    window_minutes: float,
    false_alarms_per_day: float | None = None,
    gain: ArrayLike | None = None,
    utility: Callable[[np.ndarray], float] | None = None,
    warning_hours: float = 12,
    silence_hours: float = 0,
    censored: ArrayLike | None = None,
) -> float:
    """Choose the risk from which steps are flagged, for one of three aims.

    Args:
        onset_validation: The onsets of stays that neither train nor test the model.
        risk_validation: Their risks. Both are as in `evaluate_alarms`.
        window_minutes: The length of a step.
        false_alarms_per_day: Catch the most events within this budget. Every threshold is tried.
        gain: Maximise the sum of the flagged steps' gains. Every threshold is tried.
        utility: Maximise this function of the alarms, which are booleans shaped as the risks,
            after silencing, and also after the onset. It is tried at 101 thresholds and then
            ever more finely around the best, so a narrow peak elsewhere can be missed.
        warning_hours, silence_hours, censored: As in `evaluate_alarms`.

    Returns:
        The highest of the best thresholds, to be used as `risk >= threshold`. It is infinite if
        no threshold does better than raising no alarm.
    """
    aims = {"false_alarms_per_day": false_alarms_per_day, "gain": gain, "utility": utility}
    given = [name for name, aim in aims.items() if aim is not None]
    if len(given) != 1 or not (utility is None or callable(utility)):
        raise ValueError(
            "Choose by exactly one of false_alarms_per_day (a number), gain (an array) and utility "
            f"(a function). Received: { {name: type(aims[name]).__name__ for name in given} }."
        )
    rules = window_minutes, warning_hours, silence_hours, censored, gain
    timeline = Timeline(onset_validation, risk_validation, *rules)
    if utility is not None:
        return _search(timeline, utility)
    if false_alarms_per_day is None:
        thresholds, order, flagged = timeline.thresholds()
        return float(thresholds[np.r_[0, timeline.gain[order].cumsum()][flagged].argmax()])
    if not false_alarms_per_day >= 0 or not timeline.warns.any():
        raise ValueError(
            "A budget must be 0 or more, and needs an event with a step in its warning period. "
            f"Received: false_alarms_per_day={false_alarms_per_day}, and {timeline.warns.sum()} "
            "such steps. Check that the onsets are hours, or make the split larger."
        )
    thresholds, caught, load = timeline.curve()
    return float(thresholds[np.where(load <= false_alarms_per_day, caught, -1).argmax()])


def _search(timeline: Timeline, utility: Callable[[np.ndarray], float]) -> float:
    thresholds = timeline.thresholds()[0]

    @cache
    def merit(rank: int) -> float:
        value: Any = utility(timeline.padded(timeline.alarms(thresholds[rank])))
        if np.ndim(value) or np.isnan(value):
            raise ValueError(
                f"utility must return one number. Received: {value!r} at the threshold "
                f"{thresholds[rank]:g}. Return 0 or -inf where it is undefined."
            )
        return float(value)

    best, low, high = 0, 0, len(thresholds) - 1
    while True:
        ranks = np.union1d(np.linspace(low, high, _CANDIDATES).round(), [best]).astype(int)
        place = int(np.argmax([merit(rank) for rank in ranks.tolist()]))
        best = ranks[place]
        if high - low < _CANDIDATES:
            return float(thresholds[best])
        low, high = ranks[max(place - 1, 0)], ranks[min(place + 1, len(ranks) - 1)]
