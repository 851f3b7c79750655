"""What the FGLSTM and GRUD cells share: Keras's usual arguments, and the paper's regularization.

Inside the loop the batch is the last axis, so that the small matrices of one step multiply long,
contiguous rows.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_fglstm import _checks
from keras_fglstm.loop.arithmetic import select
from keras_fglstm.loop.backend import Tensor, backend
from keras_fglstm.loop.portable import Job, scan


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

    def equations(self) -> Callable:
        """A hashable `f(weights, inputs, h to feed back, states)` that gives the new states."""
        raise NotImplementedError

    def split(self, whole: Job, training: bool) -> list[Job]:
        """Add the weights to a job over all units, and cut it into independent jobs."""
        raise NotImplementedError

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        """Undo `split` for one state, giving `(..., units, batch)`."""
        raise NotImplementedError

    def run(
        self,
        inputs: Tensor,
        states: Sequence[Tensor],
        ends: Tensor | None = None,
        training: bool = False,
        **options: Any,
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Run over `(steps, batch, width)`. Returns the final and the recorded states.

        `ends` holds each stay's number of steps, and `options` go to `scan`.
        """
        steps, batch, _ = ops.shape(inputs)
        unit_draws: tuple = ()
        step_draws: tuple = ()
        inputs = self.prepare(ops.cast(inputs, self.compute_dtype), training)
        if training:
            unit_draws, step_draws = self._draw(steps, batch)
        whole = Job(
            weights=(),
            states=tuple(ops.transpose(s) for s in states),
            inputs=(ops.swapaxes(inputs, 1, 2),),
            constants=unit_draws,
            step_constants=step_draws,
            ends=() if ends is None else (ends,),
        )
        step = _Regularized(
            self.equations(),
            self.zoneout,
            self.recurrent_dropout if training else 0.0,
            self.hidden_states,
        )
        # A DTypePolicyMap may give the cell another dtype than its layer casts the weights to.
        cast = functools.partial(ops.cast, dtype=self.compute_dtype)
        jobs = self.split(whole, training)
        jobs = [job._replace(weights=tree.map_structure(cast, job.weights)) for job in jobs]
        results: tuple
        # Stays never interact either, so a lone large job is halved to give a second core work.
        stays = inputs.shape[1] or 64
        if len(jobs) == 1 < backend.lanes() and stays > 1 and stays * self.output_size >= 4_000:
            halves = [_stays(jobs[0], part) for part in (np.s_[: batch // 2], np.s_[batch // 2 :])]
            both = scan(step, halves, training=training, **options)
            results = (tree.map_structure(lambda *x: ops.concatenate(list(x), axis=-1), *both),)
        else:
            results = scan(step, jobs, training=training, **options)
        final, recorded = (
            [ops.swapaxes(self.join(parts), -1, -2) for parts in zip(*side, strict=True)]
            for side in zip(*results, strict=True)
        )
        return final, recorded

    def drop(self, x: Tensor, rate: float) -> Tensor:
        """Variational dropout: one draw for all steps of `(..., batch, width)`."""
        if not rate:
            return x
        ones = ops.ones(ops.shape(x)[-2:], x.dtype)
        return x * keras.random.dropout(ones, rate, seed=self.seed_generator)

    def prepare(self, inputs: Tensor, training: bool) -> Tensor:
        """What the loop reads of `(steps, batch, width)`."""
        return self.drop(inputs, self.dropout) if training else inputs

    def _draw(self, steps: Tensor, batch: Tensor) -> tuple[tuple, tuple]:
        if not (self.zoneout or self.recurrent_dropout):
            return (), ()
        per_unit, per_step = (
            keras.random.randint(shape, -(2**31), 2**31 - 1, seed=self.seed_generator)
            for shape in ((self.output_size, batch), (steps, self.hidden_states))
        )
        return (per_unit,), (ops.bitwise_or(per_step, 1),)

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
        final, _ = self.run(ops.expand_dims(inputs, 0), states)
        return final[0], final


def _stays(job: Job, part: slice) -> Job:
    names = ("states", "inputs", "constants", "ends")
    return job._replace(**{n: tuple(t[..., part] for t in getattr(job, n)) for n in names})


@dataclass(frozen=True)
class _Regularized:
    """A step with recurrent dropout and zoneout.

    Zoneout needs a coin for each unit at each step, which would cost more than the step itself.
    Each unit has one random 32-bit integer instead, and each step a random odd multiplier: the
    wrapped product is uniform again, and unrelated to the product at any other step.
    """

    equations: Callable[[tuple, Tensor, Tensor, tuple], tuple]
    zoneout: float
    recurrent_dropout: float
    hidden_states: int

    def __call__(self, now: Job) -> tuple:
        fed_back = now.states[0]
        if self.recurrent_dropout:
            dropped = _below(now.constants[0], self.recurrent_dropout)
            fed_back = ops.where(dropped, 0.0, fed_back * (1 / (1 - self.recurrent_dropout)))
        new = list(self.equations(now.weights, now.inputs[0], fed_back, now.states))
        for i in range(self.hidden_states if self.zoneout else 0):
            if now.constants:
                frozen = _below(now.constants[0] * now.step_constants[0][i], self.zoneout)
                new[i] = select(~frozen, new[i], now.states[i])
            else:
                new[i] = self.zoneout * now.states[i] + (1 - self.zoneout) * new[i]
        return tuple(new)


def _below(integers: Tensor, probability: float) -> Tensor:
    return integers < int(probability * 2**32) - 2**31
