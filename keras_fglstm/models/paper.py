"""The models of the FG-LSTM paper."""

import dataclasses
from typing import Any

import keras

from keras_fglstm import _checks
from keras_fglstm.layers.fglstm import FGLSTM
from keras_fglstm.layers.grud import GRUD
from keras_fglstm.models.building import compiled, joined, static_inputs
from keras_fglstm.models.targets import Target
from keras_fglstm.preprocessing.grouping import FeatureGrouping
from keras_fglstm.preprocessing.percentile import PercentileEmbedding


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


RATES = (
    "input_dropout",
    "hidden_dropout",
    "projection_dropout",
    "variational_input_dropout",
    "variational_output_dropout",
    "recurrent_dropout",
    "zoneout",
)


def _column(units: int, projection: int, rate: float, clip: float, *keep: float) -> Settings:
    """One column of Table S4, with its keep probabilities in the order of `RATES`."""
    rates: dict[str, Any] = {name: round(1 - p, 6) for name, p in zip(RATES, keep, strict=True)}
    return Settings(units, projection, rate, clip, **rates)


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
        x_train: The training `Cohort`, whose schema the model keeps, or anything else that `adapt`
            takes.
        static: The static variables to use: True for the cohort's own, or `(stays, variables)`.
            The model then takes `[x, static]`, and they join before the projection.
        outputs: The number of labels. Each has its own sigmoid.
        **settings: Fields of `Settings` that replace Table S4's.

    Returns:
        A model from raw input to risks, `(stays, outputs)`, that reports the metric `auroc`.
    """
    target = Target(outputs=_checks.positive_integer("outputs", outputs))
    return for_target(name, x_train, static, target, **settings)


def for_target(
    name: str, x_train: Any, static: Any, target: Target, **settings: Any
) -> keras.Model:
    """`paper_model`, for any target of a stay."""
    s = dataclasses.replace(paper_settings(name), **settings)
    for field in RATES:
        _checks.rate(field, getattr(s, field))
    first: PercentileEmbedding | FeatureGrouping
    if name.startswith("percentile"):
        first = PercentileEmbedding(s.buckets, s.embedding_size, **_MODELS[name][1])
    else:
        first = FeatureGrouping(**_MODELS[name][1])
    first.adapt(x_train)
    inputs = [keras.Input((None, first.width), name="series")]
    x = first(inputs[0])

    noise: dict[str, Any] = {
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
    x = joined([x, *static_inputs(static, x_train, inputs)])
    if s.projection:
        x = keras.layers.Dense(s.projection)(x)
        if name == "grud":
            x = keras.layers.BatchNormalization(momentum=0.9)(x)
        x = keras.layers.Dropout(s.projection_dropout)(keras.layers.ReLU()(x))
    if target.kind == "binary":
        risk = keras.layers.Dense(target.outputs, "sigmoid", dtype="float32", name="risk")(x)
    else:
        last = keras.layers.Dense(target.outputs, bias_initializer=target.first_logits())
        risk = target.last_layer()(last(x))
    optimizer = keras.optimizers.Adam if name == "grud" else keras.optimizers.Adagrad
    return compiled(
        name, inputs, risk, optimizer(s.learning_rate, global_clipnorm=s.clipnorm), target
    )
