"""The stays of a study as arrays, and their division by patient."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_fglstm._durations import window_text
from keras_fglstm.data import splitting, storage
from keras_fglstm.data.arguments import check_type
from keras_fglstm.data.batching import in_order
from keras_fglstm.data.forms import TIME_TO_EVENT, as_labels, as_plain, as_series
from keras_fglstm.data.report import describe, plot_missingness
from keras_fglstm.data.steps import Steps, highest, step_numbers
from keras_fglstm.data.tables.names import key


class Cohort:
    """Stays in the raw layout, with their labels and static variables.

    Indexing, `split` and `folds` share the parent's tensor. A subset copies its own rows only
    when its `.x` is first read, which `keras_fglstm.batches.Batches` never does.

    A cohort of *whole stays* has no horizon, and holds only the steps that exist. Make one from a
    list of `(steps, features)` arrays of unequal length, or from a padded array and `lengths`.
    Reading its `.x` or `.y` pads them with NaN to its longest stay, and more than 2 GB of padding
    is refused.

    Attributes:
        x: `(stays, steps, features)` float32, NaN where nothing was measured.
        lengths: `(stays,)`: the steps that exist in each stay. With a horizon, all of them.
        features: The names of the last axis of `x`.
        stay_ids: `(stays,)`.
        y: `(stays,)` or `(stays, labels)` float32, or None. Labels at each step are
            `(stays, steps, labels)`, NaN where there is none. They can also be given as a list
            with a `(steps,)` or `(steps, labels)` array for each stay.
        label_names: The names of the labels.
        static: `(stays, static_features)` float32, NaN where unknown, or None. A category is a
            column of 0 and 1 named `variable=level`.
        static_features: The names of the columns of `static`.
        patient_ids: `(stays,)`. The stay ids where patients are not known.
        metadata: Further `(stays, ...)` arrays by name, which are no model input. One named
            `"split"` holds a dataset's own "train", "validation" and "test".
        related: Other outcomes by name, such as the days in hospital, which `models.train` learns
            from and no model reads. Each is `(stays,)` numbers, with NaN for none or unknown.
            Beside labels at each step, it may be `(stays, steps)`.
        window_minutes: The length of one step.
        horizon_hours: The end of the last step, or None for whole stays.
        summed: The features that are added up in a window; the others are averaged.
        units: The unit of each feature or static variable whose table stated one.
        classes: The names of classes 0, 1 and so on, where the labels were text.
        dropped: What the loader left out, as counts by reason.
        roles: What the loader took each column for, by table and column.
        notes: What else the loader did, such as merging two spellings of a name.
    """

    def __init__(
        self,
        x: ArrayLike | Steps,
        features: Sequence[str] | None = None,
        stay_ids: ArrayLike | None = None,
        *,
        lengths: ArrayLike | None = None,
        y: ArrayLike | Steps | None = None,
        label_names: Sequence[str] = (),
        static: ArrayLike | None = None,
        static_features: Sequence[str] = (),
        patient_ids: ArrayLike | None = None,
        metadata: Mapping[str, ArrayLike] | None = None,
        related: Mapping[str, ArrayLike] | None = None,
        window_minutes: float = 60,
        horizon_hours: float | None = None,
        summed: Sequence[str] = (),
        units: Mapping[str, str] | None = None,
        classes: Sequence[str] = (),
        dropped: Mapping[str, int] | None = None,
        roles: Mapping[str, Mapping[str, str]] | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self._x = as_series(x, lengths, horizon_hours)
        stays, steps, width = self._x.shape
        self._positions = np.arange(stays)
        self.features = [str(f) for f in (range(width) if features is None else features)]
        self.stay_ids = as_plain(np.arange(stays) if stay_ids is None else stay_ids)
        self._parent_ids = self.stay_ids
        self.patient_ids = self.stay_ids if patient_ids is None else as_plain(patient_ids)
        self._y = as_labels(y, self._x)
        self.label_names = list(label_names)
        self.static = None if static is None else np.asarray(static, np.float32)
        self.static_features = list(static_features)
        self.metadata = {name: as_plain(values) for name, values in (metadata or {}).items()}
        self.related = {name: np.asarray(values) for name, values in (related or {}).items()}
        self.window_minutes = float(window_minutes)
        span = float(horizon_hours or steps * window_minutes / 60)
        self.horizon_hours = None if self._x.fixed is None else span
        self.summed = list(summed)
        self.dropped = {reason: int(n) for reason, n in (dropped or {}).items() if n}
        self.units, self.classes = dict(units or {}), list(classes)
        self.roles = {table: dict(columns) for table, columns in (roles or {}).items()}
        self.notes = list(notes)
        self._check_names()
        self._check_lengths()
        self.check_related()

    @property
    def x(self) -> np.ndarray:
        return self._x.tensor()

    @property
    def y(self) -> np.ndarray | None:
        return self._y.tensor() if isinstance(self._y, Steps) else self._y

    @y.setter
    def y(self, y: ArrayLike | None) -> None:
        self._y = as_labels(y, self._x)

    @property
    def lengths(self) -> np.ndarray:
        return self._x.lengths

    @property
    def per_step(self) -> bool:
        """Whether the labels are at each step."""
        return isinstance(self._y, Steps)

    @property
    def x_rows(self) -> np.ndarray:
        """A copy of `x` with no padding: `(lengths.sum(), features)`, stay after stay."""
        return self._x.rows()

    @property
    def label_rows(self) -> np.ndarray | None:
        """The labels with no padding: `(stays, labels)`, or `(lengths.sum(), labels)` by step."""
        if isinstance(self._y, Steps):
            return self._y.rows()
        return self._y[:, None] if self._y is not None and self._y.ndim == 1 else self._y

    @property
    def parent_ids(self) -> np.ndarray:
        """The stay ids of the cohort that this one was first taken from."""
        return self._parent_ids

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `x`, without copying it."""
        return self._x.shape

    def __len__(self) -> int:
        return len(self.stay_ids)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.x, dtype, copy=copy)

    def __getitem__(self, index: Any) -> Cohort:
        """The stays at these positions, in this slice, or where this mask is true."""
        if isinstance(index, Sequence) and not index:
            index = slice(0)
        rows = np.atleast_1d(self._positions[index])
        subset = copy.copy(self)
        vars(subset).update({name: values[rows] for name, values in self._per_stay().items()})
        subset.metadata = {name: values[rows] for name, values in self.metadata.items()}
        subset.related = {name: np.asarray(values)[rows] for name, values in self.related.items()}
        subset._x, subset._positions = self._x[rows], np.arange(len(rows))
        subset._y = None if self._y is None else self._y[rows]
        return subset

    def __repr__(self) -> str:
        stays, steps, width = self.shape
        shortest = f"{self.lengths.min()} to " if stays and self.horizon_hours is None else ""
        return (
            f"Cohort({stays:,} stays of {len(np.unique(self.patient_ids)):,} patients, "
            f"{shortest}{steps} steps of {window_text(self.window_minutes)}, {width} features)"
        )

    def relabel(self, y: ArrayLike | Steps, label_names: Sequence[str] = ()) -> Cohort:
        """The same stays, sharing this tensor, with other labels in any form that `y` takes."""
        other = copy.copy(self)
        other._y, other.label_names, other.classes = as_labels(y, self._x), list(label_names), []
        other._check_lengths()
        return other

    def with_columns(self, x: np.ndarray, features: Sequence[str]) -> Cohort:
        """The same stays with another tensor, whose last axis has these features.

        A tensor with fewer steps cuts the stays, and their labels at each step, short.
        """
        other = copy.copy(self)
        other._x, other.features = Steps.of_tensor(x), list(features)
        other._check_lengths()
        other._check_names()
        steps = other.shape[1]
        if steps > self.shape[1] and (self.per_step or self.horizon_hours is None):
            raise ValueError(
                "Whole stays, and those with labels at each step, cannot gain steps. "
                f"Received: x.shape={other.shape} for {self.shape}. Make a new Cohort."
            )
        if self.horizon_hours is None:
            other._x = Steps.of_tensor(x, np.minimum(self.lengths, steps))
        if isinstance(self._y, Steps):
            rows = self._y.rows()[step_numbers(self.lengths) < steps]
            other._y = Steps.of_rows(rows, other.lengths, other._x.fixed)
        return other

    def map_columns(
        self, function: Callable[[np.ndarray], np.ndarray], features: Sequence[str]
    ) -> Cohort:
        """The same stays with other features, which are worked out whenever stays are read.

        `function` takes any steps as `(rows, features)`, and gives a float32 row for each.
        """
        other = copy.copy(self)
        other._x, other.features = self._x.mapped(function, len(features)), list(features)
        return other

    def chunks(self, cells: int = 2**23) -> Iterator[np.ndarray]:
        """Yield `x` in order, up to about `cells` numbers at a time, each to its longest stay."""
        for stays in in_order(self.lengths, cells // max(1, self._x.width)):
            yield self._x[self._positions[stays]].tensor()

    def split(
        self,
        seed: int | None = None,
        fractions: Sequence[float] | None = None,
        stratify: bool = False,
    ) -> tuple[Cohort, ...]:
        """Divide the patients into training, validation and test cohorts.

        With no arguments, a dataset that has its own split gives that. Any other result depends
        on the patient ids and the seed, not on the order of the stays.

        Args:
            seed: Another number gives another split. The default is 0.
            fractions: The share of patients in each part. The default is `(0.8, 0.1, 0.1)`.
            stratify: Spread each class evenly over the parts, or each decile of a label that is
                an amount. With labels at each step, a stay counts by its highest. With the labels
                of `label_time_to_event`, it counts by whether the event came.
        """
        check_type("stratify", stratify, bool | np.bool_, "True or False")
        own = self.metadata.get("split", np.array([]))
        # A part of the dataset's own split has none of its own.
        if seed is None and fractions is None and not stratify and len(np.unique(own)) > 1:
            splitting.check_own_split(own, self.patient_ids)
            return tuple(self[own == part] for part in splitting.PARTS)
        fractions = splitting.FRACTIONS if fractions is None else fractions
        if min(fractions) <= 0 or not np.isclose(sum(fractions), 1):
            raise ValueError(
                f"The fractions must be positive and add up to 1. Received: fractions={fractions}."
            )
        part = self._assign(fractions, seed or 0, stratify)
        return tuple(self[part == i] for i in range(len(fractions)))

    def folds(
        self, k: int = 5, seed: int = 0, stratify: bool = False
    ) -> Iterator[tuple[Cohort, Cohort]]:
        """Yield `k` pairs `(train, test)`. Each patient is in one test cohort."""
        if k < 2:
            raise ValueError(f"Cross-validation needs at least two folds. Received: k={k}.")
        part = self._assign([1 / k] * k, seed, stratify)
        return ((self[part != i], self[part == i]) for i in range(k))

    def report(self) -> str:
        """The cohort's size, each column's role, and what the loader merged or dropped."""
        return describe(self)

    def plot_missingness(self, ax: Any = None) -> Any:
        """Draw the share of stays measured, by feature and window. Returns the figure."""
        return plot_missingness(self, ax)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the cohort to one versioned `.npz` file that holds no pickle."""
        fields = {name: getattr(self, name) for name in storage.FIELDS}
        arrays = self._per_stay()
        if (labels := self.label_rows if self.per_step else self.y) is not None:
            arrays["label_rows" if self.per_step else "y"] = labels
        self.check_related()
        named = {"metadata": self.metadata, "related": self.related}
        storage.write(path, fields, arrays, named, self._x)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Cohort:
        """Open what `save` wrote. A large tensor stays on disk, and is read as it is needed."""
        return cls(**storage.read(path))

    def check_related(self) -> None:
        """Refuse related outcomes that do not fit the stays, or that are also inputs."""
        if not self.related:
            return
        inputs = {key(name.partition("=")[0]) for name in (*self.features, *self.static_features)}
        stays, steps, _ = self.shape
        for name, given in self.related.items():
            values = np.asarray(given)
            by_step = values.ndim == 2 and values.shape[1] >= steps
            fits = values.shape[:1] == (stays,) and (values.ndim == 1 or by_step)
            if not fits or values.dtype.kind not in "biuf" or np.isinf(values).any():
                raise ValueError(
                    f"A related outcome needs a finite number or NaN for each of the {stays} "
                    f"stays, or for each step. Received: {name!r} of shape {values.shape} and "
                    f"dtype {values.dtype}. Give a time as the hours since admission."
                )
            if key(name) in inputs:
                raise ValueError(
                    f"A related outcome is never an input. Received: {name!r} as both."
                )

    def _check_names(self) -> None:
        if len(self.features) != self.shape[2]:
            raise ValueError(
                "A cohort needs one name for each feature. "
                f"Received: len(features)={len(self.features)}, x.shape={self.shape}."
            )
        if (
            self.static_features
            and self.static is not None
            and self.static.shape[1:] != (len(self.static_features),)
        ):
            raise ValueError(
                "A cohort needs one name for each static variable, or none. Received: "
                f"static_features={self.static_features}, static.shape={np.shape(self.static)}."
            )

    def _check_lengths(self) -> None:
        stays = len(self.lengths)
        labels = {} if self._y is None else {"y": self._y}
        for name, values in {**self._per_stay(), **labels, **self.metadata}.items():
            if values.shape[:1] != (stays,):
                raise ValueError(
                    f"A cohort needs one row of {name} for each stay. "
                    f"Received: {name}.shape={values.shape}, stays={stays}."
                )

    def _per_stay(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self, name) for name in ("stay_ids", "patient_ids", "static")}
        return {name: values for name, values in arrays.items() if values is not None}

    def _assign(self, fractions: Sequence[float], seed: int, stratify: bool) -> np.ndarray:
        """The part that each stay belongs to."""
        y = self._y if stratify else None
        timed = self.label_names == TIME_TO_EVENT  # of which the last is whether the event came
        if isinstance(y, Steps) and (y.width == 1 or timed):
            y = highest(y.rows(), self.lengths)[:, -1]
        elif isinstance(y, np.ndarray) and timed:
            y = y[:, -1]
        if isinstance(y, Steps) or (stratify and (y is None or y.ndim != 1)):
            raise ValueError(
                "Stratifying needs one label for each stay, or for each step. Received: "
                f"y.shape={getattr(y, 'shape', None)}. Split a cohort relabelled with one."
            )
        return splitting.assign(self.patient_ids, fractions, seed, y)
