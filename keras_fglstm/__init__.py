"""Keras layers and tools for irregular, mostly missing time series.

The names here are imported on first use, so that `data` and `evaluation` work without Keras.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from keras_fglstm import _registration

if TYPE_CHECKING:
    from keras_fglstm.layers.ensemble import MeanLogit
    from keras_fglstm.layers.fglstm import FGLSTM
    from keras_fglstm.layers.fglstm_cell import FGLSTMCell
    from keras_fglstm.layers.groups import group_mask
    from keras_fglstm.layers.grud import GRUD
    from keras_fglstm.layers.grud_cell import GRUDCell
    from keras_fglstm.layers.masked_dense import ConnectivityMask, MaskedDense
    from keras_fglstm.layers.survival import CumulativeRisk
    from keras_fglstm.layers.wrappers import Bidirectional, TimeDistributed
    from keras_fglstm.losses import TargetLoss
    from keras_fglstm.preprocessing.grouping import FeatureGrouping
    from keras_fglstm.preprocessing.parts import Impute, Indicators, Standardize, TimeDifferences
    from keras_fglstm.preprocessing.percentile import PercentileEmbedding
    from keras_fglstm.preprocessing.static import StaticFeatures
    from keras_fglstm.preprocessing.summaries import Summaries
    from keras_fglstm.preprocessing.trends import Clock, Trends
    from keras_fglstm.preprocessing.winsorize import Winsorize
    from keras_fglstm.schema import Schema
    from keras_fglstm.streaming import Stream, Ward

__all__ = [
    "FGLSTM",
    "GRUD",
    "Bidirectional",
    "Clock",
    "ConnectivityMask",
    "CumulativeRisk",
    "FGLSTMCell",
    "FeatureGrouping",
    "GRUDCell",
    "Impute",
    "Indicators",
    "MaskedDense",
    "MeanLogit",
    "PercentileEmbedding",
    "Schema",
    "Standardize",
    "StaticFeatures",
    "Stream",
    "Summaries",
    "TargetLoss",
    "TimeDifferences",
    "TimeDistributed",
    "Trends",
    "Ward",
    "Winsorize",
    "group_mask",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    parts = ("schema", *_registration.LAYERS, "streaming")
    modules = (import_module(f"{__name__}.{part}") for part in parts)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_registration.register_with_keras()
