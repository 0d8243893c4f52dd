"""`tf.train.Example` to and from plain Python values."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf.message import DecodeError

from workbench._util.documents import message_class
from workbench.data.features import Features, parse_tensor
from workbench.data.schema import BOX_KEYS, BOX_NAMES
from workbench.errors import CorruptImage
from workbench.image.codec import is_image

# TensorFlow's example.proto. Example and SequenceExample share field 1, so one message reads both.
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Ints" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type { name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 type_name: "Bytes" oneof_index: 0 }
  field { name: "float_list" number: 2 type_name: "Floats" oneof_index: 0 }
  field { name: "int64_list" number: 3 type_name: "Ints" oneof_index: 0 } }
message_type { name: "Steps" field { name: "feature" number: 1 label: LABEL_REPEATED type_name: "Feature" } }
message_type { name: "Features"
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: "FeatureEntry" }
  nested_type { name: "FeatureEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: "Feature" } } }
message_type { name: "Lists"
  field { name: "steps" number: 1 label: LABEL_REPEATED type_name: "StepsEntry" }
  nested_type { name: "StepsEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: "Steps" } } }
message_type { name: "Example"
  field { name: "features" number: 1 type_name: "Features" }
  field { name: "lists" number: 2 type_name: "Lists" } }
"""
_Example = message_class(_SCHEMA, "Example")
_KINDS = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
# Some records are just an image file or a tensor. Such a record is read as an Example with this one feature.
BARE = "(the whole record)"


def serialize(features: Mapping[str, bytes | str | int | list]) -> bytes:
    example = _Example()
    for key, value in features.items():
        feature = example.features.feature[key]
        if isinstance(value, int):
            feature.int64_list.value.append(value)
        elif not isinstance(value, list):
            feature.bytes_list.value.append(value.encode() if isinstance(value, str) else value)
        else:
            values = getattr(feature, _KINDS[type_of(key, value)])
            values.SetInParent()  # an empty list has a type too
            values.value.extend(value)
    return bytes(example.SerializeToString(deterministic=True))


def around(features: Mapping[str, bytes | str | int], key: str, size: int) -> list[bytes]:
    """Serialize a record with one more feature of `size` bytes, and return the bytes before and after its value."""
    # The value starts at the first byte in which an all-black and an all-white record differ.
    black, white = (serialize({**features, key: shade * size}) for shade in (b"\0", b"\xff"))
    start = next(offset for offset, byte in enumerate(black) if byte != white[offset])
    return [black[:start], black[start + size :]]


def parse(record: bytes, keys: Sequence[str | None] | None = None) -> Features:
    """Read all features of a record, or only those of `keys` that it has."""
    example = _message(record)
    stored = example.features.feature
    if keys is not None:
        return {key: _values(stored[key]) for key in keys if key is not None and key in stored}
    features = {key: _values(stored[key]) for key in sorted(stored)}
    for key in sorted(example.lists.steps):
        steps = [_values(step) for step in example.lists.steps[key].feature]
        features[f"{key} (steps)" if key in features else key] = steps
    return features


def changed(record: bytes, features: Features) -> bytes:
    """Replace some of a record's features, and leave all else as it was."""
    example = _message(record)
    for key, values in features.items():
        getattr(example.features.feature[key], _KINDS[type(values[0])]).value[:] = values
    return bytes(example.SerializeToString(deterministic=True))


def type_of(key: str, values: list) -> type:
    """Return the type of a feature's values. An image with no boxes has empty lists, whose type depends on the key."""
    if values:
        return type(values[0])
    if key in BOX_KEYS:
        return float
    return bytes if key == BOX_NAMES else int


def _message(record: bytes) -> Any:
    starts_like_example = record[:1] == b"\n"  # the tag of protobuf's field 1
    if not starts_like_example and (is_image(record) or parse_tensor(record) is not None):
        record = serialize({BARE: record})
    try:
        return _Example.FromString(record)
    except DecodeError as error:
        raise CorruptImage("the record is not a tf.train.Example") from error


def _values(feature: Any) -> list[Any]:
    kind = feature.WhichOneof("kind")
    return getattr(feature, kind).value[:] if kind else []
