"""Several predictors in one model."""

import keras
from keras import ops

from keras_fglstm._backend import Tensor


@keras.saving.register_keras_serializable("keras_fglstm")
class MeanLogit(keras.layers.Layer):
    """Average the members' logits, `(..., members)`, and make each member train as if alone.

    Members trained on the loss of their mean learn to cancel each other's errors, and overfit as
    one large model does. The mean of their own cross-entropies exceeds the cross-entropy of their
    mean logit by an amount that does not depend on the label, so the layer adds it as a loss.
    """

    per_step = True

    def call(self, logits: Tensor, training: bool = False) -> Tensor:
        mean = ops.mean(logits, axis=-1, keepdims=True)
        if training:
            self.add_loss(ops.mean(ops.softplus(logits) - ops.softplus(mean)))
        return mean

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*input_shape[:-1], 1)
