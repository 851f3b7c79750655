import numpy as np
import pytest

from keras_fglstm import FGLSTM, GRUD, models
from keras_fglstm.data import simulate


@pytest.fixture(scope="module")
def cohort():
    return simulate(stays=64, steps=8, features=4)


def recurrent(model):
    return next(layer for layer in model.layers if isinstance(layer, FGLSTM | GRUD))


@pytest.mark.parametrize(
    ("name", "width", "units", "zoneout", "optimizer", "impute"),
    [
        ("percentile_no_indicator", 126, 73, 0.010866, "adagrad", None),
        ("percentile", 130, 73, 0.010866, "adagrad", None),
        ("median", 8, 114, 0.641711, "adagrad", "median"),
        ("interpolation", 8, 309, 0.251821, "adagrad", "interpolate"),
        ("grud", 12, 187, 0, "adam", "forward"),
        ("fglstm", 8, 84, 0.417465, "adagrad", "interpolate"),
        ("fglstm_deltas", 12, 84, 0.417465, "adagrad", "interpolate"),
        ("fglstm_no_indicator", 4, 84, 0.417465, "adagrad", "interpolate"),
        ("fglstm_no_interpolation", 8, 84, 0.417465, "adagrad", "median"),
        ("fglstm_neither", 4, 84, 0.417465, "adagrad", "median"),
    ],
)
def test_the_paper_models_follow_table_s4(cohort, name, width, units, zoneout, optimizer, impute):
    model = models.paper_model(name, cohort.x)
    layer = recurrent(model)
    assert (layer.input.shape[-1], layer.cell.units, layer.cell.zoneout) == (width, units, zoneout)
    assert type(model.optimizer).__name__.lower() == optimizer
    assert model.optimizer.global_clipnorm == models.paper_settings(name).clipnorm
    assert getattr(model.layers[1], "impute", None) == impute


@pytest.mark.backends
def test_statics_join_at_the_head_and_labels_are_independent(cohort):
    model = models.paper_model("fglstm", cohort, cohort.static, outputs=2, units=2, projection=8)
    static = cohort.static.copy()
    static[0] = np.nan
    inputs, y = [cohort.x, static], np.ones((64, 2))
    model.fit(inputs, y, batch_size=64, epochs=30, verbose=0)
    risk = model.predict(inputs, batch_size=64, verbose=0)
    assert risk.mean(axis=0).min() > 0.6  # a softmax could not do that
    other = model.predict([cohort.x, cohort.static + 1], batch_size=64, verbose=0)
    assert np.abs(other - risk).max() > 1e-3


def test_bad_names_and_settings_are_named(cohort):
    with pytest.raises(ValueError, match="name='lstm'"):
        models.paper_model("lstm", cohort.x)
    with pytest.raises(ValueError, match="hidden_dropout=1"):
        models.paper_model("fglstm", cohort.x, hidden_dropout=1)
    with pytest.raises(TypeError, match="unit"):
        models.paper_model("fglstm", cohort.x, unit=1)
