"""Turn a model on whole stays into a function of one step and a state.

The model's calls are replayed on a single step. A layer that treats each step alone is called as it
is. One that carries state is replaced by its `Stepper`, whose state is read from and written to one
row of numbers for each stay. Any other layer on a time axis is refused.
"""

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_fglstm.graph.asking import needs_stay_alone, traits_of
from keras_fglstm.graph.inputs import filled
from keras_fglstm.graph.keras_layers import time_index
from keras_fglstm.graph.walk import Graph, Node, substitute
from keras_fglstm.loop.backend import Tensor, backend
from keras_fglstm.traits import Stepper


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
        sizes: The sizes of batches, rising. Each is compiled once, so a changing census shares few.
        clocks: Where the times are in a row. -inf marks a measurement that came with no time.
        statics: Where the static inputs are in a row.
        layout: The shape of each part of a row.
        weights: The copied weights.
        width: How many numbers all outputs hold for one stay at one step.
    """

    def __init__(self, model: keras.Model, sizes: Sequence[int]) -> None:
        self.graph, self.sizes = Graph(model), sizes
        self._inputs = tree.flatten(self.graph.inputs)
        self._series = {id(x) for x in self._inputs if x.ndim > 2}  # tensors with a time axis
        if not self._series:
            raise ValueError(
                "Stream needs a model with an input of shape (stays, steps, features). "
                f"Received: input shapes {[x.shape for x in self._inputs]}"
            )
        self._traits = [traits_of(node) for node in self.graph.nodes]
        self._steppers: dict[int, Stepper] = {}  # by the node's position
        self._statics_in_steps: set[int] = set()  # the positions of the inputs that reach a step
        self._sort()

        self.weights = [np.array(ops.convert_to_numpy(w)) for w in model.weights]
        values = self.weights if backend.compiles else map(ops.convert_to_tensor, self.weights)
        self._snapshot = list(zip(model.weights, values, strict=True))
        specs = [
            keras.KerasTensor((1, 1, *x.shape[2:]) if x.ndim > 2 else (1, *x.shape[1:]), x.dtype)
            for x in self._inputs
        ]
        probe = StandIn(lambda x, _: self._walk(x, None), keras.Layer(autocast=False))
        outputs, (clocks, statics, rest) = probe.compute_output_spec(specs)
        self.width = sum(math.prod(y.shape[1:]) for y in outputs)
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
            other_sources = set().union(*(sources[id(x)] for x in others))
            traits = self._traits[index]
            reason = traits.reads_ahead
            if any(self._inputs[i].ndim > 2 for i in other_sources):
                reason = "it gives every step a summary of the whole stay"
            if reason:
                raise ValueError(f"Stream cannot run {node.name}, which reads ahead: {reason}.")
            needs_stay_alone(node, "Stream")
            self._statics_in_steps |= other_sources
            if traits.stepper:
                self._steppers[index] = traits.stepper
                outputs = [x for x in outputs if _has_steps(node, x)]
            elif time_index(node) == -1:
                outputs = []
            elif not (
                traits.per_step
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
        """The flat outputs and the new, read-only `(stays, size)` state, after one step."""
        results = []
        for start in range(0, max(len(state), 1), self.sizes[-1]):
            count = min(len(state) - start, self.sizes[-1])
            size = next(size for size in self.sizes if size >= count)
            batch = [filled(array[start : start + count], size, 0) for array in (*arrays, state)]
            results.append([array[:count] for array in self._batch(batch[:-1], batch[-1])])
        *outputs, states = zip(*results, strict=True)
        return [*map(np.concatenate, outputs)], np.concatenate(states) if states[1:] else states[0]

    def _batch(self, arrays: list[np.ndarray], state: np.ndarray) -> list[np.ndarray]:
        tensors = tuple(arrays), state
        if not backend.compiles:
            tensors = tree.map_structure(ops.convert_to_tensor, tensors)
        *outputs, new = self._run(None, *tensors)
        # Keras would copy the state twice, which for a large batch takes as long as the step.
        as_array = np.asarray if backend.compiles else ops.convert_to_numpy
        return [*map(ops.convert_to_numpy, outputs), as_array(new)]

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
        first_state = 1 + sum(bool(t.clock) for t in self._traits) + len(self._statics_in_steps)
        old_clocks = None if parts is None else iter(parts[1:])
        old_states = None if parts is None else iter(parts[first_state:])
        clocks: list[Tensor] = []
        states: list[Tensor] = []

        def resume(start: Tensor, old: Iterator | None) -> Tensor:
            """The next part of the old state, or `start` for a stay that is new."""
            is_new = ops.reshape(step == 0, (-1,) + (1,) * (len(start.shape) - 1))
            if old is None:
                return start
            return ops.where(is_new, start, ops.cast(next(old), start.dtype))

        def advance(
            stepper: Stepper, options: dict, ignores_mask: bool, x: Tensor, mask: Tensor | None
        ) -> Any:
            state = tuple(resume(s, old_states) for s in stepper.stream_start(x, **options))
            mask = None if ignores_mask else mask
            outputs, state = stepper.stream_step(x, state, mask, ops.expand_dims(step, -1))
            states.extend(state)
            return outputs

        for index, node in enumerate(self.graph.nodes):
            args, kwargs = substitute((node.args, node.kwargs), known)
            if clock := self._traits[index].clock:
                time, measured = clock(known[id(node.inputs[0])])
                if_untimed = ops.where(measured, -math.inf, resume(step * math.nan, old_clocks))
                clocks.append(ops.where(ops.isnan(time), if_untimed, time))
            if stepper := self._steppers.get(index):
                mask = kwargs.pop("mask", None)
                kwargs.pop("training", None)
                x, *more = args or [kwargs.pop(next(iter(kwargs)))]
                options = kwargs | dict(zip(["initial_state"], more, strict=False))
                ignores_mask = mask is None and _loses_mask(node)
                function = functools.partial(advance, stepper, options, ignores_mask)
                outputs = StandIn(function, node.op)(x, mask=mask)
            else:
                outputs = node.op(*args, **kwargs)
            pairs = zip(tree.flatten(node.outputs), tree.flatten(outputs), strict=True)
            known.update({id(symbol): value for symbol, value in pairs})

        outputs = [
            known[id(x)][:, 0] if id(x) in self._series else known[id(x)]
            for x in tree.flatten(self.graph.outputs)
        ]
        return outputs, (clocks, [inputs[i] for i in sorted(self._statics_in_steps)], states)


def _loses_mask(node: Node) -> bool:
    """Beside an initial state, Keras hands a mask only to a layer that asks for it by this name."""
    if not isinstance(node.op, keras.layers.RNN) or not node.inputs[1:]:
        return False
    return "sequences_mask" not in inspect.signature(node.op.call).parameters


def _has_steps(node: Node, output: keras.KerasTensor) -> bool:
    """Whether an output of a layer that carries state has a time axis, or sums up the stay."""
    return output.ndim > 2 and output.shape[1] == node.inputs[0].shape[1]
