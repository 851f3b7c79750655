"""Turn a category into one column for each of its levels, named as in `sex=F`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

MAX_LEVELS = 500


def level_name(variable: str, level: object) -> str:
    return f"{variable}={level}"


def one_hot(
    variable: str, values: Iterable[Any], levels: Iterable[Any] | None = None
) -> dict[str, np.ndarray]:
    """`(stays,)` columns of 0 and 1 by name. They are NaN where a value is None or NaN.

    `levels` defaults to the values that occur. Any other value is 0 in every column.
    """
    cells = np.array([*values], object)
    known = np.array([cell is not None and cell == cell for cell in cells], bool)
    return {
        level_name(variable, level): np.where(known, cells == level, np.nan).astype(np.float32)
        for level in (sorted({*cells[known]}) if levels is None else levels)
    }
