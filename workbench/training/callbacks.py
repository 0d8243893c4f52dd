"""What watches a run as it trains: the progress monitor, the user's Keras callbacks, and TensorBoard."""

import math
import string
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from workbench.augment.loader import Batches
from workbench.backend import keras
from workbench.errors import WorkbenchError, brief, listed
from workbench.image import codec
from workbench.image.pixels import Pixels
from workbench.training.state import RunState


class Monitor(keras.callbacks.Callback):
    """Reports progress after every batch, so that a `progress` function that raises stops the run at once."""

    def __init__(self, batches: Batches, state: RunState, advance: Callable[..., None]) -> None:
        super().__init__()
        self._state = state
        self._advance = advance
        self._ready_times: dict[int, float] = {}  # when the input pipeline finished each batch
        self._last_end = 0.0
        self._seconds_waited = 0.0
        self._seconds_spent = 0.0
        self._timed_batches = 0
        self._logs: dict[str, float] = {}
        self.steps_done = 0  # in this epoch
        batches.on_batch = lambda step: self._ready_times.update({step: time.perf_counter()})

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.steps_done = batch + 1
        self._logs = {name: float(logs[name]) for name in ("loss", "accuracy")}
        self.check_finite(self._logs["loss"])
        # A batch is timed from the end of the one before, since some backends fetch it before they announce it.
        now = time.perf_counter()
        if batch:  # an epoch's first batch also pays for starting the loader, or for compiling
            self._seconds_spent += now - self._last_end
            self._seconds_waited += max(0.0, self._ready_times.pop(batch, 0.0) - self._last_end)
            self._timed_batches += 1
        self._last_end = now
        self.report(1)

    def check_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise WorkbenchError(
                f"The loss became {loss} in epoch {self._state.epochs_done + 1}, so training stopped.",
                advice=f"Lower {{learning_rate=}} from {self._state.options.learning_rate:g}, and lint the recipe.",
            )

    def report(self, batches: int) -> None:
        state = self._state
        epoch = min(state.epochs_done + 1, state.options.epochs)
        text = f"epoch {epoch}/{state.options.epochs}" if epoch else "scoring"
        if state.epochs_done:
            text += f", validation {state.history['val_accuracy'][-1]:.3f}"
        seconds = self._seconds_spent or 1
        self._advance(
            batches,
            text=text,
            epoch=epoch,
            history=state.history,
            images_per_second=self._timed_batches * state.options.batch_size / seconds,
            input_share=self._seconds_waited / seconds,
            **self._logs,
        )


def checked_callbacks(callbacks: Any) -> list[Any]:
    """Return the user's callbacks as a list, or refuse those that cannot work here."""
    if callbacks is None:
        return []
    callbacks = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for callback in callbacks:
        if not isinstance(callback, keras.callbacks.Callback):
            raise WorkbenchError(
                f"{brief(callback)} is not a Keras callback. Give instances, such as keras.callbacks.CSVLogger(path)."
            )
        if isinstance(callback, keras.callbacks.BackupAndRestore):
            raise WorkbenchError(
                "BackupAndRestore would load weights that the run does not know of.",
                advice="Leave it out: every epoch is saved, and {resume=True} continues from the last.",
            )
    return callbacks


def check_watched(callbacks: Sequence[Any], scores: Iterable[str]) -> None:
    """Refuse a callback that watches a score which the run does not have, or puts one into a file's name."""
    names = list(scores)
    known = {*names, "epoch", "batch", "learning_rate"}
    for callback in callbacks:
        watched = [getattr(callback, "monitor", None)]
        if isinstance(callback, keras.callbacks.ModelCheckpoint):
            watched += [name for _, name, _, _ in string.Formatter().parse(str(callback.filepath))]
        for name in watched:
            if isinstance(name, str) and name not in known:
                raise WorkbenchError(
                    f"{type(callback).__name__} watches {name!r}, and this run's scores are {listed(names)}. Choose "
                    "one of those, or compile your model with that metric."
                )
        # A callback may add a score for later callbacks to watch. Its name is then among the constants in its code.
        code = getattr(callback.on_epoch_end, "__code__", None)
        known.update(getattr(code, "co_consts", ()))


def log_to_tensorboard(folder: Path, epoch: int, scores: Mapping[str, float], images: Sequence[Pixels]) -> None:
    """Write an epoch's scores and images with TensorBoard's own classes, which need no TensorFlow."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.plugins.image.metadata import create_summary_metadata
    from tensorboard.plugins.scalar.summary_v2 import scalar_pb
    from tensorboard.summary.writer.event_file_writer import EventFileWriter
    from tensorboard.util.tensor_util import make_tensor_proto

    event = Event(wall_time=time.time(), step=epoch)
    for name, value in scores.items():
        event.summary.MergeFrom(scalar_pb(name, value))
    height, width, _ = images[0].shape
    content = [b"%d" % width, b"%d" % height, *(codec.encode(pixels, "png") for pixels in images)]
    metadata = create_summary_metadata(None, None)
    event.summary.value.add(tag="distorted", metadata=metadata, tensor=make_tensor_proto(content))
    with closing(EventFileWriter(str(folder))) as writer:
        writer.add_event(event)
