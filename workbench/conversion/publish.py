"""Make a folder appear whole or not at all, and never at the cost of the one that it replaces.

The work goes into a hidden folder, and its manifest comes last. On a disk, that folder is then renamed. In a
bucket, and where renaming is refused, its files are copied over the older ones. Meanwhile the output has no
manifest, so readers go to the hidden folder, and the next conversion finishes a copy that was cut off.
"""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from workbench._util import files, folders
from workbench._util.files import sibling
from workbench.errors import WorkbenchError, listed
from workbench.tfrecord import manifest


@contextmanager
def publishing(out: Path, overwrite: bool) -> Iterator[Path]:
    """Yield an empty hidden folder, whose files become those of `out` if the block ends well."""
    lock: AbstractContextManager[object]
    if files.is_remote(out):
        lock, partial = nullcontext(), out / f"{manifest.STAGING}{uuid.uuid4().hex[:12]}"
    else:
        out = out.resolve()
        if Path.cwd().is_relative_to(out):
            raise WorkbenchError(f"{out} is or holds the working folder. Choose a new folder for the records.")
        lock, partial = files.sole_writer(out), sibling(out, "partial")
    with lock:
        with files.explained(f"write {out}"):
            _recover(out)
            _check_replaceable(out, overwrite)
            files.make_folder(partial)
        try:
            yield partial
            with files.explained(f"write {out}"):
                litter = _check_replaceable(out, overwrite)  # again: much time may have passed
                _check_whole(partial, out)
        except BaseException:
            with suppress(WorkbenchError), files.explained(f"remove {partial}"):  # or the next conversion does
                files.remove(partial / manifest.NAME)
                files.remove(partial)
            raise
        try:
            with files.explained(f"write {out}"):
                if files.is_remote(out) or not _renamed(partial, out, litter):
                    _copy_over(partial, out)
        except WorkbenchError as error:
            raise WorkbenchError(f"{error} The finished dataset is kept in {partial}.") from error
        with suppress(WorkbenchError), files.explained(f"write {out}"):
            _tidy(out, [partial])


def _renamed(partial: Path, out: Path, litter: list[str]) -> bool:
    try:
        if out.exists():
            for name in litter:
                (shutil.copytree if (out / name).is_dir() else shutil.copy2)(out / name, partial / name)
            # Reach the disk before the older dataset goes, so that a power cut cannot take both.
            for name in _own_files(partial):
                files.flush(partial / name)
            files.patiently(out.rename, sibling(out, "previous"))
        files.patiently(partial.rename, out)
    except OSError:
        return False
    return True


def _copy_over(partial: Path, out: Path) -> None:
    names = _own_files(partial)
    files.make_folder(out)
    files.remove(out / manifest.NAME)
    for name in _names(out) - names:
        if _is_named_like_ours(name):
            files.remove(out / name)
    for name in [*sorted(names - {manifest.NAME}), manifest.NAME]:
        files.copy(partial / name, out / name)


def _recover(out: Path) -> None:
    """Finish or undo an earlier conversion, wherever it stopped."""
    if (current := manifest.current_folder(out)) == sibling(out, "previous"):
        current.rename(out)
    elif current != out:
        _copy_over(current, out)
    _tidy(out, manifest.staging_folders(out))


def _tidy(out: Path, partials: list[Path]) -> None:
    for leftover in partials if files.is_remote(out) else [*partials, sibling(out, "previous")]:
        with suppress(PermissionError):  # a read-only leftover is made writable next
            files.remove(leftover / manifest.NAME)
        folders.remove_leftover(leftover)


def _check_whole(partial: Path, out: Path) -> None:
    """A bucket has no lock, and a later conversion clears away what it takes for a killed one's files."""
    names = _names(partial)
    if manifest.NAME not in names or not all(
        {shard.name, shard.index_name} <= names for shard in manifest.FORMAT.load(partial / manifest.NAME).shards
    ):
        raise WorkbenchError(f"Another job has begun to write {out}. Wait for it, or write elsewhere.")


def _check_replaceable(out: Path, overwrite: bool) -> list[str]:
    """Returns the hidden files, such as .DS_Store, that move over into the new folder."""
    if files.is_file(out):
        raise WorkbenchError(f"{out} is a file. Choose a new folder for the records.")
    own, present = _own_files(out), _names(out)
    litter = [name for name in present if files.is_litter(name)]
    if foreign := sorted(name for name in present - own if not files.is_litter(name.rpartition("/")[2])):
        raise WorkbenchError(
            f"{out} holds files that the workbench did not write: {listed(foreign, 3)}. "
            "Choose another folder, or move them out."
        )
    if own and not overwrite:
        raise WorkbenchError(
            f"{out} already holds a dataset.", advice="Choose another folder, or replace it with {overwrite=True}."
        )
    folders.check_writable(out)
    return litter


def _names(folder: Path) -> set[str]:
    """What lies in a folder, with the files in its `index` in the place of that."""
    names = set(files.names_in(folder)) if files.is_folder(folder) else set()
    if "index" in names and files.is_folder(folder / "index"):
        return names - {"index"} | {f"index/{name}" for name in files.names_in(folder / "index")}
    return names


def _own_files(folder: Path) -> set[str]:
    """Those that a conversion wrote: as its manifest lists them, or by their names if that is broken."""
    if not manifest.is_converted(folder):
        return set()
    try:
        return _names(folder) & manifest.FORMAT.load(folder / manifest.NAME).file_names()
    except WorkbenchError:
        return set(filter(_is_named_like_ours, _names(folder)))


def _is_named_like_ours(name: str) -> bool:
    shard = name.removeprefix("index/").removesuffix(".idx")
    return name in (manifest.NAME, *manifest.METADATA) or manifest.SHARD_NAME.fullmatch(shard) is not None
