"""Tables of labels, boxes, splits or groups: all those in a folder, as Kaggle and Roboflow have, or the one named."""

import re
from pathlib import Path

from workbench._util.files import MISSING_SHARD, missing_shards
from workbench.data.catalog import MissingFile
from workbench.errors import Choice, WorkbenchError, brief
from workbench.formats.class_folders import folder_classes
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Listing
from workbench.formats.names import splits_by_path, stem_of, words
from workbench.formats.tables import cells, names_files, parquet
from workbench.formats.tables.columns import ColumnRoles
from workbench.formats.tables.labels import NoLabels, UnclearLabels
from workbench.formats.tables.table import LABEL_HEADER, PATH_HEADER, Table, image_counts
from workbench.formats.tree import has_suffix

SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".json", ".jsonl", ".yaml", ".yml", ".xlsx", ".parquet")
MAX_TABLES = 2000
_COLUMN_OPTIONS = ("path_column", "label_column", "split_column")


def read(inventory: Inventory) -> list[Listing]:
    """Return a listing for each table. One that gives no classes leaves the reason in the inventory's doubts."""
    tree = inventory.tree
    tables = []
    candidates = inventory.documents(*SUFFIXES)
    for name in candidates[:MAX_TABLES]:
        try:
            tables.append(_table(inventory, name))
        except WorkbenchError as error:
            inventory.doubts[name] = error
    listings = read_tables(inventory, [table for table in tables if table])
    shards = missing_shards([Path(table.name) for table in tables if table], map(Path, candidates))
    tree.faults += [MissingFile(path.as_posix(), MISSING_SHARD) for path in shards if not inventory.named]
    return listings


def read_tables(inventory: Inventory, tables: list[Table]) -> list[Listing]:
    tables = [table for table in tables if _is_about_images(inventory, table)]
    flags = [_with_flags(inventory, name, tables) for name in inventory.documents(".txt")]
    tables = list({table.name: table for table in tables + flags if table}.values())
    _check_columns(inventory, tables)
    inventory.column_titles += [table.title(index) for table in tables for index in range(len(table.header))]
    class_of = {} if inventory.named else folder_classes(inventory.photos())
    listings: list[Listing] = []
    labelled_headers: list[set[str]] = []
    for table in sorted(tables, key=lambda table: (-len(table.header), -len(table.rows))):
        names_files.read_exported_classes(inventory, table)
        # Kaggle's test.csv is its train.csv without the labels.
        is_test_table = any(table.header) and any(set(table.header) < header for header in labelled_headers)
        is_test_table &= not any(map(LABEL_HEADER.fullmatch, table.header))
        wants_labels = inventory.options.format in (None, "tables") and not is_test_table
        try:
            listing = _listing(inventory, table, class_of, wants_labels=wants_labels)
        except WorkbenchError as error:
            inventory.doubts[table.name] = error
            continue
        if listing:
            listings.append(listing)
            labelled_headers += [set(table.header)] if listing.is_labelled() else []
    for name, doubt in inventory.doubts.items():
        # Beside a table of labels, one with several other columns only describes the images further.
        if labelled_headers and isinstance(doubt, NoLabels) and len(doubt.choices) > 1:
            inventory.pass_over([name], "another table gives the labels")
    if not inventory.named and not any(listing.classes() & set(class_of.values()) for listing in listings):
        names_files.name_the_numbers(inventory, listings)
    return listings


def _table(inventory: Inventory, name: str) -> Table | None:
    if has_suffix(name, ".parquet"):
        return parquet.read(inventory, name)
    start = "" if inventory.named or has_suffix(name, ".xlsx") else inventory.tree.start_of(name)
    if start and not any(map(inventory.finder.candidates, _possible_paths(start))):
        return None
    return cells.read(inventory, name)


def _possible_paths(text: str) -> set[str]:
    return {*re.split(r'[,;|"\t\n]', text), *text.split(), *re.findall(r"(?m)^.{1,300}?\.\w{3,4}\b", text)}


def _is_about_images(inventory: Inventory, table: Table) -> bool:
    """Tell a table of images from one whose numbers match their names by chance, such as a log or a list of classes."""
    if table.embedded:
        return True
    if not image_counts(table.rows, inventory.finder):
        return False
    has_label = inventory.options.label_column is not None or any(map(LABEL_HEADER.fullmatch, table.header))
    is_log = len(table.header) > 2 and not has_label and all(map(table.is_numeric, range(len(table.header))))
    is_log &= not any(map(PATH_HEADER.fullmatch, filter(None, table.header)))
    return bool(inventory.named) or not (is_log or names_files.is_list_of_classes(table, len(inventory.tree.images)))


def _listing(inventory: Inventory, table: Table, class_of: dict[str, str], *, wants_labels: bool) -> Listing | None:
    """Read one table. If it gives the images nothing and may yet label them, it is left over."""
    roles = ColumnRoles(inventory, table)
    is_list = len(table.header) == 1 and (table.embedded or not inventory.named)
    try:
        if wants_labels and not is_list:
            roles.find_labels(class_of)
    except NoLabels as error:
        inventory.doubts[table.name] = error
    listing = roles.listing()
    has_labels = roles.labels or roles.boxes or listing.is_labelled()
    if not has_labels and len(set(roles.paths)) < len(table.rows) / 2:
        return None
    is_split = bool(splits_by_path([inventory.inside(table.name)]))
    if has_labels or (is_list and is_split):
        inventory.used |= roles.refused
        for name, reason in roles.faults:
            inventory.refuse(name, reason)
    is_unclear = isinstance(inventory.doubts.get(table.name), UnclearLabels)
    # If the groups are the folders, then those are not classes, and the labels are likely in this table.
    groups = {group for item in listing.items for group in (item.group_cells or {}).values()}
    says_more = groups - set(class_of.values()) or any(item.split or item.columns for item in listing.items)
    if has_labels or says_more or table.embedded or (is_split and not is_unclear):
        roles.add_notes()
        inventory.used.update([table.name], *(item.masks for item in listing.items))
    elif not is_unclear and (not is_list or len(listing.items) >= len(inventory.photos())):
        inventory.pass_over([table.name], "no label was found")
    return listing


def _check_columns(inventory: Inventory, tables: list[Table]) -> None:
    """Refuse a column that the user names and no table has."""
    options = inventory.options
    wanted = [(option, getattr(options, option)) for option in _COLUMN_OPTIONS]
    if options.splits_from not in (None, *(table.name for table in tables)):
        raise inventory.question(
            f"there is no table {options.splits_from!r}.", Choice("Leave it out", {"splits_from": None})
        )
    for option, column in [*wanted, *(("keep_columns", column) for column in options.keep_columns)]:
        if column is not None and not tables and not inventory.named and not inventory.doubts:
            problem = f"{option} names a column, but no table in {inventory.tree.path} names its images."
            raise WorkbenchError(problem, setting=option, choices=[Choice("Leave it out", {option: None})])
        if tables and column is not None and all(table.find(column) is None for table in tables):
            table = max(tables, key=lambda table: len(table.header))
            columns = range(len(table.header))
            problem = f"has no {option} {brief(column)}. Its columns are {table.titles(columns, 40)}."
            raise table.question(problem, option, columns)


def _with_flags(inventory: Inventory, name: str, tables: list[Table]) -> Table | None:
    """Read a file with a 1 for train and a 0 for test, by image or by an ID that another table explains.

    train_test_split.txt    images.txt
    1 0                     1 albatross/0046.jpg
    2 1                     2 albatross/0009.jpg
    """
    if [word for word in words(stem_of(name)) if word in ("train", "test")] != ["train", "test"]:
        return None
    flags = dict(re.findall(r"(?m)^(.*\S)\s+([01])\s*$", inventory.tree.text(name)))
    for table in sorted(tables, key=lambda table: table.name == name):
        if set(table.column(0)) == flags.keys():
            rows = [[row[table.name != name], flags[row[0]]] for row in table.rows]
            inventory.note("guess", f"In {name}, 1 is read as train and 0 as test.")
            return Table(name, ["file", "is_train"], rows, table.lines)
    return None
