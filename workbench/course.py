"""Checks for the lessons' exercises. A wrong or missing answer prints a hint, and never raises."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import workbench as wb
from workbench import augment as aug
from workbench.errors import check_choice
from workbench.tfrecord import proto
from workbench.viz import markup

__all__ = ["check"]

_EXERCISES: dict[str, Callable[..., None]] = {}


class _Hint(Exception):
    pass


@dataclass(frozen=True, repr=False)
class Verdict:
    passed: bool
    text: str

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return markup.notice(self.text, "success" if self.passed else "info")


def check(exercise: str, answer: Any, *given: Any) -> Verdict:
    """Judge an answer. `given` is what the exercise is about, such as the lesson's records."""
    check_choice("exercise", exercise, _EXERCISES)
    judge = _EXERCISES[exercise]
    if answer is ...:
        return Verdict(False, f"Not answered yet. Hint: {judge.__doc__}")
    try:
        judge(answer, *given)
    except _Hint as hint:
        return Verdict(False, f"Not yet: {hint} Hint: {judge.__doc__}")
    except Exception as error:  # an answer of the wrong kind can fail in any way
        return Verdict(False, f"Not yet: that answer gave {type(error).__name__}: {error}. Hint: {judge.__doc__}")
    return Verdict(True, "Right!")


def _exercise(judge: Callable[..., None]) -> Callable[..., None]:
    """Register a check under its name. Its docstring is the hint."""
    _EXERCISES[judge.__name__.lstrip("_")] = judge
    return judge


def _need(condition: object, otherwise: str) -> None:
    if not condition:
        raise _Hint(otherwise)


@_exercise
def _baseline(answer: float, records: wb.Records) -> None:
    """records.class_counts maps each class to its count. Divide the largest by len(records)."""
    _need(answer <= 1, "give a share from 0 to 1.")
    _need(math.isclose(answer, max(records.class_counts.values()) / len(records), abs_tol=0.005), f"{answer} is off.")


@_exercise
def _mean_colour(answer: Any, image: Any) -> None:
    """The axes are height, width and colour. Average over the first two: axis=(0, 1)."""
    _need(np.shape(answer) == (3,), f"there are three colours, and your answer has the shape {np.shape(answer)}.")
    _need(np.allclose(answer, image.mean(axis=(0, 1)), atol=0.5), "those are other numbers.")


@_exercise
def _three_splits(answer: wb.Records) -> None:
    """Give train_size and test_size. What they leave is for validation."""
    shares = [round(len(part) / len(answer), 1) for part in answer.splits.values()]
    _need(shares == [0.6, 0.2, 0.2], f"your splits have the shares {shares}.")
    _need(getattr(answer[0].image, "shape", ())[:2] == (64, 64), "the images are not 64 × 64; give size too.")


@_exercise
def _own_example(answer: bytes, name: str) -> None:
    """Text is stored as bytes: tf.train.BytesList(value=[name.encode()]). End with .SerializeToString()."""
    _need(isinstance(answer, bytes), "a record is bytes.")
    _need(proto.parse(answer).get("name") == [name.encode()], f"the feature 'name' should hold {name!r}.")


@_exercise
def _record_bytes(answer: int) -> None:
    """Add the label bytes to height × width × channels."""
    _need(answer != 96 * 96 * 3, "those are the pixels alone.")
    _need(answer == 2 + 96 * 96 * 3, f"{answer:,} is off.")


@_exercise
def _planes(answer: Any, values: Any) -> None:
    """Reshape to (3, 32, 32), as the bytes lie. Then move the colours last with .transpose(1, 2, 0)."""
    _need(np.shape(answer) == (32, 32, 3), f"its shape is {np.shape(answer)}.")
    _need(
        np.array_equal(answer, np.moveaxis(values.reshape(3, 32, 32), 0, 2)),
        "the shape is right, but the pixels are not.",
    )


@_exercise
def _filter(answer: wb.Records, records: wb.Records) -> None:
    """Take records.splits["validation"], then .filter with the class's name."""
    _need({example.class_name for example in answer} == {"roses"}, "there are other classes in it.")
    _need(
        set(answer.indices) == set(records.splits["validation"].filter("roses").indices),
        "those are not the validation roses.",
    )


@_exercise
def _leak(answer: int, records: wb.Records, findings: list[wb.Finding]) -> None:
    """Find the finding whose .kind is "split-leak". Its .records are indices, and validation comes after training."""
    leaked = {index for finding in findings if finding.kind == "split-leak" for index in finding.records}
    _need(answer in leaked, f"record {answer} is in no leak.")
    _need(answer in records.splits["validation"].indices, "that is the training copy.")


@_exercise
def _mended(answer: wb.Recipe, records: wb.Records) -> None:
    """Start with aug.Resize(256, "crop"), narrow the contrast, and put aug.Clip() ahead of aug.Standardize()."""
    for kind in (aug.RandomCrop, aug.Brightness, aug.Standardize):
        _need(any(isinstance(step, kind) and step.enabled for step in answer), f"keep the {kind.__name__}.")
    findings = wb.lint(records, answer)
    _need(not findings, f"lint still says: {findings}")


@_exercise
def _own_step(answer: aug.Step) -> None:
    """Subclass aug.Step as Dim does. `apply` returns 1 - image, and there is nothing to sample."""
    image = np.linspace(0, 1, 12, dtype=np.float32).reshape(2, 2, 3)
    _need(np.allclose(answer.apply(image, {}), 1 - image), "its images are not negatives.")
    _need(answer.p == 0.5, "it should act on half of the images: pass p=0.5.")


@_exercise
def _best_epoch(answer: int, run: wb.Run) -> None:
    """np.argmin finds the place of the lowest run.history["val_loss"]. Epochs count from 1."""
    best = int(np.argmin(run.history["val_loss"])) + 1
    _need(answer == best, "that is its place counted from 0." if answer == best - 1 else f"epoch {answer} is not it.")


@_exercise
def _recall(answer: float, evaluation: Any) -> None:
    """A row of evaluation.confusion is a true class. Divide its diagonal entry by the row's sum."""
    _need(math.isclose(answer, evaluation.by_class["tulips"].recall, abs_tol=0.005), f"{answer} is off.")


@_exercise
def _gap(answer: float, run: wb.Run) -> None:
    """Subtract the last of history["val_accuracy"] from the last of history["accuracy"]."""
    _need(
        math.isclose(answer, run.history["accuracy"][-1] - run.history["val_accuracy"][-1], abs_tol=0.005),
        f"{answer} is off.",
    )


@_exercise
def _noise(answer: int) -> None:
    """Solve 1.96 × sqrt(0.8 × 0.2 / n) = 0.01 for n."""
    _need(
        math.isclose(answer, 1.96**2 * 0.16 / 0.01**2, rel_tol=0.05),
        f"{answer:,} images give ±{196 * math.sqrt(0.16 / answer):.1f} points.",
    )
