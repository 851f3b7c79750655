"""Each property, over a model around every public layer and one from every builder."""

import functools
import inspect

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_fglstm as fg
from keras_fglstm import Schema, Stream, explain, models
from keras_fglstm.data import Cohort, simulate
from keras_fglstm.layers.curves import Curves
from keras_fglstm.layers.hinges import Hinges

pytestmark = pytest.mark.backends
BACKEND = keras.backend.backend()
TRAIN = simulate(64, steps=6, features=3)
TEST = simulate(16, steps=6, features=3, seed=1)
TEST.x[:, 0, 0] = 80  # so that every stay has a measurement
TEST.x[:4, 2] = np.nan


def around(first, *rest):
    """A builder of the model `first`, `rest`, a mean over any steps that are left, and a risk."""

    def build(cohort):
        inputs = x = keras.Input((None, 3))
        for layer in (make() for make in (first, *rest)):
            if isinstance(layer, fg.StaticFeatures):
                layer.adapt(ops.convert_to_numpy(keras.Model(inputs, x)(cohort.x)))
            elif hasattr(layer, "adapt") and not layer.built:
                layer.adapt(cohort)
            x = layer(x)
        x = layers.GlobalAveragePooling1D()(x) if x.ndim > 2 else x
        return keras.Model(inputs, layers.Dense(1, "sigmoid", dtype="float32")(x))

    return build


def statics_alone(cohort):
    layer, series, static = fg.StaticFeatures(), keras.Input((None, 3)), keras.Input((3,))
    layer.adapt(cohort)
    parts = [around(fg.FeatureGrouping)(cohort)(series), layer(static)]
    return keras.Model([series, static], layers.Dense(1, "sigmoid")(layers.Concatenate()(parts)))


def adapted(layer, cohort):
    layer.adapt(cohort)
    return layer


@keras.saving.register_keras_serializable("tests")
class MaskOfFirst(layers.Concatenate):
    per_step = True

    def compute_mask(self, inputs, mask=None):
        return mask and mask[0]


def at_measured_steps(unmasked):
    """A builder around a layer that masks nothing, beside one that does."""

    def build(cohort):
        inputs = keras.Input((None, 3))
        parts = [adapted(fg.FeatureGrouping(), cohort)(inputs), unmasked(inputs, cohort)]
        x = layers.GlobalAveragePooling1D()(MaskOfFirst()(parts))
        return keras.Model(inputs, layers.Dense(1, "sigmoid", dtype="float32")(x))

    return build


def three_channels():
    return fg.FeatureGrouping(deltas=True)


def curves():
    layer = Curves()
    layer.adapt(np.random.default_rng(0).normal(size=(50, 6)))
    return layer


def paper(name):
    sizes = {"units": 2, "projection": 3, "embedding_size": 2}
    return lambda cohort: models.paper_model(name, cohort, cohort.static, **sizes)


SUBJECTS = {
    "FeatureGrouping": around(three_channels),
    "Standardize": around(fg.Standardize, fg.Indicators),
    "Winsorize": around(fg.Winsorize, fg.FeatureGrouping),
    "Impute": around(fg.Impute, layers.LayerNormalization),
    "Indicators": around(fg.Indicators),
    "TimeDifferences": around(fg.TimeDifferences),
    "PercentileEmbedding": around(lambda: fg.PercentileEmbedding(2, 2)),
    "Summaries": around(fg.Summaries, fg.StaticFeatures),
    "StaticFeatures": statics_alone,
    "Trends": at_measured_steps(lambda x, cohort: adapted(fg.Trends(), cohort)(x)),
    "Trends, ages": at_measured_steps(lambda x, cohort: adapted(fg.Trends(ages=True), cohort)(x)),
    "Clock": at_measured_steps(lambda x, cohort: fg.Clock(6)(x)),
    "CumulativeRisk": around(
        fg.FeatureGrouping, lambda: layers.Dense(2), lambda: fg.CumulativeRisk([1, 2])
    ),
    "FGLSTM": around(fg.FeatureGrouping, lambda: fg.FGLSTM(2, [0, 1, 0], return_sequences=True)),
    "FGLSTM, skipping": around(three_channels, lambda: fg.FGLSTM(2, 3, skip_unmeasured=True)),
    "FGLSTMCell": around(fg.FeatureGrouping, lambda: layers.RNN(fg.FGLSTMCell(2, 3))),
    "GRUD": around(three_channels, lambda: fg.GRUD(2)),
    "GRUDCell": around(three_channels, lambda: layers.RNN(fg.GRUDCell(2))),
    "MaskedDense": around(fg.FeatureGrouping, lambda: fg.MaskedDense(3, fg.group_mask(6, 3, 3))),
    "Curves": around(fg.FeatureGrouping, curves),
    "Hinges": around(fg.FeatureGrouping, Hinges),
    "MeanLogit": around(fg.FeatureGrouping, lambda: layers.Dense(2), fg.MeanLogit),
    "Bidirectional": around(
        fg.FeatureGrouping, lambda: fg.Bidirectional(fg.FGLSTM(1, 3, return_sequences=True))
    ),
    "TimeDistributed": around(fg.FeatureGrouping, lambda: fg.TimeDistributed(layers.Dense(2))),
    "recommended": lambda cohort: models.recommended(cohort, cohort.static, pairs=1, units=2),
    "paper_model": paper("fglstm_deltas"),
    "paper_model, GRU-D": paper("grud"),
    "paper_model, percentiles": paper("percentile"),
    "additive_model": lambda cohort: explain.additive_model(cohort, cohort.static, 1, 2),
}
READS_AHEAD = {"Bidirectional", "paper_model"}
LEARNS_NOTHING = {"Indicators"}


def built(name, cohort=TRAIN):
    keras.utils.set_random_seed(0)
    return SUBJECTS[name](cohort)


def inputs(model, x=TEST.x, static=TEST.static):
    return [x, static] if model.inputs[1:] else x


def run(model, *arrays):
    return model.predict_on_batch(inputs(model, *arrays))


def close(a, b, tolerance=1e-5):
    np.testing.assert_allclose(a, b, atol=tolerance, equal_nan=False)


@functools.cache
def shared(name):
    model = built(name)
    return model, run(model)


@pytest.fixture(params=SUBJECTS)
def name(request):
    return request.param


def public_layers():
    found = {name: getattr(fg, name) for name in fg.__all__}
    return {n: c for n, c in found.items() if inspect.isclass(c) and issubclass(c, keras.Layer)}


def test_every_public_layer_is_a_subject():
    assert set(public_layers()) <= set(SUBJECTS)


def test_padding_and_other_stays_change_nothing(name):
    model, risk = shared(name)
    x = TEST.x[::-1].copy()
    x[:4, :2], x[:4, 2:] = np.nan, TEST.x[::-1][:4, :4]  # four other stays
    close(run(model, x, TEST.static[::-1].copy())[4:], risk[::-1][4:])
    before = 0 if name in ("Clock", "Trends, ages") else 2  # which count empty steps
    close(run(model, np.pad(TEST.x, ((0, 0), (before, 3), (0, 0)), constant_values=np.nan)), risk)


def test_a_stream_gives_the_prediction_or_says_that_the_model_reads_ahead(name):
    model, risk = shared(name)
    if name in READS_AHEAD:
        with pytest.raises(ValueError, match="reads ahead"):
            Stream(model)
    else:
        close(Stream(model).update(TEST), risk)


def test_a_saved_model_has_the_same_risks_settings_and_schema(name, tmp_path):
    model, risk = shared(name)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    close(run(loaded), risk)
    assert Schema.of(tmp_path / "model.keras") == Schema.of(loaded) == Schema.of(model)
    assert name in LEARNS_NOTHING or Schema.of(loaded).features == TRAIN.features
    if name not in READS_AHEAD:
        Stream(model).save(tmp_path / "state.npz")
        assert Stream.load(tmp_path / "state.npz", loaded).state == {}


def test_columns_are_matched_by_name(name):
    model, risk = shared(name)
    order = [0, 1, 2] if name in LEARNS_NOTHING else [2, 0, 1]
    cohort = Cohort(
        TEST.x[..., order],
        [TEST.features[i] for i in order],
        static=TEST.static[:, order],
        static_features=[TEST.static_features[i] for i in order],
        window_minutes=TEST.window_minutes,
    )
    close(models.predict(model, cohort), risk)


def test_a_wrong_width_after_a_right_one_is_refused(name):
    model = built(name)
    for stays in (16, 3) if BACKEND == "tensorflow" else ():  # it forgets the shapes that changed
        model.predict(inputs(model, TEST.x[:stays], TEST.static[:stays]), verbose=0)
    narrow = inputs(model, TEST.x[:2, :, :1], TEST.static[:2])
    if name in ("StaticFeatures", "recommended"):
        narrow = [TEST.x[:2], TEST.static[:2, :1]]
    with pytest.raises(Exception, match=r"(?i)shape"):
        model.predict(narrow, verbose=0)


def test_an_infinite_value_gives_nan_for_its_stay_alone(name):
    model, risk = shared(name)
    x, static = TEST.x.copy(), TEST.static.copy()
    x[0, 1, 0], x[1, -1, 2], static[2, 0] = np.inf, -np.inf, np.inf
    found, spoiled = run(model, x, static), 2 + len(model.inputs[1:])
    assert np.isnan(found[:spoiled]).all()
    close(found[spoiled:], risk[spoiled:])


def test_a_typo_in_training_changes_little(name):
    x, static = TRAIN.x.copy(), TRAIN.static.copy()
    x[tuple(np.argwhere(~np.isnan(x))[0])], static[0, 0] = 1e7, 6500
    model, risk = shared(name)
    other = built(name, Cohort(x, TRAIN.features, static=static))
    for theirs, ours in zip(other.trainable_weights, model.trainable_weights, strict=True):
        theirs.assign(np.array(ops.convert_to_numpy(ours)))
    assert np.abs(run(other) - risk).mean() < 0.02


def test_mixed_precision_keeps_large_raw_values(name):
    large = Cohort(TRAIN.x * 4096, TRAIN.features, static=TRAIN.static * 4096)  # exact in float32
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = built(name, large)
    finally:
        keras.config.set_dtype_policy("float32")
    if name == "Impute":  # its output is raw, so float16 cannot hold it
        assert np.isnan(run(model, TEST.x * 4096)).all()
        return
    plain, risk = shared(name)
    for theirs, ours in zip(model.trainable_weights, plain.trainable_weights, strict=True):
        theirs.assign(np.array(ops.convert_to_numpy(ours)))
    close(run(model, TEST.x * 4096, TEST.static * 4096), risk, 0.02)


def test_training_moves_every_weight_and_ignores_a_stay_of_weight_zero(name):
    model, weights = built(name), np.repeat(np.float32([1, 0]), 8)
    model.compile(keras.optimizers.SGD(1.0), "binary_crossentropy")
    start, results = [np.array(ops.convert_to_numpy(v)) for v in model.variables], []
    for ignored in (0, 1):
        for variable, value in zip(model.variables, start, strict=True):
            variable.assign(value)
        keras.utils.set_random_seed(1)  # PyTorch's dropout has no variable for its state
        y = np.where(weights, TEST.y, ignored)[:, None]
        for _ in range(2):
            model.train_on_batch(inputs(model), y, weights)
        results.append([np.array(ops.convert_to_numpy(w)) for w in model.trainable_weights])
    before = dict(zip(map(id, model.variables), start, strict=True))
    for weight, a, b in zip(model.trainable_weights, *results, strict=True):
        close(a, b)
        assert (a != before[id(weight)]).any() or "bias" in weight.path, weight.path


@pytest.mark.skipif(BACKEND != "tensorflow", reason="it is TensorFlow's")
def test_a_tensorflow_checkpoint_restores_everything(name, tmp_path):
    import tensorflow as tf

    model, _ = shared(name)
    other = built(name, Cohort(TRAIN.x * 2, TRAIN.features, static=TRAIN.static + 1))
    for weight in other.trainable_weights:
        weight.assign(weight + 1)
    tf.train.Checkpoint(other).restore(tf.train.Checkpoint(model).save(tmp_path / "c"))
    np.testing.assert_equal(other.get_weights(), model.get_weights())


@pytest.mark.parametrize("layer", ["FGLSTM", "FGLSTMCell", "GRUD", "GRUDCell", "MaskedDense"])
def test_every_argument_is_named_and_is_an_attribute(layer):
    kind = getattr(fg, layer)
    arguments = {"FGLS": (2, 3), "GRUD": (2,), "Mask": (1, [[1]])}[layer[:4]]
    named = set(inspect.signature(kind).parameters) - {"kwargs"}
    instance = kind(*arguments)
    basic = set(keras.Layer().get_config()) | {"quantization_config"}
    assert set(instance.get_config()) - basic <= named
    assert not [name for name in named - {"use_cudnn", "mask"} if not hasattr(instance, name)]
    stock = {"FGLSTM": layers.LSTM, "GRUD": layers.GRU, "MaskedDense": layers.Dense}.get(layer)
    lacking = {"kwargs", "reset_after", "lora_alpha", "quantization_config"}
    assert not stock or set(inspect.signature(stock).parameters) - lacking <= named | {"units"}
