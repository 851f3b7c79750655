"""What the preprocessing layers share: the raw layout, its mask, and adapting."""

import numbers
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fglstm import _backend as backend
from keras_fglstm._backend import Tensor
from keras_fglstm.preprocessing.statistics import Observed, check_time_column, observe

NAN = float("nan")


class RawLayer(keras.layers.Layer):
    """A layer on `(stays, steps, columns)` with NaN where nothing was measured.

    It masks the steps with no measurement, and computes in float32 under every dtype policy.
    """

    def __init__(self, time_column: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        if not isinstance(time_column, numbers.Integral | None):
            raise ValueError(
                f"`time_column` must be a column's position. Received: time_column={time_column!r}"
            )
        self.time_column = None if time_column is None else int(time_column)
        self.supports_masking = True

    def build(self, input_shape: tuple) -> None:
        if len(input_shape) != 3 or not input_shape[-1]:
            raise ValueError(
                f"{type(self).__name__} takes (stays, steps, features), with a known number of "
                f"features. Received: shape {tuple(input_shape)}"
            )
        self.width = input_shape[-1]
        self.features = self.width - (self.time_column is not None)
        if self.time_column is not None:
            check_time_column(self.time_column, self.width)
        self.input_spec = keras.InputSpec(ndim=3, axes={-1: self.width})

    def __call__(self, inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if backend.in_foreign_graph(inputs):
            return backend.call_from_tf_data(self, inputs)
        return super().__call__(inputs, *args, **kwargs)

    def read(self, inputs: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Split raw input into its values and its `(stays, steps, 1)` times."""
        x = ops.cast(inputs, "float32")
        if self.time_column is None:
            steps = ops.cumsum(ops.ones_like(x[:, :, :1]), axis=1)
            times = steps - 1
        else:
            column = self.time_column % self.width
            times = x[:, :, column : column + 1]
            x = ops.concatenate([x[:, :, :column], x[:, :, column + 1 :]], axis=-1)
        return (x if mask is None else ops.where(ops.expand_dims(mask, -1), x, NAN)), times

    def with_times(self, values: Tensor, times: Tensor) -> Tensor:
        """Put the time column back, for a layer whose output is raw again."""
        if self.time_column is None:
            return values
        column = self.time_column % self.width
        return ops.concatenate([values[:, :, :column], times, values[:, :, column:]], axis=-1)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return active(self.read(inputs, mask)[0])[:, :, 0]

    def output_width(self) -> int:
        return self.features

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*input_shape[:2], self.output_width())

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"time_column": self.time_column}


def active(values: Tensor) -> Tensor:
    """Whether anything was measured, with the last axis kept."""
    return ops.logical_not(ops.all(ops.isnan(values), axis=-1, keepdims=True))


class _Seen(keras.Variable):
    """Which features training measured, and in Python whether there were any.

    A traced call cannot read a weight, yet has to know whether `adapt`, `load_weights` or
    `set_weights` has filled it.
    """

    filled = False

    def assign(self, value: Tensor) -> Tensor:
        if not backend.is_traced(value):
            self.filled = bool(ops.convert_to_numpy(value).any())
        return super().assign(value)


class AdaptedLayer(RawLayer):
    """A raw layer with statistics of the training data, which are saved as its weights.

    A feature that training never measured is read as never measured: no weight has learned what it
    means.

    Attributes:
        median: Each feature's training median.
        deviation: Each feature's training standard deviation.
        span: The longest training stay, from first to last measurement, in steps or hours.
        seen: 1 for each feature that training measured.
    """

    def build(self, input_shape: tuple) -> None:
        super().build(input_shape)
        self.median = self.add_statistic("median", (self.features,))
        self.deviation = self.add_statistic("deviation", (self.features,))
        self.span = self.add_statistic("span", ())
        self.seen = _Seen(
            "zeros", (self.features,), "float32", trainable=False, autocast=False, name="seen"
        )

    def add_statistic(self, name: str, shape: Sequence[int]) -> keras.Variable:
        return self.add_weight(
            shape, "zeros", dtype="float32", trainable=False, autocast=False, name=name
        )

    def adapt(self, data: Any) -> None:
        """Learn the statistics from training data, replacing any earlier ones.

        Args:
            data: A raw array, or any finite iterable of batches, such as a `tf.data.Dataset`, a
                `keras.utils.PyDataset` or a PyTorch `DataLoader`. Where a batch is a tuple, its
                first tensor is the series.

        Raises:
            ValueError: For infinite values, decreasing times, no measurement at all, or another
                width than the layer was built for. The layer then keeps what it had.
        """
        observed = observe(data, self.time_column)
        width = len(observed.values) + (self.time_column is not None)
        if not self.built:
            self.build((None, None, width))
        elif width != self.width:
            raise ValueError(
                f"adapt() needs the {self.width} columns that the layer was built for. "
                f"Received: width={width}"
            )
        self.learn(observed)

    def learn(self, observed: Observed) -> None:
        values = [v if len(v) else np.zeros(1) for v in observed.values]
        self.median.assign(np.array([np.median(v) for v in values]))
        self.deviation.assign(np.array([v.std(dtype=float) if np.ptp(v) else 0 for v in values]))
        self.span.assign(observed.span or 1.0)
        self.seen.assign(np.array([len(v) > 0 for v in observed.values], "float32"))

    def read(self, inputs: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if isinstance(inputs, keras.KerasTensor):  # a model may be put together before adapt()
            return super().read(inputs, mask)
        if not self.seen.filled:
            raise ValueError(
                f"{type(self).__name__} has no statistics yet. "
                "Call its adapt() on the training data before using it."
            )
        values, times = super().read(inputs, mask)
        return values + ops.where(self.seen > 0, 0.0, NAN), times
