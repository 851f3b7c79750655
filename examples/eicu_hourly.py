"""Check the recommended model's defaults on a second, much smaller cohort, beside boosting.

python examples/eicu_hourly.py --data DIR    # YAIB's mortality24 tables of the eICU demo
"""

import argparse
import json
from pathlib import Path

import numpy as np
from physionet2012 import predict

from keras_fglstm import evaluation
from keras_fglstm.data import load_events

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--out", type=Path, default=Path("out/eicu_hourly"))
parser.add_argument("--epochs", type=int, default=15)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)

tables = {"labels": args.data / "outc.parquet", "static": args.data / "sta.parquet"}
cohort = load_events(
    args.data / "dyn.parquet", "stay_id", "time", window_minutes=60, horizon_hours=24, **tables
)
folds = list(cohort.folds(5, args.seed, stratify=True))
y = np.concatenate([test.y for _, test in folds])
risks = {
    name: np.concatenate([predict(name, train, test, args) for train, test in folds])
    for name in ("best", "boosting")
}
found = evaluation.write_report(args.out / "report.html", y, risks, title="eICU demo, five folds")
(args.out / "results.json").write_text(json.dumps(found, indent=2))
for name, metrics in found["metrics"].items():
    print(f"{name}: AUROC {metrics['auroc']}, average precision {metrics['average_precision']}")
print(f"The demo has only {y.sum():.0f} deaths, so these intervals are wide.")
