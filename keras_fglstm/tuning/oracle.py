"""Which settings to try next: a Gaussian process, made for few trials with noisy scores."""

import warnings
from collections.abc import Sequence
from typing import Any

import keras_tuner
import numpy as np
from scipy import stats
from sklearn import gaussian_process
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from keras_fglstm.tuning.hypermodel import DIVERGED
from keras_fglstm.tuning.results import TITLES, Search, Trial

FAILURES = 3  # errors in a row that end a search, since their cause is unlikely to be a setting


def propose(
    space: keras_tuner.HyperParameters,
    scored: Sequence[tuple[dict[str, Any], float]],
    running: Sequence[dict[str, Any]],
    random_trials: int,
    seed: int,
) -> tuple[dict[str, Any], str] | None:
    """New settings and what proposed them, or None if all have been tried.

    It depends on its arguments alone, so a resumed search goes on as it would have.
    """
    free = [setting for setting in space.space if not hasattr(setting, "value")]
    tried = [settings for settings, _ in scored] + list(running)
    if space.values not in tried:
        return dict(space.values), "default"
    rng = np.random.default_rng([seed, len(tried)])
    points, source = rng.random((2000, len(free))), "random"
    if free and (len(tried) <= random_trials or len(scored) < 2):
        design = stats.qmc.LatinHypercube(len(free), seed=seed).random(random_trials)
        points = np.concatenate([design[len(tried) - 1 :], points])
    elif free:
        x = np.array([[s.value_to_prob(settings[s.name]) for s in free] for settings in tried])
        scores = np.array([score for _, score in scored])
        near = x[rng.choice(np.argsort(-scores)[:3], 2000)] + rng.normal(0, 0.15, points.shape)
        points = np.concatenate([points, near]).clip(0, 1 - 1e-9)
        points, source = points[np.argsort(-_improvement(x, scores, points))], "bayesian"
    for point in points:
        new = {s.name: _value(s, float(p)) for s, p in zip(free, point, strict=True)}
        if space.values | new not in tried:
            return space.values | new, source
    return None


def _value(setting: Any, position: float) -> Any:
    value = setting.prob_to_value(position)
    if not isinstance(value, float) or not hasattr(setting, "min_value"):
        return value
    return min(max(float(f"{value:.3g}"), setting.min_value), setting.max_value)


def _improvement(x: np.ndarray, scores: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The expected improvement at `points`. The rows of `x` past `scores` are still running."""
    # On ranks, one diverged trial does not flatten the differences among the good ones.
    y = stats.norm.ppf(stats.rankdata(scores) / (len(scores) + 1))
    kernel = Matern(np.ones(x.shape[1]), (0.3, 3), nu=2.5) + WhiteKernel(0.1, (0.01, 1))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = gaussian_process.GaussianProcessRegressor(kernel).fit(x[: len(y)], y).kernel_
    # Running trials count as average, which sends other workers elsewhere.
    process = gaussian_process.GaussianProcessRegressor(
        fitted.k1, alpha=fitted.k2.noise_level, optimizer=None
    ).fit(x, np.pad(y, (0, len(x) - len(y))))
    mean, deviation = process.predict(points, return_std=True)
    z = (mean - process.predict(x).max()) / deviation
    return deviation * (z * stats.norm.cdf(z) + stats.norm.pdf(z))


def broken(result: Search) -> bool:
    return [trial.status for trial in result.trials[-FAILURES:]] == ["failed"] * FAILURES


class Oracle(keras_tuner.Oracle):
    """Hands out trials until `result` has enough, and adds each finished one to it."""

    def __init__(self, result: Search, trials: int, random_trials: int, verbose: bool) -> None:
        model = result.hypermodel
        super().__init__(
            model.objective, hyperparameters=model.space.copy(), max_consecutive_failed_trials=-1
        )
        self.result, self.wanted, self.random_trials = result, trials, random_trials
        self.verbose, self.prints = 0, verbose  # one line a trial, in place of Keras Tuner's tables
        self.running: dict[str, tuple[dict[str, Any], str]] = {}

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        model, running = self.result.hypermodel, [values for values, _ in self.running.values()]
        lost = DIVERGED[model.metric]
        scored = [(t.settings, lost if t.score is None else t.score) for t in self.result.trials]
        wanted = len(scored) + len(running) < self.wanted and not broken(self.result)
        found = wanted and propose(model.space, scored, running, self.random_trials, model.seed)
        if not found:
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
