"""Output folders that appear complete or not at all. A failure never harms the folder that they replace.

The work goes into a hidden draft. Usually that is beside the output, and is renamed at the end. A bucket cannot
rename, and an empty folder that exists may be the working folder or a mount point. There the draft is inside the
output, and its files are copied into place. A journal in the output then says where the draft is, so that readers
find a complete folder and the next writer can finish a copy that was cut off.
"""

import math
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import msgspec

from workbench._util import files
from workbench._util.threads import ordered_map
from workbench.errors import WorkbenchError

_JOURNAL = ".workbench-unfinished"
_REQUESTS = 16  # at a time, since each costs a round trip in a bucket


class _Journal(msgspec.Struct):
    draft_id: int = 0  # a random number if the draft is inside the output, or 0 if it is beside it
    is_complete: bool = False  # the draft is finished, and its files are being copied into place
    replaced: list[str] = []  # the names in the output that are removed

    def draft(self, folder: Path) -> Path:
        if self.draft_id:
            return folder / f".workbench-partial-{self.draft_id}"
        return files.sibling(folder.resolve(), "partial")

    def save(self, folder: Path) -> None:
        files.write_bytes(folder / _JOURNAL, msgspec.json.encode(self), durable=True)


class _MadeMeanwhile(Exception):
    """Another process has finished the same folder first."""


def require_empty(folder: Path) -> None:
    if files.is_file(folder) or _holds_files(folder):
        raise WorkbenchError(f"{folder} is not empty. Choose a new folder, or remove this one.")


@contextmanager
def atomic_folder(folder: Path, check: Callable[[Path], object] = require_empty, *, wait: float = 0) -> Iterator[Path]:
    """Yield an empty draft, whose files become those of `folder` if the block raises no error. Hidden files are kept.

    `check` raises if what is in the folder must not be replaced. It runs before the block, and again after it.
    A second writer is refused after `wait` seconds.
    """
    is_remote = files.is_remote(folder)
    if not is_remote:
        folder = folder.resolve()
    is_parent_read_only = not is_remote and files.is_folder(folder) and not os.access(folder.parent, os.W_OK)
    locked = folder / "contents" if is_parent_read_only else folder  # the lock file is beside what it locks
    with nullcontext() if is_remote else files.sole_writer(locked, wait=wait):
        with files.explained(f"write {folder}"):
            _recover(folder)
            check(folder)
            check_writable(folder)
            journal = _Journal()
            cannot_rename = is_remote or is_parent_read_only or (files.is_folder(folder) and not _holds_files(folder))
            if cannot_rename:
                journal.draft_id = secrets.randbits(40) + 1
                journal.save(folder)
            draft = journal.draft(folder)
            files.make_folder(draft)
        try:
            yield draft
            with files.explained(f"write {folder}"):
                # A bucket has no lock, and a later job removes any draft, assuming that its writer was killed.
                if journal.draft_id and _journal_in(folder) != journal:
                    raise WorkbenchError(f"Another job has begun to write {folder}. Wait for it, or write elsewhere.")
                check(folder)
                check_writable(folder)
        except BaseException:
            with suppress(WorkbenchError), files.explained(f"write {folder}"):  # or the next writer does it
                _discard(folder, journal)
            raise
        try:
            with files.explained(f"write {folder}"):
                _commit(folder, journal)
        except WorkbenchError as error:
            raise WorkbenchError(f"{error} The finished files are kept in {draft}.") from error
        with suppress(WorkbenchError), files.explained(f"write {folder}"):
            _tidy(folder, journal)


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield the draft of a folder that several notebooks may make at once, such as a download. The first one stays."""
    require_empty(folder)
    with suppress(_MadeMeanwhile), atomic_folder(folder, lambda _: None, wait=math.inf) as draft:
        yield draft
        if _holds_files(folder):
            raise _MadeMeanwhile


def current(folder: Path) -> Path:
    """Return where a folder's files are now. That is a hidden folder if a writer is at work or was killed.

    An unfinished draft is returned only if the folder has nothing else.
    """
    journal = _journal_in(folder)
    if journal:
        return journal.draft(folder) if journal.is_complete or not _holds_files(folder) else folder
    if files.is_remote(folder) or os.path.exists(folder):
        return folder
    previous = files.sibling(folder.resolve(), "previous")  # where it is between the two renames of a swap
    return previous if files.is_folder(previous) else folder


def check_writable(folder: Path) -> None:
    """Refuse to replace a folder that is read-only or holds something read-only. Hidden files do not count."""
    if files.is_remote(folder) or not folder.is_dir():
        return
    contents = [path for path in folder.rglob("*") if not any(map(files.is_litter, path.relative_to(folder).parts))]
    for path in [folder, *contents]:
        # Root may write anywhere, so the mode is checked too.
        is_protected = not path.lstat().st_mode & stat.S_IWUSR
        if is_protected or (path.is_dir() and not os.access(path, os.W_OK)):
            raise WorkbenchError(
                f"{path} is read-only, so {folder} is not replaced. Make it writable, or choose another folder."
            )


def _commit(folder: Path, journal: _Journal) -> None:
    """Put a complete draft in the folder's place."""
    if not journal.draft_id:
        with suppress(OSError):  # a virus scanner may refuse a rename, and then the files are copied
            _swap(journal.draft(folder), folder)
            return
    journal.is_complete = True
    if _holds_files(folder):
        journal.replaced = [child.name for child in files.children(folder)]
    journal.save(folder)
    _copy_into_place(folder, journal)


def _swap(draft: Path, folder: Path) -> None:
    """Rename the draft to the folder. An older folder's hidden files are kept, and it is set aside as `previous`."""
    previous = files.sibling(folder, "previous")
    if folder.exists():
        for path in draft.rglob("*"):  # or a power cut could lose both the older files and the new ones
            files.flush(path)
        for name in filter(files.is_litter, files.names_in(folder)):
            copy = shutil.copytree if (folder / name).is_dir() else shutil.copy2
            copy(folder / name, draft / name)
        files.patiently(folder.rename, previous)
    try:
        files.patiently(draft.rename, folder)
    except OSError:
        if previous.exists():
            previous.rename(folder)
        raise


def _copy_into_place(folder: Path, journal: _Journal) -> None:
    draft = journal.draft(folder)
    for child in files.children(folder):
        if child.name in journal.replaced:
            files.remove(child)
    names = [entry.name for entry in files.walk(draft)]
    with ordered_map(lambda name: files.copy(draft / name, folder / name), names[:-1], _REQUESTS) as copies:
        list(copies)
    if names:  # the last is a dataset's manifest, which must be no older than its shards
        files.copy(draft / names[-1], folder / names[-1])
    journal.is_complete = False
    journal.save(folder)


def _recover(folder: Path) -> None:
    """Finish or undo the work of an earlier writer, wherever it stopped."""
    journal = _journal_in(folder)
    if journal is None and current(folder) != folder:
        current(folder).rename(folder)
    if journal and journal.is_complete and files.is_folder(journal.draft(folder)):
        _copy_into_place(folder, journal)
    _tidy(folder, journal or _Journal())


def _tidy(folder: Path, journal: _Journal) -> None:
    """Remove the draft, the journal and the older folder."""
    _discard(folder, journal)
    if not files.is_remote(folder):
        _remove_leftover(files.sibling(folder, "previous"))


def _discard(folder: Path, journal: _Journal) -> None:
    """Remove a draft, and then its journal unless another writer's has taken its place."""
    if journal.draft_id or not files.is_remote(folder):
        _remove_leftover(journal.draft(folder))
    if _journal_in(folder) == journal:
        files.remove(folder / _JOURNAL)


def _remove_leftover(folder: Path) -> None:
    """Remove one of our hidden folders, even if parts of it are read-only."""
    if not files.is_remote(folder) and folder.is_dir():
        for path in [folder, *folder.rglob("*")]:
            mode = path.lstat().st_mode
            if not mode & stat.S_IWUSR:
                path.chmod(mode | stat.S_IWUSR)
    files.remove(folder)


def _journal_in(folder: Path) -> _Journal | None:
    if not files.is_file(folder / _JOURNAL):
        return None
    try:
        return msgspec.json.decode(files.read_bytes(folder / _JOURNAL), type=_Journal)
    except msgspec.DecodeError:
        raise WorkbenchError(f"{folder} is an unfinished export. Remove it, and run the export again.") from None


def _holds_files(folder: Path) -> bool:
    """Tell whether a folder has a file that is not hidden. Remote storage may keep subfolders that have none."""
    return files.is_folder(folder) and any(not entry.ignored for entry in files.walk(folder))
