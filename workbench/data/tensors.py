"""The bytes of `tf.io.serialize_tensor`."""

import math

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from workbench._util.protos import message_class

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


def parse(data: object) -> NDArray | None:
    """None for anything else. Strings come as an array of bytes objects."""
    if not isinstance(data, bytes) or data[:3:2] != b"\x08\x12":  # the tags of the type and the shape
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


def serialize(array: NDArray) -> bytes:
    shape = {"dim": [{"size": side} for side in array.shape]}
    if array.dtype == object:
        return bytes(_Tensor(dtype=_STRING, shape=shape, strings=array.ravel().tolist()).SerializeToString())
    content = array.astype(array.dtype.name, copy=False).tobytes()
    return bytes(_Tensor(dtype=_NUMBERS[array.dtype.name], shape=shape, content=content).SerializeToString())


def unpacked(values: list) -> list:
    """A feature's values, or those of the tensor that it holds."""
    tensor = parse(values[0]) if len(values) == 1 else None
    return values if tensor is None else (tensor.astype(int) if tensor.dtype == bool else tensor).ravel().tolist()
