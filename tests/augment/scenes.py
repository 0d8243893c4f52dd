"""Dark images that are wider than tall, each with a white rectangle, its box and its mask."""

import numpy as np

import workbench as wb
from tests.helpers import encoded, write_records

HEIGHT, WIDTH = 90, 150


def corners_of(number):
    return 62 + 2 * number, 25 + number, 102 + 2 * number, 49 + number


def mask_of(number):
    left, top, right, bottom = corners_of(number)
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[top:bottom, left:right] = 7
    return mask


def scenes(count=8):
    def row(number):
        fractions = np.divide(corners_of(number), (WIDTH, HEIGHT) * 2)
        return {
            "image/encoded": encoded(np.dstack([mask_of(number) * 30 + 30] * 3), "PNG"),
            "image/segmentation/class/encoded": encoded(mask_of(number), "PNG"),
            "image/object/class/text": "ab"[number % 2],
            "image/object/class/label": 1 + number % 2,
            **{f"image/object/bbox/{key}": one for key, one in zip(wb.Box._fields, fractions, strict=False)},
        }

    return wb.open_records(write_records("scenes.tfrecord", map(row, range(count))))


def in_pixels(box, image):
    return np.multiply(box[:4], image.shape[1::-1] * 2)


def around(is_inside):
    rows, columns = np.nonzero(is_inside)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def assert_follow_the_pixels(shown):
    """Where a turned box is cut by the edge it may be looser than its pixels, but never tighter."""
    for image, boxes, mask in zip(shown.images, shown.boxes, shown.masks, strict=True):
        white = image[..., 0] > 0.53
        assert mask.shape == white.shape and set(np.unique(mask)) <= {0, 7, 255}
        if white.sum() < 30:
            continue
        assert (white != (mask == 7)).sum() < 0.12 * white.sum()
        (box,) = boxes
        slack = (in_pixels(box, image) - around(white)) * (-1, -1, 1, 1)
        is_cut = min(box[:2]) == 0 or max(box[2:4]) == 1
        assert slack.min() > -1.6 and (is_cut or slack.max() < 2)
