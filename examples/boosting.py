"""The baseline of the examples and the benchmark: LightGBM on summaries, tuned by patient."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import lightgbm
import numpy as np
from keras import ops
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from keras_fglstm import Trends
from keras_fglstm.data import Cohort, summarize

MOST_ROWS = 150_000  # beyond which the rows with the commonest target are thinned, and weighted up
FEW_ROWS = 20_000  # up to which each trial is scored on four quarters of the patients, and not one
# Random thresholds or the best, depth, a tree's share of the columns, a leaf's share of the rows.
TRIALS = [
    (True, 3, 0.25, 0.003),
    (True, 5, 0.25, 0.007),
    (True, 7, 0.3, 0.002),
    (False, 3, 0.1, 0.015),
    (False, 5, 0.15, 0.005),
]
PRUNED = (48, 16)  # with labels at each step, the best trial also tries its strongest columns alone
KEPT = 3  # of the trials on few rows, where the very best is mostly the luckiest. They are averaged

Tabulate = Callable[[Cohort, np.ndarray], np.ndarray]


class Trial(NamedTuple):
    loss: float
    rounds: int
    settings: dict
    folds: list[lightgbm.Booster]
    columns: np.ndarray
    data: lightgbm.Dataset


def exists(cohort: Cohort) -> np.ndarray:
    """`(stays, steps)`: True up to each stay's end."""
    return np.arange(cohort.shape[1]) < cohort.lengths[:, None]


def tabulator(train: Cohort) -> Tabulate:
    """Gives the table of some `label_rows`: summaries of the past, their changes, and statics."""
    width, trends = train.shape[2], Trends(np.median(train.lengths) / 6, ages=True)
    trends.adapt(train)

    def for_stays(cohort: Cohort, rows: np.ndarray) -> np.ndarray:
        whole, late = (summarize(cohort, start=s)[0] for s in (0, cohort.shape[1] // 2))
        mean, _, _, _, first, last, _ = np.split(whole, 7, axis=1)
        changes = last - first, late[:, :width] - mean
        return np.hstack([whole, late[:, :width], late[:, -width:], *changes, cohort.static])[rows]

    def for_steps(cohort: Cohort, rows: np.ndarray) -> np.ndarray:
        stay, hour = (index[rows] for index in np.nonzero(exists(cohort)))
        parts = []
        for first in range(0, len(cohort), 64):
            at = slice(*stay.searchsorted([first, first + 64]))
            past = ops.convert_to_numpy(trends(cohort[first : first + 64].x))
            past = past[stay[at] - first, hour[at]]
            last, recent, mean, _, _, count, recent_count, age = np.split(past, 8, axis=1)
            measuring = count.sum(axis=1), recent_count.sum(axis=1), age.sum(axis=1)
            more = *measuring, hour[at], cohort.static[stay[at]]
            parts.append(np.column_stack([past, last - recent, recent - mean, *more]).astype("f"))
        return np.concatenate(parts)

    return for_steps if train.per_step else for_stays


def tuned_trees(
    train: Cohort, aim: np.ndarray, seed: int, table_of: Tabulate | None = None
) -> Callable[[Cohort], np.ndarray]:
    """Fit `aim`, one number for each of `train.label_rows`. Returns what predicts a cohort.

    An aim between 0 and 1 stands in for a binary label, whose risk is then what is predicted.
    """
    rng, table_of = np.random.default_rng(seed), table_of or tabulator(train)
    chance = np.where(aim == np.nanmedian(aim), min(MOST_ROWS / len(aim), 1), 1)
    rows = ~np.isnan(aim) & (rng.random(len(aim)) < chance)
    x, y, weights = table_of(train, rows), aim[rows], 1 / chance[rows]
    parts = [np.isin(train.stay_ids, held.stay_ids) for _, held in train.folds(4, seed)]
    parts = [part.repeat(train.lengths if train.per_step else 1)[rows] for part in parts]
    parts = parts if len(y) <= FEW_ROWS else parts[:1]
    shares = 0 <= y.min() <= y.max() <= 1
    mean = np.average(y, weights=weights)
    curvature = weights.sum() * (mean * (1 - mean) if shares else 1)

    common = {"objective": "cross_entropy" if shares else "l2", "seed": seed, "verbosity": -1}
    common |= {"max_bin": 63, "min_data_in_leaf": 1, "force_col_wise": True}
    common |= {"learning_rate": 0.12, "bagging_fraction": 0.7, "bagging_freq": 1}
    everything = np.arange(x.shape[1])
    whole = lightgbm.Dataset(x, y, weight=weights, params=common)

    def tried(settings: dict, columns: np.ndarray, data: lightgbm.Dataset) -> Trial:
        found = lightgbm.cv(
            settings,
            data,
            num_boost_round=800,
            folds=[(np.flatnonzero(~part), np.flatnonzero(part)) for part in parts],
            callbacks=[lightgbm.early_stopping(40, verbose=False)],
            return_cvbooster=True,
        )
        losses, boosters = found[f"valid {common['objective']}-mean"], found["cvbooster"].boosters
        return Trial(losses[-1], len(losses), settings, boosters, columns, data)

    trials = []
    for random, depth, share, leaf in TRIALS:
        settings = common | {"extra_trees": random, "max_depth": depth, "num_leaves": 2**depth}
        settings |= {"feature_fraction": share, "min_sum_hessian_in_leaf": leaf * curvature}
        trials.append(tried(settings | {"lambda_l2": 2 * leaf * curvature}, everything, whole))
    last = min(trials, key=lambda trial: trial.loss)
    # Where the aim is an alarm's gain, and no label, fewer columns lose utility.
    prunes = train.per_step and shares
    for count in (count for count in PRUNED if prunes and count < len(everything)):
        gains = sum(booster.feature_importance("gain") for booster in last.folds)
        columns = last.columns[np.argsort(-gains)[:count]]
        data = lightgbm.Dataset(x[:, columns], y, weight=weights, params=common)
        settings = last.settings | {"feature_fraction": min(20 / count, 1)}
        both = [
            tried(settings | {"extra_trees": random}, columns, data) for random in (True, False)
        ]
        trials.append(last := min(both, key=lambda trial: trial.loss))
    kept = sorted(trials, key=lambda trial: trial.loss)[: KEPT if len(y) <= FEW_ROWS else 1]
    # On all the stays, with steps a third as large, and a third more of them for the added stays.
    forests = [
        lightgbm.train(trial.settings | {"learning_rate": 0.04}, trial.data, 4 * trial.rounds)
        for trial in kept
    ]

    def raw(boosters: Sequence[lightgbm.Booster], table: np.ndarray) -> np.ndarray:
        pairs = zip(boosters, kept, strict=True)
        return np.mean([b.predict(table[:, t.columns], raw_score=True) for b, t in pairs], axis=0)

    labels = train.label_rows[rows, 0]
    if not shares or np.array_equal(labels, y):
        link = expit if shares else np.asarray
        return lambda cohort: link(raw(forests, table_of(cohort, slice(None))))

    held = np.concatenate([*map(np.flatnonzero, parts)])
    logits = [raw([trial.folds[k] for trial in kept], x[part]) for k, part in enumerate(parts)]
    line = LogisticRegression().fit(np.concatenate(logits)[:, None], labels[held], weights[held])
    return lambda cohort: expit(
        line.decision_function(raw(forests, table_of(cohort, slice(None)))[:, None])
    )
