"""The stays of a study as arrays, and their division by patient."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_fglstm._extras import needs
from keras_fglstm.data import splitting, storage
from keras_fglstm.data.arguments import check_type
from keras_fglstm.data.report import describe


class Cohort:
    """Stays in the raw layout, with their labels and static variables.

    Indexing, `split` and `folds` share the parent's tensor. A subset copies its own rows only
    when its `.x` is first read, which `keras_fglstm.batches.Batches` never does.

    Attributes:
        x: `(stays, steps, features)` float32, NaN where nothing was measured. A list of
            `(steps, features)` arrays of unequal length is padded with NaN at the end.
        features: The names of the last axis of `x`.
        stay_ids: `(stays,)`.
        y: `(stays,)` or `(stays, labels)` float32, or None.
        label_names: The names of the labels.
        static: `(stays, static_features)` float32, NaN where unknown, or None. A category is a
            column of 0 and 1 named `variable=level`.
        static_features: The names of the columns of `static`.
        patient_ids: `(stays,)`. The stay ids where patients are not known.
        metadata: Further `(stays, ...)` arrays by name, which are no model input. One named
            `"split"` holds a dataset's own "train", "validation" and "test".
        window_minutes: The length of one step.
        horizon_hours: The end of the last step.
        summed: The features that are added up in a window; the others are averaged.
        units: The unit of each feature or static variable whose table stated one.
        classes: The names of classes 0, 1 and so on, where the labels were text.
        dropped: What the loader left out, as counts by reason.
        roles: What the loader took each column for, by table and column.
        notes: What else the loader did, such as merging two spellings of a name.
    """

    def __init__(
        self,
        x: ArrayLike,
        features: Sequence[str] | None = None,
        stay_ids: ArrayLike | None = None,
        *,
        y: ArrayLike | None = None,
        label_names: Sequence[str] = (),
        static: ArrayLike | None = None,
        static_features: Sequence[str] = (),
        patient_ids: ArrayLike | None = None,
        metadata: Mapping[str, ArrayLike] | None = None,
        window_minutes: float = 60,
        horizon_hours: float | None = None,
        summed: Sequence[str] = (),
        units: Mapping[str, str] | None = None,
        classes: Sequence[str] = (),
        dropped: Mapping[str, int] | None = None,
        roles: Mapping[str, Mapping[str, str]] | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self._tensor = _padded(x) if isinstance(x, list | tuple) else np.asarray(x, np.float32)
        self._rows: np.ndarray | None = None
        if self._tensor.ndim != 3:
            raise ValueError(
                "A cohort needs x of shape (stays, steps, features). "
                f"Received: x.shape={self._tensor.shape}."
            )
        stays, steps, width = self._tensor.shape
        self.features = [str(f) for f in (range(width) if features is None else features)]
        self.stay_ids = _plain(np.arange(stays) if stay_ids is None else stay_ids)
        self.patient_ids = self.stay_ids if patient_ids is None else _plain(patient_ids)
        self.y = None if y is None else np.asarray(y, np.float32)
        self.label_names = list(label_names)
        self.static = None if static is None else np.asarray(static, np.float32)
        self.static_features = list(static_features)
        self.metadata = {name: _plain(values) for name, values in (metadata or {}).items()}
        self.window_minutes = float(window_minutes)
        self.horizon_hours = float(horizon_hours or steps * window_minutes / 60)
        self.summed = list(summed)
        self.dropped = {reason: int(n) for reason, n in (dropped or {}).items() if n}
        self.units, self.classes = dict(units or {}), list(classes)
        self.roles = {table: dict(columns) for table, columns in (roles or {}).items()}
        self.notes = list(notes)
        self._check_names()
        self._check_lengths()

    @property
    def x(self) -> np.ndarray:
        if self._rows is not None:
            self._tensor, self._rows = self._tensor[self._rows], None
        return self._tensor

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `x`, without copying it."""
        return (len(self), *self._tensor.shape[1:])

    def __len__(self) -> int:
        return len(self.stay_ids)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.x, dtype, copy=copy)

    def __getitem__(self, index: Any) -> "Cohort":
        """The stays at these positions, in this slice, or where this mask is true."""
        if isinstance(index, Sequence) and not index:
            index = slice(0)
        rows = np.atleast_1d(np.arange(len(self))[index])
        subset = copy.copy(self)
        vars(subset).update({name: values[rows] for name, values in self._per_stay().items()})
        subset.metadata = {name: values[rows] for name, values in self.metadata.items()}
        subset._rows = rows if self._rows is None else self._rows[rows]
        return subset

    def __repr__(self) -> str:
        stays, steps, width = self.shape
        return (
            f"Cohort({stays:,} stays of {len(np.unique(self.patient_ids)):,} patients, "
            f"{steps} steps of {self.window_minutes:g} minutes, {width} features)"
        )

    def relabel(self, y: ArrayLike, label_names: Sequence[str] = ()) -> "Cohort":
        """The same stays, sharing this tensor, with other labels `(stays, ...)`."""
        other = copy.copy(self)
        other.y, other.label_names = np.asarray(y, np.float32), list(label_names)
        other.classes = []
        other._check_lengths()
        return other

    def with_columns(self, x: np.ndarray, features: Sequence[str]) -> "Cohort":
        """The same stays with another tensor, whose last axis has these features."""
        other = copy.copy(self)
        other._tensor, other._rows = np.asarray(x, np.float32), None
        other.features = list(features)
        other._check_lengths()
        other._check_names()
        return other

    def chunks(self, cells: int = 2**23) -> Iterator[np.ndarray]:
        """Yield `x` a few stays at a time, about `cells` numbers each."""
        size = max(1, cells // max(1, self.shape[1] * self.shape[2]))
        for start in range(0, len(self), size):
            yield self[start : start + size].x

    def split(
        self,
        seed: int | None = None,
        fractions: Sequence[float] | None = None,
        stratify: bool = False,
    ) -> tuple["Cohort", ...]:
        """Divide the patients into training, validation and test cohorts.

        With no arguments, a dataset that has its own split gives that. Any other result depends
        on the patient ids and the seed, not on the order of the stays.

        Args:
            seed: Another number gives another split. The default is 0.
            fractions: The share of patients in each part. The default is `(0.8, 0.1, 0.1)`.
            stratify: Spread each class evenly over the parts, or each decile of a label that is
                an amount.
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
    ) -> Iterator[tuple["Cohort", "Cohort"]]:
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
        with needs("plot"):
            import matplotlib.pyplot as plt
            from matplotlib.colors import PowerNorm

        counts = sum(((~np.isnan(x)).sum(axis=0) for x in self.chunks()), np.zeros(self.shape[1:]))
        share = 100 * counts.T / max(1, len(self))
        order = np.argsort(-share.mean(axis=1), kind="stable")
        if ax is None:
            _, ax = plt.subplots(figsize=(9, 2 + 0.16 * len(order)), layout="constrained")
        extent = (0, self.shape[1] * self.window_minutes / 60, len(order) - 0.5, -0.5)
        # A square-root scale keeps a daily lab test visible beside an hourly vital sign.
        norm = PowerNorm(0.5, 0, 100)
        image = ax.imshow(
            share[order], "Blues", norm, aspect="auto", interpolation="nearest", extent=extent
        )
        names = [self.features[i] for i in order]
        ax.set_yticks(range(len(order)), names, fontsize=8, parse_math=False)
        ax.set(xlabel="Hours", title=f"Measurements of {len(self):,} stays")
        ax.figure.colorbar(image, ax=ax, label="Stays measured in the window (%)")
        return ax.figure

    def save(self, path: str | PathLike[str]) -> None:
        """Write the cohort to one versioned `.npz` file that holds no pickle."""
        fields = {name: getattr(self, name) for name in storage.FIELDS}
        storage.write(path, fields, self._per_stay(), self.metadata, self.shape, self.chunks())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Cohort":
        """Read what `save` wrote."""
        return cls(**storage.read(path))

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
        stays = len(self._tensor if self._rows is None else self._rows)
        for name, values in (self._per_stay() | self.metadata).items():
            if values.shape[:1] != (stays,):
                raise ValueError(
                    f"A cohort needs one row of {name} for each stay. "
                    f"Received: {name}.shape={values.shape}, stays={stays}."
                )

    def _per_stay(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self, name) for name in ("stay_ids", "patient_ids", "y", "static")}
        return {name: values for name, values in arrays.items() if values is not None}

    def _assign(self, fractions: Sequence[float], seed: int, stratify: bool) -> np.ndarray:
        """The part that each stay belongs to."""
        if stratify and (self.y is None or self.y.ndim != 1):
            raise ValueError(
                "Stratifying needs one label for each stay. "
                f"Received: y.shape={getattr(self.y, 'shape', None)}."
            )
        return splitting.assign(self.patient_ids, fractions, seed, self.y if stratify else None)


def _padded(stays: Sequence[Any]) -> np.ndarray:
    """One tensor of the `(steps, features)` arrays of several stays."""
    if any(hasattr(stay, "columns") for stay in stays):
        raise TypeError(
            "A cohort takes arrays, and would not match the columns of frames by name. "
            "Received: a list of frames. Pass it to load_events."
        )
    arrays = [np.asarray(stay, np.float32) for stay in stays]
    if len({array.shape[1:] for array in arrays}) != 1 or arrays[0].ndim != 2:
        raise ValueError(
            "Each stay needs an array of shape (steps, features), with the same features. "
            f"Received: shapes {sorted({array.shape for array in arrays})[:5]}."
        )
    x = np.full((len(arrays), max(map(len, arrays)), arrays[0].shape[1]), np.nan, np.float32)
    for row, array in zip(x, arrays, strict=True):
        row[: len(array)] = array
    return x


def _plain(values: ArrayLike) -> np.ndarray:
    """An array that NumPy can save without pickle."""
    array = np.asarray(values)
    return array.astype(str) if array.dtype == object else array
