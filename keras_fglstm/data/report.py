"""Say in words what a cohort holds, and how its tables were read."""

import math
import textwrap
from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from keras_fglstm.data.cohort import Cohort


def describe(cohort: "Cohort") -> str:
    empty, measured = 0, 0
    for x in cohort.chunks():
        counts = (~np.isnan(x)).sum(axis=(1, 2))
        empty, measured = empty + (counts == 0).sum(), measured + counts.sum()
    share = measured / max(1, math.prod(cohort.shape))
    lines = [repr(cohort), f"Measured: {share:.1%} of cells. Stays with no events: {empty:,}."]
    if cohort.classes:
        lines.append(f"Classes: {dict(enumerate(cohort.classes))}.")
    elif cohort.y is not None and cohort.y.ndim == 1 and len(cohort):
        lines.append(f"Mean label: {cohort.y.mean():.3f}.")
    for table, roles in cohort.roles.items():
        columns = defaultdict(list)
        for column, role in roles.items():
            columns[role].append(column)
        lines.append(f"Columns of {table}:")
        lines += [_item(f"{role}: {', '.join(names)}") for role, names in columns.items()]
    if cohort.units:
        units = ", ".join(f"{name} ({unit})" for name, unit in cohort.units.items())
        lines += ["Units:", _item(units)]
    if cohort.notes:
        lines += ["Notes:", *map(_item, cohort.notes)]
    lines.append("Dropped:" if cohort.dropped else "Dropped: nothing.")
    return "\n".join(lines + [f"{n:>12,}  {reason}" for reason, n in cohort.dropped.items()])


def _item(text: str) -> str:
    return textwrap.fill(
        text, 100, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False
    )
