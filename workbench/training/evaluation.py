"""How good a model is, class by class, and where it is most wrong."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import Watcher
from workbench.data import subsets
from workbench.data.classes import ClassMap
from workbench.data.copies import fingerprints
from workbench.data.dataset import Dataset
from workbench.data.example import Remark, tiles
from workbench.data.holdout import VALIDATING, Role, Seen
from workbench.data.model_input import class_indices_among, labelled, pending
from workbench.data.splits import TEST, VALIDATION
from workbench.errors import WorkbenchError, counted
from workbench.image.preparation import sizings
from workbench.models import head
from workbench.training.prediction import Classifier
from workbench.training.state import RunState, scoring_epochs
from workbench.viz import markup, plots
from workbench.viz.display import Block, Displayed, Row, html
from workbench.viz.grid import Tiles


class Scored(NamedTuple):
    """The images that an evaluation scores."""

    data: Dataset
    epochs: NDArray[np.int64]  # for each example, the epoch whose checkpoint scores it
    trained: set[int]  # the indices of those that the model trained on
    unknown: int  # how many were left out, since the model does not know their class
    notes: list[str]


@dataclass(frozen=True)
class Mistake:
    """An image that the model got wrong.

    Attributes:
        index: The image's index in its dataset, as in `Example.index`.
        filename: The image's name in its dataset, if it has one.
        class_name: The class that its label gives.
        predicted: The class that the model answered.
        probability: Of the predicted class, from 0 to 1.

    Example:
        >>> all(mistake.predicted != mistake.class_name for mistake in run.evaluate(records).mistakes)
        True
    """

    index: int
    filename: str | None
    class_name: str
    predicted: str
    probability: float

    def __str__(self) -> str:
        name = self.filename or f"example {self.index}"
        return f"{self.class_name}, predicted as {self.predicted} ({self.probability:.0%})\n{name}"


@dataclass(frozen=True)
class ClassScore:
    """How well the model does on one class.

    Attributes:
        count: How many of the scored images are of this class.
        recall: The share of those images that the model found, from 0 to 1.
        precision: Of the images that the model put in this class, the share that is right, from 0 to 1.

    Example:
        >>> run.evaluate(records).by_class["roses"]
        ClassScore(count=2, recall=..., precision=...)
    """

    count: int
    recall: float
    precision: float


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Displayed):
    """A model's scores on a dataset, as `run.evaluate` returns them. A notebook shows them with the worst mistakes.

    `.save(path)` writes the confusion matrix, and `.worst.save(path)` the mistakes.

    Attributes:
        class_names: The model's classes, in the order of its outputs.
        confusion: Counts of images, with a row for each true class and a column for each predicted one.
        mistakes: A `Mistake` for each wrong answer, the worst first.
        worst: The mistakes' examples as a dataset, which `wb.BrowserPanel` opens.
        notes: Sentences on what was left out or guessed.
        probabilities: A row for each scored image, with a column for each class.
        labels: Each scored image's true class, as an index into `class_names`.
        indices: Each scored image's index in its dataset, as in `Example.index`.
        unknown: How many images were not scored, since the model does not know their class.
        trained: How many images were scored although the model trained on them.

    Example:
        >>> run.evaluate(records).confusion.shape
        (5, 5)
    """

    class_names: list[str]
    confusion: NDArray[np.int64]
    mistakes: list[Mistake]
    worst: Dataset
    notes: list[str]
    probabilities: NDArray[np.float32]
    labels: NDArray[np.int32]
    indices: NDArray[np.int64]
    unknown: int
    trained: int

    @property
    def count(self) -> int:
        """How many images were scored.

        Example:
            >>> run.evaluate(records).count
            10
        """
        return int(self.confusion.sum())

    @property
    def accuracy(self) -> float:
        """The share of the images that the model got right, from 0 to 1.

        Example:
            >>> run.evaluate(records).accuracy == run.accuracy
            True
        """
        return float(self.confusion.trace() / self.count)

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that are present, from 0 to 1. A rare class counts as much as a common one.

        Example:
            >>> 0 <= run.evaluate(records).balanced_accuracy <= 1
            True
        """
        return float(np.mean([score.recall for score in self.by_class.values() if score.count]))

    @property
    def baseline(self) -> float:
        """The accuracy of always answering with the most common class.

        Example:
            >>> run.evaluate(records).baseline
            0.2
        """
        return float(self.confusion.sum(axis=1).max() / self.count)

    @property
    def by_class(self) -> dict[str, ClassScore]:
        """The count, the recall and the precision of each class, by its name.

        Example:
            >>> run.evaluate(records).by_class["roses"].count
            2
        """
        counts = self.confusion.sum(axis=1)
        recalls = self.confusion.diagonal() / np.maximum(1, counts)
        precisions = self.confusion.diagonal() / np.maximum(1, self.confusion.sum(axis=0))
        scores = map(ClassScore, counts.tolist(), recalls.tolist(), precisions.tolist())
        return dict(zip(self.class_names, scores, strict=True))

    @property
    def calibration_error(self) -> float:
        """How far confidence is from accuracy, from 0 to 1: the mean over ten bins, weighted by their images.

        Example:
            >>> 0 <= run.evaluate(records).calibration_error <= 1
            True
        """
        return head.calibration_error(head.reliability(self.probabilities, self.labels))

    def reliability(self) -> plots.Plot:
        """Plot accuracy against confidence. A calibrated model is on the diagonal, and an overconfident one below.

        Returns:
            An image, which a notebook shows and `.save(path)` writes.

        Example:
            >>> run.evaluate(records).reliability().save("reliability.png")
        """
        bins = head.reliability(self.probabilities, self.labels)
        return plots.reliability(bins, f"Reliability: calibration error {self.calibration_error:.3f}")

    def __repr__(self) -> str:
        images = counted(self.count, "image")
        if self.trained:
            images += f", of which the model trained on {self.trained:,}, which inflates the score"
        if self.unknown:
            images += f", not counting {self.unknown:,} more whose classes the model does not know"
        return (
            f"Accuracy {self.accuracy:.3f} (balanced {self.balanced_accuracy:.3f}) on {images}; always answering "
            f"with the most common class gives {self.baseline:.3f}"
        )

    def _figure(self) -> plots.Plot:
        return plots.confusion(self.confusion, self.class_names)

    def _headline(self) -> str:
        return str(self).partition(";")[0]

    def _blocks(self) -> list[Block]:
        shown = self.mistakes[:12]
        if not shown:
            return _scores(self)
        images = tiles(self.worst._catalog, [mistake.index for mistake in shown], 120)
        worst = Tiles([(pixels, str(mistake)) for (pixels, _), mistake in zip(images, shown, strict=True)], 120)
        return [*_scores(self), markup.paragraph("The worst mistakes", bold=True), worst]


def scores_html(evaluation: Evaluation) -> str:
    return html(_scores(evaluation))


def _scores(evaluation: Evaluation) -> list[Block]:
    figures: list[Block] = [
        evaluation._figure(),
        markup.table(*score_table(evaluation)),
        evaluation.reliability(),
    ]
    return [markup.paragraph(evaluation, bold=True), markup.notices(evaluation.notes, "info"), Row(figures)]


def score_table(evaluation: Evaluation) -> tuple[list[str], list[list[object]]]:
    rows: list[list[object]] = [
        [name, score.count, f"{score.recall:.2f}", f"{score.precision:.2f}"]
        for name, score in evaluation.by_class.items()
    ]
    return ["Class", "Images", "Recall", "Precision"], rows


def evaluate(
    classifier_of: Callable[[int], Classifier], classes: ClassMap, scored: Scored, tta: int, progress: Watcher
) -> Evaluation:
    """Score each chosen image with the classifier of its epoch."""
    data, epochs, trained, unknown, notes = scored
    labels = class_indices_among(classes, data)
    probabilities = np.zeros((len(data), len(classes)), np.float32)
    for epoch in np.unique(epochs).tolist():
        answers = classifier_of(epoch).answers(data.select(epochs == epoch), "Evaluating", progress, tta=tta)
        probabilities[epochs == epoch] = answers.probabilities
        notes += [note for note in answers.notes if note not in notes]
    notes += data._catalog.notes_of("guess", "groups")

    names = list(classes.names)
    confusion = np.zeros((len(names), len(names)), np.int64)
    np.add.at(confusion, (labels, probabilities.argmax(axis=1)), 1)
    mistakes = _mistakes(data, names, probabilities, labels)
    remarks = {}
    for mistake in mistakes:
        words = f"predicted as {mistake.predicted} ({mistake.probability:.0%})"
        remarks[mistake.index] = Remark(words, mistake.predicted, is_scored_mistake=mistake.index not in trained)
    worst = data._whole()._remarked(remarks, "that the model got wrong")
    return Evaluation(
        names, confusion, mistakes, worst, notes, probabilities, labels, data.indices, unknown, len(trained)
    )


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


# Which images of a dataset give a run an unbiased score, and which of its epochs scores each


def unseen_images(
    data: Dataset, split: str | None, classes: ClassMap, state: RunState, seen: Seen | None, progress: Watcher
) -> Scored:
    """Take a split as `Run.evaluate` does. Images that were trained on stay only if they were asked for."""
    # With no validation split, "validation" means the training images that the run held out by itself.
    is_held_by_run = split == "validation" and split not in data.splits
    part, notes = subsets.training_part(data) if is_held_by_run else subsets.evaluation_part(data, split)
    part, unknown, left_out = labelled(part, classes)
    wants_all = split in ("all", "train") or subsets.selected_split(data) == "train"
    if seen is None:
        roles = _roles_in_old_run(part, state, must_know=not wants_all)
    else:
        preparations = pending(part, state.preparations, state.channels).preparations
        if not wants_all:
            _check_comparable(part, state)
        roles = seen.roles_of(fingerprints(part._images(preparations), progress), part._groups)
    is_trained = roles == Role.TRAINED
    epochs = np.full(len(part), state.best_epoch)
    if wants_all:
        return Scored(part, epochs, set(part.indices[is_trained].tolist()), unknown, notes + left_out)
    is_scored = np.isin(roles, VALIDATING) if is_held_by_run else ~is_trained
    if not is_scored.any():
        cause = "validated on none of" if is_held_by_run else "trained on all of"
        raise WorkbenchError(
            f"The model {cause} these images of {data.path} ({len(part):,}), or on their copies or groups.",
            advice='Give it other images, or score these anyway with {split="all"}.',
        )
    if is_trained.any():
        notes.append(
            f"Left out {is_trained.sum():,} of the {len(part):,} images, since the model trained on them, or on "
            'their copies or groups. split="all" scores them too.'
        )
    halves = state.halves if seen else [None] * state.epochs_done  # only `seen` tells the halves apart
    first_epoch, second_epoch = scoring_epochs(halves)
    epochs[roles == Role.FIRST_HALF] = first_epoch
    epochs[roles == Role.SECOND_HALF] = second_epoch
    if (epochs != state.best_epoch).any():
        how = f"the validation images are scored by the last epoch ({first_epoch})"
        if any(halves):
            how = (
                "each half of the validation images is scored by the epoch that did best on the other half: "
                f"{first_epoch} and {second_epoch}"
            )
        notes.append(f"The best epoch ({state.best_epoch}) is partly luck. So {how}.")
    return Scored(part.select(is_scored), epochs[is_scored], set(), unknown, notes + left_out)


def _check_comparable(data: Dataset, state: RunState) -> None:
    """Refuse images that were cropped or padded so differently that a copy could not be recognized."""
    if sizings(state.preparations):  # then `pending` frames these alike, or refuses them
        return
    for (height, width), fit in sizings(data._catalog.schema.history):
        if fit == "pad" or (fit == "crop" and height != width):
            raise WorkbenchError(
                f"The images in {data.path} were stored at {height} × {width} by {fit}, and the training images at "
                "their own size, so it is not possible to tell whether the model trained on some. Give the original "
                "images.",
                advice='If it trained on none of them, give {split="all"}.',
            )


def _roles_in_old_run(data: Dataset, state: RunState, *, must_know: bool) -> NDArray[np.uint8]:
    """Find the roles for a run from before format 4. It lists its examples by index, or in format 1 not at all."""
    catalog = data._catalog
    indices = data.indices
    splits = catalog.splits[indices]
    trained_on = state.trained_on
    if trained_on and trained_on.count == len(catalog) and trained_on.checksum == catalog.checksum():
        roles = np.where(splits == TEST, Role.UNSEEN, Role.FIRST_HALF)
        roles[trained_on.mask[indices]] = Role.TRAINED
        return roles.astype(np.uint8)
    may_be_trained = trained_on.has_any(data._filenames) if trained_on else not subsets.is_held_out(data).all()
    if may_be_trained and must_know:
        raise WorkbenchError(
            f"The model may have trained on some images of {data.path}, and its run is too old to tell on which.",
            advice='Score the dataset that it trained on, or give {split="all"} if these images are new.',
        )
    return np.where(splits == VALIDATION, Role.FIRST_HALF, Role.UNSEEN).astype(np.uint8)
