"""Uses that must give the right result or an error, and never a plausible number."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_fglstm as fg
from keras_fglstm import FGLSTM, GRUD, FeatureGrouping, Stream, models
from keras_fglstm.data import Cohort, simulate

pytestmark = pytest.mark.backends
array = ops.convert_to_numpy
X = simulate(32, steps=6, features=6).x


def adapted(layer, data=X):
    layer.adapt(data)
    return layer


@pytest.mark.parametrize("stays", [5, 12, 300])
@pytest.mark.parametrize("typo", [1e7, -9999, 6500])
def test_a_typo_does_not_set_the_scale_of_a_cohort_of_any_size(stays, typo):
    ages = np.random.default_rng(stays).normal(65, 12, (stays, 1)).astype("float32")
    dirty = np.vstack([ages, [[typo]] * (1 + stays // 20)])
    layer = adapted(fg.StaticFeatures(), dirty)
    np.testing.assert_allclose(layer.get_weights()[:2], [np.median(ages, 0), ages.std(0)], 1e-5)
    assert array(adapted(fg.Winsorize(), dirty[None])(dirty[None])).std() < 2 * ages.std()


def test_clean_values_and_long_tails_keep_their_standard_deviation():
    rng = np.random.default_rng(0)
    for size in (3, 5, 10, 100):
        x = rng.normal(size=(size, 100)).astype("float32")
        kept = np.isclose(array(adapted(fg.StaticFeatures(), x).deviation), x.std(axis=0))
        assert kept.mean() > 0.95
    tail = rng.lognormal(0, 1.5, (10_000, 1)).astype("float32")
    assert (array(adapted(fg.StaticFeatures(), tail)(tail))[:, 0] == 10).mean() < 0.01


@pytest.mark.parametrize("ones", [1, 3, 50])
def test_a_rare_flag_keeps_its_signal_beside_a_typo(ones):
    x = np.float32([*[1] * ones, *[0] * 2000, 1e7]).reshape(-1, 1, 1)
    trimmed = array(adapted(fg.Winsorize(), x)(x))
    for data in (x, trimmed):
        z = array(adapted(FeatureGrouping(), data)(data))[:, 0, 0]
        assert z[0] - z[ones] > 5


def test_a_typo_in_the_times_does_not_erase_the_time_differences():
    timed = np.insert(X, 0, np.arange(6), axis=-1)
    timed[0, -1, :2] = 1e7, 80
    assert array(adapted(fg.TimeDifferences(time_column=0), timed).span) == 5


@pytest.mark.parametrize("method", ["forward", "interpolate", "median"])
def test_a_summed_feature_is_zero_where_it_was_not_given(method):
    x = np.float32([[[80, np.nan], [np.nan, 500], [90, np.nan], [85, 500]]])
    cohort = Cohort(x, ["rate", "dose"], summed=["dose"])
    assert array(adapted(fg.Impute(method), cohort)(x))[0, :, 1].tolist() == [0, 500, 0, 500]
    grouping = adapted(FeatureGrouping(method), cohort)
    found = array(grouping(x))[0, :, 1]
    np.testing.assert_allclose(found, array(grouping(np.nan_to_num(x)))[0, :, 1])
    assert found[1] - found[0] == pytest.approx(3)


@pytest.mark.parametrize("start", [1.8e9, 5e5, 1.8e12], ids=["seconds", "hours", "milliseconds"])
def test_unix_times_are_refused(start):
    hours = np.insert(X, 0, np.arange(6), axis=-1)
    unix = np.insert(X.astype(float), 0, start + np.arange(6) * start / 5e5, axis=-1)
    for make in (fg.TimeDifferences, fg.Summaries, lambda **k: fg.Impute("interpolate", **k)):
        with pytest.raises(ValueError, match="Unix"):
            make(time_column=0).adapt(unix)
    grouping = adapted(FeatureGrouping(deltas=True, time_column=0), hours)
    model = keras.Sequential([keras.Input((None, 7)), grouping, FGLSTM(1, 6)])
    assert np.isnan(model.predict_on_batch(unix.astype("float32"))).all()
    for use in (lambda: models.predict(model, unix), lambda: Stream(model).update(unix[:, 0])):
        with pytest.raises(ValueError, match="Unix"):
            use()


@pytest.mark.parametrize("options", [{}, {"indicators": False}, {"indicators": False, "deltas": 1}])
def test_grud_needs_its_three_channels(options):
    grouping = adapted(FeatureGrouping(**options))
    with pytest.raises(ValueError, match="deltas=True"):
        keras.Sequential([keras.Input((None, 6)), grouping, layers.Dropout(0.1), GRUD(2)])
    with pytest.raises(ValueError, match="deltas=True"):
        GRUD(2)(grouping(X))
    for layer in (GRUD(2), layers.RNN(fg.GRUDCell(2))):
        assert np.isnan(array(layer(array(grouping(X))))).all()


def test_preprocessing_that_remembers_is_refused_before_a_stateful_layer():
    def model(grouping, *rest):
        return keras.Sequential([keras.Input((None, 6), 32), adapted(grouping), *rest])

    with pytest.raises(ValueError, match="Stream"):
        model(fg.Impute(), layers.Dense(6), FGLSTM(1, 6, stateful=True))
    with pytest.raises(ValueError, match="Stream"):
        nested = keras.Sequential([keras.Input((None, 18), 32), GRUD(1, stateful=True)])
        model(FeatureGrouping("median", deltas=True), nested)(X)
    with pytest.raises(ValueError, match="Stream"):
        FGLSTM(1, 6, stateful=True)(adapted(FeatureGrouping())(X))
    right = model(FeatureGrouping("median"), FGLSTM(1, 6, stateful=True))
    whole = array(right(X))
    right.layers[1].reset_state()
    np.testing.assert_allclose([array(right(X[:, t : t + 3])) for t in (0, 3)][1], whole, atol=1e-6)


def through(stack, x):
    for layer in stack:
        x = layer(x)
    return x


class Block(layers.Layer):
    def __init__(self, stack):
        super().__init__()
        self.stack = stack

    def call(self, x):
        return through(self.stack, x)


class Built(Block):
    def build(self, shape):
        self.stack[0].build(shape)


class Subclassed(Block, keras.Model):
    pass


@pytest.mark.filterwarnings("ignore:.*mask")
@pytest.mark.parametrize("form", ["sequential", "functional", "subclassed"])
@pytest.mark.parametrize(
    "rest",
    [
        lambda: [layers.LSTM(1, stateful=True)],
        lambda: [layers.RNN(fg.FGLSTMCell(1, 6), stateful=True)],
        lambda: [layers.Conv1D(6, 1), FGLSTM(1, 6, stateful=True)],
        lambda: [Built([Built([layers.LSTM(1, stateful=True)])])],
    ],
    ids=["LSTM", "cell", "no mask", "own layer"],
)
def test_any_stateful_layer_in_any_model_is_refused(form, rest):
    grouping, inputs = adapted(FeatureGrouping()), keras.Input((None, 6), 32)
    make = {
        "sequential": lambda stack: keras.Sequential([inputs, *stack]),
        "functional": lambda stack: keras.Model(inputs, through(stack, inputs)),
        "subclassed": Subclassed,
    }[form]
    with pytest.raises(ValueError, match="Stream"):
        make([grouping, *rest()]).predict_on_batch(X)
    assert np.isfinite(array(make([grouping, layers.LSTM(1)])(X))).all()  # the remedy


@pytest.mark.filterwarnings("ignore:.*mask")
def test_a_stateful_layer_is_refused_inside_a_layer_and_when_added_later():
    grouping = adapted(FeatureGrouping())
    with pytest.raises(ValueError, match="Stream"):
        Block([grouping, layers.LSTM(1, stateful=True)])(X)
    model = keras.Sequential([keras.Input((None, 6), 32), grouping])
    model(X)
    with pytest.raises(ValueError, match="Stream"):
        model.add(layers.LSTM(1, stateful=True))


def test_a_stateful_model_saved_before_the_check_opens_and_stays_unchecked(tmp_path):
    old = {k: v for k, v in FeatureGrouping().get_config().items() if k != "check_stateful"}
    grouping = adapted(FeatureGrouping.from_config(old))
    model = keras.Sequential([keras.Input((None, 6), 32), grouping, layers.GRU(1, stateful=True)])
    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(array(again(X)), array(model(X)))
    with pytest.raises(ValueError, match="Stream"):
        models.predict(again, X)


@pytest.mark.parametrize("adapt_first", [True, False])
def test_grud_reads_no_dose_as_a_dose_of_zero(adapt_first):
    x = np.float32([[[80, np.nan], [np.nan, 500], [90, np.nan], [85, 300]]])
    cohort, grouping = Cohort(x, ["rate", "dose"], summed=["dose"]), FeatureGrouping(deltas=True)
    grud = GRUD(2)
    if adapt_first:
        grouping.adapt(cohort)
    model = keras.Sequential([keras.Input((None, 2)), grouping, grud])
    grouping.adapt(cohort)
    risk, grouped = array(model(x)), array(grouping(x))
    np.testing.assert_allclose(grud.imputed(grouped)[..., 1], grouped[..., 1])
    config = grud.get_config()
    saved, old = GRUD.from_config(config), GRUD.from_config(config | {"summed": ()})
    charted = grouped.copy()
    charted[..., 3] = 1  # the dose's indicator, as if each 0 had been written down
    for layer, inputs in ((saved, grouped), (old, charted)):
        layer.build(grouped.shape)
        layer.set_weights(grud.get_weights())
        np.testing.assert_allclose(array(layer(inputs)), risk, atol=1e-6)
    del config["summed"]
    assert GRUD.from_config(config).get_config()["summed"] == []


def test_a_layer_saved_before_the_checks_stays_unchecked():
    old = {k: v for k, v in GRUD(2).get_config().items() if k != "check_input"}
    layer = GRUD.from_config(GRUD.from_config(old).get_config())
    assert np.isfinite(array(layer(adapted(FeatureGrouping())(X)))).all()


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_without_an_input_is_right_or_refused(policy):
    x = X + 70_000
    before = adapted(FeatureGrouping(), x)
    wanted = array(before(x))
    keras.config.set_dtype_policy(policy)
    try:
        for layer in (before, adapted(FeatureGrouping(), x)):
            found = array(ops.cast(keras.Sequential([layer])(x), "float32"))
            np.testing.assert_allclose(found, wanted, atol=0.03)
        late = keras.Sequential([FeatureGrouping()])
        late.layers[0].adapt(x)
        for model in (late, keras.Sequential([keras.Input((None, 6)), layers.Identity(), before])):
            with pytest.raises(ValueError, match="rounded"):
                model(x)
    finally:
        keras.config.set_dtype_policy("float32")


def test_tf_data_runs_only_the_layers_that_need_no_mask():
    tf = pytest.importorskip("tensorflow")
    dataset = tf.data.Dataset.from_tensor_slices(X).batch(16)
    for layer in (adapted(fg.Standardize()), adapted(fg.Winsorize())):
        np.testing.assert_allclose(np.concatenate(list(dataset.map(layer))), array(layer(X)), 1e-6)
    grouping = adapted(FeatureGrouping())
    for function in (grouping, fg.Indicators(), tf.function(lambda x: grouping(x))):
        with pytest.raises(ValueError, match="carries no mask"):
            dataset.map(function)
    model = keras.Sequential([grouping, FGLSTM(1, 6)])
    np.testing.assert_allclose(model.predict(dataset, verbose=0), array(model(X)), atol=1e-6)


def test_a_checkpoint_fills_a_layer_that_was_never_adapted(tmp_path):
    def model(grouping):
        x = grouping(inputs := keras.Input((None, 6)))
        return keras.Model(inputs, FGLSTM(1, [0, 0, 0, 1, 1, 2])(x) + GRUD(3)(x))

    saved = model(adapted(FeatureGrouping(deltas=True), Cohort(X, summed=["4", "5"])))
    other = model(FeatureGrouping(deltas=True))
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        tf.train.Checkpoint(other).restore(tf.train.Checkpoint(saved).save(tmp_path / "c"))
    elif keras.backend.backend() == "torch":
        other.load_state_dict(
            dict(zip(other.state_dict(), saved.state_dict().values(), strict=True))
        )
    else:
        other.set_weights(saved.get_weights())
    np.testing.assert_array_equal(other.predict_on_batch(X), saved.predict_on_batch(X))


@pytest.mark.parametrize("pattern", ["a", "a.*", ".*cell", "other"])
def test_a_policy_map_acts_as_on_an_lstm(pattern):
    results = []
    for make in (lambda **k: layers.LSTM(2, **k), lambda **k: FGLSTM(1, 2, **k)):
        policies = keras.dtype_policies.DTypePolicyMap()
        policies[pattern] = keras.DTypePolicy("mixed_bfloat16")
        layer = make(dtype=policies, name="a")
        y = layer(np.ones((2, 3, 2), "float32"))
        again = type(layer).from_config(layer.get_config())
        dtypes = (y.dtype, layer.compute_dtype, again(np.ones((2, 3, 2), "float32")).dtype)
        results.append([*map(keras.backend.standardize_dtype, dtypes)])
    assert results[0] == results[1]


@pytest.mark.parametrize("wrapper", ["Bidirectional", "TimeDistributed"])
def test_our_wrappers_compute_as_kerass_and_keep_padding_out_of_the_loss(wrapper):
    def model(module):
        inner = layers.LSTM(2, return_sequences=True) if wrapper[0] == "B" else layers.Dense(4)
        stack = [adapted(FeatureGrouping()), getattr(module, wrapper)(inner), layers.Dense(1)]
        return keras.Sequential([keras.Input((9, 6)), *stack])

    x, ours = np.pad(X, ((0, 0), (0, 3), (0, 0)), constant_values=np.nan), model(fg)
    with pytest.warns(UserWarning, match="mask"):
        theirs = model(layers)
    theirs.set_weights(ours.get_weights())
    np.testing.assert_allclose(array(ours(x)), y := array(theirs(x)), atol=1e-6)
    y = y + 100 * (np.arange(9) >= 6)[:, None]
    ours.compile("sgd", "mse")
    assert ours.test_on_batch(x, y) < 1e-6


LOAD = """
import sys, keras, numpy as np, keras_fglstm
model = keras.saving.load_model(sys.argv[1])
print(model.jit_compile, np.isfinite(model.predict(np.ones((2, 6, 6)), verbose=0)).all())
"""


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="JAX saves jit_compile=True")
def test_a_file_from_jax_does_not_start_pytorchs_compiler(tmp_path):
    model = models.recommended(X, pairs=1)
    model.save(tmp_path / "model.keras")
    command = [sys.executable, "-c", LOAD, tmp_path / "model.keras"]
    found = subprocess.check_output(command, env=os.environ | {"KERAS_BACKEND": "torch"}, text=True)
    assert (model.jit_compile, found.split()) == (True, ["False", "True"])
