"""The examples that a run trains and validates on, and the checksum by which it knows them again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench._util.progress import Watcher
from workbench.data import depth, matching, parts
from workbench.data.class_map import NO_CLASS
from workbench.data.dataset import Dataset
from workbench.data.holding_out import Images, Pool, held_out_beside
from workbench.data.pending import pending
from workbench.data.planner import Families, check_groups
from workbench.data.seen import Role, Seen
from workbench.errors import WorkbenchError, counted
from workbench.image.preparation import Preparation


class Validation(NamedTuple):
    data: Dataset
    labels: NDArray[np.int32]  # as indices of the training classes
    preparations: Sequence[Preparation] = ()  # that its images have yet to go through


class TrainingData(NamedTuple):
    train: Dataset
    validation: Dataset
    labels: NDArray[np.int32]  # of the validation examples, as indices of the training classes
    preparations: Sequence[Preparation]  # that the validation images have yet to go through
    seen: Seen
    notes: list[str]
    warnings: list[str]  # those of the notes that are likely to be a mistake

    def checksum(self, content: str) -> str:
        """Of the dataset's content, how it is read, and which examples are used."""
        digest, schema = xxhash.xxh3_128(content.encode()), self.train._catalog.schema
        reading = schema.image_key, schema.dtype, schema.shape, schema.channels_first, self.train.class_names
        digest.update(repr(reading).encode())
        for part, labels in ((self.train, self.train._class_indices), (self.validation, self.labels)):
            digest.update(part.indices.astype("<i8").tobytes() + labels.astype("<i4").tobytes())
        other = self.validation._catalog
        if other is not self.train._catalog and (own := other.checksum()) != content:
            digest.update(own.encode())
        return digest.hexdigest()


def training_data(data: Dataset, seed: int, progress: Watcher = False, other: Dataset | None = None) -> TrainingData:
    """Choose the examples of a new run. An `other` dataset validates in place of the data's own split."""
    return Candidates(data, other).divide(seed, progress)


class Candidates:
    """The labelled examples that may train, and those that are set aside to validate, if any are."""

    def __init__(self, data: Dataset, other: Dataset | None) -> None:
        self._data = data
        self._other = other
        self._notes: list[str] = []
        self._warnings = list(data._catalog.doubts)
        used = [parts.training_part(data).data]
        has_validation = "validation" in data.splits and "validation" not in used[0].splits
        if has_validation and other is None:
            used.append(data.splits["validation"])
        for part in used:
            part._check_complete()
            parts.check_one_label_each(part)
        labelled = [part.select(part._class_indices != NO_CLASS) for part in used]
        self._train = labelled[0]
        _check_classes(self._train)
        self._notes += parts.left_out(data, *used)
        unlabelled = sum(map(len, used)) - sum(map(len, labelled))
        if unlabelled:
            self._warnings.append(f"Left out {counted(unlabelled, 'example')} without a label.")
        if "test" in self._train.splits:
            self._warnings.append("There is only a test split, so that is trained on, but for the part held out.")

        self._validation: Validation | None = None
        if other is not None:
            if has_validation:
                self._notes.append(f"The validation split of {data.path} is not used, as other images are given.")
            self._validation = self._validation_from(other)
        elif len(labelled) > 1 and len(labelled[1]):
            self._validation = Validation(labelled[1], labelled[1]._class_indices)

    def divide(self, seed: int, progress: Watcher) -> TrainingData:
        """Leave out what is related to a held-out image, and hold some images out if none are yet."""
        check_groups(self._data._catalog)
        pool = self._pool(progress)
        is_train = pool.is_unrelated
        self._notes += pool.notes()
        is_held = np.zeros_like(is_train)
        if self._validation is None:
            is_held = pool.hold_out(seed)
            if not is_held.any():
                raise WorkbenchError(
                    f"{self._data.path} has too few distinct images to hold any out for validation. Add more to each "
                    "class."
                )
            held = f"{is_held.sum():,} of the {is_train.sum():,} images are held out (seed {seed})"
            self._notes.insert(0, f"There is no validation split, so {held}.")
        is_train = is_train & ~is_held
        if len(np.unique(self._train._class_indices[is_train])) < 2:
            raise pool.nothing_left()
        return self._divided(is_train, is_held, pool.seen(is_train, is_held, seed))

    def as_recorded(self, seen: Seen) -> TrainingData:
        """Take the examples that a run has trained and validated on so far."""
        indices = self._train.indices
        is_train = np.isin(indices, seen.indices(Role.TRAINED))
        is_held = np.isin(indices, seen.indices(Role.FIRST_HALF, Role.SECOND_HALF))
        return self._divided(is_train, is_held, seen)

    def as_released(self, trained: NDArray[np.int64] | None, seed: int, progress: Watcher) -> TrainingData:
        """Take the examples of a run that format 3 or an earlier one began, and make the record that it lacks.

        Formats 2 and 3 list the examples that are `trained` on. Format 1 held out a fifth, keeping exact copies whole.
        """
        pool = self._pool(progress)
        if trained is not None:
            is_train = np.isin(self._train.indices, trained)
        elif self._validation is None:
            exact_copies = Families.of(pool.digests, self._train._class_indices)
            is_train = exact_copies.split(Pool.SHARES, seed) == 0
        else:
            is_train = np.ones(len(self._train), bool)
        is_held = ~is_train if self._validation is None else np.zeros_like(is_train)
        return self._divided(is_train, is_held, pool.seen(is_train, is_held, seed))

    def _pool(self, progress: Watcher) -> Pool:
        validation = self._validation
        if validation is None:
            return Pool(self._train, None, held_out_beside(self._train), progress)
        aside = held_out_beside(self._train, validation.data)
        if self._other is not None and self._other._catalog is not self._data._catalog:
            aside += held_out_beside(validation.data, preparations=validation.preparations)
        return Pool(self._train, Images(validation.data, validation.preparations), aside, progress)

    def _divided(self, is_train: NDArray[np.bool_], is_held: NDArray[np.bool_], seen: Seen) -> TrainingData:
        validation = self._validation
        if validation is None:
            held = self._train.select(is_held)
            validation = Validation(held, held._class_indices)
        guesses = self._data.guesses + ([] if self._other is None else depth.other_guesses(self._other.guesses))
        notes = [*self._notes, *self._warnings, *(f"Guess: {guess}" for guess in guesses)]
        return TrainingData(self._train.select(is_train), *validation, seen, notes, self._warnings)

    def _validation_from(self, other: Dataset) -> Validation:
        parts.check_images(other)
        source = self._train._catalog
        part = other.splits.get("validation") or other
        part._check_complete()
        self._notes += parts.left_out(part, part)
        if len(part) < len(other):
            used = f"{len(part):,} of its {len(other):,} images"
            self._notes.append(f"Only the validation split of {other.path} is used: {used}.")
        known = matching.labelled(part, source.classes)
        preparations, mismatches = pending(known.data, source.schema.history, source.channels)
        self._warnings += [*known.notes, *other._catalog.doubts, *mismatches]
        if "test" in known.data.splits:
            self._warnings.append("A test split chooses the best epoch, so it now serves as a validation split.")
        return Validation(known.data, known.labels, preparations)


def _check_classes(train: Dataset) -> None:
    if not len(train) and train._catalog.schema.mask_key:
        raise WorkbenchError(
            f"{train.path} has masks and no labels, and the workbench trains only classifiers, with one label an "
            "image. Its records suit DeepLab."
        )
    if len(np.unique(train._class_indices)) < 2:
        raise WorkbenchError(
            f"A classifier needs images of at least two classes, and {train.path} has fewer to train on.",
            advice="Sort photos into a folder for each class. If records have their labels in another feature, "
            "name it as {label_key=}.",
        )
