"""Datasets in shapes that people have, each with the reading that is right or the question that is true.

A layout's `classes` are those of its images: each is drawn in the color that its class is named for. `question` is a
pattern for the message, and then `answer` is one for the label of the choice that gives the right reading.
"""

import io
import json
import pickle
import tarfile
import tempfile
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow
import yaml
from pyarrow import parquet

from tests.helpers import encoded, photo, write_records

KINDS = ("blue", "green", "red")
HEIGHT, WIDTH = 24, 32
BOX = (2, 3, 14, 15)  # on a pale patch. Taken for a center and a size, it would leave the image
YOLO_BOX = "0.25 0.375 0.375 0.5"


@dataclass
class Layout:
    files: dict
    count: int = 12
    classes: tuple | None = KINDS  # None where the names are not those of colors
    splits: dict = field(default_factory=dict)
    boxes: int = 0
    masks: int = 0
    question: str = ""
    answer: str = ""  # if empty, no choice gives labels that can be checked
    path: str = "."


def pixels(kind, seed):
    image = photo(seed, HEIGHT, WIDTH) // 2
    image[..., 2 - KINDS.index(kind)] += 110
    left, top, right, bottom = BOX
    image[top:bottom, left:right] = 200 + image[top:bottom, left:right] // 5
    return image


def color_of(image):
    return KINDS[2 - int(image.mean(axis=(0, 1)).argmax())]


def mask(value=1, box=BOX):
    values = np.zeros((HEIGHT, WIDTH), np.uint8)
    left, top, right, bottom = box
    values[top:bottom, left:right] = value
    return encoded(values, "PNG")


def rows(numbers):
    return [{"n": n, "k": n % 3, "kind": KINDS[n % 3], "other": KINDS[n // 4 % 3]} for n in numbers]


ALL, TRAIN, HELD = range(12), range(9), range(9, 12)


def images(pattern, numbers=ALL):
    paths = {pattern.format(**row): row["kind"] for row in rows(numbers)}
    return {path: encoded(pixels(kind, zlib.crc32(path.encode())), quality=95) for path, kind in paths.items()}


def each(pattern, content, numbers=ALL):
    return {
        pattern.format(**row): content if isinstance(content, bytes) else content.format(**row).encode()
        for row in rows(numbers)
    }


def table(name, header, line, numbers=ALL, end=""):
    lines = [header] * bool(header) + [line.format(**row) for row in rows(numbers)]
    return {name: "\n".join([*lines, end]).encode()}


def document(name, value):
    return {name: (yaml.dump(value) if name.endswith(".yaml") else json.dumps(value)).encode()}


def names(pattern, numbers=ALL):
    return [pattern.format(**row) for row in rows(numbers)]


def coco(name, pattern, numbers=ALL, label="kind", categories=KINDS, panoptic=False):
    box = {"bbox": [2, 3, 12, 12]}
    objects = [box | {"category_id": 3 + 5 * categories.index(row.get(label, label))} for row in rows(numbers)]
    annotations = [
        {"image_id": 500 + n} | ({"segments_info": [entry]} if panoptic else entry)
        for n, entry in zip(numbers, objects, strict=True)
    ]
    entries = [{"id": 500 + row["n"], "file_name": pattern.format(**row)} for row in rows(numbers)]
    kinds = [{"id": 3 + 5 * k, "name": kind, "supercategory": kind} for k, kind in enumerate(categories)]
    return document(name, {"images": entries, "annotations": annotations, "categories": kinds})


def voc(name="{kind}"):
    box = "<bndbox><xmin>3</xmin><ymin>4</ymin><xmax>14</xmax><ymax>15</ymax></bndbox>"
    return f"<annotation><object><name>{name}</name>{box}</object></annotation>"


def packed(name, files):
    buffer = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(buffer, "w") as archive:
            for member, content in files.items():
                archive.writestr(member, content)
    else:
        with tarfile.open(fileobj=buffer, mode="w:gz" if name.endswith("gz") else "w") as archive:
            for member, content in files.items():
                info = tarfile.TarInfo(member)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    return {name: buffer.getvalue()}


def records(name):
    with tempfile.TemporaryDirectory() as folder:
        return {name: write_records(Path(folder, name), [{"image": encoded(photo()), "label": 0}]).read_bytes()}


def arrays(name, **values):
    buffer = io.BytesIO()
    np.savez(buffer, **values)
    return {name: buffer.getvalue()}


def configuration(folder, label, pattern="x{n}.jpg"):
    """A Hugging Face dataset's files in one of its configurations. The same `pattern` gives the same images."""
    files = {}
    for split, numbers in (("train", TRAIN), ("test", HELD)):
        columns = {"image": list(images(pattern, numbers).values()), "label": names(label, numbers)}
        buffer = io.BytesIO()
        parquet.write_table(pyarrow.table(columns), buffer)
        files[f"{folder}/{split}-00000-of-00001.parquet"] = buffer.getvalue()
    return files


def workbook(name, **sheets):
    book = openpyxl.Workbook()
    for title, label in sheets.items():
        sheet = book.create_sheet(title)
        for line in [("file", "label"), *((f"x{row['n']}.jpg", row[label]) for row in rows(ALL))]:
            sheet.append(line)
    buffer = io.BytesIO()
    book.save(buffer)
    return {name: buffer.getvalue()}


def scenes(folder, scale, ending=""):
    return {f"{folder}/{n:04}{ending}.png": encoded(photo(n, 48, 64)[::scale, ::scale], "PNG") for n in ALL}


FOLDERS = images("{kind}/x{n}.jpg")
SPLIT_FOLDERS = images("train/{kind}/x{n}.jpg", TRAIN) | images("test/{kind}/x{n}.jpg", HELD)
FLAT = images("images/x{n}.jpg")
LABELS = table("labels.csv", "file,label", "x{n}.jpg,{kind}")
KAGGLE = images("train/x{n}.jpg") | images("test/y{n}.jpg") | table("train.csv", "id,label", "x{n},{kind}")
YOLO = FLAT | each("labels/x{n}.txt", "{k} " + YOLO_BOX)
YOLO_NAMES = f"names: {list(KINDS)}\n"
VOC = images("JPEGImages/x{n}.jpg") | each("Annotations/x{n}.xml", voc())
STACK = np.stack([pixels(row["kind"], row["n"]) for row in rows(ALL)])
KIND_ARRAY = np.array(names("{kind}"))
TEST = {"train": 9, "test": 3}
VALIDATION = {"train": 9, "validation": 3}


def lists(pattern="{kind}/x{n}.jpg", folder="", held="test"):
    return table(f"{folder}train.txt", "", pattern, TRAIN) | table(f"{folder}{held}.txt", "", pattern, HELD)


def split_document(name, entries=lambda numbers: names("{kind}/x{n}.jpg", numbers)):
    return FOLDERS | document(name, {"seed": 1, "train": entries(TRAIN), "test": entries(HELD)})


THREE_SPLITS = {"train": 6, "validation": 3, "test": 3}


def with_splits(header, train, validation, test, sizes=(6, 3, 3)):
    """A table whose last cells are these, for the rows of each split."""
    endings = np.repeat([train, validation, test], sizes)
    lines = [f"file,label,{header}", *(f"x{n}.jpg,{KINDS[n % 3]},{ending}" for n, ending in enumerate(endings))]
    return FLAT | {"labels.csv": "\n".join(lines).encode()}


def sample_fields(train, test):
    """Samples whose JSON files end with these fields."""
    files = images("x{n}.jpg")
    for row in rows(ALL):
        ending = train if row["n"] in TRAIN else test
        files[f"x{row['n']}.json"] = f'{{"label": "{row["kind"]}", {ending}}}'.encode()
    return files


def export(folder, numbers):
    """One of several COCO exports, whose images have the same names."""
    files = images(folder + "/images/default/x{n}.jpg", numbers)
    return files | coco(f"{folder}/annotations/instances_default.json", "x{n}.jpg", numbers)


OPEN = {
    # Class folders, with files beside them that give no other classes
    "class folders": Layout(FOLDERS),
    "one folder too high": Layout(images("download/insects/{kind}/x{n}.jpg")),
    "splits above classes": Layout(SPLIT_FOLDERS, splits=TEST),
    "splits inside classes": Layout(
        images("{kind}/train/x{n}.jpg", TRAIN) | images("{kind}/test/x{n}.jpg", HELD), splits=TEST
    ),
    "a split that repeats its name": Layout(images("train/train/{kind}/x{n}.jpg") | images("test/test/y{n}.jpg")),
    "dates inside classes": Layout(images("{kind}/2019/x{n}.jpg", TRAIN) | images("{kind}/2020-05/x{n}.jpg", HELD)),
    "the same numbers in each class": Layout(
        {f"{path[:-4].split('/')[0]}/{n // 3}.jpg": image for n, (path, image) in enumerate(FOLDERS.items())}
    ),
    "a license": Layout(FOLDERS | table("LICENSE.txt", "", "{kind}/x{n}.jpg CC-BY") | {"notes.txt": b"Hi"}),
    "checksums": Layout(FOLDERS | table("all.md5", "", "{n}abc  {kind}/x{n}.jpg")),
    "a list of all files": Layout(FOLDERS | table("files.txt", "", "{kind}/x{n}.jpg")),
    "a table of sizes": Layout(FOLDERS | table("meta.csv", "file,width,height,author", "x{n}.jpg,3{k},24,{other}")),
    "a table of patients": Layout(FOLDERS | table("meta.csv", "file,patient_id,sex", "x{n}.jpg,p{other},s{other}")),
    "a table that agrees": Layout(FOLDERS | LABELS),
    "a table with numbers for the folders": Layout(FOLDERS | table("labels.csv", "file,label", "x{n}.jpg,{k}")),
    "a table that tells namesakes by their class": Layout(
        images("{kind}/a.jpg", range(3)) | table("labels.csv", "file,label", "a.jpg,{kind}", range(3)), 3
    ),
    "remarks on two images": Layout(FOLDERS | {"todo.csv": b"file,problem\nx1.jpg,dark\n"}),
    "a log of numbers": Layout(images("{kind}/{n}.jpg") | table("history.csv", "epoch,loss,lr", "{n},0.{n}5,0.{k}")),
    "a log with lists": Layout(FOLDERS | document("history.json", {"train": [0.9, 0.5] * 9, "test": [1.0, 0.7] * 9})),
    "settings of a split": Layout(FOLDERS | document("split_config.json", {"train": 0.8, "test": 0.2})),
    "when each was taken": Layout(FOLDERS | each("{kind}/x{n}.json", '{{"taken": "2020-01-{n}"}}')),
    "the download beside its classes": Layout(FOLDERS | packed("download.zip", FOLDERS)),
    "embeddings beside classes": Layout(FOLDERS | arrays("features.npz", values=np.ones((12, 8)))),
    "Windows litter": Layout(
        FOLDERS
        | images("$RECYCLE.BIN/x{n}.jpg", HELD)
        | {"~$labels.xlsx": b"\5", "red/x2.jpg:Zone.Identifier": b"[Zone]"}
    ),
    "a folder of samples beside the splits": Layout(
        SPLIT_FOLDERS | {f"sample/{path}": SPLIT_FOLDERS[path] for path in list(SPLIT_FOLDERS)[:3]}, splits=TEST
    ),
    "a job's log": Layout(FOLDERS | table("nohup.out", "", "reading {kind}/x{n}.jpg")),
    "a number in a note": Layout(images("{kind}/{n}.jpg") | {"about.txt": b"made by\nthe lab\nsize 11\n"}),
    # Official splits
    "split lists": Layout(FOLDERS | lists("{kind}/x{n}", "meta/"), splits=TEST),
    "split lists that overlap": Layout(FOLDERS | lists() | table("train.txt", "", "{kind}/x{n}.jpg"), splits=TEST),
    "split lists with numbers": Layout(FOLDERS | lists("{kind}/x{n}.jpg {k}"), splits=TEST),
    "splits in JSON": Layout(split_document("dataset.json"), splits=TEST),
    "splits in YAML": Layout(split_document("partition.yaml"), splits=TEST),
    "splits of objects": Layout(
        split_document("s.json", lambda numbers: [{"file": name} for name in names("x{n}.jpg", numbers)]), splits=TEST
    ),
    "a JSON list for each split": Layout(
        FOLDERS | document("train.json", names("x{n}", TRAIN)) | document("test.json", names("x{n}", HELD)), splits=TEST
    ),
    "a split for each image": Layout(
        FOLDERS | document("s.json", {f"x{n}.jpg": "train" if n in TRAIN else "test" for n in ALL}), splits=TEST
    ),
    "split tables that overlap": Layout(
        FLAT | table("train.csv", "", "x{n}.jpg,{kind}") | table("test.csv", "", "x{n}.jpg,{kind}", HELD), splits=TEST
    ),
    "a flag for each ID": Layout(
        FOLDERS
        | table("images.txt", "", "7{n} {kind}/x{n}.jpg")
        | {"train_test_split.txt": "".join(f"7{n} {int(n in TRAIN)}\n" for n in ALL).encode()},
        splits=TEST,
    ),
    "a partition in numbers": Layout(
        FLAT
        | table("identity.txt", "", "x{n}.jpg {kind}")
        | {"list_eval_partition.txt": "".join(f"x{n}.jpg {max(0, n // 3 - 1)}\n" for n in ALL).encode()},
        splits={"train": 6, "validation": 3, "test": 3},
    ),
    "a flag for each split": Layout(
        with_splits("is_train,is_val,is_test", "1,0,0", "0,1,0", "0,0,1"), splits=THREE_SPLITS
    ),
    "flags for all splits but one": Layout(with_splits("is_train,is_val", "1,0", "0,1", "0,0"), splits=THREE_SPLITS),
    "a flag that is only named test": Layout(with_splits("test", "False", "False", "True"), splits=TEST),
    "flags as pandas writes them": Layout(
        with_splits("split_train,split_val,split_test", "x,,", ",x,", ",,x"), splits=THREE_SPLITS
    ),
    "a test's result beside the label": Layout(with_splits("test", 1, 1, 0)),
    "a column of names for each split": Layout(
        FOLDERS
        | table("s.csv", "train,test", "x{n}.jpg,", range(3, 9), end="x0.jpg,x9.jpg\nx1.jpg,x10.jpg\nx2.jpg,x11.jpg"),
        splits=TEST,
    ),
    "a split in each sample's JSON": Layout(
        packed(
            "0.tar",
            images("{n}.jpg")
            | each("{n}.json", '{{"label": "{kind}", "split": "train"}}', TRAIN)
            | each("{n}.json", '{{"label": "{kind}", "split": "test"}}', HELD),
        ),
        splits=TEST,
    ),
    "a subset in each sample's JSON": Layout(sample_fields('"Subset": "Training"', '"Subset": "Test"'), splits=TEST),
    "a flag in each sample's JSON": Layout(sample_fields('"is_train": true', '"is_train": false'), splits=TEST),
    "a split deep in each sample's JSON": Layout(
        sample_fields('"meta": {"split": "train"}', '"meta": {"split": "test"}'), splits=TEST
    ),
    "Parquet in partitions": Layout(
        configuration("year=2022", "{kind}") | configuration("year=2023", "{kind}", "y{n}.jpg"),
        24,
        splits={"train": 18, "test": 6},
    ),
    "splits in Portuguese": Layout(
        images("treino/{kind}/x{n}.jpg", TRAIN) | images("teste/{kind}/x{n}.jpg", HELD), splits=TEST
    ),
    "the same names in each split, under a folder named test": Layout(
        images("ml_test/train_images/x{n}.jpg", TRAIN)
        | images("ml_test/test_images/x{n}.jpg", TRAIN)
        | table("ml_test/train_labels.csv", "file,label", "x{n}.jpg,{kind}", TRAIN)
        | table("ml_test/test_labels.csv", "file,label", "x{n}.jpg,{kind}", TRAIN),
        18,
        splits={"train": 9, "test": 9},
    ),
    "one table over split folders": Layout(
        images("train/x{n}.jpg", TRAIN) | images("test/x{n}.jpg", HELD) | LABELS, splits=TEST, path="labels.csv"
    ),
    "train and validation in one list": Layout(
        FOLDERS | table("train_val_list.txt", "", "x{n}.jpg", TRAIN) | table("test_list.txt", "", "x{n}.jpg", HELD),
        splits=TEST,
    ),
    "splits in the file names": Layout(
        images("{kind}/train_{n}.jpg", TRAIN) | images("{kind}/testA_{n}.jpg", HELD), splits=TEST
    ),
    "pairs of classes for testing": Layout(FOLDERS | table("pairsDevTest.txt", "", "{kind} 1 {n}")),
    "a camera's raw files": Layout(FOLDERS | each("{kind}/x{n}.NEF", encoded(photo(), "TIFF"))),
    "films beside a phone's photos": Layout(FOLDERS | each("{kind}/x{n}.MOV", b"\0\0\0 ftypqt")),
    # Tables
    "spaces in names and between cells": Layout(
        images("a/my photo ({n}).jpg") | table("t.txt", "", "a/my photo ({n}).jpg {kind}")
    ),
    "an object for each column": Layout(
        FLAT | document("t.json", {"file": dict(enumerate(FLAT)), "label": dict(enumerate(names("{kind}")))})
    ),
    "no title above the row names": Layout(FLAT | table("t.txt", "12\nage label", "x{n}.jpg 3{n} {kind}")),
    "a COCO file in a folder of its own": Layout(
        FLAT | coco("annotations/a.json", "x{n}.jpg"), boxes=12, path="annotations/a.json"
    ),
    "Kaggle": Layout(
        images("train_images/x{n}.jpg")
        | images("test_images/y{n}.jpg")
        | table("train.csv", "id,kind,camera,side", "x{n},{kind},a,b")
        | table("test.csv", "id,camera,side", "y{n},a,{other}")
        | table("sample_submission.csv", "id,kind", "y{n},red")
    ),
    "Kaggle, with a submission": Layout(KAGGLE | table("submission (2).csv", "id,label", "y{n},red")),
    "tables with class orders of their own": Layout(
        images("part_1/x{n}.jpg", TRAIN)
        | images("part_2/x{n}.jpg", HELD)
        | table("part_1/t.csv", "file,label", "x{n}.jpg,{k}", TRAIN)
        | {"part_2/t.csv": b"file,label\nx9.jpg,2\nx10.jpg,1\nx11.jpg,0"}
        | {"part_1/classes.txt": "\n".join(KINDS).encode(), "part_2/classes.txt": "\n".join(KINDS[::-1]).encode()}
    ),
    "Tiny ImageNet": Layout(
        images("train/{kind}/images/x{n}.jpg", TRAIN)
        | images("val/images/x{n}.jpg", HELD)
        | table("val/val_annotations.txt", "", "x{n}.jpg\t{kind}\t0\t3\t20\t22", HELD),
        splits=VALIDATION,
    ),
    "plots with the names of tables": Layout(
        FLAT | LABELS | images("labels.jpg", [0]) | images("stats.jpg", [1]) | document("stats.json", {"classes": 3})
    ),
    "paths from another machine": Layout(FOLDERS | table("t.csv", "path,label", "/content/p/{kind}/x{n}.jpg,{kind}")),
    "a dash between name and label": Layout(FLAT | table("t.txt", "", "x{n}.jpg - {kind}")),
    "classes under a title for groups": Layout(FLAT | table("t.csv", "file,date,animal", "x{n}.jpg,May {n},{kind}")),
    "JSON Lines": Layout(FLAT | table("metadata.jsonl", "", '{{"file_name": "x{n}.jpg", "label": "{kind}"}}')),
    "a list for each class": Layout(
        FLAT | document("data.json", {kind: names("x{n}.jpg", ALL[k::3]) for k, kind in enumerate(KINDS)})
    ),
    "a table named like a license": Layout(FLAT | table("license_plates.csv", "file,label", "x{n}.jpg,{kind}")),
    "labels over batches": Layout(images("batch_1/x{n}.jpg", TRAIN) | images("batch_2/x{n}.jpg", HELD) | LABELS),
    "names for numbers": Layout(
        FLAT | table("train.csv", "file,label", "x{n}.jpg,{k}") | {"classes.txt": "\n".join(KINDS).encode()}
    ),
    "classes in names": Layout(images("all/{kind}.{n}.jpg")),
    "classes in names in one folder": Layout(images("pets/{n}_{kind}.jpg")),
    # Boxes
    "COCO": Layout(FLAT | coco("annotations/all.json", "x{n}.jpg"), boxes=12),
    "counts that are also the names of images": Layout(
        images("{n}.jpg") | coco("a.json", "{n}.jpg") | {"counts.csv": b"class,count\nred,3\nblue,4\n"}, boxes=12
    ),
    "COCO in batches": Layout(
        images("batch_1/x{n}.jpg", TRAIN) | images("batch_2/x{n}.jpg", HELD) | coco("a.json", "x{n}.jpg"), boxes=12
    ),
    "COCO panoptic": Layout(
        FLAT
        | coco("annotations/panoptic.json", "x{n}.jpg", panoptic=True)
        | each("annotations/panoptic/x{n}.png", mask(9)),
        boxes=12,
    ),
    "COCO with other classes in each split": Layout(
        images("images/x{n}.jpg", range(3))
        | coco("train.json", "x{n}.jpg", range(2))
        | coco("val.json", "x{n}.jpg", range(2, 3)),
        3,
        splits={"train": 2, "validation": 1},
        boxes=3,
    ),
    "COCO and the same as YOLO": Layout(YOLO | coco("all.json", "x{n}.jpg"), boxes=12),
    "COCO with masks": Layout(FLAT | coco("all.json", "x{n}.jpg") | each("masks/x{n}.png", mask()), boxes=12, masks=12),
    "VOC": Layout(
        VOC | lists("x{n}", "ImageSets/Main/", "val") | table("ImageSets/Main/red_val.txt", "", "x{n} -1"),
        splits=VALIDATION,
        boxes=12,
    ),
    "COCO exports with the same names": Layout(export("barn", range(6)) | export("lake", range(6)), boxes=12),
    "half in VOC and half in YOLO": Layout(
        FLAT
        | each("images/x{n}.xml", voc(), range(6))
        | each("images/x{n}.txt", "{k} " + YOLO_BOX, range(6, 12))
        | {"data.yaml": YOLO_NAMES.encode()},
        boxes=12,
    ),
    "YOLO that has been trained on": Layout(
        YOLO | {"data.yaml": YOLO_NAMES.encode(), "labels.cache": pickle.dumps(list(FLAT))}, boxes=12
    ),
    "YOLO with the image's suffix in each name": Layout(
        FLAT | each("labels/x{n}.jpg.txt", "{k} " + YOLO_BOX) | {"data.yaml": YOLO_NAMES.encode()}, boxes=12
    ),
    "YOLO exports with orders of their own": Layout(
        images("part_1/x{n}.jpg", TRAIN)
        | each("part_1/x{n}.txt", "{k} " + YOLO_BOX, TRAIN)
        | images("part_2/x{n}.jpg", HELD)
        | {f"part_2/x{n}.txt": f"{2 - n % 3} {YOLO_BOX}".encode() for n in HELD}
        | {"part_1/classes.txt": "\n".join(KINDS).encode(), "part_2/classes.txt": "\n".join(KINDS[::-1]).encode()},
        boxes=12,
    ),
    "VOC with names like a readme": Layout(images("readme_{n}.jpg") | each("readme_{n}.xml", voc()), boxes=12),
    "YOLO with names like a list of classes": Layout(
        images("images/{n}_class_names.jpg")
        | each("labels/{n}_class_names.txt", "{k} " + YOLO_BOX)
        | {"data.yaml": YOLO_NAMES.encode()},
        boxes=12,
    ),
    "YOLO with lists": Layout(
        YOLO
        | table("a_0.txt", "", "./images/x{n}.jpg", TRAIN)
        | table("val_0.txt", "", "./images/x{n}.jpg", HELD)
        | table("val_1.txt", "", "./images/x{n}.jpg", range(3))
        | {"data.yaml": f"train: a_0.txt\nval: val_0.txt\n{YOLO_NAMES}".encode()},
        splits=VALIDATION,
        boxes=12,
    ),
    "YOLO with only a count, and a folder that it does not name": Layout(
        images("images/a/x{n}.jpg", TRAIN)
        | images("images/b/x{n}.jpg", HELD)
        | images("images/old/y{n}.jpg", HELD)
        | each("labels/a/x{n}.txt", "{k} " + YOLO_BOX, TRAIN)
        | each("labels/b/x{n}.txt", "{k} " + YOLO_BOX, HELD)
        | each("labels/old/y{n}.txt", "{k} " + YOLO_BOX, HELD)
        | {"data.yaml": b"train: images/a\nval: images/b\nnc: 4\n"},
        classes=("0", "1", "2", "3"),
        splits=VALIDATION,
        boxes=12,
    ),
    "YOLO in class folders": Layout(FOLDERS | each("{kind}/x{n}.txt", "{k} " + YOLO_BOX), boxes=12),
    "VOC for some in class folders": Layout(FOLDERS | each("boxes/{kind}/x{n}.xml", voc(), range(6)), boxes=6),
    "bare boxes beside class folders": Layout(
        FOLDERS | table("faces.csv", "NAME_ID,X,Y,W,H", "{kind}/x{n},2,3,12,12"), boxes=12
    ),
    "boxes that fit only as centers": Layout(
        images("x{n}.jpg")
        | table("b.csv", "file,label,x,y,w,h", "x{n}.jpg,{kind},8,9,12,12")
        | {
            "b.csv": table("b.csv", "file,label,x,y,w,h", "x{n}.jpg,{kind},8,9,12,12", end="x0.jpg,blue,26,18,10,10")[
                "b.csv"
            ]
        },
        boxes=13,
    ),
    "boxes with no header": Layout(FLAT | table("b.csv", "", "x{n}.jpg,2,3,14,15,{kind}"), boxes=12),
    # Masks
    "abbreviated splits": Layout(
        images("set-TR/{kind}/x{n}.jpg", TRAIN) | images("set-TE/{kind}/x{n}.jpg", HELD), splits=TEST
    ),
    "masks beside class folders": Layout(FOLDERS | each("masks/x{n}.png", mask()), masks=12),
    "a class with no masks": Layout(FOLDERS | each("truth/{kind}/x{n}_mask.png", mask(), [0, 1, 3, 4]), masks=4),
    "masks with the same names in each class": Layout(
        {f"{row['kind']}/images/{row['n'] // 3}.jpg": FOLDERS["{kind}/x{n}.jpg".format(**row)] for row in rows(ALL)}
        | {f"{row['kind']}/masks/{row['n'] // 3}.png": mask() for row in rows(ALL)},
        masks=12,
    ),
    "masks at two sites": Layout(
        images("site_a/images/x{n}.jpg", TRAIN)
        | each("site_a/masks/x{n}.png", mask(), TRAIN)
        | images("Center2/images/x{n}.jpg", HELD)
        | each("Center2/masks/x{n}.png", mask(), HELD),
        classes=(),
        masks=12,
    ),
    "plots and predictions beside masks": Layout(
        FLAT
        | each("masks/x{n}.png", mask())
        | each("predictions/x{n}.png", mask(2), TRAIN)
        | images("figures/loss{n}.jpg", HELD),
        classes=(),
        masks=12,
    ),
    "further masks": Layout(
        FOLDERS | each("{kind}/x{n}_mask.png", mask()) | {"red/x2_mask_1.png": mask(box=(4, 5, 9, 9))}, masks=12
    ),
    "other renderings of masks": Layout(
        FLAT | each("gt/x{n}_gt_labelIds.png", mask()) | each("gt/x{n}_gt_color.png", mask(7)), classes=(), masks=12
    ),
    "masks and their run lengths": Layout(
        FLAT | each("masks/x{n}.png", mask()) | table("runs.csv", "image,rle", "x{n}.jpg,{n} 5 200 7"),
        classes=(),
        masks=12,
    ),
    "lists of an image and its mask": Layout(
        images("a/x{n}.jpg") | each("b/x{n}.png", mask()) | lists("/a/x{n}.jpg /b/x{n}.png", held="val"),
        classes=(),
        splits=VALIDATION,
        masks=12,
    ),
    # Files that hold the images
    "a preview beside arrays": Layout(arrays("data.npz", x=STACK, y=KIND_ARRAY) | images("preview.jpg", [0])),
    "a preview beside shards": Layout(
        packed("0.tar", images("{n}.jpg") | each("{n}.cls", "{kind}")) | images("preview.jpg", [0])
    ),
    "a key that ends at the first dot": Layout(packed("0.tar", images("{n}.rgb.jpg") | each("{n}.cls", "{kind}"))),
}

DICOM = bytes(128) + b"DICM" + bytes(40)
ASK = {
    # Folders that may be no classes
    "splits with a prefix": Layout(
        images("box_train/{kind}_c{n}s1_{n}.jpg", TRAIN)
        | images("box_test/{kind}_c{n}s1_{n}.jpg", HELD)
        | images("query/{kind}_c{n}s2_{n}.jpg", range(3)),
        15,
        splits={"train": 9, "test": 6},
        question="named like splits",
        answer="file names",
    ),
    "a class and a split in each name": Layout(
        images("{kind}_train/x{n}.jpg", TRAIN) | images("{kind}_test/x{n}.jpg", HELD),
        splits=TEST,
        question="named like splits",
        answer="innermost",
    ),
    "versions of the same scenes": Layout(
        scenes("HR", 1) | scenes("LR", 2, "x2"), classes=(), question="versions of the same", answer="Only 'HR'"
    ),
    "classes under their first letters": Layout(
        images("b/blue/x{n}.jpg", [0, 3, 6, 9])
        | images("g/green/x{n}.jpg", [1, 4, 7, 10])
        | images("r/red/x{n}.jpg", [2, 5, 8, 11]),
        question="only the first letters",
        answer="blue",
    ),
    "a folder for each sample": Layout(
        images("00{n}_S6/clean.jpg", range(6)) | images("00{n}_S6/noisy.jpg", range(6)),
        classes=(),
        question="may be one sample",
        answer="no labels",
    ),
    "a short number for each sample": Layout(
        images("{n}_json/img.jpg", range(6)) | images("{n}_json/overlay.jpg", range(6)),
        classes=(),
        question="may be one sample",
        answer="no labels",
    ),
    "a camera's folders": Layout(
        images("100APPLE/x{n}.jpg", TRAIN) | images("101APPLE/x{n}.jpg", HELD),
        classes=(),
        question="'100APPLE' is not like",
        answer="no labels",
    ),
    "a folder that is not sorted yet": Layout(
        FOLDERS | images("unlabeled/y{n}.jpg"), question="'unlabeled' is not like", answer="All but"
    ),
    "a folder of plots": Layout(
        FOLDERS | images("plots/loss.jpg", [0]), question="a program's output", answer="All but"
    ),
    "a copy of a class": Layout(
        FOLDERS | {path.replace("red", "best"): FOLDERS[path] for path in names("red/x{n}.jpg", [2, 5, 8])},
        question="versions of the same",
        answer="All but 'best'",
    ),
    "originals beside copies": Layout(
        images("ori/{kind}/x{n}.jpg") | images("out/y{n}.jpg"),
        question="'ori' holds class folders",
        answer="Only 'ori'",
    ),
    "a nested copy": Layout(
        FOLDERS | images("copy/{kind}/x{n}.jpg"), question="'copy' holds class folders", answer="All but 'copy'"
    ),
    "domains": Layout(
        images("lab/{kind}/x{n}.jpg") | images("field/images/{kind}/y{n}.jpg"),
        24,
        question="hold the same folders",
        answer="innermost",
    ),
    "classes beside the splits": Layout(
        images("train/{kind}/x{n}.jpg", TRAIN) | images("test/{kind}/x{n}.jpg", HELD) | images("more/{kind}/y{n}.jpg"),
        24,
        splits=TEST,
        question="outside the splits",
        answer="Use them too",
    ),
    "parts": Layout(
        images("part_1/x{n}.jpg", TRAIN) | images("part_2/x{n}.jpg", HELD),
        classes=(),
        question="'part_1' is not like",
        answer="no labels",
    ),
    "splits with other classes": Layout(
        images("train/{kind}/x{n}.jpg") | images("val/all/y{n}.jpg"), question="share no class", answer="Leave out"
    ),
    "one large class": Layout(images("a/x{n}.jpg", range(30)) | images("b/logo.jpg", [0]), question="30 of the 31"),
    "masks under any name": Layout(
        images("scans/x{n}.jpg") | each("lesions/x{n}.png", mask()),
        classes=(),
        masks=12,
        question="looks like the mask",
        answer="are masks",
    ),
    "two sets of masks": Layout(
        FLAT | each("masks/x{n}.png", mask(3)) | each("truth/x{n}.png", mask()),
        classes=(),
        masks=12,
        question="sets of masks",
        answer="truth/",
    ),
    "a second set of masks under any name": Layout(
        FLAT | each("masks/x{n}.png", mask(3)) | each("manual/x{n}_a.png", mask()),
        classes=(),
        masks=12,
        question="sets of masks",
        answer="manual/|are masks",
    ),
    "a class that is still packed": Layout(
        FOLDERS | packed("wasp.tar.gz", images("wasp/y{n}.jpg")),
        question="wasp.tar.gz.*further images",
        answer="Leave out",
    ),
    "masks with the names of their photos": Layout(
        FLAT | each("images/x{n}.png", mask()), classes=(), masks=12, question="looks like the mask", answer="are masks"
    ),
    "masks with a last word": Layout(
        images("a/01_{n}.jpg") | each("b/01_{n}_P.png", mask()),
        classes=(),
        masks=12,
        question="looks like the mask",
        answer="are masks",
    ),
    # Labels that differ
    "patients' folders and a column that may be their class": Layout(
        images("p{n}/x{n}.jpg")
        | images("p{n}/y{n}.jpg", [0])
        | table("t.csv", "patient_id,file,tint", "p{n},x{n}.jpg,{kind}"),
        question="'tint'",
        answer="'tint'",
    ),
    "corrections to the folders": Layout(
        FOLDERS | {"red/x0.jpg": FOLDERS["blue/x0.jpg"], "labels.csv": b"file,label\nred/x0.jpg,blue\n"},
        13,
        question="give different classes",
        answer="The labels",
    ),
    "numbers for the test set only": Layout(
        images("train/{kind}/x{n}.jpg") | images("test/y{n}.jpg") | table("test.csv", "file,label", "y{n}.jpg,{k}"),
        question="has no label",
        answer="The folders",
    ),
    "a table against the folders": Layout(
        FOLDERS | table("labels.csv", "file,label", "x{n}.jpg,{other}"),
        question="give different classes",
        answer="The folders",
    ),
    "a table that swaps two names": Layout(
        FOLDERS | {"labels.csv": b"file,label\nx0.jpg,red\n"},
        question="'blue' by its path and is labelled 'red'",
        answer="The folders",
    ),
    "another column beside the folders": Layout(
        FOLDERS | table("t.csv", "file,size", "x{n}.jpg,s{other}"),
        question="classes that differ from their folders",
        answer="Leave out",
    ),
    "boxes against the folders": Layout(
        FOLDERS | each("{kind}/x{n}.txt", f"0 {YOLO_BOX}"), question="give different classes", answer="The folders"
    ),
    "COCO against the folders": Layout(
        FOLDERS | coco("a.json", "x{n}.jpg", label="other"), question="give different classes", answer="The folders"
    ),
    "a table against the file names": Layout(
        images("{kind}_{n}.jpg") | table("labels.csv", "file,label", "{kind}_{n}.jpg,{other}"),
        question="give different classes",
        answer="The file names",
    ),
    "two tables": Layout(
        FLAT | LABELS | table("old.csv", "file,label", "x{n}.jpg,{other}"), question="disagree", answer="labels.csv"
    ),
    "two tables for each split": Layout(
        FLAT
        | table("kind_train.txt", "", "x{n} {kind}", TRAIN)
        | table("kind_test.txt", "", "x{n} {kind}", HELD)
        | table("maker_train.txt", "", "x{n} m{other}", TRAIN)
        | table("maker_test.txt", "", "x{n} m{other}", HELD),
        splits=TEST,
        question="disagree",
        answer="'kind_",
    ),
    "a list that may be the splits": Layout(
        FLAT | LABELS | {"b.txt": "".join(f"x{n}.jpg {max(0, n // 3 - 1)}\n" for n in ALL).encode()},
        splits={"train": 6, "validation": 3, "test": 3},
        question="disagree",
        answer="gives the splits",
    ),
    "two sheets": Layout(
        FLAT | workbook("labels.xlsx", first="other", second="kind"), question="on the sheets", answer="second"
    ),
    "a model's answers beside the truth": Layout(
        FLAT | table("t.csv", "file,predicted_label,actual", "x{n}.jpg,{other},{kind}"),
        question="label column could be",
        answer="'actual'",
    ),
    "predictions for the test set": Layout(
        KAGGLE | table("preds.csv", "id,label", "y{n},{other}"), question="a model's predictions", answer="Leave out"
    ),
    "paths from another machine to a split that is missing": Layout(
        images("test/x{n}.jpg") | table("t.csv", "path,label", "/input/train/x{n}.jpg,{other}"),
        question="names no image",
    ),
    "two folders of VOC": Layout(
        VOC | each("A_backup/x{n}.xml", voc("{other}")), boxes=12, question="sets of XML", answer="'Annotations/"
    ),
    "YOLO's own predictions": Layout(
        YOLO | each("runs/labels/x{n}.txt", f"0 {YOLO_BOX}", HELD) | {"data.yaml": YOLO_NAMES.encode()},
        boxes=12,
        question="sets of label files",
        answer="like 'labels/",
    ),
    "predictions for an image with no objects": Layout(
        FLAT | each("images/x{n}.xml", voc(), range(11)) | each("runs/x{n}.xml", voc("{other}"), range(6, 12)),
        11,
        boxes=11,
        question="sets of XML",
        answer="like 'images/",
    ),
    "two configurations in Parquet": Layout(
        configuration("fine", "{kind}") | configuration("coarse", "s{other}"),
        splits=TEST,
        question="different versions",
        answer="'fine/",
    ),
    "two configurations with other images": Layout(
        configuration("large", "{kind}") | configuration("small", "{kind}", "y{n}.jpg"),
        splits=TEST,
        question="different versions",
        answer="'large/",
    ),
    "a folder for each patient, with one class inside": Layout(
        images("10{n}/{kind}/x{n}.jpg"), question="outer or the inner", answer="each outer one in one split"
    ),
    "splits as flags in an array": Layout(
        arrays("a.npz", x=STACK, y=KIND_ARRAY, is_train=np.array(ALL) < 9),
        question="'is_train' would not",
        answer="Leave out",
    ),
    "samples that may be marked as usable": Layout(
        sample_fields('"is_valid": true', '"is_valid": false'), question="usable images", answer="no splits"
    ),
    "two raters' masks beside flat drawings": Layout(
        {f"images/{n}.png": mask(100 + n) for n in ALL}
        | each("masks_rater1/{n}.png", mask())
        | each("masks_rater2/{n}.png", mask(3)),
        classes=(),
        masks=12,
        question="'images' is not like",
        answer="are masks|like 'masks_rater1",
    ),
    "samples in splits of unknown names": Layout(
        sample_fields('"split": "fit"', '"split": "test"'),
        question="'fit', and it is not clear",
        answer="no splits",
    ),
    "stale names for YOLO": Layout(
        YOLO | {"labels/classes.txt": "\n".join(KINDS).encode(), "classes.txt": "\n".join(KINDS[::-1]).encode()},
        boxes=12,
        question="name the classes differently",
        answer="'labels/",
    ),
    "COCO with previews of the same names": Layout(
        FLAT | images("drawn/x{n}.jpg") | coco("a.json", "x{n}.jpg"),
        boxes=12,
        question="several folders",
        answer="in 'images'",
    ),
    "two tasks of VOC": Layout(
        VOC
        | each("SegmentationClass/x{n}.png", mask(), range(6))
        | lists("x{n}", "ImageSets/Main/", "val")
        | table("ImageSets/Segmentation/train.txt", "", "x{n}", range(3))
        | table("ImageSets/Segmentation/val.txt", "", "x{n}", range(3, 6)),
        6,
        splits={"train": 3, "validation": 3},
        boxes=6,
        masks=6,
        question="two tasks",
        answer="Segmentation",
    ),
    "folds": Layout(
        FOLDERS
        | lists(folder="1/")
        | table("2/train.txt", "", "x{n}", range(3, 12))
        | table("2/test.txt", "", "x{n}", range(3)),
        splits=TEST,
        question="official splits, as for folds",
        answer="'1/",
    ),
    "nothing to train on": Layout(
        FOLDERS | table("train.txt", "", "x{n}") | table("test.txt", "", "x{n}"),
        question="nothing to train on",
        answer="split again",
    ),
    "records beside images": Layout(
        FOLDERS | records("old.tfrecord"), question="both record files", answer="The images"
    ),
    # Tables that can be read in several ways
    "columns aligned with spaces": Layout(
        FLAT | table("labels.csv", "", "images/x{n}.jpg  {kind:<8}  s{other}"),
        question="label column could be 1, 2",
        answer="Column 1",
    ),
    "a number and a word": Layout(
        FLAT | table("labels.txt", "", "x{n}.jpg 0.{k} s{other}"), question="label column could be 1, 2"
    ),
    "tags and a column for each": Layout(
        FLAT | table("t.csv", "Id,Tags,a,b,c", "x{n},\"['a', 'b{k}']\",1,1,0"),
        question="several labels, such as 'a', 'b' on line 2",
    ),
    "boxes that fit in two ways": Layout(
        FLAT | table("b.csv", "file,label,x,y,w,h", "x{n}.jpg,{kind},8,9,12,12"),
        boxes=12,
        question="several ways",
        answer="Center",
    ),
    "numbered splits of which the last is the largest": Layout(
        with_splits("split", 0, 1, 2, (3, 3, 6)),
        splits={"train": 3, "validation": 3, "test": 6},
        question="commonest number is 2",
        answer="0 is train",
    ),
    "a flag for the usable images": Layout(
        with_splits("is_valid", 1, 1, 0), question="usable images", answer="no splits"
    ),
    "flags in German": Layout(
        with_splits("is_test", "FALSCH", "FALSCH", "WAHR"), question="'FALSCH', 'WAHR'", answer="no splits"
    ),
    "two columns of numbers that name images": Layout(
        images("{n}.jpg")
        | {"t.csv": "\n".join(["id,photo_no,label", *(f"{11 - n},{n},{KINDS[n % 3]}" for n in ALL)]).encode()},
        question="path column could be",
        answer="'photo_no'",
    ),
    "names that could count from 0 or 1": Layout(
        images("images/x{n}.jpg", [1, 2])
        | table("train.csv", "file,label", "x{n}.jpg,{k}", [1, 2])
        | {"classes.txt": "\n".join(KINDS).encode()},
        2,
        question="which name in 'classes.txt'",
        answer="1 is 'green'",
    ),
    "namesakes": Layout(
        images("a/x{n}.jpg") | images("b/x{n}.jpg") | LABELS,
        question="several folders",
        answer="in 'a'",
        path="labels.csv",
    ),
    "a table in a folder of its own": Layout(
        FLAT | table("meta/labels.csv", "file,label", "x{n}.jpg,{kind}"),
        question="No row of",
        answer="folder above",
        path="meta/labels.csv",
    ),
    "a table that Git has not fetched": Layout(
        images("{kind}/{n}.jpg") | {"a.csv": b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 11\n"},
        question="Git LFS pointer.*git lfs pull",
        answer="Leave out",
    ),
    "a table with no rows": Layout(FLAT | {"labels.csv": b"file,label\n"}, question="labels.csv.*it has no rows"),
    "a table of other images": Layout(
        FLAT | table("labels.csv", "file,label", "z{n}.png,{kind}"), question="'z0.png,blue' names no image"
    ),
    "a table with no labels": Layout(
        FLAT | table("labels.csv", "file,width", "x{n}.jpg,32"), question="no column of labels"
    ),
    "two arrays of labels": Layout(
        arrays("a.npz", x=STACK, fine_labels=KIND_ARRAY, coarse_labels=KIND_ARRAY[::-1]),
        question="whether the labels are",
        answer="fine",
        path="a.npz",
    ),
    "splits as indices into an array": Layout(
        arrays("a.npz", x=STACK, y=KIND_ARRAY, test_idx=np.array(HELD)),
        question="'test_idx' would not",
        answer="Leave out",
    ),
    "a text of labels beside an array": Layout(
        arrays("a.npz", x=STACK) | table("labels.txt", "", "{kind}"), question="'labels.txt' would not"
    ),
    "two images in a sample": Layout(
        packed("0.tar", images("{n}.rgb.jpg") | each("{n}.depth.png", mask()) | each("{n}.cls", "{kind}")),
        question="several images",
        answer=".rgb",
    ),
    # Files that no format reads
    "labels in MATLAB": Layout(
        FOLDERS | {"labels.mat": b"MATLAB 5.0\0\1"}, question="'labels.mat' would not be read", answer="Leave out"
    ),
    "splits in MATLAB": Layout(
        FOLDERS | {"datasplits.mat": b"MATLAB 5.0\0\1"}, question="may give the official splits", answer="Leave out"
    ),
    "splits by position": Layout(
        split_document("splits.json", list), question="may give the official splits", answer="Leave out"
    ),
    "outlines for each class": Layout(
        FOLDERS | each("Annotations/{kind}/a_{n}.mat", b"MATLAB\0\1"), question="Annotations/", answer="Leave out"
    ),
    "labels in a pickle": Layout(
        FOLDERS | {"db.p": pickle.dumps(dict.fromkeys(names("x{n}.jpg"), 1))},
        question="'db.p' would not be read",
        answer="Leave out",
    ),
    "labels for folders": Layout(
        images("{kind}/visit{kind}{n}/a.jpg") | table("labeled.csv", "", "{kind}/visit{kind}{n}/,{k}"),
        question="labeled.csv",
        answer="Leave out",
    ),
    "labels by position": Layout(
        images("a/{n}.jpg") | table("train_labels.txt", "", "{k}"), question="train_labels.txt"
    ),
    "labels for videos": Layout(
        images("v{n}/1.jpg") | table("a.csv", "", "v{n};{kind}"), question="'a.csv' would not be read"
    ),
    "splits for videos": Layout(
        images("{kind}/v_{n}/1.jpg") | table("testlist01.txt", "", "{kind}/v_{n}.avi", HELD),
        question="testlist01",
        answer="Leave out",
    ),
    "a table that is still packed": Layout(FLAT | packed("train.csv.zip", LABELS), question="must be unpacked"),
    "LabelMe": Layout(
        FLAT | each("images/x{n}.json", '{{"shapes": [], "imagePath": "x{n}.jpg"}}'), question="is LabelMe"
    ),
    "VIA": Layout(
        FLAT | document("via.json", {f"x{n}.jpg9": {"filename": f"x{n}.jpg", "file_attributes": {}} for n in ALL}),
        question="is VIA",
    ),
    "CVAT": Layout(FLAT | table("a.xml", "<annotations>", '<image name="x{n}.jpg"/>'), question="is CVAT"),
    "KITTI": Layout(FLAT | each("label_2/x{n}.txt", "Car" + " 0.5" * 14), question="is KITTI"),
    "oriented boxes": Layout(
        FLAT | each("labels/x{n}.txt", "1 1 9 1 9 9 1 9 {kind} 0"), question="none is in YOLO's format"
    ),
    "videos with a few stills": Layout(
        images("{kind}/still.jpg", range(3)) | each("{kind}/v{n}.mp4", b"\0\0\0 ftyp"),
        3,
        question="is video",
        answer="Leave out",
    ),
}

NOT_READ = {
    "DICOM": each("{kind}/{n}.dcm", DICOM),
    "DICOM with no suffix": each("{kind}/IM{n}", DICOM),
    "NIfTI": each("{kind}/{n}.nii.gz", b"\x1f\x8b\0"),
    "video": each("{kind}/{n}.avi", b"RIFF\0"),
    "HDF5": {"train.h5": b"\x89HDF\r\n\x1a\n\0"},
    "a table of pixels": table("train.csv", "label,pixels", "{k}" + ",17" * 784),
}
