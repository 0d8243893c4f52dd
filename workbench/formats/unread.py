"""What the files that a reading has passed over may hold: labels, boxes, splits or further classes."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from workbench._util import files
from workbench.data.splits import UNSPLIT, is_split_name, split_names
from workbench.errors import WorkbenchError
from workbench.formats import archives, class_folders, split_lists
from workbench.formats.image_files import FileCatalog
from workbench.formats.masks import spread
from workbench.formats.names import (
    Finder,
    base_name,
    folder_of,
    folders_of,
    has_word,
    is_prose,
    is_role,
    stem_of,
    without_sidecars,
)
from workbench.formats.tables.cells import TABLE_SUFFIXES
from workbench.formats.tree import TEXT_SUFFIXES, has_image_suffix, has_suffix

_BINARY_SUFFIXES = (".mat", ".npy", ".npz", ".pkl", ".pickle", ".h5", ".hdf5", ".xls", ".xlsx", ".parquet", ".geojson")
_LABEL_WORDS = re.compile(r"label|annot|ground.?truth|(?<![a-z])gt(?![a-z])|bbox|boxes|polygon|regions|categor", re.I)
_SIDECAR_WORDS = re.compile(rf"{_LABEL_WORDS.pattern}|shapes|class|object|tags|target|species|diagnos", re.IGNORECASE)
_LIST_WORDS = {"list", "idx", "ids", "index", "indices", "files"}
_MOST_READ = 100  # files that are looked into


class UnreadFiles:
    """A sidecar is a file that is named after one image, and markup is a sidecar in XML or JSON."""

    def __init__(self, catalog: FileCatalog) -> None:
        tree = catalog.tree
        self._catalog = catalog
        self._tree = tree
        self._is_class_folders = catalog.format == class_folders.CLASS_FOLDERS
        # Food-101 has each of its lists a second time, as JSON, so a file counts as read under any suffix.
        read = {name.rpartition(".")[0] for name in catalog.listing.used.intersection(tree.others)}
        unread = [
            name
            for name in tree.with_suffix(*TEXT_SUFFIXES, *_BINARY_SUFFIXES)
            if not is_prose(name) and name.rpartition(".")[0] not in read
        ]
        self._filed_by_class = self._in_class_folders_without_images(unread)
        sidecars = set(unread).difference(without_sidecars(tree, unread))
        self._markup = [name for name in unread if name in sidecars and has_suffix(name, ".xml", ".json")]
        harmless = self._filed_by_class
        sample = map(tree.start_of, spread(self._markup, _MOST_READ))
        if self._is_class_folders and not any(map(_SIDECAR_WORDS.search, sample)):
            # It only says such things as when a photo was taken.
            harmless = harmless.union(self._markup)
            self._markup = []
        self._files = [name for name in unread if name not in harmless]
        self._sidecars = [name for name in self._files if name in sidecars]
        self._others = [name for name in self._files if name not in sidecars]

    def labels(self) -> list[str]:
        """Return the files that may give most images other labels than they got."""
        if len(self._sidecars) >= len(self._tree.images) / 4 or (self._markup and not self._is_class_folders):
            return self._sidecars
        suspects = sorted(self._others) if self._is_class_folders else self._files
        return [name for name in suspects[:_MOST_READ] if self._may_label_all(name) and not self._agrees(name)]

    def boxes(self) -> list[str]:
        """Return the files beside class folders that may hold boxes or outlines."""
        return sorted(self._filed_by_class.union(self._markup)) if self._is_class_folders else []

    def split_files(self) -> list[str]:
        """Return the files that seem to give official splits, if the reading has found none."""
        candidates = split_lists.may_give_splits(self._tree, self._others)
        if not candidates or (self._catalog.splits != UNSPLIT).any():
            return []
        taken = set(self._catalog.listing.paths())
        image_names = _names_of(taken) - _names_of(set(self._tree.images) - taken)
        return [name for name in candidates[:_MOST_READ] if self._may_split(name, image_names)]

    def archived_classes(self) -> list[str]:
        """Return the archives beside the class folders that hold further images, other than a test set."""
        candidates = list(filter(archives.SUFFIX.search, self._tree.others))
        if not candidates or not self._is_class_folders:
            return []
        class_paths = {location.folder for location in class_folders.locations(self._tree.images).values()}
        parents = folders_of(class_paths)
        present = set(map(_folder_and_name, self._tree.images))
        classes = []
        for name in candidates[:_MOST_READ]:
            unpacked = archives.SUFFIX.sub("", name)
            title = base_name(unpacked)
            if split_names([title])[title] or is_role(title) or unpacked in class_paths:
                continue
            if folder_of(name) in parents and not present.issuperset(self._images_in_archive(name)):
                classes.append(name)
        return classes

    def _in_class_folders_without_images(self, paths: list[str]) -> set[str]:
        """Return the files such as `annotations/cat/1.xml`, whose folders only repeat the images' classes."""
        classes = set(self._catalog.classes.names)
        if not self._is_class_folders or len(classes) < 2:
            return set()
        folders = {name for name in folders_of(paths) - folders_of(self._tree.images) if base_name(name) in classes}
        return {path for path in paths if folder_of(path) in folders and _LABEL_WORDS.search(path)}

    @cached_property
    def _image_names(self) -> set[str]:
        """The names of the images, and of the folders inside a class, since a table may label a study's folder."""
        names = _names_of(self._tree.images)
        if self._is_class_folders:
            locations = class_folders.locations(self._tree.images).values()
            inside = {name for location in locations for name in location.inside}
            names |= {name for name in inside if not (name.isdecimal() or is_role(name) or is_split_name(name))}
            names -= inside.intersection(self._catalog.classes.names)
        return names

    def _may_label_all(self, name: str) -> bool:
        is_named_like_labels = bool(_LABEL_WORDS.search(name) or is_split_name(stem_of(name)))
        # The reader of tables has looked at it already, and has found nothing on classes.
        is_stray_table = self._is_class_folders and has_suffix(name, *TABLE_SUFFIXES)
        if not has_suffix(name, *TEXT_SUFFIXES):
            return is_named_like_labels and not is_stray_table
        text = self._tree.start_of(name)
        image_count = len(self._tree.images)
        has_rows = has_suffix(name, ".csv", ".tsv") and text.count("\n") >= min(100, image_count / 2)
        if self._catalog.format == class_folders.UNLABELLED and (is_named_like_labels or has_rows):
            return True
        mentions = len(self._image_names & _words_in(text))
        if is_named_like_labels:
            return mentions > 0
        if is_stray_table or (self._is_class_folders and not _LABEL_WORDS.search(text)):
            return False
        return mentions >= max(2, min(100, image_count / 4))

    def _agrees(self, name: str) -> bool:
        """Tell whether each line is an image, alone or with the class that its folder gives it."""
        if not self._is_class_folders or not has_suffix(name, *TABLE_SUFFIXES):
            return False
        class_of, finder = self._classes_and_finder
        rows = [re.split(r"[\s,;|]+", line.strip(" \t,;")) for line in self._tree.start_of(name).split("\n") if line]
        agreeing = sum(
            any(not rest or class_of.get(path) in rest for path in finder.candidates(cell)[:10]) for cell, *rest in rows
        )
        return agreeing >= max(1, len(rows) - 1)  # all but a header, or a last line that was cut short

    @cached_property
    def _classes_and_finder(self) -> tuple[dict[str, str | None], Finder]:
        return {item.path: item.class_name for item in self._catalog.items}, Finder(self._tree)

    def _may_split(self, name: str, image_names: set[str]) -> bool:
        """Tell a list of these images from one of others, such as Kaggle's test.csv, and from a file of settings."""
        says_split = split_lists.SPLIT_WORDS.search(stem_of(name)) is not None
        if not has_suffix(name, *TEXT_SUFFIXES):
            return says_split or has_word(stem_of(name), _LIST_WORDS)
        text = self._tree.start_of(name)
        if len(image_names & _words_in(text)) >= min(100, max(2, len(self._catalog) / 20)):
            return True
        # It may give the images by their positions, or by IDs of its own.
        return says_split and len(re.findall(r"\d+", text)) >= min(1000, max(12, len(self._catalog)))

    def _images_in_archive(self, name: str) -> list[tuple[str, ...]]:
        with suppress(WorkbenchError, OSError), self._tree.open(name) as file:
            entries = files.entries_of(archives.first_names(name, file))
            return [_folder_and_name(entry.name) for entry in entries if entry.is_file and has_image_suffix(entry.name)]
        return []


def _folder_and_name(path: str) -> tuple[str, ...]:
    return tuple(path.split("/")[-2:])


def _names_of(images: Collection[str]) -> set[str]:
    """Return the images' names and stems, but for bare numbers, which could be anything in a text."""
    return {stem for stem in map(stem_of, images) if not stem.isdecimal()} | set(map(base_name, images))


def _words_in(text: str) -> set[str]:
    return set(re.split(r"""[\s,;:|"'<>\[\]{}/\\]+""", text))
