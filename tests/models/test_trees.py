"""The boosted trees of `models.train`, their table, and the related outcomes that they learn."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, softmax

from keras_fglstm import Schema, Trends, models
from keras_fglstm.data import Cohort, Table, load_events, simulate
from keras_fglstm.models import distilling
from keras_fglstm.models.boosting import Boosting
from keras_fglstm.models.continuing import was_trained
from keras_fglstm.models.targets import Target
from keras_fglstm.models.trees import Rows, by_output, fit_trees


def folds_of(y):
    return np.arange(len(y))[:, None] // [1, 4, 16] % 4


def fitted(table, labels, target=None, related=None, weights=1.0):
    target = target or Target()
    y, known = by_output(target, np.float32(labels).reshape(len(table), -1))
    related = np.zeros((len(y), 0)) if related is None else related
    weights = known * np.reshape(weights, (-1, 1))
    return fit_trees(Rows(table, y, weights, related, folds_of(y)), target, 0).logits


@pytest.mark.parametrize("shift", [-4, 0, 4], ids=["rare", "even", "common"])
def test_risks_are_the_weighted_shares_whatever_the_prevalence(shift):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(16_000, 1)).astype("float32")
    y = np.where(rng.random(len(x)) < 0.1, np.nan, rng.random(len(x)) < expit(shift + x[:, 0]))
    weights = np.where(y == 1, 2, 1)
    shares = [np.average(y[rows], None, weights[rows]) for rows in (x.T == [[0], [1]]) & (y == y)]
    assert_allclose(
        fitted(x, y, weights=weights)(np.float32([[0], [1]]))[:, 0], logit(shares), 0, 0.1
    )


def test_classes_hazards_and_amounts_are_on_a_members_scale():
    rng = np.random.default_rng(0)
    x, both = rng.integers(2, size=(8000, 1)).astype("float32"), np.float32([[0], [1]])
    shares = np.array([[0.7, 0.2, 0.1], [0.2, 0.3, 0.5]])
    classes = (rng.random((len(x), 1)) > shares.cumsum(1)[x[:, 0].astype(int)]).sum(1)
    assert_allclose(softmax(fitted(x, classes, Target("multiclass", 3))(both), 1), shares, 0, 0.03)
    amounts = fitted(x, 50 + 20 * x, Target("regression", 1, (50.0,), (10.0,)))
    assert_allclose(amounts(both)[:, 0], [0, 2], atol=0.05)
    times = np.column_stack([rng.exponential(np.where(x[:, 0], 5, 20)), np.ones(len(x))])
    hazards = expit(fitted(x, times, Target("survival", 2, horizons=(3.0, 6.0)))(both))
    assert_allclose(hazards, 1 - np.exp(-3 / np.array([[20, 20], [5, 5]])), atol=0.03)


def test_a_related_outcome_helps_in_either_direction_and_noise_does_little_harm():
    def errors(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(6000, 12)).astype("float32")
        truth = x[:, :4].sum(axis=1) - 3
        illness = (truth + rng.logistic(size=len(x)))[:1000, None]
        days = np.where(illness > -4, 20 - illness, np.nan)  # fewer if worse, and none for the well
        for related in (None, illness, days, rng.normal(size=(1000, 1))):
            risk = expit(fitted(x[:1000], illness > 0, related=related)(x[1000:])[:, 0])
            yield np.mean((risk - expit(truth[1000:])) ** 2)

    alone, rising, falling, noise = np.mean([[*errors(seed)] for seed in range(6)], axis=0)
    assert max(rising, falling) < 0.95 * alone
    assert noise < 1.15 * alone


def test_the_imitation_follows_the_trees_and_ignores_the_columns_that_they_do():
    rng = np.random.default_rng(0)
    x = np.float32(np.column_stack([rng.normal(size=(1600, 30)), np.zeros(1600)]))
    y = np.float32((x[:600, :1] > 0) & (abs(x[:600, 1:2]) < 1))
    rows = Rows(x[:600], y, np.ones_like(y), np.zeros((600, 0)), folds_of(y))
    trees = fit_trees(rows, Target(), seed=0)
    assert trees.gains[:2].sum() > 0.7
    lessons = distilling._lessons(x[:600], np.arange(31), rng)
    student = keras.Sequential(
        distilling._taught(lessons, np.float32(trees.logits(lessons)), trees.gains, False, rng)
    )
    logits = student.predict(x[600:], verbose=0)
    assert np.corrcoef(logits.T, trees.logits(x[600:]).T)[0, 1] > 0.95
    assert not student.layers[1].scale[-1]


def test_the_trees_see_the_amounts_of_a_feature_that_was_not_measured_as_missing():
    x = np.float32(np.random.default_rng(0).normal(size=(40, 5, 3)))
    x[:10, :, 1], x[10:20, 1:, 2] = np.nan, np.nan
    networks = models.recommended(cohort := Cohort(x, y=np.arange(40) % 2), pairs=1, units=1)
    table = keras.Model(networks.input, distilling._table(networks, cohort)[0])(x).numpy()
    wanted = np.zeros((40, 11, 3), bool)
    wanted[:10, :, 1], wanted[:, 7:9] = True, False  # its two counts are known
    assert_array_equal(np.isnan(distilling._with_gaps(table, 3)), wanted.reshape(40, -1))


@pytest.mark.parametrize(("causes", "fewest", "most"), [(2, 2, 16), (100, 49, 100)])
def test_at_each_step_weak_columns_go_and_useful_ones_stay(causes, fewest, most):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 100)).astype("float32")
    y = x[:, :causes].sum(axis=1, keepdims=True) / causes**0.5 + 0.3 * rng.normal(size=(4000, 1))
    rows = Rows(x, y, np.ones_like(y), np.zeros((4000, 0)), folds_of(y))
    trees = fit_trees(rows, Target("regression", per_step=True), seed=0)
    assert fewest <= np.count_nonzero(trees.gains) <= most
    assert trees.gains[:causes].sum() > 0.9
    assert np.corrcoef(trees.logits(x).T, y.T)[0, 1] > 0.8


@pytest.mark.parametrize(
    ("gains", "pruned"),
    [([0.5], False), ([3.5], True), ([1.6, 4.9, 1.0], True), ([2.5, 0.5, 2.5], False)],
)
def test_more_divisions_of_the_patients_decide_a_close_call(gains, pruned, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(800, 20)).astype("float32")
    y, real, asked = x.sum(axis=1, keepdims=True), Boosting.cross_validate, []

    def scripted(boosting, folds, seed, columns=None):
        asked.append(division := folds_of(y).T.tolist().index(folds.tolist()))
        loss = 100 - gains[division] if columns else 100
        return real(boosting, folds, seed, columns)._replace(loss=loss)

    monkeypatch.setattr(Boosting, "cross_validate", scripted)
    rows = Rows(x, y, np.ones_like(y), np.zeros((800, 0)), folds_of(y))
    trees = fit_trees(rows, Target("regression", per_step=True), seed=0)
    assert np.count_nonzero(trees.gains) == (16 if pruned else 20)
    assert asked == np.repeat(range(len(gains)), 2).tolist()


@pytest.mark.parametrize(
    ("networks", "stays", "per_step", "thorough", "share"),
    [
        (4, 50_000, False, False, 3 / 5),
        (1, 9_999, True, False, 2 / 3),
        (1, 10_000, True, False, 1 / 2),
        (1, 10_000, True, True, 3 / 4),
    ],
)
def test_the_trees_share_is_as_documented(networks, stays, per_step, thorough, share):
    votes = distilling._votes(networks, stays, per_step, thorough)
    assert votes / (votes + networks) == share


def test_the_trees_share_the_networks_trends_or_add_them_to_an_older_file():
    cohort = simulate(260, steps=7, features=3, per_step=True)
    saved = keras.saving.load_model(Path(__file__).parents[1] / "fixtures/networks-v1/model.keras")
    fresh, tables = models.recommended(cohort, static=True), []
    for networks in (saved, fresh):
        table = keras.Model(networks.input, distilling._table(networks, cohort)[0])
        tables.append(table([cohort.x[:8], cohort.static[:8]]))
        both = {*table.layers, *networks.layers}
        assert sum(isinstance(layer, Trends) for layer in both) == 1
    assert_allclose(*tables, atol=1e-6)


def test_amounts_are_scaled_by_column_whatever_the_format_of_images():
    keras.config.set_image_data_format("channels_first")
    try:
        amounts = Target("regression", 2, (50.0, 0.0), (10.0, 1e-9)).last_layer()(np.ones((2, 2)))
    finally:
        keras.config.set_image_data_format("channels_last")
    assert_allclose(amounts, [[60, 1e-9]] * 2, rtol=1e-6)


def test_a_label_that_few_stays_have_gets_its_mean():
    x = np.random.default_rng(0).normal(size=(400, 2)).astype("float32")
    y = np.column_stack([np.zeros(400), np.where(np.arange(400) < 3, [1, 0] * 200, np.nan)])
    assert_allclose(expit(fitted(x, y, Target(outputs=2))(x[:1])), [[0.5 / 401, 2.5 / 4]])


def test_a_sampled_table_keeps_rows_together_and_weights_fair(monkeypatch):
    monkeypatch.setattr(distilling, "MOST_CELLS", 3000)
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 40, 600)
    x = [1000.0 * stay + np.arange(n)[:, None] for stay, n in enumerate(lengths)]
    y = [np.where(rows % 7 == 6, np.nan, rows % 37 == 1) for rows in x]
    related = {"by step": 1000.0 * np.arange(600)[:, None] + np.arange(40), "stay": range(600)}
    cohort = Cohort(x, y=y, related=related, patient_ids=np.arange(600) // 3)
    series, known = keras.Input((None, 1)), ~np.isnan(cohort.label_rows[:, 0])
    itself = keras.Model(series, keras.layers.Identity()(series))
    rows = distilling._sample(itself, cohort, known * 1.0, Target(per_step=True), rng)
    place = rows.table[:, 0]
    assert 2000 < len(place) < 3200
    assert_array_equal(rows.related.T, [place, place // 1000])
    assert_array_equal(rows.y[:, 0], place % 37 == 1)
    assert rows.y.sum() == np.nansum(cohort.label_rows)
    assert rows.weights.sum() == pytest.approx(known.sum(), rel=0.06)
    assert len({*zip(place // 3000, *rows.folds.T, strict=True)}) == len({*place // 3000})
    assert len({*map(tuple, rows.folds)}) > 4**2  # the three divisions differ


def test_related_outcomes_change_training_and_are_no_input(tmp_path):
    train, test = simulate(500, steps=4, features=3).split(fractions=(0.6, 0.4))
    options = {"model": models.recommended(train, pairs=1, units=1), "epochs": 1, "verbose": False}
    alone = models.predict(models.train(train, **options), test)
    train.related["true risk"] = train.metadata["risk"]
    model = models.train(train, **options)
    risk = models.predict(model, test)
    assert abs(risk - alone).max() > 1e-3
    assert "true risk" not in Schema.of(model).to_json()
    test.related["true risk"] = test.y
    assert_array_equal(models.predict(model, test), risk)
    model.save(tmp_path / "model.keras")
    assert was_trained(keras.saving.load_model(tmp_path / "model.keras").optimizer)


def test_related_outcomes_follow_their_stays_and_are_saved(tmp_path):
    cohort = Cohort(np.ones((3, 2, 1)), related={"days": [4, np.nan, 9]})
    cohort[[2, 1]].save(tmp_path / "cohort.npz")
    assert_array_equal(Cohort.load(tmp_path / "cohort.npz").related["days"], [9, np.nan])
    assert "days" in cohort.report()


@pytest.mark.parametrize(
    ("related", "message"),
    [
        ({"days": np.ones(3)}, "each of the 40"),
        ({"days": ["3"] * 40}, "dtype"),
        ({"days": np.full(40, np.inf)}, "finite"),
        ({"AGE": np.ones(40)}, "never an input"),
        ({"days": np.ones((40, 4))}, "one for each step"),
    ],
)
def test_a_related_outcome_that_does_not_fit_is_refused(related, message):
    cohort = simulate(40, steps=4, features=3)
    cohort.related |= related
    with pytest.raises(ValueError, match=message):
        models.train(cohort)


def tables(stays=40):
    rng, ids = np.random.default_rng(0), np.arange(100, 100 + stays)
    events = pd.DataFrame({"id": ids, "hours": 1, "hr": rng.normal(80, 9, stays)})
    outcomes = pd.DataFrame({"id": ids, "died": ids % 2, "Days": rng.gamma(2, 4, stays).round(1)})
    outcomes.loc[3, "Days"], outcomes.loc[5, "died"] = np.nan, np.nan
    return events, outcomes


@pytest.mark.parametrize("place", ["labels", "static", "events", "everywhere"])
def test_the_loader_reads_a_related_outcome_from_any_table_and_never_as_an_input(place):
    events, outcomes = tables()
    static = pd.DataFrame({"id": outcomes["id"], "age": np.arange(40) % 7 + 60.5})
    given = {"labels": outcomes[["id", "died"]], "static": static, "events": events}
    for name in given if place == "everywhere" else [place]:
        given[name] = given[name].assign(Days=outcomes["Days"])
    cohort = load_events(given.pop("events"), **given, related="days")
    assert_allclose(cohort.related["days"], outcomes["Days"].drop(5), 1e-6)
    assert (cohort.features, cohort.static_features, cohort.label_names) == (
        ["hr"],
        ["age"],
        ["died"],
    )


def test_the_loader_refuses_a_related_outcome_that_is_unclear_or_also_an_input():
    events, outcomes = tables()
    options = {"source": events, "labels": outcomes, "label": "died", "related": ["Days"]}
    copy = pd.DataFrame({"id": outcomes["id"], "length": 24 * outcomes["Days"]})
    merged = events.assign(Days=outcomes["Days"])
    for changes, message in [
        ({"related": ["weeks"]}, "related must name a column"),
        ({"related": ["died"]}, "no other role"),
        ({"features": ["hr", "days"]}, "no other role"),
        ({"static": Table(copy)}, "never an input.*'length'"),
        ({"static": Table(copy), "labels": None, "label": (), "source": merged}, "never an input"),
        ({"labels": outcomes.assign(Days="2020-01-05")}, "as a number"),
    ]:
        with pytest.raises(ValueError, match=message):
            load_events(**options | changes)
