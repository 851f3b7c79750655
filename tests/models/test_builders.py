import functools
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from keras_fglstm import FGLSTM, GRUD, MeanLogit, Schema, models
from keras_fglstm.data import Cohort, simulate
from keras_fglstm.explain import additive_model


@pytest.fixture(scope="module")
def cohort():
    return simulate(stays=64, steps=8, features=4)


def recurrent(model):
    return next(layer for layer in model.layers if isinstance(layer, FGLSTM | GRUD))


@pytest.mark.parametrize(
    ("name", "width", "units", "zoneout", "optimizer", "impute"),
    [
        ("percentile_no_indicator", 126, 73, 0.010866, "adagrad", None),
        ("percentile", 130, 73, 0.010866, "adagrad", None),
        ("median", 8, 114, 0.641711, "adagrad", "median"),
        ("interpolation", 8, 309, 0.251821, "adagrad", "interpolate"),
        ("grud", 12, 187, 0, "adam", "forward"),
        ("fglstm", 8, 84, 0.417465, "adagrad", "interpolate"),
        ("fglstm_deltas", 12, 84, 0.417465, "adagrad", "interpolate"),
        ("fglstm_no_indicator", 4, 84, 0.417465, "adagrad", "interpolate"),
        ("fglstm_no_interpolation", 8, 84, 0.417465, "adagrad", "median"),
        ("fglstm_neither", 4, 84, 0.417465, "adagrad", "median"),
    ],
)
def test_the_paper_models_follow_table_s4(cohort, name, width, units, zoneout, optimizer, impute):
    model = models.paper_model(name, cohort.x)
    layer = recurrent(model)
    assert (layer.input.shape[-1], layer.cell.units, layer.cell.zoneout) == (width, units, zoneout)
    assert type(model.optimizer).__name__.lower() == optimizer
    assert model.optimizer.global_clipnorm == models.paper_settings(name).clipnorm
    assert getattr(model.layers[1], "impute", None) == impute


@pytest.mark.backends
def test_statics_join_at_the_head_and_labels_are_independent(cohort):
    keras.utils.set_random_seed(0)
    model = models.paper_model("fglstm", cohort, cohort.static, outputs=2, units=2, projection=8)
    static = cohort.static.copy()
    static[0] = np.nan
    inputs, y = [cohort.x, static], np.ones((64, 2))
    model.fit(inputs, y, batch_size=64, epochs=30, verbose=0)
    risk = model.predict(inputs, batch_size=64, verbose=0)
    assert risk.mean(axis=0).min() > 0.55  # a softmax could not do that
    other = model.predict([cohort.x, cohort.static + 1], batch_size=64, verbose=0)
    assert np.abs(other - risk).max() > 1e-3


def test_bad_names_and_settings_are_named(cohort):
    with pytest.raises(ValueError, match="name='lstm'"):
        models.paper_model("lstm", cohort.x)
    with pytest.raises(ValueError, match="hidden_dropout=1"):
        models.paper_model("fglstm", cohort.x, hidden_dropout=1)
    with pytest.raises(TypeError, match="unit"):
        models.paper_model("fglstm", cohort.x, unit=1)


def test_the_recommended_model_learns_and_survives_saving(tmp_path):
    train, test = simulate(stays=1280, steps=12, features=4).split(fractions=(0.75, 0.25))
    keras.utils.set_random_seed(0)
    model = models.recommended(train.x, pairs=1)
    model.fit(train.x[:896], train.y[:896], batch_size=64, epochs=15, verbose=0)
    risk = model.predict(test.x, batch_size=512, verbose=0)
    assert roc_auc_score(test.y, risk) > roc_auc_score(test.y, test.metadata["risk"]) - 0.12
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    padded = np.pad(test.x, ((0, 0), (2, 9), (0, 0)), constant_values=np.nan)
    np.testing.assert_allclose(loaded.predict(padded, batch_size=512, verbose=0), risk, atol=1e-5)


@pytest.mark.backends
def test_mean_logit_trains_each_member_on_its_own_loss():
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=(8, 3)).astype("float32"), rng.integers(2, size=(8, 1))
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3), MeanLogit()])
    model.set_weights([np.eye(3), np.zeros(3)])
    model.compile(keras.optimizers.SGD(1.0), keras.losses.BinaryCrossentropy(from_logits=True))
    np.testing.assert_allclose(model.predict(z, verbose=0)[:, 0], z.mean(axis=1), atol=1e-6)
    model.train_on_batch(z, y)
    alone = (1 / (1 + np.exp(-z)) - y).mean(axis=0) / 3
    np.testing.assert_allclose(model.get_weights()[1], -alone, atol=1e-6)


def test_the_example_predicts_a_set_with_no_outcomes(challenge_dir, tmp_path):
    for letter, source, count in (("a", "a", 500), ("c", "b", 20)):  # set C is made of B's records
        (tmp_path / f"set-{letter}").mkdir()
        records = sorted((challenge_dir / f"set-{source}").glob("*.txt"))[:count]
        for record in records:
            shutil.copy(record, tmp_path / f"set-{letter}")
    shutil.copy(challenge_dir / "Outcomes-a.txt", tmp_path)
    script = Path(__file__).parents[2] / "examples" / "physionet2012.py"
    options = ["--train", "a", "--test", "c", "--model", "best", "boosting", "--epochs", "1"]
    command = [sys.executable, script, "--data", tmp_path, "--out", tmp_path / "out", *options]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    found = np.genfromtxt(tmp_path / "out" / "predictions.csv", delimiter=",", names=True)
    assert found["stay"].tolist() == [int(record.stem) for record in records]
    assert 0 < found["risk"].min() < found["risk"].max() < 1


def test_static_true_gives_every_builder_the_cohorts_own():
    rng = np.random.default_rng(0)
    cohort = Cohort(rng.random((9, 3, 1)), ["a"], static=rng.random((9, 1)), static_features=["b"])
    for build in (models.recommended, additive_model, lambda *a: models.paper_model("median", *a)):
        assert Schema.of(build(cohort, True)).static_features == ["b"]
    assert len(additive_model(cohort, False).inputs) == 1
    with pytest.raises(ValueError, match="static=True needs a Cohort"):
        additive_model(cohort.x, True)


@pytest.mark.parametrize("build", [additive_model, functools.partial(models.paper_model, "fglstm")])
def test_a_new_value_of_a_constant_static_counts_as_unknown(cohort, build):
    flag = np.resize(np.float32([1, np.nan]), (len(cohort), 1))
    model = build(cohort.x, flag)
    model.set_weights([w.numpy() + 0.01 * w.trainable for w in model.weights])
    seen, unknown, new = model([cohort.x[[0, 0, 0]], np.float32([[1], [np.nan], [0]])]).numpy()
    assert new == pytest.approx(unknown, abs=1e-7)
    assert new != pytest.approx(seen, abs=1e-7)
