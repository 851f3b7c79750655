"""A few learned bends in each column of a table."""

from typing import Any

import keras
from keras import ops

from keras_fglstm.loop.backend import Tensor
from keras_fglstm.traits import Traits

COUNT = 4


@keras.saving.register_keras_serializable("keras_fglstm")
class Hinges(keras.layers.Layer):
    """Add four ReLUs of each standardized column to that column.

    It starts out as the identity, and learns where to bend as well as how much. The recommended
    model's networks on `Summaries` begin with it.

    Attributes:
        slopes: `(4, columns)`: each ReLU's factor on its column, with `offsets`.
        heights: `(4, columns)`: the factor on each ReLU's result.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    @property
    def traits(self) -> Traits:
        return Traits(per_step=True)

    def build(self, input_shape: tuple) -> None:
        shape, normal = (COUNT, input_shape[-1]), keras.initializers.RandomNormal
        self.slopes = self.add_weight(shape, normal(stddev=3.0), name="slopes")
        self.offsets = self.add_weight(shape, normal(stddev=2.0), name="offsets")
        self.heights = self.add_weight(shape, "zeros", name="heights")

    def call(self, inputs: Tensor) -> Tensor:
        # `EinsumDense` can say this too, but TensorFlow runs it as a matrix product a column.
        bent = ops.relu(ops.expand_dims(inputs, -2) * self.slopes + self.offsets)
        return inputs + ops.sum(bent * self.heights, axis=-2)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape
