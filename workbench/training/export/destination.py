"""Destination: the format that a path asks for, and putting an export there whole or not at all."""

import os
import re
import shutil
from pathlib import Path

from workbench._util import files, folders
from workbench.errors import WorkbenchError

_FILE_SUFFIXES = (".keras", ".tflite", ".onnx")
# What TensorFlow writes, and what a file browser leaves behind.
_REPLACEABLE = re.compile(
    r"(saved_model|fingerprint|keras_metadata)\.pb|assets|variables|variables/variables\.(index|data-\d+-of-\d+)"
    r"|(.*/)?(\.DS_Store|Thumbs\.db|desktop\.ini)"
)


class Destination:
    """`suffix` is in lower case, and empty for a SavedModel."""

    def __init__(self, given: files.PathLike) -> None:
        self.path = path = files.local_path(given)
        self.suffix = path.suffix.lower()
        has_slash = str(given).endswith(("/", os.sep))
        if path.name.lower() in _FILE_SUFFIXES:
            raise WorkbenchError(f"{path} is a suffix with no name. Export to model{path.name.lower()}.")
        if self.suffix not in _FILE_SUFFIXES:
            if self.suffix and not has_slash and not files.is_folder(path):
                raise WorkbenchError(
                    f"{path} ends in {path.suffix}, which is no format to export to. "
                    "End it in .keras, .tflite or .onnx, or in a slash for a SavedModel folder."
                )
            self.suffix = ""
            self._check_replaceable()
        elif has_slash or files.is_folder(path):
            raise WorkbenchError(
                f"{path} names a folder, and a {self.suffix} model is one file. "
                f"Give a file's name, or leave out {path.suffix} for a SavedModel."
            )
        elif self.suffix == ".keras" and path.suffix != ".keras":
            raise WorkbenchError(f"Keras loads only files that end in .keras. Export to {path.stem}.keras instead.")

    def receive(self, made: Path) -> None:
        """Copy a finished export here, in the place of any older one."""
        with files.explained(f"write {self.path}"):
            if self.suffix:
                with files.replacing(self.path, durable=True) as draft:
                    shutil.copyfile(made, draft)
            else:
                self._receive_folder(made)

    def _receive_folder(self, made: Path) -> None:
        folder = self.path.resolve()
        partial, previous = files.sibling(folder, "partial"), files.sibling(folder, "previous")
        files.make_folder(folder.parent)
        with files.sole_writer(folder):
            try:
                files.remove(partial)  # a killed export's
                shutil.copytree(made, partial)
                for written in partial.rglob("*"):
                    files.flush(written)
                self._check_replaceable()  # again: converting takes a while
                if folder.exists():
                    folders.remove_leftover(previous)
                    files.patiently(folder.rename, previous)
                files.patiently(partial.rename, folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
                if previous.exists() and not folder.exists():
                    previous.rename(folder)
                shutil.rmtree(previous, ignore_errors=True)

    def _check_replaceable(self) -> None:
        path = self.path
        if files.is_file(path):
            raise WorkbenchError(f"{path} is a file, and a SavedModel is a folder. Choose a new folder.")
        if not files.is_folder(path):
            return
        if Path.cwd().is_relative_to(path.resolve()):
            raise WorkbenchError(f"{path} is or holds the working folder. Choose a new folder for the SavedModel.")
        with files.explained(f"read {path}"):
            names = (inside.relative_to(path).as_posix() for inside in path.rglob("*"))
            foreign = next((name for name in names if not _REPLACEABLE.fullmatch(name)), None)
            if foreign is None and not files.is_file(path / "saved_model.pb"):
                foreign = next((child.name for child in files.children(path)), None)
        if foreign is not None:
            raise WorkbenchError(
                f"{path} holds {foreign}, which a SavedModel would replace. Choose a new folder, or move that out."
            )
        folders.check_writable(path)
