"""Which settings to try next, by Keras Tuner's Bayesian optimization."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import keras_tuner
import numpy as np
import sklearn
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

DRAWS = 2000  # random settings that were all tried before, after which none counts as left
NOISE = 0.1  # the share of the scores' variance that is taken to be chance


def propose(
    space: keras_tuner.HyperParameters,
    scored: Sequence[tuple[dict[str, Any], float]],
    running: Sequence[dict[str, Any]] = (),
    random_trials: int = 5,
    seed: int = 0,
) -> tuple[dict[str, Any], str] | None:
    """The next settings of a search, for a loop of your own around any model.

    The defaults come first, then random settings, then those of Keras Tuner's Gaussian process.
    None is proposed twice. The result depends on the arguments alone, so a search can be resumed.

    Args:
        space: The settings, with their ranges and defaults.
        scored: The settings that were tried, each with its score. Higher is better, and NaN worst.
        running: Settings that are being tried now.
        random_trials: How many random settings follow the defaults.
        seed: Fixes the random settings.

    Returns:
        The settings and their source, which is "default", "random" or "bayesian". None if all
            settings have been tried.
    """
    tried = [*(settings for settings, _ in scored), *running]
    if space.values not in tried:
        return dict(space.values), "default"
    rng = np.random.default_rng([seed, len(tried)])
    free = [setting for setting in space.space if not hasattr(setting, "value")]
    guided = []
    if free and len(tried) > random_trials and len(scored) > 1:
        scores = [score for _, score in scored]
        guided = [(_most_promising(space, tried, scores, int(rng.integers(1, 2**31))), "bayesian")]
    drawn = (
        ({s.name: s.prob_to_value(rng.random()) for s in free}, "random") for _ in range(DRAWS)
    )
    for values, source in itertools.chain(guided, drawn):
        settings = space.values | {s.name: _rounded(s, values[s.name]) for s in free}
        if settings not in tried:
            return settings, source
    return None


def _most_promising(
    space: keras_tuner.HyperParameters, tried: list[dict], scores: list[float], seed: int
) -> dict[str, Any]:
    """The settings in `tried` that have no score yet count as average, to send workers apart."""
    # On ranks, one diverged trial does not flatten the differences among the good ones.
    ranks = stats.rankdata(np.nan_to_num(scores, nan=-np.inf))
    oracle = keras_tuner.oracles.BayesianOptimizationOracle(
        keras_tuner.Objective("rank", "max"),
        num_initial_points=1,
        alpha=NOISE,
        seed=seed,
        hyperparameters=space,
    )
    for settings, rank in itertools.zip_longest(tried, ranks, fillvalue=ranks.mean()):
        trial = keras_tuner.engine.trial.Trial(space.copy(), str(len(oracle.trials)), "COMPLETED")
        trial.hyperparameters.values, trial.score = settings, rank
        oracle.trials[trial.trial_id] = trial
    # On these tiny matrices, several threads only wait for each other, and checks outweigh sums.
    with (
        threadpool_limits(1),
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        return oracle.populate_space("next")["values"]


def _rounded(setting: Any, value: Any) -> Any:
    if not isinstance(value, float) or not hasattr(setting, "min_value"):
        return value
    return min(max(float(f"{value:.3g}"), setting.min_value), setting.max_value)
