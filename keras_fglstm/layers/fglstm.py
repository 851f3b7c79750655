"""The feature-grouped LSTM."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fglstm import _checks
from keras_fglstm.layers.cell import Cell
from keras_fglstm.layers.groups import Groups, group_ids
from keras_fglstm.layers.recurrent import Recurrent, of_cell
from keras_fglstm.loop import arithmetic
from keras_fglstm.loop.backend import Tensor, backend
from keras_fglstm.loop.portable import Job


@dataclass(frozen=True)
class _Equations:
    """Equations 2 to 6 for many groups at once. Equation 7's mask is the leading axis."""

    gate: Callable
    squash: Callable

    def __call__(self, weights: tuple, x: Tensor, h: Tensor, states: tuple) -> tuple:
        # x: (groups, columns, batch). h and c: (groups, units, batch). The ones carry the bias.
        z = arithmetic.product(weights, ops.concatenate([h, x, ops.ones_like(x[:, :1])], axis=1))
        i, f, g, o = ops.split(z, 4, axis=1)
        c = self.gate(f) * states[1] + self.gate(i) * self.squash(g)
        return self.gate(o) * self.squash(c), c


@keras.saving.register_keras_serializable("keras_fglstm")
class FGLSTMCell(Cell):
    """One step of `FGLSTM`, for `keras.layers.RNN` or a loop of your own.

    It takes `FGLSTM`'s arguments except those about the sequence. Dropout and zoneout train only
    inside `FGLSTM`, which is also several times as fast.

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
        self.unit_forget_bias = unit_forget_bias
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
        }

    def build(self, input_shape: tuple) -> None:
        width, k, features = input_shape[-1], self.units_per_group, len(self._ids)
        if not width or width % features:
            raise ValueError(
                "FGLSTM needs the input width to be a multiple of the number of features. "
                f"Received: width={width}, groups={self.groups}. "
                "If one column holds times, pass time_column to FeatureGrouping."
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

    def split(self, whole: Job, training: bool) -> list[Job]:
        k, p = self.units_per_group, self.number_of_groups
        (x,) = whole.inputs
        steps, _, batch = ops.shape(x)
        bias = ops.zeros((4 * self.units,), x.dtype) if self.bias is None else self.bias
        kernels = [_stacked(kernel, 4 * k) for kernel in self.kernels]
        shards = [self._shards(kernel.shape[0], x.shape[-1], training) for kernel in kernels]
        counts = [count for shard in shards for count in shard]
        kernels = [part for pair in zip(kernels, shards, strict=True) for part in _cut(*pair)]

        def by_group(tensor: Tensor) -> list[Tensor]:
            return _cut(_take(tensor, self._order, 0), counts)

        def by_unit(state: Tensor) -> list[Tensor]:
            return by_group(ops.swapaxes(ops.reshape(state, (k, p, batch)), 0, 1))

        recurrent = by_group(_stacked(self.recurrent_kernel, 4 * k))
        biases = by_group(_stacked(ops.expand_dims(bias, 0), 4 * k))
        states, noise = ([by_unit(s) for s in side] for side in (whole.states, whole.constants))
        widths = [kernel.shape[0] * kernel.shape[2] for kernel in kernels]
        inputs = _cut(_take(x, self._columns, 1), widths, axis=1)
        return [
            whole._replace(
                weights=arithmetic.with_transpose(
                    ops.concatenate([recurrent[i], kernel, biases[i]], axis=2)
                ),
                inputs=(ops.reshape(inputs[i], (steps, counts[i], kernel.shape[2], batch)),),
                states=tuple(state[i] for state in states),
                constants=tuple(draw[i] for draw in noise),
            )
            for i, kernel in enumerate(kernels)
        ]

    def _shards(self, groups: int, batch: int | None, training: bool) -> list[int]:
        """How many of `groups` go into each loop."""
        if not backend.on_cpu():
            return [groups]
        values, lanes = groups * self.units_per_group * (batch or 64), backend.lanes()
        room = backend.shard * (1 if training else 3)  # a gradient needs more of the cache
        loops = min(lanes * math.ceil(values / room / lanes), groups, values // 2_000, 64)
        return [len(part) for part in np.array_split(range(groups), max(loops, 1))]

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


@keras.saving.register_keras_serializable("keras_fglstm")
class FGLSTM(Recurrent):
    """An LSTM in which each group of features has its own units, and groups never mix.

    It computes a `keras.layers.LSTM` whose weights between groups are zero, without storing or
    multiplying those zeros. Input is `(stays, steps, channels * features)`, as `FeatureGrouping`
    gives it. Output unit j belongs to group `j % number_of_groups`.

    Args:
        units_per_group: The hidden units of each group.
        groups: A number of groups, so that input column i belongs to `i % groups`; or one group id
            for each feature, so that it belongs to `groups[i % len(groups)]`.
        zoneout: The chance that a hidden or cell value keeps its old value at a training step.
            Inference uses the expectation.
        activation: The function of the candidate and of the output.
        recurrent_activation: The function of the gates.
        use_bias: Whether the gates have a bias.
        kernel_initializer: For the weights on the input. Each group's block is drawn on its own.
        recurrent_initializer: For the weights on the state.
        bias_initializer: For the bias.
        unit_forget_bias: Start the forget gate's bias at 1.
        kernel_regularizer: On the weights on the input.
        recurrent_regularizer: On the weights on the state.
        bias_regularizer: On the bias.
        kernel_constraint: On the weights on the input.
        recurrent_constraint: On the weights on the state.
        bias_constraint: On the bias.
        dropout: The share of input columns dropped in training, the same at all of a stay's steps.
        recurrent_dropout: The share of units that a stay does not feed back in training.
        output_dropout: The share of units dropped from a stay's output in training.
        seed: The seed of dropout and zoneout.
        return_sequences: Return the output at every step, and not only at the last.
        return_state: Return the two states after the output.
        go_backwards: Read each stay from its end.
        stateful: Start each call from the states that the previous call left. After this package's
            preprocessing, use `Stream` instead.
        unroll: Write the loop out, which needs a fixed number of steps.
        zero_output_for_mask: Show zeros at a masked step, and not the latest output.
        activity_regularizer: On the output.
        check_input: Refuse `stateful=True` after preprocessing that starts anew at each call.
        use_cudnn: Accepted as in `keras.layers.LSTM`, and without effect.
        **kwargs: The arguments of every Keras layer, such as `name` and `dtype`.

    Example:
        ```python
        model.add(FGLSTM(8, groups=37))  # (stays, steps, 74) -> (stays, 296)
        ```

    Reference:
        Zhang et al., "Modelling EHR timeseries by restricting feature interaction", 2019.
    """

    units_per_group = of_cell("units_per_group")
    groups = of_cell("groups")
    unit_forget_bias = of_cell("unit_forget_bias")

    def __init__(
        self,
        units_per_group: int,
        groups: Groups,
        zoneout: float = 0.0,
        *,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        unit_forget_bias: bool = True,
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
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        zero_output_for_mask: bool = False,
        activity_regularizer: Any = None,
        check_input: bool = True,
        use_cudnn: bool | str = "auto",
        **kwargs: Any,
    ) -> None:
        cell = FGLSTMCell(
            units_per_group,
            groups,
            activation=activation,
            recurrent_activation=recurrent_activation,
            use_bias=use_bias,
            kernel_initializer=kernel_initializer,
            recurrent_initializer=recurrent_initializer,
            bias_initializer=bias_initializer,
            unit_forget_bias=unit_forget_bias,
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
            name="cell",
            dtype=kwargs.get("dtype"),
            trainable=kwargs.get("trainable", True),
        )
        super().__init__(
            cell,
            check_input,
            return_sequences=return_sequences,
            return_state=return_state,
            go_backwards=go_backwards,
            stateful=stateful,
            unroll=unroll,
            zero_output_for_mask=zero_output_for_mask,
            activity_regularizer=activity_regularizer,
            **kwargs,
        )

    def to_lstm(self) -> keras.layers.LSTM:
        """Return a built `keras.layers.LSTM` with the same predictions.

        Training it further lets the groups mix.

        Raises:
            ValueError: If the layer is not built, or has zoneout, which an LSTM cannot express.
        """
        self._require_built("to_lstm")
        if self.cell.zoneout:
            raise ValueError(
                "keras.layers.LSTM has no zoneout, so it cannot give this layer's predictions. "
                f"Received: zoneout={self.cell.zoneout}"
            )
        config = self.get_config()
        for name in (
            "units_per_group",
            "groups",
            "zoneout",
            "output_dropout",
            "check_input",
            "name",
        ):
            del config[name]
        cheap = {"kernel_initializer": "zeros", "recurrent_initializer": "zeros"}
        lstm = keras.layers.LSTM.from_config(config | cheap | {"units": self.cell.units})
        batch = self.states[0].shape[0] if self.stateful else None
        lstm.build((batch, None, self.input_spec.axes[-1]))
        lstm.cell.set_weights(self.cell.dense_weights())
        for theirs, ours in zip(lstm.states or (), self.states or (), strict=True):
            theirs.assign(ours)
        return lstm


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
