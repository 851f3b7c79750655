"""Spare the portable loop's backward pass the products that the forward pass has done.

A step hands each of its costly sums to a `Keep`, and goes on with what that returns. Going forward,
it notes them. When the step runs again for its gradient, it returns the noted ones, and XLA drops
the products that nothing then reads.
"""

from collections.abc import Callable, Sequence

from keras import ops

from keras_fglstm.loop.backend import Tensor

type Keep = Callable[[Tensor], Tensor]


def forget(sums: Tensor) -> Tensor:
    return sums


def noting(notes: list[Tensor]) -> Keep:
    def keep(sums: Tensor) -> Tensor:
        notes.append(sums)
        return sums

    return keep


def replaying(notes: Sequence[Tensor]) -> Keep:
    """Gives each note in turn, with the gradient of the sums that it stands for."""
    noted = iter(notes)
    return lambda sums: ops.custom_gradient(_in_place_of)(next(noted), sums)


def _in_place_of(note: Tensor, sums: Tensor) -> tuple[Tensor, Callable]:
    return note, lambda upstream: (ops.zeros_like(upstream), upstream)
