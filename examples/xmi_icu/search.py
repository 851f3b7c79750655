"""Gaussian-process search with expected improvement."""

import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

Settings = dict[str, Any]
Space = dict[str, tuple[Any, Sequence[Any]]]  # Each setting's default, and its values in order.


def expected_improvement(mean: np.ndarray, sd: np.ndarray, best: float) -> np.ndarray:
    z = (mean - best) / sd
    return sd * (z * norm.cdf(z) + norm.pdf(z))


def search(
    objective: Callable[[Settings], float], space: Space, trials: int, seed: int
) -> list[tuple[Settings, float]]:
    """Maximise `objective`, and return each trial in order. No setting is tried twice.

    The defaults come first, and random settings fill the first third of the trials, or the first
    three. A failed trial returns NaN, and is modelled as the worst so far.
    """
    rng = np.random.default_rng(seed)
    sizes = [len(values) for _, values in space.values()]
    if math.prod(sizes) <= 4000:
        points = list(itertools.product(*map(range, sizes)))
    else:
        points = list(map(tuple, rng.integers(sizes, size=(4000, len(sizes))).tolist()))
    default = tuple(list(values).index(value) for value, values in space.values())
    points = list(dict.fromkeys([default, *(points[i] for i in rng.permutation(len(points)))]))
    cube = np.array(points) / np.maximum(1, np.subtract(sizes, 1))

    tried, history = [], []
    for trial in range(min(trials, len(points))):
        scores = np.array([score for _, score in history])
        if trial < max(3, trials // 3) or np.isnan(scores).all():
            choice = next(i for i in range(len(points)) if i not in tried)
        else:
            scores = np.nan_to_num(scores, nan=np.nanmin(scores))
            kernel = ConstantKernel() * Matern(0.5, (0.1, 5), nu=2.5) + WhiteKernel(0.01, (1e-4, 1))
            process = GaussianProcessRegressor(kernel, normalize_y=True)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                process.fit(cube[tried], scores)  # Few points often put a scale at its bound.
            gain = expected_improvement(*process.predict(cube, return_std=True), scores.max())
            gain[tried] = -np.inf
            choice = int(gain.argmax())
        tried.append(choice)
        settings = {name: space[name][1][i] for name, i in zip(space, points[choice], strict=True)}
        history.append((settings, objective(settings)))
    return history
