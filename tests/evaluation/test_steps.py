"""Labels at each step, and labels that are unknown."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn import metrics as sk

from keras_fglstm.evaluation import (
    choose_threshold,
    compare,
    evaluate,
    evaluate_multilabel,
    evaluate_subgroups,
    fit_recalibration,
    ranking,
    score,
    slope,
)


def hourly(stays=60, labels=1, spread=1.0):
    rng = np.random.default_rng(0)
    shape = (stays, 30, labels)
    risk = expit(spread * (rng.normal(-0.5, 1, (stays, 1, 1)) + rng.normal(size=shape)))
    risk[np.arange(30) >= rng.integers(5, 31, (stays, 1))] = np.nan
    unknown = np.isnan(risk) | (rng.random(shape) < 0.2)
    y = np.where(unknown, np.nan, rng.random(shape) < risk)
    return y.astype("float32"), risk.astype("float32")


Y, RISK = hourly()
KNOWN = ~np.isnan(Y)
STAY = KNOWN.nonzero()[0]
FEW = {"resamples": 30}


def test_steps_score_like_a_table_of_the_labelled_ones():
    y, risk, patients = Y[KNOWN], RISK[KNOWN], np.arange(60) // 2
    assert score(Y, RISK)["auroc"] == pytest.approx(sk.roc_auc_score(y, risk))
    assert evaluate(Y, RISK, **FEW) == evaluate(y, risk, STAY, **FEW)
    assert evaluate(Y, RISK, patients, **FEW) == evaluate(y, risk, STAY // 2, **FEW)
    assert compare(Y, RISK, RISK**2, **FEW) == compare(y, risk, risk**2, STAY, **FEW)
    assert choose_threshold(Y, RISK) == choose_threshold(y, risk)
    corrected = fit_recalibration(Y, RISK)(RISK)
    np.testing.assert_array_equal(np.isnan(corrected), np.isnan(RISK))
    np.testing.assert_array_equal(corrected[KNOWN], fit_recalibration(y, risk)(risk))


def test_repeating_a_stays_steps_adds_no_certainty():
    repeated = evaluate(Y.repeat(3, axis=1), RISK.repeat(3, axis=1), **FEW)
    for metric, estimate in evaluate(Y, RISK, **FEW).items():
        assert repeated[metric] == pytest.approx(estimate, rel=1e-5)


def test_a_stay_with_an_unknown_label_is_left_out():
    y, risk = Y[:, 0, 0], RISK[:, 0, 0]
    known = ~np.isnan(y)
    assert evaluate(y, np.where(known, risk, np.nan), **FEW) == evaluate(
        y[known], risk[known], **FEW
    )


def test_subgroups_count_steps_as_steps():
    y = Y.copy()
    y[59] = np.nan
    result = evaluate_subgroups(y, RISK, ["a"] * 20 + ["b"] * 39 + ["c"], **FEW)
    assert result["a"] == {
        "stays": 20,
        "steps": KNOWN[:20].sum(),
        "positive_steps": (Y[:20] == 1).sum(),
        "positive_stays": (Y[:20] == 1).any(axis=1).sum(),
        "metrics": evaluate(Y[:20], RISK[:20], **FEW),
    }
    assert result["c"]["note"] == "Not scored: no label is known."


def test_each_label_is_unknown_on_its_own():
    y, risk = hourly(labels=3)
    y[:, :, 2], y[-5:, :, 1], risk[:, :, 2] = np.nan, np.nan, np.nan
    result, known = evaluate_multilabel(y, risk, **FEW), ~np.isnan(y)
    each = [sk.roc_auc_score(*(a[..., i][known[..., i]] for a in (y, risk))) for i in (0, 1)]
    assert result["mean"]["auroc"].value == pytest.approx(np.mean(each))
    assert result["pooled"]["auroc"].value == pytest.approx(sk.roc_auc_score(y[known], risk[known]))
    assert result["labels"][1]["steps"] == known[..., 1].sum()
    assert result["labels"][2]["metrics"] == {}


@pytest.mark.parametrize("kind", ["plain", "sure", "nearly constant, with zeros"])
def test_pooled_resamples_give_the_exact_intervals(kind, monkeypatch):
    y, risk = hourly(2500, spread=4 if kind == "sure" else 1)
    if kind.startswith("nearly"):
        risk = expit(logit(risk.astype(float)) / 100)
        risk[:20][y[:20] == 0] = 0
    assert len(np.unique(risk[y == 1])) > ranking.MOST_EXACT
    pooled = evaluate(y, risk, resamples=40)
    for module in (ranking, slope):
        monkeypatch.setattr(module, "MOST_EXACT", np.inf)
    for metric, exact in evaluate(y, risk, resamples=40).items():
        assert pooled[metric].value == pytest.approx(exact.value, rel=1e-12)
        assert pooled[metric] == pytest.approx(exact, abs=0.01 * (exact.high - exact.low))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: score(np.nan_to_num(Y), RISK), "labelled step needs a risk"),
        (lambda: score(Y, RISK[:, :20]), r"risk.shape=\(60, 20, 1\)"),
        (lambda: score(Y[:, 0], RISK), "both for each step"),
        (lambda: score(Y[:, 0, 0], RISK), "both for each step"),
        (lambda: score(Y[..., 0], RISK[..., 0]), r"\(stays, steps, 1\)"),
        (lambda: score(*hourly(labels=2)), "evaluate_multilabel"),
        (lambda: score(Y * np.nan, RISK), "no label is known"),
        (lambda: evaluate(Y, RISK, STAY), "each of the 60 stays"),
        (lambda: fit_recalibration(Y, RISK)(RISK[..., 0]), "one label at a time"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
