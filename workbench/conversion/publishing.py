"""Make a folder appear whole or not at all, and never at the cost of the one that it replaces."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workbench import files
from workbench.errors import WorkbenchError, listed
from workbench.records import manifest
from workbench.records.manifest import Manifest, sibling


@contextmanager
def publishing(out: Path, overwrite: bool) -> Iterator[Path]:
    """Yield an empty hidden folder, which becomes `out` if the block ends well."""
    out = out.resolve()
    if Path.cwd().is_relative_to(out):
        raise WorkbenchError(f"{out} is or holds the working folder. Choose a new folder for the records.")
    partial, previous = sibling(out, "partial"), sibling(out, "previous")
    with files.explained(f"write {out}"), files.sole_writer(sibling(out, "lock"), out):
        _recover(out, partial, previous)
        _check_replaceable(out, overwrite)
        try:
            partial.mkdir()
            yield partial
            if out.exists():
                for name in _check_replaceable(out, overwrite):  # again: much time may have passed
                    copy = shutil.copytree if (out / name).is_dir() else shutil.copy2
                    copy(out / name, partial / name)
                _flush(partial)
                out.rename(previous)
            partial.rename(out)
        finally:
            _recover(out, partial, previous)


def _recover(out: Path, partial: Path, previous: Path) -> None:
    """Tidy up after a swap, wherever it stopped."""
    if previous.exists() and not out.exists():
        previous.rename(out)
    for leftover in (previous, partial):
        if leftover.exists():
            shutil.rmtree(leftover)


def _check_replaceable(out: Path, overwrite: bool) -> list[str]:
    """Returns the hidden files, such as .DS_Store, that move over into the new folder."""
    if not out.exists():
        return []
    if not out.is_dir():
        raise WorkbenchError(f"{out} is a file. Choose a new folder for the records.")
    own = Manifest.load(out).file_names() if (out / manifest.NAME).is_file() else set()
    litter = [name for name in os.listdir(out) if files.is_litter(name)]
    present = [path.relative_to(out) for path in (*out.iterdir(), *out.glob("index/*"))]
    if foreign := sorted(
        p.as_posix() for p in present if p.as_posix() not in {*own, *litter} and p.name != ".DS_Store"
    ):
        raise WorkbenchError(
            f"{out} holds files that the workbench did not write: {listed(foreign, 3)}. "
            "Choose another folder, or move them out."
        )
    if own and not overwrite:
        raise WorkbenchError(f"{out} already holds a dataset. Choose another folder, or pass overwrite=True.")
    return litter


def _flush(folder: Path) -> None:
    """Reach the disk before the older dataset goes, so that a power cut cannot take both."""
    for name in Manifest.load(folder).file_names():
        if (folder / name).is_file():
            with (folder / name).open("r+b") as file:
                os.fsync(file.fileno())
