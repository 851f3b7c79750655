"""Turn a model on whole stays into a function of one step and a state."""

import functools
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_fglstm import _backend as backend
from keras_fglstm._backend import Tensor
from keras_fglstm.preprocessing.base import NAN, RawLayer, active
from keras_fglstm.streaming import rules
from keras_fglstm.streaming.carriers import carrier
from keras_fglstm.streaming.graph import Graph, Node, substitute


class StandIn(keras.layers.Layer):
    """Runs a function in a layer's place, so that Keras hands on masks and casts as it would."""

    def __init__(self, function: Callable, like: keras.layers.Layer) -> None:
        super().__init__(dtype=like.dtype_policy, autocast=like.autocast)
        self.function, self.masking = function, like.supports_masking and like.compute_mask
        self.supports_masking = self.built = True

    def call(self, inputs: Any, mask: Tensor | None = None) -> Any:
        return self.function(inputs, mask)

    def compute_mask(self, inputs: Any, mask: Tensor | None = None) -> Any:
        return self.masking(inputs, mask) if self.masking else None


class Plan:
    """One step of a model, with a copy of its weights. A stay's state is one row of numbers.

    The row holds the number of steps taken, then the latest time in each time column, then the
    static inputs that shaped the rest, then each layer's state. All zeros is a new stay.

    Attributes:
        clocks: Where the times are in a row. -inf marks a measurement that came with no time.
        statics: Where the static inputs are in a row.
        layout: The shape of each part of a row.
        weights: The copied weights.
    """

    def __init__(self, model: keras.Model) -> None:
        self.graph = Graph(model)
        self._inputs = tree.flatten(self.graph.inputs)
        self._series = {id(x) for x in self._inputs if x.ndim > 2}  # tensors with a time axis
        if not self._series:
            raise ValueError(
                "Stream needs a model with an input of shape (stays, steps, features). "
                f"Received: input shapes {[x.shape for x in self._inputs]}"
            )
        self._carriers: dict[int, Any] = {}
        self._held: set[int] = set()  # the static inputs that reach a step
        self._sort()

        self.weights = [np.array(ops.convert_to_numpy(w)) for w in model.weights]
        values = self.weights if backend.COMPILES else map(ops.convert_to_tensor, self.weights)
        self._snapshot = list(zip(model.weights, values, strict=True))
        specs = [
            keras.KerasTensor((1, 1, *x.shape[2:]) if x.ndim > 2 else (1, *x.shape[1:]), x.dtype)
            for x in self._inputs
        ]
        probe = StandIn(lambda x, _: self._walk(x, None)[1], keras.Layer(autocast=False))
        clocks, statics, rest = probe.compute_output_spec(specs)
        self.layout = [[1]] + [list(x.shape[1:]) for x in (*clocks, *statics, *rest)]
        self.size = sum(map(math.prod, self.layout))
        self.clocks = slice(1, 1 + len(clocks))
        self.statics = slice(
            self.clocks.stop, self.clocks.stop + sum(math.prod(x.shape) for x in statics)
        )
        self._run = backend.compiled(lambda _, *tensors: self._step(*tensors))

    def _sort(self) -> None:
        """Find each node's part, and refuse a node that has none."""
        sources = {id(x): {i} for i, x in enumerate(self._inputs)}
        for index, node in enumerate(self.graph.nodes):
            outputs = tree.flatten(node.outputs)
            reached = set().union(*(sources[id(x)] for x in node.inputs))
            sources.update({id(x): reached for x in outputs})
            timed = [x for x in node.inputs if id(x) in self._series]
            if not timed:
                continue
            others = [x for x in node.inputs if id(x) not in self._series]
            beside = set().union(*(sources[id(x)] for x in others))
            reason = rules.reads_ahead(node.op)
            if any(self._inputs[i].ndim > 2 for i in beside):
                reason = "it gives every step a summary of the whole stay"
            if reason:
                raise ValueError(f"Stream cannot run {node.name}, which reads ahead: {reason}.")
            if getattr(node.op, "stateful", False) or node.kwargs.get("training"):
                raise ValueError(
                    "Stream needs a prediction that depends on the stay alone. "
                    f"Received: {node.name} with stateful=True or training=True."
                )
            self._held |= beside
            if found := carrier(node.op):
                self._carriers[index] = found
                outputs = [x for x in outputs if _has_steps(node, x)]
            elif rules.time_index(node) == -1:
                outputs = []
            elif not (
                rules.is_per_step(node)
                and all(x.ndim == timed[0].ndim for x in node.inputs)
                and all(x.shape[1] == 1 for x in others)
            ):
                raise ValueError(
                    f"Stream cannot run {node.name}, which may mix steps. If it treats each step "
                    "alone, set its attribute per_step = True. If it reads only the past, give it "
                    "the methods stream_start and stream_step that help(Stream) describes."
                )
            self._series.update(map(id, outputs))

    def __call__(self, arrays: list[np.ndarray], state: np.ndarray) -> tuple[list, np.ndarray]:
        """The flat outputs and the new `(stays, size)` state, after one step of each input."""
        tensors = tuple(arrays), state
        if not backend.COMPILES:
            tensors = tree.map_structure(ops.convert_to_tensor, tensors)
        *outputs, state = map(ops.convert_to_numpy, self._run(None, *tensors))
        return outputs, state

    def _step(self, rows: tuple, state: Tensor) -> list[Tensor]:
        inputs = [
            ops.expand_dims(x, 1) if spec.ndim > 2 else x
            for x, spec in zip(rows, self._inputs, strict=True)
        ]
        stays, edges = state.shape[0], np.cumsum([0, *map(math.prod, self.layout)]).tolist()
        parts = [
            ops.reshape(state[:, start:stop], (stays, *shape))
            for start, stop, shape in zip(edges, edges[1:], self.layout, strict=False)
        ]
        # As constants, the weights are rearranged once when compiling and not at every step.
        with keras.StatelessScope(self._snapshot):
            outputs, new = self._walk(inputs, parts)
        flat = [parts[0] + 1, *tree.flatten(new)]
        flat = [ops.reshape(ops.cast(x, "float32"), (stays, math.prod(x.shape[1:]))) for x in flat]
        return [*outputs, ops.concatenate(flat, axis=1)]

    def _walk(self, inputs: list[Tensor], parts: list[Tensor] | None) -> tuple[list, tuple]:
        """Run the graph on one step. Without `parts`, every stay is new."""
        known = dict(zip(map(id, self._inputs), inputs, strict=True))
        step = ops.zeros((inputs[0].shape[0], 1), "float32") if parts is None else parts[0]
        timed = [node.op for node in self.graph.nodes if _has_clock(node.op)]
        old_clocks = None if parts is None else iter(parts[1:])
        old_states = None if parts is None else iter(parts[1 + len(timed) + len(self._held) :])
        clocks: list[Tensor] = []
        states: list[Tensor] = []

        def resume(start: Tensor, old: Iterator | None) -> Tensor:
            new = ops.reshape(step == 0, (-1,) + (1,) * (len(start.shape) - 1))
            return start if old is None else ops.where(new, start, ops.cast(next(old), start.dtype))

        def advance(found: Any, options: dict, blind: bool, x: Tensor, mask: Tensor | None) -> Any:
            mask = None if blind else mask
            state = tuple(resume(s, old_states) for s in found.stream_start(x, **options))
            outputs, state = found.stream_step(x, state, mask, ops.expand_dims(step, -1))
            states.extend(state)
            return outputs

        for index, node in enumerate(self.graph.nodes):
            args, kwargs = substitute((node.args, node.kwargs), known)
            if _has_clock(node.op):
                values, time = node.op.read(known[id(node.inputs[0])])
                kept = ops.where(active(values)[:, 0], -math.inf, resume(step * NAN, old_clocks))
                clocks.append(ops.where(ops.isnan(time[:, 0]), kept, time[:, 0]))
            if index in self._carriers:
                mask = kwargs.pop("mask", None)
                kwargs.pop("training", None)
                x, *more = args or [kwargs.pop(next(iter(kwargs)))]
                options = kwargs | dict(zip(["initial_state"], more, strict=False))
                blind = mask is None and _loses_mask(node)
                function = functools.partial(advance, self._carriers[index], options, blind)
                outputs = StandIn(function, node.op)(x, mask=mask)
            else:
                outputs = node.op(*args, **kwargs)
            pairs = zip(tree.flatten(node.outputs), tree.flatten(outputs), strict=True)
            known.update({id(symbol): value for symbol, value in pairs})

        outputs = [
            known[id(x)][:, 0] if id(x) in self._series else known[id(x)]
            for x in tree.flatten(self.graph.outputs)
        ]
        return outputs, (clocks, [inputs[i] for i in sorted(self._held)], states)


def _has_clock(op: Any) -> bool:
    return isinstance(op, RawLayer) and op.time_column is not None


def _loses_mask(node: Node) -> bool:
    """Beside an initial state, Keras hands a mask only to a layer that asks for it by this name."""
    if not isinstance(node.op, keras.layers.RNN) or not node.inputs[1:]:
        return False
    return "sequences_mask" not in inspect.signature(node.op.call).parameters


def _has_steps(node: Node, output: keras.KerasTensor) -> bool:
    """Whether an output of a layer that carries state has a time axis, or sums up the stay."""
    return output.ndim > 2 and output.shape[1] == node.inputs[0].shape[1]
