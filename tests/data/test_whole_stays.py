"""Cohorts of unequal stays: in memory, on disk and in batches."""

import pickle
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from keras_fglstm.data import Cohort, simulate, storage, summarize
from keras_fglstm.data.batching import padded_steps
from keras_fglstm.data.matching import Matcher
from keras_fglstm.data.profile import columns_of, schema_of
from keras_fglstm.schema import Schema

nan = np.nan


def ragged(lengths, width=3):
    """A cohort, and the lists that it was made of."""
    rng = np.random.default_rng(0)
    x = [rng.normal(size=(n, width)).astype("float32") for n in lengths]
    for stay in x:
        stay[rng.random(stay.shape) < 0.6] = nan
    y = [rng.choice([0, 1, nan], n) for n in lengths]
    return Cohort(x, [f"f{i}" for i in range(width)], y=y), x, y


def padded(arrays):
    steps = max(map(len, arrays))
    arrays = [np.c_[array] for array in arrays]
    return np.stack([np.pad(a, [(0, steps - len(a)), (0, 0)], constant_values=nan) for a in arrays])


def test_a_subset_is_padded_to_its_own_longest_stay():
    cohort, x, y = ragged([2, 9, 0, 4, 3])
    assert (cohort.horizon_hours, cohort.per_step, cohort.shape) == (None, True, (5, 9, 3))
    for _ in range(2):  # before and after the parent has been padded
        subset = cohort[2:][[2, 0, 1]]
        assert subset.lengths.tolist() == [3, 0, 4]
        assert_array_equal(subset.label_rows[:, 0], np.concatenate([y[4], y[3]]))
        assert_array_equal(subset.x_rows, np.concatenate([x[4], x[3]]))
        assert_array_equal(subset.x, padded([x[4], x[2], x[3]]))
        assert_array_equal(subset.y, padded([y[4], y[2], y[3]]))
        assert_array_equal(cohort.x, padded(x))
        assert_array_equal(cohort.y, padded(y))
    assert cohort[[]].x.shape == (0, 0, 3)


def test_the_shape_of_y_says_whether_it_is_by_step():
    cohort = Cohort(np.zeros((2, 3, 1)), lengths=[1, 3], y=np.ones((2, 3, 1)))
    assert_array_equal(cohort.x[..., 0], [[0, nan, nan], [0, 0, 0]])
    assert_array_equal(cohort.y[..., 0], [[1, nan, nan], [1, 1, 1]])
    table = cohort.relabel(np.ones((2, 3)))
    assert (table.per_step, table.label_rows.shape) == (False, (2, 3))
    assert cohort.relabel([0, 1]).label_rows.tolist() == [[0], [1]]
    fixed = Cohort(np.zeros((2, 3, 1)), y=np.ones((2, 3, 2)))
    assert (fixed.horizon_hours, fixed.lengths.tolist(), fixed.per_step) == (3, [3, 3], True)
    cut = cohort.with_columns(cohort.x[:, :2], ["a"])
    assert (cut.lengths.tolist(), cut.y.shape) == ([1, 2], (2, 2, 1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lengths": [1, 4]}, "from 0 to 3"),
        ({"lengths": [1.5, 2]}, "whole number"),
        ({"lengths": [1, 3], "horizon_hours": 3}, "not both"),
        ({"y": np.ones((2, 4, 1))}, r"y.shape=\(2, 4, 1\)"),
        ({"lengths": [1, 3], "y": [[0, 1], [0, 1, 1]]}, "every step of every stay"),
    ],
)
def test_lengths_and_labels_must_fit(arguments, message):
    with pytest.raises(ValueError, match=message):
        Cohort(np.zeros((2, 3, 1)), **arguments)


def test_stratifying_goes_by_each_stays_highest_label():
    y = [np.r_[np.zeros(1 + i % 5), i < 10, nan] for i in range(100)]
    cohort = Cohort([np.c_[stay] for stay in y], y=y)
    for seed in range(3):
        assert [np.nansum(part.y) for part in cohort.split(seed, stratify=True)] == [8, 1, 1]


def test_chunks_and_their_users_agree_with_the_padded_tensor():
    cohort, x, _ = ragged([3, 5, 200, *[4, 7] * 20])
    chunks = list(cohort.chunks(600))
    assert 1 < len(chunks) < 10
    for stay, found in zip(x, (stay for chunk in chunks for stay in chunk), strict=True):
        assert_array_equal(found[: len(stay)], stay)
    dense = Cohort(padded(x), cohort.features)
    assert_allclose(summarize(cohort, start=4)[0], summarize(dense, start=4)[0])
    assert schema_of(cohort).ranges == schema_of(dense).ranges
    matched = Matcher(replace(columns_of(cohort), features=["f2", "f0"]))(cohort)
    matched = pickle.loads(pickle.dumps(matched))
    assert_array_equal(matched[[4, 0]].x, padded([x[4], x[0]])[..., [2, 0]])


def test_the_missingness_plot_counts_only_stays_that_go_on():
    axes = Cohort([[[1]], [[nan], [1]]]).plot_missingness().axes[0]
    assert axes.images[0].get_array().tolist() == [[50, 100]]


def test_one_long_stay_costs_only_its_own_steps(tmp_path):
    cohort, _, _ = ragged([*[10] * 1000, 50_000, *[10] * 1000], width=8)
    with pytest.raises(ValueError, match=r"3.2 GB of padding.*chunks"):
        _ = cohort.x
    assert sum(chunk.size for chunk in cohort.chunks()) < 10 * cohort.x_rows.size
    tracemalloc.start()
    matched = Matcher(replace(schema_of(cohort), features=cohort.features[::-1]))(cohort)
    matched.split(stratify=True)
    matched.report()
    summarize(matched)
    matched.save(tmp_path / "cohort.npz")
    assert Cohort.load(tmp_path / "cohort.npz")[:64].y.shape == (64, 10, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_only_a_schema_of_whole_stays_needs_a_newer_release():
    schema = columns_of(ragged([1, 2])[0])
    assert Schema.from_json(schema.to_json()).horizon_hours is None
    assert '"version": 2' in schema.to_json()
    assert '"version": 1' in Schema().to_json()


@pytest.mark.parametrize("mapped_from", [1, storage.MAPPED_FROM])
def test_a_loaded_cohort_and_its_file_do_not_change_each_other(tmp_path, monkeypatch, mapped_from):
    monkeypatch.setattr(storage, "MAPPED_FROM", mapped_from)
    monkeypatch.setattr(storage, "CHUNK", 50)
    (cohort, x, y), path = ragged([2, 9, 0, 4, 3], width=11), tmp_path / "cohort.npz"
    cohort.save(path)
    edited, loaded = Cohort.load(path), Cohort.load(path)
    edited.x[0, 0] = 7
    assert (edited[0].x[0, 0] == 7).all()
    assert_array_equal(Cohort.load(path).x, padded(x))
    loaded[[4, 1]].save(path)
    assert_array_equal(Cohort.load(path).x, padded([x[4], x[1]]))
    assert_array_equal(loaded.x, padded(x))
    assert_array_equal(loaded.y, padded(y))
    assert loaded.horizon_hours is None

    content = bytearray(path.read_bytes())
    content[content.index(x[1][~np.isnan(x[1])].tobytes())] ^= 1
    (tmp_path / "damaged.npz").write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        Cohort.load(tmp_path / "damaged.npz")


def test_a_cohort_saved_in_format_2_still_opens():
    """The file holds simulated stays. Never write it again: add one when the format changes."""
    cohort = Cohort.load(Path(__file__).parents[1] / "fixtures" / "cohort-v2.npz")
    assert (cohort.lengths.tolist(), cohort.window_minutes) == ([4, 1, 3], 240)
    assert (cohort.horizon_hours, cohort.label_names) == (None, ["event within 6 h"])
    assert (cohort.features, cohort.stay_ids.tolist()) == (["trend", "level", "ordered"], [1, 2, 3])
    assert_array_equal(cohort.y[..., 0], [[0, 1, 1, nan], [0, nan, nan, nan], [0, 0, 0, nan]])
    assert_array_equal(
        cohort[1:].x,
        [[[80, nan, 3], [nan] * 3, [nan] * 3], [[nan] * 3, [nan, 14.5, nan], [71, 15, 2.5]]],
    )
    assert cohort.static[:, 0].tolist() == [71, 55, 64]
    assert_array_equal(cohort.metadata["onset"], [13, nan, nan])


SMALL_HEAP = """
import re, resource, sys
from dataclasses import replace
import numpy as np
from keras_fglstm.data import Cohort, matching, profile

used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_DATA, (used + 100_000_000,) * 2)
stays = Cohort(np.arange(100_000, dtype="f").reshape(10, 100, 100), [f"f{i}" for i in range(100)])
stays[np.arange(4000) % 10].save(sys.argv[1])  # 160 MB, with nothing missing
cohort = Cohort.load(sys.argv[1])
cohort = matching.Matcher(replace(profile.columns_of(stays), features=stays.features[::-1]))(cohort)
for rows in np.split(np.random.default_rng(0).permutation(4000), 50):
    assert (cohort[rows].x == stays.x[rows % 10, :, ::-1]).all()
try:
    cohort.x
except MemoryError:
    print("too large to hold")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the heap")
def test_a_cohort_larger_than_the_heap_is_saved_and_read_in_batches(tmp_path):
    command = [sys.executable, "-c", SMALL_HEAP, tmp_path / "large.npz"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "too large to hold\n", result.stderr


def test_there_are_few_padded_sizes_and_they_waste_little():
    sizes = {length: padded_steps(length) for length in range(17, 257)}
    assert len(set(sizes.values())) == 8
    assert all(length <= size < 1.5 * length for length, size in sizes.items())


def test_simulated_whole_stays_warn_before_their_onset():
    cohort = simulate(500, per_step=True)
    assert (cohort.horizon_hours, cohort.label_names) == (None, ["event within 6 h"])
    assert_array_equal(np.nanmax(cohort.y, axis=(1, 2)), ~np.isnan(cohort.metadata["onset"]))
    trend, y = cohort.x_rows[:, 0], cohort.label_rows[:, 0]
    assert np.nanmean(trend[y == 1]) > np.nanmean(trend[y == 0]) + np.nanstd(trend)
