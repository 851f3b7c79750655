"""What differs between backends. It holds no equations."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fglstm.loop.host import HostCall, Tensor


class Backend:
    """The answers of a backend that runs each operation as Python reaches it.

    Attributes:
        compiles: Whether `compiled` compiles. Only then are the methods for loops needed.
        many_weights: The number of weights from which it pays to take steps in blocks.
    """

    compiles = False
    many_weights = 0

    def is_traced(self, value: Any) -> bool:
        """Whether `value` stands for numbers that are not known yet."""
        return False

    def run(self, call: HostCall, inputs: Any, training: bool) -> Sequence[Tensor]:
        """The outputs of `call`: from its kernel where that can run, and else from `portable`."""
        return call.portable(inputs)

    def may_be_exported(self, training: bool = False) -> bool:
        """Whether a converter may yet read this trace. None reads XLA calls or custom gradients."""
        return False

    def lanes(self) -> int:
        """How many independent loops run at once."""
        return 1

    def compiled(self, function: Callable, xla: bool = True) -> Callable:
        """Compile `function(settings, *tensors)` once for each hashable `settings` and shape.

        The result is shared by every layer in the process. `xla=False` gives a TensorFlow graph,
        whose independent calls run side by side.
        """
        return function

    def with_width(self, x: Tensor, rank: int, width: int) -> Tensor:
        """`x`, with a check at run time if a traced function does not know its width."""
        return x

    def restored(self, variable: keras.Variable) -> np.ndarray:
        """What the backend's own checkpoints, which bypass `assign`, put in a variable of zeros."""
        return np.zeros(variable.shape)

    def for_fit(self, batches: keras.utils.PyDataset) -> Any:
        """What `fit` is to get, for one pass over `batches` in their order."""
        return batches

    def before_batch(self) -> None:
        """Called as one of our datasets makes a batch."""

    def shares_batches(self) -> bool:
        """Whether each batch is divided among several devices."""
        return keras.distribution.distribution() is not None

    def sum_over_devices(self, x: Tensor) -> Tensor:
        """The sum of a number of which each device has its own, from its share of a batch."""
        return x

    def in_tf_data(self, value: Any) -> bool:
        """Whether `value` is an element of a `tf.data` pipeline."""
        tensorflow = sys.modules.get("tensorflow")
        return tensorflow is not None and tensorflow.is_symbolic_tensor(value)

    def call_in_tf_data(self, call: Callable, inputs: Tensor) -> Tensor:
        """Call a layer on such an element."""
        tensorflow = sys.modules["tensorflow"]
        spec = call(keras.KerasTensor(tuple(inputs.shape)))
        outputs = tensorflow.numpy_function(
            lambda x: ops.convert_to_numpy(call(x)), [inputs], spec.dtype
        )
        return tensorflow.ensure_shape(outputs, spec.shape)

    def length_varies(self, sequence: Tensor) -> bool:
        """Whether one compiled loop may meet other lengths of `sequence`'s first axis."""
        raise NotImplementedError

    def new_buffer(self, length: Tensor, like: Tensor) -> Any:
        """Room for `length` tensors shaped as `like`, which are zero until written."""
        raise NotImplementedError

    def write(self, buffer: Any, index: Tensor, value: Tensor) -> Any:
        raise NotImplementedError

    def finish(self, buffer: Any) -> Tensor:
        raise NotImplementedError

    def read(self, tensor: Tensor, index: Tensor) -> Tensor:
        raise NotImplementedError

    def with_gradient(
        self, forward: Callable, backward: Callable, inputs: Any, training: bool
    ) -> Any:
        """Return the outputs of `forward`, differentiated by `backward`.

        `forward(inputs, keep)` gives `(outputs, kept)`, and `backward(inputs, kept, upstream)`
        gives the gradient of `inputs`. `ops.custom_gradient` cannot skip the keeping when nothing
        needs it.
        """
        raise NotImplementedError
