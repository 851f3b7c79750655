"""Every step of every stay in one row, with the rules that make alarms of their risks."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_fglstm.evaluation import _inputs
from keras_fglstm.evaluation.intervals import Bootstrap, Estimate
from keras_fglstm.evaluation.sums import Scorer, Totals, several

_RATIOS = {  # Each metric's numerator and denominator.
    "events_caught": ("caught", "events"),
    "events_catchable": ("catchable", "events"),
    "lead_hours": ("lead", "caught"),
    "precision": ("true", "alarms"),
    "false_alarms_per_day": ("false", "days"),
    "alarms_per_day": ("alarms", "days"),
    "utility": ("gain", "best_gain"),
}


class Timeline:
    """The arguments are those of `evaluate_alarms`. Arrays are `(steps that exist,)`, in order."""

    def __init__(
        self,
        onset: ArrayLike,
        risk: ArrayLike,
        window_minutes: float,
        warning_hours: float = 12,
        silence_hours: float = 0,
        censored: ArrayLike | None = None,
        gain: ArrayLike | None = None,
    ) -> None:
        self.step_hours = _inputs.duration("window_minutes", window_minutes) / 60
        self.warning_hours = _inputs.duration("warning_hours", warning_hours)
        self.silence_hours = _inputs.duration("silence_hours", silence_hours, zero=True)
        self.shape, grid = np.shape(risk), _grid("risk", risk)
        exists = ~np.isnan(grid)
        self.stay, self.step = exists.nonzero()
        self.risk = grid[exists].astype("float64")
        gaps = (np.diff(self.stay) == 0) & (np.diff(self.step) > 1)
        _inputs.check_present(gaps if len(self.risk) else ~exists, "step of a stay")
        if np.isinf(self.risk).any():
            raise ValueError("risk must be finite. Received: risk=inf. Clip the scores.")
        self.gain = np.zeros(0) if gain is None else _gains(_grid("gain", gain), exists)

        self.onset = _hours("onset", onset, len(grid))
        lost = np.nan if censored is None else _hours("censored", censored, len(grid))
        self.onset[self.onset > lost] = np.nan
        last = np.where(np.isnan(self.onset), lost - self.warning_hours, self.onset)
        ends = self.step + 1
        # Whether an alarm here counts, and the step's time too.
        self.judged = ~(ends > self._in_steps(last)[self.stay])
        warned_from = self._in_steps(self.onset - self.warning_hours)[self.stay]
        self.warns = self.judged & (ends >= warned_from)  # Whether an alarm here is true.
        self.hours = ends * self.step_hours
        self.days = self.judged.sum() * self.step_hours / 24
        if not self.days:
            raise ValueError(
                "Alarms need steps that end by the onset or censoring. Received: none, in "
                f"risk.shape={self.shape}. Give times as hours from the start of the first window."
            )

    def _in_steps(self, hours: np.ndarray) -> np.ndarray:
        """Hours as steps. A time within float32's rounding of a window's end is that end."""
        steps = hours / self.step_hours
        slack = 2e-7 * (np.abs(steps) + self.warning_hours / self.step_hours)
        return np.where(np.abs(steps - steps.round()) <= slack, steps.round(), steps)

    def _flag(self, order: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        silence = min(self.silence_hours, self.hours.max())
        spacing = max(1, int(np.ceil(self._in_steps(np.array(silence)))))
        stays = len(self.onset)
        return _compiled()(order, self.stay, self.warns, self.judged & ~self.warns, spacing, stays)

    def levels(self, threshold: ArrayLike) -> np.ndarray:
        """Each stay's threshold."""
        levels = _inputs.numbers("threshold", threshold)
        if np.isnan(levels).any():
            raise ValueError(
                f"threshold must be a number. Received: threshold={threshold!r}. "
                "Take it from choose_alarm_threshold on validation data."
            )
        levels = levels if levels.ndim else np.full(len(self.onset), levels)
        return _inputs.for_each_stay("threshold", levels, len(self.onset))

    def flagged(self, threshold: ArrayLike) -> np.ndarray:
        return self.risk >= self.levels(threshold)[self.stay]

    def alarms(self, threshold: ArrayLike) -> np.ndarray:
        """Whether each step raises an alarm, judged or not."""
        return self._flag(np.flatnonzero(self.flagged(threshold)))[0]

    def padded(self, marks: np.ndarray) -> np.ndarray:
        """Booleans for the steps that exist, in the shape of the caller's risks."""
        grid = np.zeros(self.shape[:2], bool)
        grid[self.stay[marks], self.step[marks]] = True
        return grid.reshape(self.shape)

    def thresholds(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Thresholds from infinity down, the steps by falling risk, and how many are flagged."""
        levels, counts = np.unique(self.risk, return_counts=True)
        order = np.argsort(-self.risk, kind="stable")
        return np.r_[np.inf, levels[::-1]], order, np.r_[0, counts[::-1].cumsum()]

    def curve(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every threshold, the share of events that it catches, and its false alarms a day."""
        thresholds, order, flagged = self.thresholds()
        _, caught, false = self._flag(order)
        events = max(1, np.isfinite(self.onset).sum())
        return thresholds, caught[flagged] / events, false[flagged] / self.days

    def by_stay(self, threshold: ArrayLike) -> dict[str, np.ndarray]:
        """The amounts `(stays,)` whose totals make up the metrics."""

        def total(amounts: np.ndarray) -> np.ndarray:
            return np.bincount(self.stay, amounts, len(self.onset))

        alarms = self.alarms(threshold) & self.judged
        true, lead = alarms & self.warns, np.zeros(len(self.onset))
        np.maximum.at(lead, self.stay[true], self.onset[self.stay[true]] - self.hours[true])
        amounts = {
            "events": np.isfinite(self.onset),
            "catchable": total(self.warns) > 0,
            "caught": total(true) > 0,
            "lead": lead,
            "alarms": total(alarms),
            "true": total(true),
            "false": total(alarms & ~true),
            "days": total(self.judged) * self.step_hours / 24,
        }
        if len(self.gain):
            amounts["gain"] = total(self.gain * self.flagged(threshold))
            amounts["best_gain"] = total(self.gain.clip(0))
        return amounts

    def estimates(
        self, threshold: ArrayLike, patients: ArrayLike | None, bootstrap: Bootstrap
    ) -> dict[str, Estimate]:
        codes = _inputs.patient_codes(patients, len(self.onset))
        scorer = _Ratios(self.by_stay(threshold), codes)
        return bootstrap([scorer], codes.max() + 1)[0].estimates()


class _Ratios(Scorer):
    def __init__(self, amounts: dict[str, np.ndarray], patients: np.ndarray) -> None:
        self.patients, self.varies = patients, several(patients)
        self.totals = Totals(patients, **amounts)

    def metrics(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        total = self.totals(counts)
        return {
            metric: np.where(total[below] > 0, total[above] / total[below], np.nan)
            for metric, (above, below) in _RATIOS.items()
            if above in total
        }


def _flag_in_turn(
    order: np.ndarray,
    stay: np.ndarray,
    true: np.ndarray,
    false: np.ndarray,
    spacing: int,
    stays: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Flag the steps of `order` one by one, keeping alarms at least `spacing` steps apart.

    A new alarm can silence a later one, which frees a third, and so on. The walk that follows this
    stops once neither the old alarms nor the new ones silence anything. So a single pass, by
    falling risk, gives the alarms at every threshold.

    Returns:
        The alarms at the end, and the events caught and false alarms after 0, 1, 2... flags.
    """
    flagged, alarm = np.zeros(len(stay), np.bool_), np.zeros(len(stay), np.bool_)
    true_alarms = np.zeros(stays, np.int64)
    caught, false_alarms = np.zeros(len(order) + 1, np.int64), np.zeros(len(order) + 1, np.int64)
    for turn in range(len(order)):
        start = order[turn]
        flagged[start], own = True, stay[start]
        was_caught, more_false = true_alarms[own] > 0, 0
        silenced, step = False, start - 1
        while not silenced and step > start - spacing and step >= 0 and stay[step] == own:
            silenced, step = alarm[step], step - 1
        step, free_from, unsettled = start, start, start if silenced else start + 1
        while step < min(unsettled, len(stay)) and stay[step] == own:
            rings = flagged[step] and step >= free_from
            if rings:
                free_from = step + spacing
            if rings != alarm[step]:
                alarm[step], unsettled, change = rings, step + spacing, 1 if rings else -1
                true_alarms[own] += change * true[step]
                more_false += change * false[step]
            step += 1
        caught[turn + 1] = caught[turn] + (true_alarms[own] > 0) - was_caught
        false_alarms[turn + 1] = false_alarms[turn] + more_false
    return alarm, caught, false_alarms


@cache
def _compiled() -> Callable[..., Any]:
    import numba  # Only alarms pay for the import.

    return numba.njit(_flag_in_turn)


def _grid(name: str, values: ArrayLike) -> np.ndarray:
    array = _inputs.numbers(name, values)
    if array.ndim == 3 and array.shape[2] == 1:
        return array[:, :, 0]
    if array.ndim != 2 or array.shape[1] == 1:
        raise ValueError(
            f"Alarms need one {name} at each step: (stays, steps, 1) or (stays, steps). Received: "
            f"{name}.shape={array.shape}. Of several outputs, pass one as {name}[..., 0]."
        )
    return array


def _hours(name: str, values: ArrayLike, stays: int) -> np.ndarray:
    hours = _inputs.for_each_stay(name, _inputs.numbers(name, values), stays).astype("float64")
    if (bad := np.isinf(hours) | (hours < 0)).any():
        raise ValueError(
            f"{name} must hold finite hours from 0 up. Received: {name}={hours[bad][0]:g}. Give "
            "NaN where there is none, and 0 for a time before the first window."
        )
    return hours


def _gains(gain: np.ndarray, exists: np.ndarray) -> np.ndarray:
    if gain.shape != exists.shape or np.isinf(gain).any():
        raise ValueError(
            f"gain must be finite and cover the risks' stays and steps, {exists.shape}. Received: "
            f"{gain.shape}, with {np.isinf(gain).sum()} infinite values. Pad it with NaN."
        )
    _inputs.check_present((gain > 0) & ~exists, "step with a positive gain")
    return np.nan_to_num(gain[exists].astype("float64"))
