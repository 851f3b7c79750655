import base64
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

from keras_fglstm.evaluation import (
    choose_threshold,
    compare,
    evaluate,
    evaluate_alarms,
    evaluate_multilabel,
    fit_recalibration,
    write_report,
)
from keras_fglstm.evaluation.alarm_report import _draw_stay
from keras_fglstm.evaluation.curves import net_benefit
from keras_fglstm.evaluation.timeline import Timeline

rng = np.random.default_rng(0)
RISK = rng.beta(1, 4, 600)
Y = rng.random(600) < RISK
TEST, HELD = slice(300), slice(300, None)


def test_report_holds_the_figures_of_the_functions(tmp_path):
    models = {"first": RISK**0.5, "second": rng.random(600)}
    results = write_report(
        tmp_path / "new" / "report.html",
        Y[TEST],
        {name: risk[TEST] for name, risk in models.items()},
        np.arange(300) // 2,
        validation=(Y[HELD], {name: risk[HELD] for name, risk in models.items()}),
        recalibrate=True,
        subgroups={"Outcome": Y[TEST]},
        resamples=50,
    )
    fixed = {n: fit_recalibration(Y[HELD], risk[HELD])(risk) for n, risk in models.items()}
    threshold = choose_threshold(Y[HELD], fixed["first"][HELD])
    options = {"patients": np.arange(300) // 2, "resamples": 50}
    expected = evaluate(Y[TEST], fixed["first"][TEST], threshold=threshold, **options)
    gap = compare(Y[TEST], fixed["first"][TEST], fixed["second"][TEST], **options)["auroc"]
    assert results["metrics"]["first"] == expected
    text = (tmp_path / "new" / "report.html").read_text()
    for shown in [*expected.values(), gap, "150 patients", "rarer class", "all had the outcome"]:
        assert str(shown) in text
    assert "http" not in re.sub('src="data:[^"]*"', "", text)


def test_names_stay_text(tmp_path):
    name = "_<b>$\\frac{$ & µ</b>"
    path = tmp_path / "report.html"
    groups = {name: [name] * 600}
    write_report(path, Y, {name: RISK, "b": RISK}, subgroups=groups, title=name, resamples=5)
    text = path.read_text(encoding="utf-8")
    assert "<b>" not in text and "&lt;b&gt;" in text
    drawing = base64.b64decode(re.search('base64,([^"]*)', text)[1])
    assert ElementTree.fromstring(drawing).tag.endswith("svg")
    assert b"frac" in drawing  # The legend kept the name.


def test_net_benefit():
    y, risk = np.array([True, True, False, False]), np.array([0.9, 0.1, 0.2, 0.05])
    assert net_benefit(y, risk, np.array([0.2]))[0] == pytest.approx((1 - 0.2 / 0.8) / 4)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"validation": (Y, RISK)}, "test data flatter"),
        ({"validation": (Y[HELD], {"other": RISK[HELD]})}, "same models"),
        ({"validation": ([0, 0], [0.1, 0.2])}, "validation data hold only one class"),
        ({"recalibrate": True}, "fitted on validation"),
    ],
)
def test_refuses_and_keeps_the_old_report(tmp_path, options, message):
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(ValueError, match=message):
        write_report(path, Y, RISK, **options)
    assert path.read_text() == "old"


def test_hours_are_counted_as_hours_and_alarms_are_shown(tmp_path):
    y, risk = Y.reshape(60, 10, 1).astype(float), RISK.reshape(60, 10, 1).copy()
    y[:, 8:], risk[:, 9:] = np.nan, np.nan
    onset = np.where(np.arange(60) < 20, np.arange(60) + 0.5, np.nan)
    alarms = {"onset": onset, "threshold": 0.45, "window_minutes": 60, "silence_hours": 2}
    path, groups = tmp_path / "report.html", {"Unit": np.arange(60) % 2}
    results = write_report(path, y, risk, alarms=alarms, subgroups=groups, resamples=20)
    expected = evaluate_alarms(risk=risk, resamples=20, **alarms)
    assert results["alarms"] == {"Model": expected}
    text = path.read_text()
    for shown in [
        "480 labelled hours in 60 stays",
        f"{(y == 1).sum()} hours are positive",
        f"rarer class has only {(y == 1).any(axis=1).sum()} stays",
        "Positive hours",
        "Events: 20,",
        "count as missed: 1.",
        expected["false_alarms_per_day"],
    ]:
        assert str(shown) in text
    rows = re.findall(r'alt="A (?:caught event|missed event|false alarm): row (\d+)', text)
    caught, missed, false = map(int, rows)
    hours, flagged = np.arange(1, 11), risk[..., 0] >= 0.45
    warned = (flagged & (hours < onset[:, None]) & (hours >= onset[:, None] - 12)).any(axis=1)
    assert warned[caught] and missed < 20 and not warned[missed]
    assert false >= 20 and flagged[false].any()


@pytest.mark.parametrize(("hours", "unit", "length"), [(1, "Hours", 1), (168, "Days", 7)])
def test_a_stay_is_drawn_in_a_unit_that_suits_it(hours, unit, length):
    timeline = Timeline([3.5 * hours], [[0.1, 0.2, 0.9, 0.1]], 60 * hours, 2 * hours)
    axis = Figure().subplots()
    _draw_stay(axis, timeline, 0, timeline.alarms(0.5), 0.5)
    at = {line.get_label(): line.get_xdata()[0] / length for line in axis.lines}
    assert (axis.get_xlabel(), at["Onset"], at["True alarm"]) == (unit, 3.5, 3)


@pytest.mark.parametrize(
    "y, risk, options",
    [
        (Y, np.c_[1 - RISK, RISK], {"target": "multiclass"}),
        (Y.reshape(60, 10, 1), RISK.reshape(60, 10, 1), {"target": "regression"}),
        (np.c_[1 / RISK, Y], RISK, {"target": "survival", "horizons": [6]}),
    ],
)
def test_report_for_each_target(tmp_path, y, risk, options):
    path, groups = tmp_path / "report.html", {"First": np.arange(len(y)) == 0}
    results = write_report(
        path, y, {"a": risk, "b": risk}, subgroups=groups, resamples=5, **options
    )
    expected = evaluate(y, risk, resamples=5, **options)
    assert results["metrics"]["a"] == expected
    assert all(str(estimate) in path.read_text() for estimate in expected.values())


@pytest.mark.parametrize("target", ["binary", "regression"])
def test_report_for_several_labels(tmp_path, target):
    y, risk = np.c_[Y, np.full(600, np.nan)], np.c_[RISK, RISK]
    options = {"labels": ["<b>$", "never known"], "target": target, "resamples": 5}
    results = write_report(tmp_path / "report.html", y, risk, **options)
    assert results["labels"]["Model"] == evaluate_multilabel(y, risk, **options)
    text = (tmp_path / "report.html").read_text()
    assert "<b>" not in text and "no label is known" in text


ALARMS = {"onset": np.full(60, 5), "threshold": {"a": 0.5, "b": 0.5}, "window_minutes": 60}


@pytest.mark.parametrize(
    "options, message",
    [
        ({"alarms": {**ALARMS, "threshold": 0.5}}, "its own alarm threshold"),
        ({"alarms": {**ALARMS, "silence": 6}}, "may hold"),
        ({"alarms": {**ALARMS, "window_minutes": None}}, "window_minutes=None"),
        ({"alarms": ALARMS, "window_minutes": 30}, "one length"),
        ({"validation": (Y, {"a": RISK, "b": RISK})}, "both for each step"),
        ({"validation": (Y, RISK), "target": "regression"}, "one binary label"),
    ],
)
def test_refuses_options_that_do_not_fit_the_steps(tmp_path, options, message):
    y, risk = Y.reshape(60, 10, 1), RISK.reshape(60, 10, 1)
    with pytest.raises(ValueError, match=message):
        write_report(tmp_path / "report.html", y, {"a": risk, "b": risk}, **options)
