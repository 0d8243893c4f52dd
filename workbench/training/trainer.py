"""Trainer: a Keras model on the loader's batches, one epoch at a time, under any backend.

Each epoch is a `fit` of its own. The trainer calls the user's callbacks itself, so that they see one long `fit`.
"""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import Watcher, stage
from workbench.augment.batches import as_tf_data
from workbench.augment.lint import evaluation_recipe
from workbench.augment.loader import Batch, Batches, Loader
from workbench.augment.recipe import Recipe
from workbench.backend import keras
from workbench.data.subsets import TrainingData
from workbench.errors import WorkbenchError
from workbench.image.preparation import reading_in
from workbench.models import architectures, head
from workbench.models.architectures import ModelFunction
from workbench.models.device import BACKEND, Device, Runner, is_out_of_memory, seeded_dropout, skip_steps_together
from workbench.training.callbacks import Monitor
from workbench.training.state import HalfScore, Halves, RunState

WARM_UP = 0.1  # of the steps
_LEAST_PROBABILITY = 1e-7  # that counts in the loss, as in Keras
_RATE_SETTERS = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)


class EpochScores(NamedTuple):
    logs: dict[str, float]  # as Keras names them
    temperature: float
    halves: Halves


class Trainer:
    """Make and use it inside `device.scope()`, and call `start` or `restore` first."""

    model: keras.Model

    def __init__(
        self,
        state: RunState,
        data: TrainingData,
        recipe: Recipe,
        model_function: ModelFunction | None,
        device: Device,
        callbacks: list[Any],
    ) -> None:
        self.state = state
        self.data = data
        self.recipe = recipe
        self._options = options = state.options
        self._model_function = model_function
        self._device = device
        self._class_counts = np.bincount(data.train._class_indices, minlength=len(state.labels))
        self._tf_data: Any = None

        # A resumed run keeps the black and white that it began with, however the dataset is read today.
        reading = [reading_in(state.preparations)] if state.epochs_done else []
        loader = Loader(data.train, channels=state.channels, preparations=reading)
        size = options.batch_size
        # A device that is left with no image gives a loss of NaN.
        self.train = Batches(
            data.train, recipe, batch_size=size, seed=options.seed, loader=loader, multiple_of=len(device.names)
        )
        self._evaluation_recipe = evaluation_recipe(recipe, data.train, loader)
        if data.validation._catalog is not data.train._catalog:
            loader = Loader(data.validation, channels=state.channels, preparations=[*reading, *data.preparations])
        self.validation = Batches(data.validation, self._evaluation_recipe, batch_size=size, seed=None, loader=loader)
        if self.train.shape != self.validation.shape:
            raise WorkbenchError(
                f"The recipe gives {self.train.shape} in training but {self.validation.shape} in evaluation. "
                "Make them agree."
            )
        for step in recipe:
            if options.model == "pretrained" and step.enabled and step.rescales:
                raise WorkbenchError(
                    f"A pretrained model scales its input as it was trained to. Take {step!r} out of the recipe."
                )

        self.callbacks = keras.callbacks.CallbackList(
            callbacks, epochs=options.epochs, steps=self.train.steps, verbose=0
        )
        # Keras lets no callback set the rate of an optimizer that has a schedule.
        self._has_schedule = not any(isinstance(callback, _RATE_SETTERS) for callback in callbacks)

    def start(self, progress: Watcher) -> None:
        """Begin with a new model."""
        self.model = self._new_model()
        self._compile(0, self._device.scales_loss)
        if self._options.model == "pretrained":
            self._fit_head(progress)

    def restore(self, checkpoint: Path) -> None:
        """Load the weights and the optimizer's state, in whichever precision they were saved."""
        config = architectures.compile_config(checkpoint)
        if ("CosineDecay" in config) != self._has_schedule:
            raise WorkbenchError(
                f"{checkpoint.parent} was trained with {'a' if self._has_schedule else 'no'} callback that sets the "
                "learning rate. Resume it as it was, or train into another folder."
            )
        if self._model_function:
            self.model = self._new_model()
        else:  # a later release may build a built-in model differently
            self.model = architectures.load_checkpoint(checkpoint, self._device.policy)
        if self._options.model == "pretrained":
            architectures.freeze(self.model)
        epoch = self.state.epochs_done - 1
        scaled_loss = "LossScaleOptimizer" in config
        self._compile(epoch, scaled_loss)
        try:
            self.model.load_weights(checkpoint)
        except ValueError as error:
            raise WorkbenchError(
                f"{checkpoint} does not fit this model: {error!s:.200} Resume with the model that it was trained with."
            ) from error
        if scaled_loss != self._device.scales_loss:
            values = list(map(keras.ops.convert_to_numpy, self._inner_optimizer().variables))
            self._compile(epoch, self._device.scales_loss)
            self._inner_optimizer().set_weights(values)

    def run_epoch(self, monitor: Monitor) -> EpochScores | None:
        """Train and validate the next epoch. Return None if a callback cut it short."""
        epoch = self.state.epochs_done
        callbacks = self.callbacks
        if epoch and epoch == self._options.unfreeze_epoch:
            rate = float(keras.ops.convert_to_numpy(self.model.optimizer.learning_rate))
            self._compile(epoch, self._device.scales_loss)
            if not self._has_schedule:
                self.model.optimizer.learning_rate = rate
        callbacks.on_epoch_begin(epoch)
        relay = keras.callbacks.LambdaCallback(
            on_train_batch_begin=callbacks.on_train_batch_begin, on_train_batch_end=callbacks.on_train_batch_end
        )
        with self._explained():
            with seeded_dropout(self.model, self._options.seed, epoch) as seeding, self._inputs(epoch) as inputs:
                fitted = self.model.fit(
                    inputs,
                    callbacks=[*seeding, monitor, relay],
                    # A generator cannot tell its length, and Keras warns when one ends unannounced.
                    steps_per_epoch=None if BACKEND == "tensorflow" else self.train.steps,
                    shuffle=False,
                    verbose=0,
                )
            if self.model.stop_training and monitor.steps_done < self.train.steps:
                return None
            scores = self._validate(monitor)
        monitor.check_finite(scores.logs["loss"])
        logs = {name: float(values[0]) for name, values in fitted.history.items()}
        logs |= {f"val_{name}": value for name, value in scores.logs.items()}
        callbacks.on_epoch_end(epoch, dict(logs))
        return scores._replace(logs=logs)

    def save(self, checkpoint: Path) -> None:
        with files.replacing(checkpoint, durable=True) as draft, files.explained(f"write {checkpoint}"):
            self.model.save(draft)

    def _validate(self, monitor: Monitor) -> EpochScores:
        """Score all the validation images and each half of them, and fit the temperature, in one pass."""
        runner = Runner(self.model, self._device)
        labels = self.data.labels
        halves = self.data.seen.halves  # 0 or 1 for each image
        stride = head.temperature_stride(len(labels), len(self.state.labels))
        sample = []
        losses = np.zeros(2)
        right = np.zeros(2, int)
        done = 0
        self.callbacks.on_test_begin()
        with closing(self.validation.epoch()) as batches:
            for step, batch in enumerate(batches):
                self.callbacks.on_test_batch_begin(step)
                probabilities = runner(batch.images)
                rows = slice(done, done + len(probabilities))
                sample.append(probabilities[-done % stride :: stride].copy())
                of_true_class = probabilities[np.arange(len(probabilities)), labels[rows]]
                np.subtract.at(losses, halves[rows], np.log(np.clip(of_true_class, _LEAST_PROBABILITY, 1)))
                np.add.at(right, halves[rows], probabilities.argmax(axis=1) == labels[rows])
                done = rows.stop
                logs = {"loss": float(losses.sum() / done), "accuracy": float(right.sum() / done)}
                self.callbacks.on_test_batch_end(step, logs)
                monitor.report(1)
        self.callbacks.on_test_end(logs)
        temperature = 1.0  # the user's own model may not end in a linear layer that could take another
        if not self._model_function:
            temperature = head.helpful_temperature(np.concatenate(sample), labels[::stride])
        counts = np.bincount(halves, minlength=2)
        if not counts.all():
            return EpochScores(logs, temperature, None)
        first, second = map(HalfScore, counts.tolist(), right.tolist(), (losses / counts).tolist())
        return EpochScores(logs, temperature, (first, second))

    def _new_model(self) -> keras.Model:
        options = self._options
        return architectures.build(
            self._model_function or options.model,
            self.train.shape,
            len(self.state.labels),
            steps=self.train.steps,
            preset=options.preset,
            seed=options.seed,
        )

    def _fit_head(self, progress: Watcher) -> None:
        """Fit a pretrained model's last layer to a sample that has every class."""
        train = self.data.train
        options = self._options
        sample = train.select(train.indices[head.balanced_sample(train._class_indices, options.seed)])
        batches = Batches(
            sample, self._evaluation_recipe, batch_size=options.batch_size, seed=None, loader=self.train.loader
        )
        extractor = Runner(architectures.extractor(self.model), self._device)
        features = []
        with stage(progress, "Fitting the last layer", len(sample)) as advance, self._explained():
            for batch in batches.epoch():
                features.append(extractor(batch.images))
                advance(len(batch.images))
        prior = self._class_counts > 0 if options.balance_classes else self._class_counts
        head.set_head(self.model, np.concatenate(features), sample._class_indices, prior)

    def _compile(self, epoch: int, scales_loss: bool) -> None:
        """Compile the model for the phase that this epoch is in: frozen, or fine-tuning."""
        options = self._options
        epochs = options.unfreeze_epoch
        if options.fine_tune and epoch >= options.unfreeze_epoch:
            architectures.unfreeze(self.model)
            epochs = options.epochs - options.unfreeze_epoch
        steps = epochs * self.train.steps if self._has_schedule else None
        mixes = self.train.has_probabilities
        compile_model(self.model, options.learning_rate, steps, self._device.compiles, scales_loss, mixes=mixes)
        if scales_loss and len(self._device.names) > 1:
            skip_steps_together(self.model.optimizer)

    def _inner_optimizer(self) -> Any:
        """Return AdamW itself, without any loss scaling around it."""
        return getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)

    @contextmanager
    def _inputs(self, epoch: int) -> Iterator[Any]:
        """Yield what `fit` takes: tf.data for TensorFlow, which prefetches nothing else, or a plain generator."""
        counts = self._class_counts
        weights = (counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)
        # tf.data holds on to these functions, so they must not keep the trainer and its model alive.
        state = self.state
        is_mixed = self.train.has_probabilities

        def columns(batch: Batch) -> list[NDArray[Any]]:
            if not state.options.balance_classes:
                return [batch.labels]
            return [batch.labels, batch.labels @ weights if is_mixed else weights[batch.labels]]

        if BACKEND != "tensorflow":
            with closing(self.train.epoch(epoch)) as batches:
                yield ((batch.images, *columns(batch)) for batch in batches)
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
            cause = self.train.error or self.validation.error
            if cause and cause is not error:
                raise cause from None
            raise


def compile_model(
    model: keras.Model, peak_rate: float, steps: int | None, compiles: bool, scales_loss: bool, *, mixes: bool = False
) -> None:
    """Compile with AdamW, at a rate that warms up and then follows a cosine to zero. With no `steps` it is constant."""
    rate = float(peak_rate)
    if steps is not None:
        warm = int(WARM_UP * steps)
        rate = keras.optimizers.schedules.CosineDecay(rate / 10, steps - warm, warmup_target=rate, warmup_steps=warm)
    optimizer = keras.optimizers.AdamW(rate, weight_decay=0.05)
    # Keras would match names by a pattern at each step, which torch.compile cannot follow.
    optimizer.exclude_from_weight_decay(
        [variable for variable in model.trainable_variables if re.search("bias|beta|gamma", variable.name)]
    )
    if scales_loss:
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, name="loss_scale_optimizer")
    loss = "categorical_crossentropy" if mixes else "sparse_categorical_crossentropy"
    model.compile(optimizer, loss, metrics=["accuracy"], jit_compile=compiles, auto_scale_loss=False)
    optimizer.build(model.trainable_variables)
