"""Datasets in the shapes that people have them in, each with its right reading and its recorded results.

After a change that is meant to alter the results, record them again with `python -m tests.formats.test_cases`.
"""

import json
import tempfile
import warnings
import zlib
from collections import defaultdict
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.formats.cases import write_cases
from tests.helpers import ROOT

RECORDED_FILE = ROOT / "tests/fixtures/cases.jsonl"
RECORDED = {case["name"]: case for case in map(json.loads, RECORDED_FILE.read_text().splitlines())}
COLORS = ("red", "green", "blue")
TOLERANCE = 3  # gray levels in the mean of a ninth of an image: versions of libjpeg differ by less


class Cases:
    """The cases in a folder. Each is converted or opened once."""

    def __init__(self, folder):
        self.folder = folder
        self.expected = write_cases(folder)
        self._opened = {}

    def opened(self, name):
        if name not in self._opened:
            case = self.expected[name]
            path = self.folder / name / case["path"]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Column 'patient_id'")
                if case["call"] == "convert":
                    self._opened[name] = wb.convert(path, self.folder / "converted" / name, progress=False)
                else:
                    self._opened[name] = wb.open_records(path, progress=False)
        return self._opened[name]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return Cases(tmp_path_factory.mktemp("cases"))


def ninths(image):
    """The mean of each channel in each cell of a 3 × 3 grid."""
    cells = [cell for strip in np.array_split(image, 3) for cell in np.array_split(strip, 3, axis=1)]
    return [round(float(mean)) for cell in cells for mean in cell.mean(axis=(0, 1))]


def results(data):
    """What is recorded of a dataset: `exact` columns, and `close` ones that JPEG may move a little."""
    examples = list(data)
    split_of = {index: name for name, part in data.splits.items() for index in part.indices.tolist()}
    corners = [[np.multiply(box[:4], (48, 40, 48, 40)) for box in example.boxes] for example in examples]
    exact = {
        "class_names": data.class_names,
        "filenames": [example.filename for example in examples],
        "labels": [example.label for example in examples],
        "classes": [example.class_index for example in examples],
        "splits": [split_of.get(example.index) for example in examples],
        "groups": [example.group for example in examples],
        "shapes": sorted(map(list, {example.image.shape for example in examples})),
        "boxes": [np.round(boxes, 2).tolist() for boxes in corners if boxes],
        "box_names": [box.name for example in examples for box in example.boxes],
        "masks": [zlib.crc32(example.mask.astype("<i4").tobytes()) for example in examples if example.mask is not None],
    }
    close = {
        "means": [round(float(example.image.mean())) for example in examples],
        "pixels": ninths(examples[0].image),
        "light": ninths(255 * wb.Recipe.light(24)(examples[0].image, seed=7)),
        "strong": ninths(255 * wb.Recipe.strong(24)(examples[0].image, seed=7, epoch=1, index=len(examples))),
    }
    filled = {name: column for name, column in exact.items() if any(value is not None for value in column)}
    return {"exact": filled, "close": close}


def shown_class(image):
    """Its strongest channel, or in gray its brightest third."""
    parts = np.moveaxis(image, 2, 0) if image.shape[2] == 3 else np.array_split(image, 3, axis=1)
    return int(np.argmax([part.mean() for part in parts]))


@pytest.mark.parametrize("name", RECORDED)
def test_each_case_is_read_right_or_refused(cases, name):
    case = cases.expected[name]
    if "refuse" in case:
        with pytest.raises(wb.WorkbenchError) as refusal:
            cases.opened(name)
        assert all(word in str(refusal.value) for word in case["refuse"])
        return
    data = cases.opened(name)
    assert len(data) + sum(file.name.endswith(".jpg") for file in data.ignored) == case["count"]
    assert data.class_counts == case["classes"]
    if "splits" in case:
        assert {split: len(part) for split, part in data.splits.items()} == case["splits"]
    assert sum(len(example.boxes) for example in data) == case.get("boxes", 0)
    for example in data:
        if (label := example.class_name) is not None:
            assert shown_class(example.image) == (COLORS.index(label) if label in COLORS else int(label[-1]))
        height, width = example.image.shape[:2]
        for box in example.boxes:
            left, top, right, bottom = np.round(np.multiply(box[:4], (width, height) * 2)).astype(int)
            assert example.image[top:bottom, left:right].min(axis=2).mean() > 170 and box.name == label
        if case.get("masks"):
            assert example.image[example.mask > 0].min(axis=1).mean() > 170


@pytest.mark.parametrize("name", [name for name, recorded in RECORDED.items() if "exact" in recorded])
def test_each_case_gives_its_recorded_results(cases, name):
    actual = results(cases.opened(name))
    assert actual["exact"] == RECORDED[name]["exact"]
    for column, values in RECORDED[name]["close"].items():
        np.testing.assert_allclose(actual["close"][column], values, atol=TOLERANCE, rtol=0, err_msg=column)


def test_every_case_is_recorded(cases):
    assert list(RECORDED) == list(cases.expected)
    assert len(RECORDED) == 39


def test_the_layouts_of_boxes_agree_to_the_pixel(cases):
    readings = [wb.open_dataset(cases.folder / name)[1].boxes for name in ("coco", "voc", "yolo", "table-boxes")]
    for boxes in readings:
        pixels = np.multiply([box[:4] for box in boxes], (48, 40, 48, 40))
        np.testing.assert_allclose(pixels, [(4, 4, 15, 12), (30, 21, 44, 28)], atol=1e-3)


@pytest.mark.parametrize("name", ["png-12-bit", "tiff-float32", "tiff-int16", "tiff-4-band"])
def test_deep_images_share_one_scale(cases, name):
    records = cases.opened(name)
    peaks = defaultdict(list)
    for example in records:
        peaks[int(example.filename.split("/")[1].split(".")[0]) % 2].append(np.percentile(example.image, 95))
    assert min(peaks[0]) > 100
    if name == "tiff-4-band":
        assert any("4 bands" in note for note in records.notes)
    else:  # every second image is half as bright
        assert 0.35 < np.mean(peaks[1]) / np.mean(peaks[0]) < 0.7


def test_roboflows_copies_share_a_split(cases):
    records = cases.opened("roboflow-copies")
    photos = [{example.filename.split(".rf.")[0] for example in part} for part in records.splits.values()]
    assert len(photos) == 2 and not photos[0] & photos[1]


def test_a_name_without_a_suffix_is_a_file_name(cases):
    assert cases.opened("records-image-name")[7].filename == "IMG_0007"


def test_the_eggs(real_data):
    eggs = wb.open_dataset(real_data / "eggs")
    assert {split: len(part) for split, part in eggs.splits.items()} == {"train": 429, "validation": 165, "test": 68}
    assert eggs.class_names == ["Pertengahan", "Tahap Akhir", "Tahap Awal", "Telur Mati"]
    for folder in ("train", "valid", "test"):
        header, *rows = (
            line.split(", ") for line in (real_data / "eggs" / folder / "_classes.csv").read_text().splitlines()
        )
        expected = {f"{folder}/{row[0]}": header[row.index("1")] for row in rows}
        table = eggs.filter(filename=f"{folder}/").table()
        assert dict(zip(table["filename"], table["class_name"], strict=True)) == expected


def record():
    with tempfile.TemporaryDirectory() as folder, chdir(folder), RECORDED_FILE.open("w") as file:
        drawn = Cases(Path(folder))
        for name, case in drawn.expected.items():
            recorded = {} if "refuse" in case else results(drawn.opened(name))
            print(json.dumps({"name": name} | recorded, separators=(",", ":")), file=file)


if __name__ == "__main__":
    record()
