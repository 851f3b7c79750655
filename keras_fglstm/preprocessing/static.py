"""Variables that have one value a stay."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fglstm.data.profile import schema_of
from keras_fglstm.loop.backend import Tensor, backend
from keras_fglstm.preprocessing import series
from keras_fglstm.preprocessing.adapted import AdaptedLayer
from keras_fglstm.preprocessing.parts import check_clip
from keras_fglstm.preprocessing.statistics import cohort_of, observe


@keras.saving.register_keras_serializable("keras_fglstm")
class StaticFeatures(AdaptedLayer):
    """Standardize `(stays, variables)`, NaN where unknown, as `FeatureGrouping` does a series.

    Output is `(stays, 2 * variables)`: the values, with the training median for unknown ones, then
    the indicators. Call `adapt` on the training cohort first.

    Args:
        indicators: With False, the output is the values alone.
        clip: The largest absolute standardized value, or None.
        familiar_only: Give out nothing that training never showed, as at a new site. A new value of
            a variable that was constant counts as unknown, and not as that constant. A variable
            that was always known keeps its indicator of 1, and is given its mean where unknown.
    """

    needs_mask = False
    rank = 2

    def __init__(
        self,
        indicators: bool = True,
        clip: float | None = 10.0,
        familiar_only: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.indicators, self.clip = bool(indicators), check_clip(clip)
        self.familiar_only = bool(familiar_only)

    def build(self, input_shape: tuple) -> None:
        super().build((None, 1, input_shape[-1]))
        if self.familiar_only:
            self.always_known = self.add_statistic("always_known", (self.features,))
            self.stand_in = self.add_statistic("stand_in", (self.features,))

    def adapt(self, data: Any) -> None:
        """Learn the statistics from a `Cohort`'s statics, or from `(stays, variables)` alone."""
        cohort = cohort_of(data)
        table: Any = data if cohort is None else cohort.static
        if np.ndim(table) != 2:
            raise ValueError(
                "Static variables need the shape (stays, variables). Received: "
                + ("a cohort that has none" if table is None else f"{np.shape(table)}")
            )
        observed = observe(np.asarray(table, "float32")[:, None], None)
        if cohort is not None and cohort.static_features:
            empty = cohort.with_columns(np.zeros((len(cohort), 0, 0)), [])
            observed = observed._replace(schema=schema_of(empty, []))
        super().adapt(observed)
        if self.familiar_only:
            z = ops.convert_to_numpy(self._standardized(np.asarray(table, "float32")))
            self.always_known.assign(~np.isnan(z).any(axis=0))
            self.stand_in.assign(np.nan_to_num(z.mean(axis=0)))

    def _standardized(self, x: Tensor) -> Tensor:
        return series.standardize(ops.convert_to_tensor(x), self.median, self.deviation, self.clip)

    def call(self, inputs: Tensor) -> Tensor:
        x, _ = self.read(ops.expand_dims(backend.with_width(inputs, 2, self.width), 1))
        z = self._standardized(x)
        if self.familiar_only:
            new = ops.logical_and(ops.equal(self.deviation, 0), ops.not_equal(x, self.median))
            stand_in = ops.where(self.always_known > 0, self.stand_in.value, series.NAN)
            z = series.fill(ops.where(new, series.NAN, z), stand_in)
        outputs = series.fill(z, 0.0)
        if self.indicators:
            outputs = ops.concatenate([outputs, series.indicators(z)], axis=-1)
        return self.finished(outputs, x)[:, 0]

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape[0], (1 + self.indicators) * input_shape[-1]

    def load_own_variables(self, store: Any) -> None:
        saved = {name: store[name] for name in store.keys()}  # noqa: SIM118  (it is no dict)
        # Weights that were saved without `familiar_only` lack its two, which come last.
        for number in range(len(self.weights))[-2:] if self.familiar_only else ():
            saved.setdefault(str(number), np.zeros(self.features, "float32"))
        super().load_own_variables(saved)

    def get_config(self) -> dict[str, Any]:
        own = {"indicators": self.indicators, "clip": self.clip}
        return super().get_config() | own | {"familiar_only": self.familiar_only}
