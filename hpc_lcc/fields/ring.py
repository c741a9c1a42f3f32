"""What the evaluator, the encoder and the decoder ask of an arithmetic.

Every array of a ring has the ring's `dtype` and a leading axis of lanes: one lane for each prime, or a
single lane in floating point. Operands may have any strides, may be empty, and are never modified.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

Pause = Callable[[], None]
"""Called every few milliseconds of a long computation. It abandons the computation by raising."""

Mixer = Callable[[Sequence[Array], Sequence[Array]], None]
"""`mixer(sources, targets)` sets `targets[i] = sum(weights[:, i, j, None] * sources[j] for j)`.

Each source and target has the shape (lanes, n), and is contiguous along n.
"""


class Ring(Protocol):
    dtype: np.dtype[Any]
    lanes: int

    def lift(self, values: Array, out: Array | None = None) -> Array:
        """Plain numbers as ring elements, of the shape (lanes, *values.shape)."""

    def linear(self, coefficients: Sequence[Any], terms: Sequence[Array]) -> Array:
        """The sum of plain numbers times arrays, which have equally many axes and broadcast."""

    def multiply(self, a: Array, b: Array) -> Array:
        """The product entry by entry of arrays that have equally many axes and broadcast."""

    def power(self, a: Array, exponent: int) -> Array:
        """Every entry to a positive power."""

    def inverse(self, a: Array) -> Array:
        """The reciprocal of every entry, none of which is zero."""

    def sum(self, a: Array) -> Array:
        """(lanes, before, n, after) to (lanes, before, after)."""

    def prod(self, a: Array) -> Array:
        """The product along the last axis."""

    def matmul(self, a: Array, b: Array, pause: Pause | None = None) -> Array:
        """(lanes, batch, m, k) times (lanes, batch, k, n)."""

    def gram(self, a: Array, pause: Pause | None = None) -> Array:
        """`matmul(a, a.swapaxes(2, 3))`, using its symmetry."""

    def mixer(self, weights: Array) -> Mixer:
        """Prepare (lanes, targets, sources) weights for encoding or decoding long rows."""

    def warm_up(self) -> None:
        """Compile or load whatever the other methods need, so that no later call stalls."""
