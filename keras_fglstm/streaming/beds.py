"""What a ward keeps of each patient, and how it brings the model up to date on many of them.

A bed has three layers. Its recent events can still be corrected. Its rows are the windows that
they and all earlier events made. Its states are the model's, before some of those windows, and
only save time: a replay starts from the latest one that still holds, or else from admission.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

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
        first_open: The first window that still takes events.
        events: Those of each open window.
        changed: The windows whose rows do not show their events yet.
        rows: The `(features,)` of each window that has had an event.
        states: The model's state before a step, by step.
    """

    admitted: Time
    static: np.ndarray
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
            "first_open": self.first_open,
            "events": [[window, [*events.items()]] for window, events in self.events.items()],
            "changed": sorted(self.changed),
            "rows": [*self.rows],
            "states": [*self.states],
        }

    @classmethod
    def unpacked(cls, saved: dict[str, Any], rows: Any, states: Any) -> "Bed":
        """Undo `packed`. The bed takes its arrays from the iterators `rows` and `states`."""
        return cls(
            Time(*saved["admitted"]),
            np.array(saved["static"], "float32"),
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

    def row(self, step: int, empty: np.ndarray) -> np.ndarray:
        return self.bed.rows.get(self.window if step == self.step else step, empty)

    def keeps(self, step: int) -> bool:
        """Whether the state before `step` is worth its memory."""
        may_be_replayed = self.bed.first_open - STRIDE < step <= self.measured + STRIDE
        return step > self.step + 1 - STRIDE or (may_be_replayed and step % STRIDE == 0)


def refresh(questions: Sequence[Question], variables: Variables) -> None:
    """Make the rows that these questions read show their events, and drop the states they undo."""
    due = [(q.bed, window) for q in questions for window in q.bed.changed if window <= q.step]
    if not due:
        return
    rows = variables.windowed([bed.events.get(window, {}) for bed, window in due])
    for (bed, window), row in zip(due, rows, strict=True):
        if window != CLOSING:
            bed.states = {step: state for step, state in bed.states.items() if step <= window}
        bed.rows[window] = row.copy()
        bed.changed.remove(window)


def answer(questions: Sequence[Question], plan: Plan, ranks: Sequence[int], empty: Any) -> Any:
    """`(questions, outputs)`. All beds advance together, each from its own latest state.

    `ranks` holds the rank of each of the model's inputs, and `empty` a row with no measurement.
    """
    steps = np.array([max((s for s in q.bed.states if s <= q.step), default=0) for q in questions])
    last = np.array([question.step for question in questions])
    new = np.zeros(plan.size, "float32")
    states = [q.bed.states.get(s, new) for q, s in zip(questions, steps.tolist(), strict=True)]
    results: list[Any] = [None] * len(questions)
    while waiting := [(i, int(steps[i])) for i in np.flatnonzero(steps <= last).tolist()]:
        by_rank = {
            3: np.array([questions[i].row(step, empty) for i, step in waiting]),
            2: np.array([questions[i].bed.static for i, _ in waiting]),
        }
        before = np.array([states[i] for i, _ in waiting])
        outputs, after = plan([by_rank[rank] for rank in ranks], before)
        joined = np.concatenate([y.reshape(len(y), -1) for y in outputs], axis=1)
        for (i, step), output, state in zip(waiting, joined, after, strict=True):
            question, results[i], states[i] = questions[i], output, state.copy()
            is_closing = step == question.step and question.window == CLOSING
            if question.keeps(step + 1) and not is_closing:
                question.bed.states[step + 1] = states[i]
        steps += 1
    for question in questions:
        bed = question.bed
        bed.states = {step: state for step, state in bed.states.items() if question.keeps(step)}
    return np.array(results)
