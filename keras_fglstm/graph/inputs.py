"""Check what a user gives a model, and make it the arrays that the model takes."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.matching import Matcher
from keras_fglstm.graph.asking import traits_of
from keras_fglstm.graph.walk import Graph
from keras_fglstm.schema import Schema


def arrays_of(cohort: Cohort, inputs: Sequence[keras.KerasTensor]) -> list[np.ndarray]:
    """A cohort's series and statics, in the order of a model's inputs."""
    if sorted(x.ndim for x in inputs) not in ([3], [2], [2, 3]):
        raise ValueError(
            "A cohort fills one series and one table of static variables. Received: a model with "
            f"inputs of shapes {[x.shape for x in inputs]}. Give it arrays."
        )
    if cohort.static is None and any(x.ndim == 2 for x in inputs):
        raise ValueError(
            "The model takes static variables. Received: cohort.static=None. "
            "Load the cohort with static=."
        )
    return [np.asarray(cohort.x if x.ndim == 3 else cohort.static) for x in inputs]


def filled(array: np.ndarray, size: int, value: float) -> np.ndarray:
    """`array` with rows of `value` added, up to a batch size that has been compiled."""
    if len(array) == size:
        return array
    rest = np.full((size - len(array), *array.shape[1:]), value, array.dtype)
    return np.concatenate([array, rest])


class Inputs:
    """Turns what `model.predict` takes, or a cohort, into one checked array for each input."""

    def __init__(self, graph: Graph, schema: Schema | None = None) -> None:
        self._nested, self._schema = graph.inputs, schema
        self.specs = tree.flatten(graph.inputs)
        checks = [(traits_of(node).check, node.inputs[0]) for node in graph.nodes]
        self._checks = [[c for c, read in checks if c and read is x] for x in self.specs]

    def __call__(self, given: Any, one_step: bool = False) -> list[np.ndarray]:
        """With `one_step`, a series is `(stays, features)`."""
        wanted, names = self.specs, [x.name for x in self.specs]
        free = (None,) if one_step else (None, None)  # a model that needs one length says so itself
        shapes = [(*free, *x.shape[2:]) if x.ndim > 2 else x.shape for x in wanted]
        if isinstance(given, Cohort):
            parts = arrays_of(Matcher(self._schema, accept_shift=True)(given), wanted)
        elif isinstance(given, dict):
            parts = [given[key] for key in self.keys if key in given]
        elif isinstance(given, list | tuple) and (wanted[1:] or np.ndim(given) > len(shapes[0])):
            parts = list(given)
        else:
            parts = [given]
        if len(parts) != len(wanted):
            raise ValueError(
                f"The model has the inputs {names}. Received: {len(parts)} of them. "
                "Pass one array for each, in a list as for predict()."
            )
        arrays = [_array(*each) for each in zip(parts, wanted, shapes, strict=True)]
        if len({len(array) for array in arrays}) > 1:
            raise ValueError(
                "Every input needs one row for each stay. "
                f"Received: shapes {[array.shape for array in arrays]}"
            )
        for array, checks in zip(arrays, self._checks, strict=True):
            for check in checks:
                check(array[:, None] if one_step else array)
        return arrays

    @property
    def keys(self) -> list[str]:
        """The keys under which a dict holds the inputs."""
        by_key = isinstance(self._nested, dict)
        return sorted(self._nested) if by_key else [x.name for x in self.specs]


def _array(part: Any, spec: keras.KerasTensor, shape: tuple) -> np.ndarray:
    array = np.asarray(ops.convert_to_numpy(part) if ops.is_tensor(part) else part, spec.dtype)
    pairs = zip(shape[1:], array.shape[1:], strict=False)
    if array.ndim != len(shape) or any(a not in (None, b) for a, b in pairs):
        needed = ", ".join(["stays", *(str(n or "steps") for n in shape[1:])])
        raise ValueError(
            f"The input {spec.name!r} needs the shape ({needed}). "
            f"Received: shape {array.shape}. For one stay, add an axis with [None]."
        )
    if np.isinf(array).any():
        raise ValueError(
            "Values must be finite, with NaN where nothing was measured. Received: an "
            f"infinite value at {np.argwhere(np.isinf(array))[0].tolist()} of {spec.name!r}"
        )
    return array
