"""Move one group's weights and their gradient between Keras's layout and the products'."""

from typing import NamedTuple

import numpy as np

from keras_fglstm.loop.kernel.recurrence import COLUMNS, ROWS, ROWS_ALONE, Tile
from keras_fglstm.loop.kernel.running import inlined, part
from keras_fglstm.loop.kernel.vectors import LANES, clear, load, room, total


class Layout(NamedTuple):
    """Where each group's numbers are.

    Attributes:
        columns: The input columns, one group after another.
        column_starts: Where each group begins in `columns`, and where the last one ends.
        kernel_starts: Where each group's first input weight is among all weights.
        kernel_strides: How far apart its input weights are.
    """

    units: int
    groups: int
    columns: np.ndarray
    column_starts: np.ndarray
    kernel_starts: np.ndarray
    kernel_strides: np.ndarray


@inlined
def _position(layout: Layout, group: int, tile: Tile, i: int) -> tuple[int, int]:
    """Where input `i`'s weights start, or -1 for padding, and their stride.

    They run by gate, and within a gate by unit.
    """
    gates, groups, stride = 4 * layout.units, layout.groups, layout.kernel_strides[group]
    if i == tile.inputs - 1:
        return layout.units * gates * groups + group, groups
    if i < tile.units:
        return i * gates * groups + group if i < layout.units else -1, groups
    return layout.kernel_starts[group] + (i - tile.units) * gates * stride, stride


@part
def packed(layout: Layout, weights: np.ndarray, group: int, tile: Tile, back: bool) -> tuple:
    """A group's weights in the order in which `advance` reads them, and if `back`, `retreat`."""
    rows, inputs, block = 4 * tile.units, tile.inputs, ROWS_ALONE if tile.alone else ROWS
    forward = room((rows + block) * inputs // LANES + 1)
    transposed = room((inputs + block) * rows // LANES * back + 1)
    clear(forward)
    clear(transposed)
    starts = np.empty(rows, np.int64)
    for row in range(rows):
        starts[row] = row // block * block * inputs + row % block
    for i in range(inputs):
        at, stride = _position(layout, group, tile, i)
        start = i // block * block * rows + i % block
        for gate in range(4 if at >= 0 else 0):
            for unit in range(layout.units):
                row = gate * tile.units + unit
                weight = weights[np.uint64(at + (gate * layout.units + unit) * stride)]
                forward[np.uint64(starts[np.uint64(row)] + i * block)] = weight
                if back:
                    transposed[np.uint64(start + row * block)] = weight
    return forward, transposed


@part
def write_gradient(
    layout: Layout, group: int, tile: Tile, totals: np.ndarray, gradient: np.ndarray
) -> None:
    """Write out what `add_weight_gradient` has added up."""
    blocks = -(-tile.inputs // COLUMNS)
    for i in range(tile.inputs):
        at, stride = _position(layout, group, tile, i)
        block, column = i // COLUMNS, i % COLUMNS
        for gate in range(4 if at >= 0 else 0):
            for unit in range(layout.units):
                number = (gate * tile.units + unit) * tile.gap
                vector = number // LANES
                start = (((vector >> 2) * blocks + block) * 4 + (vector & 3)) * COLUMNS + column
                if tile.alone:
                    slope = totals[np.uint64(start * LANES + number % LANES)]
                else:
                    slope = total(load(totals, start * LANES))
                gradient[np.uint64(at + (gate * layout.units + unit) * stride)] = slope
