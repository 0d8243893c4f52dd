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
from workbench.data.example import Example, Remark, TiedIndex
from workbench.errors import CorruptImage, WorkbenchError, brief, counted
from workbench.viz import markup

MAX_AT_ONCE = 100_000  # examples in one call

Examples = Example | Dataset | int | Sequence[Example | int]  # the numbers are from a finding's `records`


class Decision(NamedTuple):
    record: int  # an Example.index
    digest: str  # of the record, so that the decision is never applied to other data
    filename: str | None
    class_name: str | None  # None drops the record

    @property
    def subject(self) -> tuple[int, str]:
        """The index and digest, which identify the example."""
        return self.record, self.digest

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
    new_classes: list[str] | UnsetType = UNSET  # added in the browser, in the order of their shortcut keys
    decisions: list[_Entry]

    @property
    def last_call(self) -> int:
        return self.decisions[-1].call if self.decisions else -1

    def in_force(self) -> list[_Entry]:
        """Pick the latest entry on each record, unless that entry clears it."""
        latest = {(entry.record, entry.digest): entry for entry in self.decisions}
        return [entry for entry in latest.values() if not entry.is_cleared]

    def renumber(self, examples: Examples, new_decisions: list[Decision]) -> None:
        """Update the indices in earlier decisions on the same examples, since files come and go in a folder."""
        digests = {decision.digest for decision in new_decisions}
        subjects = {decision.subject for decision in new_decisions}
        earlier = (entry.decision for entry in self.decisions if entry.digest in digests)
        moved = [decision for decision in earlier if decision.subject not in subjects]
        if moved:
            indices = located(moved, next(_each(examples))._catalog, {})
            self.decisions = [
                replace(entry, record=indices.get(entry.decision, entry.record)) for entry in self.decisions
            ]


def _from_version_1(document: dict[str, Any]) -> None:
    entries = msgspec.convert(document["decisions"], list[dict[str, Any]])
    document["decisions"] = [entry | {"is_kept": False, "call": number} for number, entry in enumerate(entries)]


def _from_version_2(document: dict[str, Any]) -> None:
    entries = msgspec.convert(document["decisions"], list[dict[str, Any]])
    document["decisions"] = [entry | {"is_cleared": False} for entry in entries]


_FORMAT = DocumentFormat("decisions", 3, _DecisionsFile, {1: _from_version_1, 2: _from_version_2})


class _Summary:
    """What is needed to append to a file of decisions without reading it. It is valid until someone else writes."""

    def __init__(self, path: Path, entries: list[_Entry]) -> None:
        self._path = path
        self._records: dict[tuple[str, str | None], set[int]] = defaultdict(set)
        self.add(entries)

    def add(self, entries: list[_Entry]) -> None:
        """Take note of entries that have just been written."""
        for entry in entries:
            if entry.filename:
                self._records[entry.digest, entry.filename].add(entry.record)
        self.next_call = entries[-1].call + 1
        self._state = _state_of(self._path)

    def can_append(self, new_decisions: list[Decision]) -> bool:
        """Tell whether the file is unchanged, and has none of these examples under another index."""
        for decision in new_decisions:
            if self._records.get((decision.digest, decision.filename), set()) - {decision.record}:
                return False
        return self._state == _state_of(self._path)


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

        Examples from an evaluation's `worst` are refused, unless the model trained on them. Without the images that
        a model gets wrong, every later score would be too high.

        Args:
            example: One example, or up to 100,000: a dataset, a list, or some of a finding's `records`.

        Example:
            >>> decisions = wb.Decisions("decisions.json")
            >>> decisions.drop(records.filter("roses"))
            >>> len(decisions)
            12
        """
        self._add(example, list(map(_dropped, _each(example))))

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
        names: Iterable[str]
        if isinstance(example, Dataset | Sequence) and isinstance(class_name, list | tuple | np.ndarray):
            if len(class_name) != len(example):
                raise WorkbenchError(
                    f"There are {counted(len(class_name), 'class name')} for {counted(len(example), 'example')}. Give "
                    "one name for all, or one for each."
                )
            names = list(map(_checked_name, class_name))
        else:
            names = repeat(_checked_name(class_name))
        self._add(example, list(map(_decision, _each(example), names)))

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
        self._add(example, list(map(_decision, _each(example))), is_kept=True)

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
        with self._changing() as document:
            if not document.decisions:
                raise WorkbenchError(f"{self.path} has no decision to undo.")
            document.decisions = [entry for entry in document.decisions if entry.call != document.last_call]

    @property
    def kept(self) -> list[int]:
        """The indices of the examples whose latest decision is to keep them.

        Example:
            >>> decisions = wb.Decisions("decisions.json")
            >>> decisions.keep(records[5:7])
            >>> decisions.kept
            [5, 6]
        """
        return [entry.record for entry in self._document().in_force() if entry.is_kept]

    def __iter__(self) -> Iterator[Decision]:
        """Yield the latest decision on each record, if it changes anything."""
        return (entry.decision for entry in self._document().in_force() if not entry.is_kept)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"Decisions({str(self.path)!r})"

    def _repr_html_(self) -> str:
        rows = [(decision.record, decision.filename or "", words) for decision, words in snapshot(self).words.items()]
        title = markup.paragraph(f"{self.path}: {counted(len(rows), 'decision')}", bold=True)
        return title + markup.table(("Record", "File", "Decision"), rows)

    def _add(self, examples: Examples, new_decisions: list[Decision], *, is_kept: bool = False) -> None:
        """Save the decisions of one call, which were made on these examples."""
        if self._appended(new_decisions, is_kept):
            return
        with self._changing() as document:
            call = document.last_call + 1
            document.renumber(examples, new_decisions)
            if new_decisions:
                document.decisions += [_Entry(*decision, is_kept, call) for decision in new_decisions]
            elif document.decisions:
                # Record an empty call by repeating the last entry, or `undo` would take back the call before it.
                document.decisions.append(replace(document.decisions[-1], call=call))

    def _clear(self, examples: Examples) -> None:
        cleared = list(map(_decision, _each(examples)))
        subjects = {decision.subject for decision in cleared}
        with self._changing() as document:
            call = document.last_call + 1
            document.renumber(examples, cleared)
            decided = [entry for entry in document.in_force() if entry.decision.subject in subjects]
            if not decided:
                raise WorkbenchError(f"{self.path} has no decision to undo on those examples.")
            for entry in decided:
                document.decisions.append(replace(entry, class_name=None, is_kept=False, is_cleared=True, call=call))

    def _appended(self, new_decisions: list[Decision], is_kept: bool) -> bool:
        """Append decisions without rewriting the file, which is slow once it is long. Return False if that fails."""
        if self._summary is None or not new_decisions:
            return False
        with files.sole_writer(self.path, wait=60):
            summary = self._summary
            if summary is None or not summary.can_append(new_decisions):
                return False
            entries = [_Entry(*decision, is_kept, summary.next_call) for decision in new_decisions]
            documents.append(self.path, entries)
            summary.add(entries)
        return True

    def _document(self) -> _DecisionsFile:
        try:
            return _load(self.path)
        except WorkbenchError:
            if not os.access(self.path.parent, os.W_OK):
                raise
        with files.sole_writer(self.path, wait=60):  # another writer may be in the middle of a call
            return _load_or_repair(self.path)

    @contextmanager
    def _changing(self) -> Iterator[_DecisionsFile]:
        """Read the file under a lock and save it afterwards, so that two panels keep each other's decisions."""
        with files.sole_writer(self.path, wait=60):
            document = _load_or_repair(self.path)
            documents.remove_repair_note(self.path)
            yield document
            self._summary = None
            _FORMAT.save(self.path, document)
            if document.decisions:
                self._summary = _Summary(self.path, document.decisions)


class _Unsaved(Decisions):
    """Decisions that are only in memory."""

    def __init__(self, entries: list[_Entry]) -> None:
        self.path = Path("Decisions.of")  # which only names them in messages
        self._content = _DecisionsFile(decisions=entries)

    def __repr__(self) -> str:
        rows = "".join(f"    {tuple(decision)!r},\n" for decision in self)
        return f"Decisions.of([  # record, checksum, file name, and the new class or None to drop it\n{rows}])"

    def _document(self) -> _DecisionsFile:
        return self._content

    @contextmanager
    def _changing(self) -> Iterator[_DecisionsFile]:
        yield self._content


class Snapshot(NamedTuple):
    """What a file of decisions says at one moment."""

    words: dict[Decision, str]  # the latest decision on each record, as "kept", "dropped" or "relabelled as cat"
    latest_call: list[Decision]  # the decisions that `undo()` would take back
    new_classes: list[str]  # the classes that were added in the browser, even if no example has them yet


def snapshot(decisions: Decisions) -> Snapshot:
    document = decisions._document()
    words = {entry.decision: "kept" if entry.is_kept else str(entry.decision) for entry in document.in_force()}
    last_call = document.last_call
    latest = [entry.decision for entry in document.decisions if entry.call == last_call]
    return Snapshot(words, latest, document.new_classes or [])


def save_new_classes(decisions: Decisions, names: list[str]) -> None:
    with decisions._changing() as document:
        document.new_classes = names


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


def _as_entry(row: Any, call: int) -> _Entry:
    return msgspec.convert(Decision(*row)._asdict() | {"is_kept": False, "call": call}, _Entry)


def _decision(example: Example, class_name: str | None = None) -> Decision:
    return Decision(example.index, example.digest, example.filename, class_name)


def _dropped(example: Example) -> Decision:
    if example._remark and example._remark.is_scored_mistake:
        raise WorkbenchError(
            f"Example {example.index} was picked because the model got it wrong. Dropping such images makes every "
            "later score too high. Relabel it if its label is wrong, and otherwise keep it. If it does not belong in "
            "the dataset at all, drop it from the list of all examples."
        )
    return _decision(example)


def _each(examples: Examples) -> Iterator[Example]:
    """Yield the examples one by one, however they were given."""
    items = examples if isinstance(examples, Dataset | list | tuple | set) else [examples]
    if len(items) > MAX_AT_ONCE:
        raise WorkbenchError(
            f"These are {len(items):,} examples, and one call can decide on at most {MAX_AT_ONCE:,}. Decide on "
            "fewer, or convert a selection of the examples that you want."
        )
    if isinstance(items, Dataset):
        for index in items.indices.tolist():
            yield _read(items._catalog, index, items._remarks.get(index))
        return
    for item in items:
        if isinstance(item, Example):
            yield item
        elif isinstance(item, TiedIndex):
            yield _read(item.catalog, int(item))
        else:
            raise WorkbenchError(
                f"{brief(examples)} is not an example. Give one such as records[7], several as "
                "records.select([7, 9]), or a finding's records."
            )


def _read(catalog: Catalog, index: int, remark: Remark | None = None) -> Example:
    try:
        return Example(catalog, index, remark)
    except CorruptImage as error:
        raise WorkbenchError(
            f"Example {index} cannot be read ({error}), so a decision on it cannot be stored. Decide on the other "
            "examples. A conversion that skips corrupt files leaves this one out."
        ) from error
