"""Scores, intervals, thresholds, alarms and reports for predictions, on plain arrays."""

from keras_fglstm.evaluation.alarms import choose_alarm_threshold, evaluate_alarms
from keras_fglstm.evaluation.calibration import choose_threshold, fit_recalibration
from keras_fglstm.evaluation.intervals import Difference, Estimate
from keras_fglstm.evaluation.report import write_report
from keras_fglstm.evaluation.scores import (
    compare,
    evaluate,
    evaluate_multilabel,
    evaluate_subgroups,
    score,
)

__all__ = [
    "Difference",
    "Estimate",
    "choose_alarm_threshold",
    "choose_threshold",
    "compare",
    "evaluate",
    "evaluate_alarms",
    "evaluate_multilabel",
    "evaluate_subgroups",
    "fit_recalibration",
    "score",
    "write_report",
]
