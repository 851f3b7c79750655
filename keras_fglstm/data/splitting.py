"""Divide the patients of a cohort into parts."""

import hashlib
from collections.abc import Sequence

import numpy as np

PARTS = ("train", "validation", "test")
FRACTIONS = (0.8, 0.1, 0.1)


def assign(
    patient_ids: np.ndarray, fractions: Sequence[float], seed: int, y: np.ndarray | None = None
) -> np.ndarray:
    """`(stays,)`: the part that each stay belongs to. With `y`, each class is spread evenly."""
    patients, patient = np.unique(patient_ids, return_inverse=True)
    count, parts = len(patients), len(fractions)
    if count < parts:
        raise ValueError(f"Each part needs a patient. Received: patients={count}, parts={parts}.")
    # A hash, unlike a random generator, gives the same order in every NumPy release.
    order = np.argsort([hashlib.sha256(f"{seed} {p}".encode()).hexdigest() for p in patients])
    classes = []
    if y is not None:
        stratum = _strata(y, patient, parts)[order]
        position = np.empty(count)
        for value in np.unique(stratum)[::-1]:
            group = stratum == value
            classes.append(order[group])
            position[group] = (np.arange(group.sum()) + 0.5) / group.sum()
        order = order[np.argsort(position, kind="stable")]
    sizes = np.maximum(1, np.diff(np.round(np.cumsum([0, *fractions]) * count)).astype(int))
    while sizes.sum() > count:
        sizes[sizes.argmax()] -= 1
    part = np.empty(count, int)
    part[order] = np.repeat(np.arange(parts), sizes)
    for members in classes:  # rounding can leave a small part without a rare class
        if len(members) >= parts:
            for empty in np.setdiff1d(range(parts), part[members]):
                fullest = np.bincount(part[members]).argmax()
                part[members[part[members] == fullest][-1]] = empty
    return part[patient]


def split_names(patient_ids: np.ndarray, seed: int) -> np.ndarray:
    """The name of the part that `Cohort.split(seed)` gives each stay."""
    return np.array(PARTS)[assign(patient_ids, FRACTIONS, seed)]


def check_own_split(names: np.ndarray, patient_ids: np.ndarray) -> None:
    """Refuse a dataset's own split if it would lose a stay or put a patient in two parts."""
    advice = "Choose stays with cohort[cohort.metadata['split'] == name], or pass a seed."
    if other := sorted({*names.tolist()} - {*PARTS}):
        raise ValueError(
            f"Each stay of the dataset's own split must be in one of {PARTS}. Received: "
            f"{np.isin(names, other).sum()} stays in {[name or 'no split' for name in other]}. "
            f"{advice}"
        )
    members = np.concatenate([np.unique(patient_ids[names == part]) for part in PARTS])
    patients, parts = np.unique(members, return_counts=True)
    if (parts > 1).any():
        raise ValueError(
            "A patient belongs to one part of the dataset's own split. "
            f"Received: patient {patients[parts.argmax()].item()!r} in several. {advice}"
        )


def _strata(y: np.ndarray, patient: np.ndarray, parts: int) -> np.ndarray:
    """`(patients,)`: the highest class among each patient's stays. Amounts count by decile."""
    known = np.isfinite(y)
    values, stratum = np.unique(y[known], return_inverse=True)
    if len(values) > 10 and ((values % 1).any() or len(values) * parts > known.sum()):
        stratum = np.quantile(y[known], np.arange(1, 10) / 10).searchsorted(y[known])
    highest = np.zeros(patient.max() + 1, int)  # 0 is no label
    np.maximum.at(highest, patient[known], stratum + 1)
    # Classes too small for every part count as one. Apart, they would all fall in the same part.
    return np.where(np.bincount(highest)[highest] < parts, 0, highest)


def check_apart(train: np.ndarray, validation: np.ndarray) -> None:
    """Refuse two arrays of patient ids that share one."""
    if shared := set(train.tolist()) & set(validation.tolist()):
        raise ValueError(
            f"`train` and `validation` must hold different patients. Received: {len(shared)} "
            f"patient ids in both, such as {min(shared)!r}. Divide one cohort with split(), or "
            "give each Cohort its patient_ids."
        )
