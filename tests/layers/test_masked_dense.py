import keras
import numpy as np
import pytest
from keras import ops

from keras_fglstm import FGLSTM, ConnectivityMask, MaskedDense, group_mask

pytestmark = pytest.mark.backends
array = ops.convert_to_numpy
RNG = np.random.default_rng(0)


def test_group_mask_is_equation_7():
    expected = [[i % 3 == j % 3 for j in range(9)] for i in range(6)]
    np.testing.assert_array_equal(group_mask(6, 9, 3), expected)
    np.testing.assert_array_equal(group_mask(4, 2, [1, 0, 1]), [[0, 1], [1, 0], [0, 1], [0, 1]])


@pytest.mark.parametrize("mask", [RNG.random((5, 4)) < 0.5, group_mask(40, 60, 20)])
def test_forbidden_weights_have_no_effect_whatever_they_hold(mask):
    x = RNG.normal(size=(3, 2, len(mask))).astype("float32")
    layer = MaskedDense(mask.shape[1], mask, activation="tanh", kernel_regularizer="l1")
    layer.build(x.shape)
    np.testing.assert_array_equal(array(layer.kernel) != 0, mask)
    kernel, bias = RNG.normal(size=mask.shape), RNG.normal(size=mask.shape[1])
    layer.set_weights([np.where(mask, kernel, 1e6), bias])
    np.testing.assert_allclose(array(layer(x)), np.tanh(x @ (kernel * mask) + bias), atol=1e-5)
    assert array(layer.losses[0]) == pytest.approx(0.01 * np.abs(kernel * mask).sum(), rel=1e-5)


@pytest.mark.parametrize("groups", [2, 16])
def test_training_with_averaged_weights_and_saving_keep_the_mask(groups, tmp_path):
    mask = group_mask(32, 16, groups)
    x = RNG.normal(size=(8, 32)).astype("float32")
    model = keras.Sequential([keras.Input((32,)), MaskedDense(16, mask)])
    before = model.get_weights()[0]
    model.compile(keras.optimizers.Adam(0.1, use_ema=True, global_clipnorm=1), "mse")
    model.fit(x, x[:, 16:], epochs=3, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded.get_weights()[0] != before, mask)
    np.testing.assert_array_equal(array(loaded(x)), array(model(x)))


def test_groups_stay_apart_around_fglstm():
    layers = [
        MaskedDense(9, group_mask(6, 9, 3)),
        FGLSTM(2, 3),
        MaskedDense(3, group_mask(6, 3, 3)),
    ]
    model, x = keras.Sequential(layers), RNG.normal(size=(4, 7, 6)).astype("float32")
    changed = array(model(x)) != array(model(x + np.float32([0, 1, 0, 0, 1, 0])))
    assert changed.any(axis=0).tolist() == [False, True, False]


def test_the_initial_output_keeps_its_variance():
    layer = MaskedDense(400, group_mask(400, 400, 50))
    assert array(layer(RNG.normal(size=(100, 400)))).std() == pytest.approx(1, rel=0.1)


def test_the_constraint_works_in_any_layer():
    mask = group_mask(4, 8, 2)
    constraint = ConnectivityMask.from_config(ConnectivityMask(mask).get_config())
    model = keras.Sequential([keras.layers.Dense(8, kernel_constraint=constraint)])
    model.compile("sgd", "mse")
    model.train_on_batch(np.ones((3, 4)), np.ones((3, 8)))
    np.testing.assert_array_equal(model.get_weights()[0] != 0, mask)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MaskedDense(3, np.ones((2, 4))), r"mask shape \(2, 4\), units=3"),
        (lambda: MaskedDense(3, np.ones((2, 3)))(np.ones((1, 5))), "input width 5"),
        (lambda: MaskedDense(1, [[0.5]]), "only 0 and 1"),
        (lambda: ConnectivityMask(np.ones((1, 3)))(ops.ones((2, 3))), r"kernel shape \(2, 3\)"),
    ],
)
def test_bad_masks_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
