"""`sample`, `filter`, `crops`, `example.split`, and decisions on a finding's records."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.helpers import encoded, make_tree, photo


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.floats(0, 1), st.integers(0, 9))
def test_a_sample_has_each_class_in_proportion(sizes, share, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    data = wb.Arrays(np.zeros((len(labels), 4, 4, 3), np.uint8), labels)
    count = round(share * len(data))
    sample = data.sample(count, seed=seed)
    assert len(set(sample.indices)) == count
    assert (np.abs(np.array(list(sample.class_counts.values())) - np.multiply(sizes, count / len(data))) < 1).all()


def test_a_samples_seed_decides_it(records):
    first, again, other = (records.sample(30, seed=seed).indices.tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert len(records.sample(30).splits["validation"]) == 5


def test_filter_takes_several_classes_and_a_function(records):
    picked = records.filter(["roses", "daisy"], where=lambda example: example.split == "validation")
    assert sorted(example.class_name for example in picked) == ["daisy", "daisy", "roses", "roses"]
    assert eval(repr(picked._origin)).indices.tolist() == picked.indices.tolist()
    with pytest.raises(wb.WorkbenchError, match="'rose'"):
        records.filter(["rose"])


def test_crops_are_the_boxes_pixels_and_those_of_one_image_share_a_split():
    images = [photo(number, 40, 60) for number in range(10)]
    boxes = [([6, 4, 12, 20], 1), ([50, 30, 10, 10], 2)]
    document = {
        "images": [{"id": n, "file_name": f"{n}.png", "height": 40, "width": 60} for n in range(10)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [{"image_id": n, "bbox": box, "category_id": label} for n in range(10) for box, label in boxes],
    }
    files = {f"{number}.png": encoded(image, "PNG") for number, image in enumerate(images)}
    data = wb.open_dataset(make_tree("coco", files | {"annotations.json": json.dumps(document).encode()}))
    crops = data.crops()
    assert crops.class_counts == {"cat": 10, "dog": 10}
    document["annotations"].pop(0)
    fewer = wb.open_dataset(make_tree("fewer", files | {"annotations.json": json.dumps(document).encode()}))
    assert [crop.label for crop in fewer[:1].crops()] == [crops[1].label]
    assert np.array_equal(crops[0].image, images[0][4:24, 6:18])
    assert np.array_equal(eval(repr(data.crops(margin=0.5)._origin))[1].image, images[0][25:, 45:])
    records = wb.convert(crops, "crops")
    assert len({(example.group, example.split) for example in records}) == 10
    split = wb.convert(data, "boxes")
    assert [crop.split for crop in split.crops()[::2]] == [example.split for example in split]


def test_a_findings_records_can_be_dropped_in_part():
    data = wb.Arrays([photo(0), photo(1), photo(0), photo(0)], ["a", "b", "a", "a"])
    (finding,) = (finding for finding in wb.audit(data) if finding.kind == "duplicate")
    decisions = wb.Decisions("decisions.json")
    decisions.drop(finding.records)
    decisions.keep(finding.records[0])
    assert [decision.record for decision in decisions] == [2, 3]
    assert len(wb.convert(data, "clean", decisions=decisions)) == 2
    assert json.dumps(finding.records) == "[0, 2, 3]"
    with pytest.raises(wb.WorkbenchError, match="is not an example"):
        decisions.drop([1])
