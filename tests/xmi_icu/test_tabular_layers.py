import itertools

import numpy as np
import pytest
from keras import ops
from scipy.optimize import brentq
from tabular_layers import ObliviousTrees, entmax15, entmoid15, tabnet_encoder

Z = np.random.default_rng(0).normal(0, 2, (20, 7)).astype("float32")
Z[0], Z[1, 0] = 1, 50  # A tie, and a single winner.


@pytest.mark.parametrize("function, power", [(ops.sparsemax, 1), (entmax15, 2)])
def test_sparse_distributions_match_their_definition(function, power):
    def definition(z):
        tau = brentq(lambda t: (np.maximum(z - t, 0) ** power).sum() - 1, -100, 100)
        return np.maximum(z - tau, 0) ** power

    expected = [definition(z / power) for z in Z.astype(float)]
    np.testing.assert_allclose(function(ops.convert_to_tensor(Z)), expected, atol=1e-5)


def test_entmoid_is_entmax_of_two():
    pairs = ops.convert_to_tensor(np.stack([Z, 0 * Z], -1))
    np.testing.assert_allclose(entmoid15(Z), entmax15(pairs)[..., 0], atol=1e-5)


def test_sharp_trees_return_the_leaf_of_their_answers():
    layer = ObliviousTrees(trees=1, depth=3)
    layer.build((None, 3))
    layer.set_weights(
        [50 * np.eye(3)[None], np.zeros((1, 3)), np.zeros((1, 3)), np.arange(8)[None]]
    )
    answers = np.array(list(itertools.product([-5.0, 5.0], repeat=3)), "float32")
    np.testing.assert_allclose(layer(answers)[:, 0], np.arange(8), atol=1e-5)


def test_tabnet_gives_a_decision_a_step_and_a_sparsity_loss():
    encoder = tabnet_encoder(7, units=4, steps=3, relaxation=1.3, sparsity=1.0)
    decisions = encoder([Z, np.ones_like(Z)])
    assert [tuple(d.shape) for d in decisions] == [(20, 4)] * 3
    assert 0 < float(sum(encoder.losses)) <= np.log(7)  # The entropy of a mask over 7 features.
