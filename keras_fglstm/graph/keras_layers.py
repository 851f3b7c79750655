"""The `Traits` of Keras's own layers and operations.

Types are matched exactly, because a subclass may do anything.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import keras
import numpy as np
from keras import layers, ops, tree

from keras_fglstm.graph import steppers
from keras_fglstm.graph.walk import Node, is_symbolic
from keras_fglstm.layers.cell import Cell
from keras_fglstm.layers.stepping import BACKWARD, recurrent_traits
from keras_fglstm.traits import Traits, is_from_keras


def traits_of(node: Node) -> Traits:
    """The traits of a call. For one that is not in the table, only what its attributes show."""
    op = node.op
    if rule := _TABLE.get(type(op)) or _operations().get(type(op)):
        return rule(node)
    return Traits(
        reads_ahead=BACKWARD if getattr(op, "go_backwards", False) else None,
        stateful=getattr(op, "stateful", False),
        fixed_length=getattr(op, "unroll", False),
    )


def _per_step(node: Node, provided: bool = True) -> Traits:
    """Per step, unless an axis, a constant or an activation of the user's may reach across time."""
    rank = max(x.ndim for x in node.inputs)
    constants = [x for x in tree.flatten((node.args, node.kwargs)) if not is_symbolic(x)]
    axes = tree.flatten(getattr(node.op, "axis", -1))
    return Traits(
        per_step=provided
        and all(np.ndim(x) <= rank - 2 for x in constants)
        and all(axis is not None and axis % rank > 1 for axis in axes)
        and is_from_keras(getattr(node.op, "activation", keras.activations.linear))
    )


def _noise(node: Node) -> Traits:
    return replace(_per_step(node), values="passes on")


def _reshape(node: Node) -> Traits:
    before, after = (x.shape[2:] for x in (node.inputs[0], node.outputs))
    known = after and None not in (*before, *after)
    return _per_step(node, bool(known) and math.prod(before) == math.prod(after))


def _recurrent(node: Node) -> Traits:
    cell, traits = node.op.cell, recurrent_traits(node.op)
    stock = type(cell) in (layers.LSTMCell, layers.GRUCell, layers.SimpleRNNCell)
    return traits if stock or type(cell).call is Cell.call else replace(traits, stepper=None)


def _bidirectional(node: Node) -> Traits:
    return replace(recurrent_traits(node.op.backward_layer), stepper=None, reads_ahead=BACKWARD)


def _convolution(node: Node) -> Traits:
    layer = node.op
    if layer.kernel_size[0] > 1 and layer.padding != "causal":
        return Traits(
            reads_ahead='its window holds later steps. Train with padding="causal" instead'
        )
    return _stepped(steppers.Convolution, node) if layer.strides == (1,) else Traits()


def _stepped(stepper: Callable, node: Node) -> Traits:
    return Traits(stepper=stepper(node.op) if node.op.data_format == "channels_last" else None)


# fmt: off
_PER_STEP = (
    layers.Activation, layers.Add, layers.AlphaDropout, layers.Average, layers.BatchNormalization,
    layers.Concatenate, layers.Dense, layers.ELU, layers.Embedding, layers.GaussianDropout,
    layers.LayerNormalization, layers.LeakyReLU, layers.Masking, layers.Maximum, layers.Minimum,
    layers.Multiply, layers.Normalization, layers.ReLU, layers.RMSNormalization, layers.Softmax,
    layers.SpatialDropout1D, layers.Subtract, layers.TimeDistributed, layers.UnitNormalization,
)
_OF_ONE_TENSOR = (
    abs, ops.abs, ops.absolute, ops.exp, ops.gelu, ops.isnan, ops.log, ops.log1p, ops.logical_not,
    ops.max, ops.mean, ops.min, ops.nan_to_num, ops.negative, ops.relu, ops.sigmoid, ops.silu,
    ops.softmax, ops.softplus, ops.sqrt, ops.square, ops.squeeze, ops.sum, ops.tanh,
    lambda x: ops.cast(x, "int32"), lambda x: ops.clip(x, 0, 1), lambda x: ops.concatenate([x, x]),
    lambda x: ops.split(x, 1), lambda x: ops.where(x, x, x),
)
_OF_TWO_TENSORS = (
    ops.add, ops.divide, ops.greater, ops.less, ops.maximum, ops.minimum, ops.multiply, ops.power,
    ops.subtract, ops.true_divide,
)
# fmt: on
_TABLE: dict[type, Callable[[Node], Traits]] = {
    **dict.fromkeys(_PER_STEP, _per_step),
    **dict.fromkeys((layers.Dropout, layers.GaussianNoise, layers.Identity), _noise),
    **dict.fromkeys((layers.LSTM, layers.GRU, layers.SimpleRNN, layers.RNN), _recurrent),
    layers.Bidirectional: _bidirectional,
    layers.Conv1D: _convolution,
    layers.GlobalAveragePooling1D: functools.partial(_stepped, steppers.Mean),
    layers.GlobalMaxPooling1D: functools.partial(_stepped, steppers.Maximum),
    layers.EinsumDense: lambda node: _per_step(node, _keeps_steps(node.op, node.inputs[0].ndim)),
    layers.PReLU: lambda node: _per_step(node, node.op.alpha.shape[0] == 1),
    layers.Rescaling: lambda node: _per_step(
        node, max(np.ndim(node.op.scale), np.ndim(node.op.offset)) <= 1
    ),
    layers.Reshape: _reshape,
}


@functools.cache
def _operations() -> dict[type, Callable[[Node], Traits]]:
    """The table's rows for `keras.ops`."""
    functions: list[Callable] = [*_OF_ONE_TENSOR]
    functions += [lambda x, function=function: function(x, x) for function in _OF_TWO_TENSORS]
    table: dict[type, Callable] = dict.fromkeys(map(_operation, functions), _per_step)
    taking = _operation(lambda x: ops.take(x, [0], axis=-1))
    table[taking] = lambda node: _per_step(node, not any(map(is_symbolic, _indices(node))))
    return table | {_slicing(): lambda node: Traits(per_step=time_index(node) == slice(None))}


def _indices(node: Node) -> list:
    return tree.flatten((node.args, node.kwargs))[1:]


def _operation(function: Callable) -> type:
    """The class behind a function of `keras.ops`, which Keras does not make public."""
    x = keras.Input((2,))
    return type(keras.Function(x, function(x)).operations[-1])


@functools.cache
def _slicing() -> type:
    return _operation(lambda x: x[:, 0])


def time_index(node: Node) -> int | slice | None:
    """What `x[:, index]` or `x[..., columns]` takes along time. None for any other node."""
    if type(node.op) is not _slicing():
        return None
    x, key = (*node.args, *node.kwargs.values())
    key = list(key) if isinstance(key, tuple | list) else [key]  # a file holds a tuple as a list
    if not all(isinstance(part, int | slice) or part is Ellipsis for part in key):
        return None
    at = key.index(Ellipsis) if Ellipsis in key else len(key)
    rest = key[at + 1 :]
    stays, steps, *_ = key[:at] + [slice(None)] * (x.ndim - at - len(rest)) + rest
    return steps if stays == slice(None) else None


def _keeps_steps(op: layers.EinsumDense, rank: int) -> bool:
    left, kernel, result = op.equation.replace("->", ",").split(",")
    spread = "0123456789"[: rank - len(left.replace("...", ""))]
    left, result = (side.replace("...", spread) for side in (left, result))
    return left[:2] == result[:2] and not set(left[:2]) & set(kernel + (op.bias_axes or ""))
