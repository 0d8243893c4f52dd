"""Checks on the sources in a list. Each opens rightly by itself, but merging could mix up labels or groups."""

from workbench.data.class_names import as_list, names_beside, numbered
from workbench.data.dataset import Dataset
from workbench.data.groups import GroupColumn
from workbench.errors import WorkbenchError, brief, listed
from workbench.formats.named import IN_MEMORY
from workbench.formats.options import ReadOptions
from workbench.formats.tree import is_tree

_OPEN_EACH = "Open each source by itself with its own options, and then give the list of datasets."


def check_answerable(question: WorkbenchError, options: ReadOptions, earlier: list[Dataset]) -> None:
    """Refuse instead of asking, if every choice would replace a column that an earlier source was opened with."""
    for name, value in options.stated().items():
        is_needed = any(part._call.options.get(name) == value for part in earlier)
        is_replaced = all(choice.options.get(name) != value for choice in question.choices)
        if question.choices and name.endswith("_column") and is_needed and is_replaced:
            raise WorkbenchError(
                f"The sources need different values of {name}. In {question._source}: {question._message} {_OPEN_EACH}"
            ) from question


def check_group_column(parts: list[Dataset], group_column: GroupColumn) -> None:
    """Refuse a table that lacks the user's column of groups, if another of its columns may hold them."""
    for part in parts:
        titles = part._catalog.column_titles
        lacks_column = group_column is not None and part._catalog.group_column is None
        has_spare_column = len(set(titles)) > 2  # beside those of the images and the labels
        if lacks_column and has_spare_column and not any(part._groups):
            raise WorkbenchError(
                f"{part.path} has no column {brief(group_column)}, so its images would have no groups. Its columns "
                f"are {listed(dict.fromkeys(titles))}. {_OPEN_EACH}"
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


def check_numbered_classes(parts: list[Dataset]) -> None:
    """Refuse a table of numbers if a file beside it names them, and another source would not match those numbers."""
    names_files = [_names_of_numbers(part) for part in parts]
    meanings = {names for _, names in filter(None, names_files)}
    has_named_part = any(part.class_names and not _has_numbers(part) for part in parts)
    for part, names_file in zip(parts, names_files, strict=True):
        if names_file and (has_named_part or len(meanings) > 1):
            raise WorkbenchError(
                f"The labels in {part.path} are numbers, and would not match the other sources' classes. Give its "
                f"folder instead, so that the names in {names_file[0]} are used."
            )


def _has_numbers(data: Dataset) -> bool:
    return bool(data.class_names) and all(name.isdecimal() for name in data.class_names)


def _names_of_numbers(data: Dataset) -> tuple[str, tuple[str, ...]] | None:
    """Return the file beside a table that names its labels, with those names. Opening a table does not read it."""
    if not data._catalog.column_titles or not _has_numbers(data) or data.path == IN_MEMORY or is_tree(data.path):
        return None
    for file, names in names_beside(data.path.parent, "label", problems=[], guesses=[]):
        are_classes = len(names) < len(data._catalog)  # and not a line for each image
        if are_classes and numbered(names, map(int, data.class_names)):
            return file, tuple(as_list(names))
    return None
