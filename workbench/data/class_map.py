"""ClassMap: the one list of classes, from stored labels to places from 0 and to names."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.documents import require

Label = int | str  # as stored
NO_CLASS = -1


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
        counts = Counter(names.values())
        distinct = (name if counts[name] == 1 else f"{name} ({label!r})" for label, name in names.items())
        return cls(tuple(names), tuple(distinct), has_names)

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def places(self) -> dict[Label, int]:
        return {label: place for place, label in enumerate(self.labels)}

    def name_of(self, label: Label) -> str:
        return self.names[self.places[label]] if label in self.places else str(label)

    def places_of(self, other: "ClassMap", *, by_label: bool = False) -> NDArray[np.int32]:
        """A table from the other's class indices to these. Unknown classes, and NO_CLASS itself, give NO_CLASS."""
        own, theirs = (self.labels, other.labels) if by_label else (self.names, other.names)
        places = {key: place for place, key in enumerate(own)}
        return np.array([*(places.get(key, NO_CLASS) for key in theirs), NO_CLASS], np.int32)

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

    def check(self) -> None:
        """For a stored document."""
        require(len(self.labels) == len(self.names), "it has not as many labels as class names")
        require(len(set(self.labels)) == len(self.labels), "two of its classes have one label")
        require(len(set(self.names)) == len(self.names), "two of its classes have one name")


def in_order(labels: Iterable[Label]) -> list[Label]:
    return sorted(labels, key=lambda label: (0, label) if isinstance(label, int) else (1, files.natural(label)))


def numbered(names: list[str] | dict[int, str], labels: Iterable[Label]) -> dict[int, str] | None:
    """Give each name its label, counting from 0 or else from 1. None if the names do not cover these labels."""
    present = set(labels)
    options = [names] if isinstance(names, dict) else [dict(enumerate(names, start)) for start in (0, 1)]
    return next((dict(sorted(option.items())) for option in options if option and present <= option.keys()), None)
