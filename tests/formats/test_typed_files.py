"""Tables and lists of names, with the slips that people and spreadsheets make."""

import json
import random
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import workbench as wb
from tests.helpers import encoded, make_tree, photo, write_records

LABELS = ["rose", "tulip", "iris"] * 4


@pytest.fixture(autouse=True)
def photos(in_own_folder):
    make_tree(".", [f"{n:03}.jpg" for n in range(12)])


def table(header, row, labels=LABELS):
    rows = [row.format(n=n, name=f"{n:03}.jpg", label=label) for n, label in enumerate(labels)]
    Path("labels.csv").write_text("\n".join([header] * bool(header) + rows))
    return "labels.csv"


def edited(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))
    return path


def labels_of(source):
    return [one.class_name for one in sorted(wb.open_dataset(source), key=lambda one: one.filename)]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id,label", "{n},{label}"),
        ("id,label", "{n}.0,{label}"),
        ("", "{name} {label} 3{n} 17"),
        ("file;width;label;note", "{name};32;{label};taken on day {n}"),
    ],
)
def test_rows_find_their_images(header, row):
    assert labels_of(table(header, row)) == LABELS


def test_a_frame_a_sheet_and_a_saved_index_agree():
    frame = pd.DataFrame({"id": range(12), "label": LABELS}).sample(frac=1, random_state=0).reset_index(drop=True)
    frame.to_excel("labels.xlsx", index=False)
    frame.to_csv("labels.csv")
    assert labels_of(frame) == labels_of("labels.xlsx") == labels_of("labels.csv") == LABELS
    Path("005.jpg").unlink()
    frame.assign(id=frame.id.replace(7, 99)).to_csv("labels.csv")  # now the index matches more files than `id`
    assert labels_of("labels.csv") == [label for n, label in enumerate(LABELS) if n not in (5, 7)]


def test_a_formula_with_no_saved_value_is_no_empty_label():
    book = openpyxl.Workbook()
    for row in [("file", "label"), ("000.jpg", "rose"), ("001.jpg", "iris"), ("002.jpg", "=B2")]:
        book.active.append(row)
    book.save("labels.xlsx")
    with pytest.raises(wb.WorkbenchError, match="002.jpg"):
        wb.convert("labels.xlsx", "out")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["1", "1.0", "2", "2.00"], ["1", "1", "2", "2"]),
        (["sea lion", "sea\xa0lion", "seal", "seal\u200b"], ["sea lion", "sea lion", "seal", "seal"]),
        (["0", "1", "-1", "1"], ["0", "1", None, "1"]),
        (["-1", "1", "-1", "1"], ["-1", "1", "-1", "1"]),
    ],
)
def test_one_label_has_one_spelling(labels, expected):
    assert labels_of(table("file,label", "{name},{label}", labels)) == expected


def test_a_label_may_end_in_the_name_of_a_split():
    labels = ["steam train", "car", "bullet train", "car"]
    assert labels_of(table("", "{name} {label}", labels)) == labels


def test_a_stray_quote_is_named():
    with pytest.raises(wb.WorkbenchError, match="Line 3 .* quote"):
        wb.open_dataset(edited(table("file,label", "{name},{label}"), ",tulip", ',"tulip'))


@pytest.mark.parametrize("header", ["", "file,label"])
def test_missing_files_at_the_top_are_reported(header):
    Path("000.jpg").unlink(), Path("001.jpg").unlink()
    data = wb.open_dataset(table(header, "{name},{label}"))
    assert labels_of(data) == LABELS[2:] and [one.name[:7] for one in data.skipped] == ["000.jpg", "001.jpg"]


def test_spellings_of_a_split_agree_and_a_slip_is_named():
    splits = ["train"] * 8 + ["val", "valid", "Validation", "test"]
    path = table("file,label,split", "{name},{label}", map(",".join, zip(LABELS, splits, strict=True)))
    assert [len(part) for part in wb.open_dataset(path).splits.values()] == [8, 3, 1]
    with pytest.raises(wb.WorkbenchError, match="trian"):
        wb.convert(edited(path, "train", "trian"), "out")


@pytest.mark.parametrize(
    ("header", "labels", "cause"),
    [
        ("file,tags", ["haze", "haze road", "road", "road water"] * 3, "several labels"),
        ("file,label", ["a|b", "a", "b"] * 4, "several labels"),
        ("file,score", [f"{n}.5" for n in range(12)], "measurement"),
        ("file,patient_id", [f"p{n // 2}" for n in range(12)], "IDs"),
    ],
)
def test_what_is_no_class_becomes_one_only_when_asked(header, labels, cause):
    path = table(header, "{name},{label}", labels)
    with pytest.raises(wb.WorkbenchError, match=f"(?s){cause}.*label_column"):
        wb.convert(path, "out")
    assert labels_of(wb.ImageList(path, label_column=1)) == labels


def test_columns_are_named_when_left_out_and_kept_when_asked():
    path = table("file,label,age,town", "{name},{label},4{n},Köln")
    assert any("age" in note and "town" in note for note in wb.open_dataset(path).notes)
    records = wb.convert(wb.ImageList(path, keep_columns=["age", "town"]), "out")
    for link in (records, wb.convert(records, "again", size=16)):
        frame = pd.DataFrame(link.table()).sort_values("filename")
        assert list(frame.age) == [int(f"4{n}") for n in range(12)] and set(frame.town) == {"Köln"}


def test_an_image_list_has_its_path_and_its_columns():
    data = wb.ImageList(table("", "{name},{label}"))
    assert data.path == Path("labels.csv")
    assert data.table()["class_name"] == LABELS and data[:2].table()["class_name"] == LABELS[:2]


def names_from(name, text, labels=(0, 1, 2)):
    Path(name).write_text(text)
    write_records("a.tfrecord", [{"image": encoded(photo(n)), "label": n} for n in labels])
    return [one.class_name for one in wb.open_records("a.tfrecord", class_names=name)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("names.txt", "# our classes\nrose\ntulip\niris\n"),
        ("names.txt", "class_name\nrose\ntulip\niris\n"),
        ("names.csv", "id,name\n2,iris\n0,rose\n1,tulip\n"),
        ("names.json", json.dumps(LABELS[:3], indent=1)),
        ("names.txt", json.dumps(LABELS[:3], indent=1)),
        ("names.json", json.dumps({"tulip": 1, "rose": 0, "iris": 2})),
    ],
)
def test_no_line_shifts_the_names(name, text):
    assert names_from(name, text) == LABELS[:3]


LABEL_MAP = """# item { id: 1 name: 'old' }
item { name: "caf\\303\\251" id: 1 keypoints { id: 0 label: "nose" } }
item { id: 3, name: 'bee' }  # id: 2
item { id: 2 name: "/m/01" display_name: "ant" }
"""


def test_a_label_map_is_read_as_protobuf_reads_it():
    assert names_from("map.pbtxt", LABEL_MAP, (1, 2, 3)) == ["café", "ant", "bee"]


def test_no_slip_in_a_label_map_gives_a_label_the_name_of_another():
    names, chance = ["ant", "bee", "cow"], random.Random(0)
    text = "".join(f"item {{\n  id: {n}\n  name: '{name}'\n}}\n" for n, name in enumerate(names, 1))
    accepted = 0
    for _ in range(200):
        position = chance.randrange(len(text))
        slipped = text[:position] + chance.choice(["", *"0123{}':#a \n"]) + text[position + chance.randint(0, 1) :]
        try:
            read = names_from("map.pbtxt", slipped, (1, 2, 3))
        except (wb.WorkbenchError, wb.WorkbenchWarning):
            continue
        accepted += 1
        assert all(name == right or name not in names for name, right in zip(read, names, strict=True)), slipped
    assert accepted > 20, "harmless slips, such as an added space, must still be read"


def test_a_workbook_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    make_tree("d", {"1.jpg": encoded(photo()), "labels.xlsx": b"PK"})
    with pytest.raises(wb.WorkbenchError, match="labels.xlsx needs the excel extra"):
        wb.open_dataset("d")
