"""One call that searches, alone or as Keras Tuner's chief or worker."""

import functools
import tempfile
import time
from collections.abc import Callable
from os import PathLike
from typing import Any

import keras_tuner

from keras_fglstm import _checks
from keras_fglstm.data import Cohort
from keras_fglstm.tuning import meeting, runner
from keras_fglstm.tuning.hypermodel import HyperModel
from keras_fglstm.tuning.oracle import FAILURES, Oracle, broken
from keras_fglstm.tuning.results import Search


def search(
    name: str,
    train: Cohort,
    validation: Cohort | None = None,
    *,
    directory: str | PathLike[str] | None = None,
    trials: int = 20,
    random_trials: int = 5,
    isolate: bool = True,
    verbose: bool = True,
    **options: Any,
) -> Search | None:
    """Find a model's best settings by Gaussian-process Bayesian search on a validation score.

    The first trial takes the model's defaults. A trial that diverges or crashes is recorded, and
    the search goes on. With Keras Tuner's `KERASTUNER_*` variables set, this process is a chief
    or a worker.

    Args:
        name: The model, as for `HyperModel`.
        train: Stays with labels.
        validation: Other patients' stays. By default a fifth of `train` is held out.
        directory: Keeps the finished trials. The same call then resumes, and a larger `trials`
            goes further. Other data or options are refused.
        trials: The number of trials in all.
        random_trials: How many follow the first one before the Gaussian process takes over.
        isolate: Train in a child process with a copy of the data, which keeps memory flat. Pass
            False under a distribution strategy, or if this process already holds the GPU.
        verbose: Print a line for each trial.
        **options: `folds`, `target`, `horizons`, `static`, `space`, `settings`, `epochs`,
            `patience`, `batch_size` and `seed`, as for `HyperModel`.

    Returns:
        The trials, with `best`, `best_model()` and `plot()`. A worker returns None.

    Raises:
        RuntimeError: After three errors in a row.

    Example:
        ```python
        result = search("fglstm", train, validation, directory="search")
        risk = result.best_model().predict(test.x)
        ```
    """
    trials = _checks.positive_integer("trials", trials)
    random_trials = _checks.positive_integer("random_trials", random_trials)
    hypermodel = HyperModel(name, train, validation, **options)
    worker = meeting.role() == "worker"
    result = Search(hypermodel, None if worker else directory)
    oracle = Oracle(result, trials, random_trials, verbose)
    child = runner.Child(hypermodel)
    # A kill can leave Keras Tuner's own files half written, so `result` is the record.
    with tempfile.TemporaryDirectory() as scratch:
        tuner = _Tuner(oracle, directory=scratch)
        score = child.score if isolate else functools.partial(runner.score, hypermodel)
        try:
            if not worker or oracle.notice.find_chief():
                tuner.search(score)
            if meeting.role() == "chief":
                time.sleep(meeting.STOPPING)
        finally:
            child.close()
            del oracle.result  # Keras Tuner keeps every oracle for good, and this holds the data
    if broken(result) or tuner.failures >= FAILURES:
        raise RuntimeError(
            f"{FAILURES} trials in a row failed, so the search stopped. The last error:\n"
            f"{tuner.error or 'See the output of the workers.'}"
        )
    return None if worker else result


class _Tuner(keras_tuner.Tuner):
    error, failures = "", 0

    def run_trial(self, trial: Any, score: Callable[[dict[str, Any]], dict]) -> dict[str, float]:
        return score(trial.hyperparameters.values)

    def on_trial_end(self, trial: Any) -> None:
        self.failures = self.failures + 1 if trial.message else 0
        self.error = trial.message or self.error
        super().on_trial_end(trial)
