"""The networks, and the one way in which they are all trained."""

from collections.abc import Callable
from functools import lru_cache

import keras
import numpy as np
from catalog import Budget
from keras import layers, ops
from protocol import NotRunError, Stays, assign, class_weights, rarer_class, scaler, window_count
from search import Settings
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
    auroc = keras.metrics.AUC(num_thresholds=1000, name="auroc")
    model.compile(keras.optimizers.Adam(rate), "binary_crossentropy", metrics=[auroc])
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

    def unwrapped(arrays: list[np.ndarray]):
        return arrays if len(arrays) > 1 else arrays[0]

    x, x_held = inputs(train), unwrapped(inputs(held))
    shapes = tuple(array.shape[1:] for array in x)
    model, pretrainer, start = compiled(name, shapes, budget.seed, **settings)
    for variable, value in start:
        variable.assign(value)
    keras.utils.set_random_seed(budget.seed)
    if name in RECURRENT:
        if np.isnan(x[0]).all():
            raise NotRunError("no training stay has a measurement in the hours before the cutoff.")
        model.get_layer("grouping").adapt(x[0])

    def run(part: keras.Model, y, y_held, weights, monitor: str, mode: str) -> None:
        stop = keras.callbacks.EarlyStopping(
            monitor, mode=mode, patience=budget.patience, restore_best_weights=True
        )
        part.fit(
            unwrapped(x),
            y[:, None].astype("float32"),
            sample_weight=weights,
            validation_data=(x_held, y_held[:, None].astype("float32")),
            batch_size=BATCH,
            epochs=budget.epochs,
            callbacks=[stop, keras.callbacks.TerminateOnNaN()],
            verbose=0,
        )

    if pretrainer is not None:  # It sees no labels: its output is an error, with a target of 0.
        run(pretrainer, np.zeros(len(train)), np.zeros(len(held)), None, "val_loss", "min")
    run(model, train.y, held.y, class_weights(train.y), "val_auroc", "max")
    trained = model.get_weights()

    def predict(stays: Stays) -> np.ndarray:
        model.set_weights(trained)
        return model.predict(unwrapped(inputs(stays)), batch_size=BATCH, verbose=0)[:, 0]

    return predict
