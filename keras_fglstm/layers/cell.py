"""What the FGLSTM and GRUD cells share: Keras's usual arguments, and the paper's regularization.

Inside the loop the batch is the last axis, so that the small matrices of one step multiply long,
contiguous rows.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from keras_fglstm import _checks
from keras_fglstm.layers.gaps import close_gaps, reopen_gaps
from keras_fglstm.layers.noise import Noise, threshold, zoned_at_random, zoned_on_average
from keras_fglstm.loop.arithmetic import select
from keras_fglstm.loop.backend import Tensor, backend
from keras_fglstm.loop.host import HostCall
from keras_fglstm.loop.portable import Job, scan


class Inputs(NamedTuple):
    """All that a run over whole sequences depends on. The last two have no gradient."""

    weights: tuple
    states: tuple
    x: Tensor  # (batch, steps, width)
    mask: Tensor | None = None
    noise: Noise = Noise()


class Cell(keras.layers.Layer):
    """A cell with the arguments that Keras's gated cells have in common.

    Attributes:
        hidden_states: How many of the states, from the first, are hidden units that zoneout holds.
    """

    hidden_states: int

    def __init__(
        self,
        *,
        activation: Any,
        recurrent_activation: Any,
        use_bias: bool,
        kernel_initializer: Any,
        recurrent_initializer: Any,
        bias_initializer: Any,
        kernel_regularizer: Any,
        recurrent_regularizer: Any,
        bias_regularizer: Any,
        kernel_constraint: Any,
        recurrent_constraint: Any,
        bias_constraint: Any,
        dropout: float,
        recurrent_dropout: float,
        output_dropout: float,
        zoneout: float,
        seed: int | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.activation = keras.activations.get(activation)
        self.recurrent_activation = keras.activations.get(recurrent_activation)
        self.use_bias = use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.recurrent_initializer = keras.initializers.get(recurrent_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.recurrent_regularizer = keras.regularizers.get(recurrent_regularizer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        self.recurrent_constraint = keras.constraints.get(recurrent_constraint)
        self.bias_constraint = keras.constraints.get(bias_constraint)
        self.dropout = _checks.rate("dropout", dropout)
        self.recurrent_dropout = _checks.rate("recurrent_dropout", recurrent_dropout)
        self.output_dropout = _checks.rate("output_dropout", output_dropout)
        self.zoneout = _checks.rate("zoneout", zoneout)
        self.seed = seed
        self.noisy = any((dropout, recurrent_dropout, output_dropout, zoneout))
        if self.noisy:
            self.seed_generator = keras.random.SeedGenerator(seed)
        self.supports_jit = backend.compiles

    def settings(self) -> dict[str, Any]:
        """The constructor arguments that the cell and its layer share."""
        return {
            "activation": keras.activations.serialize(self.activation),
            "recurrent_activation": keras.activations.serialize(self.recurrent_activation),
            "use_bias": self.use_bias,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "recurrent_initializer": keras.initializers.serialize(self.recurrent_initializer),
            "bias_initializer": keras.initializers.serialize(self.bias_initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
            "recurrent_regularizer": keras.regularizers.serialize(self.recurrent_regularizer),
            "bias_regularizer": keras.regularizers.serialize(self.bias_regularizer),
            "kernel_constraint": keras.constraints.serialize(self.kernel_constraint),
            "recurrent_constraint": keras.constraints.serialize(self.recurrent_constraint),
            "bias_constraint": keras.constraints.serialize(self.bias_constraint),
            "dropout": self.dropout,
            "recurrent_dropout": self.recurrent_dropout,
            "output_dropout": self.output_dropout,
            "zoneout": self.zoneout,
            "seed": self.seed,
        }

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self.settings()

    def add_part(
        self, part: str, shape: tuple, initializer: Callable | None = None, name: str = ""
    ) -> keras.Variable:
        """Add a weight with the settings of `part`: "kernel", "recurrent" or "bias"."""
        return self.add_weight(
            shape=shape,
            name=name or part.replace("recurrent", "recurrent_kernel"),
            initializer=initializer or getattr(self, f"{part}_initializer"),
            regularizer=getattr(self, f"{part}_regularizer"),
            constraint=getattr(self, f"{part}_constraint"),
        )

    def get_initial_state(self, batch_size: Tensor) -> list[Tensor]:
        return [ops.zeros((batch_size, size), self.compute_dtype) for size in self.state_size]

    def tensors(self) -> tuple:
        """The weights, in the cell's dtype, as `split` takes them."""
        raise NotImplementedError

    def as_tensors(self, *weights: keras.Variable) -> tuple:
        # A DTypePolicyMap may give the cell another dtype than its layer casts the weights to.
        return tuple(ops.cast(ops.convert_to_tensor(w), self.compute_dtype) for w in weights)

    def equations(self) -> Callable:
        """A hashable `f(weights, inputs, h to feed back, states)` that gives the new states."""
        raise NotImplementedError

    def split(self, whole: Job, input_scale: Tensor | None) -> list[Job]:
        """Prepare a job over all units for `equations`, as one or several independent jobs.

        `input_scale` is dropout's factor on `(width, batch)`. A job may gain a last step constant,
        which is true where the step is to be taken.
        """
        raise NotImplementedError

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        """Undo `split` for one state, giving `(..., units, batch)`."""
        raise NotImplementedError

    def is_narrow(self) -> bool:
        """Whether a kernel is faster at this size than the backend's own matrix products."""
        raise NotImplementedError

    def fused(self) -> Any:
        """The kernel, whose `forward` and `backward` take `Inputs` of NumPy arrays."""
        raise NotImplementedError

    def as_read(self, inputs: Inputs) -> Inputs:
        """The inputs as both loops are to get them."""
        return inputs

    def run_sequences(
        self, inputs: Inputs, record: int = 0, training: bool = False, unroll: bool = False
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The final states, and the first `record` of them at each step, by the faster loop."""
        inputs = self.as_read(inputs._replace(x=ops.cast(inputs.x, self.compute_dtype)))
        portable = functools.partial(
            self._portable, record=record, training=training, unroll=unroll
        )
        if unroll or record > 1 or inputs.x.shape[1] == 1 or not self._suits_kernel():
            return portable(inputs)

        def shapes(given: Inputs) -> list[tuple]:
            final = [(given.x[0], size) for size in self.state_size]
            return final + [(*given.x[:2], self.output_size)] * record

        call = HostCall(
            portable=lambda given: [tensor for part in portable(given) for tensor in part],
            forward=lambda given: self.fused().forward(given, bool(record)),
            backward=lambda given, d, wanted: self.fused().backward(given, d, wanted.x),
            shapes=shapes,
        )
        found = list(backend.run(call, inputs, training))
        return found[: len(self.state_size)], found[len(self.state_size) :]

    def _suits_kernel(self) -> bool:
        return (
            self.activation is keras.activations.tanh
            and self.recurrent_activation is keras.activations.sigmoid
            and self.compute_dtype == "float32"
            and self.is_narrow()
        )

    def _portable(
        self, inputs: Inputs, record: int, training: bool, unroll: bool
    ) -> tuple[list[Tensor], list[Tensor]]:
        x, mask, noise = inputs.x, inputs.mask, inputs.noise
        x, *ends = (ops.swapaxes(x, 0, 1),) if mask is None else close_gaps(x, mask)
        whole = Job(
            weights=inputs.weights,
            states=tuple(ops.transpose(state) for state in inputs.states),
            inputs=(ops.swapaxes(x, 1, 2),),
            constants=tuple(
                ops.transpose(c) for c in (noise.feedback, noise.unit_draws) if c is not None
            ),
            step_constants=() if noise.step_draws is None else (noise.step_draws,),
            ends=tuple(ends),
        )
        scale = None if noise.input_scale is None else ops.transpose(noise.input_scale)
        jobs = self.split(whole, scale)
        step = _Regularized(
            self.equations(),
            self.hidden_states,
            self.zoneout,
            has_feedback=noise.feedback is not None,
            has_draws=noise.unit_draws is not None,
            skips=len(jobs[0].step_constants) > len(whole.step_constants),
        )
        results: tuple
        # Stays never interact either, so a lone large job is halved to give a second core work.
        stays, batch = x.shape[1] or 64, ops.shape(x)[1]
        if len(jobs) == 1 < backend.lanes() and stays > 1 and stays * self.output_size >= 4_000:
            halves = [_stays(jobs[0], part) for part in (np.s_[: batch // 2], np.s_[batch // 2 :])]
            both = scan(step, halves, record, training, unroll)
            results = (tree.map_structure(lambda *x: ops.concatenate(list(x), axis=-1), *both),)
        else:
            results = scan(step, jobs, record, training, unroll)
        final, recorded = (
            [ops.swapaxes(self.join(parts), -1, -2) for parts in zip(*side, strict=True)]
            for side in zip(*results, strict=True)
        )
        if mask is None:
            return final, [ops.swapaxes(history, 0, 1) for history in recorded]
        return final, [
            reopen_gaps(*pair, mask) for pair in zip(recorded, inputs.states, strict=False)
        ]

    def dropout_scale(self, like: Tensor, rate: float) -> Tensor:
        """Variational dropout's factor on `(batch, width)`, which is the same at all steps."""
        ones = ops.ones(ops.shape(like), self.compute_dtype)
        return keras.random.dropout(ones, rate, seed=self.seed_generator)

    def draw(self, sequences: Tensor) -> Noise:
        """The noise of one training call."""
        batch, steps, _ = ops.shape(sequences)
        noise = Noise(self.dropout_scale(sequences[:, 0], self.dropout) if self.dropout else None)
        if self.recurrent_dropout:
            like = ops.zeros((batch, self.output_size))
            noise = noise._replace(feedback=self.dropout_scale(like, self.recurrent_dropout))
        if self.zoneout:
            per_unit, per_step = (
                keras.random.randint(shape, -(2**31), 2**31 - 1, seed=self.seed_generator)
                for shape in ((batch, self.output_size), (steps, self.hidden_states))
            )
            noise = noise._replace(unit_draws=per_unit, step_draws=ops.bitwise_or(per_step, 1))
        return noise

    def call(
        self, inputs: Tensor, states: Sequence[Tensor], training: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        if training and self.noisy:
            name = type(self).__name__
            raise ValueError(
                f"{name} cannot train with dropout or zoneout one step at a time, because their "
                f"noise is drawn for a whole sequence. Use the {name.removesuffix('Cell')} layer, "
                f"which takes the same arguments, in place of RNN({name}(...))."
            )
        final, _ = self.run_sequences(
            Inputs(self.tensors(), tuple(states), ops.expand_dims(inputs, 1))
        )
        return final[0], final


def _stays(job: Job, part: slice) -> Job:
    def cut(tensors: tuple) -> tuple:
        return tuple(tensor[..., part] for tensor in tensors)

    return job._replace(
        states=cut(job.states),
        inputs=cut(job.inputs),
        constants=cut(job.constants),
        step_constants=tuple(c[..., part] if len(c.shape) > 2 else c for c in job.step_constants),
        ends=cut(job.ends),
    )


@dataclass(frozen=True)
class _Regularized:
    """A step of the portable loop with recurrent dropout and zoneout, which may be skipped."""

    equations: Callable[[tuple, tuple, Tensor, tuple], tuple]
    hidden_states: int
    zoneout: float
    has_feedback: bool
    has_draws: bool
    skips: bool

    def __call__(self, now: Job) -> tuple:
        fed_back = now.states[0] * now.constants[0] if self.has_feedback else now.states[0]
        new = list(self.equations(now.weights, now.inputs, fed_back, now.states))
        for i, old in enumerate(now.states[: self.hidden_states]):
            if self.has_draws:
                draws = now.constants[-1], now.step_constants[0][i]
                new[i] = zoned_at_random(new[i], old, draws, threshold(self.zoneout))
            elif self.zoneout:
                new[i] = zoned_on_average(new[i], old, self.zoneout)
            if self.skips:
                new[i] = select(now.step_constants[-1], new[i], old)
        return tuple(new)
