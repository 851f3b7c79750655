"""Trainable layers."""

import keras  # noqa: F401  (it imports these modules in turn, so none may be half loaded)
