import numpy as np
import pytest
from local import gram, integers, matmul, run, same

import hpc_lcc as lcc


def test_padding_does_not_leak_into_a_sum():
    assert run(lambda X: ((X + 1) ** 2).sum(), np.zeros((7, 2), int), blocks=3) == 14


def test_padding_does_not_leak_through_another_argument():
    X, w = integers(1, 7, 2), integers(2, 2)
    expected = ((X + w) ** 2).sum(0)
    assert same(run(lambda X, w: ((X + w) ** 2).sum(0), X, w, blocks=3, colluders=1), expected)


def test_a_term_after_the_sum_is_counted_once():
    assert same(run(lambda X: X.T @ X + 5, np.ones((6, 2), int), blocks=3), [[11, 11], [11, 11]])


def test_more_blocks_than_rows():
    X = integers(3, 2, 3)
    assert same(run(lambda X: (X + 1).sum(0), X, blocks=5), (X + 1).sum(0))


@pytest.mark.parametrize(
    ("function", "shapes", "axes", "role", "degree"),
    [
        (gram, [(9, 4)], [0], "summed", 2),
        (lambda X: X @ X.T, [(9, 4)], [1], "summed", 2),
        (matmul, [(9, 4), (4, 5)], [0, None], "joined", 1),
        (lambda X: X - X.mean(0), [(9, 4)], [1], "joined", 1),
        (lambda X: X.sum() ** 7, [(9, 4)], [0], "summed", 1),
        (lambda X, y, w: X.T @ (X @ w - y), [(9, 4), (9,), (4,)], [0, 0, None], "summed", 2),
        (lambda S, x: S @ S @ x, [(4, 4), (4, 9)], [None, 1], "joined", 1),
    ],
)
def test_the_first_axis_that_allows_it_is_cut(function, shapes, axes, role, degree):
    plan = lcc.plan(function, *map(lcc.Shape, shapes), workers=8, blocks=3)
    assert [operand.axes[0] for operand in plan.split.operands] == axes
    assert (plan.split.outputs[0].role, plan.degree, plan.threshold) == (role, degree, 2 * degree + 1)


def test_with_no_axis_to_cut_there_is_one_block():
    S = integers(4, 5, 5)
    plan = lcc.plan(lambda S: S @ S, S, workers=8)
    assert (plan.blocks, plan.threshold) == (1, 1)
    assert "No axis" in plan.notes[0]
    assert same(run(lambda S: S @ S, S, colluders=2), S @ S)
