"""Plots small enough to read on a phone: the panel itself, and one plot for each further target."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from keras_fglstm.evaluation import page
from keras_fglstm.evaluation.rows import Rows
from keras_fglstm.evaluation.survival import suffix

GUIDE = {"color": "0.6", "linewidth": 0.8}


class Panels(list[str]):
    """Pictures that share a caption."""

    @contextmanager
    def add(
        self, title: str, legend: Sequence[str] = (), /, *, height: float = 3.1, **settings: Any
    ) -> Iterator[Any]:
        """Yield an axis to draw on. `legend` names the models, in the order of their `style`."""
        names = [textwrap.fill(name, 45) for name in legend] if len(legend) > 1 else []
        columns = 2 if max(map(len, names), default=0) <= 18 else 1
        lines = -(-sum(name.count("\n") + 1 for name in names) // columns)
        with page.canvas(3.8, height + 0.19 * lines) as figure:
            axis = figure.subplots()
            yield axis
            axis.set(title=textwrap.fill(title, 38), **settings)
            if names:
                keys = [axis.plot([], [], **style(i))[0] for i in range(len(names))]
                figure.legend(keys, names, loc="outside lower center", ncols=columns)
            self.append(page.picture(figure, title))


def style(model: int) -> dict[str, Any]:
    turn, color = divmod(model, len(page.COLORS))
    dashes = ["-", "--", ":", "-."][turn % 4]
    return {"color": page.COLORS[color], "linewidth": 1.3, "linestyle": dashes}


def equal_groups(values: np.ndarray, least: int = 20) -> list[np.ndarray]:
    """Split the rows by `values` into up to ten groups of equal size. Ties stay together."""
    shares = np.linspace(0, 1, np.clip(len(values) // least, 2, 10) + 1)[1:-1]
    group = np.searchsorted(np.quantile(values, shares), values)
    return [group == number for number in np.unique(group)]


def calibration(axis: Any, points: Sequence[np.ndarray]) -> None:
    """Draw each model's groups, `(groups, 2)` predicted and observed risks, around the diagonal."""
    for i, model in enumerate(points):
        axis.plot(*model.T, marker="o", markersize=3, **style(i))
    reach = 1.08 * np.nanmax(np.concatenate(points)) or 1
    axis.plot([0, 1], [0, 1], **GUIDE)
    axis.set(xlim=(-reach / 50, reach), ylim=(-reach / 50, reach), xlabel="Mean predicted risk")


def labels_plot(results: Mapping[str, Mapping[Any, Any]]) -> str:
    """`results` holds each model's entry for each label."""
    panels, names = Panels(), list(next(iter(results.values())))
    ticks = [textwrap.fill(str(name), 20, max_lines=2) for name in names]
    height = 1 + len(names) * max(0.32, 0.1 * len(results))
    with panels.add("AUROC by label", list(results), height=height, xlabel="AUROC") as axis:
        for i, labels in enumerate(results.values()):
            aurocs = [entry["metrics"].get("auroc", [np.nan] * 3) for entry in labels.values()]
            value, low, high = np.transpose(aurocs)
            place = np.arange(len(names)) + 0.7 * ((i + 0.5) / len(results) - 0.5)
            axis.hlines(place, low, high, **style(i))
            axis.plot(value, place, "o", markersize=3.5, color=style(i)["color"])
        axis.axvline(0.5, **GUIDE)
        axis.set_yticks(range(len(names)), ticks)
        axis.set_ylim(len(names) - 0.5, -0.5)
    return page.panels(panels, "Each label's AUROC and its interval. The grey line is chance.")


def confusion_plot(models: Mapping[str, Rows], names: Sequence[Any]) -> str:
    panels, size = Panels(), len(names)
    ticks = [textwrap.fill(str(name), 14, max_lines=2) for name in names]
    for name, rows in models.items():
        counts = np.zeros((size, size))
        np.add.at(counts, (rows.y[:, 0].astype(int), rows.risk.argmax(axis=1)), 1)
        shares = 100 * counts / counts.sum(axis=1, keepdims=True).clip(1)
        with panels.add(
            name, height=3.6, xlabel="Most probable class", ylabel="True class"
        ) as axis:
            axis.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="none")
            turned = {"rotation": 90} if size * max(map(len, ticks)) > 28 else {}
            axis.set_xticks(range(size), ticks, **turned)
            axis.set_yticks(range(size), ticks)
            for (true, chosen), share in np.ndenumerate(shares):
                if size <= 12 and counts[true].any():
                    color = "white" if share > 55 else "black"
                    axis.text(chosen, true, f"{share:.0f}", color=color, ha="center", va="center")
    return page.panels(panels, "Each row shows where one class went, in percent.")


def amounts_plot(models: Mapping[str, Rows], names: Sequence[Any]) -> str:
    panels = Panels()
    for label, name in enumerate(names):
        cells = [rows.cells(label) for rows in models.values()]
        if not len(cells[0].y):
            continue
        title = "Observed against predicted" if names == [0] else str(name)
        with panels.add(title, list(models), xlabel="Mean prediction", ylabel="Observed") as axis:
            for i, rows in enumerate(cells):
                y, predicted = rows.y[:, 0], rows.risk[:, 0]
                groups = equal_groups(predicted)
                x = [predicted[group].mean() for group in groups]
                low, high = np.transpose([np.quantile(y[group], [0.25, 0.75]) for group in groups])
                axis.vlines(x, low, high, alpha=0.4, **style(i))
                axis.plot(x, [y[g].mean() for g in groups], marker="o", markersize=3, **style(i))
            axis.axline((x[0], x[0]), slope=1, **GUIDE)
    return page.panels(
        panels,
        "Up to ten groups of equal size, by prediction. Dots are the observed means, and bars hold "
        "the middle half of the observed amounts. The grey line is perfect calibration.",
    )


def survival_plot(models: Mapping[str, Rows]) -> str:
    panels = Panels()
    for column, horizon in enumerate(next(iter(models.values())).horizons):
        points = []
        for rows in models.values():
            one = replace(rows, risk=rows.risk[:, [column]], horizons=(horizon,))
            groups = [one.subset(group) for group in equal_groups(one.risk[:, 0])]
            points.append(np.array([_predicted_and_observed(group) for group in groups]))
        with panels.add(f"By {horizon:g} hours", list(models), ylabel="Observed risk") as axis:
            calibration(axis, points)
    return page.panels(
        panels,
        "Up to ten groups of equal size, by predicted risk. The observed risk is Kaplan-Meier's, "
        "which allows for censoring. The grey line is perfect calibration.",
    )


def _predicted_and_observed(rows: Rows) -> tuple[float, float]:
    # Against a risk of 1 in every row, observed over expected is the observed risk itself.
    values = replace(rows, risk=np.ones_like(rows.risk)).scorer().values
    return rows.risk.mean(), values["observed_expected" + suffix(rows.horizons[0])]
