"""The steps that the recipe editor offers."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from workbench import augment as aug
from workbench.augment.chain import step_name
from workbench.augment.libraries import albumentations
from workbench.augment.libraries.imported import transforms_of
from workbench.augment.recipe_file import BUILT_IN
from workbench.augment.steps.geometry import Sized
from workbench.errors import WorkbenchError
from workbench.panels.augment.editor import Menu


def of(custom: Iterable[Any], size: Callable[[], int]) -> Menu:
    """`size` tells the recipe's present one, for a step that has a size."""
    found: dict[str, Callable[[], aug.Step]] = {name: partial(_new, kind, size) for name, kind in BUILT_IN.items()}
    offered: list[Any] = []
    for one in (step for given in custom for step in _steps_in(given)):
        name, number = one.__name__ if isinstance(one, type) else step_name(one), 1
        if one in offered or type(one) in (*BUILT_IN.values(), *offered):
            continue
        offered.append(one)
        while (title := name if number == 1 else f"{name} ({number})") in found:
            number += 1
        found[title] = partial(_new, one, size)
    return found


def _steps_in(given: Any) -> list[Any]:
    if isinstance(given, aug.OneOf | aug.Recipe):
        return [step for inner in given.steps for step in _steps_in(inner)]
    if isinstance(given, aug.Step) or (isinstance(given, type) and issubclass(given, aug.Step)):
        return [given]
    if albumentations.is_transform(given):
        return list(aug.Recipe.of(given))
    return [aug.Apply(one) for one in transforms_of(given)]


def _new(kind: type[aug.Step] | aug.Step, size: Callable[[], int]) -> aug.Step:
    if isinstance(kind, aug.Step):
        return kind
    if kind is aug.OneOf:
        return aug.OneOf((aug.Blur(), aug.Noise()))
    try:
        return kind(size=size()) if issubclass(kind, Sized) else kind()
    except TypeError as error:
        raise WorkbenchError(f"{error}. Give custom= a step with its settings: {kind.__name__}(…).") from error
