"""Compare `tuning.search` with Keras Tuner's own Bayesian search.

python benchmarks/tuning.py proposals   # time and result of choosing settings, with no training
python benchmarks/tuning.py memory      # over 50 trials; Linux only
python benchmarks/tuning.py memory --stock --trials 10
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import keras_tuner
import numpy as np

from keras_fglstm.data import simulate
from keras_fglstm.tuning import HyperModel, oracle, results, search, spaces


def megabytes(pid):
    """The resident memory of a process and its descendants."""
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    children = " ".join(p.read_text() for p in Path(f"/proc/{pid}/task").glob("*/children"))
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6 + sum(map(megabytes, children.split()))


def memory(trials, stock):
    cohort, used = simulate(80, steps=6, features=3), []

    def record(*_):
        used.append(round(megabytes(os.getpid())))
        print(f"{len(used)}: {used[-1]} MB", flush=True)

    if stock:
        with tempfile.TemporaryDirectory() as directory:
            model = HyperModel("fglstm", cohort, epochs=1)
            tuner = keras_tuner.RandomSearch(model, model.OBJECTIVE, trials, directory=directory)
            tuner.oracle.verbose, tuner.pre_create_trial = 0, record
            tuner.search()
        print(f"Growth: {(used[-1] - used[1]) / (trials - 1):.0f} MB a trial")
    else:
        results.Search.save = record  # called at the start, and after each trial
        found = search("fglstm", cohort, trials=trials, epochs=1, verbose=False)
        print("Done:", sum(trial.status == "done" for trial in found.trials))
        print("Most in each ten trials:", [max(used[i : i + 10]) for i in range(1, trials, 10)])


def proposals(slow_repeats):
    """20 trials on a smooth peak with noise, placed at random in the narrow space."""
    space = spaces.hyperparameters("fglstm", "narrow", {})

    def ours(measure, seed):
        scored = []
        for _ in range(20):
            settings, _ = oracle.propose(space, scored, [], 5, seed)
            scored.append((settings, measure(settings)))
        return max(scored, key=lambda pair: pair[1])[0]

    def theirs(measure, seed, kind=keras_tuner.BayesianOptimization, **options):
        class Tuner(kind):
            def run_trial(self, trial):
                return measure(trial.hyperparameters.values)

        with tempfile.TemporaryDirectory() as directory:
            options |= {"seed": seed + 1, "hyperparameters": space.copy(), "directory": directory}
            tuner = Tuner(objective=HyperModel.OBJECTIVE, max_trials=20, **options)
            tuner.oracle.verbose = 0
            tuner.search()
            return tuner.get_best_hyperparameters()[0].values

    for name, run in {
        "search": ours,
        "BayesianOptimization": lambda *a: theirs(*a, num_initial_points=6),
        "RandomSearch": lambda *a: theirs(*a, kind=keras_tuner.RandomSearch),
    }.items():
        start, shortfalls = time.perf_counter(), []
        repeats = slow_repeats if name == "BayesianOptimization" else 100
        for seed in range(repeats):
            rng = np.random.default_rng(seed)
            peak, weights = rng.uniform(0.1, 0.9, 6), rng.dirichlet(np.ones(6)) * 0.2

            def loss(settings, peak=peak, weights=weights):
                x = np.array([s.value_to_prob(settings[s.name]) for s in space.space])
                return float(weights @ (x - peak) ** 2)

            def measure(settings, loss=loss, rng=rng):
                return 0.86 - loss(settings) + rng.normal(0, 0.002)

            shortfalls.append(loss(run(measure, seed)))
        seconds = (time.perf_counter() - start) / repeats
        mean, error = np.mean(shortfalls), np.std(shortfalls, ddof=1) / repeats**0.5
        print(f"{name}: {seconds:.2f} s a search, {mean:.4f} ± {error:.4f} below the peak")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("what", choices=("proposals", "memory"))
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=4, help="of BayesianOptimization")
    parser.add_argument("--stock", action="store_true", help="Keras Tuner alone, in one process")
    args = parser.parse_args()
    memory(args.trials, args.stock) if args.what == "memory" else proposals(args.repeats)
