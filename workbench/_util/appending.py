"""Add to the list that ends a stored document, without writing the rest of it again. The caller holds the lock.

While the file is being changed, a note beside it has its former size, so that a change that was cut off can be undone.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from workbench._util import files

_END = b"\n ]\n}\n"  # as `Format.save` closes a list that is not empty
_ITEM_END = b"\n  }"


def append(path: Path, items: list[Any]) -> None:
    """Gives the bytes that saving the whole document would."""
    plain = msgspec.to_builtins(items, enc_hook=lambda number: number.item())  # NumPy's numbers
    texts = (json.dumps(item, indent=1, ensure_ascii=False).replace("\n", "\n  ") for item in plain)
    data = "".join(f",\n  {text}" for text in texts).encode()
    with files.explained(f"write {path}"):
        size = path.stat().st_size
        files.write_bytes(_note(path), b"%d" % size, durable=True)
        try:
            _end_with(path, size, data)
        except BaseException:
            with suppress(OSError):  # or the next reader does
                _end_with(path, size, b"")
            raise
        forget(path)


def undo_unfinished(path: Path) -> None:
    """For a document that does not load. It is left as it is unless a change to it was cut off."""
    with suppress(OSError, ValueError):
        size = int(_note(path).read_bytes())
        if path.read_bytes()[size - len(_END) - len(_ITEM_END) :].startswith(_ITEM_END):
            _end_with(path, size, b"")
            forget(path)


def forget(path: Path) -> None:
    """Once the document is known to be whole."""
    with suppress(OSError):
        _note(path).unlink()


def _note(path: Path) -> Path:
    return files.sibling(path.resolve(), "partial")


def _end_with(path: Path, former_size: int, data: bytes) -> None:
    with path.open("r+b") as file:
        file.seek(former_size - len(_END))
        file.write(data + _END)
        file.truncate()
        file.flush()
        os.fsync(file.fileno())
