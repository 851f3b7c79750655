"""Run a `GRUDCell` over whole sequences in the dense kernel."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_fglstm.layers import noise as regularization
from keras_fglstm.layers.cell import Inputs
from keras_fglstm.layers.equations import fade, gru_update, impute, remember
from keras_fglstm.layers.fused import checked
from keras_fglstm.loop.kernel import dense
from keras_fglstm.loop.kernel.chunks import Batch
from keras_fglstm.loop.kernel.products import in_panels, padded
from keras_fglstm.loop.kernel.program import Each, Product, Program, plan_of
from keras_fglstm.loop.kernel.running import check_shapes, read_only
from keras_fglstm.loop.kernel.schedule import Schedule, schedule

GATES = ("z", "r", "c")  # the sums of the update gate, the reset gate and the candidate
BY_FEATURE = ("last", "x", "m", "d", "imputed", "w_x", "b_x")  # the other vectors run by unit


def _impute(x: Any, m: Any, d: Any, last: Any, w_x: Any, b_x: Any) -> tuple:
    return impute(x, m, last, fade(w_x * d + b_x)), remember(x, m, last)


def _decay(h: Any, decay: Any, b_h: Any, feedback: Any) -> tuple:
    decayed = fade(decay + b_h) * h
    return decayed, decayed * feedback


def _reset(r: Any, b_r: Any, fed_back: Any) -> tuple:
    return (r.tape.sigmoid(r + b_r) * fed_back,)


def _update(z: Any, b_z: Any, c: Any, b_c: Any, decayed: Any) -> tuple:
    return (gru_update(z.tape.sigmoid(z + b_z), c.tape.tanh(c + b_c), decayed),)


def _zone(new: Any, h: Any, unit_draw: Any, step_draw: Any, threshold: Any, share: Any) -> tuple:
    """Both kinds of zoneout. The one that is not in use gets a rate of 0."""
    *draws, limit = map(h.tape.integers, (unit_draw, step_draw, threshold))
    new = regularization.zoned_at_random(new, h, tuple(draws), limit)
    return (regularization.zoned_on_average(new, h, share),)


WEIGHTS = ("b_z", "b_r", "b_c", "w_x", "b_x", "b_h")
PROGRAM = Program(
    states=("h", "last"),
    inputs=("x", "m", "d"),
    fixed=(*WEIGHTS, "feedback", "unit_draw", "threshold", "share"),
    ahead=(
        Each(_impute, ("imputed", "last")),
        *(Product(source, gate) for source in ("imputed", "m") for gate in GATES),
        Product("d", "decay"),
    ),
    each_step=(
        Each(_decay, ("decayed", "fed_back")),
        Product("fed_back", "z"),
        Product("fed_back", "r"),
        Each(_reset, ("reset",)),
        Product("reset", "c"),
        Each(_update, ("new",)),
        Each(_zone, ("h",)),
    ),
)


def _parts(weights: Sequence[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Views of the cell's weights: the matrix of each product in turn, and `WEIGHTS`."""
    w, u, b, w_x, b_x, w_h, b_h = weights
    halves = w[: len(w_x)], w[len(w_x) :]
    on_x, on_m, on_h = (m.reshape(len(m), 3, -1).swapaxes(0, 1) for m in (*halves, u))
    return [*on_x, *on_m, w_h, *on_h], [*b.reshape(3, -1), w_x, b_x, b_h]


class FusedGRUD:
    """One cell's passes on NumPy arrays, which take the inputs of `Cell.run_sequences`."""

    def __init__(self, units: int, features: int, zoneout: float) -> None:
        self._units, self._features, self._zoneout = units, features, zoneout
        names = PROGRAM.in_row + PROGRAM.fixed
        self._widths = {name: features if name in BY_FEATURE else units for name in names}
        self._plan = plan_of(PROGRAM, self._widths)
        self._starts = dict(zip(names, self._plan.starts, strict=True))

    def forward(self, inputs: Inputs, sequences: bool) -> list[np.ndarray]:
        """h and the last values, and if `sequences`, h at each step."""
        batch, steps, _ = self._prepared(inputs)
        states, outputs = dense.forward(PROGRAM, self._plan, batch, steps, sequences)
        return [*self._cut(states, PROGRAM.states), *outputs]

    def backward(self, inputs: Inputs, upstream: Sequence[np.ndarray], for_x: bool) -> Inputs:
        """The gradients of `inputs`, from those of what `forward` gives."""
        batch, steps, matrices = self._prepared(inputs)
        if upstream[2:]:
            check_shapes(gradient=(upstream[2], (*batch.x.shape[:2], self._units)))
        d_states = self._joined(upstream[:2], PROGRAM.states, len(batch.x))
        transposed = in_panels([matrix.T for matrix in matrices])
        found = dense.backward(
            PROGRAM, self._plan, batch, steps, transposed, d_states, upstream[2:], for_x
        )
        d_weights = tuple(np.empty(weight.shape, np.float32) for weight in inputs.weights)
        (d_matrices, d_vectors), totals = _parts(d_weights), found.matrices.sum(axis=0)
        for matrix in d_matrices:
            rows, columns = map(padded, matrix.shape)
            total, totals = totals[: rows * columns], totals[rows * columns :]
            matrix[:] = total.reshape(rows, columns)[: len(matrix), : self._units]
        for vector, by_stay in zip(d_vectors, self._cut(found.fixed, WEIGHTS), strict=True):
            vector[:] = by_stay.sum(axis=0)
        return Inputs(
            weights=d_weights,
            states=tuple(self._cut(found.states, PROGRAM.states)),
            x=found.x.reshape(inputs.x.shape) if for_x else None,
        )

    def _prepared(self, inputs: Inputs) -> tuple[Batch, Schedule, list[np.ndarray]]:
        k, p, noise = self._units, self._features, inputs.noise
        shapes = [(2 * p, 3 * k), (k, 3 * k), (3 * k,), (p,), (p,), (p, k), (k,)]
        x, mask = checked(inputs, 3 * p, shapes, states=(k, p), hidden_states=1)
        (stays, length, _), (matrices, vectors) = x.shape, _parts(inputs.weights)
        at_random = noise.unit_draws is not None
        regularizing = [
            1 if noise.feedback is None else noise.feedback,
            0 if noise.unit_draws is None else noise.unit_draws.view(np.float32),
            np.int32(regularization.threshold(self._zoneout * at_random)).view(np.float32),
            self._zoneout * (not at_random),
        ]
        draws = np.zeros(length, np.int32) if noise.step_draws is None else noise.step_draws
        batch = Batch(
            x=x.reshape(stays, length, 3, p),
            states=self._joined(inputs.states, PROGRAM.states, stays),
            fixed=self._joined([*vectors, *regularizing], PROGRAM.fixed, stays),
            step_draws=read_only(draws.ravel().view(np.float32)),
            matrices=in_panels(matrices),
        )
        return batch, schedule(x, mask, np.zeros(0, np.int64)), matrices

    def _joined(self, values: Sequence, names: Sequence[str], stays: int) -> np.ndarray:
        """A row for each stay, with these vectors in their places."""
        rows = np.zeros((stays, sum(padded(self._widths[name]) for name in names)), np.float32)
        for value, name in zip(values, names, strict=True):
            rows[:, self._columns(name)] = value
        return rows

    def _cut(self, rows: np.ndarray, names: Sequence[str]) -> list[np.ndarray]:
        """Undo `_joined`."""
        return [rows[:, self._columns(name)].copy() for name in names]

    def _columns(self, name: str) -> slice:
        return slice(self._starts[name], self._starts[name] + self._widths[name])


fused_grud = functools.lru_cache(maxsize=256)(FusedGRUD)
