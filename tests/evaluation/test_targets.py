"""Classes, amounts and times to an event."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as sk

from keras_fglstm.evaluation import compare, evaluate, evaluate_multilabel, score

HORIZONS = [2, 5]


def classes(rng):
    risk = softmax(rng.normal(size=(120, 3)).round(), axis=1)
    return (rng.random((120, 1)) > risk.cumsum(axis=1)).sum(axis=1), risk


def class_metrics(y, risk):
    chosen = risk.argmax(axis=1)
    return {
        "accuracy": sk.accuracy_score(y, chosen),
        "balanced_accuracy": sk.balanced_accuracy_score(y, chosen),
        "auroc": sk.roc_auc_score(y, risk, multi_class="ovr"),
        "log_loss": sk.log_loss(y, risk),
        "kappa": sk.cohen_kappa_score(y, chosen),
    }


def amounts(rng):
    predicted = rng.normal(1e6, 2, 120)
    return predicted + rng.normal(0.5, 1, 120), predicted


def amount_metrics(y, predicted):
    return {
        "mae": sk.mean_absolute_error(y, predicted),
        "rmse": sk.root_mean_squared_error(y, predicted),
        "r_squared": sk.r2_score(y, predicted),
        "bias": np.mean(predicted - y),
    }


def times(rng, stays=120, decimals=0):
    """With whole hours, events, censorings and horizons are often tied."""
    rate = rng.gamma(2, 0.08, stays)
    event, lost = rng.exponential(1 / rate), rng.exponential(6, stays)
    y = np.stack([np.minimum(event, lost).round(decimals), event < lost], axis=1)
    return y, (1 - np.exp(-rate[:, None] * HORIZONS)).round(decimals + 2)


def time_metrics(y, risks):
    hours, event = y[:, 0], y[:, 1] == 1

    def followed(until):
        lost = [(hours == t) & ~event for t in np.unique(hours[hours < until])]
        return np.prod([1 - m.sum() / (m | (hours > hours[m][0])).sum() for m in lost if m.any()])

    result = {}
    for horizon, risk in zip(HORIZONS, risks.T, strict=True):
        case = event & (hours <= horizon)
        weight = (case | (hours >= horizon)) / np.array([followed(min(t, horizon)) for t in hours])
        steps = np.unique(hours[case])
        free = np.prod([1 - (case & (hours == t)).sum() / (hours >= t).sum() for t in steps])
        result[f"auroc_{horizon}h"] = sk.roc_auc_score(case, risk, sample_weight=weight)
        result[f"brier_{horizon}h"] = np.mean(weight * (case - risk) ** 2)
        result[f"observed_expected_{horizon}h"] = (1 - free) / risk.mean()
    return result


TARGETS = [
    (classes, class_metrics, {"target": "multiclass"}),
    (amounts, amount_metrics, {"target": "regression"}),
    (times, time_metrics, {"target": "survival", "horizons": HORIZONS}),
]


@pytest.mark.parametrize("simulate, reference, options", TARGETS)
def test_values_and_intervals_match_resamples_written_out(simulate, reference, options):
    y, risk = simulate(np.random.default_rng(0))
    drawn = np.random.default_rng(7).integers(40, size=(4, 40))
    resamples = [(3 * patients[:, None] + np.arange(3)).ravel() for patients in drawn]
    draws = [reference(y[rows], risk[rows]) for rows in resamples]
    result = evaluate(y, risk, np.arange(120) // 3, resamples=4, seed=7, **options)
    assert score(y, risk, **options) == pytest.approx(reference(y, risk))
    for metric, (_, *bounds) in result.items():
        assert bounds == pytest.approx(np.sort([draw[metric] for draw in draws])[[0, -1]])

    padding = np.full((40, 2, 1), np.nan)
    y_steps, steps = (
        np.concatenate([a.reshape(40, 3, -1), padding.repeat(a[0].size, 2)], 1) for a in (y, risk)
    )
    assert evaluate(y_steps, steps, resamples=4, seed=7, **options) == result
    gaps = compare(y_steps, steps, steps, resamples=4, **options)
    assert set(gaps.values()) == {(0, 0, 0, 1)}


def test_censoring_does_not_bias_the_true_risks():
    y, risk = times(np.random.default_rng(1), 20_000, decimals=6)
    result = score(y, risk, target="survival", horizons=HORIZONS)
    assert result["observed_expected_5h"] == pytest.approx(1, abs=0.02)
    assert result["brier_5h"] == pytest.approx(np.mean(risk * (1 - risk), axis=0)[1], abs=0.004)


def test_horizons_that_the_data_cannot_judge_are_undefined():
    y, risk = [[3, 1], [4, 0], [6, 0]], [[0.1, 0.6, 0.9], [0.1, 0.2, 0.5], [0.1, 0.3, 0.4]]
    result = score(y, risk, target="survival", horizons=[1, 6, 7])
    assert np.isnan([result["auroc_1h"], result["brier_7h"], result["observed_expected_7h"]]).all()
    assert result["brier_6h"] == pytest.approx((0.4**2 + 2 * 0.3**2) / 3)


def test_a_class_that_never_occurs_is_left_out_of_the_means():
    risk = [[0.6, 0.3, 0.1], [0.2, 0.3, 0.5], [0.1, 0.8, 0.1]]
    result = score([0, 0, 1], risk, target="multiclass")
    assert (result["balanced_accuracy"], result["auroc"]) == (0.75, 1)


def test_several_amounts():
    y, predicted = (a.reshape(60, 2) for a in amounts(np.random.default_rng(0)))
    result = evaluate_multilabel(y, predicted, target="regression", labels="ab", resamples=5)
    assert result["mean"]["r_squared"].value == pytest.approx(sk.r2_score(y, predicted))
    found = {metric: value for metric, (value, *_) in result["labels"]["b"]["metrics"].items()}
    assert found == pytest.approx(amount_metrics(y[:, 1], predicted[:, 1]))


@pytest.mark.parametrize(
    "y, risk, options, message",
    [
        ([0, 1], [0.1, 0.2], {"target": "ordinal"}, "target='ordinal'"),
        ([0, 1], [0.1, 0.2], {"horizons": [6]}, "and no other"),
        ([0, 1], [0.1, 0.2], {"target": "regression", "threshold": 0.5}, "Only a binary"),
        ([0, 1], [0.1, np.inf], {"target": "regression"}, "finite"),
        ([0, 2], [[0.5, 0.5]] * 2, {"target": "multiclass"}, "classes from 0 to 1"),
        ([0, 1], [[0.5, 0.9]] * 2, {"target": "multiclass"}, "softmax"),
        (np.eye(2), np.eye(2), {"target": "multiclass"}, "one class number"),
        ([[1, 1], [9, 0]], [0.1, 0.2], {"target": "survival"}, "horizons=None"),
        ([[1, 1], [9, 0]], [0.1, 0.2], {"target": "survival", "horizons": [2, 5]}, "each horizon"),
        ([[1, 1], [0, 9]], [0.1, 0.2], {"target": "survival", "horizons": [2]}, "hours first"),
        ([[3, 1], [9, 0]], [0.1, 0.2], {"target": "survival", "horizons": [2]}, "no horizon"),
        ([[1, 1], [9, 0]], [[0.9, 0.5]] * 2, {"target": "survival", "horizons": [2, 5]}, "hazards"),
    ],
)
def test_bad_input_names_its_cause(y, risk, options, message):
    with pytest.raises(ValueError, match=message):
        score(y, risk, **options)
