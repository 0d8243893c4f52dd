"""The files that describe a converted dataset: workbench.json, and the metadata for TensorFlow Datasets."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import xxhash
from msgspec import UNSET, Meta, UnsetType

from workbench._util import files
from workbench._util.documents import DocumentFormat, require
from workbench.data.catalog import Skipped
from workbench.data.classes import ClassMap, Label
from workbench.data.schema import (
    BOX_KEYS,
    BOX_LABELS,
    IMAGE_CHANNELS,
    IMAGE_FORMAT,
    IMAGENET,
    IMAGENET_SIZE_KEYS,
    MASK,
    SIMPLE,
    SOURCE_ID,
    Layout,
    Schema,
)
from workbench.data.splits import SPLITS
from workbench.image.preparation import Preparation, background_in
from workbench.image.transparency import WHITE

NAME = "workbench.json"
LABEL_MAP = "label_map.pbtxt"  # for the TensorFlow Object Detection API
METADATA = ("dataset_info.json", "features.json", "image.class.label.labels.txt", "label.labels.txt", LABEL_MAP)
NO_SPLIT = "data"  # instead of a split's name, for records that are kept as they were and have none
SHARD_NAME = re.compile(rf"({'|'.join((*SPLITS, NO_SPLIT))})-\d{{5,}}-of-\d{{5,}}")

_TFDS_TYPES = {bytes: "string", float: "float32", int: "int64"}
_TFDS_FEATURES = "tensorflow_datasets.core.features"

_Share = Annotated[float, Meta(ge=0, le=1)]


@dataclass(frozen=True)
class ShardEntry:
    name: str
    split: Literal["train", "validation", "test"] | None
    count: Annotated[int, Meta(ge=1, le=2**32)]
    size: Annotated[int, Meta(ge=1)]
    xxh128: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]

    @property
    def index_name(self) -> str:
        return f"index/{self.name}.idx"


@dataclass(frozen=True)
class StoredSettings:
    train_size: _Share
    size: tuple[int, int] | None
    test_size: _Share
    seed: int
    fit: str
    encoding: str
    layout: Literal["imagenet", "simple", "copied"]
    shards: int | None
    # Every conversion that changed the images, if size, fit and encoding do not tell it all.
    history: tuple[Preparation, ...] | UnsetType = UNSET
    unlabelled: int | UnsetType = UNSET  # how many records have no class
    columns: tuple[str, ...] | UnsetType = UNSET  # the features that were kept from a table
    seal: str | UnsetType = UNSET  # a checksum of the rest of the manifest

    def __post_init__(self) -> None:
        Preparation(self.size, self.fit, self.encoding)  # its constructor checks the three


@dataclass(frozen=True)
class Manifest:
    """workbench.json: what a converted dataset holds, and how it was made."""

    class_names: list[str]
    labels: list[Label]  # as stored, for each class
    class_counts: dict[str, list[Annotated[int, Meta(ge=0)]]]  # for each split
    layout: Layout
    settings: StoredSettings
    shards: list[ShardEntry]
    skipped: list[Skipped]
    ignored: list[Skipped]
    notes: list[str]

    def __post_init__(self) -> None:
        self.classes.check()
        require(self.settings.seal in (UNSET, self._seal), "it has been edited since it was written")
        self._check_shards()
        if not self.is_copy:
            counted = sum(map(sum, self.class_counts.values())) + (self.settings.unlabelled or 0)
            require(counted == sum(shard.count for shard in self.shards), "its class counts and shards do not add up")
            is_known = self.layout == self._expected_layout() and self.layout.dtype in (None, "uint8")
            require(is_known, f"its layout is not the {self.settings.layout} one")
            require(self.labels == list(range(len(self.labels))), "its labels do not count from 0")

    def _check_shards(self) -> None:
        counts = Counter(shard.split or NO_SPLIT for shard in self.shards)
        series = [
            (shard_name(split, number, counts[split]), split)
            for split in (*SPLITS, NO_SPLIT)
            for number in range(counts[split])
        ]
        listed = [(shard.name, shard.split or NO_SPLIT) for shard in self.shards]
        require(listed and listed == series, "its shards are not a complete series for each split")
        require(self.class_counts.keys() == counts.keys(), "its class counts and its shards have different splits")
        require(
            set(map(len, self.class_counts.values())) == {len(self.labels)}, "its class counts are for other classes"
        )

    def _expected_layout(self) -> Layout:
        """Return the layout that a conversion with these settings writes for such images."""
        layout = self.layout
        if self.settings.layout == "imagenet":
            box_keys = layout.box_keys and BOX_KEYS
            mask_key = layout.mask_key and MASK
            return replace(IMAGENET.stored, channels=layout.channels, box_keys=box_keys, mask_key=mask_key)
        names = "channels", "dtype", "shape", "size_keys", "channels_first"
        return replace(SIMPLE.stored, **{name: getattr(layout, name) for name in names})

    @property
    def _seal(self) -> str:
        """A checksum of all that decides what is read. A later release may add fields, so each is named here."""
        layout = self.layout
        reading = layout.image_key, layout.dtype, layout.is_base64, layout.shape, layout.size_keys, layout.channels
        pixels = layout.channels_first, list(map(float, layout.value_range))
        keys = (
            layout.label_key,
            layout.is_one_hot,
            layout.text_key,
            layout.filename_key,
            layout.box_keys,
            layout.mask_key,
        )
        history: list[tuple[object, ...]]
        history = [(step.size, step.fit, step.encoding, *(step.value_range or ())) for step in self.schema.history]
        if self.background != WHITE:
            history.append((self.background,))
        counts = self.class_counts, [shard.count for shard in self.shards]
        sealed = self.class_names, self.labels, reading, pixels, keys, self.settings.layout, history, counts
        return xxhash.xxh3_64_hexdigest(json.dumps(sealed).encode())

    @property
    def is_copy(self) -> bool:
        """Whether the records are as somebody else wrote them."""
        return self.settings.layout == "copied"

    @property
    def background(self) -> int:
        return background_in(self.schema.history)

    @property
    def classes(self) -> ClassMap:
        return ClassMap(tuple(self.labels), tuple(self.class_names), self.class_names != list(map(str, self.labels)))

    @property
    def schema(self) -> Schema:
        settings = self.settings
        history = settings.history
        if history is UNSET:
            history = (Preparation(settings.size, settings.fit, settings.encoding),)
        carried = None if self.is_copy else settings.columns or ()
        return Schema(**asdict(self.layout), history=history, carried=carried, is_converted=not self.is_copy)

    def file_names(self) -> set[str]:
        """List everything that a conversion writes into the folder."""
        return {NAME, *METADATA, *(name for shard in self.shards for name in (shard.name, shard.index_name))}


# Version 2 adds `background` to the history. A body of version 1 is valid as it is.
FORMAT = DocumentFormat("data set", 2, Manifest, {1: lambda body: None})


def save(path: Path, manifest: Manifest) -> None:
    """Seal and write a manifest, as version 1 unless it needs more, so that earlier releases can read it."""
    version = 1 if manifest.background == WHITE else 2
    sealed = replace(manifest, settings=replace(manifest.settings, seal=manifest._seal))
    replace(FORMAT, version=version).save(path, sealed, durable=False)


def is_converted(folder: Path) -> bool:
    return files.is_file(folder / NAME)


def shard_name(split: str, number: int, count: int) -> str:
    return f"{split}-{number:05d}-of-{count:05d}"


def checksum(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with files.explained(f"read {path}"), files.reader(path) as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()


# TensorFlow Datasets


def tfds_metadata(manifest: Manifest, further: Mapping[str, type]) -> dict[str, bytes]:
    """Make the files that `tfds.builder_from_directory` needs, each by its name.

    The `further` features are described as sequences, since only those may be missing from a record.
    """
    layout = manifest.layout
    assert layout.image_key and layout.label_key
    features = {
        layout.image_key: _image_feature(manifest),
        layout.label_key: _feature("class_label_feature.ClassLabel", classLabel={"numClasses": len(manifest.labels)}),
        **{key: _feature("text_feature.Text", text={}) for key in (layout.text_key, layout.filename_key) if key},
        **{key: _tensor_feature("int64", []) for key in (IMAGENET_SIZE_KEYS if layout.text_key else layout.size_keys)},
    }
    if layout.box_keys:
        further = {**further, BOX_LABELS: int}
    features |= {key: _sequence_feature(_tensor_feature(_TFDS_TYPES[kind], [])) for key, kind in further.items()}
    if layout.box_keys or layout.mask_key:
        features |= {key: _feature("text_feature.Text", text={}) for key in (SOURCE_ID, IMAGE_FORMAT)}
        features[IMAGE_CHANNELS] = _tensor_feature("int64", [])
    splits = [
        {
            "name": split,
            "shardLengths": [shard.count for shard in manifest.shards if shard.split == split],
            "numBytes": sum(shard.size for shard in manifest.shards if shard.split == split),
            "filepathTemplate": "{SPLIT}-{SHARD_X_OF_Y}",
        }
        for split in manifest.class_counts
    ]
    # A fixed name, so that the folder's bytes do not depend on where it lies.
    info = {
        "name": "workbench_pictures",
        "version": "1.0.0",
        "fileFormat": "tfrecord",
        "splits": splits,
        "supervisedKeys": {"tuple": {"items": [{"featureKey": layout.image_key}, {"featureKey": layout.label_key}]}},
    }
    described = _feature("features_dict.FeaturesDict", featuresDict={"features": features})
    return {
        "dataset_info.json": json.dumps(info, indent=1).encode(),
        "features.json": json.dumps(described, indent=1).encode(),
        _names_file(manifest): "".join(f"{name}\n" for name in _names_on_one_line(manifest)).encode(),
    }


def tfds_conflict(folder: Path, manifest: Manifest) -> str | None:
    """Say how those files, if they are there, contradict the manifest that they were written with."""
    if manifest.is_copy:
        return None
    with suppress(OSError, ValueError):
        if (folder / _names_file(manifest)).read_bytes().decode().splitlines() != _names_on_one_line(manifest):
            return f"its class names are not those in {_names_file(manifest)} (class_names= opens it with others)"
    with suppress(OSError, ValueError, KeyError, TypeError):
        features = json.loads((folder / "features.json").read_bytes())["featuresDict"]["features"]
        if features[manifest.layout.image_key] != _image_feature(manifest):
            return "its images are not of the shape that features.json gives"
    return None


def _names_on_one_line(manifest: Manifest) -> list[str]:
    return [" ".join(name.splitlines()) for name in manifest.class_names]


def _names_file(manifest: Manifest) -> str:
    return f"{str(manifest.layout.label_key).replace('/', '.')}.labels.txt"


def _image_feature(manifest: Manifest) -> dict[str, Any]:
    layout = manifest.layout
    if layout.dtype is None:
        shape = {"dimensions": [-1, -1, layout.channels]}
        return _feature("image_feature.Image", image={"shape": shape, "dtype": "uint8"})
    if layout.shape is None:
        return _tensor_feature("uint8", [-1], "bytes")
    height, width, channels = layout.shape
    return _tensor_feature(
        "uint8", [channels, height, width] if layout.channels_first else [height, width, channels], "bytes"
    )


def _tensor_feature(dtype: str, dimensions: list[int], encoding: str = "none") -> dict[str, Any]:
    return _feature(
        "tensor_feature.Tensor", tensor={"shape": {"dimensions": dimensions}, "dtype": dtype, "encoding": encoding}
    )


def _sequence_feature(feature: dict[str, Any]) -> dict[str, Any]:
    return _feature("sequence_feature.Sequence", sequence={"feature": feature, "length": -1})


def _feature(python_class: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": f"{_TFDS_FEATURES}.{python_class}", **content}
