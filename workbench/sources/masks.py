"""Images with a mask for each: in a folder beside theirs, or among them with a word added to the name."""

import re
from contextlib import suppress

import numpy as np

from workbench.errors import CorruptImage, listed
from workbench.image import codec, masks
from workbench.sources import folder, names, split_lists
from workbench.sources.finder import Finder
from workbench.sources.listing import Item, Listing
from workbench.sources.tree import Tree

_MARK = re.compile(rf"([\W_]+({'|'.join(names.MASK_WORDS)}|l|m|lab))+$|^(mask|gt|seg|label)[\W_]+", re.IGNORECASE)
_IMAGE_MARK = re.compile(r"[\W_]+(image|img|rgb|sat|leftImg8bit)$|^(image|img)[\W_]+", re.IGNORECASE)
_MOST_EDGES = 0.3  # the share of neighboring pixels that differ, in a mask. In a photo nearly all do


def read(tree: Tree, *, insists: bool = False) -> Listing | None:
    found = candidates(tree.images)
    if not found or len(found) == len(tree.images):
        return None
    photos = [path for path in tree.images if path not in found]
    if not insists and not are_masks(tree, found):
        return None
    unmarked = {f"{names.folder_of(path)}/{_IMAGE_MARK.sub('', names.stem(path))}.x": path for path in photos}
    partners, loosely = names.Partners(photos), names.Partners(unmarked)
    listing, mask_of = Listing("images and masks", [], unlisted="it has no mask"), dict[str, str]()
    for mask, stem in found.items():
        images = partners.of(mask, stem) or partners.of(mask) or [unmarked[one] for one in loosely.of(mask, stem)]
        if len(images) != 1:
            listing.refuse(mask, f"its image could be {listed(images)}" if images else "this mask has no image", mask)
        elif mask_of.setdefault(images[0], mask) != mask:
            listing.refuse(mask, f"{images[0]} has the mask {mask_of[images[0]]} too", mask)
    if not mask_of:
        return None
    classes = _classes(mask_of)
    listing.items = [Item(path, classes.get(path), mask=mask_of[path]) for path in photos if path in mask_of]
    split_lists.apply(listing, Finder(tree))
    return listing


def candidates(images: list[str]) -> dict[str, str]:
    """The files that are named like masks, each with the stem that its image would have."""
    folders = set(map(names.folder_of, images))
    shared = set.intersection(*(set(names.words(one)) for one in folders)) if folders else set()
    marked = {one for one in folders if (set(names.words(one)) - shared) & names.MASK_WORDS}
    found = {}
    for path in images:
        bare = _MARK.sub("", stem := names.stem(path))
        if bare != stem or names.folder_of(path) in marked:
            found[path] = bare
    return found


def are_masks(tree: Tree, found: dict[str, str]) -> bool:
    photos = [path for path in tree.images if path not in found]
    return _look_like_masks(tree, list(found)) and not _are_classes(photos, list(found))


def _look_like_masks(tree: Tree, paths: list[str]) -> bool:
    """Photos of people with masks lie in folders called `mask` too."""
    votes = []
    for path in paths[:: len(paths) // 8 + 1]:
        with suppress(CorruptImage):
            data = tree.read(path)
            if codec.is_lossy(data):
                gray = codec.decode(data).max(axis=2)
                votes.append(np.mean((gray < 24) | (gray > 231)) > 0.9)
            else:
                mask = masks.decode(data)
                votes.append(np.mean(mask[:, 1:] != mask[:, :-1]) < _MOST_EDGES)
    return sum(votes) > len(votes) / 2


def _are_classes(photos: list[str], found: list[str]) -> bool:
    """Flat drawings look like masks, and `label` or `mask` may be one class beside others, or beside `no_mask`."""
    classes = folder.class_folders(photos + found)
    own, others = ({classes.get(path) for path in paths} - {None} for paths in (found, photos))
    return (
        bool(own)
        and not own & others
        and (len(others) > 1 or any(re.match("(?i)no|without|un", str(one)) for one in others))
    )


def _classes(mask_of: dict[str, str]) -> dict[str, str]:
    """As in `benign/images` and `malignant/images`. A folder for each image, or each city, is no class."""
    classes = folder.class_folders(list(mask_of))
    is_above_both = all(f"/{name}/" in f"/{mask_of[path]}" for path, name in classes.items())
    is_first = all(
        not set(names.words(path.partition(f"{name}/")[0])) & names.IMAGE_WORDS for path, name in classes.items()
    )
    return classes if is_above_both and is_first and 2 * len(set(classes.values())) <= len(classes) else {}
