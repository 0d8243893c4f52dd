"""`tf.train.Example` to and from plain Python values."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from workbench.errors import BadPicture

# Each feature is a list of bytes, of floats or of ints. A SequenceExample's have a list for each step.
Features = dict[str, list[Any]]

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
_POOL = descriptor_pool.DescriptorPool()  # private, so that it can live beside TensorFlow's
_POOL.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
_Example: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Example"))


def serialize(features: Mapping[str, bytes | str | int]) -> bytes:
    example = _Example()
    for key, value in features.items():
        feature = example.features.feature[key]
        if isinstance(value, int):
            feature.int64_list.value.append(value)
        else:
            feature.bytes_list.value.append(value.encode() if isinstance(value, str) else value)
    return bytes(example.SerializeToString(deterministic=True))


def around(features: Mapping[str, bytes | str | int], key: str, size: int) -> list[bytes]:
    """The bytes before and after the value of one more feature, whatever its `size` bytes are."""
    black, white = (serialize({**features, key: shade * size}) for shade in (b"\0", b"\xff"))
    start = next(at for at, byte in enumerate(black) if byte != white[at])
    return [black[:start], black[start + size :]]


def parse(record: bytes, keys: tuple[str | None, ...] | None = None) -> Features:
    """All features of a record, or only those of `keys` that it has."""
    try:
        example = _Example.FromString(record)
    except DecodeError as error:
        raise BadPicture("the record is not a tf.train.Example") from error
    stored = example.features.feature
    if keys is not None:
        return {key: _values(stored[key]) for key in keys if key is not None and key in stored}
    features = {key: _values(stored[key]) for key in sorted(stored)}
    for key in sorted(example.lists.steps):
        steps = [_values(step) for step in example.lists.steps[key].feature]
        features[f"{key} (steps)" if key in features else key] = steps
    return features


def as_text(value: object) -> str | None:
    """A feature's value as text, if it is short readable text."""
    if isinstance(value, bytes) and len(value) <= 1024:
        try:
            text = value.decode()
        except UnicodeDecodeError:
            return None
        return text if min(text, default=" ") >= "\t" else None
    return None


def describe(values: list[Any], most: int = 6) -> str:
    """A feature in a few words, for a table."""

    def one(value: Any) -> str:
        if isinstance(value, list):
            return f"[{describe(value, 3)}]"
        if isinstance(value, bytes):
            text = as_text(value)
            return f"{len(value):,} bytes" if text is None else text[:200] + "…" * (len(text) > 200)
        return f"{value:.5g}" if isinstance(value, float) else str(value)

    rest = f", … ({len(values):,} values)" if len(values) > most else ""
    return ", ".join(map(one, values[:most])) + rest


def _values(feature: Any) -> list[Any]:
    kind = feature.WhichOneof("kind")
    return getattr(feature, kind).value[:] if kind else []
