"""Long integers times a scale, rounded once to float64."""

from collections.abc import Callable

from llvmlite import ir

from hpc_lcc.kernels.cpu import vector_bytes
from hpc_lcc.kernels.source.emitter import Emitter, Variable, generated
from hpc_lcc.kernels.source.objects import Object, address, size, stride
from hpc_lcc.kernels.source.values import F64, I32, I64, LOW_HALF, Value

_NAN = 0x7FF8 << 48


def _leading_bits(code: Emitter, source: Value, digits: Value, pitch: Value, negative: Value) -> list[Value]:
    """Of the magnitudes: the first 64 bits, the power of two that they count, and the rest's union."""
    zeros = code.zeros(I64, negative.count)
    carry = Variable(negative & 1)
    recent = [Variable(zeros) for _ in range(3)]  # The last two digits, and the union of those before.
    best = [Variable(zeros) for _ in range(4)]
    with code.loop(digits) as position:
        stored = code.load(source + position * pitch, I32, negative.count).to(I64)
        total = ((stored ^ negative) & LOW_HALF) + carry.value
        digit, carry.value = total & LOW_HALF, total >> 32
        second, third, rest = (variable.value for variable in recent)
        for variable, value in zip(best, (digit << 32 | second, third, rest, position), strict=True):
            variable.value = variable.value.replace(digit > 0, value)
        for variable, value in zip(recent, (digit, second, rest | third), strict=True):
            variable.value = value
    top, third, rest, position = (variable.value for variable in best)
    shift = top.call(f"ctlz.{top.suffix}", code.constant(ir.IntType(1), 0)) & 31
    third <<= shift
    return [top << shift | third >> 32, (position - 1) * 32 - shift, rest | third & LOW_HALF]


def _high_product(a: Value, b: Value) -> Value:
    """a b / 2^64 of unsigned words, too small by less than 3."""
    a_high, b_high = a.unsigned_shift(32), b.unsigned_shift(32)
    crossed = (a_high * (b & LOW_HALF)).unsigned_shift(32) + ((a & LOW_HALF) * b_high).unsigned_shift(32)
    return a_high * b_high + crossed


def to_floats() -> Callable[..., int]:
    count = vector_bytes() // 4

    @generated
    def one_vector(
        code: Emitter,
        source: Value,
        digits: Value,
        pitch: Value,
        factor: Value,
        exponent: Value,
        target: Value,
        available: Value,
    ) -> None:
        negative = code.load(source + (digits - 1) * pitch, I32, count).to(I64) >> 63
        head, power, rest = _leading_bits(code, source, digits, pitch, negative)
        # With a sticky last bit, 63 bits round as the whole number does.
        exact = head.unsigned_shift(1) | (head | rest.unsigned_minimum(1)) & 1
        # The product is short by less than 5, which is less than 3 once halved and cut.
        product = _high_product(head, factor).unsigned_shift(1)
        low, high = (
            bound.replace(factor.equals(0), exact).to(F64, unsigned=True).view(I64)
            for bound in (product, product + 3)
        )
        power += exponent + 1
        biased = (low >> 52) + power
        result = (low + (power << 52) | negative << 63).replace(
            (low < high) | (biased < 2) | (biased > 2046), _NAN
        )
        code.store(target, result.replace(head.equals(0), 0), available)

    def kernel(numbers: Object, factor: int, exponent: int, out: Object) -> int:
        """Round the numbers that `to_digits` wrote, times 2^exponent, and times factor / 2^64 unless it is 0.

        The factor is the first 64 bits of a longer one. The result is NaN where that leaves the rounding in
        doubt, and near or past the limits of normal floats.
        """
        length = size(out, 0)
        for i in range(0, length, count):
            source = address(numbers, 0, i)
            one_vector(
                source, size(numbers, 0), stride(numbers, 0), factor, exponent, address(out, i), length - i
            )
        return 0

    return kernel
