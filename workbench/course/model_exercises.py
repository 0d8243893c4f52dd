"""The exercises on models and their scores.

In a real run, a mistake can give the right number by chance: the precision may equal the recall. So the learner writes
a function, and it is first tried on fixed numbers for which each common mistake gives another result.
"""

import math
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.course.judging import TWO_DECIMALS, Exercise, Wrong, compare, number, require, result_of

if TYPE_CHECKING:
    from workbench.training.evaluation import Evaluation
    from workbench.training.run import Run

# The other curves are best at least two epochs after "val_loss", so counting from 0 cannot cancel a wrong curve.
_HISTORY = {
    "loss": [1.5, 1.0, 0.7, 0.6, 0.5, 0.4, 0.35, 0.3],
    "accuracy": [0.3, 0.5, 0.7, 0.8, 0.85, 0.88, 0.95, 0.9],
    "val_loss": [1.6, 1.3, 0.9, 0.95, 1.0, 1.05, 1.08, 1.1],
    "val_accuracy": [0.35, 0.5, 0.6, 0.7, 0.75, 0.7, 0.65, 0.62],
}


def _conv_weights(answer: Any) -> None:
    slips = {
        "that is for one input channel. Each filter reads all 16.": 3 * 3 * 32,
        "that is for one filter. There is a filter for each output channel.": 3 * 3 * 16,
        "that is for filters of 1 × 1. These are 3 × 3.": 16 * 32,
        "that includes a bias for each filter, but this layer has no bias.": 3 * 3 * 16 * 32 + 32,
    }
    compare(answer, 3 * 3 * 16 * 32, slips)


def _best_epoch(answer: Any, run: "Run") -> None:
    slips = {
        "that is the lowest loss. Return the number of its epoch.": 0.9,
        "that is the epoch with the highest loss. Find the lowest.": 1,
        "that is the index in the list, which starts at 0. Epochs start at 1.": 2,
        "that is the epoch with the best validation accuracy. Use the validation loss.": 5,
        "that uses the training loss. Use the validation loss.": 8,
        "that uses a training curve. Use the validation loss.": 7,
    }
    compare(result_of(answer, deepcopy(_HISTORY)), 3, slips, case="for a history whose best epoch is 3, ")
    compare(result_of(answer, run.history), np.argmin(run.history["val_loss"]) + 1, {}, case="for your run, ")


def _recall(answer: Any, evaluation: "Evaluation") -> None:
    confusion = [[11, 1, 2], [5, 3, 0], [4, 2, 12]]
    slips = {
        "that is the precision, which divides by a column. Recall divides by a row.": 3 / 6,
        "that divides by all images. Divide by the images of this class.": 3 / 40,
        "that is the accuracy over all classes.": 26 / 40,
        "that is the number of images found. Divide it by the size of the class.": 3,
        "that is a percentage. Give a fraction from 0 to 1.": 300 / 8,
    }
    compare(result_of(answer, np.array(confusion), 1), 3 / 8, slips, TWO_DECIMALS, f"for class 1 of {confusion}, ")
    for label, name in enumerate(evaluation.class_names):
        recall = evaluation.by_class[name].recall
        compare(result_of(answer, evaluation.confusion, label), recall, {}, TWO_DECIMALS, f"for {name}, ")


def _gap(answer: Any, run: "Run") -> None:
    slips = {
        "the sign is wrong. Subtract the validation accuracy from the training accuracy.": -0.28,
        "that is the gap between the losses. Use the accuracies.": 0.8,
        "that uses the best accuracies. Use those of the last epoch.": 0.2,
        "that is in percentage points. Give a fraction from 0 to 1.": 28,
    }
    compare(result_of(answer, deepcopy(_HISTORY)), 0.28, slips, case="for accuracies that end at 0.9 and 0.62, ")
    gap = run.history["accuracy"][-1] - run.history["val_accuracy"][-1]
    compare(result_of(answer, run.history), gap, {}, TWO_DECIMALS, "for your run, ")


def _margin(answer: Any) -> None:
    for accuracy, count in ((0.8, 50), (0.3, 400)):
        error = math.sqrt(accuracy * (1 - accuracy) / count)
        slips = {
            "the square root is missing.": 1.96 * error**2,
            "that is the standard error. Multiply it by 1.96.": error,
            "the count must be under the square root too.": 1.96 * error / math.sqrt(count),
            "that is in percentage points. Give a fraction from 0 to 1.": 196 * error,
        }
        tolerance = 0.05 * error  # so 2 is accepted for 1.96
        case = f"for {accuracy} on {count} images, "
        compare(result_of(answer, accuracy, count), 1.96 * error, slips, tolerance, case)


def _noise(answer: Any) -> None:
    count = number(answer)
    require(count >= 1, "the answer must be a number of images, and it is large.")
    count_without_squaring = 3136  # 1.96 × 0.8 × 0.2 / 0.01²
    require(abs(count - count_without_squaring) > 30, "when you square both sides of the formula, square the 1.96 too.")
    margin = 1.96 * math.sqrt(0.8 * 0.2 / count)
    if not math.isclose(margin, 0.01, rel_tol=0.025):
        raise Wrong(f"{count:,.0f} images give a margin of ±{margin:.4f}.")


EXERCISES = {
    "conv_weights": Exercise(_conv_weights, "A filter has one weight for each number that it reads."),
    "best_epoch": Exercise(_best_epoch, "The cell above does this for the highest training accuracy."),
    "recall": Exercise(_recall, "Which part of the matrix counts the images that really are of this class?"),
    "gap": Exercise(_gap, "The history has a list for each curve, with one number for each epoch."),
    "margin": Exercise(_margin, "First calculate the part in parentheses, and then take its square root."),
    "noise": Exercise(_noise, "Four times as many images give half the margin. Try some counts, or solve the formula."),
}
