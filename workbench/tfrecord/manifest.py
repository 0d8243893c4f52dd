"""workbench.json: what a converted dataset holds, and how it was made."""

import json
import re
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import xxhash
from msgspec import UNSET, Meta, UnsetType

from workbench._util import files
from workbench._util.documents import Format, require
from workbench.data.annotations import BOX_KEYS, MASK
from workbench.data.catalog import Skipped
from workbench.data.class_map import ClassMap, Label
from workbench.data.schema import IMAGENET, SIMPLE, Layout, Schema
from workbench.data.splits import SPLITS
from workbench.image.preparation import Preparation, background_in
from workbench.image.transparency import WHITE

NAME = "workbench.json"
LABEL_MAP = "label_map.pbtxt"  # for the TensorFlow Object Detection API
METADATA = ("dataset_info.json", "features.json", "image.class.label.labels.txt", "label.labels.txt", LABEL_MAP)
STAGING = ".workbench-partial-"  # begins the name of a hidden folder in a bucket, where a conversion is made
NO_SPLIT = "data"  # in the place of a split's name, for records that are kept as they were and have none
SHARD_NAME = re.compile(rf"({'|'.join((*SPLITS, NO_SPLIT))})-\d{{5,}}-of-\d{{5,}}")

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
    unlabelled: int | UnsetType = UNSET  # records that no class counts
    columns: tuple[str, ...] | UnsetType = UNSET  # the features that were kept from a table
    seal: str | UnsetType = UNSET  # a checksum of the rest of the manifest

    def __post_init__(self) -> None:
        Preparation(self.size, self.fit, self.encoding)  # which checks them


@dataclass(frozen=True)
class Manifest:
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
        numbers = Counter(shard.split or NO_SPLIT for shard in self.shards)
        in_order = [split for split in (*SPLITS, NO_SPLIT) if split in numbers]
        series = [(shard_name(split, n, numbers[split]), split) for split in in_order for n in range(numbers[split])]
        listed = [(shard.name, shard.split or NO_SPLIT) for shard in self.shards]
        require(listed and listed == series, "its shards are not a whole series for each split")
        require(self.class_counts.keys() == numbers.keys(), "its class counts and its shards have different splits")
        require({len(counts) for counts in self.class_counts.values()} == {len(self.labels)}, "it counts other classes")
        if not self.is_copy:
            counted = sum(map(sum, self.class_counts.values())) + (self.settings.unlabelled or 0)
            require(counted == sum(shard.count for shard in self.shards), "its class counts and shards do not add up")
            known = IMAGENET if self.settings.layout == "imagenet" else SIMPLE
            pixels = {name: getattr(self.layout, name) for name in ("dtype", "shape", "size_keys", "channels_first")}
            own = replace(known, channels=self.layout.channels, **({} if known is IMAGENET else pixels))
            if known is IMAGENET:
                own = replace(own, box_keys=self.layout.box_keys and BOX_KEYS, mask_key=self.layout.mask_key and MASK)
            is_known = own.stored == self.layout and self.layout.dtype in (None, "uint8")
            require(is_known, f"its layout is not the {self.settings.layout} one")
            require(self.labels == list(range(len(self.labels))), "its labels do not count from 0")

    def sealed(self) -> "Manifest":
        return replace(self, settings=replace(self.settings, seal=self._seal))

    @property
    def _seal(self) -> str:
        """Of all that decides what is read. A later release may add fields, so these are named one by one."""
        settings, layout = self.settings, self.layout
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
        history = [(one.size, one.fit, one.encoding, *(one.value_range or ())) for one in self.schema.history]
        if self.background != WHITE:
            history.append((self.background,))
        counts = self.class_counts, [shard.count for shard in self.shards]
        sealed = self.class_names, self.labels, reading, pixels, keys, settings.layout, history, counts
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
        settings, history = self.settings, self.settings.history
        if history is UNSET:
            history = (Preparation(settings.size, settings.fit, settings.encoding),)
        carried = None if self.is_copy else settings.columns or ()
        return Schema(**asdict(self.layout), history=history, carried=carried, is_converted=not self.is_copy)

    def file_names(self) -> set[str]:
        """Everything that a conversion writes into the folder."""
        return {NAME, *METADATA, *(name for s in self.shards for name in (s.name, s.index_name))}


# Version 2 adds `background` to the history. A body of version 1 is valid as it is.
FORMAT = Format("data set", 2, Manifest, {1: lambda body: None})


def save(path: Path, manifest: Manifest) -> None:
    """Seal and write a manifest, as version 1 unless it needs more, so that earlier releases can read it."""
    version = 1 if manifest.background == WHITE else 2
    replace(FORMAT, version=version).save(path, manifest.sealed(), durable=False)


def is_converted(folder: Path) -> bool:
    return files.is_file(folder / NAME)


def staging_folders(folder: Path) -> list[Path]:
    """Where conversions into this folder are being made, or were when they were killed."""
    if not files.is_remote(folder):
        return [files.sibling(folder.resolve(), "partial")]
    names = files.names_in(folder) if files.is_folder(folder) else []
    return [folder / name for name in sorted(names) if name.startswith(STAGING)]


def current_folder(folder: Path) -> Path:
    """Where a dataset's files are: in a hidden folder, if a conversion was killed just as it was taking over."""
    if is_converted(folder) or files.is_file(folder):
        return folder
    previous = (
        [] if files.is_remote(folder) or files.is_folder(folder) else [files.sibling(folder.resolve(), "previous")]
    )
    return next(filter(is_converted, previous + staging_folders(folder)), folder)


def shard_name(split: str, number: int, count: int) -> str:
    return f"{split}-{number:05d}-of-{count:05d}"


def checksum(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with files.explained(f"read {path}"), files.reader(path) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
