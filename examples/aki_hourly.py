"""Predict acute kidney injury at every hour, on five folds of YAIB's tables.

python examples/aki_hourly.py --data DIR    # dyn.parquet, sta.parquet and outc.parquet
"""

import argparse
from pathlib import Path

import numpy as np

from keras_fglstm import evaluation, models
from keras_fglstm.data import load_events

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--out", type=Path, default=Path("out/aki_hourly"))
parser.add_argument("--folds", type=int, default=5)
parser.add_argument("--epochs", type=int)
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)

cohort = load_events(
    args.data / "dyn.parquet",
    "stay_id",
    "time",
    window_minutes=60,
    horizon_hours=None,
    labels=args.data / "outc.parquet",
    static=args.data / "sta.parquet",
    per_step=True,
)
risk = np.full(cohort.y.shape, np.nan)
for train, test in cohort.folds(args.folds, stratify=True):
    model = models.train(train, epochs=args.epochs)
    risk[np.isin(cohort.stay_ids, test.stay_ids), : test.shape[1]] = models.predict(model, test)
found = evaluation.write_report(
    args.out / "report.html", cohort.y, {"AKI": risk}, cohort.patient_ids, window_minutes=60
)
for name, estimate in found["metrics"]["AKI"].items():
    print(f"{name}: {estimate}")
