"""Layers that turn raw series, NaN where nothing was measured, into model inputs."""
