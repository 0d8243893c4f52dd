"""Images that have boxes and lie in class folders too, so that two things name their classes."""

from collections import defaultdict

from workbench.errors import WorkbenchError, counted, listed
from workbench.formats import folder, names
from workbench.formats.listing import Item, Listing
from workbench.formats.tree import Tree


def reconcile(tree: Tree, listing: Listing, format: str) -> None:
    """Where the boxes and the folders agree, each fills the other's gaps. Where they do not, ask."""
    in_folders = {
        path: name
        for path, name in folder.class_folders(tree.images).items()
        if not set(names.words(name)) & {"segmentation"} and not names.is_role(name)
    }
    classes = set(in_folders.values())
    inside = [item for item in listing.items if item.path in in_folders and item.objects and item.objects.names]
    if not inside or len(classes) < 2 or all(map(names.is_batch, classes)):
        return
    boxed: dict[str, set[str]] = defaultdict(set)
    for item in inside:
        boxed[in_folders[item.path]].update(item.objects.names if item.objects else ())
    meant = {name: min(own) for name, own in boxed.items() if len(own) == 1}
    is_pure, is_whole = len(meant) == len(boxed), boxed.keys() == classes
    is_renaming = len(set(meant.values())) == len(classes) and all(a == b or b not in classes for a, b in meant.items())
    if is_renaming:
        if format == "yolo" and all(name.isdecimal() for name in listing.class_names):
            _name_the_numbers(listing, {number: name for name, number in meant.items()})
            meant = {name: name for name in meant}
        _keep_the_rest(listing, {path: meant[name] for path, name in in_folders.items()})
    elif is_whole and all(item.objects and in_folders[item.path] in item.objects.names for item in inside):
        _keep_the_rest(listing, in_folders)
    elif is_pure or not is_whole or set(map(names.folder_of, listing.used)) >= {names.folder_of(inside[0].path)}:
        name = min(classes, key=lambda name: (name in boxed, boxed.get(name) == {name}, name))
        seen = f"have boxes of {listed(sorted(boxed[name]), 3)}" if name in boxed else "have no boxes"
        raise WorkbenchError(
            f"In {tree.path}, the folders {listed(sorted(classes), 4)} and the boxes give different classes: the "
            f"images in {name!r} {seen}. Say which is meant: wb.ImageFolder({str(tree.path)!r}) takes the folders, "
            f"and wb.open_dataset({str(tree.path)!r}, format={format!r}) the boxes.",
            advice=f'Or open it with {{format="folders"}} or {{format="{format}"}}.',
        )
    else:
        listing.guesses.append(f"The classes are those of the boxes, and not the folders {listed(sorted(classes), 4)}.")


def _name_the_numbers(listing: Listing, named: dict[str, str]) -> None:
    for at, item in enumerate(listing.items):
        if item.objects:
            item.objects.names = [named.get(number, number) for number in item.objects.names]
            listing.items[at] = item._replace(class_name=item.objects.class_name)
    listing.class_names = [named[number] for number in listing.class_names if number in named]
    listing.guesses.append(f"The boxes' class numbers are named for their folders: {listed(listing.class_names, 4)}.")


def _keep_the_rest(listing: Listing, classes: dict[str, str]) -> None:
    """An image with no boxes still has its folder's class."""
    known = listing.used | {item.path for item in listing.items}
    for at, item in enumerate(listing.items):
        if item.path in classes and not (item.objects and item.objects.names):
            listing.items[at] = item._replace(class_name=classes[item.path])
    if rest := [Item(path, name) for path, name in classes.items() if path not in known]:
        listing.items += rest
        listing.split_as({})
        listing.notes.append(f"Kept {counted(len(rest), 'image')} with a class folder but no boxes: {rest[0].path}.")
