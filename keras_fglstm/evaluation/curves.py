"""ROC, precision-recall, calibration and decision curves."""

from collections.abc import Mapping

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from keras_fglstm.evaluation import page
from keras_fglstm.evaluation.plots import GUIDE, Panels, calibration, equal_groups, style


def net_benefit(y: np.ndarray, risk: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """True positives less false positives weighted by the threshold's odds, per row."""
    true, false = (len(r) - np.searchsorted(np.sort(r), thresholds) for r in (risk[y], risk[~y]))
    return (true - false * thresholds / (1 - thresholds)) / len(y)


def curves(y: np.ndarray, risks: Mapping[str, np.ndarray], unit: str = "stay") -> str:
    """Draw the four curves for boolean `y` and each model's risks, as a part of a page."""
    panels, names, rate = Panels(), list(risks), y.mean()
    with panels.add("ROC", names, xlabel="1 - specificity", ylabel="Sensitivity") as axis:
        for i, risk in enumerate(risks.values()):
            axis.plot(*roc_curve(y, risk)[:2], **style(i))
        axis.plot([0, 1], [0, 1], **GUIDE)
    with panels.add("Precision-recall", names, xlabel="Sensitivity", ylabel="Precision") as axis:
        for i, risk in enumerate(risks.values()):
            precisions, recalls, _ = precision_recall_curve(y, risk, drop_intermediate=True)
            axis.plot(recalls, precisions, drawstyle="steps-post", **style(i))
        axis.axhline(rate, **GUIDE)
        axis.set_ylim(0, 1.03)
    with panels.add("Calibration", names, ylabel="Observed rate") as axis:
        points = [[(r[g].mean(), y[g].mean()) for g in equal_groups(r)] for r in risks.values()]
        calibration(axis, [np.array(model) for model in points])
    with panels.add("Decision curve", names, xlabel="Risk threshold", ylabel="Net benefit") as axis:
        thresholds = np.linspace(0, min(0.95, 5 * rate), 101)[1:]
        for i, risk in enumerate(risks.values()):
            axis.plot(thresholds, net_benefit(y, risk, thresholds), **style(i))
        axis.plot(thresholds, net_benefit(y, np.ones(len(y)), thresholds), **GUIDE)
        axis.axhline(0, **GUIDE)
        axis.set_ylim(-0.2 * rate, 1.05 * rate)
    return page.panels(
        panels,
        f"Grey lines: chance, the share of {unit}s that are positive, perfect calibration, and "
        f"flagging every {unit} or none. Calibration puts the {unit}s in up to ten groups of "
        "equal size.",
    )
