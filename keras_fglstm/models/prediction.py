"""Predict for a cohort, with its columns matched by name."""

from collections.abc import Collection, Iterator
from functools import partial
from os import PathLike
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_fglstm.data.batching import pad, padded_steps
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.matching import Matcher
from keras_fglstm.data.profile import has_names
from keras_fglstm.data.windows import count_steps
from keras_fglstm.graph.inputs import Inputs, arrays_of, filled
from keras_fglstm.graph.walk import Graph, all_layers, ends, has_graph
from keras_fglstm.schema import Schema

SIZES = (16, 256)  # of a batch. A backend may compile once for each size, so there are few
MOST_STEPS = 2**15  # in a batch of several stays


def predict(
    model: keras.Model | str | PathLike[str],
    cohort: Any,
    *,
    absent: Collection[str] = (),
    accept_shift: bool | Collection[str] = False,
) -> Any:
    """Predict for each stay of a cohort, after checking that the model can read it.

    Columns are matched by name, so their order does not matter, and those that the model does not
    know are ignored. A model that was adapted to a bare array has no names, and takes the columns
    by position.

    Args:
        model: A Keras model, or the path of its `.keras` file.
        cohort: A `Cohort`. Arrays, `x` or `[x, static]`, must be in the model's order.
        absent: The model's inputs that the cohort lacks. They count as never measured.
        accept_shift: The inputs whose values may lie far outside the training range. True accepts
            them all, and measurements after the training horizon too.

    Returns:
        `(stays, outputs)`, or `(stays, steps, outputs)` for a model with an output at every step.
        That is NaN after a stay's end.

    Raises:
        ValueError: For a missing input, another window or unit, measurements after the training
            horizon, an infinite value, or a feature whose values as a whole lie far outside the
            training range.

    Example:
        ```python
        risk = models.predict(model, load_events("today.csv", like=model))
        ```
    """
    model = opened(model, compile=False)
    schema = Schema.of(model)
    cohort = Matcher(schema, absent, accept_shift)(_as_cohort(cohort))
    if schema and has_names(cohort) and accept_shift is not True:
        check_horizon(model, schema, cohort)
    return run(model, cohort)


def opened(model: Any, compile: bool) -> keras.Model:
    """The model itself, or the one in a file."""
    if isinstance(model, str | PathLike):
        model = keras.saving.load_model(model, compile=compile)
    if not isinstance(model, keras.Model):
        raise TypeError(f"`model` must be a Keras model or its file. Received: {model!r:.80}.")
    return model


def run(model: keras.Model, cohort: Cohort, padded: bool = True, checked: bool = True) -> Any:
    """`predict`, for a cohort that has the model's columns.

    Unless `padded`, outputs at each step are `(lengths.sum(), outputs)`, as `label_rows` are.
    If `checked`, an output of NaN is an error.
    """
    if any(getattr(layer, "stateful", False) for layer in all_layers(model)):
        raise ValueError(
            "A stay's prediction must not depend on the stays before it. Received: a model with "
            "stateful=True. Leave that out, and advance the model with Stream."
        )
    results: list[np.ndarray] = []
    lengths = cohort.lengths
    starts = lengths.cumsum() - lengths
    for stays, steps, inputs, outputs in in_batches(model, cohort, np.arange(len(cohort))):
        exists = np.arange(steps) < lengths[stays, None]
        for i, y in enumerate(tree.flatten(outputs)):
            y, timed = y[: len(stays)], y.ndim > 2 and y.shape[1] == steps
            if timed:
                stay, step = np.nonzero(exists)
                y, place = y[exists], (stays[stay], step) if padded else starts[stays[stay]] + step
                shape = cohort.shape[:2] if padded else (lengths.sum(),)
            else:
                stay, place, shape = np.arange(len(stays)), stays, (len(cohort),)
            if checked:
                _check_result(model, inputs, y, cohort.stay_ids[stays[stay]])
            if i == len(results):
                unknown = 0 if y.dtype.kind in "biu" else np.nan
                results.append(np.full((*shape, *y.shape[1:]), unknown, y.dtype))
            results[i][place] = y
    return tree.pack_sequence_as(outputs, results)


def sizes_of(model: keras.Model, lengths: np.ndarray) -> np.ndarray:
    """The steps that each stay is padded to: one of a few numbers, or the model's only one."""
    distinct, which = np.unique(lengths, return_inverse=True)
    if len(distinct) < 2:
        return lengths
    if steps := model_steps(model):
        return np.maximum(lengths, steps)  # Keras refuses a longer stay
    return np.array([padded_steps(length) for length in distinct])[which]


def model_steps(model: keras.Model) -> int:
    """The one number of steps that a model takes, or 0 if it takes any."""
    inputs = model.inputs if has_graph(model) else []
    return max((x.shape[1] or 0 for x in inputs if x.ndim > 2), default=0)


def in_batches(model: keras.Model, cohort: Cohort, chosen: np.ndarray) -> Iterator[tuple]:
    """Run a model on the chosen stays. Yields each batch's stays, steps, inputs and outputs.

    The outputs have spare rows at their end, so that a backend compiles for few shapes.
    """
    sizes = sizes_of(model, cohort.lengths[chosen])
    for steps in np.unique(sizes).tolist() or [max(1, cohort.shape[1])]:
        alike = chosen[sizes == steps]
        size = next((size for size in SIZES if size >= len(alike)), SIZES[-1])
        size = max(1, min(size, MOST_STEPS // max(steps, 1)))
        for start in range(0, max(len(alike), 1), size):
            batch = cohort[stays := alike[start : start + size]]
            check_values(batch)
            inputs = inputs_of(model, batch, steps)
            full = tree.map_structure(partial(filled, size=size, value=np.nan), inputs)
            yield stays, steps, inputs, model.predict_on_batch(full)


def inputs_of(model: keras.Model, cohort: Cohort, steps: int) -> Any:
    """A cohort's arrays, cut or padded to `steps`, and nested as the model takes them."""
    x = pad(cohort.x[:, :steps], steps)
    if not has_graph(model):
        schema = Schema.of(model)
        return [x, cohort.static] if schema and schema.static_features else x
    nested = ends(model)[0]
    arrays = arrays_of(cohort, tree.flatten(nested))
    return tree.pack_sequence_as(nested, [x if array.ndim > 2 else array for array in arrays])


def check_values(cohort: Cohort) -> None:
    """Refuse an infinite value, and name its stay and column."""
    for values, names in ((cohort.x, cohort.features), (cohort.static, cohort.static_features)):
        if values is not None and np.isinf(values).any():
            stay, *_, column = np.argwhere(np.isinf(values))[0]
            name = names[column] if names else int(column)
            raise ValueError(
                "Values must be finite, with NaN where nothing was measured. "
                f"Received: an infinite value of {name!r} in stay {cohort.stay_ids[stay]}"
            )


def _check_result(model: keras.Model, inputs: Any, y: np.ndarray, stay_ids: np.ndarray) -> None:
    if (unknown := np.isnan(y.astype("float32")).all(axis=tuple(range(1, y.ndim))[-1:])).any():
        if has_graph(model):  # which may know the cause
            Inputs(Graph(model))(inputs)
        raise ValueError(
            f"The model must give a number. Received: NaN for stay "
            f"{stay_ids[np.argwhere(unknown)[0, 0]]}. Check that it starts with "
            "FeatureGrouping, that times rise, and that its training did not diverge."
        )


def _as_cohort(given: Any) -> Cohort:
    if isinstance(given, Cohort):
        return given
    parts = list(given) if isinstance(given, list | tuple) else [given]
    if [np.ndim(part) for part in parts] not in ([3], [3, 2]):
        raise TypeError(
            "`cohort` must be a Cohort, an array (stays, steps, features), or that and the statics "
            f"in a list. Received: {type(given).__name__}. Read a table with "
            "load_events(table, like=model)."
        )
    return Cohort(parts[0], static=parts[1] if parts[1:] else None)


def check_horizon(model: keras.Model, schema: Schema, cohort: Cohort) -> None:
    """Refuse measurements after the time at which a model was trained to give its one output."""
    per_step = has_graph(model) and all(y.ndim > 2 for y in model.outputs)
    if per_step or not schema.features or schema.horizon_hours is None:
        return
    steps = count_steps(schema.window_minutes, schema.horizon_hours)
    if cohort.shape[1] <= steps:
        return
    if any(not np.isnan(x[:, steps:]).all() for x in cohort.chunks()):
        raise ValueError(
            f"The model predicts from the first {schema.horizon_hours:g} hours. Received: later "
            f"measurements, with horizon_hours={cohort.horizon_hours}. Load the data with "
            "like=model, or pass accept_shift=True."
        )
