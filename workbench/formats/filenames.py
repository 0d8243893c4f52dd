"""The class in each file's name, before or after a number: `cat.12.jpg`, `great_dane_3.jpg`, `0012-cat.png`."""

import re
from collections import Counter, defaultdict

from workbench._util import files
from workbench.data.splits import split_names
from workbench.errors import WorkbenchError, counted, listed
from workbench.formats import mask_files, names, split_lists
from workbench.formats.finder import Finder
from workbench.formats.listing import Item, Listing
from workbench.formats.tree import Tree

FORMAT = "classes in file names"

_WORDS = (re.compile(r"(?P<name>\D*[^\W\d_])[\W_]*\d[\W\d_]*"), re.compile(r"\d[\W\d_]*(?P<name>[^\W\d_]\D*)"))
# These also fit names that are only numbered twice, so they need asking for.
_ANYTHING = (re.compile(r"(?P<name>.*?[^\W_])[\W_]+\d+\)?"), re.compile(r"\d+[\W_]+(?P<name>.+)"))
_COPY = re.compile(r"_[A-Za-z]{3,4}\.rf\.\w+$| - Copy( \(\d+\))?$| copy( \d+)?$")
_CAMERAS = re.compile(
    r"_?(img|dsc[a-z]?|dcim|pxl|pict?|mvimg|gopr|dji|vid|frame|scan|screen ?shot|whatsapp|untitled|download|left|right"
    r"|sample|file|tile|patch|aug|id|[a-z]{1,2})([\W_].*)?",
    re.IGNORECASE,
)


def read(tree: Tree) -> Listing | None:
    """None unless the names are plainly those of several classes, and not of cameras."""
    found = _best(tree.images, _WORDS)
    counts = Counter(found.values())
    is_plain = (
        not _CAMERAS.fullmatch(name) and not names.is_structural(name) and not split
        for name, split in split_names(counts).items()
    )
    folders = defaultdict(list)
    for path in tree.images:
        folders[names.folder_of(path)].append(path in found)
    is_thorough = all(sum(hits) >= 0.95 * len(hits) or not any(hits) for hits in folders.values())
    plain = list(is_plain)
    if not 2 <= len(counts) <= len(found) / 2 or sum(plain) < max(2, 0.9 * len(plain)) or not is_thorough:
        return None
    listing = _listing(tree, found)
    listing.guesses.append(f"The classes are taken from the file names: {listed(counts, 5)}.")
    return listing


def insist(tree: Tree) -> Listing:
    masks = mask_files.of_other_images(tree)
    if not (found := _best([path for path in tree.images if path not in masks], _WORDS + _ANYTHING)):
        raise WorkbenchError(
            f"No name in {tree.path}, such as {tree.images[0]}, has a class before or after a number. "
            "Name the files like cat_12.jpg, or give their labels in a table with wb.ImageList."
        )
    listing = _listing(tree, found)
    if masks:
        listing.notes.append(f"Left out {counted(len(masks), 'mask')}, such as {min(masks)}.")
        listing.used |= masks
    return listing


def _best(images: list[str], patterns: tuple[re.Pattern[str], ...]) -> dict[str, str]:
    """By the pattern that fits the most names and, of those, makes the fewest classes but more than one."""
    stems = {path: _COPY.sub("", files.printable(names.stem(path))) for path in images}
    readings = [
        {path: match["name"] for path, stem in stems.items() if len(stem) < 200 and (match := pattern.fullmatch(stem))}
        for pattern in patterns
    ]
    return max(readings, key=lambda one: (len(set(one.values())) > 1, len(one), -len(set(one.values()))))


def _listing(tree: Tree, classes: dict[str, str]) -> Listing:
    listing = Listing(FORMAT, [Item(*pair) for pair in classes.items()], unlisted="its name holds no class")
    split_lists.apply(listing, Finder(tree))
    return listing
