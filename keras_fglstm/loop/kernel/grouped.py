"""The fused kernel of a grouped LSTM: both passes over a whole batch.

The stays are sorted by their number of steps and cut into tiles, and a tile stops at its longest
stay. An item of work is one group's share of the tiles. Items depend only on the shapes, and each
writes its own part of the results, so the number of threads changes no bit of them.

The forward pass keeps nothing. The backward pass runs a tile forward again, one segment of steps at
a time from the last. For a stay of several segments it first notes the states at their starts, so
memory grows only by one state a segment.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_fglstm.loop.kernel import history, packing, tiles
from keras_fglstm.loop.kernel.history import History
from keras_fglstm.loop.kernel.packing import Layout
from keras_fglstm.loop.kernel.recurrence import (
    BLOCK,
    COLUMNS,
    SUMMED_STEPS,
    Tile,
    add_weight_gradient,
    advance,
    retreat,
)
from keras_fglstm.loop.kernel.running import as_argument, compiled, inlined, part, share_out
from keras_fglstm.loop.kernel.schedule import Schedule
from keras_fglstm.loop.kernel.tiles import Batch, Place
from keras_fglstm.loop.kernel.units import KEPT
from keras_fglstm.loop.kernel.vectors import (
    LANES,
    clear,
    fma,
    load,
    load_several,
    room,
    set_float_mode,
    splat,
    store,
    take_next,
)

FORWARD_STEPS = 16  # of a segment whose activations are not kept
SEGMENT_BYTES = 16_000_000  # a thread's working memory for one whose activations are
FEWEST_ITEMS = 16  # few groups are divided by their tiles too, so that every thread has work


def forward(
    equations: Any, layout: Layout, batch: Batch, schedule: Schedule, sequences: bool
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The last states, and if asked for, h at each step."""
    states, taken = np.empty_like(batch.states), _blank(layout, schedule, sequences)
    shares, cost = _shares(layout, schedule)
    arguments = as_argument(equations), layout, batch, schedule, shares, states, taken.values
    share_out(_forward, arguments, layout.groups * shares, cost)
    if not sequences:
        return states, []
    return states, [history.outputs_of(taken, schedule, batch.x.shape[1], layout.units)]


def backward(
    equations: Any,
    layout: Layout,
    batch: Batch,
    schedule: Schedule,
    d_states: np.ndarray,
    d_outputs: Sequence[np.ndarray],
    for_x: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients of the weights, of the first states and, if `for_x`, of x."""
    shares, cost = _shares(layout, schedule)
    d_weights, d_states = np.empty((shares, len(batch.weights)), np.float32), d_states.copy()
    d_x = np.zeros((len(batch.x) * for_x, *batch.x.shape[1:]), np.float32)
    row = 4 * LANES * ((3 + KEPT) * layout.units + np.diff(layout.column_starts).max() + 4)
    segment = int(np.clip(schedule.counts.max(initial=1), 1, max(SEGMENT_BYTES // row, 1)))
    d_taken = _blank(layout, schedule, bool(d_outputs))
    if d_outputs:
        history.set_gradient(d_taken, schedule, *d_outputs)
    gradients = d_weights, d_states, d_x, d_taken.values
    arguments = as_argument(equations), layout, batch, schedule, segment, *gradients
    share_out(_backward, arguments, layout.groups * shares, 3 * cost)
    return d_weights.sum(axis=0) if shares > 1 else d_weights[0], d_states, d_x


def _blank(layout: Layout, schedule: Schedule, sequences: bool) -> History:
    gap = _gap.py_func(schedule.order.shape[1])
    plane = tiles.vectors_for.py_func(layout.units, gap) * LANES
    return history.blank(schedule, layout.groups, gap, plane, sequences)


def _shares(layout: Layout, schedule: Schedule) -> tuple[int, int]:
    """Into how many items each group is divided, and about how many instructions all take."""
    rows, stays = schedule.counts.shape
    steps = int(schedule.counts.sum()) // LANES // rows + int(schedule.counts.max(initial=0))
    cost = layout.groups * (steps + 8) * layout.units * (4 * layout.units + 100)
    return max(min(FEWEST_ITEMS // layout.groups, -(-stays // _gap.py_func(stays))), 1), cost


@inlined
def _gap(stays: int) -> int:
    """The stays in a tile, which is also how far apart two units' numbers are."""
    return 1 if stays <= LANES // 4 else LANES


@part
def _resume(tile: Tile, states: np.ndarray) -> None:
    """Start a segment from `states`, which is h and then c."""
    for k in range(0, tile.units * tile.gap, LANES):
        store(tile.rows, k, fma(load(states, k), load(tile.noise, k), splat(-0.0)))
        store(tile.rows, tile.states + 2 * k, load_several(states, 2 * k, 2))


@part
def _note(tile: Tile, row: int, states: np.ndarray) -> None:
    """Copy the states before `row`."""
    for k in range(0, 2 * tile.units * tile.gap, LANES):
        store(states, k, load(tile.rows, row * tile.stride + tile.states + k))


@part
def _record(tile: Tile, first: int, count: int, taken: np.ndarray) -> None:
    """Copy h before and after each of a segment's steps to the tile's history, if it has one."""
    plane = tile.units * tile.gap
    for row in range(count + 1 if len(taken) else 0):
        h = row * tile.stride + tile.states
        for k in range(0, plane, LANES):
            store(taken, (first + row) * plane + k, load(tile.rows, h + k))


@part
def _add_slopes(tile: Tile, row: int, d_taken: np.ndarray) -> None:
    """Add a row of the history's gradient to that of h."""
    plane = tile.units * tile.gap
    for k in range(0, plane if len(d_taken) else 0, LANES):
        store(tile.slopes, k, fma(load(d_taken, row * plane + k), splat(1), load(tile.slopes, k)))


@compiled
def _forward(
    counter: np.ndarray,
    equations: Any,
    layout: Layout,
    batch: Batch,
    schedule: Schedule,
    shares: int,
    last_states: np.ndarray,
    taken: np.ndarray,
) -> None:
    mode, steps, states = set_float_mode(-1), schedule.steps, room(2 * layout.units + 2)
    gap = _gap(len(batch.x))
    no = np.bool_(False)  # a constant would be compiled apart
    for _ in range(layout.groups * shares):
        item = take_next(counter)
        if item >= layout.groups * shares:
            break
        tile = tiles.new_tile(layout, item // shares, gap, np.int64(FORWARD_STEPS))
        weights = packing.packed(layout, batch.weights, item // shares, tile, no)[0]
        for number in range(item % shares, -(-len(batch.x) // gap), shares):
            place = tiles.place_of(schedule, item // shares, gap, number)
            tiles.start_tile(tile, batch, place, states)
            for first in range(0, max(place.counts[0], 1), FORWARD_STEPS):
                count = min(place.counts[0] - first, FORWARD_STEPS)
                _resume(tile, states)
                tiles.read_segment(tile, layout, batch, steps, place, first, count)
                advance(equations, tile, weights, first, count, no)
                _note(tile, count, states)
                _record(tile, first, count, taken[number, item // shares])
            for i in range(2):
                tiles.write_units(states, i * tile.units * gap, place, last_states[i])
    set_float_mode(mode)


@compiled
def _backward(
    counter: np.ndarray,
    equations: Any,
    layout: Layout,
    batch: Batch,
    schedule: Schedule,
    segment: int,
    d_weights: np.ndarray,
    d_states: np.ndarray,
    d_x: np.ndarray,
    d_taken: np.ndarray,
) -> None:
    mode, shares = set_float_mode(-1), len(d_weights)
    gap = _gap(len(batch.x))
    yes = np.bool_(True)
    for _ in range(layout.groups * shares):
        item = take_next(counter)
        if item >= layout.groups * shares:
            break
        group = item // shares
        tile = tiles.new_tile(layout, group, gap, segment)
        weights = packing.packed(layout, batch.weights, group, tile, yes)
        totals = room(tile.units * gap // LANES * -(-tile.inputs // COLUMNS) * BLOCK)
        clear(totals)
        for number in range(item % shares, -(-len(batch.x) // gap), shares):
            place = tiles.place_of(schedule, group, gap, number)
            starts = room((place.counts[0] // segment + 1) * 2 * tile.units * gap // LANES)
            tiles.start_tile(tile, batch, place, starts)
            for i in range(2):
                tiles.read_units(d_states[i], place, tile.slopes, i * tile.units * gap)
            _tile_backward(
                equations,
                tile,
                layout,
                batch,
                schedule.steps,
                place,
                segment,
                starts,
                weights,
                totals,
                d_x,
                d_taken[number, group],
            )
            _add_slopes(tile, np.int64(0), d_taken[number, group])
            for i in range(2):
                tiles.write_units(tile.slopes, i * tile.units * gap, place, d_states[i])
        packing.write_gradient(layout, group, tile, totals, d_weights[item % shares])
    set_float_mode(mode)


@part
def _tile_backward(
    equations: Any,
    tile: Tile,
    layout: Layout,
    batch: Batch,
    steps: np.ndarray,
    place: Place,
    segment: int,
    starts: np.ndarray,
    weights: tuple,
    totals: np.ndarray,
    d_x: np.ndarray,
    d_taken: np.ndarray,
) -> None:
    segments, size = -(-place.counts[0] // segment), 2 * tile.units * tile.gap
    wanted = tile.inputs - 1 if len(d_x) else tile.units
    # All segments but the last go forward to find the next one's start. Then all go back.
    for turn in range(1 - segments, segments):
        number, back = segments - 1 - abs(turn), turn >= 0
        first = number * segment
        count = min(place.counts[0] - first, segment)
        _resume(tile, starts[number * size :])
        tiles.read_segment(tile, layout, batch, steps, place, first, count)
        advance(equations, tile, weights[0], first, count, back)
        if not back:
            _note(tile, count, starts[(number + 1) * size :])
            continue
        for row in range(count - 1, -1, -1):
            _add_slopes(tile, first + row + 1, d_taken)
            retreat(equations, tile, weights[1], first, row, wanted)
            if len(d_x):
                tiles.write_input_gradient(tile, layout, batch, steps, place, first + row, d_x)
            if row % SUMMED_STEPS == 0:
                add_weight_gradient(tile, totals, row, min(row + SUMMED_STEPS, count))
