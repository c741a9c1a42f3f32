"""Cutting an array into the blocks of a grid, and joining decoded blocks again."""

import itertools
from collections.abc import Iterator

import numpy as np

from hpc_lcc.fields.ring import Array
from hpc_lcc.program.graph import Dimensions
from hpc_lcc.program.splitting import Axes, Grid, Output, piece_counts


def block_indices(shape: Dimensions, axes: Axes, grid: Grid) -> Iterator[tuple[slice, ...]]:
    """Where each block of the given shape lies. The last ones may reach past the array's end."""
    for place in itertools.product(*map(range, piece_counts(axes, grid))):
        numbers = dict(zip(axes, place, strict=True))
        yield tuple(slice(numbers.get(i, 0) * n, (numbers.get(i, 0) + 1) * n) for i, n in enumerate(shape))


def padded(array: Array, shape: Dimensions) -> Array:
    """The array, with zeros where it falls short of the shape."""
    if array.shape == shape:
        return array
    result = np.zeros(shape, array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result


def joined(blocks: Array, output: Output, grid: Grid) -> Array:
    """From (lanes, blocks, entries) to the whole output, without its padding."""
    directions = [(axis, count) for axis, count in zip(output.axes, grid, strict=True) if axis is not None]
    array = blocks.reshape(len(blocks), *(count for _, count in directions), *output.shape)
    order, lengths = [0], list(output.shape)
    for axis in range(len(lengths)):
        for number, (along, count) in enumerate(directions):
            if along == axis:  # a direction's blocks go just before the axis that they divide
                order.append(1 + number)
                lengths[axis] *= count
        order.append(1 + len(directions) + axis)
    whole = array.transpose(order).reshape(len(blocks), *lengths)
    return whole[(slice(None), *map(slice, output.full_shape))]
