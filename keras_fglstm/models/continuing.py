"""Prepare a model that exists for more training, perhaps at another hospital."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from keras_fglstm.data.batching import in_order
from keras_fglstm.data.cohort import Cohort
from keras_fglstm.data.matching import Matcher
from keras_fglstm.data.profile import has_names, schema_of
from keras_fglstm.graph.asking import traits_of
from keras_fglstm.graph.walk import Graph, all_layers, has_graph
from keras_fglstm.models.prediction import MOST_STEPS, check_values, run
from keras_fglstm.models.targets import Target
from keras_fglstm.schema import Schema, layers_with_schema

FINE_TUNING = 0.25  # the share of its learning rate with which a trained model goes on


def continued(
    source: keras.Model, train: Cohort, goal: Target, absent: Any, accept_shift: Any
) -> tuple[keras.Model, Cohort]:
    """A compiled copy of a model, and the cohort with that model's columns."""
    schema = Schema.of(source)
    train = Matcher(schema, absent, accept_shift)(train)
    for stays in in_order(train.lengths, MOST_STEPS):
        check_values(train[stays])
    _check_outputs(source, schema, train, goal)
    model = keras.models.clone_model(source)
    model.set_weights(source.get_weights())
    old = getattr(source, "optimizer", None)
    goal.compile(model, optimizer_like(old, FINE_TUNING if was_trained(old) else 1))
    if schema:
        shifted, new = Matcher(schema).shifted(train) if accept_shift else {}, schema_of(train)
        new = new if has_names(train) else replace(schema, label_names=new.label_names)
        for layer in layers_with_schema(model):
            layer.schema = _updated(layer.schema, new, shifted)
    return model, train


def _check_outputs(model: keras.Model, schema: Schema | None, train: Cohort, goal: Target) -> None:
    sample = train[np.argsort(train.lengths, kind="stable")[len(train) // 2 :][:16]]
    y = run(model, sample)
    fits = isinstance(y, np.ndarray) and y.ndim == 2 + goal.per_step
    if fits and goal.per_step:
        _check_causal(model, sample, y)
        y = y[~np.isnan(y[..., 0])]
    if fits and goal.kind == "multiclass":
        fits = y.shape[1] >= goal.outputs and np.allclose(y.sum(axis=1), 1, atol=0.02)
    elif fits:
        fits = y.shape[1] == goal.outputs and (
            goal.kind == "regression" or 0 <= y.min() <= y.max() <= 1
        )
    horizons = [layer.horizons for layer in all_layers(model) if hasattr(layer, "horizons")]
    trained_for = getattr(getattr(model, "loss", None), "target", goal.kind)
    if not fits or trained_for != goal.kind or (horizons or [()]) != [goal.horizons]:
        last = {"binary": "sigmoid", "multiclass": "softmax", "regression": "linear"}
        raise ValueError(
            f"With target={goal.kind!r} and these labels, `model` must end in {goal.outputs} "
            f"{last.get(goal.kind, f'CumulativeRisk({list(goal.horizons)})')} output(s) for each "
            f"{'step' if goal.per_step else 'stay'}. Received: outputs such as {y!r:.80}"
            f"{f' at the horizons {horizons[0]}' if horizons else ''}. "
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


def _check_causal(model: keras.Model, sample: Cohort, y: np.ndarray) -> None:
    """Refuse a model whose outputs at each step change when later measurements are taken away."""
    x = sample.x.copy()
    half = np.arange(x.shape[1]) < sample.lengths[:, None] // 2
    x[~half] = np.nan
    cut = run(model, sample.with_columns(x, sample.features))
    nodes = Graph(model).nodes if has_graph(model) else []
    reasons = [f"{n.name}: {why}" for n in nodes if (why := traits_of(n).reads_ahead)]
    if reasons or not np.allclose(cut[half], y[half], rtol=1e-4, atol=1e-6):
        raise ValueError(
            "With labels at each step, no output may read a later step, or the model would learn "
            "what nobody knows at the bedside. Received: a model that does"
            f"{f' ({reasons[0]})' if reasons else ''}."
        )


def optimizer_like(old: Any, share: float = 1) -> keras.optimizers.Optimizer:
    """A new optimizer of the old one's kind, with a constant `share` of its first rate."""
    old = getattr(old, "inner_optimizer", old)  # mixed precision wraps it
    if old is None:
        return keras.optimizers.AdamW(2e-3)
    config = old.get_config() | {"use_ema": False}  # the falling rate does its job
    if isinstance(rate := config["learning_rate"], dict):
        rate = float(keras.optimizers.schedules.deserialize(rate)(0)) or float(old.learning_rate)
    return type(old).from_config(config | {"learning_rate": rate * share})


def was_trained(optimizer: Any) -> bool:
    return optimizer is not None and int(keras.ops.convert_to_numpy(optimizer.iterations)) > 0


def _updated(old: Schema, new: Schema, shifted: Collection[str]) -> Schema:
    """The schema after training on a new cohort, whose accepted shifts are no longer shifts."""

    def ranges(before: dict, now: dict) -> dict:
        return {name: now.get(name, r) if name in shifted else r for name, r in before.items()}

    horizons = old.horizon_hours, new.horizon_hours
    return replace(
        old,
        label_names=new.label_names or old.label_names,
        horizon_hours=None if None in horizons else max(filter(None, horizons)),
        ranges=ranges(old.ranges, new.ranges),
        static_ranges=ranges(old.static_ranges, new.static_ranges),
    )
