"""The four TensorFlow 1 scripts' entry points, as thin calls into the converter and the pipeline.

Each writes just the files it names, and replaces an older one only once the new one is complete.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import Watcher, say, stage
from workbench.augment.batches import as_tf_data, filenames_of
from workbench.augment.loader import Batches
from workbench.augment.recipe import Recipe
from workbench.conversion import plan, writer
from workbench.conversion.options import ConvertOptions
from workbench.conversion.task import Prepared, Task, task_for
from workbench.data.classes import ClassMap
from workbench.data.combined import Combined
from workbench.data.model_input import check_images, check_one_label_each
from workbench.data.schema import IMAGENET
from workbench.errors import CorruptImage, WorkbenchError, check_choice, check_flags, check_number, listed
from workbench.formats.binary import CifarBin
from workbench.formats.image_files import read_photo
from workbench.formats.named import ImageFolder
from workbench.image.pixels import Pixels
from workbench.image.preparation import Preparation
from workbench.samples.drawn import SPECIES
from workbench.tfrecord import proto
from workbench.tfrecord.records import open_known, open_records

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

_JPEG = Preparation(encoding="jpeg")
_BIN_OUTPUTS = {"train": "train", "val": "valdation", "test": "eval"}  # the script's readers expect the typo


def create_tfrecord(file_name: files.PathLike, label: int) -> bytes:
    """Make one record from an image file.

    Args:
        file_name: The image. A valid JPEG is stored as it is, and any other image is encoded as JPEG.
        label: Its class, as a whole number such as 0.

    Returns:
        A serialized `tf.train.Example` with the features `image` and `label`.

    Example:
        >>> record = classic.create_tfrecord("photos/roses/roses_000.jpg", 2)
        >>> b"label" in record
        True
    """
    check_number("label", label, -(2**63), 2**63 - 1, whole=True)
    try:
        stored = _JPEG.encode(read_photo(files.existing_path(file_name)))
    except CorruptImage as error:
        raise WorkbenchError(f"{file_name} is not a usable image: {error}. Fix it, or leave it out.") from error
    return proto.serialize({"image": stored.data, "label": int(label)})


def convert_folders(
    input: files.PathLike,
    train_output: files.PathLike,
    eval_output: files.PathLike,
    *,
    train_size: float = 0.8,
    progress: Watcher = None,
) -> tuple[int, int]:
    """Convert class folders to a training and an evaluation file, with JPEG `image` and `label`.

    Daisy, dandelion, roses, sunflowers and tulips keep the labels 0 to 4. Other classes follow by name.

    Args:
        input: A folder with a subfolder of images for each class.
        train_output: The training file to write.
        eval_output: The evaluation file to write.
        train_size: Each class's share for training, from 0 to 1.
        progress: False for no bar, or a function that gets a `wb.Progress`.

    Returns:
        The number of records in each of the two files.

    Example:
        >>> classic.convert_folders("photos", "train.tfrecord", "eval.tfrecord", train_size=0.75)
        (45, 15)
    """
    shares = ConvertOptions(train_size=train_size).shares
    catalog = _folders(input, progress)
    classes = ClassMap.of([*SPECIES, *sorted(set(catalog.classes.names) - set(SPECIES))])
    class_indices = classes.indices_of(catalog.classes)[catalog.class_indices]
    task = Task(catalog.changed(classes=classes, class_indices=class_indices), _JPEG, "simple")
    outputs = files.any_path(train_output), files.any_path(eval_output)
    if outputs[0].resolve() == outputs[1].resolve():
        raise WorkbenchError(f"Both outputs are {train_output}. Give each a name of its own.")

    def split(prepared: Prepared) -> list[NDArray[np.int64]]:
        families = replace(task, groups=catalog.groups).families(prepared.rows, progress)  # the files store no groups
        splits = families.split(shares, 0, catalog.splits)
        try:
            families.check_filled(splits, shares, input)
        except WorkbenchError as error:
            advice = "If they are not groups, use wb.convert(wb.open_dataset(input, group_column=False), out)."
            raise WorkbenchError(*error.args, advice=advice) from None
        order = plan.shuffled(len(catalog), 0)
        is_training = splits[order] == 0
        return [order[is_training], order[~is_training]]

    train_count, eval_count = _write(task, outputs, split, progress)
    return train_count, eval_count


def write_tfrecord(data_dir: files.PathLike, path: files.PathLike, *, progress: Watcher = None) -> int:
    """Convert numbered folders to one file of raw RGB pixels, stretched to 224 × 224.

    Args:
        data_dir: A folder with a subfolder of images for each class. A subfolder's name is its label, such as 10.
        path: The file to write.
        progress: False for no bar, or a function that gets a `wb.Progress`.

    Returns:
        The number of records.

    Example:
        >>> import shutil
        >>> _ = shutil.copytree("photos/roses", "numbered/2")
        >>> classic.write_tfrecord("numbered", "raw.tfrecord")
        12
    """
    catalog = _folders(data_dir, progress)
    not_numbers = [name for name in catalog.classes.names if not re.fullmatch("-?[0-9]{1,18}", name)]
    if not_numbers:
        raise WorkbenchError(
            f"Each folder's name is its label, and {listed(not_numbers)} in {data_dir} is not a number. "
            "Rename the folders, or use wb.convert, which takes any names."
        )
    catalog = catalog.changed(classes=replace(catalog.classes, labels=tuple(map(int, catalog.classes.names))))
    # OpenCV's plain bilinear, which models trained on the script's output have learned.
    task = Task(catalog, Preparation((224, 224), "stretch", "raw", antialias=False), "simple")
    return _write(task, [files.any_path(path)], lambda _: [plan.shuffled(len(catalog), 0)], progress)[0]


def read_tfrecord(path: files.PathLike, nums: int | None = None) -> tuple[list[Pixels], list[int]]:
    """Read a file with the features `image` and `label` into memory.

    Args:
        path: The record file.
        nums: How many records to read from its start, such as 100. By default all.

    Returns:
        A list of uint8 images and a list of their labels.

    Example:
        >>> _ = classic.convert_folders("photos", "train.tfrecord", "eval.tfrecord")
        >>> images, labels = classic.read_tfrecord("train.tfrecord", 3)
        >>> len(images), len(labels)
        (3, 3)
    """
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
    """Convert CIFAR-style binaries to one file. The records and their pixel bytes keep their order.

    Args:
        input_files: One .bin file or several. Each record is a label byte and then the pixels.
        output_file: The file to write.
        shape: The images' (height, width, channels). CIFAR's own is (32, 32, 3).
        progress: False for no bar, or a function that gets a `wb.Progress`.

    Returns:
        The number of records.

    Example:
        >>> np.zeros((5, 1 + 32 * 32 * 3), np.uint8).tofile("data.bin")
        >>> classic.convert_to_tfrecord("data.bin", "data.tfrecords", shape=(32, 32, 3))
        5
    """
    catalog = Combined([CifarBin(input_files, shape=shape, label_bytes=1, channels_first=True)])
    task = task_for(catalog, Preparation(), "simple")
    return _write(task, [files.any_path(output_file)], lambda _: [np.arange(len(catalog))], progress)[0]


def convert_bins(data_dir: files.PathLike, *, size: int = 256, progress: Watcher = None) -> dict[Path, int]:
    """Convert the binaries in `NAME_train/`, `NAME_val/` and `NAME_test/` to three files in `NAME/`.

    Args:
        data_dir: The folder that holds those three.
        size: The side of the square images, in pixels. The .bin files' names begin with it.
        progress: False for no bar, or a function that gets a `wb.Progress`.

    Returns:
        The number of records in each file that was written, by its path.

    Example:
        >>> import os
        >>> os.makedirs("data/gender_train")
        >>> np.zeros((5, 1 + 8 * 8 * 3), np.uint8).tofile("data/gender_train/8.bin")
        >>> list(classic.convert_bins("data", size=8).values())
        [5]
    """
    root = files.existing_path(data_dir)
    jobs = {}
    for mode, output in _BIN_OUTPUTS.items():
        for folder in sorted(root.glob(f"?*_{mode}")):
            if not folder.is_dir() or files.is_litter(folder.name):
                continue
            # The script's files begin with their size, and files of other sizes may lie beside them.
            bins = sorted(folder.glob(f"{size}*.bin")) or sorted(folder.glob("256*.bin"))
            if not bins:
                raise WorkbenchError(f"There is no {size}*.bin in {folder}. Check --size and the file names.")
            jobs[root / folder.name.removesuffix(f"_{mode}") / f"{output}.tfrecords"] = bins
    if not jobs:
        raise WorkbenchError(
            f"{root} has no folders such as gender_train, gender_val and gender_test. Check --data-dir."
        )
    for bins in jobs.values():  # check all inputs first, so that a corrupt one leaves every older output in place
        CifarBin(bins, shape=(size, size, 3), label_bytes=1, channels_first=True)._listed()
    return {
        path: convert_to_tfrecord(bins, path, shape=(size, size, 3), progress=progress) for path, bins in jobs.items()
    }


def data_files(data_dir: files.PathLike, subset: str) -> list[str]:
    """List one split's shards.

    Args:
        data_dir: A folder of records.
        subset: "train" or "validation".

    Returns:
        The paths of the files named `train-*` or `validation-*`, sorted.

    Example:
        >>> len(classic.data_files("flower_records", "train")) > 0
        True
    """
    check_choice("subset", subset, ("train", "validation"))
    paths = sorted(str(path) for path in files.existing_path(data_dir).glob(f"{subset}-*") if path.is_file())
    if not paths:
        raise WorkbenchError(f"There are no {subset}-* files in {data_dir}. Make them with wb.convert.")
    return paths


def distorted_inputs(
    data_dir: files.PathLike, batch_size: int = 128, image_size: int = 227, num_preprocess_threads: int = 4
) -> Any:
    """Make shuffled training batches from the `train-*` shards, augmented by `Recipe.classic`.

    Args:
        data_dir: A folder of records in the imagenet layout, as `wb.convert` writes them.
        batch_size: Images in each batch, at least 1.
        image_size: The side of the square images, in pixels.
        num_preprocess_threads: Threads that decode and prepare the images, at least 1.

    Returns:
        A tf.data dataset of (images, labels as stored, file names).

    Example:
        >>> images, labels, names = next(iter(classic.distorted_inputs("flower_records", 4, 32)))
        >>> tuple(images.shape)
        (4, 32, 32, 3)
    """
    return inputs(data_dir, batch_size, image_size, True, num_preprocess_threads)


def inputs(
    data_dir: files.PathLike,
    batch_size: int = 128,
    image_size: int = 227,
    train: bool = False,
    num_preprocess_threads: int = 4,
) -> Any:
    """Make batches from the `validation-*` shards, in file order, resized and standardized.

    Args:
        data_dir: A folder of records in the imagenet layout, as `wb.convert` writes them.
        batch_size: Images in each batch, at least 1.
        image_size: The side of the square images, in pixels.
        train: Give what `distorted_inputs` gives instead.
        num_preprocess_threads: Threads that decode and prepare the images, at least 1.

    Returns:
        A tf.data dataset of (images, labels as stored, file names).

    Example:
        >>> images, labels, names = next(iter(classic.inputs("flower_records", 4, 32)))
        >>> tuple(images.shape)
        (4, 32, 32, 3)
    """
    check_number("num_preprocess_threads", num_preprocess_threads, 1, whole=True)
    check_flags(train=train)
    paths = data_files(data_dir, "train" if train else "validation")
    recipe = Recipe.classic(image_size)
    records = open_known(paths, IMAGENET)
    check_images(records)
    check_one_label_each(records)
    batches = Batches(
        records,
        recipe if train else recipe.for_evaluation(),
        batch_size=batch_size,
        seed=0 if train else None,
        threads=num_preprocess_threads,
    )
    stored_labels = np.array([*records._catalog.classes.labels, -1], np.int32)  # the index -1 means no label
    next_epoch = count().__next__
    return as_tf_data(batches, lambda batch: [stored_labels[batch.labels], filenames_of(batches, batch)], next_epoch)


def _folders(path: files.PathLike, progress: Watcher) -> Combined:
    catalog = Combined([ImageFolder(path)])
    for note in catalog.notes_of("info", "doubt"):
        say(progress, note)
    return catalog


def _write(
    task: Task,
    outputs: Sequence[Path],
    share_out: Callable[[Prepared], list[NDArray[np.int64]]],
    progress: Watcher,
) -> list[int]:
    """Write all outputs before any replaces an older one. `share_out` gives the examples of each."""
    executor = writer.Executor(progress)
    with ExitStack() as stack:
        appends = [stack.enter_context(files.writing(path, path)) for path in outputs]
        spools = stack.enter_context(executor.spool_folder(outputs[0].parent))
        prepared = executor.prepare(task, spools)
        faults = task.faults(prepared)
        if faults:
            raise writer.refusal(faults, "Fix or remove them, or use wb.convert with skip_bad=True.")
        indices_per_output = share_out(prepared)
        with stage(progress, "Writing records", len(task.catalog)) as advance:
            for append, indices in zip(appends, indices_per_output, strict=True):
                writer.copy_records(task, spools, prepared.rows[indices], append, advance)
    return list(map(len, indices_per_output))
