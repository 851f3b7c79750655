"""The study's models and their search spaces.

A model's `fit(settings, train, budget)` returns a function from `Stays` to risks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from protocol import NotRunError, Stays, class_weights, scaler
from scipy.special import expit
from search import Settings, Space
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import has_fit_parameter

XMI = "XMI-ICU"


@dataclass(frozen=True)
class Budget:
    folds: int = 5
    trials: int = 30  # For XMI-ICU.
    baseline_trials: int = 30  # For the other models that are no networks.
    network_trials: int = 18  # The whole of the supplement's grid for the LSTM and the GRU.
    epochs: int = 100
    patience: int = 10
    seed: int = 0


@dataclass(frozen=True)
class Model:
    fit: Callable[[Settings, Stays, Budget], Callable[[Stays], np.ndarray]]
    space: Space
    network: bool = False


class Tabular:
    """A scikit-learn classifier behind the imputer and the scaler, with class weights."""

    def __init__(self, make: Callable, settings: Settings, train: Stays, budget: Budget) -> None:
        self.scaler, self.classifier = scaler(), make(**settings)
        if "random_state" in self.classifier.get_params():
            self.classifier.set_params(random_state=budget.seed)
        weighted = has_fit_parameter(self.classifier, "sample_weight")  # LDA has equal priors.
        weights = {"sample_weight": class_weights(train.y)} if weighted else {}
        self.classifier.fit(self.scaler.fit_transform(train.table), train.y, **weights)

    def __call__(self, stays: Stays) -> np.ndarray:
        table = self.scaler.transform(stays.table)
        if isinstance(self.classifier, SVC | LinearSVC):  # Recalibration makes a risk of this.
            return expit(self.classifier.decision_function(table))
        return self.classifier.predict_proba(table)[:, 1]


def boosting(**settings):
    from xgboost import XGBClassifier  # without it, the study runs its other models

    return XGBClassifier(n_jobs=1, max_bin=64, **settings)  # The folds run in parallel instead.


def ada_trees(max_depth, **settings):
    return AdaBoostClassifier(DecisionTreeClassifier(max_depth=max_depth), **settings)


def ada_boosting(max_depth, **settings):
    class Rescaled(type(boosting())):
        # AdaBoost's weights add up to 1, too little for XGBoost to allow any split.
        def fit(self, x, y, sample_weight):
            return super().fit(x, y, sample_weight=sample_weight / sample_weight.mean())

    base = boosting(max_depth=max_depth, n_estimators=20, learning_rate=0.15)
    return AdaBoostClassifier(Rescaled(**base.get_params()), **settings)


def apache(settings: Settings, train: Stays, budget: Budget) -> Callable[[Stays], np.ndarray]:
    if np.isnan(train.apache).all():
        raise NotRunError("the cohort has no APACHE predictions (metadata['apache']).")
    typical = np.nanmedian(train.apache)
    return lambda stays: np.nan_to_num(stays.apache, nan=typical)


def tabular(make: Callable, **space) -> Model:
    return Model(partial(Tabular, make), space)


def network(name: str, **space) -> Model:
    def fit(settings: Settings, train: Stays, budget: Budget) -> Callable[[Stays], np.ndarray]:
        import networks  # Here, because it imports this module.

        return networks.fit(name, settings, train, budget)

    return Model(fit, space, network=True)


def decades(low: int, high: int) -> list[float]:
    """1, 3, 10, 30 and so on, from `10**low` to `10**high`."""
    return [float(f"{digit}e{power}") for power in range(low, high + 1) for digit in (1, 3)][:-1]


SEQUENCE = {"hours": (24, [12, 24]), "dropout": (0.2, [0.1, 0.2, 0.3])}
UNITS = (128, [64, 128, 256])
TABNET = {
    "units": (16, [8, 16, 32, 64]),
    "steps": (3, [3, 4, 5]),
    "relaxation": (1.3, [1.0, 1.3, 1.5, 2.0]),
    "sparsity": (1e-3, decades(-5, -2)),
}
SHARE = [0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
MODELS = {
    XMI: tabular(
        boosting,
        n_estimators=(200, [50, 100, 150, 200, 300, 400, 600]),
        learning_rate=(0.03, [0.01, 0.02, 0.03, 0.05, 0.1, 0.2]),
        max_depth=(4, range(2, 9)),
        min_child_weight=(3, [1, 2, 3, 5, 10]),
        subsample=(0.8, SHARE[2:]),
        colsample_bytree=(0.5, SHARE),
        reg_lambda=(10, decades(-1, 2)),
    ),
    "APACHE IV": Model(apache, {}),
    "TabNet": network("tabnet", **TABNET),
    "TabNet (pretrained)": network("pretrained_tabnet", **TABNET),
    "NODE": network(
        "node", trees=(64, [32, 64, 128, 256]), depth=(4, [3, 4, 5, 6]), stages=(1, [1, 2])
    ),
    "Logistic regression": tabular(
        partial(LogisticRegression, max_iter=2000), alpha=(100, decades(-2, 4))
    ),
    "Random forest": tabular(
        RandomForestClassifier,
        n_estimators=(100, [100, 200, 400]),
        min_samples_leaf=(10, [1, 2, 5, 10, 20, 50]),
        max_features=(0.1, [0.05, 0.1, 0.2, 0.3]),
    ),
    "SVM": tabular(SVC, C=(1, decades(-2, 2)), gamma=(0.003, decades(-4, -1))),
    "SVM (linear)": tabular(partial(LinearSVC, dual=False), C=(0.003, decades(-4, 1))),
    "LDA": tabular(
        partial(LinearDiscriminantAnalysis, solver="lsqr", priors=[0.5, 0.5]),
        shrinkage=(0.1, decades(-3, 0)),
    ),
    "Naive Bayes": tabular(GaussianNB, var_smoothing=(0.1, decades(-5, 0))),
    "AdaBoost (trees)": tabular(
        ada_trees,
        max_depth=(2, [1, 2, 3, 4]),
        n_estimators=(50, [25, 50, 100, 200, 400]),
        learning_rate=(0.3, decades(-2, 0)),
    ),
    "AdaBoost (XGBoost)": tabular(
        ada_boosting,
        max_depth=(3, [2, 3, 4, 6]),
        n_estimators=(15, [5, 10, 15, 25, 50]),
        learning_rate=(0.3, decades(-2, 0)),
    ),
    "LSTM": network("lstm", units=UNITS, **SEQUENCE),
    "GRU": network("gru", units=UNITS, **SEQUENCE),
    "FGLSTM": network("fglstm", units=(8, [4, 8, 16]), **SEQUENCE),
    "GRUD": network("grud", units=UNITS, **SEQUENCE),
}
