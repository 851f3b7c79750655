"""The arithmetic of preprocessing, on `(stays, steps, features)` with NaN for not measured.

NaN is never multiplied by something that has a gradient. It is only dropped by a `where` on `isnan`
itself, because the ONNX converter turns any other `where` into a product.
"""

from typing import NamedTuple

from keras import ops

from keras_fglstm.loop.backend import Tensor
from keras_fglstm.loop.portable import Job, scan

NAN = float("nan")
LARGEST = 3.4e38  # finite in float32


class History(NamedTuple):
    """What is known about each feature at each step."""

    last: Tensor  # the latest measurement up to and including the step, or NaN
    elapsed: Tensor  # equation 1: the time since the latest one before the step


def active(values: Tensor) -> Tensor:
    """Whether anything was measured, with the last axis kept."""
    return ops.logical_not(ops.all(ops.isnan(values), axis=-1, keepdims=True))


def is_infinite(x: Tensor) -> Tensor:
    return ops.abs(x) > LARGEST  # LiteRT has no operation for isinf


def any_infinite(x: Tensor) -> Tensor:
    return ops.any(is_infinite(x), axis=-1, keepdims=True)


def standardize(x: Tensor, median: Tensor, deviation: Tensor, clip: float | None) -> Tensor:
    """A constant feature becomes 0, because no weight has learned what its changes mean."""
    z = (x - median) * ops.divide_no_nan(1.0, deviation)
    return z if clip is None else limit(z, -clip, clip)


def limit(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return ops.where(x > high, high, ops.where(x < low, low, x))  # ops.clip may swallow NaN


def indicators(x: Tensor) -> Tensor:
    return ops.cast(ops.logical_not(ops.isnan(x)), "float32")


def fill(x: Tensor, value: Tensor) -> Tensor:
    return ops.where(ops.isnan(x), value, x)


def _remember(now: Job) -> tuple:
    (x,), (time,), (last, _, when) = now.inputs, now.step_constants, now.states
    missing = ops.isnan(x)
    when = fill(when, time)  # the clock starts at the first step with a measurement
    return ops.where(missing, last, x), time - when, ops.where(missing, when, time)


def history(
    x: Tensor, times: Tensor, state: tuple | None = None, timed: bool = True
) -> tuple[History, tuple]:
    """Follow each feature along the steps, from `state` if given. Also returns the new state.

    `elapsed` is None unless `timed`. It is NaN at steps with no measurement before the first one.
    """
    if state is None:
        state = (ops.zeros_like(x[:, 0]) + NAN,) * 3
    started = ops.cumsum(ops.cast(active(x), "float32"), axis=1) > 0
    started = ops.logical_or(started, ops.expand_dims(active(state[0]), 1))
    x, times = ops.swapaxes(x, 0, 1), ops.swapaxes(ops.where(started, times, NAN), 0, 1)
    ((state, recorded),) = scan(
        _remember, [Job((), state, (x,), step_constants=(times,))], 1 + timed
    )
    last, *elapsed = (ops.swapaxes(r, 0, 1) for r in recorded)
    return History(last, elapsed[0] if timed else None), state


def impute(
    method: str,
    x: Tensor,
    times: Tensor,
    default: Tensor,
    state: tuple | None = None,
    timed: bool = False,
) -> tuple[Tensor, History, tuple | None]:
    """Fill in `x`. Also returns what `history` does, where the method or `timed` needs it."""
    if method == "median" and not timed:
        return fill(x, default), History(None, None), state
    past, state = history(x, times, state, timed or method == "interpolate")
    if method != "interpolate":
        return fill(past.last if method == "forward" else x, default), past, state
    ahead, _ = history(ops.flip(x, 1), -ops.flip(times, 1))
    following, wait = ops.flip(ahead.last, 1), ops.flip(ahead.elapsed, 1)
    # Before the first and after the last measurement, both ends of the line are that measurement.
    before = fill(past.last, fill(following, default))
    after = fill(following, before)
    share = ops.stop_gradient(fill(ops.divide_no_nan(past.elapsed, past.elapsed + wait), 0.0))
    return before + share * (after - before), past, state


def time_differences(x: Tensor, past: History, span: Tensor) -> Tensor:
    """Equation 1 as a share of `span`, at most 1. A missing or decreasing time gives NaN."""
    share = ops.stop_gradient(past.elapsed / span)
    share = ops.where(share < 0, NAN, ops.where(share > 1, 1.0, share))
    return fill(share, ops.where(active(x), NAN, 0.0))
