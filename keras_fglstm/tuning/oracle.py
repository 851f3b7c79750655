"""Hands out a search's trials, and records how they end."""

from typing import Any

import keras_tuner
import numpy as np

from keras_fglstm.tuning.meeting import Notice
from keras_fglstm.tuning.proposals import propose
from keras_fglstm.tuning.results import TITLES, Search, Trial

FAILURES = 3  # errors in a row that end a search, since their cause is unlikely to be a setting


def broken(result: Search) -> bool:
    return [trial.status for trial in result.trials[-FAILURES:]] == ["failed"] * FAILURES


class Oracle(keras_tuner.Oracle):
    """Hands out trials until `result` has enough, and adds each finished one to it."""

    def __init__(self, result: Search, trials: int, random_trials: int, verbose: bool) -> None:
        model, self.notice = result.hypermodel, Notice([result.identity, trials])
        super().__init__(
            model.objective, hyperparameters=model.space.copy(), max_consecutive_failed_trials=-1
        )
        self.result, self.wanted, self.random_trials = result, trials, random_trials
        self.verbose, self.prints = 0, verbose  # one line a trial, in place of Keras Tuner's tables
        self.running: dict[str, tuple[dict[str, Any], str]] = {}

    def get_space(self) -> keras_tuner.HyperParameters:
        return self.notice.posted_on(super().get_space())

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        model, running = self.result.hypermodel, [values for values, _ in self.running.values()]
        scored = [(t.settings, np.nan if t.score is None else t.score) for t in self.result.trials]
        wanted = len(scored) + len(running) < self.wanted and not broken(self.result)
        found = wanted and propose(model.space, scored, running, self.random_trials, model.seed)
        if not found:
            self.notice.close()
            return {"status": "STOPPED", "values": None}
        self.running[trial_id] = found
        return {"status": "RUNNING", "values": dict(found[0])}

    @keras_tuner.synchronized
    def end_trial(self, trial: Any) -> None:
        settings, source = self.running.pop(trial.trial_id)
        (worker,) = (k for k, t in self.ongoing_trials.items() if t.trial_id == trial.trial_id)
        metric = self.result.hypermodel.metric
        status, score, epochs = "failed", None, 0
        if trial.status == "COMPLETED":
            last = self.trials[trial.trial_id].metrics.get_last_value
            epochs = round(float(np.mean(last("epochs"))))
            status = "done" if epochs else "diverged"
            score = float(np.mean(last(self.objective.name))) if epochs else None
        auroc, r_squared = (score, None) if metric == "auroc" else (None, score)
        self.result.trials.append(Trial(settings, status, auroc, epochs, source, worker, r_squared))
        self.result.save()
        if self.prints:
            outcome = f"{TITLES[metric]} {score:.4f} at epoch {epochs}" if epochs else status
            values = ", ".join(f"{name}={value:g}" for name, value in settings.items())
            print(
                f"Trial {len(self.result.trials)}/{self.wanted}: {outcome} ({values})", flush=True
            )
        super().end_trial(trial)
