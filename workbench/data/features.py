"""An example's features, in the form that `tf.train.Example` gives them, and the tensors that they may hold."""

import math
import re
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from workbench._util.documents import message_class

# Each feature is a list of bytes, of floats or of ints. A SequenceExample's have a list for each step.
Features = dict[str, list[Any]]

# The part of TensorFlow's tensor.proto that serialize_tensor writes. Strings are lengths and then bytes, or a list.
_Tensor = message_class(
    """
    name: "tensor.proto" syntax: "proto3"
    message_type { name: "Side" field { name: "size" number: 1 type: TYPE_INT64 } }
    message_type { name: "Shape" field { name: "dim" number: 2 label: LABEL_REPEATED type_name: "Side" } }
    message_type { name: "Tensor"
      field { name: "dtype" number: 1 type: TYPE_INT32 }
      field { name: "shape" number: 2 type_name: "Shape" }
      field { name: "content" number: 4 type: TYPE_BYTES }
      field { name: "strings" number: 8 label: LABEL_REPEATED type: TYPE_BYTES } }
    """,
    "Tensor",
)
_STRING = 7
_DTYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 9: "int64", 10: "bool", 17: "uint16",
    19: "float16", 22: "uint32", 23: "uint64",
}  # fmt: skip
_NUMBERS = {name: number for number, name in _DTYPES.items()}


def as_text(value: object) -> str | None:
    """Decode a feature's value, if it is short readable text."""
    if not isinstance(value, bytes) or len(value) > 1024:
        return None
    try:
        text = value.decode()
    except UnicodeDecodeError:
        return None
    return None if re.search("[\x00-\x08]", text) else text  # binary data has such control characters


def describe(values: list[Any], most: int = 6) -> str:
    """Summarize a feature in a few words, for a table."""
    rest = f", … ({len(values):,} values)" if len(values) > most else ""
    return ", ".join(map(_describe_value, values[:most])) + rest


def _describe_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{describe(value, 3)}]"
    if not isinstance(value, bytes):
        return f"{value:.5g}" if isinstance(value, float) else str(value)
    text = as_text(value)
    if text is None:
        return f"{len(value):,} bytes"
    return text if len(text) <= 200 else f"{text[:200]}…"


def parse_tensor(data: object) -> NDArray | None:
    """Read the bytes of `tf.io.serialize_tensor`, or return None for anything else. Strings come as bytes objects."""
    # The first byte is the tag of the type, and the third is that of the shape.
    if not isinstance(data, bytes) or data[0:1] != b"\x08" or data[2:3] != b"\x12":
        return None
    try:
        tensor = _Tensor.FromString(data)
    except DecodeError:
        return None
    shape = [side.size for side in tensor.shape.dim]
    if min(shape, default=1) < 0 or len(shape) > 8:
        return None
    if tensor.dtype == _STRING and len(tensor.strings) == math.prod(shape):
        return np.array(list(tensor.strings), object).reshape(shape)
    if tensor.dtype in _DTYPES and len(tensor.content) == math.prod(shape) * np.dtype(_DTYPES[tensor.dtype]).itemsize:
        return np.frombuffer(tensor.content, _DTYPES[tensor.dtype]).reshape(shape)
    return None


def serialize_tensor(array: NDArray) -> bytes:
    """Write the bytes that `tf.io.serialize_tensor` would."""
    shape = {"dim": [{"size": side} for side in array.shape]}
    content = array.astype(array.dtype.name, copy=False).tobytes()
    return bytes(_Tensor(dtype=_NUMBERS[array.dtype.name], shape=shape, content=content).SerializeToString())


def unpacked(values: list) -> list:
    """Return a feature's values, or those of the tensor that it holds."""
    tensor = parse_tensor(values[0]) if len(values) == 1 else None
    if tensor is None:
        return values
    return (tensor.astype(int) if tensor.dtype == bool else tensor).ravel().tolist()
