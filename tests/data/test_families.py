"""An image, its copies and its group share a split, whoever plans it."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

import workbench as wb
from tests.helpers import class_tree, encoded, make_tree, photo, write_records

LEAKS = {"split-leak", "group-leak"}


def with_text(pixels, text):
    info = PngImagePlugin.PngInfo()
    info.add_text("Comment", text)
    return encoded(pixels, "PNG", pnginfo=info)


def versions(seed):
    """One photo, as it turns up in a scraped dataset."""
    image = Image.fromarray(photo(seed)).resize((96, 72), Image.Resampling.BICUBIC)
    return {
        "fine.jpg": encoded(image, quality=95),
        "coarse.jpg": encoded(image, quality=85),
        "first.png": with_text(image, "first"),
        "second.png": with_text(image, "second"),
        "small.jpg": encoded(image.resize((64, 48), Image.Resampling.LANCZOS), quality=95),
        "web.webp": encoded(image, "WEBP", quality=95),
    }


@pytest.fixture(scope="module")
def scraped(tmp_path_factory):
    """Twenty photos in two classes, each in six versions."""
    contents = {f"{'ab'[n % 2]}/{n}_{name}": data for n in range(20) for name, data in versions(n).items()}
    return make_tree(tmp_path_factory.mktemp("scraped"), contents)


def photo_of(example):
    return Path(example.filename).name.split("_")[0]


def number_of(example):
    """The copy of `7.jpg` is `107.jpg`."""
    return int(Path(example.filename).stem) % 100


def torn_families(data, family_of=photo_of):
    splits = defaultdict(set)
    for name, part in data.splits.items():
        for example in part:
            splits[family_of(example)].add(name)
    return [family for family, names in splits.items() if len(names) > 1]


def sizes(data):
    return {name: len(part) for name, part in data.splits.items()}


def leaks(data):
    return [finding for finding in wb.audit(data, progress=False) if finding.kind in LEAKS]


def with_mirror_images(first_folder, second_folder):
    files = {}
    for n in range(30):
        image = Image.fromarray(photo(n)).resize((96, 72), Image.Resampling.BICUBIC)
        files[f"{first_folder}/{n}.jpg"] = encoded(image, quality=95)
        files[f"{second_folder}/{100 + n}.jpg"] = encoded(ImageOps.mirror(image), quality=90)
    return make_tree("d", files | {f"other/{n}.jpg": encoded(photo(n)) for n in range(90, 95)})


@pytest.mark.parametrize("options", [{}, {"size": 32}], ids=str)
def test_a_photo_and_its_mirror_image_share_a_split(options):
    records = wb.convert(with_mirror_images("a", "a"), "out", **options).filter("a")
    assert sizes(records) == {"train": 48, "validation": 12}
    assert torn_families(records, number_of) == []


def with_stretched_copies(side):
    files = {}
    for n in range(30):
        image = Image.fromarray(photo(n)).resize((301, 203), Image.Resampling.BICUBIC)
        files[f"{'ab'[n % 2]}/{n}.jpg"] = encoded(image, quality=95)
        files[f"{'ab'[n % 2]}/{100 + n}.jpg"] = encoded(image.resize((side, side)), quality=95)
    return make_tree("d", files)


@pytest.mark.parametrize("side", [48, 64], ids=["to the stored size", "to another size"])
@pytest.mark.parametrize("size, fit", [(48, "crop"), ((30, 60), "crop"), (16, "crop"), (48, "pad"), (16, "pad")])
def test_a_photo_and_its_stretched_copy_share_a_split(size, fit, side):
    records = wb.convert(with_stretched_copies(side), "out", size=size, fit=fit)
    assert torn_families(records, number_of) == []
    assert sizes(records) == {"train": 48, "validation": 12}


def test_a_photo_and_its_stretched_copy_that_are_added_together_share_a_split():
    old = make_tree("old", {f"{'ab'[n % 2]}/{n}.jpg": encoded(photo(n)) for n in range(50, 60)})
    records = wb.extend(wb.convert(old, "first", size=48), with_stretched_copies(64), "out")
    assert torn_families(records, number_of) == []


@pytest.mark.parametrize("height, width", [(40, 1600), (2, 1000), (1000, 1), (1, 2), (51, 1999)])
@pytest.mark.parametrize("fit", ["crop", "pad"])
def test_a_strip_has_a_fingerprint_at_any_stored_size(height, width, fit):
    folder = make_tree("d", {f"a/{n}.jpg": encoded(photo(n, height, width)) for n in range(3)})
    assert wb.survey(folder, size=28, fit=fit).written == 3


def test_originals_are_compared_in_the_range_that_was_given():
    grays = [photo(n // 2, channels=1).astype(np.float32) + n % 2 for n in range(12)]
    scales = [1 / 255] * 6 + [200] * 6
    files = {f"a/{n}.tif": encoded(gray * scales[n], "TIFF") for n, gray in enumerate(grays)}
    assert len(wb.convert(make_tree("d", files), "out", size=16, value_range=(0, 1))) == 12


def test_a_mirror_image_in_another_class_is_no_copy():
    findings = wb.audit(with_mirror_images("left", "right"), progress=False)
    assert {finding.kind for finding in findings}.isdisjoint({"near-duplicate", "label-conflict"})


@pytest.mark.parametrize("options", [{}, {"size": 32}, {"encoding": "jpeg"}, {"encoding": "png", "size": 40}], ids=str)
def test_versions_of_one_photo_share_a_split(scraped, options):
    records = wb.convert(scraped, "out", **options)
    assert torn_families(records) == []
    assert sizes(records) == {"train": 96, "validation": 24}
    assert leaks(records) == []


def test_versions_of_one_photo_share_a_fold(scraped):
    for fold in wb.open_dataset(scraped).folds(5):
        assert torn_families(fold) == []
        assert sizes(fold) == {"train": 96, "validation": 24}


def test_copied_records_keep_copies_together_whatever_their_other_features():
    rows = [{"image": encoded(photo(n // 3)), "label": n // 3 % 2, "filename": f"{n // 3}_{n}.jpg"} for n in range(60)]
    records = wb.convert(write_records("theirs", rows), "out", layout="keep", train_size=0.5)
    assert torn_families(records) == []
    assert sizes(records) == {"train": 30, "validation": 30}


def test_near_copies_in_a_binary_share_a_split():
    planes = np.array([photo(n // 2, 32, 32).transpose(2, 0, 1).ravel() for n in range(80)])
    planes[1::2, 100] ^= 1
    np.column_stack([np.arange(80, dtype=np.uint8) // 2 % 2, planes]).tofile("data.bin")
    records = wb.convert(wb.CifarBin("data.bin", shape=(32, 32, 3)), "out", layout="simple")
    assert torn_families(records, lambda example: example.image[-1].tobytes()) == []
    assert sizes(records) == {"train": 64, "validation": 16}


@pytest.mark.parametrize("patch", [0, 3, 12], ids=lambda side: f"a thing of {side} pixels")
@pytest.mark.parametrize("options", [{}, {"size": 64, "encoding": "jpeg"}], ids=str)
@pytest.mark.slow
def test_frames_of_a_fixed_camera_split_in_the_asked_shares(patch, options):
    random = np.random.default_rng(0)
    scene = np.asarray(Image.fromarray(photo()).resize((128, 96), Image.Resampling.BICUBIC))
    frames = {}
    for number in range(100):
        pixels = scene + random.normal(0, 2, scene.shape)
        pixels[40 : 40 + patch, number : number + patch] = 255
        frames[f"{'ab'[number // 50]}/{number}_.png"] = encoded(pixels.clip(0, 255).astype(np.uint8), "PNG")
        if number % 10 == 0:
            frames[f"{'ab'[number // 50]}/{number}_copy.png"] = with_text(pixels.clip(0, 255).astype(np.uint8), "copy")
    records = wb.convert(make_tree("frames", frames), "out", **options)
    assert sizes(records) == {"train": 88, "validation": 22}
    assert torn_families(records) == []
    assert leaks(records) == []


@pytest.mark.parametrize("options", [{}, {"size": 32}], ids=str)
def test_many_versions_of_one_photo_are_no_scene(options):
    files = {f"a/{n}_.jpg": versions(n)["fine.jpg"] for n in range(1, 16)}
    image = Image.fromarray(photo()).resize((96, 72), Image.Resampling.BICUBIC)
    files |= {f"a/0_{quality}.jpg": encoded(image, quality=quality) for quality in range(50, 100, 5)}
    records = wb.convert(wb.ImageFolder(make_tree("in", files)), "out", **options)
    assert torn_families(records) == []
    assert sizes(records) == {"train": 20, "validation": 5}


def noisy(scene, count):
    frames = scene + np.random.default_rng(0).normal(0, 3, (count, *scene.shape))
    return list(frames.clip(0, 255).astype(np.uint8))


def test_frames_of_several_cameras_are_shared_out_evenly():
    images = [frame for camera in range(6) for frame in noisy(photo(camera), 20)]
    folds = wb.Arrays(images, [0] * 120).folds(5)
    assert [len(fold.splits["validation"]) for fold in folds] == [24] * 5


def test_short_clips_among_many_stay_whole():
    images = [frame for clip in range(10) for frame in noisy(photo(clip), 10)]
    for fold in wb.Arrays(images, [0] * 100).folds(5):
        assert torn_families(fold, lambda example: example.index // 10) == []


def test_a_small_class_that_is_all_one_pattern_is_split():
    images = [frame for pattern in range(3) for frame in noisy(photo(pattern), 5)]
    survey = wb.survey(wb.Arrays(images, np.repeat(range(3), 5)))
    assert survey.counts["validation"] == {"0": 1, "1": 1, "2": 1}


@settings(max_examples=25)
@given(
    examples=st.lists(st.tuples(st.integers(0, 2), st.integers(0, 40), st.integers(0, 60)), min_size=20, max_size=60),
    cuts=st.tuples(st.integers(1, 100), st.integers(1, 100)),
    seed=st.integers(0, 99),
)
def test_no_family_is_in_two_splits_for_any_seed_and_shares(tmp_path_factory, examples, cuts, seed):
    folder = tmp_path_factory.mktemp("families")
    rows = ["file,label,patient"]
    for number, (label, image, patient) in enumerate(examples):
        make_tree(folder, {f"{image}_{number}.png": with_text(photo(image), str(number))})
        rows.append(f"{image}_{number}.png,class {label},p{patient}")
    (folder / "labels.csv").write_text("\n".join(rows))
    data = wb.ImageList(folder / "labels.csv", group_column="patient")
    shares = {"train_size": min(cuts) / 100, "test_size": 1 - max(cuts) / 100}
    try:
        plans = [wb.convert(data, folder / "out", seed=seed, progress=False, **shares), *data.folds(2, seed=seed)]
    except wb.WorkbenchError as error:
        assert "group" in str(error)
        return
    for plan in plans:
        assert len(plan) == len(examples)
        assert torn_families(plan) == []
        assert torn_families(plan, lambda example: example.group) == []


@settings(max_examples=25)
@given(
    counts=st.lists(st.integers(3, 40), min_size=1, max_size=4),
    cuts=st.tuples(st.integers(0, 100), st.integers(0, 100)),
    seed=st.integers(0, 99),
)
def test_each_class_is_split_as_near_to_the_shares_as_it_can_be(counts, cuts, seed):
    shares = dict(zip(("train", "validation", "test"), np.diff([0, *sorted(cuts), 100]) / 100, strict=True))
    labels = np.repeat(np.arange(len(counts)), counts)
    images = np.random.default_rng(0).integers(0, 256, (len(labels), 8, 8, 3), np.uint8)
    options = {"train_size": shares["train"], "test_size": shares["test"], "seed": seed, "progress": False}
    survey = wb.survey(wb.Arrays(images, labels), **options)
    assert survey.counts.keys() == {name for name, share in shares.items() if share}
    for name, by_class in survey.counts.items():
        assert min(by_class.values()) > 0
        assert np.abs(np.array(list(by_class.values())) - shares[name] * np.array(counts)).max() <= 2


def patient_folders(patients):
    return make_tree("scans", [f"{name}/patient_{n:03}/{k}.jpg" for n, name in enumerate(patients) for k in range(5)])


def test_each_class_with_two_patients_is_trained_on_and_validated():
    records = wb.convert(patient_folders("aabb"), "out")
    assert [part.class_counts for part in records.splits.values()] == [{"a": 5, "b": 5}] * 2
    assert torn_families(records, lambda example: example.group) == []


def test_too_few_groups_are_refused_and_can_be_turned_off():
    data = wb.open_dataset(patient_folders("ab"), group_column="folder")
    with pytest.raises(wb.WorkbenchError, match="only 2 groups.*group_column=False"):
        wb.convert(data, "out")
    records = wb.convert(wb.open_dataset("scans", group_column=False), "out")
    assert sizes(records) == {"train": 8, "validation": 2}
    assert {example.group for example in records} == {None}


def test_several_columns_that_may_be_the_group_are_asked_about():
    make_tree(".", [f"{n}.jpg" for n in range(40)])
    rows = [f"{n}.jpg,{'ab'[n // 20]},p{n // 4},s{n % 9}" for n in range(40)]
    Path("labels.csv").write_text("\n".join(["file,label,patient_id,session_id", *rows]))
    with pytest.raises(wb.WorkbenchError, match="(?s)'patient_id', 'session_id'.*group_column='patient_id'"):
        wb.convert("labels.csv", "out")
    with pytest.raises(wb.WorkbenchError, match="group_column="):
        wb.open_dataset("labels.csv").folds()
    assert len(wb.convert(wb.open_dataset("labels.csv", group_column="patient_id"), "out").splits) == 2


def names_in(part):
    return sorted(example.filename for example in part)


def test_a_test_split_stays_unless_a_test_size_is_given():
    records = wb.convert(class_tree("in", a=20, b=20), "three", train_size=0.5, test_size=0.25)
    again = wb.convert(records, "again", train_size=0.8)
    assert names_in(again.splits["test"]) == names_in(records.splits["test"])
    assert sizes(again) == {"train": 24, "validation": 6, "test": 10}
    assert sizes(wb.convert(records, "two", train_size=0.8, test_size=0)) == {"train": 32, "validation": 8}


def test_records_that_are_all_test_can_be_split():
    path = write_records("test.tfrecord", [{"image": encoded(photo(n)), "label": n % 2} for n in range(20)])
    assert sizes(wb.convert(path, "out", train_size=0.8)) == {"train": 16, "validation": 4}


def test_copies_of_a_kept_test_split_are_not_split_into_training():
    files = {f"train/{'ab'[n % 2]}/{n}_.jpg": versions(n)["fine.jpg"] for n in range(20)}
    files |= {f"test/{'ab'[n % 2]}/{n}_.jpg": versions(n)["coarse.jpg"] for n in range(16, 24)}
    records = wb.convert(make_tree("in", files), "kept")
    assert torn_families(wb.convert(records, "again", train_size=0.8)) == []
    for fold in records.folds(2):
        assert torn_families(fold) == []
        assert names_in(fold.splits["test"]) == names_in(records.splits["test"])


def test_images_with_boxes_are_padded_unless_a_fit_is_given():
    make_tree(".", {f"{n}.jpg": encoded(photo(n, 20, 80)) for n in range(4)})
    rows = [f"{n}.jpg,bee,0,2,10,12" for n in range(4)]
    Path("boxes.csv").write_text("\n".join(["file,class,xmin,ymin,xmax,ymax", *rows]))
    assert [len(example.boxes) for example in wb.convert("boxes.csv", "padded", size=16)] == [1] * 4
    assert [len(example.boxes) for example in wb.convert("boxes.csv", "cropped", size=16, fit="crop")] == [0] * 4


def test_the_fingerprints_of_a_large_dataset_are_taken_once(monkeypatch):
    monkeypatch.setattr("workbench.data.copies._CACHED_FROM", 10)
    data = wb.open_dataset(class_tree("in", a=10, b=10))
    stages = [set(), set(), set()]
    data.folds(2, progress=lambda progress: stages[0].add(progress.stage))
    data.folds(2, progress=lambda progress: stages[1].add(progress.stage))
    make_tree("in", {"a/0.jpg": encoded(photo(99))})
    wb.open_dataset("in").folds(2, progress=lambda progress: stages[2].add(progress.stage))
    assert ["Fingerprinting images" in names for names in stages] == [True, False, True]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flower_photos", "eggs", "records/tfds-mnist"])
def test_real_datasets_split_four_to_one_with_no_leak(real_data, name):
    kept = wb.convert(real_data / name, "kept", progress=False)
    records = wb.convert(kept, "out", train_size=0.8, test_size=0, progress=False)
    assert len(records.splits["validation"]) / len(records) == pytest.approx(0.2, abs=0.005)
    assert leaks(records) == []
