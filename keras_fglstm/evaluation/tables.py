"""The report's words and tables, for every target."""

from collections.abc import Mapping, Sequence
from typing import Any

from keras_fglstm.evaluation import page
from keras_fglstm.evaluation.intervals import Scored
from keras_fglstm.evaluation.metrics import TITLES
from keras_fglstm.evaluation.rows import Rows
from keras_fglstm.evaluation.survival import suffix

_AT_THRESHOLD = ["sensitivity", "specificity", "precision", "balanced_accuracy", "event1"]
_METRICS = {  # The first three are those in which models are compared.
    "binary": ["auroc", "average_precision", "brier", "calibration_slope", "observed_expected"],
    "multiclass": ["auroc", "balanced_accuracy", "log_loss", "accuracy", "kappa"],
    "regression": ["mae", "rmse", "r_squared", "bias"],
    "survival": ["auroc", "brier", "observed_expected"],
}
_NOTES = {
    "binary": "A lower Brier score is better. The slope and observed / expected should be 1: a "
    "slope below 1 means risks that are too extreme, and a ratio below 1 risks that are too high.",
    "multiclass": "AUROC is the mean of each class against the rest. A lower log loss is better. "
    "The accuracies and kappa judge the most probable class.",
    "regression": "MAE, RMSE and bias are in the amount's own unit. A bias above 0 means "
    "predictions that are too high. R squared is 0 for always predicting the mean.",
    "survival": "Each row is about an event by that horizon, weighted to allow for censoring. A "
    "lower Brier score is better. Observed / expected below 1 means risks that are too high.",
}
Line = tuple[list[Any], Mapping[str, Any]]  # A table row's first cells, and its metrics.


class Tables:
    """Tables about `rows`, whose labels are called `names` and whose rows each are a `unit`."""

    def __init__(self, rows: Rows, names: Sequence[Any], unit: str) -> None:
        self.rows, self.names, self.metrics = rows, names, _METRICS[rows.target]
        self.counted = f", {unit} by {unit}" if rows.per_step else ""
        self.counts = {
            "stays": "Stays",
            "events": "Events",
            "positive_stays": "Stays with the outcome",
            "steps": f"{unit.capitalize()}s",
            "positive_steps": f"Positive {unit}s",
        }

    def scores(self, scored: Mapping[str, Mapping[Any, Scored]]) -> list[str]:
        """`scored` holds what `resample` gives for each model."""
        lines = {n: {k: part.estimates() for k, part in each.items()} for n, each in scored.items()}
        title = "Errors" if self.rows.target == "regression" else "Discrimination and calibration"
        note = _NOTES[self.rows.target]
        if self.rows.labels > 1 and self.rows.target == "binary":
            note += " The mean weighs all labels alike; pooled, the common ones dominate."
        table = self._parts("Model", lines, self.metrics)
        return [page.heading(title + self.counted), table, page.paragraph(note)]

    def at_threshold(self, results: Mapping[str, Any], threshold_metric: str) -> list[str]:
        heading = page.heading("At a threshold" + self.counted)
        if not results["thresholds"]:
            return [heading, page.paragraph("Not shown: no validation data to choose one on.")]
        lines: list[Line] = [
            ([name, f"{threshold:.3g}"], results["metrics"][name])
            for name, threshold in results["thresholds"].items()
        ]
        best = TITLES[threshold_metric].lower()
        note = page.paragraph(f"Each threshold gave the best {best} on validation data.")
        return [heading, self._table(["Model", "Threshold"], lines, _AT_THRESHOLD), note]

    def differences(self, scored: Mapping[str, Mapping[Any, Scored]]) -> list[str]:
        first, *others = scored
        if not others:
            return []
        gaps = {n: {k: scored[first][k].minus(v) for k, v in scored[n].items()} for n in others}
        return [
            page.heading(f"{first} minus each other model"),
            self._parts("Other model", gaps, self.metrics[:3]),
            page.paragraph(
                "Both models are scored on the same resamples. The p-values are two-sided, and "
                "not adjusted for the number of comparisons."
            ),
        ]

    def groups(self, title: str, results: Mapping[str, Mapping[Any, Any]]) -> str:
        """A table of each model's entry for each subgroup."""
        entries = [(n, g, entry) for n, groups in results.items() for g, entry in groups.items()]
        counts = [key for key in self.counts if key in entries[0][2]]
        metrics = self.metrics
        if self.rows.target == "binary":
            metrics = ["auroc", "average_precision", "observed_expected", "sensitivity"]
        lines: list[Line] = []
        for name, group, entry in entries:
            cells = [name, "(missing)" if group is None else group]
            cells += [f"{entry[key]:,}" for key in counts]
            lines.append((cells, entry["metrics"] or {"note": entry["note"]}))
        return self._table(["Model", title, *map(self.counts.__getitem__, counts)], lines, metrics)

    def _parts(self, corner: str, results: Mapping[str, Any], metrics: list[str]) -> str:
        """A table of each model's mean and, with several labels, of its other parts."""
        if self.rows.labels == 1:
            return self._table([corner], [([n], r["mean"]) for n, r in results.items()], metrics)
        parts: dict[Any, Any] = dict(enumerate(self.names))
        if self.rows.target == "binary":
            parts = {"mean": "(mean)", "pooled": "(pooled)", **parts}
        lines: list[Line] = [
            ([label, name], result.get(key) or {"note": self._note(key)})
            for key, label in parts.items()
            for name, result in results.items()
        ]
        return self._table(["Label", corner], lines, metrics)

    def _note(self, label: int) -> str:
        return f"Not scored: {self.rows.cells(label).flaw()}."

    def _table(self, header: list[str], lines: list[Line], metrics: list[str]) -> str:
        """Each line becomes a row, or one for each horizon. Metrics that none has are left out."""
        horizons = {suffix(h): [f"{h:g} h"] for h in self.rows.horizons} or {"": []}
        found = {key for _, values in lines for key in values}
        shown = [m for m in metrics if m + next(iter(horizons)) in found] or metrics[:1]
        body = []
        for cells, values in lines:
            if "note" in values:
                blank = [""] if self.rows.horizons else []
                body.append([*cells, *blank, values["note"], *[""] * (len(shown) - 1)])
                continue
            for ending, horizon in horizons.items():
                body.append([*cells, *horizon, *(values[metric + ending] for metric in shown)])
        header = [*header, "Horizon"] if self.rows.horizons else header
        return page.table([*header, *(TITLES[metric] for metric in shown)], body)
