"""JAX, which compiles a whole training step with XLA."""

from collections.abc import Callable
from typing import Any

import jax
from keras import ops

from keras_fglstm.loop.interface import Backend, Tensor


class Jax(Backend):
    compiles = True
    shard, many_weights = 140_000, 100_000  # one loop spreads over all cores and their cache

    def is_traced(self, value: Any) -> bool:
        return isinstance(value, jax.core.Tracer)

    def on_cpu(self) -> bool:
        return jax.default_backend() == "cpu" and not self.exporting()

    def compiled(self, function: Callable, xla: bool = True) -> Callable:
        return jax.jit(function, static_argnums=0)

    def length_varies(self, sequence: Tensor) -> bool:
        return not self.is_traced(sequence)

    def new_buffer(self, length: Tensor, like: Tensor) -> Any:
        return ops.zeros((length, *like.shape), like.dtype)

    def write(self, buffer: Any, index: Tensor, value: Tensor) -> Any:
        return jax.lax.dynamic_update_index_in_dim(buffer, value, index, 0)

    def finish(self, buffer: Any) -> Tensor:
        return buffer

    def read(self, tensor: Tensor, index: Tensor) -> Tensor:
        return jax.lax.dynamic_index_in_dim(tensor, index, keepdims=False)

    def with_gradient(
        self, forward: Callable, backward: Callable, inputs: Any, training: bool
    ) -> Any:
        def remember(inputs: Any) -> Any:
            outputs, kept = forward(inputs, True)
            return outputs, (inputs, kept)

        function = jax.custom_vjp(lambda inputs: forward(inputs, False)[0])
        function.defvjp(remember, lambda saved, upstream: (backward(*saved, upstream),))
        return function(inputs)
