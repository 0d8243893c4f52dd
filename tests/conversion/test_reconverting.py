"""Records as a source: what a second conversion remembers, and what layout="keep" leaves alone."""

import pytest

import workbench as wb
from tests.helpers import class_tree, encoded, make_tree, photo, write_records
from workbench.image.preparation import sizings


def foreign(labels):
    def row(n, label):
        named = {} if label is None else {"target": label}
        return {"jpg": encoded(photo(n)), "camera": f"cam{n}", "exposure": 0.25 * n, **named}

    return wb.open_records(write_records("theirs/all.rec", [row(n, label) for n, label in enumerate(labels)]))


def test_size_and_fit_are_remembered_through_cleaning_merging_and_resizing():
    first, second = (wb.convert(class_tree(name, a=3, b=3), f"{name}-out", size=20, fit="pad") for name in "xy")
    wb.Decisions("decisions.json").drop(first[0])
    cleaned = wb.convert(first, "cleaned", decisions="decisions.json")
    merged = wb.convert([cleaned, second], "merged")
    assert sizings(merged.layout.history) == [((20, 20), "pad")]
    assert wb.open_records("merged/train-00000-of-00001").layout.history == merged.layout.history
    assert sizings(wb.convert(merged, "smaller", size=8).layout.history) == [((20, 20), "pad"), ((8, 8), "crop")]


def test_keep_changes_nothing_but_what_was_decided():
    theirs, decisions = foreign([7, 3, 7, None, 3, 7]), wb.Decisions("decisions.json")
    decisions.drop(theirs[1])
    decisions.relabel(theirs[2], "3")
    kept = wb.convert(theirs, "out", layout="keep", decisions=decisions)
    expected = [example.features for example in theirs]
    expected[2]["target"] = [3]
    del expected[1]
    assert [example.features for example in wb.open_records("out")] == expected
    assert kept.splits == {} and kept.class_counts == {"3": 2, "7": 2} and kept.verify() == []


def test_keep_labels_an_unlabelled_record_and_keeps_the_splits():
    write_records("theirs/train.rec", [{"image": encoded(photo(n)), "label": "ab"[n % 2]} for n in range(4)])
    write_records("theirs/test.rec", [{"image": encoded(photo(9))}])
    theirs = wb.open_records("theirs")
    wb.Decisions("decisions.json").relabel(theirs[4], "c")
    kept = wb.convert(theirs, "out", layout="keep", decisions="decisions.json")
    assert [example.features["label"] for example in kept.splits["test"]] == [[b"c"]]
    assert [example.digest for example in kept.splits["train"]] == [example.digest for example in theirs[:4]]


def test_rewriting_foreign_records_says_what_it_changes():
    notes = " ".join(wb.convert(foreign([7, 3, 7, 3]), "out").notes)
    assert "not copied: 'camera', 'exposure'" in notes and "renumbered" in notes


@pytest.mark.parametrize("options", [{"size": 8}, {"encoding": "png"}, {"class_names": ["a", "b"]}])
def test_keep_refuses_what_would_change_the_records(options):
    with pytest.raises(wb.WorkbenchError, match="can only be copied unchanged"):
        wb.convert(foreign([0, 1]), "out", layout="keep", **options)


def test_decisions_made_on_a_folder_are_applied_and_never_land_on_other_images():
    folder = wb.open_dataset(class_tree("pets", cat=3, dog=3))
    wb.Decisions("decisions.json").relabel(folder[0], "dog")
    assert wb.convert("pets", "out", decisions="decisions.json").class_counts == {"cat": 2, "dog": 4}
    class_tree("pets", ant=1)
    assert wb.convert("pets", "moved", decisions="decisions.json").class_counts == {"ant": 1, "cat": 2, "dog": 4}
    make_tree("pets", {"cat/0.jpg": encoded(photo(99))})
    with pytest.raises(wb.WorkbenchError, match="decisions on examples that are not in this source"):
        wb.convert("pets", "again", decisions="decisions.json")


def test_decisions_made_on_a_merger_are_applied_to_it():
    merged = wb.open_dataset([class_tree("x", cat=3), make_tree("y", {"dog/0.png": encoded(photo(7), "PNG")})])
    wb.Decisions("decisions.json").relabel(merged[3], "eel")
    assert wb.convert(merged, "out", decisions="decisions.json").class_counts == {"cat": 3, "dog": 0, "eel": 1}
