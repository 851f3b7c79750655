"""Grow LightGBM's boosters for one output: quick ones on folds, and final ones on all rows."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import lightgbm
import numpy as np

from keras_fglstm.loop.threads import thread_count

FOLDS = 4
QUICK_RATE, MOST_ROUNDS, PATIENCE = 0.15, 500, 25  # of the folds' boosters
RATE, FURTHER = 0.06, 1.5  # of the final ones, and how much further they go
DEPTH, BINS, COLUMNS = 5, 63, 0.25  # the last is the least share that a tree sees
LEAF, FEWEST_ROWS = 1 / 150, 30  # the least share of the rows in a leaf, and their least number
RAREST = 0.2  # the share of the weight that a rare outcome is given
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


class Validated(NamedTuple):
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


class Boosting:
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

    def on(self, columns: np.ndarray) -> Boosting:
        """The same rows, of which the trees may read only these columns."""
        if len(columns) == self.table.shape[1]:
            return self
        return Boosting(self.table, self.y, self.weights, self.amounts, columns)

    def cross_validate(
        self, folds: np.ndarray, seed: int, columns: list[np.ndarray] | None = None
    ) -> Validated:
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
        return Validated(logits, float(loss), float(rounds), gains)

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
