import numpy as np
import pytest
from PIL import Image, ImageFilter

import workbench as wb
from tests.helpers import encoded, photo, write_records
from workbench import samples


@pytest.mark.slow
def test_every_planted_fault_is_found_and_nothing_else():
    records = wb.open_records(samples.faulty_flowers("faulty"))
    findings = wb.audit(records)
    names = [
        (f.kind, sorted(records[index].filename.split("/")[1] for index in f.records))
        for f in findings
        if f.kind not in ("imbalance", "class-order")
    ]
    assert sorted(names) == [
        ("duplicate", ["copy.jpg", "daisy_000.jpg"]),
        ("duplicate", ["daisy_002.jpg", "misfiled.jpg"]),
        ("duplicate", ["roses_003.jpg", "seen_before.jpg"]),
        ("label-conflict", ["daisy_002.jpg", "misfiled.jpg"]),
        ("low-quality", ["icon.jpg"]),
        ("low-quality", ["night.jpg"]),
        ("low-quality", ["placeholder.jpg"]),
        ("low-quality", ["shaky.jpg"]),
        ("near-duplicate", ["dandelion_001.jpg", "smaller.jpg"]),
        ("split-leak", ["roses_003.jpg", "seen_before.jpg"]),
        ("undecodable", ["half.jpg"]),
    ]
    assert [finding.kind for finding in findings[-2:]] == ["imbalance", "class-order"]
    assert findings._repr_html_().count("<img") > 20


def test_a_valid_dataset_raises_nothing(records):
    assert wb.audit(records) == []


def test_dark_and_tiny_are_normal_where_all_images_are():
    rows = [{"image": encoded(photo(n, 16, 16) // 10, "PNG"), "label": n % 2} for n in range(20)]
    assert wb.audit(write_records("night", rows)) == []


@pytest.mark.slow
def test_the_real_flowers_have_their_one_known_copy(real_data):
    records = wb.convert(real_data / "flower_photos", "out")
    (duplicate,) = [finding for finding in wb.audit(records) if finding.kind == "duplicate"]
    first, second = records.select(duplicate.records)
    assert first.class_name == second.class_name == "sunflowers"
    np.testing.assert_array_equal(first.image, second.image)


def test_softened_photos_are_told_from_soft_backgrounds(real_data):
    photos = [Image.open(path).convert("RGB") for path in sorted(real_data.glob("flower_photos/*/*.jpg"))[::25]]
    photos[:8] = [one.filter(ImageFilter.GaussianBlur(one.width / 50)) for one in photos[:8]]
    rows = [{"image": encoded(np.asarray(one), "JPEG"), "label": n % 2} for n, one in enumerate(photos)]
    (blurred,) = wb.audit(write_records("soft", rows))
    assert (blurred.kind, blurred.records) == ("low-quality", list(range(8)))
