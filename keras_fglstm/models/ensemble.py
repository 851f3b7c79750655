"""The model that we recommend."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fglstm import _checks
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.layers.ensemble import MeanLogit
from keras_fglstm.layers.fglstm import FGLSTM
from keras_fglstm.layers.hinges import Hinges
from keras_fglstm.loop.backend import Tensor
from keras_fglstm.models.building import compiled, joined, static_inputs
from keras_fglstm.models.targets import Target, labels_of, weights_of
from keras_fglstm.preprocessing.adapted import AdaptedLayer
from keras_fglstm.preprocessing.grouping import FeatureGrouping
from keras_fglstm.preprocessing.static import StaticFeatures
from keras_fglstm.preprocessing.statistics import chunks, cohort_of, observe
from keras_fglstm.preprocessing.summaries import Summaries
from keras_fglstm.preprocessing.trends import Clock, Trends
from keras_fglstm.preprocessing.winsorize import Winsorize

AVERAGED_EPOCHS = 3  # of batches of 64
NOISIER = 5  # the gradient of a squared error, beside that of a binary label's loss
MEMORIES = 6  # of `Trends`, in a stay of the median length
# The names of the layers that `distilling` reads.
SUMMARIES, CONTEXT, MEAN = "scaled_summaries", "context", "mean_of_networks"


def recommended(
    x_train: Any,
    static: Any = None,
    *,
    target: str = "binary",
    horizons: Sequence[float] | None = None,
    pairs: int | None = None,
    units: int = 8,
    dropout: float = 0.3,
    sparsity: float = 1.0,
    learning_rate: float | None = None,
) -> keras.Model:
    """Build the networks that `train` trains, adapted and compiled.

    It averages the logits of two kinds of network that train side by side: an FG-LSTM with a dense
    head, and a sparse network on `Summaries` of each feature. For labels at each step it has the
    FG-LSTM alone, whose head also reads the `Clock` and how lately each feature was measured. The
    model reads only the past. Call this to change the settings, and pass the result to `train` as
    `model`, which adds the member that it learns from boosted trees. Keras's `fit` trains the
    networks alone.

    Args:
        x_train: The training `Cohort`, whose schema the model keeps, or its raw series.
        static: The static variables to use: True for the cohort's own, or `(stays, variables)`.
            The model then takes `[x, static]`.
        target: As in `train`. Any but one binary label for each stay needs a cohort with labels.
        horizons: As in `train`.
        pairs: How many of each network: by default 2, or 1 for labels at each step. Training time
            grows in proportion.
        units: The FG-LSTM's units for each feature.
        dropout: The rate on its output.
        sparsity: A factor on the L1 penalties, which already shrink as the cohort grows.
        learning_rate: AdamW's rate, which `train` lowers from there: by default 0.002, or 0.005 for
            labels at each step. In `fit` it is constant, and the weights end as their average over
            about the last three epochs.

    Returns:
        A model from raw input to the outputs that `train` describes. For a binary label for each
        stay, it reports the metric `auroc`.

    Example:
        ```python
        model = models.train(train, model=models.recommended(train, static=True, units=16))
        ```
    """
    cohort, goal = cohort_of(x_train), Target()
    labels = None if cohort is None else cohort.label_rows
    several = cohort is not None and labels is not None and (cohort.per_step or labels.shape[1] > 1)
    if several or target != "binary" or horizons is not None:
        x_train = x_train if cohort is None else cohort
        labels_of(x_train, "x_train", target)
        goal = Target.of(target, x_train, weights_of(x_train, target, None, None), horizons)
    settings, optional = defaults(goal.per_step), {"pairs": pairs, "learning_rate": learning_rate}
    settings.update(units=units, dropout=dropout, sparsity=sparsity)
    settings.update({name: value for name, value in optional.items() if value is not None})
    return _build(x_train, static, goal, averaged=True, **settings)


def takes_trees(model: keras.Model) -> bool:
    """Whether this is the recommended model's networks, alone."""
    return MEAN in {layer.name for layer in model.layers}


def defaults(per_step: bool) -> dict[str, Any]:
    """The settings of `recommended`."""
    fixed = {n: (recommended.__kwdefaults__ or {})[n] for n in ("units", "dropout", "sparsity")}
    return {"pairs": 1 if per_step else 2, **fixed, "learning_rate": 5e-3 if per_step else 2e-3}


def for_schedule(x_train: Any, static: Any, target: Target, **settings: Any) -> keras.Model:
    """The recommended model for a caller who lowers its learning rate."""
    return _build(x_train, static, target, averaged=False, **defaults(target.per_step) | settings)


def _build(
    x_train: Any,
    static: Any,
    target: Target,
    pairs: int,
    units: int,
    dropout: float,
    sparsity: float,
    learning_rate: float,
    averaged: bool,
) -> keras.Model:
    """`recommended`, for any target. Averaged weights stand in for a falling learning rate."""
    trim, grouping = Winsorize(), FeatureGrouping()
    observed = observe(x_train, None)
    trim.adapt(observed)
    values = [v.clip(*limits) for v, limits in zip(observed.values, trim.visible().T, strict=True)]
    grouping.adapt(observed._replace(values=values, schema=None))

    inputs = [keras.Input((None, trim.width), name="series")]
    statics = static_inputs(static, x_train, inputs)
    trimmed = trim(inputs[0])
    grouped = grouping(trimmed)
    if target.per_step:
        clock = Clock(int(x_train.lengths.max()), name=f"{CONTEXT}_clock")(inputs[0])
        lately = trends_of(x_train, grouping)[..., -2 * trim.features :]  # recent counts, and ages
        stays, context = len(x_train), [clock, lately, *map(_at_each_step, statics)]
    else:
        stays, summaries = _scaled_summaries(x_train, trim, grouping, trimmed)
        context = [keras.layers.Identity(name=CONTEXT)(x) for x in statics]
        table = joined([summaries, *context])
    # The loss is a mean over all networks, and noise in a weight falls with the root of the stays.
    penalty = sparsity / (2 * _checks.positive_integer("pairs", pairs)) / stays**0.5
    if target.kind == "regression":
        penalty *= NOISIER
    logits = []
    for _ in range(pairs):
        recurrent = FGLSTM(
            units, trim.features, output_dropout=dropout, return_sequences=target.per_step
        )(grouped)
        if target.per_step:
            logits.append(_head([recurrent, *context], target, 0.004 * penalty, 0))
        else:
            logits.append(_head([joined([recurrent, *context])], target, 0.006 * penalty, 0.2))
            bent = keras.layers.Dropout(0.1)(Hinges()(table))
            logits.append(_head([bent], target, 0.03 * penalty, 0.1))
    logit = MeanLogit(target.outputs, target.link, dtype="float32", name=MEAN)(joined(logits))
    momentum = max(0, 1 - 64 / (AVERAGED_EPOCHS * stays))
    optimizer = keras.optimizers.AdamW(
        learning_rate, weight_decay=0.1, use_ema=averaged, ema_momentum=momentum
    )
    return compiled("recommended", inputs, target.last_layer()(logit), optimizer, target)


def _scaled_summaries(
    x_train: Any, trim: Winsorize, grouping: FeatureGrouping, trimmed: Tensor
) -> tuple[int, Tensor]:
    """The number of training stays, and the summaries of `trimmed`, standardized as theirs are."""
    summaries = _adapted_like(grouping, Summaries())
    scale = StaticFeatures(indicators=False, clip=5.0, name=SUMMARIES)
    parts = chunks(cohort_of(x_train) or x_train)
    rows = np.concatenate([ops.convert_to_numpy(summaries(trim(x))) for x in parts])
    scale.adapt(rows)
    return len(rows), scale(summaries(trimmed))


def trends_of(train: Cohort, grouping: FeatureGrouping) -> Tensor:
    """The `Trends`, with ages, of what `grouping` reads."""
    trends = Trends(max(1, np.median(train.lengths) / MEMORIES), ages=True)
    return _adapted_like(grouping, trends)(grouping.input)


def _adapted_like(adapted: AdaptedLayer, layer: AdaptedLayer) -> AdaptedLayer:
    """`layer`, with the statistics that another has learned."""
    layer.build((None, None, adapted.width))
    layer.set_weights(adapted.get_weights())
    return layer


def _at_each_step(x: Tensor) -> Tensor:
    return keras.layers.Reshape((1, x.shape[-1]), name=CONTEXT)(x)


def _head(parts: list[Tensor], target: Target, penalty: float, dropout: float) -> Tensor:
    """A dense network on the parts side by side. One that has a single step counts at each."""
    sums = [
        keras.layers.Dense(
            64,
            use_bias=part is parts[0],
            kernel_initializer=keras.initializers.VarianceScaling(0.25 / len(parts)),
            kernel_regularizer=keras.regularizers.L1(penalty),
        )(part)
        for part in parts
    ]
    x = functools.reduce(ops.add, sums)
    x = ops.gelu(x, approximate=True)  # ONNX's converter cannot write the exact one
    last = keras.layers.Dense(target.outputs, bias_initializer=target.first_logits())
    return last(keras.layers.Dropout(dropout)(x))
