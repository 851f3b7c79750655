import importlib.util
import os
import subprocess
import sys

import keras
import numpy as np
import pytest

import keras_fglstm as fg

LOAD = """
import sys, keras, numpy as np, keras_fglstm
model = keras.saving.load_model(sys.argv[1] + "/model.keras")
np.save(sys.argv[1] + "/found.npy", model.predict(np.load(sys.argv[1] + "/x.npy"), verbose=0))
print(keras.backend.backend())
"""


def every_layer(x):
    grouping = fg.FeatureGrouping(deltas=True, time_column=0)
    others = [
        fg.PercentileEmbedding(3, 2, time_column=0),
        fg.Impute("interpolate", time_column=0),
        fg.TimeDifferences(time_column=0),
    ]
    standardize = fg.Standardize(time_column=0)
    for layer in (grouping, standardize, *others):
        layer.adapt(x)
    series = keras.Input((None, 4))
    grouped = fg.MaskedDense(9, fg.group_mask(9, 9, 3))(grouping(series))
    parts = [layer(standardize(series)) for layer in (*others, fg.Indicators(time_column=0))]
    outputs = [
        fg.FGLSTM(2, [1, 0, 1], zoneout=0.2)(grouped),
        fg.GRUD(3)(grouping(series)),
        keras.layers.GlobalAveragePooling1D()(keras.layers.Concatenate()(parts)),
    ]
    return keras.Model(series, keras.layers.Concatenate()(outputs))


@pytest.mark.backends
def test_a_saved_model_loads_in_a_new_process_on_another_backend(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5, 6, 4)).astype("float32")
    x[rng.random(x.shape) < 0.4] = np.nan
    x[..., 0] = rng.random((5, 6)).cumsum(axis=1)
    model = every_layer(x)
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", x)
    other = {"tensorflow": "jax", "jax": "torch", "torch": "tensorflow"}[keras.backend.backend()]
    if not importlib.util.find_spec(other):
        pytest.skip(f"{other} is not installed")
    command, env = [sys.executable, "-c", LOAD, tmp_path], os.environ | {"KERAS_BACKEND": other}
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.stdout.split() == [other], result.stderr
    expected = model.predict(x, verbose=0)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), expected, atol=1e-5)
