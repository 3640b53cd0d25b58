"""Elementary functions of one register. LLVM would call the C library once per lane instead.

Each is good to a few units in the last place, and keeps NaN, infinity and the sign of zero.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from mpgraph.runtime.vector_ir import Register, call, type_suffix

# ln 2 in two parts, the first short enough that its product with an exponent is exact.
_LN2_HIGH = {32: 0.693359375, 64: float.fromhex("0x1.62e42feep-1")}
_LN2_LOW = {32: math.log(2) - _LN2_HIGH[32], 64: 1.9082149292705877e-10}
# Likewise pi. `sin(math.pi)` is what a float64 leaves out of it.
_PI_HIGH = float.fromhex("0x1.921fb54p1")
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)


def maximum(a: Register, b: Register) -> Register:
    larger = (b > a).select(b, a)  # Already NaN if `a` is.
    return (b != b).select(b, larger) if a.is_float else larger


def minimum(a: Register, b: Register) -> Register:
    smaller = (b < a).select(b, a)
    return (b != b).select(b, smaller) if a.is_float else smaller


def _clamp(x: Register, low: float, high: float) -> Register:
    x = (x < low).select(low, x)
    return (x > high).select(high, x)


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _fit(function: Callable[[float], float], degree: int, low: float, high: float) -> list[float]:
    """The coefficients of a polynomial close to `function` on the interval, lowest power first."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return list(series.convert(kind=np.polynomial.Polynomial).coef)


def _format(x: Register) -> tuple[Any, int, int]:
    """NumPy's facts on the float type, the bits of its fraction, and the bias of its exponent."""
    info = np.finfo(f"float{x.bits}")
    return info, info.nmant, info.maxexp - 1


def _reduce_exp(x: Register, bias: int) -> tuple[Register, Register, list[float]]:
    """`(n, r, rest)` with exp(x) = 2^n (1 + r + r^2 rest(r)).

    `bias` is added to `n`, which is then shifted to where a float has its exponent.
    """
    _, fraction_bits, _ = _format(x)
    # Adding this rounds to a whole number, and leaves that in the low bits.
    rounder = 1.5 * 2.0**fraction_bits + bias
    shifted = x * (1 / math.log(2)) + rounder
    n = shifted - rounder
    r = n * -_LN2_LOW[x.bits] + (n * -_LN2_HIGH[x.bits] + x)
    if x.bits == 32:
        rest = _fit(lambda t: sum(t**k / math.factorial(k + 2) for k in range(12)), 4, -0.35, 0.35)
    else:
        rest = [1 / math.factorial(k + 2) for k in range(12)]
    return shifted.convert("bitcast", ir.IntType(x.bits)) << fraction_bits, r, rest


def _split_exp(x: Register) -> tuple[Register, Register]:
    """`(n, p)` with exp(x) = 2^n (1 + p)."""
    n, r, rest = _reduce_exp(x, 0)
    return n, _polynomial(r, rest) * (r * r) + r


def _clamped_exp(x: Register, high: bool) -> Register:
    """A quicker `exp` that is 0 or infinite a little early: 2^n itself leaves the range there."""
    bias = _format(x)[2]
    lowest, highest = -bias * math.log(2), (bias + 1) * math.log(2)
    x = _clamp(x, lowest, highest) if high else (x < lowest).select(lowest, x)
    n, r, rest = _reduce_exp(x, bias)
    return _polynomial(r, [1, 1, *rest]) * n.convert("bitcast", x.type.element)


def exp_up_to_zero(x: Register) -> Register:
    return _clamped_exp(x, high=False)


def sigmoid(x: Register) -> Register:
    return 1 / (_clamped_exp(-x, high=True) + 1)


def _times_power_of_two(x: Register, n: Register) -> Register:
    """For the `n` of `_split_exp`. Adding to the exponent works where 2^n alone would overflow."""
    return (x.convert("bitcast", ir.IntType(x.bits)) + n).convert("bitcast", x.type.element)


def _exp_limits(x: Register) -> tuple[float, float]:
    """The least and the greatest number of this type whose exponential is a normal float."""
    info = _format(x)[0]

    def towards_zero(limit: float) -> float:
        rounded = info.dtype.type(limit)
        return float(rounded if abs(float(rounded)) <= abs(limit) else np.nextafter(rounded, 0))

    return towards_zero(math.log(info.tiny)), towards_zero(math.log(info.max))


def exp(x: Register) -> Register:
    """Results too small for a normal float are 0, since arithmetic on them is many times slower."""
    n, p = _split_exp(x)
    low, high = _exp_limits(x)
    result = (x < low).select(0, _times_power_of_two(p + 1, n))
    return (x <= high).select(result, x + math.inf)  # A NaN stays one.


def _expm1_in_range(x: Register) -> Register:
    n, p = _split_exp(x)
    half = _times_power_of_two(x.like(0.5), n)
    return (half * p + (half - 0.5)) * 2


def _unless_tiny(x: Register, result: Register) -> Register:
    """For a function that is `x` near 0. This keeps denormal floats and the sign of zero."""
    return (abs(x) < float(_format(x)[0].eps) / 4).select(x, result)


def expm1(x: Register) -> Register:
    # At -40 the result has already been rounded to -1.
    return _unless_tiny(x, _expm1_in_range(_clamp(x, -40, _exp_limits(x)[1] + 0.1)))


def tanh(x: Register) -> Register:
    grown = _expm1_in_range(_clamp(x, -20, 20) * 2)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def log(x: Register) -> Register:
    """x = m 2^n with m near 1, and log m = 2 atanh((m - 1) / (m + 1))."""
    info, fraction_bits, _ = _format(x)
    ints = ir.IntType(x.bits)
    denormal = x < float(info.tiny)
    bits = denormal.select(x * 2.0**64, x).convert("bitcast", ints)
    exponent = (bits - x.like(math.sqrt(0.5)).convert("bitcast", ints)) >> fraction_bits
    m = (bits - (exponent << fraction_bits)).convert("bitcast", x.type.element)
    n = denormal.select(exponent - 64, exponent).cast(x.type.element)
    s = (m - 1) / (m + 1)
    series = [2 / (2 * k + 1) for k in range(5 if x.bits == 32 else 11)]
    finite = n * math.log(2) + s * _polynomial(s * s, series)
    special = (x == 0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(finite, special)


def log1p(x: Register) -> Register:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return _unless_tiny(x, log(rounded) + (lost == lost).select(lost, 0))


def log1p_up_to_one(x: Register) -> Register:
    """`log1p` for x from 0 to 1, as softplus needs it. A quarter of the cost, in float32."""
    if x.bits > 32:
        return log1p(x)
    rest = _fit(lambda t: (math.log1p(t) - t) / t**2, 8, 0, 1)
    return (_polynomial(x, rest) * x + 1) * x


def power(x: Register, y: Register) -> Register:
    """exp(y log |x|). That multiplies the logarithm's error by y, so float32 works in float64."""
    if x.bits == 64:
        return x.intrinsic("pow", y)
    size, double = abs(x), ir.DoubleType()
    result = exp(y.cast(double) * log(size.cast(double))).cast(x.type.element)
    is_one = (y == 0) | (x == 1) | ((size == 1) & (abs(y) == math.inf))
    result = is_one.select(1, result)
    whole, half = y.intrinsic("rint") == y, y * 0.5
    odd = whole & (half.intrinsic("rint") != half)
    result = odd.select(result.intrinsic("copysign", x), result)
    return ((x < 0) & (size < math.inf) & ~whole).select(math.nan, result)


def normal_cdf(x: Register) -> Register:
    """The tail is exp(-x^2 / 2) times a slowly varying function of t = 1 / (1 + 0.3 |x|)."""
    if x.bits == 64:
        return _lane_by_lane("erfc", x * -math.sqrt(0.5)) * 0.5

    def slow_part(t: float) -> float:
        distance = (1 / t - 1) / 0.3
        return math.erfc(distance * math.sqrt(0.5)) / 2 * math.exp(distance**2 / 2) / t

    t = 1 / (abs(x) * 0.3 + 1)
    fit = _fit(lambda centred: slow_part(centred + 0.6), 8, -0.42, 0.4)
    tail = exp(x * x * -0.5) * t * _polynomial(t - 0.6, fit)
    return (x < 0).select(tail, 1 - tail)


def _lane_by_lane(name: str, x: Register) -> Register:
    builder, result = x.builder, x.value
    for lane in map(ir.IntType(32), range(x.type.count)):
        value = call(builder, name, x.type.element, [builder.extract_element(x.value, lane)])
        result = builder.insert_element(result, value, lane)
    return x.wrap(result)


def _sine(x: Register, name: str, half_turns: float) -> Register:
    """sin(x + half_turns pi). The angle is reduced in float64, which is exact enough up to 1e7."""
    if x.bits == 64:
        return x.intrinsic(name)
    builder = x.builder
    wide = x.cast(ir.DoubleType())
    k = (wide * (1 / math.pi) + half_turns).intrinsic("rint")
    turns = k - half_turns
    r = (turns * -_PI_LOW + (turns * -_PI_HIGH + wide)).cast(x.type.element)
    near = r * _polynomial(r * r, [(-1) ** i / math.factorial(2 * i + 1) for i in range(7)])
    near = ((k.cast(ir.IntType(32)) & 1) == 1).select(-near, near)
    huge = abs(x) > 1e7
    with builder.if_then(huge.any(), likely=False):
        builder.ret(huge.select(x.intrinsic(name), near).value)
    return near


def sin(x: Register) -> Register:
    return _sine(x, "sin", 0)


def cos(x: Register) -> Register:
    return _sine(x, "cos", 0.5)


def _has_sign_bit(x: Register) -> Register:
    return x.like(1).intrinsic("copysign", x) < 0


def arctan2(y: Register, x: Register) -> Register:
    """The angle is mirrored into [0, pi/4], and turned back by pi/4 if it is above pi/8."""
    steep = abs(y) > abs(x)
    low, high = steep.select(abs(x), abs(y)), steep.select(abs(y), abs(x))
    t = (high == 0).select(low, (low == high).select(1, low / high))  # For 0 / 0 and inf / inf.
    turned = t > math.tan(math.pi / 8)
    t = turned.select((t - 1) / (t + 1), t)
    series = [(-1) ** k / (2 * k + 1) for k in range(9 if x.bits == 32 else 20)]
    angle = t * _polynomial(t * t, series)
    angle = turned.select(angle + math.pi / 4, angle)
    angle = steep.select(math.pi / 2 - angle, angle)
    angle = _has_sign_bit(x).select(math.pi - angle, angle)
    return angle.intrinsic("copysign", y)


def arccos(x: Register) -> Register:
    return arctan2(((1 - x) * (1 + x)).intrinsic("sqrt"), x)


def sign(x: Register) -> Register:
    return (x > 0).select(1, (x < 0).select(-1, (x == 0).select(0, x)))


def _fmod(a: Register, b: Register) -> Register:
    """|a| modulo |b| with the sign of `a`, exactly. Only extreme operands need the C library."""
    builder, size, step = a.builder, abs(a), abs(b)
    times = (size / step).intrinsic("floor")  # Rounding can make it 1 too large.
    rest = (-times).intrinsic("fma", step, size)
    rest = (rest < 0).select(rest.plus(step), rest).intrinsic("copysign", a)
    extreme = (times >= 2.0 ** _format(a)[1]) | (step == math.inf)
    with builder.if_then(extreme.any(), likely=False):
        builder.ret(builder.frem(a.value, b.value))
    return rest


def _rounds_up(rest: Register, b: Register) -> Register:
    """Whether a division towards zero that left `rest` gave more than the floor."""
    return (rest != 0) & ((rest < 0) ^ (b < 0))


def _divide_integers(a: Register, b: Register) -> tuple[Register, Register]:
    """NumPy's divmod. The CPU would trap on a divisor of 0, and on the least integer over -1."""
    builder = a.builder
    negates = (b < 0) & (b == -1)
    safe = ((b == 0) | negates).select(1, b)
    times = a.wrap((builder.sdiv if a.signed else builder.udiv)(a.value, safe.value))
    rest = a - times * safe
    times = (b == 0).select(0, negates.select(-a, times))
    up = _rounds_up(rest, b)
    return up.select(times - 1, times), up.select(rest + b, rest)


def remainder(a: Register, b: Register) -> Register:
    """It has the sign of `b`."""
    if not a.is_float:
        return _divide_integers(a, b)[1]
    rest = as_subroutine(_fmod)(a, b)
    return _rounds_up(rest, b).select(rest.plus(b), rest).intrinsic("copysign", b)


def floor_divide(a: Register, b: Register) -> Register:
    """It agrees with `remainder`: 1 // 0.1 is 9, although 1 / 0.1 rounds to 10."""
    if not a.is_float:
        return _divide_integers(a, b)[0]
    rest = as_subroutine(_fmod)(a, b)
    times = a.minus(rest) / b
    times = _rounds_up(rest, b).select(times - 1, times)
    whole = times.intrinsic("floor")
    whole = (times - whole > 0.5).select(whole + 1, whole)
    return (b == 0).select(a / b, whole.intrinsic("copysign", a / b))


def as_subroutine(function: Callable[..., Register]) -> Callable[..., Register]:
    """Emit `function` once per register type and call it: building LLVM code in Python is slow."""

    def caller(*operands: Register) -> Register:
        x = operands[0]
        module, name = x.builder.module, f"{function.__name__}.{type_suffix(x.type)}"
        if name not in module.globals:
            kind = ir.FunctionType(x.type, [x.type] * len(operands))
            subroutine = ir.Function(module, kind, name)
            subroutine.attributes.add("alwaysinline")
            builder = ir.IRBuilder(subroutine.append_basic_block())
            builder.ret(function(*(Register(builder, arg) for arg in subroutine.args)).value)
        return x.wrap(x.builder.call(module.globals[name], [each.value for each in operands]))

    return caller
