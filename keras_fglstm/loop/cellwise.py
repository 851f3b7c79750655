"""Follow each feature of a raw series along the steps, on whichever loop is faster."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from keras import ops

from keras_fglstm.loop.backend import Tensor, backend
from keras_fglstm.loop.host import HostCall
from keras_fglstm.loop.portable import Job, scan

LARGEST = 3.4e38  # finite in float32. LiteRT has no operation for isinf


class Recurrence(Protocol):
    """Hashable equations in the operations of `keras_fglstm.loop.elementwise`.

    The portable loop calls `before` and `after` on all steps at once, and the kernel calls all
    three on one vector of features at one step.
    """

    @property
    def weights(self) -> int:
        """How many `(features,)` weights it reads."""

    @property
    def states(self) -> int:
        """How many `(stays, features)` states it keeps."""

    @property
    def recorded(self) -> int:
        """How many of the states, from the first, `after` reads."""

    @property
    def channels(self) -> int:
        """How many outputs `after` gives."""

    def before(self, x: Any, time: Any, live: Any, weights: Sequence) -> tuple[Any, tuple]:
        """What a step reads: one input, and constants. `live` says if anything was measured."""

    def step(self, inputs: Any, constants: Sequence, states: Sequence) -> tuple:
        """The new states."""

    def after(self, inputs: Any, states: Sequence, live: Any, weights: Sequence) -> list:
        """The outputs, from the new states."""


class Followed(NamedTuple):
    """The result of `follow`."""

    outputs: Tensor  # (stays, steps, channels * features), NaN from an infinite value on
    states: tuple
    flawed: Tensor  # (stays, 1): 1 if the stay had an infinite value


def follow(
    equations: Recurrence,
    x: Tensor,
    times: Tensor,
    offsets: Tensor,
    weights: Sequence[Tensor],
    states: Sequence[Tensor],
    training: bool = False,
) -> Followed:
    """Run `equations` along `x + offsets`, where an offset of NaN hides a feature.

    `x` is `(stays, steps, features)` and `times` is `(stays, steps, 1)`, both float32.
    """
    if x.shape[1] == 1:  # a stream's step
        return _in_keras(equations, x, times, offsets, weights, states, training)
    stacked = ops.stack(list(weights)) if weights else ops.zeros((0, x.shape[2]))
    call = HostCall(
        portable=functools.partial(_portable, equations, training),
        forward=functools.partial(_on_host, equations),
        shapes=functools.partial(_shapes, equations),
    )
    tensors = x, times, offsets, stacked, ops.stack(list(states))
    outputs, new, flawed = backend.run(call, tensors, training)
    return Followed(outputs, tuple(ops.unstack(new, equations.states)), flawed)


def _shapes(equations: Recurrence, shapes: tuple) -> list[tuple]:
    stays, steps, features = shapes[0][:]
    outputs = stays, steps, equations.channels * features
    return [outputs, (equations.states, stays, features), (stays, 1)]


def _on_host(equations: Recurrence, arrays: tuple) -> tuple:
    from keras_fglstm.loop.kernel import cells  # Numba is imported only where it is used

    return cells.follow(equations, *arrays)


def _portable(equations: Recurrence, training: bool, tensors: tuple) -> tuple:
    x, times, offsets, weights, states = tensors
    rows = [weights[i] for i in range(equations.weights)], ops.unstack(states, equations.states)
    outputs, new, flawed = _in_keras(equations, x, times, offsets, *rows, training)
    return outputs, ops.stack(list(new)), flawed


def _in_keras(
    equations: Recurrence,
    x: Tensor,
    times: Tensor,
    offsets: Tensor,
    weights: Sequence[Tensor],
    states: Sequence[Tensor],
    training: bool,
) -> Followed:
    x = x + offsets
    live = active(x)
    inputs, constants = equations.before(x, times, live, weights)
    first, *rest = (ops.swapaxes(tensor, 0, 1) for tensor in (inputs, *constants))
    job = Job((), tuple(states), (first,), step_constants=tuple(rest))
    ((states, recorded),) = scan(_Step(equations), [job], equations.recorded, training)
    channels = equations.after(inputs, [ops.swapaxes(r, 0, 1) for r in recorded], live, weights)
    spoiled = spoiled_from(x)
    outputs = x[:, :, :0]
    if channels:
        outputs = ops.concatenate(channels, axis=-1) + ops.where(spoiled, float("nan"), 0.0)
    return Followed(outputs, tuple(states), ops.cast(spoiled[:, -1], "float32"))


def active(values: Tensor) -> Tensor:
    """Whether anything was measured, with the last axis kept."""
    return ops.logical_not(ops.all(ops.isnan(values), axis=-1, keepdims=True))


def is_infinite(x: Tensor) -> Tensor:
    return ops.abs(x) > LARGEST


def spoiled_from(x: Tensor) -> Tensor:
    """`(stays, steps, 1)`: whether this step of `x` or an earlier one has an infinite value."""
    infinite = ops.any(is_infinite(x), axis=-1, keepdims=True)
    return ops.cumsum(ops.cast(infinite, "float32"), axis=1) > 0


@dataclass(frozen=True)
class _Step:
    equations: Recurrence

    def __call__(self, now: Job) -> tuple:
        return self.equations.step(now.inputs[0], now.step_constants, now.states)
