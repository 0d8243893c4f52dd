"""Dataset: a sequence of examples, whatever they come from."""

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self, SupportsIndex, overload

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.data import planner, tabular
from workbench.data.catalog import Catalog, MissingFile, Skipped
from workbench.data.example import Example, tiles
from workbench.data.features import describe
from workbench.data.group_finding import GroupColumn
from workbench.data.origin import Call, Origin, Selection
from workbench.data.schema import Schema
from workbench.data.splits import SPLITS, UNSPLIT
from workbench.errors import (
    CorruptImage,
    WorkbenchError,
    brief,
    check_choice,
    check_number,
    check_seed,
    counted,
    listed,
    warn,
)
from workbench.viz import markup
from workbench.viz.display import Block, Displayed, Fold
from workbench.viz.grid import Tiles


class _NoSuchExample(WorkbenchError, IndexError):
    pass


class _NoPosition(WorkbenchError, TypeError):
    pass


class _NoSuchSplit(WorkbenchError, KeyError):
    pass


class _Splits(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise _NoSuchSplit(f"This dataset has no split {brief(name)}. It has: {listed(self) or 'none'}.")


class Remark(NamedTuple):
    """Why an example is in a selection."""

    words: str
    suggestion: str | None = None  # the class that it should have


class Dataset(Displayed):
    """Examples by position, with one list of classes. `wb.open_dataset` gives one.

    Splits, slices, filters and selections are datasets too, and copy nothing.
    """

    _call: Call
    _picked: NDArray[np.int64] | None = None  # None for all of the source
    _selections: tuple[Selection, ...] = ()
    _remarks: Mapping[int, Remark] = {}

    def __init__(self, source: Catalog) -> None:
        self._catalog, self._call = source, source.call

    def __len__(self) -> int:
        return len(self._catalog if self._picked is None else self._picked)

    @overload
    def __getitem__(self, position: int) -> Example: ...
    @overload
    def __getitem__(self, position: slice) -> Self: ...
    def __getitem__(self, position: int | slice) -> Example | Self:
        if isinstance(position, slice):
            return self._narrowed(self.indices[position], Selection("slice", position))
        if not isinstance(position, SupportsIndex) or np.ndim(position):
            raise _NoPosition(f"{brief(position)} is not a position. Use .select for several, or .splits for a split.")
        indices = range(len(self._catalog)) if self._picked is None else self._picked
        if not -len(indices) <= operator.index(position) < len(indices):
            noun = self._catalog.NOUN
            raise _NoSuchExample(f"There is no {noun} {position}: these are {len(indices):,}, counted from 0.")
        return Example(self._catalog, int(indices[position]))

    def __iter__(self) -> Iterator[Example]:
        source = self._catalog
        for index in self.indices:
            try:
                yield Example(source, int(index))
            except CorruptImage as error:
                warn(f"Example {index} of {source.path} is left out: {error}.")

    @property
    def path(self) -> Path:
        return self._catalog.path

    @property
    def layout(self) -> Schema:
        """How the features are read: `image_key`, `label_key`, `shape`, `dtype` and `channels_first`."""
        return replace(self._catalog.schema, channels=self._catalog.channels)

    @property
    def guesses(self) -> list[str]:
        """What was guessed on opening, in words."""
        return [note.text for note in self._catalog.all_notes if note.is_guess]

    @property
    def notes(self) -> list[str]:
        """All there is to say about how the dataset was read or made, the guesses included."""
        source = self._catalog
        notes = [str(note) for note in sorted(source.all_notes, key=lambda note: not note.is_guess)]
        notes += [f"Left out {name}: {reason}" for name, reason in source.faults[:5]]
        if len(source.faults) > 5:
            notes.append(f"Left out {len(source.faults) - 5:,} more. `.skipped` lists them all.")
        if source.skipped:
            notes.append(f"Conversion skipped {counted(len(source.skipped), 'corrupt file')}.")
        return notes

    @property
    def skipped(self) -> list[Skipped]:
        """The corrupt files, rows and records that were left out, each with `.name` and `.reason`."""
        return self._catalog.skipped + self._catalog.faults

    @property
    def ignored(self) -> list[Skipped]:
        """The files that were not taken for labelled images."""
        return list(self._catalog.ignored)

    @property
    def class_names(self) -> list[str]:
        return list(self._catalog.classes.names)

    @property
    def class_counts(self) -> dict[str, int]:
        """An example with several labels counts under each."""
        return dict(zip(self._catalog.classes.names, self._catalog.class_counts(self.indices).tolist(), strict=True))

    @property
    def splits(self) -> dict[str, Self]:
        """Those of train, validation and test that have examples here."""
        found, indices = _Splits(), self.indices
        splits = self._catalog.splits[indices]
        for number, name in enumerate(SPLITS):
            if len(members := indices[splits == number]):
                found[name] = self._narrowed(members, Selection("split", name))
        return found

    @property
    def indices(self) -> NDArray[np.int64]:
        """Each example's `index`."""
        return np.arange(len(self._catalog), dtype=np.int64) if self._picked is None else self._picked.copy()

    @property
    def suggestions(self) -> list[str | None]:
        """The class that each example should have, for suspect labels and a model's mistakes. Otherwise None."""
        return [self._remarks[index].suggestion if index in self._remarks else None for index in self.indices.tolist()]

    def filter(self, class_name: str | None = None, *, filename: str | None = None) -> Self:
        """The examples of one class, or whose file name contains some text in any letter case."""
        source = self._catalog
        if class_name is not None:
            if isinstance(class_name, str):
                class_name = source.classes.spelling_of(class_name)
            check_choice("class_name", class_name, source.classes.names)
            wanted, indices = source.classes.names.index(class_name), self.indices
            among_others = [index for index, classes in source.several.items() if wanted in classes]
            has_it = (source.class_indices[indices] == wanted) | np.isin(indices, among_others)
            return self._narrowed(indices[has_it], Selection("class", class_name)).filter(filename=filename)
        if filename is None:
            return self
        text = str(filename).casefold()
        matches = [index for index in self.indices.tolist() if text in (source.filenames[index] or "").casefold()]
        return self._narrowed(np.array(matches, np.int64), Selection("filename", str(filename)))

    def select(self, indices: Iterable[int] | Iterable[bool]) -> Self:
        """Pick those of these examples whose `index` is listed, in the list's order. Or give True or False for each.

        An index is an example's position in the whole dataset, counted from 0. One that is outside it is an error.
        """
        own, given = self.indices, _as_array(indices)
        if given.dtype == bool and given.shape == own.shape:
            wanted = own[given]
        elif given.ndim == 1 and given.dtype.kind in "iuf" and np.isfinite(given).all() and not (given % 1).any():
            self._check_indices(given)
            wanted = given.astype(np.int64)
        else:
            raise WorkbenchError(
                f"select takes a list of indices, or True or False for each of the {len(own):,} examples, "
                f"and not {brief(given)} of {given.dtype}."
            )
        return self._narrowed(wanted[np.isin(wanted, own)], Selection("indices", wanted))

    def sorted_by(self, column: str, *, descending: bool = False) -> Self:
        """In the order of a column of `table()`. Examples with no value come last."""
        order = tabular.order(self._catalog, self.indices, column, descending)
        return self._narrowed(self.indices[order], Selection("sorted", (column, descending)))

    def folds(self, count: int = 5, *, seed: int = 0, progress: Watcher = None) -> list[Self]:
        """For cross-validation: datasets with a train and a validation split, in which each example validates once.

        Each class is shared out evenly, and an image stays with its copies, near-duplicates and group. A test split
        stays as it is, and its copies and groups are left out.
        """
        check_number("count", count, 2, 1000, whole=True)
        check_seed(seed)
        indices = self.indices
        plans = planner.folds(self._catalog, indices, count, seed, progress)
        is_kept = plans[0] != UNSPLIT
        return [
            self._narrowed(indices[is_kept], Selection("fold", (count, seed, number)))._resplit(splits[is_kept])
            for number, splits in enumerate(plans)
        ]

    def table(self) -> dict[str, list[Any]]:
        """Columns for `pandas.DataFrame`: index, filename, class_name, class_index, split, group and other features."""
        return tabular.columns(self._catalog, self.indices)

    def export(self, folder: files.PathLike, *, progress: Watcher = None) -> Path:
        """Write the images, any masks, the class names and a labels.csv, which `convert` reads back."""
        if not len(self) or not self._has_images:
            raise WorkbenchError(f"There are no images to export from {self.path}. .table() gives its other features.")
        tabular.export(self._catalog, self.indices, target := files.any_path(folder), progress)
        return target

    def __repr__(self) -> str:
        return self._summary()

    def _blocks(self) -> list[Block]:
        parts: list[Block] = [markup.paragraph(self._summary(), bold=True), markup.notices(self.notes)]
        if self._catalog.classes.names and not self._remarks:
            parts.append(markup.table(*self._count_table()))
        if self._remarks:  # their order means something
            parts.append(Tiles(tiles(self._catalog, self.indices[:12], 120, words_of(self._remarks)), 120))
        elif self._has_images:
            parts.append(Tiles(tiles(self._catalog, self._spread(6), 120), 120))
        else:
            parts.append(self[:8]._feature_table())
        if self.skipped:
            parts.append(Fold("Skipped files", [markup.table(("File", "Reason"), self.skipped)]))
        return parts

    def _check_indices(self, indices: NDArray) -> None:
        count = len(self._catalog)
        outside = indices[(indices < 0) | (indices >= count)]
        if len(outside):
            raise _NoSuchExample(
                f"select got the index {int(outside[0])}, but the whole dataset's indices go from 0 to {count - 1:,}. "
                "To count from the end, use a slice such as data[-1:]."
            )
        if len(indices) == len(self) > 2 and indices.max() <= 1:
            raise WorkbenchError(
                "select got a 0 or a 1 for each example, which may be indices or a mask. Give a mask as True and "
                "False, for example numpy.array(mask, bool)."
            )

    def _narrowed(self, indices: NDArray[np.int64], selection: Selection) -> Self:
        part = copy.copy(self)
        part._picked, part._selections = indices, (*self._selections, selection)
        return part

    @property
    def _origin(self) -> Origin:
        return Origin(self._call, self._selections)

    def _remarked(self, remarks: Mapping[int, Remark]) -> Self:
        """The examples that there are remarks on, in the order of those."""
        chosen = self.select(list(remarks))
        chosen._remarks = remarks
        return chosen

    def _listed(self) -> Self:
        """List the dataset's files now, unless that has been done, so that any error is raised here."""
        _ = self._catalog
        return self

    def _changed(self, **attributes: Any) -> Self:
        """Return the same selection from a changed copy of the catalog."""
        return self._on(self._catalog.changed(**attributes))

    def _on(self, catalog: Catalog) -> Self:
        other = copy.copy(self)
        other._catalog = catalog
        return other

    def _regrouped(self, group_column: GroupColumn) -> Self:
        """Return the same examples with the groups that the user asks for."""
        other = self._on(self._catalog.grouped_by(group_column))
        if self._call.function in ("Arrays", "CifarBin"):  # they have no groups to turn off
            return self
        other._call = self._call._replace(options={**self._call.options, "group_column": group_column})
        return other

    def _resplit(self, splits: NDArray[np.int8]) -> Self:
        """Return the same examples in these splits, one for each."""
        column = self._catalog.splits.copy()
        column[self.indices] = splits
        return self._changed(splits=column, is_train_guessed=False)

    def _unmerged(self) -> list["Dataset"]:
        """Return the datasets that were merged into this one, at any depth, or else just this one."""
        parts = self._catalog.taken_apart(self.indices)
        return [inner for part in parts for inner in part._unmerged()] or [self]

    @property
    def _splits(self) -> NDArray[np.int8]:
        return self._catalog.splits[self.indices]

    @property
    def _groups(self) -> list[str | None]:
        groups = self._catalog.groups
        return [groups[index] for index in self.indices.tolist()]

    @property
    def _filenames(self) -> list[str | None]:
        filenames = self._catalog.filenames
        return [filenames[index] for index in self.indices.tolist()]

    def _whole(self) -> Self:
        """The dataset that a selection was made from."""
        everything = copy.copy(self)
        everything._picked, everything._selections = np.arange(len(self._catalog)), ()
        everything._remarks = {}
        return everything

    def _summary(self) -> str:
        source, indices = self._catalog, self.indices
        splits = ", ".join(f"{name} {len(part):,}" for name, part in self.splits.items())
        count = counted(len(indices), source.NOUN) + (f" ({splits})" if splits else "")
        return f"{self.path.name or self.path}: {count}, {counted(len(source.classes), 'class')}"

    @property
    def _class_indices(self) -> NDArray[np.int32]:
        return self._catalog.class_indices[self.indices]

    @property
    def _faults(self) -> list[Skipped]:
        source = self._catalog
        return source.faults_near(self.indices) if self._origin.selections else source.faults

    def _check_complete(self) -> None:
        """Refuse a dataset that lacks whole shards, since a model would silently learn from only a part."""
        missing = [fault.name for fault in self._faults if isinstance(fault, MissingFile)]
        if missing:
            raise WorkbenchError(
                f"{self.path} lacks {counted(len(missing), 'shard')}: {listed(missing, 3)}. Copy or download the "
                "dataset again.",
                advice="To continue with the examples that are there, first convert them with {skip_bad=True}.",
            )

    def _unsplit(self) -> Self:
        return self.select(self._catalog.splits[self.indices] == UNSPLIT)

    @property
    def _has_images(self) -> bool:
        return self._catalog.schema.image_key is not None

    def _spread(self, count: int) -> list[int]:
        """The indices of up to `count` examples, from the first to the last."""
        indices = self.indices
        return indices[np.linspace(0, len(indices) - 1, min(count, len(indices))).astype(int)].tolist()

    def _typical_side(self) -> int:
        """The median shorter side of some of the images."""
        sides = []
        for index in self.indices[:: max(1, len(self) // 32)].tolist():
            with suppress(CorruptImage):
                sides.append(min(self._catalog.image(index).shape[:2]))
        return int(np.median(sides)) if sides else 32

    def _count_table(self) -> tuple[list[str], list[list[object]]]:
        """A header, and a row for each class."""
        parts = dict(self.splits)
        if not parts or sum(map(len, parts.values())) < len(self):
            parts["no split" if parts else "all"] = self._unsplit() if parts else self
        counts = [part.class_counts for part in parts.values()]
        return ["Class", *parts], [[name, *(column[name] for column in counts)] for name in self.class_names]

    def _feature_table(self) -> str:
        rows = {example.index: example.features for example in self}
        keys = sorted({key for features in rows.values() for key in features})
        cells = ([index, *(describe(features.get(key, []), 3) for key in keys)] for index, features in rows.items())
        return markup.table(["Record", *keys], cells)


class ListedDataset(Dataset, ABC):
    """A dataset of files. They are listed once, on first use, so an index always means the same example."""

    @abstractmethod
    def _list(self) -> Catalog: ...

    @cached_property
    def _catalog(self) -> Catalog:  # type: ignore[override]
        return self._list()

    def __repr__(self) -> str:
        return f"{self._call}{''.join(map(str, self._selections))}"


def words_of(remarks: Mapping[int, Remark]) -> dict[int, str]:
    return {index: remark.words for index, remark in remarks.items()}


def _as_array(values: Any) -> NDArray:
    if not (isinstance(values, np.ndarray) and values.dtype != object) and isinstance(values, Iterable):
        values = list(values)
    with suppress(ValueError):  # rows of different lengths
        return np.asarray(values)
    return np.asarray(values, object)
