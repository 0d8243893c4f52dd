"""How good a model is, class by class, and where it is most wrong."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench import markup, plots
from workbench.errors import WorkbenchError, counted, listed
from workbench.loading import Loader
from workbench.parallel import chunks, ordered_map
from workbench.progress import Watcher, stage
from workbench.records.reader import Records
from workbench.records.shards import PATIENCE
from workbench.training.prediction import BATCH_SIZE, Classifier


@dataclass(frozen=True)
class Mistake:
    index: int  # as in Example.index
    filename: str | None
    class_name: str
    predicted: str
    probability: float  # of the predicted class

    def __str__(self) -> str:
        name = self.filename or f"record {self.index}"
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
    worst: Records  # the mistakes' records, for wb.BrowserPanel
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

    def _rows(self) -> list[tuple[str, int, str, str]]:
        return [(name, s.pictures, f"{s.recall:.2f}", f"{s.precision:.2f}") for name, s in self.by_class.items()]

    def _repr_html_(self) -> str:
        shown = self.mistakes[:12]
        tiles = [
            (pixels, str(one))
            for one, (pixels, _) in zip(shown, self.worst._tiles([one.index for one in shown], 120), strict=True)
        ]
        return (
            markup.paragraph(self, bold=True)
            + "".join(map(markup.notice, self.notes))
            + '<div style="display:flex;flex-wrap:wrap;gap:2em;align-items:flex-start">'
            + markup.table(("Class", "Images", "Recall", "Precision"), self._rows())
            + plots.confusion(self.confusion, self.class_names)._repr_html_()
            + "</div>"
            + (markup.paragraph("The worst mistakes", bold=True) + markup.tiles(tiles, 120) if tiles else "")
        )


def evaluate(classifier: Classifier, records: Records, progress: Watcher) -> Evaluation:
    part, names = records._for_evaluation(), list(classifier.classes.values())
    truth = np.array([*_matched(classifier, part), -1])[part._class_indices()]
    if not (truth >= 0).any():
        raise WorkbenchError(
            f"The model knows {listed(names)}, and these records have {listed(part.class_names) or 'no labels'}. "
            "Open them with class_names= so that the names match, or use run.predict on image files."
        )
    notes = []
    if (truth < 0).any():
        notes.append(
            f"Left out {counted(int((truth < 0).sum()), 'image')} with no label, or one that the model does not know."
        )
    if not part.splits.keys() & {"validation", "test"} and not part._view.count(".select("):
        notes.append(
            "These records are not a validation or test split. If the model trained on them, the score flatters it."
        )
    indices, truth = part.indices[truth >= 0], truth[truth >= 0]

    loader = Loader(part, channels=classifier.channels, cache_bytes=0)
    shape = classifier.recipe._output_shape(classifier.channels)

    def load(places: range) -> NDArray[np.float32]:
        return loader.batch(classifier.recipe, indices[places.start : places.stop].tolist(), 0, 0, shape)

    confusion, wrong, done = np.zeros((len(names), len(names)), np.int64), [], 0
    with (
        stage(progress, "Evaluating", len(indices), delay=PATIENCE) as advance,
        ordered_map(load, chunks(len(indices), BATCH_SIZE)) as batches,
    ):
        for batch in batches:
            for row in classifier.probabilities(batch):
                true, given, index = truth[done], row.argmax(), int(indices[done])
                confusion[true, given] += 1
                if true != given:
                    mistake = Mistake(index, part._store.filenames[index], names[true], names[given], float(row[given]))
                    wrong.append((float(row[true]), mistake))
                done += 1
            advance(len(batch))
    mistakes = [mistake for _, mistake in sorted(wrong, key=lambda pair: pair[0])]
    whole = Records(part._store)
    return Evaluation(names, confusion, mistakes, whole.select(mistake.index for mistake in mistakes), notes)


def _matched(classifier: Classifier, records: Records) -> list[int]:
    """For each class of the records, the model's class or -1: by name, or by stored label where names are missing."""
    by_name = {name: number for number, name in enumerate(classifier.classes.values())}
    if (classifier.has_names and records._store.has_names) or by_name.keys() >= set(records.class_names):
        return [by_name.get(name, -1) for name in records.class_names]
    by_label = {label: number for number, label in enumerate(classifier.classes)}
    return [by_label.get(label, -1) for label in records._store.classes]
