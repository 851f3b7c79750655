"""The scikit-learn estimators, inside scikit-learn's own tools."""

import pickle

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score

from keras_fglstm import Schema, Summaries, models
from keras_fglstm.data import Cohort
from keras_fglstm.estimators import SeriesClassifier, SeriesRegressor

LEVEL = np.random.default_rng(0).normal(size=120)
X = LEVEL[:, None, None] + np.random.default_rng(1).normal(0, 0.1, (120, 3, 1))
WORDS = np.where(LEVEL > 0, "ill", "well")
COHORT = Cohort(X, ["hr"], patient_ids=np.arange(120) // 2)
FOLDS = [*GroupKFold(2).split(X, groups=COHORT.patient_ids)]
QUICK = {"epochs": 10, "batch_size": 16, "learning_rate": 0.05}


def linear(outputs=1, activation="sigmoid"):
    def build(train):
        summaries = Summaries()
        summaries.adapt(train)
        last = keras.layers.Dense(outputs, activation)
        return keras.Sequential([keras.Input((None, 1)), summaries, last])

    return build


def test_the_default_is_models_train_with_the_cohorts_statics():
    cohort = Cohort(X, ["hr"], y=LEVEL > 0, static=LEVEL[:, None], static_features=["age"])
    fitted = SeriesClassifier(epochs=1, random_state=3).fit(cohort, cohort.y)
    wanted = models.predict(models.train(cohort, epochs=1, seed=3, verbose=False), cohort)
    assert_allclose(fitted.predict_proba(cohort), np.hstack([1 - wanted, wanted]), atol=1e-6)
    assert Schema.of(fitted.model_).static_features == ["age"]


def test_cross_validation_by_patient_scores_classes_that_are_words():
    options = {"groups": COHORT.patient_ids, "cv": GroupKFold(2), "scoring": "roc_auc"}
    assert (
        cross_val_score(SeriesClassifier(linear(), **QUICK), COHORT, WORDS, **options).min() > 0.9
    )


def test_a_search_finds_the_rate_that_learns_amounts_from_an_array():
    regressor, grid = SeriesRegressor(linear(1, None), **QUICK), {"learning_rate": [1e-6, 0.05]}
    found = GridSearchCV(regressor, grid, cv=FOLDS[:1]).fit(X, LEVEL)
    assert found.best_params_ == {"learning_rate": 0.05}
    assert_allclose(found.predict(X), LEVEL, atol=0.5)


def test_three_classes_are_calibrated_and_pickled_without_ids():
    y = np.array(["low", "even", "high"])[np.digitize(LEVEL, [-0.5, 0.5])]
    classifier = SeriesClassifier(linear(3, "softmax"), **QUICK)
    calibrated = CalibratedClassifierCV(classifier, cv=FOLDS[:1]).fit(COHORT, y)
    assert calibrated.score(X, y) > 0.8
    fitted = calibrated.calibrated_classifiers_[0].estimator.set_params(builder=None)
    copy = pickle.loads(pickle.dumps(fitted))
    assert_array_equal(copy.predict(X), fitted.predict(X))
    assert copy._seen is None and fitted._seen


def test_a_split_that_divides_a_patient_is_refused():
    fitted = SeriesClassifier(linear(), epochs=1).fit(COHORT[:61], WORDS[:61])
    assert len(fitted.predict(COHORT[:61])) == 61
    with pytest.raises(ValueError, match="1 training patient"):
        fitted.predict(COHORT[61:])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: SeriesClassifier().predict(X), NotFittedError, "not fitted"),
        (lambda: SeriesClassifier().fit(X, LEVEL), ValueError, "continuous"),
        (lambda: SeriesClassifier().fit(X[:, 0], WORDS), ValueError, "stays, steps, features"),
        (lambda: SeriesClassifier().fit([X, X[:, 0]], WORDS), TypeError, "static=static"),
        (lambda: SeriesRegressor().fit(X, X), ValueError, "at each step"),
        (lambda: SeriesRegressor().fit(X, LEVEL[1:]), ValueError, "one row of y"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
