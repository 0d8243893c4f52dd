"""Rows of text from what tables are saved as: delimited text, columns parted by spaces, Excel and JSON."""

import csv
import datetime
import io
import json
import math
import re
import zipfile
from collections.abc import Iterator

from workbench._util import files
from workbench.data.splits import is_split_name
from workbench.errors import WorkbenchError
from workbench.formats.tree import MAX_FILE
from workbench.image import codec

Row = tuple[int, list[str]]  # with its line number

LABEL_HEADER = re.compile(
    r"(.*[ _./-])?(label|class|category|target|breed|species|diagnosis|dx)(e?s)?([ _-]?(name|id))?", re.IGNORECASE
)
PATH_HEADER = re.compile(r"(image|img|file|picture|photo)?[ _-]?(id|name|path|file|filename|filepath)?s?", re.I)
_IMAGE_FIRST = re.compile(rf'\s*"?(.*?(?:{"|".join(map(re.escape, codec.SUFFIXES))}))"?\s+(.*?)\s*', re.IGNORECASE)
_MOST_COLUMNS = 20_000


def as_cell(value: object) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    if hasattr(value, "tolist") and not isinstance(value, str):
        return as_cell(value.tolist())
    if isinstance(value, list | tuple) and len(value) < 2:
        return as_cell(value[0]) if value else ""
    return "" if value is None or type(value).__name__ in ("NAType", "NaTType") else str(value).strip()


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell) is not None


def is_comment(line: str) -> bool:
    """A file's name may begin with # too."""
    return line.lstrip().startswith("#") and not any(suffix in line.lower() for suffix in codec.SUFFIXES)


def delimited(text: str, delimiter: str) -> Iterator[Row]:
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"from line {line} on, {error}") from error


def by_spaces(text: str) -> Iterator[Row]:
    return ((line, content.split()) for line, content in _lines(text))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    lines = enumerate(text.split("\n"), 1)
    return ((line, content) for line, content in lines if content.strip() and not is_comment(content))


def path_first(text: str) -> Iterator[Row]:
    """Spaces part the columns. But paths and labels may hold spaces too, so the image's suffix ends the path."""
    rows = []
    for line, content in _lines(text):
        match = _IMAGE_FIRST.fullmatch(content) if len(content) < 5000 else None
        path, *rest = match.groups() if match else content.split(None, 1)
        rows.append((line, path, " ".join(rest).split()))
    if not rows:
        return
    titles = rows[0][2] if PATH_HEADER.fullmatch(rows[0][1]) and rows[0][2][:1] != ["name"] else None
    extra = len(titles) - 1 if titles else _trailing_columns([words for *_, words in rows if words])
    for line, path, words in rows:
        end = max(1, len(words) - extra)
        yield line, [path, " ".join(words[:end]).strip('"'), *words[end:]] if words else [path]


def _trailing_columns(rows: list[list[str]]) -> int:
    """How many words after the label are columns of their own: a split, or several numbers."""
    count, has_split = 0, False
    while rows and all(len(words) > count + 1 for words in rows):
        cells = [words[-1 - count] for words in rows]
        splits = [cell.lower() for cell in cells if is_split_name(cell)]
        if len(splits) > len(cells) / 2 and len(set(splits)) > 1:
            has_split = True
        elif not all(map(is_number, cells)):
            break
        count += 1
    return count if has_split or count > 1 or all(is_number(words[0]) for words in rows) else 0


def sheets(name: str, data: bytes) -> Iterator[tuple[str, list[Row]]]:
    import openpyxl

    try:
        if sum(info.file_size for info in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_FILE:
            raise ValueError(f"it unpacks to more than the limit of {files.byte_size(MAX_FILE)}")
        for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # a stray cell far away would pad every row
            rows = enumerate((list(map(as_cell, row[:_MOST_COLUMNS])) for row in sheet.values), 1)
            yield sheet.title, [(line, cells) for line, cells in rows if any(cells)]
    except Exception as error:  # the library raises all kinds on corrupt files
        raise WorkbenchError(
            f"{name} cannot be read as an Excel workbook: {error}. Save it again, or as CSV."
        ) from error


def json_columns(name: str, text: str) -> dict[str, list]:
    """Objects in a list or one to a line, or one object from each file to its label."""
    try:
        is_lines = name.lower().endswith("l")
        found = [json.loads(line) for line in text.split("\n") if line.strip()] if is_lines else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise WorkbenchError(f"{name} is not valid JSON: {error}. Fix it, or save it as CSV.") from error
    if isinstance(found, dict):
        title = "label"
        if any(isinstance(value, dict) for value in found.values()):
            title = "details"
        elif all(isinstance(value, str) and is_split_name(value) for value in found.values()):
            title = "split"
        return {"file": list(found), title: list(found.values())}
    objects = [one for one in found if isinstance(one, dict)] if isinstance(found, list) else []
    keys = list(dict.fromkeys(key for one in objects for key in one))[:200]
    return {key: [one.get(key) for one in objects] for key in keys}
