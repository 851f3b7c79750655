"""What a ward keeps of each patient, and how it brings the model up to date on many of them.

A bed has three layers. Its recent events can still be corrected. Its rows are the windows that
they and all earlier events made. Its states are the model's, before some of those windows, and
only save time: a replay starts from the latest one that still holds, or else from admission.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from keras import tree

from keras_fglstm.streaming.clock import CLOSING, Time
from keras_fglstm.streaming.plan import Plan
from keras_fglstm.streaming.readings import Event, Value, Variables

# A state is far larger than a window's row, so only those of this many latest steps are all kept.
# Of the earlier ones that a late result may need, one in this many is.
STRIDE = 8


@dataclass
class Bed:
    """One patient.

    Attributes:
        admitted: The stay's hour 0.
        static: `(variables,)`.
        newest: `(features,)`: each feature's window value that changed last, for the unit check.
        first_open: The first window that still takes events.
        events: Those of each open window.
        changed: The windows whose rows do not show their events yet.
        rows: The `(features,)` of each window that has had an event.
        states: The model's state before a step, by step.
    """

    admitted: Time
    static: np.ndarray
    newest: np.ndarray
    first_open: int = 0
    events: dict[int, dict[Event, Value]] = field(default_factory=dict)
    changed: set[int] = field(default_factory=set)
    rows: dict[int, np.ndarray] = field(default_factory=dict)
    states: dict[int, np.ndarray] = field(default_factory=dict)

    def put(self, windows: Sequence[int], event: Event, value: Value) -> None:
        for window in windows:
            events = self.events.setdefault(window, {})
            if events.get(event) != value:
                events[event] = value
                self.changed.add(window)

    def remove(self, windows: Sequence[int], event: Event) -> None:
        for window in windows:
            if self.events.get(window, {}).pop(event, None) is not None:
                self.changed.add(window)
                if not self.events[window]:
                    del self.events[window]

    def last_measured(self, step: int) -> int:
        """The latest window up to `step` that has an event, and at least the first open one."""
        if step in self.events:  # as it mostly is, which spares a look at every open window
            return step
        return max([self.first_open, *(window for window in self.events if window <= step)])

    def close(self, first_open: int) -> None:
        """Let go of the events before this window, which their rows must already show."""
        for window in range(self.first_open, first_open):
            self.events.pop(window, None)
        self.first_open = max(self.first_open, first_open)

    def packed(self) -> dict[str, Any]:
        """All but the arrays of `rows` and `states`, for JSON."""
        return {
            "admitted": self.admitted,
            "static": self.static.tolist(),
            "newest": self.newest.tolist(),
            "first_open": self.first_open,
            "events": [[window, [*events.items()]] for window, events in self.events.items()],
            "changed": sorted(self.changed),
            "rows": [*self.rows],
            "states": [*self.states],
        }

    @classmethod
    def unpacked(cls, saved: dict[str, Any], rows: Any, states: Any) -> Bed:
        """Undo `packed`. The bed takes its arrays from the iterators `rows` and `states`."""
        return cls(
            Time(*saved["admitted"]),
            np.array(saved["static"], "float32"),
            np.array(saved["newest"], "float32"),
            saved["first_open"],
            {window: {tuple(e): v for e, v in events} for window, events in saved["events"]},
            set(saved["changed"]),
            {window: next(rows).copy() for window in saved["rows"]},
            {step: next(states).copy() for step in saved["states"]},
        )


class Question(NamedTuple):
    """A bed whose risk is asked for at a step.

    Attributes:
        window: The window that fills that step: the step itself, or CLOSING.
        measured: The bed's `last_measured` there.
    """

    bed: Bed
    step: int
    window: int
    measured: int

    def rows(self, first: int, empty: np.ndarray) -> list[np.ndarray]:
        """Those from step `first` to this one, with `empty` where nothing was measured."""
        rows = self.bed.rows
        return [rows.get(window, empty) for window in (*range(first, self.step), self.window)]

    def keeps(self, step: int) -> bool:
        """Whether the state before `step` is worth its memory."""
        may_be_replayed = self.bed.first_open - STRIDE < step <= self.measured + STRIDE
        return step > self.step + 1 - STRIDE or (may_be_replayed and step % STRIDE == 0)


def refresh(questions: Sequence[Question], variables: Variables, empty: np.ndarray) -> None:
    """Make the rows that these questions read show their events, and drop the states they undo."""
    due = []
    for bed, step, _, _ in questions:
        windows = sorted(window for window in bed.changed if window <= step)
        due += [(bed, window) for window in windows]
        first = next((window for window in windows if window != CLOSING), None)
        if first is not None:
            bed.states = {before: state for before, state in bed.states.items() if before <= first}
    if not due:
        return
    rows = variables.windowed([bed.events.get(window, {}) for bed, window in due])
    old = np.array([bed.rows.get(window, empty) for bed, window in due])
    differs = (rows != old) & ~(np.isnan(rows) & np.isnan(old))
    for (bed, window), row, columns in zip(due, rows, differs, strict=True):
        np.copyto(bed.newest, row, where=columns)
        bed.rows[window] = row.copy()
        bed.changed.remove(window)


def answer(questions: Sequence[Question], plan: Plan, empty: np.ndarray) -> np.ndarray:
    """`(questions, outputs)`. Each bed goes on from its own latest state that still holds."""
    starts = [max([0, *(step for step in q.bed.states if step <= q.step)]) for q in questions]
    # With the longest replays first, the beds of a batch that go on are always its first ones.
    order = sorted(range(len(questions)), key=lambda i: starts[i] - questions[i].step)
    outputs = np.empty((len(questions), plan.width), "float32")
    for first in range(0, len(order), plan.sizes[-1]):
        batch = order[first : first + plan.sizes[-1]]
        outputs[batch] = _replay([(questions[i], starts[i]) for i in batch], plan, empty)
    for question in questions:
        bed = question.bed
        bed.states = {step: state for step, state in bed.states.items() if question.keeps(step)}
    return outputs


def _replay(batch: list[tuple[Question, int]], plan: Plan, empty: np.ndarray) -> np.ndarray:
    """Advance some beds together, each from the step beside it to the one that is asked for."""
    new = np.zeros(plan.size, "float32")
    state = np.array([question.bed.states.get(start, new) for question, start in batch])
    static = np.array([question.bed.static for question, _ in batch])
    series = [question.rows(start, empty) for question, start in batch]
    ranks = [x.ndim for x in tree.flatten(plan.graph.inputs)]
    results = np.empty((len(batch), plan.width), "float32")
    for taken in range(len(series[0])):
        x = np.array([rows[taken] for rows in series if taken < len(rows)])
        beds = len(x)
        outputs, state = plan([x if rank == 3 else static[:beds] for rank in ranks], state[:beds])
        results[:beds] = np.concatenate([y.reshape(beds, -1) for y in outputs], axis=1)
        for (question, start), after in zip(batch, state, strict=False):
            step = start + taken + 1
            is_closing = step > question.step and question.window == CLOSING
            if question.keeps(step) and not is_closing:
                question.bed.states[step] = after.copy()
    return results
