import os

import pytest

import workbench as wb
from tests.helpers import class_tree, encoded, make_tree, photo, shards, tf_read


def found(root="in", **options):
    records = wb.convert(root, "out", **options)
    return {e.filename: (split, e.class_name) for split, part in records.splits.items() for e in part}


def test_nested_folders_belong_to_their_class():
    make_tree("in", ["cats/2019/a.jpg", "cats/b.jpg", "dogs/x/y/c.jpg"])
    assert {name: label for name, (_, label) in found().items()} == {
        "cats/2019/a.jpg": "cats",
        "cats/b.jpg": "cats",
        "dogs/x/y/c.jpg": "dogs",
    }


@pytest.mark.parametrize(
    "splits",
    [
        {"Train": "train", "VAL": "validation", "test": "test"},
        {"train": "train", "valdation": "validation", "eval": "test"},
        {"zip/Training": "train", "zip/eval": "validation"},
        {"seg_train/seg_train": "train", "seg_test/seg_test": "test"},
    ],
)
def test_ready_made_splits_are_kept(splits):
    make_tree("in", [f"{folder}/{label}/1.jpg" for folder in splits for label in "ab"])
    assert found(train_size=0.5) == {
        f"{folder}/{label}/1.jpg": (split, label) for folder, split in splits.items() for label in "ab"
    }


def test_a_class_called_train_is_a_class():
    make_tree("in", ["car/old/1.jpg", "train/steam/1.jpg", "plane/1.jpg"])
    assert wb.ImageFolder("in").class_names == ["car", "plane", "train"]


def test_a_lone_train_folder_beside_unlabelled_images_is_split():
    make_tree("in", [f"train/{label}/{n}.jpg" for label in "ab" for n in range(5)] + ["test/1.jpg"])
    survey = wb.survey("in")
    assert survey.counts == {"train": {"a": 4, "b": 4}, "validation": {"a": 1, "b": 1}}
    assert "test/1.jpg" in survey.notes[0]


def test_litter_is_ignored_at_any_depth_and_counted():
    litter = [".ipynb_checkpoints/x.jpg", "__MACOSX/top/a/._1.jpg", "top/a/._1.jpg", "top/b/.ipynb_checkpoints/1.jpg"]
    make_tree("in", ["top/a/1.jpg", "top/b/1.jpg", *litter])
    make_tree("in", {"top/LICENSE.txt": b"BM is no bitmap", "top/a/Thumbs.db": b"\xd0\xcf"})
    survey = wb.survey("in")
    assert (survey.class_names, survey.written, survey.bad, len(survey.ignored), survey.found) == (
        ["a", "b"],
        2,
        [],
        6,
        8,
    )


@pytest.mark.framework
def test_one_numbering_serves_all_splits():
    make_tree("in", ["train/1/a.jpg", "train/2/a.jpg", "train/10/a.jpg", "val/10/a.jpg"])
    assert wb.convert("in", "out").class_names == ["1", "2", "10"]
    assert [row["image/class/label"] for row in tf_read(*shards("out")) if row["image/class/text"] == b"10"] == [2, 2]


def test_odd_names_survive():
    names = ["d[1]", "Ünï cødé", "花", "a", "A", "<b>$x$"]
    make_tree("in [2]", [f"{name}/my photo*.jpg" for name in names])
    records = wb.convert("in [2]", "out [3]")
    assert sorted(records.class_names) == sorted(names)
    assert {e.filename for e in records} == {f"{name}/my photo*.jpg" for name in names}
    assert "<b>$x$" not in records._repr_html_() and "&lt;b&gt;" in records._repr_html_()


def test_a_name_that_is_not_utf8_converts():
    make_tree("in", {os.fsdecode(b"caf\xe9/\xff.jpg"): encoded(photo())})
    assert wb.convert("in", "out")[0].filename == "caf\\xe9/\\xff.jpg"


def test_links_are_followed_but_not_in_circles(tmp_path):
    class_tree("in", a=1)
    class_tree("elsewhere", b=2)
    for link, target in (("in/b", "elsewhere/b"), ("in/a/loop", "in"), ("in/a/up", "."), ("in/a/gone.jpg", "nothing")):
        os.symlink(tmp_path / target, link)
    survey = wb.survey("in", train_size=1)
    assert survey.counts == {"train": {"a": 1, "b": 2}}
    assert [name for name, _ in survey.bad] == ["a/gone.jpg"]


@pytest.mark.parametrize(
    ("tree", "message"),
    [({}, "no file or folder in"), ({"notes.md": b"hello"}, "no images in in"), (["1.jpg"], "not in class folders")],
)
def test_mistakes_are_explained(tree, message):
    make_tree("in", tree)
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.convert("in", "out")
