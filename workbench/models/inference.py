"""Run a model on one batch."""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray


def outputs(model: Any, batch: Any) -> NDArray[np.float32]:
    """TensorFlow counts the first calls of all models together, and warns of retracing from the fifth model on."""

    def is_news(record: logging.LogRecord) -> bool:
        return "tf.function retracing" not in record.getMessage()

    logger = logging.getLogger("tensorflow")
    logger.addFilter(is_news)
    try:
        return np.asarray(model.predict_on_batch(batch), np.float32)
    finally:
        logger.removeFilter(is_news)
