import numpy as np
import pytest

import workbench as wb
from tests.helpers import make_tree, photo, shards, tf_read


def binary(pictures, labels, planes=True):
    return b"".join(
        bytes(label) + (p.transpose(2, 0, 1) if planes else p).tobytes()
        for p, label in zip(pictures, labels, strict=True)
    )


def by_picture(records):
    return {example.image.tobytes(): example.label for example in records}


@pytest.mark.parametrize("planes", [True, False])
@pytest.mark.parametrize("label_bytes", [1, 2])
@pytest.mark.parametrize("shape", [(32, 32, 3), (20, 36, 3), (16, 32, 3), (28, 28, 1), (48, 30, 1)])
def test_the_shape_is_guessed_and_the_pixels_are_exact(shape, label_bytes, planes):
    pictures = [photo(n, *shape) for n in range(24)]
    make_tree(".", {"a.bin": binary(pictures, [[9, n % 3][-label_bytes:] for n in range(24)], planes)})
    source = wb.CifarBin("a.bin")
    assert (source.shape, source.label_bytes) == (shape, label_bytes)
    assert "are read as" in source.guesses[0] and "Next best" in source.guesses[0]
    assert by_picture(wb.convert(source, "out")) == {p.tobytes(): n % 3 for n, p in enumerate(pictures)}


@pytest.mark.framework
@pytest.mark.parametrize(
    "layout, encoding", [("simple", "keep"), ("simple", "raw"), ("simple", "png"), ("imagenet", "keep")]
)
def test_lossless_encodings_give_the_pixels_back(layout, encoding):
    pictures, labels = [photo(n, 10, 14) for n in range(6)], [0, 127, 128, 255, 0, 128]
    make_tree(".", {"a.bin": binary(pictures, [[label] for label in labels])})
    records = wb.convert(
        wb.CifarBin("a.bin", shape=(10, 14, 3), channels_first=True), "out", layout=layout, encoding=encoding
    )
    assert by_picture(records) == {p.tobytes(): label for p, label in zip(pictures, labels, strict=True)}
    if (layout, encoding) == ("simple", "keep"):
        expected = {(p.transpose(2, 0, 1).tobytes(), label) for p, label in zip(pictures, labels, strict=True)}
        assert {tuple(row[key] for key in sorted(row)) for row in tf_read(*shards("out"))} == expected


@pytest.mark.parametrize("labels", [(0, 1, 2), (0, 127, 128, 255)])
def test_kept_pixels_from_several_files_stay_with_their_labels(labels):
    rows = np.random.default_rng(0).integers(0, 256, (1500, 3073), np.uint8)
    rows[:, 0] = np.resize(labels, len(rows))
    make_tree("in", {f"part_{n}.bin": part.tobytes() for n, part in enumerate(np.split(rows, [400, 1100]))})
    source = wb.CifarBin("in", shape=(32, 32, 3), label_bytes=1, channels_first=True)
    records = wb.convert(source, "out", layout="simple")
    assert not records.verify()
    assert sorted(bytes([one.label]) + one.features["image"][0] for one in records) == sorted(map(bytes, rows))


@pytest.mark.parametrize(("count", "message"), [(2, "became shorter"), (7, "was changed")])
def test_a_file_that_is_replaced_meanwhile_is_refused(count, message):
    def write(count):
        make_tree(".", {"a.bin": binary([photo(count + n, 8, 8) for n in range(count)], [[0]] * count)})

    def replace(progress):
        if progress.stage == "Writing records" and not progress.done:
            write(count)

    write(6)
    source = wb.CifarBin("a.bin", shape=(8, 8, 3), label_bytes=1, channels_first=True)
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.convert(source, "out", layout="simple", progress=replace)


def test_cifar_10_as_published():
    names = ["data_batch_1.bin", "data_batch_2.bin", "test_batch.bin"]
    tree = {
        name: binary([photo(10 * i + n, 32, 32) for n in range(4)], [[0], [1], [1], [2]])
        for i, name in enumerate(names)
    }
    make_tree(
        "cifar/cifar-10-batches-bin",
        tree | {"batches.meta.txt": b"airplane\nautomobile\nbird\n\n", "readme.html": b"<p>"},
    )
    assert wb.survey("cifar").counts == {
        "train": {"airplane": 2, "automobile": 4, "bird": 2},
        "test": {"airplane": 1, "automobile": 2, "bird": 1},
    }


@pytest.mark.parametrize(
    ("label_index", "counts"), [(-1, {"apple": 2, "bear": 2, "crab": 4}), (0, {"fruit": 2, "animals": 6})]
)
def test_cifar_100_as_published(label_index, counts):
    data = binary([photo(n, 32, 32) for n in range(4)], [[0, 0], [1, 1], [1, 2], [1, 2]])
    names = {"coarse_label_names.txt": b"fruit\nanimals\n", "fine_label_names.txt": b"apple\nbear\ncrab\n"}
    make_tree("cifar", {"train.bin": data, "test.bin": data, **names})
    assert wb.convert(wb.CifarBin("cifar", label_index=label_index), "out").class_counts == counts


def test_without_label_bytes_each_file_is_a_class():
    make_tree(
        "in",
        {
            f"{name}.bin": binary([photo(n + 9 * len(name), 16, 16) for n in range(5)], [[]] * 5)
            for name in ("cats", "horses")
        },
    )
    source = wb.CifarBin("in")
    assert (source.shape, source.label_bytes) == ((16, 16, 3), 0)
    assert wb.convert(source, "out").class_counts == {"cats": 5, "horses": 5}


@pytest.mark.parametrize("shape", [None, (32, 32, 3)])
def test_stray_bytes_are_named(shape):
    make_tree(".", {"a.bin": binary([photo(n, 32, 32) for n in range(19)], [[1]] * 19)[:58_000]})
    with pytest.raises(wb.WorkbenchError, match="a.bin is 58,000 bytes: 18 records of 3,073 and 2,686 left over"):
        wb.convert(wb.CifarBin("a.bin", shape=shape), "out")


def test_noise_is_refused_with_what_was_tried():
    make_tree(".", {"a.bin": np.random.default_rng(0).bytes(3073 * 20)})
    with pytest.raises(wb.WorkbenchError, match=r"does not look like images in any of \d+ readings, such as: \d+ ×"):
        wb.convert("a.bin", "out")


@pytest.mark.parametrize(("folder", "count", "classes"), [("home-made", 46, 5), ("paintings", 20, 1)])
def test_real_binaries(real_data, folder, count, classes):
    source = wb.CifarBin(real_data / "bin" / folder)
    assert (source.shape, source.label_bytes, source.channels_first) == ((32, 32, 3), 1, True)
    assert (len(source), len(source.class_names)) == (count, classes)
