"""The report's part on alarms: their table, their cost, and single stays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_fglstm._durations import axis_unit
from keras_fglstm.evaluation import page
from keras_fglstm.evaluation.intervals import Bootstrap, Estimate
from keras_fglstm.evaluation.plots import GUIDE, Panels, style
from keras_fglstm.evaluation.timeline import Timeline

_NEEDED = ["onset", "threshold", "window_minutes"]
_OPTIONAL = ["warning_hours", "silence_hours", "censored", "gain"]
_TITLES = {
    "events_caught": "Events caught",
    "lead_hours": "Mean lead time, hours",
    "precision": "Precision of alarms",
    "false_alarms_per_day": "False alarms per patient-day",
    "alarms_per_day": "All alarms per patient-day",
    "utility": "Utility",
}
Results = dict[str, dict[str, Estimate]]


def alarm_section(
    risks: Mapping[str, ArrayLike],
    patients: ArrayLike | None,
    options: Mapping[str, Any],
    bootstrap: Bootstrap,
) -> tuple[Results, list[str]]:
    """Each model's estimates, and the parts of the page. `options` go to `evaluate_alarms`."""
    if not set(_NEEDED) <= set(options) <= {*_NEEDED, *_OPTIONAL}:
        raise ValueError(
            f"alarms needs {_NEEDED}, and may hold {_OPTIONAL}. Received: {list(options)}. "
            "They are the arguments of evaluate_alarms."
        )
    rules = dict(options)
    given = rules.pop("threshold")
    if not isinstance(given, Mapping):
        given = {next(iter(risks)): given}
    thresholds = {str(name): threshold for name, threshold in given.items()}
    if set(thresholds) != set(risks):
        raise ValueError(
            f"Each model needs its own alarm threshold. Received: thresholds for {list(thresholds)}"
            f", risks={list(risks)}. Pass a dict of them, each from choose_alarm_threshold."
        )
    timelines = {name: Timeline(risk=risk, **rules) for name, risk in risks.items()}
    results = {
        n: each.estimates(thresholds[n], patients, bootstrap) for n, each in timelines.items()
    }
    first = next(iter(risks))
    shown = [metric for metric in _TITLES if metric in results[first]]
    columns = [
        [_span(each.levels(thresholds[name])), f"{each.days:,.0f}", *map(results[name].get, shown)]
        for name, each in timelines.items()
    ]
    titles = ["Threshold", "Patient-days", *(_TITLES[metric] for metric in shown)]
    return results, [
        page.heading("Alarms"),
        page.paragraph(_rules(timelines[first], results[first]["events_catchable"].value)),
        page.table(["", *risks], zip(titles, *columns, strict=True)),
        _load_plot(timelines, results),
        *_examples(first, timelines[first], thresholds[first]),
    ]


def _span(levels: np.ndarray) -> str:
    low, high = levels.min(), levels.max()
    return f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"


def _rules(timeline: Timeline, catchable: float) -> str:
    events, silence = int(np.isfinite(timeline.onset).sum()), timeline.silence_hours
    text = (
        f"Events: {events:,}, in {len(timeline.onset):,} stays. An event is caught by an alarm in "
        f"the {timeline.warning_hours:g} hours before its onset; any other alarm is false. "
        + (f"Alarms are at least {silence:g} hours apart. " if silence else "None is silenced. ")
        + "Alarms and time after the onset are not counted."
    )
    if len(timeline.gain):
        text += " Utility alone counts every step at or above the threshold, silenced or not."
    if catchable < 1:
        out_of_reach = round(events * (1 - catchable))
        text += f" Events with no prediction in that period count as missed: {out_of_reach:,}."
    return text


def _load_plot(timelines: Mapping[str, Timeline], results: Results) -> str:
    panels, reach = Panels(), 0.0
    axes: dict[str, Any] = {
        "xlabel": _TITLES["false_alarms_per_day"],
        "ylabel": "Share of events caught",
    }
    with panels.add("Events caught against alarm load", list(results), **axes) as axis:
        for i, (name, timeline) in enumerate(timelines.items()):
            _, caught, load = timeline.curve()
            ranks = np.geomspace(1, len(load), 1000).round().astype(int) - 1
            axis.plot(load[ranks], caught[ranks], drawstyle="steps-post", **style(i))
            chosen = [results[name][m].value for m in ("false_alarms_per_day", "events_caught")]
            axis.plot(*chosen, "o", color=style(i)["color"], markeredgecolor="white", zorder=3)
            reach = max(reach, min(1.03 * load.max(), 4 * chosen[0] or np.inf), 1.1 * chosen[0])
        axis.set(xlim=(-reach / 50, reach or 1), ylim=(-0.02, 1.02))
    return page.panels(
        panels,
        "Lines run through all thresholds, and dots mark those of the table, which were given and "
        "not chosen here. A threshold read off this plot would flatter the model.",
    )


def _examples(name: str, timeline: Timeline, threshold: ArrayLike) -> list[str]:
    stays, alarms = timeline.by_stay(threshold), timeline.alarms(threshold)
    peak = np.full(len(timeline.onset), -np.inf)
    np.maximum.at(peak, timeline.stay[timeline.warns], timeline.risk[timeline.warns])
    kinds = {  # Which stays are of each kind, and what ranks them.
        "A caught event": (stays["caught"], stays["lead"]),
        "A missed event": (stays["catchable"] & ~stays["caught"], peak),
        "A false alarm": (~stays["events"] & (stays["false"] > 0), stays["false"]),
    }
    panels, absent = Panels(), ""
    for kind, (among, rank) in kinds.items():
        if not among.any():
            absent += f" No stay shows {kind.lower()}."
            continue
        stay = np.flatnonzero(among)[np.argsort(rank[among], kind="stable")[among.sum() // 2]]
        with panels.add(f"{kind}: row {stay}", height=2.9, ylabel="Risk") as axis:
            _draw_stay(axis, timeline, stay, alarms, timeline.levels(threshold)[stay])
    caption = (
        "Typical stays, each the median of its kind: caught events by lead time, missed ones by "
        "their highest risk in the warning period, and stays without an event by their number of "
        f"false alarms. Rows are positions in the arrays, from 0.{absent}"
    )
    return [page.heading(f"Single stays: {name}"), page.panels(panels, caption)]


def _draw_stay(axis: Any, timeline: Timeline, stay: int, alarms: np.ndarray, level: float) -> None:
    own, onset = timeline.stay == stay, timeline.onset[stay]
    unit, length = axis_unit(timeline.hours[own].max())
    times = timeline.hours / length
    axis.plot(times[own], timeline.risk[own], marker=".", markersize=2, **style(0))
    if np.isfinite(level):
        axis.axhline(level, linestyle="--", label="Threshold", **GUIDE)
    if np.isfinite(onset):
        start = max(0, onset - timeline.warning_hours)
        axis.axvspan(
            start / length, onset / length, color="#fff0c4", linewidth=0, label="Warning period"
        )
        axis.axvline(onset / length, color="black", linewidth=1, label="Onset")
    for label, among, marker, color in [
        ("True alarm", timeline.warns, "^", page.COLORS[2]),
        ("False alarm", timeline.judged & ~timeline.warns, "v", page.COLORS[1]),
        ("Not counted", ~timeline.judged, "x", "0.5"),
    ]:
        if (rings := own & alarms & among).any():
            axis.plot(times[rings], timeline.risk[rings], marker, color=color, label=label)
    axis.set_xlabel(unit)
    axis.set_xlim(left=0)
    axis.update_datalim([(0, 0)])
    axis.margins(y=0.08)
    if axis.get_legend_handles_labels()[0]:
        axis.figure.legend(loc="outside lower center", ncols=3, fontsize=8, columnspacing=1)
