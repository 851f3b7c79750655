"""The models as Keras Tuner hypermodels, and how a trial trains and scores one."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import keras_tuner
import numpy as np
from sklearn.metrics import roc_auc_score

from keras_fglstm import _checks, models
from keras_fglstm.batches import Batches
from keras_fglstm.data import Cohort
from keras_fglstm.data.splitting import check_apart
from keras_fglstm.models.callbacks import EPOCHS, Decay
from keras_fglstm.models.ensemble import for_schedule
from keras_fglstm.models.targets import Target
from keras_fglstm.tuning import spaces

DIVERGED = 0.0  # the score of a trial with no finite predictions; a failure would end the search


class HyperModel(keras_tuner.HyperModel):
    """One of `keras_fglstm.models` with its data, for any tuner whose objective is `OBJECTIVE`.

    A trial's score is the validation AUROC of its best epoch, averaged over folds and labels.
    Preprocessing is adapted to the training part of each split alone.

    Args:
        name: "recommended", or one of `models.PAPER_MODELS` or `models.ABLATIONS`.
        train: Stays with labels of 0 and 1, `(stays,)` or `(stays, labels)`.
        validation: Other patients' stays. Without it or `folds`, a stratified fifth of the
            patients in `train` is held out.
        folds: Score by this many stratified folds of the patients in `train`.
        static: Give the model the static variables, so that it takes `[x, static]`.
        space: "narrow", or "paper" for the ranges of the paper's Table S3.
        settings: Changes to the space. Each is one value, a list of choices, `(low, high)` or
            `(low, high, "log")`. Settings outside the space keep the model's defaults.
        epochs: The most epochs of a trial.
        patience: The epochs without a better AUROC after which a trial stops.
        batch_size: The stays in a batch.
        seed: Fixes the split, the initial weights and the order of the batches.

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
        static: bool = False,
        space: str = "narrow",
        settings: Mapping[str, Any] | None = None,
        epochs: int = 30,
        patience: int = 4,
        batch_size: int = 64,
        seed: int = 0,
    ) -> None:
        super().__init__(name)
        self.space = spaces.hyperparameters(name, space, settings or {})
        self.epochs = _checks.positive_integer("epochs", epochs)
        self.patience = _checks.positive_integer("patience", patience)
        self.batch_size = _checks.positive_integer("batch_size", batch_size)
        self.folds = None if folds is None else _checks.positive_integer("folds", folds)
        self.train, self.validation = train, validation
        self.static, self.seed = bool(static), int(seed)
        self.splits = self._split()

    def _split(self) -> list[tuple[Cohort, ...]]:
        train, validation = self.train, self.validation
        stratify = _labels("train", train, self.static).shape[1] == 1
        if self.name == "recommended" and not stratify:
            raise ValueError(
                "The recommended model takes one label for each stay. "
                f"Received: y.shape={_labels('train', train).shape}"
            )
        if validation is not None and self.folds:
            raise ValueError(
                f"Pass `validation` or `folds`, not both. Received: folds={self.folds}"
            )
        splits: list[tuple[Cohort, ...]]
        if validation is not None:
            _labels("validation", validation, self.static)
            _check_pair(train, validation, self.static)
            splits = [(train, validation)]
        else:
            train = train.relabel(np.ravel(train.y)) if stratify else train  # type: ignore[arg-type]
            if self.folds:
                splits = list(train.folds(self.folds, self.seed, stratify))
            else:
                splits = [train.split(self.seed, (0.8, 0.2), stratify)]
        for split in splits:
            for role, part in zip(("training", "validation"), split, strict=True):
                if not np.ptp(y := _labels(role, part), axis=0).any():
                    raise ValueError(
                        f"Both classes are needed, but the {role} stays hold only one. Received: "
                        f"stays={len(y)}, events={y.sum():g}. Use more stays or fewer folds."
                    )
        return splits

    def build(self, hp: keras_tuner.HyperParameters, train: Cohort | None = None) -> keras.Model:
        """The model with the values in `hp`, adapted to `train` or the first training part."""
        hp.merge(self.space, overwrite=False)
        settings = {setting.name: hp[setting.name] for setting in self.space.space}
        train = self.splits[0][0] if train is None else train
        static, outputs = train.static if self.static else None, _labels("train", train).shape[1]
        keras.utils.set_random_seed(self.seed)
        if self.name == "recommended":
            return for_schedule(train, static, Target(), **settings)
        return models.paper_model(self.name, Batches(train, 1024), static, outputs, **settings)

    def fit(
        self, hp: keras_tuner.HyperParameters, model: keras.Model, **kwargs: Any
    ) -> dict[str, float]:
        """Train on each split. Returns "val_auroc", and "epochs", the mean best epoch.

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
            best = _BestEpoch(validation, self.batch_size, self.static, self.patience)
            try:
                self._train(model, train, best, **kwargs)
            except RuntimeError as error:  # PyTorch's loss refuses the NaN of a diverged model
                if "between 0 and 1" not in str(error):
                    raise
                best.on_train_end()
            if best.weights is None:
                return {"val_auroc": DIVERGED, "epochs": 0.0}
            scores.append((best.auroc, best.epochs))
        auroc, epochs = np.mean(scores, axis=0)
        return {"val_auroc": float(auroc), "epochs": float(epochs)}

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
        batches = _FullBatches(train, self.batch_size, True, self.static, self.seed)
        options = {"epochs": self.epochs, "verbose": 0, "shuffle": False} | kwargs
        schedule = [Decay(EPOCHS)] if self.name == "recommended" else []
        model.fit(batches, callbacks=[first, *schedule, *callbacks], **options)

    def identity(self) -> dict[str, Any]:
        """Everything that a trial's score depends on, with the data as a digest."""
        digest = hashlib.sha256()
        for part in (self.train, self.validation):
            if part is not None:
                digest.update(repr((part.shape, part.patient_ids.tolist())).encode())
                for values in (part.y, part.static if self.static else ()):
                    digest.update(_canonical(values))
                for chunk in part.chunks():
                    digest.update(_canonical(chunk))
        names = ("name", "folds", "static", "epochs", "patience", "batch_size", "seed")
        space = {setting.name: setting.get_config() for setting in self.space.space}
        fields = {name: getattr(self, name) for name in names} | {"space": space}
        return json.loads(json.dumps(fields)) | {"data": digest.hexdigest()}


class _FullBatches(Batches):
    """Leaves out each epoch's last few stays, since a smaller batch would be compiled anew."""

    def __len__(self) -> int:
        return max(1, len(self.cohort) // self.batch_size)


class _BestEpoch(keras.callbacks.Callback):
    """Early stopping on the exact AUROC. Keras's metric is approximate, and scores NaN too."""

    def __init__(self, validation: Cohort, batch_size: int, static: bool, patience: int) -> None:
        super().__init__()
        self.y, self.patience, stays = _labels("validation", validation), patience, len(validation)
        filled = validation[np.arange(stays + -stays % batch_size) % stays]
        self.batches = Batches(filled, batch_size, static=static)
        self.auroc, self.epochs = -1.0, 0
        self.weights: list[np.ndarray] | None = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        risk = self.model.predict(self.batches, verbose=0)[: len(self.y)]
        finite, scored = np.isfinite(risk).all(), np.ptp(self.y, axis=0) > 0
        auroc = roc_auc_score(self.y[:, scored], risk[:, scored]) if finite else DIVERGED
        logs["val_auroc"] = auroc
        if finite and auroc > self.auroc:
            self.auroc, self.epochs, self.weights = auroc, epoch + 1, self.model.get_weights()
        if not finite or epoch + 1 - self.epochs >= self.patience:
            self.model.stop_training = True

    def on_train_end(self, logs: Any = None) -> None:
        if self.weights is not None:
            self.model.set_weights(self.weights)


def _labels(role: str, cohort: Cohort, static: bool = False) -> np.ndarray:
    """A cohort's checked labels, `(stays, labels)`."""
    if not isinstance(cohort, Cohort):
        raise TypeError(
            f"`{role}` must be a Cohort. Received: {type(cohort).__name__}. "
            "For arrays, pass Cohort(x, y=y, patient_ids=...)."
        )
    if cohort.y is None or not len(cohort):
        raise ValueError(f"`{role}` needs stays with labels. Received: {cohort!r}, y={cohort.y}")
    if not (binary := np.isin(cohort.y, (0, 1))).all():
        raise ValueError(
            f"The labels of `{role}` must be 0 and 1. Received: y={cohort.y[~binary][0]:g}. "
            "Recode them, and leave out stays whose outcome is unknown."
        )
    if static and cohort.static is None:
        raise ValueError(f"static=True needs static variables. Received: {role}.static=None")
    return cohort.y.reshape(len(cohort), -1)


def _check_pair(train: Cohort, validation: Cohort, static: bool) -> None:
    for name in ("features", "window_minutes", *(["static_features"] if static else [])):
        if getattr(train, name) != getattr(validation, name):
            raise ValueError(
                f"`train` and `validation` need the same {name}. "
                f"Received: {getattr(train, name)} and {getattr(validation, name)}"
            )
    check_apart(train.patient_ids, validation.patient_ids)


def _canonical(values: Any) -> bytes:
    """The bytes of float32 values, alike for every NaN."""
    return np.where(np.isnan(values), np.nan, values).astype("<f4", copy=False).tobytes()
