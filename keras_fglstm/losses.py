"""The loss that the ready-made models are compiled with."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fglstm import _checks
from keras_fglstm.loop.backend import Tensor, backend

GROSS = 10.0  # an error of more than this many SDs grows the loss in proportion, not squared


@keras.saving.register_keras_serializable("keras_fglstm")
class TargetLoss(keras.losses.Loss):
    """Cross-entropy or squared error, as a weighted mean over the labels that are known.

    A NaN label is unknown and teaches nothing. Only the ratios between sample weights matter, so
    small weights do not hand the model over to its penalties. On several devices each stay counts
    the same, however unevenly a batch is divided.

    Args:
        target: "binary" for risks, "multiclass" for a softmax beside class numbers, "regression"
            for amounts, or "survival" for the risks of `CumulativeRisk` beside two labels: the time
            to the event or the end of follow-up, and whether it was the event.
        scale: For regression, each label's SD, which errors are divided by.
        name: The name of the loss.
        horizons: For survival, the times of the risks.
        masked: Leave out the steps that the model masks, such as those with no measurement. With
            False every known label counts, so padding needs labels of NaN.
    """

    def __init__(
        self,
        target: str = "binary",
        scale: Any = 1.0,
        name: str = "loss",
        *,
        horizons: Sequence[float] | None = None,
        masked: bool = True,
    ) -> None:
        super().__init__(name=name, reduction="sum")
        self.target, self.scale, self.masked = _checks.target(target), scale, bool(masked)
        self.horizons = _checks.horizons(target, horizons)
        self._count = _Count(reduction="sum")

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        y_true = ops.cast(y_true, self.dtype)
        if len(y_true.shape) < len(y_pred.shape):
            y_true = ops.expand_dims(y_true, -1)
        labels = {"multiclass": 1, "survival": 2}.get(self.target, y_pred.shape[-1])
        if len(y_true.shape) != len(y_pred.shape) or y_true.shape[-1] not in (labels, None):
            raise ValueError(
                f"A {self.target} target needs {labels} label(s) for each prediction. "
                f"Received: labels of shape {tuple(y_true.shape)}, outputs {tuple(y_pred.shape)}"
            )
        y_pred = y_pred if self.masked else y_pred * 1  # a new tensor has no mask
        weight = backend.sum_over_devices(self._count(y_true, y_pred, sample_weight))
        return ops.divide_no_nan(super().__call__(y_true, y_pred, sample_weight), weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        unknown = ops.isnan(y_true)
        y_true = ops.where(unknown, 0.0, y_true)
        if self.target == "survival":
            return ops.where(ops.any(unknown, axis=-1), 0.0, self._by_interval(y_true, y_pred))
        if self.target == "binary":
            losses = ops.binary_crossentropy(y_true, y_pred)
        elif self.target == "multiclass":
            classes = ops.cast(y_true[..., 0], "int32")
            losses = ops.expand_dims(ops.sparse_categorical_crossentropy(classes, y_pred), -1)
        else:
            error = ops.abs(y_pred - y_true) / ops.convert_to_tensor(self.scale, self.dtype)
            losses = ops.where(error > GROSS, GROSS * (2 * error - GROSS), ops.square(error))
        return ops.sum(ops.where(unknown, 0.0, losses), axis=-1)

    def _by_interval(self, y_true: Tensor, risks: Tensor) -> Tensor:
        """The likelihood of a life table. Follow-up that ends in an interval counts in part."""
        came, followed = life_table(y_true, self.horizons, ops)
        earlier = ops.concatenate([ops.zeros_like(risks[..., :1]), risks[..., :-1]], axis=-1)
        hazard = (risks - earlier) / ops.maximum(1 - earlier, keras.config.epsilon())
        # Twice the loss, as the two labels count as two.
        return 2 * ops.sum(followed * ops.binary_crossentropy(came, hazard), axis=-1)

    def get_config(self) -> dict[str, Any]:
        names = ("target", "scale", "name", "horizons", "masked")
        return {name: getattr(self, name) for name in names}


def life_table(y: Any, horizons: Sequence[float], numbers: Any = np) -> tuple[Any, Any]:
    """For each interval up to a horizon, whether the event came in it, and the share followed.

    `y` is `(..., 2)`, and `numbers` is NumPy or `keras.ops`.
    """
    time, event = y[..., :1], y[..., 1:]
    edges = numbers.array([0, *horizons], "float32")
    by_then = numbers.where(time <= edges[1:], event, 0.0)
    came = numbers.concatenate([by_then[..., :1], by_then[..., 1:] - by_then[..., :-1]], axis=-1)
    share = numbers.clip((time - edges[:-1]) / (edges[1:] - edges[:-1]), 0, 1)
    return came, numbers.maximum(came, share)


class _Count(keras.losses.Loss):
    """The known labels of each prediction. As a loss, it gets the same weights and mask."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.sum(ops.cast(ops.logical_not(ops.isnan(y_true)), self.dtype), axis=-1)
