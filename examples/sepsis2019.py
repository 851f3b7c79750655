"""Warn of sepsis at every hour, on Challenge 2019, beside boosted trees and the hour alone.

python examples/sepsis2019.py --data DIR               # five folds of the .psv files in DIR
python examples/sepsis2019.py --data DIR --test OTHER  # train on DIR, and predict OTHER

Every model learns the hours in which an alarm gains the challenge's utility. It rings where the
expected gain is above 0, which is worked out from the training stays alone.
"""

import argparse
import csv
import json
import time
from pathlib import Path

import numpy as np
from boosting import exists, tuned_trees

from keras_fglstm import evaluation, models
from keras_fglstm.data import Cohort, Table, load_events

LABEL, HOUR = "SepsisLabel", "ICULOS"
STATIC = ["Age", "Gender", "Unit1", "Unit2", "HospAdmTime"]
NAMES = ["best", "boosting", "hour"]


def files_in(folder: Path) -> list[Path]:
    if not (files := sorted(folder.rglob("*.psv"))):
        raise SystemExit(f"The challenge's files end in .psv. Received: none in {folder}.")
    return files


def rows_of(file: Path) -> csv.DictReader:
    return csv.DictReader(file.read_text().splitlines(), delimiter="|")


def load(folder: Path, like: Cohort | None = None) -> Cohort:
    files = files_in(folder)
    # Test files can be scored only if they have labels, and some sepsis.
    labelled = like is None or any(row.get(LABEL) == "1" for f in files for row in rows_of(f))
    table = Table(files, filename="stay", time_unit="hours")
    options = {"label": LABEL, "per_step": True} if labelled else {}
    options |= {"window_minutes": 60, "horizon_hours": None, "static": STATIC, "like": like}
    return load_events(table, "stay", HOUR, **options)


def onsets(cohort: Cohort) -> np.ndarray:
    """The hour of each stay's sepsis, or NaN. The label turns 1 six hours before it."""
    septic = cohort.y[..., 0] == 1
    return np.where(septic.any(axis=1), septic.argmax(axis=1) + 6, np.nan)


def gains(cohort: Cohort) -> np.ndarray:
    """What an alarm scores at each hour, less what silence scores. NaN where there is no row."""
    since = np.arange(cohort.shape[1]) - onsets(cohort)[:, None]
    early, late = np.maximum((since + 12) / 6, -0.05), (3 - since) / 9 + 2 * (since + 6) / 9
    gain = np.select([np.isnan(since), since <= -6, since <= 3], [-0.05, early, late])
    return np.where(np.isnan(cohort.y), np.nan, gain[..., None])


def hour_alone(cohort: Cohort, rows: np.ndarray) -> np.ndarray:
    return np.nonzero(exists(cohort))[1][rows, None]


def break_even(gain: np.ndarray) -> tuple[float, float]:
    """The risk from which an alarm is expected to gain, and the gain for each unit of risk."""
    win, loss = gain[gain > 0].mean(), gain[gain <= 0].mean()
    return -loss / (win - loss), win - loss


def predict(name: str, train: Cohort, test: Cohort, seed: int, epochs: int | None = None) -> tuple:
    """The risk that an alarm gains, at each hour of `test`, the risk that breaks even, and a model.

    The network learns whether an alarm gains, and an hour that gains more counts for more. The
    baselines are trees that regress the gain.
    """
    gain = gains(train)
    threshold, slope = break_even(gain)
    if name == "best":
        train = train.relabel(np.where(np.isnan(gain), np.nan, gain > 0), ["sepsis is near"])
        weights = np.where(gain > 0, gain / gain[gain > 0].mean(), 1)
        model = models.train(train, sample_weight=weights, seed=seed, epochs=epochs, verbose=False)
        # The challenge states one unit for each variable, so any shift is the hospital's own.
        return models.predict(model, test, accept_shift=True), threshold, model
    trees = tuned_trees(train, gain[exists(train), 0], seed, hour_alone if name == "hour" else None)
    risk = np.full((*test.shape[:2], 1), np.nan)
    risk[exists(test), 0] = (threshold + trees(test) / slope).clip(0, 1)
    return risk, threshold, None


def write_predictions(path: Path, folder: Path, test: Cohort, risk: np.ndarray, alarm: np.ndarray):
    """One line for each row of the files, which need not start at the first hour."""
    position = {str(stay): i for i, stay in enumerate(test.stay_ids)}
    with path.open("w", newline="") as output:
        writer = csv.writer(output)
        writer.writerow(["stay", "hour", "risk", "alarm"])
        for file in files_in(folder):
            for row in rows_of(file):
                at = position[file.stem], int(float(row[HOUR])), 0
                writer.writerow([file.stem, at[1], f"{risk[at]:.6g}", int(alarm[at])])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, help="the files to train on")
    parser.add_argument("--test", type=Path, help="the files to predict; they need no labels")
    parser.add_argument("--out", type=Path, default=Path("out/sepsis2019"))
    parser.add_argument("--model", nargs="+", choices=NAMES, help="by default all; best for --test")
    parser.add_argument("--epochs", type=int, help="by default, those of models.train")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    data = load(args.data)
    test = load(args.test, like=data) if args.test else data
    fold = np.zeros(len(test), int) if args.test else np.arange(len(test)) % 5
    names = args.model or (NAMES[:1] if args.test else NAMES)
    risks = {name: np.full((*test.shape[:2], 1), np.nan) for name in names}
    thresholds = {name: np.zeros(len(test)) for name in names}
    for name in names:
        for k in np.unique(fold):
            start, train = time.perf_counter(), data if args.test else data[fold != k]
            risk, threshold, model = predict(name, train, test[fold == k], args.seed, args.epochs)
            risks[name][fold == k, : risk.shape[1]], thresholds[name][fold == k] = risk, threshold
            if model:
                model.save(args.out / "model.keras")
            print(f"{name}, fold {k}: {time.perf_counter() - start:.0f} s", flush=True)
    risk, threshold = risks[names[0]], thresholds[names[0]][:, None, None]
    write_predictions(
        args.out / "predictions.csv", args.test or args.data, test, risk, risk >= threshold
    )
    print(f"Wrote predictions.csv to {args.out}")
    if not test.per_step:
        return

    gain = gains(test)
    for risk in risks.values():  # no alarm rings before a record's first row
        risk[np.isnan(np.fmax.accumulate(gain, axis=1))] = np.nan
    found = evaluation.write_report(
        args.out / "report.html",
        np.where(np.isnan(gain), np.nan, gain > 0),
        risks,
        alarms={"onset": onsets(test), "threshold": thresholds, "gain": gain}
        | {"window_minutes": 60, "silence_hours": 6},
        title="Challenge 2019: sepsis within 12 hours, or begun in the last three",
    )
    utility = found["alarms"][names[0]]["utility"].value
    (args.out / "results.json").write_text(json.dumps({"utility": utility} | found, indent=2))
    print("| Model | Utility | AUROC of SepsisLabel | Events caught | False alarms a day |")
    print("|---|---|---|---|---|")
    for name, alarms in found["alarms"].items():
        auroc = evaluation.evaluate(test.y, risks[name])["auroc"]
        print(
            f"| {name} | {alarms['utility']} | {auroc} | {alarms['events_caught']} "
            f"| {alarms['false_alarms_per_day']} |"
        )


if __name__ == "__main__":
    main()
