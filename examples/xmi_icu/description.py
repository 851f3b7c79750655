"""Who is in the cohorts, what is missing, and how the cohorts differ."""

import numpy as np

from keras_fglstm.data import Cohort, summarize
from keras_fglstm.evaluation import page

PLOTTED = [("Age", "age"), ("Lactate",), ("SBP", "SysABP")]  # Figures S1 to S3, by any name.


def variables(cohort: Cohort) -> dict[str, np.ndarray]:
    """Each static variable and each series' mean over the stay, `(stays,)`."""
    means = dict(zip(cohort.features, summarize(cohort, ["mean"])[0].T, strict=True))
    if cohort.static is None:
        return means
    return dict(zip(cohort.static_features, cohort.static.T, strict=False)) | {
        f"{name} (series)" if name in cohort.static_features else name: values
        for name, values in means.items()
    }


def describe(cohort: Cohort) -> dict:
    flow = {
        why: n for why, n in cohort.dropped.items() if why.startswith(("stays ", "admissions "))
    }
    tables = [why.split()[1].rstrip(",") for why in cohort.dropped if why.startswith("table ")]
    described = {name: _describe(values) for name, values in variables(cohort).items()}
    return {
        "stays_at_start": len(cohort) + sum(flow.values()),
        "excluded": flow,
        "stays": len(cohort),
        "patients": len(np.unique(cohort.patient_ids)),
        "events": int(cohort.y.sum()),
        "missing_tables": tables,
        "never_measured": [name for name, entry in described.items() if entry["missing"] == 1],
        "variables": described,
    }


def _describe(values: np.ndarray) -> dict:
    known = values[~np.isnan(values)].astype(float)
    entry = {"missing": 1 - len(known) / len(values)}
    if len(known):
        entry |= {"mean": known.mean(), "sd": known.std(), "binary": set(known) <= {0, 1}}
        entry["quartiles"] = np.percentile(known, [25, 50, 75]).tolist()
    return entry


def standardized_difference(first: dict, second: dict) -> float:
    """The gap between two described means, in pooled SDs."""
    pooled = np.hypot(first.get("sd", np.nan), second.get("sd", np.nan)) / np.sqrt(2)
    return (second["mean"] - first["mean"]) / pooled if pooled > 0 else np.nan


def histograms(cohorts: dict[str, Cohort]) -> str:
    """Age, lactate and systolic pressure, or other variables where a cohort lacks those."""
    each = [variables(cohort) for cohort in cohorts.values()]
    known = [{name: v[~np.isnan(v)] for name, v in values.items()} for values in each]
    usable = [n for n in known[0] if all(len(np.unique(k.get(n, []))) > 2 for k in known)]
    wanted = [name for names in PLOTTED for name in names if name in usable]
    names = list(dict.fromkeys(wanted + usable))[:3]
    if not names:
        return page.paragraph("No continuous variable was measured in both.")
    with page.canvas(10.5, 2.9) as figure:
        for axis, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            ends = np.percentile(np.concatenate([values[name] for values in known]), [0.5, 99.5])
            bins = int(np.clip(np.sqrt(min(len(values[name]) for values in known)) * 2, 8, 24))
            bars = [
                axis.hist(v[name], bins, range=ends, density=True, alpha=0.5, color=color)[2]
                for v, color in zip(known, page.COLORS, strict=False)
            ]
            axis.set(xlabel=name, ylabel="Density")
        figure.legend([bar[0] for bar in bars], list(cohorts), loc="outside right upper")
        return page.image(figure, "One value a stay; for a series, its mean. Middle 99% shown.")
