"""Arrays that know the names of their columns, so that plots can label themselves."""

from typing import Any

import numpy as np
from keras import tree

from keras_fglstm.schema import Schema


class Labelled(np.ndarray):
    """An array with one entry for each of a model's input columns.

    Taking some stays keeps the names. Any other operation might move the columns, and drops them.

    Attributes:
        names: The columns' names.
        window_minutes: The length of a step, or None for static variables.
    """

    names: list[str] | None = None
    window_minutes: float | None = None

    def __getitem__(self, index: Any) -> Any:
        result = super().__getitem__(index)
        if isinstance(result, Labelled) and not isinstance(index, tuple) and self._has_stays:
            result.names, result.window_minutes = self.names, self.window_minutes
            result._has_stays = result.ndim == self.ndim
        return result

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    _has_stays = False


def labelled(values: np.ndarray, schema: Schema | None, rank: int) -> np.ndarray:
    """`values` with the schema's names, for an input of rank 3 (series) or 2 (statics)."""
    names = schema and (schema.features if rank == 3 else schema.static_features)
    if not schema or not names or len(names) != values.shape[rank - 1]:
        return values
    result = values.view(Labelled)
    result.names, result._has_stays = names, True
    result.window_minutes = schema.window_minutes if rank == 3 else None
    return result


def names_in(arrays: Any, rank: int) -> list[str] | None:
    """The names of the series (rank 3) or of the statics (rank 2) among nested arrays."""
    for array in tree.flatten(arrays):
        if isinstance(array, Labelled) and bool(array.window_minutes) == (rank == 3):
            return array.names
    return None
