from pathlib import Path

import cv2
import numpy as np
import pytest

import workbench as wb
from tests.helpers import class_tree, distance, encoded, make_tree, photo, tf, tf_decode, tf_read, write_records
from workbench import classic
from workbench.cli import main


@pytest.mark.framework
def test_create_tfrecord_gives_tensorflows_bytes():
    make_tree(".", {"a.jpg": encoded(photo())})
    (expected,) = tf.data.TFRecordDataset(str(write_records("t", [{"image": encoded(photo()), "label": 3}])))
    assert classic.create_tfrecord("a.jpg", 3) == expected.numpy()


@pytest.mark.framework
def test_folders_keep_the_five_numbers():
    class_tree("in", tulips=10, roses=10, zinnia=5, aster=5)
    make_tree("in", {"roses/0.jpg": encoded(photo(99), "PNG")})
    assert (
        main(
            [
                "classic",
                "folders",
                "--input",
                "in",
                "--train_output",
                "o/train.tfrecord",
                "--eval_output",
                "o/eval.tfrecord",
                "--train_size",
                "0.6",
            ]
        )
        == 0
    )
    assert sorted(path.name for path in Path("o").iterdir()) == ["eval.tfrecord", "train.tfrecord"]
    train, evaluation = tf_read("o/train.tfrecord"), tf_read("o/eval.tfrecord")
    labels = [row["label"] for row in train]
    assert sorted(labels) == [2] * 6 + [4] * 6 + [5] * 3 + [6] * 3 != labels and len(evaluation) == 12
    assert all(row.keys() == {"image", "label"} and row["image"][:2] == b"\xff\xd8" for row in train + evaluation)
    assert {row["label"] for row in train + evaluation if row["image"] == Path("in/aster/0.jpg").read_bytes()} == {5}


@pytest.mark.framework
def test_raw_pixels_are_opencvs():
    make_tree("in", {"10/a.jpg": encoded(photo(0, 700, 500)), "2/b.png": encoded(photo(1, 30, 50, 1), "PNG")})
    assert main(["classic", "raw", "--data_dir", "in", "--tfrecord_writer", "raw.tfrecords"]) == 0
    assert classic.write_tfrecord("in", "raw.tfrecords") == 2
    rows = {row.pop("label"): row for row in tf_read("raw.tfrecords")}
    for label, path in ((10, "in/10/a.jpg"), (2, "in/2/b.png")):
        assert rows[label] == {
            "image": cv2.resize(cv2.imread(path), (224, 224))[..., ::-1].tobytes(),
            "height": 224,
            "width": 224,
        }
    with pytest.raises(wb.WorkbenchError, match="'cats' in named is not a number"):
        classic.write_tfrecord(class_tree("named", cats=1), "raw.tfrecords")


def test_the_scripts_raw_files_are_read():
    pictures = [np.random.default_rng(n).integers(0, 256, (6, 9, 3), np.uint8) for n in range(3)]
    write_records(
        "raw", [{"image": p.tobytes(), "label": 10 - n, "height": 6, "width": 9} for n, p in enumerate(pictures)]
    )
    images, labels = classic.read_tfrecord("raw", nums=2)
    np.testing.assert_array_equal(images, pictures[:2])
    assert labels == [10, 9] and len(classic.read_tfrecord("raw")[0]) == 3


@pytest.mark.parametrize(
    ("name", "flags", "side"), [("gender", ["--data-dir", "d/"], 256), ("pets", ["--data-dir", "d", "--size", "8"], 8)]
)
def test_binaries_keep_their_bytes_and_order(name, flags, side):
    rows = [
        {"image": np.random.default_rng(n).bytes(side * side * 3), "label": label}
        for n, label in enumerate([1, 0, 200, 1])
    ]
    data = [bytes([row["label"]]) + row["image"] for row in rows]
    make_tree(
        "d",
        {
            f"{name}_train/{side}_a.bin": data[0] + data[1],
            f"{name}_train/{side}_b.bin": data[2],
            f"{name}_train/64.bin": b"?",
        },
    )
    make_tree("d", {f"{name}_val/{side}.bin": data[3], f"{name}_test/{side}.bin": data[0]})
    assert main(["classic", "bin", *flags]) == 0
    written = {path.name: path.read_bytes() for path in Path("d", name).iterdir()}
    expected = {"train": rows[:3], "valdation": rows[3:], "eval": rows[:1]}
    assert written == {f"{split}.tfrecords": write_records("t", part).read_bytes() for split, part in expected.items()}


def test_an_older_file_stays_until_the_new_one_is_whole():
    make_tree(".", {"old.tfrecords": b"old", "cut.bin": bytes(20), "in/1/bad.jpg": b""})
    with pytest.raises(wb.WorkbenchError, match="7 left over"):
        classic.convert_to_tfrecord(["cut.bin"], "old.tfrecords", shape=(2, 2, 3))
    with pytest.raises(wb.WorkbenchError, match="1/bad.jpg"):
        classic.write_tfrecord("in", "old.tfrecords")
    assert Path("old.tfrecords").read_bytes() == b"old"
    assert sorted(path.name for path in Path().iterdir()) == ["cut.bin", "in", "old.tfrecords"]


@pytest.mark.framework
def test_batches_from_the_scripts_files():
    jpegs = [encoded(photo(n, 40, 20 + n, 1 if n else 3)) for n in range(5)]
    rows = [
        {"image/encoded": jpeg, "image/class/label": 7 * n + 1, "image/filename": f"{n}.jpg"}
        for n, jpeg in enumerate(jpegs)
    ]
    rows[4] = {"image/encoded": jpegs[4], "other/label": 3}
    for name in ("train-00000-of-00001", "validation-00000-of-00001"):
        write_records(f"d[1]/{name}", rows)

    first, second = classic.inputs("d[1]", batch_size=3, image_size=32).as_numpy_iterator()
    assert [*first[1], *second[1]] == [1, 8, 15, 22, -1] and first[1].dtype == np.int32
    assert [*first[2], *second[2]] == [b"0.jpg", b"1.jpg", b"2.jpg", b"3.jpg", b""]
    for image, jpeg in zip(first[0], jpegs, strict=False):
        assert (
            distance(
                image, tf.image.per_image_standardization(tf.compat.v1.image.resize(tf_decode(jpeg, 3) / 255, (32, 32)))
            ).max()
            < 1e-3
        )

    ((images, labels, _),) = classic.distorted_inputs("d[1]", image_size=32).as_numpy_iterator()
    assert images.shape == (5, 32, 32, 3) and sorted(labels) == [-1, 1, 8, 15, 22]
    np.testing.assert_array_equal(images, next(iter(classic.inputs("d[1]", 128, 32, True)))[0])


@pytest.mark.parametrize(
    ("folder", "subset", "message"),
    [
        (".", "test", "subset is 'test'"),
        (".", "train", r"no train-\* files"),
        ("memory://bucket/x", "train", "no file or folder"),
    ],
)
def test_data_files_explains_mistakes(folder, subset, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        classic.data_files(folder, subset)
