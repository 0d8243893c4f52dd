"""The examples that a run trains and validates on, and the checksum by which it knows them again."""

from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench._util.progress import Watcher
from workbench.data import matching, parts
from workbench.data.class_map import NO_CLASS
from workbench.data.dataset import Dataset, class_indices, source_of
from workbench.data.groups import split_groups
from workbench.data.pending import pending
from workbench.data.splits import UNSPLIT, split_number
from workbench.errors import WorkbenchError, counted
from workbench.image.preparation import Preparation

HELD_OUT = 0.2


class TrainingData(NamedTuple):
    train: Dataset
    validation: Dataset
    labels: NDArray[np.int32]  # of the validation examples, as places among the training classes
    preparations: list[Preparation]  # that the validation images have yet to go through
    notes: list[str]
    warnings: list[str]  # those of the notes that are likely to be a mistake

    def checksum(self, content: str) -> str:
        """Of the dataset's content, how it is read, and which examples are used."""
        digest, schema = xxhash.xxh3_128(content.encode()), source_of(self.train).schema
        reading = schema.image_key, schema.dtype, schema.shape, schema.channels_first, self.train.class_names
        digest.update(repr(reading).encode())
        for part, labels in ((self.train, class_indices(self.train)), (self.validation, self.labels)):
            digest.update(part.indices.astype("<i8").tobytes() + labels.astype("<i4").tobytes())
        other = source_of(self.validation)
        if other is not source_of(self.train) and (own := other.checksum()) != content:
            digest.update(own.encode())
        return digest.hexdigest()


def training_data(data: Dataset, seed: int, progress: Watcher = False, given: Dataset | None = None) -> TrainingData:
    """A `given` dataset validates in place of the data's own split."""
    used = [parts.training_part(data).data]
    if given is None and "validation" in data.splits and "validation" not in used[0].splits:
        used.append(data.splits["validation"])
    for part in used:
        parts.check_one_label_each(part)
    train, *validation = labelled = [part.select(class_indices(part) != NO_CLASS) for part in used]
    if not len(train) and source_of(data).schema.mask_key:
        raise WorkbenchError(
            f"{data.path} has masks and no labels, and the workbench trains only classifiers, with one label an image. "
            "Its records suit DeepLab."
        )
    if len(np.unique(class_indices(train))) < 2:
        raise WorkbenchError(
            f"A classifier needs images of at least two classes, and {data.path} has fewer to train on.",
            advice="Sort photos into a folder for each class. If records have their labels in another feature, "
            "name it as {label_key=}.",
        )
    notes, warnings = parts.left_out(data, *used), list(source_of(data).doubts)
    if unlabelled := sum(map(len, used)) - sum(map(len, labelled)):
        warnings.append(f"Left out {counted(unlabelled, 'example')} without a label.")
    if "test" in train.splits:
        warnings.append("There is only a test split, so that is trained on. It can no longer give a final score.")
    guesses = [f"Guess: {one}" for one in data.guesses]
    if given is not None:
        if "validation" in data.splits and "validation" not in train.splits:
            notes.append(f"The validation split of {data.path} is not used, as other images are given for that.")
        found = _validated_by(given, train, progress)
        return found._replace(notes=[*notes, *warnings, *guesses, *found.notes], warnings=warnings + found.warnings)
    if not any(validation):
        count, is_held = len(train), _held_out(train, seed, progress)
        train, validation = train.select(~is_held), [train.select(is_held)]
        held = f"{is_held.sum():,} of the {count:,} images are held out (seed {seed})"
        notes.insert(0, f"There is no validation split, so {held}.")
    return TrainingData(train, validation[0], class_indices(validation[0]), [], [*notes, *warnings, *guesses], warnings)


def _validated_by(given: Dataset, train: Dataset, progress: Watcher) -> TrainingData:
    parts.check_images(given)
    source, part = source_of(train), given.splits.get("validation") or given
    notes = [f"Guess: {one}" for one in given.guesses] + parts.left_out(part, part)
    if len(part) < len(given):
        notes.append(f"Only the validation split of {given.path} is used: {len(part):,} of its {len(given):,} images.")
    part, labels, warnings = matching.labelled(part, source.classes)
    preparations, mismatches = pending(part, source.schema.history, source.channels)
    warnings += [*source_of(part).doubts, *mismatches]
    if "test" in part.splits:
        warnings.append("A test split chooses the best epoch, so it can no longer give a final score.")
    seen, digests = (source_of(one).image_digests(one.indices, progress) for one in (train, part))
    if shared := int(np.isin(digests, seen).sum()):
        warnings.append(f"{shared:,} of the {len(part):,} validation images are trained on too, so the score flatters.")
    return TrainingData(train, part, labels, preparations, [*notes, *warnings], warnings)


def _held_out(data: Dataset, seed: int, progress: Watcher) -> np.ndarray:
    """A share of each class. Groups, and copies of one image, stay together."""
    source, unsplit = source_of(data), np.full(len(data), UNSPLIT, np.int8)
    digests, groups = (
        source.image_digests(data.indices, progress),
        np.array(source.groups, object)[data.indices].tolist(),
    )
    splits = split_groups(class_indices(data), unsplit, digests, groups, (1 - HELD_OUT, HELD_OUT, 0), seed)
    if not (is_held := splits == split_number("validation")).any():
        raise WorkbenchError(f"{data.path} has too few images to hold any out for validation. Add more to each class.")
    return is_held
