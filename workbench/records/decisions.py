"""Marks that drop or relabel records, kept in a file until a conversion applies them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from workbench import files, markup
from workbench.errors import WorkbenchError, counted
from workbench.records.example import Example

VERSION = 1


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
            raise WorkbenchError(f"class_name is {class_name!r}. Give the name of a class, as text.")
        self._add(example, class_name)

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
            raise WorkbenchError(f"{example!r} is not an example. Give one such as records[7].")
        with self._changing() as history:
            history.append(Decision(example.index, example._digest, example.filename, class_name))

    def _history(self) -> list[Decision]:
        if not self.path.exists():
            return []
        with files.read_document(self.path, "decisions", VERSION) as body:
            return [Decision(**entry) for entry in body["decisions"]]

    @contextmanager
    def _changing(self) -> Iterator[list[Decision]]:
        from filelock import FileLock

        # Read afresh under a lock, so that two panels on one file keep each other's decisions.
        with files.explained(f"write {self.path}"), FileLock(self.path.with_name(f".{self.path.name}.lock")):
            history = self._history()
            yield history
            files.write_document(self.path, "decisions", VERSION, {"decisions": [d._asdict() for d in history]})
