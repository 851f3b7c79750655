"""Integrated gradients on raw input, as the FG-LSTM paper's appendix defines them."""

import math
import warnings
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from keras_fglstm import _checks
from keras_fglstm.explain.labelled import labelled, names_in
from keras_fglstm.graph.asking import needs_stay_alone, traits_of
from keras_fglstm.graph.inputs import Inputs
from keras_fglstm.graph.walk import Graph, ends
from keras_fglstm.loop.backend import Tensor, backend
from keras_fglstm.schema import Schema
from keras_fglstm.traits import Traits

POINTS = 50  # of the path in one batch, beside the baseline and the stay itself


class Attribution(NamedTuple):
    """Integrated gradients, with what they should add up to.

    Attributes:
        values: What `integrated_gradients` returns.
        prediction: `(stays,)`, or `(stays, outputs)` when several are explained.
        baseline: The prediction for the same stay with every measured value at its median.
        error: The sum of a stay's values, minus `prediction - baseline`.
    """

    values: Any
    prediction: np.ndarray
    baseline: np.ndarray
    error: np.ndarray

    @property
    def features(self) -> list[str] | None:
        """The names of the series' columns, if the model has a schema."""
        return names_in(self.values, rank=3)

    @property
    def static_features(self) -> list[str] | None:
        """The names of the static columns, likewise."""
        return names_in(self.values, rank=2)


def integrated_gradients(
    model: keras.Model, x: Any, steps: int = 50, output: int | None = None, midpoint: bool = False
) -> Any:
    """How much each measurement moved the prediction, compared with a median value in its place.

    The baseline is the same stay, measured at the same times, with every value at its training
    median. So the result explains values, and not the fact that something was measured. A model
    with an output at every step is explained at the last one. `attribute` also returns the error.

    Args:
        model: A Sequential or Functional model that starts with this package's preprocessing.
        x: A cohort, which is matched by name, or raw input: `(stays, steps, features)` or
            `[x, static]`.
        steps: The number of points on the line from the baseline to the stay.
        output: Which of several outputs to explain. None explains them all.
        midpoint: Put the points at `(k - 1/2) / steps` and not at the paper's `k / steps`. It
            costs the same and has a far smaller error.

    Returns:
        Arrays shaped as the model's inputs, in the units of the prediction. They are 0 where
        nothing was measured, in a time column, and in a static input that no `StaticFeatures`
        reads. All of several outputs add a last axis. If the model has a schema, the arrays know
        their columns' names, and the plots show them.

    Raises:
        ValueError: If the model has no training medians, or no gradient in its values.
    """
    found = attribute(model, x, steps, output, midpoint)
    change = abs(found.prediction - found.baseline)
    if (poor := ~(abs(found.error) <= 0.05 * np.maximum(change, 1))).any():
        warnings.warn(
            "Attributions should add up to the prediction minus the baseline's, but miss it by up "
            f"to {abs(found.error[poor]).max():.2g}. Pass midpoint=True or more steps.",
            stacklevel=2,
        )
    return found.values


def attribute(
    model: keras.Model, x: Any, steps: int = 50, output: int | None = None, midpoint: bool = False
) -> Attribution:
    """`integrated_gradients`, with each stay's prediction, baseline and error."""
    steps = _checks.positive_integer("steps", steps)
    graph, run = _prepared(model)
    schema = Schema.of(model)
    arrays = Inputs(graph, schema)(x)
    shapes = [y.shape[1 + has_steps(graph, y) :] for y in tree.flatten(graph.outputs)]
    width = sum(map(math.prod, shapes))
    if output is not None and output not in range(-width, width):
        raise ValueError(f"The model has {width} outputs, counted from 0. Received: {output=}")
    chosen = range(width) if output is None else [output]
    scales = [_scale(graph, spec) for spec in tree.flatten(graph.inputs)]
    if not any(scale and a.ndim == 3 for scale, a in zip(scales, arrays, strict=True)):
        raise ValueError(
            "Integrated gradients need the training medians, so the raw series must go straight "
            "into FeatureGrouping or another layer that has adapt(). "
            f"Received: a model that starts with {graph.nodes[0].name}."
        )

    weights = tuple(w.value for w in model.weights)
    shares = np.zeros((-(-steps // POINTS), POINTS), "float32")
    places = shares.copy()
    shares.flat[:steps], places.flat[:steps] = 1 / steps, np.arange(1, steps + 1) - midpoint / 2
    values = [np.zeros((*a.shape, len(chosen)), "float32") for a in arrays]
    both = np.zeros((len(arrays[0]), 2, width), "float32")
    for i in range(len(both)):
        stay = tuple(a[i : i + 1].astype("float32") for a in arrays)
        start, change = zip(*map(_line, stay, scales, strict=True), strict=True)
        for j, column in enumerate(chosen):
            for place, share in zip(places / steps, shares, strict=True):
                seed = np.zeros((POINTS + 2, width), "float32")
                seed[2:, column] = share
                gradients, both[i] = run(weights, stay, start, change, place, seed)
                for total, gradient, delta in zip(values, gradients, change, strict=True):
                    total[i, ..., j] += np.where(delta == 0, 0, gradient * delta)[0]

    baseline, prediction = both[:, 0, chosen], both[:, 1, chosen]
    summed = sum(v.sum(axis=tuple(range(1, v.ndim - 1)), dtype="float64") for v in values)
    results = [*values, prediction, baseline, (summed - (prediction - baseline)).astype("float32")]
    *values, prediction, baseline, error = (r if chosen[1:] else r[..., 0] for r in results)
    values = [labelled(v, schema, a.ndim) for v, a in zip(values, arrays, strict=True)]
    if isinstance(x, dict) and not isinstance(graph.inputs, dict):
        nested = {spec.name: v for spec, v in zip(tree.flatten(graph.inputs), values, strict=True)}
    else:
        nested = tree.pack_sequence_as(graph.inputs, values)
    return Attribution(nested, prediction, baseline, error)


def has_steps(graph: Graph, y: keras.KerasTensor) -> bool:
    lengths = {x.shape[1] for x in tree.flatten(graph.inputs) if x.ndim > 2}
    return y.shape[1:2] == (None,) or (y.ndim > 2 and y.shape[1] in lengths)


def _line(x: np.ndarray, scale: tuple | None) -> tuple[np.ndarray, np.ndarray]:
    """The baseline of `x`, and the change that leads from it to `x`."""
    if scale is None:
        return x, np.zeros_like(x)
    median, low, high = scale
    start = np.where(np.isnan(x) | np.isnan(median) | (low == high), x, median)
    return start, np.nan_to_num(np.clip(x - start, low, high))


def _readers(graph: Graph, x: keras.KerasTensor) -> list[Traits]:
    """The traits of what first uses the values of `x`."""
    readers = []
    for node in graph.nodes:
        if any(x is used for used in node.inputs):
            traits = traits_of(node)
            readers += _readers(graph, node.outputs) if traits.values == "passes on" else [traits]
    return [traits for traits in readers if traits.values != "ignores"]


def _scale(graph: Graph, x: keras.KerasTensor) -> tuple | None:
    """Each column's median (NaN for time), and the changes from it that the model can still see.

    The paper's line ends at the clipped value. One that ran on to a value 100 deviations out would
    have few of its points where the gradient is not zero.
    """
    readers = _readers(graph, x)
    scales = [traits.scale() for traits in readers if traits.scale]
    if not scales:
        return None
    median = scales[0].median
    low, high = np.min([s.low for s in scales], axis=0), np.max([s.high for s in scales], axis=0)
    # Just inside the limits, so that rounding cannot take the last point's gradient away.
    down, up = 0.9999 * (low - median), 0.9999 * (high - median)
    unlimited = np.isnan(down) | (len(scales) < len(readers))
    changes = np.where(unlimited, -np.inf, down), np.where(unlimited, np.inf, up)
    return tuple(np.array([median, *changes], "float32"))


_PREPARED: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


def _prepared(model: keras.Model) -> tuple[Graph, Callable]:
    """The model's graph and its compiled gradient, kept for as long as the model lives."""
    last = tree.flatten(ends(model)[1])[0]  # Sequential.add() replaces it
    if model not in _PREPARED or _PREPARED[model][0] is not last:
        graph = Graph(model)
        for node in graph.nodes:
            if traits_of(node).values == "buckets":
                raise ValueError(
                    "Integrated gradients need a model that is differentiable in its values. "
                    f"Received: {node.name}, whose buckets have no gradient. "
                    "Explain a model that starts with FeatureGrouping."
                )
            needs_stay_alone(node, "An attribution")
        _PREPARED[model] = last, graph, _gradient(weakref.proxy(model), graph)
    return _PREPARED[model][1:]


def _gradient(model: keras.Model, graph: Graph) -> Callable:
    timed = [has_steps(graph, y) for y in tree.flatten(graph.outputs)]

    def along_line(
        _: None,
        weights: tuple,
        stay: tuple,
        start: tuple,
        change: tuple,
        place: Tensor,
        seed: Tensor,
    ) -> tuple:
        def seeded(shifts: tuple, seed: Tensor) -> Tensor:
            batch = []
            for x, base, delta, shift in zip(stay, start, change, shifts, strict=True):
                along = ops.reshape(place, (-1,) + (1,) * (len(x.shape) - 1))
                batch.append(ops.concatenate([base, x, base + along * delta]) + shift)
            with keras.StatelessScope(list(zip(model.weights, weights, strict=True))):
                outputs = model(tree.pack_sequence_as(graph.inputs, batch), training=False)
            last = [y[:, -1] if t else y for y, t in zip(tree.flatten(outputs), timed, strict=True)]
            flat = [ops.reshape(ops.cast(y, "float32"), (POINTS + 2, -1)) for y in last]
            return ops.sum(ops.concatenate(flat, axis=1) * seed)

        # One shift for all points sums their gradients, and the seed's gradient is the prediction.
        gradients, outputs = ops.grad(seeded, (0, 1))(tuple(map(ops.zeros_like, stay)), seed)
        return gradients, outputs[:2]

    function = backend.compiled(along_line, xla=False)

    def run(*arguments: Any) -> Any:
        tensors = tree.map_structure(ops.convert_to_tensor, arguments)
        return tree.map_structure(ops.convert_to_numpy, function(None, *tensors))

    return run
