from dataclasses import dataclass

import numpy as np
import pytest

import workbench as wb
from tests.augment.scenes import HEIGHT, WIDTH, around, assert_follow_the_pixels, corners_of, in_pixels, mask_of, scenes
from tests.helpers import keras, photo, tf
from workbench import augment as aug

MOVES = [
    [aug.Flip(), aug.Flip("vertical"), aug.QuarterTurns()],
    [aug.Rotate(60), aug.Brightness(0.05), aug.Shear(20), aug.Rotate(60)],
    [aug.Zoom(0.7, 1.5), aug.Shift(0.2), aug.Pad(9)],
    [aug.RandomCrop((70, 90)), aug.Rotate(30), aug.Resize(120, "pad")],
    [aug.RandomResizedCrop((100, 60), 0.3)],
    [aug.OneOf([aug.Rotate(40), aug.Shift(0.2), aug.Blur(0.5)]), aug.Resize(110, "tf1")],
]


@pytest.mark.parametrize("steps", MOVES, ids=lambda steps: type(steps[0]).__name__)
@pytest.mark.parametrize("view", ["batch", "draws", "steps", "extremes", "evaluation"])
def test_boxes_and_masks_go_where_the_pixels_go(steps, view):
    assert_follow_the_pixels(wb.preview(scenes(), wb.Recipe(steps), view=view))


def test_they_follow_the_moves_of_rand_augment():
    shown = wb.preview(scenes(), wb.Recipe([aug.RandAugment(2, 12)]), view="draws", count=60)
    moved = [(mask, boxes[0]) for mask, boxes in zip(shown.masks, shown.boxes, strict=True)]
    assert len({box for _, box in moved}) > 8
    assert all(np.abs(in_pixels(box, mask) - around(mask == 7)).max() < 1.6 for mask, box in moved)


def test_the_ellipse_gives_the_tight_box_of_a_round_thing():
    options = {"view": "extremes", "box_method": "ellipse"}
    shown = wb.preview(scenes(1), wb.Recipe([aug.Rotate(30)]), **options)
    left, top, right, bottom = in_pixels(shown.boxes[1][0], shown.images[1])
    cos, sin = np.cos(np.pi / 6), 0.5
    np.testing.assert_allclose([right - left, bottom - top], np.hypot([40 * cos, 40 * sin], [24 * sin, 24 * cos]), 1e-3)


def test_they_are_drawn_on_the_grid_only_and_can_be_switched_off():
    records, recipe = scenes(), wb.Recipe([aug.Rotate()])
    switched = [wb.preview(records, recipe, draw_boxes=boxes, draw_masks=masks) for boxes in (0, 1) for masks in (0, 1)]
    assert len({shown._repr_html_() for shown in switched}) == 4
    assert len({shown.images.tobytes() for shown in switched}) == 1


def test_cut_mix_pastes_the_partners_mask_and_boxes():
    shown = wb.preview(scenes(), wb.Recipe([aug.CutMix()]))
    assert {len(boxes) for boxes in shown.boxes} >= {1, 2}
    for image, boxes, mask in zip(shown.images, shown.boxes, shown.masks, strict=True):
        np.testing.assert_array_equal(mask > 0, image[..., 0] > 0.5)
        for left, top, right, bottom in (in_pixels(box, image).round().astype(int) for box in boxes):
            mask[top:bottom, left:right] = 0
        assert not mask.any()


IMAGE = np.random.default_rng(0).random((6, 8, 3), np.float32)


@dataclass(frozen=True)
class Fixed(aug.GeometricStep):
    placement: object

    def place(self, params, shape):
        return self.placement


@pytest.mark.parametrize(
    "step",
    [
        aug.Perspective(0.2),
        aug.Perspective(0.1, fill=0.2),
        Fixed([[1, 0.2, -9], [0, 1, 4]]),
        Fixed(aug.Placement(np.array([[2, 0, 0], [0, 2, 0], [0, 0, 2.5]]), (80, 100))),
        Fixed(aug.Placement(-np.array([[1, 0, 0], [0.1, 1, 0], [0.002, 0.001, 1]]), (80, 120))),
    ],
)
def test_boxes_and_masks_follow_any_matrix(step):
    assert_follow_the_pixels(wb.preview(scenes(), wb.Recipe([aug.Flip(), step, aug.Zoom()])))


def test_a_matrix_takes_the_input_to_the_output():
    moved = wb.Recipe([Fixed([[1, 0, 2], [0, 1, 1]])])(IMAGE)
    np.testing.assert_array_equal(moved[1:, 2:], IMAGE[:-1, :-2])


@pytest.mark.parametrize("matrix", [np.eye(2), np.zeros((2, 3)), None, "left", [[1, 0, 0], [0, 1, 0], [-1, 0, 1]]])
def test_an_unusable_matrix_is_refused(matrix):
    with pytest.raises(wb.WorkbenchError, match="Fixed.place gave .* 2 × 3 or 3 × 3"):
        wb.Recipe([Fixed(matrix)])(IMAGE)


def kinds(data, *steps):
    return {finding.kind for finding in wb.lint(data, wb.Recipe(steps))}


def test_lint_finds_boxes_that_are_cut_or_left_behind():
    records = scenes()
    assert "boxes-cut" in kinds(records, aug.RandomCrop(40))
    assert "boxes-not-moved" in kinds(records, aug.Resize(64), aug.Apply(np.fliplr))
    assert not kinds(records, aug.Resize(64), aug.Rotate(20), aug.Apply(np.sqrt), aug.Apply(lambda image: 1 - image))
    assert "are not moved" in wb.preview(records, wb.Recipe([aug.Apply(np.fliplr)])).notes[-1]


def test_lint_finds_the_raccoons_cut_boxes(real_data):
    raccoons = wb.open_records(real_data / "records" / "raccoon-boxes")
    assert "boxes-cut" in kinds(raccoons, aug.Rotate(30), aug.RandomResizedCrop(128, 0.2))
    assert "boxes-cut" not in kinds(raccoons, aug.Resize(128), aug.Flip())


@pytest.mark.slow
@pytest.mark.parametrize(("ours", "theirs"), [("corners", "largest_box"), ("ellipse", "ellipse")])
def test_albumentations_turns_them_the_same_way(ours, theirs):
    import albumentations as library

    shown = wb.preview(scenes(), wb.Recipe([aug.Rotate(90)]), box_method=ours)
    for index, (params,), (box,), mask in zip(shown.indices, shown.params, shown.boxes, shown.masks, strict=True):
        turn = library.Rotate([params["degrees"]] * 2, rotate_method=theirs, fill_mask=255, p=1)
        pipeline = library.Compose([turn], bbox_params=library.BboxParams("pascal_voc"))
        result = pipeline(image=mask_of(index), mask=mask_of(index), bboxes=[(*corners_of(index), 0)])
        np.testing.assert_allclose(in_pixels(box, mask), result["bboxes"][0][:4], atol=0.05)
        assert (mask != result["mask"]).sum() < 12


@pytest.mark.framework
def test_keras_turns_them_the_same_way():
    shown = wb.preview(scenes(), wb.Recipe([aug.Rotate(90)]))
    for index, (params,), (box,) in zip(shown.indices, shown.params, shown.boxes, strict=True):
        turn = keras.layers.RandomRotation([params["degrees"] / 360] * 2, bounding_box_format="xyxy")
        boxes = {"boxes": np.array([[corners_of(index)]], "float32"), "labels": np.zeros((1, 1))}
        result = turn({"images": np.zeros((1, HEIGHT, WIDTH, 3), "float32"), "bounding_boxes": boxes})
        np.testing.assert_allclose(in_pixels(box, mask_of(0)), result["bounding_boxes"]["boxes"][0, 0], atol=1.1)


IMAGES = np.stack([photo(n, HEIGHT, WIDTH) for n in range(3)])
PIXELS = np.array([[corners_of(n)] for n in range(3)], float)
FRACTIONS = PIXELS / ((WIDTH, HEIGHT) * 2)
MASKS = np.stack([mask_of(n) for n in range(3)])


@pytest.mark.parametrize(
    ("batch", "box_format"),
    [
        ((IMAGES, FRACTIONS), None),
        ((IMAGES, FRACTIONS[:, 0]), None),
        ([IMAGES, PIXELS], None),
        ((IMAGES, np.concatenate([PIXELS, -np.ones_like(PIXELS)], axis=1)), None),
        ((IMAGES, FRACTIONS[..., [1, 0, 3, 2]]), "yxyx"),
        ((IMAGES, PIXELS - np.pad(PIXELS[..., :2], ((0, 0), (0, 0), (2, 0)))), None),
        ({"images": IMAGES, "bounding_boxes": {"boxes": PIXELS, "labels": np.ones((3, 1))}}, None),
        ((tuple(IMAGES.transpose(0, 3, 1, 2)), tuple({"boxes": one, "labels": np.ones(1)} for one in PIXELS)), None),
        (list(zip(IMAGES, PIXELS, strict=True)), None),
        ((IMAGES, (np.eye(3), FRACTIONS[:, 0])), None),
        ((IMAGES, (np.eye(4)[:3], FRACTIONS[:, 0])), None),
        ((IMAGES, np.pad(FRACTIONS, ((0, 0), (0, 0), (1, 0)), constant_values=2)), None),
        ({"img": IMAGES, "bboxes": FRACTIONS[::-1, 0], "batch_idx": np.array([2, 1, 0])}, None),
        ([list(IMAGES), [{"boxes": one} for one in PIXELS]], None),
    ],
)
def test_show_batch_draws_boxes(batch, box_format):
    shown = wb.show_batch(batch, box_format=box_format)
    np.testing.assert_allclose([[box[:4] for box in boxes] for boxes in shown.boxes], FRACTIONS)
    assert "%" not in "".join(shown.labels) and ("guess" in repr(shown)) == (box_format is None)
    assert shown._repr_html_() != wb.show_batch(IMAGES)._repr_html_()


@pytest.mark.parametrize("masks", [MASKS, MASKS[..., None], MASKS[:, None], np.eye(8)[MASKS]])
def test_show_batch_draws_masks(masks):
    shown = wb.show_batch((IMAGES, masks))
    np.testing.assert_array_equal(shown.images, IMAGES)
    np.testing.assert_array_equal(shown.masks, MASKS)


@pytest.mark.parametrize("masks", [MASKS / 255, np.stack([MASKS > 0] * 3, axis=3) * 255])
def test_show_batch_keeps_scaled_and_coloured_masks(masks):
    np.testing.assert_array_equal(np.greater(wb.show_batch({"image": IMAGES, "mask": masks}).masks, 0), MASKS > 0)


@pytest.mark.parametrize("shrink", [1, 4])
def test_show_batch_keeps_the_masks_of_an_ultralytics_batch(shrink):
    masks = MASKS[:, ::shrink, ::shrink]
    shown = wb.show_batch({"img": IMAGES, "bboxes": FRACTIONS[:2, 0], "batch_idx": np.array([0, 2]), "masks": masks})
    np.testing.assert_array_equal(shown.masks, masks)
    assert "<img" in shown._repr_html_()


def test_of_two_views_the_first_is_shown():
    shown = wb.show_batch([[IMAGES, IMAGES[::-1]], np.arange(3)])
    assert np.array_equal(shown.images, IMAGES) and shown.labels == ["0", "1", "2"]


def test_four_probabilities_are_no_box():
    shown = wb.show_batch((IMAGES, np.array([[0.1, 0.2, 0.3, 0.4]] * 3)))
    assert shown.boxes == [[]] * 3 and shown.labels[0].startswith("3 40%")


@pytest.mark.framework
def test_show_batch_takes_ragged_boxes():
    boxes = tf.ragged.constant([PIXELS[0].tolist() * 2, [], PIXELS[2].tolist()], ragged_rank=1)
    shown = wb.show_batch(tf.data.Dataset.from_tensor_slices((IMAGES, boxes)).ragged_batch(2))
    assert list(map(len, shown.boxes)) == [2, 0, 1]
