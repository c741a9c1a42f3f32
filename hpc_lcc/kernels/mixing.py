"""Encoding and decoding: a small matrix of weights times long rows that lie anywhere in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hpc_lcc.kernels.moduli import Array, Moduli
from hpc_lcc.kernels.tiles import PackedLeft


class RowMixer:
    """Sets `targets[i] = sum(weights[:, i, j, None] * sources[j] for j)`, for rows of the shape (lanes, n).

    A target must not overlap a source. One that equals a source, as in a systematic code, is just a copy.
    """

    def __init__(self, moduli: Moduli, weights: Array) -> None:
        moduli.check(weights)
        self._moduli = moduli
        self._counts = weights.shape[1:]
        present: Any = weights.any(axis=0)
        terms = present.sum(axis=1)
        copied = (weights == 1).all(axis=0) & (terms == 1)[:, None]
        mixed = (terms > 0) & ~copied.any(axis=1)
        self._copies = np.argwhere(copied).tolist()
        self._zeros = np.flatnonzero(terms == 0).tolist()
        self._targets = np.flatnonzero(mixed).tolist()
        self._sources = np.flatnonzero(present[mixed].any(axis=0)).tolist()
        if self._targets:
            dense = weights[:, mixed].take(self._sources, axis=2)
            self._weights = PackedLeft(moduli.method, moduli, dense[:, None])

    def __call__(self, sources: Sequence[Array], targets: Sequence[Array]) -> None:
        if (len(targets), len(sources)) != self._counts:
            raise ValueError(f"{len(targets)} targets and {len(sources)} sources for weights {self._counts}")
        if self._targets:
            written = [targets[i] for i in self._targets]
            rows = (*[sources[j] for j in self._sources], *written)
            self._weights.times(rows, self._checked_length(rows, written))
        for i, j in self._copies:
            targets[i][...] = sources[j]
        for i in self._zeros:
            targets[i][...] = 0

    def _checked_length(self, rows: Sequence[Array], written: Sequence[Array]) -> int:
        dtype, itemsize, length = self._moduli.dtype, self._moduli.itemsize, rows[0].shape[-1]
        shape = (len(self._moduli), length)
        for row in rows:
            if row.shape != shape or row.dtype != dtype or (row.strides[1] != itemsize and length > 1):
                raise ValueError(f"every row must be {dtype} of the shape {shape}, and contiguous")
        for row in written:
            if not row.flags.writeable:
                raise ValueError("a target is read-only")
        return length
