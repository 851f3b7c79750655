"""The portable time loop, in `keras.ops`, for all that the fused kernel does not run.

The forward pass keeps only the state at the start of each block of steps. The backward pass runs
each block again and differentiates it while it is still in cache. So memory stays small, and the
number of steps can depend on the data.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
from keras import ops, tree

from keras_fglstm.loop import arithmetic
from keras_fglstm.loop.backend import Tensor, backend

EAGER_VALUES = 30_000_000  # states over all steps, above which PyTorch recomputes to save memory


class Job(NamedTuple):
    """One independent recurrence. Each field is a tuple of tensors.

    Attributes:
        weights: The same at every step. They may be nested.
        states: What one step hands to the next.
        inputs: Each is `(steps, ...)`. In a Python loop, any but the first may be a list of steps.
        constants: Like `weights`, but never differentiated: a dropout mask, say.
        step_constants: Like `inputs`, but never differentiated: each step's time, say.
        ends: Empty, or one int32 tensor with the step from which on a state's value is held.
    """

    weights: tuple
    states: tuple
    inputs: tuple
    constants: tuple = ()
    step_constants: tuple = ()
    ends: tuple = ()


# Takes a job cut down to one step, and returns the new states. Equal steps share compiled code.
Step = Callable[[Job], tuple]


class _Plan(NamedTuple):
    step: Step
    record: int
    block: int = 1
    keep: bool = False


def scan(
    step: Step, jobs: Sequence[Job], record: int = 0, training: bool = False, unroll: bool = False
) -> tuple[tuple[tuple, tuple], ...]:
    """Run `step` along each job.

    Args:
        step: The recurrence. It must be hashable.
        jobs: Independent jobs with the same number of steps.
        record: How many of the states, from the first, to return for every step. What is recorded
            after a job's last end is undefined, and may be left off.
        training: Whether a gradient is likely to be taken.
        unroll: Use a Python loop.

    Returns:
        For each job, its final states and the recorded ones, `(steps, ...)`.
    """
    plan, first = _Plan(step, record), jobs[0].inputs[0]
    if unroll or first.shape[0] == 1:
        return tuple(_advance(plan, job, 0) for job in jobs)
    if not backend.compiles:
        return tuple(_eager(plan, job) for job in jobs)
    if backend.may_be_exported(training):
        return tuple(_forward(plan, job)[0] for job in jobs)

    # Longer blocks keep fewer states and add up weight gradients less often, but compile slower.
    if (
        sum(math.prod(w.shape) for job in jobs for w in tree.flatten(job.weights))
        > backend.many_weights
    ):
        plan = plan._replace(block=2)
    steps, size = ops.shape(first)[0], _capacity(first, plan.block)
    padded = not (isinstance(size, int) and size == steps)
    results = backend.with_gradient(
        lambda jobs, keep: _forward_all(plan._replace(keep=keep), jobs),
        functools.partial(_gradient, plan),
        tuple(_pad(job, steps, size) if padded else job for job in jobs),
        bool(training),
    )
    return tuple((states, tuple(r[:steps] for r in recorded)) for states, recorded in results)


def _capacity(sequence: Tensor, multiple: int) -> Tensor:
    """The length to pad `sequence`'s first axis to.

    XLA compiles once a shape, so lengths that may vary from call to call share powers of two.
    """
    length = ops.shape(sequence)[0]
    if not backend.length_varies(sequence):
        return length + -length % multiple
    if isinstance(length, int):
        return max(64, 1 << (length - 1).bit_length())
    sizes = ops.convert_to_tensor([64 << i for i in range(24)], "int32")
    return sizes[ops.sum(ops.cast(sizes < length, "int32"))]


def _along(function: Callable[[Any], Any], job: Job) -> Job:
    """Apply `function` to everything in `job` that has a time axis."""
    return job._replace(
        inputs=tuple(map(function, job.inputs)),
        step_constants=tuple(map(function, job.step_constants)),
    )


def _pad(job: Job, steps: Tensor, size: Tensor) -> Job:
    def pad(x: Tensor) -> Tensor:
        return ops.concatenate([x, ops.zeros((size - steps, *ops.shape(x)[1:]), x.dtype)])

    return _along(pad, job)._replace(ends=job.ends or (ops.cast(steps, "int32"),))


def _advance(plan: _Plan, job: Job, start: Tensor) -> tuple[tuple, tuple]:
    """Take all of a job's steps, of which the first is step number `start`."""
    states, history, count = job.states, [], job.inputs[0].shape[0]
    rows = _along(lambda x: iter(x if isinstance(x, list) else ops.unstack(x, count)), job)
    for t in range(count):
        new = plan.step(_along(next, rows)._replace(states=states))
        if job.ends:
            ends = job.ends * (len(states) // len(job.ends))
            triples = zip(ends, new, states, strict=True)
            new = tuple(arithmetic.select(end > start + t, n, s) for end, n, s in triples)
        states = new
        history.append(states[: plan.record])
    return states, tuple(ops.stack(list(h)) for h in zip(*history, strict=True))


def _eager(plan: _Plan, job: Job) -> tuple[tuple, tuple]:
    """The loop for PyTorch, which differentiates it without help."""
    length = max(int(ops.max(job.ends[0])), 1) if job.ends else len(job.inputs[0])
    if length < len(job.inputs[0]):  # even a slice of everything costs its gradient a copy
        job = _along(operator.itemgetter(slice(length)), job)
    if length * math.prod(job.states[0].shape) < EAGER_VALUES:
        return _advance(plan, job, 0)
    states, parts = job.states, []
    for start in range(0, length, 16):
        part = _along(operator.itemgetter(slice(start, start + 16)), job)._replace(states=states)
        states, recorded = keras.remat(functools.partial(_advance, plan, part, start))()
        parts.append(recorded)
    return states, tuple(ops.concatenate(list(p)) for p in zip(*parts, strict=True))


def _blocks(size: int, x: Tensor) -> Tensor:
    steps, *rest = ops.shape(x)
    return ops.reshape(x, (steps // size, size, *rest))


def _steps(buffer: Any) -> Tensor:
    x = backend.finish(buffer)
    blocks, size, *rest = ops.shape(x)
    return ops.reshape(x, (blocks * size, *rest))


def _in_blocks(plan: _Plan, job: Job) -> tuple[Job, Tensor, Tensor]:
    """The job with `(blocks, steps, ...)` inputs, how many blocks there are and how many to run."""
    job = _along(functools.partial(_blocks, plan.block), job)
    blocks = ops.shape(job.inputs[0])[0]
    if not job.ends:
        return job, blocks, blocks
    trips = (ops.maximum(ops.max(job.ends[0]), 1) + plan.block - 1) // plan.block
    # A broadcast inside the loop would keep XLA from vectorizing it.
    ends = tuple(ops.broadcast_to(job.ends[0], ops.shape(state)) for state in job.states)
    return job._replace(ends=ends), blocks, trips


def _write(buffers: tuple, index: Tensor, values: tuple) -> tuple:
    return tuple(backend.write(b, index, v) for b, v in zip(buffers, values, strict=False))


def _read(tensors: tuple, index: Tensor) -> tuple:
    return tuple(backend.read(tensor, index) for tensor in tensors)


def _forward(plan: _Plan, job: Job) -> tuple[tuple, tuple]:
    job, blocks, trips = _in_blocks(plan, job)

    def body(i: Tensor, states: tuple, recorded: tuple, kept: tuple) -> tuple:
        block = _along(lambda x: backend.read(x, i), job)._replace(states=states)
        new, history = _advance(plan, block, i * plan.block)
        return i + 1, new, _write(recorded, i, history), _write(kept, i, states)

    recorded = tuple(
        backend.new_buffer(blocks, ops.stack([s] * plan.block)) for s in job.states[: plan.record]
    )
    kept = tuple(backend.new_buffer(blocks, s) for s in job.states if plan.keep)
    _, states, recorded, kept = ops.while_loop(
        lambda i, *_: i < trips, body, (0, job.states, recorded, kept)
    )
    return (states, tuple(map(_steps, recorded))), tuple(map(backend.finish, kept))


def _backward(plan: _Plan, job: Job, kept: tuple, upstream: tuple) -> tuple:
    job, blocks, trips = _in_blocks(plan, job)
    d_recorded = tuple(_blocks(plan.block, d) for d in upstream[1])

    def body(i: Tensor, d_weights: tuple, d_states: tuple, d_inputs: tuple) -> tuple:
        block = _along(lambda x: backend.read(x, i), job)
        d_outputs = d_states + _read(d_recorded, i)

        def weighted(weights: tuple, states: tuple, inputs: tuple) -> Tensor:
            varied = block._replace(weights=weights, states=states, inputs=inputs)
            states, history = _advance(plan, varied, i * plan.block)
            return sum(ops.sum(y * d) for y, d in zip(states + history, d_outputs, strict=True))

        more, d_states, d_block = ops.grad(weighted, (0, 1, 2))(
            job.weights, _read(kept, i), block.inputs
        )
        total = tree.map_structure(ops.add, d_weights, more)
        return i - 1, total, d_states, _write(d_inputs, i, d_block)

    zeros = tree.map_structure(ops.zeros_like, job.weights)
    d_inputs = tuple(backend.new_buffer(blocks, x[0]) for x in job.inputs)
    _, d_weights, d_states, d_inputs = ops.while_loop(
        lambda i, *_: i >= 0, body, (trips - 1, zeros, upstream[0], d_inputs)
    )
    return d_weights, d_states, tuple(map(_steps, d_inputs))


_forward_one, _backward_one = backend.compiled(_forward), backend.compiled(_backward)


@functools.partial(backend.compiled, xla=False)
def _forward_all(plan: _Plan, jobs: tuple) -> tuple:
    return tuple(zip(*(_forward_one(plan, job) for job in jobs), strict=True))


@functools.partial(backend.compiled, xla=False)
def _backward_all(plan: _Plan, jobs: tuple, kept: tuple, upstream: tuple) -> tuple:
    return tuple(_backward_one(plan, *each) for each in zip(jobs, kept, upstream, strict=True))


def _gradient(plan: _Plan, jobs: tuple, kept: tuple, upstream: tuple) -> tuple:
    gradients = _backward_all(plan, jobs, kept, upstream)
    blanks = tree.map_structure(lambda _: None, jobs)
    return tuple(
        blank._replace(weights=weights, states=states, inputs=inputs)
        for (weights, states, inputs), blank in zip(gradients, blanks, strict=True)
    )
