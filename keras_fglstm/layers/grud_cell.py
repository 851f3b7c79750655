"""GRU-D's equations and weights."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_fglstm import _checks
from keras_fglstm.layers.cell import Cell, Inputs
from keras_fglstm.layers.equations import fade, gru_update, impute, remember
from keras_fglstm.layers.recurrent import UNCHECKED
from keras_fglstm.loop import arithmetic
from keras_fglstm.loop.backend import Tensor, backend
from keras_fglstm.loop.portable import Job, scan

WIDEST_FUSED = 1_000_000  # weights, beyond which the backend's own matrix products are faster
PREPARED_STEPS = 24  # few enough to stay in cache
NONE_SUMMED: dict[str, Any] = {"summed": ()}  # for a saved model that does not say


class _InputWeights(NamedTuple):
    kernel: tuple  # whose last column is the bias
    input_decay: Tensor
    input_decay_bias: Tensor
    hidden_decay: tuple
    hidden_decay_bias: Tensor


def _from_inputs(w: _InputWeights, x: Tensor, m: Tensor, d: Tensor, last: Tensor) -> tuple:
    """All of a step that does not depend on h: the inputs' share of the sums, and h's decay."""
    imputed = impute(x, m, last, fade(w.input_decay * d + w.input_decay_bias))
    sums = arithmetic.product(w.kernel, ops.concatenate([imputed, m, ops.ones_like(m[:1])]))
    x_zr, x_c = ops.split(sums, [2 * w.hidden_decay_bias.shape[0]])
    return x_zr, x_c, fade(arithmetic.product(w.hidden_decay, d) + w.hidden_decay_bias)


def _remembering(now: Job) -> tuple:
    (x, m), (last,) = now.inputs, now.states
    return (remember(x, m, last),)


@dataclass(frozen=True)
class _Equations:
    """Each tensor is `(width, batch)`. `prepared` inputs are `last` and `_from_inputs`."""

    gate: Callable
    squash: Callable
    prepared: bool

    def __call__(self, weights: tuple, inputs: tuple, fed_back: Tensor, states: tuple) -> tuple:
        (on_inputs, u_zr, u_c), (h, last) = weights, states
        if self.prepared:
            last, x_zr, x_c, decay = inputs
        else:
            x, m, d = inputs
            x_zr, x_c, decay = _from_inputs(on_inputs, x, m, d, last)
            last = remember(x, m, last)
        decayed = decay * h
        fed_back = decayed if fed_back is h else decay * fed_back
        z, r = ops.split(self.gate(x_zr + arithmetic.product(u_zr, fed_back)), 2)
        c = self.squash(x_c + arithmetic.product(u_c, r * fed_back))
        return gru_update(z, c, decayed), last


@keras.saving.register_keras_serializable("keras_fglstm")
class GRUDCell(Cell):
    """One step of `GRUD`, for `keras.layers.RNN` or a loop of your own.

    It takes `GRUD`'s arguments except those about the sequence. Dropout and zoneout train only
    inside `GRUD`.

    Attributes:
        kernel: `(2 * features, 3 * units)`: rows for the values, then for the indicators; columns
            for the update gate, the reset gate and the candidate.
        recurrent_kernel: `(units, 3 * units)`.
        bias: `(3 * units,)`.
        input_decay: `(features,)`, with `input_decay_bias`.
        hidden_decay: `(features, units)`, with `hidden_decay_bias`.
    """

    hidden_states = 1

    def __init__(
        self,
        units: int,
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
        zoneout: float = 0.0,
        seed: int | None = None,
        summed: Sequence[int] | None = None,
        check_input: bool = True,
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
        self.check_input = bool(check_input)
        self.summed = None if summed is None else [operator.index(i) for i in summed]
        self.units = self.output_size = _checks.positive_integer("units", units)
        self.state_size = [self.units, None]

    def settings(self) -> dict[str, Any]:
        own = {"units": self.units, "summed": self.summed, "check_input": self.check_input}
        return super().settings() | own

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> GRUDCell:
        return cls(**UNCHECKED | NONE_SUMMED | config)

    def build(self, input_shape: tuple) -> None:
        width, units = input_shape[-1], self.units
        if not width or width % 3:
            raise ValueError(
                "GRUD needs values, indicators and time differences, so a width that is a multiple "
                f"of 3. Received: width={width}. Put FeatureGrouping(deltas=True) before it."
            )
        features = self.state_size[1] = width // 3
        self.kernel = self.add_part("kernel", (2 * features, 3 * units))
        self.recurrent_kernel = self.add_part("recurrent", (units, 3 * units))
        self.bias = self.add_part("bias", (3 * units,)) if self.use_bias else None
        # The decays start above 0, where ReLU has a gradient, and low enough to keep a memory.
        slow = keras.initializers.RandomUniform(0.0, 0.2 / features, seed=self.seed)
        self.input_decay = self.add_weight((features,), "ones", name="input_decay")
        self.input_decay_bias = self.add_weight((features,), "zeros", name="input_decay_bias")
        self.hidden_decay = self.add_weight((features, units), slow, name="hidden_decay")
        self.hidden_decay_bias = self.add_weight((units,), "zeros", name="hidden_decay_bias")

    def tensors(self) -> tuple:
        bias = ops.zeros((3 * self.units,)) if self.bias is None else self.bias
        decays = self.input_decay, self.input_decay_bias, self.hidden_decay, self.hidden_decay_bias
        return self.as_tensors(self.kernel, self.recurrent_kernel, bias, *decays)

    def equations(self) -> _Equations:
        gate = arithmetic.fastest(self.recurrent_activation)
        return _Equations(gate, self.activation, prepared=not backend.compiles)

    def is_narrow(self) -> bool:
        return 3 * self.units * (self.units + self.kernel.shape[0]) <= WIDEST_FUSED

    def fused(self) -> Any:
        from keras_fglstm.layers.fused_grud import fused_grud  # which imports Numba

        return fused_grud(*self.state_size, self.zoneout)

    def as_read(self, inputs: Inputs) -> Inputs:
        """The inputs with the indicators that the equations get, and an h of NaN for wrong ones."""
        x, features, scale = inputs.x, self.input_decay.shape[0], inputs.noise.input_scale
        m = x[:, :, features : 2 * features]
        if self.check_input:  # two channels of three features are as wide as three of two
            wrong = ops.any(ops.abs(m * m - m) > 0, axis=2)
            wrong = wrong if inputs.mask is None else ops.logical_and(wrong, inputs.mask)
            h, last = inputs.states
            spoil = ops.cast(ops.where(ops.any(wrong), float("nan"), 0.0), h.dtype)
            inputs = inputs._replace(states=(h + spoil, last))
        if scale is None and not self.summed:
            return inputs
        m = self.known(m)
        if scale is not None:
            # Scaling an indicator would break the imputation, so a dropped feature is not measured.
            m = m * ops.sign(ops.split(scale[:, None], 3, axis=2)[1])
        x = ops.concatenate([x[:, :, :features], m, x[:, :, 2 * features :]], axis=2)
        return inputs._replace(x=x, noise=inputs.noise._replace(input_scale=None))

    def split(self, whole: Job, input_scale: Tensor | None) -> list[Job]:
        x, m, d = ops.split(whole.inputs[0], 3, axis=1)
        w, u, b, w_x, b_x, w_h, b_h = whole.weights
        w = ops.concatenate([w, b[None]])
        w, u_zr, u_c, w_h = (
            arithmetic.with_transpose(ops.transpose(matrix))
            for matrix in (w, *ops.split(u, [2 * self.units], axis=1), w_h)
        )
        on_inputs = _InputWeights(w, w_x[:, None], b_x[:, None], w_h, b_h[:, None])
        job = whole._replace(weights=(on_inputs, u_zr, u_c), inputs=(x, m, d))
        return [job if backend.compiles else self._prepared(job)]

    def known(self, indicators: Tensor) -> Tensor:
        """The indicators, with 1 throughout for a summed feature: no event means an amount of 0."""
        if not self.summed:
            return indicators
        if not {*self.summed} <= {*range(features := indicators.shape[-1])}:
            raise ValueError(
                f"`summed` must hold positions of the {features} features. "
                f"Received: summed={self.summed}"
            )
        summed = ops.cast(np.isin(range(features), self.summed), indicators.dtype)
        return indicators + summed * (1 - indicators)

    def _prepared(self, job: Job) -> Job:
        """A Python loop pays for each operation, so what can be is done for many steps at once."""
        x, m, d = job.inputs
        ((_, (last,)),) = scan(_remembering, [Job((), job.states[1:], (x, m), ends=job.ends)], 1)
        before = ops.concatenate([job.states[1][None], last[:-1]])
        steps, features, batch = last.shape  # that loop may have stopped at the longest stay
        parts: list[list] = [[], [], []]
        for start in range(0, steps, PREPARED_STEPS):
            count = min(steps - start, PREPARED_STEPS)
            chunks = (ops.swapaxes(t[start : start + count], 0, 1) for t in (x, m, d, before))
            columns = (ops.reshape(chunk, (features, count * batch)) for chunk in chunks)
            for part, flat in zip(parts, _from_inputs(job.weights[0], *columns), strict=True):
                part.extend(ops.split(flat, count, axis=1))
        return job._replace(inputs=(last, *parts))

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0]
