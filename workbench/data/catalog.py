"""Catalog: what lies behind a Dataset. A new format is a subclass of it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench.data import group_finding
from workbench.data.class_map import NO_CLASS, ClassMap
from workbench.data.features import Features
from workbench.data.group_finding import FOLDER, GroupColumn, Groups
from workbench.data.groups import group_of_file
from workbench.data.origin import Call
from workbench.data.schema import Schema
from workbench.errors import CorruptImage, WorkbenchError, brief, listed
from workbench.image.stored import StoredImage


class Skipped(NamedTuple):
    """A file, row or record that was left out, and why."""

    name: str
    reason: str


class MissingFile(Skipped):
    """A file of an unknown number of examples that should be there, and is not."""


class Catalog(ABC):
    """Examples numbered from 0, each as features that `schema` explains. Threads and processes can share it.

    Whatever reads one example may raise CorruptImage.
    """

    NOUN = "image"  # what messages call its examples
    format = "TFRecords"  # what it was read as
    class_indices: NDArray[np.int32]  # NO_CLASS for an example with no label, or with several
    splits: NDArray[np.int8]  # places in SPLITS, or UNSPLIT
    filenames: list[str | None]
    is_train_guessed = False  # the train split is only what was not held out, and may be split further
    group_column: GroupColumn = None  # as the user gave it

    def __init__(self, path: Path, call: Call, schema: Schema, classes: ClassMap) -> None:
        self.path, self.call, self.schema, self.classes = path, call, schema, classes
        self.guesses: list[str] = []
        self.notes: list[str] = []
        self.doubts: list[str] = []  # those of the notes that conversion and training warn of
        self.faults: list[Skipped] = []  # what should have been an example, and is known not to be one
        self.skipped: list[Skipped] = []  # the faults that an earlier conversion was told to pass over
        self.ignored: list[Skipped] = []  # what was never meant as an example
        self.group_columns: dict[str, Groups] = {}  # the columns, features and folders that may hold groups
        self.group_choices: list[str] = []  # those of them that fit equally well, so that the user has to choose
        self._group_guess = ""

    def __len__(self) -> int:
        return len(self.splits)

    @abstractmethod
    def features(self, index: int) -> Features: ...

    def checksum(self) -> str:
        """Of the content, wherever it lies."""
        digest = xxhash.xxh3_128()
        for index in range(len(self)):
            with suppress(CorruptImage):
                digest.update(self.digest(index).encode())
        return digest.hexdigest()

    def details(self, index: int) -> Features:
        """Its features, or if that is quicker, those but the image."""
        return self.features(index)

    def image(self, index: int) -> StoredImage:
        return self.schema.image(self.features(index))

    def name(self, index: int) -> str:
        return self.filenames[index] or f"{self.path.name}#{index}"

    def digest(self, index: int) -> str:
        """Tells this example from any other that may take its place."""
        return xxhash.xxh3_64_hexdigest(f"{self.name(index)}/{self.image(index).digest}".encode())

    def locate(self, index: int) -> tuple["Catalog", int]:
        """The source whose schema explains this example's features, and its index there."""
        return self, index

    def faults_near(self, indices: NDArray[np.int64]) -> list[Skipped]:
        """Those that could have been among a selection."""
        return self.faults

    def class_index(self, index: int, features: Features) -> int:
        return int(self.class_indices[index])

    def with_splits(self, splits: NDArray[np.int8]) -> Self:
        other = copy.copy(self)
        other.splits, other.is_train_guessed = splits, False
        return other

    @cached_property
    def groups(self) -> Groups:
        """Examples of one group share a split. These are the stored groups, until others are guessed or chosen."""
        return [None] * len(self)

    def group(self, index: int, features: Features) -> str | None:
        return self.groups[index]

    def groups_by(self, group_column: GroupColumn) -> Groups | None:
        """Return the groups that a user's choice stands for, or None if this source has no such column."""
        if group_column is False:
            return [None] * len(self)
        for title, groups in self.group_columns.items():
            if title.casefold() == str(group_column).casefold():
                return groups
        if group_column == FOLDER:
            groups = group_finding.folder_groups(self.filenames, self.classes.names, any_name=True)
            return groups if any(groups) else None
        return None

    def guess_groups(self) -> None:
        """Take the groups from the likeliest of `group_columns`. If several fit, list them in `group_choices`."""
        if not self.group_columns:
            return
        titles = group_finding.best_columns(self.group_columns, self.class_indices.tolist())
        if len(titles) == 1:
            groups = self.group_columns[titles[0]]
            self.groups = self._with_roboflow_groups(groups)
            origin = "folders" if titles[0] == FOLDER else f"values of {titles[0]!r}"
            self._group_guess = (
                f"The {origin}, such as {brief(next(filter(None, groups)))}, are taken for groups, which each stay "
                "in one split. group_column=False turns this off."
            )
        elif titles:
            self.group_choices = titles
            self._group_guess = f"The groups could be those of {listed(titles)}. Choose one with group_column=."
        if titles:
            self.guesses.append(self._group_guess)

    def choose_groups(self, group_column: GroupColumn) -> None:
        """Take the groups that the user asks for, in the place of any others."""
        groups = self.groups_by(group_column)
        if groups is None:
            raise self._no_groups(group_column)
        self.groups = groups if group_column is False else self._with_roboflow_groups(groups)
        self.group_column = group_column
        self.group_choices = []
        self.guesses = [guess for guess in self.guesses if guess != self._group_guess]

    @property
    def several(self) -> Mapping[int, list[int]]:
        """The class indices of each example that has more than one."""
        return {}

    @property
    def channels(self) -> int:
        """1 only if every image is gray."""
        return self.schema.channels

    @cached_property
    def has_white_foreground(self) -> bool:
        """Whether 255 in the masks is the foreground, and not the mark of unlabelled pixels."""
        from workbench.data import binary_masks  # which imports this module

        return binary_masks.has_white_foreground(self)

    def look_for_color(self) -> int:
        """`channels`, from the images' headers."""
        for index in range(len(self)):
            with suppress(CorruptImage):
                if self.image(index).shape[2] == 3:
                    return 3
        return 1

    def class_counts(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """An example with several classes counts under each."""
        classes = self.class_indices[indices]
        others = [one for index in indices[classes == NO_CLASS].tolist() for one in self.several.get(index, ())]
        return np.bincount(np.append(classes[classes != NO_CLASS], others).astype(int), minlength=len(self.classes))

    def _with_roboflow_groups(self, groups: Groups) -> Groups:
        if all(groups):
            return groups
        return [group or group_of_file(name) for group, name in zip(groups, self.filenames, strict=True)]

    def _no_groups(self, group_column: GroupColumn) -> WorkbenchError:
        lacking = "folders inside its classes" if group_column == FOLDER else "groups of that name"
        known = f" It has {listed(self.group_columns)}." if self.group_columns else ""
        return WorkbenchError(
            f"group_column is {brief(group_column)}, but {self.path} has no {lacking}.{known}",
            advice="Name a column or feature when you open the table or the records, or give {group_column=False}.",
            setting="group_column",
        )
