"""Images in arrays: in memory, in NumPy's .npz and .npy, or in the IDX files of MNIST. Never in a pickle."""

import gzip
import math
import re
import zipfile
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workbench._util import capacity, files
from workbench._util.capacity import free_memory
from workbench.data import depth
from workbench.data.catalog import Catalog, Skipped
from workbench.data.class_names import ClassNames, Names, as_list, given_names, numbered
from workbench.data.classes import NO_CLASS, ClassMap, in_order, normalized
from workbench.data.dataset import Dataset
from workbench.data.features import Features, serialize_tensor
from workbench.data.groups import Groups, as_group, may_name_groups
from workbench.data.origin import Call, Variable
from workbench.data.path_groups import path_groups
from workbench.data.schema import SIMPLE, as_image
from workbench.data.splits import UNSPLIT, split_names, split_number, without_split
from workbench.errors import Choice, CorruptImage, WorkbenchError, brief, check_choice, listed
from workbench.formats.names import base_name, has_word, is_companion, preferred, words
from workbench.formats.options import ReadOptions
from workbench.formats.tree import STRAY, Tree, check_unchanged, has_image_suffix, has_suffix
from workbench.image import codec
from workbench.image.stored import StoredImage

MAX_BYTES = 16 << 30  # of one array in a file, and no more than the free memory
_IDX_NAME = re.compile(r"idx\d|ubyte|\.idx(\.gz)?$", re.IGNORECASE)
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_LABEL_WORDS = {"y", "label", "labels", "target", "targets", "class", "classes"}
_SPLITS_KEY = re.compile(r"split|\bis_?(train|val|test)|(train|val|test)[a-z]*[ _-]?(idx|ind|ids|mask)", re.IGNORECASE)
_PICKLE_NAME = re.compile(r"(data_batch_\d+|test_batch|batches\.meta|train|test|meta|.*\.(pkl|pickle|p))(\.gz)?")


class Arrays(Dataset):
    """A dataset of images that are in memory already. Nothing is copied.

    Args:
        images: An array of images, or any sequence of arrays, PIL images or image files' bytes. An image is height ×
            width, with its channels last or first.
        labels: One for each image: a whole number, a text or a one-hot row. -1 or None means no label.
        class_names: A list, a mapping or a file. It names labels that are numbers, or gives texts an order.

    Example:
        >>> images = np.zeros((3, 28, 28), np.uint8)
        >>> wb.Arrays(images, [0, 1, 1], ["cat", "dog"]).class_counts
        {'cat': 1, 'dog': 2}
    """

    def __init__(self, images: Any, labels: Any = None, class_names: ClassNames | None = None) -> None:
        names = None if class_names is None else given_names(class_names)
        catalog = ArrayCatalog(Path("arrays"), [_as_images(images, "images")], labels, names)
        if labels is None and may_be_planes(images):
            catalog.note("guess", "The array is read as three gray images. If it is one color image, give [images].")
        options = {"labels": None if labels is None else Variable("labels"), "class_names": class_names}
        catalog.call = Call("Arrays", Variable("images"), options)
        super().__init__(catalog)


class _MappedFiles(dict[Path, files.Stamp]):
    """The stamps of the .npy files that are mapped into memory."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as empty: another process gets a copy of the values, and does not need the files."""
        return dict, ()


class ArrayCatalog(Catalog):
    format = "arrays"

    def __init__(
        self,
        path: Path,
        arrays: list[Sequence[Any]],
        labels: Any,
        names: Names | None,
        mapped: Mapping[Path, files.Stamp] = {},
    ) -> None:
        self._arrays = arrays
        self._starts = [0, *accumulate(map(len, arrays))]
        self._mapped = _MappedFiles(mapped)
        count = self._starts[-1]
        capacity.check_examples(count, path)
        classes, self.class_indices = _classes(labels, names, count)
        schema = replace(SIMPLE, carried=(), holds_photos=True)
        super().__init__(path, Call("open_dataset", str(path), {}), schema, classes)
        self.splits = np.full(count, UNSPLIT, np.int8)
        depth.settle(self, range(count))

    def image(self, index: int) -> StoredImage:
        check_unchanged(self._mapped)  # reading a mapped file that has shrunk would end the process
        number = bisect_right(self._starts, index) - 1
        image = self._arrays[number][index - self._starts[number]]
        if self._mapped:
            image = np.array(image)  # a view would change with the file
        return self.schema.image_of(_content(image))

    def details(self, index: int) -> Features:
        label = int(self.class_indices[index])
        return {} if label == NO_CLASS else {"label": [label]}

    def features(self, index: int) -> Features:
        content = self.image(index).content
        return {"image": [content if isinstance(content, bytes) else serialize_tensor(content)], **self.details(index)}

    @cached_property
    def channels(self) -> int:
        return self.look_for_color()


def is_image(thing: object) -> bool:
    return isinstance(thing, bytes | Image.Image) or (hasattr(thing, "__array__") and len(np.shape(thing)) in (2, 3))


def may_be_planes(images: object) -> bool:
    """Tell whether an array could be three gray images, or one color image with its channels first."""
    shape: Sequence[int] = getattr(images, "shape", ())
    return len(shape) == 3 and shape[0] == 3 and shape[2] not in (1, 3, 4)


def _as_images(images: Any, name: str) -> Sequence[Any]:
    """Check that this is a sequence of images. One color image alone becomes a list of one."""
    if hasattr(images, "iloc"):  # a pandas column, whose own index need not count from 0
        images = images.to_numpy()
    shape = tuple(getattr(images, "shape", ()))
    if isinstance(images, bytes | Image.Image) or (len(shape) == 3 and shape[2] in (1, 3, 4)):
        return [images]
    if len(shape) == 2:
        side = math.isqrt(shape[1])
        example = f"(-1, {side}, {side})" if side**2 == shape[1] else "(-1, height, width, channels)"
        raise WorkbenchError(
            f"{name} has the shape {shape}. If each row is an image, give {name}.reshape{example}. "
            f"If it is one gray image, give [{name}]."
        )
    if not hasattr(images, "__getitem__") or not hasattr(images, "__len__") or isinstance(images, str | dict):
        raise WorkbenchError(f"{name} is {brief(images)}. Give an array of images, or a list of them.")
    if not len(images) or not is_image(images[0]):
        first = f"begins with {brief(images[0])}" if len(images) else "is empty"
        raise WorkbenchError(f"{name} {first}. Give arrays of height × width × channels, PIL images, or files' bytes.")
    return images


def _content(image: Any) -> bytes | NDArray:
    if isinstance(image, Image.Image):
        image = codec.of_pillow(image)
    if isinstance(image, bytes):
        return image
    values = as_image(np.asarray(image))
    if values.ndim != 3 or values.dtype.kind not in "iuf" or not values.size:
        raise CorruptImage(f"{brief(image)} is not an image")
    return values


def _classes(labels: Any, names: Names | None, count: int) -> tuple[ClassMap, NDArray[np.int32]]:
    """Return the classes, and each image's index among them."""
    labels = [None] * count if labels is None else _plain_labels(labels, count)
    present = set(labels) - {None}
    if present != {-1, 1}:  # -1 means no label, unless the labels are just -1 and +1
        present -= {-1}
    by_label: dict[Any, str] | None
    if names is None:
        by_label = {label: str(label) for label in in_order(present)}
    elif present <= set(as_list(names)):
        by_label = {name: name for name in as_list(names)}
    else:
        by_label = numbered(names, present)
        if not by_label:
            raise WorkbenchError(
                f"The {len(names):,} class_names do not cover the labels {listed(in_order(present))}. Name each one."
            )
    indices = {label: index for index, label in enumerate(by_label)}
    return ClassMap.of(list(by_label.values())), np.array([indices.get(label, NO_CLASS) for label in labels], np.int32)


def _plain_labels(labels: Any, count: int) -> list[Any]:
    """Return each label as a whole number, a text or None."""
    try:
        values = np.asarray(labels)
    except ValueError:
        raise WorkbenchError(
            "Some images have several labels, but a classifier needs one label for each image."
        ) from None
    if values.shape[:1] != (count,):
        raise WorkbenchError(f"There are {count:,} images, and the labels are {brief(values)}. Give one for each.")
    if values.size <= count:
        return list(map(_plain_label, values.ravel().tolist()))
    if values.ndim > 2 or not np.isin(values, (0, 1)).all() or values.sum(axis=1).max() > 1:
        raise WorkbenchError(
            f"The labels have the shape {values.shape} and are not one-hot. A classifier needs one label for each "
            "image."
        )
    return [int(row.argmax()) if row.any() else None for row in values]


def _plain_label(value: Any) -> int | str | None:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if not isinstance(value, int | float):
        return normalized(str(value)) if value else None
    if not math.isfinite(value):
        return None
    if value % 1:
        raise WorkbenchError(
            f"The labels have fractions, such as {value:g}, which are not classes. Group them into ranges first."
        )
    return int(value)


# Arrays in files


def fits(tree: Tree, name: str) -> bool:
    return _is_array_file(name) or _is_pickle(tree, name)


def _is_array_file(name: str) -> bool:
    return has_suffix(name, ".npz", ".npy") or _IDX_NAME.search(base_name(name)) is not None


def _is_pickle(tree: Tree, name: str) -> bool:
    if not _PICKLE_NAME.fullmatch(base_name(name)):
        return False
    # The pattern has the first bytes of each pickle protocol.
    return name.endswith(".pkl.gz") or re.match(rb"\x80[\2-\5]|\(dp|\}q", tree.head(name, 3)) is not None


def _with_partners(path: Path) -> Tree:
    """List a file of images with the file of their labels beside it, such as x_train.npy with y_train.npy."""

    def shared_words(file: Path) -> list[str]:
        name_words = re.findall("[a-z]+", file.name.lower().removesuffix(".gz"))
        return [word for word in name_words if word not in {"x", "images", "data", *_LABEL_WORDS}]

    beside = [] if path.suffix == ".npz" else files.children(path.parent)
    partners = [file.name for file in beside if file.name != path.name and shared_words(file) == shared_words(path)]
    return Tree(path.parent, map(files.Entry, [path.name, *partners]))


def read_with_others(paths: list[Path]) -> set[Path]:
    """Return the files that an earlier one among these brings along, as x_train.npy does y_train.npy."""
    partners: set[Path] = set()
    for path in paths:
        if _is_array_file(path.name) and path not in partners and files.is_file(path):
            partners.update(path.parent / name for name in _with_partners(path).others if name != path.name)
    return partners


def open_arrays(path: Path, tree: Tree, options: ReadOptions) -> Catalog:
    """Read the arrays in a tree's files. A key such as `x_train` also selects `x_test` for the test split."""
    if tree.path != path:
        tree = _with_partners(path)
    array_files = list(filter(_is_array_file, tree.others))
    compressed_copies = {f"{name}.gz" for name in array_files}
    array_files = [name for name in array_files if name not in compressed_copies]
    if not array_files:
        raise WorkbenchError(
            f"{path} is or holds a pickle, which can run any code, so it is never loaded. CIFAR has a binary version "
            "(cifar-10-binary.tar.gz, cifar-100-binary.tar.gz): unpack that and open it. Or load a pickle that you "
            "trust yourself, and give its arrays to wb.Arrays."
        )
    arrays: dict[str, NDArray] = {}
    for name in array_files:
        arrays |= _load(tree, name, len(array_files) > 1)
    pairs = _keys_by_split(path, arrays, options.image_key, options.label_key)
    image_keys, label_keys = zip(*pairs.values(), strict=True)
    images = [_as_images(arrays[key], key) for key in image_keys]
    labels = np.concatenate([arrays[key] for key in label_keys]) if any(label_keys) else None
    unused = [key for key in arrays if key not in image_keys + label_keys]
    names_key = None if labels is None else _key_of_class_names({key: arrays[key] for key in unused}, images, labels)
    class_names = _texts(arrays[names_key]) if names_key else None
    mapped = [(tree.path / key).absolute() for key in image_keys if isinstance(arrays[key], np.memmap)]
    catalog = ArrayCatalog(path, images, labels, class_names, {file: files.stamp(file) for file in mapped})
    if len(pairs) > 1:
        catalog.splits[:] = np.repeat([split_number(split or "train") for split in pairs], list(map(len, images)))
    catalog.ignored = tree.ignored_with([name for name in tree.others if name not in array_files])
    catalog.ignored += [Skipped(name, STRAY) for name in tree.images]
    left_out = [key for key in unused if key != names_key]
    if not options.format:
        _check_left_out(path, tree, catalog, left_out, has_splits=len(pairs) > 1)
    splits = split_names(left_out)
    in_order_of_images = {key: arrays[key] for split in pairs for key in left_out if splits[key] == split}
    catalog.group_columns = _group_columns(in_order_of_images, catalog)
    left_out = [key for key in left_out if _title_of(key) not in catalog.group_columns]
    if left_out:
        catalog.note("info", f"Left out the arrays {listed(left_out)}.")
    return catalog.grouped_by(options.group_column)


def _check_left_out(path: Path, tree: Tree, catalog: Catalog, keys: list[str], *, has_splits: bool) -> None:
    """Ask about unused arrays that may give the splits, and about text files that may give the missing labels."""
    suspects = [key for key in keys if not has_splits and _SPLITS_KEY.search(key)]
    if not len(catalog.classes):
        texts = [name for name in tree.others if has_suffix(name, ".csv", ".tsv", ".txt") and not is_companion(name)]
        # Such a file has a line for each image, and perhaps a header.
        suspects += [name for name in texts if len(tree.text(name).strip().split("\n")) - len(catalog) in (0, 1)]
    if suspects:
        raise WorkbenchError(
            f"In {path}, {listed(suspects)} would not be read, but may give the images' labels or splits. To use them, "
            "load them yourself, and save the arrays with names such as x_train, y_train, x_test and y_test.",
            choices=[Choice(f"Leave out {listed(suspects, 2)}", {"format": "arrays"})],
        )


def _group_columns(arrays: dict[str, NDArray], catalog: Catalog) -> dict[str, Groups]:
    """Find groups in the arrays with a value for each image: IDs such as `patient_id`, or the images' file names."""
    columns: dict[str, list[str]] = defaultdict(list)
    for key, values in arrays.items():
        title = _title_of(key)
        if values.shape[1:] in ((), (1,)) and (may_name_groups(title) or values.dtype.kind in "US"):
            columns[title] += _texts(values.ravel())  # which joins the arrays of several splits
    group_columns: dict[str, Groups] = {}
    for title, cells in columns.items():
        if len(cells) != len(catalog):
            continue
        if may_name_groups(title):
            group_columns[title] = list(map(as_group, cells))
        else:
            group_columns |= path_groups(cells, catalog.example_classes)
    return group_columns


def _texts(array: NDArray) -> list[str]:
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in array.tolist()]


def _are_file_names(array: NDArray) -> bool:
    return array.dtype.kind in "US" and all(map(has_image_suffix, _texts(array.ravel()[:10])))


def _title_of(key: str) -> str:
    """Return what an array holds, whatever its split: `patient_id` for `train/patient_id_train.npy`."""
    return without_split(base_name(key).removesuffix(".npy"))


def _key_of_class_names(arrays: dict[str, NDArray], images: list[Sequence[Any]], labels: NDArray) -> str | None:
    """Find the array that names the classes. One with a name for each image, such as `image_names`, does not."""
    for key, array in arrays.items():
        if array.ndim != 1 or array.dtype.kind not in "US" or not re.search("(?i)class|name|categor", key):
            continue
        has_one_per_image = any(len(array) == len(of_split) for of_split in images)
        is_about_images = has_one_per_image and len(array) > len(np.unique(labels, axis=0))
        if not is_about_images and "file" not in key.lower():
            return key
    return None


def _keys_by_split(
    path: Path, arrays: dict[str, NDArray], image_key: str | None, label_key: str | None
) -> dict[str | None, tuple[str, str | None]]:
    """Return the keys of each split's images and labels. If some splits have labels, the others are left out."""

    def question(problem: str, option: str = "", keys: Sequence[str] = ()) -> WorkbenchError:
        shapes = listed(f"{key} {array.shape}" for key, array in arrays.items())
        choices = [Choice(f"The array {key!r}", {option: key}) for key in keys]
        purpose = "To read them in another way, such as one array for each class, load" if keys else "Load"
        advice = f"{purpose} them yourself, and give them to wb.Arrays(images, labels)."
        return WorkbenchError(f"{path} has the arrays {shapes}. {problem}. {advice}", choices=choices)

    def narrowed(keys: list[str], wanted: str | None) -> list[str]:
        """Keep the keys that differ from the wanted one only in their split. If there are none, keep all."""
        if wanted is not None:
            check_choice("The array's key", wanted, arrays)
        return preferred(keys, lambda key: without_split(key) == without_split(wanted or ""))

    splits = split_names(key.replace("t10k", "test") for key in arrays)  # MNIST calls its test set t10k
    keys_by_split = defaultdict(list)
    for key in arrays:
        keys_by_split[splits[key.replace("t10k", "test")]].append(key)
    pairs: dict[str | None, tuple[str, str | None]] = {}
    for split, keys in keys_by_split.items():
        images = narrowed([key for key in keys if arrays[key].ndim > 2], image_key)
        if len(images) > 1:
            raise question(f"The images could be {listed(images)}", "image_key", images)
        if not images:
            continue
        columns = [key for key in keys if arrays[key].ndim in (1, 2) and not _are_file_names(arrays[key])]
        candidates = narrowed(columns, label_key)
        named_like_labels = [key for key in candidates if has_word(key, _LABEL_WORDS) and "names" not in words(key)]
        labels = [key for key in named_like_labels or candidates if len(arrays[key]) == len(arrays[images[0]])]
        if named_like_labels and not labels:
            raise question("Their lengths differ")
        is_only_a_guess = labels and not named_like_labels and not label_key
        if len(labels) > 1 or (is_only_a_guess and _hardly_repeats(arrays[labels[0]])):
            raise question(f"It is not clear whether the labels are {listed(labels)}", "label_key", labels)
        pairs[split] = images[0], next(iter(labels), None)
    if not pairs:
        raise question("None of them holds images")
    return {split: pair for split, pair in pairs.items() if pair[1]} or pairs


def _hardly_repeats(values: NDArray) -> bool:
    return len(np.unique(values)) > max(10, len(values) / 2)


def _load(tree: Tree, name: str, is_one_of_many: bool) -> dict[str, NDArray]:
    path = tree.path / name
    try:
        with files.explained(f"read {path}"), tree.open(name) as file:
            if has_suffix(name, ".npy"):
                can_map = not tree.is_packed(name) and not files.is_remote(path)
                return {name: np.load(path, mmap_mode="r", allow_pickle=False) if can_map else _read_npy(file)}
            if not has_suffix(name, ".npz"):
                return {name: _read_idx(file)}
            with zipfile.ZipFile(file) as npz:
                prefix = f"{name}: " if is_one_of_many else ""
                return {prefix + key.removesuffix(".npy"): _read_npy(npz.open(key)) for key in npz.namelist()}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, CorruptImage) as error:
        cause = "it holds Python objects, which need a pickle" if "object" in str(error).lower() else error
        raise WorkbenchError(
            f"{path} cannot be read: {cause}. Save it again as plain arrays, or download it again."
        ) from error


def _read_npy(file: IO[bytes]) -> NDArray:
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("objects")
    return _read_values(file, shape, dtype).reshape(shape, order="F" if is_fortran else "C")


def _read_idx(file: Any) -> NDArray:
    is_compressed = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    if is_compressed:
        file = gzip.open(file)  # noqa: SIM115
    head = file.read(4)
    if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in _IDX_TYPES:
        raise ValueError("it does not begin as an IDX file does")
    shape = np.frombuffer(file.read(4 * head[3]), ">u4", head[3]).tolist()
    return _read_values(file, shape, np.dtype(_IDX_TYPES[head[2]])).reshape(shape)


def _read_values(file: IO[bytes], shape: Sequence[int], dtype: np.dtype) -> NDArray:
    """Read the rest of a file as a flat array. It is read in blocks, since its header may claim any size."""
    size = math.prod(shape) * dtype.itemsize
    limit = min(MAX_BYTES, free_memory())
    if size > limit:
        raise ValueError(f"an array of {files.byte_size(size)} is over the limit of {files.byte_size(limit)}")
    data = bytearray()
    while len(data) < size:
        block = file.read(min(size - len(data), 1 << 24))
        if not block:
            raise ValueError("it is cut short")
        data += block
    if file.read(1):
        raise ValueError("it is longer than its header says")
    return np.frombuffer(data, dtype)
