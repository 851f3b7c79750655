"""Operations for use inside a loop, in the forms that XLA compiles to the fastest code."""

from collections.abc import Callable
from typing import NamedTuple

import keras
from keras import ops

from keras_fglstm.loop.backend import Tensor, backend
from keras_fglstm.loop.interface import piled


def fastest(activation: Callable) -> Callable:
    """The same function, in the form that XLA computes fastest."""
    return _sigmoid if backend.compiles and activation is keras.activations.sigmoid else activation


def _sigmoid(z: Tensor) -> Tensor:
    return 0.5 * ops.tanh(0.5 * z) + 0.5


class Matrix(NamedTuple):
    """A matrix for `product`. XLA's fast kernel does not take a transposed left side.

    Attributes:
        whole: The matrix.
        transposed: Its transpose, as the rows for each part of the columns that it multiplies.
    """

    whole: Tensor
    transposed: tuple


def with_transpose(matrix: Tensor, *cuts: int) -> Matrix:
    """`cuts` says where each part begins, after the first."""
    transposed = ops.swapaxes(matrix, -1, -2)
    return Matrix(matrix, tuple(ops.split(transposed, cuts, axis=-2)) if cuts else (transposed,))


def in_halves(matrix: Matrix) -> Matrix:
    """A matrix of two axes as two bands of rows, whose products can run on a thread each."""

    def halves(x: Tensor) -> Tensor:
        return ops.reshape(_even(x), (2, -1, x.shape[1]))

    return Matrix(halves(matrix.whole), tuple(map(halves, matrix.transposed)))


def _even(x: Tensor) -> Tensor:
    return ops.pad(x, ((0, x.shape[0] % 2), (0, 0)))


def _times(left: Tensor, right: Tensor, rows: int) -> Tensor:
    if len(left.shape) == len(right.shape):
        return ops.matmul(left, right)
    halves = ops.matmul(left, ops.stack([right, right]))
    return ops.reshape(halves, (-1, right.shape[1]))[:rows]


def product(matrix: Matrix, *parts: Tensor) -> Tensor:
    """The matrix times the parts, one below another. A part that needs no gradient costs none."""
    if not backend.compiles:
        return backend.matmul(matrix.whole, parts)
    if backend.may_be_exported():
        return ops.matmul(matrix.whole, piled(parts))
    return ops.custom_gradient(_product)(matrix.whole, *matrix.transposed, *parts)


def _product(matrix: Tensor, *rest: Tensor) -> tuple[Tensor, Callable]:
    transposed, parts = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    columns = piled(parts)

    def gradient(upstream: Tensor) -> tuple[Tensor, ...]:
        is_halved = len(matrix.shape) > len(upstream.shape)
        own = ops.matmul(_even(upstream) if is_halved else upstream, ops.swapaxes(columns, -1, -2))
        pairs = zip(transposed, parts, strict=True)
        back = (_times(rows, upstream, part.shape[-2]) for rows, part in pairs)
        return ops.reshape(own, matrix.shape), *map(ops.zeros_like, transposed), *back

    return _times(matrix, columns, transposed[0].shape[-1]), gradient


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
