from dataclasses import replace

import experiment
import numpy as np
import pytest
from catalog import MODELS, XMI, Budget, Model
from nomogram import Nomogram
from protocol import NotRunError, Task, assign, class_weights, cutoffs, prepare, restrict
from scipy.special import expit, logit
from search import search
from sklearn.metrics import roc_auc_score

from keras_fglstm.data import Cohort, simulate

STATISTICS = ["mean", "sd", "min", "max", "first", "last"]
TASKS = [Task(p, hours) for p in ("retrospective", "forward") for hours in (6, 12, 18, 24)]


def discharged(stays=300, steps=48):
    cohort = simulate(stays, steps, features=4)
    cohort.metadata["discharge_hours"] = np.random.default_rng(0).uniform(1, 70, stays)
    return cohort


def assert_same_inputs(first, second):
    for name in ("rows", "table", "series"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


@pytest.mark.parametrize("task", TASKS, ids=str)
@pytest.mark.parametrize(
    "steps", [48, 10]
)  # Windows that divide the horizons, and ones that don't.
def test_nothing_after_the_cutoff_is_a_feature(task, steps):
    cohort = discharged(steps=steps)
    before = prepare(cohort, task, STATISTICS)
    leaves = cohort.metadata["discharge_hours"]
    cutoff = leaves - task.hours if task.protocol == "retrospective" else np.full(300, task.hours)
    window_ends = np.arange(1, steps + 1) * 48 / steps
    late = window_ends > cutoff[:, None] + 1e-9
    cohort.x[late] = 1e6
    assert_same_inputs(before, prepare(cohort, task, STATISTICS))

    # All that ended by the cutoff is used, up to the last window.
    cohort.x[:] = window_ends[:, None]
    stays = prepare(cohort, task, STATISTICS)
    latest = np.where(late, 0, window_ends).max(axis=1)[stays.rows]
    np.testing.assert_allclose(stays.series[:, -1, 0], latest, rtol=1e-6)
    np.testing.assert_allclose(stays.table[:, stays.columns.index("trend last")], latest, rtol=1e-6)


def test_discharge_time_is_no_feature():
    cohort, forward, backward = discharged(), Task("forward", 12), Task("retrospective", 6)
    leaves = cohort.metadata["discharge_hours"]
    before = prepare(cohort, forward, STATISTICS)
    assert set(before.rows) == set(np.flatnonzero(leaves > 12))
    cohort.metadata["discharge_hours"] = np.where(leaves > 12, 1000 - leaves, leaves)
    assert_same_inputs(before, prepare(cohort, forward, STATISTICS))

    # Stays with the same course give the same inputs, however long they last.
    cohort.x[:], cohort.static[:] = 1, 1
    cohort.metadata["discharge_hours"] = leaves + 30
    stays = prepare(cohort, backward, STATISTICS)
    assert len(np.unique(stays.table, axis=0)) == len(np.unique(stays.series, axis=0)) == 1


def test_tasks_that_a_cohort_cannot_do():
    with pytest.raises(NotRunError, match="no discharge times"):
        cutoffs(simulate(10), Task("retrospective", 6))
    with pytest.raises(NotRunError, match="end at hour 48"):
        cutoffs(simulate(10), Task("forward", 72))


def test_shared_variables_line_up_by_name():
    def cohort(features, values, statics):
        return Cohort([[values]], features, static=[[1, 2]], static_features=statics)

    first = cohort(["a", "b", "c", "d"], [1, 2, 3, 4], ["age", "x"])
    second = cohort(["d", "c", "a"], [40, np.nan, 10], ["y", "age"])
    first, second = restrict(first, second), restrict(second, first)
    assert first.features == second.features == ["a", "d"]
    assert (first.x.ravel().tolist(), second.x.ravel().tolist()) == ([1, 4], [10, 40])
    assert (first.static.item(), second.static.item()) == (1, 2)


def test_folds_keep_patients_whole_and_share_out_the_events():
    y, patients = np.arange(400) < 40, np.arange(400) // 2
    part = assign(y, patients, 5, seed=0)
    assert (part[::2] == part[1::2]).all()
    assert np.bincount(part, y).tolist() == [8] * 5
    few = np.arange(13) < 5
    assert np.bincount(assign(few, np.arange(13), 5, seed=1), few).tolist() == [1] * 5


def test_class_weights_balance_the_classes():
    assert class_weights(np.array([0, 0, 0, 1])).tolist() == pytest.approx([2 / 3] * 3 + [2])


@pytest.fixture(scope="module")
def split():
    stays = prepare(simulate(900, features=4), Task("forward", 48), ["mean", "sd", "last"])
    return stays[stays.patients % 2 == 0], stays[stays.patients % 2 == 1]


def test_every_fit_sees_training_patients_only(split, monkeypatch):
    train, test = split
    seen = []

    def fit(settings, stays, budget):
        def predict(other):
            seen.append((set(stays.patients), set(other.patients)))
            return expit(other.table[:, 1] / -10)

        return predict

    monkeypatch.setitem(MODELS, "spy", Model(fit, {}))
    experiment.tune_and_predict("spy", train, {"test": test}, Budget())
    assert len(seen) == 6
    assert all(fitted <= set(train.patients) and not fitted & held for fitted, held in seen)


def test_held_out_stays_change_no_choice_and_no_other_risk(split):
    train, test = split
    odd = replace(test, y=1 - test.y, table=np.vstack([test.table[:5], 99 * test.table[5:]]))
    first, second = (
        experiment.tune_and_predict("LDA", train, {"test": held}, Budget(baseline_trials=2))
        for held in (test, odd)
    )
    assert (first.trials, first.threshold) == (second.trials, second.threshold)
    np.testing.assert_array_equal(first.risks["test"][:5], second.risks["test"][:5])
    # Equal priors alone would put the mean risk near 0.35.
    assert first.risks["test"].mean() == pytest.approx(train.y.mean(), abs=0.03)


@pytest.mark.parametrize("name", [n for n, m in MODELS.items() if m.space and not m.network])
def test_table_models_learn(split, name):
    if "XGBoost" in name or name == XMI:
        pytest.importorskip("xgboost")
    train, test = split
    defaults = {key: default for key, (default, _) in MODELS[name].space.items()}
    assert roc_auc_score(test.y, MODELS[name].fit(defaults, train, Budget())(test)) > 0.75


def test_every_default_is_in_its_space():
    assert all(d in values for model in MODELS.values() for d, values in model.space.values())


def test_search_homes_in_and_survives_a_failed_trial():
    def hill(s):
        return np.nan if s["a"] == 0 else -((s["a"] - 31) ** 2) - (s["b"] - 12) ** 2

    history = search(hill, {"a": (0, range(50)), "b": (0, range(50))}, trials=24, seed=0)
    assert history[0][0] == {"a": 0, "b": 0}
    assert np.nanmax([score for _, score in history]) >= -5  # 21 of the 2,500 points are so good.


def test_full_search_covers_the_supplements_grid():
    history = search(lambda s: s["dropout"], MODELS["LSTM"].space, Budget().network_trials, 0)
    assert {(s["units"], s["hours"], s["dropout"]) for s, _ in history} == {
        (u, h, d) for u in (64, 128, 256) for h in (12, 24) for d in (0.1, 0.2, 0.3)
    }


def test_the_nomograms_points_give_its_models_risk(split):
    train, test = split
    features = ["trend last", "trend sd", "level mean", "ordered sd", "age", "sex=F"]
    test = replace(test, table=test.table.copy())
    test.table[:3, test.columns.index("level mean")] = np.nan, 1e6, -1e6
    nomogram = Nomogram(train, features)
    values = nomogram.on_axes(test)
    risk = nomogram.model.predict_proba(values)[:, 1]
    points = nomogram.points(test)
    np.testing.assert_allclose(nomogram.risk(points.sum(axis=1)), risk, rtol=1e-9)
    assert points.min() == pytest.approx(0) and points.max() == pytest.approx(100)

    def read(x, known, wanted):  # As a reader does, between two ticks.
        order = np.argsort(known)
        return np.interp(x, known[order], wanted[order], np.nan, np.nan)

    lines = {name: np.array(ticks, float).T for name, ticks in nomogram.rulers().items()}
    total = sum(read(values[:, i], *lines[name][::-1]) for i, name in enumerate(features))
    place = read(total, *lines["Total points"][::-1])
    drawn = expit(read(place, lines["Risk"][0], logit(lines["Risk"][1])))
    readable = ~np.isnan(drawn)
    assert readable.mean() > 0.7
    np.testing.assert_allclose(drawn[readable], risk[readable], atol=0.003)
