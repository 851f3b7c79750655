"""Prepare a model that exists for more training, perhaps at another hospital."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.matching import Matcher
from keras_fglstm.data.profile import has_names, schema_of
from keras_fglstm.models.prediction import check_values, opened, run
from keras_fglstm.models.targets import Target
from keras_fglstm.schema import Schema, layers_with_schema

FINE_TUNING = 0.25  # the share of its learning rate with which a trained model goes on


def continued(
    given: Any, train: Cohort, goal: Target, absent: Any, accept_shift: Any
) -> tuple[keras.Model, Cohort]:
    """A compiled copy of a model, and the cohort with that model's columns."""
    source = opened(given, compile=True)
    schema = Schema.of(source)
    train = Matcher(schema, absent, accept_shift)(train)
    for start in range(0, len(train), 1024):
        check_values(train[start : start + 1024])
    _check_outputs(source, schema, train, goal)
    model = keras.models.clone_model(source)
    model.set_weights(source.get_weights())
    goal.compile(model, _optimizer_like(getattr(source, "optimizer", None)))
    if schema:
        shifted, new = Matcher(schema).shifted(train) if accept_shift else {}, schema_of(train)
        new = new if has_names(train) else replace(schema, label_names=new.label_names)
        for layer in layers_with_schema(model):
            layer.schema = _updated(layer.schema, new, shifted)
    return model, train


def _check_outputs(model: keras.Model, schema: Schema | None, train: Cohort, goal: Target) -> None:
    y = run(model, train[:16])
    fits = isinstance(y, np.ndarray) and y.ndim == 2
    if fits and goal.kind == "multiclass":
        fits = y.shape[1] >= goal.outputs and np.allclose(y.sum(axis=1), 1, atol=0.02)
    elif fits:
        fits = y.shape[1] == goal.outputs and (
            goal.kind != "binary" or 0 <= y.min() <= y.max() <= 1
        )
    trained_for = getattr(getattr(model, "loss", None), "target", goal.kind)
    if not fits or trained_for != goal.kind:
        last = {"binary": "sigmoid", "multiclass": "softmax", "regression": "linear"}[goal.kind]
        raise ValueError(
            f"With target={goal.kind!r} and these labels, `model` must end in {goal.outputs} "
            f"{last} output(s) for each stay. Received: outputs such as {y!r:.80}. "
            "Pass the target that the model was made for."
        )
    if schema and schema.classes and train.classes and schema.classes != train.classes:
        raise ValueError(
            f"The model's classes are {schema.classes}. Received: classes={train.classes}. "
            "Load the data with like=model."
        )
    names = schema.label_names if schema else []
    if names != train.label_names and sorted(names) == sorted(train.label_names):
        raise ValueError(
            f"The model's labels are {names}, in that order. Received: {train.label_names}."
        )


def _optimizer_like(old: Any) -> keras.optimizers.Optimizer:
    """A new optimizer of the old one's kind, with a constant rate."""
    old = getattr(old, "inner_optimizer", old)  # mixed precision wraps it
    if old is None:
        return keras.optimizers.AdamW(2e-3)
    config = old.get_config() | {"use_ema": False}  # the falling rate does its job
    if isinstance(rate := config["learning_rate"], dict):
        rate = float(keras.optimizers.schedules.deserialize(rate)(0)) or float(old.learning_rate)
    trained = int(keras.ops.convert_to_numpy(old.iterations)) > 0
    return type(old).from_config(config | {"learning_rate": rate * (FINE_TUNING if trained else 1)})


def _updated(old: Schema, new: Schema, shifted: Collection[str]) -> Schema:
    """The schema after training on a new cohort, whose accepted shifts are no longer shifts."""

    def ranges(before: dict, now: dict) -> dict:
        return {name: now.get(name, r) if name in shifted else r for name, r in before.items()}

    return replace(
        old,
        label_names=new.label_names or old.label_names,
        horizon_hours=max(old.horizon_hours, new.horizon_hours),
        ranges=ranges(old.ranges, new.ranges),
        static_ranges=ranges(old.static_ranges, new.static_ranges),
    )
