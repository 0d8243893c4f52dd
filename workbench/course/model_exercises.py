"""The exercises on models and their scores."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.course.judging import Exercise, Slip, Wrong, judge_count, judge_share, number, result_of

if TYPE_CHECKING:
    from workbench.training.evaluation import Evaluation
    from workbench.training.run import Run


def _conv_weights(answer: Any) -> None:
    slips = {
        3 * 3 * 32: "that is for one input channel. Each filter looks at all 16.",
        3 * 3 * 16: "that is one filter.",
        16 * 32: "that is for filters of one pixel.",
        3 * 3 * 16 * 32 + 32: "that includes a bias for each filter, and this layer has none.",
    }
    judge_count(answer, 3 * 3 * 16 * 32, slips)


def _best_epoch(answer: Any, run: "Run") -> None:
    history = run.history
    lowest = int(np.argmin(history["val_loss"])) + 1
    if math.isclose(number(answer), min(history["val_loss"]), abs_tol=0.005) and number(answer) != lowest:
        raise Slip("that is the lowest loss itself. In which epoch was it?")
    most_accurate = int(np.argmax(history["val_accuracy"])) + 1
    slips = {
        int(np.argmax(history["val_loss"])) + 1: "that is where the validation loss was highest.",
        most_accurate: "that is the best validation accuracy. The loss is best elsewhere.",
        int(np.argmin(history["loss"])) + 1: "that is where the training loss was lowest. Take the validation loss.",
        lowest - 1: "that is its place in the list, which counts from 0. Epochs count from 1.",
    }
    judge_count(answer, lowest, slips)


def _recall(answer: Any, evaluation: "Evaluation") -> None:
    tulips = evaluation.by_class["tulips"]
    index = evaluation.class_names.index("tulips")
    right = int(evaluation.confusion[index, index])
    slips = {
        right / evaluation.count: "that is their share of all the images. Divide by the tulips alone.",
        evaluation.accuracy: "that is the accuracy over all classes.",
        right: "that is how many it found. Out of how many tulips?",
    }
    precision = "that is the precision, from the column of what was called a tulip. The real tulips are a row."
    judge_share(answer, tulips.recall, {tulips.precision: precision} | slips)


def _gap(answer: Any, run: "Run") -> None:
    last = {name: values[-1] for name, values in run.history.items()}
    gap = last["accuracy"] - last["val_accuracy"]
    slips = {
        -gap: "the size is right and the sign is wrong. Subtract the other way round.",
        last["val_loss"] - last["loss"]: "that is the gap in loss. Take the accuracies.",
        last["accuracy"] - run.accuracy: "run.accuracy is an estimate for the best epoch. Take the last one.",
    }
    judge_share(answer, gap, slips)


def _margin(answer: Any) -> None:
    for accuracy, count in ((0.8, 50), (0.3, 400)):
        margin = number(result_of(answer, accuracy, count))
        variance = accuracy * (1 - accuracy) / count
        if math.isclose(margin, 1.96 * math.sqrt(variance), rel_tol=0.03):  # so 2 will do for 1.96
            continue
        slips = {
            1.96 * variance: "the square root is missing.",
            math.sqrt(variance): "that is one standard error. The margin for 95% is nearly twice as wide.",
            1.96 * math.sqrt(variance / count): "the count belongs under the square root too.",
            196 * math.sqrt(variance): "that is in percentage points. Give it as a share.",
        }
        for wrong, reply in slips.items():
            if math.isclose(margin, wrong, rel_tol=0.03):
                raise Slip(reply)
        raise Wrong(f"for {accuracy} on {count} images, your function gives {margin:.3g}.")


def _noise(answer: Any) -> None:
    count = number(answer)
    if math.isclose(count, 1.96**2 * 0.16 / 0.01**2, rel_tol=0.05):
        return
    if count < 1:
        raise Slip("the answer is a number of images, and a large one.")
    if math.isclose(count, 1.96 * 0.16 / 0.01**2, rel_tol=0.01):
        raise Slip("squaring both sides squares the 1.96 too.")
    raise Wrong(f"{count:,.0f} images give ±{1.96 * math.sqrt(0.16 / count):.4f}.")


EXERCISES = {
    "conv_weights": Exercise(_conv_weights, "How many numbers does one filter look at? It has a weight for each."),
    "best_epoch": Exercise(_best_epoch, "Read it off the solid line on the left, or look through run.history."),
    "recall": Exercise(_recall, "Where in the matrix are all the images that really are tulips?"),
    "gap": Exercise(_gap, "The history has a list for each curve, with a number for each epoch."),
    "margin": Exercise(_margin, "Mind the brackets: all of the fraction is under the root."),
    "noise": Exercise(_noise, "Four times the images halve the margin. Try some counts, or solve the formula."),
}
