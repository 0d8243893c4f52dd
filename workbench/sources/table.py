"""Images with their labels in a table."""

import csv
import io
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from workbench._util import files
from workbench.data.dataset import ListedDataset
from workbench.data.origin import Call
from workbench.data.source import Skipped
from workbench.data.splits import split_names
from workbench.errors import CorruptImage, WorkbenchError, brief, listed
from workbench.image import codec
from workbench.sources.finder import Finder
from workbench.sources.image_files import FileSource, Item

Column = str | int | None  # a header's text, or a number counted from 0
Row = tuple[int, list[str]]  # with its line number

SUFFIXES = (".csv", ".tsv", ".txt", ".lst")

_PATH_HEADER = re.compile(r"(image|img|file|picture|photo)?[ _-]?(id|name|path|file|filename|filepath)?s?", re.I)
_LABEL_HEADER = re.compile(r"(.*[ _-])?(label|class|category|target|breed|species)(e?s)?([ _-]?(name|id))?", re.I)
_SPLIT_HEADER = re.compile(r"split|subset|partition|(data[ _]?)?set", re.I)
_PROBE = 300  # rows that the delimiter and the path column are judged on


class ImageList(ListedDataset):
    """A CSV, TSV or "path label" text file. Images lie in or under `root`, by default its folder.

    A column is a header's text or a number from 0. Those left as None are found by their content.
    """

    def __init__(
        self,
        table: files.PathLike,
        *,
        root: files.PathLike | None = None,
        path_column: Column = None,
        label_column: Column = None,
        split_column: Column = None,
    ) -> None:
        self.table = files.existing_path(table)
        self.root = None if root is None else files.existing_path(root)
        self._columns = {"path_column": path_column, "label_column": label_column, "split_column": split_column}
        root = None if self.root is None else str(self.root)
        self._call = Call("ImageList", str(self.table), {"root": root, **self._columns})

    def _list(self) -> FileSource:
        finder = Finder((self.root or self.table.parent).absolute())
        header, rows, path_at = self._read(finder)
        label_at, split_at, guesses = self._other_columns(header, rows, path_at)
        splits = split_names({row[split_at] for _, row in rows}) if split_at is not None else {}
        located = finder.choose([row[path_at] for _, row in rows], self.table.stem)
        items, faults = [], []
        for (line, row), found in zip(rows, located, strict=True):
            split = "" if split_at is None else row[split_at]
            fault = found if isinstance(found, CorruptImage) else None
            if not row[label_at]:
                fault = CorruptImage("it has no label")
            elif split and not splits[split]:
                fault = CorruptImage(f"its split {split!r} is not train, validation or test")
            elif any(row[len(header) :]):
                fault = CorruptImage(f"it has more than {len(header)} cells; put quotes around text with separators")
            if fault:
                faults.append(Skipped(f"{row[path_at]} (line {line} of {self.table.name})", str(fault)))
            else:
                items.append(Item(str(found), files.printable(row[label_at]), splits.get(split)))
        source = FileSource(self.table, self._call, finder.root, items)
        source.faults, source.guesses = faults, guesses
        return source

    def _read(self, finder: Finder) -> tuple[list[str], list[Row], int]:
        """The header (empty texts if there is none), the rows below it, and the column of paths."""
        text = files.read_text(self.table)
        tried = {delimiter: _path_columns(_rows(text, delimiter), finder) for delimiter in ",;\t| "}
        delimiter = max(tried, key=lambda delimiter: tried[delimiter][0])
        columns = tried[delimiter][1]
        if not columns:
            raise WorkbenchError(
                f"No row of {self.table} has a label and the name of an image in or under {finder.root}.",
                advice="Write a path and a label on each line, or give the images' folder as {root=}.",
            )
        header, rows = _split_header(list(_rows(text, delimiter)), columns[0], finder)
        if (given := self._given("path_column", header)) is not None:
            return header, rows, given
        named = [at for at in columns if header[at] and _PATH_HEADER.fullmatch(header[at])]
        if len(named) != 1 and len({tuple(finder.candidates(rows[-1][1][at])) for at in columns}) > 1:
            raise self._ambiguous("path_column", header, columns)
        return header, rows, (named or columns)[0]

    def _other_columns(self, header: list[str], rows: list[Row], path_at: int) -> tuple[int, int | None, list[str]]:
        values = {at: [row[at] for _, row in rows if row[at]] for at in range(len(header)) if at != path_at}
        values = {at: cells for at, cells in values.items() if cells}
        label_at, split_at = self._given("label_column", header), self._given("split_column", header)
        if split_at is None:
            found = [at for at, cells in values.items() if at != label_at and _holds_splits(header[at], cells)]
            split_at = found[-1] if found else None
        if label_at is not None:
            return label_at, split_at, []
        options = [at for at in values if at != split_at]
        named = [at for at in options if _LABEL_HEADER.fullmatch(header[at])]
        repeating = [at for at in options if len(set(values[at])) < len(values[at])]
        varied = [at for at in repeating if len(set(values[at])) > 1]
        chosen = named or varied or repeating or options
        if not chosen:
            way_out = "" if split_at is None else f", or give {{label_column={split_at}}} if its splits are the labels"
            raise WorkbenchError(f"{self.table} has no column of labels.", advice=f"Add one beside the paths{way_out}.")
        if len(chosen) > 1:
            raise self._ambiguous("label_column", header, chosen)
        is_guess = len(options) > 1 and not named
        guesses = [f"The labels are in column {header[chosen[0]] or chosen[0]!r}. label_column= picks another."]
        return chosen[0], split_at, guesses if is_guess else []

    def _given(self, option: str, header: list[str]) -> int | None:
        column = self._columns[option]
        if column is None or (isinstance(column, int) and 0 <= column < len(header)):
            return column
        for fold in (str, str.casefold):
            if isinstance(column, str) and fold(column) in (names := list(map(fold, header))):
                return names.index(fold(column))
        known = listed(name or at for at, name in enumerate(header))
        raise WorkbenchError(
            f"{option} is {brief(column)}, but the columns of {self.table} are {known}. Give one of them."
        )

    def _ambiguous(self, option: str, header: list[str], columns: list[int]) -> WorkbenchError:
        return WorkbenchError(
            f"{self.table} is ambiguous: its {option.replace('_', ' ')} could be "
            f"{listed(header[at] or at for at in columns)}.",
            advice=f"Choose one with {{{option}=}}.",
        )


def fits(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.is_file()


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    if delimiter == " ":
        for line, content in enumerate(text.split("\n"), 1):
            if content.strip():
                # Paths may hold spaces, and so may labels: the image's suffix marks the end of one.
                suffixes = "|".join(map(re.escape, codec.SUFFIXES))
                match = re.fullmatch(rf'\s*"?(.*?(?:{suffixes}))"?\s+(.*?)\s*', content, re.I)
                path, *rest = match.groups() if match else content.split(None, 1)
                words = rest[0].split() if rest else []
                is_split = len(words) == 2 and split_names(words[1:])[words[1]]
                yield line, [path, *(words if is_split else map(str.strip, rest))]
        return
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise WorkbenchError(
            f"Line {reader.line_num} of the table cannot be read: {error}. Close its quotes."
        ) from error


def _path_columns(rows: Iterator[Row], finder: Finder) -> tuple[int, list[int]]:
    """The columns that name the most images, and how many. Labels can match a few names too."""
    named = defaultdict(set)
    for _, row in islice(rows, _PROBE):
        for at, cell in enumerate(row):
            if len(row) > 1 and finder.candidates(cell):
                named[at].add(cell)
    most = max(map(len, named.values()), default=0)
    return most, [at for at in sorted(named) if len(named[at]) == most]


def _split_header(rows: list[Row], path_at: int, finder: Finder) -> tuple[list[str], list[Row]]:
    """Above the first image may lie titles, then a header, then rows whose images are missing."""
    first = next(n for n, (_, row) in enumerate(rows) if path_at < len(row) and finder.candidates(row[path_at]))
    width = max(path_at + 1, Counter(len(row) for _, row in rows[first:]).most_common(1)[0][0])
    rows = [(line, row + [""] * (width - len(row))) for line, row in rows]
    above = [n for n in range(first) if sum(map(bool, rows[n][1])) > 1]
    unlike = [n for n in above if _shape(rows[n][1][path_at]) != _shape(rows[first][1][path_at])]
    worded = [n for n in above if any(map(_LABEL_HEADER.fullmatch, rows[n][1])) and not _shape(rows[n][1][path_at])[0]]
    heads = worded[:1] or [n for n in unlike if not _shape(rows[n][1][path_at])[0]]
    header = rows[heads[-1]][1] if heads else [""] * width
    missing = [rows[n] for n in above if not heads or n > heads[-1]]
    # Files that were joined repeat their header.
    return header, [
        (line, row + [""] * (len(header) - len(row))) for line, row in missing + rows[first:] if row != header
    ]


def _holds_splits(title: str, cells: list[str]) -> bool:
    splits = list(split_names({cell.lower() for cell in cells}).values())
    if _SPLIT_HEADER.fullmatch(title):
        return any(splits)
    # Two names for one split are labels: "steam train" and "freight train".
    return all(splits) and len(set(splits)) == len(splits) and not _LABEL_HEADER.fullmatch(title)


def _shape(cell: str) -> tuple[bool, bool]:
    """Enough of a cell's look to tell a header from the name of a missing image."""
    return os.path.splitext(cell)[1].lower() in codec.SUFFIXES, bool(re.search(r"\d", cell))
