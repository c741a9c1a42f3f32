"""Transposition, a square of registers at a time."""

from collections.abc import Callable

from hpc_lcc.kernels.source.emitter import Emitter, generated
from hpc_lcc.kernels.source.objects import Object, address, size, stride
from hpc_lcc.kernels.source.values import Value, integer, interleave


def transpose(itemsize: int) -> Callable[..., int]:
    """Tiles pass through the stack: rows a power of two apart evict each other before a square is done."""
    entry, line = integer(itemsize), 64 // itemsize
    side = 16 if itemsize == 1 else 8
    tile = {1: 128, 8: 32}.get(itemsize, 64)
    tile_pitch = tile * itemsize

    def move_square(code: Emitter, source: Value, target: Value) -> None:
        rows = [code.load(source + tile_pitch * i, entry, side) for i in range(side)]
        for _ in range(side.bit_length() - 1):  # Each perfect shuffle rotates an entry's index by one bit.
            pairs = zip(rows[: side // 2], rows[side // 2 :], strict=True)
            rows = [half for pair in pairs for half in interleave(pair).split(side)]
        for i, row in enumerate(rows):
            code.store(target + tile_pitch * i, row)

    @generated
    def move_tile(
        code: Emitter,
        source: Value,
        source_pitch: Value,
        target: Value,
        pitch: Value,
        rows: Value,
        columns: Value,
        on_diagonal: Value,
    ) -> None:
        before, after = (code.allocate(tile * tile_pitch + 64) for _ in range(2))
        with code.loop(columns) as j, code.loop(rows, line) as i:
            start = source + j * source_pitch + i * itemsize
            code.prefetch(start + source_pitch * 8)
            code.store(before + j * tile_pitch + i * itemsize, code.load(start, entry, line, rows - i))
        with code.loop(rows, side) as i, code.loop(columns, side) as j:
            move_square(code, before + j * tile_pitch + i * itemsize, after + i * tile_pitch + j * itemsize)
        with code.loop(rows) as i:
            first = (i + 1) * on_diagonal
            with code.loop(columns - first, line) as offset:
                j = first + offset
                end = target + i * pitch + j * itemsize
                code.prefetch(end + pitch * 8)
                code.store(end, code.load(after + i * tile_pitch + j * itemsize, entry, line), columns - j)

    def kernel(a: Object, out: Object, upper: int) -> int:
        """out[lane, item, i, j] = a[lane, item, j, i]; if `upper`, only for j > i. Rows are contiguous."""
        rows, columns = size(out, 2), size(out, 3)
        for lane in range(size(out, 0)):
            for item in range(size(out, 1)):
                for i in range(0, rows, tile):
                    for j in range(i * upper, columns, tile):
                        source = address(a, lane, item, j) + i * itemsize, stride(a, 2)
                        target = address(out, lane, item, i) + j * itemsize, stride(out, 2)
                        shape = min(tile, rows - i), min(tile, columns - j)
                        move_tile(*(*source, *target, *shape, upper * (i == j)))
        return 0

    return kernel
