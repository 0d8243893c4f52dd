"""A fingerprint of the user's own code, by which a saved recipe knows that it is given the same code again.

It has three parts, with spaces between them:

- a digest of the code's definition
- a digest of the version of Python, or of the code's library
- figures: a few statistics of the code's output for a test image

The first part changes with that version and misses helper functions, so the figures decide wherever there are any.
Early files hold only the first part.
"""

import re
import sys
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any

import numpy as np

from workbench._util import cache
from workbench.augment.libraries import adapters
from workbench.augment.libraries.adapters import is_layer, is_transform, name_of, transforms_of
from workbench.augment.steps.apply import Apply
from workbench.augment.steps.step import Step
from workbench.augment.traits import ignoring_errors, run_steps
from workbench.image.pixels import Shape

# Stored figures depend on these.
_SHAPES = [(*size, channels) for size in ((48, 64), (300, 400), (224, 224), (32, 32), (28, 28)) for channels in (3, 1)]
_SEEDS = 12
_FIGURES = 4  # for each scale of input: the output's magnitude, and three weighted sums
_TOLERANCE = 1e-3  # of the output's magnitude. Other processors round differently


def code_of(step: Step) -> Any:
    """Return what the step wraps, or else its class."""
    return step._adapter.code if isinstance(step, Apply) else type(step)


def fingerprint_of(step: Step) -> str:
    code = code_of(step)
    figures = [f"{figure:.6g}" for figure in _figures(step)]
    return " ".join([definition_of(code), _version(code), *figures])


def is_same_code(step: Step, fingerprint: str) -> bool | None:
    """Tell whether the step runs the code that this fingerprint was taken of. Return None if that is unknown."""
    code = code_of(step)
    saved_definition, *rest = fingerprint.split(" ")
    is_defined_alike = saved_definition == definition_of(code)
    if is_defined_alike and is_layer(code) and adapters.adapter_for(code).takes_seed:
        return True  # its figures depend on Keras's backend
    saved_figures = []
    with suppress(ValueError):
        saved_figures = list(map(float, rest[1:]))
    figures = _figures(step) if saved_figures else []
    if figures:
        return _are_close(figures, saved_figures)
    if is_defined_alike:
        return True
    # The definitions differ, which another version alone can cause. The code has surely changed if the version is the
    # same, or if it gave figures when it was saved and gives none now.
    is_same_version = rest[:1] == [_version(code)]
    return False if is_same_version or saved_figures else None


def definition_of(code: Any) -> str:
    return cache.digest(_essence(code))


def _version(code: Any) -> str:
    """Digest the version on which the digest of this code's definition depends."""
    library = adapters.adapter_for(code).library
    return cache.digest(sys.modules[library].__version__ if library else sys.version_info[:2])


def _figures(step: Step) -> list[float]:
    """Summarize the step's outputs. Return nothing for a library's stock code, or if the outputs are not repeatable."""
    if not step._is_opaque:
        return []
    for shape in _SHAPES:  # until the step takes one
        with ignoring_errors():
            figures = _summary(step, shape, 1)
            if not _are_close(figures, _summary(step, shape, 1)):
                return []
            with ignoring_errors():  # it may be meant to follow a step that scales to 255
                figures += _summary(step, shape, 255)
            return figures
    return []


def _summary(step: Step, shape: Shape, white: int) -> list[float]:
    generator = np.random.RandomState(0)  # whose stream NumPy never changes
    image = (white * generator.randint(0, 256, shape) / 255).astype(np.float32)
    outputs = [run_steps([step], image, seed).ravel() for seed in range(_SEEDS)]
    values = np.nan_to_num(np.concatenate(outputs).astype(float), posinf=0, neginf=0)
    # With random weights, each sum changes by about as much as a typical value does.
    sums = [values @ generator.uniform(-2, 2, values.size) / np.sqrt(values.size) for _ in range(_FIGURES - 1)]
    return [np.sqrt(np.mean(values**2)), *sums]


def _are_close(first: list[float], second: list[float]) -> bool:
    if len(first) != len(second):
        return False
    magnitudes = np.repeat(first[::_FIGURES], _FIGURES)  # each summary begins with its own
    return bool((np.abs(np.subtract(first, second)) <= _TOLERANCE * magnitudes).all())


def _essence(value: Any, depth: int = 4) -> Any:
    """Return what decides how code behaves, as far as that is the same in another process."""
    value = adapters.python_function(value)
    if isinstance(value, int | float | str | bytes | None):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return cache.digest(value.tolist())
    if isinstance(value, dict):
        return [(key, _essence(item, depth)) for key, item in value.items() if key not in ("name", "seed")]
    if isinstance(value, tuple | list):
        return [_essence(item, depth - 1) for item in value] if depth else None
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _essence(value.co_consts, depth)
    if isinstance(value, partial):
        return _essence((value.func, value.args, value.keywords), depth)
    if is_transform(value):
        return re.sub(" at 0x[0-9a-f]+", "", repr(value))
    if hasattr(value, "__code__"):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return _essence((value.__code__, value.__defaults__, captured), depth)
    if is_layer(value):
        with suppress(NotImplementedError):
            return [(name_of(layer), _essence(layer.get_config(), depth)) for layer in transforms_of(value)]
    return name_of(value)
