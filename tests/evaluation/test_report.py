import base64
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from keras_fglstm.evaluation import (
    choose_threshold,
    compare,
    evaluate,
    fit_recalibration,
    write_report,
)
from keras_fglstm.evaluation.curves import net_benefit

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
