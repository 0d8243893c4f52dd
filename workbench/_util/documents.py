"""Stored JSON documents, and the readers of YAML and protocol buffers.

Each JSON document is a dataclass, whose field names are the file format.
"""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from workbench._util import files
from workbench.errors import WorkbenchError, brief, listed

Body = TypeVar("Body")
MAX_YAML = 2_000_000  # characters

_END = b"\n ]\n}\n"  # as `save` closes a list that is not empty
_ITEM_END = b"\n  }"


def invalid(path: object, cause: object) -> WorkbenchError:
    """Return the error for a document that is cut short, edited or in conflict with the files beside it."""
    return WorkbenchError(f"{path} is not a valid file: {cause!s:.400}. Restore it from a copy, or make it again.")


@dataclass(frozen=True)
class DocumentFormat(Generic[Body]):
    """A kind of document. The dataclass `body` states the fields' types, and checks them in `__post_init__`."""

    kind: str
    version: int
    body: type[Body]
    upgrades: Mapping[int, Callable[[dict[str, Any]], None]] = field(default_factory=dict)  # from that version

    def save(self, path: files.PathLike, body: Body, *, durable: bool = True) -> None:
        document = {"format": f"tfrecord-workbench {self.kind}", "version": self.version, **_as_json(body)}
        text = json.dumps(document, indent=1, ensure_ascii=False)
        files.write_bytes(path, f"{text}\n".encode(), durable=durable)

    def load(self, path: Path) -> Body:
        data = files.read_bytes(path)
        try:
            document = json.loads(data)
            require(isinstance(document, dict), "it holds no JSON object")
            name = document.pop("format")
            version = document.pop("version")
            require(name == f"tfrecord-workbench {self.kind}", f"its format is {brief(name)}")
            require(type(version) is int and version >= 1, f"its version is {brief(version)}")
            if version <= self.version:
                for older in range(version, self.version):
                    self.upgrades[older](document)
                body = msgspec.convert(document, self.body, strict=False)
                _require_same_fields(document, body)
                return body
        except KeyError as error:
            raise invalid(path, f"it lacks {error}") from error
        except (ValueError, TypeError, RecursionError, WorkbenchError) as error:
            raise invalid(path, str(error).rstrip(".")) from error
        raise WorkbenchError(
            f"{path} has format version {version}, and this workbench reads up to version {self.version}. "
            "Upgrade TFRecord Workbench to open it."
        )


def append(path: Path, items: list[Any]) -> None:
    """Add to the list that ends a document, without writing the rest again. The caller holds the lock.

    While it writes, a small file (the repair note) holds the former size, so that an interrupted write can be undone.
    """
    text = "".join(f",\n{json.dumps(item, indent=1, ensure_ascii=False)}" for item in _as_json(items))
    data = text.replace("\n", "\n  ").encode()  # indented as `save` does it
    with files.explained(f"write {path}"):
        size = path.stat().st_size
        files.write_bytes(_repair_note(path), b"%d" % size, durable=True)
        try:
            _end_with(path, size, data)
        except BaseException:
            with suppress(OSError):  # or the next reader does it
                _end_with(path, size, b"")
            raise
        remove_repair_note(path)


def undo_unfinished(path: Path) -> None:
    """Repair a document that does not load, if an `append` to it was cut off."""
    with suppress(OSError, ValueError):
        size = int(_repair_note(path).read_bytes())
        # Check that the note belongs to this file: an item must end where the note says that the list ended.
        if path.read_bytes().startswith(_ITEM_END, size - len(_END) - len(_ITEM_END)):
            _end_with(path, size, b"")
            remove_repair_note(path)


def remove_repair_note(path: Path) -> None:
    """Remove the repair note, once the file is known to be complete."""
    with suppress(OSError):
        _repair_note(path).unlink()


def message_class(description: str, name: str) -> Any:
    """Make a protocol buffer's class from its description as text."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

    pool = descriptor_pool.DescriptorPool()  # private, so that it can live beside TensorFlow's
    pool.Add(text_format.Parse(description, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def parse_data(text: str, path: object) -> Any:
    """Read somebody else's small JSON or YAML file as plain values."""
    import yaml

    if len(text) > MAX_YAML:
        raise WorkbenchError(f"{path} is over the limit of {files.byte_size(MAX_YAML)} for settings and names.")
    try:
        with suppress(ValueError):  # YAML reads nearly all JSON, but not its tabs
            return json.loads(text)
        return yaml.load(text, yaml.BaseLoader)  # all values as text, so that a class `no` does not become False
    except (yaml.YAMLError, RecursionError) as error:
        raise WorkbenchError(f"{path} cannot be read: {' '.join(str(error).split()):.300}. Fix that line.") from error


def require(condition: object, otherwise: str) -> None:
    """Check a rule in a document's `__post_init__`."""
    if not condition:
        raise ValueError(otherwise)


def _as_json(body: object) -> Any:
    return msgspec.to_builtins(body, enc_hook=lambda number: number.item())  # NumPy's numbers


def _require_same_fields(stored: Any, read: Any) -> None:
    """Refuse unknown and missing fields. msgspec would skip or fill in those, and so hide a misspelling."""
    if is_dataclass(read):
        values = {member.name: getattr(read, member.name) for member in fields(read)}
        names = {name for name, value in values.items() if value is not msgspec.UNSET}
        require(names <= stored.keys(), f"it lacks {listed(sorted(names - stored.keys()))}")
        require(stored.keys() <= names, f"it has the unknown field {listed(sorted(stored.keys() - names))}")
        for name in names:
            _require_same_fields(stored[name], values[name])
    elif isinstance(read, list | tuple) and read and is_dataclass(read[0]):
        for pair in zip(stored, read, strict=True):
            _require_same_fields(*pair)


def _repair_note(path: Path) -> Path:
    return files.sibling(path.resolve(), "partial")


def _end_with(path: Path, former_size: int, data: bytes) -> None:
    """Write `data` after the last item that the file had at its former size, and close the list again."""
    with path.open("r+b") as file:
        file.seek(former_size - len(_END))
        file.write(data + _END)
        file.truncate()
        file.flush()
        os.fsync(file.fileno())
