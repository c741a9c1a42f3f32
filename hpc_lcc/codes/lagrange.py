"""Sparse Lagrange Coded Computing, after Fahim and Cadambe. MDS, Short-Dot and MatDot are cases of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpc_lcc.codes.code import Code, Coding, Group
from hpc_lcc.codes.polynomials import lagrange_basis, points, spread_out
from hpc_lcc.fields.ring import Array, Ring


@dataclass(frozen=True)
class LagrangeCode(Code):
    """An operand becomes a polynomial g with its m blocks and t masks as the values at the points beta.

    Worker i gets g(alpha_i) and returns f(g(alpha_i)). At the betas, f(g(x)) is f of each block.
    """

    @property
    def is_systematic(self) -> bool:
        """With no masks and no zeros the first m alphas are the betas, and those workers get plain blocks."""
        return not self.colluders and self.zeros is None

    @property
    def point_count(self) -> int:
        return (
            max(self.workers, self.blocks)
            if self.is_systematic
            else self.workers + self.blocks + self.colluders
        )

    @property
    def betas(self) -> Array:
        first = 0 if self.is_systematic or self.field != "exact" else self.workers
        return points(self.field, self.point_count)[first : first + self.blocks + self.colluders]

    def alphas(self, workers: Sequence[int]) -> Array:
        """In floating point the betas take the first points, which are the best spread."""
        skipped = 0 if self.is_systematic or self.field == "exact" else self.blocks
        return super().alphas([worker + skipped for worker in workers])

    def degree(self, coding: Coding) -> int:
        """z + m + t - 1."""
        zeroed = self.zeros.most_zeroed if self.zeros and coding.is_sparse else 0
        return 0 if coding.is_plain else zeroed + self.blocks + coding.masks - 1

    def encoder(self, ring: Ring, coding: Coding, workers: Sequence[int], zeroed: Sequence[int]) -> Array:
        """Equation 5 of the paper (equation 3 when t = 0), for the coordinates j that share one set R_j.

        g_j takes the data and the masks at the betas, and the value 0 at the alphas of the workers in R_j.
        """
        values = self.blocks + coding.masks
        nodes = np.concatenate([self.betas[:values], self.alphas(zeroed)])
        basis = lagrange_basis(ring, nodes, self.alphas(workers), values)
        if coding.role == "cut":
            return basis
        copies = ring.sum(basis[:, :, : self.blocks, None])  # an operand that is not cut is its own m blocks
        return np.concatenate([copies, basis[:, :, self.blocks :]], axis=2)

    def readout(self, ring: Ring, chosen: Sequence[int], role: str) -> Array:
        rows = lagrange_basis(ring, self.alphas(chosen), self.betas[: 1 if role == "whole" else self.blocks])
        return ring.sum(rows[:, None]) if role == "summed" else rows

    def choose(self, group: Group, answered: Sequence[int]) -> list[int]:
        if self.field == "exact" or not self.is_systematic:
            return super().choose(group, answered)
        plain = sum(worker <= self.blocks for worker in answered)  # their replies need no interpolation
        return sorted(answered[i] for i in spread_out(self.alphas(answered), group.needed, max(plain, 1)))
