"""Job: the files of one export, in a temporary folder, and the part of the work that a second process can do.

The converters get a process of their own, since they log past Python, reset TensorFlow's global state, and
abort on some models. It runs Keras on TensorFlow, whichever backend trained the model.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench import backend
from workbench._util import files
from workbench.training.export.formats import FORMATS

Arrays = Sequence[NDArray[np.float32]]

# How the TFLite converter and ONNX Runtime name an operation that they lack.
_LACKING = re.compile(r"'tf\.(\w+)' op is neither a custom op|No Op registered for (\w+)")


class Failed(Exception):
    """The message is the bare cause: the catcher knows the path and the way out."""


class Job:
    def __init__(self, folder: Path, suffix: str, names: Sequence[str]) -> None:
        self._folder, self._suffix, self._names = folder, suffix, list(names)
        self._format = FORMATS[suffix]
        self.result = folder / f"result{suffix}"
        self._saved = folder / "saved" if self._format.convert else self.result
        self._handed_over = folder / "model.keras"

    def run(self, model: Any, trials: Arrays) -> Arrays:
        """Write `result`, and return the probabilities that it gives for these batches of images."""
        try:
            if backend.keras.backend.backend() != "tensorflow":
                model.save(self._handed_over)
                return self._finish_elsewhere(trials)
            self._format.save(model, self._names, self._saved)
            return self._finish_elsewhere(trials) if self._format.convert else self._finish(trials)
        except Failed:
            raise
        except OSError:
            with files.explained(f"write {self._folder}"):
                raise
        except Exception as error:  # each library has errors of its own
            raise Failed(cause_of(error)) from error

    def _finish(self, trials: Arrays) -> Arrays:
        if self._handed_over.exists():
            self._format.save(backend.keras.saving.load_model(self._handed_over), self._names, self._saved)
        if self._format.convert:
            self._format.convert(self._saved, self._names, self.result)
        return list(map(self._format.load(self.result), trials)) if trials else []

    def _finish_elsewhere(self, trials: Arrays) -> Arrays:
        (self._folder / "job.json").write_text(json.dumps([self._suffix, self._names]))
        np.savez(self._folder / "trials.npz", *trials)
        # The GPU's memory may be all taken by this process.
        settings = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1"}
        settings["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        process = subprocess.run(
            [sys.executable, "-P", "-m", "workbench.training.export", str(self._folder)],
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if (self._folder / "cause.txt").exists():
            raise Failed((self._folder / "cause.txt").read_text("utf-8"))
        if process.returncode:
            last_words = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise Failed(f"the converter stopped with status {process.returncode} ({last_words[-300:]})")
        return _arrays(self._folder / "answers.npz")

    @classmethod
    def finish_in(cls, folder: Path) -> None:
        """The second process's side."""
        job = cls(folder, *json.loads((folder / "job.json").read_text()))
        try:
            np.savez(folder / "answers.npz", *job._finish(_arrays(folder / "trials.npz")))
        except Exception as error:
            (folder / "cause.txt").write_text(cause_of(error), "utf-8", "replace")


def cause_of(error: Exception) -> str:
    """In a line. A converter's own message can run to megabytes."""
    text = re.sub(r"\x1b\[\d*m", "", str(error))  # Keras prints in bold
    if lacking := sorted({"".join(groups) for groups in _LACKING.findall(text)}):
        return f"the format has no operation for {', '.join(lacking)}"
    return f"{type(error).__name__}: {' '.join(text.split())[:300].rstrip('.')}"


def _arrays(path: Path) -> Arrays:
    with np.load(path) as stored:
        return list(stored.values())
