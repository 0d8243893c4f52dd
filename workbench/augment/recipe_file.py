"""A recipe as JSON. A file holds only names and settings, so the user's own code is supplied on loading.

The file knows that code by its name and by its fingerprint.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, UnsetType

from workbench._util import documents, files
from workbench.augment.code_fingerprint import code_of, definition_of, fingerprint_of, is_same_code
from workbench.augment.libraries.adapters import Inference, is_layer, is_transform, name_of, transforms_of
from workbench.augment.libraries.imported import Imported
from workbench.augment.steps import choice, color, geometry, mixing
from workbench.augment.steps.apply import Apply
from workbench.augment.steps.step import Step
from workbench.errors import WorkbenchError, counted, listed, warn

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
            names = [field.name for field in fields(_KNOWN[self.step]) if field.name != "fill"]  # which is optional
            is_complete = self.settings.keys() - {"fill"} == set(names)
            documents.require(is_complete, f"{self.step} needs the settings {listed(names)}")
        self.inner()  # converting the inner steps checks them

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

    def outline(self) -> tuple[Any, Any]:
        """Return a form that is equal for one recipe, whichever release or Python saved it."""
        evaluation = None if self.evaluation is None else list(map(SavedStep.outline, self.evaluation))
        return list(map(SavedStep.outline, self.steps)), evaluation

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
        code = code_of(step)
        namesakes = code_by_name.setdefault(name_of(code), [])
        if code not in namesakes:
            namesakes.append(code)
        custom = True if is_custom(step) else UNSET
        return SavedStep(type(step).__name__, settings, custom, namesakes.index(code), fingerprint_of(step))

    return SavedRecipe(list(map(save, steps)), None if evaluation is None else list(map(save, evaluation)))


def load(path: files.PathLike, custom: Iterable[Any], allow_changed_code: bool) -> tuple[list[Step], list[Step] | None]:
    path = files.existing_path(path)
    recipe = FORMAT.load(path)
    supplied = code_in(custom)
    steps_by_code_name: dict[str, list[SavedStep]] = {}
    for saved_step in recipe.all_steps():
        if saved_step.code_name:
            steps_by_code_name.setdefault(saved_step.code_name, []).append(saved_step)
    # The steps are built in the order of `all_steps`, and each takes the next code of its name.
    code_by_name = {
        name: iter(_matched(path, name, saved_steps, supplied)) for name, saved_steps in steps_by_code_name.items()
    }

    def build(saved_step: SavedStep) -> Step:
        name = saved_step.code_name
        settings = dict(saved_step.settings)
        code: Any = next(code_by_name[name]) if name else None
        kind = _KNOWN[saved_step.step] if code is None or saved_step.wraps_code else code
        if saved_step.wraps_code:
            settings["function"] = code if settings["function"] == name else Inference(code)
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
        return [code_of(custom)]
    if is_layer(custom) or is_transform(custom):
        return [custom, *(part for part in transforms_of(custom) if part is not custom)]
    if isinstance(custom, Iterable) and not isinstance(custom, str):
        return [code for item in custom for code in code_in(item)]
    return [custom]


def check_same_code(path: Path, recipe: SavedRecipe, steps: Sequence[Step], evaluation: Sequence[Step] | None) -> None:
    """Refuse steps whose code has changed since the recipe at `path` was saved. They must be that recipe's steps."""
    all_steps = _flattened([*steps, *(evaluation or ())], lambda step: () if is_custom(step) else step._inner_steps)
    for saved_step, step in zip(recipe.all_steps(), all_steps, strict=True):
        if saved_step.fingerprint is UNSET:
            continue
        is_same = is_same_code(step, saved_step.fingerprint)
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


def _matched(path: Path, name: str, saved_steps: list[SavedStep], supplied: list[Any]) -> list[Any]:
    """Find the supplied code for each step that uses this name: by its definition, or else by order."""
    namesakes = [code for code in supplied if name_of(code) == name]
    if not namesakes:
        raise WorkbenchError(f"{path} uses {name:.100}, which is not built in. Pass it as custom=[{name:.100}].")
    is_one_supplied = len(set(map(id, namesakes))) == 1
    numbers = [saved_step.namesake for saved_step in saved_steps if saved_step.namesake is not UNSET]
    if len(numbers) < len(saved_steps):  # an older file, which does not say whether they were one or several
        numbers = [0] * len(saved_steps) if is_one_supplied else list(range(len(saved_steps)))
    count = len(set(numbers))
    if is_one_supplied and count == 1:
        return [namesakes[0]] * len(saved_steps)

    definitions = list(map(definition_of, namesakes))
    wanted = [(saved_step.fingerprint or "").partition(" ")[0] for saved_step in saved_steps]
    is_each_known = all(definitions.count(definition) == 1 for definition in wanted)
    if is_each_known and len(set(wanted)) == count:
        numbers = list(map(definitions.index, wanted))
    elif len(namesakes) != count or max(numbers) >= count:
        raise WorkbenchError(
            f"{path} uses {counted(count, 'thing')} named {name:.100}, and custom= has {len(namesakes)}. "
            "Give each of them once, in the order of the recipe."
        )
    return [namesakes[number] for number in numbers]
