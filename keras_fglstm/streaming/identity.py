"""What a saved stream or ward records of its model, so that no other model can go on from it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_fglstm.graph.walk import Graph, Node, is_symbolic
from keras_fglstm.streaming.plan import Plan

# These differ between two copies of one model, or cannot change what it has learned.
IGNORED = ("name", "trainable", "shared_object_id")


def record(plan: Plan) -> dict[str, Any]:
    """The entries of a file's header that describe the model, which must not have trained since."""
    return {
        "weights": weights_digest(plan.weights),
        "layout": plan.layout,
        "settings": settings(plan.graph),
    }


def check(saved: Mapping[str, Any], now: Mapping[str, Any], path: str | PathLike[str]) -> None:
    """Refuse a file whose header has another model's `record`."""
    if saved["weights"] != now["weights"] or saved["layout"] != now["layout"]:
        changed: str | None = "weights or layers"
    else:
        changed = difference(saved.get("settings", now["settings"]), now["settings"])
    if changed:
        raise ValueError(
            "A saved state belongs to the model that made it. Received: a model with other "
            f"{changed} than {str(path)!r} had. Load that model, or start anew and replay each "
            "patient's stay."
        )


def weights_digest(weights: Sequence[np.ndarray]) -> str:
    """The same for any order, which may differ between two copies of one model."""
    digests = (hashlib.sha256(w.astype("<f4").tobytes()).digest() for w in weights)
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()


def settings(graph: Graph) -> list[dict[str, str]]:
    """For each call, a digest of each setting, of its weights and of what it is called on.

    The calls are in the order in which the outputs need them, which no layer's name affects.
    """
    makers = {id(x): node for node in graph.nodes for x in tree.flatten(node.outputs)}
    numbers = {id(x): i for i, x in enumerate(tree.flatten(graph.inputs))}
    waiting, calls = tree.flatten(graph.outputs)[::-1], []
    while waiting:
        if id(waiting[-1]) in numbers:
            waiting.pop()
        elif needed := [x for x in makers[id(waiting[-1])].inputs if id(x) not in numbers]:
            waiting.append(needed[0])
        else:
            node = makers[id(waiting[-1])]
            calls.append(_described(node, numbers))
            for x in tree.flatten(node.outputs):
                numbers[id(x)] = len(numbers)
    return calls


def difference(saved: Sequence[Mapping[str, str]], now: Sequence[Mapping[str, str]]) -> str | None:
    """The first setting that differs. One that a later release has added does not count."""
    if [call["class"] for call in saved] != [call["class"] for call in now]:
        return "layers"
    for old, new in zip(saved, now, strict=True):
        if changed := [name for name in old if new.get(name, old[name]) != old[name]]:
            return f"{changed[0]} in {old['class']}"
    return None


def _described(node: Node, numbers: Mapping[int, int]) -> dict[str, str]:
    try:
        config = node.op.get_config()
    except NotImplementedError:  # a user's layer that cannot be saved still has its weights
        config = {}
    arguments = tree.flatten((node.args, node.kwargs))
    weights = map(keras.ops.convert_to_numpy, getattr(node.op, "weights", ()))
    parts = _plain(keras.saving.serialize_keras_object(config)) | {
        "inputs": [numbers[id(x)] if is_symbolic(x) else _constant(x) for x in arguments],
        "weights": weights_digest([*map(np.asarray, weights)]),
    }
    texts = {name: json.dumps(value, sort_keys=True).encode() for name, value in parts.items()}
    digests = {name: hashlib.sha256(text).hexdigest()[:16] for name, text in texts.items()}
    return digests | {"class": type(node.op).__name__}


def _constant(value: Any) -> Any:
    if keras.ops.is_tensor(value) or isinstance(value, np.ndarray):
        return keras.ops.convert_to_numpy(value).tolist()
    return repr(value)


def _plain(value: Any) -> Any:
    """A serialized config without what saving and loading change, such as tuples to lists."""
    if isinstance(value, list):
        return [*map(_plain, value)]
    if not isinstance(value, dict):
        return value
    if value.get("class_name") == "__tuple__":
        return _plain(list(value["config"]["value"]))
    if value.get("class_name") == "DTypePolicy":
        return value["config"]["name"]
    return {
        name: _plain(item)
        for name, item in value.items()
        if name not in (*IGNORED, "module", "build_config") and not name.endswith("initializer")
    }
