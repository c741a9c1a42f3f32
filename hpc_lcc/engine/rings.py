"""The ring that a plan names."""

import functools

from hpc_lcc.fields.floats import Floats
from hpc_lcc.fields.residues import Residues
from hpc_lcc.planning.task import Arithmetic


@functools.lru_cache(maxsize=16)
def ring_of(arithmetic: Arithmetic) -> Residues | Floats:
    """The ring with its kernels loaded, so that no round waits for a compiler."""
    ring = Residues(arithmetic.primes) if arithmetic.primes else Floats(arithmetic.dtype)
    ring.warm_up()
    return ring
