"""PyTorch, which runs the portable loop in Python and differentiates it without help."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import torch
from keras import ops

from keras_fglstm.loop.host import FlatCall, HostCall, Tensor, tensors_in
from keras_fglstm.loop.interface import Backend


class Torch(Backend):
    def run(self, call: HostCall, inputs: Any, training: bool) -> Sequence[Tensor]:
        if torch.compiler.is_compiling():
            return call.portable(inputs)
        tensors = tensors_in(inputs)
        differentiated = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
        if not all(map(_is_plain, tensors)) or (differentiated and not call.backward):
            return call.portable(inputs)
        return _Kernel.apply(FlatCall(call, inputs), *tensors)

    def restored(self, variable: keras.Variable) -> np.ndarray:
        return ops.convert_to_numpy(variable)  # load_state_dict copies into the tensor


def _is_plain(x: Tensor) -> bool:
    """Whether `x` is just numbers in main memory, and no transform of `torch.func` is at work."""
    return (
        type(x) in (torch.Tensor, torch.nn.Parameter)
        and x.device.type == "cpu"
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._functorch.is_legacy_batchedtensor(x)
        and torch.autograd.forward_ad.unpack_dual(x).tangent is None
    )


def _arrays(tensors: Sequence[Tensor]) -> list:
    return [x.detach().numpy() for x in tensors]


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: FlatCall, *tensors: Tensor) -> tuple:
        context.call = call
        context.save_for_backward(*tensors)
        return tuple(map(torch.from_numpy, call.forward(*_arrays(tensors))))

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple:
        call, tensors, wanted = context.call, context.saved_tensors, context.needs_input_grad[1:]
        # A gradient that is itself differentiated, or is one of a batch, needs real operations.
        if torch.is_grad_enabled() or not all(map(_is_plain, upstream)):
            again = torch.is_grad_enabled()
            with torch.enable_grad():
                outputs, sources = call.portable(*tensors), [*itertools.compress(tensors, wanted)]
            found = iter(torch.autograd.grad(outputs, sources, upstream, create_graph=again))
        else:
            found = map(torch.from_numpy, call.backward(wanted, *_arrays((*tensors, *upstream))))
        return None, *(next(found) if want else None for want in wanted)
