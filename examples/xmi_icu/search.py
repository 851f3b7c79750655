"""Search a model's listed settings with `tuning.propose`."""

from collections.abc import Callable, Sequence
from typing import Any

import keras_tuner

from keras_fglstm import tuning

Settings = dict[str, Any]
Space = dict[str, tuple[Any, Sequence[Any]]]  # Each setting's default, and its values in order.


def search(
    objective: Callable[[Settings], float], space: Space, trials: int, seed: int
) -> list[tuple[Settings, float]]:
    """Maximise `objective`, which is NaN for a failure, and return each trial in order.

    The defaults come first, and random settings fill the first third of the trials, or the first
    three. No setting is tried twice.
    """
    positions = keras_tuner.HyperParameters()
    for name, (default, values) in space.items():
        if len(values) > 1:
            positions.Int(name, 0, len(values) - 1, default=list(values).index(default))
    scored, history = [], []
    while len(history) < trials:
        found = tuning.propose(positions, scored, random_trials=max(2, trials // 3 - 1), seed=seed)
        if found is None:
            break
        chosen, _ = found
        settings = {name: values[chosen.get(name, 0)] for name, (_, values) in space.items()}
        history.append((settings, score := objective(settings)))
        scored.append((chosen, score))
    return history
