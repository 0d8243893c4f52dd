"""Class folders with more in them or beside them: what converts, what warns and what asks."""

import json
import re
import shutil

import pytest

import workbench as wb
from tests.helpers import encoded, make_tree, photo

KINDS = ("ant", "bee", "moth")
BOX = "0.5 0.5 0.5 0.5"


def images(*patterns, kinds=KINDS):
    names = [pattern.format(kind=kind, n=n) for pattern in patterns for kind in kinds for n in range(4)]
    return {name: encoded(photo(seed)) for seed, name in enumerate(names)}


def texts(pattern, content, kinds=KINDS, count=4):
    places = [{"kind": kind, "k": k, "n": n} for k, kind in enumerate(kinds) for n in range(count)]
    return {pattern.format(**place): content.format(**place).encode() for place in places}


def voc(name):
    box = "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    return f"<annotation><object><name>{name}</name>{box}</object></annotation>"


def assert_kinds(data, count=12):
    assert data.class_names == list(KINDS) and len(data) == count
    assert all(one.class_name in one.filename.lower().split("/") for one in data)


def advised(folder):
    """What the first `open_dataset` in the question opens."""
    with pytest.raises(wb.WorkbenchError) as question:
        wb.open_dataset(folder)
    return eval(re.search(r"wb\.open_dataset\(.*?\)", str(question.value))[0])


def test_a_nested_copy_is_no_class():
    folder = make_tree("d", images("insects/{kind}/{n}.jpg", "insects/insects/{kind}/{n}.jpg"))
    assert_kinds(advised(folder))
    assert "insects" in wb.ImageFolder(folder).class_names


@pytest.mark.parametrize("between", ["", "images/", "train/"])
def test_outer_folders_that_share_their_inner_ones_ask(between):
    folder = make_tree("d", images(*(f"{outer}/{between}{{kind}}/{{n}}.jpg" for outer in ("lab", "field"))))
    assert_kinds(advised(folder), 24)
    assert wb.ImageFolder(folder).class_names == ["field", "lab"]


@pytest.mark.parametrize("inner", [("2019", "2020-05"), ("batch_1", "batch_2"), ("images", "raw")])
def test_batches_and_dates_inside_a_class_are_no_classes(inner):
    data = wb.convert(make_tree("d", images(*(f"{{kind}}/{name}/{{n}}.jpg" for name in inner))), "out")
    assert_kinds(data, 24)


def test_other_inner_folders_are_named_in_a_guess():
    data = wb.open_dataset(make_tree("d", images("{kind}/red {kind}/{n}.jpg", "{kind}/black {kind}/{n}.jpg")))
    assert_kinds(data, 24)
    assert any(note.startswith("Guess") and "ant/red ant" in note for note in data.notes)


def test_class_folders_beside_the_splits_are_not_dropped():
    data = advised(make_tree("d", images(*(f"{top}/{{kind}}/{{n}}.jpg" for top in ("train", "test", "more")))))
    assert {split: len(part) for split, part in data.splits.items()} == {"train": 24, "test": 12}


def test_a_split_that_only_repeats_its_name_has_no_classes():
    assert_kinds(wb.open_dataset(make_tree("d", images("train/train/{kind}/{n}.jpg", "test/test/{kind}{n}.jpg"))))


def test_splits_that_spell_a_class_differently_share_it():
    folder = make_tree("d", images("train/{kind}/{n}.jpg") | images("test/{kind}/{n}.jpg", kinds=["Ant", "bee"]))
    assert_kinds(wb.convert(folder, "out"), 20)
    assert "Ant" in wb.ImageFolder(folder).class_names


@pytest.mark.parametrize("kinds", [("image", "table", "text"), ("part_1", "part_2"), ("frames", "photos")])
def test_classes_with_plain_names_convert_with_a_guess(kinds):
    folder = make_tree("d", images("{kind}/{n}.jpg", kinds=kinds))
    assert wb.convert(folder, "out").class_names == list(kinds)
    assert any(note.startswith("Guess") for note in wb.open_dataset(folder).notes)


PLAIN = images("{kind}/{kind}{n}.jpg")
LISTED = [(name, name.split("/")[0]) for name in PLAIN]
STRAYS = {
    "when it was taken": texts("{kind}/{kind}{n}.json", '{{"taken": 2020}}'),
    "further labels": {
        "labels.txt": "\n".join(f"{name} {kind}" + " winged" * ("0" in name) for name, kind in LISTED).encode()
    },
}


@pytest.mark.parametrize("stray", STRAYS)
def test_files_that_give_no_other_class_only_get_a_note(stray):
    assert_kinds(wb.convert(make_tree("d", PLAIN | STRAYS[stray]), "out"))


WARNINGS = {
    "outlines": texts("Annotations/{kind}/annotation_{n}.mat", "MATLAB"),
    "ant0.json": {"ant/ant0.json": json.dumps({"shapes": []}).encode()},
}


@pytest.mark.parametrize("seen", WARNINGS)
def test_unread_outlines_bring_a_warning(seen):
    with pytest.warns(wb.WorkbenchWarning, match=seen):
        assert_kinds(wb.convert(make_tree("d", PLAIN | WARNINGS[seen]), "out"))


@pytest.mark.parametrize("packing", ["zip", "gztar"])
def test_the_download_beside_its_unpacked_classes_brings_no_question(packing):
    shutil.move(shutil.make_archive("download", packing, make_tree("d", PLAIN)), "d")
    assert_kinds(wb.convert("d", "out"))


@pytest.mark.parametrize("packing", ["zip", "gztar"])
def test_a_class_that_is_still_packed_asks(packing):
    make_tree("d", PLAIN)
    shutil.make_archive("d/wasp", packing, make_tree("more", ["wasp/1.jpg"]))
    with pytest.raises(wb.WorkbenchError, match='\'wasp.*beside the class folders.*format="folders"'):
        wb.open_dataset("d")
    assert_kinds(wb.open_dataset("d", format="folders"))


def test_labels_for_the_folders_inside_a_class_ask():
    labels = "\n".join(f"{kind}/visit_{kind}{n}/,{n % 2}" for kind in KINDS for n in range(4))
    with pytest.raises(wb.WorkbenchError, match="labeled.csv"):
        wb.open_dataset(make_tree("d", images("{kind}/visit_{kind}{n}/a.jpg") | {"labeled.csv": labels.encode()}))


def test_a_split_is_joined_to_the_images_by_their_ids():
    index = "\n".join(f"{number} {name}" for number, name in enumerate(PLAIN, 1))
    flags = "\n".join(f"{number} {int('0' not in name)}" for number, name in enumerate(PLAIN, 1))
    data = wb.open_dataset(make_tree("d", PLAIN | {"ids.txt": index.encode(), "train_test_split.txt": flags.encode()}))
    assert_kinds(data)
    assert [one.filename for one in data.splits["test"]] == [f"{kind}/{kind}0.jpg" for kind in KINDS]


def test_numbered_boxes_take_the_names_of_their_folders():
    data = wb.open_dataset(make_tree("d", PLAIN | texts("{kind}/{kind}{n}.txt", "{k} " + BOX, KINDS[::-1])))
    assert data.class_names == list(KINDS[::-1])
    assert all(one.class_name == one.boxes[0].name == one.filename.split("/")[0] for one in data)


def test_an_image_with_no_boxes_keeps_the_class_of_its_folder():
    data = wb.convert(make_tree("d", PLAIN | texts("boxes/{kind}/{kind}{n}.xml", voc("{kind}"), count=2)), "out")
    assert_kinds(data)
    assert sum(len(one.boxes) for one in data) == 6


@pytest.mark.parametrize(
    ("boxes", "count"),
    [(texts("{kind}/{kind}{n}.txt", f"0 {BOX}"), 12), (texts("{kind}/{kind}{n}.xml", voc("{kind}"), KINDS[:2]), 8)],
)
def test_boxes_that_would_lose_a_folders_class_ask(boxes, count):
    assert sum(len(one.boxes) for one in advised(make_tree("d", PLAIN | boxes))) == count
    assert_kinds(wb.ImageFolder("d"))


@pytest.mark.parametrize("names", [["label", "cap", "cork"], ["1 euro", "2 euro", "0 none"]])
def test_each_line_of_yolos_names_is_a_class(names):
    boxes = texts("labels/{kind}{n}.txt", "{k} " + BOX) | {"classes.txt": "\n".join(names).encode()}
    data = wb.open_dataset(make_tree("d", images("images/{kind}{n}.jpg") | boxes))
    assert [one.class_name for one in data[::4]] == data.class_names == names


def test_boxes_of_another_format_are_not_called_corrupt():
    boxes = texts("labels/{kind}{n}.txt", "1 1 9 1 9 9 1 9 {kind} 0")
    with pytest.raises(wb.WorkbenchError, match="none is in YOLO's format"):
        wb.open_dataset(make_tree("d", images("images/{kind}{n}.jpg") | boxes))
