"""What a user of keras.layers.LSTM expects, for both recurrent layers."""

import functools

import keras
import numpy as np
import pytest
from keras import ops

from keras_fglstm import FGLSTM, GRUD, FeatureGrouping

pytestmark = pytest.mark.backends
array = ops.convert_to_numpy


@pytest.fixture(
    params=[functools.partial(FGLSTM, 2, 2), functools.partial(GRUD, 4)], ids=["fg", "d"]
)
def make(request):
    keras.utils.set_random_seed(0)
    return request.param


@pytest.fixture
def raw():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, 7, 2)).astype("float32")
    x[rng.random(x.shape) < 0.5] = np.nan
    return x


@pytest.fixture
def grouping(raw):
    layer = FeatureGrouping(deltas=True)
    layer.adapt(raw)
    return layer


@pytest.fixture
def x(raw, grouping):
    return array(grouping(raw))


@pytest.fixture
def mask(raw):
    return ~np.isnan(raw).all(axis=-1)


def close(a, b):
    np.testing.assert_allclose(array(a), array(b), atol=1e-5)


def test_masked_steps_are_skipped_even_when_they_hold_nan(make, x, mask):
    layer = make(return_sequences=True)
    dirty = ops.convert_to_tensor(np.where(mask[..., None], x, np.nan))
    found, alone = array(layer(dirty, mask=mask)), np.zeros_like(x)
    for stay in range(4):
        alone[stay, : mask[stay].sum()] = x[stay, mask[stay]]
    expected = np.pad(array(layer(alone)), ((0, 0), (1, 0), (0, 0)))
    close(found, np.take_along_axis(expected, mask.cumsum(axis=1)[..., None], axis=1))
    by_x = ops.convert_to_tensor(ops.grad(lambda x: layer(x, mask=mask))(dirty))
    assert np.isfinite(array(by_x)).all()


def test_padding_and_other_stays_change_nothing(make, raw, grouping):
    model = keras.Sequential([keras.Input((None, 2)), grouping, make()])
    padded = np.pad(raw[1:3], ((0, 0), (3, 70), (0, 0)), constant_values=np.nan)
    close(model.predict(padded, verbose=0), model.predict(raw, verbose=0)[1:3])
    close(model(raw * np.nan), np.zeros((4, 4)))


def test_later_measurements_never_change_an_earlier_output(make, raw, grouping):
    model = keras.Sequential([grouping, make(return_sequences=True)])
    other = raw.copy()
    other[:, 4:] = 3.0
    a, b = array(model(raw)), array(model(other))
    np.testing.assert_array_equal(a[:, :4], b[:, :4])
    assert (a[:, 4:] != b[:, 4:]).all()


def test_states_carry_a_sequence_on(make, x):
    layer, stateful = make(return_state=True), make(stateful=True)
    whole, *_ = layer(x)
    _, *states = layer(x[:, :3])
    close(layer(x[:, 3:], initial_state=states)[0], whole)
    stateful.build(x.shape)
    stateful.cell.set_weights(layer.get_weights())
    stateful(x[:, :3])
    close(stateful(x[:, 3:]), whole)
    stateful.reset_state()
    close(stateful(x), whole)


def test_a_stateful_layer_trains(make, x):
    model = keras.Sequential([keras.Input(batch_shape=x.shape), make(stateful=True)])
    # A rate at which learning outweighs the drift of the state that carries over.
    model.compile(keras.optimizers.Adam(0.05), "mse")
    history = model.fit(x, np.ones((4, 4)), batch_size=4, epochs=10, verbose=0).history["loss"]
    assert history[-1] < 0.8 * history[1]


def test_the_mask_arrives_beside_an_initial_state(make, raw, grouping, x, mask):
    layer, series = make(), keras.Input((None, 2))
    layer.build(x.shape)
    states = [keras.Input((size,)) for size in layer.state_size]
    model = keras.Model([series, *states], layer(grouping(series), initial_state=states))
    values = [ops.ones((4, size)) for size in layer.state_size]
    expected = layer(x, initial_state=values, mask=mask)
    close(model([ops.convert_to_tensor(raw), *values]), expected)


def test_backwards_and_bidirectional(make, x, mask):
    both = keras.layers.Bidirectional(make(return_sequences=True))
    found, plain = array(both(x, mask=mask)), make(return_sequences=True)
    plain.build(x.shape)
    plain.set_weights(both.backward_layer.get_weights())
    backward = array(plain(x[:, ::-1].copy(), mask=mask[:, ::-1].copy()))[:, ::-1]
    close(found[..., 4:], backward * mask[..., None])


def test_a_stack_trains_every_weight_on_batches_of_any_size_and_length(make, raw, grouping):
    noise = {"dropout": 0.1, "recurrent_dropout": 0.1, "output_dropout": 0.1, "zoneout": 0.1}
    model = keras.Sequential(
        [
            keras.Input((None, 2)),
            grouping,
            make(return_sequences=True, **noise),
            FGLSTM(1, 2),
            keras.layers.Dense(1),
        ]
    )
    model.compile(keras.optimizers.SGD(1.0), "mse")
    before = [array(w) for w in model.trainable_weights]
    batches = ((raw[:n, :t], np.ones((n, 1), "float32")) for n, t in [(4, 7), (3, 5)])
    model.fit(batches, steps_per_epoch=2, shuffle=False, verbose=0)
    for old, weight in zip(before, model.trainable_weights, strict=True):
        assert np.isfinite(array(weight)).all(), weight.path
        assert (array(weight) != old).any(), weight.path


@pytest.mark.parametrize("column", range(6))
def test_nan_gives_nan(make, x, column):
    x = x.copy()
    x[0, 2, column] = np.nan
    y = array(make()(x))
    assert np.isnan(y[0]).any()
    assert np.isfinite(y[1:]).all()


def test_nan_survives_activations_that_clip(make, x):
    x = x.copy()
    x[0, 2] = np.nan
    assert np.isnan(array(make(activation="relu", recurrent_activation="hard_sigmoid")(x))[0]).all()


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_keeps_raw_values_in_float32(make, raw, policy):
    raw, outputs, weights = raw * 1000 + 70_000, [], None
    for name in ("float32", policy):
        keras.config.set_dtype_policy(name)
        try:
            model = keras.Sequential([keras.Input((None, 2)), FeatureGrouping(deltas=True), make()])
        finally:
            keras.config.set_dtype_policy("float32")
        model.layers[0].adapt(raw)
        weights = weights or model.get_weights()
        model.set_weights(weights)
        outputs.append(model(raw))
    assert keras.backend.standardize_dtype(outputs[1].dtype) == policy.removeprefix("mixed_")
    np.testing.assert_allclose(array(ops.cast(outputs[1], "float32")), array(outputs[0]), atol=0.03)
    model.compile("adam", "mse")
    assert np.isfinite(model.train_on_batch(raw, np.ones((4, 4))))


def test_the_config_round_trips(make):
    layer = make(zoneout=0.1, kernel_regularizer="l2", go_backwards=True, seed=3, trainable=False)
    config = layer.get_config()
    assert (config["zoneout"], config["go_backwards"], config["seed"]) == (0.1, True, 3)
    assert type(layer).from_config(config).get_config() == config


def test_bad_masks_and_states_are_named(make, x):
    with pytest.raises(ValueError, match=r"mask shape \(4, 5\)"):
        make()(x, mask=np.ones((4, 5), bool))
    with pytest.raises(ValueError, match="initial state of 2 tensors"):
        make()(x, initial_state=[ops.ones((4, 9))] * 2)
