"""Train an FG-LSTM to predict death in hospital, then score and save it.

python examples/quickstart.py                # simulated data; needs no network
python examples/quickstart.py --download     # Challenge 2012, fetched once from PhysioNet
python examples/quickstart.py --data DIR     # Challenge 2012 sets A and B in DIR
"""

import argparse
import json
from pathlib import Path

import keras
import matplotlib.pyplot as plt
from sklearn import metrics

from keras_fglstm import FGLSTM, FeatureGrouping, StaticFeatures, models
from keras_fglstm.data import load_physionet2012, simulate

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--data", type=Path, help="a folder with Challenge 2012's sets A and B")
parser.add_argument("--download", action="store_true", help="fetch those sets into a cache")
parser.add_argument("--out", type=Path, default=Path("out/quickstart"))
parser.add_argument("--epochs", type=int, default=40, help="the most epochs to train")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
keras.utils.set_random_seed(args.seed)

if args.data or args.download:
    source, cohort = "Challenge 2012", load_physionet2012(args.data, window_minutes=60)
else:
    source, cohort = "Simulated data", simulate(stays=4000, seed=args.seed)
train, validation, test = cohort.split(seed=args.seed, stratify=True)
print(f"{source}: {cohort}")

# The statistics come from the training stays alone. They and the names are saved in the model.
grouping, standardize = FeatureGrouping(), StaticFeatures()
grouping.adapt(train)
standardize.adapt(train)

features = len(cohort.features)
series, static = keras.Input((None, features)), keras.Input(train.static.shape[1:])
x = FGLSTM(8, groups=features, output_dropout=0.4)(grouping(series))
x = keras.layers.Concatenate()([x, standardize(static)])
x = keras.layers.Dropout(0.3)(keras.layers.Dense(64, activation="relu")(x))
model = keras.Model([series, static], keras.layers.Dense(1, activation="sigmoid")(x))
model.compile(
    keras.optimizers.AdamW(3e-3, use_ema=True),
    "binary_crossentropy",
    metrics=[keras.metrics.AUC(name="auroc")],
)
history = model.fit(
    [train.x, train.static],
    train.y,
    validation_data=([validation.x, validation.static], validation.y),
    batch_size=64,
    epochs=args.epochs,
    callbacks=[
        keras.callbacks.SwapEMAWeights(swap_on_epoch=True),
        keras.callbacks.EarlyStopping(patience=4, restore_best_weights=True),
    ],
).history
model.save(args.out / "model.keras")

risk = models.predict(model, test)[:, 0]
auroc, auprc = metrics.roc_auc_score(test.y, risk), metrics.average_precision_score(test.y, risk)
results = {"data": source, "test_stays": len(test), "auroc": auroc, "auprc": auprc}
(args.out / "results.json").write_text(json.dumps(results, indent=2))

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
epochs = range(1, len(history["loss"]) + 1)
left.plot(epochs, history["loss"], label="Training")
left.plot(epochs, history["val_loss"], label="Validation")
left.set(xlabel="Epoch", ylabel="Loss")
left.legend()
metrics.RocCurveDisplay.from_predictions(test.y, risk, name="FG-LSTM", ax=middle)
middle.set(xlabel="1 - specificity", ylabel="Sensitivity")
metrics.PrecisionRecallDisplay.from_predictions(test.y, risk, name="FG-LSTM", ax=right)
right.set(xlabel="Sensitivity", ylabel="Precision")
figure.suptitle(f"{source}: training, and {len(test)} test stays")
figure.savefig(args.out / "quickstart.png", dpi=120)

print(f"{source}: test AUROC {auroc:.3f}, average precision {auprc:.3f}")
print(f"Wrote model.keras, results.json and quickstart.png to {args.out}")
