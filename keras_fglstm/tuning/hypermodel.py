"""The models as Keras Tuner hypermodels, and how a trial trains and scores one."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import keras_tuner
import numpy as np

from keras_fglstm import _checks, evaluation
from keras_fglstm.data import Cohort
from keras_fglstm.models.callbacks import Decay, usual_epochs
from keras_fglstm.models.ensemble import for_schedule
from keras_fglstm.models.feeding import AllEpochs
from keras_fglstm.models.paper import for_target
from keras_fglstm.models.prediction import run
from keras_fglstm.models.targets import Target, labels_of, weighted, weights_of
from keras_fglstm.models.training import check_validation
from keras_fglstm.tuning import spaces

# The score of a trial with no finite predictions. A failure would end the search.
DIVERGED = {"auroc": 0.0, "r_squared": -1e9}


class HyperModel(keras_tuner.HyperModel):
    """One of `keras_fglstm.models` with its data, for any tuner that is given its `objective`.

    A trial's score is the validation AUROC of its best epoch, or for regression its R squared,
    averaged over folds and over labels, classes or horizons. Preprocessing is adapted to the
    training part of each split alone.

    Args:
        name: "recommended", or one of `models.PAPER_MODELS` or `models.ABLATIONS`.
        train: Stays with labels, as for `models.train`. Labels at each step need "recommended".
        validation: Other patients' stays. Without it or `folds`, a stratified fifth of the
            patients in `train` is held out.
        folds: Score by this many stratified folds of the patients in `train`.
        target: As in `models.train`.
        horizons: As in `models.train`.
        static: Give the model the static variables, so that it takes `[x, static]`.
        space: "narrow", or "paper" for the ranges of the paper's Table S3.
        settings: Changes to the space. Each is one value, a list of choices, `(low, high)` or
            `(low, high, "log")`. Settings outside the space keep the model's defaults.
        epochs: The most epochs of a trial.
        patience: The epochs without a better score after which a trial stops.
        batch_size: The stays in a batch.
        seed: Fixes the split, the initial weights and the order of the batches.

    Attributes:
        objective: "val_r_squared" for regression, and otherwise `OBJECTIVE`, "val_auroc".

    Example:
        ```python
        tuner = keras_tuner.Hyperband(HyperModel("fglstm", cohort), HyperModel.OBJECTIVE, 27)
        tuner.search()
        ```
    """

    OBJECTIVE = keras_tuner.Objective("val_auroc", "max")

    def __init__(
        self,
        name: str,
        train: Cohort,
        validation: Cohort | None = None,
        *,
        folds: int | None = None,
        target: str = "binary",
        horizons: Sequence[float] | None = None,
        static: bool = False,
        space: str = "narrow",
        settings: Mapping[str, Any] | None = None,
        epochs: int = 30,
        patience: int = 4,
        batch_size: int = 64,
        seed: int = 0,
    ) -> None:
        super().__init__(name)
        labels_of(train, "train", target)
        self.target, self.horizons = target, _checks.horizons(target, horizons)
        self.metric = "r_squared" if target == "regression" else "auroc"
        self.objective = keras_tuner.Objective(f"val_{self.metric}", "max")
        self.space = spaces.hyperparameters(name, space, settings or {}, train.per_step)
        self.epochs = _checks.positive_integer("epochs", epochs)
        self.patience = _checks.positive_integer("patience", patience)
        self.batch_size = _checks.positive_integer("batch_size", batch_size)
        self.folds = None if folds is None else _checks.positive_integer("folds", folds)
        self.train, self.validation = train, validation
        self.static, self.seed = bool(static), int(seed)
        self.splits = self._split()

    def _split(self) -> list[tuple[Cohort, ...]]:
        train, validation = self.train, self.validation
        stratify = labels_of(train, "train", self.target).shape[1] == 1
        for role, cohort in {"train": train, "validation": validation}.items():
            if self.static and cohort is not None and cohort.static is None:
                raise ValueError(
                    f"static=True needs static variables. Received: {role}.static=None"
                )
        if train.per_step and self.name != "recommended":
            raise ValueError(
                "The paper's models predict once for each stay, and most read ahead. Received: "
                f'labels at each step for {self.name!r}. Use the model "recommended".'
            )
        if validation is not None and self.folds:
            raise ValueError(
                f"Pass `validation` or `folds`, not both. Received: folds={self.folds}"
            )
        splits: list[tuple[Cohort, ...]]
        if validation is not None:
            labels_of(validation, "validation", self.target)
            _check_columns(train, validation, self.static)
            check_validation(train, validation, self.target)
            splits = [(train, validation)]
        else:
            if stratify and not train.per_step:
                train = train[:]
                train.y = np.ravel(np.asarray(train.y))
            if self.folds:
                splits = list(train.folds(self.folds, self.seed, stratify))
            else:
                splits = [train.split(self.seed, (0.8, 0.2), stratify)]
        for split in splits:
            for role, part in zip(("training", "validation"), split, strict=True):
                y = labels_of(part, role, self.target)
                if not (np.fmax.reduce(y) > np.fmin.reduce(y)).any():
                    raise ValueError(
                        f"Both classes are needed, but the {role} stays hold only one. Received: "
                        f"{len(part)} stays, {np.nansum(y):g} events. Use more, or fewer folds."
                    )
        return splits

    def build(self, hp: keras_tuner.HyperParameters, train: Cohort | None = None) -> keras.Model:
        """The model with the values in `hp`, adapted to `train` or the first training part."""
        hp.merge(self.space, overwrite=False)
        settings = {setting.name: hp[setting.name] for setting in self.space.space}
        train = self.splits[0][0] if train is None else train
        weights = weights_of(train, self.target, None, None)
        goal = Target.of(self.target, train, weights, self.horizons)
        if self.target == "multiclass":  # a rare class may be in the validation stays alone
            goal = goal.with_classes(
                1 + max(np.nanmax(np.asarray(c.label_rows)) for c in self.splits[0])
            )
        keras.utils.set_random_seed(self.seed)
        if self.name == "recommended":
            return for_schedule(train, self.static, goal, **settings)
        return for_target(self.name, train, self.static, goal, **settings)

    def fit(
        self, hp: keras_tuner.HyperParameters, model: keras.Model, **kwargs: Any
    ) -> dict[str, float]:
        """Train on each split. Returns the objective, and "epochs", the mean best epoch.

        `kwargs` go to `keras.Model.fit`. `model` is the first fold's, so only that fold gets the
        callbacks, among which is the tuner's checkpoint.
        """
        scores = []
        for fold, (train, validation) in enumerate(self.splits):
            if fold:
                model, kwargs = (
                    self.build(hp, train),
                    kwargs | {"callbacks": [], "initial_epoch": 0},
                )
            best = _BestEpoch(self, validation)
            try:
                self._train(model, train, best, **kwargs)
            except RuntimeError as error:  # PyTorch's loss refuses the NaN of a diverged model
                if "between 0 and 1" not in str(error):
                    raise
                best.on_train_end()
            if best.weights is None:
                return {self.objective.name: DIVERGED[self.metric], "epochs": 0.0}
            scores.append((best.score, best.epochs))
        score, epochs = np.mean(scores, axis=0)
        return {self.objective.name: float(score), "epochs": float(epochs)}

    def score(self, y: np.ndarray, outputs: np.ndarray) -> float:
        """The objective, from a cohort's `label_rows` and the outputs for them."""
        if self.target in ("binary", "regression") and y.shape[1] > 1:
            found = evaluation.evaluate_multilabel(y, outputs, target=self.target, resamples=1)
            return found["mean"][self.metric].value
        scores = evaluation.score(y, outputs, target=self.target, horizons=self.horizons or None)
        return float(np.nanmean([v for name, v in scores.items() if name.startswith(self.metric)]))

    def values(self, settings: Mapping[str, Any]) -> keras_tuner.HyperParameters:
        """The space, set to these values."""
        hp = self.space.copy()
        hp.values.update(settings)
        return hp

    def refit(self, settings: Mapping[str, Any], epochs: int) -> keras.Model:
        """Repeat a trial up to its best epoch. With folds, train on all their stays."""
        train = self.train if self.folds else self.splits[0][0]
        model = self.build(self.values(settings), train)
        self._train(model, train, keras.callbacks.Callback(), epochs=epochs)
        return model

    def _train(
        self,
        model: keras.Model,
        train: Cohort,
        first: keras.callbacks.Callback,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        **kwargs: Any,
    ) -> None:
        options = {"epochs": self.epochs} | kwargs
        train, weights = weighted(train, weights_of(train, self.target, None, None))
        schedule = [Decay(usual_epochs(train))] if self.name == "recommended" else []
        batches = AllEpochs(model, train, weights, options["epochs"], self.batch_size, self.seed)
        batches.fit([first, *schedule, *callbacks], **options)

    def identity(self) -> dict[str, Any]:
        """Everything that a trial's score depends on, with the data as a digest."""
        digest = hashlib.sha256()
        for part in (self.train, self.validation):
            if part is not None:
                digest.update(repr((part.shape, part.patient_ids.tolist())).encode())
                lengths = part.lengths if part.horizon_hours is None else ()
                for values in (part.label_rows, part.static if self.static else (), lengths):
                    digest.update(_canonical(values))
                for chunk in part.chunks():
                    digest.update(_canonical(chunk))
        names = ("name", "folds", "static", "epochs", "patience", "batch_size", "seed")
        space = {setting.name: setting.get_config() for setting in self.space.space}
        fields = {name: getattr(self, name) for name in names} | {"space": space}
        fields |= {"target": self.target, "horizons": self.horizons}
        return json.loads(json.dumps(fields)) | {"data": digest.hexdigest()}


class _BestEpoch(keras.callbacks.Callback):
    """Early stopping on the exact score. Keras's AUROC is approximate, and scores NaN too."""

    def __init__(self, hypermodel: HyperModel, validation: Cohort) -> None:
        super().__init__()
        self.hypermodel, self.validation = hypermodel, validation
        self.score, self.epochs = -math.inf, 0
        self.weights: list[np.ndarray] | None = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        tuned, y = self.hypermodel, np.asarray(self.validation.label_rows)
        outputs = run(self.model, self.validation, padded=False, checked=False)
        finite = np.isfinite(outputs).all()
        score = tuned.score(y, outputs) if finite else DIVERGED[tuned.metric]
        logs[tuned.objective.name] = score
        if finite and score > self.score:
            self.score, self.epochs, self.weights = score, epoch + 1, self.model.get_weights()
        if not finite or epoch + 1 - self.epochs >= tuned.patience:
            self.model.stop_training = True

    def on_train_end(self, logs: Any = None) -> None:
        if self.weights is not None:
            self.model.set_weights(self.weights)


def _check_columns(train: Cohort, validation: Cohort, static: bool) -> None:
    for name in ("features", "window_minutes", *(["static_features"] if static else [])):
        if getattr(train, name) != getattr(validation, name):
            raise ValueError(
                f"`train` and `validation` need the same {name}. "
                f"Received: {getattr(train, name)} and {getattr(validation, name)}"
            )


def _canonical(values: Any) -> bytes:
    """The bytes of float32 values, alike for every NaN."""
    return np.where(np.isnan(values), np.nan, values).astype("<f4", copy=False).tobytes()
