import gc
import weakref

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_fglstm as fg
from keras_fglstm.data import simulate
from keras_fglstm.explain import attribute, integrated_gradients
from keras_fglstm.models import paper_model, recommended

COHORT = simulate(60, 8, 3, seed=2)
X, STATIC = COHORT.x[:3].copy(), COHORT.static[:3].copy()
X[2], STATIC[1, 0] = np.nan, np.nan


def adapted(layer, data=COHORT.x):
    layer.adapt(data)
    return layer


def at_median(x, training):
    return np.where(np.isnan(x), x, np.nanmedian(training, axis=tuple(range(x.ndim - 1))))


@pytest.fixture(scope="module")
def curve():
    """`tanh(z @ kernel)` at the last step, whose integrated gradients can be written down."""
    first = adapted(fg.FeatureGrouping("median", indicators=False))
    model = keras.Sequential([keras.Input((None, 3)), first, layers.Dense(1, "tanh")])
    model.layers[-1].kernel.assign([[0.5], [-0.2], [0.1]])
    return model


@pytest.mark.backends
@pytest.mark.parametrize(("steps", "midpoint"), [(50, False), (50, True), (3, False), (70, False)])
def test_the_papers_formula(curve, steps, midpoint):
    x = X[:1].copy()
    x[0, -1] = [95, np.nan, 1e6]  # the last is far past the clip, where the paper's line ends
    median, deviation = (f(COHORT.x, axis=(0, 1)) for f in (np.nanmedian, np.nanstd))
    z = np.nan_to_num(np.clip((x[0, -1] - median) / deviation, -10, 10))
    kernel, k = np.array([0.5, -0.2, 0.1]), np.arange(1, steps + 1) - midpoint / 2
    wanted = np.zeros_like(x)
    wanted[0, -1] = z * kernel * np.mean(1 - np.tanh(k / steps * (z @ kernel)) ** 2)
    found = attribute(curve, x, steps, midpoint=midpoint)
    np.testing.assert_allclose(found.values, wanted, atol=2e-4)
    np.testing.assert_allclose(found.prediction, np.tanh(z @ kernel), atol=1e-5)


@pytest.mark.backends
def test_new_weights_are_used(curve):
    before, kernel = integrated_gradients(curve, COHORT.x[:9]), curve.layers[-1].kernel
    kernel.assign(-kernel)
    after = integrated_gradients(curve, COHORT.x[:9])
    kernel.assign(-kernel)
    assert abs(before).max() > 0.1
    np.testing.assert_allclose(after, -before, atol=1e-6)


@pytest.mark.backends
def test_statics_and_several_outputs_add_up():
    keras.utils.set_random_seed(0)
    model = paper_model("fglstm_deltas", COHORT.x, COHORT.static, 2, units=2, projection=0)
    found = attribute(model, [X, STATIC], midpoint=True)
    series, static = found.values
    assert series.shape == (*X.shape, 2) and static.shape == (*STATIC.shape, 2)
    assert not series[np.isnan(X)].any() and not static[np.isnan(STATIC)].any()
    both = model.predict_on_batch(
        [
            np.concatenate([X, at_median(X, COHORT.x)]),
            np.concatenate([STATIC, at_median(STATIC, COHORT.static)]),
        ]
    )
    np.testing.assert_allclose([*found.prediction, *found.baseline], both, atol=1e-6)
    miss = series.sum(axis=(1, 2)) + static.sum(axis=1) - (both[:3] - both[3:])
    np.testing.assert_allclose(found.error, miss, atol=1e-6)
    assert abs(miss).max() < 1e-4 < 1e-2 < abs(both[:3] - both[3:]).max()
    second = integrated_gradients(model, {"static": STATIC, "series": X}, output=1, midpoint=True)
    np.testing.assert_array_equal(second["series"], series[..., 1])


def test_grud_with_a_time_column_in_a_nested_model():
    keras.utils.set_random_seed(0)
    hours = np.random.default_rng(0).uniform(0, 2, (60, 8, 1)).cumsum(axis=1)
    x = np.concatenate([hours, COHORT.x], axis=-1).astype("float32")
    first = adapted(fg.FeatureGrouping(deltas=True, time_column=0), x)
    inner = keras.Sequential([keras.Input((None, 4)), first, fg.GRUD(3, return_sequences=True)])
    found = attribute(keras.Sequential([keras.Input((None, 4)), inner, layers.Dense(1)]), x[:3])
    assert found.values.shape == (3, 8, 4) and not found.values[..., 0].any()
    assert abs(found.error).max() < 0.05 * abs(found.prediction - found.baseline).max()


def test_the_recommended_model_adds_up_despite_a_typo():
    keras.utils.set_random_seed(0)
    x = X.copy()
    x[0, 2, 1] = 735
    found = attribute(recommended(COHORT.x, COHORT.static, units=2), [x, STATIC], midpoint=True)
    assert found.values[0][0, 2, 1] != 0
    assert abs(found.error).max() < 0.02 * abs(found.prediction - found.baseline).max()


def test_a_planted_cause_ranks_first():
    keras.utils.set_random_seed(0)
    x = simulate(640, 8, 6, seed=3).x
    cause = x[..., 3]
    y = np.nansum(cause - np.nanmedian(cause), axis=1) > 0
    model = keras.Sequential(
        [keras.Input((None, 6)), adapted(fg.FeatureGrouping(), x), fg.FGLSTM(2, 6), layers.Dense(1)]
    )
    model.compile(keras.optimizers.Adam(0.03), keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(x[64:], y[64:], batch_size=64, epochs=8, verbose=0)
    totals = integrated_gradients(model, x[:64], midpoint=True).sum(axis=1)
    size = abs(totals).mean(axis=0)
    assert size[3] > 3 * np.delete(size, 3).max()
    assert np.mean((totals[:, 3] > 0) == y[:64]) > 0.85


def test_a_poor_sum_is_reported(curve):
    x = X[:1].copy()
    x[0, -1, 0] = 500
    with pytest.warns(UserWarning, match="more steps"):
        integrated_gradients(curve, x, steps=1)


def test_an_explained_model_can_be_freed():
    first = adapted(fg.Impute("median"))
    model = keras.Sequential([keras.Input((None, 3)), first, layers.Dense(1)])
    integrated_gradients(model, X)
    alive, model = weakref.ref(model), None
    gc.collect()
    assert alive() is None


def test_what_cannot_be_explained_is_refused(curve):
    buckets = paper_model("percentile", COHORT.x, units=2, projection=0, embedding_size=2)
    bare = keras.Sequential([keras.Input((None, 3)), layers.GRU(1)])
    for model, x, options, message in [
        (buckets, X, {}, "differentiable in its values"),
        (bare, X, {}, "training medians"),
        (curve, X[0], {}, r"\(stays, steps, 3\)"),
        (curve, np.full_like(X, np.inf), {}, "finite"),
        (curve, X, {"output": 1}, "has 1 outputs"),
        (curve, X, {"steps": 0}, "positive"),
    ]:
        with pytest.raises(ValueError, match=message):
            integrated_gradients(model, x, **options)
    assert integrated_gradients(curve, ops.convert_to_tensor(X[:0])).shape == (0, 8, 3)


@pytest.mark.backends
def test_groups_that_skip_add_up():
    keras.utils.set_random_seed(0)
    stack = [adapted(fg.FeatureGrouping(deltas=True)), fg.FGLSTM(2, 3, skip_unmeasured=True)]
    model = keras.Sequential([keras.Input((None, 3)), *stack, keras.layers.Dense(1)])
    values = attribute(model, X, midpoint=True).values
    change = model.predict_on_batch(X) - model.predict_on_batch(at_median(X, COHORT.x))
    assert abs(change).max() > 0.05
    np.testing.assert_allclose(values.sum(axis=(1, 2)), change[:, 0], atol=1e-3)


@pytest.mark.backends
def test_a_static_value_that_is_new_to_the_model_belongs_to_the_baseline():
    training = np.float32([[1, 0], [np.nan, 1], [1, 2]])
    series, static = keras.Input((None, 3)), keras.Input((2,))
    first = adapted(fg.StaticFeatures(familiar_only=True), training)
    both = layers.concatenate([adapted(fg.Summaries())(series)[:, :1], first(static)])
    model = keras.Model([series, static], layers.Dense(1, kernel_initializer="ones")(both))
    found = attribute(model, [X[:1], np.float32([[0, 2]])])
    np.testing.assert_allclose(found.values[1], [[0, 1 / training[:, 1].std()]], atol=1e-4)
    assert abs(found.error) < 1e-3
