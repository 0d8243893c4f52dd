"""Read a tree of image files: run the formats, ask about what is left over, and merge what they say."""

from collections import defaultdict

from workbench.data.splits import is_split_name, split_names
from workbench.errors import Choice, WorkbenchError, listed
from workbench.formats import class_folders, filenames, folder_doubts, leftovers
from workbench.formats.image_files import FileCatalog
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Listing
from workbench.formats.names import IMAGE_WORDS, has_word, is_structural, splits_by_path, spread
from workbench.formats.reconciler import reconcile
from workbench.formats.registry import FORMATS, FROM_PATHS, not_read
from workbench.formats.tables.split_columns import NO_SPLITS

_MOST_NAMES = 1000  # how many file names are compared with their stated classes
_MOST_NOTES = 12  # of each kind, since there may be a table or a text file for each folder or image


def read_images(inventory: Inventory) -> FileCatalog:
    """Read all files of a tree. If the options name a format, it alone gives the classes, and raises no doubts.

    A listing is `stated` if a file such as a table gives it, and `inferred` if it comes from the images' paths.
    """
    tree = inventory.tree
    chosen = inventory.options.format
    stated = [listing for name in _formats_to_run(chosen) for listing in FORMATS[name].read(inventory)]
    stated = inventory.without_unwanted(stated)
    if not tree.images:
        raise next(iter(inventory.doubts.values()), tree.no_images(not_read(tree, tree.others)))
    is_stated = any(map(Listing.is_labelled, stated))
    if chosen in FROM_PATHS:
        by_paths = FORMATS[chosen].read(inventory)
    else:
        by_paths = _infer_beside(inventory, stated) if is_stated else _infer(inventory)
    inferred = next(iter(by_paths), None)
    if inferred and inferred.format == "folders":
        class_folders.join_spellings(inventory, inferred)

    if chosen is None:
        _check_for_doubts(inventory, stated, by_paths)
    elif chosen not in [listing.format for listing in stated + by_paths]:
        problem = f"nothing labels the images in the format {chosen!r}."
        raise inventory.question(problem, Choice("Detect the format", {"format": None}))
    if chosen == "tables" and not is_stated and inventory.doubts:
        raise next(iter(inventory.doubts.values()))
    merged = reconcile(inventory, stated, inferred)
    if chosen is None:
        leftovers.check_images(inventory, merged)
    _check_shared_classes(inventory, merged)
    return catalog_of(inventory, merged)


def catalog_of(inventory: Inventory, listing: Listing) -> FileCatalog:
    """Make the catalog, with the notes and the groups. Each file that it does not use is listed as ignored."""
    tree = inventory.tree
    taken = inventory.used.union(item.path for item in listing.items)
    inventory.pass_over([name for name in tree.images if name not in taken], "no label was found")
    inventory.pass_over([name for name in tree.others if name not in taken], "no image or label was found")
    inventory.note("guess", *tree.guesses[:3])
    catalog = FileCatalog(tree, listing, FORMATS[listing.format].title)
    catalog.column_titles = inventory.column_titles
    for kind in ("doubt", "guess", "info"):
        catalog.note(kind, *[note.text for note in inventory.notes if note.kind == kind][:_MOST_NOTES])
    group_column = inventory.options.group_column
    has_groups = group_column is None and any(item.group for item in listing.items)
    return catalog if has_groups else catalog.grouped_by(group_column)


def _check_for_doubts(inventory: Inventory, stated: list[Listing], by_paths: list[Listing]) -> None:
    """Ask about unused files before the folders. An answer on the folders sets `format`, which ends all questions."""
    try:
        if by_paths and not any(map(Listing.is_labelled, stated)):
            folder_doubts.check(inventory, by_paths[0])
    except WorkbenchError as doubt:
        leftovers.Leftovers(inventory, stated).check()  # the real labels may be in a file
        raise doubt from None
    leftovers.Leftovers(inventory, stated + by_paths).check()


def _formats_to_run(chosen: str | None) -> list[str]:
    """Name the formats that read files. Beside a chosen one, tables still give splits, and masks stay masks."""
    wanted = {chosen, "tables"} if chosen in ("folders", "subfolders", "unlabelled") else {chosen, "tables", "masks"}
    return [name for name in FORMATS if name not in FROM_PATHS and (chosen is None or name in wanted)]


def _infer_beside(inventory: Inventory, stated: list[Listing]) -> list[Listing]:
    """Find classes in the paths of images that files label too. File names count only if they name the same classes."""
    class_of = class_folders.folder_classes(inventory.photos())
    if class_of:
        [folders] = class_folders.read(inventory)
        return [Listing("folders", [item for item in folders.items if item.path in class_of])]
    sample = spread([item for listing in stated for item in listing.items], _MOST_NAMES)
    classes = {name for item in sample for name in item.classes}
    by_name = filenames.detect([item.path for item in sample if item.classes])
    return [listing for listing in by_name if len(classes & listing.classes()) > 1]


def _infer(inventory: Inventory) -> list[Listing]:
    """Find the classes in the images' paths: in their folders, or else in their names."""
    folders = class_folders.read(inventory)
    splits = split_names(name for listing in folders for name in listing.classes())
    class_names = [name for name, split in splits.items() if not split and not is_structural(name)]
    if class_names and len(splits) > 1:
        return folders
    # Folders such as `part_1` or `faces_train` are worth a question. `images` and `train` are clearly not classes.
    are_parts = sum(not is_split_name(name) and not has_word(name, IMAGE_WORDS) for name in splits) > 1
    by_name = filenames.detect(inventory.photos())
    if by_name:
        inventory.note("guess", f"The classes are taken from the file names: {by_name[0].preview()}.")
        return by_name
    return folders if class_names or are_parts else class_folders.read_unlabelled(inventory)


def _check_shared_classes(inventory: Inventory, listing: Listing) -> None:
    """Ask if a split has none of the classes to train on. With boxes, that happens by chance in a small dataset."""
    classes_by_split = defaultdict(set)
    for item in listing.items:
        if item.class_name and not item.objects:
            classes_by_split[item.split].add(item.class_name)
    trained = classes_by_split["train"]
    for split in ("validation", "test"):
        held_out = classes_by_split[split]
        if not trained or not held_out or trained & held_out:
            continue
        train, other = (listed(sorted(classes), 3) for classes in (trained, held_out))
        problem = f"the splits share no class: train has {train}, and {split} has {other}."
        if not inventory.options.format and not inventory.named:
            tables = [name for name, its_split in splits_by_path(inventory.used).items() if its_split == split]
            paths = tables or [item.path for item in listing.items if item.split == split]
            choices = [inventory.without(paths, f"Leave out the {split} split")]
            choices.append(Choice("Read both anyway", {"format": listing.format}))
            if listing.format == "tables" and not tables and not splits_by_path(paths):  # so a column gave the split
                choices.append(NO_SPLITS)
            raise inventory.question(problem, *choices)
        inventory.note("guess", f"With this reading, {problem}")
