"""Refuse values that as a whole lie far from the training data's, as a wrong unit makes them.

Each patient counts once, by their mean. One or two patients are never refused, because nothing
tells a wrong unit from a rare illness there. The more patients agree, the nearer to the training
range a shift may be and still be refused.
"""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

FEW, MANY = 3, 20  # patients
MOST = 0.9
# The factor between two units, the units, and what a name has in it if they are its alone.
CONVERSIONS = (
    (18.0, "mg/dL and mmol/L", "glu"),
    (88.4, "µmol/L and mg/dL", "crea"),
    (17.1, "µmol/L and mg/dL", "bil"),
    (9.0, "mg/dL and mmol/L", "lac"),
    (2.8, "mg/dL and mmol/L", "bun|urea"),
    (4.0, "mg/dL and mmol/L", "calcium|^ca$"),
    (2.43, "mg/dL and mmol/L", "magnesium|^mg$"),
    (38.7, "mg/dL and mmol/L", "chol"),
    (7.5, "mmHg and kPa", "o2|press|bp|map"),
    (2.2, "pounds and kilograms", "weight|wt"),
    (2.54, "centimetres and inches", "height|length"),
    (12, "months and years", "^age"),
    (365, "days and years", "^age"),
    (10, "g/L and g/dL", ""),
    (60, "a rate per hour and one per minute", ""),
    (100, "a percentage and a fraction, or cm and m", ""),
    (1000, "mg and g, or mL and L", ""),
)


class Ranges:
    """The training percentiles of some columns, of which those without any are never refused.

    Args:
        names: The columns, in order.
        ranges: A schema's percentiles, by name.
        accepted: True, or the names whose shift the caller accepts.
    """

    def __init__(
        self,
        names: Sequence[str],
        ranges: Mapping[str, Sequence[float]],
        accepted: bool | Collection[str] = False,
    ) -> None:
        skipped = (names if accepted else ()) if isinstance(accepted, bool) else accepted
        self._width = len(names)
        self._columns = [
            i for i, name in enumerate(names) if name in ranges and name not in skipped
        ]
        self._names = [names[i] for i in self._columns]
        self._points = np.reshape([ranges[name] for name in self._names], (-1, 7)).T

    def __bool__(self) -> bool:
        return bool(self._names)

    def shifted(self, means: np.ndarray) -> dict[str, str]:
        """Say what is wrong with each shifted column of `(patients, columns)`."""
        if len(means) < FEW or not self or means.shape[1:] != (self._width,):
            return {}
        means = means[:, self._columns]
        low, tenth, lower, median, upper, ninetieth, high = self._points
        patients = (~np.isnan(means)).sum(axis=0)

        def mostly(condition: np.ndarray, share: float = MOST) -> np.ndarray:
            return condition.sum(axis=0) >= share * patients

        # An amount can be far below its range by ratio, where it cannot be by difference.
        by_ratio = np.where(low > 0, low * np.minimum(low / np.maximum(high, 1e-30), 0.5), -np.inf)
        floor, ceiling = np.maximum(low - 3 * (high - low), by_ratio), high + 3 * (high - low)
        far = (patients >= FEW) & (mostly(means < floor) | mostly(means > ceiling))
        outside = (patients >= MANY) & (mostly(means < low) | mostly(means > high))
        apart = (patients >= MANY) & (mostly(means < tenth, 0.75) | mostly(means > ninetieth, 0.75))
        faults = {}
        for i in np.flatnonzero(far | outside | apart):
            quartiles = np.nanpercentile(means[:, i], (25, 50, 75))
            if far[i] or outside[i] or _is_rescaled(quartiles, [lower[i], median[i], upper[i]]):
                faults[self._names[i]] = (
                    f"{self._names[i]!r} with a median of {quartiles[1]:.3g} in {patients[i]:,} "
                    f"patients, where training had {median[i]:.3g} ({low[i]:.3g} to {high[i]:.3g})"
                    f": {_likely_mistake(self._names[i], quartiles[1], median[i])}"
                )
        return faults


def refuse(faults: Mapping[str, str]) -> None:
    if faults:
        raise ValueError(
            "A model needs values on the scale of its training data, and these lie far outside "
            f"that range. Received: {'; '.join(faults.values())}. Convert the unit, with "
            "Table(source, convert=...) for a table. If the values are right, pass "
            f"accept_shift={list(faults)}."
        )


def _is_rescaled(found: np.ndarray, trained: Sequence[float]) -> bool:
    """Whether one factor, of at least 2, leads from all three training quartiles to these."""
    if min(*found, *trained) <= 0:
        return False
    factors = np.log(found / trained)
    return bool(abs(factors[1]) >= np.log(2) and np.ptp(factors) < np.log(1.75))


def _likely_mistake(name: str, found: float, trained: float) -> str:
    if (
        25 < min(found, trained) < 45
        and abs(1.8 * min(found, trained) + 32 - max(found, trained)) < 5
    ):
        return "the unit is likely " + ("°F for °C" if found > trained else "°C for °F")
    if found * trained <= 0:
        return "the unit, the sign or the coding may differ"
    factor = max(found / trained, trained / found)
    size = f"about {factor:.3g} times as {'large' if abs(found) > abs(trained) else 'small'}"
    for known, units, pattern in CONVERSIONS:
        if re.search(pattern, name, re.I) and abs(np.log(factor / known)) < (
            0.6 if pattern else 0.25
        ):
            return f"{size}, likely a unit mistake between {units} (a factor of {known:g})"
    return f"{size}, likely another unit"
