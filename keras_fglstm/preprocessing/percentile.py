"""The paper's percentile-embedding baseline."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fglstm import _checks
from keras_fglstm.loop.backend import Tensor
from keras_fglstm.preprocessing import series
from keras_fglstm.preprocessing.adapted import AdaptedLayer
from keras_fglstm.preprocessing.statistics import Observed
from keras_fglstm.traits import Traits


@keras.saving.register_keras_serializable("keras_fglstm")
class PercentileEmbedding(AdaptedLayer):
    """Sort each measurement into a percentile bucket, and average the buckets' learned vectors.

    Input is raw, `(stays, steps, features)`. Output is `(stays, steps, size)`, followed by one
    indicator a feature if asked for. Missing values are ignored, and steps with no measurement are
    masked. Call `adapt` on the training data first.

    Args:
        buckets: The buckets of each feature, equally full in training where ties allow.
        size: The length of each bucket's vector.
        indicators: Add a column for each feature that is 1 where it was measured.
        time_column: The position of a column of hours, which is left out.
    """

    def __init__(
        self,
        buckets: int = 10,
        size: int = 64,
        indicators: bool = True,
        time_column: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(time_column, **kwargs)
        self.buckets = _checks.positive_integer("buckets", buckets)
        self.size = _checks.positive_integer("size", size)
        self.indicators = bool(indicators)

    @property
    def traits(self) -> Traits:
        return replace(super().traits, values="buckets")

    def build(self, input_shape: tuple) -> None:
        super().build(input_shape)
        self.edges = self.add_statistic("edges", (self.buckets - 1, self.features))
        shape = (self.buckets * self.features, self.size)
        initializer = keras.initializers.RandomNormal(stddev=1.0)
        self.embeddings = self.add_weight(shape, initializer, autocast=False, name="embeddings")

    def learn(self, observed: Observed, ordinary: list[np.ndarray]) -> None:
        super().learn(observed, ordinary)
        shares, top = np.arange(1, self.buckets) / self.buckets, np.finfo("float32").max
        edges = np.full(self.edges.shape, top)
        for feature, values in enumerate(observed.values):
            if len(values):
                # Buckets that ties leave empty would never train, so they are merged away.
                cuts = np.quantile(values, shares, method="lower")
                below = values[values < values.max()]
                cuts = np.unique(np.minimum(cuts, below.max())) if len(below) else cuts[:0]
                edges[: len(cuts), feature] = cuts
        self.edges.assign(edges)

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        x, _ = self.read(inputs, mask)
        measured = series.indicators(x)
        # A value is in a bucket if it is above that bucket's lower edge but not the next one's.
        edges = [self.edges[i] for i in range(self.buckets - 1)]
        above = [measured, *(ops.cast(x > edge, "float32") for edge in edges)]
        inside = [low - high for low, high in zip(above, [*above[1:], 0.0], strict=True)]
        total = ops.matmul(ops.concatenate(inside, axis=-1), self.embeddings)
        mean = total / ops.maximum(ops.sum(measured, axis=-1, keepdims=True), 1.0)
        outputs = ops.concatenate([mean, measured], axis=-1) if self.indicators else mean
        return self.finished(outputs, x)

    def output_width(self) -> int:
        return self.size + self.features * self.indicators

    def get_config(self) -> dict[str, Any]:
        names = ("buckets", "size", "indicators")
        return super().get_config() | {name: getattr(self, name) for name in names}
