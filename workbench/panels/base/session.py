"""Session: the one state that the Workbench's tabs share. A panel that stands alone has one to itself."""

from collections.abc import Callable
from pathlib import Path

from workbench.augment.recipe import Recipe
from workbench.data.dataset import Dataset


class Session:
    def __init__(self) -> None:
        self.data: Dataset | None = None  # that is browsed, augmented and trained on
        self.recipe: Recipe | None = None  # that the Augment tab shows
        self.model = "small"  # that the Train tab has chosen
        self.mistakes: Dataset | None = None  # of a run, to review in the Browse tab
        self.observers: list[Callable[[str], None]] = []
        # The Python for each dataset that was written here, by path and checksum: a path may be written many times.
        self._written: dict[Path, dict[str, list[str]]] = {}

    def share(self, name: str, value: object) -> None:
        """Set an attribute, and tell every tab."""
        setattr(self, name, value)
        for observer in self.observers:
            observer(name)

    def share_written(self, source: Dataset, data: Dataset, lines: list[str]) -> None:
        """Use `data` from now on. `lines` made it from `source`, and hold each in turn in a variable `records`."""
        script = self.lines_for(source) + lines
        self._written.setdefault(data.path.resolve(), {})[data._catalog.checksum()] = script
        self.share("data", data)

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
        """Tell whether a dataset that was only opened here has since been replaced from here."""
        versions = self._written.get(data.path.resolve())
        return versions is not None and data._catalog.checksum() not in versions
