import numpy as np
import pytest

from keras_fglstm.evaluation import choose_alarm_threshold, evaluate_alarms

NAN = np.nan


def ward(seed=0, stays=30):
    rng = np.random.default_rng(seed)
    risk = rng.random((stays, 20)).round(2)
    risk[np.arange(20) >= rng.integers(1, 21, (stays, 1))] = NAN
    onset = np.where(rng.random(stays) < 0.5, rng.integers(0, 48, stays) / 4, NAN)
    return onset, risk, np.where(np.isnan(risk), NAN, rng.normal(2 * risk - 1.3))


def by_hand(onset, risk, threshold, silence):
    """Half-hour steps, and a warning period of three hours."""
    leads, true, false, days = [], 0, 0, 0
    for event, risks in zip(onset, risk, strict=True):
        last, warnings = -np.inf, []
        for step, value in enumerate(risks):
            now = (step + 1) / 2
            if np.isnan(value) or now > event:
                break
            days += 1 / 48
            if value >= threshold and now - last >= silence:
                last = now
                if event - now <= 3:
                    warnings.append(event - now)
                else:
                    false += 1
        true += len(warnings)
        leads += warnings[:1]
    return {
        "events_caught": len(leads) / np.isfinite(onset).sum(),
        "lead_hours": np.mean(leads) if leads else NAN,
        "precision": true / (true + false) if true + false else NAN,
        "false_alarms_per_day": false / days,
        "alarms_per_day": (true + false) / days,
    }


def values(onset, risk, **options):
    options = {"threshold": 0.5, "window_minutes": 60, "resamples": 1, **options}
    return {name: found.value for name, found in evaluate_alarms(onset, risk, **options).items()}


RULES = {"window_minutes": 30, "warning_hours": 3}


@pytest.mark.parametrize("silence", [0, 1, 1.25, np.inf])
def test_values_and_intervals_match_a_loop_over_the_stays(silence):
    onset, risk, _ = ward()
    options = {"threshold": 0.7, "silence_hours": silence, "resamples": 5, **RULES}
    result = evaluate_alarms(onset, risk[..., None], np.arange(30) // 2, **options)
    drawn = np.random.default_rng(0).integers(15, size=(5, 15))
    resamples = [np.r_[2 * patients, 2 * patients + 1] for patients in drawn]
    draws = [by_hand(onset[rows], risk[rows], 0.7, silence) for rows in resamples]
    for metric, value in by_hand(onset, risk, 0.7, silence).items():
        each = [draw[metric] for draw in draws]
        assert result[metric] == pytest.approx((value, np.nanmin(each), np.nanmax(each)))


@pytest.mark.parametrize(
    "onset, options, expected",
    [
        # The risk is high in the second and fifth windows, so alarms come at hours 2 and 5.
        (1.9, {}, {"events_caught": 0, "events_catchable": 1, "alarms_per_day": 0}),
        (2, {}, {"events_caught": 1, "lead_hours": 0}),
        (2.5, {}, {"events_caught": 1, "lead_hours": 0.5, "alarms_per_day": 12}),
        (14, {}, {"lead_hours": 12, "precision": 1}),
        (14.5, {}, {"lead_hours": 9.5, "precision": 0.5}),
        (14.5, {"silence_hours": 3}, {"events_caught": 1}),
        (14.5, {"silence_hours": 3.1}, {"events_caught": 0, "false_alarms_per_day": 4}),
        (19, {}, {"events_caught": 0, "events_catchable": 0, "precision": 0}),
        (NAN, {}, {"events_caught": NAN, "false_alarms_per_day": 8}),
        (NAN, {"censored": [6], "warning_hours": 2}, {"false_alarms_per_day": 6}),
        (5.5, {"censored": [6], "warning_hours": 2}, {"events_caught": 1}),
        (6.5, {"censored": [6], "warning_hours": 2}, {"events_caught": NAN, "precision": 0}),
        (np.float32(5 / 3), {"window_minutes": 20}, {"alarms_per_day": 2 / (5 / 72)}),
        (2, {"gain": [[1, 2, 1, NAN, -0.5, -9]], "silence_hours": 9}, {"utility": 1.5 / 4}),
    ],
)
def test_edge_cases(onset, options, expected):
    found = values([onset], [[0, 1, 0, 0, 1, 0]], **options)
    assert {name: found[name] for name in expected} == pytest.approx(expected, nan_ok=True)


def test_a_late_start_and_a_threshold_for_each_stay():
    found = values([NAN, NAN], [[NAN, 5, 5, NAN], [5, 5, 5, 5]], threshold=[4, 6])
    assert found["alarms_per_day"] == pytest.approx(2 / (6 / 24))


@pytest.mark.parametrize("seed, silence", [(0, 0), (1, 1.5), (2, 2.5), (3, 6)])
def test_no_other_threshold_catches_more_within_the_budget(seed, silence):
    onset, risk, _ = ward(seed)
    tried = {t: by_hand(onset, risk, t, silence) for t in [np.inf, *np.unique(risk)[-2::-1]]}
    for budget in [0, 1.01, 3.01, 5.01, 8.01, 50]:
        allowed = [t for t in tried if tried[t]["false_alarms_per_day"] <= budget]
        options = {"false_alarms_per_day": budget, "silence_hours": silence, **RULES}
        best = max(allowed, key=lambda t: tried[t]["events_caught"])
        assert choose_alarm_threshold(onset, risk, **options) == best


def test_a_lower_threshold_can_free_a_silenced_warning():
    # From 0.5 down, the alarm at hour 1 silences hour 2, which no longer silences hour 4.
    risk, rules = [[0.5, 0.9, 0, 0.5]], {"warning_hours": 1, "silence_hours": 3}
    assert (
        choose_alarm_threshold([5], risk, window_minutes=60, false_alarms_per_day=6, **rules) == 0.5
    )


def test_no_other_threshold_gains_more():
    onset, risk, gain = ward()
    best = max(np.unique(risk)[-2::-1], key=lambda t: gain[risk >= t].sum())
    assert choose_alarm_threshold(onset, risk, gain=gain, **RULES) == best
    assert choose_alarm_threshold(onset, risk, utility=lambda a: gain[a].sum(), **RULES) == best
    assert choose_alarm_threshold(onset, risk, gain=-abs(gain), **RULES) == np.inf


def test_a_utility_is_searched_down_to_single_steps():
    risk = np.random.default_rng(0).random((200, 20, 1))
    options = {"utility": lambda alarms: -abs(alarms.sum() - 1234), "window_minutes": 60}
    assert (risk >= choose_alarm_threshold([NAN] * 200, risk, **options)).sum() == 1234


@pytest.mark.parametrize(
    "onset, risk, options, message",
    [
        ([3], [[0, NAN, 1]], {}, "Every step of a stay needs a risk"),
        ([3], [[NAN, NAN]], {}, "risk=nan"),
        ([3, 4], [[0.1], [0.2]], {}, "at each step"),
        ([3], np.zeros((1, 4, 2)), {}, "several outputs"),
        ([3, 4], [[0, 1]], {}, "each of the 1 stays"),
        ([-1], [[0, 1]], {}, "onset=-1"),
        (np.array([3], "timedelta64[m]"), [[0, 1]], {}, "as hours"),
        ([0.5], [[0, 1]], {}, "by the onset"),
        ([3], [[0, 1]], {"window_minutes": None}, "window_minutes=None"),
        ([3], [[0, 1]], {"silence_hours": -1}, "silence_hours=-1"),
        ([3], [[0, 1]], {"threshold": None}, "threshold=None"),
        ([3], [[0, 1]], {"gain": [[1, 1, 1]]}, "cover the risks"),
        ([3], [[0, NAN]], {"gain": [[1, 1]]}, "positive gain"),
    ],
)
def test_bad_input_names_its_cause(onset, risk, options, message):
    with pytest.raises(ValueError, match=message):
        values(onset, risk, **options)


@pytest.mark.parametrize(
    "options, message",
    [
        ({}, "exactly one"),
        ({"utility": np.ones((1, 2))}, "ndarray"),
        ({"utility": lambda alarms: NAN}, "one number"),
        ({"false_alarms_per_day": 1}, "needs an event"),
    ],
)
def test_a_bad_aim_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        choose_alarm_threshold([NAN], [[0, 1]], window_minutes=60, **options)
