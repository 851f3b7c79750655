"""Measure a search's memory over its trials, on Linux.

python benchmarks/tuning.py
python benchmarks/tuning.py --stock --trials 10   # Keras Tuner alone
"""

import argparse
import os
import tempfile
from pathlib import Path

import keras_tuner

from keras_fglstm.data import simulate
from keras_fglstm.tuning import HyperModel, results, search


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--stock", action="store_true", help="Keras Tuner alone, in one process")
    args = parser.parse_args()
    memory(args.trials, args.stock)
