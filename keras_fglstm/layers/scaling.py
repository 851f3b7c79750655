"""A fixed factor and offset for each column."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_fglstm.loop.backend import Tensor
from keras_fglstm.traits import Traits


@keras.saving.register_keras_serializable("keras_fglstm")
class ColumnScaling(keras.layers.Layer):
    """`x * scale + offset` along the last axis, in float32.

    Keras's `Rescaling` takes another axis for a user whose images are channels_first, and its
    `Normalization` cannot scale by less than 1e-7.
    """

    def __init__(
        self, scale: Sequence[float], offset: Sequence[float] = (0.0,), **kwargs: Any
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.scale, self.offset = tuple(map(float, scale)), tuple(map(float, offset))
        self.supports_masking = True

    @property
    def traits(self) -> Traits:
        return Traits(per_step=True)

    def call(self, inputs: Tensor) -> Tensor:
        scale, offset = (ops.convert_to_tensor(x, "float32") for x in (self.scale, self.offset))
        return inputs * scale + offset

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"scale": list(self.scale), "offset": list(self.offset)}
