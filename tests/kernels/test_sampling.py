import os
import ssl

import numpy as np
import pytest
from kernels import twins
from kernels.twins import each_prime_set

from hpc_lcc.fields.residues import Residues


@each_prime_set
def test_entries_are_the_draws_below_the_prime_and_none_is_used_twice(primes, monkeypatch):
    ring, streams = Residues(primes), []

    def recorded(size):
        streams.append(np.random.default_rng(len(streams)).bytes(size))
        return streams[-1]

    monkeypatch.setattr(ssl, "RAND_bytes", recorded)
    out = ring.random(np.empty((ring.lanes, 140_000 // ring.dtype.itemsize), ring.dtype))
    unread = iter(streams)
    for prime, lane in zip(primes, out.tolist(), strict=True):
        expected = []
        while len(expected) < len(lane):
            draws = np.frombuffer(next(unread), ring.dtype) & (2 ** (prime - 1).bit_length() - 1)
            expected += draws[draws < prime].tolist()
        assert lane == expected[: len(lane)]


def test_two_lanes_are_jointly_uniform():
    a = Residues([3, 5]).random(np.empty((2, 150_000), np.uint8))
    counts = np.bincount(a[0] * 5 + a[1], minlength=15)
    # With 14 degrees of freedom, chance passes 90 less than once in 10^12.
    assert len(counts) == 15
    assert ((counts - 10_000) ** 2 / 10_000).sum() < 90


@pytest.mark.parametrize("shape", [(), (0,), (3, 5)])
def test_exactly_the_entries_of_a_view_are_filled(shape):
    ring, unset = Residues([2**61 - 1, 2**31 - 1]), 2**64 - 1
    whole = np.full((2, *(size + 1 for size in shape)), unset, np.uint64)
    view = whole[:, *map(slice, shape)]
    assert ring.in_range(ring.random(view))
    assert (whole != unset).sum() == view.size
    for out in twins.layouts(np.full((2, 3, 5), unset, np.uint64)):
        assert ring.in_range(ring.random(out))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_neither_a_seed_nor_a_fork_repeats_the_draws():
    def draw():
        np.random.seed(0)
        return Residues([251]).random(np.empty((1, 32), np.uint8)).tobytes()

    first = draw()
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writer, draw())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        forked = pipe.read()
    os.waitpid(child, 0)
    assert len(forked) == 32
    assert len({first, forked, draw()}) == 3
