"""Arrays in files: NumPy's .npz and .npy, and the IDX of MNIST. Never a pickle."""

import gzip
import math
import re
import zipfile
import zlib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from workbench._util import files, limits
from workbench.data.catalog import Skipped
from workbench.data.splits import split_names, split_number
from workbench.errors import CorruptImage, WorkbenchError, listed
from workbench.formats import arrays, names
from workbench.formats.image_files import NOT_AN_IMAGE
from workbench.formats.tree import Tree
from workbench.image.stored import StoredImage

MAX_BYTES = 16 << 30  # of one array, and no more than the free memory
_IDX = re.compile(r"idx\d|ubyte|\.idx(\.gz)?$", re.IGNORECASE)
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_LABEL_WORDS = {"y", "label", "labels", "target", "targets", "class", "classes"}
_PICKLED = re.compile(r"(data_batch_\d+|test_batch|batches\.meta|train|test|meta|.*\.(pkl|pickle|p))(\.gz)?")


class _MappedArrays(arrays.ArrayCatalog):
    """Arrays whose .npy files are mapped into memory. Reading a file that has shrunk since would end the process."""

    def __init__(self, stamps: dict[Path, files.Stamp], *arguments: Any) -> None:
        self._stamps = stamps
        super().__init__(*arguments)

    def image(self, index: int) -> StoredImage:
        for path, stamp in self._stamps.items():
            if _stamp_or_none(path) != stamp:
                raise files.stale(path)
        image = super().image(index)
        if self._stamps and isinstance(image.content, np.ndarray):
            return image._replace(content=np.array(image.content))  # a view would change with the file
        return image

    def __getstate__(self) -> dict[str, Any]:
        """Another process gets a copy of the values, and does not need the files."""
        return {**vars(self), "_stamps": {}}


def _stamp_or_none(path: Path) -> files.Stamp | None:
    with suppress(OSError):
        return files.stamp(path)
    return None


def is_array_file(name: str) -> bool:
    return name.lower().endswith((".npz", ".npy")) or _IDX.search(name.rpartition("/")[2]) is not None


def tree_of(path: Path) -> Tree:
    """A file of images, and the file beside it that is named alike and holds their labels."""

    def subject(name: str) -> list[str]:
        words = re.findall("[a-z]+", name.lower().removesuffix(".gz"))
        return [word for word in words if word not in {"x", "images", "data", *_LABEL_WORDS}]

    beside = [] if path.suffix == ".npz" else [one.name for one in files.children(path.parent) if one.name != path.name]
    return Tree(path.parent, [path.name, *(name for name in beside if subject(name) == subject(path.name))])


def read(tree: Tree) -> arrays.ArrayCatalog | None:
    found = [name for name in tree.others if is_array_file(name)]
    found = [name for name in found if name.removesuffix(".gz") == name or name.removesuffix(".gz") not in found]
    if not found:
        _refuse_pickles(tree)
        return None
    loaded = {key: array for name in found for key, array in _load(tree, name, len(found) > 1).items()}
    by_name = split_names(key.replace("t10k", "test") for key in loaded)
    parts: dict[str | None, list[str]] = defaultdict(list)
    for key in loaded:
        parts[by_name[key.replace("t10k", "test")]].append(key)
    pairs = {split: pair for split, keys in parts.items() if (pair := _pair(tree, loaded, keys))}
    if not pairs:
        raise _unclear(tree, loaded, "None of them holds images")
    labelled = {split: pair for split, pair in pairs.items() if pair[1]} or pairs
    left = [key for key in loaded if not any(key in pair for pair in labelled.values())]
    texts = [key for key in left if loaded[key].dtype.kind in "US" and re.search("class|name|categor", key.lower())]
    texts = [key for key in texts if loaded[key].ndim == 1 and "file" not in key.lower()][:1]

    images = [arrays.checked(loaded[pair[0]], pair[0]) for pair in labelled.values()]
    labels = [loaded[pair[1]] for pair in labelled.values() if pair[1]]
    class_names = loaded[texts[0]].astype(str).tolist() if texts and labels else None
    mapped = [(tree.path / key).absolute() for key, _ in labelled.values() if isinstance(loaded[key], np.memmap)]
    stamps = {path: files.stamp(path) for path in mapped}
    source = _MappedArrays(stamps, tree.path, images, np.concatenate(labels) if labels else None, class_names)
    if len(labelled) > 1:
        source.splits[:] = np.repeat([split_number(split or "train") for split in labelled], list(map(len, images)))
    source.ignored = tree.ignored + [Skipped(name, NOT_AN_IMAGE) for name in tree.others if name not in found]
    if left := [key for key in left if key not in texts]:
        source.notes.append(f"Left out the arrays {listed(left)}.")
    return source


def is_pickle(tree: Tree, name: str) -> bool:
    is_named = _PICKLED.fullmatch(name.rpartition("/")[2]) is not None
    return is_named and (name.endswith(".pkl.gz") or re.match(rb"\x80[\2-\5]|\(dp|\}q", tree.read(name, 3)) is not None)


def _refuse_pickles(tree: Tree) -> None:
    for name in tree.others:
        if is_pickle(tree, name):
            raise WorkbenchError(
                f"{tree.path / name} is a pickle, which can run any code, so it is never loaded. CIFAR has a binary "
                "version (cifar-10-binary.tar.gz, cifar-100-binary.tar.gz): unpack that and open it. Or load a pickle "
                "that you trust yourself, and give its arrays to wb.Arrays."
            )


def _pair(tree: Tree, loaded: dict[str, NDArray], keys: list[str]) -> tuple[str, str | None] | None:
    """Of one split's arrays: the images, and their labels."""
    if not (images := [key for key in keys if loaded[key].ndim > 2]):
        return None
    if len(images) > 1:
        raise _unclear(tree, loaded, f"The images could be {listed(images)}")
    others = [key for key in keys if loaded[key].ndim in (1, 2)]
    named = [key for key in others if set(names.words(key)) & _LABEL_WORDS and "names" not in names.words(key)]
    fitting = [key for key in named or others if len(loaded[key]) == len(loaded[images[0]])]
    if len(fitting) > 1 or (named and not fitting):
        raise _unclear(tree, loaded, f"The labels could be {listed(fitting)}" if fitting else "Their lengths differ")
    if fitting and not named and len(np.unique(loaded[fitting[0]])) > max(10, len(loaded[images[0]]) / 2):
        raise _unclear(tree, loaded, f"{fitting[0]!r} has too many values for classes")
    return images[0], next(iter(fitting), None)


def _unclear(tree: Tree, loaded: dict[str, NDArray], why: str) -> WorkbenchError:
    shapes = listed(f"{key} {array.shape}" for key, array in loaded.items())
    return WorkbenchError(
        f"{tree.path} has the arrays {shapes}. {why}. Give one file of images, or load them yourself and give "
        "wb.Arrays(images, labels)."
    )


def _load(tree: Tree, name: str, is_one_of_many: bool) -> dict[str, NDArray]:
    path = tree.path / name
    try:
        with files.explained(f"read {path}"), tree.open(name) as file:
            if name.lower().endswith(".npy"):
                is_mapped = not tree.is_packed(name) and not files.is_remote(path)
                return {name: np.load(path, mmap_mode="r", allow_pickle=False) if is_mapped else _npy(file)}
            if not name.lower().endswith(".npz"):
                return {name: _idx(file)}
            with zipfile.ZipFile(file) as packed:
                prefix = f"{name}: " if is_one_of_many else ""
                return {prefix + key.removesuffix(".npy"): _npy(packed.open(key)) for key in packed.namelist()}  # type: ignore[arg-type]
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, CorruptImage) as error:
        cause = "it holds Python objects, which need a pickle" if "bject" in str(error) else error
        raise WorkbenchError(
            f"{path} cannot be read: {cause}. Save it again as plain arrays, or download it again."
        ) from error


def _npy(file: BinaryIO) -> NDArray:
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("objects")
    return _values(file, shape, dtype, "F" if is_fortran else "C")


def _idx(file: BinaryIO) -> NDArray:
    is_packed = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    stream: Any = gzip.GzipFile(fileobj=file) if is_packed else file
    head = stream.read(4)
    if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in _IDX_TYPES:
        raise ValueError("it does not begin as an IDX file does")
    shape = tuple(np.frombuffer(stream.read(4 * head[3]), ">u4", head[3]).tolist())
    return _values(stream, shape, np.dtype(_IDX_TYPES[head[2]]), "C")


def _values(file: BinaryIO, shape: tuple[int, ...], dtype: np.dtype, order: str) -> NDArray:
    size, most = math.prod(shape) * dtype.itemsize, min(MAX_BYTES, limits.free_memory())
    if size > most:
        raise ValueError(f"an array of {files.byte_size(size)} is past the limit of {files.byte_size(most)}")
    data = bytearray()
    while len(data) < size and (block := file.read(min(size - len(data), 1 << 24))):
        data += block
    if len(data) < size or file.read(1):
        raise ValueError("it is cut short" if len(data) < size else "it is longer than its header says")
    return np.frombuffer(data, dtype).reshape(shape, order=order)  # type: ignore[call-overload]
