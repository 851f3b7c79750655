"""PyTorch, which runs the portable loop in Python and differentiates it without help."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import torch
from keras import ops

from keras_fglstm.loop.host import FlatCall, HostCall, Tensor, tensors_in
from keras_fglstm.loop.interface import Backend, piled

LARGE_PRODUCT = 10_000_000  # multiplications, from which oneDNN repays its start


class Torch(Backend):
    def run(self, call: HostCall, inputs: Any, training: bool) -> Sequence[Tensor]:
        if torch.compiler.is_compiling():
            return call.portable(inputs)
        tensors = tensors_in(inputs)
        differentiated = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
        if not all(map(_is_plain, tensors)) or (differentiated and not call.backward):
            return call.portable(inputs)
        return _Kernel.apply(FlatCall(call, inputs), *tensors)

    def matmul(self, left: Tensor, parts: Sequence[Tensor]) -> Tensor:
        return _matmul(left, *parts)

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


def _matmul(left: Tensor, *parts: Tensor) -> Tensor:
    """PyTorch's own product goes to MKL, which on AMD's processors is half as fast as oneDNN."""
    large = (
        left.ndim == parts[0].ndim == 2
        and not torch.compiler.is_compiling()
        and left.numel() * parts[0].shape[1] > LARGE_PRODUCT
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and all(x.dtype == torch.float32 and _is_plain(x) for x in (left, *parts))
    )
    return _LargeProduct.apply(left, *parts) if large else left @ piled(parts)


class _LargeProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, left: Tensor, *parts: Tensor) -> Tensor:
        context.save_for_backward(left, *parts)
        # The public way, through `to_mkldnn`, loses a third of the gain to copies.
        return torch.ops.mkldnn._linear_pointwise(left, piled(parts).T, None, "none", [], "")

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple:
        (left, *parts), (left_wanted, *wanted) = context.saved_tensors, context.needs_input_grad
        pairs = zip(left.T.split([len(part) for part in parts]), wanted, strict=True)
        back = (_matmul(rows, upstream) if want else None for rows, want in pairs)
        return _matmul(upstream, piled(parts).T) if left_wanted else None, *back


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
