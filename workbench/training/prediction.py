"""Labels for new photos, prepared as conversion and evaluation prepared the dataset's."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from workbench._util import files
from workbench._util.csv_text import csv_text
from workbench._util.progress import Watcher
from workbench.data.dataset import snapshot, source_of
from workbench.errors import WorkbenchError, counted, itemized
from workbench.sources.image_files import FileSource, ImageFiles, read_photo
from workbench.training.classifier import Classifier
from workbench.viz import markup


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
        return csv_text([("path", "class_name", "probability", "problem"), *rows])

    def save(self, path: files.PathLike) -> None:
        """As CSV, marked as UTF-8 so that spreadsheets show accents."""
        files.write_bytes(path, self.csv().encode("utf-8-sig"))

    def _repr_html_(self) -> str:
        tiles = [
            (
                read_photo(one.path).thumbnail(112),
                f"{one.class_name} {one.probability:.0%}\n{one.path.name}",
            )
            for one in self[:16]
            if not one.problem
        ]
        faults = [(one.path, one.problem) for one in self if one.problem]
        problems = markup.table(("Skipped", "Reason"), faults) if faults else ""
        return markup.paragraph(counted(len(self), "image"), bold=True) + problems + markup.tiles(tiles)


def predict(
    classifier: Classifier, paths: files.PathLike | Iterable[files.PathLike], skip_bad: bool, progress: Watcher
) -> Predictions:
    data, names = snapshot(ImageFiles(paths)), classifier.classes.names
    source = source_of(data)
    assert isinstance(source, FileSource)
    predictions = Predictions()
    for batch, rows in classifier.answers(data, "Predicting", progress, skip_corrupt=True):
        for index, row in zip(batch.indices.tolist(), rows.tolist(), strict=True):
            path, by_name = files.any_path(source.items[index].path), dict(zip(names, row, strict=True))
            if index in batch.faults:
                predictions.append(Prediction(path, None, 0.0, {}, batch.faults[index]))
            else:
                best = max(by_name, key=by_name.__getitem__)
                predictions.append(Prediction(path, best, by_name[best], by_name))
    predictions += [Prediction(Path(name), None, 0.0, {}, reason) for name, reason in source.faults]
    faults = [(one.path, one.problem) for one in predictions if one.problem]
    if faults and not skip_bad:
        raise WorkbenchError(
            f"Some files are not usable images:{itemized(faults)}",
            advice="Remove them, or list them with {skip_bad=True}.",
        )
    return predictions
