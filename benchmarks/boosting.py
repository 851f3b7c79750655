"""The baseline of accuracy.py: XGBoost on summaries, tuned on a quarter of the training stays."""

from collections.abc import Callable

import numpy as np
import xgboost
from keras import ops

from keras_fglstm import Trends
from keras_fglstm.data import Cohort, summarize

MOST_ROWS = 150_000  # beyond which the rows with the commonest target are thinned, and weighted up
# Depth, the share of columns at a split, and a leaf's least share of the rows.
TRIALS = [(2, 0.3, 0.003), (3, 0.1, 0.003), (3, 0.1, 0.015), (4, 0.2, 0.01), (6, 0.1, 0.005)]


def tabulator(train: Cohort) -> Callable[[Cohort, np.ndarray], np.ndarray]:
    """Gives the table of some `label_rows`: summaries of the past, their changes, and statics."""
    width, trends = train.shape[2], Trends(np.median(train.lengths) / 6)
    trends.adapt(train)

    def for_stays(cohort: Cohort, rows: np.ndarray) -> np.ndarray:
        whole, late = (summarize(cohort, start=s)[0] for s in (0, cohort.shape[1] // 2))
        mean, _, _, _, first, last, _ = np.split(whole, 7, axis=1)
        changes = last - first, late[:, :width] - mean
        return np.hstack([whole, late[:, :width], late[:, -width:], *changes, cohort.static])[rows]

    def for_steps(cohort: Cohort, rows: np.ndarray) -> np.ndarray:
        exists, parts = np.arange(cohort.shape[1]) < cohort.lengths[:, None], []
        stay, hour = (index[rows] for index in np.nonzero(exists))
        for first in range(0, len(cohort), 64):
            at = slice(*stay.searchsorted([first, first + 64]))
            past = ops.convert_to_numpy(trends(cohort[first : first + 64].x))
            past = past[stay[at] - first, hour[at]]
            last, recent, mean, _, _, count, recent_count = np.split(past, 7, axis=1)
            more = count.sum(axis=1), recent_count.sum(axis=1), hour[at], cohort.static[stay[at]]
            parts.append(np.column_stack([past, last - recent, recent - mean, *more]).astype("f"))
        return np.concatenate(parts)

    return for_steps if train.per_step else for_stays


def tuned_trees(train: Cohort, aim: np.ndarray, seed: int) -> Callable[[Cohort], np.ndarray]:
    """Fit `aim`, one number for each of `train.label_rows`. Returns what predicts a cohort."""
    rng, table_of = np.random.default_rng(seed), tabulator(train)
    chance = np.where(aim == np.nanmedian(aim), min(MOST_ROWS / len(aim), 1), 1)
    rows = ~np.isnan(aim) & (rng.random(len(aim)) < chance)
    x, y, weights = table_of(train, rows), aim[rows], 1 / chance[rows]
    held = (rng.random(len(train)) < 0.25).repeat(train.lengths if train.per_step else 1)[rows]
    shares = 0 <= y.min() <= y.max() <= 1
    curvature = weights.sum() * (y.mean() * (1 - y.mean()) if shares else 1)

    whole = xgboost.QuantileDMatrix(x, y, weight=weights, max_bin=64)
    fitted = xgboost.QuantileDMatrix(x[~held], y[~held], weight=weights[~held], max_bin=64)
    scored = xgboost.QuantileDMatrix(x[held], y[held], weight=weights[held], max_bin=64, ref=fitted)
    trials = []
    for depth, columns, leaf in TRIALS:
        settings = {"objective": "binary:logistic" if shares else "reg:squarederror", "seed": seed}
        settings |= {"max_depth": depth, "colsample_bynode": columns, "subsample": 0.7}
        settings |= {"min_child_weight": leaf * curvature, "reg_lambda": 2 * leaf * curvature}
        settings |= {"learning_rate": 0.08, "max_bin": 64}
        stopping = {"evals": [(scored, "held")], "early_stopping_rounds": 40, "verbose_eval": False}
        trees = xgboost.train(settings, fitted, num_boost_round=1000, **stopping)
        trials.append((trees.best_score, trees.best_iteration + 1, settings))
    _, rounds, settings = min(trials, key=lambda trial: trial[0])
    # On all the stays, with steps a third as large, and a third more of them for the added stays.
    trees = xgboost.train(settings | {"learning_rate": 0.08 / 3}, whole, num_boost_round=4 * rounds)
    return lambda cohort: trees.inplace_predict(table_of(cohort, slice(None)))
