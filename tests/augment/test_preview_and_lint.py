import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.helpers import distance, photo, tf
from workbench import augment as aug


def test_views(records):
    recipe = wb.Recipe([aug.Resize(32), aug.Rotate(30), aug.Contrast(0.5, 2), aug.Clip()])
    batch, draws, steps, extremes, pairs = (
        wb.preview(records, recipe, count=4, view=view)
        for view in ("batch", "draws", "steps", "extremes", "evaluation")
    )
    example = records[batch.indices[0]]
    _, turn, contrast, _ = batch.params[0]
    assert (
        batch.captions[0] == f"{example.class_name}\nrotated {turn['degrees']:.0f}°, contrast ×{contrast['factor']:.2f}"
    )
    np.testing.assert_array_equal(
        draws.images[3], wb.preview(records.select([example.index]), recipe, epoch=3).images[0]
    )
    assert distance(steps.images[0], example.image / 255).max() < 1e-6
    np.testing.assert_array_equal(steps.images[-1], batch.images[0])
    assert [caption.split("\n")[-1] for caption in extremes.captions] == [
        "no random change",
        "rotated -30°",
        "rotated 30°",
        "contrast ×0.50",
        "contrast ×2.00",
    ]
    np.testing.assert_array_equal(pairs.images[:2], [batch.images[0], steps.images[1]])


def test_rescaled_images_are_shown_faithfully(records):
    def shown(*steps, **options):
        return np.array(
            [pixels for pixels, _ in wb.preview(records, wb.Recipe([aug.Resize(32), *steps]), **options)._grid.tiles]
        )

    assert distance(shown(aug.Normalize()), shown()).max() <= 1
    assert abs(shown(aug.Standardize()).mean() - 127.5) < 3
    values = wb.preview(records, wb.Recipe([aug.Resize(32), aug.Brightness(0.5)])).images
    is_marked = (shown(aug.Brightness(0.5), mark_range=True) == (255, 0, 255)).all(axis=3)
    assert is_marked.any()
    np.testing.assert_array_equal(is_marked, (values.max(axis=3) > 1.0001) & (values.min(axis=3) >= -0.0001))


@pytest.mark.parametrize("view", ["batch", "draws", "evaluation"])
def test_recipes_stand_side_by_side_on_the_same_images(records, view):
    recipes = {"light": wb.Recipe.light(16), "mixed": wb.Recipe([aug.Resize(16), aug.MixUp()])}
    both = wb.preview(records, recipes, count=4, view=view, seed=3)
    for column, (name, recipe) in enumerate(recipes.items()):
        alone = wb.preview(records, recipe, count=4, view=view, seed=3)
        np.testing.assert_array_equal(both.images[column::2], alone.images)
        assert both.captions[column::2] == [f"{name}: {caption}" for caption in alone.captions]
    assert both.labels.shape == (8, 5)


def test_with_no_recipe_images_are_shown_as_they_are(records):
    shown = wb.preview(records, count=2)
    assert distance(shown.images[1], records[shown.indices[1]].image / 255).max() < 1e-6
    example = records.splits["validation"][3]
    assert wb.preview(example).filenames == [example.filename]
    assert len(wb.preview(example, wb.Recipe.light(8), view="draws", count=3).images) == 3


def test_the_grid_is_saved_as_a_png(records):
    wb.preview(records, wb.Recipe([aug.Resize(8), aug.Apply(np.zeros_like)]), count=4).save("grid.png")
    assert (np.asarray(Image.open("grid.png")) == 0).all(axis=2).sum() >= 4 * 200 * 200


SIZED = aug.Resize(64)


@pytest.mark.parametrize(
    ("steps", "kinds"),
    [
        ([SIZED, aug.Brightness(), aug.Standardize()], ["no-effect"]),
        ([SIZED, aug.Brightness(), aug.Clip(), aug.Standardize()], []),
        ([SIZED, aug.Hue(30), aug.Rotate(0), aug.Flip(p=0), aug.Cutout(p=0.01)], ["no-effect"] * 2),
        ([SIZED, aug.Saturation(), aug.Greyscale()], ["no-effect"]),
        ([SIZED, aug.Brightness(0.3)], ["out-of-range"]),
        ([SIZED, aug.Brightness(1), aug.Clip()], ["washed-out"]),
        ([SIZED, aug.Contrast(0, 0.3)], ["washed-out"]),
        ([SIZED, aug.Standardize(), aug.Clip()], ["washed-out"]),
        ([SIZED, aug.RandomCrop(70)], ["crop-too-large"]),
        ([SIZED, aug.Zoom(1.5, 2)], ["zoom-mismatch"]),
    ],
)
def test_lint(records, steps, kinds):
    assert [finding.kind for finding in wb.lint(records, wb.Recipe(steps))] == kinds


def test_lint_finds_the_classic_faults_and_passes_the_light_preset(records):
    findings = {finding.kind: finding for finding in wb.lint(records, wb.Recipe.classic(), count=50)}
    assert "Brightness" in findings["no-effect"].message
    assert set(findings["crop-too-large"].records) == {
        e.index for e in records.splits["train"] if min(e.image.shape[:2]) < 227
    }
    assert "zoom-mismatch" in findings
    assert wb.lint(records, wb.Recipe.light()) == []


@pytest.mark.slow
def test_lint_on_the_real_flowers(real_data):
    records = wb.convert(real_data / "flower_photos", "out")
    for seed in range(3):
        assert wb.lint(records, wb.Recipe.light(), seed=seed) == []
        assert {"no-effect", "crop-too-large", "zoom-mismatch"} <= {
            f.kind for f in wb.lint(records, wb.Recipe.classic(), seed=seed)
        }


IMAGES, LABELS = np.stack([photo(n, 10, 14) for n in range(6)]), np.arange(6) % 2
IMAGES[0, 0, 0], IMAGES[0, 0, 1] = 0, 255
BATCHES = {
    "tuple": lambda: (IMAGES, LABELS),
    "list": lambda: [IMAGES / 255, LABELS],
    "channels first": lambda: (IMAGES.transpose(0, 3, 1, 2) / 127.5 - 1, LABELS),
    "standardized, one-hot": lambda: (IMAGES / 50 - 2, np.eye(2)[LABELS]),
    "text labels": lambda: tf.data.Dataset.from_tensor_slices((IMAGES, ["a", "b"] * 3)).batch(4),
    "unbatched dicts": lambda: tf.data.Dataset.from_tensor_slices(
        {"id": range(6), "mask": 0 * IMAGES[..., :1], "photo": IMAGES, "label": LABELS}
    ),
    "nested": lambda: (
        tf.data.Dataset.from_tensor_slices(({"x": IMAGES.astype("f4")}, LABELS, ["f"] * 6)).batch(2).repeat()
    ),
}


@pytest.mark.framework
@pytest.mark.parametrize("form", BATCHES)
def test_show_batch_draws_anything(form):
    shown = wb.show_batch(BATCHES[form](), count=6, class_names=["a", "b"])
    assert shown.labels == ["a", "b"] * 3
    assert distance([pixels for pixels, _ in shown._grid().tiles], IMAGES).max() <= 1
    assert f"from {np.min(shown.images):.4g} to {np.max(shown.images):.4g}" in repr(shown)


@pytest.mark.framework
def test_show_batch_takes_bare_arrays_and_explains_the_rest():
    for batch, count in ((IMAGES[0], 1), (IMAGES[..., 0], 6), (list(IMAGES), 6), (list(IMAGES[:2]), 2)):
        assert [image.shape[:2] for image in wb.show_batch(batch).images] == [(10, 14)] * count
    with pytest.raises(wb.WorkbenchError, match="Decode the images first"):
        wb.show_batch(tf.data.Dataset.from_tensor_slices([b"serialized"]))


GRAYS = np.stack([photo(n, 8, 8, 1) for n in range(3)])


@pytest.mark.parametrize(
    ("batch", "expected"),
    [
        ((GRAYS.reshape(3, 64), np.arange(3)), GRAYS),
        ((GRAYS[..., 0], np.arange(3)), GRAYS),
        ((GRAYS[..., 0], np.eye(3)[1]), [np.dstack(GRAYS)]),
        ({"image": GRAYS[..., 0], "boxes": np.array([[1, 1, 4, 4]] * 3)}, [np.dstack(GRAYS)]),
    ],
    ids=["flattened", "a label for each", "one one-hot label", "boxes"],
)
def test_show_batch_tells_three_gray_images_from_three_channels(batch, expected):
    np.testing.assert_array_equal(wb.show_batch(batch).images, expected)


def test_a_gray_image_whose_width_is_a_square_number_stays_whole():
    image = photo(0, 12, 16, 1)
    shown = wb.show_batch([(image[..., 0], 1)] * 5)
    np.testing.assert_array_equal(shown.images, [image] * 5)


@pytest.mark.parametrize("count", [2, 3, 4])
def test_a_list_of_dicts_is_read_whatever_the_order_of_their_keys(count):
    batch = {"id": np.arange(70, 73), "cls": np.arange(3), "image": GRAYS}
    assert wb.show_batch([batch] * count).labels == ["0", "1", "2"] * count


def test_a_caption_does_not_repeat_the_name_in_its_title(records):
    shown = wb.preview(records, wb.Recipe([aug.Apply(np.sqrt)]), view="steps")
    assert shown.captions[1] == "1. sqrt"
