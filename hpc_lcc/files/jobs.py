"""A job as users name it: a function, and inputs that are files or, for planning, shapes."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hpc_lcc.errors import InputError
from hpc_lcc.files.functions import function_file, load_function
from hpc_lcc.files.locations import TEXT_FORMATS, Location
from hpc_lcc.files.reading import read_array
from hpc_lcc.files.vectors import choose_vectors
from hpc_lcc.program.marks import Shape, untyped

_SHAPE = re.compile(r"(\d{1,30}(?:x\d{1,30})*)(?::(\w+))?", re.IGNORECASE)
_READING = re.compile(r"(.+):(vector|matrix)", re.DOTALL)


def load_job(
    function: str, specs: Sequence[str], *, shapes: bool = False, each: bool = False, private: bool = False
) -> tuple[Callable[..., Any], list[Any]]:
    """The function and the inputs, ready for `plan` or `Cluster.run`.

    With `shapes`, an input may be a shape such as 100000x512:int8. `each` is the job's option of that name.
    Workers can tell integers from floats, so in a `private` job a table's type follows its spelling alone.
    """
    f = load_function(function)
    inputs, from_text, undecided = [], [], {}
    for index, spec in enumerate(specs):
        file, reading = _split_reading(spec)
        shape = _parse_shape(spec, allowed=shapes)
        value: Any = read_array(file, as_written=private) if shape is None else shape
        kind = Location.parse(file).format or "table"
        thin = len(value.shape) == 2 and 1 in value.shape
        if reading == "vector":
            if not thin and len(value.shape) != 1:
                raise InputError(f"{file} has shape {value.shape}, and :vector needs one row or one column")
            value = np.reshape(value, -1)
        elif thin and reading is None and shape is None and kind in (*TEXT_FORMATS, "mat"):
            undecided[index] = file  # These formats cannot tell a vector from a matrix.
        inputs.append(value)
        from_text.append(shape is None and kind in TEXT_FORMATS)
    for index in choose_vectors(function, f, [value.shape for value in inputs], undecided, each):
        inputs[index] = inputs[index].reshape(-1)
    return f, [untyped(value) if text else value for value, text in zip(inputs, from_text, strict=True)]


def source_files(function: str, specs: Sequence[str]) -> list[str]:
    """Every file that `load_job` reads, for `check_output`."""
    script = function_file(function)
    return [_split_reading(spec)[0] for spec in specs] + ([str(script)] if script else [])


def linked_files(inputs: Sequence[Any]) -> list[str]:
    """The files that hold loaded HDF5 data sets, which external links and virtual sets may put elsewhere."""
    sets = [value for value in inputs if hasattr(type(value), "virtual_sources")]
    return [each.file.filename for each in sets] + [
        os.path.join(os.path.dirname(each.file.filename), source.file_name)
        for each in sets
        if each.is_virtual
        for source in each.virtual_sources()
    ]


def _split_reading(spec: str) -> tuple[str, str | None]:
    """Take :vector or :matrix off the end of an input, unless it names an array inside the file."""
    match = _READING.fullmatch(spec)
    if match is None or os.path.lexists(spec):
        return spec, None
    location = Location.parse(match[1])
    if location.member is None and location.format in ("npz", "hdf5", "mat"):
        return spec, None
    return match[1], match[2]


def _parse_shape(spec: str, allowed: bool) -> Shape | None:
    """None if the text names a file."""
    match = _SHAPE.fullmatch(spec)
    if match is None or os.path.lexists(spec):
        return None
    if not allowed:
        raise InputError(f"there is no file {spec}. Only plan and simulate take a shape in place of data")
    try:
        dtype = np.dtype(match[2].lower()) if match[2] else None
    except TypeError:
        dtype = None
    if dtype is None or dtype.kind not in "biufc":
        raise InputError(
            f"the shape {spec} needs a numeric type, as in {match[1]}:int8 or {match[1]}:float64"
        )
    return Shape(tuple(map(int, match[1].lower().split("x"))), dtype)
