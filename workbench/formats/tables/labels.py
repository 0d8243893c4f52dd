"""Which column of a table holds the classes, and whether they are classes at all."""

import operator
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from workbench._util import files
from workbench.errors import WorkbenchError, brief, listed
from workbench.formats.tables.cells import INDEX_HEADER, Table
from workbench.formats.tables.formats import LABEL_HEADER, is_number

STATED = "class_name"  # the header that `export` writes, which leaves no doubt
GROUP_HEADER = re.compile(
    r"(.*[ _.-])?(patient|subject|participant|person|speaker|writer|driver|user|case|study|lesion|slide|specimen|animal"
    r"|individual|video|clip|sequence|session|scene|site|group)s?([ _.-]?(id|uid|no|nr|number|num|name|code))?|pid",
    re.IGNORECASE,
)
ID_HEADER = re.compile(r"(.*[ _.-])?(id|uid|uuid|url|hash|index|date|time)|.*[a-z](?-i:I[dD])", re.IGNORECASE)
# These describe the file, and not what it shows.
FILE_HEADER = re.compile(
    r"((image|img|original|orig|file)[ _.-]?)?(width|height|w|h|channels|depth|bytes|resolution)"
    r"|(image|img|file)[ _.-]?size|source|licen[cs]e|author|photographer|annotator",
    re.IGNORECASE,
)
_MOST_NUMBERS = 20  # that are classes under a header that does not say so
_YES, _NO = {"1", "true", "yes"}, {"0", "false", "no", ""}
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff\xad"))
_COMMAS, _SIGNS = r"\s*[,;]\s*", r"\s*[+/&]\s*"
_NESTED = re.compile(r"\[?\{.*\}\]?|(-?[\d.]+[ ,;]+){3,}-?[\d.]+")  # an object, or four numbers or more
# What a spreadsheet shows for a formula that failed, in any language: #N/A, #DIV/0!, #NAME?, #WERT! or Err:502.
_FORMULA_ERROR = re.compile(r"#([^\W\d]/[^\W\d]|NV|[¡¿]?[^\W\d][\w/]*[!?])|Err:\d{3}")
_NOT_A_NUMBER = re.compile(r"na|n/a|nan|<na>|null|\?|-+|\.", re.IGNORECASE)
_SAY_SO = "If each value is a class all the same, say so with {label_column=}."


class NoLabels(WorkbenchError):
    """A table that lists images and says nothing clear of their classes."""

    tables: Sequence[str] = ()  # all those in its folder, if none of them has labels


class Labels(NamedTuple):
    columns: list[int]
    cells: list[str | None]  # for each row: its class, "" for an empty cell, or None for a mark of no label
    guesses: list[str]
    is_stated: bool  # by a header, and not just as the only column that would do


def read(table: Table, options: list[int], given: int | None) -> Labels:
    """`options` are the columns that have no other role."""
    if given is not None:
        return _of_column(table, given, [], True)
    values = {at: _filled(table.column(at)) for at in options}
    options = [at for at in options if values[at]]
    about_files = [at for at in options if FILE_HEADER.fullmatch(table.header[at])]
    named = [at for at in options if LABEL_HEADER.fullmatch(table.header[at])]
    if len(named) != 1 and (one_hot := _one_hot(table, options, named)):
        return one_hot
    others = [at for at in options if at not in about_files]
    chosen = _one_for_each_class(table, values, named) if named else _likeliest(table, values, others)
    if not chosen and about_files:
        raise NoLabels(
            f"{table.name} has no column of labels, only of facts about the files: "
            f"{listed(map(table.title, about_files))}.",
            advice="Add one beside the paths, or name one of those as {label_column=}.",
        )
    if len(chosen) == 1 and not named:
        chosen = sorted({*chosen, *(at for at in others if _may_be_target(table.header[at], values[at]))})
    if not chosen:
        raise NoLabels(f"{table.name} has no column of labels.", advice="Add one beside the paths.")
    if len(chosen) > 1:
        error = table.ambiguous("label_column", chosen)
        raise error if named else NoLabels(*error.args, advice="Choose one with {label_column=}.")
    at = chosen[0]
    guesses = [f"The labels are in column {table.title(at)!r}. label_column= picks another."]
    has_many_numbers = len(set(values[at])) > _MOST_NUMBERS and all(map(is_number, values[at]))
    is_guess = not named and (len(options) > 1 or has_many_numbers)
    labels = _of_column(table, at, guesses if is_guess else [], bool(named))
    if table.header[at] != STATED and at not in table.orders and (why := _why_no_classes(table, at, labels)):
        raise (WorkbenchError if named else NoLabels)(
            f"Column {table.title(at)!r} of {table.name} {why}.", advice=_SAY_SO
        )
    return labels


def _filled(cells: list[str]) -> list[str]:
    empty = {"", *_missing_marks(set(cells))}
    return [cell for cell in cells if cell not in empty]


def _missing_marks(cells: set[str]) -> set[str]:
    """Return the cells that stand for a missing value. `NA` may be a class among words, but not among numbers."""
    errors = set(filter(_FORMULA_ERROR.fullmatch, cells))
    marks = set(filter(_NOT_A_NUMBER.fullmatch, cells))
    others = cells - errors - marks - {""}
    return errors | marks if len(others) > 1 and all(map(is_number, others)) else errors


def _one_for_each_class(table: Table, values: dict[int, list[str]], columns: list[int]) -> list[int]:
    """Of columns that say the same, as a class's name and its number do, the one in words."""
    filled = [set(values[at]) for at in columns]
    rows = {row for row in zip(*map(table.column, columns), strict=True) if all(map(operator.contains, filled, row))}
    if any(len(cells) != len(rows) for cells in filled):
        return columns
    return [at for at in columns if not all(map(is_number, values[at]))][:1] or columns[:1]


def _likeliest(table: Table, values: dict[int, list[str]], columns: list[int]) -> list[int]:
    """Where no header says which it is. Each sign counts only if some column has it."""
    for is_likelier in (
        lambda at: len(set(values[at])) < len(values[at]),
        lambda at: len(set(values[at])) > 1,
        lambda at: not GROUP_HEADER.fullmatch(table.header[at]) and not ID_HEADER.fullmatch(table.header[at]),
        lambda at: not any(table.header) and not all(map(is_number, values[at])),
    ):
        columns = list(filter(is_likelier, columns)) or columns
    return columns


def _may_be_target(title: str, cells: list[str]) -> bool:
    """A measurement beside the only column of classes may be what the table is about, as an age beside a sex."""
    if not title or INDEX_HEADER.fullmatch(title) or ID_HEADER.fullmatch(title) or GROUP_HEADER.fullmatch(title):
        return False
    return len(set(cells)) > 1 and all(map(is_number, cells))


def tidy(cell: str) -> str:
    """Without what makes one label look like two: odd spaces, `1.0` beside `1`, a spreadsheet's guard quote."""
    cell = " ".join(files.printable(cell).translate(_INVISIBLE).split())
    return re.sub(r"^(-?\d+)[.,]0+$|^'(?=[=+@-])", r"\1", cell)


def _of_column(table: Table, at: int, guesses: list[str], is_stated: bool) -> Labels:
    column = table.column(at)
    tidied: dict[str, str | None] = {cell: tidy(cell) for cell in set(column)}
    if table.header[at] == STATED and at in table.orders:
        # An export names its classes to the letter. It guards the class -1 with a quote, so a bare one is no label.
        exact = {re.sub(r"^(?=\s*[=+@-])", "'", name).strip(): name for name in table.orders[at]}
        tidied |= {"-1": None} | exact
        return Labels([at], [tidied[cell] for cell in column], guesses, is_stated)
    marks = _missing_marks(set(column))
    if marks:
        tidied |= dict.fromkeys(marks)
        guesses = [
            *guesses,
            f"In {table.name}, {listed(sorted(marks), 3)} is taken to mean that an image has no label.",
        ]
    classes = set(filter(None, tidied.values()))
    if ("-1" in classes and classes - {"+1", "1"} != {"-1"}) or classes == {"-1"}:
        tidied = {cell: None if label == "-1" else label for cell, label in tidied.items()}
        guesses = [*guesses, f"The label -1 in {table.name} is taken to mean that an image has none."]
    folded = Counter(name.casefold() for name in classes)
    if alike := sorted(name for name in classes if folded[name.casefold()] > 1 and len(name) > 1):
        guesses = [*guesses, f"{listed(alike, 4)} differ only in their capitals, and are different classes."]
    return Labels([at], [tidied[cell] for cell in column], guesses, is_stated)


def _one_hot(table: Table, options: list[int], named: list[int]) -> Labels | None:
    """A column of 0 and 1 for each class."""
    marks = {at: {cell: tidy(cell).lower() for cell in set(table.column(at))} for at in options if table.header[at]}
    columns = [at for at, own in marks.items() if set(own.values()) <= _YES | _NO]
    if len(columns) < 2 or set(named) - set(columns):
        return None
    rows = [[tidy(table.header[at]) for at in columns if marks[at][row[at]] in _YES] for _, row in table.rows]
    several = next((number for number, own in enumerate(rows) if len(own) > 1), None)
    if len(columns) < len(options) and sum(len(own) == 1 for own in rows) < 0.9 * len(rows):
        return None
    if several is not None:
        raise WorkbenchError(
            f"{table.name} gives some images several labels, such as {listed(rows[several])} on line "
            f"{table.rows[several][0]}, and a classifier takes one label an image. Fix those rows.",
            advice="Or take one column for a yes or a no, with {label_column=}.",
        )
    return Labels(columns, [own[0] if own else None for own in rows], [], True)


def _why_no_classes(table: Table, at: int, labels: Labels) -> str | None:
    counts = Counter(filter(None, labels.cells))
    title, rows = table.header[at], sum(counts.values())
    if fraction := next((cell for cell in counts if is_number(cell) and re.search(r"[.,eE]", cell)), None):
        return f"holds numbers such as {fraction}, which are a measurement and no classes"
    if nested := next(filter(_NESTED.fullmatch, counts), None):
        return (
            f"holds {brief(nested)}, which may be boxes, outlines or several labels, and is no class. Boxes are read "
            "from COCO, Pascal VOC, YOLO, or the columns xmin, ymin, xmax and ymax with a row for each"
        )
    if several := _several_in(list(counts)):
        return f"holds several labels in a cell, such as {brief(several)}, and a classifier takes one label an image"
    is_id = (GROUP_HEADER.fullmatch(title) or ID_HEADER.fullmatch(title)) and not labels.is_stated
    if is_id:
        return f"is named like IDs and not like classes, and has {len(counts):,} different values in {rows:,} rows"
    if (len(counts) > 0.9 * rows and rows >= 8) or (len(counts) > max(20, rows / 2) and not labels.is_stated):
        return f"has {len(counts):,} different values in {rows:,} rows, and looks like IDs and not like classes"
    if title and not labels.is_stated and len(counts) > _MOST_NUMBERS and all(map(str.isdecimal, counts)):
        low, high = min(map(int, counts)), max(map(int, counts))
        if low > 1 or high - low >= len(counts):  # classes would be numbered through, from 0 or 1
            return f"holds {len(counts):,} different numbers from {low} to {high}, which look like a measurement"
    return None


def _several_in(cells: list[str]) -> str | None:
    """A cell that lists labels. A name of several words, such as `golden retriever`, is not made of other labels."""
    if listing := next((cell for cell in cells if re.fullmatch(r"\[.*[,\s].*\]|\{.*\}|.+\|.+", cell)), None):
        return listing
    alone = set(cells)
    for separator in (_COMMAS, _SIGNS, " "):
        parts = {cell: set(re.split(separator, cell)) for cell in cells}
        uses = Counter(part for own in parts.values() for part in own)
        lists = [cell for cell in cells if len(parts[cell]) > 1]
        lengths = {len(own) for own in parts.values()}
        are_combinations = len(lengths) > 1 and len(cells) > len(uses) and len(lists) > len(cells) / 2
        for cell in lists:
            is_reused = separator == _COMMAS and all(uses[part] > 1 for part in parts[cell])
            are_numbers = separator != _SIGNS and all(map(str.isdecimal, parts[cell]))
            if parts[cell] <= alone or are_combinations or is_reused or are_numbers:
                return cell
    return None
