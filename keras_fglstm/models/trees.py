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

from collections.abc import Sequence
from typing import NamedTuple

import lightgbm
import numpy as np
from scipy.special import expit, log_expit
from sklearn.linear_model import LogisticRegression, Ridge

from keras_fglstm.losses import GROSS, life_table
from keras_fglstm.models.boosting import COMMON, FOLDS, Boosting, Trees, Validated
from keras_fglstm.models.targets import Target

SEVERITY = 0.75  # its share of what the trees learn, beside the label's
PRUNED = (48, 16)  # the numbers of columns to try beside all, with labels at each step
CLEAR_GAIN = 0.02  # the share by which fewer columns must lower the loss. Less may be luck
CLOSE_CALL = 0.01  # about how far that share moves when the patients are divided anew
DIVISIONS = 3  # of the patients into folds, which together decide a close call


class Rows(NamedTuple):
    """What the trees learn from.

    Attributes:
        table: `(rows, columns)`.
        y: `(rows, outputs)`, from `by_output`.
        weights: `(rows, outputs)`, with 0 where a label is unknown.
        related: `(rows, outcomes)`, which may hold NaN.
        folds: `(rows, divisions)`: the fold of each row's patient, in each division of them.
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
    divisions = [division for division in folds.T if len(np.unique(division)) == FOLDS]
    if not divisions or not np.ptp(y):  # too little to learn more than its mean
        mean = (weights @ y + 0.5) / (weights.sum() + 1)
        logit = mean if amounts else np.log(mean / (1 - mean))
        return Trees(lambda table: np.full(len(table), logit), np.zeros(table.shape[1]))
    weights = weights / weights.mean()
    boosting = Boosting(table, y, weights, amounts)
    tried = boosting.cross_validate(divisions[0], seed)
    if not related.size or not np.ptp(severity := _severity(y, related, weights, tried.logits)):
        return _pruned(boosting, tried, counts, divisions, seed)[0]
    if amounts:
        severity = y.mean() + (severity - severity.mean()) / severity.std() * y.std()
    else:
        risk = expit(severity)
        severity = (risk - risk.min()) / np.ptp(risk)
    boosting = Boosting(table, (1 - SEVERITY) * y + SEVERITY * severity, weights, amounts)
    tried = boosting.cross_validate(divisions[0], seed)
    (predict, gains), tried = _pruned(boosting, tried, counts, divisions, seed)
    line = (Ridge() if amounts else LogisticRegression()).fit(tried.logits[:, None], y, weights)
    return Trees(lambda table: line.coef_.item() * predict(table) + line.intercept_.item(), gains)


def _pruned(
    boosting: Boosting,
    whole: Validated,
    counts: Sequence[int],
    divisions: Sequence[np.ndarray],
    seed: int,
) -> tuple[Trees, Validated]:
    """The trees on all columns, or on one of `counts` of them if that is clearly better.

    `whole` is from the first of the `divisions`. The others have a say only in a close call.
    """
    first = _trials(boosting, whole, counts, divisions[0], seed)
    count, gain = _best([first])
    if abs(gain - CLEAR_GAIN) < CLOSE_CALL:
        others = [
            _trials(boosting, boosting.cross_validate(folds, seed), counts, folds, seed)
            for folds in divisions[1:]
        ]
        count, gain = _best([first, *others])
    count = count if gain >= CLEAR_GAIN else max(first)
    best = first[count]
    return boosting.on(_strongest(best.gains.sum(axis=0), count)).fit(best.rounds, seed), best


def _trials(
    boosting: Boosting, whole: Validated, counts: Sequence[int], folds: np.ndarray, seed: int
) -> dict[int, Validated]:
    """By their number of columns: `whole`, and the same on ever fewer."""
    width = boosting.table.shape[1]
    trials = {width: (last := whole)}
    for count in (count for count in counts if count < width):
        # Each fold goes by its own gains, so that its held-out rows have no say.
        chosen = [_strongest(gains, count) for gains in last.gains]
        trials[count] = last = boosting.cross_validate(folds, seed, chosen)
    return trials


def _best(repeats: Sequence[dict[int, Validated]]) -> tuple[int, float]:
    """The number of columns with the lowest loss, and the share that it saves beside all."""
    losses = {count: sum(trials[count].loss for trials in repeats) for count in repeats[0]}
    count, whole = min(losses, key=lambda count: losses[count]), losses[max(losses)]
    return count, 1 - losses[count] / whole if whole else 0.0


def _strongest(gains: np.ndarray, count: int) -> np.ndarray:
    """So many columns with the largest gains, in their own order."""
    return np.sort(np.argsort(-gains, kind="stable")[:count])


def _severity(
    y: np.ndarray, related: np.ndarray, weights: np.ndarray, held_out: np.ndarray
) -> np.ndarray:
    outcomes = np.column_stack([y, related])
    least = min(len(y) / 60, weights @ (y != np.median(y)) / 4)  # so that a rare class has leaves
    settings = COMMON | {"max_depth": 3, "num_leaves": 8, "learning_rate": 0.2}
    settings |= {"min_data_in_leaf": 1, "min_sum_hessian_in_leaf": least}
    booster = lightgbm.train(settings, lightgbm.Dataset(outcomes, held_out, weight=weights), 30)
    return np.asarray(booster.predict(outcomes, num_threads=1))
