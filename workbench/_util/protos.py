"""Protocol buffer messages, from their descriptions as text."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format


def message_class(description: str, name: str) -> Any:
    pool = descriptor_pool.DescriptorPool()  # private, so that it can live beside TensorFlow's
    pool.Add(text_format.Parse(description, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
