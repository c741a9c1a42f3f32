import random

import pytest

from hpc_lcc.codes.liars import locate_errors


def test_one_liar_on_a_line():
    assert locate_errors([1, 2, 3, 4], [3, 5, 12, 9], 2, 1, 257) == [2]


@pytest.mark.parametrize("prime", [23, 251, 2**61 - 1])
def test_up_to_half_the_surplus_is_located_and_more_is_never_called_none(prime):
    rng = random.Random(prime)
    for _ in range(300):
        needed, most = rng.randint(1, 6), rng.randint(1, 5)
        points = rng.sample(range(1, 23), needed + 2 * most)
        coefficients = [rng.randrange(prime) for _ in range(needed)]
        values = [sum(c * x**i for i, c in enumerate(coefficients)) % prime for x in points]
        wrong = sorted(rng.sample(range(len(points)), rng.randint(0, most + 1)))
        for i in wrong:
            values[i] = (values[i] + rng.randrange(1, prime)) % prime
        found = locate_errors(points, values, needed, most, prime)
        assert found == wrong if len(wrong) <= most else found != []
