"""`extend`: new images join converted records, and nothing old moves."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import encoded, make_tree, photo


def add(root, folder, numbers, size=(24, 32)):
    return make_tree(root, {f"{folder}/{number}.jpg": encoded(photo(number, *size)) for number in numbers})


def by_name(records):
    return {example.filename: (example.split, example.label, example.image.tobytes()) for example in records}


@pytest.fixture
def photos():
    add("photos", "cat", range(10))
    return add("photos", "dog", range(10, 20))


@pytest.mark.parametrize("sizes", [[None], [16], [20, (8, 12)]], ids=str)
def test_old_examples_stay_and_new_ones_are_prepared_and_shared_out_alike(photos, sizes):
    def converted(name):
        data = photos
        for number, size in enumerate(sizes):
            shares = {"train_size": 0.6, "test_size": 0.2} if number == 0 else {}
            data = wb.convert(data, f"{name}{number}", size=size, fit="pad" if number == 0 else None, **shares)
        return data

    old = converted("old")
    add(photos, "dog", range(20, 30))
    add(photos, "ant", range(30, 35))
    grown = wb.extend(old, photos, "grown")
    assert by_name(old).items() <= by_name(grown).items()
    assert grown.class_names == ["cat", "dog", "ant"]
    assert [list(part.class_counts.values()) for part in grown.splits.values()] == [[6, 12, 3], [2, 4, 1], [2, 4, 1]]
    anew = by_name(converted("anew"))
    assert {name: row[2] for name, row in by_name(grown).items()} == {name: row[2] for name, row in anew.items()}
    assert grown.layout.history == old.layout.history
    assert "Added 15 images" in grown.notes[0]
    assert grown.verify() == []


def test_images_that_come_one_by_one_reach_every_split(photos):
    records = wb.convert(photos, "0")
    for number in range(20, 30):
        records = wb.extend(records, add(f"new{number}", "cat", [number]), str(number))
    assert [part.class_counts["cat"] for part in records.splits.values()] == [16, 4]


def test_a_near_duplicate_joins_its_original():
    add("photos", "cat", range(10), (64, 64))
    old = wb.convert(add("photos", "dog", range(10, 20), (64, 64)), "old", train_size=0.5)
    again = {example.filename + ".jpg": encoded(example.image, quality=80) for example in old}
    splits = {example.filename: example.split for example in wb.extend(old, make_tree("new", again), "grown")}
    assert all(splits[name] == splits[name.removesuffix(".jpg")] for name in again)


@pytest.mark.parametrize("patient", range(0, 7, 2))
def test_one_patients_new_images_stay_with_that_patient(patient):
    for number in range(6):
        add("scans", f"{'ab'[number % 2]}/patient_{number}", range(3 * number, 3 * number + 3))
    old = wb.convert("scans", "old", train_size=0.5)
    grown = wb.extend(old, add("new", f"a/patient_{patient}", range(50, 56)), "grown")
    assert len({example.split for example in grown if f"patient_{patient}/" in example.filename}) == 1


def test_decisions_and_known_corrupt_files_last(photos):
    Path(photos, "cat/empty.jpg").touch()
    data = wb.open_dataset(photos).filter(filename="dog/")
    decisions = wb.Decisions("decisions.json")
    decisions.drop(data[0])
    decisions.relabel(data[1], "cat")
    old = wb.convert(photos, "old", decisions=decisions, skip_bad=True)
    grown = wb.extend(wb.extend(old, photos, "grown"), photos, "again")
    assert by_name(grown) == by_name(old)
    assert grown.skipped == old.skipped
    assert f"dropped: {data[0].filename!r}" in grown.notes[1]
    Path(photos, "dog/empty.jpg").touch()
    with pytest.raises(wb.WorkbenchError, match="1 corrupt file"):
        wb.extend(old, photos, "refused")


def test_ready_made_splits_give_their_own_shares(photos):
    for number, split in enumerate(["train", "val"]):
        add(f"ready/{split}", "cat", range(100 + 10 * number, 105 + 10 * number))
        add(f"ready/{split}", "dog", range(105 + 10 * number, 110 + 10 * number))
    grown = wb.extend(wb.convert("ready", "old"), photos, "grown")
    assert Counter(example.split for example in grown) == {"train": 20, "validation": 20}


def test_raw_records_take_photos_at_their_size_and_bare_numbers_as_their_labels(photos):
    pixels = np.stack([photo(100 + number, 8, 8) for number in range(14)])
    first = wb.Arrays(pixels[:10], ["cat", "dog"] * 5)
    old = wb.convert(first, "old", layout="simple", encoding="raw")
    grown = wb.extend(old, [photos, wb.Arrays(pixels[8:], [0, 1] * 3)], "grown")
    assert grown.class_counts == {"cat": 17, "dog": 17}
    assert grown.layout.shape == (8, 8, 3)


def test_what_cannot_be_extended_is_refused(photos):
    with pytest.raises(wb.WorkbenchError, match="Convert it, and extend the result"):
        wb.extend(photos, photos, "out")
    with pytest.raises(wb.WorkbenchError, match="never changed in place"):
        wb.extend(wb.convert(photos, "old"), photos, "old", overwrite=True)


@pytest.mark.parametrize("visits", [[0, 1], [1]])
def test_a_patients_second_image_joins_the_first(visits):
    def scans(root, visits):
        numbers = {f"{'ab'[p % 2]}/patient_{p}_{v}.jpg": 2 * p + v for p in range(12) for v in visits}
        return make_tree(root, {name: encoded(photo(number)) for name, number in numbers.items()})

    grown = wb.extend(wb.convert(scans("first", [0]), "old", train_size=0.5), scans("new", visits), "grown")
    assert len(grown) == 24
    assert len({(example.filename.rpartition("_")[0], example.split) for example in grown}) == 12
