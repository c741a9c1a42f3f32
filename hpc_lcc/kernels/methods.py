"""The ways to sum products modulo p in vector registers, and which primes each one serves.

`source.arithmetic` has their instructions. Here are the sizes that the callers need too.
"""

from dataclasses import dataclass
from functools import cache

from hpc_lcc.kernels.cpu import kernel_path, vector_bytes

LIMB_BITS = 12
"""Karatsuba's method cuts a centred residue into two limbs, of which the lower has this many bits."""


@dataclass(frozen=True)
class Method:
    name: str
    word: int
    """Bytes of one running sum, and of one part of a packed operand."""
    group: int
    """Terms that one word holds, so that one step adds as many."""
    parts: int
    """Words that a group of terms is packed into."""
    rows: int
    columns: int
    """The tile of the result whose sums fill the registers."""
    cost: int
    """Time per multiply-add, roughly, in units of the fastest method."""

    @property
    def entry_bytes(self) -> int:
        """The size of a packed entry."""
        return self.word * self.parts // self.group

    def pitch(self, terms: int) -> int:
        """Bytes between packed rows: an odd number of cache lines, so that rows do not evict each other."""
        per_vector = vector_bytes() // self.word * self.group
        return (-(-terms // per_vector) * vector_bytes() * self.parts + 63) // 64 * 64 | 64

    def safe_steps(self, modulus: int) -> int:
        """Steps that may follow a reduction before the next one is due. See `source.arithmetic`."""
        if self.word == 8:
            return 128
        factor = modulus // 2
        if self.name == "limbs":
            factor = 2 ** (LIMB_BITS - 1) + (factor >> LIMB_BITS) + 1
        return min(4096 // self.group, (2**31 - modulus) // (2 * factor**2))


@cache
def method(name: str) -> Method:
    words = vector_bytes() // 4
    if kernel_path() == "avx512":  # 32 registers
        tiles = {"bytes": (6, 4 * words), "pairs": (6, 4 * words), "limbs": (4, 2 * words)}
        tile = tiles.get(name, (4, words))
    else:  # 16 registers
        tile = {"pairs": (5, 2 * words), "limbs": (2, 2 * words)}.get(name, (2, words))
    word, group, parts, cost = {
        "bytes": (4, 4, 1, 1),
        "pairs": (4, 2, 1, 2),
        "limbs": (4, 2, 3, 6),
        "quotient": (8, 1, 2, 16),
        "halves": (8, 1, 4, 32),
    }[name]
    return Method(name, word, group, parts, *tile, cost * 16 // words)


@cache
def streaming_method(itemsize: int) -> Method:
    """The method for entries of this size that are used only a few times, so that packing must be cheap."""
    if itemsize == 1 and kernel_path() == "avx512":
        return method("bytes")
    return method({1: "pairs", 2: "pairs", 4: "quotient", 8: "halves"}[itemsize])
