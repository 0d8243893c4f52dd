"""A recipe as JSON. A file holds only names and settings, so the user's own code is supplied on loading."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, UnsetType

from workbench._util import documents, files
from workbench.augment import fingerprints
from workbench.augment.libraries import albumentations
from workbench.augment.libraries.imported import Imported, transforms_of
from workbench.augment.libraries.keras_layers import is_layer
from workbench.augment.steps import choice, color, geometry, mixing
from workbench.augment.steps.apply import Apply, Inference, name_of
from workbench.augment.steps.step import Step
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

    def outline(self) -> tuple[str, dict[str, Any]]:
        """Return its name and settings, with no fingerprint at any depth."""
        inner = [step.outline() for step in self.inner()]
        return self.step, (self.settings | {"steps": inner} if inner else self.settings)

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
        return [part and [step.outline() for step in part] for part in (self.steps, self.evaluation)]


FORMAT = documents.Format("recipe", 1, SavedRecipe)


def is_custom(step: Step) -> bool:
    return type(step) not in (*_WRAPPERS.values(), *BUILT_IN.values())


def saved(steps: Sequence[Step], evaluation: Sequence[Step] | None) -> SavedRecipe:
    seen: dict[str, list[Any]] = {}

    def one(step: Step) -> SavedStep:
        settings = {field.name: getattr(step, field.name) for field in fields(step)}
        code = fingerprints.code_of(step)
        if isinstance(step, Apply):
            settings["function"] = step.name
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
        fingerprint = fingerprints.fingerprint(step)
        return SavedStep(type(step).__name__, settings, is_custom(step) or UNSET, namesakes.index(code), fingerprint)

    return SavedRecipe([one(step) for step in steps], None if evaluation is None else [one(s) for s in evaluation])


def load(path: files.PathLike, custom: Iterable[Any], allow_changed_code: bool) -> tuple[list[Step], list[Step] | None]:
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
    evaluation = None if recipe.evaluation is None else list(map(build, recipe.evaluation))
    if not allow_changed_code:
        check_same_code(path, recipe, steps, evaluation)
    return steps, evaluation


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
    count = len(set(numbers))
    distinct = list({id(code): code for code in supplied}.values())
    if len(distinct) == count == 1:
        return distinct * len(users)
    definitions = [fingerprints.definition(code) for code in supplied]
    wanted = [fingerprints.definition_in(user.fingerprint or "") for user in users]
    if all(definitions.count(definition) == 1 for definition in wanted) and len(set(wanted)) == count:
        return [supplied[definitions.index(definition)] for definition in wanted]
    if len(supplied) != count or max(numbers) >= count:
        raise WorkbenchError(
            f"{path} uses {counted(count, 'thing')} named {name:.100}, and custom= has {len(supplied)}. "
            "Give each of them once, in the order of the recipe."
        )
    return [supplied[number] for number in numbers]


def check_same_code(path: Path, recipe: SavedRecipe, steps: Sequence[Step], evaluation: Sequence[Step] | None) -> None:
    """Refuse steps that run other code than the recipe at `path` was saved with. Their settings must be its own."""
    saved_steps = _with_inner([*recipe.steps, *(recipe.evaluation or ())])
    for saved_step, step in zip(saved_steps, _with_options([*steps, *(evaluation or ())]), strict=True):
        if saved_step.fingerprint is UNSET:
            continue
        verdict = fingerprints.compare(step, saved_step.fingerprint)
        name = f"{saved_step.needs!s:.100}"
        if verdict is fingerprints.Verdict.CHANGED:
            raise WorkbenchError(
                f"{name} does not do what it did when {path} was saved. Pass the code as it was, in the order of the "
                "recipe. If the change is meant, record it in that file first: "
                f"wb.Recipe.load({str(path)!r}, custom=[...], allow_changed_code=True).save({str(path)!r})"
            )
        if verdict is fingerprints.Verdict.UNKNOWN:
            warn(
                f"{path} cannot show whether {name} is unchanged. Either it was edited, or the file was saved under "
                "another version of Python or of its library. Check that it does the same."
            )


def _with_options(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        yield from _with_options(step.steps if type(step) is choice.OneOf else ())
