"""Percentile intervals from a bootstrap that draws whole patients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keras_fglstm.evaluation import _inputs
from keras_fglstm.evaluation.metrics import Scorer

Draws = dict[str, np.ndarray]  # Each metric's value in each resample.
_BLOCK_CELLS = 1 << 16  # Resamples are scored in blocks of about this many counts, in cache.


class Estimate(NamedTuple):
    """A metric and its confidence interval. It prints as `0.864 (0.851 to 0.877)`."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if np.isnan(self.value):
            return "undefined"
        if not self.low < self.high:  # Resamples that all agree show too few stays, not certainty.
            return f"{self.value:.3f} (no interval)"
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


class Difference(NamedTuple):
    """One model's metric minus another's, its interval, and a two-sided p-value."""

    value: float
    low: float
    high: float
    p_value: float

    def __str__(self) -> str:
        if np.isnan(self.value):
            return "undefined"
        if not self.low < self.high:
            return f"{self.value:+.3f} (no interval)"
        return f"{self.value:+.3f} ({self.low:+.3f} to {self.high:+.3f}), p = {self.p_value:.2g}"


def evaluate(
    y: ArrayLike,
    risk: ArrayLike,
    patients: ArrayLike | None = None,
    *,
    threshold: float | None = None,
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
) -> dict[str, Estimate]:
    """Compute the metrics of `score`, each with a confidence interval.

    Args:
        y: Outcomes, 0 or 1, `(stays,)`.
        risk: Predicted probabilities, `(stays,)` or `(stays, 1)`.
        patients: Patient ids, `(stays,)`. A patient's stays are drawn together. Leave it out
            only if no patient has two stays.
        threshold: From `choose_threshold` on validation data. The metrics that need one are
            left out without it.
        resamples: The number of bootstrap resamples. Those that hold one class are ignored.
        level: The intervals' coverage.
        seed: The same seed gives the same resamples.

    Returns:
        An `Estimate` for each metric, by name.
    """
    y, risk = _inputs.binary(y, risk)
    scorer = Scorer(y, risk, _inputs.patient_codes(patients, len(y)), threshold)
    return estimates(scorer.values, bootstrap([scorer], resamples, level, seed)[0], level)


def compare(
    y: ArrayLike,
    risk: ArrayLike,
    baseline: ArrayLike,
    patients: ArrayLike | None = None,
    *,
    thresholds: tuple[float, float] | None = None,
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
) -> dict[str, Difference]:
    """Compare two models on the same stays, scoring both on the same resamples.

    Args:
        y: Outcomes, 0 or 1, `(stays,)`.
        risk: The first model's probabilities, `(stays,)` or `(stays, 1)`.
        baseline: The second model's, for the same stays in the same order.
        patients: Patient ids, `(stays,)`.
        thresholds: One for each model, from validation data.
        resamples, level, seed: As in `evaluate`.

    Returns:
        A `Difference` for each metric: `risk`'s value minus `baseline`'s.
    """
    if thresholds is not None and np.shape(thresholds) != (2,):
        raise ValueError(f"Give each model a threshold. Received: thresholds={thresholds}.")
    pairs = [_inputs.binary(y, risk), _inputs.binary(y, baseline, "the baseline's data")]
    codes = _inputs.patient_codes(patients, len(pairs[0][0]))
    cuts = (None, None) if thresholds is None else thresholds
    first, second = (Scorer(*pair, codes, cut) for pair, cut in zip(pairs, cuts, strict=True))
    draws = bootstrap([first, second], resamples, level, seed)
    return differences(first.values, draws[0], second.values, draws[1], level)


def evaluate_subgroups(
    y: ArrayLike,
    risk: ArrayLike,
    groups: ArrayLike,
    patients: ArrayLike | None = None,
    **options: Any,
) -> dict[Any, dict[str, Any]]:
    """Evaluate each subgroup on its own.

    Args:
        y: Outcomes, 0 or 1, `(stays,)`.
        risk: Predicted probabilities, `(stays,)` or `(stays, 1)`.
        groups: Each stay's subgroup, `(stays,)`. Missing values form the subgroup None.
        patients: Patient ids, `(stays,)`.
        **options: `evaluate`'s threshold, resamples, level and seed.

    Returns:
        For each subgroup, "stays", "events" and "metrics". A subgroup with one class has empty
        "metrics" and a "note" that says why.
    """
    y, risk = _inputs.binary(y, risk)
    codes = _inputs.patient_codes(patients, len(y))
    members: dict[Any, list[int]] = {}
    for row, group in enumerate(_inputs.categories("groups", groups, len(y))):
        members.setdefault(group, []).append(row)
    result = {}
    for group in sorted(members, key=lambda g: (g is None, isinstance(g, str), g)):
        rows = members[group]
        result[group] = _counts(y[rows])
        if "note" not in result[group]:
            result[group]["metrics"] = evaluate(y[rows], risk[rows], codes[rows], **options)
    return result


def evaluate_multilabel(
    y: ArrayLike,
    risk: ArrayLike,
    patients: ArrayLike | None = None,
    *,
    labels: Sequence[str] | None = None,
    threshold: float | None = None,
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
) -> dict[str, Any]:
    """Evaluate several binary outcomes a stay.

    Args:
        y: Outcomes, 0 or 1, `(stays, labels)`.
        risk: Predicted probabilities, `(stays, labels)`.
        patients: Patient ids, `(stays,)`.
        labels: The labels' names. By default, their positions.
        threshold: One for all labels, from validation data.
        resamples, level, seed: As in `evaluate`.

    Returns:
        "pooled": the metrics over all pairs of stay and label (the micro average).
        "mean": the mean over the labels that have both classes (the macro average).
        "labels": for each label, what `evaluate_subgroups` gives for a subgroup.
    """
    y, risk = _inputs.multilabel(y, risk)
    stays, width = y.shape
    names = list(range(width) if labels is None else labels)
    if len(names) != width or len(set(names)) != width:
        raise ValueError(
            f"Each of the {width} labels needs its own name. Received: labels={names}."
        )
    scored = [i for i in range(width) if _inputs.has_both_classes(y[:, i])]
    if not scored:
        raise ValueError(
            "Both classes are needed, but every label holds only one class. "
            f"Received: stays={stays}, labels={width}. Make the split larger."
        )
    codes = _inputs.patient_codes(patients, stays)
    pooled = Scorer(y.ravel(), risk.ravel(), codes.repeat(width), threshold)
    each = [Scorer(y[:, i], risk[:, i], codes, threshold) for i in scored]
    pooled_draws, *draws = bootstrap([pooled, *each], resamples, level, seed)
    by_label = {name: _counts(y[:, i]) for i, name in enumerate(names)}
    for i, scorer, drawn in zip(scored, each, draws, strict=True):
        by_label[names[i]]["metrics"] = estimates(scorer.values, drawn, level)
    mean = {m: float(_mean([scorer.values[m] for scorer in each])) for m in pooled.values}
    mean_draws = {m: _mean([drawn[m] for drawn in draws]) for m in mean}
    return {
        "pooled": estimates(pooled.values, pooled_draws, level),
        "mean": estimates(mean, mean_draws, level),
        "labels": by_label,
    }


def bootstrap(scorers: Sequence[Scorer], resamples: int, level: float, seed: int) -> list[Draws]:
    """Draw patients with replacement, and give every scorer the same draws."""
    if not isinstance(resamples, int | np.integer) or resamples < 1 or not 0 < level < 1:
        raise ValueError(
            "resamples must be a whole number from 1 up, and level a fraction such as 0.95. "
            f"Received: resamples={resamples}, level={level}."
        )
    patients = int(scorers[0].patients.max()) + 1
    block = max(1, _BLOCK_CELLS // len(scorers[0].patients))
    rng = np.random.default_rng(seed)
    parts, blank = [], [np.full(resamples, np.nan)]
    for done in range(0, resamples, block):
        rows = min(block, resamples - done)
        drawn = rng.integers(patients, size=(rows, patients)) + patients * np.arange(rows)[:, None]
        counts = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(rows, -1).astype(float)
        parts.append([scorer(counts) for scorer in scorers])
    return [
        {
            # Resampling cannot show how a class of one patient varies.
            metric: np.concatenate([part[i][metric] for part in parts] if scorer.varies else blank)
            for metric in scorer.values
        }
        for i, scorer in enumerate(scorers)
    ]


def estimates(values: dict[str, float], draws: Draws, level: float) -> dict[str, Estimate]:
    return {m: Estimate(value, *_interval(draws[m], level)) for m, value in values.items()}


def differences(
    values: dict[str, float], draws: Draws, base: dict[str, float], base_draws: Draws, level: float
) -> dict[str, Difference]:
    result = {}
    for metric, value in values.items():
        with np.errstate(invalid="ignore"):  # Two infinite slopes have no difference.
            gaps = draws[metric] - base_draws[metric]
        tail = min((gaps <= 0).sum(), (gaps >= 0).sum())
        usable = (~np.isnan(gaps)).sum()
        p_value = min(1.0, 2 * (tail + 1) / (usable + 1)) if usable else np.nan
        result[metric] = Difference(value - base[metric], *_interval(gaps, level), float(p_value))
    return result


def _interval(draws: np.ndarray, level: float) -> tuple[float, float]:
    draws = np.sort(draws[~np.isnan(draws)])
    if not len(draws):
        return np.nan, np.nan
    tail = int((1 - level) / 2 * (len(draws) - 1))  # Not interpolated, as slopes can be infinite.
    return float(draws[tail]), float(draws[-1 - tail])


def _mean(rows: ArrayLike) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nansum(rows, axis=0) / (~np.isnan(rows)).sum(axis=0)


def _counts(y: np.ndarray) -> dict[str, Any]:
    result: dict[str, Any] = {"stays": len(y), "events": int(y.sum()), "metrics": {}}
    if not _inputs.has_both_classes(y):
        result["note"] = f"Not scored: {'all' if y.any() else 'none'} had the outcome."
    return result
