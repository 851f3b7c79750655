"""The recipe: batches, epochs, schedule and stopping."""

import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_fglstm import _checks
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.matching import Matcher
from keras_fglstm.data.splitting import check_apart
from keras_fglstm.models import ensemble
from keras_fglstm.models.callbacks import Decay, Progress, Stopping, usual_epochs
from keras_fglstm.models.continuing import continued, was_trained
from keras_fglstm.models.feeding import AllEpochs
from keras_fglstm.models.prediction import opened
from keras_fglstm.models.targets import Target, labels_of, weighted, weights_of
from keras_fglstm.schema import Schema


def train(
    train: Cohort,
    validation: Cohort | None = None,
    *,
    target: str = "binary",
    seed: int = 0,
    horizons: Sequence[float] | None = None,
    model: keras.Model | str | PathLike[str] | None = None,
    sample_weight: ArrayLike | None = None,
    class_weight: Mapping[int, float] | str | None = None,
    epochs: int | None = None,
    batch_size: int = 64,
    learning_rate: float | None = None,
    absent: Collection[str] = (),
    accept_shift: bool | Collection[str] = False,
    verbose: bool = True,
) -> keras.Model:
    """Train the recommended model on a cohort, or go on training a model that you give.

    The recommended model is the mean of some networks and of one more that imitates boosted trees.
    The trees also learn from the cohort's `related` outcomes, which no prediction needs.

    The learning rate falls along a cosine over the epochs. A label of NaN is unknown, and a stay
    with no known label or with a weight of 0 is left out. With labels at each step, the model has
    an output at each step, which reads no later one, and every known label counts the same.

    Args:
        train: The stays to learn from. The model uses their static variables if they have any.
        validation: Other patients' stays. The networks then keep the epoch with their lowest
            loss, and stop after five epochs without a lower one. Their labels are weighted by
            `class_weight` alone.
        target: "binary" for one or several labels of 0 and 1, "multiclass" for a class number that
            counts from 0, "regression" for one or several amounts, or "survival" for the two
            labels of `data.label_time_to_event`.
        seed: Fixes the initial weights, the order of the stays and the dropout.
        horizons: For survival, the hours after the prediction by which to give the risk.
        model: A model, or its file, to start from. It is copied, and keeps its statistics. The
            cohorts are matched to it by name, as in `predict`.
        sample_weight: A weight for each training stay, or `(stays, steps)`. Only ratios matter.
        class_weight: A weight for each class, as in `{0: 1, 1: 5}`, or "balanced". Weighted risks
            are no longer calibrated.
        epochs: The passes over the training stays: by default 15. With labels at each step, a
            cohort of over 17,600 stays gets fewer, down to 3.
        batch_size: The stays in a batch, on all devices together.
        learning_rate: The rate at the start. By default it is the model's own, or a quarter of
            that for a model that has been trained before.
        absent: The inputs of `model` that the cohorts lack. They count as never measured.
        accept_shift: The inputs whose values may lie far outside the range that the model was
            adapted to, or True for all.
        verbose: Show the progress.

    Returns:
        A compiled Keras model from raw input, `x` or `[x, static]`, to `(stays, outputs)` or
        `(stays, steps, outputs)`: a risk for each label or horizon, a probability for each class,
        or the amounts. It carries the cohort's schema, and has a constant learning rate for `fit`.

    Example:
        ```python
        model = models.train(train)
        risk = models.predict(model, test)
        local = models.train(second_hospital, model=model)
        ```
    """
    epochs = None if epochs is None else _checks.positive_integer("epochs", epochs)
    batch_size = _checks.positive_integer("batch_size", batch_size)
    if learning_rate is not None and not learning_rate > 0:
        raise ValueError(f"`learning_rate` must be above 0. Received: {learning_rate=}")
    labels_of(train, "train", target)
    train.check_related()
    if not train.per_step and (timed := [n for n, v in train.related.items() if np.ndim(v) > 1]):
        raise ValueError(
            "Beside a label for each stay, a related outcome needs one number for each stay. "
            f"Received: one for each step in {timed}."
        )
    if validation is not None:
        check_validation(train, validation, target)
    train, weights = weighted(train, weights_of(train, target, sample_weight, class_weight))
    goal = Target.of(target, train, weights, horizons)
    epochs = epochs or usual_epochs(train)

    with seeded(seed):
        if model is None:
            if absent:
                raise ValueError(f"absent= needs model=. Received: absent={absent!r}.")
            static = None if train.static is None or not train.static.size else train
            learner, is_new = ensemble.for_schedule(train, static, goal), True
        else:
            source = opened(model, compile=True)
            learner, train = continued(source, train, goal, absent, accept_shift)
            is_new = not was_trained(getattr(source, "optimizer", None))
        callbacks: list[keras.callbacks.Callback] = [Decay(epochs, learning_rate)]
        if validation is not None:
            validation = Matcher(Schema.of(learner), absent, accept_shift)(validation)
            callbacks.append(Stopping(validation, target, class_weight))
        callbacks.append(Progress(epochs, verbose))
        if gets_trees := is_new and ensemble.takes_trees(learner):
            # Predicting needs no LightGBM. If it cannot load, that shows before the long training.
            from keras_fglstm.models.distilling import with_trees
        AllEpochs(learner, train, weights, epochs, batch_size, seed).fit(callbacks, epochs=epochs)
        return with_trees(learner, train, weights, goal, seed) if gets_trees else learner


def check_validation(train: Cohort, validation: Cohort, target: str) -> None:
    """Refuse a validation cohort with other labels than `train`, or with some of its patients."""
    found = labels_of(validation, "validation", target).shape[1], validation.classes
    wanted = labels_of(train, "train", target).shape[1], train.classes
    if train.per_step != validation.per_step:
        raise ValueError(
            "`train` and `validation` both need labels at each step, or both for each stay. "
            f"Received: per_step={train.per_step}, then {validation.per_step}."
        )
    names = [cohort.label_names for cohort in (train, validation)]
    if found != wanted or (all(names) and len(names[0]) > 1 and names[0] != names[1]):
        raise ValueError(
            "`train` and `validation` need the same labels and classes, in the same order. "
            f"Received: {names[0] or wanted[0]} labels with the classes {wanted[1]}, then "
            f"{names[1] or found[0]} with {found[1]}."
        )
    # Two cohorts that were made without ids both count their stays from 0.
    counted = [np.array_equal(c.patient_ids, np.arange(len(c))) for c in (train, validation)]
    if not all(counted) or np.array_equal(train[0].x, validation[0].x, equal_nan=True):
        check_apart(train.patient_ids, validation.patient_ids)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed Keras, and afterwards give Python and NumPy their own random states back."""
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    keras.utils.set_random_seed(int(seed))
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
