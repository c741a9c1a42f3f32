"""Cutting arrays into blocks, and bringing a block into the layout that a kernel reads."""

from collections.abc import Iterator

import numpy as np

from hpc_lcc.kernels.loader import kernel
from hpc_lcc.kernels.moduli import Array
from hpc_lcc.kernels.scratch import Scratch

ALL = slice(None)


def cuts(size: int, most: int, multiple: int = 1) -> list[slice]:
    """The fewest nearly equal pieces of about `most` or less, which start at multiples of `multiple`."""
    if size <= most:
        return [slice(0, size)]
    pieces = -(-size // max(most // multiple * multiple, multiple))
    step = -(-size // (pieces * multiple)) * multiple
    return [slice(start, min(size, start + step)) for start in range(0, size, step)]


def stacks(lanes: int, batch: int, most: int) -> Iterator[tuple[slice, slice]]:
    """Rectangles of lanes and items, each with at most `most` matrices, or with one."""
    for some_lanes in cuts(lanes, most // batch):
        for items in cuts(batch, most):
            yield some_lanes, items


def is_contiguous(a: Array, axis: int = -1) -> bool:
    return a.strides[axis] == a.itemsize or a.shape[axis] <= 1


def with_contiguous_rows(a: Array, scratch: Scratch | None = None) -> Array:
    """A stack of matrices (lanes, batch, rows, columns) itself if its rows are contiguous, or else a copy."""
    if is_contiguous(a):
        return a
    copy = np.ndarray(a.shape, a.dtype, scratch.lend(a.nbytes) if scratch else None)
    if is_contiguous(a, 2):
        kernel("transposition.transpose", a.itemsize)(a.swapaxes(2, 3), copy, False)
    else:
        copy[...] = a
    return copy


def mirror(a: Array) -> None:
    """Make square matrices with contiguous rows symmetric, from their lower triangles."""
    kernel("transposition.transpose", a.itemsize)(a, a, True)
