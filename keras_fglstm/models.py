"""Ready-made models: those of the FG-LSTM paper, and the one we recommend."""

import dataclasses
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fglstm import _checks
from keras_fglstm._backend import Tensor
from keras_fglstm.layers.ensemble import MeanLogit
from keras_fglstm.layers.fglstm import FGLSTM
from keras_fglstm.layers.grud import GRUD
from keras_fglstm.preprocessing.grouping import FeatureGrouping
from keras_fglstm.preprocessing.percentile import PercentileEmbedding
from keras_fglstm.preprocessing.static import StaticFeatures
from keras_fglstm.preprocessing.statistics import chunks
from keras_fglstm.preprocessing.summaries import Summaries, Winsorize


@dataclasses.dataclass(frozen=True)
class Settings:
    """The hyperparameters of the paper's Table S4. Rates are 1 minus its keep probabilities.

    Attributes:
        units: The recurrent units: of each feature for an FG-LSTM, otherwise in all.
        projection: The width of the dense layer before the output, or 0 for none.
        learning_rate: For Adam in GRU-D, and for AdaGrad in the others.
        clipnorm: The largest global norm of the gradient.
        input_dropout: On the recurrent layer's input, drawn anew at each step.
        hidden_dropout: On the recurrent layer's last output.
        projection_dropout: On the dense layer's output.
        variational_input_dropout: On the recurrent layer's input, the same at each step.
        variational_output_dropout: Likewise on its output.
        recurrent_dropout: Likewise on the state that it feeds back.
        zoneout: The chance that a state value is held at a step.
        buckets: The percentile models' buckets for each feature.
        embedding_size: The length of their vectors.
    """

    units: int
    projection: int
    learning_rate: float
    clipnorm: float
    input_dropout: float
    hidden_dropout: float
    projection_dropout: float
    variational_input_dropout: float
    variational_output_dropout: float
    recurrent_dropout: float
    zoneout: float
    buckets: int = 4
    embedding_size: int = 126


def _column(units: int, projection: int, rate: float, clip: float, *keep: float) -> Settings:
    return Settings(units, projection, rate, clip, *(round(1 - p, 6) for p in keep))  # type: ignore[arg-type]


# fmt: off
_MEDIAN = _column(114, 380, 0.124912, 46.9164,
                  0.487627, 0.854115, 0.888716, 0.951351, 0.990069, 0.974393, 0.358289)
_PERCENTILE = _column(73, 274, 0.19047, 48.9696,
                      0.326633, 0.701658, 0.874535, 0.491936, 0.980551, 0.979701, 0.989134)
_INTERPOLATION = _column(309, 951, 0.135474, 8.06007,
                         0.668343, 0.88545, 0.973923, 0.992106, 0.856734, 0.643025, 0.748179)
_GRUD = _column(187, 191, 0.001279, 32.90225,
                0.747041, 0.976599, 0.987385, 1, 1, 0.970241, 1)
_FGLSTM = _column(21, 477, 0.051977, 42.327009,
                  0.982881, 0.356855, 0.992444, 1, 1, 0.986196, 0.582535)
# fmt: on

# Each model's settings, and the arguments of its preprocessing layer.
_MODELS: dict[str, tuple[Settings, dict[str, Any]]] = {
    "percentile_no_indicator": (_PERCENTILE, {"indicators": False}),
    "percentile": (_PERCENTILE, {}),
    "median": (_MEDIAN, {"impute": "median"}),
    "interpolation": (_INTERPOLATION, {"impute": "interpolate"}),
    "grud": (_GRUD, {"deltas": True}),
    "fglstm": (_FGLSTM, {"impute": "interpolate"}),
    "fglstm_deltas": (_FGLSTM, {"impute": "interpolate", "deltas": True}),
    "fglstm_no_indicator": (_FGLSTM, {"impute": "interpolate", "indicators": False}),
    "fglstm_no_interpolation": (_FGLSTM, {"impute": "median"}),
    "fglstm_neither": (_FGLSTM, {"impute": "median", "indicators": False}),
}
PAPER_MODELS = tuple(_MODELS)[:7]
"""The models of the paper's Table 1, in its order."""
ABLATIONS = tuple(_MODELS)[7:]
"""The ablations of its Table S5, in its order."""


def paper_settings(name: str) -> Settings:
    """Table S4's settings for one of `PAPER_MODELS` or `ABLATIONS`."""
    if name not in _MODELS:
        raise ValueError(f"`name` must be one of {list(_MODELS)}. Received: name={name!r}")
    return _MODELS[name][0]


def paper_model(
    name: str, x_train: Any, static: Any = None, outputs: int = 1, **settings: Any
) -> keras.Model:
    """Build one of the paper's models, adapted and compiled.

    Args:
        name: One of `PAPER_MODELS` or `ABLATIONS`.
        x_train: The training stays' raw series, or anything else that `adapt` takes.
        static: Their static variables, `(stays, variables)`. The model then takes `[x, static]`,
            and they join before the projection.
        outputs: The number of labels. Each has its own sigmoid.
        **settings: Fields of `Settings` that replace Table S4's.

    Returns:
        A model from raw input to risks, `(stays, outputs)`, that reports the metric `auroc`.
    """
    s = dataclasses.replace(paper_settings(name), **settings)
    for field, value in vars(s).items():
        if field.endswith("out"):
            _checks.rate(field, value)
    first: PercentileEmbedding | FeatureGrouping
    if name.startswith("percentile"):
        first = PercentileEmbedding(s.buckets, s.embedding_size, **_MODELS[name][1])
    else:
        first = FeatureGrouping(**_MODELS[name][1])
    first.adapt(x_train)
    inputs = [keras.Input((None, first.width), name="series")]
    x = first(inputs[0])

    noise = {
        "dropout": s.variational_input_dropout,
        "output_dropout": s.variational_output_dropout,
        "recurrent_dropout": s.recurrent_dropout,
        "zoneout": s.zoneout,
    }
    if name == "grud":  # plain dropout would rescale the indicators that its imputation reads
        noise["dropout"] = 1 - (1 - s.input_dropout) * (1 - s.variational_input_dropout)
        x = GRUD(s.units, **noise)(x)
    else:  # one group is a plain LSTM, which in Keras has no zoneout
        groups = first.features if name.startswith("fglstm") else 1
        x = FGLSTM(s.units, groups, **noise)(keras.layers.Dropout(s.input_dropout)(x))
    x = keras.layers.Dropout(s.hidden_dropout)(x)
    if static is not None:
        x = keras.layers.Concatenate()([x, _static_input(static, inputs)])
    if s.projection:
        x = keras.layers.Dense(s.projection)(x)
        if name == "grud":
            x = keras.layers.BatchNormalization(momentum=0.9)(x)
        x = keras.layers.Dropout(s.projection_dropout)(keras.layers.ReLU()(x))
    outputs = _checks.positive_integer("outputs", outputs)
    risk = keras.layers.Dense(outputs, activation="sigmoid", dtype="float32", name="risk")(x)
    optimizer = keras.optimizers.Adam if name == "grud" else keras.optimizers.Adagrad
    return _compiled(name, inputs, risk, optimizer(s.learning_rate, global_clipnorm=s.clipnorm))


def recommended(
    x_train: Any,
    static: Any = None,
    *,
    pairs: int = 2,
    units: int = 8,
    dropout: float = 0.3,
    sparsity: float = 1.0,
    learning_rate: float = 2e-3,
) -> keras.Model:
    """Build our best model for a binary outcome, adapted and compiled.

    It averages the logits of two kinds of network that train side by side: an FG-LSTM with a dense
    head, and a sparse network on `Summaries` of each feature. It reads only the past.

    The learning rate falls to almost 0 over 15 epochs of batches of 64, so fit it that way. More
    epochs change little.

    Args:
        x_train: The training stays' raw series, as an array or a `Cohort`.
        static: Their static variables, `(stays, variables)`. The model then takes `[x, static]`.
        pairs: How many of each network. Training time grows in proportion.
        units: The FG-LSTM's units for each feature.
        dropout: The rate on its output.
        sparsity: A factor on the L1 penalties, which already shrink as the cohort grows.
        learning_rate: AdamW's rate at the start.

    Returns:
        A model from raw input to a risk, `(stays, 1)`, that reports the metric `auroc`.

    Example:
        ```python
        model = recommended(train.x, train.static)
        model.fit([train.x, train.static], train.y, batch_size=64, epochs=15)
        ```
    """
    trim, grouping, summaries = Winsorize(), FeatureGrouping(), Summaries()
    scale = StaticFeatures(indicators=False, clip=5.0)
    trim.adapt(x_train)
    grouping.adapt(trim(x) for x in chunks(x_train))
    summaries.build((None, None, trim.width))
    summaries.set_weights(grouping.get_weights())
    table = np.concatenate([ops.convert_to_numpy(summaries(trim(x))) for x in chunks(x_train)])
    scale.adapt(table)

    inputs = [keras.Input((None, trim.width), name="series")]
    statics = [] if static is None else [_static_input(static, inputs)]
    trimmed = trim(inputs[0])
    grouped, tabular = grouping(trimmed), _joined([scale(summaries(trimmed)), *statics])
    # The loss is a mean over all networks, and noise in a weight falls with the root of the stays.
    penalty = sparsity / (2 * _checks.positive_integer("pairs", pairs)) / len(table) ** 0.5
    logits = []
    for _ in range(pairs):
        recurrent = FGLSTM(units, trim.features, output_dropout=dropout)(grouped)
        logits.append(_head(_joined([recurrent, *statics]), 0.006 * penalty, 0.2))
        logits.append(_head(keras.layers.Dropout(0.1)(_bent(tabular)), 0.03 * penalty, 0.1))
    logit = MeanLogit(dtype="float32")(_joined(logits))
    risk = keras.layers.Activation("sigmoid", dtype="float32", name="risk")(logit)
    updates = max(15 * len(table) // 64, 300)
    schedule = keras.optimizers.schedules.CosineDecay(learning_rate, updates, alpha=0.01)
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=0.1)
    return _compiled("recommended", inputs, risk, optimizer)


def _joined(parts: list[Tensor]) -> Tensor:
    return keras.layers.Concatenate()(parts) if parts[1:] else parts[0]


def _bent(x: Tensor) -> Tensor:
    """Pass each column through a learned piecewise-linear curve, which starts out straight."""
    width, normal = x.shape[-1], keras.initializers.RandomNormal
    hinges = keras.layers.EinsumDense(
        "bw,hw->bhw", (4, width), "relu", "hw", normal(stddev=3.0), normal(stddev=2.0)
    )(x)
    return x + keras.layers.EinsumDense("bhw,hw->bw", width, kernel_initializer="zeros")(hinges)


def _head(x: Tensor, penalty: float, dropout: float) -> Tensor:
    small = keras.initializers.VarianceScaling(0.25)
    x = keras.layers.Dense(
        64, kernel_initializer=small, kernel_regularizer=keras.regularizers.L1(penalty)
    )(x)
    x = ops.gelu(x, approximate=True)  # ONNX's converter cannot write the exact one
    return keras.layers.Dense(1)(keras.layers.Dropout(dropout)(x))


def _static_input(static: Any, inputs: list[Tensor]) -> Tensor:
    """Add an input for the static variables to `inputs`, and return them standardized."""
    layer = StaticFeatures()
    layer.adapt(static)
    inputs.append(keras.Input(np.shape(static)[1:], name="static"))
    return layer(inputs[-1])


def _compiled(name: str, inputs: list[Tensor], risk: Tensor, optimizer: Any) -> keras.Model:
    model = keras.Model(inputs if inputs[1:] else inputs[0], risk, name=name)
    auroc = keras.metrics.AUC(num_thresholds=1000, name="auroc")
    model.compile(optimizer, "binary_crossentropy", metrics=[auroc])
    return model
