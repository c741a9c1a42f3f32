"""Entangled polynomial codes for a matrix product. With one inner block they are the Polynomial codes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from hpc_lcc.codes.code import Code, Coding, Receivers
from hpc_lcc.codes.polynomials import coefficient_weights, powers
from hpc_lcc.fields.floats import ROUNDING
from hpc_lcc.fields.ring import Array, Ring


@dataclass(frozen=True)
class EntangledCode(Code):
    """A is cut into m x q blocks and B into q x n, which become the coefficients of two polynomials.

    A[i, j] stands at the power j + i q, and B[j, k] at q - 1 - j + k q m. In their product, the coefficient
    at q - 1 + i q + k q m is block (i, k) of A B. Masks stand from m q n up, above all of those.
    """

    @property
    def weight_error(self) -> float:
        """Rounding a root of unity moves a polynomial's value there by up to its degree times its norm."""
        return 32 * (self.needed + 4) ** 1.5 * ROUNDING

    def degree(self, coding: Coding) -> int:
        m, q, n = self.grid
        top = {"left": m * q - 1, "right": q - 1 + (n - 1) * q * m, "whole": 0}[coding.role]
        return self.blocks + coding.masks - 1 if coding.masks else top

    def encoders(self, ring: Ring, coding: Coding, sets: Iterable[Receivers]) -> Iterator[Array]:
        m, q, n = self.grid
        data = {
            "left": [j + i * q for i in range(m) for j in range(q)],
            "right": [q - 1 - j + k * q * m for j in range(q) for k in range(n)],
            "whole": [0],
        }[coding.role]
        exponents = [*data, *range(self.blocks, self.blocks + coding.masks)]
        return (powers(ring, self.alphas(workers), exponents) for workers, _ in sets)

    def readout(self, ring: Ring, chosen: Sequence[int], role: str) -> Array:
        m, q, n = self.grid
        wanted = [0] if role == "whole" else [q - 1 + i * q + k * q * m for i in range(m) for k in range(n)]
        return coefficient_weights(ring, self.alphas(chosen), wanted)
