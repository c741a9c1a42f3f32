"""Transposition, a square of registers at a time."""

from collections.abc import Callable

from hpc_lcc.kernels.source.emitter import Emitter, generated
from hpc_lcc.kernels.source.objects import Object, address, size, stride
from hpc_lcc.kernels.source.values import Value, integer, interleave

_BAND = 64
"""Rows that are finished together, so that each cache line is used whole while it is at hand."""


def transpose(itemsize: int) -> Callable[..., int]:
    entry = integer(itemsize)
    side = 16 if itemsize == 1 else 8

    @generated
    def move_square(code: Emitter, source: Value, source_pitch: Value, target: Value, pitch: Value) -> None:
        rows = [code.load(source + source_pitch * i, entry, side) for i in range(side)]
        for _ in range(side.bit_length() - 1):  # Each perfect shuffle rotates an entry's index by one bit.
            pairs = zip(rows[: side // 2], rows[side // 2 :], strict=True)
            rows = [half for pair in pairs for half in interleave(pair).split(side)]
        for i, row in enumerate(rows):
            code.store(target + pitch * i, row)

    @generated
    def move_entry(code: Emitter, source: Value, target: Value) -> None:
        code.store(target, code.scalar(source, entry))

    def kernel(a: Object, out: Object, upper: int) -> int:
        """out[lane, item, i, j] = a[lane, item, j, i]; if `upper`, only for j > i. Rows are contiguous."""
        rows, columns, source_pitch, pitch = size(out, 2), size(out, 3), stride(a, 2), stride(out, 2)
        for lane in range(size(out, 0)):
            for item in range(size(out, 1)):
                source, target = address(a, lane, item), address(out, lane, item)
                for band in range(0, rows, _BAND):
                    for j in range(band * upper, columns, side):
                        for i in range(band, min(rows, band + _BAND), side):
                            start = source + j * source_pitch + i * itemsize
                            end = target + i * pitch + j * itemsize
                            if i + side <= rows and j + side <= columns and (j > i or not upper):
                                move_square(start, source_pitch, end, pitch)
                                continue
                            for y in range(min(side, rows - i)):
                                for x in range(max(0, i + y + 1 - j) * upper, min(side, columns - j)):
                                    move_entry(
                                        start + x * source_pitch + y * itemsize,
                                        end + y * pitch + x * itemsize,
                                    )
        return 0

    return kernel
