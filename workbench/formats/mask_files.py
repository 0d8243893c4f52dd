"""Which of a tree's images are masks, by their names and by their looks."""

import re
from collections import defaultdict
from contextlib import suppress
from itertools import permutations

import numpy as np

from workbench.errors import CorruptImage
from workbench.formats import names
from workbench.formats.tree import Tree
from workbench.image import codec, masks
from workbench.image.pixels import brightest

_MARK = re.compile(rf"([\s._-]+({'|'.join(names.MASK_WORDS)}|l|m|lab))+$|^(mask|gt|seg|label)[\W_]+", re.IGNORECASE)
_LAST_WORD = re.compile(r"[\s._-]+[^\s._-]+$")
_MOST_EDGES = 0.3  # the share of neighboring pixels that differ, in a mask. In a photo nearly all do
_MOST_FOLDERS = 6  # among which one may hold the masks of another
_MOST_COLORS = 32  # in a mask that only its looks tell from a drawing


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


def further(images: list[str], found: dict[str, str]) -> set[str]:
    """Those named as a mask beside them is, but for a last word: `a_mask_1`, or `a_gt_color` beside `a_gt_labels`."""
    own = {(names.folder_of(path), stem) for path, stem in found.items()}
    shorter = {path: _LAST_WORD.sub("", names.stem(path)) for path in images}
    return {
        path
        for path, stem in shorter.items()
        if (bare := _MARK.sub("", stem)) not in (stem, found.get(path)) and (names.folder_of(path), bare) in own
    }


def of_other_images(tree: Tree) -> set[str]:
    """Those that are named like masks, look like them, and have an image."""
    found = candidates(tree.images)
    stems = {names.stem(path) for path in tree.images if path not in found} if found else set()
    paired = [path for path, stem in found.items() if stem in stems]
    return set(paired) if look_like_masks(tree, paired) else set()


def unnamed(tree: Tree) -> dict[str, str]:
    """As `candidates`, for a folder whose name says nothing: it has a flat image for each photo in another."""
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for path in tree.images:
        above, _, name = names.folder_of(path).rpartition("/")
        folders[name][f"{above}/{names.stem(path)}"] = path
    for own, other in permutations(folders.values(), 2) if len(folders) <= _MOST_FOLDERS else ():
        pairs = [(path, other[key]) for key, path in own.items() if key in other]
        if len(pairs) >= 0.9 * len(own) and _are_pairs(tree, pairs[:: len(pairs) // 4 + 1]):
            return {path: names.stem(path) for path in own.values()}
    return {}


def look_like_masks(tree: Tree, paths: list[str]) -> bool:
    """Photos of people with masks lie in folders called `mask` too."""
    votes = []
    for path in paths[:: len(paths) // 8 + 1]:
        with suppress(CorruptImage):
            data = tree.read(path)
            if codec.is_lossy(data):
                gray = brightest(codec.decode(data))
                votes.append(np.mean((gray < 24) | (gray > 231)) > 0.9)
            else:
                mask = masks.decode(data)
                votes.append(np.mean(mask[:, 1:] != mask[:, :-1]) < _MOST_EDGES)
    return bool(sum(votes) > len(votes) / 2)


def _are_pairs(tree: Tree, pairs: list[tuple[str, str]]) -> bool:
    """Whether each is a mask of a few colors, and a photo of its size."""
    with suppress(CorruptImage):
        for mask, photo in pairs:
            values, size = masks.of_file(tree.read(mask)), codec.shape_of(tree.read(photo), upright=True)[:2]
            if values.shape != size or len(np.unique(values)) > _MOST_COLORS:
                return False
        flat, photos = map(list, zip(*pairs, strict=True))
        return look_like_masks(tree, flat) and not look_like_masks(tree, photos)
    return False
