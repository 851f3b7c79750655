"""The matrix product of the dense kernel, whose vectors lie along a row."""

from collections.abc import Sequence

import numpy as np
from numba.extending import register_jitable

from keras_fglstm.loop.kernel.running import part
from keras_fglstm.loop.kernel.vectors import LANES, add_outer, load_several, splat_several, store

ROWS, PANEL = 4, 3 * LANES  # of the sums that a product holds in registers


@register_jitable
def padded(size: int) -> int:
    """The room that so many numbers get, which is whole panels."""
    return size + -size % PANEL


def in_panels(matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Matrices as `add_product` reads them fastest: padded with zeros, and flat by panel."""
    sizes = [padded(len(matrix)) * padded(matrix.shape[1]) for matrix in matrices]
    flat = np.zeros(sum(sizes), np.float32)
    for matrix, own in zip(matrices, np.split(flat, np.cumsum(sizes)[:-1]), strict=True):
        for i, panel in enumerate(own.reshape(-1, padded(len(matrix)), PANEL)):
            columns = matrix[:, i * PANEL : (i + 1) * PANEL]
            panel[: len(matrix), : columns.shape[1]] = columns
    return flat


@part
def add_product(sums: tuple, left: tuple, right: tuple, sizes: tuple) -> None:
    """Add `left @ right` to `sums`, in whole panels.

    Args:
        sums: A flat array, where the matrix starts in it, and how far apart its rows are.
        left: The same, and how far apart its columns are.
        right: The same, and how far apart its panels are.
        sizes: The rows of `left`, its columns, and those of `right`.
    """
    target, target_start, gap = sums
    factors, left_start, down, across = left
    source, right_start, right_gap, panel_gap = right
    rows, inner, columns = sizes
    for panel in range(-(-columns // PANEL)):
        for row in range(rows - rows % ROWS, rows):
            to, at = target_start + row * gap + panel * PANEL, left_start + row * down
            few, along = load_several(target, to, 3), right_start + panel * panel_gap
            for _ in range(inner):
                few = add_outer(
                    few, splat_several(factors, at, down, 1), load_several(source, along, 3)
                )
                at, along = at + across, along + right_gap
            store(target, to, few)
        for row in range(0, rows - rows % ROWS, ROWS):
            to = target_start + row * gap + panel * PANEL
            total = (
                load_several(target, to, 3)
                + load_several(target, to + gap, 3)
                + load_several(target, to + 2 * gap, 3)
                + load_several(target, to + 3 * gap, 3)
            )
            at, along = left_start + row * down, right_start + panel * panel_gap
            for _ in range(inner):
                total = add_outer(
                    total, splat_several(factors, at, down, ROWS), load_several(source, along, 3)
                )
                at, along = at + across, along + right_gap
            store(target, to, total[:3])
            store(target, to + gap, total[3:6])
            store(target, to + 2 * gap, total[6:9])
            store(target, to + 3 * gap, total[9:])
