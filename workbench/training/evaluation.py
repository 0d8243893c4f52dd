"""How good a model is, class by class, and where it is most wrong."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from workbench._util.progress import Watcher
from workbench.data import parts
from workbench.data.class_map import NO_CLASS
from workbench.data.dataset import Dataset, Remark, class_indices, remarked, source_of, whole
from workbench.data.example import tiles
from workbench.errors import WorkbenchError, counted, listed
from workbench.image.preparation import Preparation, range_in, sizings
from workbench.training.classifier import Classifier
from workbench.training.state import TrainedOn
from workbench.viz import markup, plots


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
class Evaluation:
    class_names: list[str]
    confusion: NDArray[np.int64]  # rows are true classes, columns predicted ones
    mistakes: list[Mistake]  # the worst first
    worst: Dataset  # the mistakes' examples, for wb.BrowserPanel
    notes: list[str]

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

    def __repr__(self) -> str:
        return (
            f"Accuracy {self.accuracy:.3f} (balanced {self.balanced_accuracy:.3f}) on "
            f"{counted(self.count, 'image')}; always answering with the most common class gives {self.baseline:.3f}"
        )

    def _repr_html_(self) -> str:
        shown = self.mistakes[:12]
        images = [pixels for pixels, _ in tiles(source_of(self.worst), [one.index for one in shown], 120)]
        worst = markup.paragraph("The worst mistakes", bold=True) + markup.tiles(
            zip(images, map(str, shown), strict=True), 120
        )
        return scores_html(self) + (worst if shown else "")


def scores_html(evaluation: Evaluation) -> str:
    return (
        markup.paragraph(evaluation, bold=True)
        + markup.notices(evaluation.notes)
        + '<div style="display:flex;flex-wrap:wrap;gap:2em;align-items:flex-start">'
        + markup.table(*score_table(evaluation))
        + plots.confusion(evaluation.confusion, evaluation.class_names)._repr_html_()
        + "</div>"
    )


def score_table(evaluation: Evaluation) -> tuple[list[str], list[list[object]]]:
    scores = evaluation.by_class.items()
    rows: list[list[object]] = [
        [name, one.pictures, f"{one.recall:.2f}", f"{one.precision:.2f}"] for name, one in scores
    ]
    return ["Class", "Images", "Recall", "Precision"], rows


def evaluate(classifier: Classifier, data: Dataset, trained_on: TrainedOn | None, progress: Watcher) -> Evaluation:
    part, notes = parts.evaluation_part(data)
    parts.check_one_label_each(part)
    source, classes, names = source_of(part), classifier.classes, list(classifier.classes.names)
    # By name, or by stored label where names are missing.
    by_name = (classes.has_names and source.classes.has_names) or set(source.classes.names) <= set(names)
    places = classes.places_of(source.classes, by_label=not by_name)
    is_known = places[class_indices(part)] != NO_CLASS
    if not is_known.any():
        raise WorkbenchError(
            f"The model knows {listed(names)}, and this dataset has {listed(part.class_names) or 'no labels'}.",
            advice="Make the names match with {class_names=}, or predict for image files instead.",
        )
    if unknown := int((~is_known).sum()):
        notes.append(f"Left out {counted(unknown, 'image')} with no label, or one that the model does not know.")
    part = part.select(is_known)
    pending, sizing_notes = _pending(classifier, part)
    notes += [*_flattery(part, trained_on), *sizing_notes, *(f"Guess: {guess}" for guess in data.guesses)]
    if source.channels > classifier.channels:
        notes.append("The model takes gray images, so the color in these was taken out.")

    confusion, wrong = np.zeros((len(names), len(names)), np.int64), []
    if value_range := range_in(classifier.preparations):
        pending = [Preparation(value_range=value_range), *pending]
    for batch, rows in classifier._replace(preparations=pending).answers(part, "Evaluating", progress):
        for index, true, row in zip(batch.indices.tolist(), places[batch.labels], rows, strict=True):
            given = row.argmax()
            confusion[true, given] += 1
            if true != given:
                mistake = Mistake(index, source.filenames[index], names[true], names[given], float(row[given]))
                wrong.append((float(row[true]), mistake))
    mistakes = [mistake for _, mistake in sorted(wrong, key=lambda pair: pair[0])]
    answers = {
        one.index: Remark(f"taken for {one.predicted} ({one.probability:.0%})", one.predicted) for one in mistakes
    }
    return Evaluation(names, confusion, mistakes, remarked(whole(part), answers), notes)


def _pending(classifier: Classifier, data: Dataset) -> tuple[list[Preparation], list[str]]:
    """What was done to the training images and has yet to be done to these, with a note if that cannot match."""
    done, wanted = (
        [replace(one, value_range=UNSET) for one in history if one.size or one.encoding != "keep"]
        for history in (source_of(data).schema.history, classifier.preparations)
    )
    if sizings(done) == sizings(wanted):
        return [], []
    if not sizings(done):
        return wanted, []
    if wanted[: len(done)] == done:
        return wanted[len(done) :], []
    theirs, ours = (", then ".join(map(str, history or [Preparation()])) for history in (done, wanted))
    return wanted, [f"These images were stored {theirs}, and the training images {ours}, which may cost accuracy."]


def _flattery(data: Dataset, trained_on: TrainedOn | None) -> list[str]:
    """A note if the model has seen these examples, or may have."""
    source, seen = source_of(data), 0
    unsure = int((~parts.is_held_out(data)).sum())
    if trained_on and trained_on.count == len(source):
        overlap = int(trained_on.mask[data.indices].sum())
        if (overlap or unsure) and source.checksum() == trained_on.checksum:  # which may read the whole dataset
            seen, unsure, trained_on = overlap, 0, None
    if seen:
        return [
            f"The model trained on {seen:,} of these {len(data):,} images, so the score flatters it. "
            "run.accuracy is on images that it did not train on."
        ]
    if trained_on and (known := trained_on.known(source.filenames[index] for index in data.indices.tolist())):
        return [
            f"The model trained on files named like some of these, such as {known[0]}, so the score may flatter it."
        ]
    doubt = f"{unsure:,} of these {len(data):,} images are in no validation or test split"
    return [f"{doubt}. If the model trained on them, the score flatters it."] if unsure else []
