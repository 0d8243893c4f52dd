"""Edits of a recipe's steps, as pure functions, and the settings and the menu that the editor offers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from operator import attrgetter
from typing import Any

from workbench import augment as aug
from workbench.augment.chain import step_name
from workbench.augment.libraries.adapters import is_layer, is_transform
from workbench.augment.libraries.imported import Imported
from workbench.augment.recipe import Recipe, unchecked_evaluation
from workbench.augment.recipe_file import BUILT_IN
from workbench.augment.steps.color import Certain
from workbench.augment.steps.geometry import Filled, Sized
from workbench.augment.steps.mixing import Mix
from workbench.augment.steps.step import Step
from workbench.errors import WorkbenchError
from workbench.panels.base.settings import Setting, free_name

Address = tuple[int, ...]  # a step's position, after those of the OneOfs that it is in
Steps = Sequence[Step]

RANGE = "range"  # the setting that stands for the fields `low` and `high`
_FILLS = {"black": 0, "gray": 0.5, "white": 1, "reflect": "reflect", "edge": "edge"}
# The usual order of a recipe's steps, from first to last. Any other step, such as a color step, has rank 2.
_USUAL_RANKS = {aug.Resize: 0, aug.GeometricStep: 1, aug.Clip: 3, Certain: 4, Mix: 5}


def addressed(steps: Steps, outer: Address = ()) -> Iterator[tuple[Address, Step]]:
    """Yield each step with its address, and after a OneOf its options."""
    for position, step in enumerate(steps):
        yield (*outer, position), step
        if isinstance(step, aug.OneOf):
            yield from addressed(step.steps, (*outer, position))


def with_list(steps: Steps, outer: Address, change: Callable[[list[Step]], object]) -> list[Step]:
    """Return a copy of the steps that `change` has edited. If `outer` is a OneOf's address, it edits that OneOf."""
    edited = list(steps)
    if outer:
        one_of: Any = edited[outer[0]]
        edited[outer[0]] = replace(one_of, steps=tuple(with_list(one_of.steps, outer[1:], change)))
    else:
        change(edited)
    return edited


def with_steps(recipe: Recipe, steps: Steps) -> Recipe:
    """Return a recipe of other steps. It keeps its own steps for evaluation, unless the edit affects evaluation."""
    edited = Recipe(steps)
    # A slice drops the recipe's own evaluation, so both sides have the evaluation that their steps imply.
    if recipe.evaluation is not None and _evaluation_steps(edited) == _evaluation_steps(recipe[:]):
        return Recipe(steps, evaluation=recipe.evaluation)
    return edited


def usual_position(steps: Steps, new_step: Step) -> int:
    """Say where a step usually goes: geometry first, then color, then value ranges, and mixing last."""
    return next((position for position, step in enumerate(steps) if _rank(step) > _rank(new_step)), len(steps))


def resized(steps: Steps, side: int) -> list[Step]:
    """Scale all steps that set a size by one factor, so that the last of them ends at `side`."""
    factor = side / final_side(steps)

    def scaled(step: Sized) -> Step:
        height, width = (max(1, round(factor * length)) for length in step.sides)
        return replace(step, size=height if height == width else (height, width))

    return [scaled(step) if isinstance(step, Sized) else step for step in steps]


def final_side(steps: Steps) -> int:
    """Return the side in pixels that some steps end at."""
    return next((step.sides[0] for step in reversed(steps) if isinstance(step, Sized)), 224)


def as_list(custom: Any) -> list[Any]:
    """Take `custom=` as a list, also if it is one function, layer or pipeline."""
    return list(custom) if isinstance(custom, Iterable) and not is_transform(custom) else [custom]


def step_menu(custom: Iterable[Any]) -> dict[str, Any]:
    """List the built-in step classes and the user's own code, by their titles."""
    offered: dict[str, Any] = dict(BUILT_IN)
    for step in _steps_in(custom):
        if step not in offered.values() and type(step) not in offered.values():
            name = step.__name__ if isinstance(step, type) else step_name(step)
            offered[free_name(name, lambda title: title in offered, "{} ({})")] = step
    return offered


def new_step(template: type[Step] | Step, side: int) -> Step:
    if isinstance(template, Step):
        return template
    if template is aug.OneOf:
        return aug.OneOf((aug.Blur(), aug.Noise()))
    try:
        return template(size=side) if issubclass(template, Sized) else template()
    except TypeError as error:
        raise WorkbenchError(f"{error}. Give the panel this step with its settings: {template.__name__}(…).") from error


def values_of(step: Step) -> dict[str, Any]:
    """Return the settings that a form shows, by name, with the main one first. `low` and `high` share one."""
    if isinstance(step, aug.OneOf | Imported):
        return {"p": step.p}
    names = [field.name for field in sorted(fields(step), key=attrgetter("kw_only")) if field.init]
    has_range = "low" in names and "high" in names
    values = {}
    for name in names:
        if has_range and name in ("low", "high"):
            values[RANGE] = attrgetter("low", "high")(step)
        elif not callable(getattr(step, name)):
            values[name] = getattr(step, name)
    del values["enabled"]
    if step.is_certain:
        values.pop("p", None)
    return values


def step_settings(step: Step) -> list[Setting]:
    options = {field.name: field for field in fields(step)}
    settings = []
    for name, value in values_of(step).items():
        option = options["low" if name == RANGE else name]
        setting = Setting.of(option)._replace(name=name, default=value if isinstance(value, bool) else None)
        numbers = [value]
        if name == RANGE:
            numbers = value
            setting = setting._replace(label=setting.label.replace("Low", "Range"))
        elif name == "p":
            setting = setting._replace(label="Chance")
        if name == "fill" and isinstance(step, Filled):
            setting = setting._replace(choices=_FILLS)
        elif all(type(number) in (int, float) for number in numbers):
            low, high = option.metadata.get("slider") or _room_around(numbers, setting.is_whole)
            setting = setting._replace(slider=(min(low, *numbers), max(high, *numbers)))
        settings.append(setting)
    return settings


def _room_around(numbers: Sequence[float], is_whole: bool) -> tuple[float, float]:
    """Choose the ends of the slider for a field that states no limits."""
    is_share = 0 <= max(numbers) <= 1 and not is_whole
    reach = 1 if is_share else 4 * max(1, *map(abs, numbers))
    return (-reach, reach) if min(numbers) < 0 else (0, reach)


def with_setting(step: Step, name: str, value: Any) -> Step:
    changes = dict(zip(("low", "high"), value, strict=True)) if name == RANGE else {name: value}
    for field_name, new in changes.items():
        old = getattr(step, field_name)
        if isinstance(new, float):
            # A browser snaps both handles of a slider to its stops, also the one that was not moved.
            changes[field_name] = old if name == RANGE and new == round(old, 2) else round(new, 6)
    return replace(step, **changes)


def _steps_in(custom: Iterable[Any]) -> list[Any]:
    """Take the user's code apart into steps and step classes."""
    steps = []
    for code in custom:
        if isinstance(code, aug.OneOf | Recipe):
            steps += _steps_in(code.steps)
        elif isinstance(code, Step) or (isinstance(code, type) and issubclass(code, Step)):
            steps.append(code)
        elif is_layer(code) or is_transform(code):
            steps += Recipe.of(code)
        else:
            steps.append(aug.Apply(code))
    return steps


def _rank(step: Step) -> int:
    return next((rank for kind, rank in _USUAL_RANKS.items() if isinstance(step, kind)), 2)


def _evaluation_steps(recipe: Recipe) -> list[Step]:
    return [step for step in unchecked_evaluation(recipe) if step != aug.Clip()]
