"""A mapping of class names means what it says, and accents are spelled in one way."""

import json
import unicodedata

import numpy as np
import pytest

import workbench as wb
from tests.helpers import class_tree, encoded, make_tree, photo, write_records

CAFE = "café"
DECOMPOSED = unicodedata.normalize("NFD", CAFE)


def records(labels, **options):
    rows = [{"image": encoded(photo(n)), "label": label} for n, label in enumerate(labels)]
    return wb.open_records(write_records("a.tfrecord", rows), **options)


def arrays(labels, **options):
    return wb.Arrays([photo(n) for n in range(len(labels))], labels, **options)


def converted(labels, **options):
    folder = make_tree("numbers", [f"{label}/{n}.jpg" for n, label in enumerate(labels)])
    return wb.convert(folder, "out", **options).sorted_by("filename")


def names_of(data):
    return [example.class_name for example in data]


@pytest.mark.parametrize("opener", [records, arrays, converted])
@pytest.mark.parametrize(
    "mapping", [{"dog": 1, "cat": 0}, {1: "dog", 0: "cat"}, {"1": "dog", "0": "cat"}, {"dog": np.int64(1), "cat": 0}]
)
def test_a_mapping_names_the_labels_that_it_gives(opener, mapping):
    assert names_of(opener([0, 0, 1], class_names=mapping)) == ["cat", "cat", "dog"]


@pytest.mark.parametrize("opener", [records, arrays, converted])
def test_a_mapping_may_have_gaps(opener):
    assert names_of(opener([3, 3, 7], class_names={"dog": 3, "cat": 7})) == ["dog", "dog", "cat"]


def test_names_that_are_digits_are_not_taken_for_the_labels():
    assert names_of(arrays([0, 1], class_names={"1": 0, "0": 1})) == ["1", "0"]


def test_a_mapping_numbers_the_class_folders():
    data = wb.convert(class_tree("pets", cat=2, dog=2), "out", class_names={"cat": 1, "dog": 0})
    assert {example.class_name: example.label for example in data} == {"cat": 1, "dog": 0}


def test_conversion_refuses_numbers_that_it_would_have_to_shift():
    with pytest.raises(wb.WorkbenchError, match="count from 0"):
        wb.convert(class_tree("pets", cat=2, dog=2), "out", class_names={"cat": 1, "dog": 2})


@pytest.mark.parametrize("opener", [records, arrays, converted])
@pytest.mark.parametrize(
    "class_names, cause",
    [
        ({"cat", "dog"}, "is a set"),
        ({"cat": 0, "dog": 0}, "a different whole number"),
        ({"a": "cat", "b": "dog"}, "a different whole number"),
        ({0: "cat", 1: "cat"}, "more than once"),
        ({0: "cat"}, "do not cover|lack"),
        ([CAFE, DECOMPOSED], "more than once"),
        (2, "must be a list"),
    ],
)
def test_names_that_do_not_give_each_label_a_class_are_refused(opener, class_names, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        opener([0, 0, 1], class_names=class_names)


def coco():
    document = {
        "images": [{"id": n, "file_name": f"a{n}.jpg"} for n in range(2)],
        "categories": [{"id": 1, "name": CAFE}, {"id": 2, "name": DECOMPOSED}],
        "annotations": [{"image_id": n, "category_id": n + 1, "bbox": [2, 2, 9, 9]} for n in range(2)],
    }
    return {"instances.json": json.dumps(document)}


def voc():
    box = "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    template = "<annotation><object><name>{}</name>{}</object></annotation>"
    return {"a0.xml": template.format(CAFE, box), "a1.xml": template.format(DECOMPOSED, box)}


def yolo():
    return {"a0.txt": "0 0.5 0.5 0.5 0.5", "a1.txt": "0 0.5 0.5 0.5 0.5", "classes.txt": DECOMPOSED}


def webdataset():
    return {"a0.cls": CAFE, "a1.cls": DECOMPOSED}


def json_name_map():
    return {"train.csv": "file,label\na0.jpg,0\na1.jpg,0", "label_map.json": json.dumps({"0": DECOMPOSED})}


@pytest.mark.parametrize("layout", [coco, voc, yolo, webdataset, json_name_map])
def test_both_spellings_of_an_accent_are_one_class(layout):
    make_tree("d", ["a0.jpg", "a1.jpg"])
    folder = make_tree("d", {name: text.encode() for name, text in layout().items()})
    assert wb.open_dataset(folder).class_counts == {CAFE: 2}


@pytest.mark.parametrize("class_names", [None, [CAFE], [DECOMPOSED]])
def test_both_spellings_in_records_are_one_class(class_names):
    assert records([DECOMPOSED, CAFE], class_names=class_names).class_counts == {CAFE: 2}


def test_both_spellings_in_arrays_are_one_class():
    assert arrays([DECOMPOSED, CAFE]).class_counts == {CAFE: 2}


def test_a_filter_takes_either_spelling():
    assert len(wb.open_dataset(class_tree("d", **{CAFE: 2, "tea": 1})).filter(DECOMPOSED)) == 2
