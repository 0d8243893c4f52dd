"""Dataclass fields that describe themselves. Checks, messages, the shell's flags and the panels' forms come from them.

A job's options are one frozen dataclass of such fields, and so are the settings of an augmentation step.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, Field, field, fields
from typing import Any, TypeVar

from workbench.errors import check_choice, check_flags, check_number

MAX_SEED = 2**32 - 1

Options = TypeVar("Options")


def setting(
    default: Any = MISSING,
    low: float | None = None,
    high: float | None = None,
    *,
    unit: str = "",
    choices: Sequence[str] = (),
    slider: tuple[float, float] | None = None,
    label: str = "",
    help: str = "",
) -> Any:
    """Declare a field of a step, with limits that are checked and that give the panel its control.

    Args:
        default: The value when none is given. Without it, the field is required.
        low: The smallest number allowed, such as 0. Without it, the value need not be a number.
        high: The largest number allowed, such as 1. By default there is no limit.
        unit: What the number counts, such as "pixels". It is shown beside the control.
        choices: The texts allowed, such as ("horizontal", "vertical").
        slider: (low, high) of the control, if only a part of a wide range is useful. By default the limits.
        label: The control's name in a form. By default it is made from the field's name.
        help: A sentence on what the value does.

    Returns:
        A dataclass field.

    Example:
        >>> from dataclasses import dataclass
        >>> @dataclass(frozen=True)
        ... class Dim(aug.Step):
        ...     factor: float = aug.setting(0.5, 0, 1, unit="times")
        ...
        ...     def apply(self, image, params):
        ...         return image * self.factor
        >>> Dim(2)
        Traceback (most recent call last):
        workbench.errors.WorkbenchError: Dim's factor is 2, but it must be a number from 0 to 1.
    """
    limits = None if low is None else (low, math.inf if high is None else high)
    if slider is None and limits and limits[1] < math.inf:
        slider = limits
    metadata = dict(limits=limits, unit=unit, choices=tuple(choices), slider=slider, label=label, help=help)  # noqa: C408
    return field(default=default, metadata=metadata)


def check_settings(options: Any, owner: str = "") -> None:
    """Check each field of a dataclass against its limits or choices, and each `bool` for being True or False.

    None passes where the field's type allows it. `owner` goes before the field's name in messages: "Rotate's ".
    """
    for option in fields(options):
        name = owner + option.name
        value = getattr(options, option.name)
        if value is None and "None" in str(option.type):
            continue
        if isinstance(option.default, bool) or option.type in (bool, bool | None):
            check_flags(**{name: value})
        limits = option.metadata.get("limits")
        if limits:
            has_several = isinstance(value, tuple) and "tuple" in str(option.type)
            numbers = value if has_several else [value]
            for number in numbers:
                check_number(name, number, *limits, whole=is_whole(option))
        choices = option.metadata.get("choices")
        if choices:
            check_choice(name, value, choices)


def from_arguments(options_class: type[Options], arguments: Mapping[str, Any]) -> Options:
    """Build a job's options from its function's `locals()`, so that the names are not listed a third time."""
    names = {option.name for option in fields(options_class)}  # type: ignore[arg-type]
    return options_class(**{name: value for name, value in arguments.items() if name in names})


def is_whole(option: Field[Any]) -> bool:
    """Tell whether a field holds whole numbers."""
    return option.type in (int, "int") or str(option.type).startswith("int |")


def label_of(option: Field[Any]) -> str:
    """Return a field's name as a form shows it."""
    return option.metadata.get("label") or option.name.replace("_", " ").capitalize()
