"""Refuse stay ids that are missing, or that seem to be row numbers."""

from collections.abc import Sequence

import numpy as np

from keras_fglstm.data.tables import names
from keras_fglstm.data.tables.cells import Texts
from keras_fglstm.data.tables.opening import EventTable
from keras_fglstm.data.tables.sheet import Sheet
from keras_fglstm.data.tables.stays import Stays


def check_stay_ids(
    stays: Stays, events: Sequence[EventTable], sheets: Sequence[Sheet], by_default: bool
) -> None:
    """`sheets` are all the tables. `by_default` says that the caller named no column of ids."""
    event_sheets = [table.sheet for table in events]
    if not len(stays):
        where = event_sheets[0].where
        raise ValueError(f"The cohort needs at least one stay. Received: none in {where}.")
    measured = np.any([stays.named_in(sheet) for sheet in event_sheets], axis=0)
    for sheet in (sheet for sheet in sheets if sheet not in event_sheets):
        _check_row_numbers(stays.ids, measured, stays.named_in(sheet), sheet)
    for table in events if by_default else ():
        if other := _likelier_stay(table, stays):
            raise ValueError(
                f"The column of stay ids must be clear. Received: 'id' in {table.sheet.where}, "
                f"which differs in every row as row numbers do, beside {other!r}. Pass "
                f"stay={other!r} or stay='id'."
            )


def _check_row_numbers(
    ids: np.ndarray, measured: np.ndarray, named: np.ndarray, sheet: Sheet
) -> None:
    """Refuse two tables that each lack some of the other's stays, if one just counts from 0."""
    if ids.dtype.kind != "i" or not ((measured & ~named).any() and (named & ~measured).any()):
        return
    for own, other in ((ids[named], ids[measured]), (ids[measured], ids[named])):
        if len(own) > 1 and (own == np.arange(len(own))).all() and other[0] != 0:
            raise ValueError(
                "Stay ids must not be row numbers or an index. Received: ids that start "
                f"{ids[named][:3].tolist()} in {sheet.where}, but {ids[measured][:3].tolist()} in "
                "the events. Give both the same ids. If they are right, add the missing stays to "
                "that table, with no values."
            )


def _likelier_stay(table: EventTable, stays: Stays) -> str | None:
    """Another column of ids that repeats, if the stay column seems to number the rows."""
    sheet = table.sheet
    if stays.named_in(sheet).sum() < sheet.rows:
        return None
    if len(Texts(sheet.column(table.time[-1])).values) <= 2:  # one time, and null
        return None
    for name in sheet.free():
        if names.is_visit(name) or names.is_patient(name):
            # Stays of one row each may well share a patient now and then.
            most = sheet.rows - 1 if names.is_visit(name) else sheet.rows / 3
            if 0 < len(Texts(sheet.column(name)).values) - 1 <= most:
                return name
    return None
