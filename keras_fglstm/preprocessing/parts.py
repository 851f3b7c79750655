"""The parts of `FeatureGrouping`, each as a layer of its own."""

import numbers
from dataclasses import replace
from typing import Any

import keras
from keras import ops

from keras_fglstm.loop.backend import Tensor
from keras_fglstm.loop.cellwise import active
from keras_fglstm.preprocessing import series
from keras_fglstm.preprocessing.adapted import AdaptedLayer
from keras_fglstm.preprocessing.base import RawLayer
from keras_fglstm.traits import Traits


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


class HistoryLayer(AdaptedLayer):
    """A layer that follows each feature's last measurement from step to step."""

    @property
    def filling(self) -> str:
        """How it fills what was not measured. With "median" it does not look back for that."""
        return "median"

    @property
    def traits(self) -> Traits:
        reason = 'interpolation draws a line to the next measurement. Train with "forward" instead'
        return replace(
            super().traits,
            per_step=self.filling == "median" and not self.reads_times,
            stepper=self,
            reads_ahead=reason if self.filling == "interpolate" else None,
        )

    def equations(self) -> series.Grouping:
        raise NotImplementedError

    def call(self, inputs: Tensor, mask: Tensor | None = None, training: bool = False) -> Tensor:
        equations, start = self.equations(), self.stream_start(inputs)
        if self.filling != "interpolate":
            outputs = self.follow(equations, inputs, mask, start, 0.0, training).outputs
            return ops.cast(outputs, self.compute_dtype)
        (values, times), learned = self.read(inputs, mask), self.statistics()
        z, live = equations.scaled(values, learned), active(values)
        states = series.interpolate(z, times, equations.scaled(learned.median, learned), training)
        return self.finished(ops.concatenate(equations.after(z, states, live, learned), -1), values)

    def stream_start(self, inputs: Tensor) -> tuple:
        return series.no_history(inputs, self.features)

    def stream_step(self, inputs: Tensor, state: tuple, mask: Tensor, step: Tensor) -> tuple:
        outputs, state, _ = self.follow(self.equations(), inputs, mask, state, step, False)
        return ops.cast(outputs, self.compute_dtype), state


@keras.saving.register_keras_serializable("keras_fglstm")
class Standardize(AdaptedLayer):
    """Subtract the training median, divide by the training SD and clip. NaN stays NaN.

    Args:
        clip: The largest absolute result, or None.
        time_column: The position of a column of hours, which passes through unchanged.
    """

    needs_mask = False

    def __init__(self, clip: float | None = 10.0, time_column: int | None = None, **kwargs: Any):
        super().__init__(time_column, **kwargs)
        self.clip = check_clip(clip)

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        x, times = self.read(inputs, mask)
        return self.raw_again(
            series.standardize(x, self.median, self.deviation, self.clip), x, times
        )

    def compute_output_spec(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return keras.KerasTensor(inputs.shape, "float32")  # still raw, so never a narrower type

    def output_width(self) -> int:
        return self.width

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"clip": self.clip}


@keras.saving.register_keras_serializable("keras_fglstm")
class Impute(HistoryLayer):
    """Fill in what was not measured, giving `(stays, steps, features)`.

    A feature that the training cohort sums, such as a dose, is filled with 0 by every method.

    Args:
        method: "forward" repeats the last measurement. "interpolate" draws a line by elapsed time
            to the next one, so it reads ahead. "median" uses the training median, as the other two
            do where they have no measurement to use.
        time_column: The position of a column of hours. Without one, steps are evenly spaced.
    """

    def __init__(self, method: str = "forward", time_column: int | None = None, **kwargs: Any):
        super().__init__(time_column, **kwargs)
        self.method = check_method("method", method)

    @property
    def filling(self) -> str:
        return self.method

    @property
    def reads_times(self) -> bool:
        return self.method == "interpolate"

    def equations(self) -> series.Grouping:
        return series.Grouping(("values",), forward=self.method != "median", standardized=False)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"method": self.method}


@keras.saving.register_keras_serializable("keras_fglstm")
class Indicators(RawLayer):
    """1 where a feature was measured and 0 where it was not. It needs no `adapt`.

    Args:
        time_column: The position of a column of hours, which is left out.
    """

    @property
    def traits(self) -> Traits:
        return replace(super().traits, values="ignores")

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        values, _ = self.read(inputs, mask)
        return self.finished(series.indicators(values), values)


@keras.saving.register_keras_serializable("keras_fglstm")
class TimeDifferences(HistoryLayer):
    """The time since each feature was last measured: the FG-LSTM paper's equation 1.

    It counts from the stay's first measurement, is divided by the longest training stay (`span`),
    and stops at 1.

    Args:
        time_column: The position of a column of hours. Without one, steps are evenly spaced.
    """

    @property
    def reads_times(self) -> bool:
        return True

    @property
    def traits(self) -> Traits:
        return replace(super().traits, values="ignores")

    def equations(self) -> series.Grouping:
        return series.Grouping(("time differences",), standardized=False)
