"""Marks that keep, drop or relabel examples, saved in a file until a conversion applies them."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np
from msgspec import UNSET, Meta, UnsetType

from workbench._util import documents, files
from workbench._util.documents import DocumentFormat, require
from workbench.data.catalog import Catalog
from workbench.data.dataset import Dataset
from workbench.data.example import Example, TiedIndex
from workbench.errors import CorruptImage, WorkbenchError, brief, counted
from workbench.viz import markup

MAX_AT_ONCE = 100_000  # examples in one call

Examples = Example | Dataset | int | Sequence[Example | int]  # the numbers are from a finding's `records`


class Decision(NamedTuple):
    record: int  # an Example.index
    digest: str  # of the record, so that the decision is never applied to other data
    filename: str | None
    class_name: str | None  # None drops the record

    def __str__(self) -> str:
        return "dropped" if self.class_name is None else f"relabelled as {self.class_name}"


@dataclass(frozen=True)
class _Entry:
    record: Annotated[int, Meta(ge=0)]
    digest: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    filename: str | None
    class_name: Annotated[str, Meta(pattern=r"\S")] | None
    is_kept: bool
    call: int  # the entries of one call are undone together
    is_cleared: bool = False  # the earlier decisions on this record no longer count

    def __post_init__(self) -> None:
        require(not (self.is_kept and self.class_name), f"record {self.record} is both kept and relabelled")
        is_decided = self.is_kept or self.class_name
        require(not (self.is_cleared and is_decided), f"record {self.record} is both cleared and decided")

    @property
    def decision(self) -> Decision:
        return Decision(self.record, self.digest, self.filename, self.class_name)


@dataclass(kw_only=True)
class _DecisionsFile:
    new_classes: list[str] | UnsetType = UNSET  # that were added in the browser, in the order of their keys
    decisions: list[_Entry]


def _from_version_1(document: dict[str, Any]) -> None:
    entries = msgspec.convert(document["decisions"], list[dict[str, Any]])
    document["decisions"] = [entry | {"is_kept": False, "call": number} for number, entry in enumerate(entries)]


def _from_version_2(document: dict[str, Any]) -> None:
    entries = msgspec.convert(document["decisions"], list[dict[str, Any]])
    document["decisions"] = [entry | {"is_cleared": False} for entry in entries]


_FORMAT = DocumentFormat("decisions", 3, _DecisionsFile, {1: _from_version_1, 2: _from_version_2})


class _Summary:
    """Enough of a file's decisions to add more without reading it. It holds for as long as the file has this state."""

    def __init__(self) -> None:
        self.state: tuple[int, ...] | None = None
        self.next_call = 0
        self._records: dict[tuple[str, str], set[int]] = defaultdict(set)

    def add(self, entries: list[_Entry], path: Path) -> None:
        for entry in entries:
            self.next_call = entry.call + 1
            if entry.filename:
                self._records[entry.digest, entry.filename].add(entry.record)
        self.state = _state_of(path)

    def has_moved(self, subject: Decision) -> bool:
        """Tell whether earlier decisions know this file by another index."""
        records = self._records.get((subject.digest, subject.filename or ""), ())
        return any(record != subject.record for record in records)


class Decisions:
    """A file of decisions to drop, relabel or keep examples. `wb.convert(data, out, decisions=decisions)` applies them.

    Each call is saved at once, and the dataset itself is never changed. Looping over the decisions gives the latest
    one on each example that is dropped or relabelled, with `.record` (its index), `.filename` and `.class_name`.

    Args:
        path: A JSON file on this machine, such as "decisions.json". The first decision creates it.

    Example:
        >>> decisions = wb.Decisions("decisions.json")
        >>> decisions.drop(records[3])
        >>> len(wb.convert(records, "clean", decisions=decisions, progress=False))
        59
    """

    _summary: _Summary | None = None  # of the file as this object last wrote it

    def __init__(self, path: files.PathLike) -> None:
        self.path: Path = files.local_path(path)
        self._document()  # a wrong file is refused now, not at the first click

    @classmethod
    def of(cls, rows: Iterable[tuple[int, str, str | None, str | None]]) -> Self:
        """Make decisions that have no file, for a script to carry in its own text. They print as Python.

        Args:
            rows: Other decisions, or rows of an example's index, digest, file name, and new class or None to drop it.

        Returns:
            Decisions that work like any others, but are not saved.

        Example:
            >>> example = records[3]
            >>> len(wb.Decisions.of([(example.index, example.digest, example.filename, "tulips")]))
            1
        """
        try:
            entries = [_as_entry(row, number) for number, row in enumerate(rows)]
        except (TypeError, ValueError) as error:
            raise WorkbenchError(
                f"{brief(rows)} are not decisions ({error}). Give rows of record, digest, file name and new class."
            ) from error
        return _Unsaved(entries)  # type: ignore[return-value]

    def drop(self, example: Examples) -> None:
        """Leave examples out of the next conversion.

        Args:
            example: One example, or up to 100,000: a dataset, a list, or some of a finding's `records`.

        Example:
            >>> decisions = wb.Decisions("decisions.json")
            >>> decisions.drop(records.filter("roses"))
            >>> len(decisions)
            12
        """
        self._add(example, _undecided(example))

    def relabel(self, example: Examples, class_name: str | Sequence[str]) -> None:
        """Move examples to another class. The new label goes to all of an example's boxes too.

        Args:
            example: One example, or up to 100,000: a dataset, a list, or some of a finding's `records`.
            class_name: The class, which may be a new one. For a dataset, it may be a list with a name for each example.

        Example:
            >>> decisions = wb.Decisions("decisions.json")
            >>> decisions.relabel(records[:2], ["tulips", "lilies"])
            >>> [decision.class_name for decision in decisions]
            ['tulips', 'lilies']
        """
        if not isinstance(example, Dataset | Sequence) or not isinstance(class_name, list | tuple | np.ndarray):
            names: Iterable[str] = repeat(_checked_name(class_name))
        elif len(class_name) == len(example):
            names = list(map(_checked_name, class_name))
        else:
            raise WorkbenchError(
                f"There are {counted(len(class_name), 'class name')} for {counted(len(example), 'example')}. Give one "
                "name for all, or one for each."
            )
        self._add(example, _relabelled(example, names))

    def keep(self, example: Examples) -> None:
        """Mark examples as checked and correct. This cancels earlier decisions on them.

        Args:
            example: One example, or up to 100,000: a dataset, a list, or some of a finding's `records`.

        Example:
            >>> decisions = wb.Decisions("decisions.json")
            >>> decisions.drop(records[3])
            >>> decisions.keep(records[3])
            >>> len(decisions), decisions.kept
            (0, [3])
        """
        self._add(example, _undecided(example), is_kept=True)

    def undo(self, example: Examples | None = None) -> None:
        """Undo the latest call, or clear the decisions on some examples.

        Args:
            example: One example or a dataset, whose decisions are cleared. That is a call like any other, so `undo()`
                brings them back. By default the latest call of any kind is undone.

        Example:
            >>> decisions = wb.Decisions("decisions.json")
            >>> decisions.drop(records[:5])
            >>> decisions.undo(records[0])
            >>> len(decisions)
            4
            >>> decisions.undo()
            >>> len(decisions)
            5
        """
        if example is not None:
            self._clear(example)
            return
        with self._changing() as history:
            if not history:
                raise WorkbenchError(f"{self.path} has no decision to undo.")
            history[:] = [entry for entry in history if entry.call != history[-1].call]

    @property
    def kept(self) -> list[int]:
        """The indices of the examples whose latest decision is to keep them.

        Example:
            >>> decisions = wb.Decisions("decisions.json")
            >>> decisions.keep(records[5:7])
            >>> decisions.kept
            [5, 6]
        """
        return [entry.record for entry in self._latest() if entry.is_kept]

    def __iter__(self) -> Iterator[Decision]:
        """Yield the latest decision on each record, if it changes anything."""
        return (entry.decision for entry in self._latest() if not entry.is_kept)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"Decisions({str(self.path)!r})"

    def _repr_html_(self) -> str:
        rows = [(decision.record, decision.filename or "", words) for decision, words in snapshot(self).words.items()]
        title = markup.paragraph(f"{self.path}: {counted(len(rows), 'decision')}", bold=True)
        return title + markup.table(("Record", "File", "Decision"), rows)

    def _add(self, examples: Examples, made: list[Decision], *, is_kept: bool = False) -> None:
        """Save the decisions of one call, which were made on these examples' dataset."""
        if self._appended(made, is_kept):
            return
        with self._changing() as history:
            call = history[-1].call + 1 if history else 0
            _renumber(history, examples, {decision[:2] for decision in made})
            if made:
                history += [_Entry(*decision, is_kept, call) for decision in made]
            elif history:
                # Repeating the last entry changes nothing, and gives `undo` this call to take back, not the one before.
                history.append(replace(history[-1], call=call))

    def _clear(self, examples: Examples) -> None:
        subjects = {decision[:2] for decision in _undecided(examples)}
        with self._changing() as history:
            _renumber(history, examples, subjects)
            decided = [entry for entry in _in_force(history) if (entry.record, entry.digest) in subjects]
            if not decided:
                raise WorkbenchError(f"{self.path} has no decision to undo on those examples.")
            call = history[-1].call + 1
            history += [replace(entry, class_name=None, is_kept=False, is_cleared=True, call=call) for entry in decided]

    def _appended(self, made: list[Decision], is_kept: bool) -> bool:
        """Add decisions at the end of the file, if that is enough, so that a call takes no longer as it grows."""
        if self._summary is None or not made:
            return False
        with files.sole_writer(self.path, wait=60):
            summary = self._summary
            if summary is None or summary.state != _state_of(self.path) or any(map(summary.has_moved, made)):
                return False
            entries = [_Entry(*decision, is_kept, summary.next_call) for decision in made]
            documents.append(self.path, entries)
            summary.add(entries, self.path)
        return True

    def _latest(self) -> Iterable[_Entry]:
        return _in_force(self._document().decisions)

    def _document(self) -> _DecisionsFile:
        try:
            return _load(self.path)
        except WorkbenchError:
            if not os.access(self.path.parent, os.W_OK):
                raise
        with files.sole_writer(self.path, wait=60):  # another writer may be in the middle of a call
            return _load_or_repair(self.path)

    @contextmanager
    def _changing(self, new_classes: list[str] | None = None) -> Iterator[list[_Entry]]:
        # Read afresh under a lock, so that two panels on one file keep each other's decisions.
        with files.sole_writer(self.path, wait=60):
            document = _load_or_repair(self.path)
            history = document.decisions
            if new_classes is not None:
                document.new_classes = new_classes
            documents.remove_repair_note(self.path)
            yield history
            self._summary = None
            _FORMAT.save(self.path, document)
            if history:
                self._summary = _Summary()
                self._summary.add(history, self.path)


class _Unsaved(Decisions):
    def __init__(self, entries: list[_Entry]) -> None:
        self.path = Path("Decisions.of")  # which only names them in messages
        self._entries = entries

    def __repr__(self) -> str:
        rows = "".join(f"    {tuple(decision)!r},\n" for decision in self)
        return f"Decisions.of([  # record, checksum, file name, and the new class or None to drop it\n{rows}])"

    def _document(self) -> _DecisionsFile:
        return _DecisionsFile(decisions=self._entries)

    @contextmanager
    def _changing(self, new_classes: list[str] | None = None) -> Iterator[list[_Entry]]:
        yield self._entries


class Snapshot(NamedTuple):
    """What a file of decisions says at one moment."""

    words: dict[Decision, str]  # for the latest decision on each record, those that keep it included
    latest_call: list[Decision]  # that `undo()` would take back
    new_classes: list[str]  # that were added in the browser, also those that no example has yet


def snapshot(decisions: Decisions) -> Snapshot:
    document = decisions._document()
    history = document.decisions
    words = {entry.decision: "kept" if entry.is_kept else str(entry.decision) for entry in _in_force(history)}
    latest_call = [entry.decision for entry in history if entry.call == history[-1].call]
    return Snapshot(words, latest_call, document.new_classes or [])


def save_new_classes(decisions: Decisions, names: list[str]) -> None:
    with decisions._changing(names):
        pass


def relabel_each(decisions: Decisions, by_class: Mapping[str, Dataset]) -> None:
    """Relabel parts of one dataset, in one call that one `undo` takes back."""
    made = [decision for name, examples in by_class.items() for decision in _relabelled(examples, repeat(name))]
    if made:
        decisions._add(next(iter(by_class.values())), made)


def located(decisions: Iterable[Decision], catalog: Catalog, moved: Mapping[int, int]) -> dict[Decision, int]:
    """Find each decision's example in a catalog: at its old index, at the index that `moved` gives, or by its name."""
    by_name = cache(lambda: {name: index for index, name in enumerate(catalog.filenames) if name})

    def candidates(decision: Decision) -> Iterator[int]:
        yield decision.record
        yield moved.get(decision.record, -1)
        yield by_name().get(decision.filename or "", -1)  # last, as it may need a pass over all the records

    indices = {}
    for decision in decisions:
        for index in candidates(decision):
            with suppress(CorruptImage):
                if 0 <= index < len(catalog) and catalog.digest(index) == decision.digest:
                    indices[decision] = index
                    break
    return indices


def check_one_class(catalog: Catalog, index: int) -> None:
    """Refuse to relabel an example with boxes of several classes, since a new label goes to all of them."""
    with suppress(CorruptImage):  # the conversion names it
        if not catalog.schema.box_keys or len({box.name for box in Example(catalog, index).boxes}) < 2:
            return
        raise WorkbenchError(
            f"{catalog.name(index)} has boxes of several classes, so it is not clear which box should get the new "
            "label. Keep the record, or drop it."
        )


def _in_force(history: list[_Entry]) -> list[_Entry]:
    """Pick the latest entry on each record, unless that entry clears it."""
    latest = {(entry.record, entry.digest): entry for entry in history}
    return [entry for entry in latest.values() if not entry.is_cleared]


def _load(path: Path) -> _DecisionsFile:
    return _FORMAT.load(path) if os.path.exists(path) else _DecisionsFile(decisions=[])


def _load_or_repair(path: Path) -> _DecisionsFile:
    """Load a file, after undoing any call that was cut off. The caller holds the lock."""
    with suppress(WorkbenchError):
        return _load(path)
    documents.undo_unfinished(path)
    return _load(path)


def _state_of(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def _checked_name(class_name: object) -> str:
    if not isinstance(class_name, str) or not class_name.strip():
        raise WorkbenchError(f"class_name is {brief(class_name)}. Give the name of a class, as text.")
    return files.printable(str(class_name))


def _relabelled(examples: Examples, names: Iterable[str]) -> list[Decision]:
    return [decision._replace(class_name=name) for decision, name in zip(_undecided(examples), names, strict=False)]


def _renumber(history: list[_Entry], examples: Examples, subjects: set[tuple[int, str]]) -> None:
    """Update the indices in earlier decisions on these examples, since files come and go in a folder."""
    digests = {digest for _, digest in subjects}
    others = [entry.decision for entry in history if entry.digest in digests and entry.decision[:2] not in subjects]
    indices = located(others, _subjects(examples)[0][0], {}) if others else {}
    if indices:
        history[:] = [replace(entry, record=indices.get(entry.decision, entry.record)) for entry in history]


def _as_entry(row: Any, call: int) -> _Entry:
    return msgspec.convert(Decision(*row)._asdict() | {"is_kept": False, "call": call}, _Entry)


def _subjects(examples: Examples) -> list[tuple[Catalog, int]]:
    """Return each example's catalog and its index there."""
    if isinstance(examples, Dataset):
        return [(examples._catalog, index) for index in examples.indices.tolist()]
    subjects = []
    for item in examples if isinstance(examples, list | tuple | set) else [examples]:
        if isinstance(item, Example):
            subjects.append((item._catalog, item.index))
        elif isinstance(item, TiedIndex):
            subjects.append((item.catalog, int(item)))
        else:
            raise WorkbenchError(
                f"{brief(examples)} is not an example. Give one such as records[7], several as "
                "records.select([7, 9]), or a finding's records."
            )
    return subjects


def _undecided(examples: Examples) -> list[Decision]:
    """Identify each example, in the form of a decision to drop it."""
    if isinstance(examples, Example):
        return [Decision(examples.index, examples.digest, examples.filename, None)]
    subjects = _subjects(examples)
    if len(subjects) > MAX_AT_ONCE:
        raise WorkbenchError(
            f"These are {len(subjects):,} examples, and one call can decide on at most {MAX_AT_ONCE:,}. Decide on "
            "fewer, or convert a selection of the examples that you want."
        )
    decisions = []
    for catalog, index in subjects:
        try:
            decisions += _undecided(Example(catalog, index))
        except CorruptImage as error:
            raise WorkbenchError(
                f"Example {index} cannot be read ({error}), so a decision on it cannot be stored. Decide on the other "
                "examples. A conversion that skips corrupt files leaves this one out."
            ) from error
    return decisions
