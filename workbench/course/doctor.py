"""`doctor`: does this machine train, on what, and is everything there for working offline?"""

import os
import platform
import re
import shutil
import subprocess
import tempfile
from importlib import metadata
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from workbench import __version__
from workbench._util import cache, files
from workbench.errors import cause_of, warn
from workbench.models.weights import PRESET, local_preset
from workbench.samples import photos
from workbench.viz import markup

if TYPE_CHECKING:
    from workbench.models.device import Device

_CUDA = {  # for each backend, how to get the CUDA libraries. It follows the word "Install"
    "tensorflow": 'them with pip install -c constraints.txt ".[gpu]" in the workbench folder',
    "torch": "a CUDA build of PyTorch, as pytorch.org shows",
    "jax": 'them with pip install "jax[cuda12]"',
}


class Check(NamedTuple):
    subject: str
    status: str  # "ok"; "note" if something optional is missing; "problem" if lessons would fail
    detail: str


class Report(list[Check]):
    @property
    def ok(self) -> bool:
        return all(check.status != "problem" for check in self)

    def __str__(self) -> str:
        return "\n".join(f"{status:8}{subject:20}{detail}" for subject, status, detail in self)

    def _repr_html_(self) -> str:
        levels = {"ok": "success", "note": "info", "problem": "error"}
        return "".join(markup.notice(f"{subject}: {detail}", levels[status]) for subject, status, detail in self)


def doctor() -> Report:
    """Run a real training step, and check the GPU, the cache, the flowers and the pretrained weights.

    Returns:
        A list of checks, each with a `subject`, a `status` and a `detail`. Its `ok` is False if lessons would fail.

    Example:
        >>> wb.doctor().ok
        True
    """
    names = ["tensorflow", "keras", "jupyterlab", *filter(find_spec, ("torch", "jax"))]
    versions = ", ".join(f"{name} {_version(name)}" for name in names)
    system = f"workbench {__version__}, Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    return Report([Check("Versions", "ok", f"{system}; {versions}"), *_training(), _cache(), _flowers(), _weights()])


class Machine(NamedTuple):
    backend: str
    system: str  # such as "Darwin arm64"
    card: str | None  # as NVIDIA's driver reports it
    visible: str | None  # CUDA_VISIBLE_DEVICES
    has_cuda: bool
    log: list[str]


def explain_no_gpu(machine: Machine) -> Check:
    """Say why the backend sees no GPU, and how to get one."""
    to_torch = "and start with KERAS_BACKEND=torch."
    if machine.system == "Darwin arm64":
        return Check("GPU", "note", f"Only PyTorch can use Apple's GPU. Run pip install torch, {to_torch}")
    if machine.card is None:
        return Check("GPU", "note", "No NVIDIA GPU was found, so training runs on the CPU. All lessons work there.")
    if machine.visible is not None and machine.visible.strip() in ("", "-1"):
        why = f"CUDA_VISIBLE_DEVICES is {machine.visible!r}, which hides it. Unset that, and restart."
    elif machine.system.startswith("Windows"):
        why = f"on Windows, only PyTorch or WSL2 can use it. Install {_CUDA['torch']}, {to_torch}"
    elif not machine.has_cuda:
        why = f"the CUDA libraries are missing. Install {_CUDA.get(machine.backend, 'them')}."
    else:
        message = next((line for line in machine.log if re.search("(?i)cuda|cuinit|gpu", line)), "nothing")
        why = f"CUDA did not start. Update the NVIDIA driver. The backend said: {message}"
    return Check("GPU", "note", f"{machine.card} is not used: {why}")


def _training() -> list[Check]:
    try:
        from workbench.backend import startup_log
        from workbench.models.device import BACKEND, Device

        device = Device()
        if device.warning:
            warn(f"{device.warning}.")
        with device.scope():
            losses = _losses(device)
    except Exception as error:  # whatever stops a training step is the diagnosis
        return [Check("Training step", "problem", f"{type(error).__name__}: {cause_of(error)}")]
    status = "ok" if losses[-1] < 0.9 * losses[0] else "problem"
    step = Check("Training step", status, f"Ran on {device}: the loss went from {losses[0]:.2f} to {losses[-1]:.2f}.")
    if device.is_gpu:
        return [step, Check("GPU", "ok", "The GPU is used. It takes memory only as needed.")]
    machine = Machine(
        backend=BACKEND,
        system=f"{platform.system()} {platform.machine()}",
        card=_nvidia_card(),
        visible=os.environ.get("CUDA_VISIBLE_DEVICES"),
        has_cuda=any((package.name or "").startswith("nvidia-cudnn") for package in metadata.distributions()),
        log=startup_log,
    )
    return [step, explain_no_gpu(machine)]


def _losses(device: "Device") -> list[float]:
    """Train a few steps on dark and light noise, which any model that learns at all tells apart."""
    from workbench.models.architectures import build
    from workbench.training.trainer import compile_model

    labels = np.arange(8, dtype=np.int32) % 2
    steps = 12
    images = (np.random.default_rng(0).random((8, 16, 16, 3)) + labels[:, None, None, None]).astype(np.float32) / 2
    model = build("small", images.shape[1:], 2, steps=1)
    compile_model(model, 4e-3, steps, device.compiles, device.mixed_precision)
    return list(model.fit(images, labels, epochs=steps, verbose=0).history["loss"])


def _nvidia_card() -> str | None:
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=20, check=True).stdout.strip() or None
    except (OSError, subprocess.SubprocessError):
        return None


def _cache() -> Check:
    folder = cache.folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return Check("Cache", "problem", f"{folder} cannot be written ({error.strerror}). Set WORKBENCH_CACHE.")
    return Check("Cache", "ok", f"{folder}, with {files.byte_size(shutil.disk_usage(folder).free)} free.")


def _flowers() -> Check:
    if photos.has_real_flowers():
        return Check("Flowers", "ok", f"{len(photos.flowers(progress=False)):,} real photos in {cache.data_folder()}.")
    return Check("Flowers", "note", f"No real photos in {cache.data_folder()}, so lessons use drawn ones.")


def _weights() -> Check:
    if not find_spec("keras_hub"):
        return Check("Pretrained weights", "note", 'keras-hub is missing. Run pip install ".[pretrained]".')
    folder = local_preset(PRESET)
    if folder:
        return Check("Pretrained weights", "ok", f"ResNet-18 is in {folder}.")
    return Check("Pretrained weights", "note", "ResNet-18 is not on this machine. It downloads on first use (47 MB).")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(missing)"
