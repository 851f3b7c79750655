"""What differs between backends, mostly to run a time loop fast. It holds no equations."""

import functools
import os
import sys
import traceback
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import keras
from keras import ops, tree

Tensor: TypeAlias = Any
NAME = keras.backend.backend()
COMPILES = NAME in ("tensorflow", "jax")
# The state values of one loop. TensorFlow gives each loop a core, whose own cache it should fit.
# JAX spreads one loop over all cores, so it should fit the cache that they share.
SHARD = 14_000 if NAME == "tensorflow" else 140_000
MANY_WEIGHTS = 20_000 if NAME == "tensorflow" else 100_000  # from here, blocks of steps pay

if NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "jax":
    import jax


def exporting() -> bool:
    """Whether a converter is tracing the model. None of them reads XLA calls or custom gradients.

    Keras has no flag for this, so the callers tell: `Model.export` or one of the converters.
    """
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(
        name.startswith(("tf2onnx", "tensorflow.lite"))
        or (name.startswith("keras.") and ".export" in name)
        for name in modules
    )


def on_cpu() -> bool:
    """Whether the loops will run compiled on a CPU, which their sizes are tuned for."""
    if NAME == "tensorflow":
        return not tf.config.get_visible_devices("GPU") and not exporting()
    return NAME == "jax" and jax.default_backend() == "cpu" and not exporting()


def lanes() -> int:
    """How many independent loops run at once. Only TensorFlow on a CPU overlaps them."""
    return (os.cpu_count() or 1) if NAME == "tensorflow" and on_cpu() else 1


def fastest(activation: Callable) -> Callable:
    """The same function, in the form that XLA computes fastest."""
    return _sigmoid if COMPILES and activation is keras.activations.sigmoid else activation


def _sigmoid(z: Tensor) -> Tensor:
    return 0.5 * ops.tanh(0.5 * z) + 0.5


def compiled(function: Callable, xla: bool = True) -> Callable:
    """Compile `function(settings, *tensors)` once for each hashable `settings` and shape.

    The result is shared by every layer in the process. `xla=False` gives a TensorFlow graph, whose
    independent calls run side by side.
    """
    if NAME == "jax":
        return jax.jit(function, static_argnums=0)
    if NAME != "tensorflow":
        return function

    @functools.lru_cache(maxsize=256)
    def trace(settings: Hashable, specs: tuple) -> Callable:
        def bound(*tensors: Any) -> Any:
            return function(settings, *tensors)

        return tf.function(bound, jit_compile=xla, autograph=False).get_concrete_function(*specs)

    def call(settings: Hashable, *tensors: Any) -> Any:
        specs = tf.nest.map_structure(lambda t: tf.TensorSpec(t.shape, t.dtype), tensors)
        return trace(settings, specs)(*tensors)

    return call


def capacity(sequence: Tensor, multiple: int) -> Tensor:
    """The length to pad `sequence`'s first axis to.

    XLA compiles once a shape, so lengths that may vary from call to call share powers of two.
    """
    length = ops.shape(sequence)[0]
    if NAME == "tensorflow":
        varies = tf.executing_eagerly() or sequence.shape[0] is None
    else:
        varies = not is_traced(sequence)
    if not varies:
        return length + -length % multiple
    if isinstance(length, int):
        return max(64, 1 << (length - 1).bit_length())
    sizes = tf.constant([64 << i for i in range(24)])
    return sizes[tf.reduce_sum(tf.cast(sizes < length, "int32"))]


def new_buffer(length: Tensor, like: Tensor) -> Any:
    """Room for `length` tensors shaped as `like`, which are zero until written."""
    if NAME == "jax":
        return ops.zeros((length, *like.shape), like.dtype)
    return tf.TensorArray(like.dtype, size=length, element_shape=like.shape)


def write(buffer: Any, index: Tensor, value: Tensor) -> Any:
    if NAME == "jax":
        return jax.lax.dynamic_update_index_in_dim(buffer, value, index, 0)
    return buffer.write(index, value)


def finish(buffer: Any) -> Tensor:
    return buffer if NAME == "jax" else buffer.stack()


def read(tensor: Tensor, index: Tensor) -> Tensor:
    if NAME == "jax":
        return jax.lax.dynamic_index_in_dim(tensor, index, keepdims=False)
    return tf.gather(tensor, index)


def with_gradient(forward: Callable, backward: Callable, inputs: Any, training: bool) -> Any:
    """Return the outputs of `forward`, differentiated by `backward`.

    `forward(inputs, keep)` gives `(outputs, kept)`, and `backward(inputs, kept, upstream)` gives
    the gradient of `inputs`. `ops.custom_gradient` cannot skip the keeping when nothing needs it.
    """
    if NAME == "jax":

        def remember(inputs: Any) -> Any:
            outputs, kept = forward(inputs, True)
            return outputs, (inputs, kept)

        function = jax.custom_vjp(lambda inputs: forward(inputs, False)[0])
        function.defvjp(remember, lambda saved, upstream: (backward(*saved, upstream),))
        return function(inputs)

    @tf.custom_gradient
    def run(*flat: Tensor) -> Any:
        # TensorFlow cannot tell whether a gradient will follow, so `training` is the guess.
        hidden = tree.pack_sequence_as(inputs, [tf.stop_gradient(x) for x in flat])  # from a tape
        outputs, kept = forward(hidden, training)

        def gradient(*upstream: Tensor) -> list:
            dense = tree.pack_sequence_as(outputs, [tf.convert_to_tensor(u) for u in upstream])
            saved = kept if training else forward(hidden, True)[1]
            return tree.flatten(backward(tree.pack_sequence_as(inputs, flat), saved, dense))

        return outputs, gradient

    return run(*tree.flatten(inputs))


def _product(matrix: Tensor, transposed: Tensor, columns: Tensor) -> tuple[Tensor, Callable]:
    def gradient(upstream: Tensor) -> tuple[Tensor, ...]:
        back = ops.matmul(transposed, upstream)
        if columns.shape[-1] == 1:  # XLA writes an outer product faster along the longer side
            return ops.zeros_like(matrix), columns * ops.swapaxes(upstream, -1, -2), back
        return ops.matmul(upstream, ops.swapaxes(columns, -1, -2)), ops.zeros_like(transposed), back

    return ops.matmul(matrix, columns), gradient


def with_transpose(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Prepare a matrix for `product`. XLA's fast kernel does not take a transposed left side."""
    return matrix, ops.swapaxes(matrix, -1, -2)


def product(pair: tuple[Tensor, Tensor], columns: Tensor) -> Tensor:
    """`matrix @ columns`, for a pair from `with_transpose`."""
    if not COMPILES or exporting():
        return ops.matmul(pair[0], columns)
    return ops.custom_gradient(_product)(*pair, columns)


def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`ops.where`, with a gradient that XLA compiles to faster code.

    XLA copies cheap operations into each of their users, until a kernel reads more arrays than it
    can vectorize. It never copies a division, so the gradient is dropped by dividing by infinity.
    """
    if not COMPILES or exporting():
        return ops.where(condition, a, b)

    @ops.custom_gradient
    def choose(divisor: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Callable]:
        def gradient(upstream: Tensor) -> tuple[Tensor, ...]:
            passed = upstream / divisor
            return ops.zeros_like(divisor), passed, upstream - passed

        return ops.where(divisor == 1, a, b), gradient

    return choose(ops.where(condition, ops.ones_like(a), float("inf")), a, b)


def is_traced(value: Any) -> bool:
    """Whether `value` stands for numbers that are not known yet."""
    if NAME == "tensorflow":
        return tf.is_symbolic_tensor(value)
    return NAME == "jax" and isinstance(value, jax.core.Tracer)


def in_foreign_graph(value: Any) -> bool:
    """Whether `value` comes from a `tf.data` pipeline while Keras runs on another backend."""
    tensorflow = sys.modules.get("tensorflow")
    return NAME != "tensorflow" and tensorflow is not None and tensorflow.is_symbolic_tensor(value)


def call_from_tf_data(layer: keras.layers.Layer, inputs: Tensor) -> Tensor:
    tensorflow = sys.modules["tensorflow"]
    spec = layer(keras.KerasTensor(tuple(inputs.shape)))
    outputs = tensorflow.numpy_function(
        lambda x: ops.convert_to_numpy(layer(x)), [inputs], spec.dtype
    )
    return tensorflow.ensure_shape(outputs, spec.shape)
