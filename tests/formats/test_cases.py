"""Datasets in the shapes that people have them in, each with its right reading."""

import json
import warnings
from collections import defaultdict

import numpy as np
import pytest

import workbench as wb
from tests.helpers import REAL_DATA

EXPECTED = REAL_DATA / "cases" / "expected.json"
CASES = json.loads(EXPECTED.read_text()) if EXPECTED.exists() else {}
COLORS = ("red", "green", "blue")


def opened(real_data, name):
    case = CASES[name]
    path = real_data / "cases" / name / case["path"]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Column 'patient_id'")
        return wb.convert(path, "out") if case["call"] == "convert" else wb.open_records(path)


def shown_class(image):
    """Its strongest channel, or in gray its brightest third."""
    parts = np.moveaxis(image, 2, 0) if image.shape[2] == 3 else np.array_split(image, 3, axis=1)
    return int(np.argmax([part.mean() for part in parts]))


@pytest.mark.parametrize("name", CASES)
def test_each_case_is_read_right_or_refused(real_data, name):
    case = CASES[name]
    if "refuse" in case:
        with pytest.raises(wb.WorkbenchError) as refusal:
            opened(real_data, name)
        assert all(word in str(refusal.value) for word in case["refuse"])
        return
    data = opened(real_data, name)
    assert len(data) + sum(one.name.endswith(".jpg") for one in data.ignored) == case["count"]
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


def test_the_layouts_of_boxes_agree_to_the_pixel(real_data):
    found = [wb.open_dataset(real_data / "cases" / name)[1].boxes for name in ("coco", "voc", "yolo", "table-boxes")]
    for boxes in found:
        pixels = np.multiply([box[:4] for box in boxes], (48, 40, 48, 40))
        np.testing.assert_allclose(pixels, [(4, 4, 15, 12), (30, 21, 44, 28)], atol=1e-3)


@pytest.mark.parametrize("name", ["png-12-bit", "tiff-float32", "tiff-int16", "tiff-4-band"])
def test_deep_images_share_one_scale(real_data, name):
    records = opened(real_data, name)
    peaks = defaultdict(list)
    for example in records:
        peaks[int(example.filename.split("/")[1].split(".")[0]) % 2].append(np.percentile(example.image, 95))
    assert min(peaks[0]) > 100
    if name == "tiff-4-band":
        assert any("4 bands" in note for note in records.notes)
    else:  # every second image is half as bright
        assert 0.35 < np.mean(peaks[1]) / np.mean(peaks[0]) < 0.7


def test_roboflows_copies_share_a_split(real_data):
    records = opened(real_data, "roboflow-copies")
    photos = [{one.filename.split(".rf.")[0] for one in part} for part in records.splits.values()]
    assert len(photos) == 2 and not photos[0] & photos[1]


def test_a_name_without_a_suffix_is_a_file_name(real_data):
    assert opened(real_data, "records-image-name")[7].filename == "IMG_0007"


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
