import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

import workbench as wb
from tests.helpers import (
    class_tree,
    contents,
    distance,
    encoded,
    make_tree,
    photo,
    python,
    shards,
    tf_decode,
    tf_read,
    write_records,
)


@pytest.mark.framework
def test_tensorflow_reads_the_imagenet_layout(flowers, records):
    rows = tf_read(*shards(records.path))
    assert len(rows) == 60
    for row in rows:
        name = row["image/filename"].decode()
        height, width, _ = tf_decode(row["image/encoded"]).shape
        assert row == {
            "image/encoded": (flowers / name).read_bytes(),
            "image/class/label": ["daisy", "dandelion", "roses", "sunflowers", "tulips"].index(name.split("/")[0]),
            "image/class/text": name.split("/")[0].encode(),
            "image/filename": name.encode(),
            "image/height": height,
            "image/width": width,
        }


@pytest.mark.framework
@pytest.mark.parametrize(
    ("encoding", "start"), [("keep", b"\xff\xd8"), ("jpeg", b"\xff\xd8"), ("png", b"\x89PNG"), ("raw", b"")]
)
@pytest.mark.parametrize("size", [None, (10, 12)])
def test_tensorflow_reads_the_simple_layout(encoding, start, size):
    records = wb.convert(class_tree("in", a=3, b=3), "out", layout="simple", encoding=encoding, size=size)
    for row, example in zip(tf_read(*shards("out")), records, strict=True):
        assert row.keys() == {"image", "label"} | ({"height", "width"} if encoding == "raw" else set())
        assert row["image"].startswith(start) and row["label"] == example.label
        pixels = (
            tf_decode(row["image"])
            if start
            else np.frombuffer(row["image"], np.uint8).reshape(row["height"], row["width"], 3)
        )
        np.testing.assert_array_equal(pixels, example.image)
        assert pixels.shape[:2] == (size or (24, 32))


@pytest.mark.parametrize(
    ("fit", "reference"), [("crop", ImageOps.fit), ("pad", ImageOps.pad), ("stretch", Image.Image.resize)]
)
def test_fits_agree_with_pillow(fit, reference):
    image = Image.fromarray(photo(0, 20, 40)).resize((400, 200), Image.Resampling.BICUBIC)
    records = wb.convert(make_tree("in", {"a/1.png": encoded(image, "PNG")}), "out", size=(60, 40), fit=fit)
    assert distance(records[0].image, reference(image, (40, 60))).mean() < 4


def test_splits_are_stratified_shuffled_and_sharded():
    records = wb.convert(class_tree("in", a=40, b=20, c=10), "out", train_size=0.7, test_size=0.1, shards=3)
    assert {name: list(part.class_counts.values()) for name, part in records.splits.items()} == {
        "train": [28, 14, 7],
        "validation": [8, 4, 2],
        "test": [4, 2, 1],
    }
    assert [path.name for path in shards("out")] == [
        *(f"train-0000{n}-of-00003" for n in range(3)),
        "validation-00000-of-00001",
        "test-00000-of-00001",
    ]
    assert np.count_nonzero(np.diff([example.label for example in records.splits["train"]])) > 15


def test_one_seed_gives_the_same_bytes_for_any_number_of_workers(flowers):
    for out, options in {"one": {"workers": 1}, "five": {"workers": 5}, "other": {"seed": 1}}.items():
        wb.convert(flowers, out, size=32, **options)
    assert contents("one") == contents("five")
    names = [{e.filename for e in wb.open_records(out).splits["validation"]} for out in ("one", "other")]
    assert names[0] != names[1]


@pytest.mark.parametrize("shard_count", [1, 7])
def test_converting_takes_little_more_disk_than_its_output(shard_count):
    images = {f"{n % 3}/{n}.png": encoded(photo(n), "PNG") for n in range(300)}
    source, used = make_tree("in", images | {"0/cut.png": b"\x89PNG"}), []

    def weigh(progress):
        used.append(sum(path.stat().st_size for path in Path(".out.workbench-partial").rglob("*") if path.is_file()))

    records = wb.convert(source, "out", shards=shard_count, skip_bad=True, progress=weigh)
    written = sum(path.stat().st_size for path in shards("out"))
    assert written <= max(used) < 1.1 * written
    assert {example.filename: example.features["image/encoded"][0] for example in records} == images


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(1, 20), st.integers(1, 20), st.sampled_from("abc")), min_size=1, max_size=8),
    st.sampled_from(["keep", "png", "raw"]),
    st.integers(1, 9),
)
def test_images_come_back_as_they_went_in(tmp_path_factory, items, encoding, shard_count):
    folder, random = tmp_path_factory.mktemp("trip"), np.random.default_rng(0)
    pictures = [(label, random.integers(0, 256, (height, width, 3), np.uint8)) for height, width, label in items]
    make_tree(folder / "in", {f"{label}/{n}.png": encoded(pixels, "PNG") for n, (label, pixels) in enumerate(pictures)})
    records = wb.convert(
        folder / "in", folder / "out", layout="simple", encoding=encoding, shards=shard_count, progress=False
    )
    assert sorted((e.class_name, e.image.tolist()) for e in records) == sorted(
        (label, p.tolist()) for label, p in pictures
    )
    assert records.verify() == []


def test_survey_tells_what_convert_does_and_writes_nothing(tmp_path):
    same, twice = encoded(photo(50)), encoded(photo(51))
    class_tree("in", a=6, b=6)
    make_tree(
        "in",
        {
            "a/x.jpg": same,
            "b/x.jpg": same,
            "a/y.jpg": twice,
            "a/z.jpg": twice,
            "a/bad.jpg": b"",
            "b/bad.png": b"?",
            "a/n.txt": b"hi",
        },
    )
    survey = wb.survey("in", size=8)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
    assert (survey.found, survey.written, survey.sizes) == (19, 16, {(8, 8): 16})
    assert survey.duplicates == [["a/x.jpg", "b/x.jpg"], ["a/y.jpg", "a/z.jpg"]]
    (conflict,) = [finding for finding in survey.findings if finding.kind == "label-conflict"]
    assert conflict.message.startswith("'a/x.jpg', 'b/x.jpg' are the same image")

    with pytest.raises(wb.WorkbenchError, match=r"(?s)a/bad.jpg.*b/bad.png.*skip_bad=True"):
        wb.convert("in", "out", size=8)
    assert not Path("out").exists()
    records = wb.convert("in", "out", size=8, skip_bad=True)
    assert (records.skipped, records.ignored) == (survey.bad, survey.ignored)
    assert json.loads(Path("out/workbench.json").read_text())["skipped"][0] == ["a/bad.jpg", "the file is empty"]
    assert {name: part.class_counts for name, part in records.splits.items()} == survey.counts
    assert sum(path.stat().st_size for path in shards("out")) == survey.expected_bytes


def test_class_names_set_the_numbering():
    class_tree("in", a=1, b=1)
    Path("names.txt").write_text("b\nunused\na\n")
    for out, names in (("listed", ["b", "unused", "a"]), ("filed", "names.txt")):
        assert {e.class_name: e.label for e in wb.convert("in", out, class_names=names)} == {"b": 0, "a": 2}
    with pytest.raises(wb.WorkbenchError, match="class names lack 'a'"):
        wb.convert("in", "out", class_names=["b"])


def test_records_keep_their_splits_unless_shares_are_given(records):
    def names(some):
        return [example.filename for example in some.splits["train"]]

    reshuffled = wb.convert(records, "again", seed=3)
    assert names(reshuffled) != names(records) and sorted(names(reshuffled)) == sorted(names(records))
    assert len(wb.convert(records, "halves", train_size=0.5).splits["validation"]) == 30


def test_sources_merge_by_class_name(records):
    merged = wb.convert([records, class_tree("more", roses=5, asters=5)], "out")
    assert merged.class_counts == {
        "daisy": 12,
        "dandelion": 12,
        "roses": 17,
        "sunflowers": 12,
        "tulips": 12,
        "asters": 5,
    }
    assert all(example.filename.startswith(example.class_name) for example in merged)


def test_records_with_boxes_are_copied_whole():
    corners = {f"object/{key}": [0.5] for key in ("xmin", "ymin", "xmax", "ymax")}
    path = write_records(
        "train.record", [{"image": encoded(photo(n)), "object/label": [n + 1], **corners} for n in range(3)]
    )
    copy = wb.convert(path, "out")
    assert sorted((e.label, e.class_name, len(e.boxes)) for e in copy) == [([n], str(n), 1) for n in (1, 2, 3)]
    with pytest.raises(wb.WorkbenchError, match="only be copied unchanged"):
        wb.convert(path, "small", size=8)


def test_decisions_are_applied_to_a_new_dataset(records):
    before = contents(records.path)
    decisions = wb.Decisions("decisions.json")
    decisions.drop(records[0])
    decisions.relabel(records.splits["validation"][0], "weeds")
    decisions.drop(records[2])
    wb.Decisions("decisions.json").undo()
    clean = wb.convert(records, "clean", decisions="decisions.json")
    expected = {e.filename: e.class_name for e in records[1:]} | {records[50].filename: "weeds"}
    assert {e.filename: e.class_name for e in clean} == expected
    assert contents(records.path) == before
    with pytest.raises(wb.WorkbenchError, match="not in this source"):
        wb.convert(clean, "wrong", decisions=decisions)
    with pytest.raises(wb.WorkbenchError, match="never changed in place"):
        wb.convert(clean, "clean", overwrite=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_size": 80}, "train_size is 80, but it must be a number from 0 to 1"),
        ({"train_size": 0.9, "test_size": 0.2}, "add up to more than 1"),
        ({"size": 0}, "size is 0"),
        ({"size": "224"}, "size is '224'"),
        ({"fit": "squash"}, "'crop', 'pad', 'stretch'"),
        ({"encoding": "raw"}, 'needs layout="simple"'),
        ({"shards": 0}, "shards is 0"),
        ({"seed": -1}, "seed is -1"),
        ({"class_names": ["a", "a"]}, "more than once"),
    ],
)
def test_bad_settings_are_explained(flowers, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.convert(flowers, "out", **options)


def test_a_dataset_can_be_moved(records):
    shutil.copytree(records.path, "moved")
    assert str(records.path.parent).encode() not in b"".join(contents("moved").values())
    assert wb.open_records("moved").verify() == []


@pytest.mark.framework
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layout": "simple"},
        {"layout": "simple", "encoding": "raw", "size": 8},
        {"layout": "simple", "encoding": "raw"},
    ],
)
def test_tensorflow_datasets_reads_the_output(flowers, options):
    import tensorflow_datasets as tfds

    records = wb.convert(flowers, "out", shards=2, **options)
    builder = tfds.builder_from_directory("out")
    image, label = records.layout.image_key, records.layout.label_key
    assert builder.info.features[label].names == records.class_names
    read = builder.as_dataset(split="train[20:30]", read_config=tfds.ReadConfig(interleave_cycle_length=1))
    for row, example in zip(read, records[20:30], strict=True):
        assert int(row[label]) == example.label
        assert distance(row[image].numpy().ravel(), example.image.ravel()).mean() < 2


def test_the_tfrecord_package_reads_through_the_index(records):
    shard = "train-00000-of-00001"
    result = python(f"""
import sys, types
sys.modules["tfrecord.torch"] = types.ModuleType("torch")  # only its PyTorch wrapper needs PyTorch
from tfrecord.reader import tfrecord_loader
rows = tfrecord_loader({str(records.path / shard)!r}, {str(records.path / "index" / f"{shard}.idx")!r}, shard=(1, 2))
print([int(row["image/class/label"][0]) for row in rows])""")
    assert result.stdout.strip() == str([example.label for example in records[25:50]])


def test_converting_browsing_auditing_and_previewing_never_import_tensorflow(flowers):
    result = python(f"""
import sys, workbench as wb
assert "numpy" not in sys.modules
records = wb.convert({str(flowers)!r}, "out")
wb.audit(records), wb.preview(records, wb.Recipe.classic()), wb.BrowserPanel(records).wait()
print("tensorflow" in sys.modules)""")
    assert result.stdout.strip() == "False"
