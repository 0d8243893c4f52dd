"""How good a model is, class by class, and where it is most wrong."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import Watcher
from workbench.data import depth, matching
from workbench.data.class_map import ClassMap
from workbench.data.dataset import Dataset, Remark
from workbench.data.example import tiles
from workbench.errors import counted
from workbench.models import calibration
from workbench.training.classifier import Classifier
from workbench.training.unseen import Choice
from workbench.viz import markup, plots
from workbench.viz.display import Block, Displayed, Row, html
from workbench.viz.grid import Tiles


@dataclass(frozen=True)
class Mistake:
    index: int  # as in Example.index
    filename: str | None
    class_name: str
    predicted: str
    probability: float  # of the predicted class

    def __str__(self) -> str:
        name = self.filename or f"example {self.index}"
        return f"{self.class_name}, taken for {self.predicted} ({self.probability:.0%})\n{name}"


class ClassScore(NamedTuple):
    pictures: int
    recall: float  # of this class's images, the share found
    precision: float  # of the images given this class, the share that is right


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Displayed):
    class_names: list[str]
    confusion: NDArray[np.int64]  # rows are true classes, columns predicted ones
    mistakes: list[Mistake]  # the worst first
    worst: Dataset  # the mistakes' examples, for wb.BrowserPanel
    notes: list[str]
    # A row for each image that was scored:
    probabilities: NDArray[np.float32] = field(default_factory=lambda: np.zeros((0, 1), np.float32))
    labels: NDArray[np.int32] = field(default_factory=lambda: np.zeros(0, np.int32))  # places in class_names
    indices: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))  # as in Example.index
    unknown: int = 0  # images that were not scored, since the model does not know their class
    trained: int = 0  # images that were scored although the model trained on them

    @property
    def count(self) -> int:
        return int(self.confusion.sum())

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.count)

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that are present."""
        return float(np.mean([score.recall for score in self.by_class.values() if score.pictures]))

    @property
    def baseline(self) -> float:
        """The accuracy of always answering with the most common class."""
        return float(self.confusion.sum(axis=1).max() / self.count)

    @property
    def by_class(self) -> dict[str, ClassScore]:
        right, true, given = self.confusion.diagonal(), self.confusion.sum(axis=1), self.confusion.sum(axis=0)
        columns = (true.tolist(), (right / np.maximum(1, true)).tolist(), (right / np.maximum(1, given)).tolist())
        return dict(zip(self.class_names, map(ClassScore, *columns), strict=True))

    @property
    def calibration_error(self) -> float:
        """How far confidence is from accuracy, as the mean over ten bins of confidence, weighted by their images."""
        return calibration.calibration_error(calibration.reliability(self.probabilities, self.labels))

    def reliability(self) -> plots.Plot:
        """Accuracy against confidence. A calibrated model lies on the diagonal, and an overconfident one below it."""
        bins = calibration.reliability(self.probabilities, self.labels)
        return plots.reliability(bins, f"Reliability: calibration error {self.calibration_error:.3f}")

    def __repr__(self) -> str:
        images = counted(self.count, "image")
        if self.trained:
            images += f", of which the model trained on {self.trained:,}, which flatters it"
        if self.unknown:
            images += f", without {self.unknown:,} more of classes that the model does not know"
        return (
            f"Accuracy {self.accuracy:.3f} (balanced {self.balanced_accuracy:.3f}) on {images}; always answering "
            f"with the most common class gives {self.baseline:.3f}"
        )

    def _blocks(self) -> list[Block]:
        shown = self.mistakes[:12]
        images = [pixels for pixels, _ in tiles(self.worst._catalog, [one.index for one in shown], 120)]
        worst = Tiles(list(zip(images, map(str, shown), strict=True)), 120)
        if not shown:
            return _scores(self)
        return [*_scores(self), markup.paragraph("The worst mistakes", bold=True), worst]


def scores_html(evaluation: Evaluation) -> str:
    return html(_scores(evaluation))


def _scores(evaluation: Evaluation) -> list[Block]:
    figures: list[Block] = [
        markup.table(*score_table(evaluation)),
        plots.confusion(evaluation.confusion, evaluation.class_names),
        evaluation.reliability() if len(evaluation.labels) else "",
    ]
    return [markup.paragraph(evaluation, bold=True), markup.notices(evaluation.notes), Row(figures)]


def score_table(evaluation: Evaluation) -> tuple[list[str], list[list[object]]]:
    scores = evaluation.by_class.items()
    rows: list[list[object]] = [
        [name, one.pictures, f"{one.recall:.2f}", f"{one.precision:.2f}"] for name, one in scores
    ]
    return ["Class", "Images", "Recall", "Precision"], rows


def evaluate(
    classifier_of: Callable[[int], Classifier], classes: ClassMap, choice: Choice, tta: int, progress: Watcher
) -> Evaluation:
    """Score each chosen image with the classifier of its epoch."""
    data, labels, unknown, left_out = matching.labelled(choice.data, classes)
    indices = data.indices
    is_scored = np.isin(choice.data.indices, indices)
    epochs = choice.epochs[is_scored]
    notes = [*choice.notes, *left_out]
    probabilities = np.zeros((len(data), len(classes)), np.float32)
    for epoch in np.unique(epochs).tolist():
        answers = classifier_of(epoch).answers(data.select(epochs == epoch), "Evaluating", progress, tta=tta)
        probabilities[epochs == epoch] = answers.probabilities
        notes += [note for note in answers.notes if note not in notes]
    notes += [f"Guess: {guess}" for guess in depth.other_guesses(data.guesses)]

    names = list(classes.names)
    confusion = np.zeros((len(names), len(names)), np.int64)
    np.add.at(confusion, (labels, probabilities.argmax(axis=1)), 1)
    mistakes = _mistakes(data, names, probabilities, labels)
    remarks = {
        mistake.index: Remark(f"taken for {mistake.predicted} ({mistake.probability:.0%})", mistake.predicted)
        for mistake in mistakes
    }
    worst = data._whole()._remarked(remarks)
    trained = int(choice.is_trained[is_scored].sum())
    return Evaluation(names, confusion, mistakes, worst, notes, probabilities, labels, indices, unknown, trained)


def _mistakes(data: Dataset, names: list[str], probabilities: NDArray, labels: NDArray[np.int32]) -> list[Mistake]:
    """Return the wrong answers, those that give the true class the least probability first."""
    filenames = data._catalog.filenames
    predicted = probabilities.argmax(axis=1)
    wrong = np.flatnonzero(predicted != labels)
    wrong = wrong[np.argsort(probabilities[wrong, labels[wrong]], kind="stable")]
    return [
        Mistake(index, filenames[index], names[labels[row]], names[predicted[row]], float(probabilities[row].max()))
        for row, index in zip(wrong, data.indices[wrong].tolist(), strict=True)
    ]
