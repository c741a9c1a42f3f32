import numpy as np
import pytest
from kernels import twins
from kernels.twins import assert_same, draw, each_prime_set, filled

from hpc_lcc.fields.residues import Residues


def mix(primes, weights, rows):
    """Mix into the middles of buffers, and check that the bytes on both sides are left alone."""
    targets, n = weights.shape[1], rows.shape[2]
    buffers = [np.full((len(primes), n + 70 + i), 99, rows.dtype) for i in range(targets)]
    mixer = Residues(primes).mixer(weights)
    mixer([rows[:, j] for j in range(rows.shape[1])], [buffer[:, 3 : 3 + n] for buffer in buffers])
    assert all((buffer[:, :3] == 99).all() and (buffer[:, 3 + n :] == 99).all() for buffer in buffers)
    return np.stack([buffer[:, 3 : 3 + n] for buffer in buffers], axis=1)


@each_prime_set
@pytest.mark.parametrize(
    ("targets", "sources", "n"),
    [(16, 8, 1001), (1, 1, 1), (7, 5, 0), (1, 300, 67), (300, 3, 9), (30, 2100, 2)],
)
def test_weighted_sums(primes, targets, sources, n):
    weights, rows = draw(primes, targets, sources), draw(primes, sources, n)
    assert_same(mix(primes, weights, rows), twins.matmul(primes, weights, rows))


@each_prime_set
def test_many_sources_of_extreme_entries(primes):
    weights, rows = filled(primes, lambda p: p // 2, 25, 5000), filled(primes, lambda p: p - 1, 5000, 3)
    assert_same(mix(primes, weights, rows), filled(primes, lambda p: -5000 * (p // 2), 25, 3))


def test_copies_zeros_and_rows_that_only_look_like_copies():
    primes = (251, 241)
    first = [[0, 1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0], [0, 2, 0, 0], [1, 1, 0, 0], [0, 0, 0, 0]]
    second = [
        [0, 1, 0, 0],
        [0, 0, 0, 0],
        [0, 0, 0, 1],
        [1, 0, 0, 5],
        [0, 2, 0, 0],
        [1, 1, 0, 0],
        [1, 0, 0, 0],
    ]
    weights, rows = np.array([first, second], np.uint8), draw(primes, 4, 100)
    assert_same(mix(primes, weights, rows), twins.matmul(primes, weights, rows))


def test_no_sources_give_zeros():
    assert not mix((251,), np.zeros((1, 2, 0), np.uint8), np.zeros((1, 0, 5), np.uint8)).any()


def test_a_mixer_keeps_its_weights_while_other_products_run():
    primes = (251,)
    ring, weights, rows = Residues(primes), draw(primes, 2, 3), draw(primes, 3, 50)
    mixer, expected = ring.mixer(weights), twins.matmul(primes, weights, rows)
    weights[...] = 0
    ring.gram(draw(primes, 1, 20, 20))
    out = np.empty((1, 2, 50), np.uint8)
    mixer(list(rows.swapaxes(0, 1)), list(out.swapaxes(0, 1)))
    assert_same(out, expected)


def test_rows_that_a_kernel_would_overrun_are_refused():
    mixer, row = Residues([257]).mixer(np.full((1, 1, 1), 2, np.uint16)), np.ones((1, 8), np.uint16)
    read_only = np.frombuffer(bytes(16), np.uint16)[None]
    for targets in ([row[:, :4]], [row.astype(np.uint8)], [row.repeat(2, 1)[:, ::2]], [read_only], []):
        with pytest.raises(ValueError, match=r"every row|read-only|targets"):
            mixer([row], targets)
