"""Raw series to the grouped input of FGLSTM and GRUD."""

from typing import Any

import keras
from keras import ops

from keras_fglstm._backend import Tensor
from keras_fglstm.preprocessing import series
from keras_fglstm.preprocessing.base import AdaptedLayer
from keras_fglstm.preprocessing.parts import check_clip, check_method


@keras.saving.register_keras_serializable("keras_fglstm")
class FeatureGrouping(AdaptedLayer):
    """Standardize and impute raw series, and add what is known about their gaps.

    Input is `(stays, steps, features)` with NaN where nothing was measured. Output is
    `(stays, steps, channels * features)`: all values, then all indicators, then all time
    differences. Steps with no measurement are masked. Call `adapt` on the training data first.

    Args:
        impute: "forward" repeats the last measurement and reads only the past. "interpolate" draws
            a line to the next one: right for one prediction at a cutoff, a leak for a risk at every
            step. "median" uses the training median.
        indicators: Add a channel that is 1 where a feature was measured.
        deltas: Add a channel with the time since each feature's last measurement, as a share of
            the longest training stay.
        clip: The largest absolute standardized value, or None.
        time_column: The position of a column of hours, which is then no feature. Without one,
            steps are evenly spaced.

    Example:
        ```python
        grouping = FeatureGrouping()
        grouping.adapt(x_train)
        model = keras.Sequential([keras.Input((None, 37)), grouping, FGLSTM(8, groups=37)])
        ```
    """

    def __init__(
        self,
        impute: str = "forward",
        indicators: bool = True,
        deltas: bool = False,
        clip: float | None = 10.0,
        time_column: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(time_column, **kwargs)
        self.impute = check_method("impute", impute)
        self.indicators = bool(indicators)
        self.deltas = bool(deltas)
        self.clip = check_clip(clip)

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.advance(*self.read(inputs, mask))[0]

    def advance(
        self, values: Tensor, times: Tensor, state: tuple | None = None
    ) -> tuple[Tensor, tuple | None]:
        """Group the steps that `read` gave, going on from the state after earlier steps.

        The state is three `(stays, features)` tensors, all NaN at the start of a stay.
        """
        z = series.standardize(values, self.median, self.deviation, self.clip)
        filled, past, state = series.impute(self.impute, z, times, 0.0, state, self.deltas)
        channels = [filled]
        if self.indicators:
            channels.append(series.indicators(z))
        if self.deltas:
            channels.append(series.time_differences(z, past, self.span))
        return ops.cast(ops.concatenate(channels, axis=-1), self.compute_dtype), state

    def output_width(self) -> int:
        return self.features * (1 + self.indicators + self.deltas)

    def get_config(self) -> dict[str, Any]:
        names = ("impute", "indicators", "deltas", "clip")
        return super().get_config() | {name: getattr(self, name) for name in names}
