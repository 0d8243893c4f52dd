"""Runner: a model on its device, one batch at a time."""

import logging
from typing import Any, NamedTuple

import numpy as np

from workbench.backend import keras
from workbench.models.device import Device


class Runner(NamedTuple):
    network: Any  # built or loaded on the device
    device: Device

    def __call__(self, batch: Any) -> Any:
        """A float32 array for each of the model's outputs."""
        network, compiles = self.network, self.device.compiles
        if network.predict_function is None or network.jit_compile != compiles:
            network.jit_compile, network.predict_function = compiles, None

        def is_news(record: logging.LogRecord) -> bool:
            """TensorFlow counts the first calls of all models together, and warns from the fifth model on."""
            return "tf.function retracing" not in record.getMessage()

        logger = logging.getLogger("tensorflow")
        logger.addFilter(is_news)
        try:
            with self.device.placed(), self.device.explained():
                outputs = network.predict_on_batch(batch)
        finally:
            logger.removeFilter(is_news)
        # Each of several devices answers for the whole batch.
        return keras.tree.map_structure(lambda output: np.asarray(output[: len(batch)], np.float32), outputs)
