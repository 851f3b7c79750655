"""`stream_start` and `stream_step` for the layers that carry state and do not declare their own.

Each runs the layer's own code on `(stays, 1, width)`.
"""

from typing import Any

from keras import layers, ops

from keras_fglstm._backend import Tensor
from keras_fglstm.layers.fglstm import FGLSTM, FGLSTMCell
from keras_fglstm.layers.grud import GRUD, GRUDCell
from keras_fglstm.preprocessing import series
from keras_fglstm.preprocessing.base import NAN
from keras_fglstm.preprocessing.grouping import FeatureGrouping
from keras_fglstm.preprocessing.parts import Impute, TimeDifferences

_RECURRENT = (FGLSTM, GRUD, layers.LSTM, layers.GRU, layers.SimpleRNN, layers.RNN)
_CELLS = (FGLSTMCell, GRUDCell, layers.LSTMCell, layers.GRUCell, layers.SimpleRNNCell)


def carrier(layer: Any) -> Any:
    """What advances `layer`, or None if nothing here does."""
    kind = type(layer)
    if hasattr(layer, "stream_step"):
        return layer
    if kind in (FeatureGrouping, Impute, TimeDifferences):
        return _Preprocessing(layer)
    if kind in _RECURRENT and type(layer.cell) in _CELLS:
        return _Recurrent(layer)
    if getattr(layer, "data_format", None) != "channels_last":
        return None
    if kind is layers.Conv1D and layer.strides == (1,):
        return _Convolution(layer)
    if kind is layers.GlobalAveragePooling1D:
        return _Mean(layer)
    return _Maximum(layer) if kind is layers.GlobalMaxPooling1D else None


class _Carrier:
    def __init__(self, layer: Any) -> None:
        self.layer = layer


class _Preprocessing(_Carrier):
    def stream_start(self, inputs: Tensor) -> tuple:
        return (ops.full((ops.shape(inputs)[0], self.layer.features), NAN, "float32"),) * 3

    def stream_step(self, inputs: Tensor, state: tuple, mask: Tensor, step: Tensor) -> tuple:
        layer = self.layer
        x, times = layer.read(inputs, mask)
        times = step if layer.time_column is None else times
        if isinstance(layer, FeatureGrouping):
            return layer.advance(x, times, state)
        if isinstance(layer, Impute):
            outputs, _, new = series.impute(layer.method, x, times, layer.median.value, state)
        else:
            past, new = series.history(x, times, state)
            outputs = series.time_differences(x, past, layer.span)
        return ops.cast(outputs, layer.compute_dtype), new


class _Recurrent(_Carrier):
    """The state is the cell's, then 1 once the stay has had a step that was not masked."""

    def stream_start(self, inputs: Tensor, initial_state: Any = None) -> tuple:
        stays, given = ops.shape(inputs)[0], initial_state
        given = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
        states = given + list(self.layer.get_initial_state(stays))[len(given) :]
        return (*states, ops.zeros((stays, 1), inputs.dtype))

    def stream_step(self, inputs: Tensor, state: tuple, mask: Tensor, step: Tensor) -> tuple:
        layer, (*states, started) = self.layer, state
        output, _, states = layer.inner_loop(inputs, states, mask)
        if mask is not None and not layer.zero_output_for_mask:
            # Keras's layers take a masked step for a leading one, which some backends show as 0.
            output = ops.where(started > 0, states[0], ops.reshape(output, ops.shape(states[0])))
            started = ops.maximum(started, ops.cast(mask, started.dtype))
        shape = (-1, 1) if layer.return_sequences else (-1,)
        output = ops.reshape(output, (*shape, states[0].shape[-1]))
        return ((output, *states) if layer.return_state else output), (*states, started)


class _Convolution(_Carrier):
    def stream_start(self, inputs: Tensor) -> tuple:
        reach = (self.layer.kernel_size[0] - 1) * self.layer.dilation_rate[0]
        return (ops.zeros((ops.shape(inputs)[0], reach, inputs.shape[2]), inputs.dtype),)

    def stream_step(self, inputs: Tensor, state: tuple, mask: Tensor, step: Tensor) -> tuple:
        window = ops.concatenate([state[0], inputs], axis=1)
        return self.layer.call(window)[:, -1:], (window[:, 1:],)


class _Mean(_Carrier):
    def stream_start(self, inputs: Tensor) -> tuple:
        return ops.zeros_like(inputs, "float32"), ops.zeros_like(inputs[:, :, :1], "float32")

    def stream_step(self, inputs: Tensor, state: tuple, mask: Tensor, step: Tensor) -> tuple:
        live = True if mask is None else ops.expand_dims(mask, -1)
        total = state[0] + ops.where(live, ops.cast(inputs, "float32"), 0.0)
        count = state[1] + ops.cast(live, "float32")
        return self.layer.call(ops.cast(total / count, inputs.dtype)), (total, count)


class _Maximum(_Carrier):
    def stream_start(self, inputs: Tensor) -> tuple:
        return (ops.full_like(inputs, float("-inf")),)

    def stream_step(self, inputs: Tensor, state: tuple, mask: Tensor, step: Tensor) -> tuple:
        largest = ops.maximum(state[0], inputs)  # Keras's layer ignores the mask too
        return self.layer.call(largest), (largest,)
