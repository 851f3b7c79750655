"""Checks of constructor arguments, with the project's wording."""

import numbers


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


def target(value: str) -> str:
    if value not in ("binary", "multiclass", "regression"):
        raise ValueError(
            f'`target` must be "binary", "multiclass" or "regression". Received: target={value!r}'
        )
    return value
