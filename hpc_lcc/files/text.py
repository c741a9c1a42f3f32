"""Writing an array as text, which holds any result exactly."""

import csv
import io
import re
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import IO

import numpy as np

_BATCH_CELLS = 1 << 16


def spreadsheet_text(cell: str) -> str:
    """The cell, with an apostrophe in front if a spreadsheet would take it for a formula or a number."""
    return "'" + cell if re.match(r"[\t\r]|\s*[-+=@#.\d]", cell) else cell


def write_table(file: IO[bytes], value: np.ndarray, names: Sequence[str] | None, separator: str) -> None:
    """A line for each row along the last axis. A vector is a column or, if its entries have names, a row."""
    if value.ndim > 2:
        file.write(f"# shape: {' x '.join(map(str, value.shape))}\n".encode())
    if names is not None:
        header = io.StringIO()
        writer = csv.writer(header, delimiter=separator, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(map(spreadsheet_text, names))
        file.write(header.getvalue().encode())
    if value.size == 0:
        return
    width = len(names) if names is not None else value.shape[-1] if value.ndim > 1 else 1
    spell = repr if value.dtype.kind in "iuf" else _spell
    step = max(1, _BATCH_CELLS // width) * width
    for start in range(0, value.size, step):
        rows = value.flat[start : start + step].reshape(-1, width).tolist()
        file.write("".join(separator.join(map(spell, row)) + "\n" for row in rows).encode())


def _spell(number: object) -> str:
    if isinstance(number, Fraction) and number.denominator != 1:
        return f"{_spell(number.numerator)}/{_spell(number.denominator)}"
    if isinstance(number, int | Fraction):
        return str(Decimal(int(number)))  # str(int) stops at 4300 digits.
    if isinstance(number, complex):
        return f"{number.real}{number.imag:+}j"
    return str(number)
