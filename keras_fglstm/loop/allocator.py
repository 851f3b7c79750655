"""Let the C library reuse freed memory, which TensorFlow keeps it from doing.

The first generator that `tf.data` opens makes glibc ask the system for every block of over 128 KiB,
for the rest of the process. Getting the same pages anew can take half of a training step.
"""

import ctypes
import functools
import os
import platform

# By the user's variable for it: glibc's number for a threshold, and the most that it would choose.
THRESHOLDS = {"MALLOC_MMAP_THRESHOLD_": (-3, 2**25), "MALLOC_TRIM_THRESHOLD_": (-1, 2**26)}


def reuse_freed_memory() -> None:
    """Set the thresholds to glibc's own largest, but for any that the user has chosen."""
    if glibc := _glibc():
        for variable, (number, usual) in THRESHOLDS.items():
            if variable not in os.environ:
                glibc.mallopt(number, usual)


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
