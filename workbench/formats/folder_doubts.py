"""Questions about classes that are inferred from the images' paths, and that no file confirms."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache, partial
from itertools import permutations

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench.data.path_groups import subject_names
from workbench.data.splits import is_split_name, split_names, without_split
from workbench.errors import Choice, CorruptImage, WorkbenchError, listed
from workbench.formats import class_folders, masks
from workbench.formats.class_folders import Namesakes, may_be_class
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Listing
from workbench.formats.names import (
    IMAGE_WORDS,
    MASK_WORDS,
    OUTPUT_WORDS,
    base_name,
    folders_of,
    has_word,
    is_role,
    is_structural,
    spread,
    stem_of,
    words,
)
from workbench.formats.registry import FORMATS, FROM_PATHS
from workbench.formats.tree import Tree
from workbench.image import codec

_LEAST_IMAGES = 20  # with fewer images, one class may hold nearly all of them by chance
_NO_CLASSES = IMAGE_WORDS - {"image"} | {"annotations", "masks", "labels", "unlabeled", "unlabelled", "unsorted"}
_BESIDE_SPLITS = {"gallery", "probe", "pred", "predict", "extra", "unlabeled", "unlabelled"}
_AS_MASKS = Choice("They are masks", {"format": "masks"})
_OUTER_AS_GROUPS = Choice(
    "The inner folders, with each outer one in one split", {"format": "subfolders", "group_column": "folder"}
)
_SAME_SCENE = 0.8  # two images show the same scene if their thumbnails correlate more than this


def check(inventory: Inventory, listing: Listing) -> None:
    """Raise a question if the classes of this listing may be masks, splits, versions or anything else."""
    namesakes = class_folders.namesakes(inventory.photos())
    for photo, [mask, *_] in masks.unnamed_masks(inventory.tree, namesakes).items():
        problem = f"{mask} looks like the mask of {photo}, and more images come in such pairs."
        raise question(inventory, problem, _AS_MASKS)
    if not listing.is_labelled():
        return
    paths_of = defaultdict(list)
    for item in listing.items:
        paths_of[str(item.class_name)].append(item.path)
    if listing.format == "folders":
        _check_outputs(inventory, paths_of)
        _check_names(inventory, paths_of, namesakes)
        _check_inner_folders(inventory, paths_of)
        _check_folder_for_each_sample(inventory, paths_of)
        _check_same_scenes(inventory, paths_of, namesakes)
    largest = max(paths_of, key=lambda name: len(paths_of[name]))
    count = len(listing.items)
    if count >= _LEAST_IMAGES and len(paths_of[largest]) > 0.95 * count:
        problem = f"{len(paths_of[largest]):,} of the {count:,} images would be in the one class {largest!r}."
        raise question(inventory, problem)


def question(inventory: Inventory, problem: str, *choices: Choice) -> WorkbenchError:
    """Make a question that also offers every way to read the paths. The class folders are in doubt, so come last."""
    by_classes: dict[str, Choice] = {}
    for name in FROM_PATHS:
        for listing in filter(_is_worth_offering, FORMATS[name].read(inventory)):
            label = f"Read as {FORMATS[name].title}: {listing.preview()}".removesuffix(": ")
            by_classes.setdefault(listing.preview(), Choice(label, {"format": name}))
    readings = sorted(by_classes.values(), key=lambda choice: choice.options["format"] == "folders")
    return inventory.question(problem, *choices, *readings)


def _is_worth_offering(listing: Listing) -> bool:
    """Inner folders and file names must give several classes that repeat, and that are not just splits or roles."""
    if listing.format in ("folders", "unlabelled"):
        return True
    classes = listing.classes()
    if all(is_split_name(name) or is_role(name) for name in classes):
        return False
    return 1 < len(classes) <= len(listing.items) / 2


def _check_outputs(inventory: Inventory, paths_of: dict[str, list[str]]) -> None:
    """Ask about folders such as `plots` or `wandb`, unless they are about as large as the other classes."""
    sizes = [len(paths) for name, paths in paths_of.items() if name.lower() not in OUTPUT_WORDS]
    half_of_mean_size = sum(sizes) / max(1, len(sizes)) / 2
    outputs = [
        name for name, paths in paths_of.items() if name.lower() in OUTPUT_WORDS and len(paths) < half_of_mean_size
    ]
    if outputs:
        choice = inventory.without([path for name in outputs for path in paths_of[name]], f"All but {listed(outputs)}")
        raise question(inventory, f"{listed(outputs)} may hold a program's output, and not a class.", choice)


def _check_names(inventory: Inventory, paths_of: dict[str, list[str]], namesakes: list[Namesakes]) -> None:
    """Ask about classes such as `images`, `part_1` or `faces_train`. A lone `train` may be one of several vehicles."""
    classes = list(paths_of)
    split_like = [name for name, split in split_names(classes).items() if split or name.lower() in _BESIDE_SPLITS]
    differ_only_in_split = len(set(map(without_split, split_like))) < len(split_like)
    are_half_of_classes = len(split_like) >= len(classes) / 2 and not all(map(is_split_name, split_like))
    if differ_only_in_split or are_half_of_classes or sum(map(is_split_name, split_like)) > 1:
        raise question(inventory, f"the folders {listed(split_like, 4)} are named like splits, and not like classes.")
    odd = [name for name in classes if name.lower() in _NO_CLASSES]
    if odd or all(map(is_structural, classes)):
        name = (odd or classes)[0]
        problem = f"the classes would be {listed(classes, 6)}, but {name!r} is not like the name of a class."
        choices = _without_each(inventory, paths_of, odd)
        mask_folders = [folder for folder in classes if has_word(folder, MASK_WORDS)]
        mask_paths = {path for folder in mask_folders for path in paths_of[folder]}
        # Images that are as flat as masks, such as drawings, keep their masks from being recognized.
        if any(first in mask_paths and second not in mask_paths for (first, second), *_ in namesakes):
            choices.insert(0, _AS_MASKS._replace(label=f"{listed(mask_folders, 2)} are masks"))
        raise question(inventory, problem, *choices)


def _without_each(inventory: Inventory, paths_of: dict[str, list[str]], names: list[str]) -> list[Choice]:
    """Offer to leave out each of some classes, if two others remain."""
    return [inventory.without(paths_of[name], f"All but {name!r}") for name in names if len(paths_of) > 2]


def _check_inner_folders(inventory: Inventory, paths_of: dict[str, list[str]]) -> None:
    """Ask where the folders inside the classes may be the real classes, or a second copy of the dataset."""
    located = class_folders.locations(inventory.photos())
    subjects = subject_names({name for location in located.values() for name in location.inside})
    # For each class, its subfolders that could be classes themselves. "" stands for images that are in none of those.
    inner = defaultdict(set)
    for class_name, _, inside in set(located.values()):
        names = [name for name in inside if may_be_class(name) and name not in subjects and name != class_name]
        inner[class_name].add(names[0] if names else "")
    nested = [name for name in paths_of if len(inner[name] - {""}) > 1]
    flat = [name for name in paths_of if inner[name] == {""}]
    class_counts = Counter(folder for name in nested for folder in sorted(inner[name] - {""}))
    shared = [folder for folder, count in class_counts.items() if count > max(1, len(inner) / 2)]
    if len(paths_of) > 1 and all(_is_first_letter(name, inner[name]) for name in paths_of):
        examples = listed(sorted(set().union(*inner.values())), 3)
        problem = f"{listed(paths_of, 4)} are only the first letters of the folders in them, such as {examples}."
        raise question(inventory, problem)
    inner_names = sorted(set().union(*inner.values()))
    # Many patients or sites may each have a folder for just one of a few classes.
    have_few_inner_names = "" not in inner_names and 1 < len(inner_names) <= len(inner) / 2
    if len(shared) > 1 or have_few_inner_names:
        problem = (
            f"{listed(nested or paths_of, 4)} hold the same folders, {listed(shared or inner_names, 4)}, so the "
            "classes may be the outer or the inner folders."
        )
        raise question(inventory, problem, *([_OUTER_AS_GROUPS] if have_few_inner_names else []))
    for name in nested:
        is_copy = len(inner[name].intersection(flat)) > max(1, len(inner[name]) / 2)
        is_deeper = "" not in inner[name] and len(inner) <= len(inner[name])
        is_split = is_split_name(name) and len(paths_of[name]) > len(located) / 2
        if is_split or (flat and (is_copy or is_deeper)):
            rest = [path for path in located if located[path].class_name != name]
            choices = inventory.one_of({f"Only {name!r}": paths_of[name], f"All but {name!r}": rest})
            problem = f"{name!r} holds class folders, {listed(sorted(inner[name]), 3)}, and {rest[0]} is outside it."
            raise question(inventory, problem, *choices)
    if nested:
        inventory.note(
            "guess",
            f"The outer folders are used as the classes. To use the folders inside them ({listed(class_counts, 4)}), "
            'give format="subfolders". If each holds one subject\'s images, give group_column="folder".',
        )


def _is_first_letter(name: str, folders: set[str]) -> bool:
    return len(name) == 1 and name.isalpha() and all(re.match(rf"(?i){name}[a-z]", folder) for folder in folders)


def _check_folder_for_each_sample(inventory: Inventory, paths_of: dict[str, list[str]]) -> None:
    """Ask about numbered folders with one file of each kind, such as `0001/clean.png` and `0001/noisy.png`."""

    def kinds_of(paths: list[str]) -> list[tuple[str, ...]]:
        return sorted(words(stem_of(path)) for path in paths)

    if len(paths_of) < 3 or not all(re.search(r"\d", name) for name in paths_of):
        return
    first, *others = paths_of.values()
    kinds = kinds_of(first)
    has_one_of_each = len(set(kinds)) == len(kinds) > 1
    if has_one_of_each and all(kinds_of(paths) == kinds for paths in others):
        files = listed(map(base_name, first), 3)
        problem = f"each of the folders {listed(paths_of, 3)} holds files like {files}, so it may be one sample."
        raise question(inventory, problem)


def _check_same_scenes(inventory: Inventory, paths_of: dict[str, list[str]], namesakes: list[Namesakes]) -> None:
    """Ask about folders that hold versions of the same scenes, such as sharp and blurred ones."""
    thumbnail = cache(partial(_thumbnail, inventory.tree))

    def likeness(first: str, second: str) -> float:
        return float(np.corrcoef(thumbnail(first), thumbnail(second))[0, 1])

    for pairs in namesakes:
        sample = [pair for pair in spread(pairs, 5) if len(folders_of(pair)) > 1]
        with suppress(CorruptImage), np.errstate(all="ignore"):
            if len(sample) < 3 or not all(likeness(*pair) > _SAME_SCENE for pair in sample):
                continue
            # A fixed camera's images are all alike too. So each image must be more like its namesake than the others.
            rivals = [(first, second, other) for (first, second), (_, other) in permutations(sample, 2)]
            if all(likeness(first, second) > likeness(first, other) for first, second, other in rivals):
                choices = inventory.one_of({f"Only {name!r}, with no labels": paths_of[name] for name in paths_of})
                for choice in choices:
                    choice.options["format"] = "unlabelled"
                problem = f"the folders hold versions of the same images, such as {listed(sample[0])}."
                alike = [name for name, paths in paths_of.items() if not set(sample[0]).isdisjoint(paths)]
                raise question(inventory, problem, *_without_each(inventory, paths_of, alike), *choices)


def _thumbnail(tree: Tree, path: str) -> NDArray:
    pixels = cv2.resize(codec.decode(tree.read(path), upright=True), (16, 16), interpolation=cv2.INTER_AREA)
    return np.broadcast_to(np.atleast_3d(pixels), (16, 16, 3)).ravel()
