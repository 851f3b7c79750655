"""Move one group's weights and one tile's stays between Keras's layouts and the working memory."""

from typing import NamedTuple

import numpy as np

from keras_fglstm.loop.kernel.recurrence import COLUMNS, ROWS, Tile
from keras_fglstm.loop.kernel.running import inlined, part
from keras_fglstm.loop.kernel.schedule import Schedule
from keras_fglstm.loop.kernel.units import KEPT
from keras_fglstm.loop.kernel.vectors import LANES, load, room, splat, store, total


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


class Batch(NamedTuple):
    """A call's inputs. Those that are not in use have no rows.

    Attributes:
        weights: The recurrent kernel, the bias and the input kernels, flat and in that order.
        x: `(stays, steps, width)`.
        states: h and c, `(2, stays, units, groups)`.
        input_scale: `(stays, width)`: dropout's factor.
        feedback: `(stays, units, groups)`: recurrent dropout's factor.
        unit_draws: Zoneout's integers, shaped likewise, in float32's clothes.
        step_draws: Its integers for each step, `(stays, steps, 2)`.
        zoneout: Its threshold and its share.
    """

    weights: np.ndarray
    x: np.ndarray
    states: np.ndarray
    input_scale: np.ndarray
    feedback: np.ndarray
    unit_draws: np.ndarray
    step_draws: np.ndarray
    zoneout: np.ndarray


class Place(NamedTuple):
    """Which tile is at work. Its arrays have one entry for each of its stays."""

    group: int
    stays: np.ndarray
    starts: np.ndarray
    counts: np.ndarray


@part
def new_tile(layout: Layout, group: int, steps: int) -> Tile:
    units = layout.units
    inputs = units + layout.column_starts[group + 1] - layout.column_starts[group] + 1
    kept, draws = inputs + 2 * units, inputs + (2 + KEPT) * units
    stride = (draws + 2) | 1  # an odd number keeps rows from competing for the same cache lines
    return Tile(
        units,
        inputs,
        inputs * LANES,
        kept * LANES,
        draws * LANES,
        stride * LANES,
        room((steps + 1) * stride),
        room(1),
        room(2 * units + 2),
        room(2 * units),
        room(max(inputs, 4 * units) + ROWS),
    )


@part
def weight_position(layout: Layout, group: int, i: int, inputs: int) -> tuple[int, int]:
    """Where input `i`'s weights start, and their stride. They run by gate, then by unit."""
    units, gates = layout.units, 4 * layout.units
    if i < units or i == inputs - 1:
        return min(i, units) * gates * layout.groups + group, layout.groups
    stride = layout.kernel_strides[group]
    return layout.kernel_starts[group] + (i - units) * gates * stride, stride


@part
def packed(layout: Layout, weights: np.ndarray, group: int, inputs: int, back: bool) -> tuple:
    """A group's weights in the order in which `advance` reads them, and if `back`, `retreat`."""
    units = layout.units
    forward = np.zeros((4 * units + ROWS) * inputs, np.float32)
    transposed = np.zeros((inputs + ROWS) * 4 * units * back, np.float32)
    for i in range(inputs):
        at, stride = weight_position(layout, group, i, inputs)
        for block in range(0, 4 * units, ROWS):
            for row in range(block, min(block + ROWS, 4 * units)):
                weight = weights[np.uint64(at + row * stride)]
                forward[np.uint64(block * inputs + i * ROWS + row - block)] = weight
                if back:
                    transposed[np.uint64((i // ROWS * 4 * units + row) * ROWS + i % ROWS)] = weight
    return forward, transposed


@part
def write_weight_gradient(
    layout: Layout, group: int, inputs: int, totals: np.ndarray, gradient: np.ndarray
) -> None:
    units, blocks = layout.units, -(-inputs // COLUMNS)
    for i in range(inputs):
        at, stride = weight_position(layout, group, i, inputs)
        for row in range(4 * units):
            vector = (((row >> 2) * blocks + i // COLUMNS) * 4 + (row & 3)) * COLUMNS + i % COLUMNS
            gradient[np.uint64(at + row * stride)] = total(load(totals, vector * LANES))


@part
def place_of(schedule: Schedule, group: int, number: int) -> Place:
    row = min(group, len(schedule.order) - 1)
    stays = schedule.order[row, number * LANES : (number + 1) * LANES]
    starts, counts = np.empty(len(stays), np.int64), np.empty(len(stays), np.int64)
    for lane, stay in enumerate(stays):
        starts[lane], counts[lane] = schedule.starts[row, stay], schedule.counts[row, stay]
    return Place(group, stays, starts, counts)


@part
def read_units(values: np.ndarray, place: Place, target: np.ndarray, at: int) -> None:
    """Copy the tile's part of `(stays, units, groups)` to the vectors from `at` on."""
    stays, group = place.stays, place.group
    for unit in range(values.shape[1]):
        store(target, at + unit * LANES, splat(0))
        for lane in range(len(stays)):
            target[np.uint64(at + unit * LANES + lane)] = values[
                np.uint64(stays[lane]), unit, group
            ]


@part
def write_units(source: np.ndarray, at: int, place: Place, values: np.ndarray) -> None:
    """Undo `read_units`."""
    stays, group = place.stays, place.group
    for unit in range(values.shape[1]):
        for lane in range(len(stays)):
            values[np.uint64(stays[lane]), unit, group] = source[
                np.uint64(at + unit * LANES + lane)
            ]


@part
def start_tile(tile: Tile, batch: Batch, place: Place, states: np.ndarray) -> None:
    """Read the stays' lengths and noise, and put their h and then their c into `states`."""
    store(tile.lengths, 0, splat(0))
    for lane, count in enumerate(place.counts):
        tile.lengths[lane] = count
    for unit in range(tile.units):
        store(tile.noise, unit * LANES, splat(1))
        store(tile.noise, (tile.units + unit) * LANES, splat(0))
    store(tile.noise, 2 * tile.units * LANES, (splat(batch.zoneout[0]), splat(batch.zoneout[1])))
    if len(batch.feedback):
        read_units(batch.feedback, place, tile.noise, np.int64(0))
    if len(batch.unit_draws):
        read_units(batch.unit_draws, place, tile.noise, tile.units * LANES)
    for i in range(2):
        read_units(batch.states[i], place, states, i * tile.units * LANES)


@part
def read_segment(
    tile: Tile,
    layout: Layout,
    batch: Batch,
    steps: np.ndarray,
    place: Place,
    first: int,
    count: int,
) -> None:
    """Fill `count` rows with the stays' inputs from their step number `first` on."""
    rows, stride, x, draws = tile.rows, tile.stride, batch.x.reshape(-1), batch.step_draws
    columns = layout.columns[
        layout.column_starts[place.group] : layout.column_starts[place.group + 1]
    ]
    _, length, width = batch.x.shape
    for now in range(0, count * stride, stride):
        for i in range(tile.units, tile.inputs):
            store(rows, now + i * LANES, splat(i == tile.inputs - 1))
        store(rows, now + tile.draws, (splat(0), splat(0)))
    for lane, stay in enumerate(place.stays):
        start, taken = place.starts[lane] + first, min(place.counts[lane] - first, count)
        for i, column in enumerate(columns):
            scale = batch.input_scale[stay, column] if len(batch.input_scale) else np.float32(1)
            source, target = stay * length * width + column, (tile.units + i) * LANES + lane
            for row in range(taken):
                value = x[np.uint64(source + steps[np.uint64(start + row)] * width)]
                rows[np.uint64(target + row * stride)] = value * scale
        for row in range(taken if len(draws) else 0):
            for i in range(2):
                at = np.uint64(row * stride + tile.draws + i * LANES + lane)
                rows[at] = draws[stay, np.uint64(steps[np.uint64(start + row)]), i]


@part
def write_input_gradient(
    tile: Tile,
    layout: Layout,
    batch: Batch,
    steps: np.ndarray,
    place: Place,
    n: int,
    d_x: np.ndarray,
) -> None:
    """Write the gradient of the inputs of the stays' step number `n`."""
    first, d_inputs, scales = layout.column_starts[place.group], tile.sums, batch.input_scale
    for i in range(tile.inputs - tile.units - 1):
        column = layout.columns[first + i]
        for lane, stay in enumerate(place.stays):
            if n < place.counts[lane]:
                scale = scales[stay, column] if len(scales) else np.float32(1)
                slope = d_inputs[(tile.units + i) * LANES + lane]
                d_x[stay, steps[place.starts[lane] + n], column] = slope * scale


@inlined
def _shown(steps: np.ndarray, place: Place, lane: int, n: int, shape: tuple) -> range:
    """Where in `(stays, steps, groups, units)` a stay's h after its step number `n` belongs.

    It shows that h until its next step. Its initial state has the number -1.
    """
    _, length, groups, units = shape
    at, count = place.starts[lane] + n, place.counts[lane]
    start = length if n >= count else steps[at] if n >= 0 else 0
    stop = steps[at + 1] if n + 1 < count else length
    first, stride = (place.stays[lane] * length * groups + place.group) * units, groups * units
    return range(first + start * stride, first + stop * stride, stride)


@part
def write_outputs(
    h: np.ndarray, steps: np.ndarray, place: Place, n: int, outputs: np.ndarray
) -> None:
    flat = outputs.reshape(-1)
    for lane in range(len(place.stays)):
        for at in _shown(steps, place, lane, n, outputs.shape):
            for unit in range(outputs.shape[3]):
                flat[np.uint64(at + unit)] = h[np.uint64(unit * LANES + lane)]


@part
def add_output_gradient(
    d_h: np.ndarray, steps: np.ndarray, place: Place, n: int, d_outputs: np.ndarray
) -> None:
    flat = d_outputs.reshape(-1)
    for lane in range(len(place.stays)):
        for at in _shown(steps, place, lane, n, d_outputs.shape):
            for unit in range(d_outputs.shape[3]):
                d_h[np.uint64(unit * LANES + lane)] += flat[np.uint64(at + unit)]
