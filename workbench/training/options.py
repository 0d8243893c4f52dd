"""`train`'s options, and the defaults that follow from the data.

The shell imports this module as it starts, so whatever is slow to import is imported where it is used.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench._util.options import MAX_SEED, check_settings, setting
from workbench.errors import WorkbenchError

if TYPE_CHECKING:
    from workbench.augment.recipe import Recipe
    from workbench.data.dataset import Dataset

# A run stores the user's own model as one of these words, followed by the name of the function or the model.
FUNCTION = "function"
BUILT = "built"


class ModelDefaults(NamedTuple):
    side: int  # pixels; smaller images keep their size, unless the weights are pretrained
    views: int  # augmented images that the whole run sees
    min_epochs: int
    max_epochs: int
    learning_rate: float
    batch_size: int  # for each device; less on a small dataset


DEFAULTS = {
    "small": ModelDefaults(48, 80_000, 6, 80, 4e-3, 32),
    "resnet": ModelDefaults(128, 200_000, 30, 100, 2e-3, 64),
    "pretrained": ModelDefaults(288, 2_000, 2, 10, 3e-5, 8),
}


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """What the user asks of `train`. None leaves a value to the data, the device or the run that is resumed."""

    model: str = setting("small", choices=tuple(DEFAULTS), help="The built-in model to train.")
    preset: str | None = setting(None, help="For pretrained: a keras-hub preset or a folder. By default ResNet-18.")
    start_from: Any = setting(None, help="A run whose weights to continue from, also with new classes.")
    epochs: int | None = setting(None, 0, 100_000, help="Passes over the images. By default more for a small dataset.")
    batch_size: int | None = setting(None, 1, 1 << 20, unit="images", help="By default from 8 to 64 for each device.")
    learning_rate: float | None = setting(None, 1e-12, help="The peak rate. By default one that suits the model.")
    balance_classes: bool = setting(False, help="Weigh each class equally in the loss.")
    patience: int | None = setting(
        None, 1, unit="epochs", help="Stop after this many epochs without a better validation accuracy."
    )
    fine_tune: bool = setting(
        False, label="Fine-tune", help="Let pretrained weights learn too, in the second half of the epochs."
    )
    seed: int = setting(0, 0, MAX_SEED, help="On the CPU, the same seed gives the same model.")
    resume: bool = setting(False, help="Continue from the last complete epoch, with the run's own settings.")
    overwrite: bool = setting(False, help="Replace the run in the folder, once the new one has a complete epoch.")
    devices: Sequence[str] | None = setting(None, help="Such as GPU:1, or CPU:0 to use no GPU.")
    mixed_precision: bool | None = setting(None, help="Compute in float16. By default on for NVIDIA GPUs.")
    xla: bool | None = setting(None, label="XLA", help="Compile the model. By default on where that is faster.")
    tensorboard: bool = setting(False, label="TensorBoard", help="Log the curves and 20 augmented images.")

    def __post_init__(self) -> None:
        check_settings(self)
        if self.resume and self.overwrite:
            raise WorkbenchError(
                "A run cannot be both kept and replaced.", advice="Give {resume=True} or {overwrite=True}."
            )

    def changed_settings(self) -> dict[str, Any]:
        """Return the options that a run stores, where they differ from the defaults."""
        names = [field.name for field in fields(RunSettings)]
        return {name: getattr(self, name) for name in names if getattr(self, name) != getattr(TrainOptions, name)}


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """The options that decide a run's result, as run.json stores them: with the defaults worked out."""

    model: str  # a built-in model, or FUNCTION or BUILT and a name
    preset: str | None
    epochs: int
    batch_size: int
    learning_rate: float
    balance_classes: bool
    patience: int | None
    fine_tune: bool
    seed: int

    def __post_init__(self) -> None:
        values = dict(vars(self))
        if self.has_user_model:
            del values["model"]
        TrainOptions(**values)  # checks the limits
        if (self.fine_tune or self.preset) and self.model != "pretrained":
            raise WorkbenchError(
                "Fine-tuning and presets are for pretrained weights.",
                advice='Use {model="pretrained"}, or leave out {fine_tune=} and {preset=}.',
            )
        if self.fine_tune and not self.epochs:
            raise WorkbenchError("Fine-tuning takes epochs, and epochs is 0.", advice="Leave out {epochs=}.")

    @property
    def passes(self) -> int:
        """How many rows the complete history has. A run of no epochs has one, with the scores of its model as it is."""
        return max(1, self.epochs)

    @property
    def has_user_model(self) -> bool:
        return self.model.startswith((FUNCTION, BUILT))

    @property
    def unfreeze_epoch(self) -> int:
        """The first epoch in which pretrained weights learn too."""
        return self.epochs // 2 if self.fine_tune else self.epochs


def with_defaults(changed: dict[str, Any], image_count: int, device_count: int) -> RunSettings:
    """Fill in the settings that the user left out, to suit the model and the number of training images."""
    defaults = _defaults_of(changed.get("model"))
    epochs = round(defaults.views / image_count)
    # A batch is a multiple of 8, and small enough for ten steps in an epoch.
    batch_size = min(defaults.batch_size, image_count // 80 * 8)
    settings = {field.name: getattr(TrainOptions, field.name) for field in fields(RunSettings)}
    settings.update(
        epochs=min(max(epochs, defaults.min_epochs), defaults.max_epochs),
        batch_size=max(8, batch_size) * device_count,
        learning_rate=defaults.learning_rate,
    )
    return RunSettings(**settings | changed)


def default_size(data: "Dataset", model: str, preset: str | None = None) -> int:
    """Return the side in pixels of the images that a model gets by default."""
    from workbench.models.weights import PRESET, backbone_input

    side = _defaults_of(model).side
    if preset and preset != PRESET:
        return backbone_input(preset).side or side
    if model == "pretrained":
        return side
    return max(8, min(side, data._typical_side()))


def default_recipe(
    data: "Dataset", model: str, preset: str | None = None, size: int | tuple[int, int] | None = None
) -> "Recipe":
    """Make a mild recipe of the default size. It has no flips, which would turn a "b" into a "d"."""
    from workbench import augment as aug
    from workbench.augment.recipe import Recipe

    size = size or default_size(data, model, preset)
    geometry: list[aug.Step]
    if model == "pretrained":  # frozen weights do best when they see the whole image
        geometry = [aug.Resize(size), aug.Zoom(1.0, 1.15)]
    elif data._typical_side() > 48:
        geometry = [aug.Rotate(20), aug.RandomResizedCrop(size, low=0.25)]
    else:  # a tiny image has no margin to crop
        geometry = [aug.RandomResizedCrop(size, low=0.75)]
    return Recipe([*geometry, aug.Brightness(0.1), aug.Contrast(0.8, 1.2), aug.Clip()])


def _defaults_of(model: Any) -> ModelDefaults:
    """Look up a model's defaults. The user's own model has those of "small"."""
    return DEFAULTS.get(model, DEFAULTS["small"])
