"""Ask what a call in a model is."""

from typing import Any

from keras_fglstm.graph import keras_layers
from keras_fglstm.graph.walk import Node
from keras_fglstm.traits import Traits


def traits_of(node: Node) -> Traits:
    """What a layer says of itself, or else what is known of it as one of Keras's.

    A layer says it in its attribute `traits`. For a user's layer there are two short forms: the
    attribute `per_step = True`, or the methods of a `Stepper`.
    """
    op = node.op
    if _declares(op, "traits") and isinstance(op.traits, Traits):
        return op.traits
    if _declares(op, "stream_step"):
        return Traits(stepper=op)
    if getattr(op, "per_step", False):
        return Traits(per_step=True)
    return keras_layers.traits_of(node)


def _declares(op: Any, name: str) -> bool:
    """Whether `op` has this attribute, and no user's subclass has changed `call` since."""
    for owner in (op, *type(op).__mro__):
        if name in vars(owner):
            return True
        if "call" in vars(owner) and not owner.__module__.startswith("keras_fglstm."):
            break
    return False


def needs_stay_alone(node: Node, user: str) -> None:
    """Refuse a call whose result depends on earlier calls, or on chance."""
    if traits_of(node).stateful or node.kwargs.get("training"):
        raise ValueError(
            f"{user} needs a prediction that depends on the stay alone. "
            f"Received: {node.name} with stateful=True or training=True."
        )
