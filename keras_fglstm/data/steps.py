"""Values at each step of many stays, held without padding until a tensor is asked for.

The *rows* of some stays are `(lengths.sum(), columns)`: all steps of the first stay, then all of
the second, and so on.
"""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

MAX_PADDING_GB = 2.0

# A padded tensor, or a function from the positions of stays to their rows.
Source = np.ndarray | Callable[[np.ndarray], np.ndarray]


class Steps:
    """A selection of stays from a source, which is read only when their values are needed.

    Args:
        source: Where the values are.
        lengths: `(stays,)`: the steps that each stay of the source has.
        width: The number of columns.
        fixed: The length of every stay, or None for whole stays.
    """

    def __init__(self, source: Source, lengths: np.ndarray, width: int, fixed: int | None) -> None:
        self.lengths, self.width, self.fixed = lengths, width, fixed
        # One attribute, so that no thread sees a new source with the old positions.
        self._selection: tuple[Source, np.ndarray | None] = (source, None)

    @classmethod
    def of_rows(cls, rows: np.ndarray, lengths: np.ndarray, fixed: int | None = None) -> Steps:
        source = partial(gather, np.asarray(rows, np.float32), edges_of(lengths))
        return cls(source, lengths, rows.shape[1], fixed)

    @classmethod
    def of_tensor(cls, tensor: ArrayLike, lengths: ArrayLike | None = None) -> Steps:
        """Share a `(stays, steps, columns)` array, or copy the first `lengths` steps of each."""
        tensor = np.asarray(tensor, np.float32)
        if tensor.ndim != 3:
            raise ValueError(
                "A cohort needs x of shape (stays, steps, features). "
                f"Received: x.shape={tensor.shape}."
            )
        stays, steps, width = tensor.shape
        if lengths is None:
            return cls(tensor, np.full(stays, steps), width, steps)
        counts = np.asarray(lengths)
        whole = counts.dtype.kind in "iu" and counts.shape == (stays,)
        if not whole or ((counts < 0) | (counts > steps)).any():
            raise ValueError(
                f"lengths must be a whole number from 0 to {steps} for each of the {stays} stays. "
                f"Received: lengths={counts!r}."
            )
        return cls.of_rows(tensor[np.arange(steps) < counts[:, None]], counts.astype(np.int64))

    @classmethod
    def of_list(cls, stays: Sequence[Any]) -> Steps:
        """Join the `(steps, columns)` arrays of several stays."""
        if any(hasattr(stay, "columns") for stay in stays):
            raise TypeError(
                "A cohort takes arrays, and would not match the columns of frames by name. "
                "Received: a list of frames. Pass it to load_events."
            )
        arrays = [np.asarray(stay, np.float32) for stay in stays]
        if len({array.shape[1:] for array in arrays}) != 1 or arrays[0].ndim != 2:
            raise ValueError(
                "Each stay needs an array of shape (steps, columns), with the same columns. "
                f"Received: shapes {sorted({array.shape for array in arrays})[:5]}."
            )
        return cls.of_rows(np.concatenate(arrays), np.array([*map(len, arrays)]))

    @property
    def shape(self) -> tuple[int, int, int]:
        steps = int(self.lengths.max(initial=0)) if self.fixed is None else self.fixed
        return len(self.lengths), steps, self.width

    def __getitem__(self, stays: np.ndarray) -> Steps:
        source, positions = self._selection
        subset = copy.copy(self)
        subset.lengths = self.lengths[stays]
        subset._selection = (source, stays if positions is None else positions[stays])
        return subset

    def mapped(self, function: Callable[[np.ndarray], np.ndarray], width: int) -> Steps:
        """These stays with `function` applied to their rows whenever they are read."""
        return Steps(partial(_mapped, self, function), self.lengths, width, self.fixed)

    def rows(self) -> np.ndarray:
        source, positions = self._selection
        positions = np.arange(len(self.lengths)) if positions is None else positions
        if isinstance(source, np.ndarray):
            return source[positions.repeat(self.lengths), step_numbers(self.lengths)]
        return source(positions)

    def tensor(self) -> np.ndarray:
        """`(stays, steps, columns)`, padded with NaN. It is kept, so that writes to it last."""
        source, positions = self._selection
        if isinstance(source, np.ndarray) and positions is None:
            return source
        check_padding(self.lengths, self.shape)
        stays, steps, _ = shape = self.shape
        if isinstance(source, np.ndarray):
            tensor = source[positions, :steps]
        elif self.lengths.sum() == stays * steps:
            tensor = self.rows().reshape(shape)
        else:
            tensor = np.full(shape, np.nan, np.float32)
            tensor[np.arange(steps) < self.lengths[:, None]] = self.rows()
        self._selection = (tensor, None)
        return tensor


def check_padding(lengths: np.ndarray, shape: tuple[int, ...]) -> None:
    """Refuse a tensor of this shape if stays of these lengths would leave too much of it empty."""
    stays, steps, width = shape
    size = 4 * width * (stays * steps - int(lengths.sum())) / 1e9
    if size > MAX_PADDING_GB:
        raise ValueError(
            f"Padding stays to the longest may take up to {MAX_PADDING_GB:g} GB. Received: "
            f"shape={shape}, with {size:,.3g} GB of padding. Read a few stays at a time, "
            "with cohort[rows], cohort.chunks(), Batches(cohort, shuffle=True) or "
            "models.predict. cohort.label_rows has the labels without padding."
        )


def edges_of(counts: np.ndarray) -> np.ndarray:
    """`(stays + 1,)`: where each stay starts, and the last ends, given how much each has."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def step_numbers(lengths: np.ndarray) -> np.ndarray:
    """The step of each row within its stay."""
    return np.arange(lengths.sum()) - edges_of(lengths)[:-1].repeat(lengths)


def highest(rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`(stays, columns)`: each stay's largest value, NaN if it has none."""
    result = np.full((len(lengths), rows.shape[1]), np.nan, np.float32)
    result[lengths > 0] = np.fmax.reduceat(rows, edges_of(lengths)[:-1][lengths > 0])
    return result


def gather(values: np.ndarray, edges: np.ndarray, stays: np.ndarray) -> np.ndarray:
    """A copy of these stays' parts of `values`, one after another."""
    spans = zip(edges[stays].tolist(), edges[stays + 1].tolist(), strict=True)
    return np.concatenate([values[:0], *(values[start:end] for start, end in spans)])


def _mapped(
    steps: Steps, function: Callable[[np.ndarray], np.ndarray], stays: np.ndarray
) -> np.ndarray:
    return function(steps[stays].rows())
