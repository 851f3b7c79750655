"""What the builders of models share."""

from typing import Any

import keras
import numpy as np

from keras_fglstm.loop.backend import Tensor
from keras_fglstm.models.targets import Target
from keras_fglstm.preprocessing.static import StaticFeatures
from keras_fglstm.preprocessing.statistics import cohort_of


def static_inputs(static: Any, x_train: Any, inputs: list[Tensor]) -> list[Tensor]:
    """Add an input for any static variables to `inputs`, and return them standardized."""
    if static is None or static is False:
        return []
    layer, cohort = StaticFeatures(familiar_only=True), cohort_of(x_train)
    if static is True:
        if cohort is None or cohort.static is None:
            raise ValueError(
                "static=True needs a Cohort with static variables. Received: "
                f"{x_train if cohort is None else cohort!r:.80}, which has none."
            )
        static = cohort
    own = None if cohort is None or cohort_of(static) else cohort.static
    if own is not None and np.array_equal(own, np.asarray(static, "float32"), equal_nan=True):
        static = cohort  # which has their names
    layer.adapt(static)
    inputs.append(keras.Input((layer.width,), name="static"))
    return [layer(inputs[-1])]


def joined(parts: list[Tensor]) -> Tensor:
    return keras.layers.Concatenate()(parts) if parts[1:] else parts[0]


def compiled(
    name: str, inputs: list[Tensor], output: Tensor, optimizer: Any, target: Target | None = None
) -> keras.Model:
    model = keras.Model(inputs if inputs[1:] else inputs[0], output, name=name)
    (target or Target()).compile(model, optimizer)
    return model
