"""Keras layers and tools for irregular, mostly missing time series."""
