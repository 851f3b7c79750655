"""Hyperparameter search for the models of `keras_fglstm.models`, on Keras Tuner."""

from keras_fglstm.tuning.hypermodel import HyperModel
from keras_fglstm.tuning.proposals import propose
from keras_fglstm.tuning.results import Search, Trial
from keras_fglstm.tuning.tuner import search

__all__ = ["HyperModel", "Search", "Trial", "propose", "search"]
