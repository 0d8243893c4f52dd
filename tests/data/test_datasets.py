"""One Dataset, whatever it is opened from, and what its selections promise."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import class_tree, encoded, make_tree, photo, write_records

RECIPE = wb.Recipe.light(16)


def rows(labels, first=0):
    return [{"image": encoded(photo(first + n)), "label": label} for n, label in enumerate(labels)]


@pytest.fixture(params=["folder", "table", "records", "merged"])
def six_images(request):
    """Three cats and three dogs, in each form."""
    folder = class_tree("pets", cat=3, dog=3)
    Path("pets.csv").write_text("".join(f"{path},{path.parent.name}\n" for path in sorted(folder.glob("*/*"))))
    if request.param == "merged":
        return [wb.open_dataset("pets")[:2], wb.open_dataset("pets.csv")[2:]]
    return (
        wb.convert("pets", "out", train_size=1).path
        if request.param == "records"
        else {"folder": "pets", "table": "pets.csv"}[request.param]
    )


def test_every_form_gives_the_same_examples_and_survives_pickling(six_images):
    data = pickle.loads(pickle.dumps(wb.open_dataset(six_images)))
    assert isinstance(data, wb.Dataset) and data.class_counts == {"cat": 3, "dog": 3}
    for example in data:
        own = wb.open_dataset(Path("pets", *Path(example.filename).parts[-2:]))[0]
        assert example.class_name in example.filename and np.array_equal(example.image, own.image)


def test_every_form_is_previewed_audited_and_linted_with_nothing_written(six_images):
    before = sorted(Path().rglob("*"))
    shown = wb.preview(six_images, RECIPE)
    assert shown.images.shape == (6, 16, 16, 3) and sorted(shown.labels) == [0, 0, 0, 1, 1, 1]
    assert wb.audit(six_images) == []
    assert [finding.kind for finding in wb.lint(six_images, wb.Recipe([*RECIPE, wb.augment.Hue(0)]))] == ["no-effect"]
    assert sorted(Path().rglob("*")) == before


def test_one_photo_is_previewed_epoch_by_epoch():
    make_tree(".", ["cat.jpg"])
    shown, image = wb.preview("cat.jpg", RECIPE, view="draws", count=5), wb.open_dataset("cat.jpg")[0].image
    np.testing.assert_array_equal(shown.images, [RECIPE(image, epoch=epoch) for epoch in range(5)])
    assert len({tile.tobytes() for tile in shown.images}) == 5


def test_a_photo_in_a_folder_is_turned_upright():
    from PIL import Image

    exif = Image.Exif()
    exif[0x0112] = 6
    make_tree("in", {"a/turned.jpg": encoded(photo(0, 64, 160), exif=exif)})
    assert wb.open_dataset("in")[0].image.shape == (160, 64, 3)
    small = wb.Recipe([wb.augment.Resize((20, 8))])
    np.testing.assert_allclose(wb.preview("in", small).images[0], small(np.rot90(photo(0, 64, 160), -1)), atol=0.06)


@pytest.mark.parametrize("held_out", ["test.tfrecord", "testData.rec", "testdata.rec", "test/data.tfrecord"])
def test_a_file_with_no_split_beside_a_test_file_is_the_train_split(held_out):
    write_records("set/data.tfrecord", rows([0, 1] * 3))
    write_records(f"set/{held_out}", rows([0, 1], 6))
    records = wb.open_records("set")
    assert {name: len(part) for name, part in records.splits.items()} == {"train": 6, "test": 2}
    assert "used as the train split" in records.guesses[0]
    assert set(wb.preview(records, RECIPE).indices) == set(records.splits["train"].indices)
    converted = wb.convert("set", "out").splits
    assert {name: len(part) for name, part in converted.items()} == {"train": 4, "validation": 2, "test": 2}


def test_merged_datasets_that_are_named_like_splits_stay_apart():
    make_tree("d", [f"{split}/{name}/{n}.jpg" for split in ("train", "test") for name in "ab" for n in range(5)])
    assert wb.open_dataset(["d/train", "d/test"]).splits["test"].indices.tolist() == list(range(10, 20))
    assert len(wb.convert(["d/train", "d/test"], "kept").splits["test"]) == 10
    assert wb.convert(["d/train", "d/test"], "anew", train_size=0.8).splits.keys() == {"train", "validation"}


def test_records_in_a_subfolder_are_named_as_left_out():
    for name in ("set/a.tfrecord", "set/old/b.tfrecord"):
        write_records(name, rows([0]))
    assert "such as set/old/b.tfrecord, are left out" in wb.open_records("set").guesses[0]


def test_shards_that_number_their_classes_differently_are_not_mixed_up():
    for name, counts in (("x", {"blue": 1, "red": 1}), ("y", {"red": 2})):
        wb.convert(class_tree(f"{name}-in", **counts), name, train_size=1)
        write_records(f"bare-{name}/data.rec", rows([0]))
        Path(f"bare-{name}/labels.txt").write_text("\n".join(counts))
    merged = wb.open_dataset("?/train-00000-of-00001")
    assert merged.class_counts == {"blue": 1, "red": 3} and "so the classes are taken from" in merged.guesses[0]
    listed = wb.open_dataset(["x/train-00000-of-00001", "y/train-00000-of-00001"])
    assert listed.class_counts == {"blue": 1, "red": 3}
    with pytest.raises(wb.WorkbenchError, match="name the labels differently"):
        wb.open_dataset("bare-?/data.rec")
    assert wb.open_dataset(["bare-x/data.rec", "bare-y/data.rec"]).class_counts == {"blue": 1, "red": 1}


def test_a_file_with_no_split_beside_a_train_file_is_named_as_left_out():
    for number, name in enumerate(("train", "extra", "test")):
        write_records(f"set/{name}.tfrecord", rows([0, 1], 2 * number))
    shown = wb.preview("set", RECIPE)
    assert len(shown.images) == 2 and "Left out 2 examples with no split" in shown.notes[0]


def test_records_that_were_replaced_say_that_they_are_stale():
    old = wb.convert(class_tree("first", cat=5, dog=5), "out")
    assert len(list(old)) == 10
    wb.convert(class_tree("second", ant=5, bee=5), "out", overwrite=True, seed=1)
    for use in (lambda: old[0], lambda: wb.preview(old, RECIPE), lambda: wb.convert(old, "copy"), old.verify):
        with pytest.raises(wb.WorkbenchError, match="stale. Open it again"):
            use()


@pytest.mark.parametrize("labels", [[[0, 2], [1], [2]], [[1, 0, 1], [0, 1, 0], [0, 0, 1]]], ids=["lists", "multi-hot"])
def test_several_labels_are_all_kept_and_are_refused_for_batches(labels):
    records = wb.open_records(write_records("data", rows(labels)))
    assert records.class_counts == {"0": 1, "1": 1, "2": 2}
    assert (records[0].label, records[0].class_name) == (labels[0], None)
    assert records.filter("2").indices.tolist() == [0, 2]
    assert sorted(example.features["label"] for example in wb.convert(records, "out")) == sorted(labels)
    nested = wb.open_dataset([wb.open_dataset([records, records]), class_tree("in", a=1)])
    with pytest.raises(wb.WorkbenchError, match="hold several labels each"):
        wb.convert(nested, "merged")
    with pytest.raises(wb.WorkbenchError, match=r"1 example with several labels.*\('0', '2'\)"):
        wb.train_batches(records, RECIPE)


def test_select_takes_a_mask_or_indices_and_nothing_in_between(records):
    roses = np.array([example.class_name == "roses" for example in records])
    for mask in (roses, roses.tolist(), iter(roses)):
        assert records.select(mask).indices.tolist() == records.filter("roses").indices.tolist()
    assert records[10:20].select([True, False] * 5).indices.tolist() == [10, 12, 14, 16, 18]
    for wrong in (roses[:-1], [0.5], [[1], [1, 2]], ["a"]):
        with pytest.raises(wb.WorkbenchError, match="True or False for each of the 60"):
            records.select(wrong)
    with pytest.raises(wb.WorkbenchError, match="may be indices or a mask"):
        records.select(roses.astype(int))
    with pytest.raises(wb.WorkbenchError, match="not a position. Use .select"):
        records[roses]


def test_narrowing_a_selection_to_one_split_is_said(records):
    assert wb.preview(records, RECIPE).notes == []
    assert wb.preview(records.filter("roses"), RECIPE).notes == [
        "Left out 2 of the 12 selected examples, because only the train ones are used."
    ]


def test_the_order_of_box_coordinates_is_shown_as_a_guess():
    path = write_records("data", [row | {"objects/bbox": [0.1, 0.2, 0.5, 0.9]} for row in rows([0, 1])])
    records = wb.open_records(path)
    assert records[0].boxes[0][:4] == pytest.approx((0.2, 0.1, 0.9, 0.5))
    assert "The order of the coordinates" in records.guesses[0]


def test_one_color_image_among_many_gray_ones_keeps_its_color():
    gray = {"image": encoded(photo(0, 8, 8, 1), "PNG"), "label": 0}
    records = wb.open_records(write_records("data", [*[gray] * 999, {"image": encoded(photo(), "PNG"), "label": 1}]))
    assert records[0].image.shape == (8, 8, 3)
    assert np.array_equal(records[999].image, photo())
    np.testing.assert_allclose(wb.preview(records[999:], wb.Recipe()).images[0], photo() / 255, atol=1e-6)


def test_an_unreadable_subfolder_is_named(monkeypatch):
    def scandir(path, real=os.scandir):
        if str(path).endswith("dog"):
            raise PermissionError(13, "Permission denied")
        return real(path)

    class_tree("pets", cat=2, dog=2, eel=2)
    monkeypatch.setattr(os, "scandir", scandir)  # permissions do not stop the root user
    assert wb.open_dataset("pets").skipped == [("dog/", "the folder cannot be read (Permission denied)")]
    with pytest.raises(wb.WorkbenchError, match="dog/: the folder cannot be read"):
        wb.convert("pets", "out")


def test_a_source_that_vanishes_is_not_blamed_on_the_output():
    path = write_records("set/data", rows([0, 1] * 4))
    records = wb.open_records(path)
    with pytest.raises(wb.WorkbenchError, match="set/data was changed or removed"):
        wb.convert(records, "out", progress=lambda _: shutil.rmtree("set", ignore_errors=True))


def test_a_gzip_file_damaged_near_its_start_is_called_so():
    path = write_records("set/data.gz", rows([0, 1]), "GZIP")
    path.write_bytes(path.read_bytes()[:10] + b"\xff" * 8 + path.read_bytes()[18:])
    with pytest.raises(wb.WorkbenchError, match="compressed, and corrupt near its start"):
        wb.open_dataset(path.parent)


def test_errors_stay_short_whatever_they_are_given():
    make_tree(".", ["a.jpg"])
    Path("labels.csv").write_text("a.jpg,x\n" + "".join(f"{n}.jpg,x\n" for n in range(5000)))
    for call in (
        lambda: wb.convert("labels.csv", "out"),
        lambda: wb.preview("a.jpg", np.zeros((900, 900)).tolist()),
        lambda: wb.convert("a.jpg", np.zeros((900, 900))),
        lambda: wb.Recipe([list(range(10**5))]),
    ):
        with pytest.raises(wb.WorkbenchError) as caught:
            call()
        assert len(str(caught.value)) < 2000
