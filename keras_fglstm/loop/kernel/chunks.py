"""Move a tile's steps between Keras's layouts and the rows of the dense kernel.

A chunk is a few steps of a tile. It has a row for each stay, one step after another, and then the
rows that get its last states.
"""

from typing import NamedTuple

import numpy as np

from keras_fglstm.loop.kernel.program import Plan
from keras_fglstm.loop.kernel.running import inlined, part
from keras_fglstm.loop.kernel.tiles import Place
from keras_fglstm.loop.kernel.vectors import LANES, clear, room, splat, store

STEPS = 8  # of a chunk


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


@inlined
def steps_of(place: Place, first: int) -> int:
    """Those of the chunk that starts at the stays' step number `first`."""
    return min(place.counts[0] - first, STEPS)


@inlined
def _channel(plan: Plan, channel: int, channels: int) -> int:
    return plan.inputs + channel * (plan.numbers - plan.inputs) // channels


@inlined
def copy(source: np.ndarray, at: int, target: np.ndarray, to: int, count: int) -> None:
    for i in range(count):
        target[np.uint64(to + i)] = source[np.uint64(at + i)]


@part
def of_tile(values: np.ndarray, place: Place) -> np.ndarray:
    """The tile's rows of `(stays, width)`, flat, and zeros in place of the stays that it lacks."""
    width = values.shape[1]
    rows = room(place.gap * width // LANES)
    clear(rows)
    for lane, stay in enumerate(place.stays):
        copy(values[stay], 0, rows, lane * width, width)
    return rows


@part
def to_batch(rows: np.ndarray, place: Place, values: np.ndarray) -> None:
    """Undo `of_tile`."""
    for lane, stay in enumerate(place.stays):
        copy(rows, lane * values.shape[1], values[stay], 0, values.shape[1])


@part
def read(
    plan: Plan,
    batch: Batch,
    steps: np.ndarray,
    place: Place,
    first: int,
    states: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Start a chunk from its first states and its inputs, with zeros elsewhere."""
    flat, (_, length, channels, features) = batch.x.reshape(-1), batch.x.shape
    clear(rows)
    for lane, stay in enumerate(place.stays):
        copy(states, lane * plan.inputs, rows, lane * plan.stride, plan.inputs)
        for n in range(min(place.counts[lane] - first, STEPS)):
            row, step = (n * place.gap + lane) * plan.stride, steps[place.starts[lane] + first + n]
            for channel in range(channels):
                at = ((stay * length + step) * channels + channel) * features
                copy(flat, at, rows, row + _channel(plan, channel, channels), features)
            store(rows, row + plan.numbers, (splat(1), splat(batch.step_draws[first + n])))


@part
def record(plan: Plan, place: Place, first: int, rows: np.ndarray, taken: np.ndarray) -> None:
    """Copy h before and after each of a chunk's steps to each stay's history, if it has one."""
    for lane in range(len(place.stays) if taken.size else 0):
        for n in range(steps_of(place, first) + 1):
            row = (n * place.gap + lane) * plan.stride
            copy(rows, row, taken[lane, 0], (first + n) * plan.units, plan.units)


@part
def read_slopes(
    plan: Plan,
    place: Place,
    first: int,
    d_states: np.ndarray,
    d_taken: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """Start a chunk's gradients from those of its last states and of its stays' histories."""
    count = steps_of(place, first)
    clear(slopes)
    for lane in range(len(place.stays)):
        last = (count * place.gap + lane) * plan.stride
        copy(d_states, lane * plan.inputs, slopes, last, plan.inputs)
        for n in range(1 if first else 0, count + 1 if d_taken.size else 0):
            row, at = (n * place.gap + lane) * plan.stride, (first + n) * plan.units
            for unit in range(plan.units):
                slopes[np.uint64(row + unit)] += d_taken[lane, 0, np.uint64(at + unit)]


@part
def write_slopes(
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
        copy(slopes, lane * plan.stride, d_states, lane * plan.inputs, plan.inputs)
        for n in range(min(place.counts[lane] - first, STEPS) if len(d_x) else 0):
            row, step = (n * place.gap + lane) * plan.stride, steps[place.starts[lane] + first + n]
            for channel in range(channels):
                to = ((stay * length + step) * channels + channel) * features
                copy(slopes, row + _channel(plan, channel, channels), flat, to, features)
