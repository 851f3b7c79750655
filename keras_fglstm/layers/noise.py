"""Dropout and zoneout, drawn for a whole sequence before the loop starts.

Zoneout needs a coin for each unit at each step, which would cost more than the step itself. Each
unit has one random 32-bit integer instead, and each step a random odd multiplier: the wrapped
product is uniform again, and unrelated to the product at any other step.
"""

from typing import NamedTuple

from keras_fglstm.loop import elementwise
from keras_fglstm.loop.backend import Tensor


class Noise(NamedTuple):
    """One call's draws. Those that are not in use are None.

    Attributes:
        input_scale: `(stays, width)`: dropout's factor on the input.
        feedback: `(stays, units)`: recurrent dropout's factor on the h that is fed back.
        unit_draws: `(stays, units)`: zoneout's integers.
        step_draws: `(steps, states)`: its multipliers, for the steps that a stay takes in turn.
    """

    input_scale: Tensor | None = None
    feedback: Tensor | None = None
    unit_draws: Tensor | None = None
    step_draws: Tensor | None = None


def threshold(probability: float) -> int:
    """The int32 that a uniform one is below with this probability."""
    return int(probability * 2**32) - 2**31


def zoned_at_random(new: Tensor, old: Tensor, draws: tuple, limit: Tensor) -> Tensor:
    """Zoneout in training, from a unit's draw and a step's."""
    moves = elementwise.logical_not(draws[0] * draws[1] < limit)
    return elementwise.select(moves, new, old)


def zoned_on_average(new: Tensor, old: Tensor, share: Tensor) -> Tensor:
    """Zoneout's expectation."""
    return share * old + (1 - share) * new
