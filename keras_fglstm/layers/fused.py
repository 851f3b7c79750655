"""Run an `FGLSTMCell` over whole sequences in the fused kernel."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_fglstm.layers import noise as regularization
from keras_fglstm.layers.cell import Inputs
from keras_fglstm.layers.equations import lstm_step
from keras_fglstm.loop.kernel import grouped
from keras_fglstm.loop.kernel.packing import Layout
from keras_fglstm.loop.kernel.running import check_shapes, read_only
from keras_fglstm.loop.kernel.schedule import Schedule, schedule
from keras_fglstm.loop.kernel.tiles import Batch


@dataclass(frozen=True)
class _Unit:
    """The equations as the kernel asks for them. `zoneout` is "", "random" or "average"."""

    zoneout: str

    def update(self, tape: Any, gates: list, states: list, noise: Any) -> Sequence:
        new = lstm_step(gates, states[1], tape.sigmoid, tape.tanh)
        triples = zip(new, states, noise.step_draws, strict=True)
        if self.zoneout == "random":
            zoned: Callable = regularization.zoned_at_random
            return [zoned(n, old, (noise.unit_draw, d), noise.threshold) for n, old, d in triples]
        if self.zoneout == "average":
            return [regularization.zoned_on_average(n, old, noise.share) for n, old, _ in triples]
        return new


def checked(
    inputs: Inputs, width: int, weights: Sequence[tuple], states: Sequence[int], hidden_states: int
) -> tuple[np.ndarray, np.ndarray]:
    """The input and the mask, once all arrays are known to have these widths and shapes."""
    x = read_only(inputs.x)
    stays, length = (*x.shape, 0, 0)[:2]
    mask = np.ones((stays, length), bool) if inputs.mask is None else inputs.mask
    check_shapes(input=(x, (stays, length, width)), mask=(mask, (stays, length)))
    for weight, shape in zip(inputs.weights, weights, strict=True):
        check_shapes(weight=(weight, shape))
    for state, size in zip(inputs.states, states, strict=True):
        check_shapes(**{"initial state": (state, (stays, size))})
    shapes = (stays, width), (stays, states[0]), (stays, states[0]), (length, hidden_states)
    for drawn, shape in zip(inputs.noise, shapes, strict=True):
        if drawn is not None:
            check_shapes(noise=(drawn, shape))
    return x, mask


class Fused:
    """One cell's passes on NumPy arrays, which take the inputs of `Cell.run_sequences`.

    Args:
        groups: Each feature's group.
        units: The units of each group.
        width: The input's width.
        zoneout: The cell's rate.
        skip_unmeasured: Whether a group steps only where it was measured.
    """

    def __init__(
        self, groups: tuple[int, ...], units: int, width: int, zoneout: float, skip_unmeasured: bool
    ) -> None:
        feature_groups = np.array(groups)
        column_groups = np.resize(feature_groups, width)
        widths = np.bincount(column_groups)
        # Groups of one width share a kernel, in whose last axis they take turns.
        sizes, size_of, counts = np.unique(widths, return_inverse=True, return_counts=True)
        self._shapes = [(units, 4 * units * len(widths)), (4 * units * len(widths),)]
        self._shapes += [(int(s), 4 * units * int(n)) for s, n in zip(sizes, counts, strict=True)]
        self._ends = np.cumsum([np.prod(shape) for shape in self._shapes])
        turns = np.argsort(np.argsort(widths, kind="stable")) - (counts.cumsum() - counts)[size_of]
        arrays = (
            np.argsort(column_groups, kind="stable"),
            np.cumsum([0, *widths]),
            self._ends[1:][size_of] + turns,
            counts[size_of],
        )
        self._layout = Layout(units, len(widths), *(array.astype(np.int64) for array in arrays))
        self._indicators = feature_groups[: None if skip_unmeasured else 0].astype(np.int64)
        self._width, self._zoneout = width, zoneout

    def forward(self, inputs: Inputs, sequences: bool) -> list[np.ndarray]:
        """h and c, and if `sequences`, h at each step."""
        unit, batch, steps = self._prepared(inputs)
        states, outputs = grouped.forward(unit, self._layout, batch, steps, sequences)
        return [*states.reshape(2, *inputs.states[0].shape), *outputs]

    def backward(self, inputs: Inputs, upstream: Sequence[np.ndarray], for_x: bool) -> Inputs:
        """The gradients of `inputs`, from those of what `forward` gives."""
        unit, batch, steps = self._prepared(inputs)
        if upstream[2:]:
            check_shapes(gradient=(upstream[2], (*batch.x.shape[:2], inputs.states[0].shape[1])))
        d_states = np.stack(upstream[:2], dtype=np.float32).reshape(batch.states.shape)
        d_weights, d_states, d_x = grouped.backward(
            unit, self._layout, batch, steps, d_states, upstream[2:], for_x
        )
        parts = zip(np.split(d_weights, self._ends[:-1]), self._shapes, strict=True)
        return Inputs(
            weights=tuple(part.reshape(shape) for part, shape in parts),
            states=tuple(d_states.reshape(2, *inputs.states[0].shape)),
            x=d_x if for_x else None,
        )

    def _prepared(self, inputs: Inputs) -> tuple[_Unit, Batch, Schedule]:
        units, groups, noise = *self._layout[:2], inputs.noise
        x, mask = checked(inputs, self._width, self._shapes, (units * groups,) * 2, hidden_states=2)
        stays = len(x)

        def by_unit(values: np.ndarray | None) -> np.ndarray:
            values = np.zeros(0, np.float32) if values is None else values.view(np.float32)
            return read_only(values.reshape(-1, units, groups))

        step_draws = np.zeros((0, 0, 2), np.int32)
        if noise.step_draws is not None:
            step_draws = noise.step_draws[mask.cumsum(axis=1) - 1]
        threshold = np.int32(regularization.threshold(self._zoneout)).view(np.float32)
        batch = Batch(
            weights=read_only(np.concatenate([weight.ravel() for weight in inputs.weights])),
            x=x,
            states=read_only(np.stack(inputs.states).reshape(2, stays, units, groups)),
            input_scale=read_only(
                np.zeros((0, 0)) if noise.input_scale is None else noise.input_scale
            ),
            feedback=by_unit(noise.feedback),
            unit_draws=by_unit(noise.unit_draws),
            step_draws=read_only(step_draws.view(np.float32)),
            zoneout=read_only(np.stack([threshold, np.float32(self._zoneout)])),
        )
        zoneout = "" if not self._zoneout else "average" if noise.unit_draws is None else "random"
        return _Unit(zoneout), batch, schedule(x, mask, self._indicators)


fused = functools.lru_cache(maxsize=256)(Fused)
