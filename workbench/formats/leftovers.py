"""The one rule for what no format has used: if it may label the images, ask. Otherwise it is listed as ignored."""

import re
from collections import Counter
from contextlib import suppress
from functools import cached_property

from workbench._util import files
from workbench.data.splits import is_split_name, split_names
from workbench.errors import Choice, WorkbenchError, counted, listed
from workbench.formats import archives, masks
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Listing
from workbench.formats.names import (
    SPLIT_WORDS,
    base_name,
    folder_of,
    folders_of,
    is_companion,
    is_role,
    spread,
    stem_of,
)
from workbench.formats.registry import not_read
from workbench.formats.tree import Tree, has_image_suffix, has_suffix

_LABEL_WORDS = re.compile(r"label|annot|ground.?truth|(?<![a-z])gt(?![a-z])|bbox|boxes|polygon|regions|categor", re.I)
_SIDECAR_WORDS = re.compile(rf"{_LABEL_WORDS.pattern}|shapes|points|class|object|tags|target|species|diagnos", re.I)
_BINARY_TABLES = (
    ".mat",
    ".npy",
    ".npz",
    ".pkl",
    ".pickle",
    ".pt",
    ".h5",
    ".hdf5",
    ".xls",
    ".xlsx",
    ".ods",
    ".parquet",
    ".db",
)
_MOST_READ = 200  # files that are looked into


class Leftovers:
    def __init__(self, inventory: Inventory, listings: list[Listing]) -> None:
        self._inventory = inventory
        self._tree = inventory.tree
        self._labelled = {item.path for listing in listings for item in listing.items if item.is_labelled}
        self._images = self._labelled or set(inventory.tree.images)
        self._has_splits = any(item.split for listing in listings for item in listing.items)

    def check(self) -> None:
        """Ask about the first of the unused files that may label or split the images."""
        inventory = self._inventory
        sidecars = [name for name in inventory.unread("") if name in inventory.sidecars and not is_companion(name)]
        if self._may_be_labels(sidecars):
            raise self._question(sidecars, "may label the images of the same names")
        for name, doubt in inventory.doubts.items():
            if not self._labelled or (name not in inventory.used and self._is_about_images(name)):
                doubt.choices.append(inventory.without([name]))
                raise self._question([name], "") if not_read(self._tree, [name]) else doubt
        documents = inventory.documents("")
        if len(documents) > len(self._images) and not_read(self._tree, documents):
            raise self._question(documents, "")
        for name in sorted(documents, key=lambda name: name.count("/"))[:_MOST_READ]:
            problem = self._problem_with(name)
            if problem:
                # Such files often come as a series, which differ only in their numbers and their last folder.
                shapes = {other: re.sub(r"\d+|[^/]*(?=/[^/]*$)", "", other) for other in documents}
                raise self._question([other for other in documents if shapes[other] == shapes[name]], problem)

    def _problem_with(self, name: str) -> str:
        if archives.SUFFIX.search(name):
            return "holds further images, which must be unpacked to be used" * self._holds_further_images(name)
        if self._may_be_splits(name):
            return "may give the official splits, so test images could be trained on"
        return f"may hold labels or splits{why_no_table(self._tree, name)}" * self._is_about_images(name)

    def _question(self, names: list[str], problem: str) -> WorkbenchError:
        problem = not_read(self._tree, names) or f"{listed(names, 3)} would go unread, but {problem}."
        return self._inventory.question(problem, self._inventory.without(names))

    def _may_be_labels(self, sidecars: list[str]) -> bool:
        """Judge files that are named after images. JSON or XML may only say such things as when a photo was taken."""
        texts = list(map(self._tree.start_of, spread(sidecars, _MOST_READ)))
        are_many = len(sidecars) >= len(self._images) / 4
        if any(map(_SIDECAR_WORDS.search, texts)) or (are_many and not has_suffix(sidecars[0], ".json", ".xml")):
            return True
        # A class is a value that some of the images share, and others do not.
        uses = Counter(word for text in texts for word in set(re.findall(r"[\w.:-]+", text)))
        return any(1 < count < len(texts) for count in uses.values())

    def _may_be_splits(self, name: str) -> bool:
        """Tell whether a file may give the splits by position, or by IDs of its own, and is not a file of settings."""
        stem = stem_of(name)
        if self._has_splits or not (SPLIT_WORDS.search(stem) or re.search("(train|val|test).?(list|id|ind)", stem)):
            return False
        numbers = re.findall(r"\d+", self._tree.start_of(name))
        return has_suffix(name, *_BINARY_TABLES) or len(numbers) >= min(1000, max(12, len(self._images)))

    def _is_about_images(self, name: str) -> bool:
        """Tell whether a file mentions many of the images, or may label them by their positions or their folders."""
        count = len(self._images)
        text = self._tree.start_of(name)
        is_named_so = _LABEL_WORDS.search(self._inventory.inside(name)) or is_split_name(stem_of(name))
        has_rows = has_suffix(name, ".csv", ".tsv") and text.count("\n") >= min(2000, count / 2)
        if (
            (is_named_so or has_rows)
            if not self._labelled
            else is_named_so and (has_rows or has_suffix(name, *_BINARY_TABLES))
        ):
            return True
        # Pickles and databases keep their texts as they are, between other bytes.
        text = (text or self._tree.head(name).decode("ascii", "replace")).casefold()
        mentions = self._words.intersection(re.findall(r"\w+", text) + re.findall(r"\b\d+\.[a-z]+", text))
        return len(mentions) >= (1 if is_named_so else max(2, min(100, len(self._words) / 4)))

    @cached_property
    def _words(self) -> set[str]:
        """The word by which a text would mention each image. A short number could be anything, so it has a suffix."""
        endings = (re.search(r"\b(\d|[1-9]\d{1,4})\.\w+$|\w+(?=\W*\.\w+$)", path.casefold()) for path in self._images)
        return {ending[0] for ending in endings if ending}

    def _holds_further_images(self, name: str) -> bool:
        """Tell whether an archive holds images that the tree lacks, other than a test set."""
        title = base_name(archives.SUFFIX.sub("", name))
        with suppress(WorkbenchError, OSError), self._tree.open(name) as file:
            entries = files.entries_of(archives.first_names(name, file))
            members = {_last_two(entry.name) for entry in entries if entry.is_file and has_image_suffix(entry.name)}
            present = {end for path in self._tree.images for end in (base_name(path), _last_two(path))}
            return not (members <= present or split_names([title])[title] or is_role(title))
        return False


def check_images(inventory: Inventory, merged: Listing) -> None:
    """Ask about images that are left out and look like a further part of the dataset, or like further masks."""
    taken = {item.path for item in merged.items}
    left_out = [path for path in inventory.photos() if path not in taken]
    if not left_out:
        return
    classes = merged.classes()
    in_classes = [path for path in left_out if base_name(folder_of(path)) in classes]
    if in_classes and merged.format == "folders":
        problem = (
            f"{counted(len(in_classes), 'image')} lie in class folders beside the splits: {listed(in_classes, 2)}."
        )
        raise inventory.question(
            problem, Choice("Use them too", {"format": "subfolders"}), inventory.without(in_classes)
        )
    used_masks = [mask for item in merged.items for mask in item.masks]
    others = [mask for [mask] in masks.unnamed_masks(inventory.tree, inventory.photos()).values()] if used_masks else []
    if others:
        choices = inventory.one_of({f"The masks like {paths[0]!r}": paths for paths in (used_masks, others)})
        choices[1].options["format"] = "masks"
        raise inventory.question(f"there are two sets of masks, such as {used_masks[0]} and {others[0]}.", *choices)
    # Unlike a test set in a folder of its own, images among the labelled ones were likely meant to have labels.
    folders = folders_of(taken)
    unlabelled = [path for path in left_out if folder_of(path) in folders]
    if len(unlabelled) >= len(taken) > 0:
        inventory.note(
            "doubt",
            f"There are labels for only {len(taken):,} of the {len(taken) + len(unlabelled):,} images in their "
            f"folders, and none for {unlabelled[0]}. Check that no labels are missing.",
        )


def why_no_table(tree: Tree, name: str) -> str:
    """Say, in brackets, why a text file was not read as a table."""
    if not has_suffix(name, ".csv", ".tsv", ".txt"):
        return ""
    rows = [line for line in tree.start_of(name).split("\n") if line.strip(" \t,;")][1:]
    return f" (a row such as {rows[0][:80]!r} names no image)" if rows else " (it has no rows)"


def _last_two(path: str) -> str:
    return "/".join(path.split("/")[-2:])
