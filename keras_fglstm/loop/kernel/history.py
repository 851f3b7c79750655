"""Turn the states after each step that was taken into Keras's sequence of outputs, and back.

A kernel writes h as it holds it, in whole vectors, and no two threads share a cache line. Keras
wants the groups last, and a stay's latest h at every step, also at those that it skipped.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_fglstm.loop.kernel.running import (
    compiled,
    inlined,
    part,
    read_only,
    share_out,
)
from keras_fglstm.loop.kernel.schedule import Schedule
from keras_fglstm.loop.kernel.vectors import LANES, take_next

LINE = 16  # the numbers in a cache line


class History(NamedTuple):
    """h, or its gradient, before the first step and after each one.

    Attributes:
        values: `(tiles, groups, size)`: the rows, one after another. The stays are in the
            schedule's order.
        gap: The stays in a tile, which is also how far apart two units' numbers are.
        plane: The numbers in a row.
    """

    values: np.ndarray
    gap: int
    plane: int


def blank(schedule: Schedule, groups: int, gap: int, plane: int, sequences: bool) -> History:
    """Room for a history, which has no rows unless `sequences`."""
    tiles, rows = -(-schedule.order.shape[1] // gap), schedule.counts.max(initial=0) + 1
    size = (rows * plane // LINE + 1 | 1) * LINE  # odd, so that groups do not compete for the cache
    return History(np.empty((tiles, groups, size * sequences), np.float32), gap, plane)


def outputs_of(history: History, schedule: Schedule, length: int, units: int) -> np.ndarray:
    """`(stays, length, units * groups)`."""
    stays, groups = schedule.order.shape[1], history.values.shape[1]
    outputs = np.empty((stays, length, units * groups), np.float32)
    _share(_show, history, schedule, outputs)
    return outputs


def set_gradient(d_history: History, schedule: Schedule, d_outputs: np.ndarray) -> None:
    """Take the gradient back through `outputs_of`."""
    d_history.values.fill(0)
    _share(_show_back, d_history, schedule, read_only(d_outputs))


def _share(kernel: Callable, history: History, schedule: Schedule, outputs: np.ndarray) -> None:
    given = history, schedule, np.argsort(schedule.order, axis=1)
    share_out(kernel, (given, outputs), -(-len(outputs) // LANES), outputs.size)


@part
def _start(history: History, schedule: Schedule, ranks: np.ndarray, item: int) -> tuple:
    """An item's stays, where their first h is in each group, and a count of their steps taken."""
    stays = schedule.order[0, item * LANES : (item + 1) * LANES]
    _, groups, size = history.values.shape
    places = np.empty((len(stays), groups), np.uint64)
    for lane, stay in enumerate(stays):
        for group in range(groups):
            tile, own = divmod(ranks[min(group, len(ranks) - 1), stay], history.gap)
            places[lane, group] = (tile * groups + group) * size + own
    return stays, places, np.zeros((len(stays), len(ranks)), np.int64)


@part
def _move_on(
    schedule: Schedule, stay: int, step: int, plane: int, places: np.ndarray, taken: np.ndarray
) -> None:
    """Move a stay's `places` to the next row in the groups that take this step."""
    each = len(places) // len(taken)
    for row in range(len(taken)):
        at = schedule.starts[row, stay] + taken[row]
        if taken[row] < schedule.counts[row, stay] and schedule.steps[at] == step:
            taken[row] += 1
            for group in range(row * each, (row + 1) * each):
                places[np.uint64(group)] += np.uint64(plane)


@part
def _read(values: np.ndarray, places: np.ndarray, gap: int, row: np.ndarray) -> None:
    for unit in range(len(row) // len(places)):
        at, to = np.uint64(unit * gap), unit * len(places)
        for group in range(len(places)):
            row[np.uint64(to + group)] = values[places[group] + at]


@part
def _add(values: np.ndarray, places: np.ndarray, gap: int, row: np.ndarray) -> None:
    for unit in range(len(row) // len(places)):
        to, at = np.uint64(unit * gap), unit * len(places)
        for group in range(len(places)):
            values[places[group] + to] += row[np.uint64(at + group)]


@inlined
def _walk(
    move: Callable,
    counter: np.ndarray,
    history: History,
    schedule: Schedule,
    ranks: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Call `move` for each stay and step. Stays that share vectors go together."""
    values = history.values.reshape(-1)
    for _ in range(len(outputs)):
        item = take_next(counter)
        if item * LANES >= len(outputs):
            break
        stays, places, taken = _start(history, schedule, ranks, item)
        for step in range(outputs.shape[1]):
            for lane, stay in enumerate(stays):
                _move_on(schedule, stay, step, history.plane, places[lane], taken[lane])
                move(values, places[lane], history.gap, outputs[stay, step])


@compiled
def _show(counter: np.ndarray, given: tuple, outputs: np.ndarray) -> None:
    _walk(_read, counter, given[0], given[1], given[2], outputs)


@compiled
def _show_back(counter: np.ndarray, given: tuple, d_outputs: np.ndarray) -> None:
    _walk(_add, counter, given[0], given[1], given[2], d_outputs)
