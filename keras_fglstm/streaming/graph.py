"""A Sequential or Functional model as a flat list of calls."""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree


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

    def arrays(self, given: Any, one_step: bool = False) -> list[np.ndarray]:
        """Check a user's input against the model's, and return one array for each."""
        wanted = tree.flatten(self.inputs)
        free = (None,) if one_step else (None, None)  # a model that needs one length says so itself
        shapes = [(*free, *x.shape[2:]) if x.ndim > 2 else x.shape for x in wanted]
        names = [x.name for x in wanted]
        if isinstance(given, dict):
            keys = sorted(self.inputs) if isinstance(self.inputs, dict) else names
            parts = [given[key] for key in keys if key in given]
        elif isinstance(given, list | tuple) and (wanted[1:] or np.ndim(given) > len(shapes[0])):
            parts = list(given)
        else:
            parts = [given]
        if len(parts) != len(wanted):
            raise ValueError(
                f"The model has the inputs {names}. Received: {len(parts)} of them. "
                "Pass one array for each, in a list as for predict()."
            )
        arrays = []
        for part, x, shape in zip(parts, wanted, shapes, strict=True):
            array = np.asarray(ops.convert_to_numpy(part) if ops.is_tensor(part) else part, x.dtype)
            pairs = zip(shape[1:], array.shape[1:], strict=False)
            if array.ndim != len(shape) or any(a not in (None, b) for a, b in pairs):
                needed = ", ".join(["stays", *(str(n or "steps") for n in shape[1:])])
                raise ValueError(
                    f"The input {x.name!r} needs the shape ({needed}). "
                    f"Received: shape {array.shape}. For one stay, add an axis with [None]."
                )
            if np.isinf(array).any():
                raise ValueError(
                    "Values must be finite, with NaN where nothing was measured. Received: an "
                    f"infinite value at {np.argwhere(np.isinf(array))[0].tolist()} of {x.name!r}"
                )
            arrays.append(array)
        if len({len(array) for array in arrays}) > 1:
            raise ValueError(
                "Every input needs one row for each stay. "
                f"Received: shapes {[array.shape for array in arrays]}"
            )
        return arrays
