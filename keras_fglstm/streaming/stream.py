"""The patients of a stream, and their saved form."""

import hashlib
import json
import numbers
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_fglstm._files import replacing
from keras_fglstm.streaming.plan import Plan

FORMAT = "keras-fglstm stream"
VERSION = 1
SIZES = (1, 8, 64)  # each batch size is compiled once, so a ward's changing census shares a few

Id = int | str


class Stream:
    """Advance a trained model one step at a time, at a cost that does not grow with the stay.

    After each `update`, the result is what `model.predict` gives on that patient's steps so far.
    The stream copies the weights, so later training does not change it.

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

    def __init__(self, model: keras.Model) -> None:
        self._plan = Plan(model)
        self.state: dict[Id, np.ndarray] = {}

    def update(self, row: Any, ids: Iterable[Id] | Id | None = None) -> Any:
        """Take one more step for some patients, and return their predictions so far.

        Without a time column steps are evenly spaced, so send a window in which nothing was
        measured too, as a row of NaN. An update that raises an error changes nothing.

        Args:
            row: One raw step, `(stays, features)`, NaN where nothing was measured. For a model with
                static variables, `[row, static]`.
            ids: A string or an integer for each row. An unknown one starts a stay, and patients
                who are left out do not advance. Without ids, the rows are patients 0, 1, 2 and so
                on, and every call needs them all.

        Returns:
            `(stays, outputs)`. A model with an output at every step gives the latest.

        Raises:
            ValueError: For a time that goes backward, a measurement with no time, an infinite
                value, or a changed static variable that earlier steps have used.
        """
        plan = self._plan
        arrays = plan.graph.arrays(row, one_step=True)
        keys = self._keys(ids, len(arrays[0]))
        old = np.zeros((len(keys), plan.size), "float32")
        for i, key in enumerate(keys):
            old[i] = self.state.get(key, 0)
        *outputs, new = self._advance([*arrays, old])
        self._check(keys, old, new)
        self.state.update(zip(keys, map(np.copy, new), strict=True))
        return tree.pack_sequence_as(plan.graph.outputs, outputs)

    def discharge(self, ids: Iterable[Id] | Id) -> None:
        """Forget these patients. Their ids start a new stay if they are used again."""
        keys = _ids(ids)
        if unknown := [key for key in keys if key not in self.state]:
            raise ValueError(f"Only a patient in the stream can leave it. Received: ids={unknown}")
        for key in keys:
            del self.state[key]

    def reset(self) -> None:
        """Forget all patients."""
        self.state.clear()

    def save(self, path: str | PathLike[str]) -> None:
        """Write every patient's state to one versioned `.npz` file that holds no pickle."""
        header = {"format": FORMAT, "version": VERSION, "ids": _ids(self.state)} | self._identity()
        rows = np.array(list(self.state.values()), "float32").reshape(-1, self._plan.size)
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), "uint8"), state=rows)

    @classmethod
    def load(cls, path: str | PathLike[str], model: keras.Model) -> "Stream":
        """Go on from what `save` wrote. `model` must have the weights that it had then."""
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
                header = json.loads(saved["header"].tobytes())
                rows = saved["state"] if header["version"] <= VERSION else None
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
            raise ValueError(
                f"The file is damaged, or Stream.save did not write it ({error}). "
                f"Received: path={str(path)!r}."
            ) from error
        if rows is None:
            raise ValueError(
                f"This release reads stream formats up to version {VERSION}. "
                f"Received: version={header['version']}. Upgrade keras-fglstm."
            )
        stream = cls(model)
        if any(header[name] != value for name, value in stream._identity().items()):
            raise ValueError(
                "A saved state belongs to the model that made it. Received: a model with other "
                f"weights or layers than {str(path)!r} had. Load that model, or replay each "
                "patient's steps through a new Stream."
            )
        stream.state = dict(zip(header["ids"], map(np.copy, rows), strict=True))
        return stream

    def _identity(self) -> dict[str, Any]:
        # Layer names and the order of weights may differ between two copies of one model.
        digests = (hashlib.sha256(w.astype("<f4").tobytes()).digest() for w in self._plan.weights)
        weights = hashlib.sha256(b"".join(sorted(digests))).hexdigest()
        return {"weights": weights, "layout": self._plan.layout}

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

    def _advance(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        results, stays = [], len(arrays[0])
        for start in range(0, max(stays, 1), SIZES[-1]):
            count = min(stays - start, SIZES[-1])
            size = next(size for size in SIZES if size >= count)
            *rows, state = (_padded(array[start : start + count], size) for array in arrays)
            outputs, state = self._plan(rows, state)
            results.append([array[:count] for array in (*outputs, state)])
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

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


def _ids(ids: Iterable[Id] | Id) -> list[Id]:
    keys: list[Id] = []
    for key in ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]:
        if not isinstance(key, str | numbers.Integral):
            raise ValueError(f"An id is a string or an integer. Received: {key!r} in ids")
        keys.append(str(key) if isinstance(key, str) else int(key))
    if len(set(keys)) < len(keys):
        raise ValueError(
            f"An id may appear once in a call. Received: {Counter(keys).most_common(1)[0][0]!r} "
            "more than once. Send a patient's steps in separate updates."
        )
    return keys


def _padded(array: np.ndarray, size: int) -> np.ndarray:
    return np.concatenate([array, np.zeros((size - len(array), *array.shape[1:]), array.dtype)])
