"""A run's folder: run.json, the checkpoints that it names, and how a new run takes an older one's place."""

import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import xxhash
from msgspec import Meta
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.documents import Format, require
from workbench.data.catalog import Catalog
from workbench.data.class_map import ClassMap, Label
from workbench.data.seen import Seen
from workbench.errors import WorkbenchError, warn
from workbench.image.preparation import Preparation
from workbench.training.halves import Halves, scoring_epochs
from workbench.training.options import Options

STATE = "run.json"
RECIPE = "recipe.json"
SEEN = "images.npy"
LOGS = "tensorboard"
METRICS = ("loss", "accuracy", "val_loss", "val_accuracy")
_SUCCESSOR = ".next"  # holds a run that replaces another, until its first epoch is whole
_KEPT_NAMES = 1000
_OWN_FILE = re.compile(r"epoch-(\d{3}|[1-9]\d{3,})\.keras|\.\w+\.draft\.\w+")
_Checksum = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]


@dataclass(frozen=True)
class TrainedOn:
    """Which examples of which dataset, which is all that runs before format 4 know of their images."""

    checksum: _Checksum  # of the whole dataset
    count: Annotated[int, Meta(ge=1, le=2**32)]  # of its examples
    bits: bytes  # one for each of them, compressed
    names: bytes  # the lowest hashes of their file names, by which some are known again in another dataset

    @classmethod
    def of(cls, checksum: str, source: Catalog, indices: NDArray[np.int64]) -> Self:
        bits = np.packbits(np.bincount(indices, minlength=len(source)) > 0).tobytes()
        hashes = {_hashed(name) for index in indices.tolist() if (name := source.filenames[index])}
        return cls(checksum, len(source), zlib.compress(bits), b"".join(sorted(hashes)[:_KEPT_NAMES]))

    def known(self, filenames: Iterable[str | None]) -> list[str]:
        kept = {self.names[at : at + 8] for at in range(0, len(self.names), 8)}
        return [name for name in filenames if name and _hashed(name) in kept]

    def __post_init__(self) -> None:
        require(len(self.mask) >= self.count, "its list of the examples that it trained on is cut short")

    @property
    def mask(self) -> NDArray[np.bool_]:
        with suppress(zlib.error):
            packed = zlib.decompressobj().decompress(self.bits, self.count // 8 + 2)
            return np.unpackbits(np.frombuffer(packed, np.uint8)).astype(bool)
        return np.zeros(0, bool)


@dataclass
class State:
    """run.json. Replacing it is what makes an epoch count, so it never names a checkpoint that is not whole."""

    options: Options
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
    history: dict[str, list[float]] = field(default_factory=lambda: {name: [] for name in METRICS})
    temperatures: list[float] = field(default_factory=list)  # for each epoch, the divisor that calibrates its logits
    halves: list[Halves] = field(default_factory=list)  # for each epoch, its scores on the validation halves

    def __post_init__(self) -> None:
        self.classes.check()
        require(len(self.labels) > 1, "it has fewer than two classes")
        require(self.history.keys() == set(METRICS), f"its history does not hold just {', '.join(METRICS)}")
        require(len(set(map(len, self.history.values()))) == 1, "the columns of its history differ in length")
        require(len(self.temperatures) == self.epochs_done, "it does not have one temperature for each epoch")
        require(len(self.halves) == self.epochs_done, "it does not have the validation halves' scores for each epoch")
        require(all(0 < value < np.inf for value in self.temperatures), "a temperature is not above 0")
        require(self.epochs_done <= self.options.epochs, "its history has more epochs than its settings")
        require(all(0 <= value < np.inf for column in self.history.values() for value in column), "a score is negative")
        require(max([0, *self.history["accuracy"], *self.history["val_accuracy"]]) < 1.001, "an accuracy is above 1")

    @property
    def classes(self) -> ClassMap:
        return ClassMap(tuple(self.labels), tuple(self.class_names), self.has_names)

    @property
    def epochs_done(self) -> int:
        return len(self.history["loss"])

    @property
    def best_epoch(self) -> int:
        """Counted from 1: the highest validation accuracy, and among equals the lowest loss."""
        scores = list(zip(self.history["val_accuracy"], (-loss for loss in self.history["val_loss"]), strict=True))
        return scores.index(max(scores)) + 1 if scores else 0

    @property
    def scoring_epochs(self) -> tuple[int, int]:
        return scoring_epochs(self.halves)

    @property
    def is_finished(self) -> bool:
        options = self.options
        # Fine-tuning gets its turn, and its own patience, however the frozen epochs went.
        since = max(self.best_epoch, options.unfreeze_epoch if options.fine_tune else 0)
        return self.epochs_done >= min(options.epochs, since + (options.patience or options.epochs))

    def after(self, epochs: int) -> "State":
        """As it was when that many were done."""
        history = {name: column[:epochs] for name, column in self.history.items()}
        return replace(self, history=history, temperatures=self.temperatures[:epochs], halves=self.halves[:epochs])

    def needed_epochs(self) -> set[int]:
        """Those whose checkpoints it takes to resume, to predict and to evaluate."""
        return {self.epochs_done, self.best_epoch, *self.scoring_epochs} - {0}


def _hashed(filename: str) -> bytes:
    return xxhash.xxh3_64_digest(filename.encode())


def _from_version_1(body: dict[str, Any]) -> None:
    body["preparations"], body["trained_on"] = [body.pop("storage")], None


def _from_version_2(body: dict[str, Any]) -> None:
    body["temperatures"] = [1.0] * len(body["history"]["loss"])


def _from_version_3(body: dict[str, Any]) -> None:
    body["halves"] = [None] * len(body["history"]["loss"])


FORMAT = Format("run", 4, State, {1: _from_version_1, 2: _from_version_2, 3: _from_version_3})


def seen_in(folder: Path) -> Seen | None:
    """Return a run's record of its images. A run from before format 4 has none until it is resumed."""
    return Seen.load(folder / SEEN) if (folder / SEEN).exists() else None


def checkpoint_path(folder: Path, epoch: int) -> Path:
    return folder / f"epoch-{epoch:03d}.keras"


def is_whole(checkpoint: Path) -> bool:
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            return archive.testzip() is None
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError):
        return False


def commit(folder: Path, state: State) -> None:
    """Save the state, and only then remove the checkpoints that it no longer needs."""
    FORMAT.save(folder / STATE, state)
    epochs = state.needed_epochs()
    if not state.is_finished and state.epochs_done:  # to fall back on
        epochs |= state.after(state.epochs_done - 1).needed_epochs()
    kept = {checkpoint_path(folder, epoch) for epoch in epochs}
    with files.explained(f"write {folder}"):
        for path in folder.iterdir():
            if _OWN_FILE.fullmatch(path.name) and path not in kept:
                path.unlink()


def last_whole(folder: Path, state: State) -> State:
    """The latest state whose checkpoints are all whole."""
    for epochs in range(state.epochs_done, 0, -1):
        earlier = state.after(epochs)
        if all(is_whole(checkpoint_path(folder, epoch)) for epoch in sorted(earlier.needed_epochs(), reverse=True)):
            break
    else:
        if not state.epochs_done:
            return state
        raise WorkbenchError(
            f"{folder} has no whole checkpoint: they are cut short or missing. Restore it from a copy.",
            advice="Or train anew with {overwrite=True}.",
        )
    if epochs < state.epochs_done:
        note = f"A checkpoint of {folder} is cut short or missing, so training goes on from epoch {epochs}."
        warn(note)
        earlier.notes = [*state.notes, note]
    return earlier


def successor_folder(folder: Path) -> Path:
    return folder / _SUCCESSOR


def current_folder(folder: Path) -> Path:
    """Where the run's files are: with its successor, if a crash came just as that was taking over."""
    return successor_folder(folder) if (successor_folder(folder) / STATE).is_file() else folder


def take_over(folder: Path) -> None:
    """Put a successor that has a whole epoch in the older run's place, and drop one that has none."""
    successor = successor_folder(folder)
    state = None
    with suppress(WorkbenchError):
        state = FORMAT.load(successor / STATE)
    with files.explained(f"write {folder}"):
        if state:
            (folder / SEEN).unlink(missing_ok=True)
            for path in successor.iterdir():
                if path.name not in (RECIPE, SEEN, checkpoint_path(successor, state.epochs_done).name):
                    continue
                with files.replacing(folder / path.name, durable=True) as draft:
                    shutil.copyfile(path, draft)
            shutil.rmtree(folder / LOGS, ignore_errors=True)
            commit(folder, state)
            (successor / STATE).unlink()
        shutil.rmtree(successor, ignore_errors=True)
