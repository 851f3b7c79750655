"""One call from predictions to a page that can be mailed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_fglstm.evaluation import _inputs, intervals, page
from keras_fglstm.evaluation.calibration import choose_threshold, fit_recalibration
from keras_fglstm.evaluation.curves import curves
from keras_fglstm.evaluation.metrics import TITLES, Scorer

Risks = ArrayLike | Mapping[str, ArrayLike]
FEW_EVENTS = 100
_PLAIN, _AT_THRESHOLD = list(TITLES)[:5], list(TITLES)[5:]


def write_report(
    path: str | Path,
    y: ArrayLike,
    risks: Risks,
    patients: ArrayLike | None = None,
    *,
    validation: tuple[ArrayLike, Risks] | None = None,
    recalibrate: bool = False,
    threshold_metric: str = "balanced_accuracy",
    subgroups: Mapping[str, ArrayLike] | None = None,
    title: str = "Model evaluation",
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
) -> dict[str, Any]:
    """Write one self-contained HTML file of metrics, comparisons, subgroups and curves.

    Args:
        path: The file to write.
        y: The test outcomes, 0 or 1, `(stays,)`.
        risks: One model's test probabilities `(stays,)`, or a dict of them by model name. The
            first model is compared with each of the others.
        patients: Patient ids, `(stays,)`.
        validation: `(y, risks)` of the validation stays, for the same models. Thresholds come
            from here; without it, the metrics that need one are left out.
        recalibrate: Whether to correct the risks first, by a line fitted on `validation`.
        threshold_metric: What the thresholds maximise: "balanced_accuracy" or "event1".
        subgroups: Each stay's subgroup `(stays,)`, by the name of the grouping.
        title: The page's heading.
        resamples, level, seed: As in `evaluate`.

    Returns:
        The page's figures: "metrics", "thresholds" and "differences" by model, and "subgroups"
        by grouping and model.
    """
    outcome, models = _checked(y, risks, "the test data")
    codes = _inputs.patient_codes(patients, len(outcome))
    thresholds: dict[str, float] = {}
    if validation is not None:
        y_held, held = _checked(*validation, "the validation data")
        if set(held) != set(models):
            raise ValueError(
                "validation needs risks from the same models as the test data. "
                f"Received: risks={list(models)}, validation={list(held)}."
            )
        for name in models:
            if np.array_equal(y_held, outcome) and np.array_equal(held[name], models[name]):
                raise ValueError(
                    "Thresholds chosen on the test data flatter the model. Received: the same "
                    f"outcomes and risks as test and validation, for {name!r}. Pass other stays."
                )
            if recalibrate:
                correct = fit_recalibration(y_held, held[name])
                models[name], held[name] = correct(models[name]), correct(held[name])
            thresholds[name] = choose_threshold(y_held, held[name], threshold_metric)
    elif recalibrate:
        raise ValueError(
            "Recalibration is fitted on validation data. Received: recalibrate=True, "
            "validation=None. Pass validation=(y_validation, risks_validation)."
        )

    scorers = [Scorer(outcome, risk, codes, thresholds.get(name)) for name, risk in models.items()]
    draws = intervals.bootstrap(scorers, resamples, level, seed)
    scored = {n: (s.values, d) for n, s, d in zip(models, scorers, draws, strict=True)}
    first, *others = models
    options = {"resamples": resamples, "level": level, "seed": seed}
    results = {
        "metrics": {name: intervals.estimates(*scored[name], level) for name in models},
        "thresholds": thresholds,
        "differences": {
            n: intervals.differences(*scored[first], *scored[n], level) for n in others
        },
        "subgroups": {
            grouping: {
                name: intervals.evaluate_subgroups(
                    outcome, risk, groups, codes, threshold=thresholds.get(name), **options
                )
                for name, risk in models.items()
            }
            for grouping, groups in (subgroups or {}).items()
        },
    }

    events = int(outcome.sum())
    who = "" if patients is None else f" of {codes.max() + 1:,} patients"
    summary = (
        f"{len(outcome):,} stays{who}, {events:,} with the outcome ({outcome.mean():.1%}). "
        f"Brackets hold {100 * level:g}% intervals from {resamples:,} bootstrap resamples of "
        f"{'stays, taken as independent' if patients is None else 'patients'}."
        + (" Risks were recalibrated on validation data." if recalibrate else "")
    )
    parts = [page.paragraph(summary)]
    if (rarer := min(events, len(outcome) - events)) < FEW_EVENTS:
        warning = (
            f"The rarer class has only {rarer} stays. With fewer than about {FEW_EVENTS}, "
            "estimates are unstable, and the intervals may be too narrow."
        )
        parts.append(page.paragraph(warning, warning=True))
    parts += _metric_tables(results, threshold_metric)
    parts += [page.heading("Curves"), curves(outcome, models), *_subgroup_tables(results)]
    page.write(path, title, parts)
    return results


def _checked(y: ArrayLike, risks: Risks, split: str) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    named = risks if isinstance(risks, Mapping) else {"Model": risks}
    if not named:
        raise ValueError("A report needs at least one model. Received: risks={}.")
    models = {}
    for name, risk in named.items():
        try:
            outcome, models[str(name)] = _inputs.binary(y, risk, split)
        except ValueError as error:
            raise ValueError(f"Cannot score {name!r} on {split}. {error}") from None
    return outcome, models


def _table(by_model: Mapping[str, Mapping[str, Any]], metrics: list[str], corner: str) -> str:
    rows = [[name, *(values[m] for m in metrics)] for name, values in by_model.items()]
    return page.table([corner, *(TITLES.get(m, m) for m in metrics)], rows)


def _metric_tables(results: dict[str, Any], threshold_metric: str) -> list[str]:
    metrics, thresholds = results["metrics"], results["thresholds"]
    parts = [
        page.heading("Discrimination and calibration"),
        _table(metrics, _PLAIN, "Model"),
        page.paragraph(
            "A lower Brier score is better. The slope and observed / expected should be 1: a slope "
            "below 1 means risks that are too extreme, and a ratio below 1 risks that are too high."
        ),
        page.heading("At a threshold"),
    ]
    if thresholds:
        rows = {
            name: {"Threshold": f"{cut:.3g}", **metrics[name]} for name, cut in thresholds.items()
        }
        note = (
            f"Each threshold gave the best {TITLES[threshold_metric].lower()} on validation data."
        )
        parts += [_table(rows, ["Threshold", *_AT_THRESHOLD], "Model"), page.paragraph(note)]
    else:
        parts.append(page.paragraph("Not shown: no validation data were given to choose one on."))
    if results["differences"]:
        parts += [
            page.heading(f"{next(iter(metrics))} minus each other model"),
            _table(results["differences"], _PLAIN[:3], "Other model"),
            page.paragraph(
                "Both models are scored on the same resamples. The p-values are two-sided, and "
                "not adjusted for the number of comparisons."
            ),
        ]
    return parts


def _subgroup_tables(results: dict[str, Any]) -> list[str]:
    shown = ["auroc", "average_precision", "observed_expected"]
    shown += ["sensitivity"] if results["thresholds"] else []
    parts = []
    for grouping, by_model in results["subgroups"].items():
        rows = []
        for name, groups in by_model.items():
            for group, entry in groups.items():
                cells = [entry["metrics"].get(m, "") for m in shown]
                cells[0] = entry.get("note", cells[0])
                label = "(missing)" if group is None else group
                rows.append([name, label, f"{entry['stays']:,}", f"{entry['events']:,}", *cells])
        header = ["Model", grouping, "Stays", "Events", *(TITLES[m] for m in shown)]
        parts += [page.heading(f"Subgroups: {grouping}"), page.table(header, rows)]
    return parts
