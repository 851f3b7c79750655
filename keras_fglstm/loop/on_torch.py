"""PyTorch, which runs a Python loop and differentiates it without help."""

import keras
from keras import ops

from keras_fglstm.loop.interface import Backend


class Torch(Backend):
    def was_restored(self, variable: keras.Variable) -> bool:
        return bool(ops.any(variable))  # load_state_dict copies into the tensor
