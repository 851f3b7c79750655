"""The cell of the feature-grouped LSTM: its weights, and their way into both loops."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fglstm import _checks
from keras_fglstm.layers.cell import Cell
from keras_fglstm.layers.equations import lstm_step
from keras_fglstm.layers.groups import Groups, group_ids
from keras_fglstm.loop import arithmetic
from keras_fglstm.loop.backend import Tensor
from keras_fglstm.loop.portable import Job

# A group with more weights than this belongs to the backend's own matrix products.
WIDEST_FUSED = 30_000


@dataclass(frozen=True)
class _Equations:
    """A step of many groups at once in the portable loop. Equation 7's mask is the leading axis."""

    gate: Callable
    squash: Callable

    def __call__(self, weights: tuple, inputs: tuple, h: Tensor, states: tuple) -> tuple:
        # x: (groups, columns, batch). h and c: (groups, units, batch). The ones carry the bias.
        (x,) = inputs
        sums = arithmetic.product(weights, ops.concatenate([h, x, ops.ones_like(x[:, :1])], axis=1))
        return lstm_step(ops.split(sums, 4, axis=1), states[1], self.gate, self.squash)


@keras.saving.register_keras_serializable("keras_fglstm")
class FGLSTMCell(Cell):
    """One step of `FGLSTM`, for `keras.layers.RNN` or a loop of your own.

    It takes `FGLSTM`'s arguments except those about the sequence. Dropout and zoneout train only
    inside `FGLSTM`, which is also many times as fast.

    Attributes:
        kernels: One `(inputs of a group, 4 * units_per_group * groups of that size)` weight for
            each size of group, smallest first. Equal groups have one.
        recurrent_kernel: `(units_per_group, 4 * units)`.
        bias: `(4 * units,)`. The columns of all three are in `keras.layers.LSTM`'s order and hold
            each unit's allowed inputs, so constraints and regularizers act as they do there.
    """

    hidden_states = 2

    def __init__(
        self,
        units_per_group: int,
        groups: Groups,
        zoneout: float = 0.0,
        unit_forget_bias: bool = True,
        *,
        skip_unmeasured: bool = False,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        output_dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            activation=activation,
            recurrent_activation=recurrent_activation,
            use_bias=use_bias,
            kernel_initializer=kernel_initializer,
            recurrent_initializer=recurrent_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            recurrent_regularizer=recurrent_regularizer,
            bias_regularizer=bias_regularizer,
            kernel_constraint=kernel_constraint,
            recurrent_constraint=recurrent_constraint,
            bias_constraint=bias_constraint,
            dropout=dropout,
            recurrent_dropout=recurrent_dropout,
            output_dropout=output_dropout,
            zoneout=zoneout,
            seed=seed,
            **kwargs,
        )
        self.units_per_group = _checks.positive_integer("units_per_group", units_per_group)
        self.unit_forget_bias, self.skip_unmeasured = unit_forget_bias, bool(skip_unmeasured)
        self._ids = group_ids(groups)
        self.groups = self._ids.tolist() if np.ndim(groups) else len(self._ids)
        self._sizes = np.bincount(self._ids)
        # Groups of one size share a kernel and a loop, so they are computed in order of size.
        self._order = np.argsort(self._sizes, kind="stable")
        self.number_of_groups = len(self._sizes)
        self.units = self.output_size = self.units_per_group * self.number_of_groups
        self.state_size = [self.units, self.units]

    def settings(self) -> dict[str, Any]:
        return super().settings() | {
            "units_per_group": self.units_per_group,
            "groups": self.groups if isinstance(self.groups, int) else list(self.groups),
            "unit_forget_bias": self.unit_forget_bias,
            "skip_unmeasured": self.skip_unmeasured,
        }

    def build(self, input_shape: tuple) -> None:
        width, k, features = input_shape[-1], self.units_per_group, len(self._ids)
        if not width or width % features:
            raise ValueError(
                "FGLSTM needs the input width to be a multiple of the number of features. "
                f"Received: width={width}, groups={self.groups}. "
                "If one column holds times, pass time_column to FeatureGrouping."
            )
        if self.skip_unmeasured and width == features:
            raise ValueError(
                "skip_unmeasured needs each feature's indicator as the second channel. Received: "
                f"width={width}, which is one channel. Put FeatureGrouping(deltas=True) before it."
            )
        self._column_ids = np.resize(self._ids, width)
        self._columns = np.lexsort((self._column_ids, self._sizes[self._column_ids]))
        self.kernels: list[keras.Variable] = []
        for size, count in zip(*np.unique(self._sizes, return_counts=True), strict=True):
            shape = (int(size) * width // features, 4 * k * int(count))
            name = f"kernel_{len(self.kernels)}" if self.kernels else "kernel"
            initializer = _per_block(self.kernel_initializer, int(count), len(self.kernels))
            self.kernels.append(self.add_part("kernel", shape, initializer, name))
            setattr(self, name, self.kernels[-1])  # tf.train.Checkpoint does not look into lists
        initializer = _per_block(self.recurrent_initializer, self.number_of_groups)
        self.recurrent_kernel = self.add_part("recurrent", (k, 4 * self.units), initializer)
        self.bias = None
        if self.use_bias:
            self.bias = self.add_part("bias", (4 * self.units,), self._initial_bias)

    def _initial_bias(self, shape: tuple, dtype: str | None = None) -> Tensor:
        bias = self.bias_initializer(shape, dtype=dtype)
        forget = np.arange(shape[0]) // self.units == 1
        return ops.where(forget, 1.0, bias) if self.unit_forget_bias else bias

    def equations(self) -> _Equations:
        return _Equations(arithmetic.fastest(self.recurrent_activation), self.activation)

    def tensors(self) -> tuple:
        bias = ops.zeros((4 * self.units,)) if self.bias is None else self.bias
        return self.as_tensors(self.recurrent_kernel, bias, *self.kernels)

    def is_narrow(self) -> bool:
        k, columns = self.units_per_group, max(kernel.shape[0] for kernel in self.kernels)
        return 4 * k * (k + columns + 1) <= WIDEST_FUSED

    def fused(self) -> Any:
        from keras_fglstm.layers.fused import fused  # Numba is imported only where it is used

        settings = self.units_per_group, len(self._columns), self.zoneout, self.skip_unmeasured
        return fused(tuple(self._ids.tolist()), *settings)

    def split(self, whole: Job, input_scale: Tensor | None) -> list[Job]:
        k, p = self.units_per_group, self.number_of_groups
        (x,), (recurrent, bias, *kernels) = whole.inputs, whole.weights
        steps, _, batch = ops.shape(x)
        kernels = [_stacked(kernel, 4 * k) for kernel in kernels]
        counts = [kernel.shape[0] for kernel in kernels]

        def by_group(tensor: Tensor) -> list[Tensor]:
            return _cut(_take(tensor, self._order, 0), counts)

        def by_unit(state: Tensor) -> list[Tensor]:
            return by_group(ops.swapaxes(ops.reshape(state, (k, p, batch)), 0, 1))

        def by_column(tensor: Tensor) -> list[Tensor]:
            """`(steps, width, batch)` as one `(steps, groups, columns, batch)` for each size."""
            widths = [kernel.shape[0] * kernel.shape[2] for kernel in kernels]
            parts = _cut(_take(tensor, self._columns, 1), widths, axis=1)
            shapes = [(steps, kernel.shape[0], kernel.shape[2], batch) for kernel in kernels]
            return [ops.reshape(part, shape) for part, shape in zip(parts, shapes, strict=True)]

        recurrent, biases = (by_group(_stacked(w, 4 * k)) for w in (recurrent, bias[None]))
        states, constants = ([by_unit(s) for s in side] for side in (whole.states, whole.constants))
        inputs = by_column(x if input_scale is None else x * input_scale)
        jobs = []
        for i, (kernel, unscaled) in enumerate(zip(kernels, by_column(x), strict=True)):
            measured: tuple = ()
            if self.skip_unmeasured:  # a group's columns run by channel, and indicators come second
                size = kernel.shape[2] * len(self._ids) // len(self._columns)
                flags = ops.not_equal(unscaled[:, :, size : 2 * size], 0)
                measured = (ops.any(flags, axis=2, keepdims=True),)
                inputs[i] = ops.where(measured[0], inputs[i], 0.0)  # a NaN would reach the gradient
            weights = ops.concatenate([recurrent[i], kernel, biases[i]], axis=2)
            job = Job(
                weights=arithmetic.with_transpose(weights),
                states=tuple(state[i] for state in states),
                inputs=(inputs[i],),
                constants=tuple(constant[i] for constant in constants),
                step_constants=whole.step_constants + measured,
                ends=whole.ends,
            )
            jobs.append(job)
        return jobs

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        state = _take(ops.concatenate(list(parts), axis=-3), np.argsort(self._order), -3)
        *steps, _, _, batch = ops.shape(state)
        return ops.reshape(ops.swapaxes(state, -3, -2), (*steps, self.units, batch))

    def dense_weights(self) -> list[np.ndarray]:
        """The weights as `keras.layers.LSTM` holds them, with the zeros written out."""
        k, p = self.units_per_group, self.number_of_groups
        blocks = [block for w in self.kernels for block in ops.convert_to_numpy(_stacked(w, 4 * k))]
        memory = ops.convert_to_numpy(self.recurrent_kernel)
        kernel = np.zeros((len(self._columns), 4 * self.units), memory.dtype)
        recurrent = np.zeros((self.units, 4 * self.units), memory.dtype)
        for group, block in zip(self._order, blocks, strict=True):
            kernel[self._column_ids == group, group::p] = block.T
            recurrent[group::p, group::p] = memory[:, group::p]
        return [kernel, recurrent, *([ops.convert_to_numpy(self.bias)] if self.use_bias else [])]


def _stacked(weight: Tensor, gates: int) -> Tensor:
    """`(inputs, gates * groups)` as `(groups, gates, inputs)`."""
    return ops.transpose(ops.reshape(weight, (weight.shape[0], gates, -1)), (2, 1, 0))


def _take(tensor: Tensor, order: np.ndarray, axis: int) -> Tensor:
    if np.array_equal(order, np.arange(len(order))):
        return tensor
    return ops.take(tensor, order.astype("int32"), axis=axis % len(tensor.shape))


def _cut(tensor: Tensor, sizes: list[int], axis: int = 0) -> list[Tensor]:
    return ops.split(tensor, np.cumsum(sizes)[:-1].tolist(), axis) if sizes[1:] else [tensor]


def _per_block(initializer: Callable, groups: int, salt: int = 0) -> Callable:
    """Draw each group's block as a small LSTM would, with its own fan-in and its own seed."""
    config = initializer.get_config() if hasattr(initializer, "get_config") else {}
    seed = config.get("seed")
    first = (seed if isinstance(seed, int) else random.randrange(10**9)) + salt * 100_003

    def block(group: int) -> Callable:
        if "seed" not in config:
            return initializer
        return type(initializer).from_config(config | {"seed": first + group})  # type: ignore

    def initialize(shape: tuple, dtype: str | None = None) -> Tensor:
        blocks = [block(g)((shape[0], shape[1] // groups), dtype=dtype) for g in range(groups)]
        return ops.reshape(ops.stack(blocks, axis=-1), shape)

    return initialize
