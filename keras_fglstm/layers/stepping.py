"""Advance any `keras.layers.RNN` by one step: ours, and Keras's own."""

from typing import Any

import keras
from keras import ops

from keras_fglstm.loop.backend import Tensor
from keras_fglstm.traits import Traits

BACKWARD = "it runs backward from the end of the stay. Train a forward layer instead"


def recurrent_traits(layer: keras.layers.RNN) -> Traits:
    return Traits(
        stepper=_RecurrentStepper(layer),
        reads_ahead=BACKWARD if layer.go_backwards else None,
        stateful=layer.stateful,
        fixed_length=layer.unroll,
    )


class _RecurrentStepper:
    """The state is the cell's, then 1 once the stay has had a step that was not masked."""

    def __init__(self, layer: keras.layers.RNN) -> None:
        self.layer = layer

    def stream_start(self, inputs: Tensor, initial_state: Any = None) -> tuple:
        stays = ops.shape(inputs)[0]
        given = [] if initial_state is None else keras.tree.flatten(initial_state)
        states = given + list(self.layer.get_initial_state(stays))[len(given) :]
        return (*states, ops.zeros((stays, 1), inputs.dtype))

    def stream_step(self, inputs: Tensor, state: tuple, mask: Tensor, step: Tensor) -> tuple:
        layer, (*states, started) = self.layer, state
        output, _, states = layer.inner_loop(inputs, states, mask)
        if mask is not None and not layer.zero_output_for_mask:
            # Keras's layers take a masked step for a leading one, which some backends show as 0.
            output = ops.where(started > 0, states[0], ops.reshape(output, ops.shape(states[0])))
            started = ops.maximum(started, ops.cast(mask, started.dtype))
        shape = (-1, 1) if layer.return_sequences else (-1,)
        output = ops.reshape(output, (*shape, states[0].shape[-1]))
        return ((output, *states) if layer.return_state else output), (*states, started)
