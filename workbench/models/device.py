"""Where and in what precision a model runs, under any Keras backend."""

import logging
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from workbench._util.capacity import cores
from workbench.backend import keras
from workbench.errors import WorkbenchError, cause_of, check_choice, check_flags, counted

BACKEND: str = keras.backend.backend()
_BACKEND_NAMES = {"torch": "PyTorch", "jax": "JAX"}
_APPLE = "Apple silicon"
_FROM_THE_GPU = re.compile(r"(?i)cuda|cu?dnn|\bdnn\b|cublas|nccl|libdevice|ptx|triton|\bmps\b|\bxla\b|jit compilation")


class Device:
    """The named devices, or else the first GPU, or else the CPU. None turns an option on if it is faster."""

    def __init__(
        self, devices: Sequence[str] | None = None, mixed_precision: bool | None = None, xla: bool | None = None
    ) -> None:
        if xla is not None:
            check_flags(xla=xla)
        self._present = present()
        default = "GPU:0" if "GPU:0" in self._present else "CPU:0"
        devices = devices or default
        requested = devices if isinstance(devices, list | tuple) else [devices]
        self.names = list(dict.fromkeys(map(_normalized_name, requested)))
        for name in self.names:
            check_choice("A device", name, self._present)
        if len(self.names) > 1 and BACKEND != "tensorflow":
            raise WorkbenchError("Training on several devices needs TensorFlow. Name one, or unset KERAS_BACKEND.")
        self.is_gpu = self.names[0].startswith("GPU")
        self._is_default = self.names == [default]
        is_cuda = self.is_gpu and self._present[self.names[0]] != _APPLE
        self.mixed_precision = is_cuda if mixed_precision is None else mixed_precision
        # JAX is slow unless it compiles. PyTorch's compiler takes longer than most runs here, and needs a C compiler.
        if xla is None:
            xla = BACKEND == "jax" or (BACKEND == "tensorflow" and self.is_gpu)
        self.compiles = xla and len(self.names) == 1  # XLA cannot compile the exchange of gradients between devices

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Build and fit inside this, in the thread that trains: Keras keeps its precision by thread."""
        before = keras.config.dtype_policy()
        keras.config.set_dtype_policy(self.policy)
        try:
            with self.placed(), self.explained():
                yield
        finally:
            keras.config.set_dtype_policy(before)

    @property
    def policy(self) -> str:
        return "mixed_float16" if self.mixed_precision else "float32"

    @property
    def warning(self) -> str | None:
        """A warning if TensorFlow has no code for this card. TensorFlow says so only in a log that is turned off."""
        if not self.is_gpu or BACKEND != "tensorflow":
            return None
        tf = sys.modules[BACKEND]
        cards = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        if all(has_kernels(card["compute_capability"]) for card in cards if "compute_capability" in card):
            return None
        return "TensorFlow has no ready code for this GPU so it compiles some first, which can take 30 minutes"

    def placed(self) -> AbstractContextManager[Any]:
        """Return a context in which new variables and operations go to this device."""
        if len(self.names) > 1:
            return _mirrored(tuple(self.names)).scope()
        # Naming the default GPU would move tf.data's pipeline onto it too.
        if self._is_default:
            return nullcontext()
        # To PyTorch "cpu:0" is another device than "cpu", and the copies that it makes lose their gradients' flags.
        return keras.device("cpu" if BACKEND == "torch" and not self.is_gpu else self.names[0].lower())

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn a GPU's failure into an error that says how to run without it."""
        try:
            yield
        except Exception as error:
            if isinstance(error, WorkbenchError) or not self.is_gpu or not _FROM_THE_GPU.search(cause_of(error)):
                raise
            first = "Try {xla=False}, or run" if self.compiles else "Run"
            raise WorkbenchError(
                f"The GPU failed: {cause_of(error)}\n", advice=f'{first} without the GPU, with {{devices="CPU:0"}}.'
            ) from error

    def __str__(self) -> str:
        parts = [
            f"the GPU ({self._present[self.names[0]]})" if self.is_gpu else f"the CPU ({counted(cores(), 'core')})"
        ]
        if BACKEND != "tensorflow":
            parts.append(_BACKEND_NAMES.get(BACKEND, BACKEND))
        if len(self.names) > 1:
            parts.append(f"mirrored over {len(self.names)} devices")
        if self.mixed_precision:
            parts.append("mixed precision")
        if self.compiles:
            parts.append("torch.compile" if BACKEND == "torch" else "XLA")
        return ", ".join(parts)


class Runner(NamedTuple):
    """A model on its device, which answers one batch at a time."""

    network: Any  # built or loaded on the device
    device: Device

    def __call__(self, batch: Any) -> Any:
        """Return a float32 array for each of the model's outputs."""
        network = self.network
        if network.jit_compile != self.device.compiles:
            network.jit_compile = self.device.compiles
            network.predict_function = None
        # TensorFlow counts the first calls of all models together, and warns from the fifth model on.
        quiet = filtered_log("tensorflow", lambda record: "tf.function retracing" not in record.getMessage())
        with quiet, self.device.placed(), self.device.explained():
            outputs = network.predict_on_batch(batch)
        # Each of several devices answers for the whole batch.
        return keras.tree.map_structure(lambda output: np.asarray(output[: len(batch)], np.float32), outputs)


@contextmanager
def filtered_log(name: str, keep: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    """Let a library's logger pass only the records to `keep`."""
    logger = logging.getLogger(name)
    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)


@contextmanager
def seeded_dropout(model: keras.Model, seed: int, epoch: int) -> Iterator[list[Any]]:
    """Set a model's random state for an epoch, since checkpoints lack it. Yield the callbacks that `fit` needs."""
    seed_states = (variable for variable in model.variables if "seed_generator" in variable.path)
    for number, variable in enumerate(seed_states):
        variable.assign([(seed * 1009 + number) % 2**31, (epoch * 100_003) % 2**31])
    if BACKEND != "torch":
        yield []
        return
    torch = sys.modules["torch"]  # its Dropout uses the global generator
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        # Seed it only as the epoch begins, since a model's first `fit` takes numbers from it while it gets ready.
        yield [keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: torch.manual_seed(seed * 100_003 + epoch))]


def present() -> dict[str, str]:
    """List the devices that the backend reaches, by names such as "GPU:0", with the product name of each GPU."""
    framework = sys.modules[BACKEND]
    cpus = 1
    if BACKEND == "torch":
        gpus = [framework.cuda.get_device_name(number) for number in range(framework.cuda.device_count())]
        if framework.backends.mps.is_available():
            gpus = [_APPLE]
    elif BACKEND == "jax":
        gpus = [device.device_kind for device in framework.devices() if device.platform == "gpu"]
    else:
        config = framework.config
        cards = [config.experimental.get_device_details(card) for card in config.get_visible_devices("GPU")]
        names = [card.get("device_name", "of unknown make") for card in cards]
        # The user may have divided a card into several logical devices.
        gpus = [names[min(number, len(names) - 1)] for number in range(len(config.list_logical_devices("GPU")))]
        cpus = len(config.list_logical_devices("CPU"))
    devices = {f"GPU:{number}": name for number, name in enumerate(gpus)}
    return devices | {f"CPU:{number}": "" for number in range(cpus)}


def is_out_of_memory(error: Exception) -> bool:
    kinds = ("ResourceExhaustedError", "OutOfMemoryError")  # TensorFlow's and PyTorch's
    return type(error).__name__ in kinds or str(error).startswith(("RESOURCE_EXHAUSTED", "MPS backend out of memory"))


def has_kernels(capability: tuple[int, int]) -> bool:
    """Tell whether TensorFlow was compiled for a card. Its code for 8.0 runs on 8.0 to 8.9, and on nothing later."""
    header = Path(sys.modules["tensorflow"].sysconfig.get_include(), "third_party/gpus/cuda/cuda_config.h")
    built = re.search("TF_CUDA_COMPUTE_CAPABILITIES ([0-9, ]+)", header.read_text()) if header.is_file() else None
    if not built:  # there is no way to tell
        return True
    versions = [divmod(int(number), 10) for number in built[1].split(",")]
    return any(major == capability[0] and minor <= capability[1] for major, minor in versions)


def skip_steps_together(optimizer: Any) -> None:
    """Make all devices skip a step if the gradients overflow on any. Keras's loss scaling checks only the first."""
    tf = sys.modules["tensorflow"]
    check_local = optimizer.check_finite

    def check_all(gradients: Any) -> Any:
        overflows = 1 - tf.cast(check_local(gradients), "float32")
        return tf.equal(tf.distribute.get_replica_context().all_reduce("sum", overflows), 0)

    optimizer.check_finite = check_all


def _normalized_name(name: Any) -> Any:
    """Turn a name such as "cpu", "/gpu:1" or "cuda:0" into "CPU:0", "GPU:1" or "GPU:0"."""
    match = re.fullmatch(r"/?(?:device:)?(cpu|gpu|cuda|mps)(?::(\d+))?", str(name).strip().lower())
    if match:
        return f"{'CPU' if match[1] == 'cpu' else 'GPU'}:{match[2] or 0}"
    return name


@cache
def _mirrored(names: tuple[str, ...]) -> Any:
    """Return the one strategy for these devices, since a model can only run under the strategy that built it."""
    distribute = sys.modules["tensorflow"].distribute
    # The default, collective operations, would clash with those of any other strategy, such as the user's own.
    return distribute.MirroredStrategy(list(names), cross_device_ops=distribute.ReductionToOneDevice())
