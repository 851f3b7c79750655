"""The networks, and the one way in which they are all trained."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache

import keras
import numpy as np
from catalog import Budget
from keras import layers, ops
from protocol import NotRunError, Stays, assign, class_weights, rarer_class, scaler, window_count
from search import Settings
from sklearn.metrics import roc_auc_score
from tabular_layers import ObliviousTrees, tabnet_encoder, tabnet_pretrainer

from keras_fglstm import FGLSTM, GRUD, FeatureGrouping

BATCH = 128
# use_cudnn=False, because cuDNN refuses masked steps that are not at the end.
RECURRENT = {
    "lstm": lambda units, _: layers.LSTM(units, use_cudnn=False),
    "gru": lambda units, _: layers.GRU(units, use_cudnn=False),
    "fglstm": lambda units, features: FGLSTM(units, groups=features),
    "grud": lambda units, _: GRUD(units),
}


def recurrent(name: str, shapes: tuple, units: int, dropout: float) -> keras.Model:
    """The supplement's design, with the statics joined before its 64-unit layer."""
    series, *static = inputs = [keras.Input(shape) for shape in shapes]
    grouped = FeatureGrouping(deltas=name == "grud", name="grouping")(series)
    layer = RECURRENT[name](units, series.shape[-1])
    layer.supports_masking = True  # Keras's own layers obey the mask, but warn that they do not.
    h = layers.Dropout(dropout)(layers.LayerNormalization()(layer(grouped)))
    h = layers.Dense(64, "relu")(layers.Concatenate()([h, *static]) if static else h)
    return keras.Model(inputs if static else series, layers.Dense(1, "sigmoid")(h))


def tabnet(encoder: keras.Model, width: int) -> keras.Model:
    x = keras.Input((width,))
    decisions = encoder([x, ops.ones_like(x)])
    return keras.Model(x, layers.Dense(1, "sigmoid")(layers.Add()(decisions)))


def node(width: int, trees: int, depth: int, stages: int) -> keras.Model:
    """Each stage of trees also reads the earlier stages, and all trees are averaged."""
    x = keras.Input((width,))
    outputs = []
    for _ in range(stages):
        outputs.append(ObliviousTrees(trees, depth)(ops.concatenate([x, *outputs], -1)))
    # A leaf moves by about the learning rate a step, so the mean is scaled up to train sooner.
    logit = 8 * ops.mean(ops.concatenate(outputs, -1), -1, keepdims=True)
    return keras.Model(x, layers.Activation("sigmoid")(logit))


@lru_cache(maxsize=2)
def compiled(name: str, shapes: tuple, seed: int, **settings) -> tuple:
    """A model, its pretrainer if any, and the starting value of each of their variables.

    On small data compiling takes longer than training, so folds share one model and reset it.
    """
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(seed)
    pretrainer, width = None, shapes[0][-1]
    if name in RECURRENT:
        model, rate = recurrent(name, shapes, **settings), 1e-3
    elif name == "node":
        model, rate = node(width, **settings), 1e-2
    else:
        encoder = tabnet_encoder(width, **settings)
        model, rate = tabnet(encoder, width), 2e-2
        if name == "pretrained_tabnet":
            pretrainer = tabnet_pretrainer(encoder, width)
            pretrainer.compile(keras.optimizers.Adam(rate), "mean_absolute_error")
    model.compile(keras.optimizers.Adam(rate), "binary_crossentropy")
    start = []
    for part in filter(None, [model, pretrainer]):
        part.optimizer.build(part.trainable_variables)
        start += [(v, ops.convert_to_numpy(v).copy()) for v in part.variables]
        start += [(v, ops.convert_to_numpy(v).copy()) for v in part.optimizer.variables]
    return model, pretrainer, start


def fit(name: str, settings: Settings, train: Stays, budget: Budget) -> Callable:
    """Train with early stopping on a fifth of the training patients."""
    if rarer_class(train) < 2:
        raise NotRunError("early stopping needs two patients of each class in every training fold.")
    stopping = assign(train.y, train.patients, min(5, rarer_class(train)), budget.seed) == 0
    train, held = train[~stopping], train[stopping]
    settings = dict(settings)
    steps = window_count(settings.pop("hours", 0), train.window_minutes)
    scale = scaler().fit(train.table)

    def inputs(stays: Stays) -> list[np.ndarray]:
        table = scale.transform(stays.table).astype("float32")
        if name not in RECURRENT:
            return [table]
        return [stays.series[:, -steps:]] + ([table[:, -stays.statics :]] if stays.statics else [])

    x, x_held = inputs(train), inputs(held)
    shapes = tuple(array.shape[1:] for array in x)
    model, pretrainer, start = compiled(name, shapes, budget.seed, **settings)
    for variable, value in start:
        variable.assign(value)
    if name in RECURRENT:
        if np.isnan(x[0]).all():
            raise NotRunError("no training stay has a measurement in the hours before the cutoff.")
        model.get_layer("grouping").adapt(x[0])

    if pretrainer is not None:  # It sees no labels: its output is an error, with a target of 0.
        zero, one = np.zeros(len(train)), np.ones(len(train))
        _train(pretrainer, x, zero, one, lambda: -_predict(pretrainer, x_held).mean(), budget)

    def auroc() -> float:
        risk = _predict(model, x_held)
        return roc_auc_score(held.y, risk) if np.isfinite(risk).all() else np.nan

    _train(model, x, train.y, class_weights(train.y), auroc, budget)
    trained = model.get_weights()

    def predict(stays: Stays) -> np.ndarray:
        model.set_weights(trained)
        return _predict(model, inputs(stays))

    return predict


def _batches(x: list[np.ndarray], order: np.ndarray) -> Iterator[tuple]:
    """The last batch is filled up from the first, since each new shape would compile again."""
    for rows in np.resize(order, (math.ceil(len(order) / BATCH), BATCH)):
        yield rows, [array[rows] for array in x] if len(x) > 1 else x[0][rows]


def _predict(model: keras.Model, x: list[np.ndarray]) -> np.ndarray:
    risks = [model.predict_on_batch(batch) for _, batch in _batches(x, np.arange(len(x[0])))]
    return np.concatenate(risks)[: len(x[0]), 0]


def _train(model: keras.Model, x: list, y, weights, merit: Callable, budget: Budget) -> None:
    """Keep the weights of the epoch with the greatest `merit()`."""
    rng = np.random.default_rng(budget.seed)
    y, weights = y[:, None].astype("float32"), weights.astype("float32")
    best, best_epoch, kept = -np.inf, 0, None
    for epoch in range(budget.epochs):
        for rows, batch in _batches(x, rng.permutation(len(y))):
            model.train_on_batch(batch, y[rows], weights[rows])
        if (score := merit()) > best:
            best, best_epoch, kept = score, epoch, model.get_weights()
        elif epoch - best_epoch >= budget.patience:
            break
    if kept is not None:  # Otherwise it diverged, and its risks of NaN tell the search so.
        model.set_weights(kept)
