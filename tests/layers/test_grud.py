import keras
import numpy as np
import pytest
from keras import ops

from keras_fglstm import GRUD, FeatureGrouping, GRUDCell

pytestmark = pytest.mark.backends
array = ops.convert_to_numpy


def grouped(stays=4, impute="forward"):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(stays, 7, 2)).astype("float32")
    x[rng.random(x.shape) < 0.5] = np.nan
    grouping = FeatureGrouping(impute, deltas=True)
    grouping.adapt(x)
    return array(grouping(x))


def randomized(layer, x):
    layer.build(x.shape)
    rng = np.random.default_rng(1)
    layer.set_weights([rng.normal(size=w.shape) / w.shape[0] ** 0.5 for w in layer.weights])
    return layer


def numpy_grud(weights, inputs):
    kernel, recurrent, bias, wx, bx, wh, bh = (w.astype(float) for w in weights)
    (wz, wr, wc), (vz, vr, vc) = (np.split(half, 3, axis=1) for half in np.split(kernel, 2))
    (uz, ur, uc), (bz, br, bc) = np.split(recurrent, 3, axis=1), np.split(bias, 3)
    h, last, outputs, seen = np.zeros((len(inputs), len(uz))), 0, [], []
    for step in inputs.swapaxes(0, 1):
        x, m, d = np.split(step, 3, axis=1)
        last = np.where(m, x, last)
        x = np.where(m, x, np.exp(-np.maximum(wx * d + bx, 0)) * last)
        h = np.exp(-np.maximum(d @ wh + bh, 0)) * h
        z = 1 / (1 + np.exp(-(x @ wz + h @ uz + m @ vz + bz)))
        r = 1 / (1 + np.exp(-(x @ wr + h @ ur + m @ vr + br)))
        h = z * h + (1 - z) * np.tanh(x @ wc + (r * h) @ uc + m @ vc + bc)
        outputs.append(h)
        seen.append(x)
    return np.stack(outputs, 1), np.stack(seen, 1)


@pytest.mark.parametrize(("units", "stays"), [(3, 4), (140, 33)])
def test_outputs_and_imputed_values_equal_a_numpy_loop(units, stays):
    x = grouped(stays)
    layer = randomized(GRUD(units, return_sequences=True), x)
    outputs, seen = numpy_grud(layer.get_weights(), x)
    np.testing.assert_allclose(array(layer(x)), outputs, atol=1e-5)
    np.testing.assert_allclose(layer.imputed(x), seen, atol=1e-5)


@pytest.mark.parametrize(("units", "stays"), [(3, 4), (140, 33)])
def test_gradients_equal_the_numpy_loops_slopes(units, stays):
    x = grouped(stays)
    layer = randomized(GRUD(units), x)
    weights, rng = layer.get_weights(), np.random.default_rng(2)
    found = ops.grad(lambda w: layer.stateless_call(w, [], x, training=True)[0])(weights)
    for i, gradient in enumerate(found):
        direction = rng.normal(size=gradient.shape)
        high, low = (
            numpy_grud([*weights[:i], weights[i] + e * direction, *weights[i + 1 :]], x)[0][:, -1]
            for e in (1e-7, -1e-7)
        )
        slope = (high - low).sum() / 2e-7
        assert (array(gradient) * direction).sum() == pytest.approx(slope, rel=1e-3, abs=1e-4)


def test_it_decays_the_last_measurement_whatever_was_imputed():
    layer = randomized(GRUD(3), grouped())
    np.testing.assert_allclose(array(layer(grouped(impute="median"))), array(layer(grouped())))


def test_every_decay_weight_has_a_gradient_at_the_default_start():
    x, layer = grouped(), GRUD(3)
    layer.build(x.shape)
    found = ops.grad(lambda w: layer.stateless_call(w, [], x)[0])(layer.get_weights())
    assert all((array(gradient) != 0).all() for gradient in found[3:])


def test_decay_curves():
    layer = randomized(GRUD(3), grouped())
    *_, wx, bx, wh, bh = layer.get_weights()
    inputs, hidden = layer.decay_curves([0.0, 0.5])
    np.testing.assert_allclose(inputs[1], np.exp(-np.maximum(wx / 2 + bx, 0)), atol=1e-6)
    expected = np.exp(-np.maximum(np.full(2, 0.5) @ wh + bh, 0))
    np.testing.assert_allclose(hidden[1], expected, atol=1e-6)


def test_the_cell_runs_in_a_stock_rnn():
    x = grouped()
    layer = randomized(GRUD(3), x)
    stock = randomized(keras.layers.RNN(GRUDCell(3)), x)
    np.testing.assert_allclose(array(stock(x)), array(layer(x)), atol=1e-5)


def test_the_initial_state_may_be_h_alone():
    x, h = grouped(), ops.ones((4, 3))
    layer = GRUD(3)
    both = layer(x, initial_state=[h, ops.zeros((4, 2))])
    np.testing.assert_array_equal(array(layer(x, initial_state=h)), array(both))


def test_dropout_hides_measurements():
    x = np.repeat(grouped()[:1], 100, axis=0)
    x[:, 0, :4] = 1
    layer = GRUD(3, dropout=0.5, seed=0)
    found, hidden = array(layer(x, training=True)), x.copy()
    hidden[..., 2:4] = 0
    for kept in (x, hidden):
        assert 10 < np.isclose(found, array(layer(kept)), atol=1e-6).all(axis=1).sum() < 40


def test_a_width_without_time_differences_is_refused():
    with pytest.raises(ValueError, match=r"width=4.*deltas=True"):
        GRUD(3)(np.ones((1, 2, 4)))
