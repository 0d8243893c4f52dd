"""A trained model's answers for any images, which are prepared as the training images were."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import PATIENCE, Watcher, stage
from workbench._util.text import csv_text
from workbench.augment.chain import Chain, Examples, Forced, Key, Result
from workbench.augment.loader import Batches, Loader
from workbench.augment.recipe import Recipe
from workbench.augment.steps.step import varies
from workbench.data.catalog import Catalog
from workbench.data.classes import ClassMap
from workbench.data.dataset import Dataset
from workbench.data.model_input import BrightnessRange, Pending, check_images, pending
from workbench.errors import WorkbenchError, check_flags, check_number, counted, itemized
from workbench.formats.image_files import FileCatalog, read_photo
from workbench.image.pixels import Image, Shape
from workbench.image.preparation import Preparation, reading_in
from workbench.image.warp import Reducer
from workbench.viz import markup, plots
from workbench.viz.display import Block, Displayed
from workbench.viz.grid import SAVED_SIDE, Grid, Tile, Tiles

if TYPE_CHECKING:  # this starts Keras
    from workbench.models.device import Runner

BATCH_SIZE = 32
MAX_VIEWS = 1000
_SHOWN = 16  # predictions, with their images


class Answers(NamedTuple):
    probabilities: NDArray[np.float32]  # a row for each example
    faults: dict[int, str]  # by index: why an image could not be read
    notes: list[str]
    preparations: Sequence[Preparation]  # what the images went through


class Classifier(NamedTuple):
    """A trained model, with all that is needed to prepare its input and to read its answers."""

    runner: "Runner"
    recipe: Recipe  # for evaluation
    training_recipe: Recipe
    classes: ClassMap
    channels: int
    preparations: Sequence[Preparation]  # ahead of the recipe

    def loader(self, data: Dataset, *, caches: bool = False) -> tuple[Loader, Pending]:
        """Return a loader that prepares images as the training images were prepared, and its plan for that."""
        plan = pending(data, self.preparations, self.channels)
        cache_bytes = None if caches else 0
        return Loader(data, channels=self.channels, preparations=plan.preparations, cache_bytes=cache_bytes), plan

    def answers(
        self, data: Dataset, stage_name: str, progress: Watcher, *, tta: int, skip_corrupt: bool = False
    ) -> Answers:
        """Average the probabilities of each image and of `tta` augmented views of it."""
        check_number("tta", tta, 0, MAX_VIEWS, whole=True)
        if tta and not any(map(varies, self.training_recipe)):
            raise WorkbenchError(
                "This run's recipe has no random step, so all views of an image would be the same.",
                advice="Leave out {tta=}.",
            )
        loader, plan = self.loader(data, caches=tta > 0)
        total = np.zeros((len(data), len(self.classes)), np.float32)
        faults: dict[int, str] = {}
        with stage(progress, stage_name, (1 + tta) * len(data), delay=PATIENCE) as advance:
            for view in range(1 + tta):
                is_augmented = view > 0
                batches = Batches(
                    data,
                    self.training_recipe if is_augmented else self.recipe,
                    batch_size=BATCH_SIZE,
                    seed=None,
                    loader=loader,
                    skip_corrupt=skip_corrupt,
                    chain_type=_SharedViews if is_augmented else Chain,
                )
                for step, batch in enumerate(batches.epoch(view)):
                    total[step * BATCH_SIZE : (step + 1) * BATCH_SIZE] += self.runner(batch.images)
                    faults |= batch.faults
                    advance(len(batch.images))
        unanswered = set(data.indices[np.isnan(total.sum(axis=1))].tolist()) - faults.keys()
        if unanswered:
            raise WorkbenchError(
                f"The model answers NaN for {counted(len(unanswered), 'image')}, such as "
                f"{data._catalog.name(min(unanswered))}. "
                "wb.lint(data, run.recipe) shows whether the recipe gives values that are not finite."
            )
        total /= 1 + tta
        return Answers(total, faults, plan.notes, plan.preparations)


class _SharedViews(Chain):
    """Gives all images the same random parameters, and mixes none, so that no answer depends on the other images."""

    def run(
        self,
        reduced: Reducer,
        shape: Shape,
        key: Key,
        forced: Forced | None = None,
        examples: Examples | None = None,
        out: Image | None = None,
    ) -> Result:
        return super().run(reduced, shape, key._replace(example=0), out=out)


@dataclass(frozen=True)
class Prediction:
    """The model's answer for one image.

    Attributes:
        path: The image's file, or None if it is an array or is inside another file.
        class_name: The most likely class, or None for a corrupt image that was skipped.
        probability: Of that class, from 0 to 1.
        problem: Why the image was skipped, or None.
        index: The image's index in its dataset, as in `Example.index`.
        filename: The image's name in its dataset, if it has one.

    Example:
        >>> prediction = run.predict("photos/roses")[0]
        >>> prediction.path.parent.name, prediction.problem
        ('roses', None)
    """

    path: Path | None
    class_name: str | None
    probability: float
    problem: str | None
    index: int | None
    filename: str | None
    # With many classes, a row of an array takes a tenth of a dict's memory.
    _class_names: Sequence[str] = field(repr=False)
    _row: NDArray[np.float32] = field(repr=False, compare=False)

    @property
    def probabilities(self) -> dict[str, float]:
        """The probability of each class, by its name. It is empty for an image that was skipped.

        Example:
            >>> list(run.predict("photos/roses")[0].probabilities)
            ['daisy', 'dandelion', 'roses', 'sunflowers', 'tulips']
        """
        return dict(zip(self._class_names, self._row.tolist(), strict=True))

    @property
    def _name(self) -> str:
        return str(self.path or self.filename or f"example {self.index}")


class Predictions(list[Prediction], Displayed):
    """A list with a `Prediction` for each image. A notebook shows the first 16 with their images.

    A slice of it is also a `Predictions`.

    Attributes:
        notes: Sentences on images that are unlike the training images, on files that were ignored, and on guesses.

    Example:
        >>> len(run.predict("photos/roses"))
        12
    """

    notes: Sequence[str] = ()
    _catalog: Catalog
    _reading: Preparation  # how the model's images became 8-bit

    def __getitem__(self, position: Any) -> Any:
        if not isinstance(position, slice):
            return super().__getitem__(position)
        part = Predictions(super().__getitem__(position))
        vars(part).update(vars(self))
        return part

    def csv(self, *, all_classes: bool = False) -> str:
        """Write the predictions as CSV text, with a row for each image.

        Args:
            all_classes: Add a column for each class, with its probability.

        Returns:
            The text, with a header row.

        Example:
            >>> run.predict("photos/roses").csv().splitlines()[0]
            'path,class_name,probability,problem'
        """
        check_flags(all_classes=all_classes)
        return csv_text(self._rows(all_classes))

    def save(self, path: files.PathLike, *, all_classes: bool = False, **options: Any) -> None:
        """Save all predictions as a CSV file, or the first 16 as a figure if the name is that of an image or a PDF.

        The CSV file is marked as UTF-8, so that spreadsheets show accents.

        Args:
            path: The file to write, such as "predictions.csv" or "predictions.png".
            all_classes: Add a column for each class to the CSV file, with its probability.
            **options: A figure's `title`, `size` and `columns`.

        Example:
            >>> run.predict("photos/roses").save("predictions.csv", all_classes=True)
            >>> run.predict("photos/roses")[:6].save("predictions.png", columns=3)
        """
        if options or files.any_path(path).suffix.lower() in plots.SUFFIXES:
            super().save(path, **options)
        else:
            files.write_bytes(path, self.csv(all_classes=all_classes).encode("utf-8-sig"))

    def _rows(self, all_classes: bool) -> Iterator[list[object]]:
        are_files = all(prediction.path for prediction in self)
        header = ["path"] if are_files else ["index", "filename"]
        header += ["class_name", "probability", "problem"]
        columns: Sequence[str] = ()
        if all_classes:
            columns = next((prediction._class_names for prediction in self if not prediction.problem), ())
        if set(columns) & set(header):  # a class is named like one of the other columns
            columns = [f"p({name})" for name in columns]
        yield [*header, *columns]
        for prediction in self:
            image = [files.printable(str(prediction.path))] if are_files else [prediction.index, prediction.filename]
            if prediction.problem:
                yield [*image, "", "", prediction.problem, *[""] * len(columns)]
            else:
                values = [round(value, 6) for value in prediction._row.tolist()] if all_classes else []
                yield [*image, prediction.class_name, round(prediction.probability, 4), "", *values]

    def _faults(self) -> list[tuple[str, str]]:
        return [(prediction._name, prediction.problem) for prediction in self if prediction.problem]

    def _blocks(self) -> list[Block]:
        faults = self._faults()
        problems = markup.table(("Skipped", "Reason"), faults) if faults else ""
        heading = markup.paragraph(counted(len(self), "image"), bold=True)
        return [heading, markup.notices(self.notes), problems, Tiles(self._tiles(112))]

    def _headline(self) -> str:
        first = f"the first {_SHOWN} of " if len(self) > _SHOWN else ""
        return f"Predictions for {first}{counted(len(self), 'image')}"

    def _figure(self) -> list[Grid]:
        return [Grid(self._tiles(SAVED_SIDE), "")]

    def _tiles(self, side: int) -> list[Tile]:
        return [self._tile(prediction, side) for prediction in self[:_SHOWN] if not prediction.problem]

    def _tile(self, prediction: Prediction, side: int) -> Tile:
        image = read_photo(prediction.path) if prediction.path else self._catalog.image(prediction.index or 0)
        pixels = self._reading.apply(image._replace(value_range=None, mixed_scales="")).thumbnail(side)
        return pixels, f"{prediction.class_name} {prediction.probability:.0%}\n{Path(prediction._name).name}"


def predict(
    classifier: Classifier,
    data: Dataset,
    training_brightness: BrightnessRange | None,
    tta: int,
    skip_bad: bool,
    progress: Watcher,
) -> Predictions:
    """Label images as `Run.predict` does. An old run has no `training_brightness`."""
    check_flags(skip_bad=skip_bad)
    check_images(data)
    catalog = data._catalog
    names = classifier.classes.names
    answers = classifier.answers(data, "Predicting", progress, tta=tta, skip_corrupt=True)
    predictions = Predictions()

    def skip(path: Path | None, problem: str, index: int | None, filename: str | None) -> None:
        predictions.append(Prediction(path, None, 0.0, problem, index, filename, (), np.zeros(0, np.float32)))

    for index, filename, row in zip(data.indices.tolist(), data._filenames, answers.probabilities, strict=True):
        part, index_in_part = catalog.locate(index)
        path = part.file(index_in_part)
        if index in answers.faults:
            skip(path, answers.faults[index], index, filename)
        else:
            best = int(row.argmax())
            predictions.append(Prediction(path, names[best], float(row[best]), None, index, filename, names, row))
    for name, reason in data._faults:
        skip(catalog.tree.path / name if isinstance(catalog, FileCatalog) else None, reason, None, name)
    faults = predictions._faults()
    if faults and not skip_bad:
        raise WorkbenchError(
            f"Some files are not usable images:{itemized(faults)}",
            advice="Remove them, or list them with {skip_bad=True}.",
        )
    notes = [*answers.notes, *catalog.notes_of("doubt", "guess", "groups")]
    if training_brightness:
        notes += training_brightness.notes_on(data, answers.preparations)
    ignored = catalog.ignored
    if ignored:
        notes.append(f"Ignored {counted(len(ignored), 'file')}, such as {ignored[0].name}: {ignored[0].reason}.")
    predictions.notes = notes
    predictions._catalog = catalog
    predictions._reading = reading_in(classifier.preparations)
    return predictions
