"""Summaries of each feature's measurements, and the trimming that protects them from typos."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fglstm._backend import Tensor
from keras_fglstm._loop import Job, scan
from keras_fglstm.preprocessing import series
from keras_fglstm.preprocessing.base import AdaptedLayer, active
from keras_fglstm.preprocessing.statistics import Observed


@keras.saving.register_keras_serializable("keras_fglstm")
class Winsorize(AdaptedLayer):
    """Pull each feature's extreme values in to a training quantile. The output is still raw.

    One pH of 735 inflates the SD until all real values look alike, which clipping after
    standardizing does not undo.

    Args:
        share: The share of training values beyond each limit.
        time_column: The position of a column of hours, which passes through unchanged.
    """

    per_step = True

    def __init__(self, share: float = 0.005, time_column: int | None = None, **kwargs: Any) -> None:
        super().__init__(time_column, **kwargs)
        if not 0 <= share < 0.5:
            raise ValueError(f"`share` must be at least 0 and below 0.5. Received: share={share!r}")
        self.share = share

    def build(self, input_shape: tuple) -> None:
        super().build(input_shape)
        self.limits = self.add_statistic("limits", (2, self.features))

    def learn(self, observed: Observed) -> None:
        super().learn(observed)
        limits = np.zeros(self.limits.shape)
        for feature, values in enumerate(observed.values):
            if len(values):
                low, high = np.quantile(values, [self.share, 1 - self.share])
                # A rare flag would be trimmed to a constant, so it keeps its range.
                limits[:, feature] = (low, high) if low < high else (values.min(), values.max())
        self.limits.assign(limits)

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        x, times = self.read(inputs, mask)
        return self.with_times(series.limit(x, self.limits[0], self.limits[1]), times)

    def compute_output_spec(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return keras.KerasTensor(inputs.shape, "float32")

    def output_width(self) -> int:
        return self.width

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"share": self.share}


def _accumulate(now: Job) -> tuple:
    (z,), (m, live, time) = now.inputs, now.ticks
    count, mean, squares, low, high, first, last, weight, recent, clock = now.states
    opening = m * ops.cast(count == 0, "float32")
    count = count + m
    moved = mean + m * (z - mean) / ops.maximum(count, 1.0)
    # Only steps with a measurement move the clock, so padding changes nothing.
    weight = weight * ops.exp(-live * ops.abs(time - clock)) + m
    return (
        count,
        moved,
        squares + m * (z - mean) * (z - moved),
        low + opening * z + (m - opening) * ops.minimum(z - low, 0.0),
        high + opening * z + (m - opening) * ops.maximum(z - high, 0.0),
        first + opening * z,
        last + m * (z - last),
        weight,
        recent + m * (z - recent) / ops.maximum(weight, 1.0),
        clock + live * (time - clock),
    )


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

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.stream_step(inputs, self.stream_start(inputs), mask, 0.0)[0]

    def stream_start(self, inputs: Tensor) -> tuple:
        zeros = ops.zeros((ops.shape(inputs)[0], self.features), "float32")
        return (zeros,) * 9 + (zeros[:, :1],)

    def stream_step(self, inputs: Tensor, state: tuple, mask: Tensor, step: Tensor) -> tuple:
        x, times = self.read(inputs, mask)
        times = times + step if self.time_column is None else times
        z = series.standardize(x, self.median, self.deviation, self.clip)
        ticks = series.indicators(z), ops.cast(active(z), "float32"), 4 * times / self.span
        z, *ticks = (ops.swapaxes(series.fill(t, 0.0), 0, 1) for t in (z, *ticks))  # type: ignore
        ((state, _),) = scan(_accumulate, [Job((), tuple(state), (z,), ticks=tuple(ticks))])

        count, mean, squares, low, high, first, last, weight, recent, _ = state
        deviation = ops.sqrt(squares / ops.maximum(count, 1.0) + 1e-4)  # finite slope at 0
        unknown = ops.where(count > 0, 0.0, float("nan"))
        values = [v + unknown for v in (mean, deviation, low, high, first, last, recent)]
        return ops.concatenate([*values, ops.log(1 + count), ops.log(1 + weight)], axis=-1), state

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def compute_output_spec(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return keras.KerasTensor((inputs.shape[0], 9 * self.features), "float32")
