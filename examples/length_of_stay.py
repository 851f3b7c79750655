"""Predict the days in hospital from the first 48 hours of Challenge 2012: set A, then set B.

python examples/length_of_stay.py --data DIR
"""

import argparse
from pathlib import Path

import numpy as np

from keras_fglstm import evaluation, models
from keras_fglstm.data import load_physionet2012

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--data", type=Path, help="the challenge's folder; by default, download it")
parser.add_argument("--out", type=Path, default=Path("out/length_of_stay"))
parser.add_argument("--epochs", type=int)
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)

cohort = load_physionet2012(args.data, "ab", 60, summed=["Urine"], plausible=True)
days = cohort.related["Length_of_stay"]  # NaN where unknown
train, test = (cohort.relabel(days, ["days"])[cohort.metadata["set"] == name] for name in "ab")
model = models.train(train, target="regression", epochs=args.epochs)
predictions = {
    "models.train": models.predict(model, test),
    "the training mean": np.full(len(test), np.nanmean(train.y)),
}
found = evaluation.write_report(args.out / "report.html", test.y, predictions, target="regression")
for name, metrics in found["metrics"].items():
    print(f"{name}: mean absolute error {metrics['mae']} days, R squared {metrics['r_squared']}")
