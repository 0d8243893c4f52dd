"""Monitor: Keras's `fit`, watched batch by batch."""

import math
import time
from collections.abc import Callable
from typing import Any

from workbench.augment.loader import Batches
from workbench.backend import keras
from workbench.errors import WorkbenchError
from workbench.training.options import Options


class Monitor(keras.callbacks.Callback):
    """Reports every batch, so that a raising callback stops the run within one."""

    def __init__(
        self, train: Batches, options: Options, history: dict[str, list[float]], advance: Callable[..., None]
    ) -> None:
        super().__init__()
        self._options, self._history, self._advance = options, history, advance
        self._ready: dict[int, float] = {}  # when the input pipeline finished each batch
        self._ended = self._waited = self._spent = 0.0
        self._batches = 0
        self._logs: dict[str, float] = {}
        self.steps_done = 0  # in this epoch
        train.on_batch = lambda step: self._ready.__setitem__(step, time.perf_counter())

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.steps_done = batch + 1
        self._logs = {name: float(logs[name]) for name in ("loss", "accuracy")}
        self.check_finite(self._logs["loss"])
        # From one batch's end to the next one's, since some backends fetch a batch before they say that it begins.
        began, self._ended = self._ended, time.perf_counter()
        if batch:  # an epoch's first batch also pays for starting the loader, or for compiling
            self._spent += self._ended - began
            self._waited += max(0.0, self._ready.pop(batch, 0.0) - began)
            self._batches += 1
        self.report(1)

    def check_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise WorkbenchError(
                f"The loss became {loss} in epoch {len(self._history['loss']) + 1}, so training stopped.",
                advice=f"Lower {{learning_rate=}} from {self._options.learning_rate:g}, and lint the recipe.",
            )

    def report(self, batches: int) -> None:
        epoch, scores = min(len(self._history["loss"]) + 1, self._options.epochs), self._history["val_accuracy"]
        speed = self._batches * self._options.batch_size / (self._spent or 1)
        self._advance(
            batches,
            text=f"epoch {epoch}/{self._options.epochs}" + (f", validation {scores[-1]:.3f}" if scores else ""),
            epoch=epoch,
            history=self._history,
            images_per_second=speed,
            pictures_per_second=speed,
            input_share=self._waited / (self._spent or 1),
            **self._logs,
        )
