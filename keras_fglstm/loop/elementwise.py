"""Operations for equations that both loops run: on tensors, and on a kernel's traced vectors."""

from collections.abc import Callable
from typing import Any

from keras import ops

from keras_fglstm.loop import arithmetic


def _on_either(name: str, on_tensors: Callable | None = None) -> Callable:
    def operation(*operands: Any) -> Any:
        # Only a traced vector has a tape. Its class is not imported, as that would import Numba.
        tapes = [x.tape for x in operands if type(x).__name__ == "Traced"]
        return (getattr(tapes[0], name) if tapes else on_tensors or getattr(ops, name))(*operands)

    return operation


abs = _on_either("abs")
cast = _on_either("cast")
divide_no_nan = _on_either("divide_no_nan")
equal = _on_either("equal")
exp = _on_either("exp")
isnan = _on_either("isnan")
logical_not = _on_either("logical_not")
maximum = _on_either("maximum")
minimum = _on_either("minimum")
relu = _on_either("relu")
select = _on_either("where", arithmetic.select)
stop_gradient = _on_either("stop_gradient")
where = _on_either("where")
