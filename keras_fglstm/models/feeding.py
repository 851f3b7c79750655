"""Feed a cohort to `fit`, in time that grows with the steps that exist.

Padding a batch to its longest stay would waste most of the work. Batches of stays of like length
would not, but a stay's length says much about its labels, so each would pull the model another way:
for hourly sepsis that cost 0.02 of utility. So every batch is a fair sample of all the lengths, in
a few strata that are padded apart and share one step of the optimizer.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fglstm.data.batching import told_apart
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.steps import step_numbers
from keras_fglstm.loop.backend import Tensor, backend
from keras_fglstm.models.prediction import inputs_of, model_steps, sizes_of

OVERHEAD = 800  # one more stratum takes about as long as this many steps
CUTS = (1 / 2, 3 / 4, 7 / 8, 15 / 16, 31 / 32)  # where a batch, sorted by length, may be divided


class AllEpochs(keras.utils.PyDataset):
    """Full batches for a whole training. What is left of one pass goes first into the next.

    So a backend compiles for few shapes, and each device always gets an equal share.

    Args:
        model: The compiled model that is to read the batches.
        train: Stays that each have a weight above 0.
        weights: One for each of `train.label_rows`.
        epochs: The most passes over the stays.
        batch_size: The stays in a batch.
        seed: Fixes the order.
    """

    def __init__(
        self,
        model: keras.Model,
        train: Cohort,
        weights: np.ndarray,
        epochs: int,
        batch_size: int,
        seed: int,
    ) -> None:
        super().__init__()
        self.model, self.train, self.y = model, train, np.asarray(train.label_rows)
        self.weights, self.lengths = weights.astype("float32"), train.lengths
        self.starts = self.lengths.cumsum() - self.lengths
        if train.per_step and not model_steps(model):
            # No output reads a later step, so those after a stay's last label can go.
            stay = np.arange(len(train)).repeat(self.lengths)[weights > 0]
            ends = step_numbers(self.lengths)[weights > 0] + 1
            self.lengths = np.zeros_like(self.lengths)
            np.maximum.at(self.lengths, stay, ends)
        sizes = sizes_of(model, self.lengths)
        self.per_epoch = math.ceil(len(train) / batch_size)
        self.strata, count = [], epochs * self.per_epoch
        for number, (stays, size) in enumerate(_strata(self.lengths, sizes, batch_size)):
            rng = np.random.default_rng([seed, number] if number else seed)
            passes = [rng.permutation(stays) for _ in range(math.ceil(count * size / len(stays)))]
            self.strata.append(np.concatenate(passes)[: count * size].reshape(count, size))
        # Only the last stratum, of the longest stays, is padded anew for each batch.
        fixed = [np.full(count, self.lengths[stays].max()) for stays in self.strata[:-1]]
        last = told_apart(sizes[self.strata[-1]].max(axis=1).tolist())
        self.steps = np.stack([*fixed, last], axis=1)

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: int) -> tuple:
        pairs = zip(self.strata, self.steps[index].tolist(), strict=True)
        inputs, y, weights = zip(*(self._part(s[index], steps) for s, steps in pairs), strict=True)
        if len(self.strata) == 1:
            return inputs[0], y[0], weights[0]
        rows = [part.reshape(-1, self.y.shape[1]) for part in y]
        return inputs, np.concatenate(rows), np.concatenate(weights, axis=None)

    def _part(self, stays: np.ndarray, steps: int) -> tuple:
        inputs = inputs_of(self.model, self.train[stays], steps)
        inputs = tuple(inputs) if isinstance(inputs, list) else inputs
        if not self.train.per_step:
            return inputs, self.y[stays], self.weights[stays]
        exists = np.arange(steps) < self.lengths[stays, None]
        rows = (self.starts[stays, None] + np.arange(steps)) * exists
        y = np.where(exists[..., None], self.y[rows], np.nan)
        return inputs, y, self.weights[rows] * exists

    def fit(self, callbacks: Sequence[keras.callbacks.Callback], **options: Any) -> None:
        """Train the model. `options` go to `keras.Model.fit`."""
        model, options = self.model, {"verbose": 0, "shuffle": False} | options
        if self.strata[1:]:
            model, callbacks = _Together(model), [_Relay(model, callbacks)]
        batches = backend.for_fit(self)
        model.fit(batches, steps_per_epoch=self.per_epoch, callbacks=list(callbacks), **options)


def _strata(lengths: np.ndarray, sizes: np.ndarray, batch_size: int) -> list[tuple]:
    """The stays of each stratum, and how many are in a batch, for the least work."""
    order = np.argsort(lengths, kind="stable")

    def divided(cuts: tuple[int, ...]) -> list[tuple[np.ndarray, int]]:
        parts = np.split(order, [len(order) * cut // batch_size for cut in cuts])
        return list(zip(parts, np.diff([0, *cuts, batch_size]).tolist(), strict=True))

    def work(strata: list[tuple[np.ndarray, int]]) -> float:
        *fixed, (longest, count) = strata
        usual = np.quantile(sizes[longest], count / (count + 1))  # the longest of `count` stays
        return sum(OVERHEAD + n * lengths[stays[-1]] for stays, n in fixed) + count * usual

    # Devices share a batch out by its rows, which strata do not have in common.
    divisible = len(sizes) >= 2 * batch_size and np.ptp(sizes) and not backend.shares_batches()
    cuts = sorted({int(batch_size * cut) for cut in CUTS if divisible} - {0})
    choices = (c for n in range(len(cuts) + 1) for c in itertools.combinations(cuts, n))
    return min(map(divided, choices), key=work)


class _Together(keras.Model):
    """Runs a model on each stratum, and gives one row for each of its predictions."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__(name="strata")
        self.model, self.built = model, True
        self.compile(model.optimizer, model.loss, jit_compile=model.jit_compile)

    def call(self, strata: Sequence, training: bool = False) -> Tensor:
        outputs = [self.model(inputs, training=training) for inputs in strata]
        return ops.concatenate([ops.reshape(y, (-1, y.shape[-1])) for y in outputs])


class _Relay(keras.callbacks.Callback):
    """Lets callbacks see the model itself, and not `_Together`."""

    def __init__(self, model: keras.Model, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        super().__init__()
        self.inner, self.callbacks = model, keras.callbacks.CallbackList([*callbacks], model=model)

    def on_train_begin(self, logs: Any = None) -> None:
        self.inner.stop_training = False
        self.callbacks.set_params(self.params)
        self.callbacks.on_train_begin(logs)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.callbacks.on_epoch_begin(epoch, logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.callbacks.on_epoch_end(epoch, logs)
        self.model.stop_training = self.inner.stop_training

    def on_train_end(self, logs: Any = None) -> None:
        self.callbacks.on_train_end(logs)
