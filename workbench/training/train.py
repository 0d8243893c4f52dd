"""`train`: from a dataset to a run, one whole epoch at a time."""

import gc
import os
from collections.abc import Iterable, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench._util import files
from workbench._util.folders import check_writable
from workbench._util.progress import Progress, Watcher, say, stage
from workbench.augment import recipe_file
from workbench.augment.preview import Previewer
from workbench.augment.recipe import Recipe, check_recipe
from workbench.data.learning import Candidates, TrainingData
from workbench.errors import WorkbenchError, check_flags, check_seed, listed, warn
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.models.architectures import ModelFunction, all_layers
from workbench.models.device import Device
from workbench.training import options as defaults
from workbench.training import state as folders
from workbench.training.callbacks import checked
from workbench.training.monitor import Monitor
from workbench.training.options import Options
from workbench.training.run import Run, kept_on
from workbench.training.state import METRICS, RECIPE, STATE, State, TrainedOn
from workbench.training.trainer import Trainer

if TYPE_CHECKING:
    from workbench.training.tensorboard import Log

_UNSAID: dict[str, Any] = {"model": "small", "balance_classes": False, "fine_tune": False, "seed": 0}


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
    """Train a classifier into the folder `out`, on the GPU if there is one.

    Args:
        records: Any dataset with labels, or its path.
        validation: Another dataset to choose the best epoch by, in place of a validation split.
            Training images whose copies or groups are held out are left out, and the run's notes say how many.
        recipe: By default a mild one, sized from the data.
        model: "small", "resnet", "pretrained", or `function(input_shape, num_classes)`.
        preset: For "pretrained": a keras-hub preset or a folder. By default ResNet-18.
        balance_classes: Weigh each class equally in the loss.
        patience: Stop after this many epochs without a better validation accuracy.
        fine_tune: Let pretrained weights learn too, in the second half of the epochs.
        resume: Go on from the last whole epoch, with the run's own settings. `epochs` may grow.
        overwrite: Replace a run in `out`, once the new one has a whole epoch.
        devices: Such as ["GPU:0", "GPU:1"]. By default the first GPU, or else the CPU.
        mixed_precision: By default on for NVIDIA GPUs.
        xla: Compile the model. By default on under JAX, and for GPUs under TensorFlow.
        tensorboard: Log the curves and 20 augmented images into `out/tensorboard`.
        callbacks: Keras callbacks. With one that sets the learning rate, the rate has no schedule of its own.
    """
    data, folder = open_dataset(records, progress=progress), files.local_path(out)
    held_out = None if validation is None else open_dataset(validation, progress=progress)
    callbacks = checked(callbacks)
    check_seed(seed)
    check_flags(
        balance_classes=balance_classes,
        fine_tune=fine_tune,
        resume=resume,
        overwrite=overwrite,
        tensorboard=tensorboard,
    )
    if not callable(model):
        defaults.TrainOptions(model=model)
    if recipe is not None:
        check_recipe(recipe)
    if tensorboard:
        from workbench.training.tensorboard import Log
    asked = {
        "model": f"function {getattr(model, '__name__', '')}".strip() if callable(model) else model,
        "preset": os.fspath(preset) if preset else None,
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "balance_classes": balance_classes,
        "patience": patience,
        "fine_tune": fine_tune,
        "seed": seed,
    }
    said = {name: value for name, value in asked.items() if value is not None and value != _UNSAID.get(name)}
    device = Device(devices, mixed_precision, xla)

    with files.sole_writer(folder):
        earlier, is_replacing = _earlier_run(folder, resume, overwrite)
        candidates = Candidates(data, held_out)
        parts = _as_before(candidates, folder, earlier, progress) if earlier else candidates.divide(seed, progress)
        for message in parts.warnings:
            warn(message)
        if earlier:
            state, recipe = _resumed(folder, earlier, said, recipe, parts)
        else:
            state = _new_state(defaults.with_defaults(said, len(parts.train), len(device.names)), parts)
        if state.options.model.startswith("function") and not callable(model):
            raise WorkbenchError(f"{folder} was trained with your {state.options.model}. Pass it again as model=.")
        if recipe is None:
            recipe = defaults.default_recipe(parts.train, state.options.model, state.options.preset)
            say(progress, f"recipe = {recipe!r}")
        recipe_file.saved(recipe.steps, recipe.evaluation)  # one that cannot be saved is refused at once
        state.device = str(device)
        for line in (*state.notes, f"Training on {device}."):
            say(progress, line)
        if device.warning:
            warn(f"{device.warning}.")
            if callable(progress):  # a panel shows no warning of another thread's
                progress(Progress(device.warning, 0, 1))
        with device.scope(), closing(Log(folder / folders.LOGS)) if tensorboard else nullcontext() as log:
            trainer = Trainer(state, parts, recipe, model if callable(model) else None, device, callbacks)
            _fit(trainer, folder, log, is_replacing=is_replacing, progress=progress)
        custom = [type(layer) for layer in all_layers(trainer.model) if not type(layer).__module__.startswith("keras")]
    del trainer
    gc.collect()  # a model and its graphs refer to each other, and hold much memory
    return kept_on(Run(folder, recipe, custom), devices, xla)


def _earlier_run(folder: Path, resume: bool, overwrite: bool) -> tuple[State | None, bool]:
    """The run to go on with, if any, and whether there is one to replace. Refuses to lose anything unasked."""
    if resume and overwrite:
        raise WorkbenchError(
            "A run cannot be both kept and replaced.", advice="Give {resume=True} or {overwrite=True}."
        )
    names = [path.name for path in files.children(folder)] if os.path.exists(folder) else []
    if STATE not in names:
        if names:
            raise WorkbenchError(
                f"{folder} is not a run, and holds other files: {listed(names, 3)}. Choose a new folder."
            )
        return None, False
    folders.take_over(folder)
    if overwrite:
        check_writable(folder)
        return None, True
    state = folders.FORMAT.load(folder / STATE)
    if resume and (state.epochs_done or RECIPE in names):
        return state, False
    if state.epochs_done:
        raise WorkbenchError(
            f"{folder} already holds a run.",
            advice="Go on with it with {resume=True}, replace it with {overwrite=True}, or choose another folder.",
        )
    return None, False


def _as_before(candidates: Candidates, folder: Path, state: State, progress: Watcher) -> TrainingData:
    seen = folders.seen_in(folder)
    if seen is not None:
        return candidates.as_recorded(seen)
    trained = None if state.trained_on is None else state.trained_on.mask.nonzero()[0]
    return candidates.as_released(trained, state.options.seed, progress)


def _new_state(options: Options, parts: TrainingData) -> State:
    source = parts.train._catalog
    content = source.checksum()
    return State(
        options=options,
        class_names=list(source.classes.names),
        labels=list(source.classes.labels),
        has_names=source.classes.has_names,
        channels=3 if source.channels == 3 else 1,
        preparations=source.schema.history,
        data_checksum=parts.checksum(content),
        trained_on=TrainedOn.of(content, source, parts.train.indices),
        validation_count=len(parts.validation),
        device="",
        notes=parts.notes,
    )


def _resumed(
    folder: Path, state: State, said: dict[str, Any], recipe: Recipe | None, parts: TrainingData
) -> tuple[State, Recipe]:
    def refuse(what: str) -> WorkbenchError:
        return WorkbenchError(f"{folder} was trained {what}. Resume it as it was, or train into another folder.")

    if parts.checksum(parts.train._catalog.checksum()) != state.data_checksum:
        raise refuse("on other data, or with another validation=")
    stored = asdict(state.options)
    for name, value in said.items():
        # More epochs would move the point at which fine-tuning began.
        may_change = name == "patience" or (name == "epochs" and value > stored[name] and not stored["fine_tune"])
        if value != stored[name] and not may_change:
            raise refuse(f"with {name}={stored[name]!r}, not {value!r}")
    if recipe is None:
        recipe = Recipe.load(folder / RECIPE)
    else:
        given, saved = recipe_file.saved(recipe.steps, recipe.evaluation), recipe_file.FORMAT.load(folder / RECIPE)
        if given.outline() != saved.outline():
            raise refuse("with another recipe")
        recipe_file.check_same_code(folder / RECIPE, saved, recipe.steps, recipe.evaluation)
    return folders.last_whole(folder, replace(state, options=Options(**stored | said))), recipe


def _fit(trainer: Trainer, folder: Path, log: "Log | None", *, is_replacing: bool, progress: Watcher) -> None:
    """Run the epochs that are left. An older run stays as it is until its successor has a whole epoch."""
    state, options = trainer.state, trainer.state.options
    home = folders.successor_folder(folder) if is_replacing else folder
    if state.epochs_done:
        trainer.restore(folders.checkpoint_path(folder, state.epochs_done))
    else:
        trainer.start(progress)
    if not is_replacing:
        folders.commit(folder, state)
    trainer.data.seen.save(home / folders.SEEN)
    if not state.epochs_done:
        trainer.recipe.save(home / RECIPE)

    steps = trainer.train.steps + trainer.validation.steps
    try:
        with stage(progress, "Training", options.epochs * steps, done=state.epochs_done * steps) as advance:
            report = partial(advance, device=state.device, run=folder.name)
            monitor = Monitor(trainer.train, options, state.history, report)
            trainer.callbacks.on_train_begin()
            scores: dict[str, float] = {}
            is_stopped = False
            while not state.is_finished and not is_stopped:
                if (result := trainer.run_epoch(monitor)) is None:
                    _drop_the_epoch(folder, state)
                    break
                scores = result.logs
                trainer.save(folders.checkpoint_path(home, state.epochs_done + 1))
                for name in METRICS:
                    state.history[name].append(scores[name])
                state.temperatures.append(result.temperature)
                state.halves.append(result.halves)
                if is_stopped := trainer.model.stop_training:
                    state.notes.append(f"A callback stopped training in epoch {state.epochs_done}.")
                folders.commit(home, state)
                if home != folder:
                    folders.take_over(folder)
                    home = folder
                if log:
                    previewer = Previewer(trainer.data.train)
                    _, grid = previewer.show(trainer.recipe, count=20, seed=options.seed, epoch=state.epochs_done - 1)
                    log.add(state.epochs_done, scores, [pixels for pixels, _ in grid.tiles])
                monitor.report(0)
            trainer.callbacks.on_train_end(scores)
    finally:
        folders.take_over(folder)


def _drop_the_epoch(folder: Path, state: State) -> None:
    if not state.epochs_done:
        raise WorkbenchError("A callback stopped training within the first epoch, so there is no model. Let it finish.")
    state.notes.append(f"A callback stopped training within epoch {state.epochs_done + 1}, which is not kept.")
    folders.commit(folder, state)
