"""A folder with tables in it: Kaggle's train.csv, Roboflow's one in each split, Hugging Face's Parquet files."""

import re
from contextlib import suppress
from pathlib import Path

from workbench._util import shard_names
from workbench.data.catalog import MissingFile
from workbench.data.splits import split_names
from workbench.errors import WorkbenchError, listed
from workbench.formats import folder, names, split_lists
from workbench.formats.finder import Finder
from workbench.formats.listing import Item, Listing
from workbench.formats.tables import cells, class_names, parquet, reading
from workbench.formats.tables.cells import Table
from workbench.formats.tables.labels import NoLabels
from workbench.formats.tables.reading import Choices, Reading
from workbench.formats.tree import Tree

MAX_TABLES = 2000


def read(tree: Tree, choices: Choices | None = None) -> Listing | None:
    """None if no table gives labels, splits or groups. With `choices`, the tables overrule the folders."""
    in_folders = folder.class_folders(tree.images)
    finder = Finder(tree)
    if not (tables := _tables(tree, finder, choices or Choices(), bool(in_folders))):
        return None
    exported = [name for table in tables for name in class_names.take_exported(tree, table)]
    try:
        parts, doubt = _readings(tables, finder, choices or Choices(), in_folders)
    except WorkbenchError as error:
        if choices or not in_folders:
            raise
        raise WorkbenchError(f"{error} Or take the folders for classes: wb.ImageFolder({str(tree.path)!r}).") from error
    merged = _merged(tree, parts)
    if not any(item.class_name or item.objects or item.mask for item in merged.items):
        if doubt and not in_folders and not all(name.endswith(".parquet") for name in parts):
            doubt.tables = [table.name for table in tables]
            raise doubt
        says_more = any(item.split or item.group or item.group_cells or item.columns for item in merged.items)
        if not says_more and not merged.doubts and not tree.with_suffix(".parquet"):
            return None
    _join_folders(tree, merged, in_folders, is_asked=choices is not None)
    merged.used.update(exported)
    for path in shard_names.missing_shards(map(Path, parts), map(Path, tree.with_suffix(*cells.SUFFIXES))):
        merged.faults.append(MissingFile(path.as_posix(), shard_names.MISSING))
    if not {item.class_name for item in merged.items} & set(in_folders.values()):
        class_names.name_the_numbers(tree, merged)
    by_name = split_names(part for name in parts for part in name.split("/"))
    splits: dict[str, str] = {}
    for name, part in parts.items():
        if split := next(filter(None, map(by_name.get, reversed(name.split("/")))), None):
            splits |= {item.path: str(split_lists.held_out(splits.get(item.path), split)) for item in part.items}
    merged.split_as(splits)
    split_lists.apply(merged, finder)
    return merged


def _tables(tree: Tree, finder: Finder, choices: Choices, has_classes: bool) -> list[Table]:
    found = [name for name in tree.with_suffix(*cells.SUFFIXES, ".json") if not names.is_prose(name)]
    image_stems = set(map(names.stem, tree.images)) if found else set()
    tables = []
    for name in [name for name in found if names.stem(name) not in image_stems][:MAX_TABLES]:
        try:
            if name.lower().endswith(".parquet"):
                tables.append(parquet.read(tree, name, finder, choices.path_column))
            elif name.lower().endswith(".xlsx") or cells.names_images(tree.start_of(name), finder):
                tables.append(cells.from_file(name, tree.content(name), finder, choices.path_column))
        except WorkbenchError:
            if not has_classes or "label" in name.lower():  # beside class folders, it is a stray file
                raise
    return [table for table in tables if table and not class_names.is_list_of_classes(table, len(tree.images))]


def _readings(
    tables: list[Table], finder: Finder, choices: Choices, in_folders: dict[str, str]
) -> tuple[dict[str, Listing], NoLabels | None]:
    """Each table's listing, with labels if it has them, and why the first one without has none."""
    parts, doubts, labelled = {}, [], list[set[str]]()
    for table in sorted(tables, key=lambda table: (-len(table.header), -len(table.rows))):
        own = {title.casefold() for title in table.header}
        found: Reading | None = None
        # Kaggle's test.csv is its train.csv without the labels.
        if not (any(table.header) and any(own < header for header in labelled) and not _has_label(table, choices)):
            try:
                found = Reading(table, choices)
            except NoLabels as error:
                doubts.append(error)
        listing = found.listing(finder) if found else None
        if found and listing and in_folders and not _bears_on(found, listing, in_folders):
            listing = None
        if listing:
            if choices.label_column is None:
                reading.check_one_label_each(listing, table.name)
            labelled.append(own)
        else:
            with suppress(WorkbenchError):
                listing = Reading(table, choices, labelled=False).listing(finder)
                listing.faults = []  # a row that gives no label loses none
                listing.used = {table.name}
        if listing:
            parts[table.name] = listing
    return parts, next(iter(doubts), None)


def _has_label(table: Table, choices: Choices) -> bool:
    wanted = str(choices.label_column).casefold()
    return any(title.casefold() == wanted or cells.LABEL_HEADER.fullmatch(title) for title in table.header)


def _bears_on(found: Reading, listing: Listing, in_folders: dict[str, str]) -> bool:
    """Beside class folders, a column that is not called a label is one only if it has to do with theirs."""
    inside = [item for item in listing.items if item.path in in_folders]
    if found.boxes or (found.labels and found.labels.is_stated) or (listing.items and not inside):
        return True
    if _only_adds_labels(inside, in_folders):
        return False
    return bool({item.class_name for item in inside} & set(in_folders.values()))


def _only_adds_labels(items: list[Item], in_folders: dict[str, str]) -> bool:
    """Whether each image has its folder's class, and some have further ones. `oak leaf` in `oak` would be finer."""
    pairs = {(in_folders[item.path], str(item.class_name)) for item in items}
    alone = {name for name, label in pairs if name == label}
    return len(alone) < len(pairs) and all(name in alone and name in re.split(r"[\s,;|]+", one) for name, one in pairs)


def _merged(tree: Tree, parts: dict[str, Listing]) -> Listing:
    merged = Listing(reading.FORMAT, [], unlisted="no table gives it a label")
    items: dict[str, tuple[Item, str]] = {}
    for name, part in parts.items():
        for item in part.items:
            earlier, origin = items.get(item.path, (item, name))
            if item.class_name and earlier.class_name not in (None, item.class_name):
                raise WorkbenchError(
                    f"In {tree.path}, {item.path} is {earlier.class_name!r} in {origin} and "
                    f"{item.class_name!r} in {name}. Fix that, or give the right table in the place of the folder."
                )
            origin = origin if earlier.class_name else name
            both = Item._make(old or new for old, new in zip(earlier, item, strict=True))
            if earlier.split != item.split:
                both = both._replace(split=split_lists.held_out(earlier.split, item.split))
            items[item.path] = both, origin
        merged.used |= part.used
        merged.class_names = [*merged.class_names, *part.class_names]
        merged.faults += part.faults
        for own, theirs in ((merged.guesses, part.guesses), (merged.doubts, part.doubts), (merged.notes, part.notes)):
            own += theirs[: max(0, 6 - len(own))]
    merged.items = [item for item, _ in items.values()]
    return merged


def _join_folders(tree: Tree, merged: Listing, in_folders: dict[str, str], *, is_asked: bool) -> None:
    """Class folders label what the tables do not. Where both do, they must agree."""
    pairs = {
        (in_folders[one.path], one.class_name): one.path
        for one in merged.items
        if one.class_name and one.path in in_folders
    }
    folders, labels = {pair[0] for pair in pairs}, {pair[1] for pair in pairs}
    renamed = sorted((name, label) for name, label in pairs if name != label)
    is_renaming = len(pairs) == len(folders) == len(labels)
    is_renaming &= set(in_folders.values()).isdisjoint(label for _, label in renamed)
    has_boxes = any(item.objects for item in merged.items)
    if pairs and not is_renaming and not is_asked and not has_boxes:
        (folder_name, label), path = min(pairs.items(), key=lambda pair: pair[0][0] == pair[0][1])
        raise WorkbenchError(
            f"In {tree.path}, the folders and {listed(sorted(merged.used), 2)} give different classes: {path} lies in "
            f"{folder_name!r} and is labelled {label!r}. Say which is meant: wb.ImageFolder({str(tree.path)!r}) takes "
            f"the folders, and wb.ImageList({str(tree.path)!r}) the labels.",
            advice='Or open it with {format="folders"} or {format="tables"}.',
        )
    if pairs and (is_asked or has_boxes):
        in_folders = {}
    elif pairs:
        merged.items = [item._replace(class_name=in_folders.get(item.path, item.class_name)) for item in merged.items]
        for name, label in renamed[:1]:
            merged.guesses.append(
                f"The classes are named as their folders are, such as {name!r} where the table has {label!r}. "
                "wb.ImageList takes the table's labels."
            )
    known = {item.class_name for item in merged.items} - {None}
    if known and not known & set(in_folders.values()):
        in_folders = {}
    listed_paths = {item.path for item in merged.items} | merged.used
    merged.items = [item._replace(class_name=item.class_name or in_folders.get(item.path)) for item in merged.items]
    merged.items += [Item(path, name) for path, name in in_folders.items() if path not in listed_paths]
    if any(item.class_name for item in merged.items):
        merged.items = [item for item in merged.items if item.class_name or item.objects or item.mask]
