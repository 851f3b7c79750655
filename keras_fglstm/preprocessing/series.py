"""The arithmetic of preprocessing, on `(stays, steps, features)` with NaN for not measured.

It is written in elementwise operations, so that the portable loop and the kernel both run it. NaN
is never multiplied by something that has a gradient. It is only dropped by a `where` on `isnan`
itself, because the ONNX converter turns any other `where` into a product.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from keras import ops

from keras_fglstm.loop import elementwise as each
from keras_fglstm.loop.backend import Tensor
from keras_fglstm.loop.cellwise import follow

NAN = float("nan")


class Statistics(NamedTuple):
    """What was learned of each feature, each `(features,)`."""

    median: Tensor
    deviation: Tensor
    summed: Tensor  # above 0 for a feature that is 0 where it was not measured
    span: Tensor


def standardize(x: Tensor, median: Tensor, deviation: Tensor, clip: float | None) -> Tensor:
    """A constant feature becomes 0, because no weight has learned what its changes mean."""
    z = (x - median) * each.divide_no_nan(1.0, deviation)
    return z if clip is None else limit(z, -clip, clip)


def limit(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return each.where(x > high, high, each.where(x < low, low, x))  # ops.clip may swallow NaN


def indicators(x: Tensor) -> Tensor:
    return each.cast(each.logical_not(each.isnan(x)), "float32")


def fill(x: Tensor, value: Tensor) -> Tensor:
    return each.where(each.isnan(x), value, x)


class _Remembering:
    """The recurrence that keeps each feature's last measurement and its time.

    The states are the latest measurement up to and including the step, the time since the latest
    one before the step (the FG-LSTM paper's equation 1), and that one's time. All start as NaN.
    """

    states = 3

    def step(self, inputs: Tensor, constants: Sequence, states: Sequence) -> tuple:
        (time, live_time), (last, _, when) = constants, states
        missing = each.isnan(inputs)
        when = fill(when, live_time)  # the clock starts at the first step with a measurement
        return each.where(missing, last, inputs), time - when, each.where(missing, when, time)

    @staticmethod
    def clock(time: Tensor, live: Tensor) -> tuple:
        return time, time + each.where(live, 0.0, NAN)


@dataclass(frozen=True)
class Grouping(_Remembering):
    """The channels of `FeatureGrouping`, or some of them.

    Attributes:
        names: Which of "values", "indicators" and "time differences" to give.
        forward: Fill with the last measurement, and not with the median.
        standardized: Give standardized values, and not raw ones.
        clip: Their largest size.
    """

    names: tuple[str, ...]
    forward: bool = True
    standardized: bool = True
    clip: float | None = None

    weights = len(Statistics._fields)

    @property
    def channels(self) -> int:
        return len(self.names)

    @property
    def recorded(self) -> int:
        return 2 if "time differences" in self.names else 1

    def scaled(self, x: Tensor, learned: Statistics) -> Tensor:
        if not self.standardized:
            return x
        return standardize(x, learned.median, learned.deviation, self.clip)

    def before(self, x: Tensor, time: Tensor, live: Tensor, weights: Sequence) -> tuple:
        return self.scaled(x, Statistics(*weights)), self.clock(time, live)

    def after(self, inputs: Tensor, states: Sequence, live: Tensor, weights: Sequence) -> list:
        learned, channels = Statistics(*weights), []
        if "values" in self.names:
            centre, zero = self.scaled(learned.median, learned), self.scaled(0.0, learned)
            filled = fill(states[0] if self.forward else inputs, centre)
            channels.append(each.where(learned.summed > 0, fill(inputs, zero), filled))
        if "indicators" in self.names:
            channels.append(indicators(inputs))
        if "time differences" in self.names:  # a missing or decreasing time gives NaN
            share = each.stop_gradient(states[1] / learned.span)
            share = each.where(share < 0, NAN, each.where(share > 1, 1.0, share))
            channels.append(fill(share, each.where(live, NAN, 0.0)))
        return channels


@dataclass(frozen=True)
class _Nearest(_Remembering):
    """Gives the last measurement and the time since the one before the step."""

    weights, recorded, channels = 0, 2, 2

    def before(self, x: Tensor, time: Tensor, live: Tensor, weights: Sequence) -> tuple:
        return x, self.clock(time, live)

    def after(self, inputs: Tensor, states: Sequence, live: Tensor, weights: Sequence) -> list:
        return list(states[:2])


def no_history(x: Tensor, features: int) -> tuple:
    """The states of `Grouping` before a stay's first step."""
    return (ops.full((ops.shape(x)[0], features), NAN, "float32"),) * _Remembering.states


def _nearest(x: Tensor, times: Tensor, training: bool) -> list[Tensor]:
    """Each feature's last measurement, and the time since the one before the step."""
    offsets, start = ops.zeros((x.shape[2],)), no_history(x, x.shape[2])
    found = follow(_Nearest(), x, times, offsets, (), start, training)
    return ops.split(found.outputs, 2, axis=-1)


def interpolate(x: Tensor, times: Tensor, default: Tensor, training: bool) -> tuple:
    """What `Grouping.after` takes as states, with a line between measurements as the last one."""
    last, elapsed = _nearest(x, times, training)
    following, wait = (
        ops.flip(t, 1) for t in _nearest(ops.flip(x, 1), -ops.flip(times, 1), training)
    )
    # Before the first and after the last measurement, both ends of the line are that measurement.
    before = fill(last, fill(following, default))
    after = fill(following, before)
    share = ops.stop_gradient(fill(ops.divide_no_nan(elapsed, elapsed + wait), 0.0))
    return before + share * (after - before), elapsed
