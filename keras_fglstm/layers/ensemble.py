"""Several predictors in one model."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_fglstm import _checks
from keras_fglstm.loop.backend import Tensor
from keras_fglstm.traits import Traits

TINY = 1e-6  # below this, a float32 gradient is mostly rounding


@keras.saving.register_keras_serializable("keras_fglstm")
class MeanLogit(keras.layers.Layer):
    """Average the members' logits, and make each member train as if it were alone.

    Members trained on the loss of their mean learn to cancel each other's errors, and overfit as
    one large model does. The layer adds no loss. It hands each member the gradient of your loss,
    plus a pull toward the other members that is in proportion to that gradient. So your sample
    weights, class weights and masks act on every member. Under cross-entropy, the result is exactly
    the gradient of the mean of the members' own losses.

    Args:
        outputs: The logits of one member. Input is `(..., members * outputs)`, one member after
            another, and output is `(..., outputs)`.
        target: "binary" if each output has its own sigmoid, "multiclass" if they share a softmax,
            or "regression" for amounts whose errors are of a size near 1.
    """

    def __init__(self, outputs: int = 1, target: str = "binary", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.outputs = _checks.positive_integer("outputs", outputs)
        self.target = _checks.target(target, ("binary", "multiclass", "regression"))
        self.supports_masking = True

    @property
    def traits(self) -> Traits:
        return Traits(per_step=True)

    def call(self, logits: Tensor, training: bool = False) -> Tensor:
        members = logits.shape[-1] // self.outputs
        logits = ops.reshape(logits, (*ops.shape(logits)[:-1], members, self.outputs))
        if not training:
            return ops.mean(logits, axis=-2)

        @ops.custom_gradient
        def mean(logits: Tensor) -> tuple[Tensor, Callable]:
            def gradient(*arguments: Tensor, upstream: Tensor | None = None) -> tuple[Tensor]:
                slope = ops.expand_dims(arguments[0] if upstream is None else upstream, -2)
                return ((slope + self._pull(logits, slope)) / members,)

            return ops.mean(logits, axis=-2), gradient

        return mean(logits)

    def _pull(self, logits: Tensor, slope: Tensor) -> Tensor:
        """Each member's own slope, less the mean's.

        The slope of cross-entropy is `weight * (risk - label)`. Its sign shows the label, which
        leaves the weight, and a member's slope differs from it by `weight * (its risk - risk)`.
        """
        mean = ops.mean(logits, axis=-2, keepdims=True)
        if self.target == "regression":
            return ops.abs(slope) * (logits - mean)
        if self.target == "binary":
            weight = ops.abs(slope) / ops.maximum(ops.sigmoid(ops.sign(slope) * mean), TINY)
            return weight * (ops.sigmoid(logits) - ops.sigmoid(mean))
        risk = ops.softmax(mean)
        wrong = ops.sum(ops.where(slope > 0, risk, 0.0), axis=-1, keepdims=True)
        weight = ops.sum(ops.relu(slope), axis=-1, keepdims=True) / ops.maximum(wrong, TINY)
        return weight * (ops.softmax(logits) - risk)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        if input_shape[-1] % self.outputs:
            raise ValueError(
                "MeanLogit needs `outputs` logits from each member. "
                f"Received: width={input_shape[-1]}, outputs={self.outputs}"
            )
        return (*input_shape[:-1], self.outputs)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"outputs": self.outputs, "target": self.target}
