"""An FG-LSTM with a linear head, whose logit is exactly a sum of one term for each feature."""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops, tree

from keras_fglstm import _checks
from keras_fglstm.explain.labelled import labelled, names_in
from keras_fglstm.graph.inputs import Inputs
from keras_fglstm.graph.walk import Graph, Node
from keras_fglstm.layers.fglstm import FGLSTM
from keras_fglstm.models.building import compiled, joined, static_inputs
from keras_fglstm.preprocessing.grouping import FeatureGrouping
from keras_fglstm.preprocessing.static import StaticFeatures
from keras_fglstm.schema import Schema

BATCH = 256


class Contributions(NamedTuple):
    """The terms of an additive model's logit. A model with several outputs adds a last axis.

    A term has no natural zero: compare it between steps, or with other stays'.

    Attributes:
        series: `(stays, steps, groups)`: each feature's term after each step.
        static: `(stays, variables)`: each static variable's term. No columns if there are none.
        bias: The same for every stay.
    """

    series: np.ndarray
    static: np.ndarray
    bias: np.ndarray

    @property
    def features(self) -> list[str] | None:
        """The names of the groups, if the model has a schema and each group is one feature."""
        return names_in(self.series, rank=3)

    @property
    def static_features(self) -> list[str] | None:
        """The names of the static variables, if the model has a schema."""
        return names_in(self.static, rank=2)

    @property
    def logit(self) -> np.ndarray:
        """Their sum, `(stays, steps)`: the model's logit on the history up to each step."""
        return self.series.sum(axis=2) + self.static.sum(axis=1)[:, None] + self.bias


def additive_model(
    x_train: Any,
    static: Any = None,
    outputs: int = 1,
    units_per_group: int = 8,
    dropout: float = 0.3,
    time_column: int | None = None,
) -> keras.Model:
    """Build a model that `contributions` can split exactly, adapted and compiled.

    It is `FeatureGrouping(deltas=True)`, an `FGLSTM` with one group a feature, and one linear
    layer over its output and the static variables. It reads only the past.

    Args:
        x_train: The training `Cohort`, whose schema the model keeps, or anything else that `adapt`
            takes.
        static: The static variables to use: True for the cohort's own, or `(stays, variables)`.
            The model then takes `[x, static]`.
        outputs: The number of labels. Each has its own sigmoid.
        units_per_group: The hidden units of each feature.
        dropout: The share of the FG-LSTM's outputs that a training step drops.
        time_column: As in `FeatureGrouping`.

    Returns:
        A model from raw input to risks, `(stays, outputs)`, that reports the metric `auroc`.
    """
    grouping = FeatureGrouping(deltas=True, time_column=time_column)
    grouping.adapt(x_train)
    inputs = [keras.Input((None, grouping.width), name="series")]
    x = FGLSTM(units_per_group, grouping.features)(grouping(inputs[0]))
    x = layers.Dropout(_checks.rate("dropout", dropout))(x)
    x = joined([x, *static_inputs(static, x_train, inputs)])
    outputs = _checks.positive_integer("outputs", outputs)
    risk = layers.Dense(outputs, activation="sigmoid", dtype="float32", name="risk")(x)
    return compiled("additive", inputs, risk, keras.optimizers.AdamW(5e-3, global_clipnorm=1.0))


def contributions(model: keras.Model, x: Any) -> Contributions:
    """Split the logit after every step into one term for each feature. Nothing is approximated.

    Args:
        model: One from `additive_model`, or your own of that form: `FeatureGrouping`, one or more
            `FGLSTM` layers with the same number of groups, and one `Dense`, which may also read
            `StaticFeatures` through `Concatenate`. `Dropout` may stand anywhere.
        x: A cohort, which is matched by name, or raw input: `(stays, steps, features)` or
            `[x, static]`.

    Returns:
        The terms of the `Dense` layer's output before its activation.

    Raises:
        ValueError: If the model lets features interact, or reads ahead.
    """
    graph, schema = Graph(model), Schema.of(model)
    arrays = dict(zip(map(id, tree.flatten(graph.inputs)), Inputs(graph, schema)(x), strict=True))
    makers = {id(node.outputs): node for node in graph.nodes}

    def maker(tensor: Any, *kinds: type) -> Node:
        node = makers.get(id(tensor))
        if node and type(node.op) is layers.Dropout:
            return maker(node.inputs[0], *kinds)
        joins = node and type(node.op) is layers.Concatenate and node.op.axis in (-1, 1)
        if not node or type(node.op) not in kinds or (node.inputs[1:] and not joins):
            raise ValueError(
                "Exact contributions need FeatureGrouping, FGLSTM and one Dense layer, with only "
                f"StaticFeatures beside them. Received: {node.name if node else tensor} in place "
                f"of {' or '.join(kind.__name__ for kind in kinds)}. "
                "Use additive_model, or explain this model with integrated_gradients."
            )
        return node

    def raw(node: Node) -> np.ndarray:
        if id(node.inputs[0]) not in arrays:
            return raw(maker(node.inputs[0], layers.InputLayer))
        return arrays[id(node.inputs[0])]

    head = maker(graph.outputs, layers.Dense)
    below = maker(head.inputs[0], FGLSTM, layers.Concatenate)
    parts = [below]
    if type(below.op) is layers.Concatenate:
        parts = [maker(tensor, FGLSTM, StaticFeatures) for tensor in below.inputs]
    edges = np.cumsum([part.outputs.shape[-1] for part in parts])[:-1]
    kernels = np.split(ops.convert_to_numpy(head.op.kernel), edges)
    stays, outputs = len(next(iter(arrays.values()))), head.op.units
    series, static = [], [np.zeros((stays, 0, outputs), "float32")]
    for part, kernel in zip(parts, kernels, strict=True):
        if type(part.op) is StaticFeatures:
            static.append(_terms(part.op(raw(part)), kernel, part.op.width))
            continue
        chain = [part]
        while type(chain[0].op) is FGLSTM:
            chain.insert(0, maker(chain[0].inputs[0], FGLSTM, FeatureGrouping))
        one_a_feature = chain[1].op.groups == chain[0].op.features
        series.append(_follow([node.op for node in chain], raw(chain[0]), kernel))
    bias = ops.convert_to_numpy(head.op.bias) if head.op.use_bias else np.zeros(outputs, "float32")
    found = np.concatenate(series, axis=2), np.concatenate(static, axis=1), bias
    by_group, by_variable, bias = (terms if outputs > 1 else terms[..., 0] for terms in found)
    # A group has a feature's name only if it is that feature alone.
    named = schema if len(series) == 1 and one_a_feature else None
    return Contributions(labelled(by_group, named, 3), labelled(by_variable, schema, 2), bias)


def _follow(chain: list, x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """The terms `(stays, steps, groups, outputs)` of a `FeatureGrouping` and its FG-LSTMs."""
    _, first, *rest = chain
    groups = first.cell.number_of_groups
    if any(layer.traits.reads_ahead or layer.traits.stateful for layer in chain):
        raise ValueError(
            "A term for each step needs a model that reads only the stay's past. Received: one "
            'with impute="interpolate", go_backwards or stateful. Use integrated_gradients.'
        )
    for layer in rest:
        if layer.cell.groups not in (groups, list(range(groups))):
            raise ValueError(
                f"A stacked FGLSTM must keep the {groups} groups below it apart. "
                f"Received: groups={layer.cell.groups} in {layer.name!r}"
            )
    cheap = {"kernel_initializer": "zeros", "recurrent_initializer": "zeros"}
    last = FGLSTM.from_config(chain[-1].get_config() | cheap | {"return_sequences": True})
    last.build((None, None, chain[-1].input_spec.axes[-1]))
    last.set_weights(chain[-1].get_weights())
    terms = np.zeros((*x.shape[:2], groups, kernel.shape[1]), "float32")
    for start in range(0, len(x), BATCH):
        h = x[start : start + BATCH]
        for layer in (*chain[:-1], last):
            h = layer(h)
        terms[start : start + BATCH] = _terms(h, kernel, groups)
    return terms


def _terms(h: Any, kernel: np.ndarray, groups: int) -> np.ndarray:
    """`h @ kernel`, kept apart by group. Column j of `h` belongs to group `j % groups`."""
    h = ops.convert_to_numpy(ops.cast(h, "float32"))
    blocks = kernel.reshape(-1, groups, kernel.shape[1])
    return np.einsum("...kg,kgo->...go", h.reshape(*h.shape[:-1], *blocks.shape[:2]), blocks)
