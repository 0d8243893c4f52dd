"""A table's cells as text, whatever it was saved as, with its header and its column of images found."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from workbench._util import capacity
from workbench._util.text import decoded
from workbench.errors import WorkbenchError, brief, listed
from workbench.formats.finder import Finder
from workbench.formats.tables import formats
from workbench.formats.tables.formats import LABEL_HEADER, PATH_HEADER, Row, as_cell
from workbench.image import codec

Column = str | int | None  # a header's text, or a number counted from 0

SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".jsonl", ".xlsx", ".parquet")
INDEX_HEADER = re.compile(r"|unnamed: ?\d+(\.\d)?|index|idx|level_0|row|no\.?|#|x|\.\.\.1", re.IGNORECASE)
_PROBE = 300  # rows that the delimiter and the path column are judged on, if any of them names an image


@dataclass
class Table:
    name: str  # in its tree
    header: list[str]  # empty texts if there is none
    rows: list[Row]
    path_at: int
    guesses: list[str] = field(default_factory=list)
    orders: dict[int, list[str]] = field(default_factory=dict)  # of a column's classes, where the file states them
    exact: list[str] = field(default_factory=list)  # each row's image, if the file holds them itself
    nested: list[int] = field(default_factory=list)  # the columns that hold lists, objects or further images

    def column(self, at: int) -> list[str]:
        return [row[at] for _, row in self.rows]

    def title(self, at: int) -> str | int:
        return self.header[at] or at

    def find(self, option: str, column: Column) -> int | None:
        if column is None or (
            isinstance(column, int) and not isinstance(column, bool) and 0 <= column < len(self.header)
        ):
            return column
        for fold in (str, str.casefold):
            if isinstance(column, str) and fold(column.strip()) in (titles := list(map(fold, self.header))):
                return titles.index(fold(column.strip()))
        known = listed(map(self.title, range(len(self.header))), 40)
        raise WorkbenchError(
            f"{option} is {brief(column)}, but the columns of {self.name} are {known}. Give one of them."
        )

    def ambiguous(self, option: str, columns: Iterable[int]) -> WorkbenchError:
        return WorkbenchError(
            f"{self.name} is ambiguous: its {option.replace('_', ' ')} could be {listed(map(self.title, columns))}.",
            advice=f"Choose one with {{{option}=}}.",
        )


def from_file(name: str, data: bytes, finder: Finder, path_column: Column = None) -> Table | None:
    """None if no row names an image."""
    if name.lower().endswith(".xlsx"):
        sheets = [(title, rows) for title, rows in formats.sheets(name, data) if _path_columns(iter(rows), finder)]
        if len(sheets) > 1:
            raise WorkbenchError(
                f"{name} lists images on the sheets {listed(title for title, _ in sheets)}. Give one of them: "
                "wb.ImageList(pandas.read_excel(path, sheet_name=…), root=…)."
            )
        return _table(name, sheets[0][1], finder, path_column) if sheets else None
    if not name.lower().endswith(".json"):
        capacity.check_rows(max(data.count(b"\n"), data.count(b"\r")) - 1, name)  # but for a header
    text = decoded(data, name, finder.tree.guesses)
    if name.lower().endswith((".json", ".jsonl")):
        return from_columns(name, formats.json_columns(name, text), finder, path_column)
    if (rows := _best_reading(text, finder)) is None:
        return None
    try:
        found = list(rows())
    except csv.Error as error:
        raise WorkbenchError(f"{name} cannot be read: {error}. Close its quotes.") from error
    table = _table(name, found, finder, path_column)
    _check_quotes(table, found, finder)
    return table


def names_images(text: str, finder: Finder) -> bool:
    return any(finder.candidates(word) for word in set(re.split(r'[,;|"\t\n]', text)) | set(text.split()))


def from_columns(
    name: str, columns: Mapping[Any, Sequence], finder: Finder, path_column: Column = None
) -> Table | None:
    capacity.check_rows(max(map(len, columns.values()), default=0), name)
    header = [str(title) if not isinstance(title, int) else "" for title in columns]
    rows = [(line, list(map(as_cell, row))) for line, row in enumerate(zip(*columns.values(), strict=True), 1)]
    if not (hits := _path_columns(iter(rows), finder)):
        return None
    table = Table(name, header, rows, 0)
    table.path_at = _path_column(table, hits, finder, path_column)
    return table


def _best_reading(text: str, finder: Finder) -> Callable[[], Iterator[Row]] | None:
    """By the delimiter under which one column names the most images."""
    readings = [partial(formats.delimited, text, delimiter) for delimiter in ",;\t|"]
    readings += [partial(formats.path_first, text), partial(formats.by_spaces, text)]
    for count in (_PROBE, None):
        scores = [
            max(_path_columns(islice(_leniently(rows()), count), finder).values(), default=0) for rows in readings
        ]
        if max(scores):
            return readings[scores.index(max(scores))]
    return None


def _leniently(rows: Iterator[Row]) -> Iterator[Row]:
    try:
        yield from rows
    except csv.Error:
        return


def _path_columns(rows: Iterator[Row], finder: Finder) -> dict[int, int]:
    """How many images each column names, in the first rows that name any. Labels can match a few names too."""
    named, seen = defaultdict(set), 0
    for _, row in rows:
        for at, cell in enumerate(row[:100] if len(row) > 1 else ()):
            if finder.candidates(cell):
                named[at].add(cell)
        if (seen := seen + bool(named)) > _PROBE:
            break
    return {at: len(cells) for at, cells in sorted(named.items())}


def _table(name: str, rows: list[Row], finder: Finder, path_column: Column) -> Table:
    """Above the first image may lie titles, then a header, then rows whose images are missing."""
    hits = _path_columns(iter(rows), finder)
    at = max(hits, key=hits.__getitem__)
    first = next(n for n, (_, row) in enumerate(rows) if at < len(row) and finder.candidates(row[at]))
    width = max(at + 1, Counter(len(row) for _, row in rows[first:]).most_common(1)[0][0])
    # NumPy writes a header as a comment, but that has a cell for each column.
    top = [(line, row) for line, row in rows[:first] if not formats.is_comment(row[0]) or len(row) >= width]
    rows, first = top + rows[first:], len(top)
    rows = [(line, row + [""] * (width - len(row))) for line, row in rows]
    above = [n for n in range(first) if sum(map(bool, rows[n][1])) > 1]
    values = [{row[column] for _, row in rows[first:]} - {""} for column in range(width)] if above else []
    unlike = [n for n in above if not _is_like_data(rows[n][1], rows[first][1], at, values)]
    heads = [n for n in unlike if any(map(LABEL_HEADER.fullmatch, rows[n][1]))][:1] or unlike
    header = rows[heads[-1]][1] if heads else [""] * width
    body = [rows[n] for n in above if not heads or n > heads[-1]] + rows[first:]
    # Files that were joined repeat their header.
    table = Table(name, header, [(n, row + [""] * (len(header) - len(row))) for n, row in body if row != header], at)
    if heads and not any(LABEL_HEADER.fullmatch(title) or PATH_HEADER.fullmatch(title) for title in header if title):
        table.guesses.append(f"Line {rows[heads[-1]][0]} of {name}, {listed(header, 4)}, is taken for the header.")
    table.path_at = _path_column(table, hits, finder, path_column)
    return table


def _is_like_data(row: list[str], example: list[str], at: int, values: list[set[str]]) -> bool:
    """Whether a row that names no image is that of a missing one, and no header."""
    if row[at].lower().endswith(codec.SUFFIXES):
        return True
    if any(map(LABEL_HEADER.fullmatch, row)) or (row[at] and PATH_HEADER.fullmatch(row[at])):
        return False
    if any(cell in known for column, (cell, known) in enumerate(zip(row, values, strict=False)) if column != at):
        return True
    has_suffix = example[at].lower().endswith(codec.SUFFIXES)
    return not has_suffix and bool(re.search(r"\d", row[at])) == bool(re.search(r"\d", example[at]))


def _path_column(table: Table, hits: dict[int, int], finder: Finder, given: Column) -> int:
    if (at := table.find("path_column", given)) is not None:
        return at
    header, rows = table.header, [row for _, row in table.rows[:_PROBE]]
    named = [at for at, title in enumerate(header) if title and PATH_HEADER.fullmatch(title)]

    def is_index(at: int) -> bool:
        cells = [row[at] for row in rows]
        is_counted = all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)
        return is_counted and any(header) and INDEX_HEADER.fullmatch(header[at]) is not None

    # Row numbers and labels may be the names of images too, by chance.
    hits = {
        at: count for at, count in hits.items() if at < len(header) and not LABEL_HEADER.fullmatch(header[at])
    } or hits
    real = {at: count for at, count in hits.items() if not is_index(at)}
    if not real and named:
        return named[0]
    columns = [at for at, count in (real or hits).items() if 2 * count >= max((real or hits).values())]
    for is_likelier in (
        lambda at: "mask" not in header[at].lower(),
        lambda at: any(row[at].lower().endswith(codec.SUFFIXES) for row in rows),
        lambda at: at in named,
        lambda at: len({row[at] for row in rows}) == len(rows),
    ):
        columns = list(filter(is_likelier, columns)) or columns
    if any(len({tuple(finder.candidates(row[at])[:2]) for at in columns}) > 1 for row in rows):
        raise table.ambiguous("path_column", columns)
    return columns[0]


def _check_quotes(table: Table, rows: list[Row], finder: Finder) -> None:
    """A quote that is never closed takes the lines below it into its cell."""
    for line, row in rows:
        for cell in row:
            if "\n" in cell and _swallows(table, cell, finder):
                raise WorkbenchError(
                    f"Line {line} of {table.name} opens a quote that takes in the rows below it: {brief(cell)}. "
                    "Close or remove that quote."
                )


def _swallows(table: Table, cell: str, finder: Finder) -> bool:
    lines = (re.split(r"[,;|\t]", line) for line in cell.split("\n")[1:])
    return any(len(row) > max(1, table.path_at) and finder.candidates(row[table.path_at].strip(' "')) for row in lines)
