"""A run's folder: run.json, the checkpoints that it names, and how a new run replaces an older one."""

import json
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import xxhash
from msgspec import UNSET, Meta, UnsetType
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.documents import DocumentFormat, require
from workbench.data.classes import ClassMap, Label
from workbench.data.dataset import Dataset
from workbench.data.holdout import Seen
from workbench.data.model_input import BrightnessRange
from workbench.errors import WorkbenchError, warn
from workbench.image.preparation import Preparation
from workbench.training.options import RunSettings

STATE = "run.json"
RECIPE = "recipe.json"
SEEN = "images.npy"
LOGS = "tensorboard"
METRICS = ("loss", "accuracy", "val_loss", "val_accuracy")
SUCCESSOR = ".next"  # the subfolder of a run that replaces another, until its first epoch is complete
_KEPT_NAMES = 1000  # hashes of the training images' file names
# A checkpoint, or the draft of any file. These are all that a run may remove from its folder.
_OWN_FILE = re.compile(r"epoch-(\d{3}|[1-9]\d{3,})\.keras|\.\w+\.draft\.\w+")
_Checksum = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]


@dataclass(frozen=True)
class HalfScore:
    """How one epoch did on one half of the validation images."""

    count: Annotated[int, Meta(ge=1)]
    right: Annotated[int, Meta(ge=0)]
    loss: Annotated[float, Meta(ge=0)]

    def __post_init__(self) -> None:
        require(self.right <= self.count, "it has more right answers than images")


# None if the images could not be halved, or if the epoch is from before runs kept these.
Halves = tuple[HalfScore, HalfScore] | None


class EpochScores(NamedTuple):
    logs: dict[str, float]  # as Keras names them
    temperature: float
    halves: Halves


def scoring_epochs(history: Sequence[Halves]) -> tuple[int, int]:
    """Return the epoch that scores each half, counted from 1: the one that did best on the other half.

    With no halves it is the last epoch, whose score is not inflated by choosing.
    """
    first_scores = {}
    second_scores = {}
    for epoch, halves in enumerate(history, 1):
        if halves is not None:
            first_scores[epoch] = halves[0].right, halves[0].loss
            second_scores[epoch] = halves[1].right, halves[1].loss
    if not first_scores:
        return len(history), len(history)
    return _best_epoch(second_scores), _best_epoch(first_scores)


def _best_epoch(scores: Mapping[int, tuple[float, float]]) -> int:
    """Return the epoch with the most right answers, and among those the lowest loss. `scores` has both for each."""
    most_right = max(right for right, _ in scores.values())
    losses = {epoch: loss for epoch, (right, loss) in scores.items() if right == most_right}
    return min(losses, key=losses.__getitem__)


def unbiased_accuracy(history: Sequence[Halves], raw_accuracies: Sequence[float]) -> float:
    """Return an accuracy that choosing the best epoch does not inflate: choose on one half, and score the other."""
    first_epoch, second_epoch = scoring_epochs(history)
    first = history[first_epoch - 1]
    second = history[second_epoch - 1]
    if first is None or second is None:
        return raw_accuracies[-1]
    return (first[0].right + second[1].right) / (first[0].count + second[1].count)


@dataclass(frozen=True)
class TrainedOn:
    """The dataset that a run trained on, and which of its examples. Before format 4, runs stored only this."""

    checksum: _Checksum  # of the whole dataset
    count: Annotated[int, Meta(ge=1, le=2**32)]  # of its examples
    bits: bytes  # one for each of them, compressed
    names: bytes  # the lowest hashes of their file names, by which some are recognized in another dataset

    @classmethod
    def of(cls, checksum: str, train: Dataset) -> Self:
        count = len(train._catalog)
        bits = np.packbits(np.bincount(train.indices, minlength=count) > 0).tobytes()
        hashes = set(map(_hashed, filter(None, train._filenames)))
        return cls(checksum, count, zlib.compress(bits), b"".join(sorted(hashes)[:_KEPT_NAMES]))

    def has_any(self, filenames: Iterable[str | None]) -> bool:
        """Tell whether the run is known to have trained on a file with one of these names."""
        kept = {self.names[start : start + 8] for start in range(0, len(self.names), 8)}
        return any(_hashed(name) in kept for name in filenames if name)

    def __post_init__(self) -> None:
        require(len(self.mask) >= self.count, "its list of the examples that it trained on is cut short")

    @property
    def mask(self) -> NDArray[np.bool_]:
        """Whether the run trained on each example. It is empty if the stored bits are corrupt."""
        with suppress(zlib.error):
            packed = zlib.decompressobj().decompress(self.bits, self.count // 8 + 2)
            return np.unpackbits(np.frombuffer(packed, np.uint8)).astype(bool)
        return np.zeros(0, bool)


@dataclass(frozen=True)
class DataSource:
    """Where a run's dataset was opened from, so that a panel can resume the run by itself."""

    path: str  # from the run's folder, so that a project can be moved
    options: dict[str, Any]  # of `open_dataset`

    @classmethod
    def of(cls, data: Dataset, folder: Path) -> Self | UnsetType:
        """Describe a dataset, unless it is a selection, or is in memory or on another machine or drive."""
        path, options = data._origin.absolute().path_and_options() or ("", {})
        if os.path.isabs(path):
            with suppress(TypeError, ValueError):  # JSON cannot hold an option, or the path is on another drive
                return cls(os.path.relpath(path, folder), json.loads(json.dumps(options)))
        return UNSET


@dataclass
class RunState:
    """run.json. Replacing it is what makes an epoch count, so it never names an incomplete checkpoint."""

    options: RunSettings
    class_names: list[str]
    labels: list[Label]  # as stored in the dataset, for each class
    has_names: bool
    channels: Literal[1, 3]
    preparations: tuple[Preparation, ...]  # what conversions did to the images, and so is done to new photos
    data_checksum: _Checksum
    trained_on: TrainedOn | None
    validation_count: Annotated[int, Meta(ge=1)]
    device: str
    notes: list[str]
    brightness: BrightnessRange | None  # of the training images
    history: dict[str, list[float]] = field(default_factory=lambda: {name: [] for name in METRICS})
    temperatures: list[float] = field(default_factory=list)  # for each epoch, the divisor that calibrates its logits
    halves: list[Halves] = field(default_factory=list)  # for each epoch, its scores on the validation halves
    source: DataSource | UnsetType = UNSET

    def __post_init__(self) -> None:
        self.classes.check()
        require(len(self.labels) > 1, "it has fewer than two classes")
        require(self.history.keys() >= set(METRICS), f"its history lacks one of {', '.join(METRICS)}")
        require(len(set(map(len, self.history.values()))) == 1, "the columns of its history differ in length")
        require(len(self.temperatures) == self.epochs_done, "it does not have one temperature for each epoch")
        require(len(self.halves) == self.epochs_done, "it does not have the validation halves' scores for each epoch")
        require(all(0 < value < np.inf for value in self.temperatures), "a temperature is not above 0")
        require(self.epochs_done <= self.options.passes, "its history has more epochs than its settings")
        require(np.isfinite([self.history[name] for name in METRICS]).all(), "a score is not finite")
        accuracies = [*self.history["accuracy"], *self.history["val_accuracy"]]
        require(all(0 <= value < 1.001 for value in accuracies), "an accuracy is not from 0 to 1")

    @property
    def classes(self) -> ClassMap:
        return ClassMap(tuple(self.labels), tuple(self.class_names), self.has_names)

    @property
    def epochs_done(self) -> int:
        return len(self.history["loss"])

    @property
    def best_epoch(self) -> int:
        """The epoch with the highest validation accuracy, and among equals the lowest loss, counted from 1."""
        scores = zip(self.history["val_accuracy"], self.history["val_loss"], strict=True)
        return _best_epoch(dict(enumerate(scores, 1))) if self.epochs_done else 0

    @property
    def is_finished(self) -> bool:
        options = self.options
        if self.epochs_done >= options.passes:
            return True
        waiting_since = self.best_epoch
        if options.fine_tune:  # fine-tuning is never skipped, so patience counts from its start
            waiting_since = max(waiting_since, options.unfreeze_epoch)
        return options.patience is not None and self.epochs_done >= waiting_since + options.patience

    def add_epoch(self, scores: EpochScores) -> None:
        for name, column in self.history.items():
            column.append(scores.logs[name])
        self.temperatures.append(scores.temperature)
        self.halves.append(scores.halves)

    def after(self, epochs: int) -> "RunState":
        """Return the state as it was after that many epochs."""
        history = {name: column[:epochs] for name, column in self.history.items()}
        return replace(self, history=history, temperatures=self.temperatures[:epochs], halves=self.halves[:epochs])

    def needed_epochs(self) -> set[int]:
        """Return the epochs whose checkpoints are needed to resume, to predict and to evaluate."""
        return {self.epochs_done, self.best_epoch, *scoring_epochs(self.halves)} - {0}


def _hashed(filename: str) -> bytes:
    return xxhash.xxh3_64_digest(filename.encode())


def _from_version_1(body: dict[str, Any]) -> None:
    body["preparations"] = [body.pop("storage")]
    body["trained_on"] = None


def _from_version_2(body: dict[str, Any]) -> None:
    body["temperatures"] = [1.0] * len(body["history"]["loss"])


def _from_version_3(body: dict[str, Any]) -> None:
    body["halves"] = [None] * len(body["history"]["loss"])


def _from_version_4(body: dict[str, Any]) -> None:
    body["brightness"] = None


_UPGRADES = {1: _from_version_1, 2: _from_version_2, 3: _from_version_3, 4: _from_version_4}
FORMAT = DocumentFormat("run", 5, RunState, _UPGRADES)


def seen_in(folder: Path) -> Seen | None:
    """Return a run's record of its images. A run from before format 4 has none until it is resumed."""
    return Seen.load(folder / SEEN) if (folder / SEEN).exists() else None


def checkpoint_path(folder: Path, epoch: int) -> Path:
    return folder / f"epoch-{epoch:03d}.keras"


def is_complete(checkpoint: Path) -> bool:
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            return archive.testzip() is None
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError):
        return False


def commit(folder: Path, state: RunState) -> None:
    """Save the state, and only then remove the checkpoints that it no longer needs."""
    FORMAT.save(folder / STATE, state)
    epochs = state.needed_epochs()
    if not state.is_finished and state.epochs_done:  # keep the epoch before, in case the last one is cut short
        epochs |= state.after(state.epochs_done - 1).needed_epochs()
    kept = {checkpoint_path(folder, epoch) for epoch in epochs}
    with files.explained(f"write {folder}"):
        for path in folder.iterdir():
            if _OWN_FILE.fullmatch(path.name) and path not in kept:
                path.unlink()


def last_complete(folder: Path, state: RunState) -> RunState:
    """Return the latest state whose checkpoints are all complete."""
    if not state.epochs_done:
        return state
    for epochs in range(state.epochs_done, 0, -1):
        earlier = state.after(epochs)
        if all(is_complete(checkpoint_path(folder, epoch)) for epoch in earlier.needed_epochs()):
            if epochs < state.epochs_done:
                note = f"A checkpoint of {folder} is cut short or missing, so training continues from epoch {epochs}."
                warn(note)
                earlier.notes.append(note)
            return earlier
    raise WorkbenchError(
        f"{folder} has no complete checkpoint: they are cut short or missing. Restore it from a copy.",
        advice="Or train again with {overwrite=True}.",
    )


def current_folder(folder: Path) -> Path:
    """Return where a run's files are: with its successor, if a crash came while that was being promoted."""
    return folder / SUCCESSOR if (folder / SUCCESSOR / STATE).is_file() else folder


def promote_successor(folder: Path) -> None:
    """Replace a run by its successor if that has a complete epoch, and remove the successor's folder.

    This goes file by file, since the user's exports and open log files may be in the run's folder too.
    """
    successor = folder / SUCCESSOR
    try:
        state = FORMAT.load(successor / STATE)
    except WorkbenchError:  # there is no successor, or it has no complete epoch
        pass
    else:
        with files.explained(f"write {folder}"):
            (folder / SEEN).unlink(missing_ok=True)  # a successor from before format 4 has none
            for path in (successor / RECIPE, successor / SEEN, checkpoint_path(successor, state.epochs_done)):
                if path.exists():
                    with files.replacing(folder / path.name, durable=True) as draft:
                        shutil.copyfile(path, draft)
            shutil.rmtree(folder / LOGS, ignore_errors=True)
            commit(folder, state)
            (successor / STATE).unlink()
    shutil.rmtree(successor, ignore_errors=True)
