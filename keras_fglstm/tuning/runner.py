"""Where trials run.

TensorFlow never frees a compiled loop or a traced custom gradient, so a process grows with each
model that it trains. Trials therefore run in a child process, which is replaced every few trials.
"""

import os
import threading
import time
from typing import Any

import keras
from joblib.externals import loky  # unlike multiprocessing, it does not run the user's script again

from keras_fglstm.tuning.hypermodel import HyperModel

TRIALS_PER_PROCESS = 5  # a new process spends a few seconds on imports
_hypermodel: HyperModel


def score(hypermodel: HyperModel, settings: dict[str, Any]) -> dict[str, float]:
    """Run one trial in this process."""
    hp = hypermodel.values(settings)
    return hypermodel.fit(hp, hypermodel.build(hp))


class Child:
    """Runs trials in another process. If that crashes, only its current trial is lost."""

    def __init__(self, hypermodel: HyperModel) -> None:
        self.hypermodel, self.trials = hypermodel, 0
        self.pool: Any = None

    def score(self, settings: dict[str, Any]) -> dict[str, float]:
        if self.trials == TRIALS_PER_PROCESS:
            self.close()
        if self.pool is None:
            self.pool = loky.ProcessPoolExecutor(
                max_workers=1,
                initializer=_start,
                initargs=(self.hypermodel, keras.config.dtype_policy().name, os.getpid()),
                env={"KERAS_BACKEND": keras.backend.backend()},
            )
        self.trials += 1
        try:
            return self.pool.submit(_score, settings).result()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self.pool is not None:
            self.pool.shutdown(kill_workers=True)
        self.pool, self.trials = None, 0


def _start(hypermodel: HyperModel, policy: str, parent: int) -> None:
    global _hypermodel
    _hypermodel = hypermodel
    keras.config.set_dtype_policy(policy)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _score(settings: dict[str, Any]) -> dict[str, float]:
    return score(_hypermodel, settings)


def _end_with(parent: int) -> None:
    """A killed search cannot stop its child, so the child watches for that."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
