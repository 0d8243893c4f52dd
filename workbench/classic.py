"""The four TensorFlow 1 scripts' entry points, as thin calls into the converter and the pipeline.

Each writes just the files it names, and replaces an older one only once the new one is whole.
"""

import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench import files
from workbench.augment.recipe import Recipe
from workbench.conversion import planning, spooling
from workbench.conversion.settings import Settings, bad_items, refuse
from workbench.conversion.spooling import Task
from workbench.conversion.storage import Storage
from workbench.errors import BadPicture, WorkbenchError, check_choice, check_number, listed
from workbench.parallel import cores
from workbench.pictures import Pixels
from workbench.progress import Watcher, say, stage
from workbench.records import examples, layouts
from workbench.records.opening import open_known, open_records
from workbench.samples.drawing import SPECIES
from workbench.sources.binaries import CifarBin
from workbench.sources.folders import ImageFolder
from workbench.sources.listing import Listing, read_file

__all__ = [
    "convert_bins",
    "convert_folders",
    "convert_to_tfrecord",
    "create_tfrecord",
    "data_files",
    "distorted_inputs",
    "inputs",
    "read_tfrecord",
    "write_tfrecord",
]

_JPEG = Storage(encoding="jpeg")
_BIN_OUTPUTS = {"train": "train", "val": "valdation", "test": "eval"}  # its readers expect the misspelling


def create_tfrecord(file_name: files.PathLike, label: int) -> bytes:
    """One serialized Example with `image` (JPEG bytes) and `label`."""
    check_number("label", label, -(2**63), 2**63 - 1, whole=True)
    try:
        stored = _JPEG.store(read_file(files.existing_path(file_name)), upright=True)
    except BadPicture as error:
        raise WorkbenchError(f"{file_name} is not a usable image: {error}. Fix it, or leave it out.") from error
    return examples.serialize({"image": stored.data, "label": int(label)})


def convert_folders(
    input: files.PathLike,
    train_output: files.PathLike,
    eval_output: files.PathLike,
    *,
    train_size: float = 0.8,
    progress: Watcher = None,
) -> tuple[int, int]:
    """Class folders to a training and an evaluation file. Returns their counts."""
    settings, listing = Settings(train_size=train_size), _folders(input, progress)
    listing = listing.renumbered([*SPECIES, *sorted(set(listing.class_names) - set(SPECIES))])
    task = Task(listing, _JPEG, "simple", range(len(listing.class_names)))
    outputs = files.local_path(train_output), files.local_path(eval_output)
    if outputs[0].resolve() == outputs[1].resolve():
        raise WorkbenchError(f"Both outputs are {train_output}. Give each a name of its own.")

    def split(prepared: spooling.Prepared) -> list[NDArray[np.int64]]:
        splits = planning.assign_splits(listing.classes, listing.splits, prepared.rows["digest"], settings.shares, 0)
        order = planning.shuffled(len(listing), 0)
        return [order[splits[order] == 0], order[splits[order] != 0]]

    train_count, eval_count = _write(task, outputs, split, progress)
    return train_count, eval_count


def write_tfrecord(data_dir: files.PathLike, path: files.PathLike, *, progress: Watcher = None) -> int:
    """Folders named by their labels to raw 224 × 224 RGB pixels. Returns the count."""
    listing = _folders(data_dir, progress)
    if named := [name for name in listing.class_names if not re.fullmatch("-?[0-9]{1,18}", name)]:
        raise WorkbenchError(
            f"Each folder's name is its label, and {listed(named)} in {data_dir} is not a number. "
            "Rename the folders, or use wb.convert, which takes any names."
        )
    # OpenCV's plain bilinear, which models trained on the script's output have learned.
    task = Task(
        listing, Storage((224, 224), "stretch", "raw", antialias=False), "simple", list(map(int, listing.class_names))
    )
    return _write(task, [files.local_path(path)], lambda _: [planning.shuffled(len(listing), 0)], progress)[0]


def read_tfrecord(path: files.PathLike, nums: int | None = None) -> tuple[list[Pixels], list[int]]:
    """The first `nums` images, or all, and their labels."""
    if nums is not None:
        check_number("nums", nums, 0, whole=True)
    records = open_records(path, image_key="image", label_key="label", channels_first=False)[:nums]
    return [example.image for example in records if example.image is not None], [example.label for example in records]


def convert_to_tfrecord(
    input_files: files.PathLike | Iterable[files.PathLike],
    output_file: files.PathLike,
    *,
    shape: Sequence[int] = (256, 256, 3),
    progress: Watcher = None,
) -> int:
    """CIFAR-style binaries to one file, with records and pixel bytes in their order. Returns the count."""
    listing = CifarBin(input_files, shape=shape, label_bytes=1, channels_first=True)._list()
    task = Task(listing, Storage(), "simple", range(len(listing.class_names)))
    return _write(task, [files.local_path(output_file)], lambda _: [np.arange(len(listing))], progress)[0]


def convert_bins(data_dir: files.PathLike, *, size: int = 256, progress: Watcher = None) -> dict[Path, int]:
    """`NAME_train/`, `NAME_val/` and `NAME_test/` to three files in `NAME/`. Returns their counts."""
    root, jobs = files.existing_path(data_dir), {}
    for mode, output in _BIN_OUTPUTS.items():
        for folder in sorted(
            path for path in root.glob(f"?*_{mode}") if path.is_dir() and not files.is_litter(path.name)
        ):
            # The script's files begin with their size, and files of other sizes may lie beside them.
            bins = sorted(folder.glob(f"{size}*.bin")) or sorted(folder.glob("256*.bin"))
            if not bins:
                raise WorkbenchError(f"There is no {size}*.bin in {folder}. Check --size and the file names.")
            jobs[root / folder.name.removesuffix(f"_{mode}") / f"{output}.tfrecords"] = bins
    if not jobs:
        raise WorkbenchError(
            f"{root} has no folders such as gender_train, gender_val and gender_test. Check --data-dir."
        )
    for bins in jobs.values():  # so that a bad last file leaves all three older outputs in place
        CifarBin(bins, shape=(size, size, 3), label_bytes=1, channels_first=True)._list()
    return {
        path: convert_to_tfrecord(bins, path, shape=(size, size, 3), progress=progress) for path, bins in jobs.items()
    }


def data_files(data_dir: files.PathLike, subset: str) -> list[str]:
    """The `train-*` or `validation-*` files in a folder."""
    check_choice("subset", subset, ("train", "validation"))
    found = sorted(str(path) for path in files.existing_path(data_dir).glob(f"{subset}-*") if path.is_file())
    if not found:
        raise WorkbenchError(f"There are no {subset}-* files in {data_dir}. Make them with wb.convert.")
    return found


def distorted_inputs(
    data_dir: files.PathLike, batch_size: int = 128, image_size: int = 227, num_preprocess_threads: int = 4
) -> Any:
    """A tf.data dataset of (images, labels as stored, file names): `train-*` through `Recipe.classic`."""
    return inputs(data_dir, batch_size, image_size, True, num_preprocess_threads)


def inputs(
    data_dir: files.PathLike,
    batch_size: int = 128,
    image_size: int = 227,
    train: bool = False,
    num_preprocess_threads: int = 4,
) -> Any:
    """As `distorted_inputs` if `train`; else `validation-*` in file order, resized and standardized."""
    from workbench.batches import Feed

    check_number("num_preprocess_threads", num_preprocess_threads, 1, whole=True)
    paths, recipe = data_files(data_dir, "train" if train else "validation"), Recipe.classic(image_size)
    records = open_known(paths, layouts.IMAGENET)._with_pictures()
    stored_labels = np.array([*records._store.classes, -1], np.int32)[records._class_indices()]
    feed = Feed(
        records,
        recipe if train else recipe.for_evaluation(),
        batch_size,
        0 if train else None,
        with_filenames=True,
        labels=stored_labels,
        threads=num_preprocess_threads,
    )
    return feed.dataset(count().__next__)


def _folders(path: files.PathLike, progress: Watcher) -> Listing:
    listing = ImageFolder(path)._list()
    for note in listing.notes:
        say(progress, note)
    return listing


def _write(
    task: Task,
    outputs: Sequence[Path],
    share_out: Callable[[spooling.Prepared], list[NDArray[np.int64]]],
    progress: Watcher,
) -> list[int]:
    with ExitStack() as stack:
        drafts = [stack.enter_context(files.replacing(path)) for path in outputs]
        spools = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=outputs[0].parent)))
        prepared = spooling.prepare_all(task, spools, cores(), progress)
        if bad := bad_items(task, prepared):
            raise refuse(bad, "Fix or remove them, or use wb.convert with skip_bad=True.")
        shares = share_out(prepared)
        with stage(progress, "Writing records", len(task.listing)) as advance:
            for draft, items in zip(drafts, shares, strict=True):
                spooling.write_shard(task, spools, prepared.rows[items], draft, advance)
    return list(map(len, shares))
