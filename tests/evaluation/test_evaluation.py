import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from keras_fglstm.evaluation import (
    choose_threshold,
    compare,
    evaluate,
    evaluate_multilabel,
    evaluate_subgroups,
    fit_recalibration,
    score,
)
from keras_fglstm.evaluation.metrics import Binary


def simulated(stays=400, seed=0):
    rng = np.random.default_rng(seed)
    risk = expit(rng.normal(-1.5, 1.5, stays))
    return (rng.random(stays) < risk).astype(int), risk


def with_sklearn(y, risk, threshold):
    flagged = risk >= threshold
    line = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10)
    precision = sk.precision_score(y, flagged, zero_division=0)
    return {
        "auroc": sk.roc_auc_score(y, risk),
        "average_precision": sk.average_precision_score(y, risk),
        "brier": sk.brier_score_loss(y, risk),
        "calibration_slope": line.fit(logit(risk)[:, None], y).coef_.item(),
        "observed_expected": y.sum() / risk.sum(),
        "sensitivity": sk.recall_score(y, flagged),
        "specificity": sk.recall_score(y, flagged, pos_label=0),
        "precision": precision,
        "balanced_accuracy": sk.balanced_accuracy_score(y, flagged),
        "event1": min(sk.recall_score(y, flagged), precision),
    }


@pytest.mark.parametrize("decimals", [1, 12])  # With and without ties.
@pytest.mark.parametrize("threshold", [0.3, 1.0])
def test_scores_match_sklearn(decimals, threshold):
    y, risk = simulated()
    risk = risk.round(decimals).clip(0.01, 0.99)
    assert score(y, risk, threshold) == pytest.approx(with_sklearn(y, risk, threshold), rel=1e-5)


@pytest.mark.parametrize("stays", [30, 400])
def test_counts_score_like_the_resample_written_out(stays):
    y, risk = simulated(stays, seed=3)
    risk = risk.round(2).clip(0.01, 0.99)
    patients = np.arange(stays) // 2
    counts = np.random.default_rng(1).poisson(1, (12, stays // 2))
    scored = Binary(y.astype(bool), risk, patients, 0.3)(counts.astype(float))
    for i, row in enumerate(counts):
        rows = np.arange(stays).repeat(row[patients])
        if risk[rows][y[rows] == 1].min() >= risk[rows][y[rows] == 0].max():
            assert scored["calibration_slope"][i] == np.inf
            continue
        expected = with_sklearn(y[rows], risk[rows], 0.3)
        assert {m: v[i] for m, v in scored.items()} == pytest.approx(expected, rel=1e-4)


def test_interval_matches_delong():
    y, risk = simulated(2000)
    wins = risk[y == 1][:, None] > risk[y == 0]
    error = np.sqrt(wins.mean(1).var() / wins.shape[0] + wins.mean(0).var() / wins.shape[1])
    auroc = evaluate(y, risk, level=0.9)["auroc"]
    assert auroc[1:] == pytest.approx(norm.interval(0.9, wins.mean(), error), abs=0.15 * error * 2)


def test_repeating_a_patients_stays_adds_no_certainty():
    y, risk = simulated(200)
    once = evaluate(y, risk)["auroc"]
    ids = [f"p{i}" for i in np.arange(200).repeat(4)]
    assert evaluate(y.repeat(4), risk.repeat(4), ids)["auroc"] == pytest.approx(once)
    naive = evaluate(y.repeat(4), risk.repeat(4))["auroc"]
    assert (naive.high - naive.low) / (once.high - once.low) == pytest.approx(0.5, abs=0.07)


def test_pairing_finds_a_gap_that_the_separate_intervals_hide():
    y, risk = simulated(3000)
    worse = expit(logit(risk) + np.random.default_rng(1).normal(0, 0.4, len(y)))
    gap = compare(y, risk, worse)["auroc"]
    assert gap.value == pytest.approx(sk.roc_auc_score(y, risk) - sk.roc_auc_score(y, worse))
    assert gap.low > 0 and gap.p_value < 0.05
    assert evaluate(y, risk)["auroc"].low < evaluate(y, worse)["auroc"].high
    assert compare(y, risk, risk, thresholds=(0.2, 0.2), resamples=20)["event1"] == (0, 0, 0, 1)


def test_degenerate_risks():
    y = [0, 0, 0, 1, 1]
    constant, perfect = evaluate(y, [0.4] * 5), evaluate(y, y)
    assert constant["auroc"] == (0.5, 0.5, 0.5)
    assert str(constant["calibration_slope"]) == "undefined"
    assert perfect["auroc"] == (1, 1, 1) and perfect["calibration_slope"].value == np.inf


def test_a_class_of_one_patient_has_no_interval():
    y, risk = [0, 0, 0, 0, 1, 1], [0.1, 0.2, 0.3, 0.6, 0.4, 0.5]
    auroc = evaluate(y, risk, patients=[1, 2, 3, 4, 5, 5])["auroc"]
    assert np.isnan(auroc[1:]).all() and str(auroc) == "0.750 (no interval)"
    assert np.isfinite(evaluate(y, risk)["auroc"]).all()


def test_subgroups():
    y, risk = simulated()
    groups = np.where(np.arange(400) < 200, "a", "b").astype(object)
    groups[np.flatnonzero(y == 0)[:3]] = [None, np.nan, pd.NA]
    result = evaluate_subgroups(y, risk, groups, resamples=20)
    assert list(result) == ["a", "b", None]
    assert result["b"]["metrics"] == evaluate(y[200:], risk[200:], resamples=20)
    assert result[None] == {
        "stays": 3,
        "events": 0,
        "metrics": {},
        "note": "Not scored: none had the outcome.",
    }


def test_multilabel():
    y, risk = (a.reshape(100, 4) for a in simulated())
    y[:, 3] = 0
    result = evaluate_multilabel(y, risk, labels="abcd", resamples=100)
    pooled, mean = result["pooled"]["average_precision"], result["mean"]["auroc"]
    assert pooled.value == pytest.approx(sk.average_precision_score(y, risk, average="micro"))
    assert mean.value == pytest.approx(sk.roc_auc_score(y[:, :3], risk[:, :3], average="macro"))
    assert mean.low < mean.value < mean.high
    alone = evaluate(y[:, 1], risk[:, 1], resamples=100)["auroc"]
    assert result["labels"]["b"]["metrics"]["auroc"] == pytest.approx(alone)
    assert "none had the outcome" in result["labels"]["d"]["note"]


@pytest.mark.parametrize(
    "metric, at_least, gain",
    [
        ("balanced_accuracy", None, "balanced_accuracy"),
        ("event1", None, "event1"),
        ("sensitivity", 0.9, "specificity"),
        ("specificity", 0.9, "sensitivity"),
    ],
)
def test_no_other_threshold_is_better(metric, at_least, gain):
    y, risk = simulated(120)
    risk = risk.astype("float32")
    chosen = score(y, risk, choose_threshold(y, risk, metric, at_least))
    allowed = [s for t in risk if (s := score(y, risk, t))[metric] >= (at_least or 0)]
    assert chosen[metric] >= (at_least or 0)
    assert chosen[gain] == pytest.approx(max(s[gain] for s in allowed))


@pytest.mark.parametrize("method, error", [("logistic", 0.01), ("isotonic", 0.025)])
def test_recalibration_recovers_the_true_risk_of_other_stays(method, error):
    (y, risk), (_, truth) = simulated(8000), simulated(seed=1)
    correct = pickle.loads(pickle.dumps(fit_recalibration(y, expit(2 * logit(risk) + 3), method)))
    assert np.abs(correct(expit(2 * logit(truth) + 3)) - truth).mean() < error


@pytest.mark.parametrize("y", [[0, 0, 1, 1], [1, 1, 0, 0]])
def test_recalibration_stays_finite_and_keeps_the_order(y):
    corrected = fit_recalibration(y, [0.1, 0.2, 0.7, 0.9])([0.1, 0.2, 0.7, 0.9])
    assert (np.diff(corrected) > 0).all() and 0.1 < corrected[0] < corrected[-1] < 0.9


def test_takes_what_keras_and_pandas_give():
    y, risk = simulated()
    assert score(pd.Series(y, dtype="boolean"), risk[:, None]) == score(y, risk)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: evaluate([0, 0], [0.1, 0.2]), "only one class.*stays=2, events=0"),
        (lambda: choose_threshold([1, 1], [0.1, 0.2]), "validation data hold only one class"),
        (lambda: evaluate([], []), "stays=0"),
        (lambda: evaluate([0, 2], [0.1, 0.2]), "only 0 and 1.*y=2"),
        (lambda: evaluate([0, np.nan], [0.1, 0.2]), "outcome is unknown"),
        (lambda: evaluate(["no", "yes"], [0.1, 0.2]), "y must hold numbers"),
        (lambda: evaluate([0, 1], [-2, 3]), "sigmoid"),
        (lambda: evaluate([0, 1], [0.1, np.nan]), "risk=nan"),
        (lambda: evaluate([0, 1], [[0.9, 0.1], [0.2, 0.8]]), "predict_proba"),
        (lambda: evaluate([0, 1, 1], [0.1, 0.2]), r"len\(y\)=3"),
        (lambda: evaluate([0, 1], [0.1, 0.2], [7, None]), r"patients\[1\] is missing"),
        (lambda: evaluate([0, 1], [0.1, 0.2], [7]), "each of the 2 stays"),
        (lambda: evaluate([0, 1], [0.1, 0.2], level=95), "level=95"),
        (lambda: evaluate([0, 1], [0.1, 0.2], threshold=50), "threshold=50"),
        (lambda: choose_threshold([0, 1], [0.1, 0.2], "sensitivity"), "at_least=None"),
        (lambda: evaluate_multilabel([[0], [0]], [[0.1], [0.2]]), "every label"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
