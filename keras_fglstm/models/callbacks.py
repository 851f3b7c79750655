"""The schedule, the stopping and the progress bar of `train`."""

import math
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fglstm.data.cohort import Cohort
from keras_fglstm.models.prediction import run
from keras_fglstm.models.targets import labels_of, weights_of

EPOCHS = 15
FEWEST_EPOCHS, STAYS_SEEN = 3, 256_000  # with labels at each step, to bound the time
PATIENCE = 5  # epochs without a lower validation loss
FLOOR = 0.01  # the share of the learning rate that is left at the end


def usual_epochs(train: Cohort) -> int:
    enough = max(round(STAYS_SEEN / len(train)), FEWEST_EPOCHS)
    return min(enough, EPOCHS) if train.per_step else EPOCHS


class Decay(keras.callbacks.Callback):
    """Lowers the learning rate along a cosine, and then leaves the model with the first rate.

    A schedule inside the optimizer would be saved at its end, and could not be changed later.
    """

    def __init__(self, epochs: int, first: float | None = None) -> None:
        super().__init__()
        self.epochs, self.first = epochs, first

    def on_train_begin(self, logs: Any = None) -> None:
        self.first = self.first or float(ops.convert_to_numpy(self.model.optimizer.learning_rate))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        left = (1 + math.cos(math.pi * min((epoch + 0.5) / self.epochs, 1))) / 2
        self.model.optimizer.learning_rate = (self.first or 0) * (FLOOR + (1 - FLOOR) * left)

    def on_train_end(self, logs: Any = None) -> None:
        self.model.optimizer.learning_rate = self.first


class Stopping(keras.callbacks.Callback):
    """Keeps the epoch with the lowest validation loss, which leaves the model's penalties out."""

    def __init__(self, validation: Cohort, target: str, class_weight: Any) -> None:
        super().__init__()
        self.validation, self.y = validation, labels_of(validation, "validation", target)
        if isinstance(class_weight, Mapping):  # a rare class may have no validation stay
            class_weight = {name: w for name, w in class_weight.items() if name in self.y}
        self.weights = weights_of(validation, target, None, class_weight)
        self.lowest, self.best_epoch = math.inf, 0

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        outputs = ops.convert_to_tensor(run(self.model, self.validation, padded=False))
        loss = self.model.loss(self.y, outputs, self.weights.astype("float32"))
        logs["val_loss"] = float(ops.convert_to_numpy(loss))
        if logs["val_loss"] < self.lowest:
            self.lowest, self.best_epoch = logs["val_loss"], epoch
            self.best_weights = self.model.get_weights()
        self.model.stop_training = epoch - self.best_epoch >= PATIENCE

    def on_train_end(self, logs: Any = None) -> None:
        self.model.set_weights(self.best_weights)


class Progress(keras.callbacks.Callback):
    """One bar over all epochs. It also ends a training that has diverged."""

    def __init__(self, epochs: int, verbose: bool) -> None:
        super().__init__()
        names = ["loss", "val_loss"]
        self.bar = keras.utils.Progbar(epochs, 20, int(bool(verbose)), 0, names, unit_name="epoch")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not np.isfinite(logs["loss"]):
            raise FloatingPointError(
                f"Training diverged. Received: loss={logs['loss']} in epoch {epoch + 1}. "
                "Pass a lower learning_rate."
            )
        losses = [(name, logs[name]) for name in ("loss", "val_loss") if name in logs]
        self.bar.update(epoch + 1, losses, finalize=self.model.stop_training or None)
