"""The patients of a stream, and their saved form."""

import numbers
import threading
from collections import Counter
from collections.abc import Collection, Iterable
from os import PathLike
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_fglstm._files import Format
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.matching import Matcher
from keras_fglstm.data.profile import has_names
from keras_fglstm.graph.inputs import Inputs, arrays_of
from keras_fglstm.models.prediction import check_horizon
from keras_fglstm.schema import Schema
from keras_fglstm.streaming import identity, rows
from keras_fglstm.streaming.plan import Plan

FORMAT = Format("Stream", 2)  # version 1 has no `settings` in its header

Id = int | str


class Stream:
    """Advance a trained model one step at a time, at a cost that does not grow with the stay.

    After each `update`, the result is what `model.predict` gives on that patient's steps so far.
    The stream copies the weights, so later training does not change it. Several threads may
    share a stream.

    A layer of your own that treats each step alone says so with the attribute `per_step = True`.
    One that carries state over time has two methods, written in `keras.ops`:

    - `stream_start(inputs)` returns the state before a stay's first step, as a tuple of float
      tensors `(stays, ...)`. `inputs` is one step, `(stays, 1, width)`.
    - `stream_step(inputs, state, mask, step)` returns the layer's output and the new state. An
      output with a time axis has one step. `mask` is `(stays, 1)` or None, and `step` is the
      number of earlier steps, `(stays, 1, 1)`.

    Args:
        model: A Sequential or Functional model, with its preprocessing. Inputs of shape
            `(stays, steps, features)` are series, and those of `(stays, variables)` are static.
        absent: The model's inputs that named rows lack. They count as never measured.
        accept_shift: The inputs whose values may lie far outside the training range, or True for
            all, and for a cohort's measurements after the training horizon too.

    Attributes:
        state: Each patient's id, and the one float32 vector that stands for their history.

    Raises:
        ValueError: If a layer reads ahead, or is not known to read only the past.

    Example:
        ```python
        stream = Stream(model)
        risk = stream.update(rows, ids=["bed 4", "bed 7"])  # (2, features) -> (2, outputs)
        stream.discharge(["bed 4"])
        stream.save("ward.npz")
        ```
    """

    def __init__(
        self,
        model: keras.Model,
        *,
        absent: Collection[str] = (),
        accept_shift: bool | Collection[str] = False,
    ) -> None:
        self._plan = Plan(model, sizes=(1, 8, 64))
        self._inputs = Inputs(self._plan.graph)
        self._matcher = Matcher(Schema.of(model), absent, accept_shift)
        self._model, self._any_horizon = model, accept_shift is True
        self._identity = identity.record(self._plan)
        self._lock = threading.Lock()
        self.state: dict[Id, np.ndarray] = {}

    def update(self, row: Any, ids: Iterable[Id] | Id | None = None) -> Any:
        """Take one more step for some patients, and return their predictions so far.

        Without a time column steps are evenly spaced, so send a window in which nothing was
        measured too, as a row of NaN. An update that raises an error changes nothing.

        Args:
            row: One raw step, `(stays, features)`, NaN where nothing was measured. For a model with
                static variables, `[row, static]`. A model with a schema also takes a data frame or
                a dict, by name; a dict may leave out what was not measured. Given a `Cohort`, the
                stream takes all the steps that each stay has.
            ids: A string or an integer for each row. An unknown one starts a stay, and patients
                who are left out do not advance. Without ids, the rows are patients 0, 1, 2 and so
                on, and every call needs them all. A cohort's default is its stay ids.

        Returns:
            `(stays, outputs)`. A model with an output at every step gives the latest.

        Raises:
            ValueError: For a time that goes backward, a measurement with no time, an infinite
                value, a changed static variable that earlier steps have used, or what
                `models.predict` refuses: an unknown name, another window or unit, a gross shift,
                a cohort with measurements after the training horizon.
        """
        arrays, lengths = self._steps(row)
        ids = row.stay_ids.tolist() if ids is None and isinstance(row, Cohort) else ids
        with self._lock:
            keys = self._keys(ids, len(lengths))
            state = np.zeros((len(keys), self._plan.size), "float32")
            for i, key in enumerate(keys):
                state[i] = self.state.get(key, 0)
            for step in range(lengths.max(initial=1)):
                stays = np.flatnonzero(lengths > step)
                inputs = [a[stays, step] if a.ndim > 2 else a[stays] for a in arrays]
                old = state[stays]
                latest, new = self._plan(inputs, old)
                self._check([keys[i] for i in stays], old, new)
                state[stays] = new
                if step == 0:
                    outputs = latest
                for output, values in zip(outputs, latest, strict=True):
                    output[stays] = values
            self.state.update(zip(keys, map(np.copy, state), strict=True))
        return tree.pack_sequence_as(self._plan.graph.outputs, outputs)

    def _steps(self, row: Any) -> tuple[list[np.ndarray], np.ndarray]:
        """A checked array for each input, with a time axis in a series, and each stay's steps."""
        specs, schema = self._inputs.specs, self._matcher.schema
        if schema.features and not isinstance(row, Cohort):
            row = rows.by_name(row, schema, specs, self._inputs.keys)
        if not isinstance(row, Cohort):
            arrays = self._inputs(row, one_step=True)
            by_rank = {spec.ndim: array for spec, array in zip(specs, arrays, strict=True)}
            self._matcher.check_rows(by_rank.get(3), by_rank.get(2))
            pairs = zip(arrays, specs, strict=True)
            arrays = [array[:, None] if spec.ndim > 2 else array for array, spec in pairs]
            return arrays, np.ones(len(arrays[0]), int)
        if not (row.shape[1] and row.lengths.all()):
            raise ValueError(f"Each stay of a cohort needs a step. Received: {row!r}.")
        row = self._matcher(row)
        if has_names(row) and not self._any_horizon:
            check_horizon(self._model, schema, row)
        return self._inputs(arrays_of(row, specs)), row.lengths

    def discharge(self, ids: Iterable[Id] | Id) -> None:
        """Forget these patients. Their ids start a new stay if they are used again."""
        keys = _ids(ids)
        with self._lock:
            if unknown := [key for key in keys if key not in self.state]:
                raise ValueError(
                    f"Only a patient in the stream can leave it. Received: ids={unknown}"
                )
            for key in keys:
                del self.state[key]

    def reset(self) -> None:
        """Forget all patients."""
        with self._lock:
            self.state.clear()

    def save(self, path: str | PathLike[str]) -> None:
        """Write every patient's state at one moment to a versioned `.npz` file with no pickle."""
        with self._lock:
            state = np.array(list(self.state.values()), "float32").reshape(-1, self._plan.size)
            FORMAT.write(path, {"ids": _ids(self.state), **self._identity}, state=state)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        model: keras.Model,
        *,
        absent: Collection[str] = (),
        accept_shift: bool | Collection[str] = False,
    ) -> Stream:
        """Go on from what `save` wrote. `model` must have the same weights and settings as then."""
        header, arrays = FORMAT.read(path)
        stream = cls(model, absent=absent, accept_shift=accept_shift)
        identity.check(header, stream._identity, path)
        stream.state = dict(zip(header["ids"], map(np.copy, arrays["state"]), strict=True))
        return stream

    def _keys(self, ids: Iterable[Id] | Id | None, stays: int) -> list[Id]:
        keys: list[Id] = list(range(stays)) if ids is None else _ids(ids)
        if ids is None and self.state and self.state.keys() != set(keys):
            raise ValueError(
                f"Without ids, each update needs the same stays. Received: {stays} rows, for a "
                f"stream of {len(self.state)} patients. Pass ids= to say whose rows they are."
            )
        if len(keys) != stays:
            raise ValueError(f"Each row needs one id. Received: {stays} rows and {len(keys)} ids")
        return keys

    def _check(self, keys: list[Id], old: np.ndarray, new: np.ndarray) -> None:
        known, clocks, statics = old[:, :1] > 0, self._plan.clocks, self._plan.statics
        before, now = old[:, clocks], new[:, clocks]
        for stay, _ in np.argwhere(now == -np.inf):
            raise ValueError(
                "A step with a measurement needs a time. "
                f"Received: NaN in time_column for id {keys[stay]!r}"
            )
        for stay, clock in np.argwhere(known & (now < before)):
            raise ValueError(
                f"Time must not go backward. Received: {now[stay, clock]:g} after "
                f"{before[stay, clock]:g} for id {keys[stay]!r}. To add a late result, discharge "
                "the patient and replay their steps in order."
            )
        before, now = old[:, statics], new[:, statics]
        for stay, at in np.argwhere(known & (now != before) & ~(np.isnan(now) & np.isnan(before))):
            raise ValueError(
                "This model's steps use its static variables, so they cannot change in a stay. "
                f"Received: {now[stay, at]:g} after {before[stay, at]:g} for id {keys[stay]!r}. "
                "Discharge the patient and replay their steps with the new value."
            )


def plain_id(key: Any) -> Id:
    """An id as JSON can hold it."""
    if not isinstance(key, str | numbers.Integral):
        raise ValueError(f"An id is a string or an integer. Received: {key!r} as an id")
    return str(key) if isinstance(key, str) else int(key)


def _ids(ids: Iterable[Id] | Id) -> list[Id]:
    several: Any = ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
    keys = [*map(plain_id, several)]
    if len(set(keys)) < len(keys):
        raise ValueError(
            f"An id may appear once in a call. Received: {Counter(keys).most_common(1)[0][0]!r} "
            "more than once. Send a patient's steps in separate updates."
        )
    return keys
