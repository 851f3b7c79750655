"""Summaries of each feature's measurements."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import keras
from keras import ops

from keras_fglstm.loop import elementwise as each
from keras_fglstm.loop.backend import Tensor
from keras_fglstm.preprocessing import series
from keras_fglstm.preprocessing.adapted import AdaptedLayer
from keras_fglstm.traits import Traits

CLIP = 10.0


class _Running(NamedTuple):
    """The summaries so far, each `(stays, features)`. All start at 0."""

    measurements: Tensor
    mean: Tensor
    squares: Tensor  # the sum of squared differences from the mean
    low: Tensor
    high: Tensor
    first: Tensor
    last: Tensor
    recent_count: Tensor
    recent_mean: Tensor
    clock: Tensor  # the time of the latest step with any measurement


@dataclass(frozen=True)
class _Summarizing:
    clip: float

    weights, states = len(series.Statistics._fields), len(_Running._fields)
    recorded = channels = 0

    def before(self, x: Tensor, time: Tensor, live: Tensor, weights: Sequence) -> tuple:
        learned = series.Statistics(*weights)
        z = series.standardize(x, learned.median, learned.deviation, self.clip)
        clock = series.fill(4 * time / learned.span, 0.0)
        return series.fill(z, 0.0), (series.indicators(z), each.cast(live, "float32"), clock)

    def step(self, inputs: Tensor, constants: Sequence, states: Sequence) -> tuple:
        """`measured` and `live` are 1 or 0, for each feature and for the whole step."""
        z, (measured, live, time), old = inputs, constants, _Running(*states)
        opening = measured * each.cast(each.equal(old.measurements, 0), "float32")
        later = measured - opening
        count = old.measurements + measured
        mean = old.mean + measured * (z - old.mean) / each.maximum(count, 1.0)
        # Only steps with a measurement move the clock, so padding changes nothing.
        recent_count = old.recent_count * each.exp(-live * each.abs(time - old.clock)) + measured
        share = measured / each.maximum(recent_count, 1.0)
        new = _Running(
            measurements=count,
            mean=mean,
            squares=old.squares + measured * (z - old.mean) * (z - mean),
            low=old.low + opening * z + later * each.minimum(z - old.low, 0.0),
            high=old.high + opening * z + later * each.maximum(z - old.high, 0.0),
            first=old.first + opening * z,
            last=old.last + measured * (z - old.last),
            recent_count=recent_count,
            recent_mean=old.recent_mean + share * (z - old.recent_mean),
            clock=old.clock + live * (time - old.clock),
        )
        return tuple(new)

    def after(self, inputs: Tensor, states: Sequence, live: Tensor, weights: Sequence) -> list:
        return []


@keras.saving.register_keras_serializable("keras_fglstm")
class Summaries(AdaptedLayer):
    """Nine summaries of each feature's standardized measurements, `(stays, 9 * features)`.

    In order: mean, SD, minimum, maximum, first, last and recent mean, which are NaN for a feature
    that was not measured; then the logarithms of 1 + the count and 1 + the recent count. A
    measurement's recent weight falls by a factor of e in a quarter of the longest training stay.

    Args:
        time_column: The position of a column of hours. Without one, steps are evenly spaced.
    """

    clip = CLIP
    needs_mask = False

    @property
    def reads_times(self) -> bool:
        return True

    @property
    def traits(self) -> Traits:
        return replace(super().traits, per_step=False, stepper=self)

    def call(self, inputs: Tensor, mask: Tensor | None = None, training: bool = False) -> Tensor:
        return self._summarize(inputs, self.stream_start(inputs), mask, 0.0, training)[0]

    def stream_start(self, inputs: Tensor) -> tuple:
        zeros = ops.zeros((ops.shape(inputs)[0], self.features), "float32")
        return (zeros,) * (len(_Running._fields) - 1) + (zeros[:, :1],)

    def stream_step(self, inputs: Tensor, state: tuple, mask: Tensor, step: Tensor) -> tuple:
        return self._summarize(inputs, state, mask, step, False)

    def _summarize(
        self, inputs: Tensor, state: tuple, mask: Tensor, step: Tensor, training: bool
    ) -> tuple:
        # A stream keeps the clock once, and the loop wants it for each feature.
        state = (*state[:-1], ops.broadcast_to(state[-1], ops.shape(state[0])))
        _, state, flawed = self.follow(_Summarizing(CLIP), inputs, mask, state, step, training)
        total = _Running(*state)
        variance = total.squares / ops.maximum(total.measurements, 1.0)
        deviation = ops.sqrt(variance + 1e-4)  # finite slope at 0
        unknown = ops.where(total.measurements > 0, 0.0, series.NAN)
        amounts = (total.mean, deviation, total.low, total.high, total.first, total.last)
        columns = [amount + unknown for amount in (*amounts, total.recent_mean)]
        columns += [ops.log(1 + total.measurements), ops.log(1 + total.recent_count)]
        # NaN would read as not measured, so a flaw goes on to the next layer as infinity.
        outputs = ops.where(flawed > 0, float("inf"), ops.concatenate(columns, axis=-1))
        return outputs, (*state[:-1], total.clock[:, :1])

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def compute_output_spec(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return keras.KerasTensor((inputs.shape[0], 9 * self.features), "float32")
