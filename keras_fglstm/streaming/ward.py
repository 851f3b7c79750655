"""Raw events in, risks out."""

import math
import threading
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Real
from os import PathLike
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_fglstm._collector import collector_paused
from keras_fglstm._files import Format
from keras_fglstm.data.arguments import check_type
from keras_fglstm.data.matching import Matcher
from keras_fglstm.data.windows import MAX_STEPS
from keras_fglstm.models.prediction import SIZES, opened
from keras_fglstm.schema import Schema
from keras_fglstm.streaming import identity
from keras_fglstm.streaming.beds import Bed, Question, answer, refresh
from keras_fglstm.streaming.clock import Grid, Time
from keras_fglstm.streaming.explaining import Explainer, Explanation
from keras_fglstm.streaming.plan import Plan
from keras_fglstm.streaming.readings import Event, Value, Variables
from keras_fglstm.streaming.stream import Id, plain_id

FORMAT = Format("Ward", 1)
LONGEST_SILENCE = 1_000  # windows, so that a mistaken `now` cannot cost hours of steps


class Ward:
    """Keep each patient's risk up to date from raw events, which may come in any order.

    `risk(now)` is what `models.predict` gives, at the step that holds `now`, on the table of all
    events observed so far. Its cost does not grow with the stay. Times are all datetimes with a
    time zone, all datetimes with none, or all hours on one clock. A call that raises an error
    changes nothing, and several threads may share a ward.

    Args:
        model: A model that `Stream` can run and that has a schema, or its `.keras` file.
        late_hours: How much older an event may be than the patient's latest one that `risk` has
            used. Before a patient's first risk there is no limit.
        accept_shift: The inputs whose values may lie far outside the training range. True accepts
            them all, and times after the training horizon too.

    Attributes:
        dropped: Counts by reason of the events that the loader would leave out too, since the
            ward was made or loaded.

    Example:
        ```python
        ward = Ward(model)
        ward.admit("bed 4", admitted, static={"Age": 71})
        ward.observe("bed 4", measured, "Lactate", 3.1)
        ward.risk(now)  # {"bed 4": array of outputs}
        ```
    """

    def __init__(
        self,
        model: keras.Model | str | PathLike[str],
        *,
        late_hours: float = 72,
        accept_shift: bool | Collection[str] = False,
    ) -> None:
        check_type("late_hours", late_hours, Real, "a number")
        if not 0 <= late_hours < math.inf:
            raise ValueError(f"`late_hours` must be finite and at least 0. Received: {late_hours=}")
        self._model = opened(model, compile=False)
        self._plan = Plan(self._model, SIZES)
        self._schema = schema = _schema_of(self._model, self._plan)
        self._identity = identity.record(self._plan)
        self._matcher = Matcher(schema, (), accept_shift)
        self._series = Variables(schema.features, schema, "features")
        self._statics = Variables(schema.static_features, schema, "static variables")
        self._explainer = Explainer(self._model, self._plan, schema)
        goes_on = accept_shift is True or all(y.ndim > 2 for y in self._model.outputs)
        self._grid = Grid(schema.window_minutes, schema.horizon_hours, goes_on)
        self._late_hours = float(late_hours)
        self._empty = np.full(len(schema.features), np.nan, "float32")
        self._beds: dict[Id, Bed] = {}
        self._has_answered = False
        self._lock = threading.Lock()
        self.dropped: Counter[str] = Counter()

    @property
    def patients(self) -> list[Id]:
        """The ids of those on the ward, in the order of the calls to `admit`."""
        with self._lock:
            return [*self._beds]

    def admit(self, id: Id, admitted: Any, static: Mapping[str, Any] | None = None) -> None:
        """Start a stay.

        Args:
            id: A string or an integer that no patient on the ward has.
            admitted: The stay's hour 0, from which its windows count.
            static: The static variables by name, with a category's level as text. None or NaN
                says that one is unknown. One that is left out is unknown too, with a warning.
        """
        id, start = plain_id(id), Time.of(admitted)
        row, names = (
            self._statics.row({} if static is None else static),
            self._schema.static_features,
        )
        if lacking := [name for column, name in enumerate(names) if column not in row]:
            warnings.warn(
                f"The model reads the static variables {names}. Received: none for {lacking}, "
                "which count as unknown. To say that they are, give them as None.",
                stacklevel=2,
            )
        values = np.array([row.get(column, np.nan) for column in range(len(names))], "float32")
        with self._lock:
            if id in self._beds:
                raise ValueError(
                    f"An id has one stay at a time. Received: {id!r}, who is on the ward. Call "
                    "discharge first, or set_static to correct a static variable."
                )
            if other := next(iter(self._beds.values()), None):
                start.since(other.admitted)  # refuses another kind of time
            self._beds[id] = Bed(start, values, self._empty.copy())

    def set_static(self, id: Id, static: Mapping[str, Any]) -> None:
        """Add or correct some static variables. The next risk replays that patient's stay."""
        row = self._statics.row(static)
        with self._lock:
            bed = self._bed(id)
            values = bed.static.copy()
            values[[*row]] = [*row.values()]
            if not np.array_equal(values, bed.static, equal_nan=True):
                bed.static, bed.states = values, {}

    def discharge(self, id: Id) -> None:
        """Forget a patient. The id is then free for another stay."""
        with self._lock:
            self._bed(id)
            del self._beds[id]

    def observe(
        self,
        id: Id,
        time: Any,
        name: str,
        value: Any,
        unit: str | None = None,
        reading: Id | None = None,
    ) -> None:
        """Take one measurement. It replaces one with the same patient, time, name and reading.

        As in `load_events`, an event with no value, before admission or after the model's horizon
        is left out. `dropped` counts those.

        Args:
            id: A patient on the ward.
            time: When it was measured, and not when the result came.
            name: One of the model's features, in any letter case.
            value: A number, a category's level, or 1 for a marker. None and NaN are no value.
            unit: If it is given and the model has one, the two must agree.
            reading: A string or an integer that tells true readings at the same time apart. They
                are then averaged or summed, as the rows of a table are.

        Raises:
            ValueError: For an unknown patient or name, another unit, another kind of time, a value
                that is no finite number, or an event that is later than `late_hours` allows.
        """
        with self._lock:
            self._take(*self._read(id, time, name, value, unit, reading))

    def observe_many(self, events: Iterable[Sequence[Any]]) -> None:
        """Take all of these events or none. Each holds the arguments of `observe`, in order."""
        events = list(events)  # before the lock, since making them may take time or use the ward
        with self._lock:
            for checked in [self._read(*event) for event in events]:
                self._take(*checked)

    def withdraw(self, id: Id, time: Any, name: str, reading: Id | None = None) -> bool:
        """Take back a measurement, within `late_hours`. Returns whether the ward had it."""
        with self._lock:
            bed, windows, event = self._locate(id, time, self._series.find(name), reading)
            found = any(event in bed.events.get(window, ()) for window in windows)
            bed.remove(windows, event)
            return found

    def risk(self, now: Any) -> dict[Id, np.ndarray]:
        """The `(outputs,)` of each patient who was admitted by `now`.

        All events in the window that holds `now` count, and those in later windows never do. `now`
        may go back. A patient gets NaN, with a warning, past the horizon of a model with one output
        for each stay, or after 1,000 windows with no event.

        Raises:
            ValueError: For another kind of time, or if an input's newest values lie far outside the
                training range in nearly all of at least three patients, as with a wrong unit.
        """
        time = Time.of(now)
        with self._lock, collector_paused():
            elapsed = {id: time.since(bed.admitted) for id, bed in self._beds.items()}
            found = {id: self._question(id, span) for id, span in elapsed.items() if span >= 0}
            asked = {id: question for id, question in found.items() if question}
            if others := [id for id in found if id not in asked]:
                warnings.warn(self._no_risk(others, now), stacklevel=2)
            risks = np.full((len(found), self._plan.width), np.nan, "float32")
            if asked:
                risks[[id in asked for id in found]] = self._answer([*asked.values()])
        return dict(zip(found, risks, strict=True))

    def explain(self, id: Id, now: Any) -> Explanation:
        """Split a patient's risk among the inputs, by integrated gradients over the whole stay."""
        with self._lock:
            elapsed = Time.of(now).since(self._bed(id).admitted)
            if elapsed < 0 or not (question := self._question(id, elapsed)):
                raise ValueError(self._no_risk([id], now))
            refresh([question], self._series, self._empty)
            (risk,) = answer([question], self._plan, self._empty)
            x, static = np.array(question.rows(0, self._empty)), question.bed.static
        return self._explainer(x, static, risk)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the whole ward at one moment to a versioned `.npz` file with no pickle."""
        with self._lock:
            beds = self._beds.values()
            packed = [bed.packed() | {"id": id} for id, bed in self._beds.items()]
            FORMAT.write(
                path,
                {"late_hours": self._late_hours, "beds": packed, **self._identity},
                rows=np.array([row for bed in beds for row in bed.rows.values()]),
                states=np.array([state for bed in beds for state in bed.states.values()]),
            )

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        model: keras.Model | str | PathLike[str],
        *,
        accept_shift: bool | Collection[str] = False,
    ) -> Ward:
        """Go on from what `save` wrote. `model` must have the same weights and settings as then."""
        header, arrays = FORMAT.read(path)
        ward = cls(model, late_hours=header["late_hours"], accept_shift=accept_shift)
        identity.check(header, ward._identity, path)
        rows, states = iter(arrays["rows"]), iter(arrays["states"])
        ward._beds = {saved["id"]: Bed.unpacked(saved, rows, states) for saved in header["beds"]}
        return ward

    def _bed(self, id: Id) -> Bed:
        if id not in self._beds:
            raise ValueError(
                f"A patient must be on the ward. Received: id={id!r}, who has not been admitted or "
                "has been discharged. Call admit first."
            )
        return self._beds[id]

    def _locate(
        self, id: Id, time: Any, variable: str, reading: Id | None
    ) -> tuple[Bed, list[int], Event]:
        """An event's bed and windows, of which it has none before admission or past the end."""
        bed = self._bed(id)
        elapsed = Time.of(time).since(bed.admitted)
        event = elapsed, variable, None if reading is None else plain_id(reading)
        if elapsed < 0 or self._grid.has_ended(elapsed):
            return bed, [], event
        windows = self._grid.windows(elapsed)
        if windows[0] < bed.first_open:
            raise ValueError(
                f"An event may be at most late_hours={self._late_hours:g} older than the patient's "
                f"latest. Received: {variable!r} at {time} for id {id!r}. To use it, discharge the "
                "patient, admit them again and observe their whole stay."
            )
        if windows[0] >= MAX_STEPS:
            raise ValueError(
                f"A stay has at most {MAX_STEPS:,} windows. Received: {variable!r} at {time} "
                f"for id {id!r}. Check that time, and the time of admission."
            )
        return bed, windows, event

    def _read(
        self, id: Id, time: Any, name: str, value: Any, unit: Any = None, reading: Any = None
    ) -> tuple[Bed, list[int], Event, Value | None]:
        variable = self._series.find(name, unit)
        return *self._locate(id, time, variable, reading), self._series.value(variable, value)

    def _take(self, bed: Bed, windows: list[int], event: Event, value: Value | None) -> None:
        if value is None:
            self.dropped["events with no value"] += 1
        elif windows:
            bed.put(windows, event, value)
        else:
            self.dropped[
                "events before hour 0" if event[0] < 0 else "events after the horizon"
            ] += 1

    def _question(self, id: Id, elapsed: int) -> Question | None:
        """None if the patient has no risk at that time."""
        bed, (step, window) = self._beds[id], self._grid.place(elapsed)
        measured = bed.last_measured(step)
        if self._grid.has_ended(elapsed) or step - measured > LONGEST_SILENCE:
            return None
        return Question(bed, step, window, measured)

    def _answer(self, questions: list[Question]) -> np.ndarray:
        refresh(questions, self._series, self._empty)
        self._check_scale(questions)
        # The limit follows the events that have come due, so no wrong `now` alone and no wrong
        # event alone can close the windows of the present.
        late = math.ceil(self._late_hours * 60 / self._schema.window_minutes)
        for question in questions:
            question.bed.close(question.measured - late)
        if not self._has_answered:  # compile for a few beds too, so that no later hour waits for it
            answer(questions[:1], self._plan, self._empty)
            self._has_answered = True
        return answer(questions, self._plan, self._empty)

    def _check_scale(self, questions: list[Question]) -> None:
        newest = np.array([question.bed.newest for question in questions])
        # A sum is too small for as long as its window lasts, so the one before stands in for it.
        before = [q.rows(q.step - 1, self._empty)[0] if q.step else self._empty for q in questions]
        summed = np.isin(self._schema.features, self._schema.summed)
        static = np.array([question.bed.static for question in questions])
        self._matcher.check_rows(np.where(summed, before, newest), static)

    def _no_risk(self, ids: list[Id], now: Any) -> str:
        end = f"{LONGEST_SILENCE:,} windows after their latest event"
        if self._grid.ends:
            end = f"the model's horizon of {self._schema.horizon_hours:g} hours, and at most {end}"
        return (
            f"A patient has a risk from admission until {end}. Received: now={now}, at which "
            f"there is none for {len(ids):,} such as {ids[:5]}. Check the time, or discharge them."
        )


def _schema_of(model: keras.Model, plan: Plan) -> Schema:
    """The schema of a model whose inputs a ward can fill."""
    schema, specs = Schema.of(model), tree.flatten(plan.graph.inputs)
    if schema is None or not schema.features:
        raise ValueError(
            "A ward needs the names of the model's inputs. Received: a model with no schema. Train "
            "it with models.train, or adapt its layers to a Cohort that has names."
        )
    widths = {3: len(schema.features), 2: len(schema.static_features)}
    if len({x.ndim for x in specs}) < len(specs) or any(
        x.shape[-1] != widths.get(x.ndim) for x in specs
    ):
        raise ValueError(
            "A ward fills one series and one table of static variables, by name. Received: inputs "
            f"of shapes {[x.shape for x in specs]}, with names for {widths[3]} features and "
            f"{widths[2]} static variables. Adapt the layers to a Cohort that names them all."
        )
    if plan.clocks.stop > plan.clocks.start:
        raise ValueError(
            "A ward puts events into windows of equal length. Received: a model with a "
            "time_column, whose steps are not. Train it without one, or use Stream."
        )
    return schema
