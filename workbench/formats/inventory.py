"""Inventory: a tree's files while they are being read, with what has become of each."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice

from workbench._util import files
from workbench.data.catalog import Note, NoteKind, Skipped
from workbench.errors import Choice, WorkbenchError, listed
from workbench.formats.finder import Finder, Partners, the_one
from workbench.formats.listing import Listing
from workbench.formats.names import base_name, folder_of, folders_of, is_companion, named_after, stem_of
from workbench.formats.options import ReadOptions
from workbench.formats.tree import Tree, has_suffix, matcher

IMAGE_LEFT_OUT = "the image is left out"
_FEW = 3  # a choice names up to this many files one by one, and more by patterns


class Inventory:
    """All formats read from one inventory. Each marks the files that it uses, and the next one sees the rest.

    `named` is the table or file of annotations that the user gave instead of a folder.
    """

    def __init__(self, tree: Tree, options: ReadOptions, named: str | None = None) -> None:
        self.tree = tree
        self.options = options
        self.named = named
        self.finder = Finder(tree, may_leave=named is not None)
        self.used: set[str] = set()  # annotations, masks, and images that a fault or a note accounts for
        self.doubts: dict[str, WorkbenchError] = {}  # why a table gave no classes
        self.column_titles: list[str | int] = []  # of the tables that name images
        self.notes: dict[Note, None] = {}  # as an ordered set
        self._image_files = [*tree.images]  # a copy, since Parquet tables add their embedded images to the tree
        if tree.unwanted_images:
            self.pass_over(self._sidecars_of_unwanted(), IMAGE_LEFT_OUT)

    @cached_property
    def partners(self) -> Partners:
        return Partners(self.tree.images, self.tree.unwanted_images)

    @cached_property
    def sidecars(self) -> set[str]:
        """The files that are named after an image, as `cat_1.json` and `cat_1.jpg.json` are after `cat_1.jpg`."""
        sidecars = named_after(self.tree.images, self.tree.others)
        tables = {name for name in sidecars if has_suffix(name, ".csv", ".tsv", ".xlsx")}
        # A few tables are not sidecars: labels.csv may simply have a plot beside it, labels.jpg.
        return sidecars - tables if len(tables) <= _FEW else sidecars

    def inside(self, path: str) -> str:
        """Drop the folders that hold the whole dataset, such as a zip's top one, since their names say nothing."""
        return path.removeprefix(self._wrapper)

    def photos(self) -> list[str]:
        """Return the image files that are not masks, or otherwise used."""
        return [path for path in self._image_files if path not in self.used]

    def unread(self, *suffixes: str) -> list[str]:
        """Return the files with these suffixes that no format has used."""
        return [name for name in self.tree.others if name not in self.used and name.lower().endswith(suffixes)]

    def documents(self, *suffixes: str) -> list[str]:
        """Return those of the unread files that may be about many images."""
        names = self.unread(*suffixes)
        return [name for name in names if name == self.named or not (is_companion(name) or name in self.sidecars)]

    def without_unwanted(self, listings: list[Listing]) -> list[Listing]:
        """Drop what some listings say about the images that the user has left out."""
        unwanted = self.tree.unwanted_images
        if not unwanted:
            return listings
        for listing in listings:
            listing.items = [item for item in listing.items if item.path not in unwanted]
        return [listing for listing in listings if listing.items]

    def note(self, kind: NoteKind, *texts: str) -> None:
        self.notes |= {Note(kind, text): None for text in texts}

    def refuse(self, name: str, reason: object, *about: str) -> None:
        """Record a file or row that should have been an example, and the files that it is `about`."""
        if self.tree.unwanted_images.isdisjoint(about):
            self.tree.faults.append(Skipped(files.printable(name), str(reason)))
        self.used.update(about)

    def pass_over(self, names: Iterable[str], reason: str) -> None:
        """Leave out files that are understood and not needed."""
        names = [name for name in names if name not in self.used]
        self.tree.ignored = self.tree.ignored_with(names, reason)
        self.used.update(names)
        if names:
            self.note("info", f"Left out {listed(map(files.printable, names), 3)}: {reason}.")

    def question(self, problem: str, *choices: Choice) -> WorkbenchError:
        return WorkbenchError(f"In {self.tree.title}, {problem}", choices=choices)

    def without(self, names: Collection[str], label: str = "") -> Choice:
        """Return the choice that leaves out these files, with as few patterns as match them and no others."""
        others = {*self.tree.images, *self.tree.others}.difference(names)
        patterns = sorted(names)
        if len(names) > _FEW:
            for pattern_of_each_file in zip(*map(_patterns_for, names), strict=True):
                shorter = sorted(set(pattern_of_each_file))
                if len(shorter) < len(patterns) and not any(map(matcher(shorter), others)):
                    patterns = shorter
        return Choice(label or f"Leave out {listed(patterns, 2)}", {"ignore": patterns})

    def one_of(self, sets: Mapping[str, Collection[str]]) -> list[Choice]:
        """Return a choice for each set of files, which leaves out the other sets."""
        everything = {name for names in sets.values() for name in names}
        return [self.without(everything.difference(names), label) for label, names in islice(sets.items(), 12)]

    def check_one_image_each(self, what: str, matches: Sequence[Sequence[str]]) -> None:
        """Ask which folder is meant, if most rows or files of labels each match several images."""
        namesakes = [images for images in matches if len(images) > 1]
        if len(namesakes) > len(matches) / 2:
            folders = {f"The images in {folder_of(path)!r}": [folder_of(path) or path] for path in namesakes[0]}
            problem = f"{what} fit images in several folders, such as {listed(namesakes[0], 3)}."
            raise self.question(problem, *self.one_of(folders))

    def check_one_set(self, what: str, files_of: Mapping[str, Sequence[str]]) -> None:
        """Ask which set is meant, if an image has several masks or files of boxes. `files_of` lists each image's.

        A set has all files of its kind, so that the one that is not chosen fills no gaps in the other.
        """
        rivals = [names for names in files_of.values() if len(names) > 1]
        if not rivals:
            return
        kind_of = {name: _kind_of(name, image) for image, names in files_of.items() for name in names}
        longest = max(rivals, key=len)
        sets = {}
        for index, example in enumerate(longest):
            kinds = {kind_of[names[min(index, len(names) - 1)]] for names in rivals}
            members = [name for name, kind in kind_of.items() if kind in kinds]
            sets[f"The {what} like {example!r} ({len(members):,})"] = members
        raise self.question(f"there are several sets of {what}, such as {listed(longest)}.", *self.one_of(sets))

    def files_by_image(self, what: str, images_of: Mapping[str, Sequence[str]]) -> dict[str, str]:
        """Return the one file of boxes that each image has. `images_of` has the images that each file may be for."""
        self.check_one_image_each(f"the {what}", list(images_of.values()))
        files_of = defaultdict(list)
        for name, images in images_of.items():
            try:
                files_of[the_one(images)].append(name)
            except ValueError as error:
                self.refuse(name, error, name, *images[:1])
        self.check_one_set(what, files_of)
        return {image: name for image, [name] in files_of.items()}

    def _sidecars_of_unwanted(self) -> list[str]:
        """Return the files that are named after an unwanted image only, and have the suffix of other sidecars."""
        suffixes = {posixpath.splitext(name)[1] for name in self.sidecars}
        namesakes = named_after(self.tree.unwanted_images, self.tree.others) - self.sidecars
        return sorted(name for name in namesakes if posixpath.splitext(name)[1] in suffixes)

    @cached_property
    def _wrapper(self) -> str:
        folders = [folder.split("/")[:-1] for folder in folders_of(self.tree.images)]
        folders += [folder.split("/") for folder in folders_of(self.tree.others) if folder]
        return "".join(f"{name}/" for name in posixpath.commonprefix(folders))


def _kind_of(name: str, image: str) -> tuple[str, str]:
    """Return a file's folder, and what its name adds to its image's: `gt` and `_a.png` for `gt/7_a.png`."""
    return folder_of(name), base_name(name).replace(stem_of(image), "", 1)


def _patterns_for(name: str) -> list[str]:
    """List ways to name a file together with others: by one of its folders, or by how its name ends."""
    parts = name.split("/")
    folders = ["/".join(parts[:depth]) for depth in range(1, 5)]
    # For a_gt_color.png: *.png, *_color.png and *_gt_color.png.
    endings = [re.sub(rf".*?((?:[\W_][^\W_]+){{{count}}})$", r"*\1", name) for count in (1, 2, 3)]
    return [*folders, *endings, posixpath.join(folder_of(name), endings[0])]
