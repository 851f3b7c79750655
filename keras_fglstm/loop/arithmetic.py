"""Operations for use inside a loop, in the forms that XLA compiles to the fastest code."""

from collections.abc import Callable

import keras
from keras import ops

from keras_fglstm.loop.backend import Tensor, backend


def fastest(activation: Callable) -> Callable:
    """The same function, in the form that XLA computes fastest."""
    return _sigmoid if backend.compiles and activation is keras.activations.sigmoid else activation


def _sigmoid(z: Tensor) -> Tensor:
    return 0.5 * ops.tanh(0.5 * z) + 0.5


def _product(matrix: Tensor, transposed: Tensor, columns: Tensor) -> tuple[Tensor, Callable]:
    def gradient(upstream: Tensor) -> tuple[Tensor, ...]:
        back = ops.matmul(transposed, upstream)
        return ops.matmul(upstream, ops.swapaxes(columns, -1, -2)), ops.zeros_like(transposed), back

    return ops.matmul(matrix, columns), gradient


def with_transpose(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Prepare a matrix for `product`. XLA's fast kernel does not take a transposed left side."""
    return matrix, ops.swapaxes(matrix, -1, -2)


def product(pair: tuple[Tensor, Tensor], columns: Tensor) -> Tensor:
    """`matrix @ columns`, for a pair from `with_transpose`."""
    if not backend.compiles:
        return pair[0] @ columns  # a Python loop would feel the checks of `ops.matmul`
    if backend.may_be_exported():
        return ops.matmul(pair[0], columns)
    return ops.custom_gradient(_product)(*pair, columns)


def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`ops.where`, with a gradient that XLA compiles to faster code.

    XLA copies cheap operations into each of their users, until a kernel reads more arrays than it
    can vectorize. It never copies a division, so the gradient is dropped by dividing by infinity.
    """
    if not backend.compiles or backend.may_be_exported():
        return ops.where(condition, a, b)

    @ops.custom_gradient
    def choose(divisor: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Callable]:
        def gradient(upstream: Tensor) -> tuple[Tensor, ...]:
            passed = upstream / divisor
            return ops.zeros_like(divisor), passed, upstream - passed

        return ops.where(divisor == 1, a, b), gradient

    return choose(ops.where(condition, ops.ones_like(a), float("inf")), a, b)
