"""Unread: what the files that a reading has passed over may hold."""

import re
from contextlib import suppress
from functools import cached_property

from workbench._util import files
from workbench.data.splits import UNSPLIT, is_split_name, split_names
from workbench.errors import WorkbenchError, counted, listed
from workbench.formats import archives, folder, names, split_lists
from workbench.formats.finder import Finder
from workbench.formats.image_files import NOT_AN_IMAGE, FileCatalog
from workbench.formats.tables import cells
from workbench.formats.tree import TEXT_SUFFIXES
from workbench.image import codec

_BINARY_SUFFIXES = (".mat", ".npy", ".npz", ".pkl", ".pickle", ".h5", ".hdf5", ".xls", ".xlsx", ".parquet", ".geojson")
_LABEL_WORDS = re.compile(r"label|annot|ground.?truth|(?<![a-z])gt(?![a-z])|bbox|boxes|polygon|regions|categor", re.I)
_SIDECAR_WORDS = re.compile(rf"{_LABEL_WORDS.pattern}|shapes|class|object|tags|target|species|diagnos", re.IGNORECASE)
_LIST_WORDS = {"list", "idx", "ids", "index", "indices", "files"}
_MOST_READ = 100  # files that are looked into


class Unread:
    def __init__(self, source: FileCatalog) -> None:
        self._source, self._tree = source, source.tree
        self._is_folders = source.format == folder.CLASS_FOLDERS
        ignored = {name for name, reason in source.ignored if reason == NOT_AN_IMAGE}
        # Food-101 has each of its lists a second time, as JSON.
        read = {name.rpartition(".")[0] for name in self._tree.others if files.printable(name) not in ignored}
        self._files = [
            name
            for name in self._tree.with_suffix(*TEXT_SUFFIXES, *_BINARY_SUFFIXES)
            if not names.is_prose(name) and name.rpartition(".")[0] not in read
        ]

    def labels(self) -> list[str]:
        """The files that may give most images other labels than they got."""
        harmless = self._of_single_images[1] | self._filed_by_class
        own = [name for name in self._of_single_images[0] if name not in harmless]
        is_markup = not self._is_folders and any(name.lower().endswith((".xml", ".json")) for name in own)
        if own and (len(own) >= len(self._tree.images) / 4 or is_markup):
            return own
        rest = [name for name in self._files if name not in harmless]
        if self._is_folders:
            rest = sorted(set(rest) - set(own))
        return [name for name in rest[:_MOST_READ] if self._may_label_all(name) and not self._agrees(name)]

    def doubts(self) -> list[str]:
        """What is lost with them, though the labels are right."""
        found = []
        sidecars, harmless = self._of_single_images
        annotations = [name for name in sidecars if name not in harmless and name.lower().endswith((".xml", ".json"))]
        if self._is_folders and (annotations := sorted({*annotations, *self._filed_by_class})):
            found.append(
                f"The classes are the folders, and {counted(len(annotations), 'file')} of what may be boxes or "
                f"outlines went unread: {listed(annotations, 2)}. Those are read from COCO, Pascal VOC and YOLO."
            )
        return found

    @cached_property
    def _of_single_images(self) -> tuple[list[str], set[str]]:
        """The files that are named for an image, and those of them that only say such things as when it was taken."""
        stems = set(map(names.stem, self._tree.images)) if self._files else set()
        own = [name for name in self._files if names.stem(name) in stems]
        markup = [name for name in own if self._is_folders and name.lower().endswith((".xml", ".json"))]
        some = markup[:: len(markup) // _MOST_READ + 1]
        return own, set() if any(_SIDECAR_WORDS.search(self._tree.start_of(name)) for name in some) else set(markup)

    @cached_property
    def _filed_by_class(self) -> set[str]:
        """Annotations in class folders of their own repeat the images' classes."""
        classes = set(self._source.classes.names)
        if not self._is_folders or len(classes) < 2:
            return set()
        with_images = set(map(names.folder_of, self._tree.images))
        homes = {name: names.folder_of(name) for name in self._files if _LABEL_WORDS.search(name)}
        return {name for name, home in homes.items() if home not in with_images and home.split("/")[-1] in classes}

    @cached_property
    def _image_names(self) -> set[str]:
        """With those of the folders inside a class, as a study's folder may be labelled for all its images."""
        found = _names_of(self._tree.images)
        if self._is_folders:
            inside = {name for place in folder.places(self._tree.images).values() for name in place.inside}
            found |= {name for name in inside if not (name.isdecimal() or names.is_role(name) or is_split_name(name))}
            found -= set(self._source.classes.names) & inside
        return found

    def _may_label_all(self, name: str) -> bool:
        """A table has been looked at already. If it says nothing of classes, it may lie beside class folders."""
        is_named = bool(_LABEL_WORDS.search(name) or is_split_name(names.stem(name)))
        is_stray_table = self._is_folders and name.lower().endswith(cells.SUFFIXES)
        if not name.lower().endswith(TEXT_SUFFIXES):
            return is_named and not is_stray_table
        text, count = self._tree.start_of(name), len(self._tree.images)
        has_rows = name.lower().endswith((".csv", ".tsv")) and text.count("\n") >= min(100, count / 2)
        if self._source.format == folder.UNLABELLED and (is_named or has_rows):
            return True
        mentions = len(self._image_names & _words_in(text))
        if is_named:
            return mentions > 0
        is_telling = not self._is_folders or (not is_stray_table and bool(_LABEL_WORDS.search(text)))
        return is_telling and mentions >= max(2, min(100, count / 4))

    def _agrees(self, name: str) -> bool:
        """Whether each line is an image, alone or with the class that its folder gives it."""
        if not self._is_folders or not name.lower().endswith(cells.SUFFIXES):
            return False
        classes, finder = self._classes_and_finder
        rows = [re.split(r"[\s,;|]+", line.strip(" \t,;")) for line in self._tree.start_of(name).split("\n") if line]
        agreeing = sum(
            any(not rest or classes.get(path) in rest for path in finder.candidates(cell)[:10]) for cell, *rest in rows
        )
        return agreeing > 0 and agreeing >= len(rows) - 1  # a header, or a last line that was cut

    @cached_property
    def _classes_and_finder(self) -> tuple[dict[str, str | None], Finder]:
        return {item.path: item.class_name for item in self._source.items}, Finder(self._tree)

    def split_files(self) -> list[str]:
        """Return the files that seem to give official splits, if the reading has found none."""
        if (self._source.splits != UNSPLIT).any():
            return []
        sidecars = set(self._of_single_images[0]) | self._filed_by_class
        named = [name for name in split_lists.named_for_splits(self._files) if name not in sidecars]
        if not named:
            return []
        taken = {item.path for item in self._source.items}
        own = _names_of(list(taken)) - _names_of([path for path in self._tree.images if path not in taken])
        return [name for name in named[:_MOST_READ] if self._may_split(name, own)]

    def packed_classes(self) -> list[str]:
        """Return the archives beside the class folders that hold further images, other than a test set."""
        packed = [name for name in self._tree.others if self._is_folders and archives.SUFFIX.search(name)]
        if not packed:
            return []
        homes = {place.folder for place in folder.places(self._tree.images).values()}
        beside = set(map(names.folder_of, homes))
        present = {tuple(path.split("/")[-2:]) for path in self._tree.images}
        classes = []
        for name in packed[:_MOST_READ]:
            unpacked = archives.SUFFIX.sub("", name)
            title = unpacked.rpartition("/")[2]
            is_class = not (split_names([title])[title] or names.is_role(title))
            if (
                is_class
                and names.folder_of(name) in beside
                and unpacked not in homes
                and self._holds_others(name, present)
            ):
                classes.append(name)
        return classes

    def _may_split(self, name: str, images: set[str]) -> bool:
        """A list of other images, such as Kaggle's test.csv, splits none of these. Nor does a file of settings."""
        stem = names.stem(name)
        says_split = split_lists.SPLIT_WORDS.search(stem) is not None
        if not name.lower().endswith(TEXT_SUFFIXES):
            return says_split or not _LIST_WORDS.isdisjoint(names.words(stem))
        text = self._tree.start_of(name)
        if len(images & _words_in(text)) >= min(100, max(2, len(self._source) / 20)):
            return True
        # It may give the images by their positions, or by IDs of its own.
        return says_split and len(re.findall(r"\d+", text)) >= min(1000, max(12, len(self._source)))

    def _holds_others(self, name: str, present: set[tuple[str, ...]]) -> bool:
        with suppress(WorkbenchError, OSError), self._tree.open(name) as file:
            members = files.entries_of(archives.first_names(name, file))
            images = (
                member.name for member in members if member.is_file and member.name.lower().endswith(codec.SUFFIXES)
            )
            return any(tuple(image.split("/")[-2:]) not in present for image in images)
        return False


def _names_of(images: list[str]) -> set[str]:
    """A bare number in a text could be anything."""
    stems = {stem for stem in map(names.stem, images) if not stem.isdecimal()}
    return stems | {path.rpartition("/")[2] for path in images}


def _words_in(text: str) -> set[str]:
    return set(re.split(r"""[\s,;:|"'<>\[\]{}/\\]+""", text))
