"""Products modulo a large prime, as exact integer products modulo several small numbers.

The small lanes run on the fastest micro-kernel, and the Chinese remainder theorem joins them. On a CPU with
VNNI this is quicker than 52-bit multiply-add instructions, even for the primes that those suit best.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from hpc_lcc.kernels.block import Block
from hpc_lcc.kernels.cpu import kernel_path
from hpc_lcc.kernels.entrywise import add_into
from hpc_lcc.kernels.layout import cuts, is_contiguous
from hpc_lcc.kernels.lifting import lift_integers
from hpc_lcc.kernels.moduli import Array, Moduli
from hpc_lcc.kernels.reconstruction import reduce_to_word
from hpc_lcc.kernels.threads import Pause

_SIDE, _MOST_TERMS = 1024, 1024
"""Of a block, whose small lanes take up to 60 MB."""


@lru_cache(maxsize=256)
def small_moduli(span: int) -> Moduli:
    """The fewest coprime moduli of the best size for this CPU whose product exceeds `span` by 3%."""
    candidate = {"avx512": 2**8, "avx2": 2**13, "portable": 2**22}[kernel_path()] - 1
    chosen = [candidate]
    while (product := math.prod(chosen)) * 97 <= span * 100:
        candidate -= 1
        if math.gcd(candidate, product) == 1:
            chosen.append(candidate)
    return Moduli(chosen)


def multiply_wide(
    moduli: Moduli, block: Block, pause: Pause, multiply: Callable[[Moduli, Block, Pause], None]
) -> None:
    """One matrix of one lane. `multiply` does the small lanes."""
    *_, m, k, n = block.shape
    for terms in cuts(k, _MOST_TERMS):
        small = small_moduli((terms.stop - terms.start) * (moduli.largest - 1) ** 2)
        for rows in cuts(m, _SIDE):
            left = _spread(small, block.a[:, :, rows, terms], pause)
            for columns in cuts(n, _SIDE):
                part = block.part(rows=rows, terms=terms, columns=columns)
                if not part.is_needed:
                    continue
                products = np.empty((len(small), *part.c.shape[1:]), small.dtype)
                multiply(small, Block(left, _spread(small, part.b, pause), products, part.diagonal), pause)
                result = np.empty_like(part.c) if terms.start else part.c
                reduce_to_word(small, products[:, 0], moduli.largest, result[0, 0])
                if terms.start:
                    add_into(moduli, part.c, result)


def _spread(small: Moduli, matrix: Array, pause: Pause) -> Array:
    """The small lanes of a matrix, in the layout that it has."""
    pause()
    if is_contiguous(matrix):
        return lift_integers(small, matrix[0])
    return lift_integers(small, matrix[0].swapaxes(1, 2)).swapaxes(2, 3)
