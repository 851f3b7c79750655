"""Transpose a long matrix, several times as fast as NumPy or TensorFlow does."""

import numpy as np

from keras_fglstm.loop.kernel.running import compiled, read_only, share_out
from keras_fglstm.loop.kernel.vectors import take_next

BAND = 64  # of the long side, which stays in cache while the short side is passed through
BANDS = 64  # in an item of work


def transposed(matrix: np.ndarray) -> np.ndarray:
    result = np.empty(matrix.shape[::-1], np.float32)
    share_out(_transpose, (read_only(matrix), result), matrix.size, matrix.size // 16)
    return result


@compiled
def _transpose(counter: np.ndarray, matrix: np.ndarray, result: np.ndarray) -> None:
    short, long = min(matrix.shape), max(matrix.shape)
    for _ in range(long):
        first = take_next(counter) * BANDS * BAND
        if first >= long:
            break
        for start in range(first, min(first + BANDS * BAND, long), BAND):
            band = range(np.uint64(start), np.uint64(min(start + BAND, long)))
            for i in range(np.uint64(short)):
                if len(matrix) == short:
                    for j in band:
                        result[j, i] = matrix[i, j]
                else:
                    for j in band:
                        result[i, j] = matrix[j, i]
