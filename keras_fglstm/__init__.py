"""Keras layers and tools for irregular, mostly missing time series."""

from keras_fglstm.layers.ensemble import MeanLogit
from keras_fglstm.layers.fglstm import FGLSTM, FGLSTMCell
from keras_fglstm.layers.groups import group_mask
from keras_fglstm.layers.grud import GRUD, GRUDCell
from keras_fglstm.layers.masked_dense import ConnectivityMask, MaskedDense
from keras_fglstm.preprocessing.grouping import FeatureGrouping
from keras_fglstm.preprocessing.parts import Impute, Indicators, Standardize, TimeDifferences
from keras_fglstm.preprocessing.percentile import PercentileEmbedding
from keras_fglstm.preprocessing.static import StaticFeatures
from keras_fglstm.preprocessing.summaries import Summaries, Winsorize
from keras_fglstm.streaming import Stream

__all__ = [
    "FGLSTM",
    "GRUD",
    "ConnectivityMask",
    "FGLSTMCell",
    "FeatureGrouping",
    "GRUDCell",
    "Impute",
    "Indicators",
    "MaskedDense",
    "MeanLogit",
    "PercentileEmbedding",
    "Standardize",
    "StaticFeatures",
    "Stream",
    "Summaries",
    "TimeDifferences",
    "Winsorize",
    "group_mask",
]
