"""Run the FG-LSTM paper's MIMIC-III experiments, and print its tables beside ours.

python examples/mimic3.py --data DIR --out OUT

Each finished run is kept in OUT, so the same command resumes after an interruption.
"""

import argparse
import hashlib
import json
import time
from pathlib import Path

import keras
import mimic3_tables as tables
import numpy as np

from keras_fglstm import models
from keras_fglstm.batches import Batches
from keras_fglstm.data import Cohort, load_mimic3

TASKS = ("mortality", "aki", "icd9")
NAMES = (*models.PAPER_MODELS, *models.ABLATIONS)
SMALL = 5000  # admissions; with fewer, the test set holds under 50 deaths
QUICK = 500  # admissions of each part that a quick run takes


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="PhysioNet's MIMIC-III files")
    parser.add_argument("--out", type=Path, default=Path("out/mimic3"))
    parser.add_argument("--task", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--model", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--table", nargs="+", choices=tables.TABLES, default=tables.TABLES)
    parser.add_argument("--seeds", type=int, help="runs of each model (5, or 1 if quick)")
    parser.add_argument("--epochs", type=int, help="the most epochs of a run (50, or 1 if quick)")
    parser.add_argument(
        "--quick",
        action="store_true",
        help=f"train on {QUICK} admissions at most; implied by a cohort as small as the demo",
    )
    args = parser.parse_args()
    if any(n is not None and n < 1 for n in (args.seeds, args.epochs)):
        parser.error("--seeds and --epochs must be at least 1")
    args.rows = [
        (table, task, name)
        for table, task, name in tables.ROWS
        if table in args.table and task in args.task and name in args.model
    ]
    if not args.rows:
        parser.error("no table of the paper has that model and task; ablations are for mortality")
    return args


def load(data, out):
    """The cohort, and the folder in `out` for what is made from these very files."""
    paths = sorted(path for path in data.rglob("*.[cC][sS][vV]*"))
    files = [(path.name, path.stat().st_size, int(path.stat().st_mtime)) for path in paths]
    folder = out / f"data-{hashlib.sha256(repr(files).encode()).hexdigest()[:10]}"
    if (folder / "cohort.npz").exists():
        return Cohort.load(folder / "cohort.npz"), folder
    cohort = load_mimic3(data, "icd9")  # its metadata has the other tasks' labels
    if "metavision" not in cohort.metadata:
        raise FileNotFoundError(f"The MetaVision cohort needs ICUSTAYS.csv.gz in {data}.")
    cohort.save(folder / "cohort.npz")
    return cohort, folder


def run(parts, task, name, seed, epochs):
    """Train one model, and score it on the test set and on the CareVue stays in it."""
    train, validation, test = (part.relabel(part.metadata[task]) for part in parts)
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)
    began = time.perf_counter()
    model = models.paper_model(name, Batches(train), outputs=train.y[0].size)
    stop = keras.callbacks.EarlyStopping(
        "val_auroc", patience=5, mode="max", restore_best_weights=True
    )
    history = model.fit(
        Batches(train, shuffle=True, seed=seed),
        validation_data=Batches(validation),
        epochs=epochs,
        callbacks=[stop],
        shuffle=False,
        verbose=1 if len(train) > QUICK else 0,
    )
    risk, carevue = model.predict(Batches(test), verbose=0), ~test.metadata["metavision"]
    return {
        "test": tables.scores(test.y, risk),
        "carevue": tables.scores(test.y[carevue], risk[carevue]),
        "epochs": len(history.epoch),
        "seconds": round(time.perf_counter() - began, 1),
    }


def write_json(path, content):
    """An interruption leaves the whole file or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".partial").write_text(json.dumps(content, indent=1, allow_nan=False))
    path.with_suffix(".partial").replace(path)


def main():
    args = parse_arguments()
    cohort, folder = load(args.data, args.out)
    small = len(cohort) < SMALL
    quick = args.quick or small
    seeds, epochs = args.seeds or (1 if quick else 5), args.epochs or (1 if quick else 50)
    notes = []
    if small:
        notes.append(f"This cohort of {len(cohort):,} admissions is too small to compare.")
    if quick:
        notes.append("A quick run shows that the code works. Its scores do not test the paper's.")
    print(*notes, sep="\n")

    parts = {"full": cohort.split(seed=0)}
    parts["metavision"] = [part[part.metadata["metavision"]] for part in parts["full"]]
    counts = {name: tables.describe(*split[:2]) for name, split in parts.items()}
    if quick:
        rng = np.random.default_rng(0)
        parts = {k: [p[rng.permutation(len(p))[:QUICK]] for p in v] for k, v in parts.items()}

    runs = {}
    for table, task, name in args.rows:
        subset, scored = tables.TABLES[table]
        if not all(map(len, parts[subset])):
            notes.append(f"Table {table} is left out: a part of the {subset} cohort is empty.")
            continue
        for seed in range(seeds):
            settings = f"{'quick' if quick else 'whole'}-{epochs}-epochs"
            path = folder / settings / f"{subset}-{task}-{name}-{seed}.json"
            if not path.exists():
                print(f"Training {name} for {task} on the {subset} cohort, seed {seed}", flush=True)
                write_json(path, run(parts[subset], task, name, seed, epochs))
            runs.setdefault((table, task, name), []).append(json.loads(path.read_text())[scored])

    results = {
        "notes": list(dict.fromkeys(notes)),
        "comparable": not quick,
        "admissions": len(cohort),
        "patients": len(set(cohort.patient_ids)),
        "deaths": int(cohort.metadata["mortality"].sum()),
        "seeds": seeds,
        "epochs": epochs,
        "counts": counts,
        "tables": tables.summarize(runs),
    }
    write_json(args.out / "results.json", results)
    (args.out / "tables.md").write_text(text := tables.markdown(results))
    print(f"\n{text}")


if __name__ == "__main__":
    main()
