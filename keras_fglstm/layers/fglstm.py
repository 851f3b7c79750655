"""The feature-grouped LSTM."""

from typing import Any

import keras

from keras_fglstm.layers.fglstm_cell import FGLSTMCell
from keras_fglstm.layers.groups import Groups
from keras_fglstm.layers.origin import Origin
from keras_fglstm.layers.recurrent import Recurrent, of_cell


@keras.saving.register_keras_serializable("keras_fglstm")
class FGLSTM(Recurrent):
    """An LSTM in which each group of features has its own units, and groups never mix.

    It computes a `keras.layers.LSTM` whose weights between groups are zero, without storing or
    multiplying those zeros. Input is `(stays, steps, channels * features)`, as `FeatureGrouping`
    gives it. Output unit j belongs to group `j % number_of_groups`.

    Args:
        units_per_group: The hidden units of each group.
        groups: A number of groups, so that input column i belongs to `i % groups`; or one group id
            for each feature, so that it belongs to `groups[i % len(groups)]`.
        zoneout: The chance that a hidden or cell value keeps its old value at a training step.
            Inference uses the expectation.
        skip_unmeasured: Let a group take a step only where one of its features was measured, and
            keep its state elsewhere. On sparse records that is many times as fast. Put
            `FeatureGrouping(deltas=True)` first, so that a step knows how long the gap was.
        activation: The function of the candidate and of the output.
        recurrent_activation: The function of the gates.
        use_bias: Whether the gates have a bias.
        kernel_initializer: For the weights on the input. Each group's block is drawn on its own.
        recurrent_initializer: For the weights on the state.
        bias_initializer: For the bias.
        unit_forget_bias: Start the forget gate's bias at 1.
        kernel_regularizer: On the weights on the input.
        recurrent_regularizer: On the weights on the state.
        bias_regularizer: On the bias.
        kernel_constraint: On the weights on the input.
        recurrent_constraint: On the weights on the state.
        bias_constraint: On the bias.
        dropout: The share of input columns dropped in training, the same at all of a stay's steps.
        recurrent_dropout: The share of units that a stay does not feed back in training.
        output_dropout: The share of units dropped from a stay's output in training.
        seed: The seed of dropout and zoneout.
        return_sequences: Return the output at every step, and not only at the last.
        return_state: Return the two states after the output.
        go_backwards: Read each stay from its end.
        stateful: Start each call from the states that the previous call left. After this package's
            preprocessing, use `Stream` instead.
        unroll: Write the loop out, which needs a fixed number of steps.
        zero_output_for_mask: Show zeros at a masked step, and not the latest output.
        activity_regularizer: On the output.
        check_input: Refuse preprocessing that does not suit `stateful` or `skip_unmeasured`.
        use_cudnn: Accepted as in `keras.layers.LSTM`, and without effect.
        **kwargs: The arguments of every Keras layer, such as `name` and `dtype`.

    Example:
        ```python
        model.add(FGLSTM(8, groups=37))  # (stays, steps, 74) -> (stays, 296)
        ```

    Reference:
        Zhang et al., "Modelling EHR timeseries by restricting feature interaction", 2019.
    """

    units_per_group = of_cell("units_per_group")
    groups = of_cell("groups")
    skip_unmeasured = of_cell("skip_unmeasured")
    unit_forget_bias = of_cell("unit_forget_bias")

    def __init__(
        self,
        units_per_group: int,
        groups: Groups,
        zoneout: float = 0.0,
        *,
        skip_unmeasured: bool = False,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        unit_forget_bias: bool = True,
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        output_dropout: float = 0.0,
        seed: int | None = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        zero_output_for_mask: bool = False,
        activity_regularizer: Any = None,
        check_input: bool = True,
        use_cudnn: bool | str = "auto",
        **kwargs: Any,
    ) -> None:
        cell = FGLSTMCell(
            units_per_group,
            groups,
            skip_unmeasured=skip_unmeasured,
            activation=activation,
            recurrent_activation=recurrent_activation,
            use_bias=use_bias,
            kernel_initializer=kernel_initializer,
            recurrent_initializer=recurrent_initializer,
            bias_initializer=bias_initializer,
            unit_forget_bias=unit_forget_bias,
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

    def meet(self, origin: Origin, width: int) -> None:
        super().meet(origin, width)
        if self.check_input and self.skip_unmeasured and origin.channels:
            features = origin.width // len(origin.channels)
            own = self.groups if isinstance(self.groups, int) else len(self.groups)
            if "indicators" not in origin.channels or (origin.width, features) != (width, own):
                raise ValueError(
                    f"skip_unmeasured needs the indicators of its {own} features, straight from "
                    f"FeatureGrouping(deltas=True). Received: width={width}, after {origin.name} "
                    f"with the channels {origin.channels} of {features} features."
                )

    def to_lstm(self) -> keras.layers.LSTM:
        """Return a built `keras.layers.LSTM` with the same predictions.

        Training it further lets the groups mix.

        Raises:
            ValueError: If the layer is not built, or has zoneout or `skip_unmeasured`, which an
                LSTM cannot express.
        """
        self._require_built("to_lstm")
        if self.zoneout or self.skip_unmeasured:
            raise ValueError(
                "keras.layers.LSTM has no zoneout and skips no group, so it cannot give this "
                f"layer's predictions. Received: zoneout={self.zoneout}, "
                f"skip_unmeasured={self.skip_unmeasured}"
            )
        config = self.get_config()
        for name in (
            "units_per_group",
            "groups",
            "zoneout",
            "output_dropout",
            "check_input",
            "skip_unmeasured",
            "name",
        ):
            del config[name]
        cheap = {"kernel_initializer": "zeros", "recurrent_initializer": "zeros"}
        lstm = keras.layers.LSTM.from_config(config | cheap | {"units": self.cell.units})
        batch = self.states[0].shape[0] if self.stateful else None
        lstm.build((batch, None, self.input_spec.axes[-1]))
        lstm.cell.set_weights(self.cell.dense_weights())
        for theirs, ours in zip(lstm.states or (), self.states or (), strict=True):
            theirs.assign(ours)
        return lstm
