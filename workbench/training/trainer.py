"""Trainer: a Keras model on the loader's batches, one epoch at a time, under any backend."""

import json
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import Watcher, stage
from workbench.augment.recipe import Recipe
from workbench.backend import keras
from workbench.data.dataset import class_indices
from workbench.data.learning import TrainingData
from workbench.errors import WorkbenchError
from workbench.models import architectures, discriminant
from workbench.models.architectures import ModelFunction
from workbench.models.device import BACKEND, Device, is_out_of_memory, seeded_dropout
from workbench.models.inference import outputs
from workbench.pipeline.loader import Batch, Batches, Loader
from workbench.pipeline.ranges import evaluation_recipe
from workbench.pipeline.tf_data import as_tf_data
from workbench.training.monitor import Monitor
from workbench.training.state import State

WARM_UP = 0.1  # of the steps


class Trainer:
    """Make and use it inside `device.scope()`."""

    def __init__(
        self, state: State, data: TrainingData, recipe: Recipe, model: str | ModelFunction, device: Device
    ) -> None:
        self.state, self.data, self.recipe, self._device = state, data, recipe, device
        self._options = options = state.options
        loader = Loader(data.train, channels=state.channels)
        self._batches = partial(Batches, batch_size=options.batch_size, loader=loader)
        self.train = self._batches(data.train, recipe, seed=options.seed)
        self._fixed = evaluation_recipe(recipe, data.train, loader)
        self.validation = self._batches(
            data.validation, self._fixed, seed=None, as_probabilities=self.train.has_probabilities
        )
        if self.train.shape != self.validation.shape:
            raise WorkbenchError(
                f"The recipe gives {self.train.shape} in training but {self.validation.shape} in evaluation. "
                "Make them agree."
            )
        if model == "pretrained" and (rescaling := [step for step in recipe if step.enabled and step.rescales]):
            raise WorkbenchError(
                f"A pretrained model scales its input as it was trained to. Take {rescaling[0]!r} out of the recipe."
            )
        self._counts = np.bincount(class_indices(data.train), minlength=len(state.labels))
        self.model = architectures.build(
            model, self.train.shape, len(state.labels), steps=self.train.steps, preset=options.preset, seed=options.seed
        )
        self._tf_data: list[Any] = []
        self._compile(max(0, state.epochs_done - 1))

    def start_head(self, progress: Watcher) -> None:
        """Solve for a pretrained model's last layer, on a sample in which every class has its turn."""
        train = self.data.train
        sample = train.select(train.indices[discriminant.sample(class_indices(train), self._options.seed)])
        batches, features = self._batches(sample, self._fixed, seed=None), []
        extractor = architectures.extractor(self.model)
        with stage(progress, "Fitting the last layer", len(sample)) as advance, self._explained():
            for batch in batches.epoch():
                features.append(outputs(extractor, batch.images))
                advance(len(batch.images))
        prior = self._counts > 0 if self._options.balance_classes else self._counts
        discriminant.set_head(self.model, np.concatenate(features), class_indices(sample), prior)

    def restore(self, checkpoint: Path) -> None:
        """The weights and the optimizer's state, in whichever precision they were saved."""
        with zipfile.ZipFile(checkpoint) as archive:
            scaled_loss = "LossScaleOptimizer" in json.dumps(json.loads(archive.read("config.json"))["compile_config"])
        epoch, differs = self.state.epochs_done - 1, scaled_loss != self._device.scales_loss
        if differs:
            self._compile(epoch, scales_loss=scaled_loss)
        try:
            self.model.load_weights(checkpoint)
        except ValueError as error:
            raise WorkbenchError(
                f"{checkpoint} does not fit this model: {error!s:.200} Resume with the model that it was trained with."
            ) from error
        if differs:
            saved = _unscaled(self.model.optimizer).variables
            self._compile(epoch)
            _unscaled(self.model.optimizer).set_weights([keras.ops.convert_to_numpy(one) for one in saved])

    def run_epoch(self, monitor: Monitor) -> dict[str, float]:
        epoch, options = self.state.epochs_done, self._options
        if epoch and epoch == options.unfreeze_epoch:
            self._compile(epoch)
        with (
            self._explained(),
            seeded_dropout(self.model, options.seed, epoch) as seeding,
            self._inputs(epoch) as inputs,
        ):
            # A generator cannot tell its length, and Keras warns when one ends unannounced.
            lengths = {"steps_per_epoch": self.train.steps, "validation_steps": self.validation.steps}
            fitted = self.model.fit(
                inputs[0],
                validation_data=inputs[1],
                callbacks=[*seeding, monitor],
                shuffle=False,
                verbose=0,
                **({} if BACKEND == "tensorflow" else lengths),
            )
        scores = {name: float(values[0]) for name, values in fitted.history.items()}
        monitor.check_finite(scores["val_loss"])
        return scores

    def save(self, checkpoint: Path) -> None:
        with files.replacing(checkpoint, durable=True) as draft, files.explained(f"write {checkpoint}"):
            self.model.save(draft)

    def _compile(self, epoch: int, *, scales_loss: bool | None = None) -> None:
        """For the phase that this epoch is in: frozen, or fine-tuning."""
        options = self._options
        epochs = options.unfreeze_epoch
        if options.fine_tune and epoch >= options.unfreeze_epoch:
            architectures.unfreeze(self.model)
            epochs = options.epochs - options.unfreeze_epoch
        scales_loss = self._device.scales_loss if scales_loss is None else scales_loss
        steps, mixes = epochs * self.train.steps, self.train.has_probabilities
        compile_model(self.model, options.learning_rate, steps, self._device.compiles, scales_loss, mixes=mixes)

    @contextmanager
    def _inputs(self, epoch: int) -> Iterator[list[Any]]:
        """What `fit` takes. TensorFlow overlaps its steps with tf.data alone; the others take plain generators."""
        weights = (self._counts.sum() / np.count_nonzero(self._counts) / np.maximum(self._counts, 1)).astype(np.float32)

        def labels(batch: Batch) -> list[NDArray[Any]]:
            return [batch.labels]

        def weighted(batch: Batch) -> list[NDArray[Any]]:
            return [batch.labels, batch.labels @ weights if self.train.has_probabilities else weights[batch.labels]]

        def tuples(batches: Batches, columns: Callable[[Batch], list[NDArray[Any]]]) -> Any:
            with closing(batches.epoch(epoch)) as loaded:
                yield from ((batch.images, *columns(batch)) for batch in loaded)

        feeds = [(self.train, weighted if self._options.balance_classes else labels), (self.validation, labels)]
        if BACKEND != "tensorflow":
            with ExitStack() as stack:
                yield [stack.enter_context(closing(tuples(*feed))) for feed in feeds]
            return
        # `fit` may start a pass that it does not use, so the epoch is asked for and not counted by passes.
        state = self.state
        self._tf_data = self._tf_data or [as_tf_data(*feed, lambda: state.epochs_done) for feed in feeds]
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
    model: keras.Model, peak_rate: float, steps: int, compiles: bool, scales_loss: bool, *, mixes: bool = False
) -> None:
    """AdamW, with a rate that warms up and then follows a cosine down to zero."""
    warm = int(WARM_UP * steps)
    schedule = keras.optimizers.schedules.CosineDecay(
        peak_rate / 10, steps - warm, warmup_target=float(peak_rate), warmup_steps=warm
    )
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=0.05)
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
