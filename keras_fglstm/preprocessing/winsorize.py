"""Trim each feature's extreme values."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fglstm.loop.backend import Tensor
from keras_fglstm.preprocessing import series
from keras_fglstm.preprocessing.adapted import AdaptedLayer
from keras_fglstm.preprocessing.statistics import Observed


@keras.saving.register_keras_serializable("keras_fglstm")
class Winsorize(AdaptedLayer):
    """Pull each feature's extreme values in to a training quantile. The output is still raw.

    It suits heavy tails, whose few largest values would otherwise set the scale. The limits never
    include a gross outlier, however few the values are.

    Args:
        share: The share of training values beyond each limit.
        time_column: The position of a column of hours, which passes through unchanged.
    """

    needs_mask = False

    def __init__(self, share: float = 0.005, time_column: int | None = None, **kwargs: Any) -> None:
        super().__init__(time_column, **kwargs)
        if not 0 <= share < 0.5:
            raise ValueError(f"`share` must be at least 0 and below 0.5. Received: share={share!r}")
        self.share = share

    def build(self, input_shape: tuple) -> None:
        super().build(input_shape)
        self.limits = self.add_statistic("limits", (2, self.features))

    def learn(self, observed: Observed, ordinary: list[np.ndarray]) -> None:
        super().learn(observed, ordinary)
        limits = np.zeros(self.limits.shape)
        for feature, values in enumerate(observed.values):
            if len(values):
                values = values.clip(ordinary[feature].min(), ordinary[feature].max())
                low, high = np.quantile(values, [self.share, 1 - self.share])
                # A rare flag would be trimmed to a constant, so it keeps its range.
                limits[:, feature] = (low, high) if low < high else (values.min(), values.max())
        self.limits.assign(limits)

    def visible(self) -> np.ndarray:
        return ops.convert_to_numpy(self.limits)

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        x, times = self.read(inputs, mask)
        return self.raw_again(series.limit(x, self.limits[0], self.limits[1]), x, times)

    def compute_output_spec(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return keras.KerasTensor(inputs.shape, "float32")

    def output_width(self) -> int:
        return self.width

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"share": self.share}
