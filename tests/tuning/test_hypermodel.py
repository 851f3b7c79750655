import keras_tuner
import numpy as np
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from keras_fglstm import FGLSTM, FeatureGrouping, models
from keras_fglstm.data import Cohort, label_event, label_time_to_event, simulate
from keras_fglstm.models import ensemble
from keras_fglstm.tuning import HyperModel, search, spaces


def ranges(name, space):
    hp = spaces.hyperparameters(name, space, {})
    return {setting.name: (setting.min_value, setting.max_value) for setting in hp.space}


def test_the_papers_space_is_table_s3():
    percentile = ranges("percentile", "paper")
    rates = {name: percentile.pop(name) for name in list(percentile) if name.endswith("out")}
    assert list(rates.values()) == [(0, 0.99)] * 7
    assert percentile == {
        "clipnorm": (0.1, 50),
        "learning_rate": (0.0001, 0.5),
        "embedding_size": (25, 200),
        "buckets": (5, 20),
        "units": (16, 3000),
        "projection": (0, 1000),
    }
    assert ranges("fglstm", "paper")["units"] == (1, 30)
    assert "zoneout" not in ranges("grud", "paper")


@pytest.mark.parametrize("name", [*models.PAPER_MODELS, *models.ABLATIONS])
def test_every_model_is_built_with_the_trials_values(name, cohort):
    narrow, paper = ranges(name, "narrow"), ranges(name, "paper")
    assert all(paper[key][0] <= low < high <= paper[key][1] for key, (low, high) in narrow.items())
    hp = keras_tuner.HyperParameters()
    hp.Fixed("learning_rate", 0.25)
    hp.Fixed("projection", 7)
    model = HyperModel(name, cohort, space="paper").build(hp)
    assert set(hp.values) == set(paper)
    assert float(model.optimizer.learning_rate) == 0.25
    assert model.get_layer("risk").kernel.shape == (7, 1)


def test_the_recommended_model_has_a_space_around_its_defaults(cohort):
    hypermodel, defaults = HyperModel("recommended", cohort), ensemble.defaults(False)
    assert all(
        low < defaults[k] < high for k, (low, high) in ranges("recommended", "narrow").items()
    )
    model = hypermodel.build(hypermodel.values({"units": 5}))
    assert {x.cell.units_per_group for x in model.layers if isinstance(x, FGLSTM)} == {5}


@pytest.mark.backends
def test_another_tuner_selects_on_exact_auroc_and_survives_divergence(cohort, tmp_path):
    settings = {"learning_rate": [0.1, np.inf], "units": 2, "projection": 4, "zoneout": 0}
    settings |= {"input_dropout": 0, "hidden_dropout": 0}
    hypermodel = HyperModel("fglstm", cohort, settings=settings, epochs=3, batch_size=32)
    tuner = keras_tuner.GridSearch(
        hypermodel, HyperModel.OBJECTIVE, directory=tmp_path, max_consecutive_failed_trials=1
    )
    tuner.search()
    best, diverged = tuner.oracle.get_best_trials(2)
    assert (diverged.hyperparameters["learning_rate"], diverged.score) == (np.inf, 0)
    validation = hypermodel.splits[0][1]
    risk = tuner.get_best_models()[0].predict(validation.x, verbose=0)
    assert roc_auc_score(validation.y, risk) == pytest.approx(best.score)


def test_folds_are_stratified_by_patient_and_adapted_apart(cohort, monkeypatch):
    hypermodel = HyperModel("fglstm", cohort, folds=3)
    held_out = np.concatenate([validation.stay_ids for _, validation in hypermodel.splits])
    assert sorted(held_out) == sorted(cohort.stay_ids)
    scores = iter([(0.6, 2), (0.7, 3), (0.95, 7)])

    def train(model, part, best, **_):
        (grouping,) = (layer for layer in model.layers if isinstance(layer, FeatureGrouping))
        np.testing.assert_allclose(grouping.median, np.nanmedian(part.x, (0, 1)), rtol=1e-6)
        (best.score, best.epochs), best.weights = next(scores), []

    for part, validation in hypermodel.splits:
        assert not set(part.patient_ids) & set(validation.patient_ids)
        assert validation.y.mean() == pytest.approx(cohort.y.mean(), abs=0.04)
    monkeypatch.setattr(hypermodel, "_train", train)
    hp = keras_tuner.HyperParameters()
    assert hypermodel.fit(hp, hypermodel.build(hp)) == pytest.approx(
        {"val_auroc": 0.75, "epochs": 4}
    )


def test_several_labels_are_averaged_and_training_stops_early(cohort):
    labels = np.stack([cohort.y, cohort.static[:, 0] > 64, np.zeros(len(cohort))], axis=1)
    hypermodel = HyperModel(
        "grud", cohort.relabel(labels), static=True, settings={"units": 2}, patience=1, epochs=500
    )
    model = hypermodel.build(hp := keras_tuner.HyperParameters())
    score = hypermodel.fit(hp, model)
    assert len(model.history.epoch) == score["epochs"] + 1
    validation = hypermodel.splits[0][1]
    risk = model.predict([validation.x, validation.static], verbose=0)
    each = [roc_auc_score(validation.y[:, i], risk[:, i]) for i in (0, 1)]
    assert score["val_auroc"] == pytest.approx(np.mean(each))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: {"name": "lstm"}, "must be one of"),
        (lambda c: {"space": "wide"}, "'narrow' or 'paper'"),
        (lambda c: {"name": "recommended", "space": "paper"}, "no ranges"),
        (lambda c: {"train": label_event(c, np.where(c.y, 40, np.nan), 6)}, "once for each stay"),
        (lambda c: {"settings": {"unit": 3}}, r"Received: \['unit'\]"),
        (lambda c: {"settings": {"units": (8, 4)}}, r"units=\(8, 4\)"),
        (lambda c: {"settings": {"units": (4, 8, 16)}}, "a list of choices"),
        (lambda c: {"settings": {"units": 2.5}}, "integers"),
        (lambda c: {"settings": {"learning_rate": (0, 1, "log")}}, "low above 0"),
        (lambda c: {"settings": {"zoneout": (0, 1)}}, "below 1"),
        (lambda c: {"train": c.x}, "must be a Cohort"),
        (lambda c: {"train": Cohort(c.x)}, "needs stays with labels"),
        (lambda c: {"train": c.relabel(c.y + 1)}, "must be 0 and 1"),
        (lambda c: {"train": c.relabel(c.y * 0)}, "Both classes"),
        (lambda c: {"train": Cohort(c.x, y=c.y), "static": True}, "static variables"),
        (lambda c: {"validation": c[:50]}, "different patients"),
        (lambda c: {"validation": Cohort(c.x, y=c.y)}, "same features"),
        (lambda c: {"validation": c, "folds": 3}, "not both"),
        (lambda c: {"folds": 1}, "two folds"),
    ],
)
def test_bad_input_is_named(cohort, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        HyperModel(**{"name": "fglstm", "train": cohort} | change(cohort))


def test_labels_at_each_step_are_tuned_by_patient_on_their_known_steps():
    cohort = simulate(150, steps=12, features=2, per_step=True)
    result = search("recommended", cohort, trials=1, epochs=2, isolate=False, verbose=False)
    train, validation = result.hypermodel.splits[0]
    assert not set(train.patient_ids) & set(validation.patient_ids)
    risk, known = models.predict(result.best_model(), validation), ~np.isnan(validation.y)
    assert result.best.auroc == pytest.approx(roc_auc_score(validation.y[known], risk[known]))


def test_regression_is_tuned_on_r_squared_and_its_search_is_not_resumed_as_another(
    cohort, tmp_path
):
    options = {"trials": 1, "epochs": 2, "isolate": False, "verbose": False, "directory": tmp_path}
    options["settings"] = {"units": 2, "projection": 0}
    result = search("fglstm", cohort, target="regression", **options)
    validation = result.hypermodel.splits[0][1]
    wanted = r2_score(validation.y, models.predict(result.best_model(), validation))
    assert (result.best.auroc, result.best.score) == (None, pytest.approx(wanted, abs=1e-5))
    assert search("fglstm", cohort, target="regression", **options).trials == result.trials
    with pytest.raises(ValueError, match="other target"):
        search("fglstm", cohort, **options)


@pytest.mark.parametrize("target", ["multiclass", "survival"])
def test_classes_and_horizons_are_scored_by_their_mean_auroc(cohort, target):
    classes = cohort.y + (cohort.static[:, 0] > 64)
    labelled, options = cohort.relabel(classes), {}
    if target == "survival":
        labelled = label_time_to_event(cohort, cohort.horizon_hours + 1 + classes, np.nan)
        options = {"horizons": [1.5, 2.5]}
    settings = {"units": 2, "projection": 0}
    hypermodel = HyperModel(
        "fglstm", labelled, target=target, settings=settings, epochs=1, **options
    )
    model = hypermodel.build(hp := keras_tuner.HyperParameters())
    found, validation = hypermodel.fit(hp, model)["val_auroc"], hypermodel.splits[0][1]
    y, risk = validation.label_rows[:, :1], models.predict(model, validation)
    assert found == pytest.approx(
        roc_auc_score(y < [1.5, 2.5] if options else y == [0, 1, 2], risk)
    )
