"""Sums over rows, for many resamples at once.

A bootstrap resample only changes how often each patient counts. So the rows are sorted and summed
by patient once, and every metric is a function of `counts`, `(resamples, patients)`.
"""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

MOST_EXACT = 10_000  # Beyond this many rows or distinct risks, resamples pool close neighbours.


class Scorer:
    """Scores one model, given how often each patient was drawn. Inputs are already checked."""

    patients: np.ndarray  # Each row's patient, numbered from 0.
    varies: bool  # Resampling cannot show how a class of one patient varies.

    def metrics(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def __call__(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        """Map counts to each metric `(resamples,)`, which is NaN where it is undefined."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.metrics(counts)

    @cached_property
    def values(self) -> dict[str, float]:
        """The metrics of the data themselves."""
        once = self(np.ones((1, self.patients.max() + 1)))
        return {name: float(value[0]) for name, value in once.items()}


class Totals:
    """The total of each named amount, given for each row, in each resample."""

    def __init__(self, patients: np.ndarray, **amounts: np.ndarray | None) -> None:
        self.names = list(amounts)  # None stands for 1 in every row.
        self.sums = np.array([np.bincount(patients, each) for each in amounts.values()], float)

    def __call__(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        totals = self.sums @ counts[:, : self.sums.shape[1]].T
        return dict(zip(self.names, totals, strict=True))


class Tally:
    """The number of rows in each bin, `(resamples, bins)`, given each row's bin."""

    def __init__(self, bins: np.ndarray, patients: np.ndarray, size: int) -> None:
        shape = (size, patients.max(initial=0) + 1)
        self.matrix = csr_array((np.ones(len(bins)), (bins, patients)), shape=shape)

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((self.matrix @ counts.T[: self.matrix.shape[1]]).T)


def several(patients: np.ndarray) -> bool:
    """Whether these rows come from more than one patient."""
    return bool((patients != patients[:1]).any())


def defined_mean(rows: ArrayLike) -> np.ndarray:
    """The mean along the first axis of what is not NaN, without NumPy's warning if all is."""
    rows = np.asarray(rows)
    with np.errstate(invalid="ignore"):
        return np.nansum(rows, axis=0) / (~np.isnan(rows)).sum(axis=0)
