"""The formats: how each is recognized, which options it takes, and what reads it."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from workbench._util import files
from workbench.errors import WorkbenchError
from workbench.formats import arrays, binary, class_folders, coco, filenames, masks, voc, webdataset, yolo
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Listing
from workbench.formats.names import spread
from workbench.formats.tables import reader as tables
from workbench.formats.tree import TEXT_SUFFIXES, Tree, has_suffix
from workbench.tfrecord.discovery import is_named_like_records
from workbench.tfrecord.framing import is_compressed
from workbench.tfrecord.records import open_records

Test = Callable[[Tree, str], object]  # tells whether a file, other than an image, has a format


class Format(NamedTuple):
    """A format that labels image files has `read`. One that holds the images itself has `open`.

    One with neither is only recognized, so that the error can give its `advice`.
    """

    title: str
    fits: Test = lambda tree, name: False
    options: tuple[str, ...] = ()
    read: Callable[[Inventory], list[Listing]] = lambda inventory: []
    open: Callable[..., Any] | None = None
    advice: str = ""

    def files(self, tree: Tree) -> list[str]:
        return [name for name in tree.others if self.fits(tree, name)]


def _file_test(suffixes: str, content: re.Pattern[str] | str = "") -> Test:
    """Make a test for a file's suffix, and for something in the start of its text."""

    def fits(tree: Tree, name: str) -> object:
        return has_suffix(name, *suffixes.split()) and (not content or re.search(content, tree.start_of(name)))

    return fits


def _is_records(tree: Tree, name: str) -> bool:
    """Accept also a file that is only named like records, since their reader can say what it is instead."""
    if has_suffix(name, *TEXT_SUFFIXES, ".npy", ".npz", ".parquet", ".xlsx", ".mat", ".dcm", ".nii.gz"):
        return False
    path = tree.file(name)
    if not path:
        return is_named_like_records(Path(name))
    try:
        return files.is_file(path) and is_compressed(path) is not None and files.stamp(path)[0] > 0
    except WorkbenchError as error:
        return is_named_like_records(path) or getattr(error, "is_damaged", False)


def _is_dicom(tree: Tree, name: str) -> bool:
    return has_suffix(name, ".dcm", ".dicom", ".ima") or tree.head(name, 132)[128:] == b"DICM"


_RAW_OPTIONS = ("shape", "channels_first")
_TABLE_OPTIONS = ("root", "sheet", "path_column", "label_column", "split_column", "keep_columns", "splits_from")
_AS_IMAGES = "Save its slices or frames as PNG files, in a folder for each class."
_AS_ARRAYS = "Load the images and their labels, and give them to wb.Arrays(images, labels)."
_AS_BOXES = "Export the annotations as COCO, Pascal VOC or YOLO, or their classes as a table."

# Those that read files of annotations run in this order, and each sees the files that the earlier ones have left.
FORMATS = {
    "records": Format(
        "TFRecords", _is_records, ("class_names", "image_key", "label_key", "dtype", *_RAW_OPTIONS), open=open_records
    ),
    "binaries": Format(
        "CIFAR-style binaries", _file_test(".bin"), ("label_bytes", "label_index", *_RAW_OPTIONS), open=binary.CifarBin
    ),
    "arrays": Format("arrays", arrays.fits, ("image_key", "label_key"), open=arrays.open_arrays),
    "coco": Format("COCO", _file_test(".json", coco.SECTION), ("box_format",), coco.read),
    "voc": Format("Pascal VOC", read=voc.read),
    "yolo": Format("YOLO", _file_test(".yaml .yml", yolo.SETTINGS), read=yolo.read),
    "webdataset": Format("WebDataset", read=webdataset.read),
    "tables": Format(
        "a table of labels",
        _file_test(" ".join(tables.SUFFIXES)),
        (*_TABLE_OPTIONS, "box_format", "first_label"),
        tables.read,
    ),
    "masks": Format("images and masks", read=masks.read),
    "folders": Format(class_folders.CLASS_FOLDERS, read=class_folders.read),
    "subfolders": Format("the innermost folders", read=class_folders.read_subfolders),
    "filenames": Format("classes in file names", read=filenames.read),
    "unlabelled": Format("images with no labels", read=class_folders.read_unlabelled),
}
FROM_PATHS = ("folders", "subfolders", "filenames", "unlabelled")  # these read no file

LFS_POINTER = Format(
    "a Git LFS pointer",
    _file_test(" ".join((*tables.SUFFIXES, ".xml")), "^version https://git-lfs"),
    advice="Run `git lfs pull` in its repository to get the file.",
)
UNREAD = (
    LFS_POINTER,
    Format("DICOM", _is_dicom, advice=_AS_IMAGES),
    Format("NIfTI", _file_test(".nii .nii.gz"), advice=_AS_IMAGES),
    Format("video", _file_test(".mp4 .avi .mov .mkv .webm .mpg .mpeg .m4v .wmv"), advice=_AS_IMAGES),
    Format("HDF5", _file_test(".h5 .hdf5 .hdf .he5"), advice=_AS_ARRAYS),
    Format(
        "a table of pixels",
        _file_test(".csv .tsv .txt", r'(?m)^(?:[^,\n]*,)?"?(?:[\d.]++[ ,;\t]){190}'),
        advice=_AS_ARRAYS,
    ),
    Format("LabelMe", _file_test(".json", r'"imagePath"|"shape_type"'), advice=_AS_BOXES),
    Format("VIA", _file_test(".json .csv", r'_via_|shape_attributes|"file_attributes"'), advice=_AS_BOXES),
    Format("CVAT", _file_test(".xml", r"(?s)<annotations>.*<(image|track|meta)\b"), advice=_AS_BOXES),
    Format("KITTI", _file_test(".txt", r"^\s*[A-Za-z]\S*( +-?[\d.]+){14}"), advice=_AS_BOXES),
)


def not_read(tree: Tree, names: list[str]) -> str:
    """Say which format some files have, if it is one that is recognized but not read."""
    sample = spread(names, 20)
    fitting = {format: [name for name in sample if format.fits(tree, name)] for format in UNREAD}
    format = max(UNREAD, key=lambda format: len(fitting[format]))
    if not fitting[format]:
        return ""
    return f"{fitting[format][0]!r} is {format.title}, a format that is not read. {format.advice}"
