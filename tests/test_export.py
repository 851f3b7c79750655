"""Each file is run by its own runtime, in a process that cannot import this package or Keras."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

import keras_fglstm as fg
from keras_fglstm.data import simulate
from keras_fglstm.export import export
from keras_fglstm.models import recommended

COHORT = simulate(5, 70, 3, seed=5)
LONG, STATIC = COHORT.x.copy(), COHORT.static.copy()
LONG[1], LONG[2, :3], STATIC[0, 0] = np.nan, np.nan, np.nan
SHORT = LONG[:3, :6]

RUN = """
import sys
sys.modules["keras_fglstm"] = sys.modules["keras"] = None
import numpy as np
path, cases = sys.argv[1], [dict(np.load(name)) for name in sys.argv[2:]]
if path.endswith(".onnx"):
    sys.modules["tensorflow"] = None
    import onnxruntime
    session = onnxruntime.InferenceSession(path)
    run = lambda inputs: session.run(["output_0"], inputs)[0]
elif path.endswith(".tflite"):
    sys.modules["tensorflow"] = None  # so that no Flex operation could run
    from ai_edge_litert.interpreter import Interpreter
    runner = Interpreter(path).get_signature_runner()
    run = lambda inputs: runner(**inputs)["output_0"]
else:
    import tensorflow as tf
    loaded = tf.saved_model.load(path)
    run = lambda inputs: loaded.signatures["serving_default"](**inputs)["output_0"]
for case in cases:
    risk = case.pop("risk")
    np.testing.assert_allclose(run(case), risk, atol=1e-4, equal_nan=np.isnan(risk).all())
"""


@pytest.fixture(scope="module")
def model():
    """Both of our recurrent layers, on interpolated values, with statics."""
    keras.utils.set_random_seed(0)
    grouping, standardize = fg.FeatureGrouping("interpolate", deltas=True), fg.StaticFeatures()
    grouping.adapt(COHORT.x)
    standardize.adapt(COHORT.static)
    series, static = keras.Input((None, 3), name="series"), keras.Input((3,), name="static")
    x = grouping(series)
    parts = [
        fg.FGLSTM(2, [0, 1, 0], zoneout=0.2)(x),
        fg.FGLSTM(2, 3, skip_unmeasured=True)(x),
        fg.GRUD(2)(x),
        standardize(static),
    ]
    return keras.Model([series, static], layers.Dense(2, "sigmoid")(layers.Concatenate()(parts)))


@pytest.fixture(scope="module")
def best():
    return recommended(COHORT, COHORT.static, units=2)


@pytest.mark.parametrize("name", ["saved", "model.onnx", "model.tflite"])
def test_a_file_runs_alone_and_matches_keras(model, name, tmp_path):
    path = tmp_path / "new" / name
    assert export(model, path, [SHORT, STATIC[:3]]) < 1e-4
    padded = np.where(np.arange(6)[:, None] < 4, SHORT, np.nan)
    cases = [(SHORT[:1], SHORT[:1]), (padded[:1], SHORT[:1, :4])]
    if name != "model.tflite":
        cases = [(LONG, LONG), (SHORT[:1, :4], SHORT[:1, :4])]
    names = [tmp_path / f"{i}.npz" for i in range(len(cases))]
    for file, (given, meant) in zip(names, cases, strict=True):
        static = STATIC[: len(given)]
        np.savez(file, series=given, static=static, risk=model.predict_on_batch([meant, static]))
    done = subprocess.run([sys.executable, "-c", RUN, path, *names], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["saved", "model.onnx", "model.tflite"])
def test_the_recommended_model(best, name, tmp_path):
    cohort = COHORT.with_columns(COHORT.x[:, :6, ::-1], COHORT.features[::-1])
    assert export(best, tmp_path / name, cohort) < 1e-4
    assert fg.Schema.of(tmp_path / name) == fg.Schema.of(best) is not None
    series, static = SHORT[:1].copy(), STATIC[:1].copy()
    series[0, 1, 1], static[0, 0] = np.inf, -np.inf
    cases = {"a.npz": (series, STATIC[:1]), "b.npz": (SHORT[:1], static)}
    for file, (series, static) in cases.items():
        np.savez(tmp_path / file, series=series, static=static, risk=[[np.nan]])
    command = [sys.executable, "-c", RUN, name, *cases]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["model.onnx", "model.tflite"])
def test_risks_by_horizon_at_each_step(name, tmp_path):
    model = keras.saving.load_model(Path(__file__).parent / "fixtures/each-step-v1/model.keras")
    assert export(model, tmp_path / name, [SHORT[..., :2], STATIC[:3]]) < 1e-4


def test_a_file_that_does_not_match_is_not_written(tmp_path):
    series = keras.Input((None, 3))
    noisy = keras.Model(series, layers.Dropout(0.5)(series, training=True))
    (tmp_path / "saved").mkdir()
    with pytest.raises(ValueError, match="must match Keras"):
        export(noisy, tmp_path / "saved", LONG)
    assert not list((tmp_path / "saved").iterdir())


def test_an_unknown_suffix_is_refused(model, tmp_path):
    with pytest.raises(ValueError, match=r"model\.save"):
        export(model, tmp_path / "model.keras", [SHORT, STATIC[:3]])


@pytest.mark.backends
@pytest.mark.skipif(keras.backend.backend() == "tensorflow", reason="it exports")
def test_another_backend_is_told_what_to_do(model, tmp_path):
    with pytest.raises(ValueError, match="KERAS_BACKEND=tensorflow"):
        export(model, tmp_path / "model.onnx", [SHORT, STATIC[:3]])
