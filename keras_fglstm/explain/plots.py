"""Plots of attributions, importance, decay and risk. Each returns a Matplotlib figure."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_fglstm._durations import axis_unit
from keras_fglstm._extras import needs
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.matching import Matcher
from keras_fglstm.explain.gradients import Attribution
from keras_fglstm.graph.walk import Graph
from keras_fglstm.layers.grud import GRUD
from keras_fglstm.preprocessing.grouping import FeatureGrouping
from keras_fglstm.schema import Schema

RED, BLUE = "#CA3433", "#2A6FBB"
Named = Mapping[str, ArrayLike] | ArrayLike


def plot_attributions(
    x: ArrayLike,
    attributions: Named,
    features: Sequence[str] | None = None,
    hours: ArrayLike | None = None,
    show: int | Sequence[str] = 4,
) -> Any:
    """Draw one stay's measurements over their attributions, as in the FG-LSTM paper's Figure 1.

    Red bars raise the prediction and blue ones lower it. Their heights share one logarithmic
    scale, which spans a factor of 100.

    Args:
        x: The stay's raw series, `(steps, features)`, in the model's order. Or a cohort of that one
            stay, in any order.
        attributions: An array of that shape, or what `integrated_gradients` or `attribute` returns
            for that one stay. A dict of these, by model, draws them side by side.
        features: The names of the columns. By default they are those of the model's schema.
        hours: Each step's time, `(steps,)`. By default it is the start of the schema's window, and
            without a schema steps are counted.
        show: The features to draw, or how many of those with the most attribution.
    """
    attributions = attributions if isinstance(attributions, Mapping) else {"": attributions}
    attributions = {name: _one_series(a) for name, a in attributions.items()}
    given = attributions.values()
    known = _agreed([getattr(a, "names", None) for a in given])
    window = next(filter(None, (getattr(a, "window_minutes", None) for a in given)), None)
    if isinstance(x, Cohort):
        x = (
            Matcher(Schema(known, window_minutes=x.window_minutes, summed=x.summed))(x)
            if known
            else x
        )
        known, window = x.features, x.window_minutes
        x = x.x[0] if len(x) == 1 else x.x
    x, features = np.asarray(x), known if features is None else features
    if hours is None and window:
        hours = np.arange(len(x)) * window / 60
    models = _named(attributions, "attributions", "(steps, features), for one stay", 2, x.shape)
    names, (times, unit) = _names(features, x.shape[1]), _times(hours, len(x))
    rows = _chosen(show, names, sum(abs(a).sum(axis=0) for a in models.values()))
    top = max(abs(a[:, rows]).max() for a in models.values()) or 1.0
    gaps = np.diff(np.unique(times[~np.isnan(times)]))
    width = 0.9 * np.median(gaps) if len(gaps) else 0.9
    size = (1.2 + 4.2 * len(models), 0.9 + 1.35 * len(rows))
    figure, grid = _subplots(size, len(rows), len(models), sharex=True, sharey="row")
    for axes, row in zip(grid, rows, strict=True):
        at = ~np.isnan(x[:, row])
        for ax, values in zip(axes, models.values(), strict=True):
            bars, a = ax.twinx(), values[at, row]
            colors = np.where(a > 0, RED, BLUE)
            bars.bar(times[at], abs(a), width, color=colors, alpha=0.5, linewidth=0)
            bars.set(yscale="log", ylim=(top / 100, top * 1.2))
            bars.tick_params(which="both", right=False, labelright=ax is axes[-1], labelsize=8)
            ax.plot(times[at], x[at, row], "o-", color="black", markersize=3, linewidth=0.9)
            ax.set(zorder=1, facecolor="none")
        axes[0].set_ylabel(names[row], parse_math=False)
    for first, last, name in zip(grid[0], grid[-1], models, strict=True):
        first.set_title(name, parse_math=False)
        last.set_xlabel(unit)
    figure.supxlabel("Bars, right axis: red raises the prediction, blue lowers it", fontsize=9)
    return figure


def plot_importance(
    attributions: Named, features: Sequence[str] | None = None, show: int | Sequence[str] = 15
) -> Any:
    """Draw each feature's importance: its total attribution in a stay, in size, over a cohort.

    Args:
        attributions: `(stays, steps, features)` or, already summed over steps, `(stays, features)`.
            For `[series, static]`, the static variables follow the features. A dict of any of
            these compares models. An `Attribution` stands for its values.
        features: The names of the columns. By default they are those of the model's schema.
        show: The features to draw, or how many of the most important.
    """
    given = attributions if isinstance(attributions, Mapping) else {"": attributions}
    given = {name: a.values if isinstance(a, Attribution) else a for name, a in given.items()}
    totals = {name: _totals(a) for name, a in given.items()}
    features = _agreed([*map(_column_names, given.values())]) if features is None else features
    models = _named(totals, "attributions", "(stays, steps, features)", 2)
    sizes = np.array([abs(a).mean(axis=0) for a in models.values()])
    names = _names(features, sizes.shape[1])
    rows = _chosen(show, names, sizes.sum(axis=0))
    figure, [[ax]] = _subplots((6.5, 1 + len(rows) * (0.14 + 0.1 * len(models))))
    height = 0.8 / len(models)
    bars = [
        ax.barh(np.arange(len(rows)) - 0.4 + (i + 0.5) * height, size[rows], height)
        for i, size in enumerate(sizes)
    ]
    ax.set_yticks(range(len(rows)), [names[row] for row in rows], parse_math=False)
    ax.set(xlabel="Mean absolute attribution in a stay", ylim=(len(rows) - 0.4, -0.6))
    _legend(ax, bars, list(models))
    return figure


def plot_decay(
    model: keras.Model,
    features: Sequence[str] | None = None,
    hours_per_step: float | None = None,
    show: int | Sequence[str] = 6,
) -> Any:
    """Draw how a GRU-D's inputs and memory fade while nothing is measured.

    Args:
        model: A model with one `FeatureGrouping` and one `GRUD`.
        features: The names of the features, without a time column. By default, the schema's.
        hours_per_step: The length of a window, for an axis of time. A model with a schema or a
            time column needs none.
        show: The features to name, or how many: half fade fastest and half slowest. The others
            are grey.
    """
    used = [node.op for node in Graph(model).nodes]
    found = [[op for op in used if isinstance(op, kind)] for kind in (FeatureGrouping, GRUD)]
    if [len(some) for some in found] != [1, 1]:
        raise ValueError(
            "Decay curves need a model with one FeatureGrouping and one GRUD. "
            f"Received: {len(found[0])} and {len(found[1])}"
        )
    [grouping], [grud] = found
    if (schema := Schema.of(model)) and len(schema.features) == grouping.width:
        columns = list(schema.features)
        if grouping.time_column is not None:
            del columns[grouping.time_column]
        features = columns if features is None else features
        hours_per_step = hours_per_step or schema.window_minutes / 60
    deltas = np.linspace(0, 1, 101)
    inputs, hidden = grud.decay_curves(deltas)
    hours = 1 if grouping.time_column is not None else hours_per_step
    gaps = deltas * float(ops.convert_to_numpy(grouping.span))
    times, unit = _times(gaps * hours, len(gaps)) if hours else (gaps, "Steps")
    names, left = _names(features, inputs.shape[1]), inputs.mean(axis=0)
    ranks = np.argsort(np.argsort(left))
    rows = _chosen(show, names, abs(ranks - ranks.mean()))
    rows.sort(key=lambda row: -left[row])
    figure, [[values, memory]] = _subplots((9.5, 3.6), 1, 2, sharey=True)
    values.plot(times, inputs, color="0.85", linewidth=0.8)
    _legend(values, values.plot(times, inputs[:, rows]), [names[row] for row in rows])
    values.set(title="Last value of each feature", ylabel="Share that is kept", ylim=(0, 1.03))
    memory.plot(times, hidden, color=BLUE, alpha=0.35, linewidth=0.8)
    memory.set_title("Memory of each unit, at one step")
    for ax in (values, memory):
        ax.set_xlabel(f"{unit} since the last measurement")
    return figure


def plot_risk(risk: Named, hours: ArrayLike | None = None, threshold: float | None = None) -> Any:
    """Draw risk over time.

    Args:
        risk: The risk after each step, `(steps,)` or `(steps, 1)`, or a dict of them by patient or
            by model. NaN leaves a gap.
        hours: Each step's time, `(steps,)`. By default steps are counted.
        threshold: A risk at which to draw a line.
    """
    given = risk if isinstance(risk, Mapping) else {"": risk}
    flat = {k: np.ravel(r) if np.shape(r)[1:] == (1,) else r for k, r in given.items()}
    curves = _named(flat, "risk", "(steps,)", 1)
    times, unit = _times(hours, max(map(len, curves.values())))
    figure, [[ax]] = _subplots((7.5, 3.6))
    lines = [ax.step(times[: len(r)], r, where="post")[0] for r in curves.values()]
    if threshold is not None:
        ax.axhline(threshold, color="0.5", linestyle="--", linewidth=0.8)
    ax.set(xlabel=unit, ylabel="Predicted risk", ylim=(0, 1))
    _legend(ax, lines, list(curves))
    return figure


def _one_series(attributions: Any) -> Any:
    """The `(steps, features)` inside the result for a single stay."""
    found = attributions.values if isinstance(attributions, Attribution) else attributions
    if isinstance(found, list | tuple) and found and np.ndim(found[0]) > 2:
        found = found[0]  # of `[series, static]`
    return found[0] if np.ndim(found) == 3 and len(found) == 1 else found


def _totals(attributions: Any) -> Any:
    if isinstance(attributions, list | tuple) and [*map(np.ndim, attributions)] == [3, 2]:
        return np.hstack([*map(_totals, attributions)])
    return np.sum(attributions, axis=1) if np.ndim(attributions) == 3 else attributions


def _column_names(attributions: Any) -> list[str] | None:
    """The names that an array knows, or those of a series' and its statics' together."""
    parts = attributions if isinstance(attributions, list | tuple) else [attributions]
    names = [getattr(part, "names", None) for part in parts]
    return [name for part in names for name in part or ()] if all(names) else None


def _agreed(names: list[list[str] | None]) -> list[str] | None:
    known = [some for some in names if some]
    if any(some != known[0] for some in known):
        raise ValueError(f"Models in one plot need the same columns in order. Received: {known}.")
    return known[0] if known else None


def _subplots(size: tuple[float, float], *grid: int, **options: Any) -> Any:
    with needs("plot"):
        import matplotlib.pyplot as plt

    return plt.subplots(*grid, figsize=size, layout="constrained", squeeze=False, **options)


def _legend(ax: Any, artists: list, labels: list[str]) -> None:
    if any(labels):
        for text in ax.legend(artists, labels, frameon=False, fontsize=9).get_texts():
            text.set_parse_math(False)


def _named(
    given: Named, argument: str, layout: str, rank: int, shape: tuple | None = None
) -> dict[str, np.ndarray]:
    pairs = given.items() if isinstance(given, Mapping) else [("", given)]
    arrays = {str(name): np.asarray(values, float) for name, values in pairs}
    shapes = [a.shape for a in arrays.values()]
    if not shapes or any(len(s) != rank or not all(s) or s != (shape or s) for s in shapes):
        raise ValueError(
            f"`{argument}` needs the shape {layout}. Received: shapes {shapes}"
            + (f" beside x of shape {shape}" if shape else "")
        )
    return arrays


def _names(features: Sequence[str] | None, width: int) -> list[str]:
    names = [f"Feature {i}" for i in range(width)] if features is None else list(map(str, features))
    if len(names) != width:
        raise ValueError(f"`features` needs {width} names, one a column. Received: {len(names)}")
    return names


def _times(hours: ArrayLike | None, steps: int) -> tuple[np.ndarray, str]:
    if hours is None:
        return np.arange(steps), "Step"
    if np.shape(hours) != (steps,):
        raise ValueError(f"`hours` needs a time for each of {steps} steps. Received: {hours!r}")
    times = np.asarray(hours, float)
    unit, length = axis_unit(np.nanmax(times, initial=0))
    return times / length, unit


def _chosen(show: int | Sequence[str], names: list[str], weight: Any) -> list[int]:
    if isinstance(show, int | np.integer):
        rows = np.argsort(-weight, kind="stable")[: max(show, 0)].tolist()
    else:
        wanted = [show] if isinstance(show, str) else list(show)
        rows = [names.index(name) for name in wanted] if set(wanted) <= set(names) else []
    if not rows:
        raise ValueError(f"`show` must be a count, or some of {names}. Received: show={show!r}")
    return rows
