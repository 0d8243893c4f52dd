"""Validation: an epoch's scores, and the temperature that calibrates its model, from one pass."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.augment.loader import Batches
from workbench.backend import keras
from workbench.models import calibration
from workbench.models.inference import Runner
from workbench.training.halves import HalfScore, Halves

_LEAST = 1e-7  # probability that counts in the loss, as in Keras


class Scores(NamedTuple):
    logs: dict[str, float]  # loss and accuracy
    temperature: float
    halves: Halves


def validate(
    model: Runner,
    batches: Batches,
    labels: NDArray[np.int32],
    halves: NDArray[np.uint8],
    callbacks: keras.callbacks.CallbackList,
    advance: Callable[[int], None],
) -> Scores:
    """Score all the validation images, and each half of them. `halves` has a 0 or a 1 for each image."""
    every = calibration.stride(len(labels), model.network.output_shape[-1])
    sample = []
    losses = np.zeros(2)
    right = np.zeros(2, int)
    done = 0
    callbacks.on_test_begin()
    with closing(batches.epoch()) as loaded:
        for step, batch in enumerate(loaded):
            callbacks.on_test_batch_begin(step)
            answers = model(batch.images)
            rows = slice(done, done + len(answers))
            sample.append(answers[-done % every :: every].copy())
            true_probabilities = answers[np.arange(len(answers)), labels[rows]]
            np.subtract.at(losses, halves[rows], np.log(np.clip(true_probabilities, _LEAST, 1)))
            np.add.at(right, halves[rows], answers.argmax(axis=1) == labels[rows])
            done = rows.stop
            logs = {"loss": float(losses.sum() / done), "accuracy": float(right.sum() / done)}
            callbacks.on_test_batch_end(step, logs)
            advance(1)
    callbacks.on_test_end(logs)
    temperature = calibration.helpful_temperature(np.concatenate(sample), labels[::every])
    counts = np.bincount(halves, minlength=2)
    if not counts.all():
        return Scores(logs, temperature, None)
    first, second = map(HalfScore, counts.tolist(), right.tolist(), (losses / counts).tolist())
    return Scores(logs, temperature, (first, second))
