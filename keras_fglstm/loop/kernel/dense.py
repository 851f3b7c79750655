"""The kernel of a dense recurrent layer: both passes of a `Program` over a whole batch.

The stays are sorted by their number of steps and cut into tiles, which go a chunk of steps at a
time. An item of work is a share of the tiles. Items depend only on the shapes, and each writes its
own part of the results, so the number of threads changes no bit of them.

The forward pass keeps nothing. The backward pass runs a tile forward again, and keeps its last
chunks. For the others it notes only the first states, and runs them once more.
"""

from typing import Any, NamedTuple

import numpy as np

from keras_fglstm.loop.kernel.products import PANEL, ROWS, add_product, padded
from keras_fglstm.loop.kernel.program import Plan, Program, apply
from keras_fglstm.loop.kernel.running import as_argument, compiled, inlined, part, share_out
from keras_fglstm.loop.kernel.schedule import Schedule
from keras_fglstm.loop.kernel.tiles import Place, place_of, shown
from keras_fglstm.loop.kernel.vectors import (
    LANES,
    clear,
    room,
    set_float_mode,
    splat,
    store,
    take_next,
)

STEPS = 8  # of a chunk
KEPT_BYTES = 16_000_000  # a thread's memory for chunks
MOST_ITEMS = 16


class Batch(NamedTuple):
    """A call's inputs.

    Attributes:
        x: `(stays, steps, channels, features)`.
        states: `(stays, width)`, laid out as in a row.
        fixed: Likewise.
        step_draws: Zoneout's integer for each step that a stay takes, in float32's clothes.
        matrices: Those of the products, one after another, from `in_panels`.
    """

    x: np.ndarray
    states: np.ndarray
    fixed: np.ndarray
    step_draws: np.ndarray
    matrices: np.ndarray


class Gradients(NamedTuple):
    """Those of a `Batch`. `matrices` has a row for each item, in which each is padded, by row."""

    x: np.ndarray
    states: np.ndarray
    fixed: np.ndarray
    matrices: np.ndarray


def forward(
    program: Program, plan: Plan, batch: Batch, schedule: Schedule, sequences: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The last states, and if asked for, the output at each step."""
    stays, length = batch.x.shape[:2]
    states = np.empty_like(batch.states)
    outputs = np.empty((stays * sequences, length, 1, plan.units), np.float32)
    arguments = as_argument(program), plan, batch, schedule, states, outputs
    share_out(_forward, arguments, *_work(batch, schedule))
    return states, outputs.reshape(-1, length, plan.units)


def backward(
    program: Program,
    plan: Plan,
    batch: Batch,
    schedule: Schedule,
    transposed: np.ndarray,
    d_states: np.ndarray,
    d_outputs: np.ndarray,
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
    chunks = -(-schedule.counts.max(initial=1) // STEPS)
    kept = int(np.clip(KEPT_BYTES // (4 * (STEPS + 1) * 2 * ROWS * plan.stride), 1, chunks))
    given = as_argument(program), plan, batch, schedule, transposed
    by_group = d_outputs.reshape(len(d_outputs), batch.x.shape[1], 1, plan.units)
    arguments = *given, kept, by_group, gradients
    share_out(_backward, arguments, len(gradients.matrices), 3 * cost)
    return gradients


def _work(batch: Batch, schedule: Schedule) -> tuple[int, int]:
    """The number of tiles, and about how many instructions they take."""
    tiles = -(-len(batch.x) // _gap.py_func(len(batch.x)))
    return tiles, int(schedule.counts.sum()) * len(batch.matrices) // LANES


@inlined
def _gap(stays: int) -> int:
    """The stays in a tile, which is also how many rows apart a stay's steps are."""
    return ROWS if stays <= 4 * ROWS else 2 * ROWS


@inlined
def _copy(source: np.ndarray, at: int, target: np.ndarray, to: int, count: int) -> None:
    for i in range(count):
        target[np.uint64(to + i)] = source[np.uint64(at + i)]


@part
def _of_tile(values: np.ndarray, place: Place) -> np.ndarray:
    """The tile's rows of `(stays, width)`, flat, and zeros in place of the stays that it lacks."""
    width = values.shape[1]
    rows = room(place.gap * width // LANES)
    clear(rows)
    for lane, stay in enumerate(place.stays):
        _copy(values[stay], 0, rows, lane * width, width)
    return rows


@part
def _to_batch(rows: np.ndarray, place: Place, values: np.ndarray) -> None:
    """Undo `_of_tile`."""
    for lane, stay in enumerate(place.stays):
        _copy(rows, lane * values.shape[1], values[stay], 0, values.shape[1])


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
    rows, gap, x, stride = arrays[0], place.gap, batch.x.reshape(-1), plan.stride
    (_, length, channels, features), count = batch.x.shape, min(place.counts[0] - first, STEPS)
    clear(rows)
    for lane, stay in enumerate(place.stays):
        _copy(before, lane * plan.inputs, rows, lane * stride, plan.inputs)
        for n in range(min(place.counts[lane] - first, count)):
            row, step = (n * gap + lane) * stride, steps[place.starts[lane] + first + n]
            for channel in range(channels):
                at = ((stay * length + step) * channels + channel) * features
                _copy(x, at, rows, row + _channel(plan, channel, channels), features)
            store(rows, row + plan.numbers, (splat(1), splat(batch.step_draws[first + n])))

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
        _copy(rows, (count * gap + lane) * stride, after, lane * plan.inputs, plan.inputs)


@part
def _retreat(
    program: Any,
    plan: Plan,
    transposed: np.ndarray,
    gap: int,
    count: int,
    arrays: tuple,
    totals: np.ndarray,
    for_x: bool,
) -> None:
    """Take the gradient back through a chunk, and add that of the matrices to `totals`."""
    rows, slopes, stride, one = arrays[0], arrays[2], plan.stride, np.int64(1)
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


@inlined
def _channel(plan: Plan, channel: int, channels: int) -> int:
    return plan.inputs + channel * (plan.numbers - plan.inputs) // channels


@compiled
def _forward(
    counter: np.ndarray,
    program: Any,
    plan: Plan,
    batch: Batch,
    schedule: Schedule,
    last_states: np.ndarray,
    outputs: np.ndarray,
) -> None:
    mode, gap, steps = set_float_mode(-1), _gap(len(batch.x)), schedule.steps
    rows, flat = room((STEPS + 1) * gap * plan.stride // LANES), outputs.reshape(-1)
    for _ in range(len(batch.x)):
        number = take_next(counter)
        if number * gap >= len(batch.x):
            break
        place = place_of(schedule, np.int64(0), gap, number)
        states, arrays = _of_tile(batch.states, place), (rows, _of_tile(batch.fixed, place))
        for first in range(0, max(place.counts[0], 1), STEPS):
            _advance(program, plan, batch, steps, place, first, arrays, states, states)
            for lane in range(len(place.stays) if len(outputs) else 0):
                for n in range(1 if first else 0, STEPS + 1):
                    for to in shown(steps, place, lane, first + n - 1, outputs.shape):
                        _copy(rows, (n * gap + lane) * plan.stride, flat, to, plan.units)
        _to_batch(states, place, last_states)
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
    d_outputs: np.ndarray,
    gradients: Gradients,
) -> None:
    mode, gap, steps = set_float_mode(-1), _gap(len(batch.x)), schedule.steps
    size, items = (STEPS + 1) * gap * plan.stride, len(gradients.matrices)
    memory, slopes = room(kept * size // LANES).reshape(kept, size), room(size // LANES)
    for _ in range(items):
        item = take_next(counter)
        if item >= items:
            break
        for number in range(item, -(-len(batch.x) // gap), items):
            place = place_of(schedule, np.int64(0), gap, number)
            chunks = max(-(-place.counts[0] // STEPS), 1)
            fixed, d_states = _of_tile(batch.fixed, place), _of_tile(gradients.states, place)
            d_fixed, starts = (
                room(len(fixed) // LANES),
                np.empty((chunks + 1, len(d_states)), np.float32),
            )
            clear(d_fixed)
            _copy(_of_tile(batch.states, place), 0, starts[0], 0, len(d_states))
            # All chunks go forward. Then they go back, and those that were not kept run again.
            for turn in range(2 * chunks):
                chunk = min(turn, 2 * chunks - 1 - turn)
                first, rows = chunk * STEPS, memory[chunk % kept]
                if turn < chunks or chunk < chunks - kept:
                    before, after = starts[chunk], starts[chunk + 1]
                    _advance(
                        program, plan, batch, steps, place, first, (rows, fixed), before, after
                    )
                if turn >= chunks:
                    count = min(place.counts[0] - first, STEPS)
                    _read_slopes(plan, steps, place, first, d_states, d_outputs, slopes)
                    arrays, totals = (rows, fixed, slopes, d_fixed), gradients.matrices[item]
                    _retreat(
                        program, plan, transposed, gap, count, arrays, totals, len(gradients.x) > 0
                    )
                    _write_slopes(plan, steps, place, first, slopes, d_states, gradients.x)
            _to_batch(d_states, place, gradients.states)
            _to_batch(d_fixed, place, gradients.fixed)
    set_float_mode(mode)


@part
def _read_slopes(
    plan: Plan,
    steps: np.ndarray,
    place: Place,
    first: int,
    d_states: np.ndarray,
    d_outputs: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """Start a chunk's gradients from those of its last states and of its outputs."""
    count, flat = min(place.counts[0] - first, STEPS), d_outputs.reshape(-1)
    clear(slopes)
    for lane in range(len(place.stays)):
        last = (count * place.gap + lane) * plan.stride
        _copy(d_states, lane * plan.inputs, slopes, last, plan.inputs)
        for n in range(1 if first else 0, count + 1 if len(d_outputs) else 0):
            row = (n * place.gap + lane) * plan.stride
            for at in shown(steps, place, lane, first + n - 1, d_outputs.shape):
                for unit in range(plan.units):
                    slopes[np.uint64(row + unit)] += flat[np.uint64(at + unit)]


@part
def _write_slopes(
    plan: Plan,
    steps: np.ndarray,
    place: Place,
    first: int,
    slopes: np.ndarray,
    d_states: np.ndarray,
    d_x: np.ndarray,
) -> None:
    """Hand on the gradients of a chunk's first states and of its inputs."""
    flat, (_, length, channels, features) = d_x.reshape(-1), d_x.shape
    for lane, stay in enumerate(place.stays):
        _copy(slopes, lane * plan.stride, d_states, lane * plan.inputs, plan.inputs)
        for n in range(min(place.counts[lane] - first, STEPS) if len(d_x) else 0):
            row, step = (n * place.gap + lane) * plan.stride, steps[place.starts[lane] + first + n]
            for channel in range(channels):
                to = ((stay * length + step) * channels + channel) * features
                _copy(slopes, row + _channel(plan, channel, channels), flat, to, features)
