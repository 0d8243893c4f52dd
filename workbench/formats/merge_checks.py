"""Checks on the sources in a list. Each opens rightly by itself, but merging could mix up labels or groups."""

from pathlib import Path

from workbench._util import files
from workbench.data.class_names import is_names_file, names_beside, numbered
from workbench.data.dataset import Dataset
from workbench.data.groups import FILE_NAME, FOLDER, NAME_START, GroupColumn
from workbench.data.splits import UNSPLIT
from workbench.errors import WorkbenchError, brief, listed
from workbench.formats.options import ReadOptions
from workbench.formats.tables.names_files import may_name_classes
from workbench.formats.tree import is_tree

_ONE_BY_ONE = "Open or convert each source by itself with its own options, and then merge the results."


def check_answerable(error: WorkbenchError, options: ReadOptions, earlier: list[Dataset]) -> None:
    """Refuse a question about a column if an earlier source needs the present answer, or the two would take turns."""
    if not error.choices:
        return
    columns = {name: column for name, column in options.stated().items() if name.endswith("_column")}
    for name, column in columns.items():
        is_needed = any(part._call.options.get(name) == column for part in earlier)
        is_in_question = all(choice.options.get(name) != column for choice in error.choices)
        if is_needed and is_in_question:
            raise WorkbenchError(
                f"The sources need different values of {name}. In {error._source}: {error._message} {_ONE_BY_ONE}"
            ) from error


def check_group_column(parts: list[Dataset], group_column: GroupColumn) -> None:
    """Refuse a table that has yet to be split and lacks the user's column of groups, if another one may hold them."""
    if group_column in (None, FOLDER, FILE_NAME, NAME_START):
        return
    for part in parts:
        titles = dict.fromkeys(part._catalog.column_titles)
        lacks_groups = part._catalog.group_column is None and not any(part._groups)
        has_more_columns = len(titles) > 2  # than those of the images and the labels
        if lacks_groups and has_more_columns and UNSPLIT in part._splits:
            raise WorkbenchError(
                f"{part.path} has no column {brief(group_column)}, so its images would have no groups. Its columns "
                f"are {listed(titles)}. {_ONE_BY_ONE}"
            )


def check_apart(parts: list[Dataset]) -> None:
    """Refuse an unlabelled source whose first image is in a labelled one, as a folder is beside its own table."""
    for unlabelled in (part for part in parts if len(part) and not part.class_names):
        file = unlabelled._catalog.file(int(unlabelled.indices[0]))
        for other in (part for part in parts if file and part.class_names):
            if file in map(other._catalog.file, other.indices.tolist()):
                raise WorkbenchError(
                    f"{file} is in both {unlabelled.path} and {other.path}, so it would be read twice. Give only "
                    f"{other.path}, which has the labels."
                )


def check_numbered_classes(parts: list[Dataset], paths: list[Path]) -> None:
    """Refuse a table of numbers if, by the file of names beside it, they would not match the other sources' classes.

    Only the tables at `paths` are checked. Whoever lists open datasets has seen their classes.
    """
    if len(parts) < 2:
        return
    with_numbers = [part for part in parts if part._catalog.classes.are_numbers]
    tables = [part for part in with_numbers if part.class_names and part._catalog.column_titles and part.path in paths]
    has_named_classes = len(with_numbers) < len(parts)
    name_of: dict[int, str] = {}
    for table in tables:
        for label, name in _names_beside(table).items():
            is_disputed = name_of.setdefault(label, name).casefold() != name.casefold()
            if is_disputed or has_named_classes:
                raise WorkbenchError(
                    f"The labels in {table.path} are numbers, and a file beside it calls {label} {brief(name)}. The "
                    "other sources name or number their classes differently. If the numbers are right as they are, "
                    "open each source by itself, and merge the datasets.",
                    advice="Otherwise convert each table with its own {class_names=}, and merge the records.",
                )


def _names_beside(table: Dataset) -> dict[int, str]:
    """Return the names that a file such as `classes.txt` gives to a table's labels. Opening a folder has used it."""
    if is_tree(table.path):
        return {}

    def is_wanted(name: str) -> bool:
        return is_names_file(name) or (may_name_classes(name) and not files.is_litter(name))

    for _, names in names_beside(table.path.parent, "label", problems=[], guesses=[], is_wanted=is_wanted):
        by_label = numbered(names, map(int, table.class_names))
        if by_label and len(by_label) < len(table):  # and not a line for each image
            return by_label
    return {}
