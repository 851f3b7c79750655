"""One call from predictions to a page that can be mailed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_fglstm.evaluation import _inputs, page, plots
from keras_fglstm.evaluation.alarm_report import alarm_section
from keras_fglstm.evaluation.calibration import choose_threshold, fit_recalibration
from keras_fglstm.evaluation.curves import curves
from keras_fglstm.evaluation.intervals import Bootstrap
from keras_fglstm.evaluation.rows import Rows, read
from keras_fglstm.evaluation.scores import by_label, by_subgroup, label_names, resample
from keras_fglstm.evaluation.survival import cases_and_controls
from keras_fglstm.evaluation.tables import Tables

Risks = ArrayLike | Mapping[str, ArrayLike]
FEW_EVENTS = 100


def write_report(
    path: str | Path,
    y: ArrayLike,
    risks: Risks,
    patients: ArrayLike | None = None,
    *,
    target: str = "binary",
    horizons: Sequence[float] | None = None,
    labels: Sequence[str] | None = None,
    window_minutes: float | None = None,
    validation: tuple[ArrayLike, Risks] | None = None,
    recalibrate: bool = False,
    threshold_metric: str = "balanced_accuracy",
    alarms: Mapping[str, Any] | None = None,
    subgroups: Mapping[str, ArrayLike] | None = None,
    title: str = "Model evaluation",
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
) -> dict[str, Any]:
    """Write one self-contained HTML file of metrics, comparisons, alarms, subgroups and plots.

    Args:
        path: The file to write.
        y: The test labels, as in `score` or `evaluate_multilabel`.
        risks: One model's test predictions, or a dict of them by model name. The first model is
            compared with each of the others.
        patients: Patient ids, `(stays,)`.
        target, horizons: As in `score`.
        labels: The names of the labels, amounts or classes. By default, their positions.
        window_minutes: The length of a step, here or in `alarms`. With 60, the page says "hours"
            for "steps".
        validation: For one binary label, `(y, risks)` of the validation stays, for the same
            models. Thresholds come from here; without it, the metrics that need one are left out.
        recalibrate: Whether to correct the risks first, by a line fitted on `validation`.
        threshold_metric: What the thresholds maximise: "balanced_accuracy" or "event1".
        alarms: The arguments of `evaluate_alarms`: "onset", "threshold" and "window_minutes", and
            any of "warning_hours", "silence_hours", "censored" and "gain". With several models,
            "threshold" is a dict by name. Alarms use the risks as passed, never recalibrated.
        subgroups: Each stay's subgroup `(stays,)`, by the name of the grouping.
        title: The page's heading.
        resamples, level, seed: As in `evaluate`.

    Returns:
        The page's figures: "metrics", "thresholds" and "differences" by model, and "subgroups"
        by grouping and model. With several labels these are of the mean, and "labels" holds what
        `evaluate_multilabel` gives for each model. With `alarms`, "alarms" holds what
        `evaluate_alarms` gives for each.
    """
    bootstrap = Bootstrap(resamples, level, seed)
    models = _read(
        y, risks, "the test data", patients=patients, target=target, horizons=horizons, several=True
    )
    first, *others = models
    rows = models[first]
    thresholds: dict[str, float] = {}
    names = label_names(labels, rows.risk.shape[1] if target == "multiclass" else rows.labels)
    one_binary = target == "binary" and rows.labels == 1
    if (validation is not None or recalibrate) and not one_binary:
        raise ValueError(
            "Thresholds and recalibration are for one binary label. Received: "
            f"target={target!r}, y.shape={np.shape(y)}. Leave out validation and recalibrate."
        )
    if validation is not None:
        held = _read(*validation, "the validation data")
        models, thresholds = _fit(models, held, recalibrate, threshold_metric)
    elif recalibrate:
        raise ValueError(
            "Recalibration is fitted on validation data. Received: recalibrate=True, "
            "validation=None. Pass validation=(y_validation, risks_validation)."
        )
    if alarms is not None and not (rows.per_step and rows.risk.shape[1] == 1):
        raise ValueError(
            "A report with alarms needs one label and one risk at each step. Received: "
            f"y.shape={np.shape(y)}, target={target!r}. Pass both as (stays, steps, 1), or judge "
            "one of several outputs with evaluate_alarms."
        )
    window_minutes = _window(window_minutes, alarms or {})
    unit = "stay" if not rows.per_step else "hour" if window_minutes == 60 else "step"

    results: dict[str, Any] = {"thresholds": thresholds}
    parts = _summary(rows, unit, patients is not None, bootstrap)
    if recalibrate:
        but = "" if alarms is None else ", except for the alarms"
        parts.append(page.paragraph(f"Risks were recalibrated on validation data{but}."))
    if alarms is not None:
        options = {**alarms, "window_minutes": window_minutes}
        results["alarms"], section = alarm_section(_named(risks), patients, options, bootstrap)
        parts += section

    scored = {n: resample(each, thresholds.get(n), bootstrap) for n, each in models.items()}
    results["metrics"] = {name: scored[name]["mean"].estimates() for name in models}
    results["differences"] = {n: scored[first]["mean"].minus(scored[n]["mean"]) for n in others}
    if rows.labels > 1:
        results["labels"] = {n: by_label(each, names, scored[n]) for n, each in models.items()}
    tables = Tables(rows, names, unit)
    parts += tables.scores(scored)
    parts += tables.at_threshold(results, threshold_metric) if one_binary else []
    parts += tables.differences(scored)
    parts += [page.heading("Plots"), _plot(models, names, unit, results)]

    results["subgroups"] = {}
    for grouping, groups in (subgroups or {}).items():
        found = {n: by_subgroup(models[n], groups, thresholds.get(n), bootstrap) for n in models}
        results["subgroups"][grouping] = found
        mean = " (mean of the labels)" if rows.labels > 1 else ""
        parts += [page.heading(f"Subgroups: {grouping}{mean}"), tables.groups(grouping, found)]
    page.write(path, title, parts)
    return results


def _named(risks: Risks) -> dict[str, ArrayLike]:
    named = risks if isinstance(risks, Mapping) else {"Model": risks}
    if not named:
        raise ValueError("A report needs at least one model. Received: risks={}.")
    return {str(name): risk for name, risk in named.items()}


def _read(y: ArrayLike, risks: Risks, split: str, **options: Any) -> dict[str, Rows]:
    models = {}
    for name, risk in _named(risks).items():
        try:
            models[name] = read(y, risk, split=split, **options)
        except ValueError as error:
            raise ValueError(f"Cannot score {name!r} on {split}. {error}") from None
    return models


def _fit(
    models: dict[str, Rows], held: dict[str, Rows], recalibrate: bool, metric: str
) -> tuple[dict[str, Rows], dict[str, float]]:
    """The models, recalibrated if asked, and their thresholds."""
    per_step = [rows.per_step for rows in (*models.values(), *held.values())]
    if set(held) != set(models) or len(set(per_step)) > 1:
        raise ValueError(
            "validation needs risks from the same models as the test data, and both for each stay "
            f"or both for each step. Received: risks={list(models)}, validation={list(held)}."
        )
    fitted, thresholds = dict(models), {}
    for name, rows in models.items():
        y, risk = held[name].binary()
        if all(map(np.array_equal, (y, risk), rows.binary(), strict=True)):
            raise ValueError(
                "Thresholds chosen on the test data flatter the model. Received: the same "
                f"outcomes and risks as test and validation, for {name!r}. Pass other stays."
            )
        if recalibrate:
            correct = fit_recalibration(y, risk)
            fitted[name], risk = replace(rows, risk=correct(rows.risk)[:, None]), correct(risk)
        thresholds[name] = choose_threshold(y, risk, metric)
    return fitted, thresholds


def _window(minutes: float | None, alarms: Mapping[str, Any]) -> float | None:
    given = [value for value in (minutes, alarms.get("window_minutes")) if value is not None]
    lengths = {_inputs.duration("window_minutes", value) for value in given}
    if len(lengths) > 1:
        raise ValueError(f"A step has one length. Received: window_minutes={given}. Give it once.")
    return lengths.pop() if lengths else None


def _summary(rows: Rows, unit: str, by_patient: bool, bootstrap: Bootstrap) -> list[str]:
    counts = rows.counts()
    text = f"{counts['steps']:,} labelled {unit}s in " if rows.per_step else ""
    text += f"{counts['stays']:,} stays" + (f" of {rows.patients:,} patients" if by_patient else "")
    if (positive := counts.get("events", counts.get("positive_stays"))) is not None:
        text += f", {positive:,} with the outcome ({positive / counts['stays']:.1%})"
    text += f", for {rows.labels} labels. " if rows.labels > 1 else ". "
    if steps := counts.get("positive_steps"):
        text += f"{steps:,} {unit}s are positive ({steps / counts['steps']:.1%}). "
    if unknown := rows.stays - counts["stays"]:
        text += f"Stays left out for having no label: {unknown:,}. "
    if rows.per_step:
        text += f"Metrics count every labelled {unit} once, so long stays weigh more. "
    text += (
        f"Brackets hold {100 * bootstrap.level:g}% intervals from {bootstrap.resamples:,} "
        f"bootstrap resamples of {'patients' if by_patient else 'stays, taken as independent'}."
    )
    parts = [page.paragraph(text)]
    if (fewest := _rarest(rows)) < FEW_EVENTS:
        two_classes = rows.target == "binary" and rows.labels == 1
        what = "The rarer class" if two_classes else "The rarest outcome"
        what = "An amount" if rows.target == "regression" else what
        warning = (
            f"{what} has only {fewest} stays. With fewer than about {FEW_EVENTS}, "
            "estimates are unstable, and the intervals may be too narrow."
        )
        parts.append(page.paragraph(warning, warning=True))
    return parts


def _rarest(rows: Rows) -> int:
    """The stays, never the steps, behind the rarest outcome that occurs."""
    if rows.target == "survival":
        kinds = [kind for horizon in rows.horizons for kind in cases_and_controls(rows.y, horizon)]
    elif rows.target == "regression":
        kinds = list(~np.isnan(rows.y.T))
    else:
        kinds = [label == k for label in rows.y.T for k in range(int(np.nanmax(rows.y)) + 1)]
    return min(len(np.unique(rows.stay[kind])) for kind in kinds if kind.any())


def _plot(models: dict[str, Rows], names: list[Any], unit: str, results: dict[str, Any]) -> str:
    rows = next(iter(models.values()))
    if rows.target == "multiclass":
        return plots.confusion_plot(models, names)
    if rows.target == "regression":
        return plots.amounts_plot(models, names)
    if rows.target == "survival":
        return plots.survival_plot(models)
    if rows.labels > 1:
        return plots.labels_plot({name: each["labels"] for name, each in results["labels"].items()})
    return curves(rows.binary()[0], {name: each.risk[:, 0] for name, each in models.items()}, unit)
