"""Each way to run a model gets a loop that works there, whatever was called before."""

import subprocess
import sys
from unittest import mock

import keras
import numpy as np
import pytest
from keras import ops

from keras_fglstm import FGLSTM, GRUD, FeatureGrouping
from keras_fglstm.data import simulate
from keras_fglstm.loop.kernel import grouped

pytestmark = pytest.mark.backends
X = simulate(8, steps=5, features=3).x
array = ops.convert_to_numpy


def only_on(name):
    return pytest.mark.skipif(keras.backend.backend() != name, reason=f"it is a route of {name}")


@pytest.fixture
def model():
    grouping, series = FeatureGrouping(deltas=True), keras.Input((None, 3))
    grouping.adapt(X)
    x = grouping(series)
    parts = [FGLSTM(2, 3, skip_unmeasured=True)(x), GRUD(2)(x)]
    return keras.Model(series, keras.layers.Dense(1)(keras.layers.Concatenate()(parts)))


@pytest.fixture
def kernel(on_cpu):
    with mock.patch.object(grouped, "forward", wraps=grouped.forward) as watched:
        yield watched


def close(a, b):
    np.testing.assert_allclose(array(a), array(b), atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_keras_loops_and_direct_calls_run_the_kernel(model, kernel, steps_per_execution):
    model = keras.Model(model.input, model.layers[2].output)
    model.compile("sgd", "mse", steps_per_execution=steps_per_execution)
    y = np.zeros((8, 6))
    for call in (model.fit, model.evaluate, lambda x, _, **options: model.predict(x, **options)):
        kernel.reset_mock()
        call(X, y, batch_size=4, verbose=0)
        assert kernel.call_count >= 2
    kernel.reset_mock()
    array(model(X))
    assert kernel.call_count == 1


@only_on("tensorflow")
def test_a_training_loop_of_ones_own_runs_the_kernel_and_can_be_saved(model, kernel, tmp_path):
    import tensorflow as tf

    def gradient(x):
        with tf.GradientTape() as tape:
            y = model(x, training=True)
        return tape.gradient(y, model.layers[2].trainable_weights[0]) + tf.reduce_sum(y)

    module = tf.Module()
    module.variables_, module.gradient = [w.value for w in model.variables], tf.function(gradient)
    wanted = module.gradient(tf.constant(X))
    assert kernel.call_count == 1
    tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    close(loaded.gradient(X), wanted)
    close(tf.function(gradient, jit_compile=True)(X), wanted)
    assert kernel.call_count == 1


@only_on("tensorflow")
def test_jit_compile_gets_the_portable_loop(model, kernel):
    model.compile("sgd", "mse", jit_compile=True)
    model.train_on_batch(X, np.zeros(8))
    found = model.predict_on_batch(X)
    assert not kernel.called
    close(found, model(X))


@only_on("tensorflow")
def test_a_function_that_has_run_still_converts(model):
    import onnxruntime
    import tensorflow as tf
    import tf2onnx

    specs = [tf.TensorSpec((None, None, 3), name="x")]
    function = tf.function(lambda x: model(x), input_signature=specs)
    wanted = model.predict(X, verbose=0)
    close(function(X), wanted)
    close(tf.function(function, jit_compile=True)(X), wanted)
    proto, _ = tf2onnx.convert.from_function(function, specs, opset=18)
    close(onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": X})[0], wanted)


@only_on("tensorflow")
def test_jacobians_work_and_second_derivatives_are_refused():
    import tensorflow as tf

    layer, x = FGLSTM(1, 2), tf.ones((1, 3, 2))
    with tf.GradientTape(persistent=True) as outer:
        outer.watch(x)
        y = layer(x)
        slope = outer.gradient(y, x)
    close(tf.reduce_sum(outer.jacobian(y, x), (0, 1)), slope)
    with pytest.raises(NotImplementedError, match="unroll=True"):
        outer.gradient(slope, x)


SERVE = """
import sys, numpy as np, tensorflow as tf
loaded = tf.saved_model.load(sys.argv[1])
np.save(sys.argv[1] + "/y.npy", loaded.serve(np.load(sys.argv[1] + "/x.npy")))
"""


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="it needs another package there")
def test_kerass_own_export_runs_in_a_new_process(model, tmp_path):
    wanted = model.predict(X, verbose=0)
    model.export(str(tmp_path), verbose=False)
    np.save(tmp_path / "x.npy", X)
    subprocess.run([sys.executable, "-c", SERVE, tmp_path], check=True)
    close(np.load(tmp_path / "y.npy"), wanted)


@only_on("jax")
def test_a_jitted_function_that_has_run_can_be_mapped_and_exported(model, kernel):
    import jax

    function = jax.jit(lambda x: model(x))
    wanted = array(function(X))
    assert kernel.call_count == 1
    close(jax.vmap(function)(X.reshape(2, 4, 5, 3)).reshape(8, 1), wanted)
    close(jax.export.export(function)(X).call(X), wanted)
    slope = jax.grad(lambda x: function(x).sum())
    close(jax.vmap(slope)(X[None])[0], slope(X))


@only_on("torch")
def test_pytorchs_transforms_and_second_derivatives():
    import torch

    layer, unrolled = FGLSTM(1, 2), FGLSTM(1, 2, unroll=True)
    x = torch.rand(2, 3, 2)
    for each in (layer, unrolled):
        each.build(x.shape)
    unrolled.set_weights(layer.get_weights())
    transforms = [
        lambda f: torch.autograd.functional.hessian(lambda x: f(x).sum(), x),
        lambda f: torch.autograd.functional.jacobian(f, x, vectorize=True),
        lambda f: torch.func.jacfwd(f)(x),
        lambda f: torch.func.vmap(f)(x[None]),
        lambda f: torch.compile(f, backend="eager")(x),
    ]
    layer.trainable = unrolled.trainable = False
    for transform in transforms:
        close(transform(layer), transform(unrolled))
