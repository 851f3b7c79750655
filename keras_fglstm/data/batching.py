"""Which stays form each batch, and to how many steps it is padded."""

from collections.abc import Iterator, Sequence

import numpy as np

FEWEST_STEPS = 8
MOST_PADDED = 4  # times the steps that exist, in a run of stays that must keep its order


def padded_steps(longest: int) -> int:
    """The first of 8, 12, 16, 24, 32, 48 and so on that holds the longest stay of a batch.

    A backend may compile once for each size, so there are few.
    """
    power = 1 << (max(int(longest), FEWEST_STEPS) - 1).bit_length()
    return 3 * power // 4 if FEWEST_STEPS < longest <= 3 * power // 4 else power


def told_apart(steps: Sequence[int]) -> list[int]:
    """The steps to pad each batch of a Keras dataset to, given those that it needs.

    On TensorFlow, Keras takes any size that the first two batches share as fixed. So those differ,
    unless all are the same.
    """
    if len(set(steps)) > 1 and steps[0] == steps[1]:
        return [padded_steps(steps[0] + 1), *steps[1:]]
    return list(steps)


def in_order(lengths: np.ndarray, most_steps: int) -> Iterator[slice]:
    """Runs of consecutive stays that hold at most `most_steps` when padded, or else one stay.

    A run also ends before it becomes mostly padding, unless it is too small for that to matter.
    """
    start, longest, total = 0, 0, 0
    for stay, length in enumerate(lengths.tolist()):
        longest, total = max(longest, length), total + length
        allowed = min(most_steps, MOST_PADDED * total + most_steps // 32)
        if stay > start and (stay + 1 - start) * longest > allowed:
            yield slice(start, stay)
            start, longest, total = stay, length, length
    if len(lengths):
        yield slice(start, len(lengths))


def pad(values: np.ndarray, steps: int) -> np.ndarray:
    """`(stays, steps, columns)`: the values, followed by as many steps of NaN as they lack."""
    if values.shape[1] == steps:
        return values
    padded = np.full((len(values), steps, values.shape[2]), np.nan, np.float32)
    padded[:, : values.shape[1]] = values
    return padded
