"""A tile's steps, forward and backward. A tile is one vector of stays in one group.

A group's weights and a tile's state fit the processor's cache, so a step reads no main memory. Each
weight multiplies a whole vector of stays. A very small batch would leave most lanes empty, so there
a tile is one stay `alone`, and its vectors lie along the units, which are padded to fill them.

The steps of a segment lie in `rows`, one row each:

    inputs: h as it is fed back (units) | x (columns) | 1, which carries the bias
    states: h and c before the step (2 * units)
    kept:   the activations (KEPT * units), which the gates' gradients later overwrite
    draws:  zoneout's two integers for the step

The backward pass takes each row's gradient from its activations, then the gradient of its inputs by
one product. It adds up the weights' gradient a few rows at a time, while they are still in cache.
"""

from typing import Any, NamedTuple

import numpy as np

from keras_fglstm.loop.kernel.running import inlined, part
from keras_fglstm.loop.kernel.units import KEPT, activate, step, step_back
from keras_fglstm.loop.kernel.vectors import (
    LANES,
    add_outer,
    add_scaled,
    fma,
    load,
    load_planes,
    load_several,
    paired,
    splat,
    splat_several,
    store,
    store_planes,
    zeros,
)

ROWS = 12  # sums that a product holds in registers
ROWS_ALONE = 4 * LANES
COLUMNS = 6 if LANES == 16 else 3  # the weights' gradient holds 4 by this many sums in registers
BLOCK = 4 * COLUMNS
SUMMED_STEPS = 32  # rows that the weights' gradient reads at once


class Tile(NamedTuple):
    """A thread's working memory.

    Attributes:
        alone: Whether the tile is one stay.
        gap: How far apart two units' numbers are: `LANES`, or 1 if alone.
        units: The group's units, with any padding.
        inputs: The number of a row's inputs, likewise.
        states: Where that part of a row begins, in numbers. Likewise `kept` and `draws`.
        stride: The numbers in a row.
        rows: The segment.
        lengths: One vector: each stay's number of steps.
        noise: Each unit's factor when it is fed back, each unit's integer for zoneout, and
            zoneout's threshold and share.
        slopes: The gradients of h and of c.
        sums: The result of a product.
    """

    alone: bool
    gap: int
    units: int
    inputs: int
    states: int
    kept: int
    draws: int
    stride: int
    rows: np.ndarray
    lengths: np.ndarray
    noise: np.ndarray
    slopes: np.ndarray
    sums: np.ndarray


@inlined
def _product(tile: Tile, weights: np.ndarray, rows: int, at: int, inner: int) -> None:
    """Set `tile.sums` to a matrix times the `inner` entries of `tile.rows` from `at` on.

    The matrix is packed `(rows / block, inner, block)`, in blocks of `ROWS` or of `ROWS_ALONE`.
    """
    source, target = tile.rows, tile.sums
    if tile.alone:
        for row in range(0, rows, ROWS_ALONE):
            few = zeros(4)
            for i in range(inner):
                column = load_several(weights, row * inner + i * ROWS_ALONE, 4)
                few = add_outer(few, column, splat_several(source, at + i, 1, 1))
            store(target, row, few)
    else:
        for row in range(0, rows, ROWS):
            sums = zeros(ROWS)
            for i in range(inner):
                sums = add_scaled(
                    sums, weights, row * inner + i * ROWS, load(source, at + i * LANES)
                )
            store(target, row * LANES, paired(sums))


@inlined
def _shared(tile: Tile, first: int, row: int) -> tuple:
    """What all units need of a row: the steps that are left, and zoneout's draws and settings."""
    left = fma(splat(first + row), splat(-1), load(tile.lengths, 0))
    for_h, for_c = load_several(tile.rows, row * tile.stride + tile.draws, 2)
    threshold, share = load_several(tile.noise, 2 * tile.units * tile.gap, 2)
    return left, for_h, for_c, threshold, share


@part
def advance(
    equations: Any, tile: Tile, weights: np.ndarray, first: int, count: int, keep: bool
) -> None:
    """Take `count` rows, of which row 0 is the stays' step number `first`."""
    rows, noise, sums, plane = tile.rows, tile.noise, tile.sums, tile.units * tile.gap
    for row in range(count):
        now, then, shared = row * tile.stride, (row + 1) * tile.stride, _shared(tile, first, row)
        old, new, kept = now + tile.states, then + tile.states, now + tile.kept
        _product(tile, weights, 4 * tile.units, now, tile.inputs)
        for k in range(0, plane, LANES):
            gates = activate(equations, load_planes(sums, k, plane, 4))
            store_planes(sums, k, plane, gates)
        for k in range(0, plane, LANES):
            gates, states = load_planes(sums, k, plane, 4), load_planes(rows, old + k, plane, 2)
            results = step(equations, gates, states, load(noise, plane + k), shared)
            store_planes(rows, new + k, plane, results[:2])
            store(rows, then + k, fma(results[0], load(noise, k), splat(-0.0)))
            if keep:
                store_planes(rows, kept + k, plane, results[2:])


@part
def retreat(
    equations: Any, tile: Tile, transposed: np.ndarray, first: int, row: int, wanted: int
) -> None:
    """Take the gradient back through one row, as far as its first `wanted` inputs."""
    rows, noise, slopes, sums = tile.rows, tile.noise, tile.slopes, tile.sums
    now, plane, shared = row * tile.stride, tile.units * tile.gap, _shared(tile, first, row)
    for k in range(0, plane, LANES):
        kept = load_planes(rows, now + tile.kept + k, plane, KEPT)
        states = load_planes(rows, now + tile.states + k, plane, 2)
        upstream, draw = load_planes(slopes, k, plane, 2), load(noise, plane + k)
        gradients = step_back(equations, kept, states, upstream, draw, shared)
        store_planes(rows, now + tile.kept + k, plane, gradients[:4])
        store_planes(slopes, k, plane, gradients[4:])
    _product(tile, transposed, wanted, now + tile.kept, 4 * tile.units)
    for k in range(0, plane, LANES):
        store(slopes, k, fma(load(sums, k), load(noise, k), load(slopes, k)))


@part
def add_weight_gradient(tile: Tile, totals: np.ndarray, start: int, stop: int) -> None:
    """Add rows `start` to `stop` to `totals`, in blocks of 4 vectors of gates by `COLUMNS` inputs.

    The last block may read past the inputs. Its spare sums are never used.
    """
    rows, stride, at = tile.rows, tile.stride, 0
    for gates in range(tile.kept, tile.kept + 4 * tile.units * tile.gap, 4 * LANES):
        for column in range(0, tile.inputs * tile.gap, COLUMNS * tile.gap):
            sums = load_several(totals, at, BLOCK)
            if tile.alone:
                for now in range(start * stride, stop * stride, stride):
                    inputs = splat_several(rows, now + column, 1, COLUMNS)
                    sums = add_outer(sums, load_several(rows, now + gates, 4), inputs)
            else:
                for now in range(start * stride, stop * stride, stride):
                    inputs = load_several(rows, now + column, COLUMNS)
                    sums = add_outer(sums, load_several(rows, now + gates, 4), inputs)
            store(totals, at, sums)
            at += BLOCK * LANES
