"""Scores, intervals, thresholds and reports for predicted risks, on plain arrays."""

from keras_fglstm.evaluation.calibration import choose_threshold, fit_recalibration
from keras_fglstm.evaluation.intervals import (
    Difference,
    Estimate,
    compare,
    evaluate,
    evaluate_multilabel,
    evaluate_subgroups,
)
from keras_fglstm.evaluation.metrics import score
from keras_fglstm.evaluation.report import write_report

__all__ = [
    "Difference",
    "Estimate",
    "choose_threshold",
    "compare",
    "evaluate",
    "evaluate_multilabel",
    "evaluate_subgroups",
    "fit_recalibration",
    "score",
    "write_report",
]
