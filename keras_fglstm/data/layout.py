"""What a caller asked of a tensor whose stays, and perhaps features, are not yet known."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from keras_fglstm.data.arguments import check_type, list_of_names
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.windows import Windows, count_steps


class Default(float):
    """A default value, which `like=` replaces. The same number from the caller is not replaced."""


WINDOW_MINUTES, HORIZON_HOURS = Default(20), Default(48)


@dataclass(frozen=True)
class Layout:
    """A loader's arguments, checked, with those that `like` sets filled in."""

    features: Sequence[str] | None
    window_minutes: float
    horizon_hours: float
    summed: Collection[str]
    max_gb: float
    like: Cohort | None

    @classmethod
    def of(
        cls,
        like: Cohort | None,
        features: Sequence[str] | None,
        window_minutes: float,
        horizon_hours: float,
        summed: Collection[str],
        max_gb: float,
    ) -> "Layout":
        check_type("like", like, Cohort | None, "a Cohort")
        check_type("max_gb", max_gb, Real, "a number")
        count_steps(window_minutes, horizon_hours)
        summed = list_of_names("summed", summed)
        if features is not None:
            features = list_of_names("features", features)
            if not features or len(set(features)) < len(features):
                raise ValueError(f"Name each feature once. Received: features={features}.")
        if like is None:
            return cls(features, window_minutes, horizon_hours, summed, max_gb, None)
        given: dict[str, Any] = {
            "features": features,
            "window_minutes": window_minutes,
            "horizon_hours": horizon_hours,
            "summed": sorted(summed) or None,
        }
        for name, value in given.items():
            trained = sorted(like.summed) if name == "summed" else getattr(like, name)
            if not isinstance(value, Default | None) and value != trained:
                raise ValueError(
                    f"With like=, {name} is the training cohort's: {trained}. "
                    f"Received: {name}={value}. Leave it out."
                )
        return cls(
            like.features, like.window_minutes, like.horizon_hours, like.summed, max_gb, like
        )

    def windows(self, stays: int, features: Sequence[str]) -> Windows:
        return Windows(
            stays, features, self.window_minutes, self.horizon_hours, self.summed, self.max_gb
        )
