"""Tell gross outliers, such as a pH of 735, from the long tail of a real variable."""

import numpy as np

REACH = 10  # in root mean squares of the nearer values; the layers clip at the same distance
TRUSTED = 0.75  # the share of values, nearest first, that are never outliers


def without_outliers(values: np.ndarray, centre: float | None = None) -> np.ndarray:
    """The values that are no gross outliers, in their order.

    Going outward from `centre`, by default the median, the outliers start with the first value
    that is `REACH` times as far away as those before it typically are. Values at the centre do not
    count as typical, so the few ones of a rare flag stay. A few values say little about the
    spread, so the reach is longer for them.
    """
    if not len(values):
        return values
    distances = np.abs(values - (np.median(values) if centre is None else centre), dtype="float64")
    ordered = np.sort(distances[distances > 0])
    trusted = max(1, int(TRUSTED * len(ordered)))
    counts = np.arange(trusted, len(ordered))
    typical = np.sqrt(np.cumsum(ordered**2)[trusted - 1 : -1] / counts)
    beyond = ordered[trusted:] > REACH * (1 + 9 / counts) * typical
    return values[distances < ordered[trusted + beyond.argmax()]] if beyond.any() else values
