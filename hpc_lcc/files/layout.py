"""Where the numbers of a table start, what its columns are called, and how its numbers are spelt.

A line is skipped only if it cannot be a row of the table. One that might be a damaged row counts as data,
so that reading it fails with its line and column; a # in front then settles the matter.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from hpc_lcc.errors import InputError
from hpc_lcc.files.cells import decimal_marks, is_value, quoted, resembles_value
from hpc_lcc.files.locations import Location
from hpc_lcc.files.rows import HEAD, Row, find_separator, read_comments, read_rows, split_lines

_ONE_NUMBER = {
    ",": re.compile(r"[-+]?(\d+,\d+|\d{1,3}(,\d{3})+(\.\d+)?)"),
    " ": re.compile(r"[-+]?\d{1,3}( \d{3})+([.,]\d+)?"),
}
"""A whole line that is a single number, if its separator is a decimal mark or groups thousands."""
_SHAPE_COMMENT = re.compile(r"# shape: (\d{1,18}(?: x \d{1,18}){2,31})")


@dataclass(frozen=True)
class Layout:
    """All that must be known before the cells are converted."""

    separator: str
    first: Row
    """The first row of data."""
    width: int
    names: tuple[str, ...] | None
    skipped: dict[int, str]
    """The titles, headers and comments, by line number."""
    shape: tuple[int, ...] | None
    """From the comment that we write above an array of more than two axes."""

    def shape_for(self, size: int) -> tuple[int, ...]:
        return self.shape if self.shape and math.prod(self.shape) == size else (-1, self.width)


def find_layout(location: Location) -> Layout:
    """Examine the top of a table."""
    separator = find_separator(location)
    above, first = _split_head(location, separator)
    all_comments = read_comments(location)
    comments = {line: text for line, text in all_comments.items() if line < first.line}
    skipped = all_comments | {row.line: separator.join(row.cells) for row in above}
    width = len(first.cells)
    if separator != " " and above and width < len(above[-1].cells) <= first.length:
        width = len(above[-1].cells)  # The first row ends in empty cells.

    names = _names(above, comments, separator, width)
    if names is None or (above and len(above[-1].cells) != width):
        _refuse_misfit_header(location, separator, above, first)
    elif not names[0] and any(names) and all(names[1:]) and first.cells[0].strip():
        raise _row_labels(location, above[-1] if above else first)

    shapes = (_SHAPE_COMMENT.fullmatch(comment) for comment in comments.values())
    shape = next((tuple(map(int, match[1].split(" x "))) for match in shapes if match), None)
    return Layout(separator, first, width, names, skipped, shape)


def find_decimal_mark(location: Location, layout: Layout, columns: list[int]) -> str:
    """The mark that the first telling cell shows, such as 1,5 or 0.125.

    Where every cell could be read both ways, commas are decimal between semicolons and points are decimal
    elsewhere; the opposite cases (1.234 between semicolons, 1,234 elsewhere) are refused.
    """
    usual, other = ",." if layout.separator == ";" else ".,"
    doubt = None
    for row in read_rows(location, layout.separator, layout.first.line):
        text = "".join(row.cells)
        if "." not in text and "," not in text:
            continue
        for column in columns:
            cell = row.cells[column] if column < len(row.cells) else ""
            marks = decimal_marks(cell)
            if len(marks) == 1:
                return marks[0]
            if marks and other in cell and doubt is None:
                doubt = f"line {row.line}, column {column + 1}: {quoted(cell)}"
    if doubt:
        raise InputError(
            f"{location}, {doubt} may have a decimal mark or a thousands separator. "
            "Save the table without thousands separators, with commas between cells and decimal points"
        )
    return usual


def _split_head(location: Location, separator: str) -> tuple[list[Row], Row]:
    """The rows above the data, and the first row of data."""
    head: list[Row] = []
    for row in islice(read_rows(location, separator), HEAD):
        head.append(row)
        if row.all_values:
            start = len(head) - 1
            break
    else:
        # Every row has text, as with a column of labels: the data is what most rows with numbers look like.
        widths = Counter(len(row.cells) for row in head if any(map(resembles_value, row.cells)))
        if not widths:
            seen = f": line {head[-1].line}, column 1 is {quoted(head[-1].cells[0])}" if head else ""
            raise InputError(f"{location} has no rows of numbers{seen}")
        usual = widths.most_common(1)[0][0]
        start = next(
            index
            for index, row in enumerate(head)
            if len(row.cells) == usual and any(map(resembles_value, row.cells))
        )
    sure = head[start]
    while start and _may_be_data(head[start - 1], sure, separator):
        start -= 1
    return head[:start], head[start]


def _may_be_data(row: Row, sure: Row, separator: str) -> bool:
    if len(row.cells) == len(sure.cells) or row.length == sure.length:
        return any(map(resembles_value, row.cells))
    return is_value(row.cells[0]) and (separator != " " or 2 * sum(map(is_value, row.cells)) > len(row.cells))


def _names(above: list[Row], comments: dict[int, str], separator: str, width: int) -> tuple[str, ...] | None:
    """The header: the last line with a name for each column or, of several such lines in a row, the first.

    So group names above it and units below it are passed over. It may be a comment, as NumPy writes it.
    """
    lines = {row.line: row.cells for row in above}
    for line, comment in comments.items():
        # In "#,x,y" the sign is itself a name.
        uncommented = comment if separator != " " and comment[1:2] == separator else comment[1:]
        if not above and comment.startswith(("#", "%")) and not _SHAPE_COMMENT.fullmatch(comment):
            lines.update((line, row.cells) for row in split_lines([uncommented], separator))
    headers = {}
    for line, cells in lines.items():
        if len(cells) == width + 1 and cells[0].endswith(":"):  # "Data: y x"
            cells = cells[1:]
        if len(cells) == width:
            headers[line] = tuple(cell.strip().removeprefix("'") for cell in cells)
    if not headers:
        return None
    line = max(headers)
    while (
        width > 1
        and len({name for name in headers.get(line - 1, ()) if name and not is_value(name)}) == width
    ):
        line -= 1
    return headers[line]


def _refuse_misfit_header(location: Location, separator: str, above: list[Row], first: Row) -> None:
    """With no header that fits, make sure that the cells are not cut at the wrong places."""
    header = above[-1] if above and above[-1].line == first.line - 1 else None
    named = len(header.cells) if header else 0
    if header and named == len(first.cells) - 1 > 1 and separator == " " and first.cells[0] == "1":
        second = list(islice(read_rows(location, separator, first.line), 1, 2))
        if second and second[0].cells[0] == "2":
            raise _row_labels(location, header)
    if header and named > 1 and separator != " ":
        raise InputError(
            f"{location}, line {first.line}, column {min(named, len(first.cells)) + 1}: the row has "
            f"{len(first.cells)} cells, but line {header.line} names {named} columns. "
            "If that line is a title, start it with #"
        )
    if separator in _ONE_NUMBER:
        rows = list(islice(read_rows(location, separator, first.line), HEAD))
        padded = any(re.fullmatch(r"0\d+", row.cells[-1]) for row in rows)
        lone_name = header is not None and header.length == 1
        if (lone_name or padded) and all(
            _ONE_NUMBER[separator].fullmatch(separator.join(r.cells)) for r in rows
        ):
            raise InputError(
                f"{location}, line {first.line}, column 1: {quoted(separator.join(first.cells))} may be one "
                "number or several. For one column, write plain numbers with decimal points; for several, "
                "put a header with a name for each above them"
            )


def _row_labels(location: Location, header: Row) -> InputError:
    return InputError(
        f"{location}, line {header.line}, column 1: the first column has no name, so it may hold row labels. "
        "Save the table without them (index=False in pandas, row.names=FALSE in R), or name the column"
    )
