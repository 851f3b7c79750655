"""Average events into the windows of a raw tensor. Every loader ends here."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from keras_fglstm.data.cohort import Cohort

MAX_GB = 8.0
PAGE = 2**32  # cells that the upper half of a 64-bit word can number
BLOCK = 2**20  # cells filled at a time
MICROSECONDS = 3_600_000_000  # in an hour


def count_steps(window_minutes: float, horizon_hours: float) -> int:
    """The number of windows up to the horizon. The last may be shorter than the others."""
    if not (0 < window_minutes < math.inf and 0 < horizon_hours < math.inf):
        raise ValueError(
            "The window and the horizon must be positive. "
            f"Received: window_minutes={window_minutes}, horizon_hours={horizon_hours}."
        )
    return max(1, math.ceil(round(horizon_hours * 60 / window_minutes, 9)))


class Windows:
    """Collects batches of events, in any order, and makes a `Cohort` of them.

    Window k covers `[k * w, (k + 1) * w)`, and an event at exactly the horizon joins the last.
    Each event that is kept takes eight bytes until `cohort` is called.

    Args:
        stays: The number of stays.
        features: The names of the features.
        window_minutes: The length of a window.
        horizon_hours: The time of prediction. Later events are dropped.
        summed: Features that are amounts, such as urine, to add up instead of averaging.
        max_gb: The largest tensor to make, in units of 10**9 bytes.

    Attributes:
        events: The number of events kept.
        dropped: Counts by reason. A loader adds its own.
    """

    def __init__(
        self,
        stays: int,
        features: Sequence[str],
        window_minutes: float,
        horizon_hours: float,
        summed: Collection[str] = (),
        max_gb: float = MAX_GB,
    ) -> None:
        self.features = list(features)
        self.window_minutes, self.horizon_hours = window_minutes, horizon_hours
        self.shape = (stays, count_steps(window_minutes, horizon_hours), len(features))
        size = 4 * math.prod(self.shape) / 1e9
        if size > max_gb:
            raise ValueError(
                f"The tensor would take {size:,.3g} GB, past the memory limit. Received: "
                f"(stays, steps, features)={self.shape}, max_gb={max_gb}. Use a longer "
                "window_minutes, a shorter horizon_hours or fewer features, or raise max_gb."
            )
        names = [summed] if isinstance(summed, str) else list(summed)
        if unknown := sorted(set(names) - set(features)):
            raise ValueError(f"Only features can be summed. Received: summed={unknown}.")
        self.summed = np.isin(self.features, names)
        self.events = 0
        self.dropped: Counter[str] = Counter()
        # Sorted runs of (cell << 32 | value), by page.
        self._runs: dict[int, list[np.ndarray]] = defaultdict(list)

    def add(
        self,
        stay: np.ndarray,
        hours: np.ndarray,
        feature: np.ndarray,
        value: np.ndarray,
        faults: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """Take events as four `(events,)` arrays. `stay` and `feature` are positions, not ids.

        Events of feature -1 are dropped, as are those where a mask in `faults` is true. Each
        counts once, under the first reason that applies.
        """
        with np.errstate(over="ignore"):
            value = np.asarray(value, np.float32)
        keep = np.ones(len(value), bool)
        for reason, wrong in {
            **(faults or {}),
            "events with no time": np.isnan(hours),
            "events before hour 0": hours < 0,
            "events after the horizon": hours > self.horizon_hours,
            "events with no value": np.isnan(value),
            "infinite values": np.isinf(value),
            "events of other features": feature < 0,
        }.items():
            wrong = wrong & keep
            self.dropped[reason] += int(np.count_nonzero(wrong))
            keep ^= wrong
        if not keep.all():
            stay, hours, feature, value = stay[keep], hours[keep], feature[keep], value[keep]
        if not len(value):
            return
        self.events += len(value)
        _, steps, width = self.shape
        # Whole microseconds, so that 5/3 hours is not a hair short of the sixth 20-minute window.
        time = np.rint(np.asarray(hours, np.float64) * MICROSECONDS).astype(np.int64)
        step = np.minimum(time // round(self.window_minutes * MICROSECONDS / 60), steps - 1)
        cell = (stay.astype(np.int64) * steps + step) * width + feature.astype(np.int64)
        packed = (cell & (PAGE - 1)).view(np.uint64) << 32 | value.view(np.uint32)
        pages = int(cell.max()) // PAGE + 1
        for page in range(pages):
            run = packed if pages == 1 else packed[cell // PAGE == page]
            run.sort()
            self._runs[page].append(run)

    def cohort(self, stay_ids: Any, **known: Any) -> Cohort:
        """Fill the tensor. `known` holds further arguments of `Cohort`, such as `y`."""
        x = np.empty(self.shape, np.float32)
        with ThreadPoolExecutor(4) as pool:
            for page, start in enumerate(range(0, x.size, PAGE)):
                cells, runs = x.reshape(-1)[start : start + PAGE], self._runs[page]
                edges = np.arange(0, len(cells), BLOCK, dtype=np.uint64) << 32
                cuts = [np.split(run, run.searchsorted(edges[1:])) for run in runs]
                blocks = ([pieces[i] for pieces in cuts] for i in range(len(edges)))
                list(pool.map(partial(self._fill, cells, start), range(len(edges)), blocks))
        self._runs.clear()
        return Cohort(
            x,
            self.features,
            stay_ids,
            window_minutes=self.window_minutes,
            horizon_hours=self.horizon_hours,
            summed=[name for name, on in zip(self.features, self.summed, strict=True) if on],
            dropped=self.dropped,
            **known,
        )

    def _fill(self, cells: np.ndarray, start: int, block: int, pieces: list[np.ndarray]) -> None:
        """Write one block of the page `cells`, which begins at cell `start` of the tensor."""
        cells[block * BLOCK : (block + 1) * BLOCK] = np.nan
        if not (pieces := [piece for piece in pieces if len(piece)]):
            return
        # Sorting by value too makes the sums the same whatever the order of the rows.
        packed = pieces[0] if len(pieces) == 1 else np.sort(np.concatenate(pieces))
        cell, values = (packed >> 32).view(np.int64), packed.astype(np.uint32).view(np.float32)
        first = np.flatnonzero(np.append(True, cell[1:] != cell[:-1]))
        total = np.add.reduceat(values, first, dtype=np.float64)
        count, cell = np.diff(first, append=len(packed)), cell[first]
        if self.summed.any():
            count[self.summed[(start + cell) % self.shape[2]]] = 1
        cells[cell] = total / count


@dataclass(frozen=True)
class Layout:
    """What a user asked of a tensor whose stays, and perhaps features, are not yet known."""

    features: Sequence[str] | None
    window_minutes: float
    horizon_hours: float
    summed: Collection[str]
    max_gb: float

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
        """Check a loader's arguments, and take from `like` those left at their defaults."""
        count_steps(window_minutes, horizon_hours)
        if features is not None:
            features = [features] if isinstance(features, str) else [*map(str, features)]
            if not features or len(set(features)) < len(features):
                raise ValueError(f"Name each feature once. Received: features={features}.")
        if like is None:
            return cls(features, window_minutes, horizon_hours, summed, max_gb)
        for name, given, default in (
            ("features", features, None),
            ("window_minutes", window_minutes, 20),
            ("horizon_hours", horizon_hours, 48),
            ("summed", list(summed), []),
        ):
            if given not in (default, getattr(like, name)):
                raise ValueError(
                    f"With like=, {name} is the training cohort's: {getattr(like, name)}. "
                    f"Received: {name}={given}. Leave it out."
                )
        return cls(like.features, like.window_minutes, like.horizon_hours, like.summed, max_gb)

    def windows(self, stays: int, found: Sequence[str]) -> Windows:
        """Windows for the features asked for, or else for those `found` in the data."""
        features = found if self.features is None else self.features
        return Windows(
            stays, features, self.window_minutes, self.horizon_hours, self.summed, self.max_gb
        )
