"""The study as one HTML page."""

from pathlib import Path

import description
import numpy as np
import tripod
from catalog import XMI
from study import EXTERNAL, INTERNAL, MAIN, Study

from keras_fglstm.data import Cohort
from keras_fglstm.evaluation import page

FEW_EVENTS = 100  # held-out stays of each outcome, below which models cannot be ranked
SETS = {MAIN: "the test set", EXTERNAL: "the external cohort", INTERNAL: "that cohort's test set"}
# The supplement's figures for 6 hours before discharge, on the whole of eICU and MIMIC-IV.
PAPER_TASK = "retrospective 6 h"
TABLE_S6 = {  # Validation AUROC, test AUROC, average precision
    XMI: ("0.929 ± 0.004", "0.919", "0.687"),
    "APACHE IV": ("", "0.698", "0.319"),
    "TabNet": ("0.868 ± 0.021", "0.850", "0.647"),
    "TabNet (pretrained)": ("", "0.831", "0.821"),
    "NODE": ("0.878 ± 0.007", "0.863", "0.663"),
    "Logistic regression": ("0.913 ± 0.004", "0.901", "0.615"),
    "Random forest": ("0.921 ± 0.005", "0.911", "0.644"),
    "SVM": ("0.913 ± 0.008", "0.902", "0.621"),
    "SVM (linear)": ("0.885 ± 0.007", "0.886", "0.678"),
    "LDA": ("0.805 ± 0.020", "0.786", "0.333"),
}
TABLE_S5 = {
    "Sex: Male": {"test": "0.902", "external": "0.819"},
    "Sex: Female": {"test": "0.927", "external": "0.775"},
    "Ethnicity: Caucasian": {"test": "0.917", "external": "0.818"},
    "Ethnicity: Black/Hispanic": {"test": "0.923", "external": "0.756"},
}


def write(path: Path, study: Study, compared: dict[str, Cohort]) -> None:
    results = study.results
    parts = [*_opening(study), *_participants(results)]
    for task in map(str, study.plan.headlines()):
        if results["analyses"][MAIN].get(task, {}).get("models"):
            parts += _comparison(task, results["analyses"][MAIN][task])
            parts.append(study.figures.get(("curves", task), ""))
    shared = len(results.get("shared_variables", []))
    parts += _horizons(study, MAIN, "test", "Performance by horizon", "On the test stays.")
    note = f"Trained on the {shared} variables that both cohorts have; scored on external stays."
    parts += _horizons(study, EXTERNAL, "external", "External validation", note)
    note = "Trained, tuned and tested on the external cohort alone, with all its variables."
    parts += _horizons(study, INTERNAL, "test", "Internal validation on the external cohort", note)
    parts += [*_subgroups(results), *_variables(compared), *_explanations(study)]
    parts += [
        page.heading("TRIPOD checklist"),
        page.table(["Item", "Topic", "This run"], tripod.filled(results, study.plan)),
        page.heading("Left to the author", 3),
        page.table(["Item", "Topic"], tripod.AUTHOR.items()),
    ]
    page.write(path, f"XMI-ICU study: {next(iter(results['cohorts']))}", parts)


def _opening(study: Study) -> list[str]:
    results, plan, budget = study.results, study.plan, study.plan.budget
    warnings = []
    for analysis, key in [(MAIN, "test"), (EXTERNAL, "external"), (INTERNAL, "test")]:
        counts = [entry[key] for entry in results["analyses"][analysis].values()]
        rarer = [min(count["events"], count["stays"] - count["events"]) for count in counts]
        if rarer and min(rarer) < FEW_EVENTS:
            span = " to ".join(map(str, sorted({min(rarer), max(rarer)})))
            warnings.append(f"{span} in {SETS[analysis]}")
    if warnings:
        warnings = [
            f"Too few stays to rank models. That takes about {FEW_EVENTS} held-out stays of each "
            f"class, and the rarer class has {', '.join(warnings)}. With so few, even the "
            "intervals are unreliable: those figures show that the protocol runs, and no more."
        ]
    if plan.quick:
        warnings.append(
            f"Quick run: {budget.trials} trials for {XMI}, {budget.baseline_trials} for other "
            f"table models, and default settings and up to {budget.epochs} epochs for networks. "
            f"Outside {' and '.join(map(str, plan.headlines()))}, only {', '.join(plan.core)} ran."
        )
    for name, cohort in results["cohorts"].items():
        if cohort["missing_tables"]:
            warnings.append(f"{name}: tables not found: {', '.join(cohort['missing_tables'])}.")
        if cohort["never_measured"]:
            warnings.append(f"{name}: no data for {', '.join(cohort['never_measured'])}.")
    parts = [page.paragraph(text, warning=True) for text in warnings]
    parts.append(
        page.paragraph(
            "Retrospective: the data end some hours before ICU discharge, as in the paper. Nobody "
            "knows that time at the bedside, so these scores overstate clinical use. Forward: the "
            "data end some hours after admission, for the stays still in the unit. Brackets hold "
            "95% bootstrap intervals by patient."
        )
    )
    if results["not_run"]:
        causes: dict[str, list[str]] = {}
        for entry in results["not_run"]:
            causes.setdefault(entry["why"], []).append(entry["what"])
        rows = [("; ".join(what), why[0].upper() + why[1:]) for why, what in causes.items()]
        parts += [page.heading("Not run"), page.table(["What", "Why"], rows)]
    return parts


def _participants(results: dict) -> list[str]:
    flow = []
    for name, cohort in results["cohorts"].items():
        flow.append([name, "All stays", f"{cohort['stays_at_start']:,}"])
        flow += [["", f"Less {why}", f"{n:,}"] for why, n in cohort["excluded"].items()]
        note = f"Cohort: {cohort['patients']:,} patients, {cohort['events']:,} events"
        flow.append(["", note, f"{cohort['stays']:,}"])
    sizes = [
        [
            analysis.capitalize(),
            task,
            *(
                "{events:,} / {stays:,}".format(**entry[key]) if key in entry else ""
                for key in ("train", "test", "external")
            ),
            entry.get("folds", ""),
            entry["cut_short"],
        ]
        for analysis, tasks in results["analyses"].items()
        for task, entry in tasks.items()
    ]
    header = ["Analysis", "Task", "Training", "Test", "External", "Folds", "Cut short"]
    note = page.paragraph("Cut short: stays whose series end before their cutoff.")
    return [
        page.heading("Participants"),
        page.table(["Data", "Step", "Stays"], flow),
        page.folded("Events / stays in each analysis", page.table(header, sizes) + note),
    ]


def _title(metric: str) -> str:
    irregular = {"auroc": "AUROC", "brier": "Brier score"}
    return irregular.get(metric, metric.replace("_", " ").capitalize())


def _comparison(task: str, entry: dict) -> list[str]:
    header = ["Model", "Validation AUROC", "Test AUROC", "Average precision", f"AUROC minus {XMI}"]
    more = ["brier", "calibration_slope", "sensitivity", "specificity", "balanced_accuracy"]
    rows, further = [], []
    for name, model in entry["models"].items():
        test, gap = model.get("test", {}), str(model.get("auroc_minus_xmi", ""))
        row = [name, "{mean:.3f} ± {sd:.3f}".format(**model["validation_auroc"])]
        row += [test.get("auroc", ""), test.get("average_precision", ""), gap.partition(",")[0]]
        rows.append(row + list(TABLE_S6.get(name, [""] * 3) if task == PAPER_TASK else []))
        further.append([name, *(test.get(metric, "") for metric in more)])
    note = (
        "{events:,} events in {stays:,} test stays. Validation is the mean and SD over the folds "
        "for the best trial, so it is optimistic."
    ).format(**entry["test"])
    if "APACHE IV" in entry["models"]:
        note += " APACHE IV reads the whole first day, even past the cutoff."
    if task == PAPER_TASK:
        header += ["Paper: validation", "Paper: AUROC", "Paper: avg. precision"]
        note += " The last three columns are the paper's Table S6, from the whole of eICU."
    table = page.table(["Model", *(_title(metric) for metric in more)], further)
    parts = [page.heading(f"Models compared: {task}"), page.paragraph(note)]
    return [*parts, page.table(header, rows), page.folded("Calibration and thresholds", table)]


def _horizons(study: Study, analysis: str, key: str, title: str, note: str) -> list[str]:
    hours, scores = study.plan.horizons, {}  # protocol -> model -> hours -> metrics
    for task in study.plan.tasks():
        entry = study.results["analyses"][analysis].get(str(task), {})
        for name, model in entry.get("models", {}).items():
            if key in model:
                scores.setdefault(task.protocol, {}).setdefault(name, {})[task.hours] = model[key]
    if not scores:
        return [page.heading(title), page.paragraph("No scores: see Not run.")]

    def table(metric: str) -> str:
        rows = [
            [name, protocol, *(found.get(h, {}).get(metric, "") for h in hours)]
            for protocol, models in scores.items()
            for name, found in models.items()
            if name in study.plan.core or not study.plan.quick
        ]
        return page.table([_title(metric), "Protocol", *(f"{h:g} h" for h in hours)], rows)

    with page.canvas(10.5, 3.1) as figure:
        axes, lines = figure.subplots(1, len(scores), sharey=True, squeeze=False)[0], {}
        for axis, (protocol, models) in zip(axes, scores.items(), strict=True):
            for i, name in enumerate(study.plan.core):
                if found := models.get(name):
                    value, low, high = np.array([metrics["auroc"] for metrics in found.values()]).T
                    x = np.array(list(found)) + 0.3 * (i - (len(study.plan.core) - 1) / 2)
                    color = page.COLORS[i % len(page.COLORS)]
                    axis.vlines(x, low, high, color=color, linewidth=0.9, alpha=0.6)
                    (lines[name],) = axis.plot(x, value, "o-", color=color, markersize=4)
            since = "after admission" if protocol == "forward" else "before discharge"
            axis.set(title=protocol.capitalize(), xlabel=f"Hours {since}", xticks=hours)
        axes[0].set_ylabel("AUROC")
        figure.legend(list(lines.values()), list(lines), loc="outside right upper")
        image = page.image(
            figure, "Bars are 95% intervals. A stay too short for a horizon is left out."
        )
    folded = page.folded("Average precision", table("average_precision"))
    if analysis == EXTERNAL:
        rows = [
            [name, task, *(model.get(k, {}).get("auroc", "") for k in ("test", "external"))]
            for task, entry in study.results["analyses"][analysis].items()
            for name, model in entry["models"].items()
        ]
        both = page.table(["Model", "Task", "Test AUROC", "External AUROC"], rows)
        folded += page.folded("The same models on the development cohort's test stays", both)
    return [page.heading(title), page.paragraph(note), image, table("auroc"), folded]


def _subgroups(results: dict) -> list[str]:
    parts = []
    for task, sets in results["subgroups"].items():
        paper, rows = task == PAPER_TASK, []
        for key, groups in sets.items():
            for group, entry in groups.items():
                row = [group, key, f"{entry['events']:,} / {entry['stays']:,}"]
                row.append(entry.get("note") or entry["metrics"]["auroc"])
                rows.append(row + [TABLE_S5.get(group, {}).get(key, "")] * paper)
        header = ["Subgroup", "Set", "Events / stays", "AUROC"] + ["Paper: Table S5"] * paper
        parts += [page.heading(f"{XMI}, {task}", 3), page.table(header, rows)]
    return [page.heading("Subgroups"), *parts] if parts else []


def _variables(compared: dict[str, Cohort]) -> list[str]:
    def cells(entry: dict | None) -> list[str]:
        if entry is None or "mean" not in entry:
            return ["", "100%" if entry else ""]
        quartiles = "{1:.4g} ({0:.4g} to {2:.4g})".format(*entry["quartiles"])
        return [f"{entry['mean']:.0%}" if entry["binary"] else quartiles, f"{entry['missing']:.0%}"]

    first, second = (description.describe(cohort)["variables"] for cohort in compared.values())
    rows = []
    for name in first | second:
        gap = description.standardized_difference(first.get(name, {}), second.get(name, {}))
        row = [name, *cells(first.get(name)), *cells(second.get(name))]
        rows.append([*row, "" if np.isnan(gap) else f"{gap:+.2f}"])
    header = ["Variable", *(t for name in compared for t in (name, "Missing")), "Difference in SDs"]
    summary = "Median (quartiles) or share, and missing data, for every variable"
    image = description.histograms(compared)
    return [page.heading("Variables"), image, page.folded(summary, page.table(header, rows))]


def _explanations(study: Study) -> list[str]:
    parts = []
    for task, entry in study.results["shap"].items():
        note = (
            f"After training again with a column of noise, {entry['top_features_kept']} of the top "
            f"{entry['top_features']} features stay there. The noise ranks {entry['noise_rank']} "
            f"of {len(entry['importance_with_noise'])}; features that rank below it may be chance."
        )
        parts += [page.heading(f"SHAP: {task}"), page.paragraph(note), study.figures["shap", task]]
    for task, entry in study.results["nomograms"].items():
        scores = "".join(f" AUROC, {key}: {m['auroc']}." for key, m in entry["metrics"].items())
        note = (
            f"A logistic regression on {XMI}'s top {len(entry['features'])} features"
            f"{' among the shared variables' if 'external' in entry['metrics'] else ''}. It is a "
            f"simpler model, with scores of its own.{scores}"
        )
        rows = [[name, *(f"{v:.5g}" for v in f.values())] for name, f in entry["features"].items()]
        header = ["Feature", "Low end", "High end", "Median", "No points at", "Points a unit"]
        formula = "Log odds = {log_odds_at_zero:.5g} + {log_odds_per_point:.5g} * total points."
        model = page.table(header, rows) + page.paragraph(formula.format(**entry))
        parts += [page.heading(f"Nomogram: {task}"), page.paragraph(note)]
        parts += [study.figures["nomogram", task], page.folded("The model in full", model)]
    return parts
