"""How many threads to compute on."""

import functools
import os


def thread_count() -> int:
    """`NUMBA_NUM_THREADS`, or else the cores that this process may use."""
    return int(os.environ.get("NUMBA_NUM_THREADS", 0)) or _cores()


@functools.cache
def _cores() -> int:
    import joblib  # unlike os.cpu_count, it knows a container's limit

    return joblib.cpu_count()
