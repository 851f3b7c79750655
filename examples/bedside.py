"""Follow Challenge 2012 stays hour by hour, as on a ward, then export the model.

    python examples/bedside.py --data challenge-2012 --out out/bedside

Patients arrive at different hours and leave after 48. Halfway, the service restarts from a file.
"""

import argparse
import json
from pathlib import Path

import keras
import numpy as np

from keras_fglstm import FGLSTM, FeatureGrouping, Stream
from keras_fglstm.data import load_physionet2012
from keras_fglstm.evaluation import score
from keras_fglstm.explain import plot_risk
from keras_fglstm.export import export


def trained(train, validation, epochs):
    """A risk at every hour. One trained only on whole stays has never been asked an early one."""
    grouping = FeatureGrouping()
    grouping.adapt(train)
    model = keras.Sequential(
        [
            keras.Input((None, grouping.width), name="series"),
            grouping,
            FGLSTM(4, groups=grouping.features, return_sequences=True, output_dropout=0.3),
            keras.layers.Dense(1, activation="sigmoid"),
        ]
    )
    model.compile(keras.optimizers.AdamW(1e-2), "binary_crossentropy")

    def hourly(cohort):
        return cohort.x, np.repeat(cohort.y[:, None, None], cohort.shape[1], axis=1)

    stop = keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
    options = {"batch_size": 64, "epochs": epochs, "callbacks": [stop], "verbose": 2}
    model.fit(*hourly(train), validation_data=hourly(validation), **options)
    return model


def on_the_ward(model, cohort, arrival, state_file):
    """Each stay's risk after each of its hours, `(stays, steps)`."""
    stream, steps = Stream(model), cohort.shape[1]
    risk = np.full(cohort.shape[:2], np.nan)
    for hour in range(arrival.max() + steps):
        here = np.flatnonzero((arrival <= hour) & (hour < arrival + steps))
        step, ids = hour - arrival[here], cohort.stay_ids[here]
        risk[here, step] = stream.update(cohort.x[here, step], ids)[:, 0]
        stream.discharge(ids[step == steps - 1])
        if hour == steps:
            stream.save(state_file)
            stream = Stream.load(state_file, model)
    return risk


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the Challenge's folder; default: download it")
    parser.add_argument("--out", type=Path, default=Path("out/bedside"))
    parser.add_argument("--epochs", type=int, default=6, help="at most")
    parser.add_argument("--stays", type=int, help="use only so many, for a quick look")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(arguments)
    args.out.mkdir(parents=True, exist_ok=True)
    keras.utils.set_random_seed(args.seed)

    cohort = load_physionet2012(args.data, window_minutes=60, plausible=True)[: args.stays]
    train, validation, test = cohort.split(args.seed, stratify=True)
    model = trained(train, validation, args.epochs)
    model.save(args.out / "model.keras")

    arrival = np.random.default_rng(args.seed).integers(0, 48, len(test))
    risk = on_the_ward(model, test, arrival, args.out / "ward.npz")
    at_once = model.predict(test.x, verbose=0)[..., 0]
    files = ("saved_model", "model.onnx", "model.tflite")
    results = {
        "test_stays": len(test),
        "stream_largest_difference": abs(risk - at_once).max(),
        "auroc_by_hour": {h: score(test.y, risk[:, h - 1])["auroc"] for h in (6, 12, 24, 48)},
        "export_largest_difference": {f: export(model, args.out / f, test.x) for f in files},
    }
    (args.out / "results.json").write_text(json.dumps(results, indent=2, default=float))

    curves = {
        f"Stay {test.stay_ids[i]}, {outcome}": risk[i]
        for label, outcome in ((1, "died"), (0, "survived"))
        for i in np.flatnonzero(test.y == label)[:3]
    }
    plot_risk(curves, hours=np.arange(1, 49)).savefig(args.out / "risk.png", dpi=90)
    print(f"Wrote {args.out / 'results.json'}, risk.png and the exported models.")


if __name__ == "__main__":
    main()
