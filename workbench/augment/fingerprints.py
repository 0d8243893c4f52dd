"""Fingerprints of the user's code, by which a saved recipe knows it again.

A fingerprint is three things with spaces between them: a digest of the code's definition, a digest of the versions of
Python and the libraries, and figures of what the code makes of a test image. The definition's digest changes with
those versions and misses helper functions, so the figures decide wherever there are any. Early files hold only the
first digest.
"""

import re
import sys
from contextlib import suppress
from enum import Enum
from functools import partial
from types import CodeType
from typing import Any

import numpy as np

from workbench._util import cache
from workbench.augment import trial
from workbench.augment.libraries import albumentations, keras_layers, map_function
from workbench.augment.steps.apply import Apply, name_of
from workbench.augment.steps.step import Step
from workbench.image.pixels import Shape

SEEDS = 12
TOLERANCE = 1e-3  # of the output's magnitude. Other processors round differently

_SHAPES = [(*size, channels) for size in ((48, 64), (300, 400), (224, 224), (32, 32), (28, 28)) for channels in (3, 1)]
_FIGURES = 4  # for each scale of input: the output's magnitude, and three weighted sums


class Verdict(Enum):
    SAME = "same"
    CHANGED = "changed"
    UNKNOWN = "unknown"


def code_of(step: Step) -> Any:
    """Return what the step wraps, or else its class."""
    return step.code if isinstance(step, Apply) else type(step)


def fingerprint(step: Step) -> str:
    code = code_of(step)
    return " ".join([definition(code), _versions(code), *(f"{figure:.6g}" for figure in _figures(step))])


def definition(code: Any) -> str:
    return cache.digest(_essence(code))


def definition_in(saved: str) -> str:
    return saved.partition(" ")[0]


def compare(step: Step, saved: str) -> Verdict:
    """Tell whether the step runs the code that this fingerprint was taken of."""
    code = code_of(step)
    saved_definition, *rest = saved.split(" ")
    is_defined_alike = saved_definition == definition(code)
    saved_figures = np.zeros(0)
    with suppress(ValueError):
        saved_figures = np.array(rest[1:], float)
    # A layer's random numbers depend on Keras's backend.
    is_random_layer = keras_layers.is_layer(code) and bool(keras_layers.random_states(code))
    if saved_figures.size and not (is_defined_alike and is_random_layer) and (figures := _figures(step)):
        return Verdict.SAME if _are_close(np.array(figures), saved_figures) else Verdict.CHANGED
    if is_defined_alike:
        return Verdict.SAME
    return Verdict.CHANGED if saved_figures.size or rest[:1] == [_versions(code)] else Verdict.UNKNOWN


def _versions(code: Any) -> str:
    """Digest the version on which the digest of this code's definition depends."""
    if keras_layers.is_layer(code):
        return cache.digest(sys.modules["keras"].__version__)
    if albumentations.is_transform(code):
        return cache.digest(sys.modules["albumentations"].__version__)
    return cache.digest(sys.version_info[:2])


def _figures(step: Step) -> list[float]:
    """Summarize the step's outputs, or return nothing if its settings say it all, or no seed repeats them."""
    if not step.is_opaque:
        return []
    for shape in _SHAPES:
        with suppress(Exception), np.errstate(all="ignore"):  # it needs other images
            figures = _summary(step, shape, 1)
            if not _are_close(np.array(figures), np.array(_summary(step, shape, 1))):
                return []
            with suppress(Exception):  # it may be meant to follow a step that scales to 255
                figures += _summary(step, shape, 255)
            return figures
    return []


def _summary(step: Step, shape: Shape, white: int) -> list[float]:
    generator = np.random.RandomState(0)  # whose stream NumPy never changes
    image = (white * generator.randint(0, 256, shape) / 255).astype(np.float32)
    outputs = []
    for seed in range(SEEDS):
        with trial.seeded(seed):
            outputs.append(np.ravel(step.apply(image.copy(), step.draw(seed, shape))))
    values = np.nan_to_num(np.concatenate(outputs).astype(float), posinf=0, neginf=0)
    # With random weights, each sum changes by about as much as a typical value does.
    sums = [values @ generator.uniform(-2, 2, values.size) / np.sqrt(values.size) for _ in range(_FIGURES - 1)]
    return [float(np.sqrt(np.mean(values**2))), *map(float, sums)]


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    if first.size != second.size or first.size % _FIGURES:
        return False
    rows = first.reshape(-1, _FIGURES)
    return bool((np.abs(rows - second.reshape(rows.shape)) <= TOLERANCE * rows[:, :1]).all())


def _essence(thing: Any, depth: int = 4) -> Any:
    """What decides how code behaves, as far as that is the same in another process."""
    if isinstance(thing, int | float | str | bytes | None):
        return thing
    if isinstance(thing, np.ndarray | np.generic):
        return cache.digest(thing.tolist())
    if isinstance(thing, dict):
        return [(key, _essence(value, depth)) for key, value in thing.items() if key not in ("name", "seed")]
    if isinstance(thing, tuple | list):
        return [_essence(one, depth - 1) for one in thing] if depth else None
    if isinstance(thing, CodeType):
        return thing.co_code, thing.co_names, _essence(thing.co_consts, depth)
    if isinstance(thing, partial):
        return _essence((thing.func, thing.args, thing.keywords), depth)
    if albumentations.is_transform(thing):
        return re.sub(" at 0x[0-9a-f]+", "", repr(thing))
    if hasattr(thing := map_function.plain(thing), "__code__"):
        captured = [cell.cell_contents for cell in thing.__closure__ or ()]
        return _essence((thing.__code__, thing.__defaults__, captured), depth)
    if keras_layers.is_layer(thing):
        with suppress(NotImplementedError):
            return [(name_of(layer), _essence(layer.get_config(), depth)) for layer in keras_layers.layers_of(thing)]
    return name_of(thing)
