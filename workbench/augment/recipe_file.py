"""A recipe as JSON. A file holds only names and settings, so the user's own code is supplied on loading."""

import json
import re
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
from workbench.augment import choice, color, geometry, mixing
from workbench.augment.apply import Apply, Inference, name_of
from workbench.augment.imported import Imported, transforms_of
from workbench.augment.libraries import albumentations, map_function
from workbench.augment.libraries.keras_layers import is_layer, layers_of
from workbench.augment.step import Step
from workbench.errors import WorkbenchError, counted, listed, warn

BUILT_IN: dict[str, type[Step]] = {
    kind.__name__: kind
    for kind in (
        geometry.Resize, geometry.CenterCrop, geometry.RandomCrop, geometry.RandomResizedCrop, geometry.Pad,
        geometry.Flip, geometry.QuarterTurns, geometry.Rotate, geometry.Zoom, geometry.Shift, geometry.Shear,
        color.Brightness, color.Contrast, color.Saturation, color.Hue, color.Greyscale, color.Blur,
        color.Noise, color.JpegQuality, color.Cutout, color.Clip, color.Standardize, color.Normalize,
        choice.OneOf, choice.RandAugment, choice.TrivialAugment, mixing.MixUp, mixing.CutMix,
    )
}  # fmt: skip
_WRAPPERS: dict[str, type[Apply]] = {"Apply": Apply, "Imported": Imported}


@dataclass(frozen=True)
class SavedStep:
    step: Annotated[str, Meta(min_length=1)]
    settings: dict[str, Any]
    custom: bool | UnsetType = UNSET
    # Lambdas, and layers of one class, share a name. These two tell them apart.
    namesake: Annotated[int, Meta(ge=0)] | UnsetType = UNSET  # which of them, in order of first use
    fingerprint: str | UnsetType = UNSET

    def __post_init__(self) -> None:
        if self.wraps:
            documents.require(isinstance(self.settings.get("function"), str), f"an {self.step} names no function")
        if not self.custom and (kind := (_WRAPPERS | BUILT_IN).get(self.step)):
            names = [field.name for field in fields(kind)]
            documents.require(self.settings.keys() == set(names), f"{self.step} needs the settings {listed(names)}")
        self.inner()

    @property
    def wraps(self) -> bool:
        return self.step in _WRAPPERS and not self.custom

    def inner(self) -> "list[SavedStep]":
        """A OneOf's steps."""
        return (
            msgspec.convert(self.settings["steps"], list[SavedStep]) if self.step == "OneOf" and not self.custom else []
        )

    @property
    def needs(self) -> str | None:
        """The name of the user's code that it uses, if any."""
        if self.wraps:
            return str(self.settings["function"]).removeprefix("inference(").removesuffix(")")
        return self.step if self.custom or self.step not in BUILT_IN else None


@dataclass(frozen=True)
class SavedRecipe:
    steps: list[SavedStep]
    evaluation: list[SavedStep] | None

    def outline(self) -> list[Any]:
        """Equal for one recipe, whichever release or Python saved it."""
        return [part and [(one.step, one.settings) for one in part] for part in (self.steps, self.evaluation)]


FORMAT = documents.Format("recipe", 1, SavedRecipe)


def is_custom(step: Step) -> bool:
    return type(step) not in (*_WRAPPERS.values(), *BUILT_IN.values())


def saved(steps: Sequence[Step], evaluation: Sequence[Step] | None) -> SavedRecipe:
    seen: dict[str, list[Any]] = {}

    def one(step: Step) -> SavedStep:
        settings = {field.name: getattr(step, field.name) for field in fields(step)}
        code: Any = type(step)
        if isinstance(step, Apply):
            settings["function"] = step.name
            code = step.function.function if isinstance(step.function, Inference) else step.function
        if type(step) is choice.OneOf:
            settings["steps"] = msgspec.to_builtins([one(inner) for inner in step.steps])
        try:
            settings = json.loads(json.dumps(settings))
        except TypeError as error:
            raise WorkbenchError(f"{step!r:.200} cannot be saved: {error}. Give it numbers, text or tuples.") from error
        if code in BUILT_IN.values():
            return SavedStep(code.__name__, settings)
        namesakes = seen.setdefault(name_of(code), [])
        if code not in namesakes:
            namesakes.append(code)
        return SavedStep(
            type(step).__name__, settings, is_custom(step) or UNSET, namesakes.index(code), _fingerprint(code)
        )

    return SavedRecipe([one(step) for step in steps], None if evaluation is None else [one(s) for s in evaluation])


def load(path: files.PathLike, custom: Iterable[Any]) -> tuple[list[Step], list[Step] | None]:
    path, supplied = files.existing_path(path), code_in(custom)
    recipe = FORMAT.load(path)
    everything = list(_with_inner([*recipe.steps, *(recipe.evaluation or ())]))
    # For each name, its code in the order of use, which is the order of building too.
    code = {
        name: iter(_matched(path, name, [one for one in everything if one.needs == name], supplied))
        for name in dict.fromkeys(filter(None, (one.needs for one in everything)))
    }

    def build(one: SavedStep) -> Step:
        own, settings = next(code[one.needs]) if one.needs else BUILT_IN[one.step], dict(one.settings)
        if one.wraps:
            own, settings["function"] = (
                _WRAPPERS[one.step],
                own if settings["function"] == one.needs else Inference(own),
            )
        elif inner := one.inner():
            settings["steps"] = list(map(build, inner))
        try:
            return own(**settings)
        except (TypeError, ValueError, WorkbenchError) as error:
            raise documents.invalid(path, str(error).rstrip(".")) from error

    steps = list(map(build, recipe.steps))
    return steps, None if recipe.evaluation is None else list(map(build, recipe.evaluation))


def _with_inner(steps: list[SavedStep]) -> Iterator[SavedStep]:
    for one in steps:
        yield one
        yield from _with_inner(one.inner())


def code_in(custom: Any) -> list[Any]:
    """A step stands for its code, and a pipeline for itself and for each of its transforms."""
    if isinstance(custom, choice.OneOf):
        return code_in(custom.steps)
    if isinstance(custom, Step):
        return [custom.function if isinstance(custom, Apply) else type(custom)]
    if is_layer(custom) or albumentations.is_transform(custom):
        return [custom, *(one for one in transforms_of(custom) if one is not custom)]
    is_list = isinstance(custom, Iterable) and not isinstance(custom, str)
    return [code for one in custom for code in code_in(one)] if is_list else [custom]


def _matched(path: Path, name: str, users: list[SavedStep], supplied: list[Any]) -> list[Any]:
    """For each step that uses code of this name, the one of the supplied that it means."""
    if not (supplied := [one for one in supplied if name_of(one) == name]):
        raise WorkbenchError(f"{path} uses {name:.100}, which is not built in. Pass it along: custom=[{name:.100}].")
    numbers = [one.namesake for one in users if one.namesake is not UNSET]
    if len(numbers) < len(users):  # an older file, which does not say whether they were one or several
        numbers = [0] * len(users) if len(set(map(id, supplied))) == 1 else list(range(len(users)))
    count, prints = len(set(numbers)), [_fingerprint(one) for one in supplied]
    distinct = list({id(one): one for one in supplied}.values())
    if len(distinct) == count == 1:
        warn_if_changed(path, users[0], prints[0])
        return distinct * len(users)
    if all(prints.count(one.fingerprint) == 1 for one in users) and len({one.fingerprint for one in users}) == count:  # type: ignore[arg-type]
        return [supplied[prints.index(one.fingerprint)] for one in users]  # type: ignore[arg-type]
    if len(supplied) != count or max(numbers) >= count:
        raise WorkbenchError(
            f"{path} uses {counted(count, 'thing')} named {name:.100}, and custom= has {len(supplied)}. "
            "Give each of them once, in the order of the recipe."
        )
    if any(one.fingerprint not in (UNSET, prints[number]) for one, number in zip(users, numbers, strict=True)):
        warn(f"The {count} things named {name} are not as {path} saved them, so they are taken in the order given.")
    return [supplied[number] for number in numbers]


def warn_if_changed(path: Path, step: SavedStep, fingerprint: str | UnsetType) -> None:
    """No error, since an edit that changes nothing, or another Python, gives another fingerprint too."""
    if step.fingerprint not in (UNSET, fingerprint):
        warn(f"{step.needs!s:.100} is not as it was when {path} was saved. Check that it does the same.")


def _fingerprint(code: Any) -> str:
    return cache.digest(_essence(code))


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
    if is_layer(thing):
        with suppress(NotImplementedError):
            return [(name_of(layer), _essence(layer.get_config(), depth)) for layer in layers_of(thing)]
    return name_of(thing)
