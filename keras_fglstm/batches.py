"""Feed a cohort to Keras a batch at a time."""

import math
from typing import Any

import keras
import numpy as np

from keras_fglstm.data import Cohort


class Batches(keras.utils.PyDataset):
    """A cohort as batches for `fit`, `evaluate`, `predict` and `adapt`, with no copy of its tensor.

    Each batch is `(inputs, y)`, or `(inputs,)` for a cohort with no labels. `inputs` is `x`,
    `(batch, steps, features)`, or the pair `(x, static)`. `y` is shaped like the cohort's.

    Args:
        cohort: A cohort, or a part from `split` or `folds` whose `.x` has not been read.
        batch_size: The number of stays in a batch.
        shuffle: Put the stays in a new order each epoch. Use it for training only: the rows
            of `predict` would not line up with the cohort.
        static: Give the static variables as a second input.
        seed: The seed of the shuffling.
        **kwargs: The arguments of `keras.utils.PyDataset`.

    Example:
        ```python
        train, validation, test = cohort.split()
        model.fit(Batches(train, shuffle=True), validation_data=Batches(validation))
        risk = model.predict(Batches(test))
        ```
    """

    def __init__(
        self,
        cohort: Cohort,
        batch_size: int = 64,
        shuffle: bool = False,
        static: bool = False,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if batch_size < 1:
            raise ValueError(f"A batch needs a stay. Received: batch_size={batch_size}.")
        if static and cohort.static is None:
            raise ValueError(
                "static=True needs static variables. Received: cohort.static=None. "
                "Load the cohort with static=."
            )
        self.cohort, self.batch_size, self.static = cohort, batch_size, static
        self._rng = np.random.default_rng(seed) if shuffle else None
        self._order = np.arange(len(cohort))
        self.on_epoch_end()

    def __len__(self) -> int:
        return math.ceil(len(self.cohort) / self.batch_size)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        start = range(0, len(self.cohort), self.batch_size)[index]
        batch = self.cohort[self._order[start : start + self.batch_size]]
        inputs = (batch.x, batch.static) if self.static else batch.x
        return (inputs,) if batch.y is None else (inputs, batch.y)

    def on_epoch_end(self) -> None:
        if self._rng is not None:
            self._order = self._rng.permutation(len(self.cohort))
