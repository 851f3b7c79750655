"""A Sequential or Functional model as a flat list of calls."""

from typing import Any, NamedTuple

import keras
from keras import tree


class Node(NamedTuple):
    """One call of a layer or an operation, on symbolic tensors."""

    op: Any
    args: tuple
    kwargs: dict
    outputs: Any

    @property
    def inputs(self) -> list[keras.KerasTensor]:
        return [x for x in tree.flatten((self.args, self.kwargs)) if is_symbolic(x)]

    @property
    def name(self) -> str:
        return f"{type(self.op).__name__} {self.op.name!r}"


def is_symbolic(value: Any) -> bool:
    return isinstance(value, keras.KerasTensor)


def substitute(structure: Any, known: dict[int, Any]) -> Any:
    """Replace each symbolic tensor by what `known` holds under its id."""
    return tree.map_structure(lambda x: known[id(x)] if is_symbolic(x) else x, structure)


def all_layers(outer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """Every layer inside a model or a layer, at any depth. Keras lists only a model's own."""
    found: dict[int, keras.layers.Layer] = {}

    def visit(value: Any) -> None:
        if isinstance(value, keras.layers.Layer):
            if id(value) not in found:
                found[id(value)] = value
                visit(vars(value))
        elif isinstance(value, dict | list | tuple | set):
            for item in value.values() if isinstance(value, dict) else value:
                visit(item)

    visit(outer)
    return [*found.values()][1:]


def has_graph(layer: Any) -> bool:
    return isinstance(layer, keras.Model) and bool(getattr(layer, "inputs", None))


def ends(model: keras.Model) -> tuple[Any, Any]:
    """The model's symbolic inputs and outputs, nested as it takes and gives them."""
    if not has_graph(model):
        raise ValueError(
            "This needs a built Sequential or Functional model, whose layers can be followed. "
            f"Received: model={model!r}. Start the model with keras.Input((None, features))."
        )
    sides = (model.inputs, model.outputs)
    if not isinstance(model, keras.Sequential):
        sides = (model.input, model.output)
    inputs, outputs = (s[0] if isinstance(s, list | tuple) and len(s) == 1 else s for s in sides)
    return inputs, outputs


class Graph:
    """The calls that a model makes, in order, with nested models written out.

    Attributes:
        inputs: The symbolic inputs, nested as the model takes them.
        outputs: Likewise its outputs.
        nodes: The calls between them.
    """

    def __init__(self, model: keras.Model) -> None:
        self.nodes: list[Node] = []
        self.inputs = tree.map_structure(
            lambda x: keras.Input(batch_shape=x.shape, dtype=x.dtype, name=x.name), ends(model)[0]
        )
        self.outputs = self._record(model, self.inputs)

    def _record(self, op: Any, *args: Any, **kwargs: Any) -> Any:
        if has_graph(op) and kwargs.get("mask") is None and not kwargs.get("training"):
            return self._follow(op, tree.flatten(args or kwargs["inputs"]))
        self.nodes.append(Node(op, args, kwargs, op(*args, **kwargs)))
        return self.nodes[-1].outputs

    def _follow(self, model: keras.Model, inputs: list) -> Any:
        # Cloning is the public way to follow a graph. A clone replaces inputs that are not Inputs,
        # so it gets its own, and `known` says which of our tensors each of its tensors stands for.
        bare = keras.Model(model.inputs, model.outputs)  # with no loss that would need cloning
        stand_ins = [keras.Input(batch_shape=x.shape, dtype=x.dtype) for x in model.inputs]
        known = dict(zip(map(id, stand_ins), inputs, strict=True))
        alive = []  # so that no id is used twice

        def call(op: Any, *args: Any, **kwargs: Any) -> Any:
            alive.append(op(*args, **kwargs))
            args, kwargs = substitute((args, kwargs), known)
            ours = tree.flatten(self._record(op, *args, **kwargs))
            known.update(zip(map(id, tree.flatten(alive[-1])), ours, strict=True))
            return alive[-1]

        clone = keras.models.clone_model(bare, stand_ins, lambda same: same, call)
        return tree.pack_sequence_as(ends(model)[1], substitute(clone.outputs, known))
