import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from keras_fglstm.data import Cohort, label_event, label_time_to_event

nan = np.nan


def stays(ids, steps=4, **options):
    return Cohort(np.zeros((len(ids), steps, 1)), stay_ids=ids, **options)


def test_event_labels_equal_a_loop_over_whole_minutes():
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 20, 200)
    onset, censored = np.where(rng.random((2, 200)) < 0.6, rng.integers(-2, 50, (2, 200)) * 10, nan)
    cohort = stays(range(200), 20, lengths=lengths, window_minutes=20)
    labelled = label_event(cohort, onset / 60, [1, 2.5], censored=censored / 60)
    expected = np.full((200, lengths.max(), 2), nan)
    for stay, length in enumerate(lengths):
        seen = nan if onset[stay] > censored[stay] else onset[stay]
        for step in range(length):
            for column, deadline in enumerate(20 * (step + 1) + np.array([60, 150])):
                if seen // 20 <= step:
                    continue
                if seen <= deadline:
                    expected[stay, step, column] = 1
                elif not censored[stay] < deadline:
                    expected[stay, step, column] = 0
    assert_array_equal(labelled.y, expected)
    assert labelled.label_names == ["event within 1 h", "event within 2.5 h"]


def test_the_last_step_ends_at_the_horizon():
    cohort = stays([1, 2, 3], 3, horizon_hours=2.5)
    labelled = label_event(cohort, [2.5, 3.5, 3.6], 1)
    assert_array_equal(labelled.y[..., 0], [[0, 1, nan], [0, 0, 1], [0, 0, 0]])
    assert np.shares_memory(labelled.x, cohort.x)


def test_time_to_an_event_counts_from_the_time_of_prediction():
    cohort, onset, until = stays(range(5)), [10, nan, 3, nan, 9], [nan, 6.5, 20, 2, 7]
    labelled = label_time_to_event(cohort, onset, until)
    assert labelled.label_names == ["hours", "event"]
    assert_array_equal(labelled.y, [[6, 1], [2.5, 0], [nan, nan], [nan, nan], [3, 0]])
    whole = stays(range(5), lengths=[1, 2, 4, 3, 1])
    y = label_time_to_event(whole, onset, until, per_step=True).y
    assert_allclose(y[1:3, :, 0], [[5.5, 4.5, nan, nan], [2, 1, 0, nan]])
    assert_array_equal(y[1:3, :, 1], [[0, 0, nan, nan], [1, 1, 1, nan]])
    with pytest.raises(ValueError, match="time of prediction"):
        label_time_to_event(whole, onset, until)
    with pytest.warns(UserWarning, match="2 stays have neither"):
        assert np.isnan(label_time_to_event(cohort, onset, {}).y[1]).all()


@pytest.mark.parametrize(
    "onset",
    [
        {12: 2.5},
        {"12": 2.5, "13": None, "99": 1},
        {12.0: 2.5},
        pd.Series([2.5, None], [12, 11], "Float64"),
        pd.Series([1, 2.5], pd.Index([99, 12], name="stay")),
    ],
)
def test_times_are_matched_by_id(onset):
    cohort = stays([11, 12, 13])
    assert_array_equal(label_event(cohort, onset, 1).y, label_event(cohort, [nan, 2.5, nan], 1).y)
    assert not label_event(cohort[[0, 2]], onset, 1).y.any()


@pytest.mark.parametrize(
    ("onset", "within", "message"),
    [
        ({"p1": 2}, 1, "stay ids"),
        ({1: 2, "002": 2}, 1, "'002'"),
        (pd.Series([1.0, 2.0, 3.0]), 1, "name for its index"),
        ({1: 2, "1": 3}, 1, "several for '1'"),
        ([1, 2], 1, r"shape=\(2,\)"),
        ([True, False, True], 1, "dtype=bool"),
        (np.array([1, 2, 3], "m8[h]"), 1, "timedelta"),
        ({1: pd.Timestamp("2024-01-01")}, 1, "timestamps"),
        ([1, 2, 3], [6, 0], "within_hours"),
    ],
)
def test_times_that_may_be_misread_are_refused(onset, within, message):
    with pytest.raises(ValueError, match=message):
        label_event(stays([1, 2, 3]), onset, within)


@pytest.mark.parametrize("per_step", [False, True])
def test_times_to_an_event_are_stratified_by_the_event(per_step):
    onset = np.where(np.arange(80) < 16, 50, nan)
    cohort = Cohort(np.ones((80, 2, 1)))
    cohort = label_time_to_event(cohort, onset, np.full(80, 99), per_step=per_step)
    assert [(test.stay_ids < 16).sum() for _, test in cohort.folds(8, stratify=True)] == [2] * 8


def test_a_cohort_of_years_is_reported_in_days_with_its_events():
    cohort = Cohort(np.ones((3, 8, 1)), window_minutes=90 * 24 * 60)
    cohort = label_time_to_event(cohort, [100, 20_000, nan], [100, 20_000, 30_000])
    for text in ("8 steps of 90 days", "Stays with a label: 2 of 3", "end in the event: 1."):
        assert text in cohort.report()
    axis = cohort.plot_missingness(Figure().subplots()).axes[0]
    assert (axis.get_xlabel(), axis.get_xlim()) == ("Days", (0, 720))
