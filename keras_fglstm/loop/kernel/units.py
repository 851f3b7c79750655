"""One step of one unit, forward and backward, from the trace of the caller's equations.

The equations are an object with the method

    update(tape, gates, states, noise) -> (h, c)

where `gates` are the four sums of weighted inputs, `states` are `(h, c)`, and `noise` is a `Noise`.
Here a lane that is not live is made to keep its states.

The forward step has two passes, first all activations and then the rest. As one, its chain of
instructions is too long for the processor to work on the next unit meanwhile.
"""

from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from keras_fglstm.loop.kernel.tracing import Tape, Traced

KEPT = 5  # the activations of a step


class Noise(NamedTuple):
    """What zoneout needs. All but the share are int32."""

    unit_draw: Traced
    step_draws: tuple[Traced, Traced]
    threshold: Traced
    share: Traced


def _operands(tape: Tape, vectors: Any) -> list[Traced]:
    return [tape.traced(x) for x in cgutils.unpack_tuple(tape.builder, vectors)]


def _trace(tape: Tape, equations: Any, gates: list, states: list, draw: Any, shared: Any) -> list:
    """`shared` holds the steps that are left, two draws, and zoneout's threshold and share."""
    left, for_h, for_c, threshold, share = _operands(tape, shared)
    unit_draw = tape.traced(draw)
    step_draws = tape.integers(for_h), tape.integers(for_c)
    noise = Noise(tape.integers(unit_draw), step_draws, tape.integers(threshold), share)
    new = equations.update(tape, gates, states, noise)
    return [tape.where(left > 0, *pair) for pair in zip(new, states, strict=True)]


def _result(context: Any, tape: Tape, signature: Any, values: list[Traced]) -> Any:
    return context.make_tuple(tape.builder, signature.return_type, [x.value for x in values])


@intrinsic
def activate(_: Any, kind: Any, sums: Any) -> tuple:
    """Each gate's activation. LLVM drops the rest of the equations."""

    def emit(context: Any, builder: Any, signature: Any, values: list) -> Any:
        tape = Tape(builder)
        gates, zero = _operands(tape, values[1]), tape.traced(0)
        draw = tape.integers(zero)
        kind.equations.update(tape, gates, [zero, zero], Noise(draw, (draw, draw), draw, zero))
        return _result(context, tape, signature, [tape.activations[id(gate)] for gate in gates])

    return sums(kind, sums), emit


@intrinsic
def step(_: Any, kind: Any, gates: Any, states: Any, draw: Any, shared: Any) -> tuple:
    """From what `activate` gave, the two new states, and then what `step_back` needs."""

    def emit(context: Any, builder: Any, signature: Any, values: list) -> Any:
        _, gate_values, state_values, *noise = values
        tape = Tape(builder)
        operands = _operands(tape, gate_values), _operands(tape, state_values)
        tape.activations = {id(gate): gate for gate in operands[0]}
        new = _trace(tape, kind.equations, *operands, *noise)
        return _result(context, tape, signature, new + tape.kept)

    return types.UniTuple(draw, 2 + KEPT)(kind, gates, states, draw, shared), emit


@intrinsic
def step_back(
    _: Any, kind: Any, kept: Any, states: Any, slopes: Any, draw: Any, shared: Any
) -> tuple:
    """From the gradients of the new states, returns those of the four gates and the old states."""

    def emit(context: Any, builder: Any, signature: Any, values: list) -> Any:
        _, kept_values, state_values, slope_values, *noise = values
        tape = Tape(builder)
        tape.replayed = _operands(tape, kept_values)
        gates, old = [tape.traced(0) for _ in range(4)], _operands(tape, state_values)
        new = _trace(tape, kind.equations, gates, old, *noise)
        gradients = tape.gradient(new, _operands(tape, slope_values), gates + old)
        return _result(context, tape, signature, gradients)

    return types.UniTuple(draw, 6)(kind, kept, states, slopes, draw, shared), emit
