"""A table's cells as text, whatever it was saved as, with its header and its column of images found."""

import csv
import datetime
import io
import json
import math
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, Self, TypeVar

from workbench._util import capacity, files
from workbench._util.text import decoded
from workbench.data.splits import is_split_name
from workbench.errors import WorkbenchError, brief, import_extra, listed
from workbench.formats.names import Finder
from workbench.formats.tree import MAX_FILE, has_image_suffix, has_suffix
from workbench.image import codec

Column = str | int | None  # a header's text, or a number counted from 0
Row = list[str]
NumberedRow = tuple[int, Row]  # with its line number
Choice = TypeVar("Choice")

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".jsonl", ".xlsx", ".parquet")
INDEX_HEADER = re.compile(r"|unnamed: ?\d+(\.\d)?|index|idx|level_0|row|no\.?|#|x|\.\.\.1", re.IGNORECASE)
LABEL_HEADER = re.compile(
    r"(.*[ _./-])?(label|class|category|target|breed|species|diagnosis|dx)(e?s)?([ _-]?(name|id))?", re.IGNORECASE
)
PATH_HEADER = re.compile(r"(image|img|file|picture|photo)?[ _-]?(id|name|path|file|filename|filepath)?s?", re.I)
_IMAGE_FIRST = re.compile(rf'\s*"?(.*?(?:{"|".join(map(re.escape, codec.SUFFIXES))}))"?\s+(.*?)\s*', re.IGNORECASE)
_MOST_COLUMNS = 20_000
_PROBE = 300  # rows that the delimiter and the path column are judged on, if any of them names an image


@dataclass
class Table:
    name: str  # in its tree
    header: Row  # empty texts if there is none
    rows: list[Row]
    lines: Sequence[int]  # each row's line number
    path_index: int = 0  # of the column of images
    guesses: list[str] = field(default_factory=list)
    class_orders: dict[int, list[str]] = field(default_factory=dict)  # by column, where the file states them
    embedded: Sequence[str] = ()  # each row's image, if the file holds them itself
    nested: Sequence[int] = ()  # the columns that hold lists, objects or further images

    @classmethod
    def of_columns(cls, name: str, columns: Mapping[Any, Sequence]) -> Self:
        header = ["" if isinstance(title, int) else str(title) for title in columns]
        rows = [list(map(_as_cell, row)) for row in zip(*columns.values(), strict=True)]
        return cls(name, header, rows, range(1, len(rows) + 1))

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def titles(self, columns: Iterable[int], most: int = 12) -> str:
        """Name some columns for a message."""
        return listed((self.header[index] or index for index in columns), most)

    def is_numeric(self, index: int) -> bool:
        return are_numbers(filter(None, self.column(index)))

    def find(self, option: str, column: Column) -> int | None:
        """Return the index of the column that the user gives for an option."""
        indices = range(len(self.header))
        if column is None or (type(column) is int and column in indices):
            return column
        if isinstance(column, str):
            for fold in (str, str.casefold):
                with suppress(ValueError):
                    return list(map(fold, self.header)).index(fold(column.strip()))
        raise WorkbenchError(
            f"{option} is {brief(column)}, but the columns of {self.name} are {self.titles(indices, 40)}. "
            "Give one of them."
        )

    def ambiguous(
        self, option: str, columns: Iterable[int], error: type[WorkbenchError] = WorkbenchError
    ) -> WorkbenchError:
        return error(
            f"{self.name} is ambiguous: its {option.replace('_', ' ')} could be {self.titles(columns)}.",
            advice=f"Choose one with {{{option}=}}.",
        )


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell) is not None


def are_numbers(cells: Iterable[str]) -> bool:
    return all(map(is_number, cells))


def preferred(choices: list[Choice], *tests: Callable[[Choice], object]) -> list[Choice]:
    """Narrow the choices by each test in turn. A test that none passes is skipped."""
    for test in tests:
        choices = list(filter(test, choices)) or choices
    return choices


def mentions_images(text: str, finder: Finder) -> bool:
    return any(map(finder.candidates, {*re.split(r'[,;|"\t\n]', text), *text.split()}))


def from_file(name: str, data: bytes, finder: Finder, path_column: Column) -> Table | None:
    """Read a table from text, JSON or Excel. Return None if no row names an image."""
    if has_suffix(name, ".xlsx"):
        sheets = {
            title: rows for title, rows in _excel_sheets(name, data) if _image_counts(dict(rows).values(), finder)
        }
        if len(sheets) > 1:
            raise WorkbenchError(
                f"{name} lists images on the sheets {listed(sheets)}. Give one of them: "
                "wb.ImageList(pandas.read_excel(path, sheet_name=…), root=…)."
            )
        return _from_rows(name, sheets.popitem()[1], finder, path_column) if sheets else None
    if not has_suffix(name, ".json"):
        capacity.check_rows(max(data.count(b"\n"), data.count(b"\r")) - 1, name)  # but for a header
    text = decoded(data, name, finder.tree.guesses)
    if has_suffix(name, ".json", ".jsonl"):
        return from_columns(name, _json_columns(name, text), finder, path_column)
    parse = _best_parser(text, finder)
    if parse is None:
        return None
    try:
        rows = list(parse(text))
    except csv.Error as error:
        raise WorkbenchError(f"{name} cannot be read: {error}. Close its quotes.") from error
    table = _from_rows(name, rows, finder, path_column)
    _check_quotes(table, rows, finder)
    return table


def from_columns(name: str, columns: Mapping[Any, Sequence], finder: Finder, path_column: Column) -> Table | None:
    """Make a table of a DataFrame's columns, or the like. Return None if no row names an image."""
    capacity.check_rows(max(map(len, columns.values()), default=0), name)
    table = Table.of_columns(name, columns)
    counts = _image_counts(table.rows, finder)
    if not counts:
        return None
    table.path_index = _path_column(table, counts, finder, path_column)
    return table


# From a file to rows


def _as_cell(value: object) -> str:
    if isinstance(value, float):
        if math.isnan(value):
            return ""
        return str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    if hasattr(value, "tolist") and not isinstance(value, str):
        return _as_cell(value.tolist())
    if isinstance(value, list | tuple) and len(value) < 2:
        return _as_cell(value[0]) if value else ""
    return "" if value is None or type(value).__name__ in ("NAType", "NaTType") else str(value).strip()


def _best_parser(text: str, finder: Finder) -> Callable[[str], Iterator[NumberedRow]] | None:
    """Choose the way to split the lines under which one column names the most images."""
    parsers: list[Any] = [partial(_split_at_delimiter, delimiter) for delimiter in ",;\t|"]
    parsers += [_split_after_path, _split_at_spaces]
    for row_count in (_PROBE, None):
        samples = (islice(_up_to_error(parse(text)), row_count) for parse in parsers)
        scores = [max(_image_counts(rows, finder).values(), default=0) for rows in samples]
        if max(scores):
            return parsers[scores.index(max(scores))]
    return None


def _up_to_error(rows: Iterator[NumberedRow]) -> Iterator[Row]:
    with suppress(csv.Error):
        for _, row in rows:
            yield row


def _split_at_delimiter(delimiter: str, text: str) -> Iterator[NumberedRow]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"from line {line} on, {error}") from error


def _split_at_spaces(text: str) -> Iterator[NumberedRow]:
    return ((line, content.split()) for line, content in _content_lines(text))


def _split_after_path(text: str) -> Iterator[NumberedRow]:
    """Split at spaces, where paths and labels hold spaces too. The image's suffix ends the path.

    my photos/a 1.jpg golden retriever train
    """
    rows = []
    for line, content in _content_lines(text):
        match = _IMAGE_FIRST.fullmatch(content) if len(content) < 5000 else None
        path, *rest = match.groups() if match else content.split(None, 1)
        rows.append((line, path, " ".join(rest).split()))
    if not rows:
        return
    _, first_title, titles = rows[0]
    if titles and PATH_HEADER.fullmatch(first_title) and titles[0] != "name":
        trailing = len(titles) - 1
    else:
        trailing = _trailing_columns([words for *_, words in rows if words])
    for line, path, words in rows:
        end = max(1, len(words) - trailing)
        yield line, [path, " ".join(words[:end]).strip('"'), *words[end:]] if words else [path]


def _trailing_columns(rows: list[Row]) -> int:
    """Count the words after the label that are columns of their own: a split, or several numbers."""
    count = 0
    has_split = False
    while rows and all(len(words) > count + 1 for words in rows):
        cells = [words[-1 - count] for words in rows]
        splits = [cell.lower() for cell in cells if is_split_name(cell)]
        if len(splits) > len(cells) / 2 and len(set(splits)) > 1:
            has_split = True
        elif not are_numbers(cells):
            break
        count += 1
    return count if has_split or count > 1 or are_numbers(words[0] for words in rows) else 0


def _content_lines(text: str) -> Iterator[tuple[int, str]]:
    lines = enumerate(text.split("\n"), 1)
    return ((line, content) for line, content in lines if content.strip() and not _is_comment(content))


def _is_comment(line: str) -> bool:
    """Tell a comment from an image whose name begins with #."""
    return line.lstrip().startswith("#") and not any(suffix in line.lower() for suffix in codec.SUFFIXES)


def _excel_sheets(name: str, data: bytes) -> Iterator[tuple[str, list[NumberedRow]]]:
    openpyxl = import_extra("openpyxl", "excel", name)
    try:
        if sum(info.file_size for info in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_FILE:
            raise ValueError(f"it unpacks to more than the limit of {files.byte_size(MAX_FILE)}")
        for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # a stray cell far away would pad every row
            rows = (list(map(_as_cell, row[:_MOST_COLUMNS])) for row in sheet.values)
            yield sheet.title, [(line, row) for line, row in enumerate(rows, 1) if any(row)]
    except Exception as error:  # the library raises all kinds on corrupt files
        raise WorkbenchError(
            f"{name} cannot be read as an Excel workbook: {error}. Save it again, or as CSV."
        ) from error


def _json_columns(name: str, text: str) -> dict[str, list]:
    """Read objects in a list or one to a line, or one object that maps each file to its label or split."""
    try:
        if has_suffix(name, ".jsonl"):
            document = [json.loads(line) for line in text.split("\n") if line.strip()]
        else:
            document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise WorkbenchError(f"{name} is not valid JSON: {error}. Fix it, or save it as CSV.") from error
    if isinstance(document, dict):
        values = list(document.values())
        title = "label"
        if any(isinstance(value, dict) for value in values):
            title = "details"
        elif all(isinstance(value, str) and is_split_name(value) for value in values):
            title = "split"
        return {"file": list(document), title: values}
    objects = [entry for entry in document if isinstance(entry, dict)] if isinstance(document, list) else []
    keys = list(dict.fromkeys(key for entry in objects for key in entry))[:200]
    return {key: [entry.get(key) for entry in objects] for key in keys}


def _check_quotes(table: Table, rows: list[NumberedRow], finder: Finder) -> None:
    """Refuse a quote that is never closed, since it takes the rows below it into its cell."""
    index = table.path_index
    cells_of_several_lines = ((line, cell) for line, row in rows for cell in row if "\n" in cell)
    for line, cell in cells_of_several_lines:
        for swallowed in cell.split("\n")[1:]:
            row = re.split(r"[,;|\t]", swallowed)
            if len(row) > max(1, index) and finder.candidates(row[index].strip(' "')):
                raise WorkbenchError(
                    f"Line {line} of {table.name} opens a quote that takes in the rows below it: {brief(cell)}. "
                    "Close or remove that quote."
                )


# From rows to a table


def _image_counts(rows: Iterable[Row], finder: Finder) -> dict[int, int]:
    """Count the images that each column names, in the first rows from the one that names any."""
    cells_by_column = defaultdict(set)
    row_count = 0
    for row in rows:
        for index, cell in enumerate(row[:100]):
            if len(row) > 1 and finder.candidates(cell):
                cells_by_column[index].add(cell)
        row_count += bool(cells_by_column)
        if row_count > _PROBE:
            break
    return {index: len(cells) for index, cells in sorted(cells_by_column.items())}


def _from_rows(name: str, numbered: list[NumberedRow], finder: Finder, path_column: Column) -> Table:
    """Make a table. Above the first image may lie titles, then a header, then rows whose images are missing."""
    counts = _image_counts((row for _, row in numbered), finder)
    index = max(counts, key=counts.__getitem__)
    first_line = next(line for line, row in numbered if index < len(row) and finder.candidates(row[index]))
    lengths = Counter(len(row) for line, row in numbered if line >= first_line)
    width = max(index + 1, lengths.most_common(1)[0][0])
    above = {}
    body = {}
    for line, row in numbered:
        if line >= first_line:
            body[line] = _padded(row, width)
        # NumPy writes a header as a comment, but that has a cell for each column.
        elif sum(map(bool, row)) > 1 and (len(row) >= width or not _is_comment(row[0])):
            above[line] = _padded(row, width)
    header_line = _header_line(above, list(body.values()), index, width)
    header = above.get(header_line, [""] * width)
    # Files that were joined repeat their header.
    rows = {line: row for line, row in (above | body).items() if line > header_line and row != header}
    table = Table(name, header, [_padded(row, len(header)) for row in rows.values()], list(rows))
    if header_line and not any(
        LABEL_HEADER.fullmatch(title) or PATH_HEADER.fullmatch(title) for title in header if title
    ):
        table.guesses.append(f"Line {header_line} of {name}, {listed(header, 4)}, is taken for the header.")
    table.path_index = _path_column(table, counts, finder, path_column)
    return table


def _padded(row: Row, width: int) -> Row:
    return row + [""] * (width - len(row))


def _header_line(above: dict[int, Row], body: list[Row], path_index: int, width: int) -> int:
    """Return the line of the header among the rows `above` the first image, or 0 if there is none."""
    values = [{row[index] for row in body} - {""} for index in range(width)] if above else []
    titles = [line for line, row in above.items() if not _is_like_data(row, body[0], path_index, values)]
    with_label = [line for line in titles if any(map(LABEL_HEADER.fullmatch, above[line]))]
    return with_label[0] if with_label else max(titles, default=0)


def _is_like_data(row: Row, example: Row, path_index: int, values: list[set[str]]) -> bool:
    """Tell whether a row that names no image is that of a missing one. `values` are those in each column."""
    path = row[path_index]
    if has_image_suffix(path):
        return True
    if any(map(LABEL_HEADER.fullmatch, row)) or (path and PATH_HEADER.fullmatch(path)):
        return False
    if any(row[index] in column for index, column in enumerate(values) if index != path_index):
        return True
    example_path = example[path_index]
    return not has_image_suffix(example_path) and bool(re.search(r"\d", path)) == bool(re.search(r"\d", example_path))


def _path_column(table: Table, counts: dict[int, int], finder: Finder, path_column: Column) -> int:
    """Choose the column of images. `counts` has how many images each column names."""
    chosen = table.find("path_column", path_column)
    if chosen is not None:
        return chosen
    header = table.header
    rows = table.rows[:_PROBE]
    named = [index for index, title in enumerate(header) if title and PATH_HEADER.fullmatch(title)]

    def is_unique(index: int) -> bool:
        return len({row[index] for row in rows}) == len(rows)

    def is_row_number(index: int) -> bool:
        is_named_so = any(header) and INDEX_HEADER.fullmatch(header[index]) is not None
        return is_named_so and is_unique(index) and all(row[index].isdecimal() for row in rows)

    # Labels and row numbers may be the names of images too, by chance.
    columns = preferred(list(counts), lambda index: index < len(header) and not LABEL_HEADER.fullmatch(header[index]))
    if named and all(map(is_row_number, columns)):
        return named[0]
    columns = preferred(columns, lambda index: not is_row_number(index))
    most = max(counts[index] for index in columns)
    columns = preferred(
        columns,
        lambda index: 2 * counts[index] >= most,
        lambda index: "mask" not in header[index].lower(),
        lambda index: any(has_image_suffix(row[index]) for row in rows),
        lambda index: index in named,
        is_unique,
    )
    if any(len({tuple(finder.candidates(row[index])[:2]) for index in columns}) > 1 for row in rows):
        raise table.ambiguous("path_column", columns)
    return columns[0]
