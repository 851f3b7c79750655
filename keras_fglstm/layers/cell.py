"""What the FGLSTM and GRUD cells share: Keras's usual arguments, and the paper's regularization.

Inside the loop the batch is the last axis, so that the small matrices of one step multiply long,
contiguous rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_fglstm import _checks
from keras_fglstm._backend import Tensor, lanes, select
from keras_fglstm._loop import Job, scan

_KINDS = {
    "activation": keras.activations,
    "initializer": keras.initializers,
    "regularizer": keras.regularizers,
    "constraint": keras.constraints,
}


class Cell(keras.layers.Layer):
    """A cell with the arguments that Keras's gated cells have in common."""

    def __init__(
        self,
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
        **kwargs: Any,
    ) -> None:
        given = {k: v for k, v in locals().items() if k not in ("self", "kwargs", "__class__")}
        super().__init__(**kwargs)
        self.setting_names = tuple(given)
        for name, value in given.items():
            if kind := _KINDS.get(name.split("_")[-1]):
                value = kind.get(value)
            elif name.endswith("out"):
                value = _checks.rate(name, value)
            setattr(self, name, value)
        self.noisy = any((dropout, recurrent_dropout, output_dropout, zoneout))
        if self.noisy:
            self.seed_generator = keras.random.SeedGenerator(seed)

    def settings(self) -> dict[str, Any]:
        """The constructor arguments that the cell and its layer share."""
        config = {}
        for name in self.setting_names:
            value, kind = getattr(self, name), _KINDS.get(name.split("_")[-1])
            config[name] = kind.serialize(value) if kind else value
        return config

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
        noise: tuple = ()
        ticks: tuple = ()
        if training:
            inputs = self.drop_inputs(inputs) if self.dropout else inputs
            noise, ticks = self._draw(steps, batch)
        whole = Job(
            weights=(),
            states=tuple(ops.transpose(s) for s in states),
            inputs=(ops.swapaxes(inputs, 1, 2),),
            noise=noise,
            ticks=ticks,
            ends=() if ends is None else (ends,),
        )
        step = _Regularized(
            self.equations(), self.zoneout, self.recurrent_dropout if training else 0.0, self.zoned
        )
        jobs = self.split(whole, training)
        results: tuple
        # Stays never interact either, so a lone large job is halved to give a second core work.
        stays = inputs.shape[1] or 64
        if len(jobs) == 1 < lanes() and stays > 1 and stays * self.output_size >= 4_000:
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

    def drop_inputs(self, inputs: Tensor) -> Tensor:
        return self.drop(inputs, self.dropout)

    def _draw(self, steps: Tensor, batch: Tensor) -> tuple[tuple, tuple]:
        if not (self.zoneout or self.recurrent_dropout):
            return (), ()
        per_unit, per_step = (
            keras.random.randint(shape, -(2**31), 2**31 - 1, seed=self.seed_generator)
            for shape in ((self.output_size, batch), (steps, self.zoned))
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
    names = ("states", "inputs", "noise", "ends")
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
    zoned: int  # how many of the states are hidden units

    def __call__(self, now: Job) -> tuple:
        fed_back = now.states[0]
        if self.recurrent_dropout:
            dropped = _below(now.noise[0], self.recurrent_dropout)
            fed_back = ops.where(dropped, 0.0, fed_back * (1 / (1 - self.recurrent_dropout)))
        new = list(self.equations(now.weights, now.inputs[0], fed_back, now.states))
        for i in range(self.zoned if self.zoneout else 0):
            if now.noise:
                frozen = _below(now.noise[0] * now.ticks[0][i], self.zoneout)
                new[i] = select(~frozen, new[i], now.states[i])
            else:
                new[i] = self.zoneout * now.states[i] + (1 - self.zoneout) * new[i]
        return tuple(new)


def _below(integers: Tensor, probability: float) -> Tensor:
    return integers < int(probability * 2**32) - 2**31
