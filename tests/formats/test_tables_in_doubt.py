"""Tables whose columns are easy to mistake, and the files of names beside them."""

import json

import numpy as np
import pytest

import workbench as wb
from tests.helpers import make_tree, photo

KINDS = ["moth", "ant", "bee"]


def dataset(header, row, count=12, images=None, **beside):
    make_tree("d", [f"images/a{n}.jpg" for n in range(images or count)])
    rows = [header] * bool(header) + [f"a{n}.jpg{row(n)}" for n in range(count)]
    beside = {".".join(name.rsplit("_", 1)): text.encode() for name, text in beside.items()}
    return make_tree("d", {"train.csv": "\n".join(rows).encode()} | beside)


def labels_of(data):
    return [one.class_name for one in sorted(data, key=lambda one: int(one.filename[8:-4]))]


@pytest.mark.parametrize(
    ("header", "row", "seen"),
    [
        ("image,width,height", lambda n: f",{640 + n % 2},480", "facts about the files"),
        ("image,months,male", lambda n: f",{20 + 7 * n},{n % 2 == 0}", "'months', 'male'"),
        ("image,age", lambda n: f",{20 + n % 25}", "measurements"),
        ("image,objects", lambda n: f",{n} 2 9 9 1", "may be boxes"),
    ],
)
def test_what_may_be_no_label_asks(header, row, seen):
    with pytest.raises(wb.WorkbenchError, match=f"(?s){seen}.*label_column"):
        wb.open_dataset(dataset(header, row, 60))


def test_a_label_beside_sizes_needs_no_naming():
    assert labels_of(wb.open_dataset(dataset("image,width,kind", lambda n: f",{n % 2},{KINDS[n % 3]}"))) == KINDS * 4


def test_where_an_image_came_from_is_not_the_class_of_its_boxes():
    data = wb.open_dataset(dataset("image,bbox,source", lambda n: f',"[2, 12, 9, 9]",farm {n % 2}'))
    assert data.class_names == ["object"]


@pytest.mark.parametrize("title", ["is_training_image", "in_train"])
def test_a_switch_is_the_split(title):
    data = wb.open_dataset(dataset(f"image,label,{title}", lambda n: f",{KINDS[n % 3]},{int(n > 1)}"))
    assert [one.filename for one in data.splits["test"]] == ["images/a0.jpg", "images/a1.jpg"]


def test_a_table_of_only_some_images_brings_a_warning():
    with pytest.warns(wb.WorkbenchWarning, match="only 6 of the 20"):
        wb.convert(dataset("image,label", lambda n: f",{KINDS[n % 3]}", 6, images=20), "out")


@pytest.mark.parametrize("kinds", [KINDS, ["0", "1", "2"]])
def test_boxes_between_the_image_and_its_class_need_no_header(kinds):
    data = wb.open_dataset(dataset("", lambda n: f",8,6,16,18,{kinds[n % 3]}"))
    assert labels_of(data) == kinds * 4
    np.testing.assert_allclose([one.boxes[0][:4] for one in data], [(0.25, 0.25, 0.5, 0.75)] * 12)


@pytest.mark.parametrize(
    ("first", "beside"),
    [
        (0, {"classes_txt": "moth\nant\nbee"}),
        (1, {"classes_txt": "moth\nant\nbee"}),
        (0, {"classes_txt": "name\nmoth\nant\nbee"}),
        (0, {"classes_txt": "1 moth\n2 ant\n3 bee"}),
        (0, {"categories_txt": "bee 2\nant 1\nmoth 0"}),
        (0, {"label_to_insect_json": json.dumps(dict(enumerate(KINDS)))}),
    ],
)
def test_a_file_of_names_names_the_numbers(first, beside):
    data = wb.open_dataset(dataset("image,label", lambda n: f",{first + n % 3}", **beside))
    assert labels_of(data) == KINDS * 4 and data.class_names == KINDS


def test_the_labels_show_that_a_first_line_is_a_class():
    data = wb.open_dataset(dataset("image,label", lambda n: f",{n % 3}", classes_txt="label\ncap\ncork"))
    assert data.class_names == ["label", "cap", "cork"]


def test_a_header_that_may_be_a_class_is_told():
    make_tree(".", {"names.txt": b"label\ncap\ncork"})
    with pytest.warns(wb.WorkbenchWarning, match="'label', is read as a header"):
        assert wb.Arrays([photo(0), photo(1)], [0, 1], "names.txt").class_names == ["cap", "cork"]


def test_numbered_names_do_not_label_numbered_images():
    make_tree("d", [f"all/{n:04}.jpg" for n in range(12)])
    rows = "".join(f"/{n:04}.jpg {n % 3}\n" for n in range(12))
    make_tree("d", {"train.txt": rows.encode(), "categories.txt": b"moth 0\nant 1\nbee 2"})
    assert [one.class_name for one in wb.open_dataset("d")] == KINDS * 4


def test_comments_are_no_header():
    make_tree("d", [f"images/a{n}.jpg" for n in range(6)])
    rows = "#Image CLASS-ID SIZE\n#ID: 1:3 for each kind\n" + "".join(f"a{n} {n % 3} {n % 2}\n" for n in range(6))
    make_tree("d", {"list.txt": rows.encode()})
    assert labels_of(wb.ImageList("d/list.txt", label_column=1)) == list("012012")
