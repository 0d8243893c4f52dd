"""Trainer: a Keras model on the loader's batches, one epoch at a time, under any backend.

Each epoch is a `fit` of its own. The trainer calls the user's callbacks itself, so that they see one long `fit`.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import Watcher, stage
from workbench.augment.batches import as_tf_data
from workbench.augment.loader import Batch, Batches, Loader
from workbench.augment.range_mismatch import evaluation_recipe
from workbench.augment.recipe import Recipe
from workbench.augment.traits import seeded
from workbench.backend import keras
from workbench.data.subsets import TrainingData, balanced_sample
from workbench.errors import WorkbenchError, listed
from workbench.image.preparation import reading_in
from workbench.models import anatomy, architectures, head, user_model
from workbench.models.device import BACKEND, Device, Runner, is_out_of_memory, seeded_dropout, skip_steps_together
from workbench.models.user_model import Compilation, UserModel
from workbench.training.callbacks import Monitor, check_watched
from workbench.training.options import RunSettings
from workbench.training.run import Run
from workbench.training.state import METRICS, EpochScores, HalfScore, RunState, checkpoint_path

WARM_UP = 0.1  # of the steps
_LEAST_PROBABILITY = 1e-7  # the loss clips probabilities to this, as Keras does
# A run of no epochs takes these numbers of training images: for its training scores, and to find its model's range.
_SCORED_SAMPLE = 500
_TRIED_SAMPLE = 64
_RATE_SETTERS = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)
_UNSUITED_LABELS = (
    "Your model's loss or metrics fail on the first batch. They must all take the same labels: a sparse loss takes "
    "class numbers, and metrics such as Precision, AUC and F1Score take one-hot labels."
)


class Trainer:
    """A model with its batches and callbacks. Use it inside `device.scope()`, and call `start` or `restore` first."""

    model: keras.Model  # gives probabilities, and is saved
    fitted: keras.Model  # `fit` is called on this. With the user's own loss, it ends at the outputs that the loss takes

    def __init__(
        self,
        state: RunState,
        data: TrainingData,
        recipe: Recipe,
        given_model: UserModel | None,
        earlier: Run | None,
        device: Device,
        callbacks: list[Any],
    ) -> None:
        self.state = state
        self.data = data
        self.recipe = recipe
        options = state.options
        self._given_model = given_model
        self._earlier = earlier
        self._compilation: Compilation | None = None
        self._device = device
        self._class_counts = np.bincount(data.train._class_indices, minlength=len(state.labels))
        self._tf_data: Any = None
        self._sample_scores: dict[str, float] = {}  # on the images that a pretrained model's head was fitted to

        # A resumed run keeps the black and white that it began with, however the dataset is read today.
        reading = [reading_in(state.preparations)] if state.epochs_done else []
        loader = Loader(data.train, channels=state.channels, preparations=reading)
        batch_size = options.batch_size
        # Each batch is a multiple of the devices, since a device that gets no image gives a loss of NaN.
        self.train = Batches(
            data.train, recipe, batch_size=batch_size, seed=options.seed, loader=loader, multiple_of=len(device.names)
        )
        self._evaluation_recipe = evaluation_recipe(recipe, data.train, loader)
        if data.validation._catalog is not data.train._catalog:
            loader = Loader(data.validation, channels=state.channels, preparations=[*reading, *data.preparations])
        self.validation = Batches(
            data.validation, self._evaluation_recipe, batch_size=batch_size, seed=None, loader=loader
        )
        if self.train.shape != self.validation.shape:
            raise WorkbenchError(
                f"The recipe gives {self.train.shape} in training but {self.validation.shape} in evaluation. Give "
                "both the same size."
            )
        for step in recipe:
            if options.model == "pretrained" and step.enabled and step.rescales:
                raise WorkbenchError(f"A pretrained model scales its input itself. Remove {step!r} from the recipe.")

        self.callbacks = keras.callbacks.CallbackList(
            callbacks, epochs=options.epochs, steps=self.train.steps, verbose=0
        )
        # Keras lets no callback set the rate of an optimizer that has a schedule.
        self._has_schedule = not any(isinstance(callback, _RATE_SETTERS) for callback in callbacks)

    @property
    def _options(self) -> RunSettings:
        return self.state.options

    def start(self, learning_rate: float | None, progress: Watcher) -> None:
        """Begin with a new model. `learning_rate` is the one that the user asked for, if any."""
        self.model = self._new_model()
        compilation = self._compilation
        if compilation and compilation.has_schedule and (learning_rate or not self._has_schedule):
            raise WorkbenchError(
                "Your model's optimizer has a schedule, so nothing else can set its rate.",
                advice="Leave out {learning_rate=}, and any callback that sets it.",
            )
        self.state.options = replace(self._options, learning_rate=learning_rate or self._default_rate())
        self._compile(0, self._device.mixed_precision)
        self.state.history = {name: [] for name in self._score_names()}
        if self._options.model == "pretrained":
            self._fit_head(progress)

    def restore(self, checkpoint: Path) -> None:
        """Load the weights and the optimizer's state, in whichever precision they were saved."""
        config = architectures.compile_config(checkpoint)
        was_compiled = user_model.OPTIMIZER_NAME in config
        had_schedule = "CosineDecay" in config
        if not was_compiled and had_schedule != self._has_schedule:
            raise WorkbenchError(
                f"{checkpoint.parent} was trained with {'no' if had_schedule else 'a'} callback that sets the "
                "learning rate. Resume it as it was, or train into another folder."
            )
        self.model = self._restored_model(checkpoint, was_compiled)
        if self._options.model == "pretrained":
            architectures.freeze(self.model)
        epoch = self.state.epochs_done - 1
        was_mixed = "LossScaleOptimizer" in config
        self._compile(epoch, was_mixed)
        if set(self._score_names()) != self.state.history.keys():
            raise _another_model(checkpoint, f"its scores are {listed(self.state.history)}")
        try:
            self.model.load_weights(checkpoint)
        except ValueError as error:
            raise _another_model(checkpoint, f"{error!s:.200}") from error
        if was_mixed != self._device.mixed_precision:
            values = list(map(keras.ops.convert_to_numpy, user_model.bare_optimizer(self.model).variables))
            self._compile(epoch, self._device.mixed_precision)
            user_model.bare_optimizer(self.model).set_weights(values)

    def run_epoch(self, monitor: Monitor) -> EpochScores | None:
        """Train and validate the next epoch. Return None if a callback cut it short."""
        epoch = self.state.epochs_done
        callbacks = self.callbacks
        if not self._options.epochs:
            with self._explained():
                return self._with_validation(self._sample_scores or self._score_sample(), monitor)
        if epoch and epoch == self._options.unfreeze_epoch:  # fine-tuning begins, with a new optimizer
            rate = float(keras.ops.convert_to_numpy(self.model.optimizer.learning_rate))
            self._compile(epoch, self._device.mixed_precision)
            if not self._has_schedule:  # keep the rate that a callback has set
                self.model.optimizer.learning_rate = rate
        callbacks.on_epoch_begin(epoch)
        relay = keras.callbacks.LambdaCallback(
            on_train_batch_begin=callbacks.on_train_batch_begin, on_train_batch_end=callbacks.on_train_batch_end
        )
        with self._explained():
            with seeded_dropout(self.model, self._options.seed, epoch) as seeding, self._inputs(epoch) as inputs:
                result = self.fitted.fit(
                    inputs,
                    callbacks=[*seeding, monitor, relay],
                    # A generator cannot tell its length, and Keras warns when one ends unannounced.
                    steps_per_epoch=None if BACKEND == "tensorflow" else self.train.steps,
                    shuffle=False,
                    verbose=0,
                )
            if self.fitted.stop_training and monitor.steps_done < self.train.steps:
                return None
            training_logs = {name: values[0] for name, values in result.history.items()}
            scores = self._with_validation(training_logs, monitor)
        callbacks.on_epoch_end(epoch, dict(scores.logs))
        return scores

    def save(self, checkpoint: Path) -> None:
        with files.replacing(checkpoint, durable=True) as draft, files.explained(f"write {checkpoint}"):
            architectures.save(self.model, draft)

    def _default_rate(self) -> float:
        """Return the rate that the model was compiled with, or that it had in the run to start from."""
        earlier = self._earlier
        if self._compilation and self._compilation.rate:
            return float(f"{self._compilation.rate:.6g}")  # without the rounding error of float32
        if earlier is None or self._given_model is not None or not self._options.epochs:
            return self._options.learning_rate
        config = architectures.compile_config(checkpoint_path(earlier._checked_folder(), earlier.best_epoch))
        if user_model.OPTIMIZER_NAME in config:
            raise WorkbenchError(
                f"The model of {earlier.path} was compiled, and a run does not keep its loss and metrics.",
                advice="Give it again as {model=}, or give {learning_rate=} to continue with AdamW and cross-entropy.",
            )
        return earlier._state.options.learning_rate

    # Scoring

    def _with_validation(self, training_logs: dict[str, Any], monitor: Monitor) -> EpochScores:
        """Validate the model, and join those scores with the ones from training."""
        scores = self._validate(monitor)
        validation_logs = scores.logs | self._compiled_scores(self.validation, self.data.labels)
        validation_logs["accuracy"] = scores.logs["accuracy"]  # ours, so that it agrees with the halves' scores
        monitor.check_finite(validation_logs["loss"])
        logs = training_logs | {f"val_{name}": value for name, value in validation_logs.items()}
        # A metric may have a value for each class.
        means = {name: float(np.mean(keras.ops.convert_to_numpy(value))) for name, value in logs.items()}
        return scores._replace(logs=means)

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
                sample.append(probabilities[np.arange(rows.start, rows.stop) % stride == 0])
                of_true_class = probabilities[np.arange(len(probabilities)), labels[rows]]
                np.subtract.at(losses, halves[rows], np.log(np.clip(of_true_class, _LEAST_PROBABILITY, 1)))
                np.add.at(right, halves[rows], probabilities.argmax(axis=1) == labels[rows])
                done = rows.stop
                logs = {"loss": float(losses.sum() / done), "accuracy": float(right.sum() / done)}
                self.callbacks.on_test_batch_end(step, logs)
                monitor.report(1)
        self.callbacks.on_test_end(logs)
        temperature = 1.0  # the user's own model may not end in a linear layer that a temperature could divide
        if not self._options.has_user_model:
            temperature = head.helpful_temperature(np.concatenate(sample), labels[::stride])
        counts = np.bincount(halves, minlength=2)
        if not counts.all():
            return EpochScores(logs, temperature, None)
        first, second = map(HalfScore, counts.tolist(), right.tolist(), (losses / counts).tolist())
        return EpochScores(logs, temperature, (first, second))

    def _compiled_scores(self, batches: Batches, labels: NDArray[np.int32], steps: int = 0) -> dict[str, Any]:
        """Score some images by the loss and the metrics that the user compiled their model with, if they did."""
        if self._compilation is None:
            return {}
        batch_size = self._options.batch_size
        targets = map(self._compilation.targets, np.split(labels, range(batch_size, len(labels), batch_size)))
        steps = steps or batches.steps
        inputs = ((batches.load(0, step).images, target) for step, target in zip(range(steps), targets, strict=False))
        return self.fitted.evaluate(inputs, steps=steps, return_dict=True, verbose=0)

    def _score_names(self) -> list[str]:
        """List what each epoch will report, and check that the callbacks watch nothing else."""
        with self._explained(otherwise=_UNSUITED_LABELS):
            tried = self._compiled_scores(self.validation, self.data.labels, steps=1)
        names = list(METRICS)
        for name in tried:
            if name not in METRICS:
                names += [name, f"val_{name}"]
        check_watched(self.callbacks.callbacks, names)
        return names

    # The model to begin with

    def _new_model(self) -> keras.Model:
        """Build the model, and give it the weights of the run to start from, if there is one."""
        options = self._options
        shape = self.train.shape
        classes = self.state.classes
        run = self._earlier
        earlier = run._load(self._device, run.best_epoch, calibrated=False) if run else None
        if self._given_model is not None:
            model = self._user_classifier(self._given_model, earlier)
        elif earlier:
            with seeded(options.seed):
                model = anatomy.resized(earlier, shape, len(classes))
        else:
            model = architectures.build(
                options.model, shape, len(classes), steps=self.train.steps, preset=options.preset, seed=options.seed
            )
        if run:
            columns = run._state.classes.indices_of(classes)[: len(classes)]
            anatomy.copy_weights(earlier, model, columns.tolist())
            if options.model == "pretrained":
                architectures.freeze(model)
        return model

    def _user_classifier(self, given_model: UserModel, earlier: keras.Model | None) -> keras.Model:
        """Wrap the user's model, and try whether it can be saved and loaded."""
        shape = self.train.shape
        model = self._user_model(given_model)
        images = self.validation.load(0, 0).images
        scale = user_model.input_scale(model, images)
        if earlier:  # its weights need the range that they learned on, which its first layer gave them
            scale = getattr(earlier.layers[1], "scale", 1)
        else:
            user_model.check_preprocessing(model, images)
            if scale == 1 and not self._options.epochs and self._learned_on_bytes(model):
                scale = 255
        note = f"Your model expects values from 0 to {scale:,}, so it gets values in that range."
        if scale > 1 and note not in self.state.notes:
            self.state.notes.append(note)
        classifier = user_model.classifier(model, shape, scale)
        copy = user_model.reloaded(classifier, images[:2])
        if model is given_model:  # a built model stays as it is, so that every run from it begins alike
            architectures.set_policy(copy, self._device.policy)
            return copy
        anatomy.keep_head_in_float32(classifier)
        return classifier

    def _learned_on_bytes(self, model: keras.Model) -> bool:
        """Tell whether a trained model with no scaling of its own is clearly more often right on 0 to 255."""
        batches, labels = self._sample(_TRIED_SAMPLE)

        def is_right(scale: int) -> NDArray[np.bool_]:
            classifier = user_model.classifier(model, self.train.shape, scale)
            return self._outputs(classifier, batches).argmax(axis=1) == labels

        gains = is_right(255).astype(int) - is_right(1)
        return bool(gains.sum() > 2 * np.sqrt(np.count_nonzero(gains)))  # McNemar's test

    def _user_model(self, given_model: UserModel) -> keras.Model:
        """Build the user's model, and take over how it was compiled."""
        with seeded(self._options.seed):  # initializers take their seeds from Python's generator
            model = user_model.built(given_model, self.train.shape, len(self.state.labels))
        if model.compiled and model.optimizer:
            self._compilation = Compilation(model, self.train.shape)
            if self._compilation.takes_indices and self.train.has_probabilities:
                raise WorkbenchError(
                    "The recipe mixes examples, and your model's loss takes one class for each. Compile it with a loss "
                    "for one-hot labels, such as CategoricalCrossentropy."
                )
        return model

    def _restored_model(self, checkpoint: Path, was_compiled: bool) -> keras.Model:
        """Load a checkpoint's own model, since a later release may build or wrap one differently."""
        expected = None if self._given_model is None else self._user_model(self._given_model)
        custom = anatomy.custom_objects(expected) if expected else []
        if self._earlier:
            custom += self._earlier._custom
        model = architectures.load_checkpoint(checkpoint, self._device.policy, custom)
        if expected and anatomy.shapes_of(expected.weights) != anatomy.shapes_of(model.weights):
            raise _another_model(checkpoint, "its weights have other shapes")
        if not was_compiled:
            self._compilation = None
        elif not self._compilation:
            raise _another_model(checkpoint, "it was compiled")
        return model

    # One pass over a sample of the training images

    def _sample(self, count: int) -> tuple[Batches, NDArray[np.int32]]:
        """Return the batches and the labels of a sample that has every class, with no augmentation."""
        options = self._options
        sample = balanced_sample(self.data.train, count, options.seed)
        batches = Batches(
            sample, self._evaluation_recipe, batch_size=options.batch_size, seed=None, loader=self.train.loader
        )
        return batches, sample._class_indices

    def _outputs(self, network: keras.Model, batches: Batches, advance: Callable[[int], None] | None = None) -> NDArray:
        runner = Runner(network, self._device)
        outputs = []
        with self._explained():
            for batch in batches.epoch():
                outputs.append(runner(batch.images))
                if advance:
                    advance(len(batch.images))
        return np.concatenate(outputs)

    def _score_sample(self) -> dict[str, Any]:
        batches, labels = self._sample(_SCORED_SAMPLE)
        logits = head.as_logits(self._outputs(self.model, batches))
        return head.scores(logits, labels) | self._compiled_scores(batches, labels)

    def _fit_head(self, progress: Watcher) -> None:
        """Fit a pretrained model's last layer to the features of the training images."""
        options = self._options
        batches, labels = self._sample(head.MAX_IMAGES if options.epochs else head.MAX_IMAGES_ALONE)
        with stage(progress, "Fitting the last layer", len(labels)) as advance:
            features = self._outputs(architectures.extractor(self.model), batches, advance)
        prior = self._class_counts > 0 if options.balance_classes else self._class_counts
        logits = head.set_head(self.model, features, labels, prior)
        self._sample_scores = head.scores(logits, labels)

    # Keras's `compile` and `fit`

    def _compile(self, epoch: int, scales_loss: bool) -> None:
        """Compile the model for the phase that this epoch is in: frozen, or fine-tuning."""
        options = self._options
        epochs = options.unfreeze_epoch
        if options.fine_tune and epoch >= options.unfreeze_epoch:
            architectures.unfreeze(self.model)
            epochs = options.epochs - options.unfreeze_epoch
        steps = max(1, epochs) * self.train.steps if self._has_schedule else None
        compilation = self._compilation
        compile_model(
            self.model,
            options.learning_rate,
            steps,
            self._device.compiles,
            scales_loss,
            mixes=self.train.has_probabilities,
            optimizer=compilation.optimizer(options.learning_rate) if compilation else None,
        )
        if scales_loss and len(self._device.names) > 1:
            skip_steps_together(self.model.optimizer)
        self.fitted = compilation.fitted(self.model) if compilation else self.model
        if BACKEND == "tensorflow" and not compilation and len(self._device.names) == 1:
            # Make the metrics' variables now. If the training step made them, TensorFlow would trace it twice.
            answers = np.zeros((1, len(self.state.labels)), np.float32)
            self.model.compute_metrics(None, self.train.no_labels(1), answers)

    @contextmanager
    def _inputs(self, epoch: int) -> Iterator[Any]:
        """Yield what `fit` takes: tf.data under TensorFlow, which prefetches no other input, or else a generator."""
        counts = self._class_counts
        weights = (counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)
        # tf.data holds on to these functions, so they must not keep the trainer and its model alive.
        state = self.state
        is_mixed = self.train.has_probabilities
        targets = self._compilation.targets if self._compilation else np.asarray

        def columns(batch: Batch) -> list[NDArray[Any]]:
            if not state.options.balance_classes:
                return [targets(batch.labels)]
            sample_weights = batch.labels @ weights if is_mixed else weights[batch.labels]
            return [targets(batch.labels), sample_weights]

        if BACKEND != "tensorflow":
            with closing(self.train.epoch(epoch)) as batches:
                yield ((batch.images, *columns(batch)) for batch in batches)
            return
        if self._tf_data is None:
            # `fit` may start a pass that it does not use, so counting passes would give the wrong epoch.
            self._tf_data = as_tf_data(self.train, columns, lambda: state.epochs_done)
        yield self._tf_data

    @contextmanager
    def _explained(self, otherwise: str = "") -> Iterator[None]:
        """Turn the framework's errors back into ones that a user can act on. `otherwise` explains any other error."""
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
            if otherwise and not cause:
                raise WorkbenchError(otherwise) from error
            raise


def compile_model(
    model: keras.Model,
    peak_rate: float,
    steps: int | None,
    compiles: bool,
    scales_loss: bool,
    *,
    mixes: bool = False,
    optimizer: Any = None,
) -> None:
    """Compile for cross-entropy, by default with AdamW. Scaling the loss keeps small gradients alive in float16."""
    optimizer = optimizer or _adamw(model, float(peak_rate), steps)
    if scales_loss:
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, name="loss_scale_optimizer")
    loss = "categorical_crossentropy" if mixes else "sparse_categorical_crossentropy"
    model.compile(optimizer, loss, metrics=["accuracy"], jit_compile=compiles, auto_scale_loss=False)
    optimizer.build(model.trainable_variables)


def _adamw(model: keras.Model, rate: float, steps: int | None) -> Any:
    """Make AdamW with a rate that warms up and then follows a cosine to zero. With no `steps` the rate is constant."""
    if steps is not None:
        warm = int(WARM_UP * steps)
        rate = keras.optimizers.schedules.CosineDecay(rate / 10, steps - warm, warmup_target=rate, warmup_steps=warm)
    optimizer = keras.optimizers.AdamW(rate, weight_decay=0.05)
    # Keras would match names by a pattern at each step, which torch.compile cannot follow.
    optimizer.exclude_from_weight_decay(
        [variable for variable in model.trainable_variables if re.search("bias|beta|gamma", variable.name)]
    )
    return optimizer


def _another_model(checkpoint: Path, difference: str) -> WorkbenchError:
    return WorkbenchError(
        f"{checkpoint} does not fit this model: {difference}. Resume with the model that it was trained with."
    )
