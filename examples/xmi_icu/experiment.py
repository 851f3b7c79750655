"""Tune one model by cross-validation, refit it, and predict for stays that it has not seen."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from catalog import MODELS, XMI, Budget
from protocol import NotRunError, Stays, assign, rarer_class
from search import Settings, search
from sklearn.metrics import roc_auc_score

from keras_fglstm.evaluation import choose_threshold, fit_recalibration


@dataclass(frozen=True)
class Outcome:
    settings: Settings
    trials: list[tuple[Settings, float]]
    fold_aurocs: list[float]
    threshold: float
    risks: dict[str, np.ndarray]  # Recalibrated, for each set of held-out stays.


def fold_count(train: Stays, budget: Budget) -> int:
    """As many folds as asked for, or fewer if each could not hold both classes."""
    if (rarer := rarer_class(train)) < 2:
        raise NotRunError(
            f"cross-validation needs two training patients of each class, and one has {rarer}."
        )
    return min(budget.folds, rarer)


def tune_and_predict(name: str, train: Stays, held: dict[str, Stays], budget: Budget) -> Outcome:
    """`held` is only ever predicted for. Every choice is made on the folds of `train`."""
    model, folds = MODELS[name], fold_count(train, budget)
    part = assign(train.y, train.patients, folds, budget.seed)
    out_of_fold = []

    def objective(settings: Settings) -> float:
        def one_fold(fold: int) -> np.ndarray:
            return model.fit(settings, train[part != fold], budget)(train[part == fold])

        with ThreadPoolExecutor() as pool:  # Networks use all cores themselves.
            risks = list((map if model.network else pool.map)(one_fold, range(folds)))
        if not all(np.isfinite(risk).all() for risk in risks):
            out_of_fold.append(None)
            return np.nan
        aurocs = [float(roc_auc_score(train.y[part == i], risk)) for i, risk in enumerate(risks)]
        out_of_fold.append((np.concatenate(risks), aurocs))
        return float(np.mean(aurocs))

    trials = budget.network_trials if model.network else budget.baseline_trials
    history = search(objective, model.space, budget.trials if name == XMI else trials, budget.seed)
    if not any(out_of_fold):
        raise NotRunError("training diverged in every trial.")
    best = int(np.nanargmax([score for _, score in history]))
    settings, (risk, aurocs) = history[best][0], out_of_fold[best]

    # Class weights inflate the risks. The out-of-fold predictions show by how much.
    y = train.y[np.argsort(part, kind="stable")]
    correct = fit_recalibration(y, risk)
    predict = model.fit(settings, train, budget)
    risks = {key: predict(stays) for key, stays in held.items()}
    if not all(np.isfinite(values).all() for values in risks.values()):
        raise NotRunError("the final training diverged.")
    corrected = {key: correct(values) for key, values in risks.items()}
    return Outcome(settings, history, aurocs, choose_threshold(y, correct(risk)), corrected)
