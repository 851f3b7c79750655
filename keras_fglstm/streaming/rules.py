"""Which layers can advance one step at a time, and why the others cannot."""

import math
from typing import Any

import keras
import numpy as np
from keras import layers, tree

from keras_fglstm.layers.masked_dense import MaskedDense
from keras_fglstm.preprocessing.grouping import FeatureGrouping
from keras_fglstm.preprocessing.parts import Impute, Indicators, Standardize
from keras_fglstm.preprocessing.percentile import PercentileEmbedding
from keras_fglstm.streaming.graph import Node, is_symbolic

# Types are matched exactly, because a subclass may do anything. An `axis` is checked apart.
# fmt: off
_LAYERS = {
    Indicators, MaskedDense, PercentileEmbedding, Standardize,
    layers.Activation, layers.Add, layers.AlphaDropout, layers.Average, layers.BatchNormalization,
    layers.Concatenate, layers.Dense, layers.Dropout, layers.ELU, layers.Embedding,
    layers.GaussianDropout, layers.GaussianNoise, layers.Identity, layers.LayerNormalization,
    layers.LeakyReLU, layers.Masking, layers.Maximum, layers.Minimum, layers.Multiply,
    layers.Normalization, layers.ReLU, layers.RMSNormalization, layers.Softmax,
    layers.SpatialDropout1D, layers.Subtract, layers.TimeDistributed, layers.UnitNormalization,
}
_OPERATIONS = {  # of keras.ops, whose classes are not public
    "Abs", "Absolute", "Add", "Cast", "Clip", "Concatenate", "Divide", "Exp", "Gelu", "Greater",
    "Isnan", "Less", "Log", "Log1p", "LogicalNot", "Max", "Maximum", "Mean", "Min", "Minimum",
    "Multiply", "NanToNum", "Negative", "Power", "Relu", "Sigmoid", "Silu", "Softmax", "Softplus",
    "Split", "Sqrt", "Square", "Squeeze", "Subtract", "Sum", "Tanh", "TrueDivide", "Where",
}
# fmt: on


def reads_ahead(op: Any) -> str | None:
    """How `op` uses later steps, if it is known to."""
    if (isinstance(op, FeatureGrouping) and op.impute == "interpolate") or (
        isinstance(op, Impute) and op.method == "interpolate"
    ):
        return 'interpolation draws a line to the next measurement. Train with "forward" instead'
    if isinstance(op, layers.Bidirectional) or getattr(op, "go_backwards", False):
        return "it runs backward from the end of the stay. Train a forward layer instead"
    if isinstance(op, layers.Conv1D) and op.kernel_size[0] > 1 and op.padding != "causal":
        return 'its window holds later steps. Train with padding="causal" instead'
    return None


def is_per_step(node: Node) -> bool:
    """Whether each step of the output depends on that step of the input alone."""
    op, rank = node.op, max(x.ndim for x in node.inputs)
    if getattr(op, "per_step", False):
        return True
    constants = [x for x in tree.flatten((node.args, node.kwargs)) if not is_symbolic(x)]
    activation = getattr(op, "activation", keras.activations.linear)
    if any(np.ndim(x) > rank - 2 for x in constants) or not _from_keras(activation):
        return False
    if type(op) is layers.EinsumDense:
        return _keeps_steps(op, rank)
    if type(op) is layers.Reshape:
        width = math.prod(node.inputs[0].shape[2:])
        return len(op.target_shape) > 1 and math.prod(node.outputs.shape[2:]) == width
    if type(op) is layers.PReLU:
        return op.alpha.shape[0] == 1
    if type(op) is layers.Rescaling:
        return max(np.ndim(op.scale), np.ndim(op.offset)) <= 1
    if (index := time_index(node)) is not None:
        return index == slice(None)
    if type(op) in _LAYERS or _operation(op) in _OPERATIONS:
        axes = tree.flatten(getattr(op, "axis", -1))
        return all(axis is not None and axis % rank > 1 for axis in axes)
    return False


def time_index(node: Node) -> int | slice | None:
    """What `x[:, index]` or `x[..., columns]` takes along time. None for any other node."""
    if _operation(node.op) != "GetItem":
        return None
    x, key = (*node.args, *node.kwargs.values())
    key = list(key) if isinstance(key, tuple) else [key]
    if not all(isinstance(part, int | slice) or part is Ellipsis for part in key):
        return None
    at = key.index(Ellipsis) if Ellipsis in key else len(key)
    rest = key[at + 1 :]
    stays, steps, *_ = key[:at] + [slice(None)] * (x.ndim - at - len(rest)) + rest
    return steps if stays == slice(None) else None


def _from_keras(function: Any) -> bool:
    return getattr(function, "__module__", "").startswith("keras.")


def _operation(op: Any) -> str | None:
    return type(op).__name__ if _from_keras(op) and not isinstance(op, keras.Layer) else None


def _keeps_steps(op: layers.EinsumDense, rank: int) -> bool:
    left, kernel, result = op.equation.replace("->", ",").split(",")
    spread = "0123456789"[: rank - len(left.replace("...", ""))]
    left, result = (side.replace("...", spread) for side in (left, result))
    return left[:2] == result[:2] and not set(left[:2]) & set(kernel + (op.bias_axes or ""))
