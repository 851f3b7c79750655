"""Average events into the windows of a raw tensor. Every loader ends here."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from numbers import Real
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_fglstm.data.arguments import check_type, list_of_names
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.steps import Steps, edges_of

MAX_GB = 8.0
MAX_STEPS = 100_000  # of a whole stay. More are taken for the work of a wrong time
PAGE = 2**26  # cells whose events are held together, and let go as soon as they are filled in
BLOCK = 2**19  # cells filled at a time, or fewer if they have more events than this
SLAB = 2**22  # events in one allocation, large enough for the system to take it back when freed
MICROSECONDS = 3_600_000_000  # in an hour


def count_steps(window_minutes: float, horizon_hours: float | None) -> int:
    """The number of windows up to the horizon. The last may be shorter than the others."""
    if horizon_hours is None:
        raise ValueError(
            "This source needs a horizon: whole stays are read only from tables, by load_events. "
            "Received: horizon_hours=None. Pass a number of hours, and no like= of whole stays."
        )
    check_type("window_minutes", window_minutes, Real, "a number")
    check_type("horizon_hours", horizon_hours, Real, "a number")
    if not (0 < window_minutes < math.inf and 0 < horizon_hours < math.inf):
        raise ValueError(
            "The window and the horizon must be positive. "
            f"Received: window_minutes={window_minutes}, horizon_hours={horizon_hours}."
        )
    return max(1, math.ceil(round(horizon_hours * 60 / window_minutes, 9)))


def window_microseconds(window_minutes: float) -> int:
    return max(1, round(window_minutes * MICROSECONDS / 60))


def step_of(hours: ArrayLike, window_minutes: float) -> np.ndarray:
    """The step of each finite time, in hours since hour 0. Step k covers `[k * w, (k + 1) * w)`."""
    return _whole_microseconds(hours) // window_microseconds(window_minutes)


def time_faults(hours: np.ndarray, horizon_hours: float) -> dict[str, np.ndarray]:
    """Masks, by reason, of the events that belong in no window."""
    return {
        "events with no time": np.isnan(hours),
        "events before hour 0": hours < 0,
        "events after the horizon": hours > horizon_hours,
    }


def value_faults(value: np.ndarray) -> dict[str, np.ndarray]:
    return {"events with no value": np.isnan(value), "infinite values": np.isinf(value)}


def sift(faults: Mapping[str, np.ndarray], dropped: Counter[str]) -> np.ndarray:
    """The mask of events with no fault. Each other counts once, under its first reason."""
    keep = np.ones(len(next(iter(faults.values()))), bool)
    for reason, wrong in faults.items():
        wrong = wrong & keep
        dropped[reason] += int(np.count_nonzero(wrong))
        keep ^= wrong
    return keep


def as_float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(values, np.float32)


class Windows:
    """Collects batches of events, in any order and from any thread, and makes a `Cohort` of them.

    Window k covers `[k * w, (k + 1) * w)`, and an event at exactly the horizon joins the last.
    Each event that is kept takes eight bytes until `cohort` is called.

    Args:
        stays: The number of stays.
        features: The names of the features.
        window_minutes: The length of a window.
        horizon_hours: The time of prediction. Later events are dropped. None with `lengths`.
        summed: Features that are amounts, such as urine, to add up instead of averaging.
        max_gb: The largest tensor to make, in units of 10**9 bytes.
        lengths: For whole stays, the steps of each, which must hold all its events.

    Attributes:
        events: The number of events kept.
        dropped: Counts by reason. A loader adds its own.
    """

    def __init__(
        self,
        stays: int,
        features: Sequence[str],
        window_minutes: float,
        horizon_hours: float | None,
        summed: Collection[str] = (),
        max_gb: float = MAX_GB,
        lengths: np.ndarray | None = None,
    ) -> None:
        self.features = list(features)
        self.window_minutes, self.horizon_hours = window_minutes, horizon_hours
        if lengths is None:
            lengths = np.broadcast_to(count_steps(window_minutes, horizon_hours), stays)
        steps = int(lengths.max()) if stays else count_steps(window_minutes, horizon_hours)
        self.lengths, self.shape = lengths, (stays, steps, len(features))
        size = 4 * lengths.sum(dtype=float) * len(features) / 1e9
        if size > max_gb:
            raise ValueError(
                f"The tensor would take {size:,.3g} GB, past the memory limit. Received: "
                f"(stays, steps, features)={self.shape}, max_gb={max_gb}. Use a longer "
                "window_minutes, a shorter horizon_hours or fewer features, or raise max_gb."
            )
        names = list_of_names("summed", summed)
        if unknown := sorted(set(names) - set(features)):
            raise ValueError(f"Only features can be summed. Received: summed={unknown}.")
        self.summed = np.isin(self.features, names)
        self.events = 0
        self.dropped: Counter[str] = Counter()
        self._window = window_microseconds(window_minutes)
        self._last_hour = math.inf if horizon_hours is None else horizon_hours
        self._edges = edges_of(lengths)
        self._added = self.summed.copy()  # also rates and levels, which are not `summed` to a model
        self._categories: list[Sequence[int]] = []
        # Sorted runs of (cell << 32 | value), by page.
        self._runs: dict[int, list[np.ndarray]] = defaultdict(list)
        self._spare: dict[int, np.ndarray] = {}  # what is left of each page's latest slab
        self._lock = Lock()

    def add(
        self,
        stay: np.ndarray,
        hours: np.ndarray,
        feature: np.ndarray,
        value: np.ndarray,
        faults: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """Take events as four `(events,)` arrays. `stay` and `feature` are positions, not ids.

        Events of feature -1 are dropped, as are those where a mask in `faults` is true.
        """
        value, dropped = as_float32(value), Counter[str]()
        faults = {**(faults or {}), **time_faults(hours, self._last_hour), **value_faults(value)}
        keep = sift(faults | {"events of other features": feature < 0}, dropped)
        with self._lock:
            self.dropped.update(dropped)
        if not keep.all():
            stay, hours, feature, value = stay[keep], hours[keep], feature[keep], value[keep]
        self._hold(self.rows_of(stay, hours), feature, value)

    def rows_of(self, stay: np.ndarray, hours: np.ndarray) -> np.ndarray:
        """Where times inside the stays fall among the steps of all, one stay after another."""
        step = step_of(hours, self.window_minutes)
        if self.horizon_hours is not None:
            step = np.minimum(step, self.shape[1] - 1)
        elif (step >= self.lengths.take(stay)).any():
            raise ValueError("An event must lie inside its stay. Received: one after `lengths`.")
        return self._edges.take(stay) + step

    def add_intervals(
        self,
        stay: np.ndarray,
        hours: np.ndarray,
        end: np.ndarray,
        feature: np.ndarray,
        rate: np.ndarray,
    ) -> None:
        """Take rates that hold from `hours` to `end`, and that overlap the horizon's span.

        A window gets its mean rate, or for a summed feature the amount, at `rate` an hour.
        Intervals that run together add up. The window after an end gets 0, so that no model
        carries the rate forward.
        """
        self._added[feature] = True
        last_hour = self.horizon_hours or self.shape[1] * self.window_minutes / 60
        horizon, steps = round(last_hour * MICROSECONDS), self.lengths.take(stay)
        start, stop = (_whole_microseconds(t.clip(0, last_hour)) for t in (hours, end))
        first, last = start // self._window, np.minimum(-(-stop // self._window), steps - 1)
        counts = last - first + 1
        for rows in np.array_split(np.arange(len(stay)), 1 + counts.sum() // 2**20):
            row = rows.repeat(counts[rows])
            step = first[row] + np.arange(len(row)) - row.searchsorted(row)
            opens, closes = step * self._window, np.minimum((step + 1) * self._window, horizon)
            overlap = (np.minimum(stop[row], closes) - np.maximum(start[row], opens)).clip(0)
            whole = np.where(self.summed[feature[row]], MICROSECONDS, closes - opens)
            amounts = as_float32(rate[row] * (overlap / whole))
            self._hold(self._edges[stay[row]] + step, feature[row], amounts)

    def add_category(self, levels: Sequence[int]) -> None:
        """Declare these features the levels of one category, whose events each have the value 1.

        A window that has any gets each level's share of them.
        """
        self._added[list(levels)] = True
        self._categories.append(levels)

    def cohort(self, stay_ids: Any, **known: Any) -> Cohort:
        """Fill the tensor. `known` holds further arguments of `Cohort`, such as `y`."""
        x = np.empty((self._edges[-1], self.shape[2]), np.float32)
        self._spare.clear()
        size = max(1, min(BLOCK, BLOCK * x.size // max(1, self.events)))
        with ThreadPoolExecutor(4) as pool:
            for page, start in enumerate(range(0, x.size, PAGE)):
                cells, runs = x.reshape(-1)[start : start + PAGE], self._runs.pop(page, [])
                edges = np.arange(0, len(cells) + size, size, dtype=np.uint64) << 32
                cuts = [(run, run.searchsorted(edges).tolist()) for run in runs]
                blocks = range(len(edges) - 1)
                list(pool.map(partial(self._fill, cells, start, cuts, size), blocks))
        for levels in self._categories:
            for rows in np.array_split(x, 1 + x.size // 2**22):
                counts = rows[:, levels]
                unseen = np.isnan(counts).all(axis=1, keepdims=True)
                counts = np.nan_to_num(counts)
                total = np.maximum(counts.sum(axis=1, keepdims=True), 1)
                rows[:, levels] = np.where(unseen, np.nan, counts / total)
        return Cohort(
            Steps.of_rows(x, self.lengths) if self.horizon_hours is None else x.reshape(self.shape),
            self.features,
            stay_ids,
            window_minutes=self.window_minutes,
            horizon_hours=self.horizon_hours,
            summed=[name for name, on in zip(self.features, self.summed, strict=True) if on],
            dropped=self.dropped,
            **known,
        )

    def _hold(self, row: np.ndarray, feature: np.ndarray, value: np.ndarray) -> None:
        if not len(value):
            return
        cell = row * self.shape[2] + feature
        packed = (cell & (PAGE - 1)).view(np.uint64) << 32 | value.view(np.uint32)
        pages = range(cell.min() // PAGE, cell.max() // PAGE + 1)
        for page in pages:
            events = packed if len(pages) == 1 else packed[cell // PAGE == page]
            if not len(events):
                continue
            with self._lock:
                if len(self._spare.get(page, ())) < len(events):
                    self._spare[page] = np.empty(max(SLAB, len(events)), np.uint64)
                run, self._spare[page] = np.split(self._spare[page], [len(events)])
                self._runs[page].append(run)
                self.events += len(run)
            run[:] = events
            run.sort()

    def _fill(
        self,
        cells: np.ndarray,
        start: int,
        cuts: list[tuple[np.ndarray, list[int]]],
        size: int,
        block: int,
    ) -> None:
        """Write one block of `size` cells of the page `cells`, which begins at cell `start`."""
        cells[block * size : (block + 1) * size] = np.nan
        pieces = [run[at[block] : at[block + 1]] for run, at in cuts if at[block] < at[block + 1]]
        if not pieces:
            return
        # Sorting by value too makes the sums the same whatever the order of the rows.
        packed = pieces[0] if len(pieces) == 1 else np.sort(np.concatenate(pieces))
        cell, values = (packed >> 32).view(np.int64), packed.astype(np.uint32).view(np.float32)
        cells[cell] = values
        # Most cells have one event, and are now done.
        again = cell[1:] == cell[:-1]
        shared = np.flatnonzero(np.append(again, False) | np.append(False, again))
        if len(shared):
            cell, values = cell[shared], values[shared]
            first = np.flatnonzero(np.append(True, cell[1:] != cell[:-1]))
            total = np.add.reduceat(values, first, dtype=np.float64)
            count, cell = np.diff(first, append=len(cell)), cell[first]
            count[self._added[(start + cell) % self.shape[2]]] = 1
            cells[cell] = total / count


def _whole_microseconds(hours: ArrayLike) -> np.ndarray:
    """So that 5/3 hours is not a hair short of the sixth 20-minute window."""
    return np.rint(np.asarray(hours, np.float64) * MICROSECONDS).astype(np.int64)
