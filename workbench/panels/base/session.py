"""Session: the one state that the Workbench's tabs share. A panel that stands alone has one to itself."""

from collections.abc import Callable
from pathlib import Path

from workbench.augment.recipe import Recipe
from workbench.data.dataset import Dataset
from workbench.data.decisions import Decision


class Session:
    def __init__(self) -> None:
        self.data: Dataset | None = None  # that is browsed, augmented and trained on
        self.recipe: Recipe | None = None  # that the Augment tab shows
        self.model = "small"  # that the Train tab has chosen
        self.mistakes: Dataset | None = None  # of a run, to review in the Browse tab
        self.unapplied: set[Decision] = set()  # changes in the Browse tab that `data` lacks
        self.wants_applying = False  # the Train tab sets it
        self.observers: list[Callable[[str], None]] = []
        # The Python for each dataset that was written here, by path and checksum: a path may be written many times.
        self._written: dict[Path, dict[str, list[str]]] = {}
        self._sources: dict[Path, Path] = {}  # of each written dataset, the one that it all began with
        self._decided: dict[Path, tuple[Path, list[Decision]]] = {}  # by their file: that dataset, and the changes

    @property
    def has_tabs(self) -> bool:
        return len(self.observers) > 1

    def share(self, name: str, value: object) -> None:
        """Set an attribute, and tell every tab."""
        setattr(self, name, value)
        for observer in self.observers:
            observer(name)

    def share_written(self, source: Dataset, data: Dataset, lines: list[str]) -> None:
        """Use `data` from now on. `lines` made it from `source`, and hold each in turn in a variable `records`."""
        script = self.lines_for(source) + lines
        versions = self._written.setdefault(data.path.resolve(), {})
        versions.pop(data._catalog.checksum(), None)  # so that the latest comes last
        versions[data._catalog.checksum()] = script
        self._sources[data.path.resolve()] = self._first_source(source)
        self.share("data", data)

    def note_decisions(self, data: Dataset, file: Path, changes: list[Decision]) -> None:
        self._decided.pop(file, None)  # so that the latest come last
        self._decided[file] = (self._first_source(data), changes)

    def decisions_on(self, source: Dataset) -> list[Decision]:
        """List the changes that were decided on a dataset, or on any that was written from it here."""
        path = source.path.resolve()
        return [decision for first, changes in self._decided.values() if first == path for decision in changes]

    def lines_for(self, data: Dataset) -> list[str]:
        """Return Python that puts a dataset into a variable `records`, in any folder."""
        origin = data._origin
        versions = self._written.get(data.path.resolve())
        lines = versions.get(data._catalog.checksum()) if versions else None
        if lines is None:
            return [f"records = {origin.absolute()!r}"]
        is_as_written = not origin.selections and all(value is None for value in origin.call.options.values())
        return lines if is_as_written else [*lines, f"records = {origin!r}"]

    def has_replaced(self, data: Dataset) -> bool:
        """Tell whether another dataset has since been written to this one's path, from here."""
        versions = self._written.get(data.path.resolve())
        return versions is not None and data._catalog.checksum() != list(versions)[-1]

    def knows_origin_of(self, data: Dataset) -> bool:
        """Tell whether `lines_for` still gives this dataset: it was written here, or has not been replaced."""
        versions = self._written.get(data.path.resolve())
        return versions is None or data._catalog.checksum() in versions

    def _first_source(self, data: Dataset) -> Path:
        path = data.path.resolve()
        return self._sources.get(path, path)
