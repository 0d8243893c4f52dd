"""The four TensorFlow 1 scripts' entry points, as thin calls into the converter and the pipeline.

Each writes just the files it names, and replaces an older one only once the new one is whole.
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
from workbench._util.limits import cores
from workbench._util.progress import Watcher, say, stage
from workbench.augment.loader import Batches
from workbench.augment.recipe import Recipe
from workbench.augment.tf_data import as_tf_data, filenames_of
from workbench.conversion import plan, writer
from workbench.conversion.settings import Settings
from workbench.conversion.task import Prepared, Task
from workbench.data.class_map import ClassMap
from workbench.data.combined import Combined
from workbench.data.parts import check_images, check_one_label_each
from workbench.data.schema import IMAGENET
from workbench.errors import CorruptImage, WorkbenchError, check_choice, check_flags, check_number, listed
from workbench.formats.binary import CifarBin
from workbench.formats.folder import ImageFolder
from workbench.formats.image_files import read_photo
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
_BIN_OUTPUTS = {"train": "train", "val": "valdation", "test": "eval"}  # its readers expect the misspelling


def create_tfrecord(file_name: files.PathLike, label: int) -> bytes:
    """One serialized Example with `image` (JPEG bytes) and `label`."""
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
    """Class folders to a training and an evaluation file. Returns their counts."""
    settings, source = Settings(train_size=train_size), _folders(input, progress)
    names = ClassMap.of([*SPECIES, *sorted(set(source.classes.names) - set(SPECIES))])
    source.classes, source.class_indices = names, names.places_of(source.classes)[source.class_indices]
    task = Task(source, _JPEG, "simple")
    outputs = files.any_path(train_output), files.any_path(eval_output)
    if outputs[0].resolve() == outputs[1].resolve():
        raise WorkbenchError(f"Both outputs are {train_output}. Give each a name of its own.")

    def split(prepared: Prepared) -> list[NDArray[np.int64]]:
        families = replace(task, groups=source.groups).families(prepared.rows, progress)  # these files store no groups
        splits = families.split(settings.shares, 0, source.splits)
        try:
            families.check_filled(splits, settings.shares, input)
        except WorkbenchError as error:
            advice = "If they are no groups, use wb.convert(wb.open_dataset(input, group_column=False), out)."
            raise WorkbenchError(*error.args, advice=advice) from None
        order = plan.shuffled(len(source), 0)
        return [order[splits[order] == 0], order[splits[order] != 0]]

    train_count, eval_count = _write(task, outputs, split, progress)
    return train_count, eval_count


def write_tfrecord(data_dir: files.PathLike, path: files.PathLike, *, progress: Watcher = None) -> int:
    """Folders named by their labels to raw 224 × 224 RGB pixels. Returns the count."""
    source = _folders(data_dir, progress)
    if named := [name for name in source.classes.names if not re.fullmatch("-?[0-9]{1,18}", name)]:
        raise WorkbenchError(
            f"Each folder's name is its label, and {listed(named)} in {data_dir} is not a number. "
            "Rename the folders, or use wb.convert, which takes any names."
        )
    source.classes = replace(source.classes, labels=tuple(map(int, source.classes.names)))
    # OpenCV's plain bilinear, which models trained on the script's output have learned.
    task = Task(source, Preparation((224, 224), "stretch", "raw", antialias=False), "simple")
    return _write(task, [files.any_path(path)], lambda _: [plan.shuffled(len(source), 0)], progress)[0]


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
    source = Combined([CifarBin(input_files, shape=shape, label_bytes=1, channels_first=True)])
    task = Task(source, Preparation(), "simple")
    return _write(task, [files.any_path(output_file)], lambda _: [np.arange(len(source))], progress)[0]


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
        CifarBin(bins, shape=(size, size, 3), label_bytes=1, channels_first=True)._listed()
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
    check_number("num_preprocess_threads", num_preprocess_threads, 1, whole=True)
    check_flags(train=train)
    paths, recipe = data_files(data_dir, "train" if train else "validation"), Recipe.classic(image_size)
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
    stored_labels = np.array([*records._catalog.classes.labels, -1], np.int32)
    return as_tf_data(
        batches, lambda batch: [stored_labels[batch.labels], filenames_of(batches, batch)], count().__next__
    )


def _folders(path: files.PathLike, progress: Watcher) -> Combined:
    source = Combined([ImageFolder(path)])
    for note in source.notes:
        say(progress, note)
    return source


def _write(
    task: Task,
    outputs: Sequence[Path],
    share_out: Callable[[Prepared], list[NDArray[np.int64]]],
    progress: Watcher,
) -> list[int]:
    with ExitStack() as stack:
        appends = [stack.enter_context(files.writing(path, path)) for path in outputs]
        spools = stack.enter_context(writer.spool_folder(outputs[0].parent))
        prepared = writer.prepare_all(task, spools, cores(), progress)
        if faults := task.faults(prepared):
            raise writer.refusal(faults, "Fix or remove them, or use wb.convert with skip_bad=True.")
        shares = share_out(prepared)
        with stage(progress, "Writing records", len(task.source)) as advance:
            for append, items in zip(appends, shares, strict=True):
                writer.copy_records(task, spools, prepared.rows[items], append, advance)
    return list(map(len, shares))
