"""ROC, precision-recall, calibration and decision curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from keras_fglstm.evaluation import page


def net_benefit(y: np.ndarray, risk: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """True positives less false positives weighted by the threshold's odds, per stay."""
    true, false = (len(r) - np.searchsorted(np.sort(r), thresholds) for r in (risk[y], risk[~y]))
    return (true - false * thresholds / (1 - thresholds)) / len(y)


def curves(y: np.ndarray, risks: Mapping[str, np.ndarray]) -> str:
    """Draw the four curves for boolean `y` and each model's risks, as a part of a page."""
    rate = y.mean()
    thresholds = np.linspace(0, min(0.95, 5 * rate), 101)[1:]
    bins = int(np.clip(len(y) // 20, 2, 10))
    guide, space = {"color": "0.6", "linewidth": 0.8}, {"hspace": 0.07, "wspace": 0.05}
    with page.canvas(10.5, 7.6) as figure:
        (roc, precision), (calibration, decision) = figure.subplots(2, 2, gridspec_kw=space)
        lines, reach = [], 0.0
        for i, risk in enumerate(risks.values()):
            turn, color = divmod(i, len(page.COLORS))
            style: dict[str, Any] = {"color": page.COLORS[color], "linewidth": 1.3}
            style["linestyle"] = ["-", "--", ":", "-."][turn % 4]
            lines += roc.plot(*roc_curve(y, risk)[:2], **style)
            precisions, recalls, _ = precision_recall_curve(y, risk)
            precision.plot(recalls, precisions, drawstyle="steps-post", **style)
            observed, predicted = calibration_curve(y, risk, n_bins=bins, strategy="quantile")
            calibration.plot(predicted, observed, marker="o", markersize=3, **style)
            reach = max(reach, 1.08 * observed.max(), 1.08 * predicted.max())
            decision.plot(thresholds, net_benefit(y, risk, thresholds), **style)
        roc.plot([0, 1], [0, 1], **guide)
        roc.set(title="ROC", xlabel="1 - specificity", ylabel="Sensitivity")
        precision.axhline(rate, **guide)
        precision.set(title="Precision-recall", xlabel="Sensitivity", ylabel="Precision")
        precision.set_ylim(0, 1.03)
        calibration.plot([0, 1], [0, 1], **guide)
        calibration.set(title="Calibration", xlabel="Mean predicted risk", ylabel="Observed rate")
        calibration.set(xlim=(-reach / 50, reach), ylim=(-reach / 50, reach))
        decision.plot(thresholds, net_benefit(y, np.ones(len(y)), thresholds), **guide)
        decision.axhline(0, **guide)
        decision.set(title="Decision curve", xlabel="Risk threshold", ylabel="Net benefit")
        decision.set_ylim(-0.2 * rate, 1.05 * rate)
        figure.legend(lines, list(risks), loc="outside right upper")
        return page.image(
            figure,
            "Grey lines: chance, the event rate, perfect calibration, and flagging every stay or "
            f"none. Calibration groups the stays into up to {bins} bins of equal size.",
        )
