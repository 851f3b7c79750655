"""Keep stateful layers away from preprocessing that starts each call afresh.

A stay that is fed in parts would get plausible but wrong numbers: the stateful layer remembers the
earlier parts, while forward filling and time differences have forgotten them.
"""

import inspect
from collections.abc import Iterable, Iterator

import keras

from keras_fglstm.graph.walk import all_layers


def refuse_stateful(layers: Iterable[keras.layers.Layer], after: str) -> None:
    for layer in layers:
        if getattr(layer, "stateful", False) and getattr(layer, "check_input", True):
            raise ValueError(
                f"A stateful {type(layer).__name__} cannot follow {after}, which forgets each "
                "feature's last value and time between calls. Received: stateful=True. Leave it "
                "out, and advance the trained model with keras_fglstm.Stream."
            )


def layers_around() -> Iterator[keras.layers.Layer]:
    """The layers of each model that is being built or called at this moment.

    Keras tells a layer nothing of its model, and its own recurrent layers cannot be made to check
    their input. So the models are found among the callers. That decides only whether to refuse,
    and never what is computed.
    """
    frame, seen = inspect.currentframe(), set()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name.endswith(("call", "build")):
            model = frame.f_locals.get("self")
            if isinstance(model, keras.Model) and id(model) not in seen:
                seen.add(id(model))
                yield from all_layers(model)
