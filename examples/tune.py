"""Tune a model by Bayesian search, then score the best one on stays that the search never saw.

python examples/tune.py --data DIR --out OUT

The same command resumes after an interruption. It also serves as the chief and as each worker of
a search on several machines.
"""

import argparse
import dataclasses
import importlib.util
import json
from pathlib import Path

from keras_fglstm import evaluation, tuning
from keras_fglstm.batches import Batches
from keras_fglstm.data import Cohort, load_physionet2012, simulate


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--data",
        type=Path,
        help="Challenge 2012's folder, or a file from Cohort.save (default: simulated stays)",
    )
    parser.add_argument("--out", type=Path, default=Path("out/tune"))
    parser.add_argument("--model", default="fglstm", help="a name that tuning.search takes")
    parser.add_argument("--space", choices=("narrow", "paper"), default="narrow")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--epochs", type=int, default=30, help="the most epochs of a trial")
    parser.add_argument("--folds", type=int, help="cross-validate each trial")
    parser.add_argument("--sets", default="a", help="of Challenge 2012")
    parser.add_argument("--window-minutes", type=float, default=60, help="for Challenge 2012")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def load(args):
    if args.data is None:
        return simulate(), "simulated"
    if args.data.is_file():
        return Cohort.load(args.data), args.data.name
    return load_physionet2012(args.data, args.sets, args.window_minutes), "Challenge 2012"


def main(args):
    cohort, source = load(args)
    if cohort.y is None or cohort.y.ndim != 1:
        raise ValueError(
            f"This example needs one label for each stay. Received: --data {args.data}"
        )
    train, test = cohort.split(args.seed, (0.8, 0.2), stratify=True)
    static = cohort.static is not None
    result = tuning.search(
        args.model,
        train,
        directory=args.out,
        trials=args.trials,
        folds=args.folds,
        static=static,
        space=args.space,
        epochs=args.epochs,
        seed=args.seed,
    )
    if result is None:  # a worker
        return

    model = result.best_model()
    model.save(args.out / "model.keras")
    risk = model.predict(Batches(test, static=static), verbose=0)
    scores = evaluation.evaluate(test.y, risk, test.patient_ids)
    results = {
        "data": source,
        "model": args.model,
        "stays": {"search": len(train), "test": len(test)},
        "best": dataclasses.asdict(result.best),
        "test": {name: scores[name]._asdict() for name in ("auroc", "average_precision")},
        "trials": [dataclasses.asdict(trial) for trial in result.trials],
    }
    (args.out / "results.json").write_text(json.dumps(results, indent=1))
    print(f"Best settings: {result.best.settings}")
    print(f"AUROC ({source}): validation {result.best.auroc:.3f}, test {scores['auroc']}")
    if importlib.util.find_spec("matplotlib"):
        result.plot().savefig(args.out / "search.png", dpi=110)
    else:
        print('For a plot of the search, run: pip install ".[plot]"')


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except (ValueError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
