"""A table's cells as text, whatever it was saved as: delimited text, Excel, JSON or YAML."""

import csv
import io
import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from workbench._util import capacity, documents, files
from workbench._util.text import decoded
from workbench.data.splits import is_split_name, split_names
from workbench.errors import Choice, WorkbenchError, brief, import_extra, listed
from workbench.formats.finder import Finder
from workbench.formats.inventory import Inventory
from workbench.formats.tables.table import (
    PATH_HEADER,
    PROBE,
    NumberedRow,
    Row,
    Table,
    are_numbers,
    as_cell,
    image_counts,
)
from workbench.formats.tree import MAX_FILE, has_image_suffix, has_suffix
from workbench.image import codec

_IMAGE_FIRST = re.compile(
    rf'\s*"?(.*?(?:{"|".join(map(re.escape, codec.SUFFIXES))}))"?\s+(?:[-:=]>?\s+)?(.*?)\s*', re.IGNORECASE
)
_MOST_COLUMNS = 20_000


def read(inventory: Inventory, name: str) -> Table | None:
    """Read a file as a table. Return None if it has no rows that may name images."""
    finder = inventory.finder
    data = inventory.tree.content(name)
    if has_suffix(name, ".xlsx"):
        rows = _sheet_with_images(inventory, name, data)
        return Table.of_rows(name, rows, finder) if rows else None
    if not has_suffix(name, ".json"):
        capacity.check_rows(max(data.count(b"\n"), data.count(b"\r")) - 1, name)  # minus a header
    text = decoded(data, name, inventory.tree.guesses)
    if has_suffix(name, ".json", ".jsonl", ".yaml", ".yml"):
        objects = _objects(_document(name, text), finder)
        keys = list(dict.fromkeys(key for entry in objects for key in entry))[:200]
        return Table.of_columns(name, {key: [entry.get(key) for entry in objects] for key in keys})
    parse = _best_parser(text, finder)
    if parse is None:
        return None
    try:
        rows = list(parse(text))
    except csv.Error as error:
        raise WorkbenchError(f"{name} cannot be read: {error}. Close its quotes.") from error
    _check_quotes(name, rows, finder)
    return Table.of_rows(name, rows, finder)


def _best_parser(text: str, finder: Finder) -> Callable[[str], Iterator[NumberedRow]] | None:
    """Choose how to split the lines. The best parser finds the most images in a column, and other columns beside it."""
    parsers: list[Any] = [partial(_split_at_delimiter, delimiter) for delimiter in ",;\t|"]
    parsers += [_split_after_path, _split_at_spaces]
    first_lines = "\n".join(text.split("\n", PROBE)[:PROBE])
    for sample in (first_lines, text):
        scores = [_score(parse(sample), finder) for parse in parsers]
        image_count, _ = max(scores)
        if image_count:
            return parsers[scores.index(max(scores))]
    return None


def _score(numbered_rows: Iterator[NumberedRow], finder: Finder) -> tuple[int, bool]:
    """Return the most images that a column names, and whether most rows have several cells."""
    rows = []
    with suppress(csv.Error):
        for _, row in numbered_rows:
            rows.append(row)
    image_count = max(image_counts(rows, finder).values(), default=0)
    return image_count, sum(len(row) > 1 for row in rows) > len(rows) / 2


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
    paths = {}
    rests = {}  # what follows the path on each line
    for line, content in _content_lines(text):
        match = _IMAGE_FIRST.fullmatch(content) if len(content) < 5000 else None
        paths[line], *others = match.groups() if match else content.split(None, 1)
        rests[line] = "".join(others).strip()
    body_rests = [rest for line, rest in rests.items() if rest and has_image_suffix(paths[line])]
    body_rests = body_rests or list(filter(None, rests.values()))
    titles = next(filter(None, rests.values()), "").split()
    has_header = bool(titles) and PATH_HEADER.fullmatch(paths[min(paths)]) and titles[0] != "name"
    trailing_count = len(titles) - 1 if has_header else _trailing_columns(list(map(str.split, body_rests)))
    # Aligned columns are divided by several spaces, or the first one is a number.
    is_aligned = not has_header and all("  " in rest or re.match(r"[-\d.]+\s+\S", rest) for rest in body_rests)
    for line, rest in rests.items():
        words = rest.split()
        if not is_aligned:
            label_end = max(1, len(words) - trailing_count)
            cells = [" ".join(words[:label_end]).strip('"'), *words[label_end:]]
        elif has_image_suffix(paths[line]):
            cells = re.split(r"\s{2,}|(?<=\d)\s", rest)
        else:
            cells = words
        yield line, [paths[line], *filter(None, cells)]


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
    """Skip empty lines and comments, but not an image whose name begins with #."""
    for line, content in enumerate(text.split("\n"), 1):
        if content.strip() and (not content.lstrip().startswith("#") or _IMAGE_FIRST.match(f"{content[:5000]} ")):
            yield line, content


def _sheet_with_images(inventory: Inventory, name: str, data: bytes) -> list[NumberedRow]:
    openpyxl = import_extra("openpyxl", "excel", name)
    sheets = {}
    try:
        if sum(info.file_size for info in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_FILE:
            raise ValueError(f"it unpacks to more than the limit of {files.byte_size(MAX_FILE)}")
        for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # a stray cell far away would pad every row
            rows = [list(map(as_cell, row[:_MOST_COLUMNS])) for row in sheet.values]
            if image_counts(rows, inventory.finder):
                sheets[sheet.title] = [(line, row) for line, row in enumerate(rows, 1) if any(row)]
    except Exception as error:  # the library raises all kinds on corrupt files
        raise WorkbenchError(
            f"{name} cannot be read as an Excel workbook: {error}. Save it again, or as CSV."
        ) from error
    if len(sheets) > 1 and inventory.options.sheet not in sheets:
        choices = [Choice(f"The sheet {title!r}", {"sheet": title}) for title in sheets]
        raise WorkbenchError(f"{name} lists images on the sheets {listed(sheets)}.", choices=choices)
    return sheets.get(inventory.options.sheet) or next(iter(sheets.values()), [])


def _document(name: str, text: str) -> Any:
    if has_suffix(name, ".yaml", ".yml"):
        return documents.parse_data(text, name)
    try:
        if has_suffix(name, ".jsonl"):
            return [json.loads(line) for line in text.split("\n") if line.strip()]
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise WorkbenchError(f"{name} is not valid JSON: {error}. Fix it, or save it as CSV.") from error


def _objects(document: Any, finder: Finder) -> list[dict[Any, Any]]:
    """Return a row for each image in a document of one of these forms.

    [{"file": "1.jpg", "label": "cat"}]    {"1.jpg": "cat"}    {"train": ["1.jpg"], "test": [["2.jpg", "cat"]]}
    """
    if not isinstance(document, dict):
        return list(map(_as_object, document)) if isinstance(document, list) else []
    lists = {key: _objects(value, finder) for key, value in document.items() if isinstance(value, list)}
    lists = {key: rows for key, rows in lists.items() if _names_images(rows, finder)}
    is_by_split = all(split_names(map(str, lists)).values())
    if lists and (is_by_split or len(lists) > 1):
        return [{**row, "split" if is_by_split else "key": key} for key, rows in lists.items() for row in rows]
    is_by_image = any(finder.candidates(str(key)) for key in islice(document, PROBE))
    if not is_by_image:  # an object for each column, as pandas writes
        by_row: dict[str, dict[str, Any]] = defaultdict(dict)
        for title, column in document.items():
            if isinstance(column, dict):
                for key, value in column.items():
                    by_row[key][title] = value
        return [{"index": key, **row} for key, row in by_row.items()]
    # Otherwise each key is an image.
    title = "split" if all(is_split_name(str(value)) for value in document.values()) else "label"
    return [{"file": key, **(value if isinstance(value, dict) else {title: value})} for key, value in document.items()]


def _as_object(entry: object) -> dict[Any, Any]:
    if isinstance(entry, dict):
        return entry
    return dict(enumerate(entry)) if isinstance(entry, list) else {"file": entry}


def _names_images(rows: list[dict[Any, Any]], finder: Finder) -> bool:
    """Tell whether some rows name an image. Only texts count, since a bare number may be a position."""
    return any(isinstance(cell, str) and finder.candidates(cell) for row in rows[:PROBE] for cell in row.values())


def _check_quotes(name: str, rows: list[NumberedRow], finder: Finder) -> None:
    """Refuse a quote that is never closed, since it takes the rows below it into its cell."""
    for line, cell in ((line, cell) for line, row in rows for cell in row if "\n" in cell):
        swallowed = (re.split(r'"?\s*[,;|\t]\s*"?', content) for content in cell.split("\n")[1:])
        if image_counts((row for row in swallowed if len(row) > 1), finder):
            raise WorkbenchError(
                f"Line {line} of {name} opens a quote that includes the rows below it: {brief(cell)}. Close or remove "
                "that quote."
            )
