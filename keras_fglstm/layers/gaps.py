"""Take the masked steps out of a batch for the portable loop, and put its outputs back in place."""

from keras import ops

from keras_fglstm.loop.backend import Tensor


def close_gaps(sequences: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Move each stay's live steps to the front, so that the loop can stop at the longest stay.

    Returns the `(steps, batch, width)` inputs and each stay's number of live steps.
    """
    batch, steps, width = ops.shape(sequences)
    position = ops.arange(steps, dtype="int32")
    order = ops.argsort(ops.where(mask, position, position + steps), axis=1)
    counts = ops.sum(ops.cast(mask, "int32"), axis=1)
    live = ops.expand_dims(position, 1) < counts
    rows = ops.transpose(order) + ops.arange(batch, dtype="int32") * steps
    inputs = ops.take(ops.reshape(sequences, (-1, width)), rows, axis=0)
    # A NaN at a masked step would otherwise reach the gradient.
    return ops.where(ops.expand_dims(live, -1), inputs, 0.0), counts


def reopen_gaps(recorded: Tensor, initial: Tensor, mask: Tensor) -> Tensor:
    """Undo `close_gaps` for `(steps, batch, width)` outputs, and give `(batch, steps, width)`.

    Each step shows the latest output, which is the initial one until a step is live.
    """
    history = ops.concatenate([ops.expand_dims(initial, 0), recorded])
    _, batch, width = ops.shape(history)
    stays = ops.expand_dims(ops.arange(batch, dtype="int32"), 1)
    rows = ops.cumsum(ops.cast(mask, "int32"), axis=1) * batch + stays
    return ops.take(ops.reshape(history, (-1, width)), rows, axis=0)
