"""`train`: from records to a run, one whole epoch at a time."""

import gc
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from workbench import augment as aug
from workbench import files
from workbench.augment.recipe import Recipe, check_recipe
from workbench.backend import tf
from workbench.batches import Feed
from workbench.checking.previewing import preview
from workbench.conversion.storage import Storage
from workbench.errors import WorkbenchError, check_choice, check_seed, listed
from workbench.loading import Loader
from workbench.progress import Watcher, say, stage
from workbench.records.opening import RecordsLike, as_records
from workbench.records.reader import Records
from workbench.training import epochs as epoch_loop
from workbench.training import models, runs
from workbench.training import options as defaults
from workbench.training.devices import Device
from workbench.training.discriminant import start_head
from workbench.training.options import Options
from workbench.training.runs import Run, State

_UNSAID: dict[str, Any] = {"model": "small", "balance_classes": False, "fine_tune": False, "seed": 0}


def train(
    records: RecordsLike,
    out: files.PathLike,
    *,
    recipe: Recipe | None = None,
    model: str | models.ModelFunction = "small",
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
    progress: Watcher = None,
) -> Run:
    """Train a classifier into the folder `out`, on the GPU if there is one.

    Args:
        recipe: By default a mild one, sized from the data.
        model: "small", "resnet", "pretrained", or `function(input_shape, num_classes)`.
        preset: For "pretrained": a keras-hub preset or a folder. By default ResNet-18.
        balance_classes: Weigh each class equally in the loss.
        patience: Stop after this many epochs without a better validation accuracy.
        fine_tune: Let pretrained weights learn too, in the second half of the epochs.
        resume: Go on from the last whole epoch, with the run's own settings. `epochs` may grow.
        overwrite: Replace a run in `out`.
        devices: Such as ["GPU:0", "GPU:1"]. By default all GPUs, or else the CPU.
        mixed_precision, xla: By default on for GPUs only.
        tensorboard: Log the curves and 20 distorted images into `out/tensorboard`.
    """
    records, folder = as_records(records, progress), files.local_path(out)
    check_seed(seed)
    if not callable(model):
        check_choice("model", model, defaults.DEFAULTS)
    if recipe is not None:
        check_recipe(recipe)
    if tensorboard and not find_spec("tensorboard"):
        raise WorkbenchError('TensorBoard is not installed. Run pip install ".[tensorboard]" in the workbench folder.')
    asked = {
        "model": f"function {getattr(model, '__name__', '')}".strip() if callable(model) else model,
        "preset": preset and os.fspath(preset),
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

    lock = folder.resolve().with_name(f".{folder.resolve().name}.workbench-lock")
    with files.explained(f"write {folder}"), files.sole_writer(lock, folder):
        earlier = _earlier_run(folder, resume, overwrite)
        train_part, validation, notes = defaults.training_parts(records, earlier.options.seed if earlier else seed)
        checksum = defaults.data_checksum(train_part, validation)
        if earlier:
            state, recipe = _resumed(folder, earlier, said, recipe, checksum)
            if state.options.model.startswith("function") and not callable(model):
                raise WorkbenchError(f"{folder} was trained with your {state.options.model}. Pass it again as model=.")
        else:
            options = _with_defaults(said, len(train_part), len(device.names))
            if recipe is None:
                recipe = defaults.default_recipe(train_part, options.model)
                say(progress, f"recipe = {recipe!r}")
            store = records._store
            state = State(
                options,
                records.class_names,
                list(store.classes),
                store.has_names,
                records.layout.channels,
                _storage_of(records),
                checksum,
                len(validation),
                "",
                notes,
            )
        state.device = str(device)
        for line in (*state.notes, f"Training on {device}."):
            say(progress, line)
        with device.scope():
            custom = _fit(
                folder,
                state,
                recipe,
                model if callable(model) else state.options.model,
                (train_part, validation),
                device,
                tensorboard,
                progress,
            )
    gc.collect()  # a model and its graphs refer to each other, and hold much memory
    return Run(folder, recipe, custom)


def _earlier_run(folder: Path, resume: bool, overwrite: bool) -> State | None:
    """The run to go on with, if any. Refuses a folder in which something would be lost."""
    if resume and overwrite:
        raise WorkbenchError("resume keeps a run, and overwrite replaces it. Give only one of them.")
    names = [name for name in os.listdir(folder) if not files.is_litter(name)] if folder.exists() else []
    if runs.STATE not in names:
        if names:
            raise WorkbenchError(
                f"{folder} is not a run, and holds other files: {listed(names, 3)}. Choose a new folder."
            )
        return None
    state = State.load(folder)
    if resume and (state.epochs_done or (folder / runs.RECIPE).exists()):
        return state
    if state.epochs_done and not overwrite:
        raise WorkbenchError(
            f"{folder} already holds a run. Pass resume=True to go on with it, overwrite=True to replace it, "
            "or choose another folder."
        )
    return None


def _with_defaults(said: dict[str, Any], count: int, replicas: int) -> Options:
    model = said.get("model", "small")
    derived: dict[str, Any] = {
        "preset": None,
        "patience": None,
        "epochs": defaults.default_epochs(model, count),
        "batch_size": defaults.default_batch_size(model, count) * replicas,
        "learning_rate": defaults.defaults_for(model).learning_rate,
    }
    return Options(**_UNSAID | derived | said)


def _resumed(
    folder: Path, state: State, said: dict[str, Any], recipe: Recipe | None, checksum: str
) -> tuple[State, Recipe]:
    def refuse(what: str) -> WorkbenchError:
        return WorkbenchError(f"{folder} was trained {what}. Resume it as it was, or train into another folder.")

    if checksum != state.data_checksum:
        raise refuse("on other data")
    stored = asdict(state.options)
    for name, value in said.items():
        # More epochs would move the point at which fine-tuning began.
        may_change = name == "patience" or (name == "epochs" and value > stored[name] and not stored["fine_tune"])
        if value != stored[name] and not may_change:
            raise refuse(f"with {name}={stored[name]!r}, not {value!r}")
    if recipe is None:
        recipe = Recipe.load(folder / runs.RECIPE)
    with files.read_document(folder / runs.RECIPE, "recipe", aug.recipe.VERSION) as saved:
        if recipe._to_json() != saved:
            raise refuse("with another recipe")
    return replace(state, options=Options(**stored | said)), recipe


def _storage_of(records: Records) -> Storage:
    """How the records' images were made from photos, as far as is known."""
    if manifest := records._store.manifest:
        size = manifest.settings["size"]
        return Storage(size and tuple(size), manifest.settings["fit"], manifest.settings["encoding"])
    return Storage()


def _fit(
    folder: Path,
    state: State,
    recipe: Recipe,
    model_or_name: str | models.ModelFunction,
    parts: tuple[Records, Records],
    device: Device,
    tensorboard: bool,
    progress: Watcher,
) -> list[type]:
    """Run the epochs that are left. Returns the classes of the model's layers, which loading it needs."""
    options, loader, epoch = state.options, Loader(parts[0]), state.epochs_done
    feeds = (
        Feed(parts[0], recipe, options.batch_size, options.seed, loader=loader),
        Feed(parts[1], recipe.for_evaluation(), options.batch_size, None, loader=loader),
    )
    if feeds[0].shape != feeds[1].shape:
        raise WorkbenchError(
            f"The recipe gives {feeds[0].shape} in training but {feeds[1].shape} in evaluation. Make them agree."
        )
    rescales = [step for step in recipe if step.enabled and isinstance(step, aug.Standardize | aug.Normalize)]
    if options.model == "pretrained" and rescales:
        raise WorkbenchError(
            f"A pretrained model scales its input as it was trained to. Take {rescales[0]!r} out of the recipe."
        )
    recipe._to_json()  # a recipe that cannot be saved is refused before an older run is touched

    model = models.build(model_or_name, options, feeds[0].shape, len(state.class_names), feeds[0].steps)

    def enter_phase(epoch: int) -> None:
        if is_thawed := options.fine_tune and epoch >= options.thaw_epoch:
            models.thaw(model)
        epoch_loop.compile_phase(model, options, is_thawed, feeds[0].steps, device.xla)

    enter_phase(max(0, epoch - 1))
    if epoch:
        model.load_weights(runs.model_path(folder, epoch))  # the optimizer's state too
    else:
        if options.model == "pretrained":
            start_head(model, parts[0], recipe, options, progress)
        _commit(folder, state)
        recipe.save(folder / runs.RECIPE)
        shutil.rmtree(folder / runs.LOGS, ignore_errors=True)
    logs = tf.summary.create_file_writer(str(folder / runs.LOGS)) if tensorboard else None

    counts = np.bincount(parts[0]._class_indices(), minlength=len(state.class_names))
    weights = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
    # `fit` may start a pass that it does not use, so the epoch is set here and not counted by passes.
    datasets = feeds[0].dataset(lambda: state.epochs_done), feeds[1].dataset()
    steps = feeds[0].steps + feeds[1].steps
    with stage(progress, "Training", options.epochs * steps, done=epoch * steps) as advance:
        monitor = epoch_loop.Monitor(
            feeds[0], options, state.history, partial(advance, device=state.device, run=folder.name)
        )
        while not state.is_finished:
            epoch = state.epochs_done
            if epoch and epoch == options.thaw_epoch:
                enter_phase(epoch)
            class_weights = dict(enumerate(weights.tolist())) if options.balance_classes else None
            scores = epoch_loop.run_epoch(model, feeds, datasets, epoch, options, class_weights, monitor)
            with files.replacing(runs.model_path(folder, epoch + 1)) as draft:
                model.save(draft)
            for name in runs.METRICS:
                state.history[name].append(scores[name])
            _commit(folder, state)
            if logs:
                _log(logs, scores, preview(parts[0], recipe, count=20, seed=options.seed, epoch=epoch), epoch + 1)
            monitor.report(0)
    return [type(layer) for layer in model._flatten_layers() if not type(layer).__module__.startswith("keras")]


def _commit(folder: Path, state: State) -> None:
    """Save the state, and only then remove the models that it no longer names."""
    state.save(folder)
    kept = {runs.model_path(folder, epoch) for epoch in (state.epochs_done, state.best_epoch)}
    for path in folder.iterdir():
        if runs.MODEL_FILE.fullmatch(path.name) and path not in kept:
            path.unlink()


def _log(writer: Any, scores: dict[str, float], shown: Any, epoch: int) -> None:
    with writer.as_default(epoch):
        for name, value in scores.items():
            tf.summary.scalar(name, value)
        tf.summary.image("distorted", np.stack([pixels for pixels, _ in shown._tiles()]), max_outputs=20)
    writer.flush()
