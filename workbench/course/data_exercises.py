"""The exercises on images, records and datasets."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

import workbench as wb
from workbench.course.judging import Exercise, Slip, Wrong, judge_count, judge_share, kind_of, number, result_of
from workbench.errors import listed
from workbench.image.pixels import Pixels
from workbench.tfrecord import framing, proto


def _mean_color(answer: Any, image: Pixels) -> None:
    means = np.asarray(answer)
    right = image.mean(axis=(0, 1))
    if means.dtype.kind not in "iuf":
        raise Slip(f"that is {kind_of(answer)}, and the answer is three numbers.")
    if means.size == 1:
        raise Slip("that is one number for all three colors. The channel axis has to be left over.")
    if means.shape == image.shape[:2]:
        raise Slip("that is a gray image: you averaged over the channels, which is the one axis to keep.")
    if means.size != 3:
        raise Slip(f"your answer has the shape {means.shape}, so an axis besides the channels is left.")
    if np.allclose(means.ravel(), right, atol=1):
        return
    if np.allclose(means.ravel() * 255, right, atol=2):
        raise Slip("those run from 0 to 1. Keep the image's own scale, from 0 to 255.")
    if np.allclose(means.ravel()[::-1], right, atol=1):
        raise Slip("that is blue, green, red. Turn it round.")
    raise Wrong("those are three numbers, but other ones.")


def _baseline(answer: Any, records: wb.Dataset) -> None:
    counts = records.class_counts.values()
    chance = 1 / len(counts)
    slips = {
        chance: "that is what guessing at random gets. These classes differ in size, so one answer does better.",
        min(counts) / len(records): "that is the least common class. A lazy model picks the one that pays most.",
        max(counts): "that is a number of images. What share of all the images is it?",
    }
    judge_share(answer, max(counts) / len(records), slips)


def _shares(answer: Any) -> dict[str, float]:
    """Return each split's share of a dataset that should have all three."""
    if not isinstance(answer, wb.Dataset):
        raise Slip(f"that is {kind_of(answer)}. Give the records that wb.convert returns.")
    for name in ("train", "validation", "test"):
        if name not in answer.splits:
            raise Slip(f"there is no {name} split. Give train_size and test_size: validation gets what they leave.")
    return {name: len(part) / len(answer) for name, part in answer.splits.items()}


def _three_splits(answer: Any) -> None:
    shares = _shares(answer)
    in_order = [shares["train"], shares["validation"], shares["test"]]
    if not np.allclose(in_order, [0.6, 0.2, 0.2], atol=0.015):
        words = "{:.0%} for training, {:.0%} for validation and {:.0%} for testing".format(*in_order)
        raise Slip(f"you have {words}. Both settings are shares of all the images, not of what the other leaves.")
    height, width = answer[0].image.shape[:2]
    if (height, width) != (64, 64):
        raise Slip(f"the splits are right, but the images are {height} × {width}. Which setting resizes them?")


def _own_example(answer: Any, name: str) -> None:
    if hasattr(answer, "SerializeToString"):
        raise Slip(f"that is still an object ({type(answer).__name__}). A record is an Example, serialized to bytes.")
    if not isinstance(answer, bytes):
        raise Slip(f"that is {kind_of(answer)}, and a record is bytes.")
    try:
        features = proto.parse(answer)
    except (DecodeError, ValueError, wb.WorkbenchError):
        features = None
    if not features:
        raise Slip("those bytes are no Example. A Feature goes into Features, and that into an Example.")
    if "name" not in features:
        raise Slip(f"its features are {listed(features)}, and none is called name.")
    if list(features["name"]) != [name.encode()]:
        raise Wrong(f"the feature holds {list(features['name'])}, and should hold the one text {name!r}.")


def _read_label(answer: Any, records: wb.Dataset) -> None:
    for example in records[:8]:
        try:
            label = result_of(answer, proto.serialize(example.features))
        except Exception as error:  # TensorFlow's own words for these two slips are buried in its internals
            if "is required but could not be found" in str(error):
                raise Slip("these records have no feature of that name. The table above has their names.") from error
            if "Data types don't match" in str(error):
                raise Slip("that feature has another type. A label is a whole number.") from error
            raise
        if isinstance(label, dict):
            raise Slip("that is the whole parsed dictionary. Take the label out of it.")
        if isinstance(np.asarray(label).flat[0], bytes):
            raise Slip("that feature holds text. The label is the class's number.")
        if number(label) != example.label:
            raise Wrong(f"for a record with the label {example.label}, your function gives {number(label):g}.")


def _count_records(answer: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for lengths in ([5], [300, 0, 70_000, 12], []):
            path = Path(folder, "records")
            path.write_bytes(b"".join(framing.frame(bytes(length)) for length in lengths))
            count = number(result_of(answer, path))
            if count != len(lengths):
                raise Wrong(f"in a file with records of the lengths {lengths}, your function counts {count:g}.")


def _record_bytes(answer: Any) -> None:
    slips = {
        96 * 96 * 3: "those are the pixels alone.",
        96 * 96 * 3 + 1: "that has one label byte, as CIFAR-10 does.",
        96 * 96 + 2: "that would be a gray image. A color pixel takes more than one byte.",
        (96 * 96 + 2) * 3: "that counts the labels once for each plane. A record has them once.",
        96 * 96 * 3 + 18: "that adds a TFRecord's 16 bytes. A .bin file has no lengths and no checksums.",
    }
    judge_count(answer, 96 * 96 * 3 + 2, slips)


def _planes(answer: Any, values: NDArray) -> Pixels:
    """Judge an image, and show it as it is. `show_batch` would move misplaced channels by itself."""
    image = np.asarray(answer)
    right = values.reshape(3, 32, 32).transpose(1, 2, 0)
    if image.shape == (3, 32, 32):
        raise Slip("halfway there: those are the three planes, but the channels come first. They belong last.")
    if image.shape != (32, 32, 3):
        raise Wrong(f"its shape is {image.shape}.")
    if np.array_equal(image, right) or np.allclose(image * 255.0, right, atol=0.01):
        return right
    shown = np.clip(image, 0, 255).astype(np.uint8)
    if np.array_equal(image, right.transpose(1, 0, 2)):
        raise Slip("the colors are right, but rows and columns have changed places, so it lies on its side.", shown)
    if np.array_equal(image.ravel(), values.ravel()):
        raise Slip("those are the ghosts. A reshape never reorders the bytes, so it takes a transpose too.", shown)
    raise Wrong("the shape is right, but the pixels are not.", shown)


def _to_planes(answer: Any) -> None:
    image = np.arange(4 * 5 * 3, dtype=np.uint8).reshape(4, 5, 3)
    record = result_of(answer, image, 3)
    planes = image.transpose(2, 0, 1).tobytes()
    record = record.tobytes() if isinstance(record, np.ndarray) else bytes(record)
    if record[1:] == image.tobytes():
        raise Slip("those are rows of pixels. CIFAR wants all the red first.")
    if record == planes:
        raise Slip("the planes are right, and the label is missing.")
    if len(record) != len(planes) + 1:
        raise Slip(f"an image of 4 × 5 gives {len(record)} bytes, not 61. The label and each value take one byte.")
    if record[1:] != planes:
        raise Wrong("the length is right, but the order is not.")
    if record[0] != 3:
        raise Slip(f"the planes are right, but for the label 3 the first byte is {record[0]}.")


def _index_of(answer: Any) -> float:
    return answer.index if isinstance(answer, wb.Example) else number(answer)


def _filter(answer: Any, records: wb.Dataset) -> None:
    if isinstance(answer, str) or not isinstance(answer, Iterable | wb.Dataset):
        raise Slip(f"that is {kind_of(answer)}. Give the examples themselves, as a dataset or a list.")
    indices = {int(_index_of(item)) for item in answer}
    roses = set(records.filter("roses").indices)
    validation = set(records.splits["validation"].indices)
    if not indices:
        raise Slip('that is empty. The class is called "roses", with an s.')
    if not indices <= roses:
        raise Slip("there are other classes in it.")
    if not indices <= validation:
        raise Slip("those are roses, but some are in the training split.")
    if indices != roses & validation:
        raise Wrong(f"that is {len(indices)} of the {len(roses & validation)}.")


def _leak(answer: Any, records: wb.Dataset, findings: list[wb.Finding]) -> None:
    index = _index_of(answer)
    leaked = {index for finding in findings if finding.kind == "split-leak" for index in finding.records}
    validation = records.splits["validation"].indices.tolist()
    if index in leaked and index in validation:
        return
    if index in leaked:
        raise Slip("that is the copy in the training split. Which is the other?")
    if index in [position for position, member in enumerate(validation) if member in leaked]:
        raise Slip("that is its position within the validation split. An index counts through the whole dataset.")
    raise Wrong(f"record {index:g} is in no leak.")


def _poor_images(answer: Any, findings: list[wb.Finding]) -> None:
    def of_kinds(*kinds: str) -> set[int]:
        return {index for finding in findings if finding.kind in kinds for index in finding.records}

    items = list(result_of(answer, findings))
    if any(isinstance(item, wb.Finding) for item in items):
        raise Slip("those are findings. Each has the indices in its `records`.")
    if any(isinstance(item, Iterable) for item in items):
        raise Slip("that is a list of lists. `extend` adds a list's items, where `append` adds the list.")
    indices = {int(number(item)) for item in items}
    right = of_kinds("low-quality", "undecodable")
    if indices - right:
        raise Slip(f"record {min(indices - right)} is neither of low quality nor undecodable.")
    for kind in ("low-quality", "undecodable"):
        if of_kinds(kind) - indices:
            raise Slip(f"some records of the kind {kind} are missing.")


def _own_records(answer: Any) -> None:
    shares = _shares(answer)
    if shares["train"] < 0.45:
        raise Slip(f"only {shares['train']:.0%} is left to train on. Give it at least half.")
    if len(answer.class_names) < 2:
        raise Slip("there is only one class. Give the folder that holds the class folders.")
    for split, part in answer.splits.items():
        missing = [name for name, count in part.class_counts.items() if not count]
        if missing:
            raise Slip(f"the {split} split has no {listed(missing)}. Give it a larger share, or add images.")


EXERCISES = {
    "mean_colour": Exercise(_mean_color, "Which axes of the shape should the average do away with?"),
    "baseline": Exercise(_baseline, "Which one answer would be right most often, and out of how many?"),
    "three_splits": Exercise(_three_splits, "There is no setting for validation. Which two are there?"),
    "own_example": Exercise(_own_example, "Of the three kinds of list, which can hold text?"),
    "read_label": Exercise(_read_label, "The table of the record above has each feature's name."),
    "count_records": Exercise(_count_records, "Once you know a record's length, where does the next one begin?"),
    "record_bytes": Exercise(_record_bytes, "See how the cell above works out the length of a record of CIFAR-10."),
    "planes": Exercise(_planes, "In the file, which changes slowest: the row, the column or the channel?"),
    "to_planes": Exercise(_to_planes, "Undo your transpose, and think of what comes before the pixels."),
    "filter": Exercise(_filter, "A split is a dataset too, so one selection can follow another."),
    "leak": Exercise(_leak, "One kind of finding names both copies. Which split comes last in the dataset?"),
    "poor_images": Exercise(_poor_images, "It is the loop for the copies, but none of the records is spared."),
    "own_records": Exercise(_own_records, "Lesson 1 made three splits."),
}
