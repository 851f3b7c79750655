"""A vector of float32 as a Numba type, and the few instructions that the kernels need on it.

Arrays are flat, and an index counts numbers, not vectors. Loads and stores use raw pointers. They
are checked only under `NUMBA_BOUNDSCHECK=1`, so each kernel checks its shapes before it starts.
"""

import platform
from collections.abc import Callable, Iterable
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_settings: Any = numba.config


def _lanes() -> int:
    """One 512-bit register, or else 256 bits: one AVX register, or two of NEON or SSE."""
    features = _settings.CPU_FEATURES
    if features is None:
        features = llvmlite.binding.get_host_cpu_features().flatten()
    return 16 if "+avx512f" in features.split(",") and _settings.ENABLE_AVX else 8


LANES = _lanes()
CHECKED = bool(_settings.BOUNDSCHECK)
FLOATS, INTEGERS = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), ir.IntType(32)))
_FLUSH_TO_ZERO = 0x8040  # in x86's control register, for results and for operands


class _Vector(types.Type):
    pass


vector = _Vector("keras_fglstm.vector")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


def broadcast(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.Constant(FLOATS, None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(INTEGERS, None))


def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any, size: int) -> Any:
    """A pointer to `size` numbers of a flat float32 array."""
    assert (kind.dtype, kind.ndim, kind.layout) == (types.float32, 1, "C"), kind
    array = context.make_array(kind)(context, builder, array)
    for end in (0, size - 1) if CHECKED else ():
        cgutils.do_boundscheck(context, builder, builder.add(index, index.type(end)), array.nitems)
    pointer = builder.gep(array.data, [index], inbounds=True)
    several = ir.VectorType(ir.FloatType(), size)
    return pointer if size == 1 else builder.bitcast(pointer, several.as_pointer())


def _instruction(result: Any, arguments: tuple, emit: Callable) -> tuple:
    """What an intrinsic returns, for `emit(context, builder, *values)`."""
    return result(*arguments), lambda context, builder, _, values: emit(context, builder, *values)


def _pointers(
    context: Any, builder: Any, kind: Any, count: int, data: Any, at: Any, *rest: Any
) -> list:
    """For `count` vectors. They lie side by side, unless `rest` has a stride before its last."""
    gap = rest[0] if rest[1:] else at.type(LANES)
    starts = (builder.add(at, builder.mul(gap, at.type(i))) for i in range(count))
    return [address(context, builder, kind, data, start, LANES) for start in starts]


def _loading(shape: Any, arguments: tuple) -> tuple:
    def emit(context: Any, builder: Any, *values: Any) -> Any:
        count = 1 if shape == vector else len(shape)
        pointers = _pointers(context, builder, arguments[0], count, *values)
        parts = [builder.load(pointer, align=4) for pointer in pointers]
        return parts[0] if shape == vector else context.make_tuple(builder, shape, parts)

    return _instruction(shape, arguments, emit)


def _storing(shape: Any, arguments: tuple) -> tuple:
    def emit(context: Any, builder: Any, *values: Any) -> None:
        parts = values[-1:] if shape == vector else cgutils.unpack_tuple(builder, values[-1])
        pointers = _pointers(context, builder, arguments[0], len(parts), *values)
        for part, pointer in zip(parts, pointers, strict=True):
            builder.store(part, pointer, align=4)

    return _instruction(types.void, arguments, emit)


@intrinsic
def load(_: Any, array: Any, index: Any) -> tuple:
    return _loading(vector, (array, types.intp))


@intrinsic(prefer_literal=True)
def load_several(_: Any, array: Any, index: Any, count: Any) -> tuple:
    """A tuple of `count` vectors that lie one after another. `count` is a constant."""
    return _loading(types.UniTuple(vector, count.literal_value), (array, types.intp, count))


@intrinsic(prefer_literal=True)
def load_planes(_: Any, array: Any, index: Any, stride: Any, count: Any) -> tuple:
    """A tuple of `count` vectors that lie `stride` apart."""
    shape = types.UniTuple(vector, count.literal_value)
    return _loading(shape, (array, types.intp, types.intp, count))


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> tuple:
    """Undo `load` or `load_several`."""
    return _storing(value, (array, types.intp, value))


@intrinsic
def store_planes(_: Any, array: Any, index: Any, stride: Any, value: Any) -> tuple:
    """Undo `load_planes`."""
    return _storing(value, (array, types.intp, types.intp, value))


@intrinsic(prefer_literal=True)
def zeros(_: Any, count: Any) -> tuple:
    result = types.UniTuple(vector, count.literal_value)

    def emit(context: Any, builder: Any, _: Any) -> Any:
        return context.make_tuple(builder, result, [ir.Constant(FLOATS, None)] * len(result))

    return _instruction(result, (count,), emit)


@intrinsic
def splat(_: Any, number: Any) -> tuple:
    return _instruction(vector, (types.float32,), lambda _, builder, x: broadcast(builder, x))


@intrinsic(prefer_literal=True)
def splat_several(_: Any, array: Any, index: Any, stride: Any, count: Any) -> tuple:
    """One vector for each of `count` numbers that lie `stride` apart."""
    result = types.UniTuple(vector, count.literal_value)

    def emit(context: Any, builder: Any, data: Any, at: Any, gap: Any, _: Any) -> Any:
        positions = (builder.add(at, builder.mul(gap, at.type(i))) for i in range(len(result)))
        numbers = (builder.load(address(context, builder, array, data, i, 1)) for i in positions)
        return context.make_tuple(builder, result, [broadcast(builder, x) for x in numbers])

    return _instruction(result, (array, types.intp, types.intp, count), emit)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> tuple:
    """`a * b + c`."""
    return _instruction(vector, (vector,) * 3, lambda _, *values: multiply_add(*values))


def _shuffled(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(INTEGERS, [*lanes]))


@intrinsic
def add_scaled(_: Any, sums: Any, array: Any, index: Any, x: Any) -> tuple:
    """`sums[i] + array[index + i] * x` for each vector of the tuple `sums`, which is `paired`.

    A processor can multiply faster than it can load one number for each product. So two numbers are
    loaded at once, and meet first the even lanes of `x` and then the odd ones.
    """

    def emit(context: Any, builder: Any, old: Any, data: Any, at: Any, x: Any) -> Any:
        halves = [_shuffled(builder, x, x, (i & ~1 | odd for i in range(LANES))) for odd in (0, 1)]
        new, two = cgutils.unpack_tuple(builder, old), ir.VectorType(ir.FloatType(), 2)
        for i in range(0, len(new), 2):
            pair = builder.load(
                address(context, builder, array, data, builder.add(at, at.type(i)), 2), align=4
            )
            pair = _shuffled(builder, pair, ir.Constant(two, None), [0, 1] * (LANES // 2))
            new[i : i + 2] = (multiply_add(builder, pair, halves[j], new[i + j]) for j in (0, 1))
        return context.make_tuple(builder, sums, new)

    return _instruction(sums, (sums, array, types.intp, vector), emit)


@intrinsic
def paired(_: Any, sums: Any) -> tuple:
    """Trade the odd lanes of each even vector for the even lanes of the next. It undoes itself."""

    def emit(context: Any, builder: Any, old: Any) -> Any:
        vectors = cgutils.unpack_tuple(builder, old)
        new = [
            _shuffled(builder, *pair, ((i & ~1 | odd) + i % 2 * LANES for i in range(LANES)))
            for pair in zip(vectors[::2], vectors[1::2], strict=True)
            for odd in (0, 1)
        ]
        return context.make_tuple(builder, sums, new)

    return _instruction(sums, (sums,), emit)


@intrinsic
def add_outer(_: Any, sums: Any, left: Any, right: Any) -> tuple:
    """`sums[i * len(right) + j] + left[i] * right[j]`, for three tuples of vectors."""

    def emit(context: Any, builder: Any, *tuples: Any) -> Any:
        old, first, second = (cgutils.unpack_tuple(builder, each) for each in tuples)
        pairs = zip(((a, b) for a in first for b in second), old, strict=True)
        return context.make_tuple(builder, sums, [multiply_add(builder, *ab, c) for ab, c in pairs])

    return _instruction(sums, (sums, left, right), emit)


@intrinsic
def total(_: Any, x: Any) -> tuple:
    """The sum over the lanes."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), FLOATS])
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        reduce = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(reduce, [ir.FloatType()(0), value], fastmath=("reassoc",))

    return _instruction(types.float32, (vector,), emit)


@intrinsic
def take_next(_: Any, counter: Any) -> tuple:
    """Add 1 to `counter[0]` in one step that no other thread can split, and return what it was."""

    def emit(context: Any, builder: Any, array: Any) -> Any:
        data = context.make_array(counter)(context, builder, array).data
        return builder.atomic_rmw("add", data, ir.IntType(64)(1), "monotonic")

    return _instruction(types.int64, (counter,), emit)


@intrinsic
def set_float_mode(_: Any, mode: Any) -> tuple:
    """Flush subnormal numbers to zero if `mode` is -1, or else go back to that mode.

    Returns the mode before. A fading gradient is full of such numbers, which x86 is slow on, and
    a backend's threads flush them where ours would not.
    """

    def emit(context: Any, builder: Any, wanted: Any) -> Any:
        if platform.machine().lower() not in ("x86_64", "amd64"):
            return wanted
        place = cgutils.alloca_once(builder, wanted.type)
        kind = ir.FunctionType(ir.VoidType(), [place.type])
        read, write = (
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.sse.{name}")
            for name in ("stmxcsr", "ldmxcsr")
        )
        builder.call(read, [place])
        before = builder.load(place)
        flushing = builder.or_(before, before.type(_FLUSH_TO_ZERO))
        is_new = builder.icmp_signed("<", wanted, wanted.type(0))
        builder.store(builder.select(is_new, flushing, wanted), place)
        builder.call(write, [place])
        return before

    return _instruction(types.int32, (types.int32,), emit)


@numba.njit
def room(vectors: int) -> np.ndarray:
    """Space for so many vectors, none of which straddles a cache line."""
    space = np.empty(vectors * LANES + 16, np.float32)
    start = (16 - np.int64(space.ctypes.data) // 4 % 16) % 16
    return space[start : start + vectors * LANES]


@numba.njit
def clear(space: np.ndarray) -> None:
    """Fill what `room` gave with zeros, faster than Numba's slice assignment does."""
    for at in range(0, len(space), LANES):
        store(space, at, splat(0))
