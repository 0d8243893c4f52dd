"""Area that a step or a conversion adds to an image has no class, so it is 255 in the mask."""

import numpy as np
import pytest

import workbench as wb
from tests.augment.scenes import mask_of, scenes
from tests.helpers import encoded, keras, write_records
from workbench import augment as aug
from workbench.image import masks
from workbench.viz.grid import overlaid


def assert_black_is_unlabelled(images, their_masks):
    """The scenes have no black of their own. Along an edge, interpolation may differ by a pixel."""
    is_black = np.concatenate([image[..., 0].ravel() == 0 for image in images])
    is_unlabelled = np.concatenate([mask.ravel() == 255 for mask in their_masks])
    assert is_black.any()
    assert (is_black != is_unlabelled).sum() < 0.1 * is_black.sum()


@pytest.mark.parametrize(
    "step",
    [aug.Pad(9), aug.Resize(64, "pad"), aug.Rotate(40), aug.Shear(40), aug.Shift(0.3), aug.Zoom(0.5, 0.7)],
    ids=repr,
)
def test_what_a_step_uncovers_is_unlabelled(step):
    shown = wb.preview(scenes(), wb.Recipe([step]))
    assert_black_is_unlabelled(shown.images, shown.masks)


@pytest.mark.framework
def test_what_another_library_uncovers_is_unlabelled():
    import albumentations

    for transform in (
        keras.layers.RandomRotation(0.2, fill_mode="constant"),
        keras.layers.ZeroPadding2D(9),
        albumentations.Rotate(40, p=1),
        albumentations.PadIfNeeded(160, 160),
        albumentations.CropAndPad(px=9),
        albumentations.OneOf([albumentations.Affine(scale=0.6)], p=1),
    ):
        shown = wb.preview(scenes(), wb.Recipe.of(transform))
        assert_black_is_unlabelled(shown.images, shown.masks)


@pytest.mark.framework
def test_a_crop_around_the_mask_does_not_take_padding_for_an_object():
    import albumentations

    shown = wb.preview(scenes(), wb.Recipe.of([aug.Pad(100), albumentations.CropNonEmptyMaskIfExists(16, 16)]))
    assert all((mask == 7).any() for mask in shown.masks)


def test_the_padding_of_a_conversion_is_unlabelled():
    scenes().export("folder", progress=False)
    records = wb.convert("folder", "padded", size=64, fit="pad", encoding="png", progress=False)
    assert_black_is_unlabelled([example.image for example in records], [example.mask for example in records])


def test_a_foreground_that_records_store_as_255_is_told_from_new_area():
    white = np.where(mask_of(0), 255, 0).astype(np.uint8)
    row = {"image/encoded": encoded(np.dstack([white] * 3), "PNG"), "image/mask": encoded(white, "PNG")}
    shown = wb.preview(wb.open_records(write_records("binary.tfrecord", [row])), wb.Recipe([aug.Pad(2)]))
    np.testing.assert_array_equal(shown.masks[0], np.pad(white // 255, 2, constant_values=255))


def test_padding_an_early_dataset_of_0_and_255_keeps_its_foreground_apart(monkeypatch):
    scenes().export("folder", progress=False)
    with monkeypatch.context() as patch:
        patch.setattr(masks, "encode", lambda mask: encoded(np.where(mask, 255, 0).astype(np.uint8), "PNG"))
        early = wb.convert("folder", "early", progress=False)
    padded = wb.convert(early, "padded", size=150, fit="pad", progress=False)
    values, counts = np.unique(padded[0].mask, return_counts=True)
    assert dict(zip(values[1:], counts[1:], strict=True)) == {1: 24 * 40, 255: 60 * 150}


def test_an_overlay_gives_unlabelled_area_no_class_color():
    black = np.zeros((16, 16, 3), np.uint8)
    drawn = overlaid(black, [], np.full((16, 16), 255), with_names=False)
    assert drawn.any()
    assert (drawn == drawn[..., :1]).all()
