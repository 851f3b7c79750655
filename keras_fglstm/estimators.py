"""scikit-learn estimators around `models.train`, for cross-validation, searches and calibration."""

from collections.abc import Callable, Collection
from typing import Any, Self

import keras
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from keras_fglstm import models
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.models.training import seeded

__all__ = ["SeriesClassifier", "SeriesRegressor"]


class _SeriesEstimator(BaseEstimator):
    def __init__(
        self,
        builder: Callable[[Cohort], keras.Model] | None = None,
        *,
        epochs: int | None = None,
        batch_size: int = 64,
        learning_rate: float | None = None,
        accept_shift: bool | Collection[str] = False,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.builder = builder
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.accept_shift = accept_shift
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_seen": None}  # a saved estimator names no patient

    def _fit(self, train: Cohort, target: str, sample_weight: ArrayLike | None) -> Self:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**30)
        with seeded(int(seed)):
            model = self.builder(train) if self.builder else None
        self.model_ = models.train(
            train,
            target=target,
            seed=int(seed),
            model=model,
            sample_weight=sample_weight,
            epochs=self.epochs,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            verbose=False,
        )
        self._seen = train.parent_ids, train.stay_ids, train.patient_ids
        return self

    def _predict(self, series: Any) -> np.ndarray:
        check_is_fitted(self)
        if isinstance(series, Cohort) and self._seen:
            _check_split(series, *self._seen)
        return models.predict(self.model_, series, accept_shift=self.accept_shift)


class SeriesClassifier(ClassifierMixin, _SeriesEstimator):
    """`models.train` as a scikit-learn classifier, with one class for each stay.

    `X` is a `Cohort`, whose static variables and related outcomes are then used, or an array
    `(stays, steps, features)` with NaN where nothing was measured.

    Args:
        builder: Makes an untrained Keras model from the training stays, as `models.recommended`
            does. By default, `models.train` builds its own.
        epochs: As in `models.train`.
        batch_size: As in `models.train`.
        learning_rate: As in `models.train`.
        accept_shift: As in `models.predict`.
        random_state: The seed. None gives another model each time.

    Attributes:
        model_: The trained Keras model.
        classes_: The classes, in the order of the columns of `predict_proba`.

    Example:
        ```python
        scores = cross_val_score(
            SeriesClassifier(), cohort, cohort.y, groups=cohort.patient_ids, cv=GroupKFold()
        )
        ```
    """

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on `(stays,)` classes, which may be numbers or text."""
        y = column_or_1d(y)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        target = "multiclass" if len(self.classes_) > 2 else "binary"
        return self._fit(_labelled(X, numbers), target, sample_weight)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, `(stays, classes)`."""
        outputs = self._predict(X).astype(float)
        return outputs if len(self.classes_) > 2 else np.hstack([1 - outputs, outputs])

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each stay."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class SeriesRegressor(RegressorMixin, _SeriesEstimator):
    """`models.train` as a scikit-learn regressor, with one or several amounts for each stay.

    It takes the same `X` and arguments as `SeriesClassifier`.

    Attributes:
        model_: The trained Keras model.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on amounts, `(stays,)` or `(stays, labels)`. NaN is unknown."""
        amounts = np.asarray(y, "float32")
        self._flat = amounts.ndim == 1
        return self._fit(_labelled(X, amounts), "regression", sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """The amounts, shaped as those in `fit`."""
        outputs = self._predict(X)
        return outputs[:, 0] if self._flat else outputs


def _labelled(series: Any, y: np.ndarray) -> Cohort:
    if y.ndim not in (1, 2):
        raise ValueError(
            f"An estimator needs labels for each stay. Received: y.shape={y.shape}. "
            "For labels at each step, call models.train."
        )
    if isinstance(series, list | tuple) and [np.ndim(part) for part in series] == [3, 2]:
        raise TypeError(
            "scikit-learn cannot divide `[x, static]` by stay. Received: a list of the two. "
            "Pass Cohort(x, static=static)."
        )
    return (series if isinstance(series, Cohort) else Cohort(series)).relabel(y)


def _check_split(
    cohort: Cohort, parent_ids: np.ndarray, stay_ids: np.ndarray, patient_ids: np.ndarray
) -> None:
    """Refuse other stays of the training patients, if both came from one cohort."""
    if not np.array_equal(cohort.parent_ids, parent_ids):
        return
    shared = np.isin(cohort.patient_ids, patient_ids) & ~np.isin(cohort.stay_ids, stay_ids)
    if shared.any():
        raise ValueError(
            "A split must keep each patient's stays together. Received: other stays of "
            f"{len(np.unique(cohort.patient_ids[shared]))} training patient(s). Pass "
            "cv=GroupKFold() and groups=cohort.patient_ids."
        )
