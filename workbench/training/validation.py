"""Validation: an epoch's scores, and the temperature that calibrates its model, from one pass."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.backend import keras
from workbench.models import calibration
from workbench.models.inference import Runner
from workbench.pipeline.loader import Batches

_LEAST = 1e-7  # probability that counts in the loss, as in Keras


class Scores(NamedTuple):
    logs: dict[str, float]  # loss and accuracy
    temperature: float


def validate(
    model: Runner,
    batches: Batches,
    labels: NDArray[np.int32],
    callbacks: keras.callbacks.CallbackList,
    advance: Callable[[int], None],
) -> Scores:
    every = calibration.stride(len(labels), model.network.output_shape[-1])
    sample, loss, right, done = [], 0.0, 0, 0
    callbacks.on_test_begin()
    with closing(batches.epoch()) as loaded:
        for step, batch in enumerate(loaded):
            callbacks.on_test_batch_begin(step)
            answers, true = model(batch.images), labels[done : done + len(batch.images)]
            sample.append(answers[-done % every :: every].copy())
            loss -= float(np.log(np.clip(answers[np.arange(len(true)), true], _LEAST, 1)).sum(dtype=float))
            right += int((answers.argmax(axis=1) == true).sum())
            done += len(true)
            logs = {"loss": loss / done, "accuracy": right / done}
            callbacks.on_test_batch_end(step, logs)
            advance(1)
    callbacks.on_test_end(logs)
    return Scores(logs, calibration.fit_temperature(np.concatenate(sample), labels[::every]))
