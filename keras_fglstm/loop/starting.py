"""Start Numba, which is imported only once a kernel is to run."""

import functools

import numpy as np

from keras_fglstm._collector import collector_paused
from keras_fglstm.loop.threads import thread_count


@functools.cache
@collector_paused()
def start_numba() -> None:
    """Do what the first call of any kernel would have to wait for."""
    from keras_fglstm.loop.kernel.running import read_only
    from keras_fglstm.loop.kernel.schedule import schedule

    schedule(read_only(np.zeros((0, 0, 0))), np.zeros((0, 0), bool), np.zeros(0, np.int64))
    thread_count()
