"""A matrix product, or a part of one."""

from typing import NamedTuple

from hpc_lcc.kernels.layout import ALL
from hpc_lcc.kernels.moduli import Array

WHOLE = 2**60
"""A `diagonal` that leaves no entry out."""

WORK_BETWEEN_PAUSES = 2**30
"""In units of `Method.cost`. It takes about three milliseconds."""


class Block(NamedTuple):
    """c = a @ b, for stacks of matrices (lanes, batch, rows, columns). The rows of c are contiguous."""

    a: Array
    b: Array
    c: Array
    diagonal: int = WHOLE
    """Entry (i, j) is needed only if j <= i + diagonal. The others may be left undefined."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Lanes, batch, m, k and n."""
        return (*self.a.shape, self.b.shape[3])

    @property
    def is_needed(self) -> bool:
        return self.c.shape[2] + self.diagonal > 0

    def part(
        self,
        stack: tuple[slice, slice] = (ALL, ALL),
        rows: slice = ALL,
        terms: slice = ALL,
        columns: slice = ALL,
    ) -> "Block":
        return Block(
            self.a[*stack, rows, terms],
            self.b[*stack, terms, columns],
            self.c[*stack, rows, columns],
            self.diagonal + (rows.start or 0) - (columns.start or 0),
        )
