import csv
import re
import warnings

import numpy as np
import pandas as pd
import pytest

import workbench as wb
from tests.helpers import REAL_DATA, distance, encoded, make_tree, photo, tf, write_records

_TEXT = re.compile(r"(\.(json|md|txt|pbtxt)|LICENSE)$")
FOREIGN = sorted(path for path in REAL_DATA.glob("records/*/**/*") if path.is_file() and not _TEXT.search(path.name))


def facts(data):
    splits = data.table()["split"]
    return sorted((one.image.tobytes(), one.class_name, split) for one, split in zip(data, splits, strict=True))


def test_the_table_has_a_row_for_each_example(records):
    part = records.filter("roses")[::-1]
    frame = pd.DataFrame(part.table())
    assert list(frame.filename) == [one.filename for one in part] and list(frame.class_name) == ["roses"] * 12
    assert frame.split.value_counts().to_dict() == {"train": 10, "validation": 2}


def test_an_export_reads_back(records):
    assert facts(wb.open_dataset(records.export("files"))) == facts(records)
    with pytest.raises(wb.WorkbenchError, match="not empty"):
        records.export("files")


def test_an_export_keeps_its_classes_to_the_letter_and_in_order():
    names = ["owl", "1.0", "-1", "1", "a  b", "=c"]
    data = wb.Arrays([photo(n) for n in range(6)], list(range(6)), names)
    for source in (data.export("files"), "files/labels.csv"):
        back = wb.open_dataset(source)
        assert back.class_names == [one.class_name for one in back] == names


def test_names_in_records_stay_text_and_stay_inside_the_export(tmp_path):
    names = ["../../up.png", "=1+1", "same.png", "a/SAME.png"]
    rows = [{"image": encoded(photo(n), "PNG"), "filename": name, "label": name} for n, name in enumerate(names)]
    records = wb.open_records(write_records("a.tfrecord", rows))
    records.export("deep/er/files")
    assert {path.parent for path in tmp_path.rglob("*.png")} == {tmp_path / "deep/er/files/images"}
    with open("deep/er/files/labels.csv", encoding="utf-8-sig") as file:
        assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)
    assert facts(wb.open_dataset("deep/er/files")) == facts(records)


def assert_parser_agrees(records):
    space = {}
    exec(records.parser_code(), space)
    assert space["CLASS_NAMES"] == records.class_names
    assert len(records)
    for example, (image, label) in zip(records[:20], space["dataset"].take(20).as_numpy_iterator(), strict=True):
        assert image.shape[:2] == example.image.shape[:2] and distance(image, example.image).mean() < 3
        targets = label if isinstance(label, dict) else {"label": label}
        corners = np.reshape([box[:4] for box in example.boxes], (-1, 4))
        np.testing.assert_allclose(targets.get("boxes", np.empty((0, 4))), corners, atol=1e-5)
        assert ("mask" in targets) == (example.mask is not None)
        np.testing.assert_array_equal(targets.get("mask"), example.mask)
        label = targets["label"]
        if example.class_name is not None:
            assert records.class_names[label.argmax() if label.ndim else label] == example.class_name
    assert sum(1 for _ in space["dataset"]) == len(records)


@pytest.mark.framework
@pytest.mark.parametrize("path", FOREIGN, ids=lambda path: path.name)
def test_the_parser_of_each_real_file_gives_its_examples(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wb.WorkbenchWarning)
        records = wb.open_records(path)
    if records.layout.image_key is None:
        with pytest.raises(wb.WorkbenchError, match="No images"):
            records.parser_code()
    else:
        assert_parser_agrees(records)


def serialized(values):
    return tf.io.serialize_tensor(values).numpy()


ROWS = {
    "tensors": lambda n: {"x": serialized(photo(n)), "y": n % 2},
    "float tensors": lambda n: {"x": serialized(photo(n).astype(np.float32) / 255), "label": serialized(n % 2)},
    "bare files": lambda n: encoded(photo(n), "PNG"),
    "five bands": lambda n: {"image": np.dstack([photo(n), photo(9)[..., :2]]).tobytes(), "height": 24, "width": 32},
    "planes": lambda n: {"raw": photo(n).transpose(2, 0, 1).tobytes(), "height": 24, "width": 32, "label": n % 2},
    "odd keys": lambda n: {"it's \"\n": encoded(photo(n), "PNG"), "label": f"'){n % 2}\n"},
}


@pytest.mark.framework
@pytest.mark.parametrize("kind", ROWS)
def test_records_of_each_kind_and_their_parser_show_the_photos(kind):
    records = wb.open_records(write_records("a.tfrecord", map(ROWS[kind], range(6)), "GZIP"))
    assert all(distance(one.image, photo(one.index)).max() <= 1 for one in records)
    assert_parser_agrees(records)


@pytest.mark.framework
@pytest.mark.parametrize("options", [{}, {"layout": "simple"}, {"layout": "simple", "encoding": "raw", "size": 20}])
def test_the_parser_of_our_own_records(flowers, options):
    assert_parser_agrees(wb.convert(flowers, "out", **options))


@pytest.mark.parametrize(("dtype", "offset"), [("uint16", 0), ("int16", -1000)])
@pytest.mark.parametrize("bands", [1, 3, 6])
def test_raw_16_bit_values_are_not_taken_for_bytes(dtype, offset, bands):
    values = [(photo(n, channels=bands).astype(int) * 15 + offset).astype(dtype) for n in range(6)]
    rows = [{"image": one.tobytes(), "height": 24, "width": 32} for one in values]
    for example in wb.open_records(write_records("a.tfrecord", rows)):
        assert np.corrcoef(example.image.ravel(), values[example.index][..., :3].ravel())[0, 1] > 0.999
        assert np.ptp(example.image) > 80


def test_a_stated_depth_tells_16_bits_from_twice_the_bands():
    rows = [
        {"image": (photo(n).astype("uint16") * 257).tobytes(), "height": 24, "width": 32, "depth": 3} for n in (0, 1)
    ]
    example = wb.open_records(write_records("a.tfrecord", rows))[0]
    assert np.corrcoef(example.image.ravel(), photo(0).ravel())[0, 1] > 0.999


@pytest.mark.framework
@pytest.mark.parametrize("layout", ["imagenet", "simple"])
def test_tensorflow_datasets_gives_supervised_pairs(layout):
    import tensorflow_datasets as tfds

    photos = make_tree("data", {f"{'ab'[n % 2]}/{n}.png": encoded(photo(n), "PNG") for n in range(10)})
    records = wb.convert(photos, "out", layout=layout)
    pairs = tfds.builder_from_directory("out").as_dataset(split="train", as_supervised=True)
    found = sorted((image.tobytes(), "ab"[label]) for image, label in pairs.as_numpy_iterator())
    assert found == [fact[:2] for fact in facts(records.splits["train"])]
