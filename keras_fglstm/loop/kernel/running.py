"""Compile a kernel once for each set of equations, and run it on several threads."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import NativeValue, models, register_model, unbox

from keras_fglstm.loop.kernel.vectors import CHECKED, LANES
from keras_fglstm.loop.threads import thread_count

SMALL_JOB = 200_000  # vector instructions, below which waking a thread costs more than it saves
_EQUATIONS: dict[str, Any] = {}  # by the name of their type, which must pickle alike in any process


class _EquationsType(types.Type):
    """A type for each set of equations, so that Numba compiles and caches a kernel for each."""

    @property
    def equations(self) -> Any:
        return _EQUATIONS[self.name]


register_model(_EquationsType)(models.OpaqueModel)
unbox(_EquationsType)(lambda _, __, boxer: NativeValue(boxer.context.get_dummy_value()))


class _Argument:
    def __init__(self, kind: _EquationsType) -> None:
        self._numba_type_ = kind


@functools.cache
def as_argument(equations: Any) -> Any:
    """Hashable equations as a kernel's argument. Their `repr` must hold all of their settings."""
    # Numba's cache notices a change only in the kernel's own file.
    package = Path(__file__).parents[2]
    folders = (package / name for name in ("loop", "layers", "preprocessing"))
    source = b"".join(f.read_bytes() for folder in folders for f in sorted(folder.rglob("*.py")))
    digest = hashlib.sha256(source + repr((equations, LANES, CHECKED)).encode()).hexdigest()
    name = f"equations_{digest[:20]}"
    _EQUATIONS[name] = equations
    return _Argument(_EquationsType(name))


def compiled(function: Callable) -> Any:
    """Compile on first use, and keep the result beside the source or in the user's cache."""
    kernel = numba.njit(function, nogil=True, error_model="numpy")
    with contextlib.suppress(RuntimeError):  # with nowhere to write, each process compiles anew
        kernel.enable_caching()
    return kernel


def part(function: Callable) -> Any:
    """A function that only kernels call."""
    return numba.njit(function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


def inlined(function: Callable) -> Any:
    """A part that is too short to be worth a call."""
    return numba.njit(function, error_model="numpy", inline="always")


def read_only(array: Any, dtype: Any = np.float32) -> np.ndarray:
    """One Numba type for what any backend gives. JAX's arrays are read-only, and others' not."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def check_shapes(**arrays: tuple[np.ndarray, tuple]) -> None:
    """Check each `name=(array, shape)`, since a kernel reads through raw pointers."""
    for name, (array, shape) in arrays.items():
        if array.shape != shape:
            raise ValueError(f"The {name} must have the shape {shape}. Received: {array.shape}")


def share_out(kernel: Callable, arguments: tuple, items: int, cost: int) -> None:
    """Call `kernel(counter, *arguments)` on several threads, which take items from the counter."""
    call = functools.partial(kernel, np.zeros(1, np.int64), *arguments)
    threads = min(thread_count(), items, 1 + cost // SMALL_JOB)
    helpers = [_pool(os.getpid()).submit(call) for _ in range(threads - 1)]
    try:
        call()
    finally:
        for helper in helpers:
            if not helper.cancel():  # one that is still queued behind another call has nothing left
                helper.result()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, because a fork copies a pool without its threads."""
    return ThreadPoolExecutor(max(thread_count() - 1, 1), "keras_fglstm")
