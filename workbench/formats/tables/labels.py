"""A table's labels: which column holds them, and whether they are classes at all."""

import operator
import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from workbench._util import files
from workbench.data import groups
from workbench.errors import WorkbenchError, brief, listed
from workbench.formats.names import preferred
from workbench.formats.tables.table import INDEX_HEADER, LABEL_HEADER, Table, are_numbers, is_number

EXPORT_HEADER = "class_name"  # the title of the label column that `export` writes
_YES_OR_NO = dict.fromkeys(("1", "true", "yes", "x"), True) | dict.fromkeys(("", "0", "false", "no"), False)
# These identify or describe the file, and not what it shows.
_OTHER_HEADER = re.compile(
    r"((image|img|original|orig|file)[ _.-]?)?(width|height|w|h|channels|depth|bytes|resolution)"
    r"|(image|img|file)[ _.-]?size|source|licen[cs]e|author|photographer|annotator|camera|device|iso|format"
    r"|(.*[ _.-])?(rle|mask)|encodedpixels|notes?|comments?|caption|description"
    r"|(.*[ _.-])?(id|uid|uuid|url|hash|index|date|time|site)|.*[a-z](?-i:I[dD])",
    re.IGNORECASE,
)
_FEW_ROWS = 8  # in a shorter table, classes need not repeat
_MOST_NUMBERS = 20  # a column may have this many different numbers and still be guessed to hold classes
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff\xad"))
_COMMAS = r"\s*[,;]\s*"
_SIGNS = r"\s*[+/&]\s*"
_NESTED = re.compile(r"\[?\{.*\}\]?|(-?[\d.]+[ ,;]+){3,}-?[\d.]+")  # an object, or four numbers or more
# What a spreadsheet shows for a formula that failed, in any language: #N/A, #DIV/0!, #NAME?, #WERT! or Err:502.
_FORMULA_ERROR = re.compile(r"#([^\W\d]/[^\W\d]|NV|[¡¿]?[^\W\d][\w/]*[!?])|Err:\d{3}")
_NOT_A_NUMBER = re.compile(r"na|n/a|nan|<na>|null|none|\?|-+|\.", re.IGNORECASE)


class NoLabels(WorkbenchError):
    """A table lists images, but no column looks like their classes."""


class UnclearLabels(NoLabels):
    """No header names a table's labels, and it is not clear whether some column holds them."""


class Labels(NamedTuple):
    columns: list[int]
    cells: Sequence[str | ValueError | None]  # for each row: its class, None for a mark of no label, or its fault
    guesses: list[str]


def find(table: Table, columns: list[int], folders: list[str | None], classes: set[str]) -> Labels:
    """Find the labels among the `columns` that have no other role.

    `classes` are those that the dataset has folders for, and `folders` has the one that each row's image lies in.
    """
    values = {index: _filled(table.column(index)) for index in columns}
    columns = [index for index in columns if values[index]]
    named = [index for index in columns if LABEL_HEADER.fullmatch(table.header[index])]
    one_hot = None if len(named) == 1 else _one_hot(table, columns, named)
    if one_hot:
        return one_hot
    like_folders = [index for index in columns if classes & set(values[index]) and not _describes_file(table, index)]
    if named:
        chosen = _without_synonyms(table, values, named)
    else:
        chosen = like_folders[:1] or _likeliest(table, values, folders)

    titles = table.titles(chosen)
    labels = of_column(table, chosen[0])
    is_exact = chosen[0] in table.class_orders or table.header[chosen[0]] == EXPORT_HEADER
    reason = "" if is_exact else _why_no_classes(labels)
    if reason and len(chosen) == 1:
        problem = f"Column {titles} of {table.name} {reason}."
    elif any(folders) and not named and not like_folders:
        problem = f"Column {titles} of {table.name} may give the images classes that differ from their folders."
    elif len(chosen) > 1:
        problem = f"{table.name} is ambiguous: its label column could be {titles}."
    else:
        if not named and len(columns) > 1:
            labels.guesses.insert(0, f"The labels are in column {titles}. label_column= picks another.")
        return labels
    offered = [index for index in chosen if not values[index][0].startswith(("{", "[{"))]  # objects are no classes
    error_class = WorkbenchError if named else UnclearLabels
    raise error_class(problem, choices=table.choices("label_column", offered))


def _likeliest(table: Table, values: dict[int, list[str]], folders: list[str | None]) -> list[int]:
    """Return the columns that may hold the labels, where no header says which does."""
    columns = [index for index in values if values[index]]
    candidates = [index for index in columns if not _describes_file(table, index)]
    # A column that follows from the folders says nothing new, even if it has other names for them.
    chosen = [
        index
        for index in candidates
        if _may_hold_classes(values[index]) and not _follows_folders(table.column(index), folders)
    ]
    if not chosen:
        problem = f"{table.name} has no column of labels"
        if columns:
            problem += f", only {table.titles(columns)}, which look like IDs, measurements or facts about the files"
        raise NoLabels(f"{problem}. Add one beside the paths.", choices=table.choices("label_column", columns))
    chosen = preferred(
        chosen,
        lambda index: len(set(values[index])) > 1,  # it varies
        lambda index: len(set(values[index])) < len(values[index]),  # it repeats
    )
    # A numeric column may be the real target, as `age` may be beside `sex`. So it is offered too.
    measured = [
        index for index in candidates if table.header[index] and table.is_numeric(index) and len(set(values[index])) > 1
    ]
    return sorted({*chosen, *measured})


def of_column(table: Table, index: int) -> Labels:
    """Read one column as labels."""
    column = table.column(index)
    label_of: dict[str, str | None] = {cell: tidy(cell) for cell in set(column)}
    guesses: list[str] = []
    if table.header[index] == EXPORT_HEADER and index in table.class_orders:
        # An export names its classes exactly. It writes a class called -1 as '-1, so a bare -1 means no label.
        label_of["-1"] = None
        label_of |= {re.sub(r"^(?=\s*[=+@-])", "'", name).strip(): name for name in table.class_orders[index]}
    else:
        guesses = _drop_missing_labels(label_of, table.name)
        classes = set(filter(None, label_of.values()))
        spellings = Counter(map(str.casefold, classes))
        alike = sorted(name for name in classes if spellings[name.casefold()] > 1 and len(name) > 1)
        if alike:
            guesses.append(
                f"{listed(alike, 4)} differ only in upper and lower case. They are read as different classes."
            )
    cells = [ValueError("it has no label") if label_of[cell] == "" else label_of[cell] for cell in column]
    return Labels([index], cells, guesses)


def _drop_missing_labels(label_of: dict[str, str | None], table_name: str) -> list[str]:
    """Set the label to None for each cell that marks a missing one, and return notes on that."""
    guesses = []
    marks = _missing_marks(set(label_of))
    if marks:
        label_of |= dict.fromkeys(marks)
        guesses.append(f"In {table_name}, {listed(sorted(marks), 3)} is read as no label.")
    classes = set(filter(None, label_of.values()))
    others = classes - {"-1"}
    is_signed = bool(others) and others <= {"+1", "1"}  # -1 is a class if the labels are just -1 and +1
    if "-1" in classes and not is_signed:
        label_of |= {cell: None for cell, label in label_of.items() if label == "-1"}
        guesses.append(f"The label -1 in {table_name} is read as no label.")
    return guesses


def tidy(cell: str) -> str:
    """Remove what makes one label look like two: odd spaces, the `.0` of `1.0`, a spreadsheet's guard quote."""
    cell = " ".join(files.printable(cell).translate(_INVISIBLE).split())
    return re.sub(r"^(-?\d+)[.,]0+$|^'(?=[=+@-])", r"\1", cell)


def _filled(cells: list[str]) -> list[str]:
    empty = {"", *_missing_marks(set(cells))}
    return [cell for cell in cells if cell not in empty]


def _missing_marks(cells: set[str]) -> set[str]:
    """Return the cells that stand for a missing value. `NA` may be a class among words, but not among numbers."""
    errors = set(filter(_FORMULA_ERROR.fullmatch, cells))
    marks = set(filter(_NOT_A_NUMBER.fullmatch, cells))
    others = cells - errors - marks - {""}
    return errors | marks if len(others) > 1 and are_numbers(others) else errors


def _without_synonyms(table: Table, values: dict[int, list[str]], columns: list[int]) -> list[int]:
    """If the columns all say the same, as a class's name and its number do, keep only the one in words."""
    filled = [set(values[index]) for index in columns]
    rows = set(zip(*map(table.column, columns), strict=True))
    combinations = [row for row in rows if all(map(operator.contains, filled, row))]
    if any(len(cells) != len(combinations) for cells in filled):
        return columns
    return preferred(columns, lambda index: not are_numbers(values[index]))[:1]


def _describes_file(table: Table, index: int) -> bool:
    title = table.header[index]
    is_index = any(table.header) and INDEX_HEADER.fullmatch(title)
    if is_index or _OTHER_HEADER.fullmatch(title):
        return True
    # Under a title such as `animal` or `scene`, only the values tell groups from classes.
    cells: groups.Groups = list(table.column(index))
    return groups.may_name_groups(title) and (
        len(set(cells)) < 2 or bool(groups.evidence(title, cells, [0] * len(cells)))
    )


def _may_hold_classes(cells: list[str]) -> bool:
    """Tell whether some cells repeat as classes do. Many different numbers must also count from 0 or 1."""
    distinct = set(cells)
    if len(cells) < _FEW_ROWS or any(map(_NESTED.fullmatch, distinct)):  # boxes in a cell are worth a question
        return True
    if len(distinct) > _MOST_NUMBERS and are_numbers(distinct) and distinct.isdisjoint(("0", "1")):
        return False
    return len(distinct) <= max(len(cells) / 2, min(_MOST_NUMBERS, 0.9 * len(cells)))


def _follows_folders(cells: list[str], folders: list[str | None]) -> bool:
    """Tell whether a column is constant, or has one name for each folder."""
    folder_count = len(set(folders))
    is_constant_in_each = len(set(zip(cells, folders, strict=True))) == folder_count
    return any(folders) and is_constant_in_each and len(set(cells)) in (1, folder_count)


def _one_hot(table: Table, columns: list[int], named: list[int]) -> Labels | None:
    """Read a column of 0 and 1 for each class, if the table has such. A cell with anything else is its row's fault."""
    answers = {index: yes_or_no(table.column(index)) for index in columns if table.header[index]}
    most_faults = (len(table.rows) + 15) // 20  # about 5% of the rows, and at least one if there are five rows
    flags = [index for index in answers if answers[index].count(None) <= most_faults]
    if len(flags) < 2 or set(named) - set(flags):
        return None
    titles = [tidy(table.header[index]) for index in flags]
    rows = list(zip(*(answers[index] for index in flags), strict=True))
    counts = [row.count(True) for row in rows]
    if len(flags) == 2 and len(columns) > 2 and counts.count(1) < 0.9 * len(rows):
        return None  # these are two yes-or-no properties, and another column has the labels
    for line, row in zip(table.lines, rows, strict=True):
        if row.count(True) > 1:
            error_class = WorkbenchError if flags == columns else UnclearLabels
            raise error_class(
                f"{table.name} gives some images several labels, such as {listed(compress(titles, row))} on line "
                f"{line}, and a classifier needs one label for each image. Fix those rows, or choose one column to "
                "train on.",
                choices=table.choices("label_column", columns),
            )
    cells = [next(compress(titles, row), None) for row in rows]
    fault = ValueError("one of its cells is neither 0 nor 1")
    return Labels(flags, [fault if None in row else cell for row, cell in zip(rows, cells, strict=True)], [])


def yes_or_no(cells: list[str]) -> list[bool | None]:
    """Read each cell as a yes or a no. An empty one is a no."""
    by_cell = {cell: _YES_OR_NO.get(tidy(cell).lower()) for cell in set(cells)}
    return [by_cell[cell] for cell in cells]


def _why_no_classes(labels: Labels) -> str:
    """Return the end of a sentence on why a column's values are not classes. It is empty if they may be."""
    counts = Counter(cell for cell in labels.cells if isinstance(cell, str))
    for cell in counts:
        if is_number(cell) and re.search(r"[.,eE]", cell):
            return f"holds numbers such as {cell}, which are measurements, not classes"
        if _NESTED.fullmatch(cell):
            return (
                f"holds {brief(cell)}, which may be boxes, outlines or several labels, but is not a class. Boxes are "
                "read from COCO, Pascal VOC, YOLO, or the columns xmin, ymin, xmax and ymax with a row for each"
            )
    several = _cell_with_several_labels(list(counts))
    if several:
        return (
            f"holds several labels in a cell, such as {brief(several)}, and a classifier needs one label for each image"
        )
    if len(counts) > 0.9 * counts.total() and counts.total() >= _FEW_ROWS:
        return (
            f"has {len(counts):,} different values in {counts.total():,} rows, and looks like IDs and not like classes"
        )
    return ""


def _cell_with_several_labels(cells: list[str]) -> str | None:
    """Find a cell that lists several labels, such as `cat, dog`, and is not one name, such as `golden retriever`."""
    for cell in cells:
        if re.fullmatch(r"\[.*[,\s].*\]|\{.*\}|.+\|.+", cell):
            return cell
    for separator in (_COMMAS, _SIGNS, " "):
        parts_of = {cell: set(re.split(separator, cell)) for cell in cells}
        uses = Counter(part for parts in parts_of.values() for part in parts)
        lists = {cell: parts for cell, parts in parts_of.items() if len(parts) > 1}
        differ_in_length = len(set(map(len, parts_of.values()))) > 1
        are_combinations = differ_in_length and len(cells) > len(uses) and len(lists) > len(cells) / 2
        for cell, parts in lists.items():
            are_labels_too = parts <= parts_of.keys()
            are_reused = separator == _COMMAS and all(uses[part] > 1 for part in parts)
            are_decimal = separator != _SIGNS and all(map(str.isdecimal, parts))
            if are_combinations or are_labels_too or are_reused or are_decimal:
                return cell
    return None
