import random

import keras
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from keras_fglstm import (
    FGLSTM,
    FeatureGrouping,
    MeanLogit,
    Schema,
    Stream,
    TargetLoss,
    explain,
    models,
)
from keras_fglstm.data import Cohort, simulate
from keras_fglstm.export import export
from keras_fglstm.loop.backend import backend
from keras_fglstm.models.feeding import AllEpochs

TRAIN, VALIDATION, TEST = simulate(1600, steps=8, features=4).split(fractions=(0.6, 0.1, 0.3))
SMALL = TRAIN[:96]
BEST = roc_auc_score(TEST.y, TEST.metadata["risk"])


def trained(cohort=SMALL, *arguments, **options):
    return models.train(cohort, *arguments, **{"epochs": 2, "verbose": False} | options)


@pytest.fixture(scope="module")
def model():
    return models.train(TRAIN, VALIDATION, verbose=False)


@pytest.mark.backends
def test_one_call_gives_a_plain_model_with_calibrated_risks(model):
    risk = models.predict(model, TEST)
    assert type(model).__module__.startswith("keras.")
    assert risk.shape == (len(TEST), 1)
    assert roc_auc_score(TEST.y, risk) > BEST - 0.12
    assert risk.mean() == pytest.approx(TEST.y.mean(), abs=0.04)
    assert models.predict(model, TEST[:0]).shape == (0, 1)


def test_the_model_with_its_trees_streams_exports_and_is_explained(model, tmp_path):
    assert "Curves" in [type(layer).__name__ for layer in model.layers]
    model.save(tmp_path / "model.keras")
    loaded, stays = keras.saving.load_model(tmp_path / "model.keras"), TEST[:8]
    np.testing.assert_allclose(
        Stream(loaded).update(stays), models.predict(model, stays), atol=1e-5
    )
    found = explain.attribute(loaded, stays, midpoint=True)
    assert abs(found.error).max() < 0.01 < abs(found.prediction - found.baseline).mean()
    for name in ("model.onnx", "model.tflite"):
        assert export(loaded, tmp_path / name, stays) < 1e-4


def test_unknown_labels_and_weights_of_zero_leave_their_stays_out():
    y, weights = SMALL.y.copy(), np.full(96, 1e-4)
    y[64:80], weights[80:] = np.nan, 0
    state = random.getstate()
    found = trained(SMALL.relabel(y), sample_weight=weights)
    assert random.getstate() == state
    np.testing.assert_allclose(*(models.predict(m, TEST) for m in (found, trained(SMALL[:64]))))


def test_class_weights_move_the_risks():
    risk = models.predict(trained(TRAIN, class_weight="balanced", epochs=5), TEST)[:, 0]
    assert (risk[TEST.y == 1].mean() + risk[TEST.y == 0].mean()) / 2 == pytest.approx(0.5, abs=0.07)


def test_several_labels_of_which_some_are_unknown():
    def labels(cohort):
        return np.column_stack([cohort.y, cohort.static[:, 0] > 64])

    y = labels(TRAIN)
    y[np.random.default_rng(0).random(y.shape) < 0.4] = np.nan
    risk = models.predict(trained(TRAIN.relabel(y), epochs=15), TEST)
    assert (roc_auc_score(labels(TEST), risk, average=None) > [BEST - 0.15, 0.95]).all()
    np.testing.assert_allclose(risk.mean(axis=0), labels(TEST).mean(axis=0), atol=0.06)


@pytest.mark.parametrize("target", ["multiclass", "regression"])
def test_the_other_targets_learn_and_survive_saving(target, tmp_path):
    def labels(cohort):
        age = cohort.static[:, 0]
        return np.digitize(age, [58, 70]) if target == "multiclass" else 1000 + 50 * age

    y = labels(TRAIN).astype(float)
    y[0] = 1e9 if target == "regression" else np.nan
    trained(TRAIN.relabel(y), target=target, epochs=15).save(tmp_path / "model.keras")
    found = models.predict(tmp_path / "model.keras", TEST)
    if target == "multiclass":
        assert (found.argmax(axis=1) == labels(TEST)).mean() > 0.8
    else:
        assert np.std(found[:, 0] - labels(TEST)) < 0.25 * labels(TEST).std()
    with pytest.raises(ValueError, match="target that the model was made for"):
        trained(model=tmp_path / "model.keras")


def test_validation_keeps_the_best_epoch():
    opposite = VALIDATION.relabel(1 - VALIDATION.y)
    stopped = trained(TRAIN[:190], opposite, epochs=30)  # too few for trees, which come later
    history = stopped.history.history["val_loss"]
    assert len(history) == np.argmin(history) + 6 < 30
    loss = TargetLoss()(opposite.y, models.predict(stopped, opposite))
    assert float(loss) == pytest.approx(min(history), rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cohort": SMALL.relabel(SMALL.y + 1)}, "0 and 1.*Received: 2"),
        ({"cohort": SMALL.relabel(SMALL.y / 2), "target": "multiclass"}, "class numbers"),
        ({"cohort": SMALL.relabel(SMALL.y + np.inf), "target": "regression"}, "finite"),
        ({"cohort": SMALL.relabel(SMALL.y * 0)}, "labels differ"),
        ({"cohort": SMALL.relabel(SMALL.y * np.nan)}, "needs stays with labels"),
        ({"cohort": SMALL.x}, "must be a Cohort"),
        ({"target": "ranking"}, "target='ranking'"),
        ({"validation": SMALL[50:]}, "different patients"),
        ({"sample_weight": np.ones(3)}, "each of the 96"),
        ({"sample_weight": -np.ones(96)}, "at least 0"),
        ({"class_weight": {2: 1.0}}, "class_weight="),
        ({"absent": ["level"]}, "needs model="),
        ({"model": keras.Sequential([keras.Input((None, 4)), keras.layers.Identity()])}, "must"),
    ],
)
def test_what_does_not_fit_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        trained(**options)


def second_hospital():
    """It lacks a variable, has the others in another order, and its outcome is the opposite."""
    cohort = simulate(900, steps=8, features=4, seed=3)
    cohort = cohort.with_columns(cohort.x[..., [3, 1, 0]], ["noise_3", "level", "trend"])
    return cohort.relabel(1 - cohort.y, ["survived"]).split(fractions=(0.7, 0.3))


def test_train_fine_tunes_a_copy_where_a_variable_is_absent(model):
    local, test = second_hospital()
    before = model.get_weights()
    with pytest.raises(ValueError, match=r"absent=\['ordered'\]"):
        trained(local, model=model)
    tuned = trained(local, model=model, absent=["ordered"], epochs=30, learning_rate=2e-3)
    np.testing.assert_equal(model.get_weights(), before)
    assert roc_auc_score(test.y, models.predict(tuned, test, absent=["ordered"])) > 0.7
    assert (Schema.of(tuned).features, Schema.of(tuned).label_names) == (
        TRAIN.features,
        ["survived"],
    )


def test_an_accepted_shift_is_the_fine_tuned_models_range(model):
    shifted = SMALL.with_columns(SMALL.x * np.float32([1, 18, 1, 1]), SMALL.features)
    tuned = trained(shifted, model=model, accept_shift=["level"])
    assert np.isfinite(models.predict(tuned, shifted)).all()
    assert float(tuned.optimizer.learning_rate) == pytest.approx(5e-4)


def test_fit_goes_on_at_a_rate_that_a_callback_can_lower(model, tmp_path):
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert float(loaded.optimizer.learning_rate) == pytest.approx(2e-3)
    plateau = keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=1, min_delta=10)
    history = loaded.fit([SMALL.x, SMALL.static], 1 - SMALL.y, 96, 3, 0, [plateau]).history
    assert history["loss"][-1] < history["loss"][0]
    assert float(loaded.optimizer.learning_rate) == pytest.approx(5e-4)


def test_train_takes_a_model_of_ones_own():
    grouping = FeatureGrouping()
    grouping.adapt(TRAIN)
    own = keras.Sequential([grouping, FGLSTM(4, 4), keras.layers.Dense(1, "sigmoid")])
    risk = models.predict(trained(TRAIN, model=own, epochs=15, learning_rate=0.02), TEST)
    assert roc_auc_score(TEST.y, risk) > BEST - 0.15


def test_fit_does_as_well_with_weights_that_sum_to_one():
    keras.utils.set_random_seed(0)
    model = models.recommended(TRAIN, pairs=1)
    weights = np.full(len(TRAIN), 1 / len(TRAIN))
    model.fit(TRAIN.x, TRAIN.y, batch_size=64, epochs=15, sample_weight=weights, verbose=0)
    assert roc_auc_score(TEST.y, models.predict(model, TEST)) > BEST - 0.12


def test_cohorts_without_ids_or_names_work():
    a, b = (Cohort(part.x, y=part.y) for part in (SMALL, VALIDATION))
    assert models.predict(trained(a, b), TEST.x).shape == (len(TEST), 1)


@pytest.mark.backends
@pytest.mark.parametrize("target", ["binary", "multiclass"])
def test_members_train_on_their_own_weighted_and_masked_losses(target):
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=(8, 5, 3, 2)).astype("float32"), np.eye(2)[rng.integers(2, size=(8, 5))]
    z[:, 3:], weights = 0, rng.random((8, 5))
    stack = [keras.layers.Masking(), keras.layers.Dense(6), MeanLogit(2, target)]
    model = keras.Sequential([keras.Input((5, 6)), *stack])
    model.set_weights([np.eye(6), np.zeros(6)])
    losses = keras.losses.BinaryCrossentropy, keras.losses.CategoricalCrossentropy
    model.compile(keras.optimizers.SGD(1.0), losses[target != "binary"](from_logits=True))
    model.train_on_batch(z.reshape(8, 5, 6), y, weights)
    if target == "binary":
        slopes = (1 / (1 + np.exp(-z)) - y[:, :, None]) / 2
    else:
        slopes = np.exp(z) / np.exp(z).sum(axis=-1, keepdims=True) - y[:, :, None]
    alone = (weights[..., None, None] * slopes)[:, :3].mean(axis=(0, 1)) / 3
    np.testing.assert_allclose(model.get_weights()[1], -alone.ravel(), atol=1e-6)


@pytest.mark.backends
def test_the_loss_is_the_weighted_mean_over_known_labels():
    y, risk = np.float32([[1, np.nan], [0, 1]]), np.float32([[0.8, 0.3], [0.4, 0.9]])
    wanted = -(3 * np.log(0.8) + np.log(0.6) + np.log(0.9)) / 5
    assert float(TargetLoss()(y, risk, np.float32([3e-4, 1e-4]))) == pytest.approx(wanted, rel=1e-5)
    with pytest.raises(ValueError, match="2 label"):
        TargetLoss()(y[:, 0], risk)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="only it has the thread")
def test_tensorflow_gets_the_batches_in_order_and_starts_no_tuning_thread():
    cohort = Cohort([np.ones((n, 2)) for n in range(2, 26)], y=np.arange(24) % 2)
    model = keras.Sequential([keras.Input((None, 2)), keras.layers.GlobalMaxPooling1D()])
    batches = AllEpochs(model, cohort, np.ones(24), epochs=2, batch_size=16, seed=0)
    dataset = backend.for_fit(batches)
    assert dataset.options().autotune.enabled is False
    np.testing.assert_equal(list(dataset.as_numpy_iterator()), [batches[i] for i in range(4)])
