"""The user's Keras callbacks, which see one long `fit` although each epoch is a `fit` of its own."""

from collections.abc import Iterable
from typing import Any

from workbench.backend import keras
from workbench.errors import WorkbenchError, brief

_SET_THE_RATE = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)


def checked(callbacks: Any) -> list[Any]:
    given = list(callbacks) if isinstance(callbacks, Iterable) else [] if callbacks is None else [callbacks]
    for callback in given:
        if not isinstance(callback, keras.callbacks.Callback):
            raise WorkbenchError(
                f"{brief(callback)} is not a Keras callback. Give instances, such as keras.callbacks.CSVLogger(path)."
            )
        if isinstance(callback, keras.callbacks.BackupAndRestore):
            raise WorkbenchError(
                "BackupAndRestore would load weights behind the run's back.",
                advice="Leave it out: every epoch is saved, and {resume=True} goes on from the last.",
            )
    return given


def set_the_rate(callbacks: list[Any]) -> bool:
    """Keras lets none set the rate of an optimizer that has a schedule."""
    return any(isinstance(callback, _SET_THE_RATE) for callback in callbacks)


def batch_relay(callbacks: keras.callbacks.CallbackList) -> keras.callbacks.Callback:
    """For an epoch's `fit`. The trainer itself tells them of epochs and of validation."""
    return keras.callbacks.LambdaCallback(
        on_train_batch_begin=callbacks.on_train_batch_begin, on_train_batch_end=callbacks.on_train_batch_end
    )
