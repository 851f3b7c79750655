"""Show what a cohort holds, and how its tables were read."""

import textwrap
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_fglstm._durations import axis_unit
from keras_fglstm._extras import needs
from keras_fglstm.data.forms import TIME_TO_EVENT

if TYPE_CHECKING:
    from keras_fglstm.data.cohort import Cohort


def describe(cohort: Cohort) -> str:
    empty, measured = 0, 0
    for x in cohort.chunks():
        counts = (~np.isnan(x)).sum(axis=(1, 2))
        empty, measured = empty + (counts == 0).sum(), measured + counts.sum()
    share = measured / max(1, cohort.lengths.sum() * cohort.shape[2])
    lines = [repr(cohort), f"Measured: {share:.1%} of cells. Stays with no events: {empty:,}."]
    labels = cohort.label_rows
    if labels is not None:
        labelled = (~np.isnan(labels)).any(axis=1).sum()
        if cohort.per_step or labelled < len(labels):
            rows = "Steps" if cohort.per_step else "Stays"
            lines.append(f"{rows} with a label: {labelled:,} of {len(labels):,}.")
        if cohort.label_names == TIME_TO_EVENT:
            lines.append(f"Labels that end in the event: {(labels[:, 1] == 1).sum():,}.")
    if cohort.classes:
        lines.append(f"Classes: {dict(enumerate(cohort.classes))}.")
    elif labels is not None and labels.shape[1] == 1 and not np.isnan(labels).all():
        lines.append(f"Mean label: {np.nanmean(labels):.3f}.")
    if cohort.related:
        lines.append(f"Related outcomes, for training only: {', '.join(cohort.related)}.")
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


def plot_missingness(cohort: Cohort, ax: Any) -> Any:
    with needs("plot"):
        import matplotlib.pyplot as plt
        from matplotlib.colors import PowerNorm

    stays, steps, width = cohort.shape
    counts = np.zeros((steps, width))
    for x in cohort.chunks():
        counts[: x.shape[1]] += (~np.isnan(x)).sum(axis=0)
    # A stay that has ended is not one that went unmeasured.
    present = stays - np.sort(cohort.lengths).searchsorted(np.arange(steps), side="right")
    share = 100 * counts.T / np.maximum(1, present)
    order = np.argsort(-counts.sum(axis=0), kind="stable")
    if ax is None:
        _, ax = plt.subplots(figsize=(9, 2 + 0.16 * len(order)), layout="constrained")
    unit, length = axis_unit(hours := steps * cohort.window_minutes / 60)
    extent = (0, hours / length, len(order) - 0.5, -0.5)
    # A square-root scale keeps a daily lab test visible beside an hourly vital sign.
    norm = PowerNorm(0.5, 0, 100)
    image = ax.imshow(
        share[order], "Blues", norm, aspect="auto", interpolation="nearest", extent=extent
    )
    names = [cohort.features[i] for i in order]
    ax.set_yticks(range(len(order)), names, fontsize=8, parse_math=False)
    ax.set(xlabel=unit, title=f"Measurements of {stays:,} stays")
    ax.figure.colorbar(image, ax=ax, label="Stays measured (%)")
    return ax.figure


def _item(text: str) -> str:
    return textwrap.fill(
        text, 100, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False
    )
