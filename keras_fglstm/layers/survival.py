"""The last layer of a model of the time to an event."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_fglstm import _checks
from keras_fglstm.loop.backend import Tensor
from keras_fglstm.traits import Traits


@keras.saving.register_keras_serializable("keras_fglstm")
class CumulativeRisk(keras.layers.Layer):
    """Turn one logit for each horizon into the risks of an event by then, which never fall.

    Each logit is that of the event coming between the previous horizon and its own, if it has not
    come yet. Train it with `TargetLoss("survival", horizons=...)`.

    Args:
        horizons: The times after the prediction, rising, in the unit of the labels.
    """

    def __init__(self, horizons: Sequence[float], **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32"} | kwargs)
        self.horizons = _checks.horizons("survival", horizons)
        self.input_spec = keras.InputSpec(axes={-1: len(self.horizons)})
        self.supports_masking = True

    @property
    def traits(self) -> Traits:
        return Traits(per_step=True)

    def call(self, logits: Tensor) -> Tensor:
        return 1 - ops.exp(-ops.cumsum(ops.softplus(logits), axis=len(logits.shape) - 1))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"horizons": list(self.horizons)}
