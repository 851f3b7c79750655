"""Compare `models.train`, with its defaults, and tuned boosted trees on every open task.

python benchmarks/accuracy.py --challenge2012 DIR --challenge2019 DIR --eicu DIR [--seeds 3]

`--eicu` holds YAIB's folders aki and mortality24. Each fold's predictions are kept in `--out`, so a
run that was stopped goes on where it was. Empty that folder after changing the library.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from keras_fglstm import evaluation, models
from keras_fglstm.data import Cohort, load_events, load_physionet2012
from keras_fglstm.evaluation.ranking import Areas

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import sepsis2019
from boosting import exists, tuned_trees
from physionet2012 import with_related

RESAMPLES = 500


@dataclass(frozen=True)
class Task:
    """`folds` gives each stay's."""

    name: str
    title: str
    cohort: Cohort
    folds: np.ndarray
    metric: str = "AUROC"
    most_stays: int | None = None


def tasks(args: argparse.Namespace) -> Iterator[Task]:
    def in_turn(cohort: Cohort) -> np.ndarray:
        return np.arange(len(cohort)) % 5

    def by_flag(cohort: Cohort, prefix: str) -> np.ndarray:
        """The first of these static flags that is set, or their number if none is."""
        flags = cohort.static[:, np.char.startswith(cohort.static_features, prefix)] == 1
        return np.column_stack([flags, np.ones(len(cohort))]).argmax(axis=1)

    if args.challenge2012:
        both = load_physionet2012(args.challenge2012, "ab", 60, summed=["Urine"], plausible=True)
        alone = both[:]
        alone.related = {}
        death = Task("death", "Challenge 2012, death", alone, in_turn(alone))
        yield death
        title = "The same with related outcomes"
        yield replace(death, name="related", title=title, cohort=both)
        yield replace(death, name="small", title="The label alone, from 500 stays", most_stays=500)
        title = "The label alone, each ICU type left out"
        yield replace(death, name="types", title=title, folds=by_flag(alone, "ICUType"))
        days = alone.relabel(both.related["Length_of_stay"], ["days"])
        yield Task("days", "Challenge 2012, length of stay", days, in_turn(days), "R squared")
    if args.eicu:
        for name, title, options in [
            ("mortality24", "eICU demo, death", {"horizon_hours": 24}),
            ("aki", "eICU demo, hourly kidney injury", {"horizon_hours": None, "per_step": True}),
        ]:
            dyn, outc, sta = (args.eicu / name / f"{n}.parquet" for n in ("dyn", "outc", "sta"))
            cohort = load_events(
                dyn, "stay_id", "time", window_minutes=60, labels=outc, static=sta, **options
            )
            yield Task(name, title, cohort, in_turn(cohort))
    if args.challenge2019:
        cohort = sepsis2019.load(args.challenge2019)
        title = "Challenge 2019 hospital A, hourly sepsis"
        sepsis = Task("sepsis", title, cohort, in_turn(cohort), "Utility")
        yield sepsis
        title = "The same, each unit left out"
        yield replace(sepsis, name="units", title=title, folds=by_flag(cohort, "Unit"))


def predict(task: Task, model: str, fold: int, seed: int) -> dict[str, np.ndarray]:
    """A score for each of the fold's `label_rows`, the threshold of an alarm, and the seconds."""
    train, test = task.cohort[task.folds != fold], task.cohort[task.folds == fold]
    if task.most_stays:
        train = train[
            np.random.default_rng([seed, fold]).permutation(len(train))[: task.most_stays]
        ]
    start, threshold = time.perf_counter(), 0.0
    if task.metric == "Utility":
        scores, threshold, _ = sepsis2019.predict(model, train, test, seed)
    elif model == "boosting":
        aim = with_related(train) if train.related else train.label_rows[:, 0]
        scores = tuned_trees(train, aim, seed)(test)[:, None]
    else:
        target = "regression" if task.metric == "R squared" else "binary"
        trained = models.train(train, target=target, seed=seed, verbose=False)
        scores = models.predict(trained, test, accept_shift=True)
    scores = scores[exists(test)] if scores.ndim == 3 else scores
    return {"scores": scores[:, 0], "threshold": threshold, "seconds": time.perf_counter() - start}


def kept(folder: Path, task: Task, model: str, fold: int, seed: int) -> dict[str, np.ndarray]:
    path = folder / f"{task.name}-{model}-fold{fold}-seed{seed}.npz"
    if not path.exists():
        np.savez(path, **predict(task, model, fold, seed))
        print(f"Wrote {path}", file=sys.stderr, flush=True)
    with np.load(path) as saved:
        return dict(saved)


def metric(task: Task, y: np.ndarray, found: dict, weights: np.ndarray) -> float:
    known = ~np.isnan(y)
    y, scores, weights = y[known], found["scores"][known], weights[known]
    if task.metric == "Utility":
        return weights @ (y * (scores > found["threshold"])) / (weights @ y.clip(0))
    if task.metric == "R squared":
        return 1 - weights @ (y - scores) ** 2 / (weights @ (y - np.average(y, None, weights)) ** 2)
    # The AUROC. scikit-learn's checks of its input would take minutes over all the resamples.
    return Areas(y == 1, scores, np.arange(len(y)))(weights[None] * 1.0)["auroc"][0]


def compare(task: Task, args: argparse.Namespace) -> dict:
    """Means over folds and seeds. Each resample draws the same stays for both models."""
    rng, scores, ours = np.random.default_rng(0), [], []
    for fold in np.unique(task.folds):
        test = task.cohort[task.folds == fold]
        y = test.label_rows[:, 0]
        if task.metric == "Utility":
            y = sepsis2019.gains(test)[exists(test), 0]
        draws = rng.multinomial(len(test), np.full(len(test), 1 / len(test)), RESAMPLES)
        for seed in range(args.seeds):
            both = [kept(args.out, task, model, fold, seed) for model in ("best", "boosting")]
            rows = test.lengths if test.per_step else 1
            weights = (draw.repeat(rows) for draw in (np.ones(len(test)), *draws))
            scores.append([[metric(task, y, found, w) for found in both] for w in weights])
            ours.append((y, both[0]["scores"], both[0]["seconds"]))
    (mine, theirs), *resampled = np.mean(scores, axis=0)
    y, risk = (np.concatenate([found[i] for found in ours]) for i in (0, 1))
    labels = np.where(np.isnan(y), np.nan, y > 0)
    binary = task.metric != "R squared"
    return {
        "ours": mine,
        "trees": theirs,
        "interval": np.quantile(np.subtract(*np.transpose(resampled)), [0.025, 0.975]).tolist(),
        "slope": evaluation.score(labels, risk)["calibration_slope"] if binary else None,
        "seconds": float(np.median([found[2] for found in ours])),
        "folds": np.array(scores)[:, 0].tolist(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for name in ("challenge2012", "challenge2019", "eicu"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--tasks", nargs="+", help="by default, all that have data")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("out/accuracy"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    print(
        "| Task | Metric | `models.train` | Trees | Difference | Slope | Seconds |\n"
        + "|---" * 7
        + "|"
    )
    for task in (task for task in tasks(args) if task.name in (args.tasks or [task.name])):
        found = compare(task, args)
        (args.out / f"{task.name}.json").write_text(json.dumps(found, indent=2))
        ours, trees, (low, high) = found["ours"], found["trees"], found["interval"]
        slope = "" if found["slope"] is None else f"{found['slope']:.2f}"
        print(
            f"| {task.title} | {task.metric} | {ours:.4f} | {trees:.4f} | {ours - trees:+.4f} "
            f"({low:+.4f} to {high:+.4f}) | {slope} | {found['seconds']:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
