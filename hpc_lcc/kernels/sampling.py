"""Uniform residues from a cryptographic source."""

import numpy as np

from hpc_lcc.kernels.loader import kernel
from hpc_lcc.kernels.moduli import Array, Moduli

_MOST_BYTES = 2**17
"""Random bytes that are drawn at a time, so that they are still in the cache when they are sifted."""


def fill_uniform(moduli: Moduli, out: Array) -> None:
    """Every entry is a fresh draw of as many bits as its modulus has, repeated until it is below it."""
    # OpenSSL's generator is seeded by the system, also after a fork, and is ten times as fast as os.urandom.
    from ssl import RAND_bytes

    moduli.check(out)
    sample = kernel("entrywise.sample", moduli.itemsize)
    for lane, modulus in enumerate(moduli.values):
        target = out[lane, ...]
        is_direct = target.flags.c_contiguous and target.flags.writeable
        entries = target.reshape(-1) if is_direct else np.empty(target.size, out.dtype)
        span, filled = 2 ** (modulus - 1).bit_length(), 0
        while filled < len(entries):
            vectors = (len(entries) - filled) * span // (64 * modulus) + 2
            count = min(64 * vectors, _MOST_BYTES // moduli.itemsize)
            draws = np.frombuffer(RAND_bytes(count * moduli.itemsize), out.dtype)
            filled = sample(draws, span - 1, modulus, entries, filled)
        if not is_direct:
            target[...] = entries.reshape(target.shape)
