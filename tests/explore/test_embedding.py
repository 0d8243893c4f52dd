import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import workbench as wb
from tests.helpers import encoded, make_tree, photo
from workbench.explore import alignment, embedding, neighbors
from workbench.explore.embedding import Embeddings
from workbench.image.stored import StoredImage


def separate_classes(count=150, errors=9, names=("ant", "bee", "cat")):
    """Made-up vectors in a cluster for each class, and the true class of each example whose label was changed."""
    random = np.random.default_rng(0)
    true = np.arange(count) % len(names)
    vectors = random.normal(size=(len(names), 64))[true] + random.normal(size=(count, 64))
    given, wrong = true.copy(), random.choice(count, errors, replace=False)
    given[wrong] = (true[wrong] + 1) % len(names)
    data = wb.open_dataset(wb.Arrays([photo(n, 8, 8) for n in range(count)], [names[one] for one in given]))
    space = Embeddings(data, vectors.astype(np.float32), np.arange(count, dtype=np.uint64), [])
    return space, {int(index): names[true[index]] for index in wrong}


@pytest.mark.parametrize("errors", [0, 9, 30])
@pytest.mark.parametrize("landmarks", [2500, 60])
def test_wrong_labels_are_found_with_their_true_class(errors, landmarks, monkeypatch):
    monkeypatch.setattr(neighbors, "LANDMARKS", landmarks)
    monkeypatch.setattr(neighbors, "DIMENSIONS", landmarks // 10)
    space, wrong = separate_classes(errors=errors)
    suspects = space.suspect_labels(progress=False)
    assert dict(zip(suspects.indices.tolist(), suspects.suggestions, strict=True)) == wrong
    assert suspects[::-1].suggestions == suspects.suggestions[::-1]


def with_copies(space, positions, change):
    """Some of its examples once more, identical or with their vectors moved a little."""
    rows = np.concatenate([np.arange(len(space)), positions])
    moves = change * np.random.default_rng(2).normal(size=(len(rows), 64)).astype(np.float32)
    data = wb.open_dataset(wb.Arrays([photo(0, 8, 8)] * len(rows), [space.data[int(row)].class_name for row in rows]))
    return Embeddings(
        data, space.vectors[rows] + moves, (np.arange(len(rows)) if change else rows).astype(np.uint64), []
    ), rows


@pytest.mark.parametrize(("times", "change"), [(1, 0), (15, 0), (1, 0.2), (3, 0.2)])
def test_copies_do_not_confirm_each_others_labels(times, change):
    space, wrong = separate_classes()
    for copied in (range(150), list(wrong)):
        larger, rows = with_copies(space, np.tile(copied, times), change)
        assert (
            sorted(larger.suspect_labels(progress=False).indices) == np.flatnonzero(np.isin(rows, list(wrong))).tolist()
        )


def test_many_copies_of_one_image_neither_make_outliers_nor_hide_one():
    space, _ = separate_classes(errors=0)
    space.vectors[7] = np.random.default_rng(5).normal(size=64)
    larger, rows = with_copies(space, [3] * 200 + [7] * 20, 0)
    assert set(rows[larger.outliers(progress=False).indices]) == set(space.outliers(progress=False).indices) >= {7}


def test_labels_that_say_nothing_of_the_images_accuse_nobody():
    space, _ = separate_classes()
    space.vectors = np.random.default_rng(1).normal(size=space.vectors.shape).astype(np.float32)
    assert len(space.suspect_labels(progress=False)) <= 3


def test_too_few_labels_are_refused():
    with pytest.raises(wb.WorkbenchError, match="two classes of at least 5"):
        separate_classes(9, 0)[0].suspect_labels()


def test_similar_images_and_outliers():
    space, _ = separate_classes(errors=0)
    space.vectors[7] = np.random.default_rng(5).normal(size=64)
    space.vectors[20] = space.vectors[11] * 1.01
    assert space.similar(space.data[11], 5).indices[0] == 20 and space.outliers(progress=False).indices[0] == 7
    assert {example.class_name for example in space.similar(3)} == {"ant"} and len(space.similar(3, 999)) == 149
    with pytest.raises(wb.WorkbenchError, match="not among"):
        space.similar(wb.Arrays([photo(500)])[0])


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2, 6])
def test_a_map_of_few_images_has_a_point_for_each(count):
    points = separate_classes(count, 0)[0].map(progress=False).points
    assert len(np.unique(points, axis=0)) == count
    assert points.shape == (count, 2) and points.min() >= 0 and points.max() <= 1


@pytest.mark.slow
def test_the_map_keeps_classes_together(monkeypatch):
    monkeypatch.setattr(neighbors, "LANDMARKS", 90)
    points = separate_classes(150, 0)[0].map(progress=False).points
    assert points.shape == (150, 2) and points.min() >= 0 and points.max() <= 1
    centers = np.array([points[label::3].mean(axis=0) for label in range(3)])
    nearest = np.linalg.norm(points[:, None] - centers, axis=2).argmin(axis=1)
    assert (nearest == np.arange(150) % 3).all()


def test_altered_copies_align_and_another_subject_on_one_background_does_not(flowers):
    def marked(image):
        return alignment.both_ways(StoredImage(np.asarray(image.convert("RGB"))))

    texture = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    one = Image.fromarray(texture).resize((320, 240), Image.Resampling.BICUBIC)
    other = one.copy()
    other.paste(Image.open(next(flowers.glob("roses/*"))).resize((130, 130)), (90, 50))
    for changed, words in (
        (ImageOps.mirror(one), "mirrored"),
        (one.crop((30, 20, 280, 200)), "cropped"),
        (ImageOps.mirror(one).crop((30, 20, 280, 200)), "mirrored and cropped"),
        (one.convert("L"), "recolored"),
        (other, None),
    ):
        assert alignment.change_between(marked(one)[0], marked(changed)) == words


@pytest.mark.framework
def test_vectors_are_cached_by_content_and_a_cancelled_job_goes_on(flowers, weights, monkeypatch):
    def cancel(progress):
        if progress.stage == "Embedding" and progress.done:
            raise KeyboardInterrupt

    monkeypatch.setenv("WORKBENCH_CACHE", "cache")
    monkeypatch.setattr("workbench.explore.embedding.SIDE", 96)
    with pytest.raises(KeyboardInterrupt):
        wb.embed(flowers, weights, progress=cancel)
    seen = []
    space = wb.embed(flowers, weights, progress=seen.append)
    assert {one.total for one in seen if one.stage == "Embedding"} == {60 - 32}

    shutil.copytree(flowers, "moved")
    first = space.data[0]
    mirrored = io.BytesIO()
    ImageOps.mirror(Image.fromarray(first.image)).save(mirrored, "PNG")
    make_tree("moved", {"tulips/mirrored.png": mirrored.getvalue(), "tulips/cut.png": mirrored.getvalue()[:900]})
    with pytest.warns(wb.WorkbenchWarning, match="cut.png"):
        moved = wb.embed("moved", weights, progress=seen.append)
    assert seen[-1].total == 2 and len(moved) == 61
    np.testing.assert_array_equal(moved.vectors[0], space.vectors[0])

    found = {one.kind: one.message for one in wb.audit("moved", embeddings=moved, progress=False)}
    assert first.filename in found["label-conflict"] and "the same image, mirrored" in found["near-duplicate"]
    make_tree("split", {"train/a/1.png": encoded(first.image), "test/roses/1.png": mirrored.getvalue()})
    shutil.copytree(Path(flowers, "roses"), "split/train/roses")
    findings = wb.audit("split", embeddings=wb.embed("split", weights, progress=False), progress=False)
    [leak] = (finding.message for finding in findings if finding.kind == "split-leak")
    assert "keep it in one split only" in leak, "training does not recognize a mirrored copy in another class"
    with pytest.raises(wb.WorkbenchError, match="Embed moved itself"):
        wb.audit("moved", embeddings=space)
    for path in Path("cache").rglob("*.npz"):
        path.write_bytes(path.read_bytes()[:-99])
    np.testing.assert_allclose(wb.embed(space.data[:2], weights, progress=False).vectors, space.vectors[:2], atol=0.02)


@pytest.mark.framework
def test_wrong_labels_are_found_among_real_photos(real_data, weights):
    eggs = wb.open_dataset(real_data / "eggs")[::2]
    labels, wrong = [example.class_index for example in eggs], set(range(0, len(eggs), 11))
    given = [(label + (at in wrong)) % 4 for at, label in enumerate(labels)]
    space = wb.embed(wb.Arrays([example.image for example in eggs], given), weights, progress=False)
    found = set(space.suspect_labels(progress=False).indices.tolist())
    assert 2 * len(found & wrong) / (len(found) + len(wrong)) > 0.85


def test_a_transparent_image_is_cached_apart_for_each_background():
    dark, white = (np.zeros((16, 16, 4), np.uint8) for _ in range(2))
    dark[4:12, 4:12] = 40, 40, 40, 255
    white[4:12, 4:12] = 255
    alone, beside_white = wb.Arrays([encoded(dark, "PNG")]), wb.Arrays([encoded(dark, "PNG"), encoded(white, "PNG")])
    assert not np.array_equal(alone[0].image, beside_white[0].image)
    assert embedding._content_keys(alone, False)[0] != embedding._content_keys(beside_white, False)[0]
