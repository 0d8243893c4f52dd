"""What the exercises' judges share: their ways to say no, and the reading of a number."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import brief
from workbench.image.pixels import Pixels

_ROUNDING = 0.005 + 1e-9  # the lessons print two decimals, and such a figure is a right answer


class Exercise(NamedTuple):
    judge: Callable[..., Pixels | None]  # raises unless the answer is right, and may give an image to show
    hint: str  # a nudge, which leaves the solving to the learner


class Blank(Exception):
    """The three dots are still there."""


class Wrong(Exception):
    """The answer is wrong for a reason that is not known, so the hint follows."""

    def __init__(self, reply: str, image: Pixels | None = None) -> None:
        super().__init__(reply)
        self.image = image


class Slip(Wrong):
    """A mistake that many make. The reply is about that mistake."""


def kind_of(answer: object) -> str:
    name = "array" if isinstance(answer, np.ndarray) else type(answer).__name__
    return f"an {name}" if name[0] in "aeioAEIO" else f"a {name}"


def result_of(function: Any, *arguments: Any) -> Any:
    """Call a learner's function, and refuse a missing result."""
    if not callable(function):
        raise Slip(f"that is {kind_of(function)}. Give the function itself, with no brackets after its name.")
    result = function(*arguments)
    if result is ... or (isinstance(result, tuple | list) and any(part is ... for part in result)):
        raise Blank
    if result is None:
        raise Slip("your function gives None. Does it end with a `return`?")
    return result


def number(answer: Any) -> float:
    """Read an answer that should be one number: Python's, NumPy's or a tensor."""
    if isinstance(answer, str | bytes):
        raise Slip(f"{brief(answer)} is text. Give a number, with no quotes.")
    if callable(answer):
        raise Slip("that is a function. Call it, with brackets, to get its number.")
    values = np.asarray(answer)
    if values.dtype.kind not in "iuf":
        raise Slip(f"that is {kind_of(answer)}, and the answer is a number.")
    if values.size != 1:
        raise Slip(f"those are {values.size:,} numbers, and the answer is one.")
    return float(values.item())


def judge_count(answer: Any, right: int, slips: Mapping[int, str]) -> None:
    """Judge a whole number. `slips` has a reply for each wrong number that is expected."""
    value = number(answer)
    if value == right:
        return
    for wrong, reply in slips.items():
        if value == wrong:
            raise Slip(reply)
    raise Wrong(f"it is not {value:,g}.")


def judge_share(answer: Any, right: float, slips: Mapping[float, str]) -> None:
    """Judge a share, which has to be right to two decimals."""
    value = number(answer)
    if math.isclose(value, right, abs_tol=_ROUNDING):
        return
    for wrong, reply in slips.items():
        if math.isclose(value, wrong, abs_tol=_ROUNDING):
            raise Slip(reply)
    if value > 1 and math.isclose(value / 100, right, abs_tol=_ROUNDING):
        raise Slip("that is a percentage. Give it as a share, where 1 is all.")
    raise Wrong(f"it is not {value:.3g}.")
