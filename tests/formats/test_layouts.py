"""Folders with labels in tables or in names, and folders that leave a doubt."""

import json

import pytest

import workbench as wb
from tests.helpers import class_tree, encoded, make_tree, photo, write_records

KINDS = ["ant", "moth", "ant", "moth", "moth", "ant"]


def images(*patterns):
    names = [pattern.format(n=n, kind=kind) for pattern in patterns for n, kind in enumerate(KINDS)]
    return {name: encoded(photo(seed)) for seed, name in enumerate(names)}


def lines(pattern, header=None):
    rows = [
        pattern.format(n=n, kind=kind, ant=int(kind == "ant"), moth=int(kind != "ant")) for n, kind in enumerate(KINDS)
    ]
    return "\n".join([header] * bool(header) + rows).encode()


LAYOUTS = {
    "kaggle": images("train_images/x{n}.jpg", "test_images/y{n}.jpg")
    | {"train.csv": lines("x{n},{kind}", "image_id,species"), "sample_submission.csv": lines("y{n},ant", "id,species")},
    "roboflow": images("train/x{n}.jpg", "valid/y{n}.jpg")
    | {"train/_classes.csv": lines("x{n}.jpg, {ant}, {moth}", "filename, ant, moth")}
    | {"valid/_classes.csv": lines("y{n}.jpg, {moth}, {ant}", "filename, moth, ant")},
    "tiny imagenet": images("train/{kind}/images/x{n}.jpg", "val/images/y{n}.jpg")
    | {"val/val_annotations.txt": lines("y{n}.jpg\t{kind}\t0\t3\t20\t22")},
    "split lists": images("images/{kind}/x{n}.jpg", "images/{kind}/y{n}.jpg")
    | {"meta/train.txt": lines("{kind}/x{n}"), "meta/test.txt": lines("{kind}/y{n}")},
    "hugging face": images("x{n}.jpg") | {"metadata.jsonl": lines('{{"file_name": "x{n}.jpg", "label": "{kind}"}}')},
    "class first": images("all/{kind}.{n}.jpg"),
    "class last": images("00{n}_{kind}.jpg"),
    "one folder too high": images("download/insects/{kind}/x{n}.jpg"),
    "stray files": images("{kind}/x{n}.jpg") | {"LICENSE.txt": lines("{kind}/x{n}.jpg CC-BY"), "notes.txt": b"Hi"},
}
HELD_OUT = {"roboflow": "validation", "tiny imagenet": "validation", "split lists": "test"}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_image_gets_its_own_label(layout):
    records = wb.convert(make_tree("insects", LAYOUTS[layout]), "out")
    assert records.class_names == ["ant", "moth"] and len(records) == (12 if layout in HELD_OUT else 6)
    for example in records:
        assert example.class_name == KINDS[int([one for one in example.filename if one.isdigit()][-1])]
    if layout in HELD_OUT:
        assert [one.filename[-6] for one in records.splits[HELD_OUT[layout]]] == ["y"] * 6


def test_what_was_left_out_is_told():
    assert "test_images/y0.jpg" in " ".join(wb.open_dataset(make_tree("kaggle", LAYOUTS["kaggle"])).notes)
    assert "notes.txt" in " ".join(wb.open_dataset(make_tree("stray", LAYOUTS["stray files"])).notes)


DOUBTS = {
    "labels.mat": images("a/x{n}.jpg", "b/y{n}.jpg") | {"labels.mat": b"MATLAB 5.0"},
    "x0.json": images("a/x{n}.jpg", "b/y{n}.jpg") | {f"a/x{n}.json": b'{"shapes": []}' for n in range(6)},
    "via.json": images("a/x{n}.jpg", "b/y{n}.jpg")
    | {"via.json": json.dumps({f"x{n}.jpg": {"regions": [{"x": 1}]} for n in range(6)}).encode()},
    "'images'": images("images/x{n}.jpg", "masks/y{n}.jpg"),
    "share no class": images("train/{kind}/x{n}.jpg", "val/all/y{n}.jpg"),
    "one class": images(*(f"a/{letter}{{n}}.jpg" for letter in "uvwxyz")) | {"b/logo.jpg": encoded(photo(99))},
}


@pytest.mark.parametrize("seen", DOUBTS)
def test_a_doubt_stops_the_reading_and_names_the_call_that_settles_it(seen):
    folder = make_tree("insects", DOUBTS[seen])
    with pytest.raises(wb.WorkbenchError, match=rf"{seen}.*wb\.ImageFolder\('insects'\)"):
        wb.convert(folder, "out")
    count = sum(name.endswith(".jpg") for name in DOUBTS[seen])
    assert len(wb.ImageFolder(folder)) == len(wb.open_dataset(folder, format="folders")) == count


def test_splits_with_no_classes_have_no_labels():
    data = wb.open_dataset(make_tree("insects", images("train/{n}.jpg", "test/{n}.jpg")))
    assert data.class_names == [] and list(data.splits) == ["train", "test"]
    with pytest.raises(wb.WorkbenchError, match="labels=None"):
        wb.convert("insects", "out")
    assert [one.class_name for one in wb.convert(wb.ImageFolder("insects", labels=None), "out")] == [None] * 12


def test_cameras_are_no_classes():
    assert wb.open_dataset(make_tree("roll", images("IMG_000{n}.jpg", "DSC_000{n}.jpg"))).class_names == []


@pytest.mark.parametrize("classes", [("train", "car", "bus"), ("mask", "no_mask"), ("photos", "paintings")])
def test_real_classes_with_suspect_names_convert(classes):
    assert wb.convert(class_tree("data", **dict.fromkeys(classes, 3)), "out").class_names == sorted(classes)


def test_a_table_that_contradicts_the_folders_stops_the_reading():
    make_tree("insects", images("{kind}/x{n}.jpg") | {"labels.csv": lines("x{n}.jpg,moth", "file,label")})
    with pytest.raises(wb.WorkbenchError, match="lies in 'ant' and is labelled 'moth'"):
        wb.open_dataset("insects")


def test_a_table_that_moves_a_few_images_to_another_folders_class_stops_the_reading():
    make_tree("insects", images("{kind}/x{n}.jpg") | {"labels.csv": b"file,label\nx0.jpg,moth\n"})
    with pytest.raises(wb.WorkbenchError, match="lies in 'ant' and is labelled 'moth'"):
        wb.open_dataset("insects")


def test_a_tables_own_names_for_the_folders_are_not_dropped_silently():
    make_tree("insects", images("{kind}/x{n}.jpg") | {"labels.csv": b"file,label\nx0.jpg,emmet\n"})
    data = wb.open_dataset("insects")
    assert data.class_names == wb.ImageFolder("insects").class_names
    assert any("'ant' where the table has 'emmet'" in guess for guess in data.guesses)


def test_the_survey_tells_the_layout_and_the_classes():
    survey = wb.survey(make_tree("insects", LAYOUTS["class first"]))
    assert all(
        word in shown for word in ("file names", "ant", "moth") for shown in (repr(survey), survey._repr_html_())
    )


def test_class_folders_among_record_files_ask_before_a_conversion():
    make_tree("d", images("{kind}/x{n}.jpg"))
    write_records("d/old.tfrecord", [{"image": encoded(photo()), "label": 0}])
    assert len(wb.open_dataset("d")) == 1
    with pytest.raises(wb.WorkbenchError, match='both record files and folders of images.*format="folders"'):
        wb.convert("d", "out")
    assert len(wb.convert(wb.open_dataset("d", format="folders"), "images")) == len(images("{kind}/x{n}.jpg"))
    assert len(wb.convert(wb.open_records("d"), "records")) == 1
