"""The LSTM's equations, which the portable loop calls on tensors and the kernel traces."""

from collections.abc import Callable, Sequence
from typing import Any


def lstm_step(sums: Sequence, c: Any, gate: Callable, squash: Callable) -> tuple:
    """Equations 2 to 6 of the FG-LSTM paper. Returns the new `(h, c)`.

    `sums` holds `W x + U h + b` of the input gate, the forget gate, the
    candidate and the output gate, each over the unit's own group (equation 7).
    """
    i, f, g, o = sums
    c = gate(f) * c + gate(i) * squash(g)
    h = gate(o) * squash(c)
    return h, c
