"""TensorFlow, whose graphs call loops that XLA compiles."""

import functools
import os
from collections.abc import Callable, Hashable
from typing import Any

import keras
import tensorflow as tf
from keras import tree

from keras_fglstm.loop.interface import Backend, Tensor


class TensorFlow(Backend):
    compiles = True
    shard, many_weights = 14_000, 20_000  # each loop gets a core and that core's cache

    def is_traced(self, value: Any) -> bool:
        return tf.is_symbolic_tensor(value)

    def on_cpu(self) -> bool:
        return not tf.config.get_visible_devices("GPU") and not self.exporting()

    def lanes(self) -> int:
        return (os.cpu_count() or 1) if self.on_cpu() else 1

    def compiled(self, function: Callable, xla: bool = True) -> Callable:
        @functools.lru_cache(maxsize=256)
        def trace(settings: Hashable, specs: tuple) -> Callable:
            def bound(*tensors: Any) -> Any:
                return function(settings, *tensors)

            traced = tf.function(bound, jit_compile=xla, autograph=False)
            return traced.get_concrete_function(*specs)

        def call(settings: Hashable, *tensors: Any) -> Any:
            specs = tf.nest.map_structure(lambda t: tf.TensorSpec(t.shape, t.dtype), tensors)
            return trace(settings, specs)(*tensors)

        return call

    def with_width(self, x: Tensor, rank: int, width: int) -> Tensor:
        # `predict` forgets a dimension that changed between calls, and a width of 1 broadcasts.
        if self.is_traced(x) and (x.shape.rank is None or x.shape[-1] is None):
            return tf.ensure_shape(x, (*[None] * (rank - 1), width), name="wrong_input_width")
        return x

    def was_restored(self, variable: keras.Variable) -> bool:
        with tf.init_scope():
            return bool(variable.numpy().any())

    def sum_over_devices(self, x: Tensor) -> Tensor:
        replica = tf.distribute.get_replica_context()
        if replica is None or replica.num_replicas_in_sync == 1:
            return x
        return replica.all_reduce("SUM", x)

    def in_tf_data(self, value: Any) -> bool:
        graph = value.graph if self.is_traced(value) else None
        while graph is not None and not getattr(graph, "name", "").startswith("Dataset_"):
            graph = getattr(graph, "outer_graph", None)
        return graph is not None

    def call_in_tf_data(self, call: Callable, inputs: Tensor) -> Tensor:
        return call(inputs)

    def length_varies(self, sequence: Tensor) -> bool:
        return tf.executing_eagerly() or sequence.shape[0] is None

    def new_buffer(self, length: Tensor, like: Tensor) -> Any:
        return tf.TensorArray(like.dtype, size=length, element_shape=like.shape)

    def write(self, buffer: Any, index: Tensor, value: Tensor) -> Any:
        return buffer.write(index, value)

    def finish(self, buffer: Any) -> Tensor:
        return buffer.stack()

    def read(self, tensor: Tensor, index: Tensor) -> Tensor:
        return tf.gather(tensor, index)

    def with_gradient(
        self, forward: Callable, backward: Callable, inputs: Any, training: bool
    ) -> Any:
        @tf.custom_gradient
        def run(*flat: Tensor) -> Any:
            # TensorFlow cannot tell whether a gradient will follow, so `training` is the guess.
            hidden_from_tape = tree.pack_sequence_as(inputs, [tf.stop_gradient(x) for x in flat])
            outputs, kept = forward(hidden_from_tape, training)

            def gradient(*upstream: Tensor) -> list:
                dense = tree.pack_sequence_as(outputs, [tf.convert_to_tensor(u) for u in upstream])
                saved = kept if training else forward(hidden_from_tape, True)[1]
                return tree.flatten(backward(tree.pack_sequence_as(inputs, flat), saved, dense))

            return outputs, gradient

        return run(*tree.flatten(inputs))
