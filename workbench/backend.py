"""TensorFlow and Keras, started quietly and without taking all of a GPU's memory."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from workbench.errors import WorkbenchError

# Notices, and the complaints of a CUDA build on a machine without a GPU. `doctor` explains those.
_NOISE = re.compile(
    r"^(WARNING: All log messages before|[IW]\d{4} |To enable the following instructions|Skipping registering GPU"
    r"|.*(cuInit|Unable to register cu\w+ factory)|=== Source Location Trace|external/xla/|\s*$)"
)
startup_log: list[str] = []  # all that TensorFlow printed while it started


@contextmanager
def _without_noise() -> Iterator[None]:
    """TensorFlow writes to the process's stderr before any setting can quiet it."""
    with tempfile.TemporaryFile() as caught:
        original = os.dup(2)
        os.dup2(caught.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)
            caught.seek(0)
            startup_log.extend(caught.read().decode(errors="replace").splitlines())
            sys.stderr.writelines(f"{line}\n" for line in startup_log if not _NOISE.match(line))


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # errors still show
os.environ.setdefault("KERAS_BACKEND", "tensorflow")
with _without_noise():
    try:
        import keras
        import tensorflow as tf
    except ImportError as error:
        raise WorkbenchError(
            f"Batches and training need TensorFlow, which did not start: {error}. Install the workbench again."
        ) from error
    for _gpu in tf.config.list_physical_devices("GPU"):
        with suppress(RuntimeError, ValueError):  # the user's own code has set the GPU up already
            tf.config.experimental.set_memory_growth(_gpu, True)

__all__ = ["keras", "startup_log", "tf"]
