"""Stored JSON documents. Each is a dataclass, whose field names are the file format."""

import json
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


def invalid(path: object, cause: object) -> WorkbenchError:
    """The error for a document that is cut, edited or at odds with the files beside it."""
    return WorkbenchError(f"{path} is not a valid file: {cause!s:.400}. Restore it from a copy, or make it again.")


@dataclass(frozen=True)
class Format(Generic[Body]):
    """`body` states each field's type, and checks them against each other in `__post_init__`."""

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
            name, version = document.pop("format"), document.pop("version")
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


def parse_data(text: str, path: object) -> Any:
    """Somebody else's small JSON or YAML file, as plain values."""
    import yaml

    if len(text) > MAX_YAML:
        raise WorkbenchError(f"{path} is past the limit of {files.byte_size(MAX_YAML)} for settings and names.")
    try:
        with suppress(ValueError):  # YAML reads nearly all JSON, but not its tabs
            return json.loads(text)
        return yaml.load(text, yaml.BaseLoader)  # all as text, so that a class `no` stays one
    except (yaml.YAMLError, RecursionError) as error:
        raise WorkbenchError(f"{path} cannot be read: {' '.join(str(error).split()):.300}. Fix that line.") from error


def require(condition: object, otherwise: str) -> None:
    """A cross-check, for a document's `__post_init__`."""
    if not condition:
        raise ValueError(otherwise)


def _as_json(body: object) -> Any:
    return msgspec.to_builtins(body, enc_hook=lambda number: number.item())  # NumPy's numbers


def _require_same_fields(stored: Any, read: Any) -> None:
    """msgspec skips a dataclass's unknown fields and fills in missing ones, which would hide a misspelling."""
    if is_dataclass(read):
        values = {one.name: getattr(read, one.name) for one in fields(read)}
        names = {name for name, value in values.items() if value is not msgspec.UNSET}
        require(names <= stored.keys(), f"it lacks {listed(sorted(names - stored.keys()))}")
        require(stored.keys() <= names, f"it has the unknown {listed(sorted(stored.keys() - names))}")
        for name in names:
            _require_same_fields(stored[name], values[name])
    elif isinstance(read, list | tuple) and read and is_dataclass(read[0]):
        for pair in zip(stored, read, strict=True):
            _require_same_fields(*pair)
