"""A recipe as JSON. A file holds only names and settings, so the user's own code is supplied on loading.

That code is recognized by its fingerprint, which is three things with spaces between them: a digest of its
definition, a digest of the version of Python or of its library, and figures of what it makes of a test image. The first
digest changes with that version and misses helper functions, so the figures decide wherever there are any. Early files
hold only the first digest.
"""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import UNSET, Meta, UnsetType

from workbench._util import cache, documents, files
from workbench.augment import trial
from workbench.augment.libraries import adapters
from workbench.augment.libraries.adapters import Inference, is_layer, is_transform, name_of, transforms_of
from workbench.augment.libraries.imported import Imported
from workbench.augment.steps import choice, color, geometry, mixing
from workbench.augment.steps.apply import Apply
from workbench.augment.steps.step import Step
from workbench.errors import WorkbenchError, counted, listed, warn
from workbench.image.pixels import Shape

BUILT_IN: dict[str, type[Step]] = {
    kind.__name__: kind
    for kind in (
        geometry.Resize, geometry.CenterCrop, geometry.RandomCrop, geometry.RandomResizedCrop, geometry.Pad,
        geometry.Flip, geometry.QuarterTurns, geometry.Rotate, geometry.Zoom, geometry.Shift, geometry.Shear,
        geometry.Perspective,
        color.Brightness, color.Exposure, color.Gamma, color.Contrast, color.Saturation, color.Hue, color.Greyscale,
        color.Blur, color.Noise, color.JpegQuality, color.Cutout, color.Clip, color.Standardize, color.Normalize,
        color.Sharpen, color.Posterize, color.Solarize, color.AutoContrast, color.Equalize, color.Clahe,
        choice.OneOf, choice.RandAugment, choice.TrivialAugment, mixing.MixUp, mixing.CutMix,
    )
}  # fmt: skip
_KNOWN: dict[str, type[Step]] = {**BUILT_IN, "Apply": Apply, "Imported": Imported}

# Stored figures depend on these.
_SHAPES = [(*size, channels) for size in ((48, 64), (300, 400), (224, 224), (32, 32), (28, 28)) for channels in (3, 1)]
_SEEDS = 12
_FIGURES = 4  # for each scale of input: the output's magnitude, and three weighted sums
_TOLERANCE = 1e-3  # of the output's magnitude. Other processors round differently


@dataclass(frozen=True)
class SavedStep:
    step: Annotated[str, Meta(min_length=1)]
    settings: dict[str, Any]
    custom: bool | UnsetType = UNSET
    # Lambdas, and layers of one class, share a name. These two tell them apart.
    namesake: Annotated[int, Meta(ge=0)] | UnsetType = UNSET  # which of them, in order of first use
    fingerprint: str | UnsetType = UNSET

    def __post_init__(self) -> None:
        if self.wraps_code:
            documents.require(isinstance(self.settings.get("function"), str), f"an {self.step} names no function")
        if not self.custom and self.step in _KNOWN:
            names = [field.name for field in fields(_KNOWN[self.step]) if field.name != "fill"]
            is_complete = self.settings.keys() - {"fill"} == set(names)
            documents.require(is_complete, f"{self.step} needs the settings {listed(names)}")
        self.inner()  # which checks them

    @property
    def wraps_code(self) -> bool:
        return self.step in ("Apply", "Imported") and not self.custom

    @property
    def code_name(self) -> str | None:
        """The name of the user's code that it needs, if any."""
        if self.wraps_code:
            return str(self.settings["function"]).removeprefix("inference(").removesuffix(")")
        return self.step if self.custom or self.step not in BUILT_IN else None

    def inner(self) -> "list[SavedStep]":
        """Return a OneOf's steps."""
        if self.step != "OneOf" or self.custom:
            return []
        return msgspec.convert(self.settings["steps"], list[SavedStep])

    def outline(self) -> tuple[str, dict[str, Any]]:
        """Return its name and settings, with no fingerprint at any depth."""
        inner = [step.outline() for step in self.inner()]
        return self.step, (self.settings | {"steps": inner} if inner else self.settings)


@dataclass(frozen=True)
class SavedRecipe:
    steps: list[SavedStep]
    evaluation: list[SavedStep] | None

    def outline(self) -> list[Any]:
        """Return a form that is equal for one recipe, whichever release or Python saved it."""
        return [part and [step.outline() for step in part] for part in (self.steps, self.evaluation)]

    def all_steps(self) -> list[SavedStep]:
        return list(_flattened([*self.steps, *(self.evaluation or ())], SavedStep.inner))


FORMAT = documents.DocumentFormat("recipe", 1, SavedRecipe)


def is_custom(step: Step) -> bool:
    return type(step) not in _KNOWN.values()


def saved(steps: Sequence[Step], evaluation: Sequence[Step] | None) -> SavedRecipe:
    code_by_name: dict[str, list[Any]] = {}

    def save(step: Step) -> SavedStep:
        settings = {field.name: getattr(step, field.name) for field in fields(step)}
        if isinstance(step, geometry.Filled) and step.fill == 0:
            del settings["fill"]  # so that a release without it reads the file, and its runs resume
        if isinstance(step, Apply):
            settings["function"] = step._name
        if type(step) is choice.OneOf:
            settings["steps"] = msgspec.to_builtins(list(map(save, step.steps)))
        try:
            settings = json.loads(json.dumps(settings))
        except TypeError as error:
            raise WorkbenchError(f"{step!r:.200} cannot be saved: {error}. Give it numbers, text or tuples.") from error
        if type(step) in BUILT_IN.values():
            return SavedStep(type(step).__name__, settings)
        code = _code_of(step)
        namesakes = code_by_name.setdefault(name_of(code), [])
        if code not in namesakes:
            namesakes.append(code)
        figures = [f"{figure:.6g}" for figure in _figures(step)]
        fingerprint = " ".join([_definition(code), _version(code), *figures])
        return SavedStep(type(step).__name__, settings, is_custom(step) or UNSET, namesakes.index(code), fingerprint)

    return SavedRecipe(list(map(save, steps)), None if evaluation is None else list(map(save, evaluation)))


def load(path: files.PathLike, custom: Iterable[Any], allow_changed_code: bool) -> tuple[list[Step], list[Step] | None]:
    path = files.existing_path(path)
    recipe = FORMAT.load(path)
    supplied = code_in(custom)
    users_by_name: dict[str, list[SavedStep]] = {}
    for saved_step in recipe.all_steps():
        if saved_step.code_name:
            users_by_name.setdefault(saved_step.code_name, []).append(saved_step)
    # Each name's code is in the order of use, which is the order of building too.
    code_by_name = {name: iter(_matched(path, name, users, supplied)) for name, users in users_by_name.items()}

    def build(saved_step: SavedStep) -> Step:
        name = saved_step.code_name
        settings = dict(saved_step.settings)
        kind = next(code_by_name[name]) if name else BUILT_IN[saved_step.step]
        if saved_step.wraps_code:
            settings["function"] = kind if settings["function"] == name else Inference(kind)
            kind = _KNOWN[saved_step.step]
        elif saved_step.inner():
            settings["steps"] = list(map(build, saved_step.inner()))
        try:
            return kind(**settings)
        except (TypeError, ValueError, WorkbenchError) as error:
            raise documents.invalid(path, str(error).rstrip(".")) from error

    steps = list(map(build, recipe.steps))
    evaluation = None if recipe.evaluation is None else list(map(build, recipe.evaluation))
    if not allow_changed_code:
        check_same_code(path, recipe, steps, evaluation)
    return steps, evaluation


def code_in(custom: Any) -> list[Any]:
    """List the code in `custom=`. A step stands for its code, and a pipeline for itself and each of its transforms."""
    if isinstance(custom, choice.OneOf):
        return code_in(custom.steps)
    if isinstance(custom, Step):
        return [_code_of(custom)]
    if is_layer(custom) or is_transform(custom):
        return [custom, *(part for part in transforms_of(custom) if part is not custom)]
    is_list = isinstance(custom, Iterable) and not isinstance(custom, str)
    return [code for item in custom for code in code_in(item)] if is_list else [custom]


def check_same_code(path: Path, recipe: SavedRecipe, steps: Sequence[Step], evaluation: Sequence[Step] | None) -> None:
    """Refuse steps that run other code than the recipe at `path` was saved with. Their settings must be its own."""
    all_steps = _flattened([*steps, *(evaluation or ())], lambda step: () if is_custom(step) else step._inner_steps)
    for saved_step, step in zip(recipe.all_steps(), all_steps, strict=True):
        if saved_step.fingerprint is UNSET:
            continue
        is_same = _is_same_code(step, saved_step.fingerprint)
        name = f"{saved_step.code_name!s:.100}"
        if is_same is None:
            warn(
                f"{path} cannot show whether {name} is unchanged. Either it was edited, or the file was saved under "
                "another version of Python or of its library. Check that it does the same."
            )
        elif not is_same:
            raise WorkbenchError(
                f"{name} does not do what it did when {path} was saved. Pass the code as it was, in the order of the "
                f"recipe. If the change is intended, record it in that file first: wb.Recipe.load({str(path)!r}, "
                f"custom=[...], allow_changed_code=True).save({str(path)!r})"
            )


def _flattened(steps: Iterable[Any], inner_steps: Any) -> Iterator[Any]:
    for step in steps:
        yield step
        yield from _flattened(inner_steps(step), inner_steps)


def _code_of(step: Step) -> Any:
    """Return what the step wraps, or else its class."""
    return step._adapter.code if isinstance(step, Apply) else type(step)


def _matched(path: Path, name: str, users: list[SavedStep], supplied: list[Any]) -> list[Any]:
    """Find which of the supplied code each step that uses this name means: by its definition, or else by order."""
    namesakes = [code for code in supplied if name_of(code) == name]
    if not namesakes:
        raise WorkbenchError(f"{path} uses {name:.100}, which is not built in. Pass it as custom=[{name:.100}].")
    is_only_one = len(set(map(id, namesakes))) == 1
    numbers = [user.namesake for user in users if user.namesake is not UNSET]
    if len(numbers) < len(users):  # an older file, which does not say whether they were one or several
        numbers = [0] * len(users) if is_only_one else list(range(len(users)))
    count = len(set(numbers))
    if is_only_one and count == 1:
        return namesakes[:1] * len(users)
    definitions = list(map(_definition, namesakes))
    wanted = [(user.fingerprint or "").partition(" ")[0] for user in users]
    if all(definitions.count(definition) == 1 for definition in wanted) and len(set(wanted)) == count:
        numbers = list(map(definitions.index, wanted))
    elif len(namesakes) != count or max(numbers) >= count:
        raise WorkbenchError(
            f"{path} uses {counted(count, 'thing')} named {name:.100}, and custom= has {len(namesakes)}. "
            "Give each of them once, in the order of the recipe."
        )
    return [namesakes[number] for number in numbers]


def _is_same_code(step: Step, fingerprint: str) -> bool | None:
    """Tell whether the step runs the code that this fingerprint was taken of. Return None if that is unknown."""
    code = _code_of(step)
    saved_definition, *rest = fingerprint.split(" ")
    is_defined_alike = saved_definition == _definition(code)
    if is_defined_alike and is_layer(code) and adapters.adapter_for(code).takes_seed:
        return True  # its figures depend on Keras's backend
    saved_figures = []
    with suppress(ValueError):
        saved_figures = list(map(float, rest[1:]))
    figures = saved_figures and _figures(step)
    if figures:
        return _are_close(figures, saved_figures)
    if is_defined_alike or saved_figures or rest[:1] == [_version(code)]:
        return is_defined_alike
    return None


def _version(code: Any) -> str:
    """Digest the version on which the digest of this code's definition depends."""
    library = adapters.adapter_for(code).library
    return cache.digest(sys.modules[library].__version__ if library else sys.version_info[:2])


def _figures(step: Step) -> list[float]:
    """Summarize the step's outputs. Return nothing if its settings say it all, or if no seed repeats them."""
    for shape in _SHAPES if step._is_opaque else ():
        with trial.attempt():
            figures = _summary(step, shape, 1)
            if not _are_close(figures, _summary(step, shape, 1)):
                return []
            with trial.attempt():  # it may be meant to follow a step that scales to 255
                figures += _summary(step, shape, 255)
            return figures
    return []


def _summary(step: Step, shape: Shape, white: int) -> list[float]:
    generator = np.random.RandomState(0)  # whose stream NumPy never changes
    image = (white * generator.randint(0, 256, shape) / 255).astype(np.float32)
    outputs = [trial.run([step], image, seed).ravel() for seed in range(_SEEDS)]
    values = np.nan_to_num(np.concatenate(outputs).astype(float), posinf=0, neginf=0)
    # With random weights, each sum changes by about as much as a typical value does.
    sums = [values @ generator.uniform(-2, 2, values.size) / np.sqrt(values.size) for _ in range(_FIGURES - 1)]
    return [np.sqrt(np.mean(values**2)), *sums]


def _are_close(first: list[float], second: list[float]) -> bool:
    if len(first) != len(second):
        return False
    magnitudes = np.repeat(first[::_FIGURES], _FIGURES)
    return bool((np.abs(np.subtract(first, second)) <= _TOLERANCE * magnitudes).all())


def _definition(code: Any) -> str:
    return cache.digest(_essence(code))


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
