"""Marks that keep, drop or relabel examples, saved in a file until a conversion applies them."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import msgspec
from msgspec import Meta

from workbench._util import files
from workbench._util.documents import Format, require
from workbench.data.dataset import Dataset, source_of
from workbench.data.example import Example
from workbench.data.source import Source
from workbench.errors import CorruptImage, WorkbenchError, brief, counted
from workbench.viz import markup

MAX_AT_ONCE = 100_000  # examples in one call

Examples = Example | Dataset


class Decision(NamedTuple):
    record: int  # an Example.index
    digest: str  # of the record, so that the decision never lands on other data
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

    def __post_init__(self) -> None:
        require(not (self.is_kept and self.class_name), f"record {self.record} is both kept and relabelled")

    @property
    def decision(self) -> Decision:
        return Decision(self.record, self.digest, self.filename, self.class_name)


@dataclass(frozen=True)
class _File:
    decisions: list[_Entry]


def _from_version_1(document: dict[str, Any]) -> None:
    entries = msgspec.convert(document["decisions"], list[dict[str, Any]])
    document["decisions"] = [entry | {"is_kept": False, "call": number} for number, entry in enumerate(entries)]


_FORMAT = Format("decisions", 2, _File, {1: _from_version_1})


class Decisions:
    """What to drop and relabel. Each change is saved at once, and no record is ever changed.

    Each method takes one example, or a dataset of them. `wb.convert(records, out, decisions=decisions)` applies
    the decisions to a new dataset.
    """

    def __init__(self, path: files.PathLike) -> None:
        self.path: Path = files.local_path(path)
        self._history()  # a wrong file is refused now, not at the first click

    @classmethod
    def of(cls, rows: Iterable[tuple[int, str, str | None, str | None]]) -> Self:
        """Decisions that a script carries in itself, as `list(decisions)` gives them. They have no file."""
        try:
            entries = [_as_entry(row, number) for number, row in enumerate(rows)]
        except (TypeError, ValueError) as error:
            raise WorkbenchError(
                f"{brief(rows)} are not decisions ({error}). Give rows of record, digest, file name and new class."
            ) from error
        return _Unsaved(entries)  # type: ignore[return-value]

    def drop(self, example: Examples) -> None:
        self._add([(example, None)])

    def relabel(self, example: Examples, class_name: str) -> None:
        """Move a record to another class, which may be a new one."""
        if not isinstance(class_name, str) or not class_name.strip():
            raise WorkbenchError(f"class_name is {brief(class_name)}. Give the name of a class, as text.")
        self._add([(example, files.printable(class_name))])

    def keep(self, example: Examples) -> None:
        """Note that a record was looked at and is right as it is. This overrules earlier decisions on it."""
        self._add([(example, None)], is_kept=True)

    def undo(self, example: Examples | None = None) -> None:
        """Take back the latest call, or else every decision on some examples."""
        wanted = set() if example is None else {one[:2] for one in _undecided(example)}
        with self._changing() as history:
            if example is None:
                left = [entry for entry in history if entry.call != history[-1].call]
            else:
                _renumber(history, example, wanted)
                left = [entry for entry in history if (entry.record, entry.digest) not in wanted]
            if len(left) == len(history):
                raise WorkbenchError(f"{self.path} has no decision to undo{'' if example is None else ' on that'}.")
            history[:] = left

    @property
    def kept(self) -> list[int]:
        """The indices of the examples whose latest decision is to keep them."""
        return [entry.record for entry in self._latest() if entry.is_kept]

    def __iter__(self) -> Iterator[Decision]:
        """The latest decision on each record, if it changes anything."""
        return (entry.decision for entry in self._latest() if not entry.is_kept)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"Decisions({str(self.path)!r})"

    def _repr_html_(self) -> str:
        rows = [(one.record, one.filename or "", words) for one, words in in_words(self).items()]
        title = markup.paragraph(f"{self.path}: {counted(len(rows), 'decision')}", bold=True)
        return title + markup.table(("Record", "File", "Decision"), rows)

    def _add(self, choices: Sequence[tuple[Examples, str | None]], *, is_kept: bool = False) -> None:
        subjects = [_undecided(examples) for examples, _ in choices]
        with self._changing() as history:
            call = history[-1].call + 1 if history else 0
            for (examples, class_name), some in zip(choices, subjects, strict=True):
                _renumber(history, examples, {one[:2] for one in some})
                history += [_Entry(*one[:3], class_name, is_kept, call) for one in some]

    def _latest(self) -> Iterable[_Entry]:
        return {(entry.record, entry.digest): entry for entry in self._history()}.values()

    def _history(self) -> list[_Entry]:
        return _FORMAT.load(self.path).decisions if os.path.exists(self.path) else []

    @contextmanager
    def _changing(self) -> Iterator[list[_Entry]]:
        # Read afresh under a lock, so that two panels on one file keep each other's decisions.
        with files.sole_writer(self.path, wait=60):
            history = self._history()
            yield history
            _FORMAT.save(self.path, _File(history))


class _Unsaved(Decisions):
    def __init__(self, entries: list[_Entry]) -> None:
        self.path, self._entries = Path("Decisions.of"), entries  # the path only names them in messages

    def __repr__(self) -> str:
        return as_python(self)

    def _history(self) -> list[_Entry]:
        return self._entries

    @contextmanager
    def _changing(self) -> Iterator[list[_Entry]]:
        yield self._entries


def as_python(decisions: Iterable[Decision]) -> str:
    rows = "".join(f"    {tuple(decision)!r},\n" for decision in decisions)
    return f"Decisions.of([  # record, checksum, file name, and the new class or None to drop it\n{rows}])"


def in_words(decisions: Decisions) -> dict[Decision, str]:
    """The latest decision on each record, those that keep it included."""
    latest = decisions._latest()  # noqa: SLF001
    return {entry.decision: "kept" if entry.is_kept else str(entry.decision) for entry in latest}


def relabel_each(decisions: Decisions, by_class: Mapping[str, Dataset]) -> None:
    """As one call, which one `undo` takes back."""
    decisions._add([(examples, name) for name, examples in by_class.items()])  # noqa: SLF001


def located(decisions: Iterable[Decision], source: Source, moved: Mapping[int, int]) -> dict[Decision, int]:
    """The index of each decision's example in a source: where it was, where that `moved`, or under its name."""
    by_name = cache(lambda: {name: index for index, name in enumerate(source.filenames) if name})

    def places(decision: Decision) -> Iterator[int]:
        yield from (decision.record, moved.get(decision.record, -1))
        yield by_name().get(decision.filename or "", -1)

    def fits(index: int, digest: str) -> bool:
        with suppress(CorruptImage):
            return 0 <= index < len(source) and source.digest(index) == digest
        return False

    found = {one: next((index for index in places(one) if fits(index, one.digest)), None) for one in decisions}
    return {decision: index for decision, index in found.items() if index is not None}


def check_one_class(source: Source, index: int) -> None:
    """A new label goes to all of an example's boxes."""
    with suppress(CorruptImage):  # the conversion names it
        if not source.schema.box_keys or len({box.name for box in Example(source, index).boxes}) < 2:
            return
        raise WorkbenchError(
            f"{source.name(index)} has boxes of several classes, so one new label does not say which is wrong. "
            "Keep the record, or drop it."
        )


def _renumber(history: list[_Entry], examples: Examples, subjects: set[tuple[int, str]]) -> None:
    """Files come and go in a folder, so earlier decisions may know these examples by other indices."""
    source = examples._source if isinstance(examples, Example) else source_of(examples)  # noqa: SLF001
    digests = {digest for _, digest in subjects}
    others = [one.decision for one in history if one.digest in digests and (one.record, one.digest) not in subjects]
    if places := located(others, source, {}):
        history[:] = [replace(entry, record=places.get(entry.decision, entry.record)) for entry in history]


def _as_entry(row: Any, call: int) -> _Entry:
    return msgspec.convert(Decision(*row)._asdict() | {"is_kept": False, "call": call}, _Entry)


def _undecided(examples: Examples) -> list[Decision]:
    """What a decision knows each example by."""
    if isinstance(examples, Example):
        return [Decision(examples.index, examples.digest, examples.filename, None)]
    if not isinstance(examples, Dataset):
        raise WorkbenchError(
            f"{brief(examples)} is not an example. Give one such as records[7], or several as records.select([7, 9])."
        )
    source, indices = source_of(examples), examples.indices.tolist()
    if len(indices) > MAX_AT_ONCE:
        raise WorkbenchError(
            f"These are {len(indices):,} examples, and one decision takes up to {MAX_AT_ONCE:,}. Decide on fewer, or "
            "convert a selection of the examples that you want."
        )
    found = []
    for index in indices:
        try:
            found += _undecided(Example(source, index))
        except CorruptImage as error:
            raise WorkbenchError(
                f"Example {index} cannot be read ({error}), so no decision can be tied to it. Decide on the others: "
                "a conversion that skips corrupt files leaves it out."
            ) from error
    return found
