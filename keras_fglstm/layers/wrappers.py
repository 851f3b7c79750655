"""Keras's two wrappers, made to pass the mask on."""

from typing import Any

import keras

from keras_fglstm.layers.stepping import BACKWARD
from keras_fglstm.loop.backend import Tensor
from keras_fglstm.traits import Traits


@keras.saving.register_keras_serializable("keras_fglstm")
class Bidirectional(keras.layers.Bidirectional):
    """`keras.layers.Bidirectional`, after which empty steps stay masked.

    Keras's layer drops the mask, so that the layers and the loss after it count padding as data.

    Args:
        layer: The recurrent layer to run in both directions.
        merge_mode: "concat", "sum", "mul" or "ave", or None for both outputs.
        backward_layer: Another layer for the backward direction.
        **kwargs: The arguments of every Keras layer, such as `name` and `dtype`.
    """

    def __init__(
        self,
        layer: keras.layers.Layer,
        merge_mode: str | None = "concat",
        backward_layer: keras.layers.Layer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(layer, merge_mode, backward_layer=backward_layer, **kwargs)
        self.supports_masking = True

    @property
    def traits(self) -> Traits:
        layer = self.forward_layer
        return Traits(reads_ahead=BACKWARD, stateful=layer.stateful, fixed_length=layer.unroll)

    def compute_mask(self, sequences: Tensor, mask: Tensor | None = None) -> list:
        # Each direction gives the mask of its output, then those of its states.
        forward, backward = (
            keras.tree.flatten(layer.compute_mask(sequences, mask))
            for layer in (self.forward_layer, self.backward_layer)
        )
        return forward[:1] * (1 if self.merge_mode else 2) + forward[1:] + backward[1:]


@keras.saving.register_keras_serializable("keras_fglstm")
class TimeDistributed(keras.layers.TimeDistributed):
    """`keras.layers.TimeDistributed`, after which empty steps stay masked.

    `Dense` and `MaskedDense` need no wrapper: they act on each step and keep the mask.

    Args:
        layer: The layer to apply to each step.
        **kwargs: The arguments of every Keras layer, such as `name` and `dtype`.
    """

    def __init__(self, layer: keras.layers.Layer, **kwargs: Any) -> None:
        super().__init__(layer, **kwargs)
        self.supports_masking = True

    @property
    def traits(self) -> Traits:
        return Traits(per_step=True)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        # All steps as one batch, since Keras's loop over them needs to know their number.
        stays, steps = keras.ops.shape(inputs)[:2]
        outputs = self.layer(keras.ops.reshape(inputs, (-1, *inputs.shape[2:])), training=training)
        return keras.ops.reshape(outputs, (stays, steps, *outputs.shape[1:]))
