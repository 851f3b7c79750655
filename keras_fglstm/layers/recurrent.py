"""Keras's recurrent contract (masks, states, direction) on top of the compiled loop."""

from typing import Any

import keras
from keras import ops

from keras_fglstm.layers.cell import Cell, Inputs
from keras_fglstm.layers.noise import Noise
from keras_fglstm.layers.origin import Origin, origin_of
from keras_fglstm.layers.stateful import refuse_stateful
from keras_fglstm.layers.stepping import recurrent_traits
from keras_fglstm.loop.backend import Tensor, backend
from keras_fglstm.traits import Traits

# A model that was saved before these checks existed must still open and predict as it did.
UNCHECKED: dict[str, Any] = {"check_input": False}


def of_cell(name: str) -> property:
    """An attribute of the cell that the layer shows too, as `keras.layers.LSTM` does."""
    return property(lambda layer: getattr(layer.cell, name))


class Recurrent(keras.layers.RNN):
    """A `keras.layers.RNN` that runs its cell in the compiled loop, and skips masked steps."""

    units = of_cell("units")
    activation = of_cell("activation")
    recurrent_activation = of_cell("recurrent_activation")
    use_bias = of_cell("use_bias")
    kernel_initializer = of_cell("kernel_initializer")
    recurrent_initializer = of_cell("recurrent_initializer")
    bias_initializer = of_cell("bias_initializer")
    kernel_regularizer = of_cell("kernel_regularizer")
    recurrent_regularizer = of_cell("recurrent_regularizer")
    bias_regularizer = of_cell("bias_regularizer")
    kernel_constraint = of_cell("kernel_constraint")
    recurrent_constraint = of_cell("recurrent_constraint")
    bias_constraint = of_cell("bias_constraint")
    dropout = of_cell("dropout")
    recurrent_dropout = of_cell("recurrent_dropout")
    output_dropout = of_cell("output_dropout")
    zoneout = of_cell("zoneout")
    seed = of_cell("seed")

    def __init__(self, cell: Cell, check_input: bool, **kwargs: Any) -> None:
        super().__init__(cell, **kwargs)
        self.check_input = bool(check_input)
        self.input_spec = keras.InputSpec(ndim=3)
        self.supports_masking = True

    @property
    def traits(self) -> Traits:
        return recurrent_traits(self)

    def compute_mask(self, sequences: Tensor, mask: Tensor | None = None) -> Any:
        if origin := origin_of(keras.tree.flatten(mask)[0]):
            self.meet(origin, sequences.shape[-1])
        return super().compute_mask(sequences, mask)

    def meet(self, origin: Origin, width: int) -> None:
        """Take note of the preprocessing before this layer, and refuse what it would misread."""
        if origin.remembers:
            refuse_stateful([self], origin.name)

    def build(self, sequences_shape: tuple, initial_state_shape: Any = None) -> None:
        if not self.cell.built:
            self.cell.build((sequences_shape[0], sequences_shape[-1]))
        self.state_size = list(self.cell.state_size)  # GRUD's depends on the input
        super().build(sequences_shape, initial_state_shape)
        self.input_spec = keras.InputSpec(ndim=3, axes={-1: sequences_shape[-1]})

    def call(
        self,
        sequences: Tensor,
        initial_state: Any = None,
        mask: Tensor | None = None,
        training: bool = False,
        sequences_mask: Tensor | None = None,
    ) -> Any:
        # Beside an initial state, Keras hands the inputs' mask over under the second name.
        mask = keras.tree.flatten(sequences_mask if mask is None else mask)[0]
        if origin := origin_of(mask):
            self.meet(origin, sequences.shape[-1])
        if sequences.shape[1] == 0:
            raise ValueError(f"A sequence needs at least one step. Received: {sequences.shape}")
        sequences = backend.with_width(sequences, 3, self.input_spec.axes[-1])
        return super().call(sequences, initial_state, mask, training)

    def inner_loop(
        self, sequences: Tensor, initial_state: list, mask: Tensor | None, training: bool = False
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        self._check(sequences, initial_state, mask)
        if self.stateful:  # PyTorch needs the old values after they are overwritten
            initial_state = [ops.copy(state) for state in initial_state]
        if mask is not None:
            mask = ops.cast(mask, "bool")
        if self.go_backwards:
            sequences = ops.flip(sequences, 1)
            mask = None if mask is None else ops.flip(mask, 1)

        noise = self.cell.draw(sequences) if training else Noise()
        inputs = Inputs(self.cell.tensors(), tuple(initial_state), sequences, mask, noise)
        states, recorded = self.cell.run_sequences(
            inputs, int(self.return_sequences), training, self.unroll
        )
        output = recorded[0] if self.return_sequences else states[0]
        if training and self.cell.output_dropout:
            scale = self.cell.dropout_scale(states[0], self.cell.output_dropout)
            output = output * (ops.expand_dims(scale, 1) if self.return_sequences else scale)
        if mask is not None and self.zero_output_for_mask:
            shown = mask if self.return_sequences else mask[:, -1]
            output = ops.where(ops.expand_dims(shown, -1), output, 0.0)
        return output, output, states

    def _check(self, sequences: Tensor, states: list, mask: Tensor | None) -> None:
        name, widths = type(self).__name__, [tuple(state.shape[1:]) for state in states]
        if widths != [(size,) for size in self.state_size]:
            raise ValueError(
                f"{name} needs an initial state of {len(self.state_size)} tensors with widths "
                f"{list(self.state_size)}. Received: shapes {[tuple(s.shape) for s in states]}"
            )
        if mask is not None and (
            len(mask.shape) != 2
            or any(a and b and a != b for a, b in zip(mask.shape, sequences.shape, strict=False))
        ):
            raise ValueError(
                f"{name} needs a mask of shape (stays, steps). "
                f"Received: mask shape {tuple(mask.shape)}, input shape {tuple(sequences.shape)}"
            )

    def _require_built(self, method: str) -> None:
        if not self.built:
            raise ValueError(f"{method}() needs weights. Call the layer or build() it first.")

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        del config["cell"]
        return config | self.cell.settings() | {"check_input": self.check_input}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Recurrent:
        return cls(**UNCHECKED | config)
