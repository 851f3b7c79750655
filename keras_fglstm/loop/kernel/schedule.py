"""Which steps each stay takes, and which stays share a vector."""

from typing import NamedTuple

import numpy as np

from keras_fglstm.loop.kernel.running import compiled, read_only


class Schedule(NamedTuple):
    """It has one row for each group, or a single row if all groups take the same steps.

    Attributes:
        steps: The steps that are taken, one stay and row after another.
        starts: `(rows, stays)`: where each stay's steps begin in `steps`.
        counts: `(rows, stays)`: how many there are.
        order: `(rows, stays)`: the stays from the longest to the shortest.
    """

    steps: np.ndarray
    starts: np.ndarray
    counts: np.ndarray
    order: np.ndarray


def schedule(x: np.ndarray, mask: np.ndarray, indicators: np.ndarray) -> Schedule:
    """The steps that `mask` lets through, and for each group those at which it was measured.

    `indicators` holds the group of each feature, whose indicators are the second channel of `x`.
    If it is empty, groups skip nothing of their own.
    """
    rows = int(indicators.max()) + 1 if len(indicators) else 1
    steps, starts, counts = _steps_taken(x, read_only(mask, bool), indicators, rows)
    return Schedule(steps, starts, counts, np.argsort(-counts, axis=1, kind="stable"))


@compiled
def _steps_taken(x: np.ndarray, mask: np.ndarray, groups: np.ndarray, rows: int) -> tuple:
    stays, length = mask.shape
    features = len(groups)
    steps = np.empty(mask.sum() * rows, np.int32)  # only the pages that are written take memory
    starts, counts = np.empty((rows, stays), np.int64), np.empty((rows, stays), np.int64)
    own, sizes, end = np.empty((rows, length + 1), np.int32), np.empty(rows, np.uint32), 0
    measured, alone = np.ones(rows, np.uint8), features > 0
    for feature in range(features):
        alone &= groups[feature] == feature
    for stay in range(stays):
        sizes[:] = 0
        for step in range(length):
            if not mask[stay, step]:
                continue
            flags = x[stay, step, features : 2 * features]
            if alone:  # one feature a group, which takes a few vector instructions
                for feature in range(features):
                    measured[feature] = flags[feature] != 0
            elif features:
                measured[:] = 0
                for feature in range(features):
                    measured[groups[feature]] |= flags[feature] != 0
            for row in range(rows):  # with no branch, which the processor could not predict
                own[row, sizes[row]] = step
                sizes[row] += measured[row]
        for row in range(rows):
            starts[row, stay], counts[row, stay] = end, sizes[row]
            for i in range(sizes[row]):
                steps[end + i] = own[row, i]
            end += sizes[row]
    return steps, starts, counts
