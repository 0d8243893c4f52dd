"""What the exercises' judges share: their ways to refuse an answer, and the comparison of numbers."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench.errors import brief
from workbench.image.pixels import Pixels

TWO_DECIMALS = 0.005 + 1e-9  # the lessons print two decimals, and such a figure is a right answer


class Exercise(NamedTuple):
    judge: Callable[..., Pixels | None]  # raises unless the answer is right, and may return an image to show
    hint: str  # points the way, and leaves the solving to the learner


class Blank(Exception):
    """The three dots are still there."""


class Wrong(Exception):
    """The answer is wrong for a reason that is not known, so the hint follows the reply."""

    def __init__(self, reply: str, image: Pixels | None = None) -> None:
        super().__init__(reply)
        self.image = image


class Slip(Wrong):
    """The answer has a common mistake, which the reply explains."""


def require(condition: object, reply: str) -> None:
    """Refuse the answer with `reply`, unless the condition holds."""
    if not condition:
        raise Slip(reply)


def require_type(answer: object, expected: Any, advice: str) -> None:
    """Refuse an answer of another type."""
    require(isinstance(answer, expected), f"your answer has the type {type(answer).__name__}. {advice}")


def result_of(function: Any, *arguments: Any) -> Any:
    """Call a learner's function, and refuse a missing result."""
    require_type(function, Callable, "Give the function itself, with no parentheses after its name.")
    result = function(*arguments)
    if result is ... or (isinstance(result, tuple | list) and any(part is ... for part in result)):
        raise Blank
    require(result is not None, "your function returns None. Does it end with a `return`?")
    return result


def numbers(answer: Any) -> NDArray[np.float64]:
    """Read an answer that should be one or more numbers: Python's, NumPy's or a tensor."""
    require(not callable(answer), "that is a function. Call it, with parentheses, to get its result.")
    values = np.asarray(answer)
    require(values.dtype.kind not in "SU", f"{brief(answer)} is text. Give a number, without quotes.")
    require(values.dtype.kind in "iuf", f"{brief(answer)} is not a number.")
    return values.astype(float).squeeze()


def number(answer: Any) -> float:
    """Read an answer that should be one number."""
    values = numbers(answer)
    require(values.size == 1, f"you gave {values.size:,} numbers, but the answer is one number.")
    return values.item()


def compare(
    answer: Any, right: ArrayLike, slips: Mapping[str, ArrayLike], tolerance: float = 1e-6, case: str = ""
) -> None:
    """Refuse an answer whose values are not the right ones.

    Args:
        answer: A number, or an array of numbers.
        right: The values that it should have.
        slips: The reply to each common mistake, with the values that this mistake gives.
        tolerance: How far a value may be off.
        case: What a function was tried on, such as "for 0.8 on 50 images, ".
    """
    values = numbers(answer)

    def equals(expected: ArrayLike) -> bool:
        return values.shape == np.shape(expected) and np.allclose(values, expected, rtol=0, atol=tolerance)

    if equals(right):
        return
    for reply, wrong in slips.items():
        require(not equals(wrong), reply)
    shown = ", ".join(f"{value:g}" for value in values.flat) if values.size <= 4 else brief(values)
    raise Wrong(f"{case}your answer is {shown}. That is not right.")
