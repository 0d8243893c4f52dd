"""Which examples train and which are scored: in a run, and in batches for another library's training loop.

The two never share a family, and a note says what is left out.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench._util.progress import Watcher, say
from workbench.data.classes import NO_CLASS
from workbench.data.dataset import SPLIT_TEMPLATE, Dataset
from workbench.data.holdout import VALIDATING, Pool, Role, Seen, held_out_beside
from workbench.data.model_input import check_images, check_one_label_each, class_indices_among, labelled, pending
from workbench.data.planner import check_groups
from workbench.data.splits import TRAIN, UNSPLIT, is_split_name, split_of
from workbench.errors import WorkbenchError, check_choice, counted, warn
from workbench.image.preparation import Preparation, sizings

_HELD_OUT = ("validation", "test")
_BATCH_SEED = 0  # of the fifth that batches hold out, which must be the same in every call


class Part(NamedTuple):
    data: Dataset
    notes: list[str]  # on what is left out


def training_part(data: Dataset) -> Part:
    """Pick the train split, or else what has no split. A held-out split is used only if there is nothing else."""
    check_images(data)
    splits = data.splits
    part = data
    if is_held_out(data).any():
        part = splits.get("train") or data._unsplit() or splits.get("validation") or splits["test"]
    return Part(part, _left_out(data, part))


def evaluation_part(data: Dataset, split: str | None = None) -> Part:
    """Pick the split of that name, or "all". By default pick the validation split, else the test split, else all."""
    check_images(data)
    splits = data.splits
    if split is None:
        part = splits.get("validation") or splits.get("test") or data
    else:
        check_choice("split", split, [*splits, "all"])
        part = splits.get(split, data)
    return Part(part, _left_out(data, part))


def is_held_out(data: Dataset) -> NDArray[np.bool_]:
    """Tell for each example whether it is in a validation or test split."""
    return data._splits > TRAIN


def selected_split(data: Dataset) -> str | None:
    """Return the split that the user picked by name, as in `data.splits["train"][:10]`."""
    return dict(data._selections).get(SPLIT_TEMPLATE)


def balanced_sample(data: Dataset, count: int, seed: int) -> Dataset:
    """Pick up to `count` examples, with as many of each class as there can be."""
    labels = data._class_indices
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    # The first of every class is taken, then the second of every class, and so on.
    rank_in_class = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    picks = by_class[np.argsort(rank_in_class, kind="stable")[:count]]
    return data.select(data.indices[np.sort(picks)])


def _left_out(data: Dataset, *used: Dataset) -> list[str]:
    """Note what a job leaves out that the user would not expect. The other splits of a whole dataset are expected."""
    notes = []
    is_unused = ~np.isin(data.indices, np.concatenate([part.indices for part in used]))
    unsplit_count = int((data._splits[is_unused] == UNSPLIT).sum())
    names = [name for part in used for name in part.splits or ["unsplit"]]
    if data._selections and is_unused.any():
        notes.append(
            f"Left out {is_unused.sum():,} of the {len(data):,} selected examples, because only the "
            f"{' and '.join(dict.fromkeys(names))} ones are used."
        )
    elif "train" in names and unsplit_count:
        notes.append(f"Left out {counted(unsplit_count, 'example')} with no split. wb.convert assigns them to splits.")
    return notes + _notes_on_faults(data)


def _notes_on_faults(data: Dataset) -> list[str]:
    faults = data._faults
    if not faults:
        return []
    name, reason = faults[0]
    return [f"Left out {len(faults):,} that cannot be used, such as {name}: {reason}."]


def _with_labels(data: Dataset) -> Dataset:
    """Pick the examples that have a label, or refuse a dataset that a classifier cannot learn from."""
    data._check_complete()
    check_one_label_each(data)
    return data.select(data._class_indices != NO_CLASS)


# A run of `wb.train`


class TrainingData(NamedTuple):
    train: Dataset
    validation: Dataset
    preparations: Sequence[Preparation]  # still to be applied to the validation images
    seen: Seen
    notes: list[str]
    warnings: list[str]  # those of the notes that are likely to be a mistake

    @property
    def labels(self) -> NDArray[np.int32]:
        """The class of each validation example, as an index among the training classes."""
        return class_indices_among(self.train._catalog.classes, self.validation)

    def checksum(self, content: str) -> str:
        """Join `content`, the catalog's checksum, with how the dataset is read and which examples are used."""
        digest = xxhash.xxh3_128(content.encode())
        schema = self.train._catalog.schema
        reading = schema.image_key, schema.dtype, schema.shape, schema.channels_first, self.train.class_names
        digest.update(repr(reading).encode())
        for part, labels in ((self.train, self.train._class_indices), (self.validation, self.labels)):
            digest.update(part.indices.astype("<i8").tobytes() + labels.astype("<i4").tobytes())
        if self.validation._catalog is not self.train._catalog:
            other_content = self.validation._catalog.checksum()
            if other_content != content:
                digest.update(other_content.encode())
        return digest.hexdigest()


class Candidates:
    """The labelled examples that may train, and those that are set aside to validate, if any are.

    `other` is a dataset to validate on, in place of the validation split.
    """

    def __init__(self, data: Dataset, other: Dataset | None = None) -> None:
        part = training_part(data).data
        self._train = _with_labels(part)
        self._validation: Dataset | None = None
        self._preparations: Sequence[Preparation] = ()
        used = [part]
        has_validation = "validation" in data.splits and "validation" not in part.splits
        if has_validation and other is None:
            used.append(data.splits["validation"])
            self._validation = _with_labels(data.splits["validation"]) or None
        _check_classes(self._train)
        self._notes = _left_out(data, *used)
        self._warnings = data._catalog.notes_of("doubt")
        self._guesses = [f"Guess: {guess}" for guess in data.guesses]
        unlabelled = sum(int(np.sum(part._class_indices == NO_CLASS)) for part in used)
        if unlabelled:
            self._warnings.append(f"Left out {counted(unlabelled, 'example')} without a label.")
        if "test" in self._train.splits:
            self._warnings.append(
                "There is only a test split, so the model trains on it, except for a part that is held out for "
                "validation."
            )

        if other is not None:
            if has_validation:
                self._notes.append(
                    f"The validation split of {data.path} is not used, because other validation images are given."
                )
            self._validate_on(other)

    def divide(self, seed: int, progress: Watcher, earlier: Seen | None = None) -> TrainingData:
        """Leave out the relatives of held-out images. If there are no validation images, hold some out."""
        check_groups(self._train._catalog)
        if self._validation is not None:
            _check_comparable(self._train, self._validation)
        pool = self._pool(progress, earlier)
        self._notes += pool.notes()
        is_held = np.zeros_like(pool.is_unrelated)
        if self._validation is None:
            is_held = pool.hold_out(seed)
            if not is_held.any():
                raise WorkbenchError(
                    f"{self._train.path} has too few distinct {'new ' if earlier else ''}images to hold any out for "
                    "validation. Add more to each class."
                )
            held = f"{is_held.sum():,} of the {pool.is_unrelated.sum():,} images"
            self._notes.insert(0, f"There is no validation split, so {held} are held out (seed {seed}).")
        is_train = pool.is_unrelated & ~is_held
        if len(np.unique(self._train._class_indices[is_train])) < 2:
            raise pool.nothing_left()
        return self.as_recorded(pool.seen(is_train, is_held, seed))

    def as_recorded(self, seen: Seen) -> TrainingData:
        """Take the examples that a run's record lists as trained and validated on."""
        train = self._train.select(np.isin(self._train.indices, seen.rows_of(Role.TRAINED)["index"]))
        candidates = self._validation or self._train
        validation = candidates.select(np.isin(candidates.indices, seen.rows_of(*VALIDATING)["index"]))
        notes = [*self._notes, *self._warnings, *self._guesses]
        if self._validation and len(validation) < len(candidates):
            notes.append(
                f"Left out {len(candidates) - len(validation):,} of the {len(candidates):,} validation images, since "
                "the run in start_from trained on them. wb.extend adds images to records and keeps their splits."
            )
        return TrainingData(train, validation, self._preparations, seen, notes, self._warnings)

    def as_in_old_run(self, trained: NDArray[np.int64] | None, seed: int, progress: Watcher) -> TrainingData:
        """Take the examples of a run from before format 4, and make the record of them that it lacks.

        `trained` has the indices that the run trained on. It is None for format 1, which did not store them.
        """
        pool = self._pool(progress)
        is_train = np.ones(len(self._train), bool)
        if trained is not None:
            is_train = np.isin(self._train.indices, trained)
        elif self._validation is None:
            is_train = ~pool.hold_out_as_format_1(seed)
        is_held = ~is_train if self._validation is None else np.zeros_like(is_train)
        return self.as_recorded(pool.seen(is_train, is_held, seed))

    def _pool(self, progress: Watcher, earlier: Seen | None = None) -> Pool:
        validation = None if self._validation is None else self._validation._images(self._preparations)
        return Pool(self._train._images(), validation, progress, earlier)

    def _validate_on(self, other: Dataset) -> None:
        check_images(other)
        catalog = self._train._catalog
        part = other.splits.get("validation") or other
        part._check_complete()
        self._notes += _notes_on_faults(part)
        if len(part) < len(other):
            used = f"{len(part):,} of its {len(other):,} images"
            self._notes.append(f"Only the validation split of {other.path} is used: {used}.")
        known = labelled(part, catalog.classes)
        self._validation = known.data
        self._preparations, mismatches = pending(known.data, catalog.schema.history, catalog.channels)
        self._warnings += [*known.notes, *other._catalog.notes_of("doubt"), *mismatches]
        self._guesses += other._catalog.notes_of("guess", "groups")
        if "test" in self._validation.splits:
            self._warnings.append("A test split chooses the best epoch, so it now serves as a validation split.")


def _check_comparable(train: Dataset, validation: Dataset) -> None:
    """Refuse validation images that were cropped or padded so differently that a copy could not be recognized."""
    if sizings(train._catalog.schema.history):  # then `pending` frames them alike, or refuses them
        return
    for (height, width), fit in sizings(validation._catalog.schema.history):
        if fit != "stretch":
            raise WorkbenchError(
                f"The validation images in {validation.path} were stored at {height} × {width} by {fit}, and the "
                "training images at their own size, so copies among them cannot be recognized. Give the original "
                "validation images.",
                advice=f'Or convert the training images with {{size=({height}, {width})}} and {{fit="{fit}"}}.',
            )


def _check_classes(train: Dataset) -> None:
    if not len(train) and train._catalog.schema.mask_key:
        raise WorkbenchError(
            f"{train.path} has masks and no labels, and the workbench trains only classifiers, which need one label "
            "for each image. You can use its records with DeepLab."
        )
    if len(np.unique(train._class_indices)) < 2:
        raise WorkbenchError(
            f"A classifier needs images of at least two classes, and {train.path} has fewer to train on.",
            advice="Sort photos into a folder for each class. If records have their labels in another feature, "
            "name it as {label_key=}.",
        )


# Batches for another library's training loop


def for_training(data: Dataset, split: str | None) -> Dataset:
    """Return the split of that name, or by default the examples to train on."""
    if split is not None and split != "train":
        return _named_split(data, split)
    if _needs_holding_out(data._whole()):
        return _held_out_split(data, "train")
    part = training_part(data)
    name = _first_split(part.data)
    if name in _HELD_OUT and selected_split(data) != name:
        raise WorkbenchError(
            f"{data.path} has only held-out images, and eval_batches gives those too.",
            advice='To train on them anyway, give {split="all"}.',
        )
    return without_relatives(part)


def for_evaluation(data: Dataset, split: str | None) -> Dataset:
    """Return the split of that name, or by default the validation split, else the test split."""
    if split is not None:
        return _named_split(data, split)
    if _needs_holding_out(data):
        return _held_out_split(data, "validation")
    part = evaluation_part(data)
    if _first_split(part.data) not in _HELD_OUT and selected_split(data) != "train":
        raise WorkbenchError(
            f"These images of {data.path} are in no validation or test split, and train_batches gives them too.",
            advice='If the model does not train on them, give {split="all"}. Otherwise split them with wb.convert.',
        )
    return _for_batches(part)


def without_relatives(part: Part) -> Dataset:
    """Return the labelled examples of a part. From a training part, leave out the relatives of held-out images."""
    data = _for_batches(part)
    if not held_out_beside([data._images()]) or is_held_out(data).any():
        return data
    check_groups(data._catalog)
    pool = Pool(data._images())
    for note in pool.notes():
        warn(note)
    return data if pool.is_unrelated.all() else data.select(pool.is_unrelated)


def _named_split(data: Dataset, split: str) -> Dataset:
    if not _needs_holding_out(data) or split == "all":
        return _for_batches(evaluation_part(data, split))
    check_choice("split", split, ("train", "validation", "all"))
    return _held_out_split(data, split)


def _held_out_split(data: Dataset, split: str) -> Dataset:
    """Take a fifth of a dataset with no splits for validation, and the rest for training.

    The fifth is always that of the whole dataset, so that no selection trains on what `eval_batches` gives.
    """
    check_groups(data._catalog)
    data = _for_batches(training_part(data))
    whole = data._whole()
    candidates = whole.select(whole._class_indices != NO_CLASS) or whole
    held_indices = candidates.indices[Pool(candidates._images()).hold_out(_BATCH_SEED)]
    is_held = np.isin(data.indices, held_indices)
    part = data.select(is_held if split == "validation" else ~is_held)
    if not part:
        cause = "too few distinct images to hold any out" if split == "validation" else "these images are held out"
        raise WorkbenchError(
            f"{data.path} has no splits, and {cause}.",
            advice='To use them anyway, give {split="all"}.',
        )
    say(
        None,
        f"{data.path} has no splits, so a fifth is held out for eval_batches. These batches have {len(part):,} of its "
        f'{len(data):,} images. To get all of them, give split="all".',
    )
    return part


def _needs_holding_out(data: Dataset) -> bool:
    """Tell whether a dataset has no splits at all. A selection does not count, as it may be the user's own split."""
    return not data._selections and _first_split(data) is None


def _first_split(data: Dataset) -> str | None:
    """Return the first split that these examples have, or else the one that a folder such as `photos/test` names."""
    splits = list(data.splits)
    if splits:
        return splits[0]
    name = data.path.name
    return split_of(name) if is_split_name(name) else None


def _for_batches(part: Part) -> Dataset:
    """Leave out unlabelled examples. Another library's dataset cannot carry notes, so they become warnings."""
    data = part.data
    with_labels = _with_labels(data)
    for message in [*part.notes, *data._catalog.notes_of("doubt")]:
        warn(message)
    if len(with_labels) in (0, len(data)):  # images with no labels at all suit self-supervised training
        return data
    warn(f"Left out {counted(len(data) - len(with_labels), 'example')} without a label.")
    return with_labels
