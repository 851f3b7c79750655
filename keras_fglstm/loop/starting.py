"""Start Numba, which is imported only once a kernel is to run."""

import functools
import gc

import numpy as np

from keras_fglstm.loop.threads import thread_count


@functools.cache
def start_numba() -> None:
    """Do what the first call of any kernel would have to wait for."""
    # Numba's many new objects would set off a full collection, which visits all of the backend's.
    collecting = gc.isenabled()
    gc.disable()
    try:
        from keras_fglstm.loop.kernel.running import read_only
        from keras_fglstm.loop.kernel.schedule import schedule

        schedule(read_only(np.zeros((0, 0, 0))), np.zeros((0, 0), bool), np.zeros(0, np.int64))
        thread_count()
    finally:
        if collecting:
            gc.enable()
