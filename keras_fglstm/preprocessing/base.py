"""What the preprocessing layers share: the raw layout and its mask."""

import numbers
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fglstm.layers.origin import Origin, set_origin
from keras_fglstm.loop.backend import Tensor, backend
from keras_fglstm.loop.cellwise import active, is_infinite, spoiled_from
from keras_fglstm.preprocessing.series import NAN
from keras_fglstm.preprocessing.statistics import check_time_column
from keras_fglstm.traits import Traits

NARROW = ("float16", "bfloat16")


class RawLayer(keras.layers.Layer):
    """A layer on `(stays, steps, columns)` with NaN where nothing was measured.

    It masks the steps with no measurement, and computes in float32 under every dtype policy. An
    infinite value makes a stay's output NaN from that step on.

    Attributes:
        needs_mask: Whether only the mask shows which steps of the output were empty.
    """

    needs_mask = True
    check_stateful = True
    rank = 3

    def __init__(self, time_column: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        if not isinstance(time_column, numbers.Integral | None):
            raise ValueError(
                f"`time_column` must be a column's position. Received: time_column={time_column!r}"
            )
        self.time_column = None if time_column is None else int(time_column)
        self.supports_masking = True
        # JAX saves jit_compile=True, on which PyTorch would spend minutes compiling Python loops.
        self.supports_jit = backend.compiles

    @property
    def traits(self) -> Traits:
        return Traits(per_step=True, clock=None if self.time_column is None else self._clock)

    @property
    def _input_shape_arg(self) -> tuple | None:
        """The shape of the float32 `Input` that `Sequential` puts before this as its first layer.

        Without an `Input`, a `Sequential` narrows the raw values before any layer sees them. Keras
        offers no public way to prevent that. Should it drop this name, `read` refuses such input.
        """
        narrow = {self.compute_dtype, keras.config.dtype_policy().compute_dtype} & {*NARROW}
        own = (*[None] * (self.rank - 2), self.width) if narrow and self.built else None
        return getattr(self, "_given_shape", None) or own

    @_input_shape_arg.setter
    def _input_shape_arg(self, shape: tuple | None) -> None:
        self._given_shape = shape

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
        self.input_spec = keras.InputSpec(ndim=self.rank, axes={-1: self.width})

    def __call__(self, inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if isinstance(inputs, np.ndarray) and inputs.dtype == "float16":
            inputs = inputs.astype("float32")  # the caller's own choice, unlike a policy's cast
        if not backend.in_tf_data(inputs):
            return super().__call__(inputs, *args, **kwargs)
        if self.needs_mask:
            raise ValueError(
                f"{type(self).__name__} cannot run in tf.data, because a dataset carries no mask, "
                "so empty steps and padding would count as data. Received: an element of a "
                "dataset. Make the layer part of the model, and feed the model the raw dataset."
            )
        return backend.call_in_tf_data(super().__call__, inputs)

    def read(self, inputs: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Split raw input into its values and its `(stays, steps, 1)` times."""
        if not isinstance(inputs, keras.KerasTensor):
            self._check_precision(keras.backend.standardize_dtype(inputs.dtype))
        x = ops.cast(backend.with_width(inputs, 3, self.width), "float32")
        if self.time_column is None:
            steps = ops.cumsum(ops.ones_like(x[:, :, :1]), axis=1)
            times = steps - 1
        else:
            column = self.time_column % self.width
            times = x[:, :, column : column + 1]
            x = ops.concatenate([x[:, :, :column], x[:, :, column + 1 :]], axis=-1)
            x = ops.where(is_infinite(times), float("inf"), x)
        return (x if mask is None else ops.where(ops.expand_dims(mask, -1), x, NAN)), times

    def _check_precision(self, dtype: str) -> None:
        if dtype in NARROW and dtype in (
            self.compute_dtype,
            keras.config.dtype_policy().compute_dtype,
        ):
            raise ValueError(
                f"{type(self).__name__} needs raw values in float32, and these have been rounded "
                f"already. Received: dtype={dtype}. Start the model with keras.Input((None, "
                'features)), and give any layer before this one dtype="float32".'
            )

    def finished(self, outputs: Tensor, values: Tensor) -> Tensor:
        """`outputs` in the layer's dtype, and NaN from a stay's first infinite value on."""
        return ops.cast(outputs + ops.where(spoiled_from(values), NAN, 0.0), self.compute_dtype)

    def raw_again(self, outputs: Tensor, values: Tensor, times: Tensor) -> Tensor:
        """`outputs` with the time column put back, and infinities left for the next layer."""
        outputs = ops.where(is_infinite(values), float("inf"), outputs)
        if self.time_column is None:
            return outputs
        column = self.time_column % self.width
        return ops.concatenate([outputs[:, :, :column], times, outputs[:, :, column:]], axis=-1)

    def _clock(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        values, times = self.read(inputs)
        return times[:, 0], active(values)[:, 0]

    @property
    def guards_history(self) -> bool:
        """Whether it looks back within a call, and so refuses a stateful layer after it."""
        return self.check_stateful and not self.traits.per_step

    def origin(self) -> Origin:
        name = f"{type(self).__name__} {self.name!r}"
        return Origin(name, self.output_width(), remembers=self.guards_history)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return set_origin(active(self.read(inputs, mask)[0])[:, :, 0], self.origin())

    def output_width(self) -> int:
        return self.features

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*input_shape[:2], self.output_width())

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"time_column": self.time_column}
