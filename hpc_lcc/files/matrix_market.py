"""Matrix Market files, through SciPy."""

import io
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from hpc_lcc.errors import InputError
from hpc_lcc.files.cells import parse_number, quoted
from hpc_lcc.files.extras import require
from hpc_lcc.files.locations import Location, reading

_INTEGER = r"[-+]?[0-9]+"
_REAL = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_FIELDS = {
    "pattern": (),
    "integer": (_INTEGER,),
    "unsigned-integer": (_INTEGER,),
    "real": (_REAL,),
    "double": (_REAL,),
    "complex": (_REAL, _REAL),
}


class _Header(NamedTuple):
    text: str
    line: int
    """Where the size stands."""
    coordinate: bool
    field: str
    symmetric: bool
    entries: int


def read_mtx(location: Location) -> np.ndarray:
    """The matrix in full, mirrored if it is symmetric. A pattern's entries are the integer 1.

    SciPy places the entries, but trusts its input: it reads 1,5 as 1 and fills a short file with zeros. So it
    gets a checked copy of the text, with the same line numbers.
    """
    scipy_io = require("scipy.io", f"reading {location.path}")
    with reading(location, ValueError, OverflowError), location.open_text() as file:
        lines = _content(file)
        header = _read_header(location, lines)
        text, integers, line = io.BytesIO(), [], header.line
        text.write(header.text.encode())
        for number, cells in _entries(location, lines, header):
            if header.field.endswith("integer"):
                # SciPy stops at int64, so it gets each value's number, which skew symmetry may negate.
                integers.append(parse_number(cells[-1]))
                cells[-1] = str(len(integers))
            text.write(("\n" * (number - line - 1) + " ".join(cells) + "\n").encode())
            line = number
        text.seek(0)
        matrix = scipy_io.mmread(text, spmatrix=False)
        if header.field.endswith("integer"):
            return _place_integers(matrix, integers)
        if header.field == "pattern":
            return (matrix.toarray() != 0).astype(np.int64)
        return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def write_mtx(file: IO[bytes], value: np.ndarray) -> None:
    """A vector is written as a column."""
    matrix = value if value.ndim == 2 else value.reshape(-1, 1)
    text = io.BytesIO()  # SciPy seeks, which a gzip stream cannot.
    require("scipy.io").mmwrite(text, matrix, symmetry="general")
    file.write(text.getbuffer())


def densify(location: Location, sparse: Any) -> np.ndarray:
    """A SciPy sparse matrix in full, if memory allows."""
    _check_size(location, *sparse.shape)
    return sparse.toarray()


def _check_size(location: Location, rows: int, columns: int) -> None:
    import psutil

    if rows * columns * 8 > psutil.virtual_memory().available:
        raise InputError(
            f"{location} is {rows:,} x {columns:,}, which does not fit in memory with its zeros written out. "
            "Save it in full as .npy or HDF5, which stream from disk"
        )


def _content(file: IO[str]) -> Iterator[tuple[int, str]]:
    """The banner, and every line that is neither blank nor a comment, with their numbers."""
    for number, line in enumerate(map(str.strip, file), 1):
        if line and (not line.startswith("%") or line.lower().startswith("%%matrixmarket")):
            yield number, line


def _read_header(location: Location, lines: Iterator[tuple[int, str]]) -> _Header:
    banner = next(lines, (1, ""))[1].lower().split()
    if len(banner) != 5 or banner[0] != "%%matrixmarket" or banner[3] not in _FIELDS:
        raise InputError(f"{location} does not start like '%%MatrixMarket matrix array real general'")
    coordinate, field, symmetry = banner[2] == "coordinate", banner[3], banner[4]
    line, size = next(lines, (2, ""))
    if len(size.split()) != 2 + coordinate or not all(map(str.isdecimal, size.split())):
        wanted = "rows, columns and entries" if coordinate else "rows and columns"
        raise InputError(f"{location}, line {line}: {quoted(size)} should be the numbers of {wanted}")
    rows, columns, *declared = map(int, size.split())
    _check_size(location, rows, columns)
    if symmetry != "general" and rows != columns:
        raise InputError(f"{location}, line {line}: a {symmetry} matrix must be square")
    triangle = rows * (rows - 1) // 2 + rows * (symmetry != "skew-symmetric")
    entries = declared[0] if coordinate else rows * columns if symmetry == "general" else triangle
    text = f"%%MatrixMarket {' '.join(banner[1:])}\n" + "%\n" * (line - 2) + " ".join(size.split()) + "\n"
    return _Header(text, line, coordinate, field, symmetry != "general", entries)


def _entries(
    location: Location, lines: Iterator[tuple[int, str]], header: _Header
) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each entry."""
    expected = [
        re.compile(pattern) for pattern in (_INTEGER,) * 2 * header.coordinate + _FIELDS[header.field]
    ]
    count, mirrored = 0, set()
    for number, line in lines:
        cells = line.split()
        if len(cells) != len(expected):
            raise InputError(
                f"{location}, line {number}: an entry must have {len(expected)} cells, not {len(cells)}"
            )
        for column, (pattern, cell) in enumerate(zip(expected, cells, strict=True), 1):
            if not pattern.fullmatch(cell):
                kind = "an integer" if pattern.pattern == _INTEGER else "a number with a decimal point"
                raise InputError(f"{location}, line {number}, column {column}: {quoted(cell)} is not {kind}")
        if header.coordinate and header.symmetric and (place := tuple(map(int, cells[:2])))[0] != place[1]:
            if place in mirrored:
                raise InputError(
                    f"{location}, line {number}: both triangles list this entry, which would count it twice. "
                    "Keep one triangle, or call the matrix general in line 1"
                )
            mirrored.add(place[::-1])
        count += 1
        yield number, [cell.removeprefix("+") for cell in cells]
    if count != header.entries:
        raise InputError(
            f"{location}, line {header.line}: it declares {header.entries} entries, but holds {count}"
        )


def _place_integers(numbered: Any, integers: list[Any]) -> np.ndarray:
    """Put integer i wherever `numbered` has i + 1, and its negative at -(i + 1). Repeated entries add up."""
    entries = require("scipy.sparse").coo_array(numbered)
    dtype = np.int64 if sum(map(abs, integers)) < 2**62 else object
    values = np.array([0, *integers, *(-integer for integer in reversed(integers))], dtype)
    matrix = np.zeros(entries.shape, dtype)
    np.add.at(matrix, entries.coords, values[entries.data.astype(np.int64)])
    return matrix
