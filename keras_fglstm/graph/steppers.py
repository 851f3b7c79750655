"""How to advance those of Keras's layers that carry state over time, by their own code."""

from typing import Any

from keras import ops

from keras_fglstm.loop.backend import Tensor


class _Stepper:
    def __init__(self, layer: Any) -> None:
        self.layer = layer


class Convolution(_Stepper):
    def stream_start(self, inputs: Tensor) -> tuple:
        reach = (self.layer.kernel_size[0] - 1) * self.layer.dilation_rate[0]
        return (ops.zeros((ops.shape(inputs)[0], reach, inputs.shape[2]), inputs.dtype),)

    def stream_step(self, inputs: Tensor, state: tuple, mask: Tensor, step: Tensor) -> tuple:
        window = ops.concatenate([state[0], inputs], axis=1)
        return self.layer.call(window)[:, -1:], (window[:, 1:],)


class Mean(_Stepper):
    def stream_start(self, inputs: Tensor) -> tuple:
        return ops.zeros_like(inputs, "float32"), ops.zeros_like(inputs[:, :, :1], "float32")

    def stream_step(self, inputs: Tensor, state: tuple, mask: Tensor, step: Tensor) -> tuple:
        live = True if mask is None else ops.expand_dims(mask, -1)
        total = state[0] + ops.where(live, ops.cast(inputs, "float32"), 0.0)
        count = state[1] + ops.cast(live, "float32")
        return self.layer.call(ops.cast(total / count, inputs.dtype)), (total, count)


class Maximum(_Stepper):
    def stream_start(self, inputs: Tensor) -> tuple:
        return (ops.full_like(inputs, float("-inf")),)

    def stream_step(self, inputs: Tensor, state: tuple, mask: Tensor, step: Tensor) -> tuple:
        largest = ops.maximum(state[0], inputs)  # Keras's layer ignores the mask too
        return self.layer.call(largest), (largest,)
