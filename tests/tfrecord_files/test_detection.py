"""Other people's records, written by plain TensorFlow."""

import base64
import gzip
import io
import json

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.helpers import encoded, make_tree, photo, tf, tf_feature, write_records
from workbench.data.example import tiles

IMAGES = [photo(n, 24, 40) for n in range(12)]
FORMS = {
    "png": lambda p: {"blob": encoded(p, "PNG")},
    "base64 png": lambda p: {"b64": base64.b64encode(encoded(p, "PNG"))},
    "rows": lambda p: {"img_raw": p.tobytes()},
    "planes": lambda p: {"data": p.transpose(2, 0, 1).tobytes()},
    "with sizes": lambda p: {"x": p.tobytes(), "rows": 24, "cols": 40},
    "with a shape": lambda p: {"image": p.transpose(2, 0, 1).tobytes(), "shape": [3, 24, 40]},
    "with wrong sizes": lambda p: {"image": p.tobytes(), "height": 28, "width": 28},
    "with swapped sizes": lambda p: {"image": p.tobytes(), "height": 40, "width": 24},
    "float32 to 1": lambda p: {"image": (p / 255).astype("f4").tobytes()},
    "float32 to 255": lambda p: {"image": p.astype("f4").tobytes()},
    "float64": lambda p: {"image": (p / 255).tobytes()},
    "whole float64": lambda p: {"image": p.astype("f8").tobytes()},
    "int64": lambda p: {"image": p.astype("i8").tobytes()},
    "float list": lambda p: {"pixels": (p / 127.5 - 1).ravel()},
    "int list": lambda p: {"pixels": p.ravel().tolist()},
    "base64 rows": lambda p: {"image": base64.urlsafe_b64encode(p.tobytes())},
}


def labelled(path="data", label=lambda n: {"label": n % 3}, compression=""):
    return write_records(path, [{"image": encoded(p), **label(n)} for n, p in enumerate(IMAGES)], compression)


@pytest.mark.parametrize("form", FORMS)
def test_the_image_is_found_in_any_form(form):
    records = wb.open_records(write_records("data", [{**FORMS[form](p), "y": n % 2} for n, p in enumerate(IMAGES)]))
    np.testing.assert_array_equal([example.image for example in records], IMAGES)
    assert [example.label for example in records] == [0, 1] * 6
    assert bool(records.guesses) == ("png" not in form)


def test_sizes_may_differ_from_record_to_record():
    pictures = [photo(n, 10 + n, 30 - n, 1) for n in range(5)]
    rows = [{"image": p.tobytes(), "height": p.shape[0], "width": p.shape[1]} for p in pictures]
    assert [e.image.tolist() for e in wb.open_records(write_records("data", rows))] == [p.tolist() for p in pictures]


def test_a_guess_can_be_overruled():
    path = write_records("data", [{"image": photo(0, 64, 64).tobytes()}])
    assert "64 × 64 × 3 rows of uint8 is a guess" in wb.open_records(path).guesses[0]
    given = wb.open_records(path, shape=(32, 128, 3), channels_first=True, dtype=np.uint8)
    assert given.guesses == []
    np.testing.assert_array_equal(given[0].image, photo(0, 64, 64).reshape(3, 32, 128).transpose(1, 2, 0))
    with pytest.raises(wb.WorkbenchError, match=r"no image in .*'image' with shape=\(5, 5, 3\)"):
        wb.open_records(path, shape=(5, 5, 3))
    with pytest.raises(wb.WorkbenchError, match="label_key is 'y', but it must be one of 'image'"):
        wb.open_records(path, label_key="y")


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_compression_is_known_by_content(compression):
    records = wb.open_records(labelled("data.gz" if not compression else "data.bin", compression=compression))
    assert (len(records), records[-1].label, records.verify()) == (12, 2, [])


@pytest.mark.framework
def test_a_first_record_whose_length_spells_gzip():
    row = next(
        r
        for n in range(35_500, 35_615)
        if len(r := tf.train.Example(features={"feature": {"x": tf_feature(bytes(n))}}).SerializeToString()) == 35_615
    )
    path = write_records("data", [row])
    assert path.read_bytes()[:2] == b"\x1f\x8b"
    assert len(wb.open_records(path)) == 1


@pytest.mark.framework
@pytest.mark.parametrize(
    ("label", "names", "stored"),
    [
        (lambda n: {"label": [1, 2, 7][n % 3]}, ["1", "2", "7"], 7),
        (lambda n: {"category": "abc"[n % 3]}, ["a", "b", "c"], "c"),
        (lambda n: {"class_id": n % 3, "class_name": "xyz"[n % 3], "id": n}, ["x", "y", "z"], 2),
        (lambda n: {"labels": np.eye(3)[n % 3]}, ["0", "1", "2"], [0, 0, 1]),
        (lambda n: {"target": float(n % 3)}, ["0", "1", "2"], 2.0),
        (lambda n: {"digit": n % 3, "serial": n, "height": 24 + n % 2}, ["0", "1", "2"], 2),
    ],
    ids=["gaps", "text", "number and name", "one-hot", "float", "no telling name"],
)
def test_labels_map_to_class_indices(label, names, stored):
    records = wb.open_records(labelled(label=label))
    assert (records.class_names, records[2].label) == (names, stored)
    assert [example.class_index for example in records] == [0, 1, 2] * 4
    batches = wb.eval_batches(records, wb.Recipe.resize_only(8), split="all")
    assert np.concatenate([y for _, y in batches]).tolist() == [0, 1, 2] * 4


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "ant\r\nbée\r\ncat's\r\n".encode("cp1252")),
        ("labels.txt", "3:cat's\n1:ant\n2:bée\n".encode("utf-16")),
        (
            "map.pbtxt",
            """item { id: 1 name: 'ant' }
            item { name: "/m/0" id: 2 display_name: "bée" }
            item { id: 3 name: 'cat\\'s' }""".encode(),
        ),
        ("label.labels.txt", "ant\nbée\ncat's\n".encode()),
        ("features.json", json.dumps({"content": {"label": {"content": {"names": ["ant", "bée", "cat's"]}}}}).encode()),
    ],
)
def test_class_names_come_from_files_beside_the_records(name, content):
    labelled("set/data", lambda n: {"label": n % 3 + 1})
    make_tree("set", {name: content})
    assert [example.class_name for example in wb.open_records("set")[:3]] == ["ant", "bée", "cat's"]
    assert wb.open_records("set", class_names=["x", "y", "z"])[0].class_name == "x"


def test_splits_come_from_file_or_folder_names():
    for path in ("a/cats_eval.rec", "a/cats-TRAIN-1", "a/val.gz", "b/train/0.rec", "b/test/0.rec"):
        labelled(path)
    assert {name: part[0].index for name, part in wb.open_records("a").splits.items()} == {
        "train": 0,
        "validation": 12,
        "test": 24,
    }
    assert list(wb.open_records("b").splits) == ["train", "test"]


def test_boxes_and_masks_are_read_and_drawn():
    mask = Image.fromarray(np.repeat([[0] * 20 + [2] * 20], 24, 0).astype(np.uint8), "P")
    mask.putpalette([0, 0, 0, 1, 1, 1, 200, 9, 9])
    corners = {f"image/object/bbox/{k}": [v] for k, v in {"xmin": 4.0, "ymin": 6.0, "xmax": 10.0, "ymax": 18.0}.items()}
    row = {
        "image/encoded": encoded(IMAGES[0], "PNG"),
        "image/segmentation/class/encoded": encoded(mask, "PNG"),
        "image/object/class/label": [5],
        "image/object/class/text": ["cat"],
    }
    records = wb.open_records(write_records("data", [row | corners]))
    example = records[0]
    assert example.boxes == [(0.1, 0.25, 0.25, 0.75, "cat")]
    np.testing.assert_array_equal(example.mask, mask)
    changed = (tiles(records._catalog, [0], 100)[0][0] != IMAGES[0]).any(axis=2)
    assert changed[:, 20:].all() and changed[10, 3] and not changed[10, 6]


def test_of_several_images_the_user_picks():
    path = write_records("data", [{"left": encoded(IMAGES[0], "PNG"), "right": encoded(IMAGES[1], "PNG")}])
    assert "image_key= picks another: 'right'" in wb.open_records(path).guesses[0]
    np.testing.assert_array_equal(wb.open_records(path, image_key="right")[0].image, IMAGES[1])


@pytest.mark.framework
def test_records_without_images_show_their_features():
    sequence = tf.train.SequenceExample(
        context={"feature": {"title": tf_feature("<i>")}},
        feature_lists={"feature_list": {"notes": {"feature": [tf_feature([1, 2]), tf_feature([3])]}}},
    )
    noise = {"embedding": np.random.default_rng(0).normal(size=1024)}
    records = wb.open_records(write_records("data", [sequence.SerializeToString(), noise, b"\xff plain bytes"]))
    assert records[0].features == {"title": [b"<i>"], "notes": [[1, 2], [3]]}
    assert [example.image for example in records] == [None] * 3
    assert "&lt;i&gt;" in records._repr_html_()
    with pytest.raises(wb.WorkbenchError, match="No images were found"):
        wb.preview(records, wb.Recipe.light())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4c", "Git LFS pointer"),
        (b"PK\3\4....", "zip archive"),
        (encoded(IMAGES[0]), "an image"),
        (gzip.compress(b"a,b\n1,2\n"), "text, not TFRecords"),
        (bytes(range(256)), "not a TFRecord file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(content, message):
    make_tree("set", {"train.tfrecord": content})
    for path in ("set", "set/train.tfrecord"):
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.open_records(path)


@pytest.mark.framework
def test_a_tensorboard_log_is_named():
    tf.summary.create_file_writer("logs").close()
    with pytest.raises(wb.WorkbenchError, match="TensorBoard log"):
        wb.open_records("logs")


def stored_shape(features, image_key):
    """The shape of a color image, from its JPEG header, or else from the size features beside raw pixels."""
    if features[image_key][0].startswith(b"\xff\xd8"):
        width, height = Image.open(io.BytesIO(features[image_key][0])).size
        return [height, width, 3]
    return [features[f"image_{side}"][0] for side in ("height", "width", "channels")]


def test_real_records_read_as_expected(real_data, subtests):
    for expected in json.loads((real_data / "records/expected.json").read_text()):
        with subtests.test(expected["path"]):
            records = wb.open_records(real_data / "records" / expected["path"])
            assert (len(records), records.layout.image_key, records.layout.label_key) == (
                expected["records"],
                expected["image_key"],
                expected["label_key"],
            )
            assert [example.label for example in records[:10]] == (
                expected["first_labels"] or [None] * len(records[:10])
            )
            assert records.verify() == []
            if expected["image_key"]:
                shape = expected["shape"] or stored_shape(records[0].features, expected["image_key"])
                assert list(records[0].image.shape) == shape
                assert bool(records[0].boxes) == (expected["kind"] == "detection")
                assert (records[0].mask is not None) == (expected["kind"] == "segmentation")
                assert wb.preview(records, wb.Recipe.light(16), count=1).images.shape[:3] == (1, 16, 16)
