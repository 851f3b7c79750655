import keras
import numpy as np
import pytest
from keras import layers

import keras_fglstm as fg
from keras_fglstm.data import simulate
from keras_fglstm.explain import additive_model, contributions

COHORT = simulate(40, 6, 3, seed=4)
X, STATIC = COHORT.x[:4], COHORT.static[:4]


def sequential(*stack, **grouping):
    first = fg.FeatureGrouping(**grouping)
    first.adapt(COHORT.x)
    return keras.Sequential([keras.Input((None, 3)), first, *stack])


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    model = additive_model(COHORT.x, COHORT.static, outputs=2, units_per_group=2)
    model.layers[-1].bias.assign([0.3, -1.0])
    return model


@pytest.mark.backends
def test_the_terms_add_up_to_the_logit_after_every_step(model):
    found = contributions(model, [X, STATIC])
    assert found.series.shape == (4, 6, 3, 2) and found.static.shape == (4, 3, 2)
    for t in range(6):
        history = np.where(np.arange(6)[:, None] <= t, X, np.nan)
        risk = model.predict_on_batch([history, STATIC])
        np.testing.assert_allclose(found.logit[:, t], np.log(risk / (1 - risk)), atol=1e-5)


def test_a_value_moves_only_its_own_term(model):
    before = contributions(model, [X, STATIC])
    after = contributions(model, [X + np.array([0, 1, 0]), STATIC + np.array([5, 0, 0])])
    assert (before.series != after.series).any(axis=(0, 1, 3)).tolist() == [False, True, False]
    assert (before.static != after.static).any(axis=(0, 2)).tolist() == [True, False, False]


def test_stacked_layers_with_groups_of_features():
    below = fg.FGLSTM(2, [0, 1, 0], zoneout=0.2, return_sequences=True)
    model = sequential(below, fg.FGLSTM(1, 2, return_sequences=True), layers.Dense(1))
    found = contributions(model, X)
    assert found.series.shape == (4, 6, 2) and found.static.shape == (4, 0)
    np.testing.assert_allclose(found.logit, model(X)[..., 0], atol=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: sequential(fg.FGLSTM(1, 3), layers.Dense(2), layers.Dense(1)), "Received: Dense"),
        (lambda: sequential(layers.LSTM(3), layers.Dense(1)), "Received: LSTM"),
        (lambda: sequential(layers.Dense(3), fg.FGLSTM(1, 3), layers.Dense(1)), "Received: Dense"),
        (lambda: sequential(fg.FGLSTM(1, 3), layers.Dense(1), impute="interpolate"), "past"),
        (
            lambda: sequential(
                fg.FGLSTM(2, 3, return_sequences=True), fg.FGLSTM(1, 2), layers.Dense(1)
            ),
            "apart",
        ),
    ],
)
def test_a_model_that_is_not_additive_is_refused(build, message):
    model = build()
    with pytest.raises(ValueError, match=message):
        contributions(model, X)
