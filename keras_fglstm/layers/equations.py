"""The cells' equations, which the portable loop calls on tensors and the kernels trace."""

from collections.abc import Callable, Sequence
from typing import Any

from keras_fglstm.loop import elementwise


def lstm_step(sums: Sequence, c: Any, gate: Callable, squash: Callable) -> tuple:
    """Equations 2 to 6 of the FG-LSTM paper. Returns the new `(h, c)`.

    `sums` holds `W x + U h + b` of the input gate, the forget gate, the
    candidate and the output gate, each over the unit's own group (equation 7).
    """
    i, f, g, o = sums
    c = gate(f) * c + gate(i) * squash(g)
    h = gate(o) * squash(c)
    return h, c


def fade(z: Any) -> Any:
    """GRU-D's decay."""
    return elementwise.exp(-elementwise.relu(z))


def impute(x: Any, m: Any, last: Any, decay: Any) -> Any:
    return m * x + (1 - m) * decay * last  # standardized values decay to 0, the training centre


def remember(x: Any, m: Any, last: Any) -> Any:
    return m * x + (1 - m) * last


def gru_update(z: Any, candidate: Any, h: Any) -> Any:
    return candidate + z * (h - candidate)
