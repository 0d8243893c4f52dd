"""The exercises on images, records and datasets. Each function judges an answer, and raises if it is wrong."""

import tempfile
from collections.abc import Iterable
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

import workbench as wb
from workbench.course.judging import (
    TWO_DECIMALS,
    Exercise,
    Slip,
    Wrong,
    compare,
    number,
    numbers,
    require,
    require_type,
    result_of,
)
from workbench.errors import listed
from workbench.image.pixels import Pixels
from workbench.tfrecord import framing, proto

_SPLITS = ("train", "validation", "test")
_POOR = ("low-quality", "undecodable")
# TensorFlow's messages for these mistakes are long, and about its internals.
_PARSING_SLIPS = {
    "is required but could not be found": "these records have no feature of that name. See the table above.",
    "Data types don't match": "that feature has another type. A label is a tf.int64.",
    "not in the list of allowed values": "a feature's type must be tf.string, tf.float32 or tf.int64.",
}


def _mean_color(answer: Any, image: Pixels) -> None:
    expected = image.mean(axis=(0, 1))
    slips = {
        "that is one number for all three colors. Keep the channel axis.": image.mean(),
        "that is a gray image. You averaged over the channels, but that is the axis to keep.": image.mean(axis=2),
        "that has a color for each column. Average over the columns too.": image.mean(axis=0),
        "that has a color for each row. Average over the rows too.": image.mean(axis=1),
        "those values are from 0 to 1. Keep the image's own range, from 0 to 255.": expected / 255,
        "that is blue, green, red. Reverse the order.": expected[::-1],
    }
    compare(answer, expected, slips, tolerance=1)


def _baseline(answer: Any, garden: wb.Dataset) -> None:
    counts = [count for count in garden.class_counts.values() if count]
    expected = max(counts) / len(garden)
    guessing = "that is the accuracy of random guessing"
    slips = {
        f"{guessing}. Always giving the most common class does better.": 1 / len(garden.class_names),
        f"{guessing} among the classes in the garden. One class is more common than the others.": 1 / len(counts),
        "that is for the least common class. Use the most common one.": min(counts) / len(garden),
        "that is a number of images. Divide it by the number of all images.": max(counts),
        "that is a percentage. Give a fraction from 0 to 1.": 100 * expected,
    }
    compare(answer, expected, slips, TWO_DECIMALS)


def _shares(answer: Any) -> tuple[list[float], str]:
    """Return the fraction of the images that each split has, and a sentence that says so."""
    require_type(answer, wb.Dataset, "Give the records that wb.convert returns.")
    shares = [len(answer.splits.get(name, ())) / len(answer) for name in _SPLITS]
    summary = "you have {:.0%} for training, {:.0%} for validation and {:.0%} for testing.".format(*shares)
    return shares, f"{summary} train_size and test_size are fractions of all images, and validation gets the rest."


def _three_splits(answer: Any) -> None:
    shares, complaint = _shares(answer)
    require(np.allclose(shares, [0.6, 0.2, 0.2], atol=0.015), complaint)
    height, width = answer[0].image.shape[:2]
    require(height == width == 64, f"the splits are right, but the images are {height} × {width}. Set their size.")


def _own_records(answer: Any) -> None:
    shares, complaint = _shares(answer)
    require(all(shares), complaint)
    require(shares[0] > 0.45, f"only {shares[0]:.0%} of the images are for training. Use at least half.")
    require(len(answer.class_names) > 1, "there is only one class. Give the folder that contains the class folders.")
    for split, part in answer.splits.items():
        missing = [name for name, count in part.class_counts.items() if not count]
        require(not missing, f"the {split} split has no {listed(missing)}. Make it larger, or add images.")


def _own_example(answer: Any, name: str) -> None:
    require_type(answer, bytes, "A record is an Example that has been serialized to bytes.")
    try:
        features = proto.parse(answer)
    except (DecodeError, ValueError, wb.WorkbenchError):
        features = {}
    require(features, "those bytes are not an Example. Put the Feature into Features, and that into an Example.")
    require("name" in features, f"its features are {listed(features)}. One must be called 'name'.")
    if list(features["name"]) != [name.encode()]:
        raise Wrong(f"the feature holds {list(features['name'])}, but it should hold the text {name!r}.")


def _read_label(answer: Any, records: wb.Dataset) -> None:
    for example in records[:8]:
        try:
            label = result_of(answer, proto.serialize(example.features))
        except Exception as error:
            for message, reply in _PARSING_SLIPS.items():
                require(message not in str(error), reply)
            raise
        require(not isinstance(label, dict), "that is the dictionary of all parsed features. Return only the label.")
        require(not isinstance(np.asarray(label).flat[0], bytes), "that feature holds text. The label is a number.")
        compare(label, example.label, {}, case=f"for a record with the label {example.label}, ")


def _count_records(answer: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for lengths in ([5], [300, 0, 70_000, 12], []):
            path = Path(folder, "records")
            path.write_bytes(b"".join(framing.frame(bytes(length)) for length in lengths))
            compare(result_of(answer, path), len(lengths), {}, case=f"for records with the lengths {lengths}, ")


def _record_bytes(answer: Any) -> None:
    pixels = 96 * 96 * 3
    slips = {
        "that counts only the pixels. Add the label bytes.": pixels,
        "that has one label byte, as in CIFAR-10. This record has two.": pixels + 1,
        "that is for a gray image. A color pixel has three bytes.": 96 * 96 + 2,
        "that counts the labels three times. A record has them once.": pixels + 6,
        "that adds the 16 extra bytes of a TFRecord. A .bin file has no lengths and no checksums.": pixels + 18,
    }
    compare(answer, pixels + 2, slips)


def _planes(answer: Any, values: NDArray) -> Pixels:
    """Judge an image by its values, and show it whether it is right or not."""
    image = numbers(answer)
    image = np.round(image * 255 if image.max() <= 1 else image)
    if sorted(image.shape) != [3, 32, 32]:
        raise Wrong(f"its shape is {image.shape}, but it should be (32, 32, 3).")
    shown = np.moveaxis(image, image.shape.index(3), 2).clip(0, 255).astype(np.uint8)
    planes = values.reshape(3, 32, 32)
    if np.array_equal(image, planes.transpose(1, 2, 0)):
        return shown
    if np.array_equal(image, planes.T):
        raise Slip("the colors are right, but rows and columns are swapped. Check the order in transpose.", shown)
    for order in permutations(range(3)):
        if np.array_equal(image, planes.transpose(order)):
            raise Slip(f"the reshape is right, but the shape is {image.shape}. Move the channels to the end.", shown)
        if np.array_equal(image, values.reshape(32, 32, 3).transpose(order)):
            raise Slip("the reshape mixes up the colors. The file stores channels, then rows, then columns.", shown)
    raise Wrong("the pixels are not in the right order.", shown)


def _to_planes(answer: Any) -> None:
    image = np.arange(4 * 5 * 3, dtype=np.uint8).reshape(4, 5, 3)
    record = bytes(result_of(answer, image, 3))
    planes = image.transpose(2, 0, 1).tobytes()
    require(record[1:] != image.tobytes(), "those are rows of pixels. CIFAR stores all the red values first.")
    require(record != planes, "the planes are right, but the label is missing.")
    require(len(record) == 61, f"an image of 4 × 5 gives {len(record)} bytes. It should be 1 for the label, plus 60.")
    if record[1:] != planes:
        raise Wrong("the length is right, but the order of the bytes is wrong.")
    require(record[0] == 3, f"the planes are right, but for the label 3 the first byte is {record[0]}.")


def _index_of(answer: Any) -> float:
    return answer.index if isinstance(answer, wb.Example) else number(answer)


def _filter(answer: Any, records: wb.Dataset) -> None:
    is_collection = isinstance(answer, Iterable | wb.Dataset) and not isinstance(answer, str)
    require(is_collection, "give the examples themselves, as a dataset or a list.")
    indices = set(map(_index_of, answer))
    roses = set(records.filter("roses").indices)
    validation = set(records.splits["validation"].indices)
    require(indices, 'that is empty. The class is called "roses", with an s.')
    require(indices <= roses, "it also has images of other classes.")
    require(indices <= validation, "those are roses, but some are in the training split.")
    if indices != roses & validation:
        raise Wrong(f"you have {len(indices)} of the {len(roses & validation)} images.")


def _indices(findings: list[wb.Finding], *kinds: str) -> set[int]:
    return {index for finding in findings if finding.kind in kinds for index in finding.records}


def _leak(answer: Any, records: wb.Dataset, findings: list[wb.Finding]) -> None:
    index = _index_of(answer)
    leaked = _indices(findings, "split-leak")
    validation = records.splits["validation"].indices.tolist()
    if index in leaked:
        require(index in validation, "that is the copy in the training split. Give the other one.")
        return
    positions = [position for position, member in enumerate(validation) if member in leaked]
    require(index not in positions, "that is its position in the validation split. Give its index in the dataset.")
    raise Wrong(f"example {index:g} is not part of a leak.")


def _poor_images(answer: Any, findings: list[wb.Finding]) -> None:
    items = list(result_of(answer, findings))
    for item in items:
        require(not isinstance(item, wb.Finding), "those are findings. The indices are in each finding's `records`.")
        require(not isinstance(item, Iterable), "that is a list of lists. Use `extend` instead of `append`.")
    indices = set(map(number, items))
    for index in indices:
        require(index in _indices(findings, *_POOR), f"example {index:g} is not low-quality or undecodable.")
    for kind in _POOR:
        require(_indices(findings, kind) <= indices, f"some {kind} examples are missing.")


EXERCISES = {
    "mean_colour": Exercise(_mean_color, "Name the two axes to average over. Only the channel axis should remain."),
    "baseline": Exercise(_baseline, "How many images does the largest class have? How many are there in total?"),
    "three_splits": Exercise(_three_splits, "Set the fractions for training and testing. Validation gets the rest."),
    "own_example": Exercise(_own_example, "Which of the three kinds of list can hold text?"),
    "read_label": Exercise(_read_label, "The table above shows the name of each feature."),
    "count_records": Exercise(_count_records, "If you know a record's length, where does the next record begin?"),
    "record_bytes": Exercise(_record_bytes, "The cell above calculates the length of a CIFAR-10 record."),
    "planes": Exercise(_planes, "The file has all the red values first. So which axis comes first in the reshape?"),
    "to_planes": Exercise(_to_planes, "Move the channel axis to the front, and put the label before the pixels."),
    "filter": Exercise(_filter, "A split is a dataset too, so you can filter it."),
    "leak": Exercise(_leak, "The split-leak finding has both indices. The validation image has the higher one."),
    "poor_images": Exercise(_poor_images, "Adapt the loop above: change the kinds, and collect all the indices."),
    "own_records": Exercise(_own_records, "You made three splits in lesson 1."),
}
