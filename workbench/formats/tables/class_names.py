"""The files beside a table that name its classes."""

import json
import posixpath
import re
from contextlib import suppress

from workbench.data import class_files
from workbench.data.class_files import Names
from workbench.data.class_map import ClassMap
from workbench.data.tabular import CLASSES
from workbench.errors import WorkbenchError, listed
from workbench.formats import names
from workbench.formats.listing import Listing
from workbench.formats.tables.cells import Table
from workbench.formats.tables.formats import is_number
from workbench.formats.tables.labels import STATED
from workbench.formats.tree import Tree

_NAMED = re.compile(r"label|class|categor|names", re.IGNORECASE)
_MOST_FILES = 20


def take_exported(tree: Tree, table: Table) -> list[str]:
    """Give an exported table its classes, to the letter and in order. Returns the files that this has read."""
    name = posixpath.join(names.folder_of(table.name), CLASSES)
    if STATED in table.header:
        with suppress(WorkbenchError, ValueError, RecursionError):
            found = json.loads(tree.text(name))
            if isinstance(found, list) and all(isinstance(one, str) for one in found):
                table.orders[table.header.index(STATED)] = found
                return [name]
    return []


def is_list_of_classes(table: Table, images: int) -> bool:
    """A few names with their numbers, where images happen to be numbered too."""
    if len(table.header) != 2 or not _NAMED.search(names.stem(table.name)) or len(table.rows) > images / 2:
        return False
    numbers, texts = table.column(table.path_at), set(table.column(1 - table.path_at))
    is_counted = any(set(numbers) == set(map(str, range(start, start + len(numbers)))) for start in (0, 1))
    return is_counted and len(texts) == len(numbers) and not any(map(is_number, texts))


def name_the_numbers(tree: Tree, listing: Listing) -> None:
    """Labels that are numbers take the names in a file beside the table, where it is clear which is which."""
    own = {item.class_name for item in listing.items if item.class_name}
    own |= {name for item in listing.items if item.objects for name in item.objects.names}
    if not own or listing.class_names or not all(re.fullmatch("0|[1-9][0-9]{0,8}", label) for label in own):
        return
    labels = set(map(int, own))
    fitted = {name: _fitted(readings, labels) for name, readings in _names_files(tree, listing).items()}
    options = {name: found for name, found in fitted.items() if found}
    first = next(iter(options.values()), None)
    if first is None or any(found != first for found in options.values()):
        if fitted:
            listing.doubts.append(
                f"The classes stay numbers, as it is not clear which name in {listed(fitted, 3)} goes with which of "
                f"{min(labels)} to {max(labels)}. Keep one file, with each label's number before its name."
            )
        return
    classes = ClassMap.by_label(first, has_names=True)
    named = dict(zip(map(str, classes.labels), classes.names, strict=True))
    for at, item in enumerate(listing.items):
        if item.objects:
            item.objects.names = [named[label] for label in item.objects.names]
        listing.items[at] = item._replace(class_name=named.get(str(item.class_name)))
    listing.class_names = classes.names
    listing.used.update(options)
    listing.guesses.append(f"The labels are named by {listed(options)}: {classes.labels[0]} is {classes.names[0]!r}.")


def _names_files(tree: Tree, listing: Listing) -> dict[str, list[Names]]:
    """Each file's names. Where its first line may be a header or a class, there are two readings."""
    stems = set(map(names.stem, tree.images))
    found = {}
    beside = [
        name
        for name in tree.with_suffix(".txt", ".json", ".names", ".pbtxt")
        if name not in listing.used and names.stem(name) not in stems and _NAMED.search(name.rpartition("/")[2])
    ]
    for name in beside[:_MOST_FILES]:
        with suppress(WorkbenchError):
            text, doubts = tree.text(name), list[str]()
            readings = [_numbered_last(class_files.parse_names(text, name, doubts))]
            if doubts:
                readings.append(class_files.parse_names(text, name, [], is_bare=True))
            if not all(map(is_number, class_files.as_list(readings[0]))):
                found[name] = readings
    return found


def _numbered_last(given: Names) -> Names:
    """As in `airfield 0`. `stage 1` and `stage 2` are names, which would be the same without their numbers."""
    if isinstance(given, dict):
        return given
    matches = [match for line in given if (match := re.fullmatch(r"(.+) ([0-9]{1,9})", line))]
    found = {int(match[2]): match[1] for match in matches}
    return found if len(set(found.values())) == len(given) and min(found, default=2) <= 1 else given


def _fitted(readings: list[Names], labels: set[int]) -> dict[int, str] | None:
    """None unless the labels allow just one way to count the names."""
    given = readings[0]
    if isinstance(given, dict):
        # A file may count from 1 where the labels count from 0.
        lower = {label - 1: name for label, name in given.items()}
        options = [given] if labels <= given.keys() else [lower] if labels == lower.keys() and 0 in labels else []
    else:
        options = [dict(enumerate(class_files.as_list(one), start)) for one in readings for start in (0, 1)]
        options = [one for one in options if labels <= one.keys()]
        options = [one for one in options if labels == one.keys()] or options
    return dict(sorted(options[0].items())) if len(options) == 1 else None
