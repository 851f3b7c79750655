"""Dense connections of which some are forbidden."""

from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_fglstm.layers.groups import group_mask
from keras_fglstm.loop.backend import Tensor, backend
from keras_fglstm.traits import Traits, is_from_keras


@keras.saving.register_keras_serializable("keras_fglstm")
class ConnectivityMask(keras.constraints.Constraint):
    """A constraint that sets the forbidden entries of any layer's kernel to zero.

    Keras applies a constraint only after an update, so the forbidden weights are live until the
    first one. `MaskedDense` has no such gap.

    Args:
        mask: 1 where a connection is allowed and 0 where it is not, in the kernel's shape.
    """

    def __init__(self, mask: ArrayLike) -> None:
        values = ops.convert_to_numpy(mask) if ops.is_tensor(mask) else np.asarray(mask)
        if not (valid := np.isin(values, (0, 1))).all():
            raise ValueError(f"A mask holds only 0 and 1. Received: {values[~valid][0]!r} in mask")
        self.mask = values.astype(bool)

    def __call__(self, weight: Tensor) -> Tensor:
        if tuple(weight.shape) != self.mask.shape:
            raise ValueError(
                "A mask needs the shape of the kernel, (inputs, units) in a dense layer. "
                f"Received: mask shape {self.mask.shape}, kernel shape {tuple(weight.shape)}"
            )
        return ops.where(self.mask, ops.convert_to_tensor(weight), 0.0)

    def get_config(self) -> dict[str, Any]:
        # A list of numbers would take Keras minutes to save at the paper's width.
        return {"bits": np.packbits(self.mask).tobytes().hex(), "shape": list(self.mask.shape)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> ConnectivityMask:
        bits = np.unpackbits(np.frombuffer(bytes.fromhex(config["bits"]), np.uint8))
        return cls(np.resize(bits, config["shape"]))


@keras.saving.register_keras_serializable("keras_fglstm")
class MaskedDense(keras.layers.Dense):
    """A dense layer in which forbidden connections have no effect, whatever the kernel holds.

    With a `group_mask`, output unit j belongs to group `j % groups`, as in `FGLSTM`'s input and
    output, and only the allowed blocks are multiplied. Glorot, He and LeCun initializers are scaled
    to the allowed connections.

    Args:
        units: The width of the output.
        mask: `(inputs, units)`, 1 where a connection is allowed and 0 where it is not.
        activation: The function of the output.
        use_bias: Whether each unit has a bias.
        kernel_initializer: For the kernel.
        bias_initializer: For the bias.
        kernel_regularizer: On the allowed weights.
        bias_regularizer: On the bias.
        activity_regularizer: On the output.
        kernel_constraint: On the allowed weights.
        bias_constraint: On the bias.
        lora_rank: Must be None. A low-rank update of the kernel would not keep to the mask.
        **kwargs: The arguments of every Keras layer, such as `name` and `dtype`.

    Example:
        ```python
        model.add(MaskedDense(148, group_mask(74, 148, groups=37), activation="relu"))
        model.add(FGLSTM(8, groups=37))
        ```
    """

    kernel_initializer: Any
    kernel_regularizer: Any
    kernel_constraint: Any

    def __init__(
        self,
        units: int,
        mask: ArrayLike,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        lora_rank: None = None,
        **kwargs: Any,
    ) -> None:
        if lora_rank:
            self.enable_lora(lora_rank)
        super().__init__(
            units,
            activation=activation,
            use_bias=use_bias,
            kernel_initializer=kernel_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            bias_regularizer=bias_regularizer,
            activity_regularizer=activity_regularizer,
            kernel_constraint=kernel_constraint,
            bias_constraint=bias_constraint,
            **kwargs,
        )
        self.connectivity = ConnectivityMask(mask)
        allowed = self.connectivity.mask
        if allowed.ndim != 2 or allowed.shape[1] != units:
            raise ValueError(
                "MaskedDense needs a mask of shape (inputs, units). "
                f"Received: mask shape {allowed.shape}, units={units}"
            )
        groups = units // max(int(allowed[0].sum()), 1)
        even = not (len(allowed) % groups or units % groups)
        grouped = even and np.array_equal(allowed, group_mask(len(allowed), units, groups))
        self._groups = groups if grouped else 1

    @property
    def traits(self) -> Traits:
        return Traits(per_step=is_from_keras(self.activation))

    def enable_lora(self, rank: int, *args: Any, **kwargs: Any) -> None:
        raise ValueError(
            "MaskedDense has no low-rank update, which would not keep to its mask. "
            f"Received: lora_rank={rank}. Train the layer itself, or freeze it."
        )

    def build(self, input_shape: tuple) -> None:
        mask = self.connectivity
        given = self.kernel_initializer, self.kernel_regularizer, self.kernel_constraint
        initializer, regularizer, constraint = given
        if input_shape[-1] != len(mask.mask):
            raise ValueError(
                "MaskedDense needs one row of the mask for each input. "
                f"Received: mask shape {mask.mask.shape}, input width {input_shape[-1]}"
            )
        # Fewer connections need larger weights to keep the output's variance.
        scales = isinstance(initializer, keras.initializers.VarianceScaling) and mask.mask.any()
        gain = float(mask.mask.mean()) ** -0.5 if scales else 1.0
        self.kernel_initializer = lambda shape, dtype: mask(initializer(shape, dtype=dtype)) * gain
        self.kernel_regularizer = regularizer and (lambda w: regularizer(mask(w)))
        self.kernel_constraint = (lambda w: mask(constraint(mask(w)))) if constraint else mask
        super().build(input_shape)
        self.kernel_initializer, self.kernel_regularizer, self.kernel_constraint = given

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        inputs = backend.with_width(inputs, len(inputs.shape), len(self.connectivity.mask))
        if self._groups < 16:  # below that, one large product is faster
            outputs = ops.matmul(inputs, self.connectivity(self.kernel))
        else:
            p, allowed = self._groups, np.flatnonzero(self.connectivity.mask).astype("int32")
            blocks = ops.take(ops.reshape(self.kernel, (-1,)), allowed)
            blocks = ops.reshape(blocks, (inputs.shape[-1] // p, p, self.units // p))
            rows = ops.reshape(inputs, (-1, *blocks.shape[:2]))
            outputs = ops.einsum("nig,igu->nug", rows, blocks)
            outputs = ops.reshape(outputs, (*ops.shape(inputs)[:-1], self.units))
        return self.activation(outputs + self.bias if self.use_bias else outputs)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"mask": self.connectivity.get_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> MaskedDense:
        return super().from_config(
            config | {"mask": ConnectivityMask.from_config(config["mask"]).mask}
        )
