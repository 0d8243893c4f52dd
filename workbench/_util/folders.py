"""Output folders: a new one appears complete or not at all, and a read-only one is never replaced."""

import os
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from workbench._util import files
from workbench.errors import WorkbenchError

_UNFINISHED = ".workbench-unfinished"


@contextmanager
def creating(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yield the folder to write into. Its files count as those of `folder` only if the block ends well.

    `names` are the files and subfolders that the block may write. Nothing else is ever removed from `folder`.
    """
    # A bucket cannot rename. An existing folder may be the working folder, or a mount point with a read-only parent.
    is_remote = files.is_remote(folder)
    is_in_place = is_remote or files.is_folder(folder)
    locked = folder / "export" if is_in_place else folder
    with nullcontext() if is_remote else files.sole_writer(locked):
        if _is_unfinished(folder):
            _discard_unfinished(folder, names)
        if _holds_files(folder):
            raise WorkbenchError(f"{folder} is not empty. Export to a new folder.")
        with _marked_unfinished(folder, names) if is_in_place else _renamed_when_complete(folder) as destination:
            yield destination


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder that gets its name once it is whole."""
    with files.explained(f"write {folder}"):
        if folder.exists() and any(folder.iterdir()):
            raise WorkbenchError(f"{folder} is not empty. Choose a new folder, or remove this one.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            (draft := Path(scratch, folder.name)).mkdir()
            yield draft
            if folder.exists() and any(folder.iterdir()):
                return  # another notebook made it meanwhile
            if folder.exists():
                folder.rmdir()
            draft.rename(folder)


def check_finished(folder: Path) -> None:
    """Refuse a folder that `creating` is still writing, or was writing when its process was killed."""
    if _is_unfinished(folder):
        raise WorkbenchError(f"{folder} is an unfinished export. Run the export again.")


def check_writable(folder: Path) -> None:
    """Refuse to replace a folder that is read-only or holds something read-only. Hidden files do not count."""
    if files.is_remote(folder) or not folder.is_dir():
        return
    contents = [path for path in folder.rglob("*") if not any(map(files.is_litter, path.relative_to(folder).parts))]
    for path in [folder, *contents]:
        # The mode says what the owner wants even to root, who may write anywhere.
        is_protected = not path.lstat().st_mode & stat.S_IWUSR
        if is_protected or (path.is_dir() and not os.access(path, os.W_OK)):
            raise WorkbenchError(
                f"{path} is read-only, so {folder} is not replaced. Make it writable, or choose another folder."
            )


def remove_leftover(folder: Path) -> None:
    """Remove one of our hidden working folders, even if parts of it are read-only."""
    if not files.is_remote(folder) and folder.is_dir():
        for path in [folder, *folder.rglob("*")]:
            mode = path.lstat().st_mode
            if not mode & stat.S_IWUSR:
                path.chmod(mode | stat.S_IWUSR)
    files.remove(folder)


@contextmanager
def _renamed_when_complete(folder: Path) -> Iterator[Path]:
    folder = folder.resolve()
    # A conversion's own hidden folder may hold a finished dataset, so this one has another name.
    partial = files.sibling(folder.with_name(f"{folder.name}.export"), "partial")
    with files.explained(f"write {folder}"):
        files.remove(partial)  # left by an export that was killed
    try:
        yield partial
        with files.explained(f"write {folder}"):
            files.patiently(partial.rename, folder)
    finally:
        with suppress(OSError):
            files.remove(partial)


@contextmanager
def _marked_unfinished(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    files.write_bytes(folder / _UNFINISHED, b"", durable=True)
    try:
        yield folder
    except BaseException:
        with suppress(WorkbenchError):  # or else the next export does it
            _discard_unfinished(folder, names)
        raise
    with files.explained(f"write {folder}"):
        files.remove(folder / _UNFINISHED)


def _holds_files(path: Path) -> bool:
    """Hidden files do not count. Nor do empty subfolders, which remote storage may keep after their files are gone."""
    if files.is_folder(path):
        return any(not entry.ignored for entry in files.walk(path))
    return files.is_file(path)


def _is_unfinished(folder: Path) -> bool:
    return files.is_file(folder / _UNFINISHED)


def _discard_unfinished(folder: Path, names: Sequence[str]) -> None:
    with files.explained(f"write {folder}"):
        for name in [*names, _UNFINISHED]:
            files.remove(folder / name)
