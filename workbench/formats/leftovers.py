"""The one rule for what no format has used: if it may label the images, ask. Otherwise it is listed as ignored."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from workbench._util import files
from workbench.data.splits import is_split_name, split_of
from workbench.errors import Choice, WorkbenchError, counted, listed
from workbench.formats import archives
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Listing
from workbench.formats.names import (
    SPLIT_WORDS,
    base_name,
    folder_of,
    folders_of,
    is_companion,
    is_role,
    named_after,
    series_of,
    spread,
    stem_of,
)
from workbench.formats.registry import LFS_POINTER, not_read
from workbench.formats.tree import TEXT_SUFFIXES, Tree, has_image_suffix, has_suffix

_LABEL_WORDS = re.compile(r"label|annot|ground.?truth|(?<![a-z])gt(?![a-z])|bbox|boxes|polygon|regions|categor", re.I)
_SIDECAR_WORDS = re.compile(rf"{_LABEL_WORDS.pattern}|shapes|points|class|object|tags|target|species|diagnos", re.I)
_BINARY_TABLES = (".mat", ".npy", ".npz", ".pkl", ".pickle", ".pt", ".h5", ".hdf5", ".xls", ".xlsx", ".parquet", ".db")
_RECORDINGS = (".mov", ".mp4", ".wav")  # which a phone or a camera saves beside a photo
_WAY_OUT = "Labels and splits are read from a table with a row for each image"
_MOST_READ = 200  # how many files are opened at most


class Leftovers:
    """The files that no format has used, judged against the images that these listings label."""

    def __init__(self, inventory: Inventory, listings: list[Listing]) -> None:
        self._inventory = inventory
        self._tree = inventory.tree
        self._labelled = {item.path for listing in listings for item in listing.items if item.is_labelled}
        self._images = self._labelled or set(inventory.tree.images)
        self._classes = {name for listing in listings for name in listing.classes()}
        if any(listing.format == "masks" for listing in listings):  # with masks, a folder is often one video
            self._classes = set()
        self._has_splits = any(item.split for listing in listings for item in listing.items)

    def check(self) -> None:
        """Ask about the first of the unused files that may label or split the images."""
        self._check_sidecars()
        self._check_doubtful_tables()
        self._check_documents()

    def _check_sidecars(self) -> None:
        inventory = self._inventory
        sidecars = sorted(named_after(self._images, inventory.sidecars - inventory.used))
        sidecars = [name for name in sidecars if not is_companion(name) and not has_suffix(name, *_RECORDINGS)]
        if self._may_be_labels(sidecars):
            raise self._question(sidecars, f"may label the images of the same names. {_WAY_OUT}")

    def _check_doubtful_tables(self) -> None:
        inventory = self._inventory
        for name, doubt in inventory.doubts.items():
            is_left_over = name not in inventory.used and self._problem_with(name)
            if is_left_over or not self._labelled:
                tables = _in_series_with([name], inventory.doubts)
                doubt.choices.append(self._leave_out(tables))
                raise self._question(tables, "") if not_read(self._tree, [name]) else doubt

    def _check_documents(self) -> None:
        documents = self._inventory.documents("")  # with any suffix
        if len(documents) > len(self._images) and not_read(self._tree, documents):
            raise self._question(documents, "")
        names_by_problem = defaultdict(list)
        for name in sorted(documents, key=lambda name: name.count("/"))[:_MOST_READ]:
            names_by_problem[self._problem_with(name)].append(name)
        for problem, names in names_by_problem.items():
            if problem:
                raise self._question(_in_series_with(names, documents), problem)

    def _problem_with(self, name: str) -> str | None:
        """Say why a file may matter, as the end of a sentence."""
        unpacked = re.sub(r"(?i)(\.(zip|tar|tgz|gz|bz2|xz|7z|rar))+$", "", name)
        if unpacked != name:
            is_table = has_suffix(unpacked, *TEXT_SUFFIXES) or _LABEL_WORDS.search(base_name(unpacked))
            is_unpacked = is_companion(unpacked) or any(other.startswith(unpacked) for other in self._inventory.used)
            is_needed = (is_table and not is_unpacked) or self._holds_further_images(name)
            return "may hold labels or further images, which must be unpacked to be used" if is_needed else None
        if self._may_be_splits(name):
            return f"may give the official splits, so test images could be trained on. {_WAY_OUT}"
        if self._mentions_images(name) or self._is_about_folders(name) or LFS_POINTER.fits(self._tree, name):
            return f"may hold labels, boxes or splits in a form that is not known. {_WAY_OUT}"
        return f"may hold labels. {_WAY_OUT}" if self._is_named_like_labels(name) else None

    def _question(self, names: list[str], problem: str) -> WorkbenchError:
        cause = why_no_table(self._inventory, names[0])
        message = not_read(self._tree, names) or f"{listed(names, 3)} would not be read{cause}, but {problem}."
        return self._inventory.question(message, self._leave_out(names))

    def _leave_out(self, names: list[str]) -> Choice:
        if not self._inventory.photos() and not self._labelled:  # the images are inside those files
            return Choice("Read the images with no labels", {"format": "unlabelled"})
        label, options = self._inventory.without(names)
        return Choice(f"{label}, and keep {listed(sorted(self._classes), 3)}" if self._classes else label, options)

    def _may_be_labels(self, sidecars: list[str]) -> bool:
        """Tell whether files that are named after images may label them. JSON or XML often holds only metadata."""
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

    def _is_named_like_labels(self, name: str) -> bool:
        """Tell whether a file may label the images by their positions, or by IDs of its own."""
        has_telling_name = _LABEL_WORDS.search(self._inventory.inside(name)) or is_split_name(stem_of(name))
        text = self._tree.start_of(name)
        has_rows = has_suffix(name, ".csv", ".tsv") and text.count("\n") >= min(2000, len(self._images) / 2)
        words = text.split()
        has_rows |= len(words) == len(self._images) and len(set(words)) < len(words)  # one label for each image
        if not self._labelled:
            return bool(has_telling_name or has_rows)
        is_truth = re.match(r"(?i)gt\b|ground.?truth", stem_of(name))
        return bool(has_telling_name and (has_rows or is_truth or has_suffix(name, *_BINARY_TABLES)))

    def _mentions_images(self, name: str) -> bool:
        # Pickles and databases keep their texts as they are, between other bytes.
        text = (self._tree.start_of(name) or self._tree.head(name).decode("ascii", "replace")).casefold()
        mentions = self._image_words.intersection(re.findall(r"\w+", text) + re.findall(r"\b\d+\.[a-z]+", text))
        least = 1 if _LABEL_WORDS.search(base_name(name)) else max(2, min(100, len(self._image_words) / 4))
        return len(mentions) >= least

    def _is_about_folders(self, name: str) -> bool:
        """Tell whether a text gives folders a split or a label, and does not merely list their names.

        video_12,swimming
        video_13,running
        video_14,swimming
        """
        other_cells = []  # what else each line with a folder's name says
        for line in self._tree.start_of(name).split("\n"):
            cells = set(re.split(r"[\s,;/]+|\.(?=[a-z])", line.strip()))
            if cells & self._folder_names:
                other_cells.append(frozenset(cells - self._folder_names))
        count = len(self._folder_names)
        gives_split = other_cells and split_of(stem_of(name)) and not self._has_splits
        covers_folders = min(1000, count / 2) <= len(other_cells) <= count
        has_repeats = 1 < len(set(other_cells)) <= len(other_cells) / 2
        return bool(gives_split) or (covers_folders and has_repeats)

    @cached_property
    def _folder_names(self) -> set[str]:
        """The images' folders that may be videos or patients: all but the classes that are named in words."""
        names = set(map(base_name, folders_of(self._images)))
        return {name for name in names if name and (name not in self._classes or re.search(r"\d", name))}

    @cached_property
    def _image_words(self) -> set[str]:
        """The word by which a text would mention each image: `cat_1` for cat_1.jpg, but `7.jpg` for a short number."""
        endings = (re.search(r"\b(\d|[1-9]\d{1,4})\.\w+$|\w+(?=\W*\.\w+$)", path.casefold()) for path in self._images)
        return {ending[0] for ending in endings if ending}

    def _holds_further_images(self, name: str) -> bool:
        """Tell whether an archive holds images that the tree lacks, other than a test set."""
        title = base_name(archives.SUFFIX.sub("", name))
        with suppress(WorkbenchError, OSError), self._tree.open(name) as file:
            entries = files.entries_of(archives.first_names(name, file))
            members = {
                _folder_and_name(entry.name) for entry in entries if entry.is_file and has_image_suffix(entry.name)
            }
            present = {end for path in self._tree.images for end in (base_name(path), _folder_and_name(path))}
            return not (members <= present or split_of(title) or is_role(title))
        return False


def check_images(inventory: Inventory, merged: Listing) -> None:
    """Ask about images that are left out and look like a further part of the dataset."""
    taken = {item.path for item in merged.items}
    left_out = [path for path in inventory.photos() if path not in taken]
    if not left_out:
        return
    classes = merged.classes()
    in_classes = [path for path in left_out if base_name(folder_of(path)) in classes]
    if in_classes and merged.format == "folders" and not _are_copies(inventory.tree, in_classes, taken):
        problem = (
            f"{counted(len(in_classes), 'image')} are in class folders outside the splits: {listed(in_classes, 2)}."
        )
        raise inventory.question(
            problem, Choice("Use them too", {"format": "subfolders"}), inventory.without(in_classes)
        )
    # Unlike a test set in a folder of its own, images among the labelled ones were likely meant to have labels.
    folders = folders_of(taken)
    unlabelled = [path for path in left_out if folder_of(path) in folders]
    if taken and len(unlabelled) >= len(taken):
        inventory.note(
            "doubt",
            f"There are labels for only {len(taken):,} of the {len(taken) + len(unlabelled):,} images in their "
            f"folders, and none for {unlabelled[0]}. Check that no labels are missing.",
        )


def why_no_table(inventory: Inventory, name: str) -> str:
    """Say, in brackets, why a text file was not read as a table. The result is empty if that is not clear."""
    if not has_suffix(name, ".csv", ".tsv", ".txt") or name in inventory.sidecars:
        return ""
    rows = [line for line in inventory.tree.start_of(name).split("\n") if line.strip(" \t,;")][1:]
    if not rows:
        return " (it has no rows below its first line)"
    return "" if inventory.finder.is_named_in(rows[0]) else f" (a row such as {rows[0][:80]!r} names no image)"


def _in_series_with(names: list[str], candidates: Iterable[str]) -> list[str]:
    """Return the candidates that differ from one of these files only in a split, a number or their last folder."""

    def pattern(name: str) -> str:
        return series_of(re.sub(r"\d+|[^/]*(?=/[^/]*$)", "", name))

    patterns = set(map(pattern, names))
    return [name for name in candidates if pattern(name) in patterns]


def _are_copies(tree: Tree, paths: list[str], originals: set[str]) -> bool:
    """Tell whether some images repeat others of the same class and name, as a folder of samples does."""
    by_ending = {_folder_and_name(path): path for path in originals}
    if not all(_folder_and_name(path) in by_ending for path in paths):
        return False
    return all(tree.head(path) == tree.head(by_ending[_folder_and_name(path)]) for path in spread(paths, 20))


def _folder_and_name(path: str) -> str:
    return "/".join(path.split("/")[-2:])
