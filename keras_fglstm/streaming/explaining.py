"""Integrated gradients for the latest step of a growing stay, by name."""

import math
import threading
from typing import NamedTuple

import keras
import numpy as np
from keras import ops, tree

from keras_fglstm.explain.gradients import Attribution, attribute, has_steps
from keras_fglstm.graph.inputs import filled
from keras_fglstm.schema import Schema
from keras_fglstm.streaming.identity import weights_digest
from keras_fglstm.streaming.plan import Plan

TOLERANCE = 1e-4


class Explanation(NamedTuple):
    """What a patient's risk rests on. Each array is `(outputs,)`.

    Attributes:
        features: How far each feature's values, over the stay so far, moved the risk.
        static: Likewise each static variable.
        risk: The risk that is explained.
        reference: The risk with the same times of measurement, and every known value at its
            training median. The attributions add up to `risk - reference`.
        error: By how much they miss that.
    """

    features: dict[str, np.ndarray]
    static: dict[str, np.ndarray]
    risk: np.ndarray
    reference: np.ndarray
    error: np.ndarray


class Explainer:
    """Explains the risks that a plan of a model gives.

    A backend compiles the gradient for each length of stay, which takes seconds. So a stay is
    padded to a power of two, and a further input picks the step that is explained.
    """

    def __init__(self, model: keras.Model, plan: Plan, schema: Schema) -> None:
        self._model, self._plan, self._schema = model, plan, schema
        self._ranks = [x.ndim for x in tree.flatten(plan.graph.inputs)]
        self._length = tree.flatten(plan.graph.inputs)[self._ranks.index(3)].shape[1]
        self._picking: keras.Model | None = None
        self._lock = threading.Lock()

    def __call__(self, x: np.ndarray, static: np.ndarray, risk: np.ndarray) -> Explanation:
        """`x` is the stay so far, `(steps, features)`, and `risk` what the plan gave for it."""
        with self._lock:
            weights = [np.asarray(ops.convert_to_numpy(w)) for w in self._model.weights]
            if weights_digest(weights) != weights_digest(self._plan.weights):
                raise ValueError(
                    "An explanation needs the weights that the ward copied. Received: a model "
                    "that has been trained since. Make the ward from the model's file."
                )
            found = self._attribute(
                x, static, self._length or max(32, 2 ** (len(x) - 1).bit_length())
            )
            if not np.allclose(found.prediction.ravel(), risk, rtol=1e-5, atol=1e-6):
                found = self._attribute(x, static, len(x))  # this model counts the padding
        totals: dict[int, list[np.ndarray]] = {2: []}
        for rank, values in zip(self._ranks, found.values, strict=False):
            by_step = np.asarray(values).reshape(-1, values.shape[rank - 1], len(risk))
            totals[rank] = [*by_step.sum(axis=0)]
        return Explanation(
            dict(zip(self._schema.features, totals[3], strict=True)),
            dict(zip(self._schema.static_features, totals[2], strict=True)),
            *map(np.ravel, (found.prediction, found.baseline, found.error)),
        )

    def _attribute(self, x: np.ndarray, static: np.ndarray, steps: int) -> Attribution:
        self._picking = self._picking or self._picking_model()
        inputs = [filled(x, steps, np.nan) if rank == 3 else static for rank in self._ranks]
        inputs.append(np.arange(steps)[:, None] == len(x) - 1)
        for points in (50, 400):
            found = attribute(self._picking, [a[None] for a in inputs], points, midpoint=True)
            if (abs(found.error) <= TOLERANCE).all():
                break
        return found

    def _picking_model(self) -> keras.Model:
        nested, pick = self._plan.graph.inputs, keras.Input((None, 1), name="explained_step")
        outputs = []
        for y in tree.flatten(self._model(nested)):
            # An output with no time axis counts as one step, which stands for all of them.
            width = math.prod(y.shape[1 + has_steps(self._plan.graph, y) :])
            if y.shape[2:] != (width,):
                y = keras.layers.Reshape((-1, width), dtype="float32")(y)
            outputs.append(ops.sum(ops.cast(y, "float32") * pick, axis=1))
        return keras.Model([*tree.flatten(nested), pick], outputs)
