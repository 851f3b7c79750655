"""A computation that can leave the backend for a kernel on NumPy arrays."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops, tree

from keras_fglstm.loop.starting import start_numba

type Tensor = Any


@dataclass(frozen=True)
class HostCall:
    """One function twice: on tensors, and as a kernel on NumPy arrays.

    Each takes one nested structure of inputs, in which some may be None. The outputs are a list of
    float32 tensors.

    Attributes:
        portable: The function in `keras.ops`. It uses no tensor but its inputs.
        forward: The same on arrays.
        shapes: The outputs' shapes, from the structure with each tensor's shape in its place.
        backward: `backward(inputs, upstream, wanted)` gives the structure with the gradients, of
            which those may be None that are zero or not `wanted`. Without it, the backend
            differentiates `portable`.
    """

    portable: Callable[[Any], Sequence[Tensor]]
    forward: Callable[[Any], Sequence[Any]]
    shapes: Callable[[Any], Sequence[tuple]]
    backward: Callable[[Any, Sequence[Any], Any], Any] | None = None


class FlatCall:
    """A `HostCall` on the flat list of its tensors, as backends want it."""

    def __init__(self, call: HostCall, inputs: Any) -> None:
        leaves = tree.flatten(inputs)
        self.has_backward, self._call = call.backward is not None, call
        self._present = [x is not None for x in leaves]
        self._structure = tree.pack_sequence_as(inputs, [0] * len(leaves))

    def _nested(self, values: Sequence) -> Any:
        given = iter(values)
        leaves = [next(given) if present else None for present in self._present]
        return tree.pack_sequence_as(self._structure, leaves)

    def portable(self, *tensors: Tensor) -> tuple:
        return tuple(self._call.portable(self._nested(tensors)))

    def forward(self, *arrays: Any) -> tuple:
        start_numba()
        return tuple(self._call.forward(self._nested(arrays)))

    def shapes(self, tensors: Sequence[Tensor]) -> Sequence[tuple]:
        return self._call.shapes(self._nested([_Shape(x.shape) for x in tensors]))

    def backward(self, wanted: Sequence[bool], *arrays: Any) -> tuple:
        """The wanted gradients, from the inputs and then the outputs' gradients."""
        assert self._call.backward
        inputs, upstream = arrays[: len(wanted)], arrays[len(wanted) :]
        found = self._call.backward(self._nested(inputs), upstream, self._nested(wanted))
        gradients = itertools.compress(tree.flatten(found), self._present)
        pairs = itertools.compress(zip(gradients, inputs, strict=True), wanted)
        return tuple(np.zeros_like(x) if gradient is None else gradient for gradient, x in pairs)


class _Shape:
    """A shape that is one leaf of a structure, which a tuple would not be."""

    def __init__(self, shape: Any) -> None:
        self._sizes = tuple(shape)

    def __getitem__(self, index: Any) -> Any:
        return self._sizes[index]


def tensors_in(inputs: Any) -> list[Tensor]:
    """What a `FlatCall` takes. It holds none itself, since a backend may keep it for long."""
    return [ops.convert_to_tensor(x) for x in tree.flatten(inputs) if x is not None]
