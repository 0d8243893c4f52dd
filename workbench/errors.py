"""The errors that a user can cause, the argument checks that raise them, and helpers for their messages."""

import importlib
import math
import os
import re
import reprlib
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any, NamedTuple

MAX_SIDE = 16_384  # pixels

# While a panel works, this gets the warnings in place of Python's `warnings`. A cell would not show those of a thread.
WARNING_LISTENER: ContextVar[Callable[[str], None] | None] = ContextVar("warning_listener", default=None)

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 120
_BRIEF.maxlevel = 2


class Choice(NamedTuple):
    """One answer to a question about a dataset: a few words, and the options of `open_dataset` that give it."""

    label: str
    options: dict[str, Any]


class WorkbenchError(Exception):
    """A mistake or a corrupt file. The message names the thing, the cause and the way out.

    If a dataset can be read in several ways, `.choices` lists them, each with a `.label` and `.options`.
    `wb.open_dataset(source, **choice.options)` then opens it, or asks the next question.

    Args:
        message: What is wrong, in a sentence or two.
        advice: Advice that names settings in braces, as in "Replace it with {overwrite=True}.", so that a panel can
            name its controls instead, and the shell its flags. It must not contain the user's text.
        setting: The setting whose name begins the message, if any does.
        choices: The answers, if this is a question about a dataset.

    Example:
        >>> try:
        ...     wb.convert("photos", "out", train_size=2)
        ... except wb.WorkbenchError as error:
        ...     print(error)
        train_size is 2, but it must be a number from 0 to 1.
    """

    _source = "source"  # the dataset that the choices are about, as Python

    def __init__(self, *message: object, advice: str = "", setting: str = "", choices: Iterable[Choice] = ()) -> None:
        super().__init__(*message)
        self.choices = list(choices)
        self._advice = advice
        self._setting = setting

    @property
    def _message(self) -> str:
        """What is wrong, without the advice and the choices."""
        return super().__str__()

    def __str__(self) -> str:
        return self._worded("{}={}".format, lambda options: f"wb.open_dataset({self._source}{keywords(options)})")

    def _worded(self, spell_setting: Callable[[str, str], str], spell_choice: Callable[[dict[str, Any]], str]) -> str:
        """Return the full message. The functions say what to type for a setting and its value, and for a choice."""
        text = self._message
        if self._advice and not text.endswith("\n"):
            text += " "
        text += re.sub(r"\{(\w+)=([^}]*)\}", lambda setting: spell_setting(*setting.groups()), self._advice)
        if self.choices:
            text += " Choose one:"
        return text + "".join(f"\n  {spell_choice(options)}  # {label}" for label, options in self.choices)


class CorruptImage(WorkbenchError):
    """Bytes that cannot be decoded. The message is only the reason, and whoever catches it adds the name."""


class WorkbenchWarning(UserWarning):
    """Something is wrong with the data, but the job can continue.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", wb.WorkbenchWarning)  # stop at any warning about the data
        ...     len(wb.open_dataset("photos"))
        60
    """


def warn(message: str) -> None:
    """Warn, and point at the user's line, however deep in the package this is called."""
    listener = WARNING_LISTENER.get()
    if listener:
        listener(message)
        return
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        frame = frame.f_back
        level += 1
    warnings.warn(message, WorkbenchWarning, stacklevel=level)


def import_extra(module: str, extra: str, purpose: object) -> Any:
    """Import a module that an extra installs, or say how to install it. `purpose` begins the message."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise WorkbenchError(
            f'{purpose} needs the {extra} extra ({error}). Run pip install ".[{extra}]" in the workbench folder.'
        ) from error


def check_number(
    name: str, value: object, low: float = -math.inf, high: float = math.inf, *, whole: bool = False
) -> None:
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if is_number and low <= value <= high and math.isfinite(value):  # type: ignore[operator, arg-type]
        return
    kind = "a whole number" if whole else "a number"
    if high < math.inf:
        kind += f" from {low:,} to {high:,}"
    elif low > -math.inf:
        kind += f" of at least {low:,}"
    raise WorkbenchError(f"{name} is {brief(value)}, but it must be {kind}.", setting=name)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not isinstance(value, str | Real) or value not in choices:
        raise WorkbenchError(f"{name} is {brief(value)}, but it must be one of {listed(choices, 24)}.", setting=name)


def check_flags(**flags: object) -> None:
    """Refuse anything but True and False, since the text "False" would count as true."""
    for name, value in flags.items():
        is_array = getattr(value, "ndim", 0)
        if is_array or value not in (False, True):
            raise WorkbenchError(f"{name} is {brief(value)}, but it must be True or False.", setting=name)


def check_seed(seed: object) -> None:
    check_number("seed", seed, 0, 2**32 - 1, whole=True)


def check_size(size: int | Sequence[int]) -> tuple[int, int]:
    """Check one side or two, and return (height, width)."""
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2:
        raise WorkbenchError(f"size is {brief(size)}, but it must be one number or (height, width).", setting="size")
    for side in sides:
        check_number("size", side, 1, MAX_SIDE, whole=True)
    return int(sides[0]), int(sides[1])


def brief(thing: object) -> str:
    """Return a `repr` that fits in a message, even that of an array or of a million names."""
    shape = tuple(getattr(thing, "shape", ())) if hasattr(thing, "dtype") else ()
    if shape:
        return f"an array of shape {shape}"
    return " ".join(_BRIEF.repr(thing).splitlines())


def listed(things: Iterable[object], most: int = 12) -> str:
    """List things for a message: `'a', 'b' and 3 more`."""
    things = list(things)
    rest = f" and {len(things) - most:,} more" if len(things) > most else ""
    return ", ".join(map(brief, things[:most])) + rest


def itemized(problems: Sequence[tuple[object, str]], most: int = 20) -> str:
    """List the first few (name, reason) pairs, a line each."""
    lines = [f"{name!s:.300}: {reason}" for name, reason in problems[:most]]
    if len(problems) > most:
        lines.append(f"and {len(problems) - most:,} more")
    return "".join(f"\n  {line}" for line in lines) + "\n"


def keywords(options: Mapping[str, Any]) -> str:
    """Write options as the end of a call: `, size=64, fit='pad'`. Those that are None are left out."""
    return "".join(f", {name}={value!r}" for name, value in options.items() if value is not None)


def counted(count: int, noun: str) -> str:
    """Return `1 file`, `2,000 files`, `3 classes`."""
    if count == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{ending}"


def cause_of(error: Exception) -> str:
    """Find the cause in a framework's message, between the traceback above it and the names of graph nodes below."""
    lines = [line.strip() for line in str(error).splitlines() if re.match(r"\S", line)]
    boilerplate = re.compile(r"Graph execution error|Detected at node|Exception encountered|Arguments received|\[+[{O]")
    return next((line for line in lines if not boilerplate.match(line)), str(error).strip())[:600]
