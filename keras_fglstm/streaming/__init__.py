"""Advance a trained model one step at a time."""

from keras_fglstm.streaming.stream import Stream

__all__ = ["Stream"]
