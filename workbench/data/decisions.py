"""Marks that drop or relabel examples, kept in a file until a conversion applies them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta

from workbench._util import files
from workbench._util.documents import Format
from workbench.data.example import Example
from workbench.data.source import Source
from workbench.errors import CorruptImage, WorkbenchError, brief, counted
from workbench.viz import markup


@dataclass(frozen=True)
class _Entry:
    record: Annotated[int, Meta(ge=0)]
    digest: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    filename: str | None
    class_name: Annotated[str, Meta(pattern=r"\S")] | None


@dataclass(frozen=True)
class _File:
    decisions: list[_Entry]


_FORMAT = Format("decisions", 1, _File)


class Decision(NamedTuple):
    record: int  # an Example.index
    digest: str  # of the record, so that the decision never lands on other data
    filename: str | None
    class_name: str | None  # None drops the record

    def __str__(self) -> str:
        return "dropped" if self.class_name is None else f"relabelled as {self.class_name}"


class Decisions:
    """What to drop and relabel. Each change is saved at once, and no record is ever changed.

    `wb.convert(records, out, decisions=decisions)` applies them to a new dataset.
    """

    def __init__(self, path: files.PathLike) -> None:
        self.path: Path = files.local_path(path)
        self._history()  # a wrong file is refused now, not at the first click

    def drop(self, example: Example) -> None:
        self._add(example, None)

    def relabel(self, example: Example, class_name: str) -> None:
        """Move a record to another class, which may be a new one."""
        if not isinstance(class_name, str) or not class_name.strip():
            raise WorkbenchError(f"class_name is {brief(class_name)}. Give the name of a class, as text.")
        self._add(example, files.printable(class_name))

    def undo(self) -> None:
        """Take back the latest decision."""
        with self._changing() as history:
            if not history:
                raise WorkbenchError(f"{self.path} has no decision to undo.")
            history.pop()

    def __iter__(self) -> Iterator[Decision]:
        """The latest decision on each record."""
        return iter({decision[:2]: decision for decision in self._history()}.values())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"Decisions({str(self.path)!r})"

    def _repr_html_(self) -> str:
        rows = [(decision.record, decision.filename or "", str(decision)) for decision in self]
        title = markup.paragraph(f"{self.path}: {counted(len(rows), 'decision')}", bold=True)
        return title + markup.table(("Record", "File", "Decision"), rows)

    def _add(self, example: Example, class_name: str | None) -> None:
        if not isinstance(example, Example):
            raise WorkbenchError(f"{brief(example)} is not an example. Give one such as records[7].")
        with self._changing() as history:
            history.append(Decision(example.index, example.digest, example.filename, class_name))

    def _history(self) -> list[Decision]:
        if not os.path.exists(self.path):
            return []
        return [Decision(*vars(entry).values()) for entry in _FORMAT.load(self.path).decisions]

    @contextmanager
    def _changing(self) -> Iterator[list[Decision]]:
        # Read afresh under a lock, so that two panels on one file keep each other's decisions.
        with files.sole_writer(self.path, wait=60):
            history = self._history()
            yield history
            _FORMAT.save(self.path, _File([_Entry(*decision) for decision in history]))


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
