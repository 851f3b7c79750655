import keras
import numpy as np
import pytest
from keras import ops

from keras_fglstm import FGLSTM, FGLSTMCell, group_mask
from keras_fglstm.layers import fglstm_cell
from keras_fglstm.loop import portable

pytestmark = pytest.mark.backends
array = ops.convert_to_numpy


def close(a, b):
    np.testing.assert_allclose(array(a), array(b), atol=1e-5, rtol=1e-5)


def sample(width, stays=4, steps=7, seed=0):
    rng = np.random.default_rng(seed)
    mask = rng.random((stays, steps)) < 0.6
    mask[0], mask[-1, 0] = True, False
    return rng.normal(size=(stays, steps, width)).astype("float32"), mask


def gradients(layer, x, **kwargs):
    """The output, and the gradients of a random projection of it by the weights and by x."""
    fixed = [v.value for v in layer.non_trainable_variables]

    def output(weights, x):
        return layer.stateless_call(weights, fixed, x, **kwargs)[0]

    weights, x = [v.value for v in layer.trainable_variables], ops.convert_to_tensor(x)
    y = output(weights, x)
    projection = np.random.default_rng(1).normal(size=y.shape).astype("float32")
    by_weights, by_x = ops.grad(lambda *a: ops.multiply(output(*a), projection), (0, 1))(weights, x)
    return y, by_weights, ops.convert_to_tensor(by_x)


@pytest.mark.parametrize(
    ("units", "groups", "width", "stays", "masked", "options"),
    [
        (2, 3, 6, 4, False, {}),
        (30, 15, 30, 1, False, {}),  # a single stay has its own gradient kernel
        (2, 3, 6, 4, True, {"return_sequences": True}),
        (3, [2, 0, 2, 1, 2], 10, 4, True, {"go_backwards": True, "return_sequences": True}),
        (2, 3, 3, 4, True, {"unroll": True, "use_bias": False, "activation": "softsign"}),
        (30, 15, 30, 12, True, {}),  # large enough for blocks of steps and several loops
    ],
)
def test_outputs_and_gradients_equal_a_masked_lstm(units, groups, width, stays, masked, options):
    x, mask = sample(width, stays)
    kwargs = {"mask": ops.convert_to_tensor(mask)} if masked else {}
    layer = FGLSTM(units, groups, bias_initializer="random_normal", **options)
    layer.build(x.shape)
    lstm, count = layer.to_lstm(), layer.cell.number_of_groups
    allowed = [
        group_mask(width, 4 * lstm.units, groups),
        group_mask(lstm.units, 4 * lstm.units, count),
        np.ones(4 * lstm.units),
    ]
    for weight, pattern in zip(lstm.get_weights(), allowed, strict=False):
        np.testing.assert_array_equal(weight != 0, pattern)

    y, by_weights, by_x = gradients(layer, x, training=True, **kwargs)
    expected, expected_by_weights, expected_by_x = gradients(lstm, x, **kwargs)
    close(y, expected)
    close(by_x, expected_by_x)
    layer.set_weights([array(g) for g in by_weights])  # lays the gradients out as the LSTM's
    found = layer.cell.dense_weights()
    for ours, theirs, pattern in zip(found, expected_by_weights, allowed, strict=False):
        close(ours, array(theirs) * pattern)


def test_the_paths_for_very_large_inputs_give_the_same(monkeypatch):
    keras.utils.set_random_seed(0)
    x, mask = sample(8, stays=64, steps=40)
    layer, mask = FGLSTM(16, 4, zoneout=0.2, return_sequences=True), ops.convert_to_tensor(mask)
    layer.build(x.shape)
    expected = gradients(layer, x, mask=mask)
    monkeypatch.setattr(fglstm_cell, "WIDEST_FUSED", 0)
    monkeypatch.setattr(portable, "EAGER_VALUES", 0)
    for a, b in zip(
        *map(keras.tree.flatten, (gradients(layer, x, mask=mask), expected)), strict=True
    ):
        size = max(1, abs(array(b)).max())  # each is a sum over thousands of steps
        close(a / size, b / size)


@pytest.mark.parametrize(
    ("units", "size"),
    [
        (1, 1200),
        (2, 3200),
        (3, 6000),
        (4, 9600),
        (5, 14000),
        (10, 48000),
        (15, 102000),
        (20, 176000),
    ],
)
def test_kernel_sizes_equal_table_s6(units, size):
    layer = FGLSTM(units, 100, kernel_initializer="zeros", recurrent_initializer="zeros")
    layer.build((None, None, 200))
    assert layer.count_params() == size + 4 * 100 * units


def test_unequal_groups_store_no_padding():
    layer = FGLSTM(2, [0, 0, 0, 1], use_bias=False)
    layer.build((None, None, 8))
    assert layer.count_params() == 4 * 2 * 8 + 2 * 4 * 2 * 2


@pytest.mark.parametrize(("groups", "group"), [(3, 1), ([1, 0, 1], 0)])
def test_a_feature_changes_only_its_own_group(groups, group):
    x, _ = sample(6)
    other = x.copy()
    other[..., [1, 4]] += 1
    layer = FGLSTM(2, groups)
    changed = (array(layer(x)) != array(layer(other))).any(axis=0)
    np.testing.assert_array_equal(changed, np.arange(len(changed)) % (len(changed) // 2) == group)


def test_each_block_is_initialized_as_a_small_lstm():
    layer = FGLSTM(8, 20)
    layer.build((None, None, 40))
    kernel, recurrent, bias = layer.get_weights()
    blocks = [recurrent[:, group::20] for group in range(20)]
    for block in blocks:
        close(block @ block.T, np.eye(8))
    assert len({block.tobytes() for block in blocks}) == 20
    assert kernel.std() == pytest.approx((2 / (2 + 32)) ** 0.5, rel=0.1)
    np.testing.assert_array_equal(bias, np.repeat([0, 1, 0, 0], 160))


def test_constraints_and_regularizers_act_as_in_the_lstm():
    norm = keras.constraints.MaxNorm(0.2)
    layer = FGLSTM(2, [0, 1, 1], kernel_constraint=norm, kernel_regularizer="l2")
    layer.build((None, None, 6))
    lstm = layer.to_lstm()
    close(sum(layer.losses), sum(lstm.losses))
    for kernel in layer.cell.kernels:
        kernel.assign(kernel.constraint(kernel))
    close(layer.cell.dense_weights()[0], norm(lstm.cell.kernel))


def test_the_cell_runs_in_a_stock_rnn():
    x, _ = sample(6)
    layer, stock = FGLSTM(2, 3, zoneout=0.3), keras.layers.RNN(FGLSTMCell(2, 3, zoneout=0.3))
    expected = layer(x)
    stock.build(x.shape)
    stock.cell.set_weights([array(w) for w in layer.weights])
    close(stock(x), expected)
    with pytest.raises(ValueError, match="Use the FGLSTM layer"):
        stock(x, training=True)


def test_zoneout_at_inference_is_its_expectation():
    x, _ = sample(6)
    layer, plain = FGLSTM(2, 3, zoneout=0.3), FGLSTM(2, 3)
    found = layer(x)
    plain.build(x.shape)
    plain.set_weights([array(w) for w in layer.weights])
    step, states = plain.to_lstm().cell, [ops.zeros((4, 6))] * 2
    for t in range(x.shape[1]):
        states = [0.3 * s + 0.7 * n for s, n in zip(states, step(x[:, t], states)[1], strict=True)]
    close(found, states[0])
    with pytest.raises(ValueError, match="no zoneout"):
        layer.to_lstm()


def test_zoneout_draws_anew_for_each_step_unit_and_call():
    x, _ = sample(6, stays=200, steps=40)
    layer = FGLSTM(2, 3, zoneout=0.3, return_sequences=True, seed=0)
    held, again = (np.diff(array(layer(x, training=True)), axis=1) == 0 for _ in range(2))
    np.testing.assert_allclose(held.mean(axis=(0, 2)), 0.3, atol=0.06)
    pairs = [(held[:, 1:], held[:, :-1]), (held[..., 1:], held[..., :-1]), (held[1:], held[:-1])]
    for a, b in [*pairs, (held, again)]:
        assert (a & b).mean() == pytest.approx(0.09, abs=0.01)


def test_the_gradient_sees_the_noise_that_the_output_saw():
    x, _ = sample(6)
    layer = FGLSTM(2, 3, zoneout=0.4, recurrent_dropout=0.3, dropout=0.2, seed=1)
    layer.build(x.shape)
    direction = np.random.default_rng(2).normal(size=x.shape).astype("float32")
    by_x = gradients(layer, x, training=True)[2]
    high, low = (gradients(layer, x + e * direction, training=True)[0] for e in (0.01, -0.01))
    projection = np.random.default_rng(1).normal(size=high.shape)
    slope = (array(high - low) * projection).sum() / 0.02
    assert (array(by_x) * direction).sum() == pytest.approx(slope, abs=2e-3)


def test_input_and_output_dropout_are_the_same_at_every_step():
    x, _ = sample(6, stays=200)
    layer = FGLSTM(2, 3, dropout=0.25, output_dropout=0.5, return_sequences=True, seed=0)
    layer.build(x.shape)
    dropped = array(layer(x, training=True)) == 0
    assert (dropped.all(axis=1) == dropped.any(axis=1)).all()
    assert 0.45 < dropped.mean() < 0.6
    assert (array(layer(x)) != 0).all()

    layer = FGLSTM(2, 3, dropout=0.25, seed=0)
    layer.build(x.shape)
    unused = array(gradients(layer, x, training=True)[2]) == 0
    assert (unused.all(axis=1) == unused.any(axis=1)).all()
    assert unused.mean() == pytest.approx(0.25, abs=0.05)


def test_recurrent_dropout_keeps_or_drops_a_unit_for_the_whole_stay():
    x = np.repeat(sample(2)[0][:1], 300, axis=0)
    layer = FGLSTM(1, 1, recurrent_dropout=0.25, seed=0)
    found, outcomes = array(layer(x, training=True))[:, 0], []
    kernel, recurrent, bias = (array(w) for w in layer.weights)
    for scale in (0, 1 / 0.75):
        lstm = keras.layers.LSTM(1, use_cudnn=False)  # cuDNN is not exact to 1e-6
        lstm.build(x.shape)
        lstm.cell.set_weights([kernel, recurrent * scale, bias])
        outcomes.append(np.isclose(found, array(lstm(x[:1]))[0], atol=1e-6, rtol=0))
    assert (outcomes[0] ^ outcomes[1]).all()
    assert outcomes[0].mean() == pytest.approx(0.25, abs=0.08)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FGLSTM(2, 37)(np.ones((1, 2, 75))), "width=75, groups=37"),
        (lambda: FGLSTM(2, [0, 2]), "skip none"),
        (lambda: FGLSTM(2, []), "skip none"),
        (lambda: FGLSTM(2, 2.5), "groups=2.5"),
        (lambda: FGLSTM(0, 2), "units_per_group=0"),
        (lambda: FGLSTM(2, 2, zoneout=1.0), "zoneout=1.0"),
        (lambda: FGLSTM(2, 2, dropout=-0.1), "dropout=-0.1"),
        (lambda: FGLSTM(2, 2, recurrent_dropout=float("nan")), "recurrent_dropout=nan"),
        (lambda: FGLSTM(2, 2).to_lstm(), "needs weights"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
