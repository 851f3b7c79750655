"""Which column belongs to which group."""

import numbers
from collections.abc import Sequence

import numpy as np

from keras_fglstm import _checks

Groups = int | Sequence[int]


def group_ids(groups: Groups) -> np.ndarray:
    """One group id for each feature."""
    if isinstance(groups, numbers.Number):
        return np.arange(_checks.positive_integer("groups", groups))  # type: ignore[arg-type]
    ids = np.asarray(groups)
    if (
        ids.ndim != 1
        or ids.dtype.kind not in "iu"
        or not np.array_equal(np.unique(ids), np.arange(len(np.unique(ids))))
    ):
        raise ValueError(
            "`groups` must be a number of groups, or one group id for each feature, with ids that "
            f"count from 0 and skip none. Received: groups={groups!r}"
        )
    return ids.astype(int)


def group_mask(rows: int, columns: int, groups: Groups) -> np.ndarray:
    """The mask of the FG-LSTM paper's equation 7: 1 where an input and a unit share a group.

    Args:
        rows: The number of inputs.
        columns: The number of units. Unit j belongs to group `j % number_of_groups`.
        groups: A number of groups, so that input i belongs to `i % groups`; or one group id for
            each feature, so that it belongs to `groups[i % len(groups)]`.

    Returns:
        A float32 array of shape `(rows, columns)`.
    """
    ids = group_ids(groups)
    inputs = np.resize(ids, _checks.positive_integer("rows", rows))
    units = np.arange(_checks.positive_integer("columns", columns)) % (ids.max() + 1)
    return (inputs[:, None] == units).astype("float32")
