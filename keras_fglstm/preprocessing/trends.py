"""What a model with an output at every step needs beside its recurrent layer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_fglstm import _checks
from keras_fglstm.loop import elementwise as each
from keras_fglstm.loop.backend import Tensor
from keras_fglstm.preprocessing import series
from keras_fglstm.preprocessing.adapted import AdaptedLayer
from keras_fglstm.traits import Traits

CLIP = 5.0
FEW = 3.0  # the number of measurements that counts as one half


class _Running(NamedTuple):
    """Each `(stays, features)`. All start at 0, which as a value is the training median."""

    last: Tensor
    measurements: Tensor
    mean: Tensor
    recent_count: Tensor
    recent_mean: Tensor
    low: Tensor
    high: Tensor


USUAL = len(_Running._fields)  # the states that are kept without `ages` too


@dataclass(frozen=True)
class _Following:
    memory: float
    ages: bool  # one more state: the steps since the last measurement

    weights = len(series.Statistics._fields)

    @property
    def states(self) -> int:
        return USUAL + self.ages

    recorded = channels = states

    def before(self, x: Tensor, time: Tensor, live: Tensor, weights: Sequence) -> tuple:
        learned = series.Statistics(*weights)
        x = series.fill(x, each.where(learned.summed > 0, 0.0, series.NAN))
        z = series.standardize(x, learned.median, learned.deviation, CLIP)
        return series.fill(z, 0.0), (series.indicators(z),)

    def step(self, inputs: Tensor, constants: Sequence, states: Sequence) -> tuple:
        z, (measured,), old = inputs, constants, _Running(*states[:USUAL])
        kept = math.exp(-1 / self.memory)  # the share of a recent weight that is left a step later
        count, recent_count = old.measurements + measured, kept * old.recent_count + measured
        opening = measured * each.cast(each.equal(old.measurements, 0), "float32")
        last = old.last + measured * (z - old.last)
        # An extreme fades toward the last value, so that it stands for the recent steps.
        low, high = (kept * (1 - opening) * (end - last) for end in (old.low, old.high))
        new = _Running(
            last=last,
            measurements=count,
            mean=old.mean + measured * (z - old.mean) / each.maximum(count, 1.0),
            recent_count=recent_count,
            recent_mean=old.recent_mean
            + measured * (z - old.recent_mean) / each.maximum(recent_count, 1.0),
            low=last + each.minimum(low, 0.0),
            high=last + each.maximum(high, 0.0),
        )
        return (*new, *((1 - measured) * (age + 1) for age in states[USUAL:]))

    def after(self, inputs: Tensor, states: Sequence, live: Tensor, weights: Sequence) -> list:
        now = _Running(*states[:USUAL])
        count = now.measurements / (now.measurements + FEW)
        recent_count = now.recent_count / (now.recent_count + 1.0)
        ages = [age / (age + self.memory) for age in states[USUAL:]]
        return [now.last, now.recent_mean, now.mean, now.low, now.high, count, recent_count, *ages]


@keras.saving.register_keras_serializable("keras_fglstm")
class Trends(AdaptedLayer):
    """Seven summaries of each feature's past at every step, `(stays, steps, 7 * features)`.

    In order: the last value, the recent mean, the mean, and the recent low and high, all
    standardized and 0 before the first measurement; then the count n as n / (n + 3), and the recent
    count r as r / (r + 1), which falls while nothing is measured. No step is masked.

    Args:
        memory: The steps in which a measurement's recent weight falls by a factor of e.
        ages: Add an eighth summary: the steps a since the last measurement, as a / (a + memory).
            Before a feature's first, a counts all steps so far, empty ones too, as `Clock` does.
    """

    clip = CLIP
    needs_mask = False

    def __init__(self, memory: float = 6.0, ages: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if self.time_column is not None or not 0 < memory < math.inf:
            raise ValueError(
                "Trends needs evenly spaced steps, and a `memory` above 0. "
                f"Received: memory={memory!r}, time_column={self.time_column}"
            )
        self.memory, self.ages = float(memory), bool(ages)

    def _equations(self) -> _Following:
        return _Following(self.memory, self.ages)

    @property
    def traits(self) -> Traits:
        return replace(super().traits, per_step=False, stepper=self)

    def call(self, inputs: Tensor, mask: Tensor | None = None, training: bool = False) -> Tensor:
        return self.stream_step(inputs, self.stream_start(inputs), mask, 0.0, training)[0]

    def stream_start(self, inputs: Tensor) -> tuple:
        zeros = ops.zeros((ops.shape(inputs)[0], self.features), "float32")
        return (zeros,) * self._equations().states

    def stream_step(
        self, inputs: Tensor, state: tuple, mask: Tensor, step: Tensor, training: bool = False
    ) -> tuple:
        outputs, state, _ = self.follow(self._equations(), inputs, mask, state, step, training)
        return ops.cast(outputs, self.compute_dtype), state

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def output_width(self) -> int:
        return self._equations().channels * self.features

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"memory": self.memory, "ages": self.ages}


@keras.saving.register_keras_serializable("keras_fglstm")
class Clock(keras.layers.Layer):
    """The time since the stay began, `(stays, steps, stages)`, at empty steps too.

    Each column rises from 0 to 1 over one stage of a stay, so that a dense layer can give time any
    effect. The stages lengthen by a quarter each. It reads only the shape of its input.

    Args:
        steps: The longest stay to tell apart from longer ones.
    """

    def __init__(self, steps: int, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.steps = _checks.positive_integer("steps", steps)
        self._edges = [0]
        while self._edges[-1] < self.steps:
            self._edges.append(self._edges[-1] + max(1, self._edges[-1] // 4))
        self.supports_masking = True

    @property
    def traits(self) -> Traits:
        return Traits(stepper=self, values="ignores")

    def call(self, inputs: Tensor) -> Tensor:
        return self.stream_step(inputs, (), None, 0.0)[0]

    def stream_start(self, inputs: Tensor) -> tuple:
        return ()

    def stream_step(self, inputs: Tensor, state: tuple, mask: Tensor, step: Tensor) -> tuple:
        time = ops.cumsum(ops.ones_like(inputs[:, :, :1], "float32"), axis=1) - 1 + step
        edges = ops.convert_to_tensor(self._edges, "float32")
        stages = (time - edges[:-1]) / (edges[1:] - edges[:-1])
        return ops.cast(ops.clip(stages, 0, 1), self.compute_dtype), ()

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*input_shape[:2], len(self._edges) - 1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"steps": self.steps}
