"""GRU-D: a GRU whose inputs and memory decay while nothing is measured."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_fglstm.layers.cell import Inputs
from keras_fglstm.layers.equations import fade, impute
from keras_fglstm.layers.grud_cell import NONE_SUMMED, GRUDCell
from keras_fglstm.layers.origin import CHANNELS, Origin
from keras_fglstm.layers.recurrent import Recurrent, of_cell
from keras_fglstm.loop.backend import Tensor


@keras.saving.register_keras_serializable("keras_fglstm")
class GRUD(Recurrent):
    """A GRU whose missing inputs and memory fade with the time since each measurement.

    Input is `(stays, steps, 3 * features)`, as `FeatureGrouping(deltas=True)` gives it. With values
    x, indicators m, time differences d and each feature's last measured value:

    ```
    x' = m * x + (1 - m) * exp(-relu(wx * d + bx)) * last
    h' = exp(-relu(d @ Wh + bh)) * h
    h  = GRU([x', m], h')
    ```

    The states are `h` and `last`, so values that were not measured are never used, however they
    were imputed. An `initial_state` of `h` alone means that nothing has been measured yet.

    Args:
        units: The hidden units.
        activation: The function of the candidate.
        recurrent_activation: The function of the gates.
        use_bias: Whether the gates have a bias.
        kernel_initializer: For the weights on the input.
        recurrent_initializer: For the weights on the state.
        bias_initializer: For the bias.
        kernel_regularizer: On the weights on the input.
        recurrent_regularizer: On the weights on the state.
        bias_regularizer: On the bias.
        kernel_constraint: On the weights on the input.
        recurrent_constraint: On the weights on the state.
        bias_constraint: On the bias.
        dropout: The share of features whose measurements are hidden for a whole training stay.
        recurrent_dropout: The share of units that a stay does not feed back in training.
        output_dropout: The share of units dropped from a stay's output in training.
        zoneout: The chance that a unit keeps its old value at a training step.
        seed: The seed of dropout and zoneout.
        return_sequences: Return the output at every step, and not only at the last.
        return_state: Return the two states after the output.
        go_backwards: Read each stay from its end.
        stateful: Start each call from the states that the previous call left. After this package's
            preprocessing, use `Stream` instead.
        unroll: Write the loop out, which needs a fixed number of steps.
        zero_output_for_mask: Show zeros at a masked step, and not the latest output.
        activity_regularizer: On the output.
        summed: The positions of features that are amounts, such as a dose. They count as measured
            at every step, so that the 0 of a step with no event is used and the last dose is not.
            By default, those that the `FeatureGrouping` before this layer sums.
        check_input: Refuse a `FeatureGrouping` that lacks a channel or cannot be stateful, and give
            NaN for a batch whose indicators are not all 0 or 1.
        use_cudnn: Accepted as in `keras.layers.GRU`, and without effect.
        **kwargs: The arguments of every Keras layer, such as `name` and `dtype`.

    Example:
        ```python
        model.add(GRUD(64))  # (stays, steps, 111) -> (stays, 64)
        ```

    Reference:
        Che et al., "Recurrent neural networks for multivariate time series with missing values",
        Scientific Reports 8, 2018.
    """

    summed = of_cell("summed")

    def __init__(
        self,
        units: int,
        *,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        output_dropout: float = 0.0,
        zoneout: float = 0.0,
        seed: int | None = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        zero_output_for_mask: bool = False,
        activity_regularizer: Any = None,
        summed: Sequence[int] | None = None,
        check_input: bool = True,
        use_cudnn: bool | str = "auto",
        **kwargs: Any,
    ) -> None:
        cell = GRUDCell(
            units,
            activation=activation,
            recurrent_activation=recurrent_activation,
            use_bias=use_bias,
            kernel_initializer=kernel_initializer,
            recurrent_initializer=recurrent_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            recurrent_regularizer=recurrent_regularizer,
            bias_regularizer=bias_regularizer,
            kernel_constraint=kernel_constraint,
            recurrent_constraint=recurrent_constraint,
            bias_constraint=bias_constraint,
            dropout=dropout,
            recurrent_dropout=recurrent_dropout,
            output_dropout=output_dropout,
            zoneout=zoneout,
            seed=seed,
            summed=summed,
            check_input=check_input,
            name="cell",
            dtype=kwargs.get("dtype"),
            trainable=kwargs.get("trainable", True),
        )
        super().__init__(
            cell,
            check_input,
            return_sequences=return_sequences,
            return_state=return_state,
            go_backwards=go_backwards,
            stateful=stateful,
            unroll=unroll,
            zero_output_for_mask=zero_output_for_mask,
            activity_regularizer=activity_regularizer,
            **kwargs,
        )

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Recurrent:
        return super().from_config(NONE_SUMMED | config)

    def meet(self, origin: Origin, width: int) -> None:
        super().meet(origin, width)
        if origin.width != width:  # another layer has changed the columns
            return
        if self.cell.summed is None and origin.summed is not None:
            self.cell.summed = list(origin.summed)
        if self.check_input and origin.channels not in (None, CHANNELS):
            raise ValueError(
                f"GRUD needs the channels {CHANNELS}. Received: {origin.channels} from "
                f"{origin.name}. Put FeatureGrouping(deltas=True) before it."
            )

    def inner_loop(self, sequences: Tensor, initial_state: list, *args: Any, **kwargs: Any) -> Any:
        if len(initial_state) == 1:
            initial_state = [*initial_state, self.get_initial_state(ops.shape(sequences)[0])[1]]
        return super().inner_loop(sequences, initial_state, *args, **kwargs)

    def imputed(self, grouped: ArrayLike) -> np.ndarray:
        """The standardized values x' that the layer sees, `(stays, steps, features)`."""
        self._require_built("imputed")
        inputs = ops.convert_to_tensor(grouped, self.variable_dtype)
        x, m, d = ops.split(inputs, 3, axis=-1)
        given = Inputs(self.cell.tensors(), tuple(self.get_initial_state(len(inputs))), inputs)
        _, (_, last) = self.cell.run_sequences(given, record=2)
        decay = fade(self.cell.input_decay * d + self.cell.input_decay_bias)
        return ops.convert_to_numpy(impute(x, self.cell.known(m), last, decay))

    def decay_curves(self, deltas: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The learned decays after each of `deltas`, which run from 0 to 1 as the input's do.

        Returns:
            The share of each feature's last value that is left, `(deltas, features)`, and the
            share of each unit's memory that a step keeps when nothing at all has been measured for
            that long, `(deltas, units)`.
        """
        self._require_built("decay_curves")
        cell, d = self.cell, ops.reshape(ops.convert_to_tensor(deltas, "float32"), (-1, 1))
        inputs = fade(d * cell.input_decay + cell.input_decay_bias)
        hidden = fade(d * ops.sum(cell.hidden_decay, axis=0) + cell.hidden_decay_bias)
        return ops.convert_to_numpy(inputs), ops.convert_to_numpy(hidden)
