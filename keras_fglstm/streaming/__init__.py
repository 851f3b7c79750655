"""Advance a trained model one step at a time, from rows or from raw events."""

from keras_fglstm.streaming.explaining import Explanation
from keras_fglstm.streaming.stream import Stream
from keras_fglstm.streaming.ward import Ward

__all__ = ["Explanation", "Stream", "Ward"]
