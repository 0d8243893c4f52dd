"""Trainer: a Keras model on the loader's batches, one epoch at a time, under any backend."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import Watcher, stage
from workbench.augment.loader import Batch, Batches, Loader
from workbench.augment.ranges import evaluation_recipe
from workbench.augment.recipe import Recipe
from workbench.augment.tf_data import as_tf_data
from workbench.backend import keras
from workbench.data.learning import TrainingData
from workbench.errors import WorkbenchError
from workbench.image.preparation import reading_in
from workbench.models import architectures, checkpoints, discriminant
from workbench.models.architectures import ModelFunction
from workbench.models.device import BACKEND, Device, is_out_of_memory, seeded_dropout, skip_steps_together
from workbench.models.inference import Runner
from workbench.training.callbacks import batch_relay, set_the_rate
from workbench.training.monitor import Monitor
from workbench.training.state import State
from workbench.training.validation import Scores, validate

WARM_UP = 0.1  # of the steps


class Trainer:
    """Make and use it inside `device.scope()`, and call `start` or `restore` first."""

    model: keras.Model
    callbacks: keras.callbacks.CallbackList

    def __init__(
        self,
        state: State,
        data: TrainingData,
        recipe: Recipe,
        function: ModelFunction | None,
        device: Device,
        callbacks: list[Any],
    ) -> None:
        self.state, self.data, self.recipe = state, data, recipe
        self._function, self._device, self._callbacks = function, device, callbacks
        self._options = options = state.options
        size = options.batch_size
        # A resumed run keeps the black and white that it began with, however the dataset is read today.
        reading = [reading_in(state.preparations)] if state.epochs_done else []
        loader = Loader(data.train, channels=state.channels, preparations=reading)
        # A device that is left with no image gives a loss of NaN.
        self.train = Batches(
            data.train, recipe, batch_size=size, seed=options.seed, loader=loader, multiple_of=len(device.names)
        )
        self._fixed = evaluation_recipe(recipe, data.train, loader)
        if data.validation._catalog is not loader.source:
            loader = Loader(data.validation, channels=state.channels, preparations=[*reading, *data.preparations])
        self.validation = Batches(data.validation, self._fixed, batch_size=size, seed=None, loader=loader)
        if self.train.shape != self.validation.shape:
            raise WorkbenchError(
                f"The recipe gives {self.train.shape} in training but {self.validation.shape} in evaluation. "
                "Make them agree."
            )
        rescaling = [step for step in recipe if step.enabled and step.rescales]
        if options.model == "pretrained" and rescaling:
            raise WorkbenchError(
                f"A pretrained model scales its input as it was trained to. Take {rescaling[0]!r} out of the recipe."
            )
        self._counts = np.bincount(data.train._class_indices, minlength=len(state.labels))
        self._tf_data: Any = None

    def start(self, progress: Watcher) -> None:
        self._take(self._fresh_model())
        self._compile(0, scales_loss=self._device.scales_loss)
        if self._options.model == "pretrained":
            self._solve_head(progress)

    def restore(self, checkpoint: Path) -> None:
        """The weights and the optimizer's state, in whichever precision they were saved."""
        saved, epoch = checkpoints.optimizer_in(checkpoint), self.state.epochs_done - 1
        if saved.has_schedule == set_the_rate(self._callbacks):
            raise WorkbenchError(
                f"{checkpoint.parent} was trained with {'no' if saved.has_schedule else 'a'} callback that sets the "
                "learning rate. Resume it as it was, or train into another folder."
            )
        # A built-in model goes on as the release that began it had built it.
        self._take(self._fresh_model() if self._function else checkpoints.load(checkpoint, self._device.policy))
        if self._options.model == "pretrained":
            architectures.freeze(self.model)
        self._compile(epoch, scales_loss=saved.scales_loss)
        try:
            self.model.load_weights(checkpoint)
        except ValueError as error:
            raise WorkbenchError(
                f"{checkpoint} does not fit this model: {error!s:.200} Resume with the model that it was trained with."
            ) from error
        if saved.scales_loss != self._device.scales_loss:
            variables = _unscaled(self.model.optimizer).variables
            self._compile(epoch, scales_loss=self._device.scales_loss)
            _unscaled(self.model.optimizer).set_weights([keras.ops.convert_to_numpy(one) for one in variables])

    def run_epoch(self, monitor: Monitor) -> Scores | None:
        """None if a callback cut the epoch short."""
        epoch, options, callbacks = self.state.epochs_done, self._options, self.callbacks
        if epoch and epoch == options.unfreeze_epoch:
            rate = float(keras.ops.convert_to_numpy(self.model.optimizer.learning_rate))
            self._compile(epoch, scales_loss=self._device.scales_loss)
            if set_the_rate(self._callbacks):
                self.model.optimizer.learning_rate = rate
        callbacks.on_epoch_begin(epoch)
        with self._explained():
            with seeded_dropout(self.model, options.seed, epoch) as seeding, self._inputs(epoch) as inputs:
                fitted = self.model.fit(
                    inputs,
                    callbacks=[*seeding, monitor, *([batch_relay(callbacks)] if self._callbacks else [])],
                    # A generator cannot tell its length, and Keras warns when one ends unannounced.
                    steps_per_epoch=None if BACKEND == "tensorflow" else self.train.steps,
                    shuffle=False,
                    verbose=0,
                )
            if self.model.stop_training and monitor.steps_done < self.train.steps:
                return None
            model = Runner(self.model, self._device)
            scores = validate(
                model, self.validation, self.data.labels, self.data.seen.halves, callbacks, monitor.report
            )
        monitor.check_finite(scores.logs["loss"])
        logs = {name: float(values[0]) for name, values in fitted.history.items()}
        logs |= {f"val_{name}": value for name, value in scores.logs.items()}
        callbacks.on_epoch_end(epoch, dict(logs))
        # The user's own model may have no linear layer at its end to take a temperature.
        return Scores(logs, 1.0 if self._function else scores.temperature, scores.halves)

    def save(self, checkpoint: Path) -> None:
        with files.replacing(checkpoint, durable=True) as draft, files.explained(f"write {checkpoint}"):
            self.model.save(draft)

    def _fresh_model(self) -> keras.Model:
        options, classes = self._options, len(self.state.labels)
        model = self._function or options.model
        return architectures.build(
            model, self.train.shape, classes, steps=self.train.steps, preset=options.preset, seed=options.seed
        )

    def _take(self, model: keras.Model) -> None:
        self.model = model
        self.callbacks = keras.callbacks.CallbackList(
            self._callbacks, model=model, epochs=self._options.epochs, steps=self.train.steps, verbose=0
        )

    def _solve_head(self, progress: Watcher) -> None:
        """A pretrained model's last layer, on a sample in which every class has its turn."""
        train, options, features = self.data.train, self._options, []
        sample = train.select(train.indices[discriminant.sample(train._class_indices, options.seed)])
        batches = Batches(sample, self._fixed, batch_size=options.batch_size, seed=None, loader=self.train.loader)
        extractor = Runner(architectures.extractor(self.model), self._device)
        with stage(progress, "Fitting the last layer", len(sample)) as advance, self._explained():
            for batch in batches.epoch():
                features.append(extractor(batch.images))
                advance(len(batch.images))
        prior = self._counts > 0 if options.balance_classes else self._counts
        discriminant.set_head(self.model, np.concatenate(features), sample._class_indices, prior)

    def _compile(self, epoch: int, *, scales_loss: bool) -> None:
        """For the phase that this epoch is in: frozen, or fine-tuning."""
        options = self._options
        epochs = options.unfreeze_epoch
        if options.fine_tune and epoch >= options.unfreeze_epoch:
            architectures.unfreeze(self.model)
            epochs = options.epochs - options.unfreeze_epoch
        steps = None if set_the_rate(self._callbacks) else epochs * self.train.steps
        mixes = self.train.has_probabilities
        compile_model(self.model, options.learning_rate, steps, self._device.compiles, scales_loss, mixes=mixes)
        if scales_loss and len(self._device.names) > 1:
            skip_steps_together(self.model.optimizer)

    @contextmanager
    def _inputs(self, epoch: int) -> Iterator[Any]:
        """What `fit` takes. TensorFlow overlaps its steps with tf.data alone; the others take plain generators."""
        weights = (self._counts.sum() / np.count_nonzero(self._counts) / np.maximum(self._counts, 1)).astype(np.float32)
        is_balanced, is_mixed, state = self._options.balance_classes, self.train.has_probabilities, self.state

        def columns(batch: Batch) -> list[NDArray[Any]]:
            if not is_balanced:
                return [batch.labels]
            return [batch.labels, batch.labels @ weights if is_mixed else weights[batch.labels]]

        if BACKEND != "tensorflow":
            with closing(self.train.epoch(epoch)) as loaded:
                yield ((batch.images, *columns(batch)) for batch in loaded)
            return
        if self._tf_data is None:
            # `fit` may start a pass that it does not use, so the epoch is asked for and not counted by passes.
            self._tf_data = as_tf_data(self.train, columns, lambda: state.epochs_done)
        yield self._tf_data

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn the framework's errors back into the ones that a user can act on."""
        try:
            yield
        except Exception as error:
            size = self._options.batch_size
            if is_out_of_memory(error):
                raise WorkbenchError(
                    f"The device ran out of memory with {size} images a batch.",
                    advice=f"Try {{batch_size={max(1, size // 2)}}} or smaller images, "
                    "and shut down other notebooks on the GPU.",
                ) from error
            if (cause := self.train.error or self.validation.error) and cause is not error:
                raise cause from None
            raise


def compile_model(
    model: keras.Model, peak_rate: float, steps: int | None, compiles: bool, scales_loss: bool, *, mixes: bool = False
) -> None:
    """AdamW, with a rate that warms up and then follows a cosine down to zero. With no `steps` it is constant."""
    rate = float(peak_rate)
    if steps is not None:
        warm = int(WARM_UP * steps)
        rate = keras.optimizers.schedules.CosineDecay(rate / 10, steps - warm, warmup_target=rate, warmup_steps=warm)
    optimizer = keras.optimizers.AdamW(rate, weight_decay=0.05)
    # Keras would match names by a pattern at each step, which torch.compile cannot follow.
    offsets_and_scales = [one for one in model.trainable_variables if re.search("bias|beta|gamma", one.name)]
    optimizer.exclude_from_weight_decay(offsets_and_scales)
    if scales_loss:
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, name="loss_scale_optimizer")
    loss = "categorical_crossentropy" if mixes else "sparse_categorical_crossentropy"
    model.compile(optimizer, loss, metrics=["accuracy"], jit_compile=compiles, auto_scale_loss=False)
    optimizer.build(model.trainable_variables)


def _unscaled(optimizer: Any) -> Any:
    return getattr(optimizer, "inner_optimizer", optimizer)
