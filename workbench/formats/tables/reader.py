"""Tables of labels, boxes, splits or groups: all those in a folder, as Kaggle and Roboflow have, or the one named."""

import re
from collections import defaultdict
from pathlib import Path

from workbench._util.files import MISSING_SHARD, missing_shards
from workbench.data.catalog import MissingFile
from workbench.data.splits import is_split_name
from workbench.errors import Choice, WorkbenchError, brief, listed
from workbench.formats.class_folders import folder_classes
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Listing
from workbench.formats.names import (
    OUTPUT_WORDS,
    base_name,
    folder_of,
    has_word,
    series_of,
    splits_by_path,
    stem_of,
    words,
)
from workbench.formats.tables import cells, names_files, parquet
from workbench.formats.tables.columns import ColumnRoles
from workbench.formats.tables.labels import NoLabels, UnclearLabels
from workbench.formats.tables.table import LABEL_HEADER, PATH_HEADER, PROBE, Table, are_numbers, image_counts
from workbench.formats.tree import has_suffix

SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".json", ".jsonl", ".yaml", ".yml", ".xlsx", ".parquet")
MAX_TABLES = 2000
_TRUTH_WORDS = {"train", "training", "labels", "truth", "solution"}
# What differs between the files of one dataset: a shard's number, or a partition such as `year=2023/`.
_SHARD = re.compile(r"(\d+-of-[^/]*|\d*\.parquet)$|[^/]*=[^/]*/")
_COLUMN_OPTIONS = ("path_column", "label_column", "split_column")


def read(inventory: Inventory) -> list[Listing]:
    """Return a listing for each table. One that gives no classes leaves the reason in the inventory's doubts."""
    tree = inventory.tree
    tables = []
    candidates = inventory.documents(*SUFFIXES)
    for name in candidates[:MAX_TABLES]:
        try:
            table = _table(inventory, name)
        except WorkbenchError as error:
            inventory.doubts[name] = error
            continue
        if table:
            tables.append(table)
    if not inventory.options.format:
        _check_one_version(inventory, [table for table in tables if table.embedded])
    listings = read_tables(inventory, tables)
    if not inventory.named:
        shards = missing_shards([Path(table.name) for table in tables], map(Path, candidates))
        tree.faults += [MissingFile(path.as_posix(), MISSING_SHARD) for path in shards]
    return listings


def read_tables(inventory: Inventory, tables: list[Table]) -> list[Listing]:
    """Turn tables into listings, the widest first, so that a narrower one can be recognized as its test set."""
    tables = [table for table in tables if _is_about_images(inventory, table)]
    flag_tables = [_table_of_split_flags(inventory, name, tables) for name in inventory.documents(".txt")]
    # A file that is read as flags replaces the plain table of the same name.
    tables = list({table.name: table for table in tables + flag_tables if table}.values())
    _check_columns(inventory, tables)
    inventory.column_titles += [table.title(index) for table in tables for index in range(len(table.header))]
    class_of = {} if inventory.named else folder_classes(inventory.photos())
    if class_of:  # a column may follow the folders in the rows of left-out images too
        class_of |= {path: base_name(folder_of(path)) for path in inventory.tree.unwanted_images}
    listings: list[Listing] = []
    labelled_headers: list[set[str]] = []
    for table in sorted(tables, key=lambda table: (len(table.header), len(table.rows)), reverse=True):
        names_files.read_exported_classes(inventory, table)
        wants_labels = inventory.options.format in (None, "tables") and not _is_test_table(table, labelled_headers)
        try:
            listing = _listing(inventory, table, class_of, wants_labels=wants_labels)
        except WorkbenchError as error:
            inventory.doubts[table.name] = error
            continue
        if listing:
            listings.append(listing)
        if listing and listing.is_labelled():
            labelled_headers.append(set(table.header))
    if not inventory.named and not inventory.options.format:
        _check_for_predictions(inventory, [listing for listing in listings if listing.is_labelled()], class_of)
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
    if start and not inventory.finder.is_named_in(start):
        return None
    table = cells.read(inventory, name)
    if table and len(table.header) > 1 and all(map(is_split_name, table.header)):
        return _stacked(table)
    return table


def _stacked(table: Table) -> Table:
    """Turn a column of paths for each split into one column of paths and one of splits."""
    rows = []
    lines = []
    for row, line in zip(table.rows, table.lines, strict=True):
        for path, split in zip(row, table.header, strict=False):
            if path:
                rows.append([path, split])
                lines.append(line)
    return Table(table.name, ["file", "split"], rows, lines)


def _check_one_version(inventory: Inventory, tables: list[Table]) -> None:
    """Ask if several sets of Parquet files each have a train split, or begin with the same image.

    coarse/train-00000-of-00002.parquet
    fine/train-00000-of-00002.parquet
    """
    files_of = defaultdict(list)
    series_by_image = defaultdict(set)
    with_train = set()
    for table in tables:
        series = series_of(_SHARD.sub("", table.name))
        files_of[series].append(table.name)
        series_by_image[table.first_image].add(series)
        if "train" in splits_by_path([inventory.inside(table.name)]).values():
            with_train.add(series)
    for rivals in (with_train, *series_by_image.values()):
        if len(rivals) > 1:
            sets = {f"The files like {files_of[series][0]!r}": files_of[series] for series in sorted(rivals)}
            examples = listed(names[0] for names in sets.values())
            choices = [*inventory.one_of(sets), Choice("All of them", {"format": "tables"})]
            raise inventory.question(f"{examples} seem to be different versions of the dataset.", *choices)


def _is_about_images(inventory: Inventory, table: Table) -> bool:
    """Tell a table of images from a text whose numbers match their names by chance, such as a log."""
    if table.embedded:
        return True
    counts = image_counts(table.rows, inventory.finder)
    if not counts or inventory.named:
        return bool(counts)
    if names_files.is_list_of_classes(table, len(inventory.tree.images)):
        return False
    titles = [title for index, title in enumerate(table.header) if title and index in counts]
    has_id_title = any(PATH_HEADER.fullmatch(title) or title.lower().endswith("id") for title in titles)
    if has_id_title or inventory.options.label_column is not None:
        return True
    image_cells = [cell for row in table.rows[:PROBE] for cell in row if inventory.finder.candidates(cell)]
    if not image_cells or not are_numbers(image_cells):
        return True
    is_short = len(table.rows) < len(inventory.tree.images) / 4
    if is_short and any(table.header) and not splits_by_path([inventory.inside(table.name)]):
        return False  # such as the count of each class
    if any(map(LABEL_HEADER.fullmatch, table.header)):
        return True
    is_log = len(table.header) > 2 and all(map(table.is_numeric, range(len(table.header))))
    return not is_log and len(image_cells) >= min(PROBE, len(table.rows)) / 2


def _check_for_predictions(inventory: Inventory, listings: list[Listing], class_of: dict[str, str]) -> None:
    """Ask about a table such as `preds.csv` that labels only images which the dataset's other labels leave out."""
    outputs = {}
    labelled = set(class_of)
    for listing in listings:
        [name] = listing.files
        if has_word(inventory.inside(name), OUTPUT_WORDS) and not has_word(name, _TRUTH_WORDS):
            outputs[name] = {item.path for item in listing.items}
        else:
            labelled.update(item.path for item in listing.items)
    suspects = [name for name, paths in outputs.items() if labelled and paths.isdisjoint(labelled)]
    if suspects:
        problem = f"{listed(suspects, 3)} may hold a model's predictions, and nothing else labels those images."
        raise inventory.question(problem, inventory.without(suspects), Choice("They are true", {"format": "tables"}))


def _is_test_table(table: Table, labelled_headers: list[set[str]]) -> bool:
    """Tell whether a table is another one without the labels, as Kaggle's test.csv is its train.csv."""
    if not any(table.header) or any(map(LABEL_HEADER.fullmatch, table.header)):
        return False
    return any(set(table.header) < header for header in labelled_headers)


def _listing(inventory: Inventory, table: Table, class_of: dict[str, str], *, wants_labels: bool) -> Listing | None:
    """Read one table, and mark it as used or ignored. If it is unclear, it stays unmarked, and `leftovers` asks."""
    roles = ColumnRoles(inventory, table)
    is_list = len(table.header) == 1 and bool(table.embedded or not inventory.named)
    is_unclear = False
    if wants_labels and not is_list:
        try:
            roles.find_labels(class_of)
        except NoLabels as error:
            inventory.doubts[table.name] = error
            is_unclear = isinstance(error, UnclearLabels)
    listing = roles.listing()
    has_labels = roles.labels or roles.boxes or listing.is_labelled()
    if not has_labels and len(set(roles.paths)) < len(table.rows) / 2:
        return None

    is_named_for_split = bool(splits_by_path([inventory.inside(table.name)]))
    if has_labels or (is_list and is_named_for_split):
        inventory.used |= roles.refused
        for name, reason in roles.faults:
            inventory.refuse(name, reason)

    # If the groups are the folders, then those are not classes, and the labels are likely in this table.
    groups = {group for item in listing.items for group in (item.group_cells or {}).values()}
    has_groups = bool(groups - set(class_of.values()))
    has_splits = any(item.split for item in listing.items) or (is_named_for_split and not is_unclear)
    has_features = any(item.columns for item in listing.items)
    is_selection = is_list and len(listing.items) < len(inventory.photos())  # a list of some images may be a class
    if has_labels or has_groups or has_splits or has_features or table.embedded:
        roles.add_notes()
        inventory.used.update([table.name], *(item.masks for item in listing.items))
    elif not is_unclear and not is_selection:
        inventory.pass_over([table.name], "no label was found")
    return listing


def _check_columns(inventory: Inventory, tables: list[Table]) -> None:
    """Refuse a column that the user names and no table has."""
    options = inventory.options
    if options.splits_from not in (None, *(table.name for table in tables)):
        choice = Choice("Leave it out", {"splits_from": None})
        raise inventory.question(f"there is no table {options.splits_from!r}.", choice)
    wanted = [(option, column) for option, column in options.stated().items() if option in _COLUMN_OPTIONS]
    wanted += [("keep_columns", column) for column in options.keep_columns]
    for option, column in wanted:
        if option == "split_column" and (column is False or (not tables and column in inventory.column_titles)):
            continue  # none is wanted, or it is a field of the samples' JSON files
        if not tables and not inventory.named and not inventory.doubts:
            problem = f"{option} names a column, but no table in {inventory.tree.title} names its images."
            raise WorkbenchError(problem, setting=option, choices=[Choice("Leave it out", {option: None})])
        if tables and all(table.find(column) is None for table in tables):
            table = max(tables, key=lambda table: len(table.header))
            columns = range(len(table.header))
            problem = f"has no {option} {brief(column)}. Its columns are {table.titles(columns, 40)}."
            raise table.question(problem, option, columns)


def _table_of_split_flags(inventory: Inventory, name: str, tables: list[Table]) -> Table | None:
    """Read a file with a 1 for train and a 0 for test, by image or by an ID that another table explains.

    train_test_split.txt    images.txt
    1 0                     1 albatross/0046.jpg
    2 1                     2 albatross/0009.jpg
    """
    if [word for word in words(stem_of(name)) if word in ("train", "test")] != ["train", "test"]:
        return None
    flags = dict(re.findall(r"(?m)^(.*\S)\s+([01])\s*$", inventory.tree.text(name)))
    for table in sorted(tables, key=lambda table: table.name == name):  # an ID may match an image's name by chance
        if set(table.column(0)) == flags.keys():
            path_index = 0 if table.name == name else 1
            rows = [[row[path_index], flags[row[0]]] for row in table.rows]
            inventory.note("guess", f"In {name}, 1 is read as train and 0 as test.")
            return Table(name, ["file", "is_train"], rows, table.lines)
    return None
