"""What a caller asked of a tensor whose stays, and perhaps features, are not yet known."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np

from keras_fglstm.data.arguments import check_type, list_of_names
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.profile import columns_of, schema_of
from keras_fglstm.data.windows import Windows, count_steps
from keras_fglstm.schema import Schema


class Default(float):
    """A default value, which `like=` replaces. The same number from the caller is not replaced."""


WINDOW_MINUTES, HORIZON_HOURS = Default(20), Default(48)


@dataclass(frozen=True)
class Layout:
    """A loader's arguments, checked, with those that `like` sets filled in."""

    features: Sequence[str] | None
    window_minutes: float
    horizon_hours: float | None
    summed: Collection[str]
    max_gb: float
    like: Schema | None

    @classmethod
    def of(
        cls,
        like: Any,
        features: Sequence[str] | None,
        window_minutes: float,
        horizon_hours: float | None,
        summed: Collection[str],
        max_gb: float,
        markers: bool = False,
    ) -> Layout:
        """`markers` says whether the loader needs that part of the schema, which takes time."""
        like = None if like is None else _schema(like, markers)
        check_type("max_gb", max_gb, Real, "a number")
        count_steps(window_minutes, HORIZON_HOURS if horizon_hours is None else horizon_hours)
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
            unset = isinstance(value, Default) or (value is None and name != "horizon_hours")
            if not unset and value != trained:
                raise ValueError(
                    f"With like=, {name} is the training cohort's: {trained}. "
                    f"Received: {name}={value}. Leave it out."
                )
        return cls(
            like.features, like.window_minutes, like.horizon_hours, like.summed, max_gb, like
        )

    @property
    def last_hour(self) -> float:
        """The horizon, which for whole stays is infinitely far."""
        return math.inf if self.horizon_hours is None else self.horizon_hours

    def windows(
        self, stays: int, features: Sequence[str], lengths: np.ndarray | None = None
    ) -> Windows:
        window, horizon = self.window_minutes, self.horizon_hours
        return Windows(stays, features, window, horizon, self.summed, self.max_gb, lengths)


def _schema(like: Any, markers: bool) -> Schema:
    if isinstance(like, Cohort):
        return schema_of(like) if markers and len(like) else columns_of(like)
    if not hasattr(like, "layers"):
        check_type("like", like, str | PathLike | Schema, "a Cohort, a model or a model's file")
    schema = like if isinstance(like, Schema) else Schema.of(like)
    if schema is None or not schema.features:
        raise ValueError(
            f"like= needs the names of the model's inputs. Received: like={like!r}, which has none "
            "since it was adapted to a bare array. Pass the training cohort, or build the model "
            "from the cohort, as in layer.adapt(cohort)."
        )
    return schema
