"""Explain mortality predictions on Challenge 2012, and measure what exact explanations cost.

    python examples/explain.py --data challenge-2012 --out out/explain

It trains five small models on hourly windows of sets A and B, with one split by patient.
"""

import argparse
import json
from pathlib import Path

import keras
import numpy as np

from keras_fglstm import FGLSTM, FeatureGrouping, StaticFeatures, explain
from keras_fglstm.data import load_physionet2012
from keras_fglstm.evaluation import compare, evaluate
from keras_fglstm.models import paper_model


def with_hidden_layer(train):
    """The additive model, but with a hidden layer in its head, where features can interact."""
    grouping, standardize = FeatureGrouping(deltas=True), StaticFeatures()
    grouping.adapt(train.x)
    standardize.adapt(train.static)
    series, static = keras.Input((None, grouping.width)), keras.Input(train.static.shape[1:])
    x = keras.layers.Dropout(0.3)(FGLSTM(8, grouping.features)(grouping(series)))
    x = keras.layers.Concatenate()([x, standardize(static)])
    x = keras.layers.Dropout(0.3)(keras.layers.Dense(64, "relu")(x))
    return keras.Model([series, static], keras.layers.Dense(1, "sigmoid")(x))


def fit(model, train, validation, epochs):
    """One recipe for every model, so that only the architectures differ."""
    optimizer = keras.optimizers.AdamW(5e-3, global_clipnorm=1.0)
    model.compile(optimizer, "binary_crossentropy")
    stop = keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True)
    model.fit(
        [train.x, train.static],
        train.y,
        validation_data=([validation.x, validation.static], validation.y),
        batch_size=64,
        epochs=epochs,
        callbacks=[stop],
        verbose=2,
    )
    return model


def roughness(x, attributions):
    """For each stay, how far attribution jumps from one measurement of a feature to its next.

    It is the sum of |a' - a| over such pairs, divided by the sum of |a'| + |a|: 0 if attribution
    never changes, and 1 if it changes sign every time. The second column keeps only the pairs whose
    value did not change, where the paper saw the jumps.
    """
    sums = np.zeros((len(x), 2, 2))
    for stay, feature in np.ndindex(len(x), x.shape[2]):
        at = ~np.isnan(x[stay, :, feature])
        a, same = attributions[stay, at, feature], np.diff(x[stay, at, feature]) == 0
        pairs = np.stack([abs(np.diff(a)), abs(a[1:]) + abs(a[:-1])])
        sums[stay] += np.stack([pairs.sum(axis=1), pairs[:, same].sum(axis=1)], axis=1)
    with np.errstate(invalid="ignore"):
        return sums[:, 0] / sums[:, 1]


def mean_with_interval(values):
    values = values[~np.isnan(values)]
    margin = 1.96 * values.std(ddof=1) / np.sqrt(len(values))
    return [values.mean(), values.mean() - margin, values.mean() + margin]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the Challenge's folder; default: download it")
    parser.add_argument("--out", type=Path, default=Path("out/explain"))
    parser.add_argument("--epochs", type=int, default=15, help="at most")
    parser.add_argument("--stays", type=int, help="use only so many, for a quick look")
    parser.add_argument("--explained", type=int, default=200, help="test stays to explain")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(arguments)
    args.out.mkdir(parents=True, exist_ok=True)
    keras.utils.set_random_seed(args.seed)

    cohort = load_physionet2012(args.data, window_minutes=60, plausible=True)[: args.stays]
    train, validation, test = cohort.split(args.seed, (0.65, 0.1, 0.25), stratify=True)
    small = {"static": train.static, "projection": 64}
    models = {
        "Interpolation LSTM": paper_model("interpolation", train.x, units=64, **small),
        "FG-LSTM": paper_model("fglstm", train.x, units=8, **small),
        "GRU-D": paper_model("grud", train.x, units=32, **small),
        "Additive": explain.additive_model(train.x, train.static),
        "Additive with a hidden layer": with_hidden_layer(train),
    }
    risks = {}
    for name, model in models.items():
        fit(model, train, validation, args.epochs).save(args.out / f"{name}.keras")
        risks[name] = model.predict([test.x, test.static], batch_size=250, verbose=0)

    shown, metrics = test[: args.explained], ("auroc", "average_precision")
    inputs, pair = [shown.x, shown.static], list(models)[:2]
    found = {name: explain.attribute(models[name], inputs) for name in pair}
    finer = {name: explain.attribute(models[name], inputs, midpoint=True) for name in pair}
    values = {name: each.values[0] for name, each in found.items()}
    rough = {name: roughness(shown.x, a) for name, a in values.items()}
    rough["FG-LSTM minus interpolation LSTM"] = rough[pair[1]] - rough[pair[0]]
    terms = explain.contributions(models["Additive"], inputs)
    scores = {name: evaluate(test.y, risk, test.patient_ids) for name, risk in risks.items()}
    cost = compare(test.y, risks["Additive"], risks["Additive with a hidden layer"])
    exact = 1 / (1 + np.exp(-terms.logit[:, -1])) - risks["Additive"][: len(shown), 0]
    results = {
        "stays": {"train": len(train), "test": len(test), "explained": len(shown)},
        "scores": {name: {m: s[m]._asdict() for m in metrics} for name, s in scores.items()},
        "additive_minus_hidden_layer": {m: cost[m]._asdict() for m in metrics},
        "contributions_largest_error": abs(exact).max(),
        "roughness": {
            name: {"all": mean_with_interval(r[:, 0]), "same_value": mean_with_interval(r[:, 1])}
            for name, r in rough.items()
        },
        "sum_error": {
            rule: {
                name: {"median": np.median(abs(a.error)), "largest": abs(a.error).max()}
                for name, a in each.items()
            }
            for rule, each in {"paper": found, "midpoint": finer}.items()
        },
    }
    (args.out / "results.json").write_text(json.dumps(results, indent=2, default=float))

    stay, hours = found["FG-LSTM"].prediction.argmax(), np.arange(cohort.shape[1]) + 0.5
    one = {name: a[stay] for name, a in values.items()}
    figures = {
        "attributions": explain.plot_attributions(shown.x[stay], one, cohort.features, hours),
        "importance": explain.plot_importance(values, cohort.features),
        "decay": explain.plot_decay(models["GRU-D"], cohort.features, hours_per_step=1),
    }
    for name, figure in figures.items():
        figure.savefig(args.out / f"{name}.png", dpi=90)
    print(f"Wrote {args.out / 'results.json'} and {len(figures)} figures.")


if __name__ == "__main__":
    main()
