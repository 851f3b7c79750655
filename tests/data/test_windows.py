import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from keras_fglstm.data import windows
from keras_fglstm.data.windows import Windows


def fill(hours, value, window_minutes=20, horizon_hours=2, **options):
    result = Windows(1, ["a"], window_minutes, horizon_hours, **options)
    zeros = np.zeros(len(hours), int)
    result.add(zeros, np.array(hours, float), zeros, np.array(value, float))
    return result.cohort([1])


def test_window_edges():
    cohort = fill([-1e-9, 0, 0.333, 1 / 3, 5 / 3, 2, 2 + 1e-9], [9, 1, 3, 4, 5, 7, 9])
    assert_array_equal(cohort.x[0, :, 0], [2, 4, np.nan, np.nan, np.nan, 6])
    assert cohort.dropped == {"events before hour 0": 1, "events after the horizon": 1}


def test_a_last_window_may_be_short():
    assert_array_equal(fill([1.6, 2.1], [1, 5], 45).x[0, :, 0], [np.nan, np.nan, 1])


def test_amounts_add_up_and_infinities_are_dropped():
    cohort = fill([0, 0.1, 0.2, 0.3], [30, 12, np.inf, 1e300], summed=["a"])
    assert cohort.x[0, 0, 0] == 42
    assert cohort.dropped == {"infinite values": 2}


def test_batches_in_any_order_equal_a_pandas_group_by(monkeypatch):
    monkeypatch.setattr(windows, "BLOCK", 64)
    monkeypatch.setattr(windows, "PAGE", 512)
    rng = np.random.default_rng(0)
    events = pd.DataFrame({"stay": rng.integers(0, 20, 3000), "hours": rng.uniform(0, 6, 3000)})
    events = events.assign(feature=rng.integers(0, 7, 3000), value=rng.normal(0, 50, 3000))
    results = []
    for batches in (1, 7):
        result = Windows(21, list("abcdefg"), 30, 6)
        for rows in np.array_split(rng.permutation(3000), batches):
            result.add(**{name: column.to_numpy()[rows] for name, column in events.items()})
        results.append(result.cohort(range(21)).x)
    means = events.groupby(["stay", (events.hours * 2).astype(int), "feature"]).value.mean()
    expected = np.full((21, 12, 7), np.nan)
    expected[tuple(np.array(means.index.tolist()).T)] = means
    assert_allclose(results[0], expected, atol=1e-4)
    assert_array_equal(*results)


def test_a_tensor_past_the_limit_is_refused():
    with pytest.raises(ValueError, match=r"57.6 GB.*window_minutes.*max_gb"):
        Windows(1_000_000, [str(i) for i in range(100)], 20, 48)
