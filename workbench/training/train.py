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
from workbench._util.progress import Progress, Watcher, say, stage
from workbench.augment import recipe_file
from workbench.augment.preview import Previewer
from workbench.augment.recipe import Recipe, check_recipe
from workbench.data.dataset import Dataset
from workbench.data.splits import UNSPLIT
from workbench.data.subsets import Candidates, TrainingData
from workbench.errors import WorkbenchError, import_extra, listed, warn
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.models.architectures import ModelFunction, all_layers
from workbench.models.device import Device
from workbench.training.callbacks import Monitor, checked_callbacks, log_to_tensorboard
from workbench.training.options import USER_MODEL, RunSettings, TrainOptions, default_recipe, with_defaults
from workbench.training.run import Run
from workbench.training.state import (
    FORMAT,
    LOGS,
    METRICS,
    RECIPE,
    SEEN,
    STATE,
    SUCCESSOR,
    RunState,
    TrainedOn,
    checkpoint_path,
    commit,
    last_complete,
    promote_successor,
    seen_in,
)
from workbench.training.trainer import Trainer

# Stored in run.json and looked for there, so its wording must stay.
_IGNORES_SPLITS = "This run ignores the dataset's list of splits, as did the release that began it."


def train(
    records: DatasetLike,
    out: files.PathLike,
    *,
    validation: DatasetLike | None = None,
    recipe: Recipe | None = None,
    model: str | ModelFunction = "small",
    preset: files.PathLike | None = None,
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
        validation: Another dataset to choose the best epoch by, in place of a validation split.
        recipe: How images are resized and augmented, such as `wb.Recipe.light(64)`. By default a mild recipe
            with no flips, sized from the data.
        model: "small", "resnet", "pretrained", or a `function(input_shape, num_classes)` that returns a Keras model.
        preset: For "pretrained": a keras-hub preset or a folder of weights. By default ResNet-18.
        epochs: Passes over the training images, from 1 up. By default from 2 to 100, and more for a small dataset.
        batch_size: Images in each step, from 1 up. By default from 8 to 64 for each device.
        learning_rate: The peak rate, above 0. By default 4e-3 for "small", 2e-3 for "resnet" and 3e-5 for "pretrained".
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
    model_function = model if callable(model) else None
    model = "small" if model_function else model  # whose defaults the user's own model gets
    preset = os.fspath(preset) if preset else None
    options = from_arguments(TrainOptions, locals())
    changed = options.changed_settings()
    if model_function:
        changed["model"] = f"{USER_MODEL} {getattr(model_function, '__name__', '')}".strip()
    callbacks = checked_callbacks(callbacks)
    if recipe is not None:
        check_recipe(recipe)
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
            state = last_complete(folder, replace(state, options=_settings_to_resume(folder, state.options, changed)))
        else:
            examples = Candidates(data, held_out).divide(seed, progress)
            state = _new_state(with_defaults(changed, len(examples.train), len(device.names)), examples)
        for message in examples.warnings:
            warn(message)
        if state.options.has_user_model and not model_function:
            raise WorkbenchError(f"{folder} was trained with your {state.options.model}. Pass it again as model=.")
        if recipe is None:
            recipe = default_recipe(examples.train, state.options.model, state.options.preset)
            say(progress, f"recipe = {recipe!r}")
        recipe_file.saved(recipe.steps, recipe.evaluation)  # refuses a recipe that cannot be saved, before any work
        state.device = str(device)
        for line in (*state.notes, f"Training on {device}."):
            say(progress, line)
        if device.warning:
            warn(f"{device.warning}.")
            if callable(progress):  # a panel shows no warning of another thread's
                progress(Progress(device.warning, 0, 1))
        with device.scope():
            trainer = Trainer(state, examples, recipe, model_function, device, callbacks)
            try:
                _fit(trainer, folder, options, progress)
            finally:
                promote_successor(folder)
    custom = [type(layer) for layer in all_layers(trainer.model) if not type(layer).__module__.startswith("keras")]
    del trainer
    gc.collect()  # a model and its graphs refer to each other, and hold much memory
    return Run(folder, recipe, custom)._running_on(devices, xla)


def _run_to_resume(folder: Path, options: TrainOptions) -> RunState | None:
    """Return the state of the run to continue, or None to begin anew. Refuse to lose anything unasked."""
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
            advice="Go on with it with {resume=True}, replace it with {overwrite=True}, or choose another folder.",
        )
    return None


def _examples_to_resume(
    data: Dataset, held_out: Dataset | None, folder: Path, state: RunState, progress: Watcher
) -> TrainingData:
    """Find the examples that a run has been training and validating on."""
    seen = seen_in(folder)
    trained = state.trained_on.mask.nonzero()[0] if state.trained_on else None
    readings = [data]
    # Releases before format 4 ignored some lists of splits, such as splits.json. Once such a run has been resumed
    # it has `seen`, and only its note tells it from a newer run whose folder has since gained a test split.
    if seen is None or _IGNORES_SPLITS in state.notes:
        readings.append(data._changed(splits=np.full_like(data._catalog.splits, UNSPLIT)))
    content = data._catalog.checksum()
    for reading in readings:
        candidates = Candidates(reading, held_out)
        if seen is None:
            examples = candidates.as_released(trained, state.options.seed, progress)
        else:
            examples = candidates.as_recorded(seen)
        if examples.checksum(content) == state.data_checksum:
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


def _cannot_resume(folder: Path, difference: str) -> WorkbenchError:
    return WorkbenchError(f"{folder} was trained {difference}. Resume it as it was, or train into another folder.")


def _new_state(settings: RunSettings, examples: TrainingData) -> RunState:
    catalog = examples.train._catalog
    content = catalog.checksum()
    return RunState(
        options=settings,
        class_names=list(catalog.classes.names),
        labels=list(catalog.classes.labels),
        has_names=catalog.classes.has_names,
        channels=3 if catalog.channels == 3 else 1,
        preparations=catalog.schema.history,
        data_checksum=examples.checksum(content),
        trained_on=TrainedOn.of(content, examples.train),
        validation_count=len(examples.validation),
        device="",
        notes=examples.notes,
    )


def _fit(trainer: Trainer, folder: Path, options: TrainOptions, progress: Watcher) -> None:
    """Run the epochs that are left. An older run stays as it is until its successor has a complete epoch."""
    state = trainer.state
    if state.epochs_done:
        trainer.restore(checkpoint_path(folder, state.epochs_done))
    else:
        trainer.start(progress)
    target = folder
    if options.overwrite and (folder / STATE).exists():
        target = folder / SUCCESSOR
    else:
        commit(folder, state)
    trainer.data.seen.save(target / SEEN)
    if not state.epochs_done:
        trainer.recipe.save(target / RECIPE)

    steps = trainer.train.steps + trainer.validation.steps
    with stage(progress, "Training", state.options.epochs * steps, done=state.epochs_done * steps) as advance:
        monitor = Monitor(trainer.train, state, partial(advance, device=state.device, run=folder.name))
        trainer.callbacks.set_model(trainer.model)
        trainer.callbacks.on_train_begin()
        logs: dict[str, float] = {}
        is_stopped = False
        while not state.is_finished and not is_stopped:
            scores = trainer.run_epoch(monitor)
            if scores is None:
                _drop_epoch(folder, state)
                break
            logs = scores.logs
            trainer.save(checkpoint_path(target, state.epochs_done + 1))
            for name in METRICS:
                state.history[name].append(logs[name])
            state.temperatures.append(scores.temperature)
            state.halves.append(scores.halves)
            is_stopped = trainer.model.stop_training
            if is_stopped:
                state.notes.append(f"A callback stopped training in epoch {state.epochs_done}.")
            commit(target, state)
            promote_successor(folder)
            target = folder
            if options.tensorboard:
                previewer = Previewer(trainer.data.train)
                _, grid = previewer.show(trainer.recipe, count=20, seed=state.options.seed, epoch=state.epochs_done - 1)
                log_to_tensorboard(folder / LOGS, state.epochs_done, logs, [pixels for pixels, _ in grid.tiles])
            monitor.report(0)
        trainer.callbacks.on_train_end(logs)


def _drop_epoch(folder: Path, state: RunState) -> None:
    """Note that a callback stopped training in the middle of an epoch."""
    if not state.epochs_done:
        raise WorkbenchError("A callback stopped training within the first epoch, so there is no model. Let it finish.")
    state.notes.append(f"A callback stopped training within epoch {state.epochs_done + 1}, which is not kept.")
    commit(folder, state)
