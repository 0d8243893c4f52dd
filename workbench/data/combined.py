"""Combined: examples of several sources as one, with their classes matched by name."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np
import xxhash

from workbench.data.class_map import ClassMap
from workbench.data.dataset import Dataset, faults_of, origin_of, resplit, source_of
from workbench.data.features import Features
from workbench.data.origin import Call
from workbench.data.source import Source
from workbench.data.splits import UNSPLIT, split_names, split_number
from workbench.errors import listed
from workbench.image.preparation import sizings
from workbench.image.stored import StoredImage


class Combined(Source):
    """The first dataset's classes keep their places. `schema` is the first one's, but for what the others deny."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self._datasets = datasets
        self.parts = [source_of(data) for data in datasets]
        self.picks = [data.indices for data in datasets]
        self._starts = [0, *accumulate(map(len, self.picks))]
        first = self.parts[0]
        histories = {tuple(sizings(part.schema.history)) for part in self.parts}
        super().__init__(
            first.path,
            Call("open_dataset", [origin_of(data) for data in datasets], {}),
            replace(
                first.schema,
                history=first.schema.history if len(histories) == 1 else (),
                box_keys=next(filter(None, (part.schema.box_keys for part in self.parts)), ()),
                mask_key=next(filter(None, (part.schema.mask_key for part in self.parts)), None),
            ),
            ClassMap.of(list(dict.fromkeys(name for part in self.parts for name in part.classes.names))),
        )
        self.class_indices = np.concatenate(
            [self.classes.places_of(part.classes)[part.class_indices[pick]] for part, pick in self._pairs()]
        )
        self.splits = np.concatenate([part.splits[pick] for part, pick in self._pairs()])
        self.format = " and ".join(dict.fromkeys(part.format for part in self.parts))
        self.is_train_guessed = any(part.is_train_guessed for part in self.parts)
        if len(histories) > 1:
            self.notes.append(sized_differently(self.parts))
        for data, part in zip(datasets, self.parts, strict=True):
            self.guesses += part.guesses
            self.notes += part.notes
            self.doubts += part.doubts
            self.faults += faults_of(data)
            self.skipped += part.skipped
            self.ignored += part.ignored

    def split_by_names(self) -> None:
        """Datasets with no splits that are named like `d/train` and `d/test` are those splits."""
        by_name = split_names(part.path.name for part in self.parts)
        named = [by_name[part.path.name] or "train" for part in self.parts]
        if len(set(named)) > 1 and (self.splits == UNSPLIT).all():
            self.splits[:] = np.repeat(list(map(split_number, named)), np.diff(self._starts))
            self.is_train_guessed = True
            self.guesses.append(f"By their names, {listed(by_name, 3)} are taken for splits.")

    def locate(self, index: int) -> tuple[Source, int]:
        number = bisect_right(self._starts, index) - 1
        return self.parts[number].locate(int(self.picks[number][index - self._starts[number]]))

    def taken_apart(self, indices: np.ndarray) -> list[Dataset]:
        """Some of these examples, as selections from the datasets that they came from."""
        numbers, found = np.searchsorted(self._starts, indices, "right") - 1, []
        for number, (data, pick) in enumerate(zip(self._datasets, self.picks, strict=True)):
            wanted = pick[indices[numbers == number] - self._starts[number]]
            found.append(data if np.array_equal(wanted, pick) else data.select(wanted))
        return found

    def features(self, index: int) -> Features:
        part, at = self.locate(index)
        return part.features(at)

    def details(self, index: int) -> Features:
        part, at = self.locate(index)
        return part.details(at)

    def image(self, index: int) -> StoredImage:
        part, at = self.locate(index)
        return part.image(at)

    def name(self, index: int) -> str:
        part, at = self.locate(index)
        return part.name(at)

    def digest(self, index: int) -> str:
        part, at = self.locate(index)
        return part.digest(at)

    def checksum(self) -> str:
        sums = (part.checksum().encode() + pick.astype("<i8").tobytes() for part, pick in self._pairs())
        return xxhash.xxh3_128_hexdigest(b"".join(sums))

    @cached_property
    def filenames(self) -> list[str | None]:  # type: ignore[override]
        return [part.filenames[index] for part, pick in self._pairs() for index in pick.tolist()]

    @cached_property
    def groups(self) -> list[str | None]:
        own = [part.groups for part in self.parts]
        return [groups[index] for groups, pick in zip(own, self.picks, strict=True) for index in pick.tolist()]

    def with_splits(self, splits: np.ndarray) -> Self:
        other = super().with_splits(splits)
        pieces = np.split(splits, self._starts[1:-1])
        other._datasets = list(map(resplit, self._datasets, pieces))  # noqa: SLF001
        return other

    @cached_property
    def several(self) -> Mapping[int, list[int]]:
        found = {}
        for (part, pick), start in zip(self._pairs(), self._starts, strict=False):
            places = self.classes.places_of(part.classes)
            for position in np.flatnonzero(np.isin(pick, list(part.several))).tolist():
                found[start + position] = places[part.several[int(pick[position])]].tolist()
        return found

    @property
    def channels(self) -> int:
        return max(part.channels for part in self.parts)

    def _pairs(self) -> list[tuple[Source, np.ndarray]]:
        return list(zip(self.parts, self.picks, strict=True))


def sized_differently(parts: Sequence[Source]) -> str:
    ways = listed(", then ".join(map(str, part.schema.history)) or "as they are" for part in parts)
    return (
        f"The sources' images were sized in different ways ({ways}), so new photos cannot be prepared as all "
        "of them were. Merge the original photos instead, with one size and fit."
    )
