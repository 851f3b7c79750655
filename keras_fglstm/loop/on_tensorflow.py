"""TensorFlow, whose graphs call the kernel, or loops that XLA compiles.

Neither can be saved and converted, and a `tf.function` keeps its trace for whoever asks later. So
they go only into graphs that will never be handed on: those of Keras's own loops, ours, and those
that train under a gradient tape. Any other graph gets plain operations.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree
from tensorflow.python.eager import record
from tensorflow.python.saved_model import save_context

from keras_fglstm.loop.allocator import reuse_freed_memory
from keras_fglstm.loop.host import FlatCall, HostCall, Tensor, tensors_in
from keras_fglstm.loop.interface import Backend
from keras_fglstm.loop.threads import thread_count

# The functions of `fit`, `evaluate` and `predict`, and ours. If Keras renames its own, they only
# get slower.
PRIVATE = (
    "one_step_on_data",
    "one_step_on_data_distributed",
    "multi_step_on_data",
    "keras_fglstm_compiled",
)


class TensorFlow(Backend):
    compiles = True
    many_weights = 20_000

    def is_traced(self, value: Any) -> bool:
        return tf.is_symbolic_tensor(value)

    def may_be_exported(self, training: bool = False) -> bool:
        if tf.executing_eagerly() or tf.__internal__.get_enclosing_xla_context():
            return False
        name = getattr(tf.compat.v1.get_default_graph(), "name", "")
        private = name in PRIVATE or (training and record.could_possibly_record())
        return not private or save_context.in_save_context()

    def run(self, call: HostCall, inputs: Any, training: bool) -> Sequence[Tensor]:
        in_xla = tf.__internal__.get_enclosing_xla_context()
        if in_xla or self.may_be_exported(training) or not _on_cpu():
            return call.portable(inputs)
        flat, tensors = FlatCall(call, inputs), [*map(tf.convert_to_tensor, tensors_in(inputs))]
        # Without a tape, nobody can say yet which gradients will be asked for.
        taped = record.could_possibly_record()
        wanted = [
            x.dtype.is_floating and (not taped or record.should_record_backprop([x]))
            for x in tensors
        ]

        @tf.custom_gradient
        def forward(*tensors: Tensor) -> tuple:
            def gradient(*upstream: Tensor) -> list:
                dense = [tf.convert_to_tensor(d) for d in upstream]
                find = _kernel_gradient if flat.has_backward else _portable_gradient
                found = iter(find(flat, wanted, tensors, dense))
                return [next(found) if want else None for want in wanted]

            return _on_host(flat.forward, flat.shapes(tensors), tensors), gradient

        return forward(*tensors)

    def lanes(self) -> int:
        return thread_count() if _on_cpu() and not self.may_be_exported(training=True) else 1

    def compiled(self, function: Callable, xla: bool = True) -> Callable:
        @functools.lru_cache(maxsize=256)
        def trace(settings: Hashable, specs: tuple) -> Callable:
            def keras_fglstm_compiled(*tensors: Any) -> Any:
                return function(settings, *tensors)

            traced = tf.function(keras_fglstm_compiled, jit_compile=xla, autograph=False)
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

    def restored(self, variable: keras.Variable) -> np.ndarray:
        with tf.init_scope():
            return variable.numpy()

    def for_fit(self, batches: keras.utils.PyDataset) -> Any:
        # Keras would tune its prefetching in a thread. Half of the time that thread misses the call
        # to stop, and `fit` then waits for as long again as it has trained, up to a minute.
        def spec(first: np.ndarray, second: np.ndarray) -> Any:
            sizes = zip(first.shape[1:], second.shape[1:], strict=True)
            return tf.TensorSpec([None, *(a if a == b else None for a, b in sizes)], first.dtype)

        def batch(index: int) -> tuple:
            self.before_batch()
            return batches[index]

        count, options = len(batches), tf.data.Options()
        options.autotune.enabled = False
        dataset = tf.data.Dataset.from_generator(
            lambda: (batch(i) for i in range(count)),
            output_signature=tf.nest.map_structure(spec, batches[0], batches[1 % count]),
        )
        counted = dataset.apply(tf.data.experimental.assert_cardinality(count))
        return counted.prefetch(2).with_options(options)

    def before_batch(self) -> None:
        reuse_freed_memory()  # no sooner, or opening the generator would undo it

    def shares_batches(self) -> bool:
        return tf.distribute.get_strategy().num_replicas_in_sync > 1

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


def _on_cpu() -> bool:
    return not tf.config.get_visible_devices("GPU")


def _on_host(kernel: Callable, shapes: Sequence, tensors: Sequence[Tensor]) -> list[Tensor]:
    if tf.executing_eagerly():
        return [*map(tf.convert_to_tensor, kernel(*map(np.asarray, tensors)))]
    with record.stop_recording():
        outputs = tf.numpy_function(kernel, tensors, [tf.float32] * len(shapes), stateful=False)
    for output, shape in zip(outputs, shapes, strict=True):
        output.set_shape(shape)
    return outputs


def _kernel_gradient(call: FlatCall, wanted: list, tensors: Sequence, upstream: list) -> list:
    @tf.custom_gradient
    def backward(*given: Tensor) -> tuple:
        def refuse(*_: Tensor) -> None:
            raise NotImplementedError("A second or forward-mode derivative needs unroll=True.")

        shapes = [x.shape for x in itertools.compress(tensors, wanted)]
        return _on_host(functools.partial(call.backward, wanted), shapes, given), refuse

    return backward(*tensors, *upstream)


def _portable_gradient(call: FlatCall, wanted: list, tensors: Sequence, upstream: list) -> list:
    sources = [*itertools.compress(tensors, wanted)]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        outputs = call.portable(*tensors)
    return tape.gradient(outputs, sources, tuple(upstream))
