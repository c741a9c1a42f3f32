"""Lets an application rearrange an input without changing what a private run may reveal of it."""

from dataclasses import replace
from typing import Any

import numpy as np

from hpc_lcc.fields.arrays import as_numbers, field_class, own_dtype
from hpc_lcc.program.marks import Marked, marked


def as_marked_array(value: Any, name: str) -> Marked:
    """The input as an array with the same marks and field, and `untyped` if its values chose its dtype."""
    mark = marked(value)
    array, galois = np.asarray(as_numbers(mark.value, name)), field_class(mark.value)
    dtype = own_dtype(mark.value)
    is_untyped = mark.is_untyped or dtype is None or dtype.char in "OgG"
    return replace(mark, value=galois(array) if galois else array, is_untyped=is_untyped)
