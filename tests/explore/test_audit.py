import numpy as np
import pytest
from PIL import Image, ImageFilter

import workbench as wb
from tests.helpers import encoded, photo, write_records
from workbench import samples
from workbench.data import copies
from workbench.image.stored import StoredImage
from workbench.samples.lesson_data import faulty_splits


@pytest.mark.slow
def test_every_planted_fault_is_found_and_nothing_else():
    records = wb.open_records(samples.faulty_flowers("faulty"))
    findings = wb.audit(records)
    splits = faulty_splits(samples.flowers()._catalog).values()
    origins = [photo.origin.split("/")[-1] for photos in splits for photo in photos]
    names = [
        (f.kind, sorted(origins[index] for index in f.records))
        for f in findings
        if f.kind not in ("imbalance", "class-order")
    ]
    assert sorted(names) == [
        ("duplicate", ["copy", "daisy_000.jpg"]),
        ("duplicate", ["daisy_002.jpg", "misfiled"]),
        ("duplicate", ["roses_003.jpg", "seen before"]),
        ("label-conflict", ["daisy_002.jpg", "misfiled"]),
        ("low-quality", ["icon"]),
        ("low-quality", ["night"]),
        ("low-quality", ["placeholder"]),
        ("low-quality", ["shaky"]),
        ("near-duplicate", ["dandelion_001.jpg", "smaller"]),
        ("split-leak", ["roses_003.jpg", "seen before"]),
        ("undecodable", ["half"]),
    ]
    assert [finding.kind for finding in findings[-2:]] == ["imbalance", "class-order"]
    assert findings._repr_html_().count("<img") > 20


def test_a_valid_dataset_raises_nothing(records):
    assert wb.audit(records) == []


@pytest.mark.parametrize("in_memory", [1, 1 << 30])
def test_frames_of_a_fixed_camera_are_decoded_twice_and_their_one_copy_is_found(monkeypatch, in_memory):
    scene = np.asarray(Image.fromarray(photo()).resize((128, 96), Image.Resampling.BICUBIC))
    frames = [scene.copy() for _ in range(48)]
    for frame, (row, column) in zip(frames, np.ndindex(6, 8), strict=True):
        patch = frame[16 * row : 16 * row + 16, 16 * column : 16 * column + 16]
        patch[:] = np.clip(patch + np.array([100, -50, 0]), 0, 255)  # which leaves it about as bright
    images = [encoded(frame, "PNG") for frame in frames]
    images.insert(21, encoded(frames[20], quality=95))
    data, decodings, stages, decode = wb.Arrays(images), [], {}, StoredImage.decode
    monkeypatch.setattr(copies, "_CLOSE_UPS_IN_MEMORY", in_memory)
    monkeypatch.setattr(StoredImage, "decode", lambda *arguments: decodings.append(1) or decode(*arguments))
    findings = wb.audit(data, progress=lambda progress: stages.update({progress.stage: progress}))
    assert [list(finding.records) for finding in findings] == [[20, 21]]
    assert stages["Comparing similar images"].done > 4 * len(images) and len(decodings) <= 2 * len(images)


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
