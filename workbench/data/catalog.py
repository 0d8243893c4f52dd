"""Catalog: the columns behind a Dataset, and the notes on how they were read."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench.data.classes import NO_CLASS, ClassMap
from workbench.data.features import Features
from workbench.data.groups import FILE_NAME, FOLDER, NAME_START, GroupColumn, Groups, best_columns, in_several_splits
from workbench.data.name_codes import any_starts
from workbench.data.origin import Call
from workbench.data.path_groups import filename_groups, folder_groups, group_of_file
from workbench.data.schema import Schema
from workbench.errors import CorruptImage, WorkbenchError, brief, listed
from workbench.image import masks
from workbench.image.preparation import Preparation
from workbench.image.stored import StoredImage

_MASK_SAMPLES = 64
_ORIGINS = {FOLDER: "folders", FILE_NAME: "subjects in the file names", NAME_START: "starts of the file names"}

# Conversion and training warn of a "doubt". The last three kinds are guesses that a later choice may replace.
NoteKind = Literal["info", "doubt", "guess", "groups", "range", "background"]


class Note(NamedTuple):
    """A sentence on how a dataset was read or made."""

    kind: NoteKind
    text: str

    @property
    def is_guess(self) -> bool:
        return self.kind not in ("info", "doubt")

    def __str__(self) -> str:
        return f"Guess: {self.text}" if self.is_guess else self.text


class Skipped(NamedTuple):
    """A file, row or record that was left out, with its `name` and the `reason`.

    Example:
        >>> _ = open("photos/roses/notes.txt", "w").close()
        >>> wb.open_dataset("photos").ignored[0].name
        'roses/notes.txt'
    """

    name: str
    reason: str


class MissingFile(Skipped):
    """A missing file, with an unknown number of examples."""


class Catalog(ABC):
    """Examples numbered from 0. A format is a subclass that fills in the columns and loads one example's features.

    The columns are `class_indices`, `splits`, `groups` and `filenames`, with one value for each example.
    Only the reader that makes a catalog sets its attributes. Everybody else gets a copy from `changed`, so datasets,
    threads and processes can share one. Any method that reads an example may raise CorruptImage.
    """

    NOUN = "image"  # what messages call its examples
    format = "TFRecords"  # what it was read as
    class_indices: NDArray[np.int32]  # NO_CLASS for an example with no label, or with several
    splits: NDArray[np.int8]  # indices into SPLITS, or UNSPLIT
    is_train_guessed = False  # the train split is only what was not held out, and may be split further
    group_column: GroupColumn = None  # as the user gave it

    def __init__(self, path: Path, call: Call, schema: Schema, classes: ClassMap) -> None:
        self.path = path
        self.call = call
        self.schema = schema
        self.classes = classes
        self.all_notes: list[Note] = []
        self.faults: list[Skipped] = []  # corrupt files, rows and records
        self.skipped: list[Skipped] = []  # the faults that an earlier conversion was told to skip
        self.ignored: list[Skipped] = []  # files that are not meant as examples, such as a license
        self.column_titles: list[str | int] = []  # of the tables that it was read from, for a form to offer
        self.group_columns: dict[str, Groups] = {}  # the columns, features and folders that may hold groups
        self.group_choices: list[str] = []  # those of them that are in doubt, so that the user has to choose

    def __len__(self) -> int:
        return len(self.splits)

    def changed(self, **attributes: Any) -> Self:
        """Return a copy with other columns, classes, schema or notes. It shares the rest, and loads the same data."""
        other = copy.copy(self)
        for name, value in attributes.items():
            setattr(other, name, value)
        return other

    def note(self, kind: NoteKind, *texts: str) -> None:
        """Add notes while the dataset is being read."""
        self.all_notes = [*self.all_notes, *(Note(kind, text) for text in texts)]

    def notes_of(self, *kinds: NoteKind) -> list[str]:
        """Return the notes of some kinds, as the user reads them."""
        return [str(note) for note in self.all_notes if note.kind in kinds]

    def notes_without(self, *kinds: NoteKind) -> list[Note]:
        return [note for note in self.all_notes if note.kind not in kinds]

    @abstractmethod
    def features(self, index: int) -> Features:
        """Load one example, in the form that `schema` explains."""

    def details(self, index: int) -> Features:
        """Load one example's features. A subclass may leave out the image, if that is quicker."""
        return self.features(index)

    def image(self, index: int) -> StoredImage:
        return self.schema.image(self.features(index))

    def name(self, index: int) -> str:
        return self.filenames[index] or f"{self.path.name}#{index}"

    def file(self, index: int) -> Path | None:
        """Return the image's path, if it is a file of its own."""
        return None

    def class_index(self, index: int, features: Features) -> int:
        return int(self.class_indices[index])

    def group(self, index: int, features: Features) -> str | None:
        return self.groups[index]

    def digest(self, index: int) -> str:
        """Return a checksum that tells this example from any other that may get its index."""
        return xxhash.xxh3_64_hexdigest(f"{self.name(index)}/{self.image(index).digest}".encode())

    def checksum(self) -> str:
        """Return a checksum of the content, which stays the same when the files move."""
        digest = xxhash.xxh3_128()
        for index in range(len(self)):
            with suppress(CorruptImage):
                digest.update(self.digest(index).encode())
        return digest.hexdigest()

    @property
    def parts(self) -> Sequence["Catalog"]:
        """The catalogs that were merged into this one, or else just this one."""
        return [self]

    def locate(self, index: int) -> tuple["Catalog", int]:
        """Return the catalog whose schema explains an example's features, and its index there."""
        return self, index

    def taken_apart(self, indices: NDArray[np.int64]) -> list[Any]:
        """Return some examples as selections from the datasets that were merged into this one, if any were."""
        return []

    def faults_near(self, indices: NDArray[np.int64]) -> list[Skipped]:
        """Return the faults that could have been among a selection."""
        return self.faults

    @cached_property
    def filenames(self) -> list[str | None]:
        return [None] * len(self)

    @cached_property
    def groups(self) -> Groups:
        """The examples of one group share a split."""
        return [None] * len(self)

    @property
    def example_classes(self) -> list[str | None]:
        """The name of each example's class, or None."""
        names = [*self.classes.names, None]  # NO_CLASS is -1
        return [names[index] for index in self.class_indices.tolist()]

    @property
    def multi_labels(self) -> Mapping[int, list[int]]:
        """The class indices of each example that has more than one."""
        return {}

    def class_counts(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """Count some examples by class. One with several classes counts under each."""
        classes = self.class_indices[indices]
        counts = np.bincount(classes[classes != NO_CLASS], minlength=len(self.classes))
        for index in indices[classes == NO_CLASS].tolist():
            for class_index in self.multi_labels.get(index, ()):
                counts[class_index] += 1
        return counts

    @property
    def channels(self) -> int:
        """1 if every image is gray, and otherwise 3."""
        return self.schema.channels

    def look_for_color(self) -> int:
        """Find `channels` from the images' headers."""
        for index in range(len(self)):
            with suppress(CorruptImage):
                if self.image(index).shape[2] == 3:
                    return 3
        return 1

    @cached_property
    def has_white_foreground(self) -> bool:
        """Whether 255 is the masks' foreground, judged from a sample. That is quick enough for drawing them."""
        return self._is_black_and_white(range(0, len(self), len(self) // _MASK_SAMPLES + 1))

    @cached_property
    def is_surely_black_and_white(self) -> bool:
        """Whether 255 is the foreground in all masks, which must be certain before any is rewritten."""
        return self._is_black_and_white(range(len(self)))

    def _is_black_and_white(self, indices: range) -> bool:
        """Tell whether these masks hold just 0 and 255. Beside other classes, 255 marks unlabelled pixels."""
        if self.schema.mask_key is None:
            return False
        has_white = False
        for index in indices:
            part, part_index = self.locate(index)
            with suppress(CorruptImage):
                features = part.features(part_index)
                mask = part.schema.mask(features)
                if mask is None:
                    continue
                stored = features[str(part.schema.mask_key)][0]
                if masks.is_numbered(stored) or np.any((mask != 0) & (mask != 255)):
                    return False
                has_white |= bool(mask.any())
        return has_white

    def grouped_by(self, group_column: GroupColumn) -> Self:
        """Return a copy with the groups that the user asks for. None guesses them from `group_columns`."""
        if group_column is None:
            return self._with_guessed_groups()
        groups: Groups = [None] * len(self)
        if group_column is not False:
            groups = self._with_roboflow_groups(self._column_of_groups(group_column))
        notes = self.notes_without("groups")
        return self.changed(groups=groups, group_column=group_column, group_choices=[], all_notes=notes)

    def _with_guessed_groups(self) -> Self:
        if not self.group_columns:
            return self
        titles = best_columns(self.group_columns, self.class_indices.tolist())
        if not titles:
            return self
        title = titles[0]
        groups = self.group_columns[title]
        # If the ready-made splits share many codes, either they leak or the codes mean nothing. Only the user knows.
        is_in_doubt = title == NAME_START and len(in_several_splits(groups, self.splits)) > len(set(groups)) / 10
        if len(titles) > 1 or is_in_doubt:
            other = self.changed(group_choices=titles)
            other.note("groups", f"The groups could come from {listed(titles)}. Choose with group_column=.")
            return other
        origin = _ORIGINS.get(title, f"values of {title!r}")
        other = self.changed(groups=self._with_roboflow_groups(groups))
        other.note(
            "groups",
            f"The {origin}, such as {brief(next(filter(None, groups)))}, are used as groups. Each group stays in one "
            "split. group_column=False turns this off.",
        )
        return other

    def _column_of_groups(self, group_column: str | int) -> Groups:
        """Return the groups that a user's choice stands for, or refuse if there is no such column."""
        for title, groups in self.group_columns.items():
            if title.casefold() == str(group_column).casefold():
                return groups
        groups = []
        if group_column == FOLDER:
            groups = folder_groups(self.filenames, self.classes.names, any_name=True)
        elif group_column == FILE_NAME:
            groups = filename_groups(self.filenames, self.classes.names)
        elif group_column == NAME_START:
            groups = any_starts([name or "" for name in self.filenames], self.example_classes)
        if any(groups):
            return groups
        lacking = "folders inside its classes" if group_column == FOLDER else "groups of that name"
        known = f" It has {listed(self.group_columns)}." if self.group_columns else ""
        raise WorkbenchError(
            f"group_column is {brief(group_column)}, but {self.path} has no {lacking}.{known}",
            advice="Name a column or feature when you open the table or the records, or give {group_column=False}.",
            setting="group_column",
        )

    def _with_roboflow_groups(self, groups: Groups) -> Groups:
        """Group the examples that have no group yet by the photo that Roboflow made them from, if it did."""
        if all(groups):
            return groups
        return [group or group_of_file(name) for group, name in zip(groups, self.filenames, strict=True)]


def prepared_image(catalog: Catalog, preparations: Sequence[Preparation], index: int) -> StoredImage:
    image = catalog.image(index)
    for preparation in preparations:
        image = preparation.apply(image)
    return image


class Images(NamedTuple):
    """Some of a catalog's images, as a model gets them."""

    catalog: Catalog
    indices: NDArray[np.int64]
    preparations: Sequence[Preparation] = ()  # applied to make the images like the training images

    def load(self, position: int) -> StoredImage:
        return prepared_image(self.catalog, self.preparations, int(self.indices[position]))

    def classes_among(self, classes: ClassMap) -> NDArray[np.int32]:
        """Return each image's index among other classes, matched by name, or NO_CLASS."""
        return classes.indices_of(self.catalog.classes)[self.catalog.class_indices[self.indices]]
