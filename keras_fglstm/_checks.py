"""Checks of constructor arguments, with the project's wording."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

TARGETS = ("binary", "multiclass", "regression", "survival")


def positive_integer(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 1:
        raise ValueError(f"`{name}` must be a positive integer. Received: {name}={value!r}")
    return int(value)


def rate(name: str, value: float) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= value < 1:
        raise ValueError(
            f"`{name}` is the share to drop and must be at least 0 and below 1. "
            f"Received: {name}={value!r}. For a keep probability p, pass 1 - p."
        )
    return float(value)


def target(value: str, kinds: Sequence[str] = TARGETS) -> str:
    if value not in kinds:
        raise ValueError(f"`target` must be one of {list(kinds)}. Received: target={value!r}")
    return value


def horizons(target: str, values: Any) -> tuple[float, ...]:
    """A survival target's times of interest. Other targets have none."""
    times = np.ravel([] if values is None else values)
    if target != "survival" and times.size:
        raise ValueError(f'horizons needs target="survival". Received: target={target!r}')
    numeric = times.size and times.dtype.kind in "iuf"
    if target == "survival" and not (
        numeric and np.diff(times, prepend=0.0).min() > 0 and np.isfinite(times[-1])
    ):
        raise ValueError(
            'target="survival" needs the times by which to give the risk, rising from above 0, as '
            f"in horizons=[24, 72]. Received: horizons={values!r}"
        )
    return tuple(times.astype(float).tolist())
