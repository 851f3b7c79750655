"""Boosted trees on a table, which `distilling` then teaches to a dense network.

Each output first gets a quick booster for each fold of the patients, which stops on that fold. That
shows how many trees suit the task, and gives every row a prediction that never saw its patient.

Related outcomes say in hindsight how ill a patient was, which a label of 0 or 1 hides. How they
bear on the label is learned: a row's severity is the mean such prediction among rows with like
outcomes. The trees are then fitted again, to the mean of the label and the severity. An outcome
that has nothing to do with the label changes no severity.
"""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import xgboost
from scipy.special import log_expit
from sklearn.linear_model import LogisticRegression, Ridge

from keras_fglstm.loop.threads import thread_count
from keras_fglstm.losses import GROSS, life_table
from keras_fglstm.models.targets import Target

FOLDS = 4
QUICK_RATE, MOST_ROUNDS = 0.2, 300  # of the folds' boosters
RATE = 0.06  # of the final ones
# Up to so many rows and beyond: the depth, and how much further the final boosters go.
MANY_ROWS, DEPTHS, FURTHER = 20_000, (4, 5), (2.2, 1.5)
LEAF, COLUMNS = 1 / 150, 0.1  # the least share of the rows in a leaf; the share that a split sees
RAREST = 0.2  # the share of the weight that a rare outcome is given
BINS = 64

Predictor = Callable[[np.ndarray], np.ndarray]


class Rows(NamedTuple):
    """What the trees learn from.

    Attributes:
        table: `(rows, columns)`.
        y: `(rows, outputs)`, from `by_output`.
        weights: `(rows, outputs)`, with 0 where a label is unknown.
        related: `(rows, outcomes)`, which may hold NaN.
        folds: `(rows,)`: the fold of each row's patient.
    """

    table: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    related: np.ndarray
    folds: np.ndarray


def by_output(target: Target, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each output, a label of 0 or 1 or a standardized amount, and how far it is known."""
    known, y = ~np.isnan(labels), np.nan_to_num(labels)
    if target.kind == "survival":
        came, followed = life_table(y, target.horizons)
        return came, followed * known[:, :1]
    if target.kind == "multiclass":
        y = np.float32(y == np.arange(target.outputs))
    elif target.kind == "regression":
        y = np.clip((y - target.centre) / target.scale, -GROSS, GROSS)
    return y, np.broadcast_to(known, y.shape)


def fit_trees(rows: Rows, target: Target, seed: int) -> Predictor:
    """Returns a function from a table to `(rows, outputs)`, on the scale of a member's logits."""
    amounts = target.kind == "regression"
    predictors = [_for_output(rows, output, amounts, seed) for output in range(target.outputs)]

    def predict(table: np.ndarray) -> np.ndarray:
        logits = np.column_stack([predictor(table) for predictor in predictors])
        return log_expit(logits) if target.kind == "multiclass" else logits

    return predict


def _for_output(rows: Rows, output: int, amounts: bool, seed: int) -> Predictor:
    known = rows.weights[:, output] > 0
    table, related, folds = (
        (part if known.all() else part[known]) for part in (rows.table, rows.related, rows.folds)
    )
    y, weights = rows.y[known, output], rows.weights[known, output]
    if len(np.unique(folds)) < FOLDS or not np.ptp(y):  # too little to learn more than its mean
        mean = (weights @ y + 0.5) / (weights.sum() + 1)
        return lambda table: np.full(len(table), mean if amounts else np.log(mean / (1 - mean)))
    weights = weights / weights.mean()
    boosting = _Boosting(table, y, weights, amounts)
    held_out, rounds = boosting.cross_validate(folds, seed)
    if not related.size or not np.ptp(severity := _severity(y, related, weights, held_out)):
        return boosting.fit(rounds, seed)
    if amounts:
        severity = y.mean() + (severity - severity.mean()) / severity.std() * y.std()
    else:
        severity = (severity - severity.min()) / np.ptp(severity)
    boosting = _Boosting(table, (y + severity) / 2, weights, amounts)
    held_out, rounds = boosting.cross_validate(folds, seed)
    predict = boosting.fit(rounds, seed)
    line = (Ridge() if amounts else LogisticRegression()).fit(held_out[:, None], y, weights)
    return lambda table: line.coef_.item() * predict(table) + line.intercept_.item()


class _Boosting:
    """One output's rows, ready for XGBoost.

    Each booster has one thread, and several grow at once. That is faster than several threads in
    one, and XGBoost's threads stall each other for minutes on a busy machine.
    """

    def __init__(
        self, table: np.ndarray, y: np.ndarray, weights: np.ndarray, amounts: bool
    ) -> None:
        # A rare outcome is weighted up, and the logits are moved back afterwards.
        share = np.average(y, weights=weights)
        boost = 1 if amounts else np.clip(share, RAREST, 1 - RAREST) / share
        rest = 1 if amounts else (1 - boost * share) / (1 - share)
        factors = boost * y + rest * (1 - y)
        self.table, self.y, self.weights = table, boost * y / factors, weights * factors
        self.shift, mean = np.log(rest / boost), float(boost * share)
        least = max(len(y) * LEAF, 15) * (1 if amounts else mean * (1 - mean))
        self.settings = {
            "objective": "reg:squarederror" if amounts else "binary:logistic",
            "base_score": mean,
            "max_depth": DEPTHS[len(y) > MANY_ROWS],
            "min_child_weight": least,
            "reg_lambda": 2 * least,
            "subsample": 0.6,
            "colsample_bynode": float(np.clip(10 / table.shape[1], COLUMNS, 1)),
            "max_bin": BINS,
            "nthread": 1,
        }
        self.whole = self._matrix(slice(None), None)

    def cross_validate(self, folds: np.ndarray, seed: int) -> tuple[np.ndarray, float]:
        """Each row's logit from trees that did not see it, and the mean number of those trees."""
        held_out = np.zeros(len(folds))

        def grow(fold: int) -> int:
            held = folds == fold
            taught = self._matrix(~held, self.whole)
            booster = xgboost.train(
                self.settings | {"learning_rate": QUICK_RATE, "seed": seed + fold},
                taught,
                num_boost_round=MOST_ROUNDS,
                evals=[(self._matrix(held, taught), "held_out")],
                callbacks=[xgboost.callback.EarlyStopping(rounds=15, save_best=True)],
                verbose_eval=False,
            )
            held_out[held] = self._logits(booster, self.table[held])
            return booster.num_boosted_rounds()

        return held_out, float(np.mean(_side_by_side(grow, range(FOLDS))))

    def fit(self, quick_rounds: float, seed: int) -> Predictor:
        """Two boosters on all rows, which go further than the quick ones, in smaller steps."""

        def grow(number: int) -> xgboost.Booster:
            settings = self.settings | {"learning_rate": RATE, "seed": seed + FOLDS + number}
            rounds = math.ceil(FURTHER[len(self.y) > MANY_ROWS] * quick_rounds * QUICK_RATE / RATE)
            return xgboost.train(
                settings, self._matrix(slice(None), self.whole), num_boost_round=rounds
            )

        boosters = _side_by_side(grow, range(2))
        return lambda table: np.mean(_side_by_side(lambda b: self._logits(b, table), boosters), 0)

    def _matrix(self, rows: Any, binned_like: xgboost.DMatrix | None) -> xgboost.DMatrix:
        options = {"weight": self.weights[rows], "max_bin": BINS, "ref": binned_like, "nthread": 1}
        return xgboost.QuantileDMatrix(self.table[rows], self.y[rows], **options)

    def _logits(self, booster: xgboost.Booster, table: np.ndarray) -> np.ndarray:
        return booster.inplace_predict(table, predict_type="margin") + self.shift


def _side_by_side(function: Callable, items: Iterable) -> list:
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(function, items))


def _severity(
    y: np.ndarray, related: np.ndarray, weights: np.ndarray, held_out: np.ndarray
) -> np.ndarray:
    outcomes = xgboost.DMatrix(np.column_stack([y, related]), held_out, weight=weights, nthread=1)
    least = min(len(y) / 60, weights @ (y != np.median(y)) / 4)  # so that a rare class has leaves
    settings = {"max_depth": 3, "learning_rate": 0.2, "min_child_weight": least}
    return xgboost.train(settings | {"nthread": 1}, outcomes, num_boost_round=30).predict(outcomes)
