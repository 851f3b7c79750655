"""Variables that have one value a stay."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fglstm._backend import Tensor
from keras_fglstm.preprocessing import series
from keras_fglstm.preprocessing.base import AdaptedLayer
from keras_fglstm.preprocessing.parts import check_clip


@keras.saving.register_keras_serializable("keras_fglstm")
class StaticFeatures(AdaptedLayer):
    """Standardize `(stays, variables)`, NaN where unknown, as `FeatureGrouping` does a series.

    Output is `(stays, 2 * variables)`: the values, with the training median for unknown ones, then
    the indicators. Call `adapt` on the training stays' array first.

    Args:
        indicators: With False, the output is the values alone.
        clip: The largest absolute standardized value, or None.
    """

    def __init__(self, indicators: bool = True, clip: float | None = 10.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.indicators, self.clip = bool(indicators), check_clip(clip)

    def build(self, input_shape: tuple) -> None:
        super().build((None, 1, input_shape[-1]))
        self.input_spec = keras.InputSpec(ndim=2, axes={-1: self.width})

    def adapt(self, data: Any) -> None:
        """Learn the statistics from an array of shape `(stays, variables)`."""
        if np.ndim(data) != 2:
            raise ValueError(
                f"Static variables need the shape (stays, variables). Received: {np.shape(data)}"
            )
        super().adapt(np.asarray(data, "float32")[:, None])

    def call(self, inputs: Tensor) -> Tensor:
        x, _ = self.read(ops.expand_dims(inputs, 1))
        z = series.standardize(x[:, 0], self.median, self.deviation, self.clip)
        outputs = series.fill(z, 0.0)
        if self.indicators:
            outputs = ops.concatenate([outputs, series.indicators(z)], axis=-1)
        return ops.cast(outputs, self.compute_dtype)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape[0], (1 + self.indicators) * input_shape[-1]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"indicators": self.indicators, "clip": self.clip}
