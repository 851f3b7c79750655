"""The batches of a whole training."""

import math
from typing import NamedTuple

import keras
import numpy as np

from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.steps import step_numbers
from keras_fglstm.models.prediction import inputs_of, sizes_of


class _Batch(NamedTuple):
    stays: np.ndarray
    steps: int


class AllEpochs(keras.utils.PyDataset):
    """Full batches of stays of like length. What is left of one pass goes first into the next.

    So a backend compiles once for each of a few lengths, and little time goes to padding. With
    labels at each step, a batch of long stays has fewer of them. The loss is a mean over a batch, so
    each length gets batches in proportion to its labels' weight. Otherwise an hour of a long stay
    would count for less than one of a short stay, and the risks would be biased.

    Args:
        model: The model that is to read the batches.
        train: Stays that each have a weight above 0.
        weights: One for each of `train.label_rows`.
        epochs: The passes over the stays.
        batch_size: The stays in a batch, if they are of the mean length.
        seed: Fixes the order.

    Attributes:
        per_epoch: The batches in one epoch.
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
        self.model, self.train, self.y = model, train, train.label_rows
        self.weights, self.lengths = weights.astype("float32"), train.lengths
        self.starts, totals = self.lengths.cumsum() - self.lengths, weights
        if train.per_step:  # no output reads a later step, so those after the last label can go
            stay = np.arange(len(train)).repeat(self.lengths)
            totals, ends = np.bincount(stay, weights), np.zeros(len(train), int)
            ends[stay[weights > 0]] = step_numbers(self.lengths)[weights > 0] + 1
            self.lengths = ends
        sizes, rng = sizes_of(model, self.lengths), np.random.default_rng(seed)
        self.per_epoch = math.ceil(len(train) / batch_size)
        steps, group = np.unique(sizes, return_inverse=True)
        shares = np.cumsum([0, *np.bincount(group, totals)]) / totals.sum()
        counts = np.diff(np.floor(shares * epochs * self.per_epoch + 0.5).astype(int))
        batches, places = [], []
        for length, count in zip(steps[counts > 0].tolist(), counts[counts > 0], strict=True):
            stays, size = np.flatnonzero(sizes == length), batch_size
            if train.per_step:
                size = max(1, round(size * self.lengths.mean() / self.lengths[stays].mean()))
            size = min(size, len(stays)) if steps[1:].size else size
            passes = [rng.permutation(stays) for _ in range(math.ceil(count * size / len(stays)))]
            rows = np.concatenate(passes)[: count * size].reshape(count, size)
            batches += [_Batch(row, length) for row in rows]
            # Each length is spread evenly, and has one of the first batches: on TensorFlow, Keras
            # takes a length that the first two batches share for that of all.
            places += [0, *(np.arange(1, count) + rng.random(count - 1)) / count]
        self.batches = [batches[i] for i in np.argsort(places, kind="stable")]

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> tuple:
        stays, steps = self.batches[index]
        inputs = inputs_of(self.model, self.train[stays], steps)
        inputs = tuple(inputs) if isinstance(inputs, list) else inputs
        assert self.y is not None
        if not self.train.per_step:
            return inputs, self.y[stays], self.weights[stays]
        exists = np.arange(steps) < self.lengths[stays, None]
        rows = (self.starts[stays, None] + np.arange(steps)) * exists
        y = np.where(exists[..., None], self.y[rows], np.nan)
        return inputs, y, self.weights[rows] * exists
