"""`doctor`: does this machine train, on what, and is everything there for working offline?"""

import os
import platform
import re
import shutil
import subprocess
import tempfile
from importlib import metadata
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from workbench import __version__, files, markup
from workbench.samples import photos
from workbench.samples.weights import PRESET, local_preset
from workbench.training.options import Options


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
    """Run a real training step, and check the GPU, the cache, the flowers and the pretrained weights."""
    versions = ", ".join(f"{name} {_version(name)}" for name in ("tensorflow", "keras", "jupyterlab"))
    system = f"workbench {__version__}, Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    return Report([Check("Versions", "ok", f"{system}; {versions}"), *_training(), _cache(), _flowers(), _weights()])


def explain_no_gpu(system: str, card: str | None, visible: str | None, has_cuda: bool, log: list[str]) -> Check:
    """Why TensorFlow sees no GPU. `card` is what NVIDIA's driver reports, if anything."""
    if card is None:
        return Check("GPU", "note", "No NVIDIA driver answers, so training runs on the CPU. Every lesson works there.")
    if system == "Windows":
        why = "TensorFlow has no GPU support on native Windows. Install the workbench inside WSL2."
    elif visible is not None and visible.strip() in ("", "-1"):
        why = f"CUDA_VISIBLE_DEVICES is {visible!r}, which hides it. Unset that, and restart."
    elif not has_cuda:
        why = 'the CUDA libraries are missing. Run pip install -c constraints.txt ".[gpu]" in the workbench folder.'
    else:
        said = next((line for line in reversed(log) if re.search("(?i)cuda|gpu", line)), "nothing")
        why = f"CUDA did not start. Update the NVIDIA driver. TensorFlow said: {said}"
    return Check("GPU", "note", f"{card} is there but unused: {why}")


def _training() -> list[Check]:
    try:
        from workbench.backend import startup_log
        from workbench.training import epochs, models
        from workbench.training.devices import Device

        device, options = Device(), Options("small", None, 1, 8, 1e-3, False, None, False, 0)
        with device.scope():
            model = models.build("small", options, (32, 32, 3), 2, 1)
            epochs.compile_phase(model, options, False, 1, device.xla)
            images = np.random.default_rng(0).random((8, 32, 32, 3), np.float32)
            loss = model.fit(images, np.arange(8) % 2, verbose=0).history["loss"][0]
    except Exception as error:  # whatever stops a training step is the diagnosis
        return [Check("Training step", "problem", f"{type(error).__name__}: {str(error)[-600:]}")]
    step = Check("Training step", "ok" if np.isfinite(loss) else "problem", f"Ran on {device}, with loss {loss:.2f}.")
    if device.is_gpu:
        return [step, Check("GPU", "ok", "In use, with memory taken only as needed.")]
    has_cuda = any((one.name or "").startswith("nvidia-cudnn") for one in metadata.distributions())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [step, explain_no_gpu(platform.system(), _nvidia_card(), visible, has_cuda, startup_log)]


def _nvidia_card() -> str | None:
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=20, check=True).stdout.strip() or None
    except (OSError, subprocess.SubprocessError):
        return None


def _cache() -> Check:
    folder = files.cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return Check("Cache", "problem", f"{folder} cannot be written ({error.strerror}). Set WORKBENCH_CACHE.")
    return Check("Cache", "ok", f"{folder}, with {files.byte_size(shutil.disk_usage(folder).free)} free.")


def _flowers() -> Check:
    if photos.has_real_flowers():
        return Check("Flowers", "ok", f"{len(photos.flowers(progress=False)):,} real photos in {photos.data_folder()}.")
    return Check("Flowers", "note", f"No real photos in {photos.data_folder()}, so lessons use drawn ones.")


def _weights() -> Check:
    if not find_spec("keras_hub"):
        return Check("Pretrained weights", "note", 'The extra is missing. Run pip install ".[pretrained]" to add it.')
    if folder := local_preset(PRESET):
        return Check("Pretrained weights", "ok", f"ResNet-18 is in {folder}.")
    return Check("Pretrained weights", "note", "ResNet-18 is not on this machine. It downloads on first use (47 MB).")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(missing)"
