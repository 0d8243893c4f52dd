"""Setting: what a form needs to know of an option. Also how typed text becomes a value."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import Field, fields
from typing import Any, NamedTuple, Self

from workbench._util.options import is_whole, label_of

AUTO = "auto"  # stands for None, which leaves an option to the data
_QUOTES = "\"'“”\u2018\u2019"


class Setting(NamedTuple):
    name: str
    label: str
    default: Any = None
    choices: Mapping[str, Any] = {}  # by their labels
    slider: tuple[float, float] | None = None
    is_whole: bool = False
    help: str = ""

    @classmethod
    def of(cls, option: Field[Any]) -> Self:
        """Describe a field of a job's options or of a step."""
        metadata = option.metadata
        label = label_of(option)
        help = metadata.get("help", "")
        unit = metadata.get("unit") or ""
        if unit.startswith("of "):  # as in "of the range", which is too long for a label
            help = f"{help} It is a share {unit}.".strip()
        elif unit:
            label += f" ({unit})"
        choices = by_label(metadata.get("choices", ()))
        if option.type == bool | None:
            choices = {"on": True, "off": False}
        if choices and option.default is None:
            choices = {AUTO: None, **choices}
        return cls(option.name, label, option.default, choices, None, is_whole(option), help)


def settings_of(options_class: type, *names: str) -> list[Setting]:
    options = {option.name: option for option in fields(options_class)}
    return [Setting.of(options[name]) for name in names]


def by_label(choices: Mapping[str, Any] | Iterable[str]) -> dict[str, Any]:
    """Return a control's values by their labels. A plain text is its own label."""
    return dict(choices) if isinstance(choices, Mapping) else {text: text for text in choices}


def parsed(typed: str) -> Any:
    """Read `0.8`, `80%`, `32 x 32 x 3` or `0, 255`. No text gives None. Other text stays, for a check to refuse."""
    text = cleaned(typed)
    parts = re.split(r"\s*[xX×, ]\s*", text.strip("()"))
    with suppress(ValueError):
        if text.endswith("%"):
            return float(text[:-1]) / 100
        numbers = [int(part) if part.lstrip("-").isdecimal() else float(part) for part in parts]
        return tuple(numbers) if len(numbers) > 1 else numbers[0]
    return text or None


def as_typed(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)


def cleaned(pasted: str) -> str:
    """Take off the spaces, quotes and invisible marks that come with a copied path, and expand `~`."""
    if os.path.lexists(pasted):
        return pasted
    # Cf is Unicode's category of the invisible marks.
    padding = "".join(letter for letter in pasted if letter.isspace() or unicodedata.category(letter) == "Cf")
    path = pasted.strip(padding)
    if len(path) > 1 and path[0] in _QUOTES and path[-1] in _QUOTES:
        path = path[1:-1].strip(padding)
    return os.path.expanduser(path)


def free_name(stem: str, is_taken: Callable[[str], bool] = os.path.lexists, pattern: str = "{}-{}") -> str:
    """Return `stem`, or `stem-2` and so on if that is taken."""
    name = stem
    number = 1
    while is_taken(name):
        number += 1
        name = pattern.format(stem, number)
    return name


def changed_from(defaults: object, options: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the options that are None, or equal to the attributes of `defaults`."""
    return {name: value for name, value in options.items() if value not in (None, getattr(defaults, name))}


def not_yet_run(*lines: str) -> list[str]:
    """Turn what the controls ask for now into a comment, to stand below the code that ran."""
    return ["", "# With the settings as they are now:", *(f"# {line}" for line in "\n".join(lines).splitlines())]
