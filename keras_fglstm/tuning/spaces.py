"""What is searched for each model.

A space maps a setting to `(low, high)`, `(low, high, "log")`, a list of choices, or one value.
"""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

import keras_tuner

from keras_fglstm import _checks, models
from keras_fglstm.models import ensemble
from keras_fglstm.models.paper import RATES

NAMES = ("recommended", *models.PAPER_MODELS, *models.ABLATIONS)
_RATES = ("dropout", *RATES)
_RATE = (0.0, 0.99)  # Table S3 keeps 0.01 to 1


def _paper(name: str) -> dict[str, Any]:
    """Table S3, less the settings that Table S4 marks as not applying to the model."""
    space = {
        "units": (1, 30) if name.startswith("fglstm") else (16, 3000, "log"),
        "projection": (0, 1000),
        "learning_rate": (1e-4, 0.5, "log"),
        "clipnorm": (0.1, 50.0),
        "input_dropout": _RATE,
        "hidden_dropout": _RATE,
        "projection_dropout": _RATE,
        "recurrent_dropout": _RATE,
    }
    if name != "grud":
        space["zoneout"] = _RATE
    if not name.startswith(("grud", "fglstm")):
        space |= {"variational_input_dropout": _RATE, "variational_output_dropout": _RATE}
    if name.startswith("percentile"):
        space |= {"buckets": (5, 20), "embedding_size": (25, 200)}
    return space


def _narrow(name: str) -> dict[str, Any]:
    """Size, step size and the main regularizers: few enough for 20 trials to explore."""
    if name == "recommended":
        return {
            "units": (4, 16, "log"),
            "dropout": (0.0, 0.6),
            "sparsity": (0.25, 4.0, "log"),
            "learning_rate": (5e-4, 8e-3, "log"),
        }
    space = {
        "units": (32, 256, "log"),
        "projection": (32, 512, "log"),
        "learning_rate": (0.02, 0.4, "log"),
        "input_dropout": (0.0, 0.6),
        "hidden_dropout": (0.0, 0.7),
    }
    if name == "grud":
        return space | {"learning_rate": (3e-4, 1e-2, "log")}
    if name.startswith("fglstm"):
        space |= {"units": (4, 24, "log"), "input_dropout": (0.0, 0.2)}
    return space | {"zoneout": (0.0, 0.7)}


def hyperparameters(
    name: str, space: str, settings: Mapping[str, Any], per_step: bool = False
) -> keras_tuner.HyperParameters:
    """A named space, changed by `settings`. Each default is the model's own, or the nearest."""
    if name not in NAMES:
        raise ValueError(f"`name` must be one of {list(NAMES)}. Received: name={name!r}")
    if space not in ("narrow", "paper"):
        raise ValueError(
            f"`space` must be 'narrow' or 'paper'. Received: space={space!r}. "
            "Give ranges of your own as `settings`."
        )
    if name != "recommended":
        defaults = dataclasses.asdict(models.paper_settings(name))
    elif space == "narrow":
        defaults = ensemble.defaults(per_step)
    else:
        raise ValueError(f"The paper has no ranges for {name!r}. Received: space={space!r}")
    ranges = _narrow(name) if space == "narrow" else _paper(name)
    if unknown := sorted(set(settings) - set(defaults)):
        raise ValueError(f"The settings of {name} are {list(defaults)}. Received: {unknown}")
    hp = keras_tuner.HyperParameters()
    for key, values in (ranges | dict(settings)).items():
        _declare(hp, key, values, defaults[key])
    return hp


def _declare(hp: keras_tuner.HyperParameters, key: str, values: Any, default: float) -> None:
    whole = isinstance(default, int) and key not in _RATES
    ranged = isinstance(values, tuple)
    log = ranged and values[2:] == ("log",)
    given = list(values[: 2 if log else None]) if isinstance(values, tuple | list) else [values]
    if (
        not given
        or not all(isinstance(v, numbers.Integral if whole else numbers.Real) for v in given)
        or min(given) < 0
        or (ranged and not (len(given) == 2 and given[0] < given[1]))
        or (log and given[0] == 0)
    ):
        raise ValueError(
            f"`{key}` takes {'integers' if whole else 'numbers'} from 0 up, as one value, a list "
            "of choices, (low, high), or (low, high, 'log') with low above 0. "
            f"Received: {key}={values!r}"
        )
    if key in _RATES:
        _checks.rate(key, max(given))
    given = [int(v) if whole else float(v) for v in given]
    if ranged:
        nearest = min(max(default, given[0]), given[1])
        (hp.Int if whole else hp.Float)(
            key, *given, sampling="log" if log else "linear", default=nearest
        )
    elif given[1:]:
        hp.Choice(key, sorted(given), default=min(given, key=lambda v: abs(v - default)))
    else:
        hp.Fixed(key, given[0])
