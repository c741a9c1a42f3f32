"""Finds the wrong values in one word of a Reed-Solomon code."""

import math
from collections import Counter
from collections.abc import Sequence


def locate_errors(
    points: Sequence[int], values: Sequence[int], needed: int, most: int, prime: int
) -> list[int] | None:
    """The indices of the values that are off the polynomial, of degree below `needed`, on which the rest lie.

    None if no such polynomial misses at most `most` values. With 2 `most` <= len(values) - `needed`, there is
    at most one that does.
    """
    if needed == 1:
        ((winner, _),) = Counter(values).most_common(1)
        wrong = [i for i, value in enumerate(values) if value != winner]
        return wrong if len(wrong) <= most else None
    locator = _shortest_recurrence(_syndromes(points, values, len(values) - needed, prime), prime)
    wrong = [i for i, point in enumerate(points) if _horner(locator, point, prime) == 0]
    return wrong if len(wrong) == len(locator) - 1 <= most else None


def _syndromes(points: Sequence[int], values: Sequence[int], count: int, prime: int) -> list[int]:
    """Parity sums that vanish on a codeword. What is left is a sum of powers of the wrong values' points."""
    terms = [
        value * pow(math.prod(point - other for other in points if other != point), -1, prime)
        for point, value in zip(points, values, strict=True)
    ]
    found = []
    for _ in range(count):
        found.append(sum(terms) % prime)
        terms = [term * point % prime for term, point in zip(terms, points, strict=True)]
    return found


def _shortest_recurrence(sequence: Sequence[int], prime: int) -> list[int]:
    """Berlekamp and Massey: the characteristic polynomial of the sequence, highest power first."""
    current, previous = [1], [1]
    length, gap, previous_miss = 0, 1, 1
    for n in range(len(sequence)):
        miss = sum(c * sequence[n - i] for i, c in enumerate(current[: length + 1])) % prime
        if miss:
            factor = miss * pow(previous_miss, -1, prime)
            mended = current + [0] * (len(previous) + gap - len(current))
            for i, c in enumerate(previous):
                mended[i + gap] = (mended[i + gap] - factor * c) % prime
            if 2 * length <= n:
                length, previous, previous_miss, gap = n + 1 - length, current, miss, 0
            current = mended
        gap += 1
    return (current + [0] * length)[: length + 1]


def _horner(coefficients: Sequence[int], point: int, prime: int) -> int:
    value = 0
    for coefficient in coefficients:
        value = (value * point + coefficient) % prime
    return value
