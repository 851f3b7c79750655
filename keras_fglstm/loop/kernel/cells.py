"""The kernel of a recurrence in which each feature goes its own way, such as forward filling.

Its vectors lie along the features, as the raw layout does, so it reads and writes each number once.
The equations are a `keras_fglstm.loop.cellwise.Recurrence`.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from keras_fglstm.loop.kernel.running import (
    as_argument,
    check_shapes,
    compiled,
    read_only,
    share_out,
)
from keras_fglstm.loop.kernel.tracing import Tape
from keras_fglstm.loop.kernel.vectors import (
    LANES,
    address,
    broadcast,
    room,
    set_float_mode,
    take_next,
)


def follow(
    equations: Any, x: Any, times: Any, offsets: Any, weights: Any, states: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`keras_fglstm.loop.cellwise.follow`, with the weights and the states stacked."""
    x, times, offsets, weights, states = map(read_only, (x, times, offsets, weights, states))
    stays, length, features = x.shape
    check_shapes(
        times=(times, (stays, length, 1)),
        offsets=(offsets, (features,)),
        statistics=(weights, (equations.weights, features)),
        states=(states, (equations.states, stays, features)),
    )
    outputs = np.empty((stays, length, equations.channels * features), np.float32)
    results = outputs, np.empty_like(states), np.empty((stays, 1), np.float32)
    arguments = as_argument(equations), x, times, offsets, weights, states, *results
    share_out(_follow, arguments, stays, 40 * x.size // LANES)
    return results


@intrinsic
def _step(_: Any, kind: Any, planes: Any, at: Any, stride: Any, time: Any, live: Any) -> tuple:
    """One step of one vector. The planes are x, the weights, the states and the outputs."""

    def emit(context: Any, builder: Any, signature: Any, values: list) -> None:
        _, array, first, gap, *numbers = values
        equations, tape = kind.equations, Tape(builder)

        def pointer(plane: int) -> Any:
            index = builder.add(first, builder.mul(gap, gap.type(plane)))
            return address(context, builder, planes, array, index, LANES)

        read = range(1 + equations.weights + equations.states)
        x, *rest = (tape.traced(builder.load(pointer(plane), align=4)) for plane in read)
        weights, states = rest[: equations.weights], rest[equations.weights :]
        now, flag = (tape.traced(broadcast(builder, number)) for number in numbers)
        inputs, constants = equations.before(x, now, flag > 0, weights)
        states = equations.step(inputs, constants, states)
        outputs = equations.after(inputs, states, flag > 0, weights)
        for plane, value in enumerate((*states, *outputs), 1 + equations.weights):
            builder.store(value.value, pointer(plane), align=4)

    return types.void(kind, planes, types.intp, types.intp, types.float32, types.float32), emit


@compiled
def _follow(
    counter: np.ndarray,
    equations: Any,
    x: np.ndarray,
    times: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    states: np.ndarray,
    outputs: np.ndarray,
    new_states: np.ndarray,
    flawed: np.ndarray,
) -> None:
    mode, (stays, length, features) = set_float_mode(-1), x.shape
    channels, vectors = outputs.shape[2] // features, -(-features // LANES)
    stride, first_state = vectors * LANES, 1 + len(weights)
    planes = room((first_state + len(states) + channels) * vectors)
    planes[:] = 0
    table, first_output = planes.reshape(-1, stride), first_state + len(states)
    for i in range(len(weights)):
        for f in range(features):
            table[1 + i, f] = weights[i, f]
    for _ in range(stays):
        stay = take_next(counter)
        if stay >= stays:
            break
        for i in range(len(states)):
            for f in range(features):
                table[first_state + i, f] = states[i, stay, f]
        infinite = False
        for t in range(length):
            live = False
            for f in range(features):
                value = x[stay, t, f] + offsets[f]
                table[0, f] = value
                live |= value == value
                infinite |= abs(value) == np.inf
            for at in range(0, stride, LANES):
                _step(equations, planes, at, stride, times[stay, t, 0], live)
            spoil = np.float32(np.nan if infinite else 0)
            for i in range(channels):
                for f in range(features):
                    outputs[stay, t, np.uint64(i * features + f)] = (
                        table[first_output + i, f] + spoil
                    )
        flawed[stay, 0] = infinite
        for i in range(len(states)):
            for f in range(features):
                new_states[i, stay, f] = table[first_state + i, f]
    set_float_mode(mode)
