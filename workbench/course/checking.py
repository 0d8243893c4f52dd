"""`check`: judge an answer. A wrong or missing answer gets a reply, and never raises an error."""

from dataclasses import dataclass
from typing import Any

from workbench.course import data_exercises, model_exercises, recipe_exercises
from workbench.course.judging import Blank, Slip, Wrong
from workbench.errors import cause_of, check_choice
from workbench.image.pixels import Pixels
from workbench.viz import markup
from workbench.viz.display import Block, Displayed
from workbench.viz.grid import Tiles

EXERCISES = data_exercises.EXERCISES | recipe_exercises.EXERCISES | model_exercises.EXERCISES


@dataclass(frozen=True, repr=False)
class Verdict(Displayed):
    passed: bool
    text: str
    _image: Pixels | None = None

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.text

    def _blocks(self) -> list[Block]:
        reply = markup.notice(self.text, "success" if self.passed else "info")
        return [reply] if self._image is None else [reply, Tiles([(self._image, "Your image")])]


def check(exercise: str, answer: Any, *context: Any) -> Verdict:
    """Judge the answer to one of the lessons' exercises. A wrong answer raises no error.

    Args:
        exercise: The exercise's name, as its cell gives it.
        answer: A value or a function. Three dots mean that there is none yet.
        *context: What the exercise is about, such as the lesson's records.

    Returns:
        A verdict, which is true if the answer is right, and shows a reply or a hint.

    Example:
        >>> course.check("record_bytes", 96 * 96 * 3)
        Not yet: that counts only the pixels. Add the label bytes.
    """
    check_choice("exercise", exercise, EXERCISES)
    judge, hint = EXERCISES[exercise]
    unanswered = Verdict(False, f"Not answered yet: replace the three dots with your answer. Hint: {hint}")
    if answer is ...:
        return unanswered
    try:
        return Verdict(True, "Right!", judge(answer, *context))
    except Blank:
        return unanswered
    except Slip as slip:
        return Verdict(False, f"Not yet: {slip}", slip.image)
    except Wrong as wrong:
        return Verdict(False, f"Not yet: {wrong} Hint: {hint}", wrong.image)
    except Exception as error:  # a learner's function can fail in any way
        if "ellipsis" in str(error).lower():
            return unanswered
        return Verdict(False, f"Not yet: your code raised {type(error).__name__}: {cause_of(error)[:200]}")
