"""Labels for new photos, prepared as conversion and evaluation prepared the dataset's."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench import files, markup, pictures
from workbench.augment.recipe import Recipe
from workbench.augment.step import Image
from workbench.conversion.storage import Storage
from workbench.errors import BadPicture, WorkbenchError, counted
from workbench.parallel import chunks, ordered_map
from workbench.progress import Watcher, stage
from workbench.records.layouts import Label
from workbench.records.shards import PATIENCE
from workbench.sources.folders import find_pictures
from workbench.sources.listing import read_file

BATCH_SIZE = 32


def outputs(model: Any, batch: Any) -> NDArray[np.float32]:
    """TensorFlow counts the first calls of all models together, and warns of retracing from the fifth model on."""

    def is_news(record: logging.LogRecord) -> bool:
        return "tf.function retracing" not in record.getMessage()

    logger = logging.getLogger("tensorflow")
    logger.addFilter(is_news)
    try:
        return np.asarray(model.predict_on_batch(batch), np.float32)
    finally:
        logger.removeFilter(is_news)


class Classifier(NamedTuple):
    """A trained model, with all that it takes to feed it and to read its answers."""

    model: Any
    recipe: Recipe  # for evaluation
    classes: dict[Label, str]
    has_names: bool
    channels: int
    storage: Storage

    def probabilities(self, batch: NDArray[np.float32]) -> NDArray[np.float32]:
        return outputs(self.model, batch)

    def prepared(self, data: bytes) -> Image:
        """An image file as the model's input, by way of what a conversion would have stored."""
        stored = self.storage.store(data, upright=True)
        picture = (
            stored.data if self.storage.encoding != "raw" else np.frombuffer(stored.data, np.uint8).reshape(stored[1:])
        )

        def source(shrink: int) -> NDArray[np.uint8]:
            return pictures.with_channels(pictures.decode(picture, shrink=shrink), self.channels)

        return self.recipe._run(source, (stored.height, stored.width, self.channels), (0, 0, 0))[0]


@dataclass(frozen=True)
class Prediction:
    """`class_name` is None, and `problem` says why, for a corrupt file that was skipped."""

    path: Path
    class_name: str | None
    probability: float
    probabilities: dict[str, float]
    problem: str | None = None


class Predictions(list[Prediction]):
    def csv(self) -> str:
        rows = (
            (
                files.printable(str(one.path)),
                one.class_name or "",
                "" if one.problem else round(one.probability, 4),
                one.problem or "",
            )
            for one in self
        )
        return files.csv_text([("path", "class_name", "probability", "problem"), *rows])

    def save(self, path: files.PathLike) -> None:
        """As CSV, marked as UTF-8 so that spreadsheets show accents."""
        files.write_bytes(path, self.csv().encode("utf-8-sig"))

    def _repr_html_(self) -> str:
        tiles = [
            (
                pictures.thumbnail(read_file(one.path), 112, upright=True),
                f"{one.class_name} {one.probability:.0%}\n{one.path.name}",
            )
            for one in self[:16]
            if not one.problem
        ]
        problems = "".join(markup.notice(f"{one.path}: {one.problem}") for one in self if one.problem)
        return markup.paragraph(counted(len(self), "image"), bold=True) + problems + markup.tiles(tiles)


def predict(
    classifier: Classifier, paths: files.PathLike | Iterable[files.PathLike], skip_bad: bool, progress: Watcher
) -> Predictions:
    given = files.existing_paths(paths)
    found = [
        file for one in given for file in ([one / name for name in find_pictures(one)[0]] if one.is_dir() else [one])
    ]
    if not found:
        raise WorkbenchError(f"There are no images in {given[0]}. Choose a folder that holds some.")

    def load(part: range) -> list[Image | BadPicture]:
        loaded: list[Image | BadPicture] = []
        for position in part:
            try:
                loaded.append(classifier.prepared(read_file(found[position])))
            except BadPicture as error:
                loaded.append(error)
        return loaded

    names, predictions = list(classifier.classes.values()), Predictions()
    with (
        stage(progress, "Predicting", len(found), delay=PATIENCE) as advance,
        ordered_map(load, chunks(len(found), BATCH_SIZE)) as batches,
    ):
        for batch in batches:
            images = [image for image in batch if not isinstance(image, BadPicture)]
            rows = iter(classifier.probabilities(np.stack(images)).tolist() if images else [])
            for image in batch:
                path = found[len(predictions)]
                if isinstance(image, BadPicture):
                    predictions.append(Prediction(path, None, 0.0, {}, str(image)))
                else:
                    by_name = dict(zip(names, next(rows), strict=True))
                    best = max(by_name, key=by_name.__getitem__)
                    predictions.append(Prediction(path, best, by_name[best], by_name))
            advance(len(batch))
    bad = "".join(f"\n  {one.path}: {one.problem}" for one in predictions if one.problem)
    if bad and not skip_bad:
        raise WorkbenchError(f"Some files are not usable images:{bad}\nRemove them, or pass skip_bad=True.")
    return predictions
