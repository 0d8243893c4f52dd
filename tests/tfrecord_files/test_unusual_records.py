"""Records whose images or labels are stored in ways that a first look gets wrong."""

import json

import numpy as np
import pytest

import workbench as wb
from tests.formats.layouts import FLAT, KINDS, coco, each, mask, table
from tests.helpers import encoded, make_tree, photo, shards, tf, write_records

LABELS = [0, 1, 2, 2, 1, 0]
AS_BYTES = {
    "one-hot float32": lambda label: np.eye(3, dtype="float32")[label],
    "one-hot int64": lambda label: np.eye(3, dtype="int64")[label],
    "one-hot uint8": lambda label: np.eye(4, dtype="uint8")[label],
    "int64": np.int64,
    "int32": np.int32,
    "float64": np.float64,
}


def with_labels(labels):
    return write_records(
        "in/a.tfrecord", [{"image": encoded(photo(n)), "label": label} for n, label in enumerate(labels)]
    )


def names_of(data):
    by_image = {example.image.tobytes(): example.class_name for example in data}
    return [by_image[example.image.tobytes()] for example in wb.open_records("in")]


@pytest.mark.parametrize("form", AS_BYTES)
def test_labels_that_are_an_arrays_bytes_are_numbers_also_in_a_copy(form):
    data = wb.open_records(with_labels(AS_BYTES[form](label).tobytes() for label in LABELS))
    assert [example.class_index for example in data] == LABELS
    assert names_of(wb.convert(data, "copy", layout="keep")) == list("012210")


def test_a_copy_relabels_such_bytes_in_their_own_form():
    data = wb.open_records(with_labels(AS_BYTES["one-hot float32"](label).tobytes() for label in LABELS))
    decisions = wb.Decisions("decisions.json")
    decisions.relabel(data[:1], "2")
    assert names_of(wb.convert(data, "copy", layout="keep", decisions=decisions)) == list("212210")


@pytest.mark.framework
def test_the_parser_reads_such_bytes():
    names = {}
    exec(wb.open_records(with_labels(np.int64(label).tobytes() for label in LABELS)).parser_code(), names)
    assert [int(label) for _, label in names["dataset"]] == LABELS


def test_numbers_that_are_text_take_the_names_beside_them():
    with_labels(map(str, LABELS))
    assert wb.open_records("in", class_names=["a", "b", "c"]).class_counts == {"a": 2, "b": 2, "c": 2}
    make_tree("in", {"labels.txt": b"x\ny\nz"})
    assert [example.class_name for example in wb.open_records("in")] == list("xyzzyx")


def test_a_list_of_images_names_no_classes():
    with_labels(LABELS)
    make_tree("in", table("labels.txt", "", "{kind}/{n}.png {k}"))
    assert wb.open_records("in").class_names == ["0", "1", "2"]


@pytest.mark.parametrize("is_alpha", [True, False])
def test_a_third_more_raw_bytes_are_an_alpha_channel_if_they_look_like_one(is_alpha):
    photos = [photo(n, 48, 48) for n in range(8)]
    odd = np.dstack([photos[0], np.full((48, 48), 255, np.uint8)]) if is_alpha else photo(0, 64, 48)
    path = write_records("a.tfrecord", [{"image": image.tobytes(), "label": 0} for image in [odd, *photos[1:]]])
    records = wb.convert(path, "out", skip_bad=True)
    assert {example.image.tobytes() for example in records} == {image.tobytes() for image in photos[not is_alpha :]}


def test_several_frames_in_a_record_are_not_dropped_unasked():
    path = write_records(
        "a.tfrecord", [{"label": n, "frames": [encoded(photo(n + k)) for k in range(4)]} for n in (0, 5)]
    )
    assert "first of up to 4 images" in wb.open_records(path).notes[0]
    with pytest.raises(wb.WorkbenchError, match="up to 4 images") as question:
        wb.convert(path, "out")
    assert len(wb.convert(wb.open_dataset(path, **question.value.choices[0].options), "out")) == 2
    assert len(wb.convert(path, "copy", layout="keep")[0].features["frames"]) == 4


@pytest.mark.framework
def test_a_sequence_of_images_is_named_as_such():
    frames = [tf.train.Feature(bytes_list={"value": [encoded(photo(n))]}) for n in range(3)]
    clip = tf.train.SequenceExample(feature_lists={"feature_list": {"frames": {"feature": frames}}})
    path = write_records("a.tfrecord", [clip.SerializeToString()])
    assert "a sequence of images in 'frames'" in wb.open_records(path).notes[0]
    with pytest.raises(wb.WorkbenchError, match="a sequence of images"):
        wb.open_records(path, image_key="frames")


def test_cocos_own_numbers_are_kept_through_two_conversions():
    annotations = coco("a.json", "x{n}.jpg", categories=(*KINDS, "person"))
    records = wb.convert(wb.convert(make_tree("d", FLAT | annotations), "first"), "second", size=16)
    assert records.class_names == [*KINDS, "person"]
    for example in records:
        number = int(example.filename[8:-4])
        assert example.features["image/source_id"] == [b"%d" % (500 + number)]
        assert example.features["image/object/category_id"] == [3 + 5 * (number % 3)]


@pytest.mark.framework
def test_every_feature_has_a_type_and_is_in_the_tfds_metadata():
    import tensorflow_datasets as tfds

    document = json.loads(coco("a.json", "x{n}.jpg")["a.json"])
    document["annotations"] = document["annotations"][2:]
    patients = table("t.csv", "file,patient_id,age", "x{n}.jpg,p{n},4{n}", range(1, 12))
    files = FLAT | {"a.json": json.dumps(document).encode()} | each("masks/x{n}.png", mask(), range(8)) | patients
    wb.convert(wb.open_dataset(make_tree("d", files), keep_columns="age"), "out", train_size=1)
    stored = [
        tf.train.Example.FromString(record.numpy()).features.feature
        for record in tf.data.TFRecordDataset(shards("out"))
    ]
    kinds = {(key, feature.WhichOneof("kind")) for features in stored for key, feature in features.items()}
    assert None not in dict(kinds).values()
    assert len(kinds) == len(dict(kinds))
    builder = tfds.builder_from_directory("out")
    assert set(builder.info.features.keys()) == set(dict(kinds))
    assert (
        sorted(len(example["image/object/class/text"]) for example in builder.as_dataset("train")) == [0] * 2 + [1] * 10
    )
