"""The loss that the ready-made models are compiled with."""

from typing import Any

import keras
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
        target: "binary" for risks, "multiclass" for a softmax beside class numbers, or
            "regression" for amounts.
        scale: For regression, each label's SD, which errors are divided by.
        name: The name of the loss.
    """

    def __init__(self, target: str = "binary", scale: Any = 1.0, name: str = "loss") -> None:
        super().__init__(name=name, reduction="sum")
        self.target, self.scale = _checks.target(target), scale
        self._count = _Count(reduction="sum")

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        y_true = ops.cast(y_true, self.dtype)
        if len(y_true.shape) < len(y_pred.shape):
            y_true = ops.expand_dims(y_true, -1)
        labels = 1 if self.target == "multiclass" else y_pred.shape[-1]
        if len(y_true.shape) != len(y_pred.shape) or y_true.shape[-1] not in (labels, None):
            raise ValueError(
                f"A {self.target} target needs {labels} label(s) for each prediction. "
                f"Received: labels of shape {tuple(y_true.shape)}, outputs {tuple(y_pred.shape)}"
            )
        weight = backend.sum_over_devices(self._count(y_true, y_pred, sample_weight))
        return ops.divide_no_nan(super().__call__(y_true, y_pred, sample_weight), weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        unknown = ops.isnan(y_true)
        y_true = ops.where(unknown, 0.0, y_true)
        if self.target == "binary":
            losses = ops.binary_crossentropy(y_true, y_pred)
        elif self.target == "multiclass":
            classes = ops.cast(y_true[..., 0], "int32")
            losses = ops.expand_dims(ops.sparse_categorical_crossentropy(classes, y_pred), -1)
        else:
            error = ops.abs(y_pred - y_true) / ops.convert_to_tensor(self.scale, self.dtype)
            losses = ops.where(error > GROSS, GROSS * (2 * error - GROSS), ops.square(error))
        return ops.sum(ops.where(unknown, 0.0, losses), axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {"target": self.target, "scale": self.scale, "name": self.name}


class _Count(keras.losses.Loss):
    """The known labels of each prediction. As a loss, it gets the same weights and mask."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.sum(ops.cast(ops.logical_not(ops.isnan(y_true)), self.dtype), axis=-1)
