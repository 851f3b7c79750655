"""The `Backend` that Keras runs on."""

import keras

from keras_fglstm.loop.host import Tensor
from keras_fglstm.loop.interface import Backend

__all__ = ["Tensor", "backend"]


def _chosen() -> Backend:
    name = keras.backend.backend()
    if name == "tensorflow":
        from keras_fglstm.loop.on_tensorflow import TensorFlow

        return TensorFlow()
    if name == "jax":
        from keras_fglstm.loop.on_jax import Jax

        return Jax()
    from keras_fglstm.loop.on_torch import Torch

    return Torch()


backend = _chosen()
