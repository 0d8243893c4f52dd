"""Pipelines made by hand in NumPy, each with one known fault or none."""

import itertools

import cv2
import numpy as np
import pytest

import workbench as wb
from tests.helpers import photo, tf
from workbench import augment as aug

IMAGES = np.stack([photo(n, 32, 32) for n in range(160)]) / np.float32(255)
LABELS = np.repeat(range(4), 40)


def turned(image, degrees):
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((16, 16), degrees, 1), (32, 32))


CHANGES = {
    "flip": lambda image, draw: image[:, :: 1 if draw < 0.5 else -1],
    "brightness": lambda image, draw: np.clip(image + 0.2 * (draw - 0.5), 0, 1),
    "rotation": lambda image, draw: turned(image, 24 * (draw - 0.5)),
    "shift": lambda image, draw: np.pad(image, ((0, 0), (3, 3), (0, 0)), "reflect")[:, int(draw * 7) :][:, :32],
}


class Pipeline:
    def __init__(self, change="flip", *, by_batch=False, shuffles=True, reseeds=False, then=lambda images: images):
        self.change, self.by_batch, self.shuffles, self.then = CHANGES[change], by_batch, shuffles, then
        self.seeds = itertools.repeat(0) if reseeds else itertools.count()

    def __iter__(self):
        random = np.random.default_rng(next(self.seeds))
        for rows in (random.permutation(160) if self.shuffles else np.arange(160)).reshape(-1, 16):
            draws = np.resize(random.random(1 if self.by_batch else 16), 16)
            yield self.then(np.stack(list(map(self.change, IMAGES[rows], draws)))), LABELS[rows]


def kinds(pipeline, **options):
    return [finding.kind for finding in wb.lint(pipeline, **options)]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.slow
def test_one_draw_for_a_batch_is_told_from_one_for_each_image(change):
    assert kinds(Pipeline(change)) == []
    (finding,) = wb.lint(Pipeline(change, by_batch=True))
    assert finding.kind == "one-draw-a-batch" and change in finding.message


@pytest.mark.parametrize(
    ("then", "words"),
    [
        (lambda images: images / 255, "twice"),
        (lambda images: images * 255, "value_range"),
        (lambda images: (images * 255 - 0.45) / 0.22, "normalized"),
        (lambda images: images - 116, "mean"),
        (lambda images: images * 1.6 - 0.2, "Clip"),
        (lambda images: np.where(images > 0.85, np.nan, images), "NaN"),
    ],
)
def test_wrong_values(then, words):
    (finding,) = wb.lint(Pipeline(then=then))
    assert finding.kind == "out-of-range" and words in finding.message


@pytest.mark.slow
def test_usual_and_stated_ranges_pass():
    for then in (
        lambda x: 2 * x - 1,
        lambda x: x - 0.5,
        lambda x: (x**4 - 0.13) / 0.2,
        lambda x: (x - 0.45) / 0.22,
        lambda x: (255 * x).astype(np.uint8),
    ):
        assert kinds(Pipeline(then=then)) == []
    assert kinds(Pipeline(then=lambda images: 255 * images), value_range=(0, 255)) == []
    assert kinds(Pipeline(), value_range=(0, 255)) == kinds(Pipeline(), value_range=(-1, 1)) == ["out-of-range"]


def test_identical_epochs_and_class_order():
    assert kinds(Pipeline(reseeds=True)) == kinds(Pipeline(reseeds=True), count=40) == ["identical-epochs"]
    assert kinds(Pipeline(), count=140) == []
    assert kinds(Pipeline(shuffles=False)) == kinds(iter(Pipeline(shuffles=False))) == ["class-order"]
    assert kinds(Pipeline(shuffles=False), count=32) == ["class-order"]


@pytest.mark.parametrize("change", CHANGES)
def test_labels_that_are_shuffled_apart_from_their_images(change):
    class Apart(Pipeline):
        def __iter__(self):
            random = np.random.default_rng(next(self.seeds))
            return ((images, random.choice(LABELS, 16)) for images, _ in super().__iter__())

    assert kinds(Apart(change)) == ["labels-shuffled"]


def test_a_dataset_needs_its_recipe(records):
    with pytest.raises(wb.WorkbenchError, match="recipe"):
        wb.lint(records)


def test_rand_augment_behind_normalize(records):
    assert "range-mismatch" in kinds(records, recipe=wb.Recipe([aug.Resize(8), aug.Normalize(), aug.RandAugment()]))


def test_a_crop_with_no_room_and_a_recipe_with_no_size(records):
    assert kinds(records, recipe=wb.Recipe([aug.Resize(32), aug.RandomCrop(32)])) == ["crop-cannot-move"]
    assert kinds(records, recipe=wb.Recipe([aug.Flip()])) == ["no-fixed-size"]


@pytest.mark.framework
def test_tf_data():
    def flip(images, labels):
        return tf.image.random_flip_left_right(images), labels

    def flip_all(images, labels):
        return tf.cond(tf.random.uniform([], seed=1) < 0.5, lambda: images[:, :, ::-1], lambda: images), labels

    data = tf.data.Dataset.from_tensor_slices((IMAGES, LABELS))
    assert kinds(data.shuffle(160, seed=0).map(flip).batch(16)) == []
    assert kinds(data.map(flip).cache().shuffle(160, seed=0).batch(16)) == ["identical-epochs"]
    assert kinds(data.shuffle(160, seed=0).batch(48, drop_remainder=True)) == ["identical-epochs"]
    assert kinds(data.shuffle(160, seed=0).map(flip).repeat().batch(16)) == []
    assert kinds(data.shuffle(16, seed=0).map(flip).batch(16).repeat(), count=160) == ["class-order"]
    assert kinds(data.shuffle(160, seed=0).batch(16).map(flip_all)) == ["one-draw-a-batch"]


def test_a_small_shuffled_dataset_is_not_taken_for_one_in_class_order():
    def kinds(labels):
        images = np.random.default_rng(0).random((len(labels), 4, 4, 3), np.float32)
        return {finding.kind for finding in wb.lint(iter([(images, labels)]))}

    labels = np.arange(60) % 3
    assert not any("class-order" in kinds(np.random.default_rng(seed).permutation(labels)) for seed in range(300))
    assert "class-order" in kinds(np.sort(labels))
