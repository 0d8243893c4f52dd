from contextlib import nullcontext
from pathlib import Path

import pandas
import pytest

import workbench as wb
from tests.helpers import make_tree
from workbench.formats import finder

LABELS = {"p1": "007", "p2": "NA", "p3": "a", "p4": "A", "p 5": "café au lait", "p6": "007"}
EXPECTED = {f"images/{name}.jpg": label for name, label in LABELS.items()}


def lines(pattern, header=""):
    return header + "".join(
        pattern.format(name=name, label=label, n=n) + "\n" for n, (name, label) in enumerate(LABELS.items())
    )


PLAIN = lines("images/{name}.jpg,{label}", "file,label\n")


def labelled(content, **options):
    make_tree("set", list(EXPECTED))
    Path("set/labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return {e.filename: e.class_name for e in wb.convert(wb.ImageList("set/labels.csv", **options), "out")}


FORMS = {
    "plain": PLAIN,
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": lines("images/{name}.jpg {label}"),
    "BOM": PLAIN.encode("utf-8-sig"),
    "UTF-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without BOM": PLAIN.encode("utf-16-le"),
    "cp1252 and CRLF": PLAIN.replace("\n", "\r\n").encode("cp1252"),
    "title": "My flowers, 2024\n\n" + PLAIN,
    "title without header": lines("images/{name}.jpg,{label}", "My flowers,\n"),
    "empty rows": PLAIN.replace("\n", "\n,\n\n"),
    "no header": lines("images/{name}.jpg,{label}"),
    "header in another language": lines("{name}.jpg;{label}", "Datei;Art\n"),
    "repeated header": PLAIN.replace("images/p3", "file,label\nimages/p3"),
    "backslashes": PLAIN.replace("/", "\\"),
    "another machine's paths": lines("C:\\Users\\me\\images\\{name}.JPG,{label}"),
    "ids": lines("{name},{label}", "id,breed\n"),
    "label first, quoted": lines('"{label}", "{name}.jpg"'),
    "row numbers": lines("{n},{name}.jpg,{label}", ",image,kind\n"),
    "other columns": lines("{name}.jpg,640,{label},me", "file,width,class,author\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_tables_as_people_save_them(form):
    assert labelled(FORMS[form]) == EXPECTED


def test_a_split_column_is_found_and_kept():
    make_tree("set", ["1.jpg", "2.jpg", "3.jpg"])
    Path("set/t.csv").write_text("1.jpg,Train,x\n2.jpg,VAL,y\n3.jpg,test,x\n")
    assert wb.survey("set/t.csv").counts == {
        "train": {"x": 1, "y": 0},
        "validation": {"x": 0, "y": 1},
        "test": {"x": 1, "y": 0},
    }


@pytest.mark.parametrize(
    "table",
    ["file,split\n1.jpg,train\n2.jpg,val", "file,split,label\n1.jpg,train,\n2.jpg,val,", "1.jpg train\n2.jpg val"],
)
def test_splits_are_not_taken_for_missing_labels(table):
    (make_tree("set", ["1.jpg", "2.jpg"]) / "t.csv").write_text(table)
    with pytest.raises(wb.WorkbenchError, match="(?s)no column of labels.*label_column="):
        wb.survey("set/t.csv")
    assert wb.ImageList("set/t.csv", label_column=1).class_names == ["train", "val"]


@pytest.mark.parametrize(("header", "other"), [("file,label\n", "test tube"), ("", "toy train")])
def test_labels_with_the_word_of_a_split_stay_labels(header, other):
    (make_tree("set", ["1.jpg", "2.jpg"]) / "t.csv").write_text(f"{header}1.jpg,steam train\n2.jpg,{other}")
    assert wb.ImageList("set/t.csv").class_names == ["steam train", other]


def test_an_ambiguous_label_is_refused_until_it_is_named():
    table = lines("{name}.jpg,{label},{label}s", "file,colour,shape\n")
    with pytest.raises(wb.WorkbenchError, match="(?s)'colour', 'shape'.*label_column='colour'"):
        labelled(table)
    assert labelled(table, label_column="colour") == EXPECTED


def test_every_faulty_row_is_named_with_its_line():
    table = "file,label\ngone.jpg,a\np1.jpg,a\np2.jpg,\np3.jpg,a\np4.jpg,red,large\n"
    with pytest.raises(
        wb.WorkbenchError, match=r"(?s)3 corrupt.*gone.jpg \(line 2.*no such.*line 4.*no label.*line 6.*more than 2"
    ):
        labelled(table)


def test_a_missing_first_image_is_not_taken_for_a_header():
    with pytest.raises(wb.WorkbenchError, match=r"gone.jpg \(line 1"):
        labelled(lines("{name}.jpg,{label}", "gone.jpg,class\n"))


def test_namesakes_are_told_apart_by_the_tables_name_or_refused():
    make_tree("set", ["train/1.jpg", "train/2.jpg", "test/1.jpg", "test/2.jpg"])
    for name in ("train.csv", "labels.csv"):
        Path("set", name).write_text("id,label\n1,a\n2,b\n")
    assert {e.filename for e in wb.convert("set/train.csv", "out")} == {"train/1.jpg", "train/2.jpg"}
    with pytest.raises(wb.WorkbenchError, match="several folders, such as 'test/1.jpg', 'train/1.jpg'"):
        wb.convert("set/labels.csv", "other")
    assert len(wb.convert(wb.ImageList("set/labels.csv", root="set/test"), "other")) == 2


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b\nc,d\n", {}, "give the images' folder as root="),
        (PLAIN, {"label_column": "kind"}, "no label_column 'kind'. Its columns are 'file', 'label'"),
        (b"PK\3\4 a spreadsheet", {}, "not a text file"),
    ],
)
def test_mistakes_are_explained(content, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        labelled(content, **options)


@pytest.mark.parametrize("folder", ["c", "elsewhere"])
def test_the_work_on_namesakes_grows_as_the_rows_do(monkeypatch, folder):
    calls, folder_of = [], finder.folder_of
    monkeypatch.setattr(finder, "folder_of", lambda name: calls.append(name) or folder_of(name))
    rows = "".join(f"data/{folder}{n}/0.jpg,{n % 2}\n" for n in range(200))
    make_tree("set", [f"c{n}/0.jpg" for n in range(200)])
    Path("set/labels.csv").write_text(f"file,label\n{rows}")
    with nullcontext() if folder == "c" else pytest.raises(wb.WorkbenchError, match="several folders"):
        assert len(wb.ImageList("set/labels.csv")) == 200
    assert 0 < len(calls) < 200 * 20


def test_a_dataframes_index_may_repeat_its_column_of_files():
    folder = make_tree("d", ["a.jpg", "b.jpg"])
    frame = pandas.DataFrame({"file": ["a.jpg", "b.jpg"], "label": ["cat", "dog"]}).set_index("file", drop=False)
    assert [example.class_name for example in wb.open_dataset(frame, root=folder)] == ["cat", "dog"]
