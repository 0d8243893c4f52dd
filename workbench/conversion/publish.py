"""Make a folder appear whole or not at all, and never at the cost of the one that it replaces."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workbench._util import files
from workbench._util.files import sibling
from workbench.errors import WorkbenchError, listed
from workbench.tfrecord import manifest


@contextmanager
def publishing(out: Path, overwrite: bool) -> Iterator[Path]:
    """Yield an empty hidden folder, which becomes `out` if the block ends well."""
    out = out.resolve()
    if Path.cwd().is_relative_to(out):
        raise WorkbenchError(f"{out} is or holds the working folder. Choose a new folder for the records.")
    partial, previous = sibling(out, "partial"), sibling(out, "previous")
    with files.sole_writer(out):
        try:
            _recover(out, partial, previous)
            with files.explained(f"write {out}"):
                _check_replaceable(out, overwrite)
                partial.mkdir()
            yield partial
            with files.explained(f"write {out}"):
                if out.exists():
                    for name in _check_replaceable(out, overwrite):  # again: much time may have passed
                        copy = shutil.copytree if (out / name).is_dir() else shutil.copy2
                        copy(out / name, partial / name)
                    # Reach the disk before the older dataset goes, so that a power cut cannot take both.
                    for name in _own_files(partial):
                        files.flush(partial / name)
                    out.rename(previous)
                partial.rename(out)
        finally:
            _recover(out, partial, previous)


def _recover(out: Path, partial: Path, previous: Path) -> None:
    """Tidy up after a swap, wherever it stopped."""
    if previous.exists() and not out.exists():
        with files.explained(f"move {previous} back to {out}"):
            previous.rename(out)
    for leftover in (previous, partial):
        if leftover.exists():
            with files.explained(f"remove {leftover}"):
                shutil.rmtree(leftover)


def _check_replaceable(out: Path, overwrite: bool) -> list[str]:
    """Returns the hidden files, such as .DS_Store, that move over into the new folder."""
    if not out.exists():
        return []
    if not out.is_dir():
        raise WorkbenchError(f"{out} is a file. Choose a new folder for the records.")
    own = _own_files(out)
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
        raise WorkbenchError(
            f"{out} already holds a dataset.", advice="Choose another folder, or replace it with {overwrite=True}."
        )
    return litter


def _own_files(folder: Path) -> set[str]:
    """Those that a conversion wrote: as its manifest lists them, or by their names if that is broken."""
    if not manifest.is_converted(folder):
        return set()
    names = {path.relative_to(folder).as_posix() for path in (*folder.iterdir(), *folder.glob("index/*"))}
    try:
        return names & manifest.FORMAT.load(folder / manifest.NAME).file_names()
    except WorkbenchError:
        shards = {
            name for name in names if manifest.SHARD_NAME.fullmatch(name.removeprefix("index/").removesuffix(".idx"))
        }
        return shards | names & {manifest.NAME, "index", *manifest.TFDS_FILES}
