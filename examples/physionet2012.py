"""Compare the models on Challenge 2012, or train one and predict another set.

python examples/physionet2012.py --data DIR --train a --test b             # every model
python examples/physionet2012.py --data DIR --model best boosting          # five folds of A and B
python examples/physionet2012.py --data DIR --train ab --test c --model best

"best" is models.train and "boosting" is tuned trees. Those two also learn from the length of stay
and the survival. "fglstm" is the paper's architecture, tuned on the training stays; "fglstm_s4"
and the other names have the paper's own settings.
"""

import argparse
import json
from pathlib import Path

import keras
import numpy as np
from boosting import tuned_trees

from keras_fglstm import evaluation, models, tuning
from keras_fglstm.batches import Batches
from keras_fglstm.data import Cohort, load_physionet2012

PAPER = [n + "_s4" * (n == "fglstm") for n in (*models.PAPER_MODELS, *models.ABLATIONS)]
NAMES = ["best", "boosting", "fglstm", *PAPER]


def with_related(cohort: Cohort) -> np.ndarray:
    """The mean of the label, of death by six times, and of death or a stay beyond three lengths."""
    days, survival = cohort.related["Length_of_stay"], cohort.related["Survival"]
    others = [survival <= limit for limit in (5, 10, 30, 90, 365, np.inf)]
    others += [(cohort.y == 1) | (days > limit) for limit in (7, 14, 28)]
    return np.average([cohort.y, *others], axis=0, weights=[1] + [0.45] * len(others))


def predict(name: str, train: Cohort, test: Cohort, args: argparse.Namespace) -> np.ndarray:
    """Fit one model, and return its risks for `test`. The paper's stop on a tenth of `train`."""
    if name == "best":
        model = models.train(train, seed=args.seed, epochs=min(args.epochs, 15), verbose=False)
        return models.predict(model, test)[:, 0]
    if name == "boosting":
        return tuned_trees(train, with_related(train), args.seed)(test)

    train, validation = train.split(args.seed, (0.9, 0.1), stratify=True)
    keras.utils.set_random_seed(args.seed)
    if name == "fglstm":
        options = {"trials": args.trials, "epochs": args.epochs, "seed": args.seed}
        model = tuning.search(name, train, validation, static=True, **options).best_model()
    else:
        model = models.paper_model(name.removesuffix("_s4"), train, train.static)
        model.fit(
            Batches(train, shuffle=True, static=True, seed=args.seed),
            validation_data=Batches(validation, static=True),
            epochs=args.epochs,
            callbacks=[keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)],
            shuffle=False,
            verbose=0,
        )
    return models.predict(model, test)[:, 0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="the challenge's folder; by default, download it")
    parser.add_argument("--out", type=Path, default=Path("out/physionet2012"))
    parser.add_argument("--train", default="ab", help="the sets to train on")
    parser.add_argument("--test", help="the sets to predict; by default, five folds of --train")
    parser.add_argument("--model", nargs="+", choices=NAMES, default=NAMES, metavar="NAME")
    parser.add_argument("--window", type=float, default=60, help="minutes a step")
    parser.add_argument("--epochs", type=int, default=20, help="the most epochs")
    parser.add_argument("--trials", type=int, default=12, help='of the search for "fglstm"')
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if shared := set(args.train.lower()) & set((args.test or "").lower()):
        parser.error(f"--train and --test must name different sets, but both have {min(shared)}")
    args.out.mkdir(parents=True, exist_ok=True)

    def load(sets: str) -> Cohort:
        return load_physionet2012(args.data, sets, args.window, summed=["Urine"], plausible=True)

    train = load(args.train)
    if train.y is None:
        parser.error(f"--train needs outcomes, and there is no Outcomes file for {args.train}")
    test = load(args.test) if args.test else train
    fold = np.zeros(len(test), int) if args.test else np.arange(len(test)) % 5
    risks = {name: np.zeros(len(test)) for name in args.model}
    results = {"train": args.train, "test": args.test or "five folds", "models": {}}
    for name, risk in risks.items():
        scores = []
        for k in np.unique(fold):
            known, held = train if args.test else train[fold != k], test[fold == k]
            risk[fold == k] = predict(name, known, held, args)
            if test.y is not None:
                score = evaluation.score(held.y, risk[fold == k])
                scores.append([score["auroc"], score["average_precision"]])
        rows = [f"{stay},{p:.6g}\n" for stay, p in zip(test.stay_ids, risk, strict=True)]
        file = "predictions.csv" if name == args.model[0] else f"predictions_{name}.csv"
        (args.out / file).write_text("stay,risk\n" + "".join(rows))
        if scores:
            auroc, auprc = np.mean(scores, axis=0)
            results["models"][name] = {"auroc": auroc, "auprc": auprc, "folds": scores}
            print(f"{name}: mean AUROC {auroc:.4f}, average precision {auprc:.4f}", flush=True)

    if test.y is not None:
        title = f"Challenge 2012: trained on {args.train}, tested on {results['test']}"
        found = evaluation.write_report(args.out / "report.html", test.y, risks, title=title)
        results |= results["models"][args.model[0]] | {"pooled": found}
        print(f"\n| Model | AUROC | Average precision | AUROC of {args.model[0]} minus this |")
        print("|---|---|---|---|")
        for name, m in found["metrics"].items():
            gap = found["differences"].get(name, {}).get("auroc", "")
            print(f"| {name} | {m['auroc']} | {m['average_precision']} | {gap} |")
    (args.out / "results.json").write_text(json.dumps(results, indent=2))
    print(f"Wrote predictions.csv and results.json to {args.out}")


if __name__ == "__main__":
    main()
