"""Images with a mask for each: in a folder beside theirs, or among them with a word added to the name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.threads import ordered_map
from workbench.errors import CorruptImage, WorkbenchError
from workbench.formats.class_folders import Namesakes, folder_classes, namesakes
from workbench.formats.finder import Partners, the_one
from workbench.formats.inventory import IMAGE_LEFT_OUT, Inventory
from workbench.formats.listing import Item, Listing
from workbench.formats.names import (
    MASK_WORDS,
    OUTPUT_WORDS,
    folder_of,
    folders_of,
    has_word,
    named_after,
    spread,
    stem_of,
    without_roles,
    words,
)
from workbench.formats.tree import Tree
from workbench.image import codec, masks
from workbench.image.pixels import brightest

# These match what marks a mask, as in mask_a.png, a_gt.png and a_L.png, or its image, as in a_sat.jpg and img_a.jpg.
_MASK_START = re.compile(r"^(mask|gt|seg|label)[\W_]+", re.IGNORECASE)
_MASK_END = re.compile(rf"([\s._-]+({'|'.join(MASK_WORDS)}|l|m|lab))+$", re.IGNORECASE)
_IMAGE_MARK = re.compile(r"[\s._-]+(image|img|rgb|sat|leftImg8bit)(?=\.\w+$)|\b(image|img)[ _-]+(?!.*/)", re.IGNORECASE)
_LAST_WORD = re.compile(r"[\s._-]+([^\s._-]+)$")
_MOST_EDGE_SHARE = 0.3  # the share of neighboring pixels that differ, in a mask. In a photo nearly all do
_MOST_COLORS = 32  # in a mask that is recognized by its content alone

_CHANNELS = {16: "red", 8: "green"}  # by their bit shift in 0xRRGGBB. Blue needs no shift
_DARK = 128  # a lone channel that stays under this holds numbers, as nobody would paint with it
_BLACK_AND_WHITE = {0, 255}
_LEAST_GRAYS = 8  # masks with smoothed edges have more gray levels than this


def read(inventory: Inventory) -> list[Listing]:
    """Pair images with files that are named like masks and look like masks. With format="masks", either is enough."""
    tree = inventory.tree
    images = inventory.photos()
    stem_for_mask = _named_like_masks(images)
    is_asked = inventory.options.format == "masks"
    further = _further_masks(images, stem_for_mask) if stem_for_mask else {}
    masks_of = _paired(inventory, stem_for_mask, further) if is_asked or _are_masks(tree, stem_for_mask, images) else {}
    if not masks_of and not is_asked:
        return []
    named = set(further).union(*masks_of.values())
    others = [path for path in inventory.photos() if path not in named]
    if masks_of:  # do not take a model's predictions for a second set of masks
        others = [path for path in others if not has_word(inventory.inside(folder_of(path)), OUTPUT_WORDS)]
    for photo, paths in unnamed_masks(tree, namesakes(others)).items():
        masks_of.setdefault(photo, []).extend(paths)
    inventory.check_one_set("masks", masks_of)
    further = _attach_further_objects(masks_of, further)
    inventory.pass_over(further, "they are another version of the masks")
    paths = [mask for paths in masks_of.values() for mask in paths]
    inventory.used.update(paths)
    items = [Item(path, masks=masks_of[path]) for path in images if path in masks_of]
    return [Listing("masks", items, paths)] if items else []


def _attach_further_objects(masks_of: dict[str, list[str]], further: dict[str, str]) -> dict[str, str]:
    """Add masks such as `a_mask_1.png` to their images, and return the other further masks.

    Such a mask shows one more object if only some images have one. If all do, it is another version of the masks.
    """
    numbered = {path: first for path, first in further.items() if stem_of(path)[-1].isdecimal()}
    if len(numbered) >= len(masks_of):
        return further
    image_of = {paths[0]: image for image, paths in masks_of.items()}
    for path, first in numbered.items():
        if first in image_of:
            masks_of[image_of[first]].append(path)
    return {path: first for path, first in further.items() if path not in numbered}


def unnamed_masks(tree: Tree, sets_of_pairs: list[Namesakes]) -> dict[str, list[str]]:
    """Find sets of masks by their looks alone: a flat image of a few colors for each photo of the same name."""
    masks_of: dict[str, list[str]] = defaultdict(list)
    taken: set[str] = set()
    for pairs in sets_of_pairs:
        sample = spread(pairs, 4)
        candidates, photos = zip(*sample, strict=True)
        with suppress(CorruptImage):
            could_be_masks = taken.isdisjoint(candidates) and all(_could_be_mask_of(tree, *pair) for pair in sample)
            if could_be_masks and _differ_in_kind(tree, candidates, photos):
                for mask, photo in pairs:
                    masks_of[photo].append(mask)
                    taken.add(mask)
    return masks_of


def look_like_masks(tree: Tree, paths: Sequence[str]) -> bool:
    """Tell whether most of a sample is flat or black and white. A folder called `mask` may also hold photos."""
    votes = []
    for path in spread(paths, 8):
        with suppress(CorruptImage):
            data = tree.read(path)
            if codec.is_lossy(data):
                gray = brightest(codec.decode(data))
                votes.append(np.mean((gray < 24) | (gray > 231)) > 0.9)
            else:
                mask = masks.decode(data)
                votes.append(np.mean(mask[:, 1:] != mask[:, :-1]) < _MOST_EDGE_SHARE)
    return bool(sum(votes) > len(votes) / 2)


def _named_like_masks(images: list[str]) -> dict[str, str]:
    """Return the files that are named like masks, each with the stem that its image would have."""
    folders = folders_of(images)
    # A word that every folder or every file has, as in `segmentation_data/…`, marks none of them.
    marks = {word for word in MASK_WORDS if not all(word in words(folder) for folder in folders)}
    mask_folders = {folder for folder in folders if has_word(folder, marks)}
    stems = {path: stem_of(path) for path in images}
    for mark in (_MASK_START, _MASK_END):
        if not all(map(mark.search, stems.values())):
            stems = {path: mark.sub("", stem) for path, stem in stems.items()}
    return {path: stem for path, stem in stems.items() if stem != stem_of(path) or folder_of(path) in mask_folders}


def _are_masks(tree: Tree, candidates: dict[str, str], images: list[str]) -> bool:
    """Tell whether the candidates look like masks. If they could be a class, the other images must not look so."""
    paths = list(candidates)
    photos = [path for path in images if path not in candidates]
    class_of = folder_classes(images) if paths else {}
    classes_of_only_masks = set(map(class_of.get, paths)) - set(map(class_of.get, photos)) - {None}
    return _differ_in_kind(tree, paths, photos) if classes_of_only_masks else look_like_masks(tree, paths)


def _differ_in_kind(tree: Tree, candidates: Sequence[str], photos: Sequence[str]) -> bool:
    return look_like_masks(tree, candidates) and not look_like_masks(tree, photos)


def _could_be_mask_of(tree: Tree, mask: str, photo: str) -> bool:
    """Tell whether a file has the photo's size, and few colors."""
    values = masks.of_file(tree.read(mask))
    size = codec.shape_of(tree.read(photo), upright=True)[:2]
    return values.shape == size and len(np.unique(values)) <= _MOST_COLORS


def _paired(inventory: Inventory, stem_for_mask: dict[str, str], further: dict[str, str]) -> dict[str, list[str]]:
    """Find each image's masks. `stem_for_mask` has the stem that each mask's image should have.

    A mask that has an image of its own is taken out of `further`.
    """
    photos = [path for path in inventory.photos() if path not in stem_for_mask and path not in further]
    predictions = _folders_of_predictions(inventory, photos, folders_of(stem_for_mask))
    photos = [path for path in photos if folder_of(path) not in predictions]
    unwanted = inventory.tree.unwanted_images
    unmarked = {_IMAGE_MARK.sub("", path): path for path in [*sorted(unwanted), *photos]}
    partners = Partners(photos, unwanted)
    unmarked_partners = Partners(
        [name for name, path in unmarked.items() if path not in unwanted],
        [name for name, path in unmarked.items() if path in unwanted],
    )
    masks_of = defaultdict(list)
    faults = {}
    for mask, stem in stem_for_mask.items():
        candidates = partners.of(mask, stem) or partners.of(mask)
        try:
            image = the_one(candidates or [unmarked[path] for path in unmarked_partners.of(mask, stem)])
            masks_of[image].append(mask)
            further.pop(mask, None)
        except ValueError as error:
            faults[mask] = error
    for mask, reason in faults.items():
        if masks_of and mask not in further:  # if none has an image, these files are not masks
            inventory.refuse(mask, reason, mask)
    not_needed = [mask for image, paths in masks_of.items() if image in unwanted for mask in paths]
    inventory.pass_over(not_needed, IMAGE_LEFT_OUT)
    return {image: paths for image, paths in masks_of.items() if image not in unwanted}


def _folders_of_predictions(inventory: Inventory, photos: list[str], mask_folders: set[str]) -> set[str]:
    """Find folders such as `outputs` that repeat the images' names. A class called `logs` has masks of its own."""
    with_masks = set(map(without_roles, mask_folders))
    folders = {folder for folder in folders_of(photos) if without_roles(folder) not in with_masks}
    outputs = {folder for folder in folders if has_word(inventory.inside(folder), OUTPUT_WORDS)}
    candidates = [path for path in photos if folder_of(path) in outputs]
    return folders_of(named_after(set(photos).difference(candidates), candidates))


def _further_masks(images: list[str], stem_for_mask: dict[str, str]) -> dict[str, str]:
    """Map each file that adds a word to a mask's name to that mask, such as `a_mask_1.png` to `a_mask.png`."""
    mask_at = {(folder_of(path), stem): path for path, stem in stem_for_mask.items()}
    further = {}
    for path in images:
        shortened = _LAST_WORD.sub("", stem_of(path))
        stem = _MASK_END.sub("", shortened)
        had_mask_word = stem != shortened
        is_first_mask = stem == stem_for_mask.get(path)
        if had_mask_word and not is_first_mask and (folder_of(path), stem) in mask_at:
            further[path] = mask_at[folder_of(path), stem]
    return further


# What the values in a dataset's masks mean: class numbers, colors, or black and white


class MaskValues(NamedTuple):
    """How the values in a dataset's masks become class numbers. By default they are the numbers already."""

    note: str = ""
    colors: tuple[int, ...] = ()  # a color's index here is its class number
    shift: int = 0  # the bits below the one channel that holds the numbers
    is_binary: bool = False  # black and white

    def numbers(self, mask: NDArray[np.int32]) -> NDArray:
        if self.is_binary:
            return np.where(mask > 127, 1, 0)  # trainers would take 255 for unlabelled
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
            is_rgb = codec.decode_indices(data) is None
            has_colors |= is_rgb or mask.max() >= masks.MAX_CLASSES
            sampled.update(np.unique(mask)[-masks.MAX_CLASSES :].tolist())
            # A class covers an area. A gray that comes from smoothing differs from a neighbor.
            pixels = mask[:-1, :-1]
            is_gray = (pixels > 0) & (pixels < 255)
            gray_count += is_gray.sum()
            flat_gray_count += (is_gray & (pixels == mask[1:, :-1]) & (pixels == mask[:-1, 1:])).sum()
    spans_all_grays = len(sampled) > _LEAST_GRAYS and (min(sampled), max(sampled)) == (0, 255)
    if spans_all_grays and flat_gray_count < gray_count / 10:
        note = "The masks are black and white with soft edges. Dark grays become class 0, and light grays class 1."
        return MaskValues(note, is_binary=True)
    if not has_colors and not sampled <= _BLACK_AND_WHITE:
        return MaskValues()
    # Read all masks, since one more value changes the numbering: beside a third value, 255 means unlabelled.
    return _numbering_of(_all_values(tree, paths))


def _numbering_of(values: set[int]) -> MaskValues:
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
                    f"With {name}, the masks in {tree.path} have over {masks.MAX_CLASSES} colors, so the colors "
                    "cannot be classes. Were they resized with smoothing? Save them with one color for each class."
                )
    return all_values
