"""Which preprocessing layer a mask came from.

A mask travels with a tensor through dropout, dense layers and nested models, so it lets a recurrent
layer check what it was put after.
"""

import weakref
from typing import NamedTuple

from keras_fglstm.loop.backend import Tensor

CHANNELS = ("values", "indicators", "time differences")


class Origin(NamedTuple):
    """What a preprocessing layer says of its output."""

    name: str
    width: int
    remembers: bool  # whether a step's output depends on other steps
    channels: tuple[str, ...] | None = None  # the names of a grouped output's
    summed: tuple[int, ...] | None = None  # the positions of its summed features, once adapted


_ORIGINS: dict[int, Origin] = {}  # by id, since tensors are not hashable


def set_origin(mask: Tensor, origin: Origin) -> Tensor:
    _ORIGINS[id(mask)] = origin
    weakref.finalize(mask, _ORIGINS.pop, id(mask), None)
    return mask


def origin_of(mask: Tensor | None) -> Origin | None:
    return _ORIGINS.get(id(mask))
