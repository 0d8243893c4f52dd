"""ClassMap: the one list of classes, from stored labels to places from 0 and to names."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.documents import require

Label = int | str  # as stored
NO_CLASS = -1

Text = TypeVar("Text", bound=Label | None)


def normalized(name: Text) -> Text:
    """Spell accents in one way, so that names which look the same are the same. Numbers and None stay as they are.

    macOS and some annotation tools write `é` as `e` and a combining accent.
    """
    return unicodedata.normalize("NFC", name) if isinstance(name, str) else name  # type: ignore[return-value]


@dataclass(frozen=True)
class ClassMap:
    labels: tuple[Label, ...]
    names: tuple[str, ...]
    has_names: bool  # False if the names are only the labels spelled out

    @classmethod
    def of(cls, names: Sequence[str]) -> Self:
        """With labels that count from 0."""
        labels = tuple(range(len(names)))
        return cls(labels, tuple(names), list(names) != list(map(str, labels)))

    @classmethod
    def by_label(cls, names: Mapping[Any, str], *, has_names: bool) -> Self:
        """Classes that share a name, as ImageNet's two kinds of crane do, are told apart by their labels."""
        distinct = told_apart({label: normalized(name) for label, name in names.items()})
        return cls(tuple(distinct), tuple(distinct.values()), has_names)

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def places(self) -> dict[Label, int]:
        """The index of each label. A label in text is also found with its accents spelled the other way."""
        places: dict[Label, int] = {}
        for place, label in enumerate(self.labels):
            places[label] = place
            if isinstance(label, str):
                places.setdefault(normalized(label), place)
                places.setdefault(unicodedata.normalize("NFD", label), place)
        return places

    def name_of(self, label: Label) -> str:
        return self.names[self.places[label]] if label in self.places else str(label)

    def places_of(self, other: "ClassMap", *, by_label: bool = False) -> NDArray[np.int32]:
        """A table from the other's class indices to these. Unknown classes, and NO_CLASS itself, give NO_CLASS."""
        own, theirs = (self.labels, other.labels) if by_label else (self.names, other.names)
        # A dataset from an earlier release may have one name in two spellings, so an exact match comes first.
        exact = {key: place for place, key in enumerate(own)}
        alike = {normalized(key): place for key, place in exact.items()}
        return np.array([*(exact.get(key, alike.get(normalized(key), NO_CLASS)) for key in theirs), NO_CLASS], np.int32)

    def spelling_of(self, name: str) -> str:
        """Return the class name that is the same but for how its accents are encoded, or else the name itself."""
        if name.isascii() or name in self.names:
            return name
        return self._spellings.get(normalized(name), name)

    def including(self, name: str) -> "ClassMap":
        """With a class of that name, under a label of the kind that the others have."""
        if name in self.names:
            return self
        label: Label = name
        if not any(isinstance(other, str) for other in self.labels):
            label = max(map(int, self.labels), default=-1) + 1
            if not self.has_names and name.isdecimal() and len(name) < 18 and int(name) not in self.places:
                label = int(name)
        return ClassMap((*self.labels, label), (*self.names, name), self.has_names or name != str(label))

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {normalized(name): name for name in self.names}

    def check(self) -> None:
        """For a stored document."""
        require(len(self.labels) == len(self.names), "it has not as many labels as class names")
        require(len(set(self.labels)) == len(self.labels), "two of its classes have one label")
        require(len(set(self.names)) == len(self.names), "two of its classes have one name")


def told_apart(names: Mapping[Any, str]) -> dict[Any, str]:
    """Add its label to each name that several labels have."""
    counts = Counter(names.values())
    return {label: name if counts[name] == 1 else f"{name} ({label!r})" for label, name in names.items()}


def in_order(labels: Iterable[Label]) -> list[Label]:
    return sorted(labels, key=lambda label: (0, label) if isinstance(label, int) else (1, files.natural(label)))


def numbered(names: list[str] | dict[int, str], labels: Iterable[Label]) -> dict[int, str] | None:
    """Give each name its label, counting from 0 or else from 1. None if the names do not cover these labels."""
    present = set(labels)
    options = [names] if isinstance(names, dict) else [dict(enumerate(names, start)) for start in (0, 1)]
    return next((dict(sorted(option.items())) for option in options if option and present <= option.keys()), None)
