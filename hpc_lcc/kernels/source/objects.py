"""Arrays and tuples, read through the C structures that Python and NumPy publish.

A kernel is given the objects themselves, since asking for addresses and strides in Python takes longer
than a small product does.
"""

from typing import NewType

from hpc_lcc.kernels.source.emitter import Emitter, generated
from hpc_lcc.kernels.source.values import I32, Value

Object = NewType("Object", int)
"""The address of a Python object."""

# The fields of PyArrayObject that follow the common header.
_DATA, _AXES, _SHAPE, _STRIDES = (object.__basicsize__ + 8 * field for field in range(4))


@generated
def data(code: Emitter, array: Value) -> Value:
    """The address of an array's first entry."""
    return code.scalar(array + _DATA)


@generated
def size(code: Emitter, array: Value, axis: Value) -> Value:
    return code.scalar(code.scalar(array + _SHAPE) + axis * 8)


@generated
def stride(code: Emitter, array: Value, axis: Value) -> Value:
    return code.scalar(code.scalar(array + _STRIDES) + axis * 8)


def _address(code: Emitter, array: Value, *indices: Value) -> Value:
    """Where `array[indices]` starts."""
    start, strides = code.scalar(array + _DATA), code.scalar(array + _STRIDES)
    for axis, index in enumerate(indices):
        start += index * code.scalar(strides + 8 * axis)
    return start


address = generated(_address)


@generated
def read(code: Emitter, table: Value, index: Value) -> Value:
    """An entry of the int64 table at an address."""
    return code.scalar(table + index * 8)


@generated
def write(code: Emitter, table: Value, index: Value, value: Value) -> None:
    code.store(table + index * 8, value)


@generated
def list_rows(
    code: Emitter,
    arrays: Value,
    matrix: Value,
    first: Value,
    count: Value,
    lane: Value,
    item: Value,
    table: Value,
) -> None:
    """Fill a table with the addresses of `count` rows in one lane of a tuple of arrays.

    They are the rows of `arrays[matrix][lane, item]` if the arrays have four axes, and else
    `arrays[first + i][lane]`.
    """
    members = arrays + tuple.__basicsize__
    axes = code.scalar(code.scalar(members) + _AXES, I32)
    with code.when(axes.equals(4)), code.loop(count) as row:
        code.store(table + row * 8, _address(code, code.scalar(members + matrix * 8), lane, item, row))
    with code.when(axes.equals(2)), code.loop(count) as row:
        code.store(table + row * 8, _address(code, code.scalar(members + (first + row) * 8), lane))
