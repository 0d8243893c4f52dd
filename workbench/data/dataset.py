"""Dataset: a catalog, and the indices of some of its examples."""

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, SupportsIndex, overload

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.folders import atomic_folder
from workbench._util.progress import Watcher
from workbench.data import overview, planner, tabular
from workbench.data.catalog import Catalog, Images, MissingFile, Skipped
from workbench.data.crops import CropCatalog
from workbench.data.example import Example, Remark
from workbench.data.groups import GroupColumn, Groups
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
from workbench.image.preparation import Preparation
from workbench.viz.display import Block, Displayed
from workbench.viz.grid import SAVED_SIDE, Grid

SPLIT_TEMPLATE = ".splits[{!r}]"


class _NoSuchExample(WorkbenchError, IndexError):
    pass


class _NoPosition(WorkbenchError, TypeError):
    pass


class _NoSuchSplit(WorkbenchError, KeyError):
    pass


class _Splits(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise _NoSuchSplit(f"This dataset has no split {brief(name)}. It has: {listed(self) or 'none'}.")


class Dataset(Displayed):
    """A sequence of examples with one list of classes. `wb.open_dataset` returns one.

    It has a length, and can be indexed, sliced and looped over. Examples are read only when you ask for them.
    Splits, slices, filters and selections are datasets too, and copy nothing.

    Example:
        >>> data = wb.open_dataset("photos")
        >>> len(data), data[0].class_name, len(data[:10])
        (60, 'daisy', 10)
    """

    _call: Call
    _picked: NDArray[np.int64] | None = None  # None for all of the catalog
    _selections: tuple[Selection, ...] = ()
    _remarks: Mapping[int, Remark] = {}
    _reason = ""  # why these examples were picked, for the headline

    def __init__(self, _catalog: Catalog) -> None:
        self._catalog = _catalog
        self._call = _catalog.call

    def __len__(self) -> int:
        return len(self._catalog if self._picked is None else self._picked)

    @overload
    def __getitem__(self, position: int) -> Example: ...
    @overload
    def __getitem__(self, position: slice) -> Self: ...
    def __getitem__(self, position: int | slice) -> Example | Self:
        if isinstance(position, slice):
            code = f"{position.start}:{position.stop}:{position.step}".replace("None", "").removesuffix(":")
            return self._narrowed(self.indices[position], f"[{code}]")
        if not isinstance(position, SupportsIndex) or np.ndim(position):
            raise _NoPosition(f"{brief(position)} is not a position. Use .select for several, or .splits for a split.")
        indices = range(len(self._catalog)) if self._picked is None else self._picked
        if not -len(indices) <= operator.index(position) < len(indices):
            noun = self._catalog.NOUN
            raise _NoSuchExample(f"There is no {noun} {position}. The dataset has {len(indices):,}, counted from 0.")
        return self._example(int(indices[position]))

    def __iter__(self) -> Iterator[Example]:
        for index in map(int, self.indices):
            try:
                yield self._example(index)
            except CorruptImage as error:
                warn(f"Example {index} of {self.path} is left out: {error}.")

    @property
    def path(self) -> Path:
        """The folder or file that the dataset was opened from.

        Example:
            >>> wb.open_dataset("photos").path.name
            'photos'
        """
        return self._catalog.path

    @property
    def layout(self) -> Schema:
        """How the features are read, as `image_key`, `label_key`, `shape`, `dtype` and `channels_first`.

        Example:
            >>> records.layout.image_key, records.layout.label_key
            ('image/encoded', 'image/class/label')
        """
        return replace(self._catalog.schema, channels=self._catalog.channels)

    @property
    def guesses(self) -> list[str]:
        """A sentence for each thing that was guessed on opening. Most name the argument that overrides the guess.

        Example:
            >>> records.guesses  # a converted dataset states how to read it
            []
        """
        return [note.text for note in self._catalog.all_notes if note.is_guess]

    @property
    def notes(self) -> list[str]:
        """Sentences on how the dataset was read or made: the guesses, then other notes, then what was left out.

        Example:
            >>> for note in wb.open_dataset("photos").notes:  # plain class folders need none
            ...     print(note)
        """
        catalog = self._catalog
        notes = [str(note) for note in catalog.all_notes if note.is_guess] + catalog.notes_of("info", "doubt")
        notes += [f"Left out {name}: {reason}" for name, reason in catalog.faults[:5]]
        if len(catalog.faults) > 5:
            notes.append(f"Left out {len(catalog.faults) - 5:,} more. `.skipped` lists them all.")
        if catalog.skipped:
            notes.append(f"Conversion skipped {counted(len(catalog.skipped), 'corrupt file')}.")
        return notes

    @property
    def skipped(self) -> list[Skipped]:
        """The corrupt files, rows and records that were left out, each with `.name` and `.reason`.

        Example:
            >>> _ = open("photos/roses/empty.jpg", "w").close()
            >>> [file.name for file in wb.convert("photos", "out", skip_bad=True, progress=False).skipped]
            ['roses/empty.jpg']
        """
        return self._catalog.skipped + self._catalog.faults

    @property
    def ignored(self) -> list[Skipped]:
        """The files that were not used as labelled images, each with `.name` and `.reason`.

        Example:
            >>> _ = open("photos/LICENSE.txt", "w").close()
            >>> [file.name for file in wb.open_dataset("photos").ignored]
            ['LICENSE.txt']
        """
        return list(self._catalog.ignored)

    @property
    def class_names(self) -> list[str]:
        """The names of the classes, in the order of `class_index`. A selection has all of its dataset's classes.

        Example:
            >>> records.class_names
            ['daisy', 'dandelion', 'roses', 'sunflowers', 'tulips']
        """
        return list(self._catalog.classes.names)

    @property
    def class_counts(self) -> dict[str, int]:
        """The number of examples of each class. An example with several labels counts under each.

        Example:
            >>> records.splits["train"].class_counts["roses"]
            10
        """
        return dict(zip(self.class_names, self._catalog.class_counts(self.indices).tolist(), strict=True))

    @property
    def splits(self) -> dict[str, Self]:
        """A dataset for each of "train", "validation" and "test" that has examples here.

        Example:
            >>> {name: len(split) for name, split in records.splits.items()}
            {'train': 50, 'validation': 10}
        """
        splits = _Splits()
        numbers = self._splits
        for number, name in enumerate(SPLITS):
            if number in numbers:
                splits[name] = self._narrowed(self.indices[numbers == number], SPLIT_TEMPLATE, name)
        return splits

    @property
    def indices(self) -> NDArray[np.int64]:
        """Each example's `index`, which is its position in the whole dataset.

        Example:
            >>> records[5:8].indices
            array([5, 6, 7])
        """
        return np.arange(len(self._catalog), dtype=np.int64) if self._picked is None else self._picked.copy()

    @property
    def suggestions(self) -> list[str | None]:
        """The class that each example should have, in a dataset of suspect labels or of a model's mistakes.

        `decisions.relabel(suspects, suspects.suggestions)` accepts them all. Other datasets have None for each example.

        Example:
            >>> records[:2].suggestions
            [None, None]
        """
        return [self._remarks[index].suggestion if index in self._remarks else None for index in self.indices.tolist()]

    def filter(
        self,
        class_name: str | Iterable[str] | None = None,
        *,
        filename: str | None = None,
        where: Callable[[Example], object] | None = None,
    ) -> Self:
        """Pick the examples of some classes, those whose file name contains some text, or those that pass a test.

        Args:
            class_name: One of `class_names`, or a list. An example with several labels is picked if any matches.
            filename: Text to look for in each file's path, in any letter case, such as "2024/".
            where: A function that gets each `Example`, and returns True for those to keep.

        Returns:
            A view of this dataset, with the examples that meet all conditions. Nothing is copied.

        Example:
            >>> len(records.filter(["roses", "tulips"])), len(records.filter(filename="TULIPS/"))
            (24, 12)
            >>> len(records.filter(where=lambda example: example.split == "train"))
            50
        """
        if callable(class_name) or (where is not None and not callable(where)):
            raise WorkbenchError("filter takes class names. To filter with a function, write where=function.")
        data = self
        if class_name is not None:
            data = data._of_classes(class_name)
        if filename is not None:
            text = str(filename).casefold()
            matches = np.array([text in (name or "").casefold() for name in data._filenames], bool)
            data = data._narrowed(data.indices[matches], ".filter(filename={!r})", str(filename))
        if where is not None:
            wanted = np.array([example.index for example in data if where(example)], np.int64)
            data = data._narrowed(wanted, ".select({})", wanted)
        return data

    def sample(self, count: int, *, seed: int = 0) -> Self:
        """Pick a random subset, with each class in proportion, and within a class each split.

        Args:
            count: How many examples to pick, at most `len(self)`.
            seed: The same seed picks the same examples.

        Returns:
            A view of this dataset, in the same order. Nothing is copied.

        Example:
            >>> records.sample(10).class_counts["roses"]
            2
        """
        check_number("count", count, 0, len(self), whole=True)
        check_seed(seed)
        random = np.random.RandomState(seed)
        # Sort by class and then by split, and otherwise at random. Evenly spaced picks then give each its share.
        class_ranks = random.permutation(len(self.class_names) + 1)[self._class_indices]
        order = np.lexsort((random.permutation(len(self)), self._splits, class_ranks))
        offset = random.randint(max(1, len(self)))
        picks = order[(offset + np.arange(count) * len(self)) // max(1, count)]
        return self._narrowed(self.indices[np.sort(picks)], f".sample({count}, seed={seed})")

    def crops(self, *, margin: float = 0.0) -> "Dataset":
        """Crop every box as an image of its own, so that a classifier can learn from a detection dataset.

        A crop has its box's class and its image's split. The crops of one image are a group, and so stay in one split.

        Args:
            margin: Context to add on each side, as a share of the box's width or height. From 0 to 10; 0.1 is usual.

        Returns:
            A dataset with an example for each box. Crops are made when they are read.

        Example:
            >>> wb.open_dataset("coco").crops(margin=0.1).class_counts  # doctest: +SKIP
            {'cat': 210, 'dog': 184}
        """
        check_number("margin", margin, 0, 10)
        return Dataset(CropCatalog(self._catalog, self, margin, self._origin))

    def select(self, indices: Iterable[int] | Iterable[bool]) -> Self:
        """Pick examples by their `index`, in the order given, or by True or False for each.

        Args:
            indices: Positions in the whole dataset, counted from 0, or one boolean for each of these examples. An index
                outside the whole dataset is an error. One that is only outside this selection is skipped.

        Returns:
            A view of this dataset. Nothing is copied.

        Example:
            >>> [example.index for example in records.select([7, 3])]
            [7, 3]
            >>> len(records.select(records.indices % 2 == 0))
            30
        """
        present = self.indices
        values = _as_array(indices)
        if values.dtype == bool and values.shape == present.shape:
            wanted = present[values]
        elif values.ndim == 1 and _are_whole_numbers(values):
            self._check_indices(values)
            wanted = values.astype(np.int64)
        else:
            raise WorkbenchError(
                f"select takes a list of indices, or True or False for each of the {len(self):,} examples, but it got "
                f"{brief(values)} of {values.dtype}."
            )
        return self._narrowed(wanted[np.isin(wanted, present)], ".select({})", wanted)

    def sorted_by(self, column: str, *, descending: bool = False) -> Self:
        """Put the examples in the order of a column. Those with no value come last.

        Args:
            column: A column of `table()`, such as "filename" or "class_name". `2.jpg` comes before `10.jpg`.
            descending: Put the largest value first.

        Returns:
            A view of this dataset. Nothing is copied.

        Example:
            >>> records.sorted_by("class_name", descending=True)[0].class_name
            'tulips'
        """
        order = tabular.order(self._catalog, self.indices, column, descending)
        template = ".sorted_by({!r}, descending=True)" if descending else ".sorted_by({!r})"
        return self._narrowed(self.indices[order], template, column)

    def folds(self, count: int = 5, *, seed: int = 0, progress: Watcher = None) -> list[Self]:
        """Divide the dataset for cross-validation, so that each example validates in one fold and trains in the rest.

        Each class is divided evenly, and an image stays with its copies, near-duplicates and group. A test split
        stays as it is, and its copies and groups are left out.

        Args:
            count: How many folds to make, from 2 to 1,000. Usually 5 or 10.
            seed: The same seed gives the same folds.
            progress: False hides the progress bar, and a function gets the progress instead.

        Returns:
            A dataset for each fold, with a train and a validation split. `wb.train` takes one as it is.

        Example:
            >>> [len(fold.splits["validation"]) for fold in records.folds(3)]
            [20, 20, 20]
        """
        check_number("count", count, 2, 1000, whole=True)
        check_seed(seed)
        plans = planner.folds(self._catalog, self.indices, count, seed, progress)
        is_kept = plans[0] != UNSPLIT
        return [
            self._narrowed(self.indices[is_kept], f".folds({count}, seed={seed})[{number}]")._resplit(splits[is_kept])
            for number, splits in enumerate(plans)
        ]

    def table(self) -> dict[str, list[Any]]:
        """List what is known of each example, without the images. `pandas.DataFrame(data.table())` shows it.

        Returns:
            The columns index, filename, class_name, class_index, split and group, and one for each other feature that
            is a number or a short text.

        Example:
            >>> records[:2].table()["split"]
            ['train', 'train']
        """
        return tabular.columns(self._catalog, self.indices)

    def export(self, folder: files.PathLike, *, progress: Watcher = None) -> Path:
        """Write the examples as image files, with any masks, the class names and a labels.csv. `convert` reads it back.

        Args:
            folder: A new or empty folder. The export appears in it complete or not at all.
            progress: False hides the progress bar, and a function gets the progress instead.

        Returns:
            The folder.

        Example:
            >>> folder = records[:10].export("ten flowers", progress=False)
            >>> sorted(path.name for path in folder.iterdir())
            ['classes.json', 'images', 'labels.csv']
        """
        if not len(self) or not self._has_images:
            raise WorkbenchError(f"There are no images to export from {self.path}. .table() gives its other features.")
        target = files.any_path(folder)
        with atomic_folder(target) as draft:
            tabular.export(self._catalog, self.indices, draft, progress)
        return target

    # The columns of these examples, and other facts for the rest of the package

    @property
    def _class_indices(self) -> NDArray[np.int32]:
        return self._catalog.class_indices[self.indices]

    @property
    def _splits(self) -> NDArray[np.int8]:
        return self._catalog.splits[self.indices]

    @property
    def _groups(self) -> Groups:
        return [self._catalog.groups[index] for index in self.indices.tolist()]

    @property
    def _filenames(self) -> list[str | None]:
        return [self._catalog.filenames[index] for index in self.indices.tolist()]

    @property
    def _faults(self) -> list[Skipped]:
        return self._catalog.faults_near(self.indices) if self._selections else self._catalog.faults

    @property
    def _origin(self) -> Origin:
        return Origin(self._call, self._selections)

    @property
    def _has_images(self) -> bool:
        return self._catalog.schema.image_key is not None

    def _example(self, index: int) -> Example:
        return Example(self._catalog, index, self._remarks.get(index))

    def _images(self, preparations: Sequence[Preparation] = ()) -> Images:
        return Images(self._catalog, self.indices, preparations)

    def _spread(self, count: int) -> list[int]:
        """Pick the indices of up to `count` examples, evenly from the first to the last."""
        return self.indices[np.linspace(0, len(self) - 1, min(count, len(self))).astype(int)].tolist()

    def _typical_side(self) -> int:
        """Return the median shorter side of some of the images."""
        sides = []
        for index in self.indices[:: max(1, len(self) // 32)].tolist():
            with suppress(CorruptImage):
                sides.append(min(self._catalog.image(index).shape[:2]))
        return int(np.median(sides)) if sides else 32

    def _check_complete(self) -> None:
        """Refuse a dataset that lacks entire shards, since a model would silently learn from only a part."""
        missing = [fault.name for fault in self._faults if isinstance(fault, MissingFile)]
        if missing:
            raise WorkbenchError(
                f"{self.path} lacks {counted(len(missing), 'shard')}: {listed(missing, 3)}. Copy or download the "
                "dataset again.",
                advice="To continue with the examples that are there, first convert them with {skip_bad=True}.",
            )

    def _check_indices(self, indices: NDArray) -> None:
        count = len(self._catalog)
        outside = indices[(indices < 0) | (indices >= count)]
        if len(outside):
            raise _NoSuchExample(
                f"select got the index {int(outside[0])}, but the whole dataset's indices go from 0 to {count - 1:,}. "
                "To count from the end, use a slice such as data[-1:]."
            )
        may_be_mask = len(self) > 2 and len(indices) == len(self) and indices.max() <= 1
        if may_be_mask:
            raise WorkbenchError(
                "select got a 0 or a 1 for each example, which may be indices or a mask. Give a mask as True and "
                "False, for example numpy.array(mask, bool)."
            )

    def _listed(self) -> Self:
        """List the dataset's files now, unless that has been done, so that any error is raised here."""
        _ = self._catalog
        return self

    # Other views of the same examples

    def _with(self, **attributes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def _narrowed(self, indices: NDArray[np.int64], template: str, value: Any = None) -> Self:
        """Keep some examples. `template.format(value)` is the Python that selects them, such as `.filter("cat")`."""
        return self._with(_picked=indices, _selections=(*self._selections, Selection(template, value)))

    def _of_classes(self, class_names: str | Iterable[str]) -> Self:
        classes = self._catalog.classes
        is_one = isinstance(class_names, str) or not isinstance(class_names, Iterable)
        asked: list[Any] = [class_names] if is_one else list(class_names)
        names = [classes.spelling_of(str(name)) if isinstance(name, str) else name for name in asked]
        for name in names:
            check_choice("class_name", name, classes.names)
        wanted = set(map(classes.names.index, names))
        multi_labelled = [
            index for index, several in self._catalog.multi_labels.items() if wanted.intersection(several)
        ]
        has_class = np.isin(self._class_indices, list(wanted)) | np.isin(self.indices, multi_labelled)
        return self._narrowed(self.indices[has_class], ".filter({!r})", names[0] if is_one else names)

    def _unsplit(self) -> Self:
        return self.select(self._splits == UNSPLIT)

    def _remarked(self, remarks: Mapping[int, Remark], reason: str = "") -> Self:
        """Pick the examples that there are remarks on, in the order of the remarks."""
        return self.select(list(remarks))._with(_remarks=remarks, _reason=reason)

    def _whole(self) -> Self:
        """Return the dataset that a selection was made from."""
        return self._with(_picked=None, _selections=(), _remarks={}, _reason="")

    def _changed(self, **attributes: Any) -> Self:
        """Return the same selection from a changed copy of the catalog."""
        return self._with(_catalog=self._catalog.changed(**attributes))

    def _regrouped(self, group_column: GroupColumn) -> Self:
        """Return the same examples with the groups that the user asks for."""
        catalog = self._catalog.grouped_by(group_column)
        if self._call.function in ("Arrays", "CifarBin"):  # they have no groups to turn off
            return self
        call = self._call._replace(options={**self._call.options, "group_column": group_column})
        return self._with(_catalog=catalog, _call=call)

    def _resplit(self, splits: NDArray[np.int8]) -> Self:
        """Return the same examples in these splits, one for each."""
        column = self._catalog.splits.copy()
        column[self.indices] = splits
        return self._changed(splits=column, is_train_guessed=False)

    def _unmerged(self) -> list["Dataset"]:
        """Return the datasets that were merged into this one, at any depth, or else just this one."""
        parts = self._catalog.taken_apart(self.indices)
        if not parts:
            return [self]
        return [inner for part in parts for inner in part._unmerged()]

    # Display

    def __repr__(self) -> str:
        return self._summary()

    def __str__(self) -> str:
        return overview.text(self)

    def _summary(self) -> str:
        summary = f"{self.path.name or self.path}: {counted(len(self), self._catalog.NOUN)}"
        splits = ", ".join(f"{name} {len(part):,}" for name, part in self.splits.items())
        if splits:
            summary += f" ({splits})"
        if self._reason:
            return f"{summary} {self._reason}"
        return f"{summary}, {counted(len(self.class_names), 'class')}"

    def _blocks(self) -> list[Block]:
        return overview.blocks(self)

    def _figure(self) -> list[Grid]:
        if not self._has_images:
            raise WorkbenchError(f"{self.path} has no images to draw. .table() gives its other features.")
        return [Grid(overview.sample_tiles(self, SAVED_SIDE, with_names=False), "")]


class ListedDataset(Dataset, ABC):
    """A dataset of files. They are listed once, on first use, so an index always means the same example."""

    @abstractmethod
    def _list(self) -> Catalog: ...

    @cached_property
    def _catalog(self) -> Catalog:  # type: ignore[override]
        return self._list()

    def __repr__(self) -> str:
        return f"{self._call}{''.join(map(str, self._selections))}"


def _as_array(values: Any) -> NDArray:
    is_plain_array = isinstance(values, np.ndarray) and values.dtype != object
    if isinstance(values, Iterable) and not is_plain_array:
        values = list(values)
    try:
        return np.asarray(values)
    except ValueError:  # its rows have different lengths
        return np.asarray(values, object)


def _are_whole_numbers(values: NDArray) -> bool:
    return values.dtype.kind in "iuf" and np.isfinite(values).all() and not (values % 1).any()
