"""`train`'s options, and the defaults that follow from the data."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench import augment as aug
from workbench.augment.recipe import Recipe
from workbench.data.dataset import Dataset
from workbench.errors import WorkbenchError, check_choice, check_number, check_seed
from workbench.models.weights import PRESET


class Defaults(NamedTuple):
    side: int  # pixels; smaller images keep their size, unless the weights are pretrained
    views: int  # augmented images that the whole run sees
    epochs: tuple[int, int]  # at least, at most
    learning_rate: float
    batch_size: int  # for each device; less on a small dataset


DEFAULTS = {
    "small": Defaults(48, 80_000, (6, 80), 4e-3, 32),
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
        if not self.model.startswith("function"):
            check_choice("model", self.model, DEFAULTS)
        check_number("epochs", self.epochs, 1, 100_000, whole=True)
        check_number("batch_size", self.batch_size, 1, 1 << 20, whole=True)
        check_number("learning_rate", self.learning_rate, 1e-12)
        check_seed(self.seed)
        if self.patience is not None:
            check_number("patience", self.patience, 1, whole=True)
        if (self.fine_tune or self.preset) and self.model != "pretrained":
            raise WorkbenchError(
                "Fine-tuning and presets are for pretrained weights.",
                advice='Use {model="pretrained"}, or leave out {fine_tune=} and {preset=}.',
            )

    @property
    def unfreeze_epoch(self) -> int:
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


def default_size(data: Dataset, model: str, preset: str | None = None) -> int:
    side = defaults_for(model).side
    if preset and preset != PRESET:
        from workbench.models.backbones import intake_of  # this starts Keras

        return intake_of(preset).side or side
    return side if model == "pretrained" else max(8, min(side, data._typical_side()))


def default_recipe(data: Dataset, model: str, preset: str | None = None) -> Recipe:
    """Mild, sized from the data or by the preset, and with no flips: b is not d."""
    size = default_size(data, model, preset)
    moves: list[aug.Step]
    if model == "pretrained":  # frozen weights do best when they see the whole image
        moves = [aug.Resize(size), aug.Zoom(1.0, 1.15)]
    elif data._typical_side() > 48:
        moves = [aug.Rotate(20), aug.RandomResizedCrop(size, low=0.25)]
    else:  # a tiny image has no margin to cut away
        moves = [aug.RandomResizedCrop(size, low=0.75)]
    return Recipe([*moves, aug.Brightness(0.1), aug.Contrast(0.8, 1.2), aug.Clip()])
