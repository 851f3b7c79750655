"""The kernel of a dense recurrent layer: both passes of a `Program` over a whole batch.

The stays are sorted by their number of steps and cut into tiles, which go a chunk of steps at a
time. An item of work is a share of the tiles. Items depend only on the shapes, and each writes its
own part of the results, so the number of threads changes no bit of them.

The forward pass keeps nothing. The backward pass runs a tile forward again, and keeps its last
chunks. For the others it notes only the first states, and runs them once more.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_fglstm.loop.kernel import chunks, history
from keras_fglstm.loop.kernel.chunks import STEPS, Batch, steps_of
from keras_fglstm.loop.kernel.products import PANEL, ROWS, add_product, padded
from keras_fglstm.loop.kernel.program import Plan, Program, apply
from keras_fglstm.loop.kernel.running import as_argument, compiled, inlined, part, share_out
from keras_fglstm.loop.kernel.schedule import Schedule
from keras_fglstm.loop.kernel.tiles import Place, place_of
from keras_fglstm.loop.kernel.vectors import LANES, room, set_float_mode, take_next

KEPT_BYTES = 16_000_000  # a thread's memory for chunks
MOST_ITEMS = 16


class Gradients(NamedTuple):
    """Those of a `Batch`. `matrices` has a row for each item, in which each is padded, by row."""

    x: np.ndarray
    states: np.ndarray
    fixed: np.ndarray
    matrices: np.ndarray


def forward(
    program: Program, plan: Plan, batch: Batch, schedule: Schedule, sequences: bool
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The last states, and if asked for, the output at each step."""
    states = np.empty_like(batch.states)
    taken = history.blank(schedule, 1, 1, plan.units, sequences)
    arguments = as_argument(program), plan, batch, schedule, states, taken.values
    share_out(_forward, arguments, *_work(batch, schedule))
    if not sequences:
        return states, []
    return states, [history.outputs_of(taken, schedule, batch.x.shape[1], plan.units)]


def backward(
    program: Program,
    plan: Plan,
    batch: Batch,
    schedule: Schedule,
    transposed: np.ndarray,
    d_states: np.ndarray,
    d_outputs: Sequence[np.ndarray],
    for_x: bool,
) -> Gradients:
    """The gradients, from those of what `forward` gives. `transposed` is like `batch.matrices`."""
    tiles, cost = _work(batch, schedule)
    gradients = Gradients(
        x=np.zeros((len(batch.x) * for_x, *batch.x.shape[1:]), np.float32),
        states=d_states.copy(),
        fixed=np.empty_like(batch.fixed),
        matrices=np.zeros((min(tiles, MOST_ITEMS), len(batch.matrices)), np.float32),
    )
    most = -(-schedule.counts.max(initial=1) // STEPS)
    kept = int(np.clip(KEPT_BYTES // (4 * (STEPS + 1) * 2 * ROWS * plan.stride), 1, most))
    given = as_argument(program), plan, batch, schedule, transposed
    d_taken = history.blank(schedule, 1, 1, plan.units, bool(d_outputs))
    if d_outputs:
        history.set_gradient(d_taken, schedule, *d_outputs)
    arguments = *given, kept, d_taken.values, gradients
    share_out(_backward, arguments, len(gradients.matrices), 3 * cost)
    return gradients


def _work(batch: Batch, schedule: Schedule) -> tuple[int, int]:
    """The number of tiles, and about how many instructions they take."""
    tiles = -(-len(batch.x) // _gap.py_func(len(batch.x)))
    return tiles, int(schedule.counts.sum()) * len(batch.matrices) // LANES


@inlined
def _gap(stays: int) -> int:
    """The stays in a tile, which is also how many rows apart a stay's steps are."""
    return 1 if stays == 1 else ROWS if stays <= 4 * ROWS else 2 * ROWS


@part
def _advance(
    program: Any,
    plan: Plan,
    batch: Batch,
    steps: np.ndarray,
    place: Place,
    first: int,
    arrays: tuple,
    before: np.ndarray,
    after: np.ndarray,
) -> None:
    """Take the chunk that starts at the stays' step number `first`, from the states `before`."""
    rows, gap, stride, count = arrays[0], place.gap, plan.stride, steps_of(place, first)
    chunks.read(plan, batch, steps, place, first, before, rows)
    for turn in range(-1, count):
        numbers, low, high = _turn(plan, turn, count, gap)
        for number in numbers:
            width, inner, source, target, matrix, _ = plan.operations[number]
            if inner:
                add_product(
                    (rows, low * stride + target, stride),
                    (rows, low * stride + source, stride, np.int64(1)),
                    (batch.matrices, matrix, np.int64(PANEL), padded(inner) * PANEL),
                    (high - low, inner, width),
                )
            else:
                for row in range(low, high):
                    places = row * stride, (row + gap) * stride, row % gap * plan.fixed
                    apply(program, number, width, plan.starts, arrays, places)
    for lane in range(gap):
        chunks.copy(rows, (count * gap + lane) * stride, after, lane * plan.inputs, plan.inputs)


@part
def _retreat(
    program: Any,
    plan: Plan,
    transposed: np.ndarray,
    place: Place,
    first: int,
    arrays: tuple,
    totals: np.ndarray,
    for_x: bool,
) -> None:
    """Take the gradient back through a chunk, and add that of the matrices to `totals`."""
    rows, slopes, stride, one = arrays[0], arrays[2], plan.stride, np.int64(1)
    gap, count = place.gap, steps_of(place, first)
    for turn in range(count - 1, -2, -1):
        numbers, low, high = _turn(plan, turn, count, gap)
        for number in range(numbers.stop - 1, numbers.start - 1, -1):
            width, inner, source, target, matrix, is_input = plan.operations[number]
            if not inner:
                for row in range(high - 1, low - 1, -1):
                    places = row * stride, (row + gap) * stride, row % gap * plan.fixed
                    apply(program, number, width, plan.starts, arrays, places)
            elif for_x or not is_input:
                add_product(
                    (slopes, low * stride + source, stride),
                    (slopes, low * stride + target, stride, one),
                    (transposed, matrix, np.int64(PANEL), padded(width) * PANEL),
                    (high - low, width, inner),
                )
    for number in range(len(plan.operations)):
        width, inner, source, target, matrix, _ = plan.operations[number]
        add_product(
            (totals, matrix, padded(width)),
            (rows, source, one, stride),
            (slopes, target, stride, np.int64(PANEL)),
            (inner, count * gap, width),
        )


@inlined
def _turn(plan: Plan, turn: int, count: int, gap: int) -> tuple[range, int, int]:
    """The operations of a chunk's step, and its first row and the next's. Turn -1 runs ahead."""
    if turn < 0:
        return range(plan.ahead), 0, count * gap
    return range(plan.ahead, len(plan.operations)), turn * gap, (turn + 1) * gap


@compiled
def _forward(
    counter: np.ndarray,
    program: Any,
    plan: Plan,
    batch: Batch,
    schedule: Schedule,
    last_states: np.ndarray,
    taken: np.ndarray,
) -> None:
    mode, gap, steps = set_float_mode(-1), _gap(len(batch.x)), schedule.steps
    rows = room((STEPS + 1) * gap * plan.stride // LANES)
    for _ in range(len(batch.x)):
        number = take_next(counter)
        if number * gap >= len(batch.x):
            break
        place = place_of(schedule, np.int64(0), gap, number)
        states = chunks.of_tile(batch.states, place)
        arrays = rows, chunks.of_tile(batch.fixed, place)
        for first in range(0, max(place.counts[0], 1), STEPS):
            _advance(program, plan, batch, steps, place, first, arrays, states, states)
            chunks.record(plan, place, first, rows, taken[number * gap :])
        chunks.to_batch(states, place, last_states)
    set_float_mode(mode)


@compiled
def _backward(
    counter: np.ndarray,
    program: Any,
    plan: Plan,
    batch: Batch,
    schedule: Schedule,
    transposed: np.ndarray,
    kept: int,
    d_taken: np.ndarray,
    gradients: Gradients,
) -> None:
    mode, gap, steps = set_float_mode(-1), _gap(len(batch.x)), schedule.steps
    size, items = (STEPS + 1) * gap * plan.stride, len(gradients.matrices)
    for_x = len(gradients.x) > 0
    memory, slopes = room(kept * size // LANES).reshape(kept, size), room(size // LANES)
    for _ in range(items):
        item = take_next(counter)
        if item >= items:
            break
        for number in range(item, -(-len(batch.x) // gap), items):
            place = place_of(schedule, np.int64(0), gap, number)
            count, totals = max(-(-place.counts[0] // STEPS), 1), gradients.matrices[item]
            fixed = chunks.of_tile(batch.fixed, place)
            d_states = chunks.of_tile(gradients.states, place)
            d_fixed = np.zeros_like(fixed)
            starts = np.empty((count + 1, len(d_states)), np.float32)
            chunks.copy(chunks.of_tile(batch.states, place), 0, starts[0], 0, len(d_states))
            # All chunks go forward. Then they go back, and those that were not kept run again.
            for turn in range(2 * count):
                chunk = min(turn, 2 * count - 1 - turn)
                first, arrays = chunk * STEPS, (memory[chunk % kept], fixed, slopes, d_fixed)
                if turn < count or chunk < count - kept:
                    before, after = starts[chunk], starts[chunk + 1]
                    _advance(program, plan, batch, steps, place, first, arrays[:2], before, after)
                if turn >= count:
                    chunks.read_slopes(
                        plan, place, first, d_states, d_taken[number * gap :], slopes
                    )
                    _retreat(program, plan, transposed, place, first, arrays, totals, for_x)
                    chunks.write_slopes(plan, steps, place, first, slopes, d_states, gradients.x)
            chunks.to_batch(d_states, place, gradients.states)
            chunks.to_batch(d_fixed, place, gradients.fixed)
    set_float_mode(mode)
