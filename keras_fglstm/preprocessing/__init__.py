"""Layers that turn raw series, NaN where nothing was measured, into model inputs."""

import keras  # noqa: F401  (it imports these modules in turn, so none may be half loaded)
