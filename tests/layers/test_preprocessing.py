import keras
import numpy as np
import pytest
from keras import ops

from keras_fglstm import (
    Clock,
    FeatureGrouping,
    Impute,
    Indicators,
    PercentileEmbedding,
    Standardize,
    StaticFeatures,
    Summaries,
    TimeDifferences,
    Winsorize,
)

pytestmark = pytest.mark.backends
array = ops.convert_to_numpy
nan = np.nan


def adapted(layer, data):
    layer.adapt(data)
    return layer


def close(a, b):
    np.testing.assert_allclose(array(a), b, atol=1e-5)


@pytest.fixture
def x():
    rng = np.random.default_rng(0)
    x = rng.normal([80, 7], [15, 0.1], size=(4, 7, 2)).astype("float32")
    x[rng.random(x.shape) < 0.5] = nan
    return x


@pytest.fixture
def timed(x):
    hours = np.random.default_rng(1).exponential(size=(4, 7)).cumsum(axis=1)
    return np.insert(x, 1, hours, axis=-1)


def test_standardize_uses_the_median_and_clips(x):
    layer = adapted(Standardize(clip=1.5), x)
    expected = (x - np.nanmedian(x, axis=(0, 1))) / np.nanstd(x, axis=(0, 1))
    assert np.nanmax(np.abs(expected)) > 1.5
    close(layer(x), expected.clip(-1.5, 1.5))


def test_the_three_imputations():
    x = np.float32([[[nan, 1], [2, 1], [nan, 1], [nan, nan], [8, 1], [nan, 1], [3, 1]]])
    expected = {
        "forward": [3, 2, 2, 2, 8, 8, 3],
        "median": [3, 2, 3, 3, 8, 3, 3],
        "interpolate": [2, 2, 4, 6, 8, 5.5, 3],
    }
    for method, values in expected.items():
        close(adapted(Impute(method), x)(x)[0, :, 0], values)


def test_interpolation_goes_by_elapsed_time(x, timed):
    found = array(adapted(Impute("interpolate", time_column=1), timed)(timed))
    for stay, feature in np.ndindex(4, 2):
        hours, values = timed[stay, :, 1], x[stay, :, feature]
        known = ~np.isnan(values)
        expected = np.nanmedian(x[..., feature])
        if known.any():
            expected = np.interp(hours, hours[known], values[known])
        np.testing.assert_allclose(found[stay, :, feature], expected, rtol=1e-5)


def test_time_differences_follow_equation_1(x, timed):
    layer = adapted(TimeDifferences(time_column=1), timed)
    found, spans = array(layer(timed)), []
    for stay in range(4):
        steps = np.flatnonzero(~np.isnan(x[stay]).all(axis=-1))
        s, w = timed[stay, steps, 1], np.zeros((len(steps), 2))
        for t in range(1, len(steps)):
            w[t] = s[t] - s[t - 1] + np.isnan(x[stay, steps[t - 1]]) * w[t - 1]
        close(found[stay, steps] * array(layer.span), w)
        spans.append(s[-1] - s[0])
    close(layer.span, max(spans))
    assert array(layer(timed * np.float32([1, 100, 1]))).max() == 1


@pytest.mark.parametrize("impute", ["forward", "interpolate", "median"])
def test_grouping_is_its_parts_side_by_side(timed, impute):
    z = array(adapted(Standardize(time_column=1), timed)(timed))
    parts = [
        adapted(Impute(impute, time_column=1), z)(z),
        Indicators(time_column=1)(timed),
        adapted(TimeDifferences(time_column=1), timed)(timed),
    ]
    layer = adapted(FeatureGrouping(impute, deltas=True, time_column=-2), timed)
    close(layer(timed), np.concatenate([array(part) for part in parts], axis=-1))
    close(parts[1], ~np.isnan(timed[..., ::2]))
    close(layer.compute_mask(timed), ~np.isnan(timed[..., ::2]).all(axis=-1))


@pytest.mark.parametrize("impute", ["forward", "interpolate"])
def test_the_gradient_by_raw_values_is_right_and_zero_where_missing(x, impute):
    layer = adapted(FeatureGrouping(impute, deltas=True), x)
    gradient = array(ops.grad(layer)(ops.convert_to_tensor(x)))
    assert (gradient[np.isnan(x)] == 0).all()
    change = array(layer(x + np.float32([1, 0])) - layer(x)).sum()
    assert gradient[..., 0].sum() == pytest.approx(change, rel=1e-3)


@pytest.mark.parametrize("make", [lambda: FeatureGrouping(deltas=True), PercentileEmbedding])
def test_constant_and_unseen_features_are_harmless(x, make):
    constant = np.where(np.isnan(x[..., :1]), nan, 0.1)
    train = np.concatenate([x, constant, constant * nan], axis=-1).astype("float32")
    layer, test = adapted(make(), train), train.copy()
    test[..., 2] *= 1e4
    test[..., 3] = 1e4
    assert np.isfinite(array(layer(train))).all()
    close(layer(test), array(layer(train)))
    close(layer.compute_mask(test), array(layer.compute_mask(train)))


def test_percentile_embedding_averages_the_measured_buckets():
    train = np.stack([np.arange(100), np.arange(100) >= 5], axis=-1)[None].astype("float32")
    layer = adapted(PercentileEmbedding(buckets=4, size=3), train)
    table = array(layer.embeddings).reshape(4, 2, 3)
    found = array(layer(np.float32([[[10, nan], [60, 1], [500, 0], [nan, nan]]])))[0]
    means = [table[0, 0], (table[2, 0] + table[1, 1]) / 2, (table[3, 0] + table[0, 1]) / 2, [0] * 3]
    close(found, np.hstack([means, [[1, 0], [1, 1], [1, 1], [0, 0]]]))
    assert adapted(PercentileEmbedding(1, 3, indicators=False), train)(train).shape == (1, 100, 3)


def test_adapt_takes_batched_datasets(x):
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 2

        def __getitem__(self, i):
            return (x[2 * i : 2 * i + 2], np.ones(2)), np.ones(2)

    expected = adapted(FeatureGrouping(), x).get_weights()
    tf = pytest.importorskip("tensorflow")
    dataset = tf.data.Dataset.from_tensor_slices((x, np.ones(4))).batch(3)
    for data in (dataset, Batches(), iter([x[:1], x[1:]]), ops.convert_to_tensor(x), x.tolist()):
        found = adapted(FeatureGrouping(), data).get_weights()
        np.testing.assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-6)


def test_a_model_refuses_to_run_until_it_has_statistics(x):
    model = keras.Sequential([keras.Input((None, 2)), FeatureGrouping()])
    with pytest.raises(ValueError, match=r"Call its adapt\(\)"):
        model.predict(x, verbose=0)
    for data in (x, x * 2):  # new statistics reach a function that is already compiled
        other = adapted(FeatureGrouping(), data)
        model.set_weights(other.get_weights())
        close(other(x), model.predict(x, verbose=0))


def test_a_time_that_goes_back_at_prediction_gives_nan(timed):
    layer = adapted(FeatureGrouping(deltas=True, time_column=1), timed)
    assert np.isnan(array(layer(timed[:, ::-1].copy()))).any(axis=(1, 2)).all()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[[0, 1], [1, np.inf]]], "inf at stay 0, step 1, column 1"),
        ([[[2, 1], [nan, nan], [1, 1]]], "must not decrease.*step 2"),
        ([[[0, 1], [nan, 1]]], "needs a time.*step 1"),
        ([[[0, nan]]], "at least one measurement"),
        ([[0, 1]], r"shape \(1, 2\)"),
        ([[[0, 1, 2]]], "width=3"),
    ],
)
def test_bad_training_data_is_named_and_changes_nothing(data, message):
    layer = adapted(FeatureGrouping(time_column=0), np.float32([[[0, 1], [1, 3]]]))
    with pytest.raises(ValueError, match=message):
        layer.adapt(np.float32(data))
    close(layer.median, [2])


@pytest.mark.parametrize("bad", [{"impute": "mean"}, {"clip": 0}, {"time_column": "hours"}])
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=f"Received: {next(iter(bad))}="):
        FeatureGrouping(**bad)


def test_winsorize_trims_typos_but_not_rare_flags():
    x = np.stack([np.arange(1001.0), np.arange(1001) == 0], axis=-1)[None]
    x[0, -1, 0] = 1e6
    layer = adapted(Winsorize(0.01), x)
    found = layer(np.float32([[[1e6, 1], [-5, 7], [500, nan]]]))
    close(found[0], [[990, 1], [10, 1], [500, nan]])


def test_summaries_equal_numpy(x, timed):
    layer = adapted(Summaries(time_column=1), timed)
    found = array(layer(timed)).reshape(4, 9, 2)
    z = (x - np.nanmedian(x, axis=(0, 1))) / np.nanstd(x, axis=(0, 1))
    for stay, feature in np.ndindex(4, 2):
        known, hours = ~np.isnan(z[stay, :, feature]), timed[stay, :, 1]
        now = hours[~np.isnan(z[stay]).all(axis=-1)][-1]
        v, w = z[stay, known, feature], np.exp(4 * (hours[known] - now) / array(layer.span))
        expected = [nan] * 7
        if len(v):
            sd = (v.var() + 1e-4) ** 0.5
            expected = [v.mean(), sd, v.min(), v.max(), v[0], v[-1], np.average(v, weights=w)]
        close(found[stay, :, feature], [*expected, np.log1p(len(v)), np.log1p(w.sum())])


def test_static_features():
    layer = adapted(StaticFeatures(), np.float32([[1, 5], [3, nan], [nan, 5]]))
    close(layer(np.float32([[4, nan], [nan, 9]])), [[2, 0, 1, 0], [0, 0, 0, 1]])


def test_static_features_give_out_nothing_that_training_never_showed():
    # A flag that is 1 or unknown, one that is always 0, and one that is always known.
    train = np.float32([[1, 0, 0], [nan, 0, 0], [1, 0, 0], [1, 0, 1]])
    layer = adapted(StaticFeatures(familiar_only=True), train)
    close(layer(train), array(adapted(StaticFeatures(), train)(train)))
    close(layer(np.float32([[0, 1, nan]])), [[0, 0, 0.25 / train[:, 2].std(), 0, 1, 1]])

    plain, saved = adapted(StaticFeatures(), 2 * train), {}
    plain.save_own_variables(saved)
    layer.load_own_variables(saved)
    close(layer(2 * train), plain(2 * train))


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="only PyTorch has such a device")
def test_the_clock_runs_outside_main_memory():
    with keras.device("meta"):  # where, as on a GPU, a tensor cannot meet a NumPy array
        assert Clock(4)(ops.zeros((2, 5, 3))).shape == (2, 5, 4)
