"""A learned curve for each column of a table."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fglstm.loop.backend import Tensor
from keras_fglstm.traits import Traits

LEVELS = (0.005, 0.08, 0.25, 0.5, 0.75, 0.92, 0.995)  # the quantiles at which a curve may bend
SPREAD = 3.0  # of a curve before training, from its first knot to its last


@keras.saving.register_keras_serializable("keras_fglstm")
class Curves(keras.layers.Layer):
    """Pass each column through a piecewise-linear curve that is flat beyond its outer knots.

    It starts out as the column's rank, which is all that a tree sees of it. `models.train` uses it
    to let a dense network imitate boosted trees.

    Attributes:
        knots: `(7, columns)`, rising along the first axis. `adapt` sets them.
        rises: `(6, columns)`: how much the curve rises from each knot to the next.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})  # knots can be close together
        self.supports_masking = True

    @property
    def traits(self) -> Traits:
        return Traits(per_step=True)

    def build(self, input_shape: tuple) -> None:
        width, even = input_shape[-1], keras.initializers.Constant(SPREAD / (len(LEVELS) - 1))
        self.knots = self.add_weight((len(LEVELS), width), "zeros", trainable=False, name="knots")
        self.rises = self.add_weight((len(LEVELS) - 1, width), even, name="rises")

    def adapt(self, table: np.ndarray) -> None:
        """Place the knots, from `(rows, columns)` with no NaN."""
        knots = []
        for column in table.T:
            values, counts = np.unique(column, return_counts=True)
            # By the root, so that the stand-in for a missing value does not take all the knots.
            shares = np.sqrt(counts) / np.sqrt(counts).sum()
            knots.append(np.interp(LEVELS, shares.cumsum() - shares / 2, values))
        if not self.built:
            self.build(table.shape)
        self.knots.assign(np.transpose(knots))

    def call(self, inputs: Tensor) -> Tensor:
        knots, total = ops.unstack(self.knots.value), 0.0
        # One piece at a time, which needs no room for all six.
        for low, high, rise in zip(knots, knots[1:], ops.unstack(self.rises.value), strict=False):
            along = ops.minimum(ops.maximum(inputs, low), high) - (low + high) / 2
            total = total + along * (rise / ops.maximum(high - low, 1e-3))
        return total

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape
