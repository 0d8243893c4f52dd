"""Each layout holds the same scenes: a dark image with white rectangles, so a box is right if it is white."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.helpers import encoded, make_tree, shards, tf

HEIGHT, WIDTH = 60, 100
NAMES = ["wasp", "bee"]


def boxes_in(number):
    """Left, top, right and bottom, on the lines between pixels."""
    return [(30 + number, 6, 44 + number, 20), (52, 30 + number, 68, 48 + number)][: 1 + number % 2]


def mask_of(number):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    for left, top, right, bottom in boxes_in(number):
        mask[top:bottom, left:right] = 1 + number % 2
    return mask


def scene(number):
    dark = np.random.default_rng(number).integers(0, 60, (HEIGHT, WIDTH, 3), np.uint8)
    return encoded(np.where(mask_of(number)[..., None] > 0, 255, dark).astype(np.uint8), "PNG")


def coco(numbers, **changes):
    boxes = [(n, box) for n in numbers for box in boxes_in(n)]
    document = {
        "images": [{"id": 70 - n, "file_name": f"s{n}.png", "height": HEIGHT, "width": WIDTH} for n in numbers],
        "categories": [{"id": 3, "name": "wasp"}, {"id": 18, "name": "bee"}],
        "annotations": [
            {"image_id": 70 - n, "category_id": (3, 18)[n % 2], "bbox": [x, y, right - x, bottom - y]}
            for n, (x, y, right, bottom) in boxes
        ],
    }
    return json.dumps(document | changes).encode()


def voc(number):
    objects = "".join(
        f"<object><name>{NAMES[number % 2]}</name><bndbox><xmin>{left + 1}</xmin><ymin>{top + 1}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
        for left, top, right, bottom in boxes_in(number)
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation><filename>renamed.png</filename>{size}{objects}</annotation>".encode()


def yolo(number):
    return "".join(
        f"{number % 2} {(x + right) / 2 / WIDTH} {(y + bottom) / 2 / HEIGHT} {(right - x) / WIDTH} "
        f"{(bottom - y) / HEIGHT}\n"
        for x, y, right, bottom in boxes_in(number)
    ).encode()


def rows(header, cells):
    lines = [f"s{n}.png,{NAMES[n % 2]},{cells(*box)}" for n in range(8) for box in boxes_in(n)]
    return "\n".join([header, *lines]).encode()


def each(pattern, content, numbers=range(8)):
    return {pattern.format(n): content(n) for n in numbers}


TRAIN, HELD = range(6), range(6, 8)
WITH_BOXES = {
    "coco": each("train2017/s{}.png", scene, TRAIN)
    | each("val2017/s{}.png", scene, HELD)
    | {"annotations/instances_train2017.json": coco(TRAIN), "annotations/instances_val2017.json": coco(HELD)},
    "coco from roboflow": each("train/s{}.png", scene, TRAIN)
    | each("valid/s{}.png", scene, HELD)
    | {"train/_annotations.coco.json": coco(TRAIN), "valid/_annotations.coco.json": coco(HELD)},
    "voc": each("VOC2007/JPEGImages/s{}.png", scene)
    | each("VOC2007/Annotations/s{}.xml", voc)
    | {"VOC2007/ImageSets/Main/train.txt": b"s0\ns1\ns2\ns3\ns4\ns5\n", "VOC2007/ImageSets/Main/val.txt": b"s6\ns7\n"},
    "voc side by side": each("s{}.png", scene) | each("s{}.xml", voc),
    "yolo": each("images/a/s{}.png", scene, TRAIN)
    | each("images/b/s{}.png", scene, HELD)
    | each("labels/a/s{}.txt", yolo, TRAIN)
    | each("labels/b/s{}.txt", yolo, HELD)
    | {"hive.yaml": b"path: /elsewhere\ntrain: images/a\nval: images/b\nnames:\n  0: wasp\n  1: bee\n"},
    "yolo side by side": each("s{}.png", scene) | each("s{}.txt", yolo) | {"classes.txt": b"wasp\nbee\n"},
    "rows of corners": each("pics/s{}.png", scene)
    | {"boxes.csv": rows("filename,class,xmin,ymin,xmax,ymax", "{},{},{},{}".format)},
    "rows of sizes": each("pics/s{}.png", scene)
    | {"boxes.csv": rows("image,label,x,y,w,h", lambda x, y, r, b: f"{x},{y},{r - x},{b - y}")},
}


def mask_file(number):
    return encoded(mask_of(number), "PNG")


def palette_file(number):
    image = Image.fromarray(mask_of(number)).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    return encoded(image, "PNG")


WITH_MASKS = {
    "two folders": each("imgs/s{}.png", scene) | each("gt/s{}.png", mask_file),
    "one folder": each("s{}.png", scene) | each("s{}_mask.png", mask_file),
    "palettes": each("JPEGImages/s{}.png", scene) | each("SegmentationClass/s{}.png", palette_file),
}


def number_of(example):
    return int(Path(example.filename).stem[1:])


def pixel_boxes(example):
    return np.multiply([box[:4] for box in example.boxes], example.image.shape[1::-1] * 2)


def assert_are_the_scenes(data):
    assert sorted(map(number_of, data)) == list(range(8))
    for example in data:
        np.testing.assert_allclose(pixel_boxes(example), boxes_in(number_of(example)), atol=1e-3)
        assert {box.name for box in example.boxes} == {example.class_name} == {NAMES[number_of(example) % 2]}


@pytest.mark.parametrize("layout", WITH_BOXES)
def test_boxes_are_read_to_the_pixel_and_survive_each_link(layout):
    data = wb.open_dataset(make_tree("hive", WITH_BOXES[layout]))
    if layout in ("coco", "coco from roboflow", "voc", "yolo"):
        assert list(map(number_of, data.splits["validation"])) == list(HELD)
    records = wb.convert("hive", "records")
    packed = shutil.make_archive("hive", "zip", ".", "hive")
    for link in (data, records, wb.convert(records, "again"), records.export("files"), packed):
        assert_are_the_scenes(wb.open_dataset(link))


@pytest.mark.parametrize("layout", WITH_MASKS)
def test_masks_keep_their_numbers_through_each_link(layout):
    records = wb.convert(make_tree("hive", WITH_MASKS[layout]), "records")
    for link in ("hive", records, wb.convert(records, "again"), records.export("files")):
        data = wb.open_dataset(link)
        assert len(data) == 8
        for example in data:
            np.testing.assert_array_equal(example.mask, mask_of(number_of(example)))


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
@pytest.mark.parametrize("size", [48, (90, 120)])
def test_boxes_and_masks_follow_the_size(fit, size):
    files = WITH_BOXES["voc"] | each("VOC2007/SegmentationClass/s{}.png", palette_file)
    for example in wb.convert(make_tree("hive", files), "records", size=size, fit=fit, encoding="png"):
        white, boxed = example.image.min(axis=2) > 150, np.zeros(example.mask.shape, bool)
        for left, top, right, bottom in pixel_boxes(example).round().astype(int):
            boxed[top:bottom, left:right] = True
        inside = (example.mask > 0) & (example.mask < 255)
        for found in (boxed, inside):
            assert (found & white).sum() > 0.8 * (found | white).sum()
        assert set(np.unique(example.mask)) <= {0, 1 + number_of(example) % 2, 255}


@pytest.mark.framework
def test_the_detection_api_and_deeplab_find_their_features():
    """The names and types are those of TfExampleDecoder and of DeepLab's data_generator."""
    files = WITH_BOXES["voc"] | each("VOC2007/SegmentationClass/s{}.png", palette_file)
    records = wb.convert(make_tree("hive", files), "records")
    text, number = tf.io.FixedLenFeature((), tf.string), tf.io.FixedLenFeature((), tf.int64)
    sides = [f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]
    spec = {"image/encoded": text, "image/format": text, "image/filename": text, "image/height": number}
    spec |= {"image/width": number, "image/segmentation/class/encoded": text, "image/segmentation/class/format": text}
    spec |= dict.fromkeys(sides, tf.io.VarLenFeature(tf.float32))
    spec |= {"image/object/class/label": tf.io.VarLenFeature(tf.int64)}
    label_map = Path("records/label_map.pbtxt").read_text()
    for record, example in zip(tf.data.TFRecordDataset(shards("records")), records, strict=True):
        found, own = tf.io.parse_single_example(record, spec), number_of(example)
        boxes = np.stack([found[side].values for side in sides], axis=1) * (WIDTH, HEIGHT, WIDTH, HEIGHT)
        np.testing.assert_allclose(boxes, boxes_in(own), atol=1e-3)
        (label,) = set(found["image/object/class/label"].values.numpy())
        (item,) = (item for item in label_map.split("item")[1:] if f"id: {label}" in item)
        assert label > 0 and NAMES[own % 2] in item
        mask = tf.io.decode_png(found["image/segmentation/class/encoded"], 1)
        np.testing.assert_array_equal(mask[..., 0], mask_of(own))


def test_boxes_on_a_photo_as_it_is_stored_turn_with_it():
    exif = Image.Exif()
    exif[274] = 6
    turned = encoded(Image.open(make_tree("x", {"s.png": scene(0)}) / "s.png"), quality=95, exif=exif)
    (example,) = wb.open_dataset(make_tree("hive", {"s0.jpg": turned, "s0.xml": voc(0)}))
    ((left, top, right, bottom),) = pixel_boxes(example).round().astype(int)
    assert example.image.shape[:2] == (WIDTH, HEIGHT) and example.image[top:bottom, left:right].mean() > 240


@pytest.mark.parametrize(
    ("layout", "change", "reason"),
    [
        ("yolo side by side", {"s3.txt": b"1 30 20 10 10"}, "not in fractions"),
        ("yolo side by side", {"s3.txt": b"7 .5 .5 .1 .1"}, "class 7"),
        ("voc side by side", {"s3.xml": voc(3)[:-9]}, "not valid XML"),
        ("voc side by side", {"s3.xml": voc(3).replace(b"<xmax>47", b"<xmax>4")}, "backwards"),
        ("voc side by side", {"s3.xml": voc(3).replace(b"<width>100", b"<width>300")}, "its boxes are for"),
    ],
)
def test_a_faulty_annotation_is_named(layout, change, reason):
    make_tree("hive", WITH_BOXES[layout] | change)
    with pytest.raises(wb.WorkbenchError, match=f"(?s)s3.*{reason}"):
        wb.convert("hive", "records")
    assert len(wb.convert("hive", "records", skip_bad=True)) == 7


def test_xml_entities_are_refused():
    bomb = b'<!DOCTYPE a [<!ENTITY x "bee">]>' + voc(1).replace(b"bee", b"&x;")
    with pytest.raises(wb.WorkbenchError, match="entities"):
        wb.open_dataset(make_tree("hive", WITH_BOXES["voc side by side"] | {"s1.xml": bomb}))


def test_annotations_cannot_reach_outside_their_folder():
    make_tree(".", {"private.png": scene(1)})
    images = [{"id": 70, "file_name": "s0.png"}, {"id": 69, "file_name": "../private.png"}]
    data = wb.open_dataset(make_tree("hive", {"s0.png": scene(0), "all.json": coco([0, 1], images=images)}))
    assert [one.filename for one in data] == ["s0.png"] and "private.png" in data.skipped[0].name
