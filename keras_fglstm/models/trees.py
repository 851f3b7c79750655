"""Boosted trees on a table, which `distilling` then teaches to a dense network.

Each output first gets a quick booster for each fold of the patients, which stops on that fold. That
shows how many trees suit the task, and gives every row a prediction that never saw its patient.

With labels at each step, the rows of a stay are so alike that weak columns mostly serve to tell
patients apart. So the folds also try the strongest columns alone. With one row for each stay, that
choice is mostly noise, and all columns stay.

Related outcomes say in hindsight how ill a patient was, which a label of 0 or 1 hides. How they
bear on the label is learned: a row's severity is the mean such prediction among rows with like
outcomes. The trees are then fitted again, to a weighted mean of the label and the severity. An
outcome that has nothing to do with the label hardly changes a severity.
"""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import lightgbm
import numpy as np
from scipy.special import expit, log_expit
from sklearn.linear_model import LogisticRegression, Ridge

from keras_fglstm.loop.threads import thread_count
from keras_fglstm.losses import GROSS, life_table
from keras_fglstm.models.targets import Target

FOLDS = 4
QUICK_RATE, MOST_ROUNDS, PATIENCE = 0.15, 500, 25  # of the folds' boosters
RATE, FURTHER = 0.06, 1.5  # of the final ones, and how much further they go
DEPTH, BINS, COLUMNS = 5, 63, 0.25  # the last is the least share that a tree sees
LEAF, FEWEST_ROWS = 1 / 150, 30  # the least share of the rows in a leaf, and their least number
RAREST = 0.2  # the share of the weight that a rare outcome is given
SEVERITY = 0.75  # its share of what the trees learn, beside the label's
PRUNED = (48, 16)  # the numbers of columns to try beside all, with labels at each step
CLEAR_GAIN = 0.025  # the share by which fewer columns must lower the loss. Less may be luck
ALL = slice(None)
COMMON: dict[str, Any] = {"verbosity": -1, "num_threads": 1, "force_col_wise": True}


class Trees(NamedTuple):
    """Fitted trees.

    Attributes:
        logits: From a table to what a member of the model would give for its rows.
        gains: `(columns,)`: each column's share of what the splits gained.
    """

    logits: Callable[[np.ndarray], np.ndarray]
    gains: np.ndarray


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


def fit_trees(rows: Rows, target: Target, seed: int) -> Trees:
    """Trees for all outputs, whose logits are `(rows, outputs)`."""
    each = [_for_output(rows, output, target, seed) for output in range(target.outputs)]

    def predict(table: np.ndarray) -> np.ndarray:
        logits = np.column_stack([trees.logits(table) for trees in each])
        return log_expit(logits) if target.kind == "multiclass" else logits

    return Trees(predict, np.mean([trees.gains for trees in each], axis=0))


def _for_output(rows: Rows, output: int, target: Target, seed: int) -> Trees:
    amounts, counts = target.kind == "regression", PRUNED if target.per_step else ()
    known = rows.weights[:, output] > 0
    table, related, folds = (
        (part if known.all() else part[known]) for part in (rows.table, rows.related, rows.folds)
    )
    y, weights = rows.y[known, output], rows.weights[known, output]
    if len(np.unique(folds)) < FOLDS or not np.ptp(y):  # too little to learn more than its mean
        mean = (weights @ y + 0.5) / (weights.sum() + 1)
        logit = mean if amounts else np.log(mean / (1 - mean))
        return Trees(lambda table: np.full(len(table), logit), np.zeros(table.shape[1]))
    weights = weights / weights.mean()
    boosting = _Boosting(table, y, weights, amounts)
    tried = boosting.cross_validate(folds, seed)
    if not related.size or not np.ptp(severity := _severity(y, related, weights, tried.logits)):
        return _pruned(boosting, tried, counts, folds, seed)[0]
    if amounts:
        severity = y.mean() + (severity - severity.mean()) / severity.std() * y.std()
    else:
        risk = expit(severity)
        severity = (risk - risk.min()) / np.ptp(risk)
    boosting = _Boosting(table, (1 - SEVERITY) * y + SEVERITY * severity, weights, amounts)
    tried = boosting.cross_validate(folds, seed)
    (predict, gains), tried = _pruned(boosting, tried, counts, folds, seed)
    line = (Ridge() if amounts else LogisticRegression()).fit(tried.logits[:, None], y, weights)
    return Trees(lambda table: line.coef_.item() * predict(table) + line.intercept_.item(), gains)


def _pruned(
    boosting: _Boosting, whole: _Validated, counts: Iterable[int], folds: np.ndarray, seed: int
) -> tuple[Trees, _Validated]:
    """The trees on all columns, or on one of `counts` of them if that is clearly better."""
    width = boosting.table.shape[1]
    trials = {width: (last := whole)}
    for count in (count for count in counts if count < width):
        # Each fold goes by its own gains, so that its held-out rows have no say.
        chosen = [_strongest(gains, count) for gains in last.gains]
        trials[count] = last = boosting.cross_validate(folds, seed, chosen)
    count = min(trials, key=lambda count: trials[count].loss)
    if trials[count].loss > (1 - CLEAR_GAIN) * whole.loss:
        count = width
    best = trials[count]
    return boosting.on(_strongest(best.gains.sum(axis=0), count)).fit(best.rounds, seed), best


def _strongest(gains: np.ndarray, count: int) -> np.ndarray:
    return np.sort(np.argsort(-gains, kind="stable")[:count])


class _Validated(NamedTuple):
    """What cross-validation found.

    Attributes:
        logits: Each row's, from trees that did not see it.
        loss: Theirs.
        rounds: The mean number of those trees.
        gains: `(folds, columns)`: what the splits on each column gained.
    """

    logits: np.ndarray
    loss: float
    rounds: float
    gains: np.ndarray


class _Boosting:
    """One output's rows, ready for LightGBM.

    A split takes a random threshold in each column that it tries, which overfits less than the best
    one, and gives smoother trees. Each booster has one thread, and several grow at once. That is
    faster than several threads in one, which also stall each other on a busy machine.
    """

    def __init__(
        self,
        table: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        amounts: bool,
        columns: np.ndarray | slice = ALL,
    ) -> None:
        self.table, self.y, self.weights, self.amounts = table, y, weights, amounts
        self.columns, table = columns, table[:, columns]
        # A rare outcome is weighted up, and the logits are moved back afterwards.
        share = np.average(y, weights=weights)
        boost = 1 if amounts else np.clip(share, RAREST, 1 - RAREST) / share
        rest = 1 if amounts else (1 - boost * share) / (1 - share)
        factors = boost * y + rest * (1 - y)
        self.shift, mean = np.log(rest / boost), float(boost * share)
        least = max(len(y) * LEAF, FEWEST_ROWS) * (1 if amounts else mean * (1 - mean))
        self.settings: dict[str, Any] = COMMON | {
            "objective": "l2" if amounts else "cross_entropy",
            "extra_trees": True,
            "max_depth": DEPTH,
            "num_leaves": 2**DEPTH,
            "min_data_in_leaf": 1,
            "min_sum_hessian_in_leaf": least,
            "lambda_l2": 2 * least,
            "bagging_fraction": 0.6,
            "bagging_freq": 1,
            "feature_fraction": float(np.clip(20 / table.shape[1], COLUMNS, 1)),
            "max_bin": BINS,
            "bin_construct_sample_cnt": 30_000,
        }
        self.whole = lightgbm.Dataset(
            table, boost * y / factors, weight=weights * factors, params=self.settings
        ).construct()

    def on(self, columns: np.ndarray) -> _Boosting:
        """The same rows, of which the trees may read only these columns."""
        if len(columns) == self.table.shape[1]:
            return self
        return _Boosting(self.table, self.y, self.weights, self.amounts, columns)

    def cross_validate(
        self, folds: np.ndarray, seed: int, columns: list[np.ndarray] | None = None
    ) -> _Validated:
        """Grow a quick booster for each fold, on its `columns`, until it stops gaining there."""
        logits, gains = np.zeros(len(folds)), np.zeros((FOLDS, self.table.shape[1]))

        def grow(fold: int) -> tuple[int, float]:
            held, own = folds == fold, self.on(columns[fold]) if columns else self
            booster = lightgbm.train(
                own.settings | {"learning_rate": QUICK_RATE, "seed": seed + fold},
                own._rows(~held),
                num_boost_round=MOST_ROUNDS,
                valid_sets=[own._rows(held)],
                callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
            )
            logits[held] = own._logits(booster, self.table[held])
            gains[fold, own.columns] = booster.feature_importance("gain")
            return booster.best_iteration, booster.best_score["valid_0"][own.settings["objective"]]

        rounds, loss = np.mean(_side_by_side(grow, range(FOLDS)), axis=0)
        return _Validated(logits, float(loss), float(rounds), gains)

    def fit(self, quick_rounds: float, seed: int) -> Trees:
        """Two boosters on all rows, which go further than the quick ones, in smaller steps."""

        def grow(number: int) -> lightgbm.Booster:
            settings = self.settings | {"learning_rate": RATE, "seed": seed + FOLDS + number}
            rounds = math.ceil(FURTHER * quick_rounds * QUICK_RATE / RATE)
            return lightgbm.train(settings, self._rows(np.ones(len(self.table))), rounds)

        def predict(table: np.ndarray) -> np.ndarray:
            return np.mean(_side_by_side(lambda b: self._logits(b, table), boosters), axis=0)

        boosters = _side_by_side(grow, range(2))
        gains = np.zeros(self.table.shape[1])
        gains[self.columns] = sum(booster.feature_importance("gain") for booster in boosters)
        return Trees(predict, gains / (gains.sum() or 1))

    def _rows(self, chosen: np.ndarray) -> lightgbm.Dataset:
        return self.whole.subset(np.flatnonzero(chosen).tolist())

    def _logits(self, booster: lightgbm.Booster, table: np.ndarray) -> np.ndarray:
        return booster.predict(table[:, self.columns], raw_score=True, num_threads=1) + self.shift


def _side_by_side(function: Callable, items: Iterable) -> list:
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(function, items))


def _severity(
    y: np.ndarray, related: np.ndarray, weights: np.ndarray, held_out: np.ndarray
) -> np.ndarray:
    outcomes = np.column_stack([y, related])
    least = min(len(y) / 60, weights @ (y != np.median(y)) / 4)  # so that a rare class has leaves
    settings = COMMON | {"max_depth": 3, "num_leaves": 8, "learning_rate": 0.2}
    settings |= {"min_data_in_leaf": 1, "min_sum_hessian_in_leaf": least}
    booster = lightgbm.train(settings, lightgbm.Dataset(outcomes, held_out, weight=weights), 30)
    return np.asarray(booster.predict(outcomes, num_threads=1))
