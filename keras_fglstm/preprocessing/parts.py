"""The parts of `FeatureGrouping`, each as a layer of its own."""

import numbers
from typing import Any

import keras
from keras import ops

from keras_fglstm._backend import Tensor
from keras_fglstm.preprocessing import series
from keras_fglstm.preprocessing.base import AdaptedLayer, RawLayer


def check_clip(clip: float | None) -> float | None:
    if clip is not None and not (isinstance(clip, numbers.Real) and clip > 0):
        raise ValueError(f"`clip` must be above 0, or None. Received: clip={clip!r}")
    return None if clip is None else float(clip)


def check_method(name: str, method: str) -> str:
    if method not in ("forward", "interpolate", "median"):
        raise ValueError(
            f'`{name}` must be "forward", "interpolate" or "median". Received: {name}={method!r}'
        )
    return method


@keras.saving.register_keras_serializable("keras_fglstm")
class Standardize(AdaptedLayer):
    """Subtract the training median, divide by the training SD and clip. NaN stays NaN.

    Args:
        clip: The largest absolute result, or None.
        time_column: The position of a column of hours, which passes through unchanged.
    """

    def __init__(self, clip: float | None = 10.0, time_column: int | None = None, **kwargs: Any):
        super().__init__(time_column, **kwargs)
        self.clip = check_clip(clip)

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        x, times = self.read(inputs, mask)
        return self.with_times(series.standardize(x, self.median, self.deviation, self.clip), times)

    def compute_output_spec(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return keras.KerasTensor(inputs.shape, "float32")  # still raw, so never a narrower type

    def output_width(self) -> int:
        return self.width

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"clip": self.clip}


@keras.saving.register_keras_serializable("keras_fglstm")
class Impute(AdaptedLayer):
    """Fill in what was not measured, giving `(stays, steps, features)`.

    Args:
        method: "forward" repeats the last measurement. "interpolate" draws a line by elapsed time
            to the next one, so it reads ahead. "median" uses the training median, as the other two
            do where they have no measurement to use.
        time_column: The position of a column of hours. Without one, steps are evenly spaced.
    """

    def __init__(self, method: str = "forward", time_column: int | None = None, **kwargs: Any):
        super().__init__(time_column, **kwargs)
        self.method = check_method("method", method)

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        x, times = self.read(inputs, mask)
        filled, _, _ = series.impute(self.method, x, times, self.median.value)
        return ops.cast(filled, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"method": self.method}


@keras.saving.register_keras_serializable("keras_fglstm")
class Indicators(RawLayer):
    """1 where a feature was measured and 0 where it was not. It needs no `adapt`.

    Args:
        time_column: The position of a column of hours, which is left out.
    """

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return ops.cast(series.indicators(self.read(inputs, mask)[0]), self.compute_dtype)


@keras.saving.register_keras_serializable("keras_fglstm")
class TimeDifferences(AdaptedLayer):
    """The time since each feature was last measured: the FG-LSTM paper's equation 1.

    It counts from the stay's first measurement, is divided by the longest training stay (`span`),
    and stops at 1.

    Args:
        time_column: The position of a column of hours. Without one, steps are evenly spaced.
    """

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        x, times = self.read(inputs, mask)
        past, _ = series.history(x, times)
        return ops.cast(series.time_differences(x, past, self.span), self.compute_dtype)
