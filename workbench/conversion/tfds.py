"""The files that let `tfds.builder_from_directory` read a converted dataset."""

import json
from pathlib import Path
from typing import Any

from workbench.records.manifest import Manifest

_PACKAGE = "tensorflow_datasets.core.features"


def write_metadata(folder: Path, listed: Manifest) -> None:
    layout = listed.layout
    assert layout.image_key and layout.label_key
    features = {
        layout.image_key: _image(listed),
        layout.label_key: _feature("class_label_feature.ClassLabel", classLabel={"numClasses": len(listed.labels)}),
        **{key: _feature("text_feature.Text", text={}) for key in (layout.text_key, layout.filename_key) if key},
        **{
            key: _tensor("int64", [])
            for key in (("image/height", "image/width") if layout.text_key else layout.size_keys)
        },
    }
    splits = [
        {
            "name": split,
            "shardLengths": [shard.count for shard in listed.shards if shard.split == split],
            "numBytes": sum(shard.size for shard in listed.shards if shard.split == split),
            "filepathTemplate": "{SPLIT}-{SHARD_X_OF_Y}",
        }
        for split in listed.class_counts
    ]
    # A fixed name, so that the folder's bytes do not depend on where it lies.
    info = {"name": "workbench_pictures", "version": "1.0.0", "fileFormat": "tfrecord", "splits": splits}
    names = "".join(" ".join(name.splitlines()) + "\n" for name in listed.class_names)
    for name, text in (
        ("dataset_info.json", json.dumps(info, indent=1)),
        (
            "features.json",
            json.dumps(_feature("features_dict.FeaturesDict", featuresDict={"features": features}), indent=1),
        ),
        (f"{layout.label_key.replace('/', '.')}.labels.txt", names),
    ):
        (folder / name).write_bytes(text.encode())


def _image(listed: Manifest) -> dict[str, Any]:
    layout = listed.layout
    if layout.dtype is None:
        shape = {"dimensions": [-1, -1, layout.channels]}
        return _feature("image_feature.Image", image={"shape": shape, "dtype": "uint8"})
    if layout.shape is None:
        return _tensor("uint8", [-1], "bytes")
    height, width, channels = layout.shape
    return _tensor("uint8", [channels, height, width] if layout.channels_first else [height, width, channels], "bytes")


def _tensor(dtype: str, dimensions: list[int], encoding: str = "none") -> dict[str, Any]:
    return _feature(
        "tensor_feature.Tensor", tensor={"shape": {"dimensions": dimensions}, "dtype": dtype, "encoding": encoding}
    )


def _feature(python_class: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": f"{_PACKAGE}.{python_class}", **content}
