"""`keras` and `tf`, each started on first use, quietly and without taking all of a GPU's memory.

Keras runs on TensorFlow unless KERAS_BACKEND or Keras's own settings say "torch" or "jax".
"""

import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from workbench._util import capacity
from workbench.errors import WorkbenchError

keras: Any
tf: Any
startup_log: list[str] = []  # all that the frameworks printed while they started

# Notices, and the complaints of a CUDA build on a machine without a GPU. `doctor` explains those.
_NOISE = re.compile(
    r"^(WARNING: All log messages before|[IW]\d{4} |To enable the following instructions|Skipping registering GPU"
    r"|.*(cuInit|Unable to register cu\w+ factory)|=== Source Location Trace|external/xla/|\s*$)"
)
# Both are read once, as the framework starts. Errors still show.
_WHILE_STARTING = {"TF_CPP_MIN_LOG_LEVEL": "2", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_STARTING = threading.Lock()


def __getattr__(name: str) -> Any:
    if name not in ("keras", "tf"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with _STARTING, _quiet_start():
        try:
            module = import_module("keras" if name == "keras" else "tensorflow")
        except ImportError as error:
            needs = "Training needs Keras and its backend" if name == "keras" else "tf.data batches need TensorFlow"
            raise WorkbenchError(
                f"{needs}, which did not start: {error}. Install it, or the workbench again."
            ) from error
        if name == "keras" and module.backend.backend() != "tensorflow":
            _set_up(module.backend.backend())
        # If TensorFlow is there, Keras imports it under any backend as soon as it saves a model.
        with suppress(ImportError):
            _set_up("tensorflow")
    globals()[name] = module
    return module


def _set_up(framework: str) -> None:
    module = import_module(framework)
    cores = capacity.cores()
    is_limited = cores < capacity.machine_cores()
    if framework == "jax":
        module.devices()  # JAX starts only on first use, so use it while `_quiet_start` is in effect
    elif framework == "torch" and is_limited:
        module.set_num_threads(min(cores, module.get_num_threads()))
    elif framework == "tensorflow":
        with suppress(RuntimeError, ValueError):  # the user's own code has set TensorFlow up already
            for gpu in module.config.list_physical_devices("GPU"):
                module.config.experimental.set_memory_growth(gpu, True)
            if is_limited and not module.config.threading.get_intra_op_parallelism_threads():
                module.config.threading.set_intra_op_parallelism_threads(cores)


@contextmanager
def _quiet_start() -> Iterator[None]:
    """Filter the process's stderr, to which TensorFlow writes before any setting can quiet it."""
    added = {name: value for name, value in _WHILE_STARTING.items() if name not in os.environ}
    with tempfile.TemporaryFile() as caught:
        original = os.dup(2)
        os.dup2(caught.fileno(), 2)
        os.environ.update(added)
        try:
            yield
        finally:
            for name in added:
                os.environ.pop(name, None)
            os.dup2(original, 2)
            os.close(original)
            caught.seek(0)
            lines = caught.read().decode(errors="replace").splitlines()
            startup_log.extend(lines)
            sys.stderr.writelines(f"{line}\n" for line in lines if not _NOISE.match(line))
