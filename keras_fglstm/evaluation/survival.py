"""Metrics for risks by horizon, under censoring.

At a horizon, a row is a case if its event came by then, and a control if it was followed that long
without one. The rest were censored. Cases and controls stand in for them, each weighted by one over
its chance of having been followed for long enough. That chance is the Kaplan-Meier estimate for
censoring, and is estimated again in each resample. An event comes before a censoring at its time.
"""

from collections.abc import Sequence

import numpy as np

from keras_fglstm.evaluation.ranking import Ranking
from keras_fglstm.evaluation.sums import Scorer, Tally, Totals, several


def suffix(horizon: float) -> str:
    """What follows a metric's name in the results, as in "auroc_12h"."""
    return f"_{horizon:g}h"


def cases_and_controls(y: np.ndarray, horizon: float) -> tuple[np.ndarray, np.ndarray]:
    # Labels are float32, in which a time of 0.1 hours is not the float64 horizon of 0.1.
    hours, end = y[:, 0].astype("float32"), np.float32(horizon)
    cases = (y[:, 1] == 1) & (hours <= end)
    return cases, ~cases & (hours >= end)


class Survival(Scorer):
    """`y` `(rows, 2)` holds hours and whether the event ended them; `risk` `(rows, horizons)`."""

    def __init__(
        self, y: np.ndarray, risk: np.ndarray, patients: np.ndarray, horizons: Sequence[float]
    ) -> None:
        hours = y[:, 0]
        cases, controls = cases_and_controls(y, horizons[-1])
        self.patients, self.varies = patients, several(patients[cases])
        lost = ~cases & ~controls
        times = np.unique(hours[lost])
        earlier = np.searchsorted(times, hours)  # The censoring times before each row's own time.
        self.lost = Tally(earlier[lost], patients[lost], len(times))
        self.leaving = Tally(earlier + lost, patients, len(times) + 1)
        self.horizons = {
            suffix(horizon): _Horizon(y, risk[:, i], patients, horizon, earlier)
            for i, horizon in enumerate(horizons)
        }

    def metrics(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        gone = self.leaving(counts).cumsum(axis=1)
        at_risk = gone[:, -1:] - gone[:, :-1]
        # For each number of censoring times passed, one over the chance of still being followed.
        # Once no row is left, the weights are never used and only have to stay finite.
        inverse = np.ones_like(gone)
        np.cumprod(at_risk / np.maximum(at_risk - self.lost(counts), 1), 1, out=inverse[:, 1:])
        return {
            metric + name: value
            for name, horizon in self.horizons.items()
            for metric, value in horizon.metrics(counts, inverse).items()
        }


class _Horizon:
    def __init__(
        self,
        y: np.ndarray,
        risk: np.ndarray,
        patients: np.ndarray,
        horizon: float,
        earlier: np.ndarray,
    ) -> None:
        cases, controls = cases_and_controls(y, horizon)
        rows = np.flatnonzero(cases)[np.argsort(risk[cases])]
        self.patients, self.earlier = patients[rows], earlier[rows]
        self.levels, self.starts = np.unique(risk[rows], return_index=True)
        self.ranking = Ranking(self.levels, risk[controls], patients[controls])
        self.totals = Totals(
            patients, rows=None, expected=risk, controls=controls, errors=controls * risk**2
        )

    def metrics(self, counts: np.ndarray, inverse: np.ndarray) -> dict[str, np.ndarray]:
        total = self.totals(counts)
        weights = counts.take(self.patients, axis=1) * inverse.take(self.earlier, axis=1)
        weights = np.add.reduceat(weights, self.starts, axis=1)  # The cases at each distinct risk.
        observed = weights.sum(axis=1)  # The rows times Kaplan-Meier's risk.
        # All controls weigh the same, and with the cases they stand for every row.
        control_errors = (total["rows"] - observed) * total["errors"] / total["controls"].clip(1)
        case_errors = (weights * (1 - self.levels) ** 2).sum(axis=1)
        result = {
            "auroc": self.ranking(counts, weights)["auroc"],
            "brier": (case_errors + control_errors) / total["rows"],
            "observed_expected": observed / total["expected"],
        }
        followed = (total["controls"] > 0) | np.isclose(observed, total["rows"], rtol=1e-9)
        return {name: np.where(followed, value, np.nan) for name, value in result.items()}
