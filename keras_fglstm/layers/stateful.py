"""Keep stateful layers away from preprocessing that starts each call afresh.

A stay that is fed in parts would get plausible but wrong numbers: the stateful layer remembers the
earlier parts, while forward filling and time differences have forgotten them.
"""

import inspect
import traceback
import weakref
from collections.abc import Iterable

import keras

from keras_fglstm.graph.walk import all_layers

_CHECKED: weakref.WeakSet = weakref.WeakSet()  # so that an eager step does not walk its model again


def refuse_stateful(layers: Iterable[keras.layers.Layer], after: str) -> None:
    for layer in layers:
        if getattr(layer, "stateful", False) and getattr(layer, "check_input", True):
            raise ValueError(
                f"A stateful {type(layer).__name__} cannot follow {after}, which forgets each "
                "feature's last value and time between calls. Received: stateful=True. Leave it "
                "out, and advance the trained model with keras_fglstm.Stream."
            )


def refuse_stateful_around(after: str, symbolic: bool) -> None:
    """Check each model or layer that is being built or called at this moment.

    Keras tells a layer nothing of its model, and its own recurrent layers cannot be made to check
    their input. So the models are found among the callers. That decides only whether to refuse,
    and never what is computed. A model changes only by being built, from `symbolic` tensors.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name.endswith(("call", "build")):
            outer = frame.f_locals.get("self")
            if isinstance(outer, keras.layers.Layer) and (symbolic or outer not in _CHECKED):
                refuse_stateful(all_layers(outer), after)
                if not symbolic:
                    _CHECKED.add(outer)
