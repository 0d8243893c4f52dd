"""The class in each file's name, before or after a number: `cat.12.jpg`, `great_dane_3.jpg`, `0012-cat.png`."""

import re
from collections import Counter
from collections.abc import Sequence

from workbench._util import files
from workbench.data.splits import split_names
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Item, Listing
from workbench.formats.names import folder_of, is_structural, stem_of

_WORD_PATTERNS = (re.compile(r"(?P<name>\D*[^\W\d_])[\W_]*\d[\W\d_]*"), re.compile(r"\d[\W\d_]*(?P<name>[^\W\d_]\D*)"))
# These also match names with no class in them, such as `12_345`, so they are tried only if the user asks for them.
_LOOSE_PATTERNS = tuple(
    map(re.compile, (r"(?P<name>.*?[^\W_])[\W_]+\d+\)?", r"\d+[\W_]+(?P<name>.+)", r"(?P<name>[^\W_]+)[\W_].+"))
)
_COPY_SUFFIX = re.compile(r"_[A-Za-z]{3,4}\.rf\.\w+$| - Copy( \(\d+\))?$| copy( \d+)?$")
_CAMERA_NAME = re.compile(
    r"_?(img|dsc[a-z]?|dcim|pxl|pict?|mvimg|gopr|dji|vid|frame|scan|screen ?shot|whatsapp|untitled|download|left|right"
    r"|sample|file|tile|patch|aug|id|[a-z]{1,2})([\W_].*)?",
    re.IGNORECASE,
)


def read(inventory: Inventory) -> list[Listing]:
    """Take the classes from the names, however they look."""
    return _listings(_classes_in_names(inventory.photos(), _WORD_PATTERNS + _LOOSE_PATTERNS))


def detect(images: list[str]) -> list[Listing]:
    """Read the names only if they are clearly those of several classes, and not those that a camera gives."""
    class_of = _classes_in_names(images, _WORD_PATTERNS)
    classes = split_names(dict.fromkeys(class_of.values()))
    plausible = [
        name for name, split in classes.items() if not (_CAMERA_NAME.fullmatch(name) or is_structural(name) or split)
    ]
    if len(classes) > len(class_of) / 2 or len(plausible) < max(2, 0.9 * len(classes)):
        return []
    # In each folder, either nearly all images have a class, or none has, as in a test set.
    image_counts = Counter(map(folder_of, images))
    labelled_counts = Counter(map(folder_of, class_of))
    if any(count < 0.95 * image_counts[folder] for folder, count in labelled_counts.items()):
        return []
    return _listings(class_of)


def _classes_in_names(images: list[str], patterns: Sequence[re.Pattern[str]]) -> dict[str, str]:
    """Return each image's class, by the best of the patterns."""
    stems = {path: _COPY_SUFFIX.sub("", files.printable(stem_of(path))) for path in images}
    readings = []
    for pattern in patterns:
        matches = {path: pattern.fullmatch(stem) for path, stem in stems.items() if len(stem) < 200}
        readings.append({path: match["name"] for path, match in matches.items() if match})
    return max(readings, key=_merit)


def _merit(class_of: dict[str, str]) -> tuple[bool, int, int]:
    """Prefer a reading with several classes, then the one that fits more names, then the one with fewer classes."""
    class_count = len(set(class_of.values()))
    return class_count > 1, len(class_of), -class_count


def _listings(class_of: dict[str, str]) -> list[Listing]:
    return [Listing("filenames", [Item(*pair) for pair in class_of.items()])] if class_of else []
