"""Find out which stays are one person's, so that a split keeps them together."""

from collections.abc import Sequence

import numpy as np

from keras_fglstm.data.tables import names
from keras_fglstm.data.tables.cells import distinct
from keras_fglstm.data.tables.sheet import Report, Sheet
from keras_fglstm.data.tables.stays import Stays, id_array, loosely, read_ids

Ids = list[str | None]


def patient_columns(sheet: Sheet, patient: str | None) -> list[str]:
    """The column that the caller named, or else those whose names leave no doubt."""
    if patient is not None:
        return [patient] * (patient in sheet)
    return [name for name in sheet.free() if names.is_patient(name)]


def read_patients(
    stays: Stays, sheets: Sequence[Sheet], patient: str | None, report: Report
) -> tuple[str, np.ndarray]:
    """The patient column's name, and `(stays,)` ids. A stay with none is a patient of its own."""
    found: dict[str, Ids] = {}
    for sheet in sheets:
        for name in patient_columns(sheet, patient):
            ids, earlier = _read(stays, sheet, name), found.get(names.key(name))
            found[names.key(name)] = _merged(stays, name, earlier, ids) if earlier else ids
            sheet.assign("patient", name)
    if not found:
        if not names.is_patient(stays.column):
            _check_other_ids(stays, sheets)
            report.notes.append("There is no patient column, so each stay is its own patient.")
        return stays.column, stays.ids
    name, ids = min(found.items(), key=lambda item: item[1].count(None))
    if any(_groups(other) != _groups(ids) for other in found.values()):
        raise ValueError(
            f"The patient's column must be clear. Received: {[*found]}, which group the stays "
            "differently. Name one with patient=."
        )
    if unknown := ids.count(None):
        report.notes.append(f"Stays with no patient id, each its own patient: {unknown:,}.")
    # Taking 007 and 7 for one patient can never put a patient in two splits.
    spelled = {loosely(text): text for text in sorted(filter(None, ids), reverse=True)}
    pairs = zip(ids, stays.ids.tolist(), strict=True)
    return name, id_array([spelled[loosely(t)] if t else f"stay {stay}" for t, stay in pairs])


def _read(stays: Stays, sheet: Sheet, name: str) -> Ids:
    texts, ids = read_ids(sheet, name)
    spelled = {loosely(text): text for text in ids if text}
    return stays.texts(sheet, name, texts, [text and spelled[loosely(text)] for text in ids])


def _merged(stays: Stays, name: str, first: Ids, second: Ids) -> Ids:
    for stay, one, other in zip(stays.ids.tolist(), first, second, strict=True):
        if one and other and loosely(one) != loosely(other):
            raise ValueError(
                f"The tables must agree on each stay's patient. Received: {one!r} and {other!r} in "
                f"column {name!r} for stay {stay!r}. Check that the stay ids are the same in each."
            )
    return [one or other for one, other in zip(first, second, strict=True)]


def _groups(ids: Ids) -> list[int]:
    """For each stay, the position of the first stay with its id."""
    first: dict[str, int] = {}
    return [first.setdefault(loosely(text), i) if text else i for i, text in enumerate(ids)]


def _check_other_ids(stays: Stays, sheets: Sequence[Sheet]) -> None:
    """Refuse an identifier that several stays share, since it may be a person's."""
    for sheet in sheets:
        for name in sheet.free():
            stated = any(sheet.options.lists(o, name) for o in ("categorical", "numeric"))
            if stated or not names.may_be_person(name):
                continue
            # Spares a look at each cell of a column that numbers the rows.
            chunk = next(sheet.chunks(stays.column, name))
            if len(distinct(chunk[name])[0]) > len(distinct(chunk[stays.column])[0]) + 1:
                continue
            try:
                groups = _groups(_read(stays, sheet, name))
            except ValueError:  # it changes within a stay
                continue
            if 1 < len({*groups}) < len(groups):
                raise ValueError(
                    f"The patient's column must be clear. Received: {name!r} in {sheet.where}, an "
                    f"id that several stays share. Pass patient={name!r} to keep them in one part "
                    f"of a split, or Table(source, ignore=[{name!r}])."
                )
