"""Score predictions: alone, with intervals, against each other, by subgroup and by label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_fglstm.evaluation import _inputs
from keras_fglstm.evaluation.intervals import Bootstrap, Difference, Estimate, Scored
from keras_fglstm.evaluation.rows import Rows, read
from keras_fglstm.evaluation.sums import defined_mean


def score(
    y: ArrayLike,
    risk: ArrayLike,
    threshold: float | None = None,
    *,
    target: str = "binary",
    horizons: Sequence[float] | None = None,
) -> dict[str, float]:
    """Compute the metrics, without intervals.

    Args:
        y: Labels for each stay, `(stays,)` or `(stays, 1)`, or each step, `(stays, steps, 1)`:
            0 or 1, a class number or an amount. For "survival" the last axis holds the hours
            until the event or the end of follow-up, and 1 if it was the event. NaN means
            unknown, and is left out.
        risk: Predictions for the same stays or steps: a probability, one for each class, an
            amount, or a cumulative risk for each horizon.
        threshold: For a binary target, `risk >= threshold` is flagged. Take it from
            `choose_threshold` on validation data.
        target: "binary", "multiclass", "regression" or "survival".
        horizons: For "survival", the hours that the risks are for.

    Returns:
        For "binary": "auroc", "average_precision", "brier", "calibration_slope" and
        "observed_expected". With a threshold, also "sensitivity", "specificity", "precision",
        "balanced_accuracy" and "event1", the lesser of sensitivity and precision.
        For "multiclass": "accuracy", "balanced_accuracy", "auroc", "log_loss" and "kappa".
        For "regression": "mae", "rmse", "r_squared" and "bias".
        For "survival": "auroc_12h", "brier_12h" and "observed_expected_12h" for a horizon of 12.
    """
    return read(y, risk, None, target, horizons).scorer(threshold).values


def evaluate(
    y: ArrayLike,
    risk: ArrayLike,
    patients: ArrayLike | None = None,
    *,
    threshold: float | None = None,
    target: str = "binary",
    horizons: Sequence[float] | None = None,
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
) -> dict[str, Estimate]:
    """Compute the metrics of `score`, each with a confidence interval.

    Args:
        y, risk: As in `score`.
        patients: Patient ids, `(stays,)`. A patient's stays are drawn together, each with all
            its steps. Leave it out only if no patient has two stays.
        threshold: From `choose_threshold` on validation data. The metrics that need one are
            left out without it.
        target, horizons: As in `score`.
        resamples: The number of bootstrap resamples. Those in which a metric is undefined are
            ignored.
        level: The intervals' coverage.
        seed: The same seed gives the same resamples.

    Returns:
        An `Estimate` for each metric, by name.
    """
    rows = read(y, risk, patients, target, horizons)
    return resample(rows, threshold, Bootstrap(resamples, level, seed))["mean"].estimates()


def compare(
    y: ArrayLike,
    risk: ArrayLike,
    baseline: ArrayLike,
    patients: ArrayLike | None = None,
    *,
    thresholds: tuple[float, float] | None = None,
    target: str = "binary",
    horizons: Sequence[float] | None = None,
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
) -> dict[str, Difference]:
    """Compare two models on the same stays, scoring both on the same resamples.

    Args:
        y, risk: As in `score`, for the first model.
        baseline: The second model's predictions, for the same stays in the same order.
        patients: Patient ids, `(stays,)`.
        thresholds: One for each model, from validation data.
        target, horizons: As in `score`.
        resamples, level, seed: As in `evaluate`.

    Returns:
        A `Difference` for each metric: `risk`'s value minus `baseline`'s.
    """
    if thresholds is not None and np.shape(thresholds) != (2,):
        raise ValueError(f"Give each model a threshold. Received: thresholds={thresholds}.")
    ours = read(y, risk, patients, target, horizons)
    theirs = read(y, baseline, patients, target, horizons, split="the baseline's data")
    cuts = (None, None) if thresholds is None else thresholds
    scorers = [ours.scorer(cuts[0]), theirs.scorer(cuts[1])]
    first, second = Bootstrap(resamples, level, seed)(scorers, ours.patients)
    return first.minus(second)


def evaluate_subgroups(
    y: ArrayLike,
    risk: ArrayLike,
    groups: ArrayLike,
    patients: ArrayLike | None = None,
    *,
    threshold: float | None = None,
    target: str = "binary",
    horizons: Sequence[float] | None = None,
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
) -> dict[Any, dict[str, Any]]:
    """Evaluate each subgroup on its own.

    Args:
        y, risk: As in `score`.
        groups: Each stay's subgroup, `(stays,)`. Missing values form the subgroup None.
        patients: Patient ids, `(stays,)`.
        threshold, target, horizons, resamples, level, seed: As in `evaluate`.

    Returns:
        For each subgroup, "metrics" and the counts of what has a label: "stays" and "events", or
        with labels at each step "stays", "steps", "positive_steps" and "positive_stays". Counts
        that mean nothing for the target are left out. A subgroup that cannot be scored has
        empty "metrics" and a "note" that says why.
    """
    rows = read(y, risk, patients, target, horizons)
    return by_subgroup(rows, groups, threshold, Bootstrap(resamples, level, seed))


def evaluate_multilabel(
    y: ArrayLike,
    risk: ArrayLike,
    patients: ArrayLike | None = None,
    *,
    labels: Sequence[str] | None = None,
    threshold: float | None = None,
    target: str = "binary",
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
) -> dict[str, Any]:
    """Evaluate several binary outcomes, or several amounts.

    Args:
        y: Labels, `(stays, labels)` or `(stays, steps, labels)`. Each may be NaN on its own.
        risk: Predictions, of the same shape.
        patients: Patient ids, `(stays,)`.
        labels: The labels' names. By default, their positions.
        threshold: One for all labels, from validation data.
        target: "binary" or "regression".
        resamples, level, seed: As in `evaluate`.

    Returns:
        "pooled": the metrics over all known labels together (the micro average).
        "mean": the mean over the labels that can be scored (the macro average).
        "labels": for each label, what `evaluate_subgroups` gives for a subgroup.
        Amounts may differ in their units, so they are not pooled, and their mean holds only
        "r_squared".
    """
    if target not in ("binary", "regression"):
        raise ValueError(
            'Only "binary" and "regression" can have several labels. '
            f"Received: target={target!r}. Use evaluate."
        )
    rows = read(y, risk, patients, target, several=True)
    names = label_names(labels, rows.labels)
    return by_label(rows, names, _each_label(rows, threshold, Bootstrap(resamples, level, seed)))


def resample(rows: Rows, threshold: float | None, bootstrap: Bootstrap) -> dict[Any, Scored]:
    """Score the "mean" over the labels and, if there are several, its parts."""
    if rows.labels > 1:
        return _each_label(rows, threshold, bootstrap)
    return {"mean": bootstrap([rows.scorer(threshold)], rows.patients)[0]}


def _each_label(rows: Rows, threshold: float | None, bootstrap: Bootstrap) -> dict[Any, Scored]:
    """Score the "mean", the "pooled" labels, and each label under its position."""
    cells = ((label, rows.cells(label)) for label in range(rows.labels))
    scorers = {label: each.scorer(threshold) for label, each in cells if not each.flaw()}
    pooled = {"pooled": rows.cells().scorer(threshold)} if rows.target == "binary" else {}
    parts: dict[Any, Any] = {**pooled, **scorers}
    scored = dict(zip(parts, bootstrap(list(parts.values()), rows.patients), strict=True))
    each = [scored[label] for label in scorers]
    metrics = each[0].values if pooled else ["r_squared"]
    values = {m: float(defined_mean([label.values[m] for label in each])) for m in metrics}
    draws = {m: defined_mean([label.draws[m] for label in each]) for m in metrics}
    return {"mean": Scored(values, draws, bootstrap.level), **scored}


def label_names(labels: Sequence[str] | None, width: int) -> list[Any]:
    names = list(range(width) if labels is None else labels)
    if len(names) != width or len(set(names)) != width:
        raise ValueError(
            f"Each of the {width} outputs needs its own name. Received: labels={names}."
        )
    return names


def by_label(rows: Rows, names: list[Any], scored: dict[Any, Scored]) -> dict[str, Any]:
    averages = {part: scored[part].estimates() for part in ("pooled", "mean") if part in scored}
    labels = {name: _entry(rows.cells(i), scored.get(i)) for i, name in enumerate(names)}
    return {**averages, "labels": labels}


def by_subgroup(
    rows: Rows, groups: ArrayLike, threshold: float | None, bootstrap: Bootstrap
) -> dict[Any, dict[str, Any]]:
    members = _inputs.categories("groups", groups, rows.stays)
    names = sorted(set(members), key=lambda g: (g is None, isinstance(g, str), g))
    numbers = {name: number for number, name in enumerate(names)}
    group = np.array([numbers[member] for member in members])[rows.stay]
    result = {}
    for name, number in numbers.items():
        part = rows.subset(group == number)
        scored = None if part.flaw() else resample(part, threshold, bootstrap)["mean"]
        result[name] = _entry(part, scored)
    return result


def _entry(rows: Rows, scored: Scored | None) -> dict[str, Any]:
    if scored is None:
        return {**rows.counts(), "metrics": {}, "note": f"Not scored: {rows.flaw()}."}
    return {**rows.counts(), "metrics": scored.estimates()}
