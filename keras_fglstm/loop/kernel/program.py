"""A dense recurrent step as a list of operations on named vectors, and the code for its rows.

One stay's step is one row, in which each vector has its place. So has each vector that is `fixed`,
in another row that all its steps share. Gradients lie in rows of the same layout.
"""

import inspect
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from keras_fglstm.loop.kernel.products import padded
from keras_fglstm.loop.kernel.tracing import Tape
from keras_fglstm.loop.kernel.vectors import LANES, address

# The same for a whole row: 1 until the stay ends, and zoneout's integer for the step.
NUMBERS = ("live", "step_draw")


class Product(NamedTuple):
    """Add the vector `source`, times a matrix of its own, to `target`, which starts as zeros."""

    source: str
    target: str


@dataclass(frozen=True)
class Each:
    """A function of single numbers, whose parameters are named for the vectors that it reads.

    It returns a tuple, for the vectors `writes`. A state is written for the next step, and keeps
    its value once the stay has ended.
    """

    function: Callable = field(repr=False)
    writes: tuple[str, ...]


class Program(NamedTuple):
    """One step.

    Attributes:
        states: Those that a step hands on. The first is the output.
        inputs: The channels of the input, which are equally wide.
        fixed: What stays the same along a stay, such as a bias.
        ahead: The operations that run for many steps at once, and first.
        each_step: The rest.
    """

    states: tuple[str, ...]
    inputs: tuple[str, ...]
    fixed: tuple[str, ...]
    ahead: tuple[Product | Each, ...]
    each_step: tuple[Product | Each, ...]

    @property
    def operations(self) -> tuple[Product | Each, ...]:
        return self.ahead + self.each_step

    @property
    def in_row(self) -> tuple[str, ...]:
        written = (o.writes if isinstance(o, Each) else [o.target] for o in self.operations)
        return tuple(dict.fromkeys(itertools.chain(self.states, self.inputs, NUMBERS, *written)))


class Plan(NamedTuple):
    """A program with its sizes, as a kernel reads it.

    Attributes:
        starts: Where each vector begins in its row: those of `in_row`, then the fixed ones.
        stride: The numbers in a step's row.
        fixed: Those in a fixed row.
        inputs: Where the inputs begin, which is where the states end.
        numbers: Where `NUMBERS` begin.
        units: The output's width.
        ahead: How many operations run ahead.
        operations: A row for each: the width of what it writes, and for a product also that of its
            source, where the source and the target begin, where its matrix begins among all, and
            whether the source is an input.
    """

    starts: tuple[int, ...]
    stride: int
    fixed: int
    inputs: int
    numbers: int
    units: int
    ahead: int
    operations: np.ndarray


def plan_of(program: Program, widths: Mapping[str, int]) -> Plan:
    """`widths` has those of all vectors but `NUMBERS`."""
    starts: dict[str, int] = {}
    ends = []
    for names in (program.in_row, program.fixed):
        sizes = [LANES if name in NUMBERS else padded(widths[name]) for name in names]
        starts |= dict(zip(names, itertools.accumulate(sizes, initial=0), strict=False))
        ends.append(sum(sizes))
    operations, matrix = [], 0
    for operation in program.operations:
        if isinstance(operation, Each):
            operations.append([widths[operation.writes[0]], 0, 0, 0, 0, 0])
            continue
        source, target = operation
        places = starts[source], starts[target], matrix
        operations.append([widths[target], widths[source], *places, source in program.inputs])
        matrix += padded(widths[source]) * padded(widths[target])
    return Plan(
        starts=tuple(starts.values()),
        stride=(-(-ends[0] // 16) | 1) * 16,  # an odd number of cache lines, so rows do not compete
        fixed=ends[1],
        inputs=starts[program.inputs[0]],
        numbers=starts[NUMBERS[0]],
        units=widths[program.states[0]],
        ahead=len(program.ahead),
        operations=np.array(operations, np.int64),
    )


@intrinsic
def apply(_: Any, kind: Any, number: Any, width: Any, starts: Any, arrays: Any, rows: Any) -> tuple:
    """Take one row through the operation of that number, which is an `Each`.

    `arrays` are the steps' rows and the fixed ones. With those of their gradients too, it goes
    backward. `rows` says where the step's row, the next step's and the fixed one begin.
    """

    def emit(context: Any, builder: Any, signature: Any, values: list) -> None:
        program, (_, chosen, end, *tuples) = kind.equations, values
        columns, memory, (now, then, own) = (cgutils.unpack_tuple(builder, t) for t in tuples)
        start_of = dict(zip(program.in_row + program.fixed, columns, strict=True))

        def run(operation: Each, column: Any) -> None:
            def pointer(name: str, written: bool = False, slope: bool = False) -> Any:
                is_fixed = name in program.fixed
                row = own if is_fixed else then if written and name in program.states else now
                at = builder.add(row, start_of[name])
                at = at if name in NUMBERS else builder.add(at, column)
                array = memory[2 * slope + is_fixed]
                return address(context, builder, arrays.dtype, array, at, LANES)

            _emit(Tape(builder), operation, program.states, pointer, backward=len(memory) > 2)

        for i, operation in enumerate(program.operations):
            if isinstance(operation, Each):
                with (
                    builder.if_then(builder.icmp_signed("==", chosen, chosen.type(i))),
                    cgutils.for_range_slice(builder, end.type(0), end, end.type(LANES)) as loop,
                ):
                    run(operation, loop[0])

    return types.void(kind, types.intp, types.intp, starts, arrays, rows), emit


def _emit(tape: Tape, operation: Each, states: tuple, pointer: Callable, backward: bool) -> None:
    """The instructions for one vector of lanes."""

    def load(name: str, **which: bool) -> Any:
        return tape.traced(tape.builder.load(pointer(name, **which), align=4))

    read = {name: load(name) for name in inspect.signature(operation.function).parameters}
    results = [
        tape.where(load("live") > 0, result, read[name]) if name in states else result
        for name, result in zip(operation.writes, operation.function(**read), strict=True)
    ]
    if backward:
        upstream = [load(name, written=True, slope=True) for name in operation.writes]
        slopes = tape.gradient(results, upstream, list(read.values()))
        for name, slope in zip(read, slopes, strict=True):
            total = load(name, slope=True) + slope
            tape.builder.store(total.value, pointer(name, slope=True), align=4)
    else:
        for name, result in zip(operation.writes, results, strict=True):
            tape.builder.store(result.value, pointer(name, written=True), align=4)
