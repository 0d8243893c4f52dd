"""Files beside a table that name its classes."""

import posixpath
import re
from contextlib import suppress

import msgspec

from workbench.data.class_names import Names, as_list, parse_names
from workbench.data.classes import ClassMap
from workbench.data.tabular import CLASSES
from workbench.errors import Choice, WorkbenchError, listed
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Listing
from workbench.formats.names import base_name, folder_of, folders_of, preferred, stem_of
from workbench.formats.tables.labels import EXPORT_HEADER
from workbench.formats.tables.table import Table, are_numbers, is_number

_NAMES_FILE = re.compile(r"label|class|categor|names", re.IGNORECASE)
_SUFFIXES = (".txt", ".json", ".names", ".pbtxt")
_MOST_FILES = 20


def may_name_classes(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES) and _NAMES_FILE.search(base_name(name)) is not None


def read_exported_classes(inventory: Inventory, table: Table) -> None:
    """Give an exported table its classes, exactly and in order."""
    name = posixpath.join(folder_of(table.name), CLASSES)
    if EXPORT_HEADER in table.header:
        with suppress(WorkbenchError, msgspec.DecodeError):
            classes = msgspec.json.decode(inventory.tree.text(name), type=list[str])
            table.class_orders[table.header.index(EXPORT_HEADER)] = classes
            inventory.used.add(name)


def is_list_of_classes(table: Table, image_count: int) -> bool:
    """Tell whether a table is a few names with their numbers, which matched only because the images are numbered."""
    count = len(table.rows)
    if len(table.header) != 2 or not _NAMES_FILE.search(stem_of(table.name)) or count > image_count / 2:
        return False
    # Either column may be the one with the numbers.
    numbers, names = sorted((set(table.column(index)) for index in (0, 1)), key=are_numbers, reverse=True)
    counts_up = any(numbers == set(map(str, range(start, start + count))) for start in (0, 1))
    return counts_up and len(names) == count and not any(map(is_number, names))


def name_the_numbers(inventory: Inventory, listings: list[Listing]) -> None:
    """Name labels that are numbers from a file of names. Exports that lie side by side may each have their own."""
    names_files = list(filter(may_name_classes, inventory.documents(*_SUFFIXES)))[:_MOST_FILES]
    folders = folders_of(listing.files[0] for listing in listings)
    have_their_own = len(folders) > 1 and folders == folders_of(names_files)
    if have_their_own and len(set(map(inventory.tree.start_of, names_files))) > 1:
        for folder in sorted(folders):
            in_folder = [listing for listing in listings if folder_of(listing.files[0]) == folder]
            _name_from(inventory, in_folder, [name for name in names_files if folder_of(name) == folder])
    else:
        _name_from(inventory, listings, names_files)


def _name_from(inventory: Inventory, listings: list[Listing], names_files: list[str]) -> None:
    """Rename the listings' classes by the files that fit them. Ask if the names could be counted in several ways."""
    present = {label for listing in listings if not listing.class_names for label in listing.classes()}
    if not present or not all(re.fullmatch("0|[1-9][0-9]{0,8}", label) for label in present):
        return
    labels = set(map(int, present))
    first_label = inventory.options.first_label
    fitting = {name: _numberings(inventory, name, labels) for name in names_files}
    ways = [(name, names) for name in fitting for names in fitting[name] if first_label in (None, min(names))]
    if not ways:
        return
    name, names = ways[0]
    sources = {source for source, _ in ways}
    if any(other != names for _, other in ways):
        choices = [
            Choice(
                f"{min(labels)} is {names[min(labels)]!r}",
                {"first_label": min(names), "ignore": sorted(sources - {name})},
            )
            for name, names in ways
        ]
        problem = f"it is not clear which name in {listed(sorted(sources))} goes with which label."
        raise inventory.question(problem, *choices, inventory.without(sources, "The classes stay numbers"))
    classes = ClassMap.by_label(names, has_names=True)
    for listing in listings:
        listing.rename(dict(zip(map(str, classes.labels), classes.names, strict=True)))
        listing.class_names = classes.names
    inventory.used.update(sources)
    inventory.note("guess", f"The labels are named by {name!r}: {classes.labels[0]} is {classes.names[0]!r}.")


def _numberings(inventory: Inventory, name: str, labels: set[int]) -> list[dict[int, str]]:
    """Return each way to give a file's names to these labels. A first line such as `label` may be a class or not."""
    numberings: list[dict[int, str]] = []
    with suppress(WorkbenchError):
        text = inventory.tree.text(name)
        doubts: list[str] = []
        names = _with_trailing_numbers(parse_names(text, name, doubts))
        if isinstance(names, dict):
            names = dict(sorted(names.items()))
            shifted = {label - 1: class_name for label, class_name in names.items()}  # it may count from 1
            numberings = [shifted if 0 in labels and labels == shifted.keys() else names]
        else:
            numberings = [dict(enumerate(names, start)) for start in (0, 1)]
        if doubts:
            numberings.append(dict(enumerate(as_list(parse_names(text, name, [], is_bare=True)))))
    covering = [
        numbering for numbering in numberings if labels <= numbering.keys() and not are_numbers(numbering.values())
    ]
    return preferred(covering, lambda numbering: labels == numbering.keys())[:2]


def _with_trailing_numbers(names: Names) -> Names:
    """Read `airfield 0` as a name and its label. `stage 1` and `stage 2` stay as they are, or both would be `stage`."""
    if isinstance(names, dict):
        return names
    matches = (re.fullmatch(r"(.+) ([0-9]{1,9})", line) for line in names)
    by_label = {int(match[2]): match[1] for match in matches if match}
    has_name_for_each_line = len(set(by_label.values())) == len(names)
    return by_label if has_name_for_each_line and by_label.keys() & {0, 1} else names
