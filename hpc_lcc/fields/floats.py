"""Real and complex floating point as a ring of one lane, on NumPy and BLAS."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hpc_lcc.fields.ring import Array, Mixer, Pause

ROUNDING = 2.0**-53
"""The relative error of one real operation."""

SUM_LENGTH = 512
"""Long sums are added in pieces of this length, which keeps their worst-case rounding small."""


def sum_rounding(terms: int) -> float:
    """Bounds the error of a sum of products over the sum of their magnitudes, for complex numbers too."""
    return 2 * (min(terms, SUM_LENGTH) + terms // SUM_LENGTH + 4) * ROUNDING


def largest(values: Array) -> float:
    """An upper bound on the magnitudes, within a factor of the root of 2. NaN if there is one."""
    if values.dtype.kind == "c":
        return float(np.hypot(largest(values.real), largest(values.imag)))
    return float(np.maximum(float(values.max(initial=0)), -float(values.min(initial=0))))


class Floats:
    lanes = 1

    def __init__(self, dtype: Any) -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)

    def lift(self, values: Array, out: Array | None = None) -> Array:
        if out is None:
            return np.array(values, self.dtype)[None]
        out[0] = values
        return out

    def linear(self, coefficients: Sequence[Any], terms: Sequence[Array]) -> Array:
        total = coefficients[0] * terms[0]
        for coefficient, term in zip(coefficients[1:], terms[1:], strict=True):
            total = total + (term if coefficient == 1 else coefficient * term)
        return total

    def multiply(self, a: Array, b: Array) -> Array:
        return a * b

    def power(self, a: Array, exponent: int) -> Array:
        """By squaring, whose rounding is known; `pow` makes no promise for complex numbers."""
        result = a
        for bit in f"{exponent:b}"[1:]:
            result = result * result * a if bit == "1" else result * result
        return result

    def inverse(self, a: Array) -> Array:
        return 1 / a

    def sum(self, a: Array) -> Array:
        total = a[:, :, :SUM_LENGTH].sum(axis=2)
        for start in range(SUM_LENGTH, a.shape[2], SUM_LENGTH):
            total += a[:, :, start : start + SUM_LENGTH].sum(axis=2)
        return total

    def prod(self, a: Array) -> Array:
        return a.prod(axis=-1)

    def matmul(self, a: Array, b: Array, pause: Pause | None = None) -> Array:
        total = a[..., :SUM_LENGTH] @ b[..., :SUM_LENGTH, :]
        for start in range(SUM_LENGTH, a.shape[-1], SUM_LENGTH):
            if pause:
                pause()
            total += a[..., start : start + SUM_LENGTH] @ b[..., start : start + SUM_LENGTH, :]
        return total

    def gram(self, a: Array, pause: Pause | None = None) -> Array:
        return self.matmul(a, a.swapaxes(2, 3), pause)  # NumPy sees the symmetry itself

    def mixer(self, weights: Array) -> Mixer:
        def mix(sources: Sequence[Array], targets: Sequence[Array]) -> None:
            mixed = self.matmul(weights[0], np.concatenate(sources))
            for target, row in zip(targets, mixed, strict=True):
                target[0] = row

        return mix

    def warm_up(self) -> None:
        """NumPy has nothing to compile."""


class Magnitudes(Floats):
    """Runs a formula on magnitudes, where nothing cancels. Rounding errors are relative to the outcome."""

    def __init__(self) -> None:
        super().__init__(np.float64)

    def lift(self, values: Array, out: Array | None = None) -> Array:
        return super().lift(np.abs(values), out)
