"""A table's labels: which column holds them, whether they are classes at all, and the files that name them."""

import operator
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from workbench._util import files
from workbench.data.classes import ClassMap, Names, as_list, parse_names
from workbench.data.tabular import CLASSES
from workbench.errors import WorkbenchError, brief, listed
from workbench.formats.listing import Listing
from workbench.formats.names import base_name, folder_of, stem_of, without_sidecars
from workbench.formats.tables.cells import INDEX_HEADER, LABEL_HEADER, Table, are_numbers, is_number, preferred
from workbench.formats.tree import Tree

EXPORT_HEADER = "class_name"  # of the labels that `export` writes, which leaves no doubt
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
YES = {"1", "true", "yes"}
NO = {"0", "false", "no"}
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff\xad"))
_COMMAS = r"\s*[,;]\s*"
_SIGNS = r"\s*[+/&]\s*"
_NESTED = re.compile(r"\[?\{.*\}\]?|(-?[\d.]+[ ,;]+){3,}-?[\d.]+")  # an object, or four numbers or more
# What a spreadsheet shows for a formula that failed, in any language: #N/A, #DIV/0!, #NAME?, #WERT! or Err:502.
_FORMULA_ERROR = re.compile(r"#([^\W\d]/[^\W\d]|NV|[¡¿]?[^\W\d][\w/]*[!?])|Err:\d{3}")
_NOT_A_NUMBER = re.compile(r"na|n/a|nan|<na>|null|none|\?|-+|\.", re.IGNORECASE)
_NAMES_FILE = re.compile(r"label|class|categor|names", re.IGNORECASE)
_MOST_NAMES_FILES = 20


class NoLabels(WorkbenchError):
    """A table lists images, and says nothing clear of their classes."""

    tables: Sequence[str] = ()  # all those in its folder, if none of them has labels


class Labels(NamedTuple):
    columns: list[int]
    cells: list[str | None]  # for each row: its class, "" for an empty cell, or None for a mark of no label
    guesses: list[str]
    is_stated: bool  # by a header or the user, and not just as the only column that would do


def find(table: Table, columns: list[int]) -> Labels:
    """Find the labels among the `columns` that have no other role."""
    header = table.header
    values = {index: _filled(table.column(index)) for index in columns}
    columns = [index for index in columns if values[index]]
    named = [index for index in columns if LABEL_HEADER.fullmatch(header[index])]
    one_hot = None if len(named) == 1 else _one_hot(table, columns, named)
    if one_hot:
        return one_hot
    if not columns:
        raise NoLabels(f"{table.name} has no column of labels.", advice="Add one beside the paths.")
    chosen = _without_synonyms(table, values, named) if named else _likeliest(table, values, columns)
    error = WorkbenchError if named else NoLabels
    if len(chosen) > 1:
        raise table.ambiguous("label_column", chosen, error)
    [index] = chosen
    title = table.titles(chosen)
    labels = of_column(table, index, is_stated=bool(named))
    has_many_numbers = len(set(values[index])) > _MOST_NUMBERS and are_numbers(values[index])
    if not named and (len(columns) > 1 or has_many_numbers):
        labels.guesses.insert(0, f"The labels are in column {title}. label_column= picks another.")
    if header[index] != EXPORT_HEADER and index not in table.class_orders:
        reason = _why_no_classes(header[index], labels)
        if reason:
            raise error(
                f"Column {title} of {table.name} {reason}.",
                advice="If each value is a class all the same, say so with {label_column=}.",
            )
    return labels


def of_column(table: Table, index: int, *, is_stated: bool) -> Labels:
    """Read one column as labels."""
    column = table.column(index)
    label_of: dict[str, str | None] = {cell: tidy(cell) for cell in set(column)}
    guesses = []
    if table.header[index] == EXPORT_HEADER and index in table.class_orders:
        # An export names its classes exactly. It guards the class -1 with a quote, so a bare -1 is no label.
        label_of["-1"] = None
        label_of |= {re.sub(r"^(?=\s*[=+@-])", "'", name).strip(): name for name in table.class_orders[index]}
    else:
        marks = _missing_marks(set(column))
        if marks:
            label_of |= dict.fromkeys(marks)
            guesses.append(f"In {table.name}, {listed(sorted(marks), 3)} is taken to mean that an image has no label.")
        classes = set(filter(None, label_of.values()))
        others = classes - {"-1"}
        is_signed = bool(others) and others <= {"+1", "1"}  # -1 beside +1 alone is a class
        if "-1" in classes and not is_signed:
            label_of = {cell: None if label == "-1" else label for cell, label in label_of.items()}
            guesses.append(f"The label -1 in {table.name} is taken to mean that an image has none.")
        spellings = Counter(map(str.casefold, classes))
        alike = sorted(name for name in classes if spellings[name.casefold()] > 1 and len(name) > 1)
        if alike:
            guesses.append(f"{listed(alike, 4)} differ only in their capitals, and are different classes.")
    return Labels([index], [label_of[cell] for cell in column], guesses, is_stated)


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
    rows = {row for row in zip(*map(table.column, columns), strict=True) if all(map(operator.contains, filled, row))}
    if any(len(cells) != len(rows) for cells in filled):
        return columns
    return preferred(columns, lambda index: not are_numbers(values[index]))[:1]


def _likeliest(table: Table, values: dict[int, list[str]], columns: list[int]) -> list[int]:
    """Return the columns that may hold the labels, where no header says which does."""
    header = table.header
    candidates = [index for index in columns if not FILE_HEADER.fullmatch(header[index])]
    if not candidates:
        raise NoLabels(
            f"{table.name} has no column of labels, only of facts about the files: {table.titles(columns)}.",
            advice="Add one beside the paths, or name one of those as {label_column=}.",
        )
    chosen = preferred(
        candidates,
        lambda index: len(set(values[index])) < len(values[index]),
        lambda index: len(set(values[index])) > 1,
        lambda index: not _is_named_like_ids(header[index]),
        lambda index: not any(header) and not are_numbers(values[index]),
    )
    if len(chosen) > 1:
        return chosen
    # A measurement beside the only column of classes may be what the table is about, as an age beside a sex.
    return [index for index in candidates if index in chosen or _is_measurement(header[index], values[index])]


def _is_named_like_ids(title: str) -> bool:
    return bool(GROUP_HEADER.fullmatch(title) or ID_HEADER.fullmatch(title))


def _is_measurement(title: str, cells: list[str]) -> bool:
    return (
        not INDEX_HEADER.fullmatch(title)
        and not _is_named_like_ids(title)
        and len(set(cells)) > 1
        and are_numbers(cells)
    )


def _one_hot(table: Table, columns: list[int], named: list[int]) -> Labels | None:
    """Read a column of 0 and 1 for each class, if the table has such."""
    titled = [index for index in columns if table.header[index]]
    marks = {index: {cell: tidy(cell).lower() for cell in set(table.column(index))} for index in titled}
    flags = [index for index in titled if set(marks[index].values()) <= {"", *YES, *NO}]
    if len(flags) < 2 or set(named) - set(flags):
        return None
    labels = [[tidy(table.header[index]) for index in flags if marks[index][row[index]] in YES] for row in table.rows]
    if len(flags) < len(columns) and sum(len(names) == 1 for names in labels) < 0.9 * len(labels):
        return None
    for line, names in zip(table.lines, labels, strict=True):
        if len(names) > 1:
            raise WorkbenchError(
                f"{table.name} gives some images several labels, such as {listed(names)} on line {line}, and a "
                "classifier takes one label an image. Fix those rows.",
                advice="Or take one column for a yes or a no, with {label_column=}.",
            )
    return Labels(flags, [names[0] if names else None for names in labels], [], True)


def _why_no_classes(title: str, labels: Labels) -> str | None:
    """Return the end of a sentence on why a column's values are no classes, or None if they may be."""
    counts = Counter(filter(None, labels.cells))
    for cell in counts:
        if is_number(cell) and re.search(r"[.,eE]", cell):
            return f"holds numbers such as {cell}, which are a measurement and no classes"
    for cell in counts:
        if _NESTED.fullmatch(cell):
            return (
                f"holds {brief(cell)}, which may be boxes, outlines or several labels, and is no class. Boxes are read "
                "from COCO, Pascal VOC, YOLO, or the columns xmin, ymin, xmax and ymax with a row for each"
            )
    several = _cell_with_several_labels(list(counts))
    if several:
        return f"holds several labels in a cell, such as {brief(several)}, and a classifier takes one label an image"
    distinct = len(counts)
    rows = counts.total()
    is_guessed = not labels.is_stated
    variety = f"has {distinct:,} different values in {rows:,} rows"
    if is_guessed and _is_named_like_ids(title):
        return f"is named like IDs and not like classes, and {variety}"
    if (distinct > 0.9 * rows and rows >= 8) or (is_guessed and distinct > max(20, rows / 2)):
        return f"{variety}, and looks like IDs and not like classes"
    if title and is_guessed and distinct > _MOST_NUMBERS and all(map(str.isdecimal, counts)):
        low, *_, high = sorted(map(int, counts))
        if low > 1 or high - low >= distinct:  # classes would count from 0 or 1, with no gaps
            return f"holds {distinct:,} different numbers from {low} to {high}, which look like a measurement"
    return None


def _cell_with_several_labels(cells: list[str]) -> str | None:
    """Find a cell that lists labels. A name of several words, such as `golden retriever`, is not made of labels."""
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


# Files beside a table that name its classes


def read_exported_classes(tree: Tree, table: Table) -> list[str]:
    """Give an exported table its classes, exactly and in order. Return the files that were read for it."""
    name = posixpath.join(folder_of(table.name), CLASSES)
    if EXPORT_HEADER in table.header:
        with suppress(WorkbenchError, msgspec.DecodeError):
            classes = msgspec.json.decode(tree.text(name), type=list[str])
            table.class_orders[table.header.index(EXPORT_HEADER)] = classes
            return [name]
    return []


def is_list_of_classes(table: Table, image_count: int) -> bool:
    """Tell whether a table is a few names with their numbers, which matched only because the images are numbered."""
    count = len(table.rows)
    if len(table.header) != 2 or not _NAMES_FILE.search(stem_of(table.name)) or count > image_count / 2:
        return False
    numbers = set(table.column(table.path_index))
    names = set(table.column(1 - table.path_index))
    counts_up = any(numbers == set(map(str, range(start, start + count))) for start in (0, 1))
    return counts_up and len(names) == count and not any(map(is_number, names))


def name_the_numbers(tree: Tree, listing: Listing) -> None:
    """Name labels that are numbers from a file beside the table, if it is clear which name goes with which."""
    present = listing.present_classes()
    if not present or listing.class_names or not all(re.fullmatch("0|[1-9][0-9]{0,8}", label) for label in present):
        return
    labels = set(map(int, present))
    names_files = _names_files(tree, listing)
    if not names_files:
        return
    numberings = {name: _numbering(readings, labels) for name, readings in names_files.items()}
    fitting = [name for name in numberings if numberings[name]]
    if not fitting or any(numberings[name] != numberings[fitting[0]] for name in fitting):
        listing.note(
            "doubt",
            f"The classes stay numbers, as it is not clear which name in {listed(names_files, 3)} goes with which of "
            f"{min(labels)} to {max(labels)}. Keep one file, with each label's number before its name.",
        )
        return
    classes = ClassMap.by_label(numberings[fitting[0]], has_names=True)
    listing.rename_classes(dict(zip(map(str, classes.labels), classes.names, strict=True)))
    listing.class_names = classes.names
    listing.used.update(fitting)
    listing.note("guess", f"The labels are named by {listed(fitting)}: {classes.labels[0]} is {classes.names[0]!r}.")


def _names_files(tree: Tree, listing: Listing) -> dict[str, list[Names]]:
    """Read each file of names. One whose first line may be a header or a class has two readings."""
    unused = listing.unused(tree.with_suffix(".txt", ".json", ".names", ".pbtxt"))
    candidates = without_sidecars(tree, [name for name in unused if _NAMES_FILE.search(base_name(name))])
    readings_of = {}
    for name in candidates[:_MOST_NAMES_FILES]:
        with suppress(WorkbenchError):
            text = tree.text(name)
            doubts: list[str] = []
            readings = [_with_trailing_numbers(parse_names(text, name, doubts))]
            if doubts:
                readings.append(parse_names(text, name, [], is_bare=True))
            if not are_numbers(as_list(readings[0])):
                readings_of[name] = readings
    return readings_of


def _with_trailing_numbers(names: Names) -> Names:
    """Read `airfield 0` as a name and its label. `stage 1` and `stage 2` stay names, as they differ by the number."""
    if isinstance(names, dict):
        return names
    matches = (re.fullmatch(r"(.+) ([0-9]{1,9})", line) for line in names)
    by_label = {int(match[2]): match[1] for match in matches if match}
    return by_label if len(set(by_label.values())) == len(names) and min(by_label, default=2) <= 1 else names


def _numbering(readings: list[Names], labels: set[int]) -> dict[int, str]:
    """Return the names by label. The result is empty unless the labels allow just one way to count them."""
    if isinstance(readings[0], dict):
        names = dict(sorted(readings[0].items()))
        if labels <= names.keys():
            return names
        # A file may count from 1 where the labels count from 0.
        shifted = {label - 1: name for label, name in names.items()}
        return shifted if labels == shifted.keys() and 0 in labels else {}
    options = [dict(enumerate(as_list(reading), start)) for reading in readings for start in (0, 1)]
    covering = [option for option in options if labels <= option.keys()]
    best = preferred(covering, lambda option: labels == option.keys())
    return best[0] if len(best) == 1 else {}
