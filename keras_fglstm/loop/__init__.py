"""The time loop behind every layer, and what it needs from each backend."""

import keras  # noqa: F401  (it imports the layers in turn, so this may not be half loaded)
