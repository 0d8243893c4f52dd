"""Images with a mask for each: in a folder beside theirs, or among them with a word added to the name."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import permutations
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from workbench._util.threads import ordered_map
from workbench.errors import CorruptImage, WorkbenchError, counted, listed
from workbench.formats import split_lists
from workbench.formats.class_folders import folder_classes
from workbench.formats.listing import Item, Listing
from workbench.formats.names import (
    IMAGE_WORDS,
    MASK_WORDS,
    Finder,
    Partners,
    folder_of,
    folders_of,
    has_word,
    is_batch,
    stem_of,
    words,
)
from workbench.formats.tree import Tree
from workbench.image import codec, masks
from workbench.image.pixels import brightest

FORMAT = "images and masks"

_MASK_MARK = re.compile(rf"([\s._-]+({'|'.join(MASK_WORDS)}|l|m|lab))+$|^(mask|gt|seg|label)[\W_]+", re.IGNORECASE)
_IMAGE_MARK = re.compile(r"[\s._-]+(image|img|rgb|sat|leftImg8bit)$|^(image|img)[\W_]+", re.IGNORECASE)
_LAST_WORD = re.compile(r"[\s._-]+[^\s._-]+$")
_SERIAL = re.compile(r"[\W_]\d{3}|\d{4}")  # in the name of a patient or a recording
_LEAST_GROUPS = 3  # for there to be one for each split
_MOST_EDGES = 0.3  # the share of neighboring pixels that differ, in a mask. In a photo nearly all do
_MOST_FOLDERS = 6  # among which one may hold the masks of another
_MOST_COLORS = 32  # in a mask that only its looks tell from a drawing
_CHANNELS = {16: "red", 8: "green"}  # by the position of their bits in 0xRRGGBB. Blue ones are numbers already
_DARK = 128  # a lone channel that stays under this holds numbers, as nobody would paint with it
_BLACK_AND_WHITE = {0, 255}
_LEAST_GRAYS = 8  # along the edges of masks that were smoothed

Thing = TypeVar("Thing")


def read(tree: Tree) -> Listing | None:
    """Pair images with the files that are named like masks and look like them."""
    image_stems = named_like_masks(tree.images)
    return _paired(tree, image_stems) if are_masks(tree, image_stems) else None


def require(tree: Tree) -> Listing | None:
    """Pair images with the files that are named like masks, or else with those that look like them."""
    return _paired(tree, named_like_masks(tree.images) or unnamed_masks(tree))


def _paired(tree: Tree, image_stems: dict[str, str]) -> Listing | None:
    """Find the image of each mask. `image_stems` has the stem that each mask's image should have."""
    further = _further_masks(tree.images, image_stems)
    photos = [path for path in tree.images if path not in image_stems and path not in further]
    if not photos:
        return None
    unmarked = {f"{folder_of(path)}/{_IMAGE_MARK.sub('', stem_of(path))}.x": path for path in photos}
    partners = Partners(photos)
    unmarked_partners = Partners(unmarked)
    listing = Listing(FORMAT, unlisted="it has no mask")
    mask_of: dict[str, str] = {}
    for mask, stem in image_stems.items():
        images = partners.of(mask, stem) or partners.of(mask)
        images = images or [unmarked[path] for path in unmarked_partners.of(mask, stem)]
        if not images and mask in further:
            continue
        further.discard(mask)
        if len(images) != 1:
            listing.refuse(mask, f"its image could be {listed(images)}" if images else "this mask has no image", mask)
        elif mask_of.setdefault(images[0], mask) != mask:
            listing.refuse(mask, f"{images[0]} has the mask {mask_of[images[0]]} too", mask)
    if not mask_of:
        return None
    listing.items = [Item(path, mask=mask_of[path]) for path in photos if path in mask_of]
    if further:
        # A complete second set is another rendering. A few are further objects, which their images' masks then lack.
        listing.note(
            "info" if len(further) >= len(mask_of) else "doubt",
            f"An image takes one mask, such as {listing.items[0].mask}. Left out "
            f"{counted(len(further), 'further mask')}: {listed(sorted(further), 2)}.",
        )
        listing.used |= further
    _use_folders(listing, _shared_folders(mask_of))
    split_lists.apply(listing, Finder(tree))
    return listing


def _shared_folders(mask_of: dict[str, str]) -> dict[str, str]:
    """Return the folder that holds each image and its mask, as `benign` does with `benign/images` and `benign/masks`.

    The result is empty if there is a folder for each image, or if they lie under `images`, as Cityscapes' cities do.
    """
    class_of = folder_classes(list(mask_of))
    for path, name in class_of.items():
        if f"/{name}/" not in f"/{mask_of[path]}" or has_word(path.partition(f"{name}/")[0], IMAGE_WORDS):
            return {}
    return class_of if 2 * len(set(class_of.values())) <= len(class_of) else {}


def _use_folders(listing: Listing, folder_of_image: dict[str, str]) -> None:
    """Take the folders for classes, or for groups if they are numbered as patients are."""
    folders = sorted(set(folder_of_image.values()))
    if not folders:
        return
    numbered = [name for name in folders if is_batch(name) or _SERIAL.search(name)]
    if len(numbered) <= len(folders) / 2:
        for item in listing.items:
            item.class_name = folder_of_image.get(item.path)
        listing.note("guess", f"The folders {listed(folders, 4)} are taken for the images' classes.")
    elif len(folders) >= _LEAST_GROUPS:
        for item in listing.items:
            item.group = folder_of_image.get(item.path)
        listing.note("guess", f"The folders {listed(folders, 3)} are taken for groups, which each stay in one split.")
    else:
        listing.note("guess", f"The folders {listed(folders)} are not taken for classes.")


# Which images are masks


def named_like_masks(images: list[str]) -> dict[str, str]:
    """Return the files that are named like masks, each with the stem that its image would have."""
    folders = folders_of(images)
    # A word that every folder has, as in `segmentation_data/…`, marks none of them.
    marks = {word for word in MASK_WORDS if not all(word in words(folder) for folder in folders)}
    mask_folders = {folder for folder in folders if has_word(folder, marks)}
    image_stems = {}
    for path in images:
        stem = stem_of(path)
        unmarked = _MASK_MARK.sub("", stem)
        if unmarked != stem or folder_of(path) in mask_folders:
            image_stems[path] = unmarked
    return image_stems


def unnamed_masks(tree: Tree) -> dict[str, str]:
    """Find a folder of masks by its looks alone: it has a flat image for each photo in another folder."""
    by_folder: dict[str, dict[str, str]] = defaultdict(dict)
    for path in tree.images:
        above, _, name = folder_of(path).rpartition("/")
        by_folder[name][f"{above}/{stem_of(path)}"] = path
    if len(by_folder) <= _MOST_FOLDERS:
        for candidates, photos in permutations(by_folder.values(), 2):
            pairs = [(path, photos[key]) for key, path in candidates.items() if key in photos]
            if len(pairs) >= 0.9 * len(candidates) and _are_masks_of_photos(tree, spread(pairs, 4)):
                return {path: stem_of(path) for path in candidates.values()}
    return {}


def masks_of_other_images(tree: Tree) -> set[str]:
    """Return the files that are named like masks, look like them, and have an image."""
    image_stems = named_like_masks(tree.images)
    present = {stem_of(path) for path in tree.images if path not in image_stems}
    paired = [path for path, stem in image_stems.items() if stem in present]
    return set(paired) if look_like_masks(tree, paired) else set()


def are_masks(tree: Tree, candidates: Collection[str]) -> bool:
    """Tell whether files that are named like masks are the masks of the tree's other images."""
    if len(candidates) == len(tree.images) or not look_like_masks(tree, list(candidates)):
        return False
    # Flat drawings look like masks, and `label` or `mask` may be one class beside others, or beside `no_mask`.
    class_of = folder_classes(tree.images)
    mask_classes = {name for path, name in class_of.items() if path in candidates}
    other_classes = {name for path, name in class_of.items() if path not in candidates}
    if not mask_classes or mask_classes & other_classes:
        return True
    return len(other_classes) < 2 and not any(re.match("(?i)no|without|un", name) for name in other_classes)


def look_like_masks(tree: Tree, paths: Sequence[str]) -> bool:
    """Judge by a sample's pixels, since photos of people with masks lie in folders called `mask` too."""
    votes = []
    for path in spread(paths, 8):
        with suppress(CorruptImage):
            data = tree.read(path)
            if codec.is_lossy(data):
                gray = brightest(codec.decode(data))
                votes.append(np.mean((gray < 24) | (gray > 231)) > 0.9)
            else:
                mask = masks.decode(data)
                votes.append(np.mean(mask[:, 1:] != mask[:, :-1]) < _MOST_EDGES)
    return bool(sum(votes) > len(votes) / 2)


def spread(things: Sequence[Thing], most: int) -> Sequence[Thing]:
    """Take up to `most` things, evenly spaced."""
    return things[:: len(things) // most + 1]


def _further_masks(images: list[str], image_stems: dict[str, str]) -> set[str]:
    """Return the files that differ from a mask beside them by a last word: `a_mask_1`, or `a_gt_color`."""
    with_mask = {(folder_of(path), stem) for path, stem in image_stems.items()}
    further = set()
    for path in images:
        shortened = _LAST_WORD.sub("", stem_of(path))
        unmarked = _MASK_MARK.sub("", shortened)
        if unmarked not in (shortened, image_stems.get(path)) and (folder_of(path), unmarked) in with_mask:
            further.add(path)
    return further


def _are_masks_of_photos(tree: Tree, pairs: Sequence[tuple[str, str]]) -> bool:
    """Tell whether each pair is a mask of a few colors, and a photo of the same size."""
    with suppress(CorruptImage):
        for mask, photo in pairs:
            values = masks.of_file(tree.read(mask))
            if values.shape != codec.shape_of(tree.read(photo), upright=True)[:2]:
                return False
            if len(np.unique(values)) > _MOST_COLORS:
                return False
        candidates, photos = zip(*pairs, strict=True)
        return look_like_masks(tree, candidates) and not look_like_masks(tree, photos)
    return False


# What their values mean


class MaskValues(NamedTuple):
    """How the values in a dataset's masks become class numbers. By default they are the numbers already."""

    note: str = ""
    colors: tuple[int, ...] = ()  # that are numbered in this order
    shift: int = 0  # the bits below the one channel that holds the numbers
    is_binary: bool = False  # black and white

    def numbers(self, mask: NDArray[np.int32]) -> NDArray:
        if self.is_binary:
            return np.where(mask > 127, 1, 0)  # trainers ignore 255
        return np.searchsorted(self.colors, mask) if self.colors else mask >> self.shift


def mask_values(tree: Tree, paths: list[str]) -> MaskValues:
    """Find one way to number the classes in all of a dataset's masks."""
    has_colors = False
    sampled: set[int] = set()
    gray_count = 0
    flat_gray_count = 0
    for name in spread(paths, 32):
        with suppress(CorruptImage):
            data = tree.read(name)
            if masks.is_numbered(data):  # an export of ours
                return MaskValues()
            if codec.is_lossy(data):
                continue
            mask = masks.decode(data)
            has_colors |= codec.decode_indices(data) is None or mask.max() >= masks.MAX_CLASSES
            sampled.update(np.unique(mask)[-masks.MAX_CLASSES :].tolist())
            # A class covers an area. A gray that comes from smoothing differs from a neighbor.
            pixels = mask[:-1, :-1]
            is_gray = (pixels > 0) & (pixels < 255)
            gray_count += is_gray.sum()
            flat_gray_count += (is_gray & (pixels == mask[1:, :-1]) & (pixels == mask[:-1, 1:])).sum()
    if len(sampled) > _LEAST_GRAYS and (min(sampled), max(sampled)) == (0, 255) and flat_gray_count < gray_count / 10:
        note = "The masks are black and white with soft edges. Each gray becomes the nearer: 0 or 1."
        return MaskValues(note, is_binary=True)
    if not has_colors and not sampled <= _BLACK_AND_WHITE:
        return MaskValues()
    # One mask with another class would make 255 the mark for unlabelled pixels, so all are looked at.
    values = _all_values(tree, paths)
    if values == _BLACK_AND_WHITE:
        return MaskValues("The masks are black and white. Black is class 0, and white is class 1.", is_binary=True)
    if max(values) < masks.MAX_CLASSES:
        return MaskValues()
    for shift, channel in _CHANNELS.items():
        if all(value % (1 << shift) == 0 and value >> shift < _DARK for value in values):
            return MaskValues(f"The masks' class numbers are those in their {channel} channel.", shift=shift)
    colors = tuple(sorted(values))
    legend = ", ".join(f"#{color:06x} is {number}" for number, color in enumerate(colors))
    return MaskValues(f"The masks' colors become class numbers: {legend}.", colors)


def _all_values(tree: Tree, paths: list[str]) -> set[int]:
    def values_in(name: str) -> list[int]:
        with suppress(CorruptImage):
            values = masks.of_file(tree.read(name)).ravel()
            # A mask has long runs of one value, and sorting just their starts is much faster.
            return np.unique(np.append(values[1:][values[1:] != values[:-1]], values[0])).tolist()
        return []

    all_values = {0}
    with ordered_map(values_in, paths) as results:
        for name, values in zip(paths, results, strict=True):
            all_values.update(values)
            if len(all_values) > masks.MAX_CLASSES:
                raise WorkbenchError(
                    f"With {name}, the masks in {tree.path} have over {masks.MAX_CLASSES} colors, so these are no "
                    "classes. Were they resized with smoothing? Save them with one color for each class."
                )
    return all_values
