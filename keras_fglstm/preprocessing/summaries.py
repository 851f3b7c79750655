"""Summaries of each feature's measurements."""

from dataclasses import replace
from typing import NamedTuple

import keras
from keras import ops

from keras_fglstm.loop.backend import Tensor
from keras_fglstm.loop.portable import Job, scan
from keras_fglstm.preprocessing import series
from keras_fglstm.preprocessing.adapted import AdaptedLayer
from keras_fglstm.traits import Traits


class _Running(NamedTuple):
    """The summaries so far, each `(stays, features)` but for the clock. All start at 0."""

    measurements: Tensor
    mean: Tensor
    squares: Tensor  # the sum of squared differences from the mean
    low: Tensor
    high: Tensor
    first: Tensor
    last: Tensor
    recent_count: Tensor
    recent_mean: Tensor
    clock: Tensor  # (stays, 1): the time of the latest step with any measurement


def _accumulate(now: Job) -> tuple:
    """One step. `measured` and `live` are 1 or 0, for each feature and for the whole step."""
    (z,), (measured, live, time), old = now.inputs, now.step_constants, _Running(*now.states)
    opening = measured * ops.cast(old.measurements == 0, "float32")
    later = measured - opening
    count = old.measurements + measured
    mean = old.mean + measured * (z - old.mean) / ops.maximum(count, 1.0)
    # Only steps with a measurement move the clock, so padding changes nothing.
    recent_count = old.recent_count * ops.exp(-live * ops.abs(time - old.clock)) + measured
    share = measured / ops.maximum(recent_count, 1.0)
    new = _Running(
        measurements=count,
        mean=mean,
        squares=old.squares + measured * (z - old.mean) * (z - mean),
        low=old.low + opening * z + later * ops.minimum(z - old.low, 0.0),
        high=old.high + opening * z + later * ops.maximum(z - old.high, 0.0),
        first=old.first + opening * z,
        last=old.last + measured * (z - old.last),
        recent_count=recent_count,
        recent_mean=old.recent_mean + share * (z - old.recent_mean),
        clock=old.clock + live * (time - old.clock),
    )
    return tuple(new)


@keras.saving.register_keras_serializable("keras_fglstm")
class Summaries(AdaptedLayer):
    """Nine summaries of each feature's standardized measurements, `(stays, 9 * features)`.

    In order: mean, SD, minimum, maximum, first, last and recent mean, which are NaN for a feature
    that was not measured; then the logarithms of 1 + the count and 1 + the recent count. A
    measurement's recent weight falls by a factor of e in a quarter of the longest training stay.

    Args:
        time_column: The position of a column of hours. Without one, steps are evenly spaced.
    """

    clip = 10.0
    needs_mask = False

    @property
    def reads_times(self) -> bool:
        return True

    @property
    def traits(self) -> Traits:
        return replace(super().traits, per_step=False, stepper=self)

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        outputs, _ = self.stream_step(inputs, self.stream_start(inputs), mask, 0.0)
        # NaN would read as not measured, so a flaw goes on to the next layer as infinity.
        flawed = ops.any(self.flaws(*self.read(inputs, mask)), axis=1)
        return ops.where(flawed, float("inf"), outputs)

    def stream_start(self, inputs: Tensor) -> tuple:
        zeros = ops.zeros((ops.shape(inputs)[0], self.features), "float32")
        return (zeros,) * (len(_Running._fields) - 1) + (zeros[:, :1],)

    def stream_step(self, inputs: Tensor, state: tuple, mask: Tensor, step: Tensor) -> tuple:
        x, times = self.read(inputs, mask)
        times = times + step if self.time_column is None else times
        z = series.standardize(x, self.median, self.deviation, self.clip)
        live = ops.cast(series.active(z), "float32")
        values, *constants = (
            ops.swapaxes(series.fill(tensor, 0.0), 0, 1)
            for tensor in (z, series.indicators(z), live, 4 * times / self.span)
        )
        job = Job((), tuple(state), (values,), step_constants=tuple(constants))
        ((state, _),) = scan(_accumulate, [job])

        total = _Running(*state)
        variance = total.squares / ops.maximum(total.measurements, 1.0)
        deviation = ops.sqrt(variance + 1e-4)  # finite slope at 0
        unknown = ops.where(total.measurements > 0, 0.0, series.NAN)
        amounts = (total.mean, deviation, total.low, total.high, total.first, total.last)
        columns = [amount + unknown for amount in (*amounts, total.recent_mean)]
        columns += [ops.log(1 + total.measurements), ops.log(1 + total.recent_count)]
        return ops.concatenate(columns, axis=-1), state

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def compute_output_spec(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return keras.KerasTensor((inputs.shape[0], 9 * self.features), "float32")
