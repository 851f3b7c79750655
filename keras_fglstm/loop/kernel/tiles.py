"""Move one tile's stays between Keras's layouts and the working memory."""

from typing import NamedTuple

import numpy as np

from keras_fglstm.loop.kernel.packing import Layout
from keras_fglstm.loop.kernel.recurrence import ROWS, Tile
from keras_fglstm.loop.kernel.running import inlined, part
from keras_fglstm.loop.kernel.schedule import Schedule
from keras_fglstm.loop.kernel.units import KEPT
from keras_fglstm.loop.kernel.vectors import LANES, clear, room, splat, store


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
    gap: int  # as in `Tile`
    stays: np.ndarray
    starts: np.ndarray
    counts: np.ndarray


@inlined
def vectors_for(units: int, gap: int) -> int:
    """How many vectors hold one number for each unit of a tile's stays."""
    return -(-units * gap // LANES)


@part
def new_tile(layout: Layout, group: int, gap: int, steps: int) -> Tile:
    vectors = vectors_for(layout.units, gap)
    units = vectors * LANES // gap
    inputs = units + layout.column_starts[group + 1] - layout.column_starts[group] + 1
    states = -(-inputs * gap // LANES)
    kept, draws = states + 2 * vectors, states + (2 + KEPT) * vectors
    stride = (draws + 2) | 1  # an odd number keeps rows from competing for the same cache lines
    return Tile(
        alone=gap == 1,
        gap=gap,
        units=units,
        inputs=inputs,
        states=states * LANES,
        kept=kept * LANES,
        draws=draws * LANES,
        stride=stride * LANES,
        rows=room((steps + 1) * stride),
        lengths=room(1),
        noise=room(2 * vectors + 2),
        slopes=room(2 * vectors),
        sums=room(max(states, 4 * vectors) + ROWS),
    )


@part
def place_of(schedule: Schedule, group: int, gap: int, number: int) -> Place:
    row = min(group, len(schedule.order) - 1)
    stays = schedule.order[row, number * gap : (number + 1) * gap]
    starts, counts = np.empty(len(stays), np.int64), np.empty(len(stays), np.int64)
    for lane, stay in enumerate(stays):
        starts[lane], counts[lane] = schedule.starts[row, stay], schedule.counts[row, stay]
    return Place(group, gap, stays, starts, counts)


@part
def read_units(values: np.ndarray, place: Place, target: np.ndarray, at: int) -> None:
    """Copy the tile's part of `(stays, units, groups)` to `target` from `at` on."""
    stays, group = place.stays, place.group
    for unit in range(values.shape[1]):
        for lane in range(len(stays)):
            target[np.uint64(at + unit * place.gap + lane)] = values[
                np.uint64(stays[lane]), unit, group
            ]


@part
def write_units(source: np.ndarray, at: int, place: Place, values: np.ndarray) -> None:
    """Undo `read_units`."""
    stays, group = place.stays, place.group
    for unit in range(values.shape[1]):
        for lane in range(len(stays)):
            values[np.uint64(stays[lane]), unit, group] = source[
                np.uint64(at + unit * place.gap + lane)
            ]


@part
def start_tile(tile: Tile, batch: Batch, place: Place, states: np.ndarray) -> None:
    """Read the stays' lengths and noise, clear the slopes, and put h and then c into `states`."""
    plane = tile.units * tile.gap
    for space in (states, tile.slopes, tile.noise):
        clear(space)
    store(tile.lengths, 0, splat(place.counts[0] * tile.alone))
    for lane, count in enumerate(place.counts):
        tile.lengths[lane] = count
    for k in range(0, plane, LANES):
        store(tile.noise, k, splat(1))
    store(tile.noise, 2 * plane, (splat(batch.zoneout[0]), splat(batch.zoneout[1])))
    if len(batch.feedback):
        read_units(batch.feedback, place, tile.noise, np.int64(0))
    if len(batch.unit_draws):
        read_units(batch.unit_draws, place, tile.noise, plane)
    for i in range(2):
        read_units(batch.states[i], place, states, i * plane)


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
        for at in range(tile.units * tile.gap, tile.states, LANES):
            store(rows, now + at, splat(at == tile.states - LANES and not tile.alone))
        rows[np.uint64(now + (tile.inputs - 1) * tile.gap)] = 1  # for a stay that is alone
        store(rows, now + tile.draws, (splat(0), splat(0)))
    for lane, stay in enumerate(place.stays):
        start, taken = place.starts[lane] + first, min(place.counts[lane] - first, count)
        for i, column in enumerate(columns):
            scale = batch.input_scale[stay, column] if len(batch.input_scale) else np.float32(1)
            source, target = stay * length * width + column, (tile.units + i) * tile.gap + lane
            for row in range(taken):
                value = x[np.uint64(source + steps[np.uint64(start + row)] * width)]
                rows[np.uint64(target + row * stride)] = value * scale
        for row in range(taken if len(draws) else 0):
            for i in range(2):
                draw = draws[stay, np.uint64(steps[np.uint64(start + row)]), i]
                if tile.alone:
                    store(rows, row * stride + tile.draws + i * LANES, splat(draw))
                else:
                    rows[np.uint64(row * stride + tile.draws + i * LANES + lane)] = draw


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
                slope = d_inputs[(tile.units + i) * tile.gap + lane]
                d_x[stay, steps[place.starts[lane] + n], column] = slope * scale
