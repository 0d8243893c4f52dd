"""One epoch of Keras's `fit`, watched batch by batch."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from workbench.backend import keras, tf
from workbench.batches import Feed
from workbench.errors import WorkbenchError
from workbench.training.options import Options

WARM_UP = 0.1  # of the steps


def compile_phase(model: keras.Model, options: Options, is_thawed: bool, steps: int, xla: bool) -> None:
    """AdamW, with a rate that warms up and then follows a cosine down to zero."""
    total = steps * (options.epochs - options.thaw_epoch if is_thawed else options.thaw_epoch)
    peak, warm = options.learning_rate, int(WARM_UP * total)
    schedule = keras.optimizers.schedules.CosineDecay(
        peak / 10, total - warm, warmup_target=float(peak), warmup_steps=warm
    )
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=0.05)
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], jit_compile=xla)
    model.optimizer.build(model.trainable_variables)


class Monitor(keras.callbacks.Callback):
    """Reports every batch, of validation too, so that a raising callback stops the run within one."""

    def __init__(
        self, train: Feed, options: Options, history: dict[str, list[float]], advance: Callable[..., None]
    ) -> None:
        super().__init__()
        self._options, self._history, self._advance = options, history, advance
        self._ready: dict[int, float] = {}  # when the input pipeline finished each batch
        self._began = self._waited = self._spent = 0.0
        self._batches = 0
        self._logs: dict[str, float] = {}
        train.on_batch = lambda step: self._ready.__setitem__(step, time.perf_counter())

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._began = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._logs = {name: float(logs[name]) for name in ("loss", "accuracy")}
        self.check_finite(self._logs["loss"])
        if batch:  # an epoch's first batch also pays for starting the pipeline, or for compiling
            self._spent += time.perf_counter() - self._began
            self._waited += max(0.0, self._ready.pop(batch, 0.0) - self._began)
            self._batches += 1
        self.report(1)

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        self.report(1)

    def check_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise WorkbenchError(
                f"The loss became {loss} in epoch {len(self._history['loss']) + 1}, so training stopped. Lower "
                f"learning_rate (now {self._options.learning_rate:g}), and check the recipe with wb.lint."
            )

    def report(self, batches: int) -> None:
        epoch, scores = min(len(self._history["loss"]) + 1, self._options.epochs), self._history["val_accuracy"]
        self._advance(
            batches,
            text=f"epoch {epoch}/{self._options.epochs}" + (f", validation {scores[-1]:.3f}" if scores else ""),
            epoch=epoch,
            history=self._history,
            pictures_per_second=self._batches * self._options.batch_size / (self._spent or 1),
            input_share=self._waited / (self._spent or 1),
            **self._logs,
        )


def run_epoch(
    model: keras.Model,
    feeds: tuple[Feed, Feed],
    datasets: tuple[Any, Any],
    epoch: int,
    options: Options,
    weights: dict[int, float] | None,
    monitor: Monitor,
) -> dict[str, float]:
    # Dropout's dice are not saved with a model, so each epoch sets them afresh.
    dice = [variable for variable in model.variables if "seed_generator" in variable.path]
    for number, variable in enumerate(dice):
        variable.assign([(options.seed * 1009 + number) % 2**31, (epoch * 100_003) % 2**31])
    with explained(options, *feeds):
        fitted = model.fit(
            datasets[0],
            validation_data=datasets[1],
            class_weight=weights,
            callbacks=[monitor],
            shuffle=False,
            verbose=0,
        )
    scores = {name: float(values[0]) for name, values in fitted.history.items()}
    monitor.check_finite(scores["val_loss"])
    return scores


@contextmanager
def explained(options: Options, *feeds: Feed) -> Iterator[None]:
    """Turn TensorFlow's errors back into the ones that a user can act on."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise WorkbenchError(
            f"The device ran out of memory with batch_size={options.batch_size}. Try "
            f"batch_size={max(1, options.batch_size // 2)} or smaller images, "
            "and shut down other notebooks on the GPU."
        ) from error
    except tf.errors.OpError as error:
        raise next((feed.error for feed in feeds if feed.error), error) from None
