"""Raw layers that learn statistics, and the names of their columns, from the training data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fglstm._outliers import without_outliers
from keras_fglstm.layers.stateful import refuse_stateful_around
from keras_fglstm.loop.backend import Tensor, backend
from keras_fglstm.loop.cellwise import Followed, Recurrence, active, follow
from keras_fglstm.preprocessing import series
from keras_fglstm.preprocessing.base import RawLayer
from keras_fglstm.preprocessing.series import NAN
from keras_fglstm.preprocessing.statistics import LATEST, Observed, check_start, observe
from keras_fglstm.schema import Schema
from keras_fglstm.traits import Scale, Traits

UNSEEN, AVERAGED, SUMMED = 0, 1, 2


class _Seen(keras.Variable):
    """Which features training measured, and in Python whether there were any and which are summed.

    A traced call cannot read a weight, yet has to know whether `adapt`, `load_weights` or
    `set_weights` has filled it.
    """

    filled = False
    summed: tuple[int, ...] | None = None

    def assign(self, value: Tensor) -> Tensor:
        if not backend.is_traced(value):
            self.note(ops.convert_to_numpy(value))
        return super().assign(value)

    def note(self, kinds: np.ndarray) -> None:
        self.filled = bool(kinds.any())
        self.summed = (*np.flatnonzero(kinds == SUMMED).tolist(),) if self.filled else None


class AdaptedLayer(RawLayer):
    """A raw layer with statistics of the training data, which are saved as its weights.

    Gross outliers, such as a pH of 735, are left out of the statistics. A feature that training
    never measured is read as never measured: no weight has learned what it means.

    Attributes:
        median: Each feature's training median.
        deviation: Each feature's training standard deviation.
        span: The longest training stay, from first to last measurement, in steps or hours.
        seen: For each feature, 0 if training never measured it, 2 if it is summed, and else 1.
        schema: The columns of the cohort that it was adapted to, or None after a bare array.
        check_stateful: Whether a layer that looks back refuses a model with a stateful layer. Set
            it to False if every call holds whole stays, or the stateful layer has another input.
    """

    clip: float | None = None

    def __init__(self, time_column: int | None = None, **kwargs: Any) -> None:
        super().__init__(time_column, **kwargs)
        self.schema: Schema | None = None

    def __call__(self, inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if self.guards_history:
            symbolic = isinstance(inputs, keras.KerasTensor)
            refuse_stateful_around(f"{type(self).__name__} {self.name!r}", symbolic)
        return super().__call__(inputs, *args, **kwargs)

    @property
    def reads_times(self) -> bool:
        """Whether the output depends on the steps' times."""
        return False

    @property
    def traits(self) -> Traits:
        timed = self.reads_times and self.time_column is not None
        return replace(
            super().traits, scale=self._scale, check=self._check_start if timed else None
        )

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
            data: A `Cohort` or its `Batches`, whose names, units and window the layer then keeps.
                Or a raw array, or any finite iterable of batches, such as a `tf.data.Dataset`, a
                `keras.utils.PyDataset` or a PyTorch `DataLoader`. Where a batch is a tuple, its
                first tensor is the series.

        Raises:
            ValueError: For infinite values, times that decrease or are too large for float32, no
                measurement at all, or another width than the layer was built for. The layer then
                keeps what it had.
        """
        observed = data if isinstance(data, Observed) else observe(data, self.time_column)
        width = len(observed.values) + (self.time_column is not None)
        if self.reads_times:
            check_start(observed.latest_start, observed.span)
        if not self.built:
            self.build((None, None, width))
        elif width != self.width:
            raise ValueError(
                f"adapt() needs the {self.width} columns that the layer was built for. "
                f"Received: width={width}"
            )
        self.learn(
            observed, [without_outliers(v) if len(v) else np.zeros(1) for v in observed.values]
        )
        self.schema = observed.schema

    def learn(self, observed: Observed, ordinary: list[np.ndarray]) -> None:
        """`ordinary` holds each feature's values less its outliers, or one 0 if it has none."""
        median = np.array([np.median(v) for v in ordinary])
        deviation = np.array([v.std(dtype=float) if np.ptp(v) else 0 for v in ordinary])
        # A summed feature is 0 wherever it was not measured, so its scale must reach that far.
        deviation = np.maximum(deviation, observed.summed * abs(median) / 3)
        kinds = np.where(observed.summed, SUMMED, AVERAGED)
        self.median.assign(median)
        self.deviation.assign(deviation)
        self.span.assign(observed.span)
        self.seen.assign(np.where([len(v) > 0 for v in observed.values], kinds, UNSEEN))

    def read(self, inputs: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if isinstance(inputs, keras.KerasTensor):  # a model may be put together before adapt()
            return super().read(inputs, mask)
        values, times = self._read_all(inputs, mask)
        return values + self._hidden(), times

    def follow(
        self,
        equations: Recurrence,
        inputs: Tensor,
        mask: Tensor,
        state: tuple,
        step: Tensor,
        training: bool,
    ) -> Followed:
        """Run a recurrence on raw input from `state`, after `step` earlier steps."""
        values, times = self._read_all(inputs, mask)
        times = times + step if self.time_column is None else times
        return follow(equations, values, times, self._hidden(), self.statistics(), state, training)

    def statistics(self) -> series.Statistics:
        median, deviation = self.median.value, self.deviation.value
        span = ops.broadcast_to(self.span.value, (self.features,))
        return series.Statistics(median, deviation, self.seen - AVERAGED, span)

    def _hidden(self) -> Tensor:
        """What to add to the values: NaN for the features that training never measured."""
        return ops.where(self.seen > UNSEEN, 0.0, NAN)

    def _read_all(self, inputs: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        if not self.seen.filled:
            self.seen.note(backend.restored(self.seen))
        if not self.seen.filled:
            raise ValueError(
                f"{type(self).__name__} has no statistics yet. "
                "Call its adapt() on the training data before using it."
            )
        values, times = super().read(inputs, mask)
        if self.time_column is not None and self.reads_times:
            # No right result can come of a stay whose times float32 has rounded.
            measured = ops.cast(active(values), "float32")
            first = measured * ops.cast(ops.cumsum(measured, axis=1) < 1.5, "float32")
            values = ops.where(first * ops.abs(times) > LATEST * self.span, float("inf"), values)
        return values, times

    def visible(self) -> np.ndarray:
        """The lowest and highest raw values that the layer tells apart, `(2, features)`."""
        if self.clip is None:
            return np.outer([-np.inf, np.inf], np.ones(self.features))
        median, deviation = (ops.convert_to_numpy(w) for w in (self.median, self.deviation))
        return median + np.outer([-self.clip, self.clip], deviation)

    def _scale(self) -> Scale:
        rows = np.vstack([ops.convert_to_numpy(self.median), self.visible()])
        if self.time_column is not None:
            rows = np.insert(rows, self.time_column % self.width, np.nan, axis=1)
        return Scale(*rows)

    def _check_start(self, x: np.ndarray) -> None:
        starts = np.fmin.reduce(abs(x[..., self.time_column]), axis=1, initial=np.nan)
        check_start(np.nanmax(starts, initial=0), float(ops.convert_to_numpy(self.span)))

    def get_config(self) -> dict[str, Any]:
        # As text, because Keras would take a feature named "class_name" for an object to make.
        schema = self.schema and self.schema.to_json()
        return super().get_config() | {"schema": schema, "check_stateful": self.check_stateful}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> AdaptedLayer:
        config = dict(config)
        # A model that was saved before the check existed must still open and predict as it did.
        schema, check_stateful = config.pop("schema", None), config.pop("check_stateful", False)
        layer = cls(**config)
        layer.schema = Schema.from_json(schema) if schema else None
        layer.check_stateful = check_stateful
        return layer

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        if self.schema:  # a file of weights has no config, and they are in this schema's order
            store["schema"] = np.frombuffer(self.schema.to_json().encode(), "uint8")

    def load_own_variables(self, store: Any) -> None:
        saved = {name: store[name] for name in store.keys()}  # noqa: SIM118  (it is no dict)
        text = saved.pop("schema", None)
        super().load_own_variables(saved)
        self.schema = None if text is None else Schema.from_json(np.asarray(text).tobytes())
