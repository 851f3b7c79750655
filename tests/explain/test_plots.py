import io

import keras
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_hex

import keras_fglstm as fg
from keras_fglstm import explain
from keras_fglstm.data import simulate
from keras_fglstm.explain.plots import BLUE, RED
from keras_fglstm.models import paper_model

X = np.array([[1, np.nan, 5], [2, 7, np.nan], [3, np.nan, 5]])
A = np.array([[0.1, 0, -0.4], [-0.1, 0.01, 0], [0.1, 0, 0.2]])
NAMES = ["a", "b", r"$\c$"]  # no formula, though it looks like one


@pytest.fixture(autouse=True)
def drawn_and_closed():
    yield
    for number in plt.get_fignums():
        plt.figure(number).savefig(io.BytesIO(), dpi=20)
    plt.close("all")


def test_attributions_stand_at_their_measurements():
    figure = explain.plot_attributions(X, {"one": A, "two": -A}, NAMES, [0, 2, 4], show=2)
    lines, bars = figure.axes[:4], figure.axes[4:]
    assert [ax.get_ylabel() for ax in lines[::2]] == [NAMES[2], "a"]
    assert lines[0].lines[0].get_xydata().tolist() == [[0, 5], [4, 5]]
    found = [
        [(b.get_center()[0], b.get_height(), to_hex(b.get_facecolor()).upper()) for b in ax.patches]
        for ax in bars[:2]
    ]
    assert found == [[(0, 0.4, BLUE), (4, 0.2, RED)], [(0, 0.4, RED), (4, 0.2, BLUE)]]


def test_importance_is_the_size_of_a_stays_total():
    ax = explain.plot_importance(np.stack([A, -A]), NAMES).axes[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == [NAMES[2], "a", "b"]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([0.2, 0.1, 0.01])


def test_importance_takes_what_a_model_with_statics_gives():
    ax = explain.plot_importance([A[None], np.float32([[-5]])], [*NAMES, "age"]).axes[0]
    assert (ax.get_yticklabels()[0].get_text(), ax.patches[0].get_width()) == ("age", 5)


def test_decay_is_drawn_in_hours_or_days():
    grouping, grud = fg.FeatureGrouping(deltas=True), fg.GRUD(2)
    grouping.adapt(X[None])
    model = keras.Sequential([keras.Input((None, 3)), grouping, grud])
    grud.cell.input_decay.assign([1.0, 2.0, 3.0])
    ax = explain.plot_decay(model, NAMES, hours_per_step=4, show=["b"]).axes[0]
    assert ax.lines[-1].get_xydata()[-1] == pytest.approx([8, np.exp(-2)])
    ax = explain.plot_decay(model, NAMES, hours_per_step=30 * 24, show=["b"]).axes[0]
    assert ax.lines[-1].get_xdata()[-1] == pytest.approx(60)
    assert ax.get_xlabel().startswith("Days")


def test_risk_curves_may_differ_in_length():
    ax = explain.plot_risk({"_a": [[0.1], [0.3]], "b": [0.5]}, [1, 3], threshold=0.2).axes[0]
    assert [line.get_xydata().tolist() for line in ax.lines[:2]] == [
        [[1, 0.1], [3, 0.3]],
        [[1, 0.5]],
    ]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_a", "b"]


def test_bad_input_is_named():
    for draw, message in [
        (lambda: explain.plot_attributions(X[None], A[None]), "for one stay"),
        (lambda: explain.plot_attributions(X, A, ["a"]), "3 names"),
        (lambda: explain.plot_attributions(X, A, NAMES, show=["d"]), "`show`"),
        (lambda: explain.plot_risk([0.1], hours=[1, 2]), "`hours`"),
        (lambda: explain.plot_importance(A[None, ..., None]), "`attributions`"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw()


def test_plots_label_themselves_from_the_models_schema():
    cohort = simulate(20, steps=4, features=3, hours=2)
    model = explain.additive_model(cohort, cohort.static, units_per_group=1)
    shuffled = cohort.with_columns(cohort.x[..., ::-1], cohort.features[::-1])
    found = explain.attribute(model, shuffled[:3])
    np.testing.assert_array_equal(found.values[0], explain.attribute(model, cohort[:3]).values[0])
    for result in (found, explain.contributions(model, shuffled)):
        assert (result.features, result.static_features) == (
            cohort.features,
            cohort.static_features,
        )
    for given in (found, found.values):
        labels = explain.plot_importance(given).axes[0].get_yticklabels()
        assert {label.get_text() for label in labels} == {*cohort.features, *cohort.static_features}
    alone = found._replace(values=[part[1:2] for part in found.values])
    for stay, given in [(cohort.x[1], found.values[0][1]), (shuffled[1], alone)]:
        ax = explain.plot_attributions(stay, given, show=["trend"]).axes[0]
        steps = np.flatnonzero(~np.isnan(cohort.x[1, :, 0]))
        assert (ax.get_ylabel(), ax.get_xlabel()) == ("trend", "Hours")
        np.testing.assert_allclose(ax.lines[0].get_xydata().T, [steps / 2, cohort.x[1, steps, 0]])
    moved = explain.plot_importance(found.values[0][..., ::-1]).axes[0].get_yticklabels()
    assert {label.get_text() for label in moved} == {"Feature 0", "Feature 1", "Feature 2"}
    ax = explain.plot_decay(paper_model("grud", cohort, units=2)).axes[0]
    assert {text.get_text() for text in ax.get_legend().get_texts()} == {*cohort.features}
    assert ax.get_xlabel().startswith("Hours")
