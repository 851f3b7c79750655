"""Raw series to the grouped input of FGLSTM and GRUD."""

import itertools
from typing import Any

import keras

from keras_fglstm.layers.origin import CHANNELS, Origin
from keras_fglstm.preprocessing import series
from keras_fglstm.preprocessing.parts import HistoryLayer, check_clip, check_method


@keras.saving.register_keras_serializable("keras_fglstm")
class FeatureGrouping(HistoryLayer):
    """Standardize and impute raw series, and add what is known about their gaps.

    Input is `(stays, steps, features)` with NaN where nothing was measured. Output is
    `(stays, steps, channels * features)`: all values, then all indicators, then all time
    differences. Steps with no measurement are masked. Call `adapt` on the training data first.

    Args:
        impute: "forward" repeats the last measurement and reads only the past. "interpolate" draws
            a line to the next one: right for one prediction at a cutoff, a leak for a risk at every
            step. "median" uses the training median. A feature that the training cohort sums, such
            as a dose, is filled with 0 by all three.
        indicators: Add a channel that is 1 where a feature was measured.
        deltas: Add a channel with the time since each feature's last measurement, as a share of
            the longest training stay.
        clip: The largest absolute standardized value, or None.
        time_column: The position of a column of hours, which is then no feature. Without one,
            steps are evenly spaced.

    Example:
        ```python
        grouping = FeatureGrouping()
        grouping.adapt(train)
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

    @property
    def filling(self) -> str:
        return self.impute

    @property
    def reads_times(self) -> bool:
        return self.deltas or self.impute == "interpolate"

    def equations(self) -> series.Grouping:
        names = tuple(itertools.compress(CHANNELS, (True, self.indicators, self.deltas)))
        return series.Grouping(names, forward=self.impute != "median", clip=self.clip)

    def origin(self) -> Origin:
        return super().origin()._replace(channels=self.equations().names, summed=self.seen.summed)

    def output_width(self) -> int:
        return self.features * (1 + self.indicators + self.deltas)

    def get_config(self) -> dict[str, Any]:
        names = ("impute", "indicators", "deltas", "clip")
        return super().get_config() | {name: getattr(self, name) for name in names}
