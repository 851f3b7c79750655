"""The schema of a cohort."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keras_fglstm._outliers import without_outliers
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.schema import Schema

FEWEST_STAYS = 10  # fewer would give too narrow a range, and say too much about each of them
MOST_VALUES = 2**19  # of one column, for its statistics
GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, whatever period the stays have


class Measured(NamedTuple):
    """One column's measurements, one stay after another."""

    values: np.ndarray
    counts: np.ndarray  # how many come from each stay that has any


def measurements(chunks: Iterable[np.ndarray]) -> list[Measured]:
    """Collect each column's measurements from `(stays, steps, columns)` arrays.

    A column with more than `MOST_VALUES` keeps a sample of its stays, so memory is bounded.
    """
    samples: list[_Sample] = []
    first = 0
    for x in chunks:
        samples = samples or [_Sample() for _ in range(x.shape[-1])]
        measured = np.moveaxis(~np.isnan(x), -1, 0).copy()
        for column, (sample, where) in enumerate(zip(samples, measured, strict=True)):
            sample.add(x[..., column][where], where.sum(axis=1, dtype="int32"), first)
        first += len(x)
    return [Measured(*map(np.concatenate, (sample.values, sample.counts))) for sample in samples]


class _Sample:
    """One column's stays whose lot is below a limit, which falls as they become too many."""

    def __init__(self) -> None:
        self.values: list[np.ndarray] = []
        self.counts: list[np.ndarray] = []
        self.lots: list[np.ndarray] = []
        self.size, self.limit = 0, 1.0

    def add(self, values: np.ndarray, counts: np.ndarray, first_stay: int) -> None:
        stays = np.flatnonzero(counts)
        self.values.append(values)
        self.counts.append(counts[stays])
        self.lots.append((first_stay + stays) * GOLDEN % 1)
        self.size += len(values)
        if self.size > MOST_VALUES or self.limit < 1:
            self._thin()

    def _thin(self) -> None:
        values, counts, lots = map(np.concatenate, (self.values, self.counts, self.lots))
        while counts[lots < self.limit].sum() > MOST_VALUES and self.limit > 2**-30:
            self.limit /= 2
        kept = lots < self.limit
        # The extremes stay, or a rare flag might be taken for a constant.
        kept[counts.cumsum().searchsorted([values.argmin(), values.argmax()], "right")] = True
        self.values = [values[kept.repeat(counts)]]
        self.counts, self.lots = [counts[kept]], [lots[kept]]


def has_names(cohort: Cohort) -> bool:
    """Whether the features have names, and not just the positions that stand in for them."""
    return cohort.features != [str(i) for i in range(cohort.shape[2])]


def columns_of(cohort: Cohort) -> Schema:
    """All of the schema that takes no pass over the values."""
    roles = [pair for table in cohort.roles.values() for pair in table.items()]
    return Schema(
        features=list(cohort.features),
        static_features=list(cohort.static_features),
        units=dict(cohort.units),
        summed=list(cohort.summed),
        window_minutes=cohort.window_minutes,
        horizon_hours=cohort.horizon_hours,
        label_names=list(cohort.label_names),
        classes=list(cohort.classes),
        wide=sorted({name for name, role in roles if role.endswith("feature")}),
    )


def schema_of(cohort: Cohort, measured: Sequence[Measured] | None = None) -> Schema:
    """The whole schema. `measured` holds the features' measurements if they are at hand."""
    measured = measurements(cohort.chunks()) if measured is None else measured
    series = dict(zip(cohort.features, measured, strict=False))
    markers = [name for name, column in series.items() if (column.values == 1).all()]
    static: dict[str, Measured] = {}
    if cohort.static is not None and cohort.static_features:
        columns = measurements([cohort.static[:, None]])
        static = dict(zip(cohort.static_features, columns, strict=True))
        flags = np.ravel(np.isin(cohort.static, (0, 1)).all(axis=0))
        markers += [name for name, flag in zip(static, flags, strict=True) if flag]
    return replace(
        columns_of(cohort), markers=markers, ranges=_ranges(series), static_ranges=_ranges(static)
    )


def _ranges(columns: dict[str, Measured]) -> dict[str, list[float]]:
    ranges = {}
    for name, (values, counts) in columns.items():
        if len(counts) >= FEWEST_STAYS and "=" not in name:  # a level's share has no unit
            means = np.add.reduceat(values, counts.cumsum() - counts, dtype=float) / counts
            sample = without_outliers(values[:: 1 + len(values) // 100_000]).astype(float)
            low, high = np.percentile(sample, (1, 99), method="nearest")
            points = np.array([low, *np.percentile(means, (10, 25, 50, 75, 90)), high])
            if width := high - low:
                finest = min(width, *np.abs(points[points != 0]))
                ranges[name] = points.round(1 - int(np.floor(np.log10(finest)))).tolist()
    return ranges
