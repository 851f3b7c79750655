"""The AUROC and average precision, for many resamples at once."""

import numpy as np

from keras_fglstm.evaluation.sums import MOST_EXACT, Tally

_LEVELS = 1024  # For each of the three spacings of the risks that are kept.


class Ranking:
    """Rows without the event, counted at and between `levels`, the events' distinct risks."""

    def __init__(self, levels: np.ndarray, risk: np.ndarray, patients: np.ndarray) -> None:
        left, right = (np.searchsorted(levels, risk, side) for side in ("left", "right"))
        self.between = Tally(right, patients, len(levels) + 1)
        self.tied, bins = np.unique(left[left < right], return_inverse=True)
        self.ties = Tally(bins, patients[left < right], len(self.tied))

    def __call__(self, counts: np.ndarray, events: np.ndarray) -> dict[str, np.ndarray]:
        """`events`, `(resamples, levels)`, is the events' weight at each level."""
        running = self.between(counts).cumsum(axis=1)
        below, negatives, positives = running[:, :-1], running[:, -1], events.sum(axis=1)
        ties = (events[:, self.tied] * self.ties(counts)).sum(axis=1)
        outranked = (events * below).sum(axis=1) + ties / 2  # A tie counts half.
        hits = events[:, ::-1].cumsum(axis=1)[:, ::-1]
        precision = hits / np.maximum(hits + negatives[:, None] - below, 1)
        return {
            "auroc": outranked / (positives * negatives),
            "average_precision": (events * precision).sum(axis=1) / positives,
        }


class Areas:
    """Both metrics for boolean `y`.

    The time grows with the events' distinct risks. Where there are very many, resamples round the
    risks down to some of them, and add back what that changes on the data themselves.
    """

    def __init__(self, y: np.ndarray, risk: np.ndarray, patients: np.ndarray) -> None:
        levels = self._count(y, risk, patients)
        self.correction = {"auroc": 0.0, "average_precision": 0.0}
        if len(levels) > MOST_EXACT:
            once = np.ones((1, patients.max() + 1))
            exact = self(once)
            # More are kept at both ends. At the top, precision changes fastest, and at the
            # bottom, the most other rows lie between two events.
            even = np.linspace(0, len(levels) - 1, _LEVELS).astype(int)
            ends = np.geomspace(1, len(levels), _LEVELS).astype(int)
            kept = np.unique(levels[np.r_[even, ends - 1, -ends]])
            self._count(y, np.searchsorted(kept, risk, "right"), patients)
            self.correction = {name: exact[name][0] - v[0] for name, v in self(once).items()}

    def _count(self, y: np.ndarray, risk: np.ndarray, patients: np.ndarray) -> np.ndarray:
        levels, level = np.unique(risk[y], return_inverse=True)
        self.events = Tally(level, patients[y], len(levels))
        self.ranking = Ranking(levels, risk[~y], patients[~y])
        return levels

    def __call__(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        areas = self.ranking(counts, self.events(counts))
        return {name: (area + self.correction[name]).clip(0, 1) for name, area in areas.items()}
