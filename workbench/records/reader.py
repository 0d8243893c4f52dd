"""Records: a dataset, or a part of one, as a sequence of examples."""

import operator
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import overload

import numpy as np
from numpy.typing import NDArray

from workbench import files, markup
from workbench.errors import WorkbenchError, WorkbenchWarning, check_choice, counted, listed
from workbench.pictures import Pixels
from workbench.progress import Watcher
from workbench.records import examples
from workbench.records.example import Example, tile
from workbench.records.framing import Damage
from workbench.records.layouts import Layout
from workbench.records.manifest import Skipped
from workbench.records.naming import SPLITS
from workbench.records.shards import DamagedRecord
from workbench.records.store import Store


class _NoSuchRecord(WorkbenchError, IndexError):
    pass


class _NoSuchSplit(WorkbenchError, KeyError):
    __str__ = WorkbenchError.__str__  # KeyError would quote the message


class _Splits(dict[str, "Records"]):
    def __missing__(self, name: str) -> "Records":
        raise _NoSuchSplit(f"These records have no split {name!r}. They have: {listed(self) or 'none'}.")


class Records:
    """Examples by position. Splits, slices and filters are Records too, and copy nothing."""

    def __init__(self, store: Store, indices: range | NDArray[np.int64] | None = None, view: str = "") -> None:
        self._store = store
        self._indices = range(store.starts[-1]) if indices is None else indices
        self._view = view  # the Python that leads here from the whole dataset

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, position: int) -> Example: ...
    @overload
    def __getitem__(self, position: slice) -> "Records": ...
    def __getitem__(self, position: int | slice) -> "Example | Records":
        if isinstance(position, slice):
            parts = ("" if part is None else str(part) for part in (position.start, position.stop, position.step))
            return self._narrowed(self._indices[position], f"[{':'.join(parts).removesuffix(':')}]")
        if not -len(self) <= operator.index(position) < len(self):
            raise _NoSuchRecord(f"There is no record {position}: these are {len(self):,}, counted from 0.")
        return Example(self._store, int(self._indices[position]))

    def __iter__(self) -> Iterator[Example]:
        for index in self._indices:
            try:
                yield Example(self._store, int(index))
            except DamagedRecord as error:
                warnings.warn(f"{error}. It is left out.", WorkbenchWarning, stacklevel=2)

    @property
    def path(self) -> Path:
        return self._store.path

    @property
    def layout(self) -> Layout:
        """How the records are read: `image_key`, `label_key`, `shape`, `dtype` and `channels_first`."""
        return self._store.layout

    @property
    def guesses(self) -> list[str]:
        """What was guessed on opening, in words."""
        return list(self._store.guesses)

    @property
    def skipped(self) -> list[Skipped]:
        """The corrupt files that conversion left out, each with `.name` and `.reason`."""
        return list(self._store.manifest.skipped) if self._store.manifest else []

    @property
    def ignored(self) -> list[Skipped]:
        """The files that conversion did not take for labelled images."""
        return list(self._store.manifest.ignored) if self._store.manifest else []

    @property
    def class_names(self) -> list[str]:
        return list(self._store.classes.values())

    @property
    def class_counts(self) -> dict[str, int]:
        store, splits = self._store, self.splits
        listed_counts = store.manifest.class_counts if store.manifest and not store.damage else {}
        whole = Records(store).splits
        if (
            not store.arguments.keys() & {"label_key", "class_names"}
            and splits
            and all(name in listed_counts and len(part) == len(whole[name]) for name, part in splits.items())
            and isinstance(self._indices, range)
        ):
            counts = np.sum([listed_counts[name] for name in splits], axis=0)  # no record is read
        else:
            counts = np.bincount(self._class_indices() + 1, minlength=len(store.classes) + 1)[1:]
        return dict(zip(self.class_names, counts.tolist(), strict=True))

    @property
    def splits(self) -> dict[str, "Records"]:
        """Those of train, validation and test that have records here."""
        found, starts, own = _Splits(), self._store.starts, self._indices
        for name in SPLITS:
            numbers = [number for number, shard in enumerate(self._store.shards) if shard.split == name]
            start, stop = (starts[numbers[0]], starts[numbers[-1] + 1]) if numbers else (0, 0)
            part: range | NDArray[np.int64]
            if isinstance(own, range) and own.step == 1:
                part = range(max(start, own.start), min(stop, own.stop))
            else:
                part = self.indices[(self.indices >= start) & (self.indices < stop)]
            if len(part):
                found[name] = self._narrowed(part, f".splits[{name!r}]")
        return found

    @property
    def indices(self) -> NDArray[np.int64]:
        """Each example's `index`."""
        own = self._indices
        return np.arange(own.start, own.stop, own.step) if isinstance(own, range) else own

    def filter(self, class_name: str | None = None, *, filename: str | None = None) -> "Records":
        """The records of one class, or whose file name contains some text in any letter case."""
        found = self
        if class_name is not None:
            check_choice("class_name", class_name, self.class_names)
            keep = self._class_indices() == self.class_names.index(class_name)
            found = self._narrowed(self.indices[keep], f".filter({class_name!r})")
        if filename is not None:
            names, wanted = self._store.filenames, filename.casefold()
            matches = [index for index in found.indices.tolist() if wanted in (names[index] or "").casefold()]
            found = found._narrowed(np.array(matches, np.int64), f".filter(filename={filename!r})")
        return found

    def select(self, indices: Iterable[int]) -> "Records":
        """Those of these records whose `index` is listed, in the order of the list."""
        wanted = np.fromiter(indices, np.int64)
        return self._narrowed(wanted[np.isin(wanted, self.indices)], f".select({wanted.tolist()})")

    def verify(self, *, progress: Watcher = None) -> list[Damage]:
        """Check every checksum, and the manifest, of the files that these records lie in."""
        store, shards = self._store, self._store.shards
        if self._view:
            shards = [shards[n] for n in np.unique(np.searchsorted(store.starts, self.indices, "right") - 1)]
        return store.verify(shards, progress)

    def __repr__(self) -> str:
        splits = ", ".join(f"{name} {len(part):,}" for name, part in self.splits.items())
        size = "" if self._view else f", {files.byte_size(sum(shard.size for shard in self._store.shards))}"
        return (
            f"{self.path.name}: {counted(len(self), 'record')}{f' ({splits})' if splits else ''}, "
            f"{counted(len(self.class_names), 'class')}{size}"
        )

    def _repr_html_(self) -> str:
        parts = [markup.paragraph(self, bold=True), *map(markup.notice, self._remarks())]
        if self.class_names:
            parts.append(markup.table(*self._count_table()))
        if self.layout.image_key:
            parts.append(markup.tiles(self._tiles(self._indices[:6], 120)))
        elif len(self):
            parts.append(self[:8]._feature_table())
        if self.skipped:
            parts.append(markup.folded("Skipped files", markup.table(("File", "Reason"), self.skipped)))
        return "".join(parts)

    def _remarks(self) -> list[str]:
        store = self._store
        remarks = [f"Guess: {guess}" for guess in store.guesses] + (store.manifest.notes if store.manifest else [])
        remarks += [f"Damage: {fault}" for fault in store.damage[:5]]
        if self.skipped:
            remarks.append(f"Conversion skipped {counted(len(self.skipped), 'corrupt file')}.")
        return remarks

    def _count_table(self) -> tuple[list[str], list[list[object]]]:
        counts = {name: part.class_counts for name, part in (self.splits or {"records": self}).items()}
        return ["Class", *counts], [[name, *(column[name] for column in counts.values())] for name in self.class_names]

    def _feature_table(self) -> str:
        rows = {example.index: example.features for example in self}
        keys = sorted({key for features in rows.values() for key in features})
        cells = ([i, *(examples.describe(features.get(key, []), 3) for key in keys)] for i, features in rows.items())
        return markup.table(["Record", *keys], cells)

    def _tiles(self, indices: Iterable[int], side: int) -> list[tuple[Pixels, str]]:
        return [tile(self._store, int(index), side) for index in indices]

    def _class_indices(self) -> NDArray[np.int32]:
        return self._store.class_indices[self.indices]

    def _narrowed(self, indices: range | NDArray[np.int64], view: str) -> "Records":
        return Records(self._store, indices, self._view + view)

    def _part(self, *names: str) -> "Records":
        """The first of these splits that there is; with one split or none, everything."""
        splits = self.splits
        return next((splits[name] for name in names if name in splits), self) if len(splits) > 1 else self

    def _for_training(self) -> "Records":
        return self._part("train", "validation")._with_pictures()

    def _for_evaluation(self) -> "Records":
        return self._part("validation", "test")._with_pictures()

    def _with_pictures(self) -> "Records":
        if not len(self):
            raise WorkbenchError(f"There are no records in {self.path}{self._view}. Choose others.")
        if self.layout.image_key is None:
            raise WorkbenchError(
                f"No images were found in {self.path}. If it has some, open it with image_key= and shape=."
            )
        return self

    def _code(self) -> str:
        """The Python that gives these records."""
        arguments = dict(self._store.arguments)
        parts = [repr(arguments.pop("path")), *(f"{key}={value!r}" for key, value in arguments.items())]
        return f"wb.open_records({', '.join(parts)}){self._view}"
