"""The scores, tests and tables of examples/mimic3.py."""

import mimic3_paper as paper
import numpy as np
from scipy.stats import ttest_ind_from_stats

from keras_fglstm.evaluation import score
from keras_fglstm.models import ABLATIONS, PAPER_MODELS

# Each table's training cohort, and the part of its test set that is scored.
TABLES = {
    "1": ("full", "test"),
    "2": ("metavision", "test"),
    "S2": ("full", "carevue"),
    "S5": ("full", "test"),
}
TITLES = {
    "1": "all admissions",
    "2": "trained and tested on MetaVision",
    "S2": "trained on all admissions, tested on CareVue",
    "S5": "ablations",
}
METRICS = {"auroc": "auroc", "auprc": "average_precision"}
BASELINES = [name for name in PAPER_MODELS if not name.startswith("fglstm")]
# The paper's figures for each (table, task, model).
ROWS = {
    (table, task, name): figures
    for (table, task), rows in paper.RESULTS.items()
    for name, figures in zip(
        ("fglstm", *ABLATIONS) if table == "S5" else PAPER_MODELS, rows, strict=True
    )
}


def scores(y, risk):
    """AUROC and AUPRC, None without both outcomes. For several labels: pooled, and their mean."""

    def of(y, risk):
        values = score(y.ravel(), risk.ravel()) if 0 < y.sum() < y.size else {}
        return {ours: values.get(theirs) for ours, theirs in METRICS.items()}

    if not np.isfinite(risk).all():  # a run that diverged
        y = y[:0]
    result = of(y, risk)
    if y.ndim == 2:
        groups = [of(y[:, i], risk[:, i]) for i in range(y.shape[1])]
        for metric in METRICS:
            known = [group[metric] for group in groups if group[metric] is not None]
            result[f"{metric}_group_mean"] = float(np.mean(known)) if known else None
    return result


def describe(*parts):
    """Table S1's counts over these cohorts, which share no patient."""

    def total(name):
        return sum(part.metadata[name].sum(axis=0) for part in parts).astype(int).tolist()

    female = parts[0].static_features.index("female")
    return {
        "patients": sum(len(set(part.patient_ids)) for part in parts),
        "admissions": sum(map(len, parts)),
        "female": int(sum(np.nansum(part.static[:, female]) for part in parts)),
        **{task: total(task) for task in ("mortality", "aki", "icd9")},
        "icd9_groups": parts[0].label_names,
    }


def summarize(runs):
    """Turn each (table, task, model)'s scores by seed into `result[table][task][model][metric]`."""
    result = {}
    for (table, task, name), seeds in runs.items():
        row = result.setdefault(table, {}).setdefault(task, {})[name] = {}
        for metric in seeds[0]:
            values = [seed[metric] for seed in seeds]
            known = None not in values
            row[metric] = {
                "runs": values,
                "mean": float(np.mean(values)) if known else None,
                "sd": float(np.std(values, ddof=1)) if known and len(values) > 1 else None,
            }
        figures = ROWS[table, task, name]
        row["auroc"]["paper"], row["auprc"]["paper"] = figures[:2], figures[2:]
    for tasks in result.values():
        for rows in tasks.values():
            for metric in METRICS:
                add_welch({name: row[metric] for name, row in rows.items()})
    return result


def add_welch(cells):
    """Test each FG-LSTM against the best baseline, and each ablation against the FG-LSTM."""
    cells = {name: cell for name, cell in cells.items() if cell["sd"] is not None}
    best = max((n for n in BASELINES if n in cells), key=lambda n: cells[n]["mean"], default=None)
    for name, cell in cells.items():
        against = "fglstm" if name in ABLATIONS else None if name in BASELINES else best
        if against in cells and (cell["sd"] or cells[against]["sd"]):
            both = [n for c in (cell, cells[against]) for n in (c["mean"], c["sd"], len(c["runs"]))]
            p = ttest_ind_from_stats(*both, equal_var=False).pvalue
            cell["welch"] = {"against": against, "p": float(p)}


def markdown(results):
    lines = [f"**{note}**\n" for note in results["notes"]]
    lines += ["## Table S1: training and validation admissions", ""]
    columns = [
        counts[name] for name in paper.COUNTS for counts in (results["counts"], paper.COUNTS)
    ]
    rows = [[name, *(f"{c[name]:,}" for c in columns)] for name in ("patients", "admissions")]
    rows += [[n, *(_share(c[n], c) for c in columns)] for n in ("female", "mortality", "aki")]
    groups = enumerate(columns[0]["icd9_groups"])
    rows += [[n, *(_share(c["icd9"][i], c) for c in columns)] for i, n in groups]
    lines += _grid(["", "All", "Paper", "MetaVision", "Paper"], rows)
    lines += [
        f"Scores are the mean (SD) of {results['seeds']} seed(s). p is Welch's test against the "
        "best baseline, or for an ablation against the FG-LSTM. A dash is a figure that needs "
        "more seeds, or both outcomes in the test set, or a run that did not diverge.\n"
    ]
    for table, tasks in results["tables"].items():
        for task, models in tasks.items():
            pooled = " (pooled over the 20 groups)" if task == "icd9" else ""
            lines += [f"## Table {table}: {task}{pooled}, {TITLES[table]}", ""]
            header = ["Model", "AUROC", "p", "Paper", "AUPRC", "p", "Paper"]
            header += ["Group mean AUROC", "Group mean AUPRC"] if pooled else []
            rows = [
                [name, *(text for cell in row.values() for text in _cells(cell))]
                for name, row in models.items()
            ]
            lines += _grid(header, rows)
    return "\n".join(lines)


def _cells(cell):
    ours = _figure(cell["mean"], cell["sd"])
    if "paper" not in cell:
        return [ours]
    return [ours, f"{cell['welch']['p']:.2g}" if "welch" in cell else "-", _figure(*cell["paper"])]


def _figure(mean, sd):
    return "-" if mean is None else f"{mean:.4f}" + ("" if sd is None else f" ({sd:.4f})")


def _share(count, counts):
    return "-" if count is None else f"{count:,} ({count / max(1, counts['admissions']):.1%})"


def _grid(header, rows):
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rows = [header, ["-" * width for width in widths], *rows]
    return [*(f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |" for row in rows), ""]
