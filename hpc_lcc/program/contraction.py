"""Einstein sums of any number of operands, as nodes of one or two."""

import itertools
import math
from collections.abc import Hashable, Sequence

from hpc_lcc.errors import InputError
from hpc_lcc.program.graph import Builder, Node

Term = tuple[int, tuple[Hashable, ...]]
"""A node, and a name for each of its axes."""


def contract(builder: Builder, terms: Sequence[Term], result: Sequence[Hashable]) -> int:
    """Multiply the terms, and sum over every name that is not in `result`. Lengths of 1 broadcast."""
    lengths = _lengths(builder, terms)
    pending = [_untransposed(builder, stretchable(builder, term, lengths)) for term in terms]

    def kept(chosen: Sequence[int]) -> tuple[Hashable, ...]:
        """The names that outlive the product of the chosen terms."""
        wanted = {*result, *(name for i, term in enumerate(pending) if i not in chosen for name in term[1])}
        return tuple(dict.fromkeys(name for i in chosen for name in pending[i][1] if name in wanted))

    def emit(chosen: Sequence[int], names: Sequence[Hashable]) -> Term:
        order = list(dict.fromkeys([*names, *(name for i in chosen for name in pending[i][1])]))
        labels = tuple(tuple(order.index(name) for name in pending[i][1]) for i in chosen)
        shape = tuple(lengths[name] for name in names)
        return builder.emit(Node("product", shape, tuple(pending[i][0] for i in chosen), labels)), tuple(
            names
        )

    if len(pending) > 1:  # diagonals and private sums first, so that a pair is a batched matrix product
        pending = [emit([i], kept([i])) for i in range(len(pending))]
    while len(pending) > 2:
        pairs = itertools.combinations(range(len(pending)), 2)
        pair = min(pairs, key=lambda pair: math.prod(lengths[name] for name in kept(pair)))
        pending = [emit(pair, kept(pair)), *(term for i, term in enumerate(pending) if i not in pair)]
    return emit(range(len(pending)), result)[0]


def stretchable(builder: Builder, term: Term, lengths: dict[Hashable, int]) -> Term:
    """The term without those axes of length 1 that broadcast to another length."""
    node, names = term
    stay = [(name, n) for name, n in zip(names, builder.shape(node), strict=True) if n == lengths[name]]
    return builder.reshape(node, tuple(n for _, n in stay)), tuple(name for name, _ in stay)


def _lengths(builder: Builder, terms: Sequence[Term]) -> dict[Hashable, int]:
    lengths: dict[Hashable, int] = {}
    for node, names in terms:
        for name, length in zip(names, builder.shape(node), strict=True):
            known = lengths.setdefault(name, length)
            if known == 1:
                lengths[name] = length
            elif length not in (1, known):
                shapes = " and ".join(str(builder.shape(node)) for node, _ in terms)
                raise InputError(f"mismatched shapes {shapes}: an axis of {known} meets one of {length}")
    return lengths


def _untransposed(builder: Builder, term: Term) -> Term:
    """Look through a transpose, so that `X.T @ X` is seen to have one operand twice."""
    node = builder.nodes[term[0]]
    return (node.args[0], tuple(term[1][label] for label in node.labels[0])) if node.is_transpose else term
