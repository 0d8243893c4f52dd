"""The errors that a user can cause, and the argument checks that raise them."""

import math
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral, Real

MAX_SIDE = 16_384  # pixels


class WorkbenchError(Exception):
    """A mistake or a corrupt file. The message names the thing, the cause and the way out."""


class BadPicture(WorkbenchError):
    """Bytes that give no image. The message is the bare reason: the catcher knows the name."""


class WorkbenchWarning(UserWarning):
    """Something is wrong with the data, but the job can go on."""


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
    raise WorkbenchError(f"{name} is {value!r}, but it must be {kind}.")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise WorkbenchError(f"{name} is {value!r}, but it must be one of {listed(choices)}.")


def check_seed(seed: object) -> None:
    check_number("seed", seed, 0, 2**32 - 1, whole=True)


def check_size(size: int | Sequence[int]) -> tuple[int, int]:
    """One side or two, as (height, width)."""
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2:
        raise WorkbenchError(f"size is {size!r}, but it must be one number or (height, width).")
    for side in sides:
        check_number("size", side, 1, MAX_SIDE, whole=True)
    return int(sides[0]), int(sides[1])


def listed(things: Iterable[object], most: int = 12) -> str:
    """Things for a message: `'a', 'b' and 3 more`."""
    shown = [repr(thing) for thing in things]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def counted(count: int, noun: str) -> str:
    """`1 file`, `2,000 files`, `3 classes`."""
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"
