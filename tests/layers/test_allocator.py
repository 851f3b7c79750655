import os
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import ctypes, os
import numpy as np
from keras_fglstm.batches import Batches
from keras_fglstm.data import simulate
from keras_fglstm.loop.backend import backend

batches, blocks = Batches(simulate(8), 4), []

def show():
    blocks.extend(np.empty(30_000_000, np.uint8) for _ in range(3))
    mapped = all(block.ctypes.data % 4096 == 16 for block in blocks[-3:])  # just after a header
    print("mapped" if mapped else "reused")

def as_tensorflow_does():
    ctypes.CDLL(None).mallopt(-3, 2**17)

list(backend.for_fit([batches[0], batches[1]]))  # this process's first generator
show()
as_tensorflow_does()
show()
batches[1]
show()
os.environ["MALLOC_MMAP_THRESHOLD_"] = str(2**17)
as_tensorflow_does()
batches[1]
show()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_our_batches_let_tensorflow_reuse_memory_unless_the_user_chose_otherwise():
    usual = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    usual["KERAS_BACKEND"] = "tensorflow"
    found = subprocess.check_output([sys.executable, "-c", SCRIPT], env=usual, text=True)
    assert found.split() == ["reused", "mapped", "reused", "mapped"]
