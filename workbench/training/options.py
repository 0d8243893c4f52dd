"""`train`'s options, and the defaults that follow from the data."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import xxhash

from workbench import augment as aug
from workbench import pictures
from workbench.augment.recipe import Recipe
from workbench.conversion.planning import assign_splits
from workbench.errors import BadPicture, WorkbenchError, WorkbenchWarning, check_number, check_seed, counted
from workbench.records.reader import Records
from workbench.sources.listing import UNSPLIT

HELD_OUT = 0.2


class Defaults(NamedTuple):
    side: int  # pixels; smaller images keep their size, unless the weights are pretrained
    views: int  # distorted images that the whole run sees
    epochs: tuple[int, int]  # at least, at most
    learning_rate: float
    batch_size: int  # for each device; less on a small dataset


DEFAULTS = {
    "small": Defaults(64, 36_000, (6, 40), 4e-3, 32),
    "resnet": Defaults(128, 200_000, (30, 100), 2e-3, 64),
    "pretrained": Defaults(288, 2_000, (2, 10), 3e-5, 8),
}


@dataclass(frozen=True)
class Options:
    """What decides a run's result, beside its data and recipe."""

    model: str  # a built-in model, or the name of the user's function
    preset: str | None
    epochs: int
    batch_size: int
    learning_rate: float
    balance_classes: bool
    patience: int | None
    fine_tune: bool
    seed: int

    def __post_init__(self) -> None:
        check_number("epochs", self.epochs, 1, 100_000, whole=True)
        check_number("batch_size", self.batch_size, 1, 1 << 20, whole=True)
        check_number("learning_rate", self.learning_rate, 1e-12)
        check_seed(self.seed)
        if self.patience is not None:
            check_number("patience", self.patience, 1, whole=True)
        if (self.fine_tune or self.preset) and self.model != "pretrained":
            raise WorkbenchError(
                'fine_tune and preset are for pretrained weights. Add model="pretrained", or leave them out.'
            )

    @property
    def thaw_epoch(self) -> int:
        """The first epoch in which pretrained weights learn too."""
        return self.epochs // 2 if self.fine_tune else self.epochs


def defaults_for(model: str) -> Defaults:
    return DEFAULTS.get(model, DEFAULTS["small"])


def default_epochs(model: str, count: int) -> int:
    defaults = defaults_for(model)
    return int(np.clip(round(defaults.views / count), *defaults.epochs))


def default_batch_size(model: str, count: int) -> int:
    """Small enough for ten steps in an epoch."""
    return max(8, min(defaults_for(model).batch_size, count // 80 * 8))


def typical_side(records: Records) -> int:
    """The median shorter side of some of the images."""
    sides = []
    for example in records[:: max(1, len(records) // 32)]:
        with suppress(BadPicture):
            sides.append(min(pictures.size_of(example._picture())))
    return int(np.median(sides)) if sides else 32


def default_size(records: Records, model: str) -> int:
    side = defaults_for(model).side
    return side if model == "pretrained" else max(8, min(side, typical_side(records)))


def default_recipe(records: Records, model: str) -> Recipe:
    """Mild, sized from the data, and with no flips: b is not d."""
    size = default_size(records, model)
    moves: list[aug.Step]
    if model == "pretrained":  # frozen weights do best when they see the whole image
        moves = [aug.Resize(size), aug.Zoom(1.0, 1.15)]
    else:  # a tiny image has no margin to cut away
        moves = [aug.RandomResizedCrop(size, low=0.35 if typical_side(records) > 48 else 0.75)]
    return Recipe([*moves, aug.Brightness(0.1), aug.Contrast(0.8, 1.2), aug.Clip()])


def training_parts(records: Records, seed: int) -> tuple[Records, Records, list[str]]:
    """The labelled records to train on, those to validate on, and remarks on the choice."""
    train = _labelled(records._for_training())
    if len(np.unique(train._class_indices())) < 2:
        raise WorkbenchError(
            f"A classifier needs images of at least two classes, and {records.path} has fewer to train on. "
            "If the labels are in another feature, open the records with label_key=."
        )
    if {"train", "validation"} <= records.splits.keys():
        return train, _labelled(records.splits["validation"]), []
    digests = np.fromiter(map(partial(_digest, train), range(len(train))), np.uint64, len(train))
    unsplit = np.full(len(train), UNSPLIT, np.int8)
    held = assign_splits(train._class_indices(), unsplit, digests, (1 - HELD_OUT, HELD_OUT, 0), seed) == 1
    if not held.any():
        raise WorkbenchError(
            f"{records.path} has too few images to hold any out for validation. Add more to each class."
        )
    note = f"There is no validation split, so {held.sum():,} of the {len(train):,} images are held out (seed {seed})."
    return train.select(train.indices[~held]), train.select(train.indices[held]), [note]


def data_checksum(*parts: Records) -> str:
    """Of the files' content, how they are read, and which records are used."""
    digest = xxhash.xxh3_128(parts[0]._store.checksum().encode())
    layout = parts[0].layout
    digest.update(
        repr((layout.image_key, layout.dtype, layout.shape, layout.channels_first, parts[0].class_names)).encode()
    )
    for part in parts:
        digest.update(part.indices.astype("<i8").tobytes() + part._class_indices().astype("<i4").tobytes())
    return digest.hexdigest()


def _labelled(records: Records) -> Records:
    known = records._class_indices() >= 0
    if known.any() and not known.all():
        message = f"Left out {counted(int((~known).sum()), 'record')} without a label."
        warnings.warn(message, WorkbenchWarning, stacklevel=4)
    return records if known.all() else records.select(records.indices[known])


def _digest(records: Records, position: int) -> int:
    try:
        return pictures.digest(records[position]._picture())
    except BadPicture:
        return position  # training names it
