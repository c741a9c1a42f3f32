import subprocess
import sys

import numpy as np
import pytest
from kernels import twins
from kernels.twins import assert_same, draw, each_prime_set

from hpc_lcc.fields.residues import Residues


@each_prime_set
@pytest.mark.parametrize(
    "shape", [(1, 1000, 1), (70, 3, 1), (2, 300, 5), (3, 9, 70), (2, 0, 3), (0, 4, 1), (2, 0, 1)]
)
def test_sums(primes, shape):
    a = draw(primes, *shape)
    assert_same(Residues(primes).sum(a), twins.reduce(primes, a.astype(object).sum(axis=2)))


@each_prime_set
@pytest.mark.parametrize("shape", [(1,), (3, 0), (4, 7), (2, 3, 10), (0, 5)])
def test_products_along_the_last_axis(primes, shape):
    a = np.maximum(draw(primes, *shape), 1)
    before = a.copy()
    assert_same(Residues(primes).prod(a), twins.reduce(primes, a.astype(object).prod(axis=-1)))
    assert_same(a, before)


@each_prime_set
def test_each_lane_has_its_own_range(primes):
    ring, a = Residues(primes), twins.filled(primes, lambda p: p - 1, 3, 50)
    assert ring.in_range(a)
    assert ring.in_range(a[:, :0])
    for lane in range(ring.lanes):
        wrong = a.copy()
        wrong[lane, 2, 49] += 1
        assert not ring.in_range(wrong)


@pytest.mark.parametrize("primes", [(), (1,), (2**62 + 135,)])
def test_moduli_outside_the_kernels_range_are_refused(primes):
    with pytest.raises(ValueError, match="from 2 to 2"):
        Residues(primes)


EVERY_OPERATION = """
import sys
from fractions import Fraction
import numpy as np
from hpc_lcc.fields.residues import Residues
from hpc_lcc.kernels.loader import kernel

ring = Residues([{prime}])
ring.warm_up()
loaded = kernel.cache_info().currsize
a = ring.random(np.empty((1, 1, 130, 130), ring.dtype))
ring.gram(a), ring.matmul(a[:, :, :20], a), ring.matmul(a, a[..., :1]), ring.sum(a), ring.inverse(a)
ring.lift_floats(ring.floats(a, Fraction(2**99)), 0), ring.lift(ring.integers(a))
ring.mixer(a[:, 0, :1, :1])([a[:, 0, 0]], [a[:, 0, 1]])
print(kernel.cache_info().currsize - loaded, "numba" in sys.modules)
"""


@pytest.mark.parametrize("prime", [251, 8191, 65537, 2**31 - 1, 2**61 - 1])
def test_a_warm_up_loads_all_that_is_needed_and_a_second_process_needs_no_numba(prime):
    Residues([prime]).warm_up()
    script = EVERY_OPERATION.format(prime=prime)
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "0 False\n"
