"""A logistic model that can be worked out with a ruler."""

import numpy as np
from protocol import Stays
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from keras_fglstm.evaluation import page


class Nomogram:
    """Each feature earns points in proportion to its term in a logistic regression.

    A missing value counts as the training median, and a value off its axis as the axis's end.
    There are no class weights, so that the result is a risk.
    """

    def __init__(self, train: Stays, features: list[str]) -> None:
        self.features = features
        values = self._values(train)
        low, self.median, high = np.nanpercentile(values, [1, 50, 99], axis=0)
        self.low = np.where(low < high, low, np.nanmin(values, axis=0))
        self.high = np.where(low < high, high, np.nanmax(values, axis=0))
        self.binary = [set(np.unique(v[~np.isnan(v)])) <= {0, 1} for v in values.T]
        self.model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        scale, regression = self.model.fit(self.on_axes(train), train.y)

        slope = regression.coef_[0] / scale.scale_
        self.zero = np.where(slope > 0, self.low, self.high)  # The value that earns no points.
        self.log_odds_per_point = (np.abs(slope) * (self.high - self.low)).max() / 100
        self.points_per_unit = slope / self.log_odds_per_point
        self.log_odds_at_zero = regression.intercept_[0] + slope @ (self.zero - scale.mean_)

    def _values(self, stays: Stays) -> np.ndarray:
        return stays.table[:, [stays.columns.index(name) for name in self.features]].astype(float)

    def on_axes(self, stays: Stays) -> np.ndarray:
        values = self._values(stays)
        return np.clip(np.where(np.isnan(values), self.median, values), self.low, self.high)

    def points(self, stays: Stays) -> np.ndarray:
        """`(stays, features)`."""
        return (self.on_axes(stays) - self.zero) * self.points_per_unit

    def risk(self, total_points: np.ndarray) -> np.ndarray:
        return expit(self.log_odds_at_zero + self.log_odds_per_point * total_points)

    def specification(self) -> dict:
        names = ("low", "high", "median", "zero", "points_per_unit")
        return {
            "log_odds_at_zero": self.log_odds_at_zero,
            "log_odds_per_point": self.log_odds_per_point,
            "features": {
                feature: {name: getattr(self, name)[i] for name in names}
                for i, feature in enumerate(self.features)
            },
        }

    def rulers(self) -> dict[str, list[tuple[float, str]]]:
        """Each line of the drawing, as ticks of (position from 0 to 100, label)."""
        from matplotlib.ticker import MaxNLocator

        def ticks(low: float, high: float, count: int) -> list[float]:
            values = MaxNLocator(count, steps=[1, 2, 5, 10]).tick_values(low, high)
            return [value for value in values if low <= value <= high]

        lines = {"Points": [(float(p), str(p)) for p in range(0, 101, 10)]}
        widths = np.abs(self.points_per_unit) * (self.high - self.low)
        for i, feature in enumerate(self.features):
            ends = [self.low[i], self.high[i]]
            # Short axes have room for their ends alone. Others get round values between them.
            inner = [] if self.binary[i] else ticks(*ends, max(1, int(widths[i] / 8)))
            room = 5 / max(abs(self.points_per_unit[i]), 1e-12)
            values = [ends[0], *(v for v in inner if ends[0] + room < v < ends[1] - room), ends[1]]
            places = (np.array(values) - self.zero[i]) * self.points_per_unit[i]
            lines[feature] = sorted(zip(places, (f"{v:.4g}" for v in values), strict=True))
        most = widths.sum()
        lines["Total points"] = [(100 * t / most, f"{t:g}") for t in ticks(0, most, 12)]
        risks = np.array([0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 0.95, 0.99])
        places = 100 * (logit(risks) - self.log_odds_at_zero) / self.log_odds_per_point / most
        lines["Risk"] = [(p, f"{r:g}") for p, r in zip(places, risks, strict=True) if 0 <= p <= 100]
        return lines

    def draw(self, caption: str) -> str:
        lines = self.rulers()
        with page.canvas(10, 0.48 * len(lines) + 0.3) as figure:
            axis = figure.subplots()
            for row, (name, ticks) in enumerate(lines.items()):
                places = [place for place, _ in ticks]
                color = page.COLORS[0] if name in self.features else "black"
                axis.plot(places, [row] * len(ticks), "-|", color=color, linewidth=1, markersize=6)
                if name == "Total points":
                    axis.plot([0, 100], [row, row], color=color, linewidth=1)
                for i, (place, label) in enumerate(ticks):
                    below = i % 2 and place - places[i - 1] < 3.5  # No room beside its neighbour.
                    height = row + (0.36 if below else -0.16)
                    axis.text(place, height, label, ha="center", fontsize=8)
            axis.set_yticks(range(len(lines)), list(lines))
            axis.set(xticks=[], xlim=(-4, 103), ylim=(len(lines) - 0.5, -0.6))
            axis.tick_params(left=False)
            axis.spines[:].set_visible(False)
            return page.image(figure, caption)
