"""The protocol by which a layer says what it is.

`Stream`, `explain`, `export` and `models` never ask for a layer's class. They ask
`keras_fglstm.graph.asking.traits_of`, which reads the attribute `traits` of this package's layers,
and looks Keras's own up in one table.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np


class Stepper(Protocol):
    """Advances a layer that carries state over time, by the layer's own code."""

    def stream_start(self, inputs: Any) -> tuple:
        """The state before a stay's first step. `inputs` is one step, `(stays, 1, width)`."""

    def stream_step(self, inputs: Any, state: tuple, mask: Any, step: Any) -> tuple:
        """The output and the new state. `step` counts the earlier steps, `(stays, 1, 1)`."""


class Scale(NamedTuple):
    """Each input column's training median, and the lowest and highest values told apart.

    All three are NaN for a column of times.
    """

    median: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Traits:
    """What is known about a layer. The defaults promise nothing about time.

    Attributes:
        per_step: Each step of the output depends on that step of the input alone.
        stepper: What advances the layer, if it carries state from step to step.
        reads_ahead: How the layer uses later steps, and what to use instead.
        stateful: Its output depends on earlier calls.
        fixed_length: It needs to know the number of steps.
        values: What it does with the values of its input.
        scale: Reads its `Scale`, if it has learned one.
        check: Raises a `ValueError` for a raw array that the layer would turn into NaN.
        clock: Takes one raw step, and returns its times and whether anything was measured, both
            `(stays, 1)`, if the layer has a column of times.
    """

    per_step: bool = False
    stepper: Stepper | None = None
    reads_ahead: str | None = None
    stateful: bool = False
    fixed_length: bool = False
    values: Literal["uses", "passes on", "ignores", "buckets"] = "uses"
    scale: Callable[[], Scale] | None = None
    check: Callable[[np.ndarray], None] | None = None
    clock: Callable[[Any], tuple] | None = None


def is_from_keras(function: Any) -> bool:
    """Whether a function or an object is Keras's own. An activation of one's own may mix steps."""
    return getattr(function, "__module__", "").startswith("keras.")
