"""Table: rows of text, with the header and the column of images found among them."""

import datetime
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from workbench._util import capacity
from workbench.errors import Choice, WorkbenchError, listed
from workbench.formats.finder import Finder
from workbench.formats.options import Column
from workbench.formats.tree import has_image_suffix

Row = list[str]
NumberedRow = tuple[int, Row]  # with its line number

INDEX_HEADER = re.compile(r"|unnamed: ?\d+(\.\d)?|index|idx|level_0|row|no\.?|#|x|\.\.\.1", re.IGNORECASE)
LABEL_HEADER = re.compile(
    r"(?!(pred|predicted|prediction|model|auto|pseudo)[ _./-])"  # a model's answers must not overrule the truth
    r"(.*[ _./-])?(label|class|category|target|breed|species|diagnosis|dx)(e?s)?([ _-]?(name|id))?",
    re.IGNORECASE,
)
PATH_HEADER = re.compile(
    r"(image|img|file|picture|photo)?[ _-]?(id|name|path|file|filename|filepath)?s?"
    r"|(image|img|file|picture|photo)[ _-]?(number|no|nr)",
    re.IGNORECASE,
)
_MOST_CHOICES = 12
PROBE = 300  # how many rows are sampled to find the delimiter and the path column


@dataclass
class Table:
    name: str  # in its tree
    header: Row  # empty texts if there is none
    rows: list[Row]
    lines: Sequence[int]  # each row's line number
    class_orders: dict[int, list[str]] = field(default_factory=dict)  # by column, where the file states them
    embedded: Sequence[str] = ()  # each row's image, if the file holds them itself. They are its first column
    first_image: bytes = b""  # the first of those, by which two files of the same images are recognized

    @classmethod
    def of_columns(cls, name: str, columns: Mapping[Any, Sequence]) -> Self:
        """Make a table of a DataFrame's columns, or the like."""
        capacity.check_rows(max(map(len, columns.values()), default=0), name)
        header = ["" if isinstance(title, int) else str(title) for title in columns]
        rows = [list(map(as_cell, row)) for row in zip(*columns.values(), strict=True)]
        return cls(name, header, rows, range(1, len(rows) + 1))

    @classmethod
    def of_rows(cls, name: str, numbered_rows: list[NumberedRow], finder: Finder) -> Self:
        """Make a table of a file's rows. Titles, a header and rows of missing images may come first."""
        counts = image_counts((row for _, row in numbered_rows), finder)
        path_index = max(counts, key=counts.__getitem__)
        first_line = next(
            line for line, row in numbered_rows if path_index < len(row) and finder.candidates(row[path_index])
        )
        [(width, _)] = Counter(len(row) for line, row in numbered_rows if line >= first_line).most_common(1)
        width = max(path_index + 1, width)
        body = {line: _padded(row, width) for line, row in numbered_rows if line >= first_line}
        above = {
            line: _padded(row, width) for line, row in numbered_rows if line < first_line and not _is_remark(row, width)
        }
        header_line = _header_line(above, list(body.values()), path_index)
        header = above.get(header_line, [""] * width)
        lacks_a_title = len(dict(numbered_rows).get(header_line, ())) == width - 1
        if path_index == 0 and lacks_a_title and not PATH_HEADER.fullmatch(header[0]):
            header = ["file", *header[:-1]]  # R writes no title above the row names
        # Files that were joined repeat their header.
        rows = {line: row for line, row in (above | body).items() if line > header_line and row != header}
        return cls(name, header, [_padded(row, len(header)) for row in rows.values()], list(rows))

    def column(self, index: int | None) -> list[str]:
        """Return a column's cells, or empty ones for None."""
        return [""] * len(self.rows) if index is None else [row[index] for row in self.rows]

    def title(self, index: int) -> str | int:
        return self.header[index] or index

    def titles(self, columns: Iterable[int], most: int = 12) -> str:
        """Name some columns for a message."""
        return listed(map(self.title, columns), most)

    def is_numeric(self, index: int) -> bool:
        return are_numbers(filter(None, self.column(index)))

    def find(self, column: Column) -> int | None:
        """Return the index of the column that the user names, if the table has it."""
        indices = range(len(self.header))
        if not isinstance(column, str):
            return column if type(column) is int and column in indices else None
        alike = [index for index in indices if self.header[index].casefold() == column.strip().casefold()]
        exact = [index for index in alike if self.header[index] == column]
        return next(iter(exact or alike), None)

    def choices(self, option: str, columns: Iterable[int]) -> list[Choice]:
        """Offer each of some columns for an option, with a few of its values."""
        values = {self.title(index): dict.fromkeys(self.column(index)) for index in list(columns)[:_MOST_CHOICES]}
        return [Choice(f"Column {title!r}: {listed(cells, 3)}", {option: title}) for title, cells in values.items()]

    def question(self, problem: str, option: str, columns: Iterable[int]) -> WorkbenchError:
        return WorkbenchError(f"{self.name} {problem}", choices=self.choices(option, columns))


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell) is not None


def are_numbers(cells: Iterable[str]) -> bool:
    return all(map(is_number, cells))


def as_cell(value: object) -> str:
    if isinstance(value, float):
        if math.isnan(value):
            return ""
        return str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    if hasattr(value, "tolist") and not isinstance(value, str):
        return as_cell(value.tolist())
    if isinstance(value, list | tuple) and len(value) < 2:
        return as_cell(value[0]) if value else ""
    return "" if value is None or type(value).__name__ in ("NAType", "NaTType") else str(value).strip()


def image_counts(rows: Iterable[Row], finder: Finder) -> dict[int, int]:
    """Count the images that each column names, in about PROBE rows. The count starts at the first row with an image."""
    cells_by_column = defaultdict(set)
    row_count = 0
    for row in rows:
        for index, cell in enumerate(row[:100]):
            if finder.candidates(cell):
                cells_by_column[index].add(cell)
        row_count += bool(cells_by_column)
        if row_count > PROBE:
            break
    return {index: len(cells) for index, cells in sorted(cells_by_column.items())}


def _padded(row: Row, width: int) -> Row:
    return row + [""] * (width - len(row))


def _is_remark(row: Row, width: int) -> bool:
    """Tell a title or a comment from a row. NumPy writes a header as a comment, but with a cell for each column."""
    is_title = sum(map(bool, row)) < min(2, width)
    return is_title or (row[0].startswith("#") and len(row) < width)


def _header_line(above: dict[int, Row], body: list[Row], path_index: int) -> int:
    """Return the line of the header among the rows `above` the first image, or 0 if there is none."""
    example = body[0][path_index]

    def is_header(row: Row) -> bool:
        """Tell a header from the row of a missing image."""
        path = row[path_index]
        if has_image_suffix(path):
            return False
        if any(map(LABEL_HEADER.fullmatch, row)) or (path and PATH_HEADER.fullmatch(path)):
            return True
        if any(cell and cell == title for cells in body for cell, title in zip(cells, row, strict=False)):
            return False
        # A header's cell is unlike the paths below it: it lacks their suffix, or only one of the two has digits.
        return has_image_suffix(example) or bool(re.search(r"\d", path)) != bool(re.search(r"\d", example))

    headers = [line for line, row in above.items() if is_header(row)]
    with_label = [line for line in headers if any(map(LABEL_HEADER.fullmatch, above[line]))]
    return with_label[0] if with_label else max(headers, default=0)
