"""`train`: from a dataset to a run, one complete epoch at a time."""

import gc
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from workbench._util import files
from workbench._util.folders import check_writable
from workbench._util.options import from_arguments
from workbench._util.progress import Watcher, say, stage
from workbench.augment import recipe_file
from workbench.augment.preview import Previewer
from workbench.augment.recipe import Recipe, as_recipe
from workbench.augment.steps.geometry import Resize
from workbench.augment.steps.step import varies
from workbench.backend import keras
from workbench.data.dataset import Dataset
from workbench.data.model_input import BrightnessRange
from workbench.data.splits import UNSPLIT
from workbench.data.subsets import Candidates, TrainingData
from workbench.errors import WorkbenchError, counted, import_extra, listed, warn
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.image.pixels import Pixels
from workbench.models import head
from workbench.models.anatomy import custom_objects
from workbench.models.device import Device
from workbench.models.user_model import UserModel, input_of
from workbench.training.callbacks import Monitor, checked_callbacks, log_to_tensorboard
from workbench.training.options import (
    BUILT,
    FUNCTION,
    RunSettings,
    TrainOptions,
    default_recipe,
    default_size,
    with_defaults,
)
from workbench.training.run import Run, as_run
from workbench.training.state import (
    FORMAT,
    LOGS,
    RECIPE,
    SEEN,
    STATE,
    SUCCESSOR,
    DataSource,
    RunState,
    TrainedOn,
    checkpoint_path,
    commit,
    last_complete,
    promote_successor,
    seen_in,
)
from workbench.training.trainer import Trainer

# These notes are stored in run.json and looked for there, so their wording must stay.
_IGNORES_SPLITS = "This run ignores the dataset's list of splits, as did the release that began it."
_STARTS_FROM = "It starts from"


def train(
    records: DatasetLike,
    out: files.PathLike,
    *,
    validation: DatasetLike | None = None,
    recipe: Recipe | None = None,
    model: str | UserModel = "small",
    preset: files.PathLike | None = None,
    start_from: Run | files.PathLike | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    balance_classes: bool = False,
    patience: int | None = None,
    fine_tune: bool = False,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    devices: Sequence[str] | None = None,
    mixed_precision: bool | None = None,
    xla: bool | None = None,
    tensorboard: bool = False,
    callbacks: Iterable[Any] = (),
    progress: Watcher = None,
) -> Run:
    """Train an image classifier, on the GPU if there is one, and save it after each epoch.

    It trains on the train split, and keeps the epoch with the best validation accuracy. Without a validation split,
    a fifth of the images is held out. Training images with a copy or a group in a held-out split are left out, and
    the run's notes say how many.

    Args:
        records: Any dataset with one label for each image, or its path.
        out: The run's folder, such as "runs/first".
        validation: Another dataset for choosing the best epoch, instead of a validation split.
        recipe: How images are resized and augmented, such as `wb.Recipe.light(64)`. By default a mild recipe
            with no flips, sized from the data.
        model: "small", "resnet", "pretrained", a Keras model, or a `function(input_shape, num_classes)` that returns
            one. Your model gets values from 0 to 1, or from 0 to 255 if it scales them by itself. If it is compiled,
            its optimizer, loss and metrics are used. A built model is copied, and stays as it is.
        preset: For "pretrained": a keras-hub preset or a folder of weights. By default ResNet-18.
        start_from: A run, or its folder, whose best weights to begin with, and whose model and recipe are the defaults.
            Classes are matched by name, and may be new. Images that it trained on are never used for validation.
        epochs: Passes over the training images. By default from 6 to 100, and more for a small dataset. With 0, the
            model is only scored. For "pretrained" that only fits the last layer, which is its default.
        batch_size: Images in each step, from 1 up. By default from 8 to 64 for each device.
        learning_rate: The peak rate, above 0. By default 4e-3 for "small", 2e-3 for "resnet" and 3e-5 for "pretrained",
            or else the rate that your model was compiled with.
        balance_classes: Weigh each class equally in the loss, however few images it has.
        patience: Stop after this many epochs without a better validation accuracy, such as 5. By default never.
        fine_tune: Let pretrained weights learn too, in the second half of the epochs.
        seed: A whole number from 0 up. On the CPU, the same seed gives the same model.
        resume: Continue the run in `out` from its last complete epoch, with its own settings. `epochs` may grow.
        overwrite: Replace the run in `out`, once the new one has a complete epoch.
        devices: Such as ["GPU:0", "GPU:1"] or ["CPU:0"]. By default the first GPU, or else the CPU.
        mixed_precision: Compute in float16. By default on for NVIDIA GPUs.
        xla: Compile the model. By default on under JAX, and for GPUs under TensorFlow.
        tensorboard: Log the curves and 20 augmented images into `out/tensorboard`. It needs the tensorboard extra.
        callbacks: Keras callbacks. One that sets the learning rate replaces the warm-up and the cosine decay.
        progress: A function that gets each `Progress`, None for a bar, or False for silence.

    Returns:
        The `Run`, which evaluates, predicts and exports.

    Example:
        >>> run = wb.train(records, "first", recipe=wb.Recipe.light(16), epochs=1, progress=False)
        >>> len(run.history["val_accuracy"])
        1
    """
    given_model = None
    if callable(model):
        given_model = model
        model = "small"  # the user's own model gets the same defaults
    preset = os.fspath(preset) if preset else None
    options = from_arguments(TrainOptions, locals())
    earlier = None if start_from is None else _run_to_start_from(start_from)
    changed = options.changed_settings()
    changed |= _model_settings(changed, given_model, earlier)
    callbacks = checked_callbacks(callbacks)
    if recipe is not None:
        recipe = as_recipe(recipe)
    if tensorboard:
        import_extra("tensorboard", "tensorboard", "Logging for TensorBoard")
    data = open_dataset(records, progress=progress)
    held_out = None if validation is None else open_dataset(validation, progress=progress)
    folder = files.local_path(out)
    device = Device(devices, mixed_precision, xla)

    with files.sole_writer(folder):
        state = _run_to_resume(folder, options)
        if state:
            examples = _examples_to_resume(data, held_out, folder, state, progress)
            recipe = _recipe_to_resume(folder, recipe)
            state.options = _settings_to_resume(folder, state.options, changed)
            state = last_complete(folder, state)
        else:
            seen = seen_in(earlier._checked_folder()) if earlier else None
            examples = Candidates(data, held_out).divide(seed, progress, seen)
            settings = with_defaults(changed, len(examples.train), len(device.names))
            if recipe is None:
                recipe = earlier.recipe if earlier else _default_recipe(examples.train, settings, given_model)
                say(progress, f"recipe = {recipe!r}")
            if not callbacks and _needs_no_epochs(settings, changed, recipe, examples.train):
                settings = replace(settings, epochs=0)
            state = _new_state(settings, examples, given_model, earlier)
        for message in examples.warnings:
            warn(message)
        if given_model is None and earlier is None and _needs_model(state):
            raise WorkbenchError(f"{folder} began with a model= or start_from= of your own. Pass the same again.")
        recipe_file.saved(recipe.steps, recipe.evaluation)  # refuses a recipe that cannot be saved, before any work
        state.device = str(device)
        state.source = DataSource.of(data, folder)
        _announce(state, device, progress)
        with device.scope():
            trainer = Trainer(state, examples, recipe, given_model, earlier, device, callbacks)
            try:
                _fit(trainer, folder, options, progress)
            finally:
                promote_successor(folder)
    custom = custom_objects(trainer.model)
    del trainer
    gc.collect()  # a model and its graphs refer to each other, and hold much memory
    return Run(folder, recipe, custom)._running_on(devices, xla)


def _run_to_start_from(start_from: Run | files.PathLike) -> Run:
    run = as_run(start_from)
    run._require_model()
    return run


def _model_settings(changed: dict[str, Any], given_model: UserModel | None, earlier: Run | None) -> dict[str, Any]:
    """Return the settings that name the user's own model, or the model of the run to start from."""
    if isinstance(given_model, keras.Model):
        return {"model": f"{BUILT} {type(given_model).__name__}"}
    if given_model is not None:
        return {"model": f"{FUNCTION} {getattr(given_model, '__name__', '')}".strip()}
    if earlier is None:
        return {}
    inherited = {name: earlier.settings[name] for name in ("model", "preset")}
    for name, value in inherited.items():
        if changed.get(name, value) != value:
            raise WorkbenchError(
                f"{earlier.path} has {name}={value!r}, so its weights do not fit {changed[name]!r}.",
                advice=f"Leave out {{{name}=}} or {{start_from=}}.",
            )
    return inherited


def _default_recipe(data: Dataset, settings: RunSettings, given_model: UserModel | None) -> Recipe:
    """Make the default recipe, at a built model's own size. For a model that is only scored, it does not crop."""
    height, width, _ = input_of(given_model)
    size = (height, width) if height and width else None
    if settings.has_user_model and not settings.epochs:
        return Recipe([Resize(size or default_size(data, settings.model))])
    return default_recipe(data, settings.model, settings.preset, size)


def _needs_no_epochs(settings: RunSettings, changed: dict[str, Any], recipe: Recipe, data: Dataset) -> bool:
    """Tell whether it is enough to fit a pretrained model's last layer. It is, unless the user asks for more."""
    if settings.model != "pretrained" or changed.keys() & {"epochs", "fine_tune", "learning_rate", "patience"}:
        return False
    if len(data) > head.MAX_IMAGES_ALONE:
        return False
    return not any(map(varies, recipe)) or recipe == default_recipe(data, settings.model, settings.preset)


def _run_to_resume(folder: Path, options: TrainOptions) -> RunState | None:
    """Return the state of the run to continue, or None to begin again. Refuse to replace a run unless asked to."""
    names = [path.name for path in files.children(folder)] if os.path.exists(folder) else []
    if not names:
        return None
    if STATE not in names:
        raise WorkbenchError(f"{folder} is not a run, and holds other files: {listed(names, 3)}. Choose a new folder.")
    promote_successor(folder)
    if options.overwrite:
        check_writable(folder)
        return None
    state = FORMAT.load(folder / STATE)
    if options.resume and (state.epochs_done or RECIPE in names):
        return state
    if state.epochs_done:
        raise WorkbenchError(
            f"{folder} already holds a run.",
            advice="Continue it with {resume=True}, replace it with {overwrite=True}, or choose another folder.",
        )
    return None


def _examples_to_resume(
    data: Dataset, held_out: Dataset | None, folder: Path, state: RunState, progress: Watcher
) -> TrainingData:
    """Find the examples that a run has been training and validating on."""
    seen = seen_in(folder)
    trained = state.trained_on.mask.nonzero()[0] if state.trained_on else None
    readings = [data]
    # Releases before format 4 ignored some lists of splits, such as splits.json, so try the data without splits too.
    # Such a run has no `seen` until it is first resumed. After that, its note marks it.
    if seen is None or _IGNORES_SPLITS in state.notes:
        readings.append(data._changed(splits=np.full_like(data._catalog.splits, UNSPLIT)))
    content_checksum = data._catalog.checksum()
    for reading in readings:
        candidates = Candidates(reading, held_out)
        if seen is None:
            examples = candidates.as_in_old_run(trained, state.options.seed, progress)
        else:
            examples = candidates.as_recorded(seen)
        if examples.checksum(content_checksum) == state.data_checksum:
            if reading is not data and _IGNORES_SPLITS not in state.notes:
                state.notes.append(_IGNORES_SPLITS)
            return examples
    raise _cannot_resume(folder, "on other data, or with another validation=")


def _settings_to_resume(folder: Path, settings: RunSettings, changed: dict[str, Any]) -> RunSettings:
    """Apply the changes that a resumed run allows: another patience, and more epochs."""
    for name, value in changed.items():
        stored = getattr(settings, name)
        # More epochs would move the point at which fine-tuning began.
        may_change = name == "patience" or (name == "epochs" and value > stored and not settings.fine_tune)
        if value != stored and not may_change:
            raise _cannot_resume(folder, f"with {name}={stored!r}, not {value!r}")
    return replace(settings, **changed)


def _recipe_to_resume(folder: Path, recipe: Recipe | None) -> Recipe:
    """Load the run's recipe, or check that the user's recipe is the same."""
    path = folder / RECIPE
    if recipe is None:
        return Recipe.load(path)
    stored = recipe_file.FORMAT.load(path)
    if recipe_file.saved(recipe.steps, recipe.evaluation).outline() != stored.outline():
        raise _cannot_resume(folder, "with another recipe")
    recipe_file.check_same_code(path, stored, recipe.steps, recipe.evaluation)
    return recipe


def _needs_model(state: RunState) -> bool:
    """Tell whether resuming needs `model=` again, or `start_from=` because there is no checkpoint yet."""
    starts_from_run = any(note.startswith(_STARTS_FROM) for note in state.notes)
    return state.options.has_user_model or (starts_from_run and not state.epochs_done)


def _cannot_resume(folder: Path, difference: str) -> WorkbenchError:
    return WorkbenchError(f"{folder} was trained {difference}. Resume it as it was, or train into another folder.")


def _new_state(
    settings: RunSettings, examples: TrainingData, given_model: UserModel | None, earlier: Run | None
) -> RunState:
    catalog = examples.train._catalog
    content_checksum = catalog.checksum()
    _, _, model_channels = input_of(given_model)
    channels = earlier._state.channels if earlier else model_channels or catalog.channels
    return RunState(
        options=settings,
        class_names=list(catalog.classes.names),
        labels=list(catalog.classes.labels),
        has_names=catalog.classes.has_names,
        channels=1 if channels == 1 else 3,
        preparations=catalog.schema.history,
        data_checksum=examples.checksum(content_checksum),
        trained_on=TrainedOn.of(content_checksum, examples.train),
        validation_count=len(examples.validation),
        device="",
        notes=[*examples.notes, *_notes_on_start(settings, examples.train, earlier)],
        brightness=BrightnessRange.of(examples.train),
    )


def _notes_on_start(settings: RunSettings, train: Dataset, earlier: Run | None) -> list[str]:
    """Say where the first weights come from, unless they are random. Refuse random weights with no epochs."""
    notes = []
    if earlier:
        classes = earlier._state.classes
        new = [name for name in train.class_names if classes.spelling_of(name) not in classes.names]
        lacking = f", which lacks the classes {listed(new)}" if new else ""
        notes.append(f"{_STARTS_FROM} {earlier.path}{lacking}.")
        if seen_in(earlier._checked_folder()) is None:
            notes.append("That run is too old to list its images, so any that it trained on may inflate the scores.")
    if settings.epochs:
        return notes
    if settings.model == "pretrained":
        images = counted(min(len(train), head.MAX_IMAGES_ALONE), "training image")
        notes.append(f"The last layer is fitted to {images} in one pass, with no augmentation and no epochs.")
    elif settings.has_user_model and not earlier:
        notes.append(
            f"The model is used without training, with its outputs in the order {listed(train.class_names)}. The "
            "training images count as trained on. The scores are valid only if it has not seen the validation images."
        )
    elif not earlier:
        raise WorkbenchError(
            "epochs is 0, so the model would keep its random weights.",
            advice="Give {epochs=} from 1 up, or a trained model as {model=} or {start_from=}.",
        )
    return notes


def _announce(state: RunState, device: Device, progress: Watcher) -> None:
    for line in (*state.notes, f"Training on {device}."):
        say(progress, line)
    if device.warning:
        warn(f"{device.warning}.")


def _fit(trainer: Trainer, folder: Path, options: TrainOptions, progress: Watcher) -> None:
    """Run the epochs that are left. An older run stays as it is until its successor has a complete epoch."""
    state = trainer.state
    if state.epochs_done:
        trainer.restore(checkpoint_path(folder, state.epochs_done))
    else:
        trainer.start(options.learning_rate, progress)
    target = folder
    if options.overwrite and (folder / STATE).exists():
        target = folder / SUCCESSOR
    else:
        commit(folder, state)
    trainer.data.seen.save(target / SEEN)
    if not state.epochs_done:
        trainer.recipe.save(target / RECIPE)

    steps = trainer.validation.steps + (trainer.train.steps if state.options.epochs else 0)
    with stage(progress, "Training", state.options.passes * steps, done=state.epochs_done * steps) as advance:
        monitor = Monitor(trainer.train, state, partial(advance, device=state.device, run=folder.name))
        trainer.callbacks.set_model(trainer.fitted)
        trainer.callbacks.on_train_begin()
        logs: dict[str, float] = {}
        while not state.is_finished:
            scores = trainer.run_epoch(monitor)
            if scores is None:
                _drop_epoch(folder, state)
                break
            logs = scores.logs
            trainer.save(checkpoint_path(target, state.epochs_done + 1))
            state.add_epoch(scores)
            is_stopped = getattr(trainer.fitted, "stop_training", False)
            if is_stopped:
                state.notes.append(f"A callback stopped training in epoch {state.epochs_done}.")
            commit(target, state)
            promote_successor(folder)
            target = folder
            if options.tensorboard:
                log_to_tensorboard(folder / LOGS, state.epochs_done, logs, _augmented_images(trainer))
            monitor.report(0)
            if is_stopped:
                break
        trainer.callbacks.on_train_end(logs)


def _augmented_images(trainer: Trainer) -> list[Pixels]:
    """Make 20 training images as the last epoch saw them."""
    state = trainer.state
    previewer = Previewer(trainer.data.train)
    preview = previewer.show(trainer.recipe, count=20, seed=state.options.seed, epoch=state.epochs_done - 1)
    return [pixels for pixels, _ in preview._grid.tiles]


def _drop_epoch(folder: Path, state: RunState) -> None:
    """Note that a callback stopped training in the middle of an epoch."""
    if not state.epochs_done:
        raise WorkbenchError("A callback stopped training within the first epoch, so there is no model. Let it finish.")
    state.notes.append(f"A callback stopped training within epoch {state.epochs_done + 1}, which is not kept.")
    commit(folder, state)
