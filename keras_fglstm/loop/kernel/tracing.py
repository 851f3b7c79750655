"""Run a Python function on vector registers, and differentiate it in reverse.

A `Tape` offers the functions of `keras.ops` that our equations use. Each writes its instructions at
once and notes how a gradient passes back through it.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir

from keras_fglstm.loop.kernel.vectors import FLOATS, INTEGERS, LANES

_FUSED = ["contract"]  # lets a product and a sum become one instruction
# From -1/2 to 1/2, 2 ** x is (x * x + A + B * x) / (x * x + A - B * x), to 5 parts in 10 million.
_A, _B = 25.0391067, 8.67783884
# Adding this rounds to an integer, and leaves it in the low bits with a float's exponent bias.
_ROUNDER = 1.5 * 2**23 + 127
_LARGEST_EXPONENT = 100.0
_DEGREE = 7  # of the series of `exp`


class Traced:
    """A vector of floats, integers or truth values, with Python's operators.

    Attributes:
        tape: What `keras_fglstm.loop.elementwise` calls in place of `keras.ops`.
        value: The LLVM value.
        slopes: Each operand, with the function that hands it its share of this one's gradient.
    """

    def __init__(self, tape: Tape, value: Any, slopes: Iterable[tuple] = ()) -> None:
        self.tape, self.value, self.slopes = tape, value, list(slopes)
        tape.steps.append(self)

    def _with(self, other: Any, instruction: str, left: Callable, right: Callable) -> Traced:
        other = self.tape.traced(other)
        value = getattr(self.tape.builder, instruction)(self.value, other.value, flags=_FUSED)
        return Traced(self.tape, value, [(self, left), (other, right)])

    def __add__(self, other: Any) -> Traced:
        return self._with(other, "fadd", lambda d: d, lambda d: d)

    def __sub__(self, other: Any) -> Traced:
        return self._with(other, "fsub", lambda d: d, lambda d: -d)

    def __mul__(self, other: Any) -> Traced:
        if self.value.type == INTEGERS:
            return Traced(self.tape, self.tape.builder.mul(self.value, other.value))
        return self._with(other, "fmul", lambda d: d * other, lambda d: d * self)

    def __truediv__(self, other: Any) -> Traced:
        return self._with(other, "fdiv", lambda d: d / other, lambda d: -d * self / other / other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Traced:
        return self.tape.traced(other) - self

    def __rtruediv__(self, other: float) -> Traced:
        return self.tape.traced(other) / self

    def __neg__(self) -> Traced:
        return Traced(self.tape, self.tape.builder.fneg(self.value), [(self, lambda d: -d)])

    def __lt__(self, other: Any) -> Traced:
        return self.tape.compare("<", self, other)

    def __gt__(self, other: Any) -> Traced:
        return self.tape.compare(">", self, other)


class Tape:
    """The trace of one call.

    Args:
        builder: Where the instructions go.

    Attributes:
        kept: The results of `sigmoid` and `tanh`, which are all that their gradients need.
        replayed: What an earlier trace of the same call kept, to use in place of computing it.
        activations: Those results by the id of their operand. One that is here is not computed.
    """

    def __init__(self, builder: Any) -> None:
        self.builder = builder
        self.steps: list[Traced] = []
        self.kept: list[Traced] = []
        self.replayed: list[Traced] = []
        self.activations: dict[int, Traced] = {}

    def traced(self, x: Any) -> Traced:
        """A number or an LLVM value as a `Traced`."""
        if isinstance(x, int | float):
            x = ir.Constant(FLOATS, [float(x)] * LANES)
        return x if isinstance(x, Traced) else Traced(self, x)

    def integers(self, x: Traced) -> Traced:
        """The same bits as int32."""
        return Traced(self, self.builder.bitcast(x.value, INTEGERS))

    def compare(self, operator: str, a: Traced, b: Any) -> Traced:
        integers = a.value.type == INTEGERS
        compare = self.builder.icmp_signed if integers else self.builder.fcmp_ordered
        return Traced(self, compare(operator, a.value, self.traced(b).value))

    def equal(self, a: Traced, b: Any) -> Traced:
        return self.compare("==", a, b)

    def isnan(self, x: Traced) -> Traced:
        return Traced(self, self.builder.fcmp_unordered("uno", x.value, x.value))

    def logical_not(self, x: Traced) -> Traced:
        return Traced(self, self.builder.not_(x.value))

    def where(self, condition: Traced, a: Any, b: Any) -> Traced:
        a, b = self.traced(a), self.traced(b)
        slopes = [
            (a, lambda d: self.where(condition, d, 0.0)),
            (b, lambda d: self.where(condition, 0.0, d)),
        ]
        return Traced(self, self.builder.select(condition.value, a.value, b.value), slopes)

    def cast(self, condition: Traced, dtype: str) -> Traced:
        return self.where(condition, 1.0, 0.0)

    def minimum(self, x: Traced, limit: float) -> Traced:
        return self.where(x > limit, limit, x)  # NaN stays NaN

    def maximum(self, x: Traced, limit: float) -> Traced:
        return self.where(x < limit, limit, x)

    def relu(self, x: Traced) -> Traced:
        return self.where(self.compare("<=", x, 0), 0.0, x)  # with no slope at 0, as in Keras

    def abs(self, x: Traced) -> Traced:
        return self.where(x < 0, -x, x)

    def divide_no_nan(self, a: Any, b: Traced) -> Traced:
        return self.where(self.equal(b, 0), 0.0, a / b)

    def stop_gradient(self, x: Traced) -> Traced:
        return Traced(self, x.value)

    def exp(self, x: Traced) -> Traced:
        """To the last bit, unlike a gate: a decay multiplies values of any size."""
        within = self._clipped(x, _LARGEST_EXPONENT * math.log(2))
        whole, power = self._whole_part(within * math.log2(math.e))
        rest, series = within - whole * math.log(2), self.traced(1 / math.factorial(_DEGREE))
        for n in reversed(range(_DEGREE)):
            series = series * rest + 1 / math.factorial(n)
        y = series * power
        return Traced(self, y.value, [(x, lambda d: d * y)])

    def sigmoid(self, x: Traced) -> Traced:
        y = self._kept(x, lambda: self._logistic(x, 1))
        return Traced(self, y.value, [(x, lambda d: d * (y - y * y))])

    def tanh(self, x: Traced) -> Traced:
        y = self._kept(x, lambda: 2 * self._logistic(x, 2) - 1)
        return Traced(self, y.value, [(x, lambda d: d * (1 - y * y))])

    def _logistic(self, x: Traced, gain: float) -> Traced:
        above, below = self._power_of_two(x * (-gain * math.log2(math.e)))
        return below / (above + below)

    def _kept(self, x: Traced, compute: Callable[[], Traced]) -> Traced:
        if self.replayed:
            self.activations[id(x)] = self.replayed.pop(0)
        elif id(x) not in self.activations:
            self.activations[id(x)] = compute()
        self.kept.append(self.activations[id(x)])
        return self.kept[-1]

    def _power_of_two(self, x: Traced) -> tuple[Traced, Traced]:
        """As a fraction, so that a sigmoid needs one division. The whole part is an exponent."""
        x = self._clipped(x, _LARGEST_EXPONENT)
        whole, power = self._whole_part(x)
        rest = x - whole
        even = rest * rest + _A
        return (rest * _B + even) * power, rest * -_B + even

    def _clipped(self, x: Traced, limit: float) -> Traced:
        return self.maximum(self.minimum(x, limit), -limit)

    def _whole_part(self, x: Traced) -> tuple[Traced, Traced]:
        """The nearest whole number, and 2 to its power."""
        builder, rounder = self.builder, self.traced(_ROUNDER).value
        rounded = builder.fadd(x.value, rounder)
        bits = builder.shl(builder.bitcast(rounded, INTEGERS), ir.Constant(INTEGERS, [23] * LANES))
        whole, power = builder.fsub(rounded, rounder), builder.bitcast(bits, FLOATS)
        return Traced(self, whole), Traced(self, power)

    def gradient(
        self, outputs: Sequence[Traced], upstream: Sequence[Traced], inputs: Sequence[Traced]
    ) -> list[Traced]:
        """The gradient of each input. LLVM drops the instructions that none of them needs."""
        gradients = {id(y): d for y, d in zip(outputs, upstream, strict=True)}
        for step in self.steps[::-1]:
            for operand, slope in step.slopes if id(step) in gradients else ():
                share, earlier = slope(gradients[id(step)]), gradients.get(id(operand))
                gradients[id(operand)] = share if earlier is None else earlier + share
        return [self.traced(gradients.get(id(x), 0.0)) for x in inputs]
