"""JAX, which compiles a whole training step with XLA.

A trace is cached, and may later be exported, mapped or moved to another device. So the kernel is an
operation of its own, which becomes a callback or the portable loop only when XLA's code is made.
"""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from keras import ops

from keras_fglstm.loop.host import FlatCall, HostCall, Tensor, tensors_in
from keras_fglstm.loop.interface import Backend
from keras_fglstm.loop.starting import start_numba


class Jax(Backend):
    compiles = True
    many_weights = 100_000

    def is_traced(self, value: Any) -> bool:
        return isinstance(value, jax.core.Tracer)

    def run(self, call: HostCall, inputs: Any, training: bool) -> Sequence[Tensor]:
        if jax.default_backend() != "cpu" or jax.device_count() > 1:
            return call.portable(inputs)
        flat, tensors = FlatCall(call, inputs), tensors_in(inputs)

        def forward(*tensors: Tensor) -> tuple:
            return _on_host(flat.forward, flat.portable, flat.shapes(tensors), tensors)

        def remember(*given: Any) -> tuple:
            values = [x.value for x in given]
            return forward(*values), (values, [() if x.perturbed else None for x in given])

        def backward(saved: tuple, upstream: tuple) -> tuple:
            values, wanted = saved[0], [mark is not None for mark in saved[1]]
            dense = [
                jnp.zeros(d.shape, d.dtype) if isinstance(d, SymbolicZero) else d for d in upstream
            ]
            portable = functools.partial(_portable_gradient, flat, wanted)
            if flat.has_backward:
                shapes = [x.shape for x in itertools.compress(values, wanted)]
                kernel = functools.partial(flat.backward, wanted)
                found = iter(_on_host(kernel, portable, shapes, [*values, *dense]))
            else:
                found = iter(portable(*values, *dense))
            return tuple(next(found) if want else None for want in wanted)

        if not any(map(self.is_traced, tensors)):
            return forward(*tensors)
        function = jax.custom_vjp(forward)
        function.defvjp(remember, backward, symbolic_zeros=True)
        return function(*tensors)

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


def _portable_gradient(call: FlatCall, wanted: Sequence[bool], *tensors: Tensor) -> tuple:
    """`FlatCall.backward` on tensors."""
    inputs, upstream = tensors[: len(wanted)], tensors[len(wanted) :]

    def of_wanted(*some: Tensor) -> tuple:
        given = iter(some)
        return call.portable(
            *(next(given) if w else x for w, x in zip(wanted, inputs, strict=True))
        )

    return jax.vjp(of_wanted, *itertools.compress(inputs, wanted))[1](upstream)


def _on_host(kernel: Callable, portable: Callable, shapes: Sequence, tensors: Sequence) -> tuple:
    shapes = tuple(map(tuple, shapes))
    return tuple(_KERNEL.bind(*tensors, kernel=kernel, portable=portable, shapes=shapes))


def _at_once(*tensors: Tensor, kernel: Callable, **_: Any) -> list:
    return [*map(jnp.asarray, kernel(*map(np.asarray, tensors)))]


def _abstract(*tensors: Any, shapes: tuple, **_: Any) -> list:
    return [jax.core.ShapedArray(shape, "float32") for shape in shapes]


def _mapped(tensors: Sequence, axes: Sequence, *, portable: Callable, **_: Any) -> tuple:
    outputs = jax.vmap(portable, tuple(axes))(*tensors)
    return outputs, [0] * len(outputs)


def _lowered(context: Any, *operands: Any, kernel: Callable, portable: Callable, **_: Any) -> Any:
    module = context.module_context
    if module.lowering_parameters.for_export or tuple(module.platforms) != ("cpu",):
        return mlir.lower_fun(portable, multiple_results=True)(context, *operands)
    loading = _loading(os.getpid())

    def callback(*arrays: Any) -> Any:
        loading.result()
        return kernel(*arrays)

    # Unlike pure_callback, this hands over XLA's buffers without copying them.
    types = context.avals_in, context.avals_out
    return mlir.emit_python_callback(
        context, callback, None, list(operands), *types, has_side_effect=False, returns_token=False
    )[0]


@functools.cache
def _loading(process: int) -> Future:
    """Start Numba while XLA compiles, which comes next and leaves Python idle."""
    pool = ThreadPoolExecutor(1)
    loading = pool.submit(start_numba)
    pool.shutdown(wait=False)
    return loading


_KERNEL = Primitive("keras_fglstm_kernel")
_KERNEL.multiple_results = True
_KERNEL.def_impl(_at_once)
_KERNEL.def_abstract_eval(_abstract)
batching.primitive_batchers[_KERNEL] = _mapped
mlir.register_lowering(_KERNEL, _lowered, cacheable=False)
