"""Draws tiny datasets in the layouts that people have, each with its right reading.

`write_cases(out)` makes a folder for each case, and returns what is expected: its `about`, the `path` to open, the
`call` that opens it, and either `refuse` (words that the message must hold) or the right result. There, `count`
includes the `unlabelled` images, which may instead be left out if the user is told; `classes` counts images, not boxes;
`splits` is given only where the input fixes them; and `note` says what the numbers cannot.

An image shows its class. Red, green and blue, or 0, 1 and 2, is its strongest channel; in a gray image it is the
brightest third, from the left. Boxes and masks lie on pale patches.
"""

import gzip
import io
import json
import struct
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pyarrow
from numpy.typing import NDArray
from PIL import Image
from pyarrow import parquet

from tests.helpers import write_records

HEIGHT, WIDTH = 40, 48
NAMES, DIGITS = ("red", "green", "blue"), ("0", "1", "2")
LABELS = (0, 1, 2, 0, 0, 1, 2, 1, 0, 2, 1, 0)  # unequal classes, so that swapped names change the counts
HELD_OUT = (2, 0, 1, 0, 1, 0)
ROWS = list(enumerate(LABELS))
TAGS = [[k] if n % 3 else [0, 1 + n % 2] for n, k in ROWS]  # one label or two
PARTS = {"train": LABELS, "val": HELD_OUT}
Box = tuple[int, int, int, int]  # left, top, right and bottom, in pixels
Rows = Iterable[Iterable[object]]


def tally(labels: Iterable[int] = LABELS, names: Sequence[str] = NAMES, unlabelled: int = 0) -> dict[str, Any]:
    classes = Counter(names[label] for label in labels)
    result = {"count": classes.total() + unlabelled, "classes": dict(classes)}
    return result | ({"unlabelled": unlabelled} if unlabelled else {})


def two_splits(second: str, names: Sequence[str] = NAMES) -> dict[str, Any]:
    return tally(LABELS + HELD_OUT, names) | {"splits": {"train": len(LABELS), second: len(HELD_OUT)}}


def boxes_of(number: int) -> list[Box]:
    """One or two boxes, off center so that a flip or a swap of axes shows."""
    return [(3 + number, 4, 14 + number, 12), (30, 20 + number, 44, 27 + number)][: 1 + number % 2]


def encoded(pixels: NDArray, kind: str = "jpeg") -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, quality=92)
    return buffer.getvalue()


def tiff(pixels: NDArray) -> bytes:
    """An uncompressed TIFF of any number type, with one band or four, none of them alpha."""
    bands, data = np.atleast_3d(pixels).shape[2], pixels.astype(pixels.dtype.newbyteorder("<")).tobytes()
    lists = struct.pack("<12H", *[8 * pixels.itemsize] * 4, *["uif".index(pixels.dtype.kind) + 1] * 4, *[0] * 4)
    bits, kind = (8, 16) if bands > 1 else struct.unpack_from("<H6xH", lists)  # offsets, or else the values
    tags = [(256, 1, WIDTH), (257, 1, HEIGHT), (258, bands, bits), (259, 1, 1), (262, 1, 1), (273, 1, 32)]
    tags += [(277, 1, bands), (278, 1, HEIGHT), (279, 1, len(data)), (284, 1, 1), (338, bands - 1, 24)]
    entries = [struct.pack("<HHII", tag, 3, n, value) for tag, n, value in [*tags, (339, bands, kind)] if n]
    directory = struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
    return b"II*\0" + struct.pack("<I", 32 + len(data)) + lists + data + directory


def serialized_tensor(pixels: NDArray) -> bytes:
    """What tf.io.serialize_tensor gives for a uint8 image of this module's size."""
    shape = b"".join(b"\x12\x02\x08%c" % side for side in pixels.shape)
    length = bytes([pixels.size & 127 | 128, pixels.size >> 7])
    return b"\x08\x04\x12%c" % len(shape) + shape + b"\x22" + length + pixels.tobytes()


class Cases:
    """Writes into the case that was last begun."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.expected: dict[str, dict[str, Any]] = {}

    def begin(self, name: str, about: str, path: str = ".", call: str = "convert", **result: Any) -> None:
        self.expected[name] = {"about": about, "path": path, "call": call, **result}
        self.folder, self.random = self.out / name, np.random.default_rng(zlib.crc32(name.encode()))
        self.folder.mkdir(parents=True)

    def blobs(self) -> NDArray:
        coarse = Image.fromarray(self.random.random((5, 6), np.float32))
        return np.asarray(coarse.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)).clip(0, 1)

    def photo(self, *labels: int, boxes: Sequence[Box] = ()) -> NDArray:
        light = self.blobs()
        pixels = np.dstack([10 + 70 * light + 40 * self.blobs() + 110 * (band in labels) for band in range(3)])
        for left, top, right, bottom in boxes:
            pixels[top:bottom, left:right] = 200 + pixels[top:bottom, left:right] / 5
        return pixels.astype(np.uint8)

    def gray(self, label: int) -> NDArray:
        """From 0 to 1."""
        return 0.5 * self.blobs() + 0.5 * np.exp(-(((np.arange(WIDTH) / WIDTH * 3 - label - 0.5) / 0.6) ** 2))

    def write(self, path: str, content: bytes | str) -> None:
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_bytes(content.encode() if isinstance(content, str) else content)

    def photos(self, pattern: str, labels: Iterable[int] = LABELS, boxed: bool = False) -> None:
        """`pattern` may hold {n}, the image's number, and {name}, its class."""
        for n, label in enumerate(labels):
            pixels = self.photo(label, boxes=boxes_of(n) if boxed else ())
            self.write(pattern.format(n=n, name=NAMES[label]), encoded(pixels))

    def table(self, path: str, rows: Rows, header: str = "", gap: str = ",") -> None:
        lines = [header] * bool(header) + [gap.join(map(str, row)) for row in rows]
        self.write(path, "\n".join(lines) + "\n")


def annotated(c: Cases) -> None:
    c.begin("coco", "images/ with annotations/instances.json; category IDs have gaps", **tally(), boxes=18)
    c.photos("images/{n:012}.jpg", boxed=True)
    images = [{"id": 100 + n, "file_name": f"{n:012}.jpg", "height": HEIGHT, "width": WIDTH} for n, _ in ROWS]
    boxes = [(100 + n, 1 + 3 * k, [x, y, r - x, b - y]) for n, k in ROWS for x, y, r, b in boxes_of(n)]
    marks = [{"id": i, "image_id": n, "category_id": k, "bbox": box} for i, (n, k, box) in enumerate(boxes, 1)]
    kinds = [{"id": 1 + 3 * k, "name": name} for k, name in enumerate(NAMES)]
    c.write("annotations/instances.json", json.dumps({"images": images, "annotations": marks, "categories": kinds}))

    c.begin("voc", "JPEGImages/ with an XML file for each in Annotations/", **tally(), boxes=18)
    c.photos("JPEGImages/{n:06}.jpg", boxed=True)
    corners = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height><depth>3</depth></size>"
    for n, k in ROWS:
        shifted = [corners.format(x + 1, y + 1, r, b) for x, y, r, b in boxes_of(n)]  # VOC counts from 1
        things = "".join(f"<object><name>{NAMES[k]}</name>{box}</object>" for box in shifted)
        c.write(f"Annotations/{n:06}.xml", f"<annotation><filename>{n:06}.jpg</filename>{size}{things}</annotation>")

    c.begin("yolo", "images/SPLIT, labels/SPLIT and data.yaml", **two_splits("validation"), boxes=27)
    c.write("data.yaml", f"train: images/train\nval: images/val\nnc: 3\nnames: {list(NAMES)}\n")
    for split, labels in PARTS.items():
        c.photos(f"images/{split}/{split}{{n}}.jpg", labels, boxed=True)
        for n, k in enumerate(labels):
            spans = np.array([((x + r) / 2, (y + b) / 2, r - x, b - y) for x, y, r, b in boxes_of(n)])
            shares = (spans / (WIDTH, HEIGHT, WIDTH, HEIGHT)).round(6)
            c.table(f"labels/{split}/{split}{n}.txt", [(k, *share) for share in shares], gap=" ")

    note = "A mask is 0 on the background and the class's number plus 1 on the patches."
    c.begin("images-masks", "images/ and masks/ paired by name", count=12, classes={}, masks=True, note=note)
    c.photos("images/{n}.jpg", boxed=True)
    for n, k in ROWS:
        mask: NDArray = np.zeros((HEIGHT, WIDTH), np.uint8)
        for left, top, right, bottom in boxes_of(n):
            mask[top:bottom, left:right] = k + 1
        c.write(f"masks/{n}.png", encoded(mask, "png"))


def folders(c: Cases) -> None:
    c.begin("roboflow", "train/ and valid/, each with a one-hot _classes.csv", **two_splits("validation"))
    for split, labels in (("train", LABELS), ("valid", HELD_OUT)):
        c.photos(f"{split}/{split}{{n}}.jpg", labels)
        rows = [(f"{split}{n}.jpg", *np.eye(3, dtype=int)[k]) for n, k in enumerate(labels)]
        c.table(f"{split}/_classes.csv", rows, "filename, red, green, blue", ", ")

    note = "test/ has no labels: those of sample_submission.csv are placeholders."
    c.begin("kaggle", "train/, test/ and train.csv with IDs that lack the suffix", **tally(unlabelled=6), note=note)
    c.photos("train/a{n:03}.jpg")
    c.photos("test/b{n:03}.jpg", HELD_OUT)
    c.table("train.csv", [(f"a{n:03}", NAMES[k]) for n, k in ROWS], "id,label")
    c.table("sample_submission.csv", [(f"b{n:03}", "red") for n in range(6)], "id,label")

    c.begin("flat-with-table", "One folder of images with labels.csv among them", **tally())
    c.photos("p{n}.jpg")
    c.table("labels.csv", [(f"p{n}.jpg", NAMES[k]) for n, k in ROWS], "filename,label")

    ids, note = [f"n0900000{k}" for k in range(3)], "An ID's last digit is its color."
    c.begin("tiny-imagenet", "train/ID/images, and val/images with a list", **two_splits("validation", ids), note=note)
    for n, k in ROWS:
        c.write(f"train/{ids[k]}/images/{ids[k]}_{n}.JPEG", encoded(c.photo(k)))
    c.photos("val/images/val_{n}.JPEG", HELD_OUT)
    listed = [(f"val_{n}.JPEG", ids[k], 0, 0, WIDTH - 1, HEIGHT - 1) for n, k in enumerate(HELD_OUT)]
    c.table("val/val_annotations.txt", listed, gap="\t")
    c.table("wnids.txt", zip(ids))

    c.begin("class-in-name", "train/red.0.jpg, and test1/0.jpg with no label", **tally(unlabelled=6))
    c.photos("train/{name}.{n}.jpg")
    c.photos("test1/{n}.jpg", HELD_OUT)

    c.begin("split-lists", "images/CLASS/, with meta/train.txt and meta/test.txt", **two_splits("test"))
    c.photos("images/{name}/{n}.jpg", LABELS + HELD_OUT)
    stems = [f"{NAMES[k]}/{n}" for n, k in enumerate(LABELS + HELD_OUT)]
    for name, lines in (("train", stems[:12]), ("test", stems[12:]), ("classes", sorted(NAMES))):
        c.table(f"meta/{name}.txt", zip(lines))

    note = "Files that agree up to .rf. are one photo, and belong in one split."
    c.begin("roboflow-copies", "Class folders with three altered copies of each photo", **tally(LABELS * 3), note=note)
    for n, k in ROWS:
        pixels = c.photo(k)
        for copy in (pixels, pixels[:, ::-1], pixels[5:, 6:]):
            c.write(f"{NAMES[k]}/p{n}_jpg.rf.{c.random.bytes(16).hex()}.jpg", encoded(copy))


def deep(c: Cases) -> None:
    note = "No image is black, and all share one scale: those with odd numbers stay about half as bright."
    c.begin("png-12-bit", "16-bit PNG that uses only 0 to 4095", **tally(), note=note)
    for n, k in ROWS:
        c.write(f"{NAMES[k]}/{n}.png", encoded((c.gray(k) * 4095 / (1 + n % 2)).astype(np.uint16), "png"))
    c.begin("tiff-float32", "Floats from 0 to 1; every fourth image has a glint of 1.2", **tally(), note=note)
    for n, k in ROWS:
        pixels = (c.gray(k) / (1 + n % 2)).astype(np.float32)
        pixels[5, 5] = pixels[5, 5] if n % 4 else 1.2
        c.write(f"{NAMES[k]}/{n}.tif", tiff(pixels))
    c.begin("tiff-int16", "Signed values from -1000 to 2000, as in CT", **tally(), note=note)
    for n, k in ROWS:
        c.write(f"{NAMES[k]}/{n}.tif", tiff((c.gray(k) * 3000 / (1 + n % 2) - 1000).astype(np.int16)))
    note = "The first three bands are shown, and the user is told of the fourth, which is no alpha."
    c.begin("tiff-4-band", "Red, green, blue and infrared, as uint16 up to 10,000", **tally(), note=note)
    for n, k in ROWS:
        c.write(f"{NAMES[k]}/{n}.tif", tiff(np.dstack([c.photo(k) * 39.0, c.blobs() * 9000]).astype(np.uint16)))


def tables(c: Cases) -> None:
    def case(name: str, about: str, header: str, rows: Rows, shown: Iterable[int] = LABELS, **result: Any) -> None:
        c.begin(f"table-{name}", about, "labels.csv", **(result or tally()))
        c.table("labels.csv", rows, header)
        c.photos("images/{n:06}.jpg" if name == "lost-zeros" else "images/{n}.jpg", shown, "boxes" in result)

    plain = [(f"{n}.jpg", NAMES[k]) for n, k in ROWS]
    c.begin("table-spaces", "Separated by spaces, with two more columns after the label", "labels.txt", **tally())
    c.table("labels.txt", [(*row, WIDTH, HEIGHT) for row in plain], "file label width height", " ")
    c.photos("images/{n}.jpg")
    hot = [(f"{n}.jpg", *np.eye(3)[k]) for n, k in ROWS]
    case("one-hot", "A column of 0.0 and 1.0 for each class", "image,red,green,blue", hot)
    indexed = [(11 - n, n, NAMES[k]) for n, k in reversed(ROWS)]
    case("pandas-index", "An unnamed index whose numbers are also the names of other images", ",id,label", indexed)
    gappy = [*indexed[:-1], (11, 9999, "red")]
    case("index-and-gap", "A pandas index, and one ID with no image", ",id,label", gappy, refuse=["9999", "skip_bad"])
    cells = [(f"{n}.jpg", " ".join(NAMES[k] for k in some)) for n, some in enumerate(TAGS)]
    case("multi-label", "Some cells hold two labels", "image,labels", cells, (), refuse=["red green", "label"])
    for n, some in enumerate(TAGS):
        c.write(f"images/{n}.jpg", encoded(c.photo(*some)))
    boxed = [(f"{n}.jpg", WIDTH, HEIGHT, NAMES[k], *box) for n, k in ROWS for box in boxes_of(n)]
    case("boxes", "One row for each box", "filename,width,height,class,xmin,ymin,xmax,ymax", boxed, **tally(), boxes=18)
    unsure = [(f"{n}.jpg", k) for n, k in enumerate(LABELS + (-1,) * 6)]
    case("minus-one", "-1 stands for no label", "file,label", unsure, LABELS + HELD_OUT, **tally(LABELS, DIGITS, 6))
    case("lost-zeros", "ID 7 stands for 000007.jpg", "id,label", [(n, NAMES[k]) for n, k in ROWS])
    case("float-ids", "ID 7.0 stands for 7.jpg", "id,label", [(float(n), NAMES[k]) for n, k in ROWS])
    rows = [(f"{1000 + n}.jpg", NAMES[n % 3]) for n in range(400)] + plain
    case("late-files", "The first 400 rows have no image; 12 do", "file,label", rows, refuse=["400", "skip_bad"])
    visits = [(f"{n}.jpg", f"P{n % 12:02}", NAMES[k]) for n, k in enumerate(LABELS * 3)]
    result = tally(LABELS * 3) | {"note": "No patient_id is in two splits, or else the user is warned of it."}
    case("patients", "Three images of each of twelve patients", "file,patient_id,label", visits, LABELS * 3, **result)
    c.begin("table-xlsx", "An Excel workbook", "labels.xlsx", **tally())
    c.photos("images/{n}.jpg")
    book = openpyxl.Workbook()
    for row in [("file", "label"), *plain]:
        book.active.append(row)
    book.save(c.folder / "labels.xlsx")


def packed(c: Cases) -> None:
    c.begin("idx", "MNIST's four gzipped files", **two_splits("test", DIGITS))
    for split, labels in (("train", LABELS), ("t10k", HELD_OUT)):
        for name, values in (("images", np.array([255 * c.gray(k) for k in labels])), ("labels", np.array(labels))):
            data = struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape) + values.astype("u1").tobytes()
            c.write(f"{split}-{name}-idx{values.ndim}-ubyte.gz", gzip.compress(data, mtime=0))

    c.begin("npz", "x_train, y_train, x_test and y_test in one file", "data.npz", **two_splits("test", DIGITS))
    train, test = ([c.photo(k) for k in labels] for labels in PARTS.values())
    np.savez_compressed(c.folder / "data.npz", x_train=train, y_train=LABELS, x_test=test, y_test=HELD_OUT)

    c.begin("zip", "A zip of class folders under one top folder", "photos.zip", **tally())
    with zipfile.ZipFile(c.folder / "photos.zip", "w") as archive:
        for n, k in ROWS:
            archive.writestr(zipfile.ZipInfo(f"photos/{NAMES[k]}/{n}.jpg"), encoded(c.photo(k)))

    c.begin("webdataset", "A tar of KEY.jpg and KEY.cls", "shard-000000.tar", **tally(names=DIGITS))
    with tarfile.open(c.folder / "shard-000000.tar", "w") as shard:
        for n, k in ROWS:
            for suffix, data in (("cls", b"%d" % k), ("jpg", encoded(c.photo(k)))):
                member = tarfile.TarInfo(f"{n:06}.{suffix}")
                member.size = len(data)
                shard.addfile(member, io.BytesIO(data))

    name = "train-00000-of-00001.parquet"
    c.begin("parquet", "Hugging Face's image struct, with class names in the metadata", name, **tally())
    images = [{"bytes": encoded(c.photo(k)), "path": f"{n}.jpg"} for n, k in ROWS]
    features = {"image": {"_type": "Image"}, "label": {"names": NAMES, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(pyarrow.table({"image": images, "label": LABELS}, metadata=metadata), c.folder / name)


def records(c: Cases) -> None:
    def write(rows: Iterable[dict[str, Any] | bytes], name: str = "data.tfrecord") -> None:
        write_records(c.folder / name, rows)

    def begin(name: str, about: str, path: str = "data.tfrecord", **result: Any) -> None:
        c.begin(f"records-{name}", about, path, "open_records", **result)

    numbered = tally(names=DIGITS)
    begin("tensor", "uint8 images from tf.io.serialize_tensor", **numbered, note="Each is 40 by 48 by 3.")
    write({"image": serialized_tensor(c.photo(k)), "label": k} for k in LABELS)
    begin("bare-png", "Each record is a PNG file, not an Example", **tally((), unlabelled=12), note="All are shown.")
    write(encoded(c.photo(k), "png") for k in LABELS)
    begin("text-labels", "The label is a byte string", **tally())
    write({"image": encoded(c.photo(k)), "label": NAMES[k].encode()} for k in LABELS)
    counts: dict[str, Any] = tally((k for some in TAGS for k in some), DIGITS) | {"count": 12}
    begin("multi-label", "One or two labels in a record", **counts, note="Every label is shown; none is dropped.")
    write({"image": encoded(c.photo(*some)), "labels": some} for some in TAGS)
    begin("6-channel", "Raw uint8 with height, width and channels", **numbered, note="The first three bands are shown.")
    stacks = [(np.dstack([c.photo(k), c.photo()]).tobytes(), k) for k in LABELS]
    write({"image_raw": data, "height": HEIGHT, "width": WIDTH, "channels": 6, "label": k} for data, k in stacks)
    begin("image-name", "image_name has no suffix", **numbered, note="Record 7 has the file name IMG_0007.")
    write({"image": encoded(c.photo(k)), "image_name": b"IMG_%04d" % n, "target": k} for n, k in ROWS)
    begin("data-and-test", "data.tfrecord beside test.tfrecord", ".", **two_splits("test", DIGITS))
    for name, labels in (("data.tfrecord", LABELS), ("test.tfrecord", HELD_OUT)):
        write(({"image": encoded(c.photo(k)), "label": k} for k in labels), name)


def write_cases(out: Path) -> dict[str, dict[str, Any]]:
    cases = Cases(out)
    for family in (annotated, folders, deep, tables, packed, records):
        family(cases)
    return cases.expected
