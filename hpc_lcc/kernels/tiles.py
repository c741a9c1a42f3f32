"""Products on the micro-kernel, in blocks that suit the caches."""

from collections.abc import Callable

from hpc_lcc.kernels.block import WHOLE, WORK_BETWEEN_PAUSES, Block
from hpc_lcc.kernels.layout import cuts, stacks, with_contiguous_rows
from hpc_lcc.kernels.loader import kernel
from hpc_lcc.kernels.methods import Method
from hpc_lcc.kernels.moduli import Array, Moduli
from hpc_lcc.kernels.scratch import Pool, aligned
from hpc_lcc.kernels.threads import Pause

_FEW_ROWS = 24
"""A left operand with no more rows leaves the time to reading the right one."""

_ROW_BYTES = 2048
"""Of a packed row of the left operand. The rows of a tile stay in the first cache."""

_NEAR_BYTES = 16 * 1024
_PANELS_BYTES = 400 * 1024
"""Of a packed block of the right operand, for the first cache and for the second."""

_LEFT_BYTES = 4 * 1024 * 1024
"""Of the packed left operand, for the third cache."""

_MOST_TERMS = 16384
_AHEAD = 512
_THIN = 32

_lefts, _panels = Pool(), Pool()


class PackedLeft:
    """Matrices (lanes, batch, m, k), none of them empty, packed once for many products."""

    def __init__(
        self, how: Method, moduli: Array, largest: int, a: Array, allocate: Callable[[int], Array] = aligned
    ) -> None:
        lanes, batch, m, k = a.shape
        pitch = how.pitch(k)
        self.buffer = allocate(lanes * batch * m * pitch)
        kernel("products.pack_left", how.name, a.itemsize)(
            moduli, with_contiguous_rows(a), self.buffer, pitch
        )

        depth = _THIN if m <= _FEW_ROWS else _ROW_BYTES // min(how.entry_bytes, 4)
        depth = cuts(k, depth, how.group)[0].stop
        depth += -depth % how.group
        panel = depth * how.columns * how.entry_bytes
        room = _NEAR_BYTES if depth <= _THIN else _PANELS_BYTES
        self.width = max(1, room // panel) * how.columns
        self._scratch_bytes = depth * self.width * how.entry_bytes + 8 * (k + how.group + m)
        self._kernel = kernel("products.tiles", how.name, a.itemsize)
        self._operand = (
            moduli,
            self.buffer,
            pitch,
            batch,
            m,
            k,
            depth,
            self.width,
            how.safe_steps(largest),
            _AHEAD,
        )

    def times(self, rows: tuple[Array, ...], n: int, diagonal: int = WHOLE, accumulate: bool = False) -> None:
        """Multiply. `rows` has the sources and then the targets, as two stacks or as (lanes, n) arrays."""
        scratch = _panels.take(self._scratch_bytes)
        self._kernel(*self._operand, rows, n, diagonal, accumulate, scratch)
        _panels.give(scratch)


def multiply_tiles(how: Method, moduli: Moduli, block: Block, pause: Pause) -> None:
    lanes, batch, m, k, n = block.shape
    most_terms = max(_ROW_BYTES // min(how.entry_bytes, 4), _PANELS_BYTES // (m * how.entry_bytes))
    slabs = cuts(k, min(most_terms, _MOST_TERMS), 64)
    pitch = how.pitch(slabs[0].stop)
    bands = cuts(m, _LEFT_BYTES // pitch, how.rows)
    # Packing costs about as much as a few more rows and terms would.
    column_work = (bands[0].stop + _FEW_ROWS) * (slabs[0].stop + 64) * how.cost
    most_columns = WORK_BETWEEN_PAUSES // column_work
    most_matrices = min(most_columns // (n + how.columns), _PANELS_BYTES // (m * pitch))
    for stack in stacks(lanes, batch, most_matrices):
        for terms in slabs:
            for rows in bands:
                a, b, c, diagonal = block.part(stack, rows, terms)
                left = PackedLeft(how, moduli.array[stack[0]], moduli.largest, a, _lefts.take)
                for columns in cuts(min(n, c.shape[2] + diagonal), most_columns, left.width):
                    pause()
                    operands = with_contiguous_rows(b[..., columns]), c[..., columns]
                    left.times(
                        operands, columns.stop - columns.start, diagonal - columns.start, terms.start > 0
                    )
                _lefts.give(left.buffer)


def multiply_dots(moduli: Moduli, block: Block, pause: Pause) -> None:
    """For few rows of `a`, and columns of `b` that are contiguous or few: nothing is packed."""
    lanes, batch, m, k, n = block.shape
    how = moduli.method
    dots = kernel("products.dots", how.name, moduli.itemsize)
    slabs = cuts(k, 2**16)
    most_columns = WORK_BETWEEN_PAUSES // ((slabs[0].stop + 256) * (m + 4) * 4 * how.cost)
    for stack in stacks(lanes, batch, most_columns // (n + 3)):
        for terms in slabs:
            for columns in cuts(n, most_columns, 4):
                pause()
                a, b, c, _ = block.part(stack, terms=terms, columns=columns)
                operands = with_contiguous_rows(a), with_contiguous_rows(b.swapaxes(2, 3)), c
                dots(moduli.array[stack[0]], *operands, how.safe_steps(moduli.largest), terms.start > 0)
