"""Labels for new images, prepared as conversion and evaluation prepared the dataset's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.csv_text import csv_text
from workbench._util.progress import Watcher
from workbench.data import depth, parts
from workbench.data.catalog import Catalog
from workbench.data.dataset import Dataset
from workbench.errors import WorkbenchError, check_flags, counted, itemized
from workbench.formats.image_files import FileCatalog, read_photo
from workbench.image.pixels import Pixels
from workbench.image.preparation import Preparation, reading_in
from workbench.training.classifier import Classifier
from workbench.viz import markup
from workbench.viz.display import Block, Displayed
from workbench.viz.grid import Tiles


class _Row(NamedTuple):
    names: Sequence[str]
    values: NDArray[np.float32]


class _ByName:
    """A field that reads as a dict. It keeps a row of an array, which with many classes takes a tenth of the memory."""

    def __get__(self, prediction: Any, owner: Any = None) -> dict[str, float]:
        if prediction is None:
            raise AttributeError  # which tells the dataclass that there is no default
        kept = vars(prediction)["_probabilities"]
        return dict(zip(kept.names, kept.values.tolist(), strict=True)) if isinstance(kept, _Row) else kept

    def __set__(self, prediction: Any, value: dict[str, float] | _Row) -> None:
        vars(prediction)["_probabilities"] = value


@dataclass(frozen=True)
class Prediction:
    """`class_name` is None, and `problem` says why, for a corrupt image that was skipped."""

    path: Path | None  # None for an image that is no file of its own
    class_name: str | None
    probability: float
    probabilities: _ByName = _ByName()
    problem: str | None = None
    index: int | None = None  # as in Example.index
    filename: str | None = None


class Predictions(list[Prediction], Displayed):
    notes: Sequence[str] = ()
    _source: Catalog
    _reading: Preparation  # how the model's images became 8-bit

    def csv(self, *, all_classes: bool = False) -> str:
        """With `all_classes`, each class has a column for its probability."""
        check_flags(all_classes=all_classes)
        are_files = all(one.path for one in self)
        header = [*(["path"] if are_files else ["index", "filename"]), "class_name", "probability", "problem"]
        names = next((list(one.probabilities) for one in self if not one.problem), []) if all_classes else []

        def rows() -> Iterator[list[object]]:
            yield [*header, *([f"p({name})" for name in names] if set(names) & set(header) else names)]
            for one in self:
                which = [files.printable(str(one.path))] if are_files else [one.index, one.filename]
                if one.problem:
                    yield [*which, "", "", one.problem, *[""] * len(names)]
                else:
                    others = [round(value, 6) for value in one.probabilities.values()] if all_classes else []
                    yield [*which, one.class_name, round(one.probability, 4), "", *others]

        return csv_text(rows())

    def save(self, path: files.PathLike, *, all_classes: bool = False) -> None:
        """As CSV, marked as UTF-8 so that spreadsheets show accents."""
        files.write_bytes(path, self.csv(all_classes=all_classes).encode("utf-8-sig"))

    def _blocks(self) -> list[Block]:
        tiles = [
            (self._thumbnail(one), f"{one.class_name} {one.probability:.0%}\n{Path(_name(one)).name}")
            for one in self[:16]
            if not one.problem
        ]
        faults = [(_name(one), one.problem) for one in self if one.problem]
        problems = markup.table(("Skipped", "Reason"), faults) if faults else ""
        heading = markup.paragraph(counted(len(self), "image"), bold=True)
        return [heading, markup.notices(self.notes), problems, Tiles(tiles)]

    def _thumbnail(self, one: Prediction) -> Pixels:
        image = read_photo(one.path) if one.path else self._source.image(one.index or 0)
        return self._reading.apply(image._replace(value_range=None, mixed_scales="")).thumbnail(112)


def predict(classifier: Classifier, data: Dataset, tta: int, skip_bad: bool, progress: Watcher) -> Predictions:
    check_flags(skip_bad=skip_bad)
    parts.check_images(data)
    source, names = data._catalog, classifier.classes.names
    answers = classifier.answers(data, "Predicting", progress, tta=tta, skip_corrupt=True)
    predictions = Predictions()
    for index, row in zip(data.indices.tolist(), answers.probabilities, strict=True):
        path, filename = _path(source, index), source.filenames[index]
        if index in answers.faults:
            predictions.append(Prediction(path, None, 0.0, {}, answers.faults[index], index, filename))
        else:
            best = names[int(row.argmax())]
            predictions.append(Prediction(path, best, float(row.max()), _Row(names, row), None, index, filename))
    for name, reason in data._faults:
        path = source.tree.path / name if isinstance(source, FileCatalog) else None
        predictions.append(Prediction(path, None, 0.0, {}, reason, None, name))
    faults = [(_name(one), one.problem) for one in predictions if one.problem]
    if faults and not skip_bad:
        raise WorkbenchError(
            f"Some files are not usable images:{itemized(faults)}",
            advice="Remove them, or list them with {skip_bad=True}.",
        )
    notes = [*answers.notes, *source.doubts, *(f"Guess: {guess}" for guess in depth.other_guesses(data.guesses))]
    if ignored := source.ignored:
        notes.append(f"Passed over {counted(len(ignored), 'file')}, such as {ignored[0].name}: {ignored[0].reason}.")
    predictions.notes, predictions._source = notes, source
    predictions._reading = reading_in(classifier.preparations)
    return predictions


def _path(source: Catalog, index: int) -> Path | None:
    inner, place = source.locate(index)
    return inner.file(place) if isinstance(inner, FileCatalog) else None


def _name(one: Prediction) -> str:
    return str(one.path or one.filename or f"example {one.index}")
