"""ClassMap: a dataset's classes, each with an index, a label and a name."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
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
    """The one list of classes: each has an index from 0, a label as it is stored, and a name."""

    labels: tuple[Label, ...]
    names: tuple[str, ...]
    has_names: bool  # False if the names are only the labels spelled out

    @classmethod
    def of(cls, names: Sequence[str]) -> Self:
        """Make classes with labels that count from 0."""
        labels = tuple(range(len(names)))
        return cls(labels, tuple(names), list(names) != list(map(str, labels)))

    @classmethod
    def by_label(cls, names: Mapping[Any, str], *, has_names: bool) -> Self:
        """Make classes from names by label. Those that share a name, as ImageNet's two cranes do, are told apart."""
        distinct = told_apart({label: normalized(name) for label, name in names.items()})
        return cls(tuple(distinct), tuple(distinct.values()), has_names)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def are_numbers(self) -> bool:
        """Whether every name is a bare number, such as `7`."""
        return all(name.isdecimal() for name in self.names)

    @cached_property
    def index_of(self) -> dict[Label, int]:
        """The index of each label. A label in text is also found with its accents spelled the other way."""
        indices: dict[Label, int] = {}
        for index, label in enumerate(self.labels):
            indices[label] = index
            if isinstance(label, str):
                indices.setdefault(normalized(label), index)
                indices.setdefault(unicodedata.normalize("NFD", label), index)
        return indices

    def name_of(self, label: Label) -> str:
        return self.names[self.index_of[label]] if label in self.index_of else str(label)

    def indices_of(self, other: "ClassMap") -> NDArray[np.int32]:
        """Make a table from the other's class indices to these. Unknown classes, and NO_CLASS itself, give NO_CLASS."""
        indices = (self.index_by_name.get(self.spelling_of(name), NO_CLASS) for name in other.names)
        return np.array([*indices, NO_CLASS], np.int32)

    def spelling_of(self, name: str) -> str:
        """Return this name as the classes spell it, since accents have two encodings. An unknown name is unchanged."""
        # A dataset from an earlier release may have one name in two spellings, so an exact match comes first.
        index = self.index_by_name.get(name, self.index_by_name.get(normalized(name)))
        return name if index is None else self.names[index]

    def including(self, name: str) -> "ClassMap":
        """Add a class of that name, under a label of the kind that the others have."""
        if name in self.names:
            return self
        is_free_number = name.isdecimal() and len(name) < 18 and int(name) not in self.index_of  # within 64 bits
        label: Label
        if any(isinstance(other, str) for other in self.labels):
            label = name
        elif is_free_number and not self.has_names:
            label = int(name)
        else:
            label = max(map(int, self.labels), default=-1) + 1
        return ClassMap((*self.labels, label), (*self.names, name), self.has_names or name != str(label))

    @cached_property
    def index_by_name(self) -> dict[str, int]:
        exact = {name: index for index, name in enumerate(self.names)}
        return {normalized(name): index for name, index in exact.items()} | exact

    def check(self) -> None:
        """Refuse classes from a stored document that contradict each other."""
        require(len(self.labels) == len(self.names), "it has different numbers of labels and class names")
        require(len(set(self.labels)) == len(self.labels), "two of its classes have the same label")
        require(len(set(self.names)) == len(self.names), "two of its classes have the same name")


def told_apart(names: Mapping[Any, str]) -> dict[Any, str]:
    """Add its label to each name that several labels have."""
    counts = Counter(names.values())
    return {label: name if counts[name] == 1 else f"{name} ({label!r})" for label, name in names.items()}


def in_order(labels: Collection[Label]) -> list[Label]:
    """Sort labels: first the numbers, and then the texts, with `2a` before `10a`."""
    numbers = [label for label in labels if isinstance(label, int)]
    texts = [label for label in labels if isinstance(label, str)]
    return [*sorted(numbers), *sorted(texts, key=files.natural)]
