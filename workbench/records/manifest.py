"""workbench.json: what a converted dataset holds, and how it was made."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import xxhash

from workbench import files
from workbench.records.layouts import Label, Layout

NAME = "workbench.json"
VERSION = 1
TFDS_FILES = ("dataset_info.json", "features.json", "image.class.label.labels.txt", "label.labels.txt")


class Skipped(NamedTuple):
    """A file or record that was left out, and why."""

    name: str
    reason: str


@dataclass(frozen=True)
class ShardEntry:
    name: str
    split: str
    count: int
    size: int
    xxh128: str

    @property
    def index_name(self) -> str:
        return f"index/{self.name}.idx"


@dataclass(frozen=True)
class Manifest:
    class_names: list[str]
    labels: list[Label]  # as stored, for each class
    class_counts: dict[str, list[int]]  # for each split
    layout: Layout
    settings: dict[str, Any]
    shards: list[ShardEntry]
    skipped: list[Skipped] = field(default_factory=list)
    ignored: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def save(self, folder: Path) -> None:
        files.write_document(folder / NAME, "data set", VERSION, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        with files.read_document(folder / NAME, "data set", VERSION) as body:
            layout: dict[str, Any] = {
                key: tuple(value) if isinstance(value, list) else value for key, value in body["layout"].items()
            }
            body["layout"] = Layout(**layout)
            body["shards"] = [ShardEntry(**shard) for shard in body["shards"]]
            for key in ("skipped", "ignored"):
                body[key] = [Skipped(*entry) for entry in body[key]]
            for shard in body["shards"]:
                if os.path.basename(shard.name) != shard.name or shard.count < 1:
                    raise ValueError(f"{shard.name!r} cannot be one of its shards")
            return cls(**body)

    def file_names(self) -> set[str]:
        """Everything that a conversion writes into the folder."""
        return {NAME, "index", *TFDS_FILES, *(name for s in self.shards for name in (s.name, s.index_name))}


def checksum(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def sibling(folder: Path, role: str) -> Path:
    """The hidden `partial`, `previous` or `lock` beside a dataset that is being written."""
    return folder.with_name(f".{folder.name}.workbench-{role}")
