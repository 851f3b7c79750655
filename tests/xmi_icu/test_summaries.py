from types import SimpleNamespace

import numpy as np
import pytest

from keras_fglstm.data.summaries import STATISTICS, summarize


def series(stays=40, steps=12, features=3):
    rng = np.random.default_rng(0)
    x = rng.normal(1000, 2, (stays, steps, features)).astype("float32")
    x[rng.random(x.shape) < 0.7] = np.nan
    return x


def by_hand(values):
    v = values[~np.isnan(values)].astype(float)
    if not len(v):
        return [np.nan] * 6 + [0]
    return [v.mean(), v.std(), v.min(), v.max(), v[0], v[-1], len(v)]


@pytest.mark.parametrize(
    "start, stop", [(0, 12), (3, 7), (5, 5), (20, 30), (np.arange(40) % 5, np.arange(40) % 15)]
)
def test_matches_a_loop(start, stop):
    x = series()
    table, _ = summarize(x, start=start, stop=stop)
    ranges = zip(x, np.broadcast_to(start, 40), np.broadcast_to(stop, 40), strict=True)
    expected = [np.array([by_hand(v) for v in stay[a:b].T]).T.ravel() for stay, a, b in ranges]
    np.testing.assert_allclose(table, expected, rtol=1e-6)


def test_a_stay_does_not_depend_on_the_others():
    x = series(700, 100, 9)  # Several blocks.
    stop = np.arange(700) % 101
    np.testing.assert_array_equal(
        summarize(x, stop=stop)[0][-5:], summarize(x[-5:], stop=stop[-5:])[0]
    )


def test_names_follow_the_columns():
    cohort = SimpleNamespace(x=np.array([[[1.0, 10.0], [3.0, np.nan]]]), features=["HR", "pH"])
    table, names = summarize(cohort, ["count", "mean"])
    assert dict(zip(names, table[0], strict=True)) == {
        "HR count": 2,
        "pH count": 1,
        "HR mean": 2,
        "pH mean": 10,
    }


def test_no_stays():
    assert summarize(series(0))[0].shape == (0, 3 * len(STATISTICS))


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"statistics": ["median"]}, "median"),
        ({"stop": 2.5}, "whole number"),
        ({"stop": -1}, "from 0 up"),
        ({"start": [1, 2]}, "each of the 40 stays"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        summarize(series(), **arguments)
