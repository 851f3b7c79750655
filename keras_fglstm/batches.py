"""Feed a cohort to Keras a batch at a time."""

from typing import Any

import keras
import numpy as np

from keras_fglstm.data import Cohort, batching
from keras_fglstm.data.steps import check_padding
from keras_fglstm.loop.backend import backend


class Batches(keras.utils.PyDataset):
    """A cohort as batches for `fit`, `evaluate`, `predict` and `adapt`, with no copy of its tensor.

    Each batch is `(inputs, y)`, or `(inputs,)` for a cohort with no labels. `inputs` is `x`,
    `(batch, steps, features)`, or the pair `(x, static)`. `y` is shaped like the cohort's.

    Whole stays are padded with NaN to the longest of their batch, rounded up to one of a few sizes.
    Keras can join predictions for each step only if they are equally long. So unshuffled stays that
    have labels at each step, or none, are all padded to the cohort's longest: validate on shuffled
    batches, which is faster.

    Args:
        cohort: A cohort, or a part from `split` or `folds` whose `.x` has not been read.
        batch_size: The number of stays in a batch.
        shuffle: Put the stays in a new order each epoch. Do not use it with `predict`, whose rows
            would not line up with the cohort.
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
        self._aligned = not shuffle and (cohort.per_step or cohort.y is None)
        self.on_epoch_end()

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        backend.before_batch()
        if self._aligned and index == 0:  # and not sooner, since `adapt` reads only the cohort
            check_padding(self.cohort.lengths, self.cohort.shape)
        batch, steps = self.cohort[self._rows[index]], self._steps[index]
        x, y = batching.pad(batch.x, steps), batch.y
        inputs = (x, batch.static) if self.static else x
        if y is None:
            return (inputs,)
        return inputs, batching.pad(y, steps) if batch.per_step else y

    def on_epoch_end(self) -> None:
        cohort, size = self.cohort, self.batch_size
        order = np.arange(len(cohort)) if self._rng is None else self._rng.permutation(len(cohort))
        self._rows = [order[start : start + size] for start in range(0, len(cohort), size)]
        if cohort.horizon_hours is None and not self._aligned:
            longest = (cohort.lengths[rows].max() for rows in self._rows)
            self._steps = batching.told_apart([*map(batching.padded_steps, longest)])
        else:
            self._steps = [cohort.shape[1]] * len(self._rows)
