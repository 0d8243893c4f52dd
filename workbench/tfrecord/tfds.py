"""The files that let `tfds.builder_from_directory` read a converted dataset."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench.data.annotations import BOX_LABELS
from workbench.data.schema import IMAGENET_SIZE_KEYS
from workbench.tfrecord.manifest import Manifest

_PACKAGE = "tensorflow_datasets.core.features"


def metadata(listed: Manifest) -> dict[str, bytes]:
    """Each file's name and content."""
    layout = listed.layout
    assert layout.image_key and layout.label_key
    features = {
        layout.image_key: _image(listed),
        layout.label_key: _feature("class_label_feature.ClassLabel", classLabel={"numClasses": len(listed.labels)}),
        **{key: _feature("text_feature.Text", text={}) for key in (layout.text_key, layout.filename_key) if key},
        **{key: _tensor("int64", []) for key in (IMAGENET_SIZE_KEYS if layout.text_key else layout.size_keys)},
    }
    if layout.box_keys:
        features |= {key: _list_of(_tensor("float32", [])) for key in layout.box_keys}
        features[BOX_LABELS] = _list_of(_tensor("int64", []))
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
    keys = [{"featureKey": key} for key in (layout.image_key, layout.label_key)]
    info["supervisedKeys"] = {"tuple": {"items": keys}}  # type: ignore[assignment]
    described = _feature("features_dict.FeaturesDict", featuresDict={"features": features})
    return {
        "dataset_info.json": json.dumps(info, indent=1).encode(),
        "features.json": json.dumps(described, indent=1).encode(),
        _names_file(listed): "".join(f"{name}\n" for name in _names(listed)).encode(),
    }


def conflict(folder: Path, listed: Manifest) -> str | None:
    """What these files, if they are there, say against the manifest that they were written with."""
    if listed.is_copy:
        return None
    with suppress(OSError, ValueError):
        if (folder / _names_file(listed)).read_bytes().decode().splitlines() != _names(listed):
            return f"its class names are not those in {_names_file(listed)} (class_names= opens it with others)"
    with suppress(OSError, ValueError, KeyError, TypeError):
        features = json.loads((folder / "features.json").read_bytes())["featuresDict"]["features"]
        if features[listed.layout.image_key] != _image(listed):
            return "its images are not of the shape that features.json states"
    return None


def _names(listed: Manifest) -> list[str]:
    return [" ".join(name.splitlines()) for name in listed.class_names]


def _names_file(listed: Manifest) -> str:
    return f"{str(listed.layout.label_key).replace('/', '.')}.labels.txt"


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


def _list_of(feature: dict[str, Any]) -> dict[str, Any]:
    return _feature("sequence_feature.Sequence", sequence={"feature": feature, "length": -1})


def _feature(python_class: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": f"{_PACKAGE}.{python_class}", **content}
